"""Products of vectors, matrices and tensors."""

import functools
import itertools
import math
import operator
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._handle.positions import Picked
from owl._primitives.reductions import normal_axes, normal_axis
from owl.numpy._covering.table import (
    Array,
    Arrays,
    castable,
    converted,
    covers,
    dtype,
    firm,
    is_complex,
    operand,
    stored,
)
from owl.numpy._functions.selection import numbered
from owl.numpy._functions.shapes import viewed

# An operand of einsum, with a letter for each axis.
Term = tuple[Any, str]


@covers("dot")
def _dot(a: Array, b: Array, out: Any = None) -> Any:
    if out is not None:
        product = _dot(a, b)
        if (np.shape(product), dtype(product)) != (out.shape, dtype(out)):
            raise ValueError("out must have the very shape and dtype of the result")
        return stored(out, product)
    if not getattr(a, "shape", ()) or not getattr(b, "shape", ()):
        return firm(a) * firm(b)
    return a @ b if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@covers("inner")
def _inner(a: Array, b: Array) -> Any:
    return _tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else _dot(a, b)


@covers("vdot")
def _vdot(a: Array, b: Array) -> Any:
    return np.ravel(np.conj(a) if is_complex(a) else a) @ np.ravel(b)


@covers("outer")
def _outer(a: Array, b: Array) -> Any:
    return np.reshape(a, (np.size(a), 1)) * np.ravel(b)


@covers("linalg.outer")
def _outer_of_vectors(x1: Array, x2: Array) -> Any:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("both operands must be vectors")
    return _outer(x1, x2)


@covers("tensordot", "linalg.tensordot")
def _tensordot(a: Array, b: Array, axes: Any = 2) -> Any:
    if isinstance(axes, int | np.integer):
        axes = range(-axes, 0), range(axes)
    ours, theirs = (normal_axes(i, np.ndim(x)) for i, x in zip(axes, (a, b), strict=True))
    a = np.moveaxis(a, ours, range(-len(ours), 0))
    b = np.moveaxis(b, theirs, range(len(theirs)))
    split = np.ndim(a) - len(ours)
    rows, summed, columns = np.shape(a)[:split], np.shape(a)[split:], np.shape(b)[len(ours) :]
    if summed != np.shape(b)[: len(theirs)]:
        raise ValueError("the axes that are summed over must have the same sizes")
    m, k, n = map(math.prod, (rows, summed, columns))
    return np.reshape(np.reshape(a, (m, k)) @ np.reshape(b, (k, n)), rows + columns)


@covers("kron")
def _kron(a: Array, b: Array) -> Any:
    pairs = list(itertools.zip_longest(np.shape(a)[::-1], np.shape(b)[::-1], fillvalue=1))[::-1]
    a = np.reshape(a, [size for m, _ in pairs for size in (m, 1)])
    b = np.reshape(b, [size for _, n in pairs for size in (1, n)])
    return np.reshape(a * b, [m * n for m, n in pairs])


@covers("cross")
def _cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = (
        list(np.moveaxis(x, normal_axis(i, np.ndim(x)), 0)) for x, i in [(a, axisa), (b, axisb)]
    )
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError("the vectors must have 2 or 3 components")

    def minor(i: int, j: int) -> Any:
        """Leave out a term with a missing component, which as a zero might meet an infinity."""
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] if j >= len(u) or i >= len(v) else u[i] * v[j] - u[j] * v[i]

    if len(u) == len(v) == 2:
        return minor(0, 1)
    return np.stack([minor(1, 2), minor(2, 0), minor(0, 1)], axisc)


@covers("linalg.cross")
def _cross_in_space(x1: Array, x2: Array, *, axis: int = -1) -> Any:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("the vectors must have 3 components")
    return _cross(x1, x2, axis=axis)


@covers("trace", casting="unsafe")
def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)


covers("linalg.trace")(functools.partial(_trace, axis1=-2, axis2=-1))
covers("linalg.matmul")(lambda x1, x2: operand(x1) @ operand(x2))


@covers("linalg.vecdot")
def _vecdot(x1: Array, x2: Array, *, axis: int = -1) -> Any:
    return np.vecdot(x1, x2, axis=operator.index(axis))  # type: ignore[call-overload]


@covers("linalg.multi_dot")
def _multi_dot(arrays: Arrays, *, out: Any = None) -> Any:
    """Multiply first the neighbours whose product is smallest."""
    factors = list(arrays)
    if len(factors) < 2:
        raise ValueError("there must be at least two arrays")
    if len(factors) > 2 and any(
        np.ndim(x) not in ((2,) if 0 < i < len(factors) - 1 else (1, 2))
        for i, x in enumerate(factors)
    ):
        raise np.linalg.LinAlgError("they must be matrices, or vectors at the ends")
    while len(factors) > 2:
        sizes = [math.prod(a.shape[:-1] + b.shape[1:]) for a, b in itertools.pairwise(factors)]
        i = sizes.index(min(sizes))
        factors[i : i + 2] = [factors[i] @ factors[i + 1]]
    return _dot(factors[0], factors[1], out)


@covers("einsum", hints="optimize order")
def _einsum(*args: Any, out: Any = None, dtype: Any = None, casting: str = "safe") -> Any:
    subscripts, arrays = (args[0], args[1:]) if isinstance(args[0], str) else _from_sublists(args)
    arrays = [firm(operand(x)) for x in arrays]
    if dtype is None:
        dtype = np.result_type(*arrays, *[] if out is None else [out])
    result = _summed(*_parsed(subscripts, [castable(x, dtype, casting) for x in arrays]))
    return (
        converted(result, dtype) if out is None else stored(out, converted(result, dtype), casting)
    )


def _summed(terms: list[Term], output: str) -> Any:
    if len(terms) == 1 and set(terms[0][1]) == set(output):  # NumPy gives a writable view
        x, letters = _without_repeats(*terms[0])
        return np.transpose(x, [letters.index(letter) for letter in output])

    sizes = _sizes(terms)
    terms = [_without_broadcasts(*_without_repeats(*term), sizes) for term in terms]
    while len(terms) > 1:
        _, i, j, needed = min(_pairings(terms, output, sizes))
        second, first = terms.pop(j), terms.pop(i)
        terms.append(_contracted(first, second, needed, sizes))
    return _arranged(terms[0], [*output], sizes)


def _from_sublists(args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    def spelt(axes: Any) -> str:
        return "".join("..." if i is ... else sorted(string.ascii_letters)[i] for i in axes)

    inputs = ",".join(map(spelt, args[1::2]))
    return (f"{inputs}->{spelt(args[-1])}", args[:-1:2]) if len(args) % 2 else (inputs, args[::2])


def _parsed(subscripts: str, arrays: Sequence[Any]) -> tuple[list[Term], str]:
    """Spell out the ellipses and the output."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    groups = inputs.split(",")
    if len(groups) != len(arrays):
        raise ValueError(
            f"{subscripts!r} names {len(groups)} operands, but there are {len(arrays)}"
        )
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    terms, widest = [], 0
    for x, group in zip(arrays, groups, strict=True):
        hidden = max(np.ndim(x) - len(group) + 3, 0) if "..." in group else 0
        letters, widest = group.replace("...", spare[:hidden][::-1]), max(widest, hidden)
        if len(letters) != np.ndim(x) or not set(letters) <= set(string.ascii_letters):
            raise ValueError(f"{group!r} doesn't suit an operand of shape {np.shape(x)}")
        terms.append((x, letters))
    if not arrow:
        output = "..." + "".join(
            sorted(c for c, n in Counter(inputs).items() if n == 1 and c.isalpha())
        )
    if widest and "..." not in output:
        raise ValueError("the output needs an ellipsis, since the operands have one")
    output = output.replace("...", spare[:widest][::-1])
    if len(set(output)) < len(output) or not set(output) <= {c for _, t in terms for c in t}:
        raise ValueError("each letter of the output must occur once, and among the operands")
    return terms, output


def _sizes(terms: Sequence[Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for x, letters in terms:
        for letter, size in zip(letters, np.shape(x), strict=True):
            if sizes.get(letter, 1) == 1:
                sizes[letter] = size
            elif size not in (1, sizes[letter]):
                raise ValueError(f"{letter!r} stands for axes of sizes {sizes[letter]} and {size}")
    return sizes


def _without_repeats(x: Any, letters: str) -> Term:
    distinct = "".join(dict.fromkeys(letters))
    if distinct == letters:
        return x, letters
    return viewed(x, Picked(np.einsum(f"{letters}->{distinct}", numbered(x)))), distinct


def _without_broadcasts(x: Any, letters: str, sizes: dict[str, int]) -> Term:
    kept = "".join(c for c, size in zip(letters, np.shape(x), strict=True) if size == sizes[c])
    return (x if kept == letters else np.reshape(x, [sizes[c] for c in kept])), kept


def _pairings(
    terms: Sequence[Term], output: str, sizes: dict[str, int]
) -> list[tuple[int, int, int, str]]:
    """List each pair of terms after the size of its product, and before the letters that stay."""
    pairings = []
    for i, j in itertools.combinations(range(len(terms)), 2):
        elsewhere = output + "".join(t for k, (_, t) in enumerate(terms) if k not in (i, j))
        needed = "".join(c for c in dict.fromkeys(terms[i][1] + terms[j][1]) if c in elsewhere)
        pairings.append((math.prod(sizes[c] for c in needed), i, j, needed))
    return pairings


def _arranged(term: Term, groups: Sequence[str], sizes: dict[str, int]) -> Any:
    """Give a term one axis for each group of letters, and sum over the letters in none."""
    (x, letters), wanted = term, "".join(groups)
    if unwanted := tuple(i for i, c in enumerate(letters) if c not in wanted):
        x, letters = np.sum(x, unwanted), "".join(c for c in letters if c in wanted)
    x = np.transpose(x, [letters.index(c) for c in wanted])
    return np.reshape(x, [math.prod(sizes[c] for c in group) for group in groups])


def _contracted(first: Term, second: Term, needed: str, sizes: dict[str, int]) -> Term:
    ours, theirs = first[1], second[1]
    stack = "".join(c for c in ours if c in theirs and c in needed)
    summed = "".join(c for c in ours if c in theirs and c not in needed)
    rows = "".join(c for c in ours if c not in theirs and c in needed)
    columns = "".join(c for c in theirs if c not in ours and c in needed)
    a = _arranged(first, [stack, rows, summed], sizes)
    b = _arranged(second, [stack, summed, columns], sizes)
    if summed and not rows and not columns:  # many dot products are quicker as one sum
        product = np.sum(a[:, 0] * b[..., 0], 1)
    else:
        product = a @ b if summed else a * b
    letters = stack + rows + columns
    return np.reshape(product, [sizes[c] for c in letters]), letters
