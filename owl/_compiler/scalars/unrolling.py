"""Tiny arrays, whose elements live in registers and are computed one by one.

A job costs tens of nanoseconds to start, which buys about as many scalar instructions. A tiny array
is held as an array of register numbers, so NumPy rearranges it here and nothing does at run time.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl._compiler.kernels import ALIASES, VIEWS, loop_for
from owl._compiler.scalars.instructions import ZERO, Instructions
from owl._ir.vertex import CONSTANT, Vertex
from owl.backends._native.layout import Array, repeated
from owl.backends._protocol import Index, Shape

MOST_ELEMENTS = 16  # so a product takes at most 64 multiplications, or 256 for an outer one

_REDUCERS = {"sum": "add", "max": "maximum", "min": "minimum"}


def registers_for(vertex: Vertex, most: int = MOST_ELEMENTS) -> int:
    """Bound the registers that unrolling a vertex takes, or give 0 if it isn't to be unrolled."""
    name, operands = vertex.primitive.name, vertex.inputs
    if not 0 < vertex.size <= most or not operands:
        return 0
    if name in ("gather", "scatter_add"):
        indices = operands[1]
        size = vertex.settings.get("size") or operands[0].shape[0]
        if indices.primitive is not CONSTANT or np.any(
            (indices.value < 0) | (indices.value >= size)
        ):
            return 0
        operands = operands[:1]
    elif name not in _RULES and not loop_for(vertex):
        return 0
    if vertex.dtype.char != "d" and name in _ARITHMETIC:
        return 0
    kinds, elements = {vertex.dtype.char}, 0
    for x in operands:
        if not 0 < x.size <= most:
            return 0
        kinds.add(x.dtype.char)
        elements += x.size
    # Only float64 has instructions that are done on the spot. A loop's step is lost without others.
    if not kinds <= {"d", "?"} and (most == MOST_ELEMENTS or not kinds <= set("fd?ilq")):
        return 0
    depth = max(operands[0].shape[-2:]) if name in ("matmul", "product_layer") else 1
    return vertex.size * depth + 2 * elements


def unrolled(code: Instructions, vertex: Vertex, elements: Callable[[Vertex], Array]) -> Array:
    """Compute a vertex's registers, given those of any other."""
    name, shape = vertex.primitive.name, vertex.shape
    if name in ("gather", "scatter_add"):
        operands = [elements(vertex.inputs[0]), np.asarray(vertex.inputs[1].value)]
    else:
        operands = list(map(elements, vertex.inputs))
    if operation := loop_for(vertex):
        registers: Any = _each(partial(code.compute, *operation), shape, *operands)
    else:
        registers = _RULES[name](code, *operands, **vertex.settings)
    return np.asarray(registers).reshape(shape)


def _each(compute: Callable[..., int], shape: Shape, *operands: Array) -> list[int]:
    return list(map(compute, *[repeated(x, shape).ravel().tolist() for x in operands]))


def _folded(code: Instructions, name: str, terms: list[int]) -> int:
    total, *terms = [ZERO, *terms] if name == "add" else terms  # a sum of -0 is 0
    for term in terms:
        total = code.compute(name, 8, total, term)
    return total


def _reduce(name: str, code: Instructions, x: Array, *, axes: Shape, keepdims: bool) -> list[int]:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    rows = x.transpose(*kept, *axes).reshape(-1, math.prod(x.shape[axis] for axis in axes))
    return [_folded(code, name, row) for row in rows.tolist()]


def _matmul(
    code: Instructions,
    a: Array,
    b: Array,
    *bias: Array,
    transposed: tuple[bool, bool] = (False, False),
    relu: bool = False,
) -> list[int]:
    a, b = (x.mT if flag else x for x, flag in zip((a, b), transposed, strict=True))
    terms = np.broadcast_arrays(a[..., None, :], b.mT[..., None, :, :])
    lefts, rights = (x.reshape(-1, a.shape[-1]).T.tolist() for x in terms)
    # All the sums advance together, so that no instruction waits for the one before it.
    totals = [ZERO] * len(lefts[0])
    for left, right in zip(lefts, rights, strict=True):
        totals = list(map(partial(code.compute, "multiply_add", 8), left, right, totals))
    for vector in bias:
        totals = list(
            map(partial(code.compute, "add", 8), totals, itertools.cycle(vector.tolist()))
        )
    return [code.compute("relu", 8, x) for x in totals] if relu else totals


def _sums(code: Instructions, size: int, *placed: tuple[Array, Array]) -> list[int]:
    """Add up registers by the flat positions that are given with them."""
    terms: list[list[int]] = [[] for _ in range(size)]
    for positions, registers in placed:
        for position, register in zip(positions.flat, registers.ravel().tolist(), strict=True):
            terms[position].append(register)
    return [_folded(code, "add", row) for row in terms]


def _assemble(
    code: Instructions, *pieces: Array, indices: tuple[Index, ...], shape: Shape
) -> list[int]:
    cells = np.arange(math.prod(shape)).reshape(shape)
    return _sums(code, cells.size, *zip((cells[*i, ...] for i in indices), pieces, strict=True))


def _scatter_add(code: Instructions, values: Array, indices: Array, *, size: int) -> list[int]:
    cells = np.arange(size * values.size // indices.size).reshape(size, -1)
    return _sums(code, cells.size, (cells[indices], values))


def _update_slice(_: Instructions, x: Array, values: Array, *, index: Index) -> Array:
    updated = x.copy()
    updated[index] = values
    return updated


def _by_view(name: str, _: Instructions, x: Array, **settings: Any) -> Array:
    return VIEWS[name](x, **settings) if name in VIEWS else x


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: partial(_reduce, operation) for name, operation in _REDUCERS.items()},
    **dict.fromkeys(("matmul", "product_layer"), _matmul),
    "assemble": _assemble,
    "scatter_add": _scatter_add,
}
_RULES: dict[str, Callable[..., Any]] = {
    **_ARITHMETIC,
    **{name: partial(_by_view, name) for name in (*ALIASES, *VIEWS)},
    "concatenate": lambda _, *xs, axis: np.concatenate(xs, axis),
    "gather": lambda _, x, indices: x[indices],
    "update_slice": _update_slice,
}
