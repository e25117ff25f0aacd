"""For each kind of primitive, the labels of its result.

A rule takes the store of sets, the result's shape, and the call's operands and settings. What it
returns is broadcast to that shape. A rule may name too many inputs, but never too few.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from owl._core.array.sets import Sets
from owl._primitives.elementwise import Elementwise
from owl._primitives.linalg import Inverse
from owl._primitives.solvers import OfMatrix
from owl._tracing.dispatch import EVERY_OPERAND, Primitive
from owl._tracing.values import Value, shape_of
from owl._util.broadcasts import distinct
from owl.algodiff._sparsity.bounds import positions
from owl.algodiff._sparsity.labels import (
    MOVES,
    STEADY,
    ZERO,
    Integers,
    Labelled,
    Labels,
    along,
    by_groups,
    by_targets,
    components,
    flat,
    labels_of,
    rows_of,
    spread,
    union,
    without_zeros,
)
from owl.backends._protocol import Index, Shape

Rule = Callable[..., Labels]

_RULES: dict[str, Rule] = {}
_WIDEST_INDEX = 32  # in the places that it may name, on average
_MOST_TERMS = 1 << 24  # of a product of matrices, beyond which a few zeros aren't worth following


def rule_for(primitive: Primitive) -> Rule | None:
    """Find a primitive's rule. Without one, each element of its result depends on all operands."""
    if primitive.name in _RULES:
        return _RULES[primitive.name]
    if primitive.name in MOVES:
        return lambda _, __, /, *xs, **how: np.asarray(primitive(*map(labels_of, xs), **how))
    if primitive.flat_in is EVERY_OPERAND:
        return lambda *_, **settings: np.asarray(STEADY)
    if isinstance(primitive, Elementwise):
        return _elementwise
    return _of_matrix if isinstance(primitive, OfMatrix | Inverse) else None


def _everything_in(sets: Sets, parts: Sequence[Labels]) -> Labels:
    """Give one label for all the elements of some arrays."""
    return without_zeros(along(sets, flat([*map(distinct, parts)])).reshape(()))


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return enter


# Element by element


def _elementwise(sets: Sets, _: Shape, /, *operands: Value) -> Labels:
    return without_zeros(union(sets, *map(labels_of, operands)))


@_rule("logical_and")
def _both(sets: Sets, _: Shape, a: Value, b: Value) -> Labels:
    return _unless_zero(np.asarray(STEADY), labels_of(a), labels_of(b))


@_rule(*"add sub neg sqr cast real imag conj copy join_parts varying checked item".split())
def _keeping_zeros(sets: Sets, _: Shape, /, *operands: Value, **settings: Any) -> Labels:
    return union(sets, *map(labels_of, operands))


@_rule("mend_convolve")
def _first(sets: Sets, _: Shape, x: Value, /, *others: Value, **settings: Any) -> Labels:
    return labels_of(x)


@_rule("mul", "slope_product", "chain")
def _product(sets: Sets, _: Shape, a: Value, b: Value) -> Labels:
    return _multiplied(sets, distinct(labels_of(a)), distinct(labels_of(b)))


def _multiplied(sets: Sets, left: Labels, right: Labels) -> Labels:
    return _unless_zero(union(sets, left, right), left, right)


@_rule("div", "ratio")
def _quotient(sets: Sets, _: Shape, a: Value, b: Value) -> Labels:
    top, bottom = labels_of(a), labels_of(b)
    return union(sets, _unless_zero(union(sets, top, bottom), top), bottom == ZERO)  # 0 / 0 isn't 0


def _unless_zero(labels: Labels, *factors: Labels) -> Labels:
    for factor in factors:
        labels = labels if factor.all() else np.where(factor, labels, ZERO)
    return labels


@_rule("where")
def _where(sets: Sets, _: Shape, mask: Value, yes: Value, no: Value) -> Labels:
    if isinstance(mask, Labelled):
        return union(sets, _unless_zero(labels_of(yes), distinct(mask.labels)), labels_of(no))
    return np.where(np.asarray(mask), labels_of(yes), labels_of(no))


# Along axes


@_rule("sum", "max", "min", "norm")
def _reduction(sets: Sets, shape: Shape, x: Value, *, axes: Shape, keepdims: bool) -> Labels:
    united = along(sets, labels_of(x), axes)
    return united if keepdims else united.squeeze(axes)


@_rule("prod")
def _prod(sets: Sets, _: Shape, x: Value) -> Labels:
    return along(sets, labels_of(x), [-1])[..., 0]


@_rule("fft", "rfft", "irfft")
def _transform(sets: Sets, _: Shape, x: Value, *, axis: int = -1, **settings: Any) -> Labels:
    return along(sets, labels_of(x), [axis])


@_rule("cumsum", "cumprod")
def _running(sets: Sets, _: Shape, x: Value, *, axis: int = -1) -> Labels:
    terms = np.moveaxis(labels_of(x), axis, 0)
    table, first = np.zeros((2, terms.size), np.int32), sets.atoms(0)
    table[0], width = terms.ravel(), terms[0].size
    table[1, width:] = np.arange(first, first + terms.size - width)  # the results before
    totals = by_groups(sets, table, np.array([0, 2]), np.arange(2), first)
    return np.moveaxis(totals.reshape(terms.shape), 0, axis)


# By indices


@_rule("assemble")
def _assemble(
    sets: Sets, _: Shape, /, *pieces: Value, indices: Sequence[Index], shape: Shape
) -> Labels:
    total = np.zeros(shape, np.int32)
    for piece, index in zip(map(labels_of, pieces), indices, strict=True):
        part = total[*index, ...]
        part[...] = union(sets, part, piece) if part.any() else piece
    return total


def _ranges(indices: Labelled, size: int) -> tuple[Integers, Integers, Integers]:
    """Give the distinct ranges of some traced indices as a CSR pattern, and the range of each."""
    low, high, step = positions(indices, size)
    if (high - low).sum() // step > _WIDEST_INDEX * (low.size + size):
        cast(Any, indices.level).has_wide_indices = True
    keys, which = np.unique(low * size + high, return_inverse=True)
    low, high = np.divmod(keys, size)
    starts = np.append(0, np.cumsum((high - low) // step + 1))
    rows = rows_of(starts)
    return starts, low[rows] + step * (np.arange(starts[-1]) - starts[rows]), which


@_rule("gather")
def _gather(sets: Sets, _: Shape, x: Value, indices: Any) -> Labels:
    table = labels_of(x)
    if not isinstance(indices, Labelled):
        return np.asarray(table[indices])
    starts, rows, which = _ranges(indices, len(table))
    return by_groups(sets, table, starts, rows)[which]


@_rule("scatter_add")
def _scatter_add(sets: Sets, shape: Shape, values: Value, indices: Any, *, size: int) -> Labels:
    table = labels_of(values).reshape(math.prod(shape_of(indices)), *shape[1:])
    if not isinstance(indices, Labelled):
        return by_targets(sets, table, np.ravel(indices), size)
    starts, targets, which = _ranges(indices, size)
    by_range = by_targets(sets, table, which.ravel(), len(starts) - 1)
    return by_targets(sets, by_range[rows_of(starts)], targets, size)


@_rule("scatter")
def _scatter(sets: Sets, shape: Shape, x: Value, indices: Any, values: Value) -> Labels:
    if isinstance(indices, Labelled):
        return union(sets, labels_of(x), _scatter_add(sets, shape, values, indices, size=shape[0]))
    labels = labels_of(x).copy()
    labels[indices] = labels_of(values)
    return labels


# Products and systems


@_rule("matmul")
def _matmul(sets: Sets, shape: Shape, a: Value, b: Value) -> Labels:
    left, right = labels_of(a), labels_of(b)
    shares = []
    if distinct(left).max(initial=ZERO) > STEADY:
        shares.append(_selected(sets, right.mT, left.mT).mT)
    if distinct(right).max(initial=ZERO) > STEADY or not shares:
        shares.append(_selected(sets, left, right))
    return _unless_zero(union(sets, *shares), *shares)


def _selected(sets: Sets, left: Labels, right: Labels) -> Labels:
    """For each row on the left, unite the rows on the right that its nonzero elements multiply."""
    nonzero = distinct(left) != ZERO
    is_costly = left.size * right.shape[-1] > _MOST_TERMS and right.shape[-1] > 1
    if nonzero.all() or (is_costly and nonzero.mean() > 0.5):
        return along(sets, right, [-2])
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    count, height, (depth, width) = math.prod(stack), left.shape[-2], right.shape[-2:]
    mask = np.broadcast_to(nonzero, (*stack, height, depth)).reshape(count, height, depth)
    matrices, _, columns = mask.nonzero()
    table = spread(right, (*stack, depth, width)).reshape(count * depth, width)
    starts = np.append(0, np.cumsum(mask.sum(-1)))
    return by_groups(sets, table, starts, matrices * depth + columns).reshape(*stack, height, width)


def _of_matrix(sets: Sets, shape: Shape, x: Value, /, **settings: Any) -> Labels:
    each = along(sets, labels_of(x), (-2, -1))[..., 0, 0]
    return without_zeros(each.reshape(each.shape + (1,) * (len(shape) - each.ndim)))


@_rule("solve", "solve_lower", "solve_upper")
def _solve(sets: Sets, _: Shape, a: Value, b: Value) -> Labels:
    whole, columns = along(sets, labels_of(a), (-2, -1)), along(sets, labels_of(b), [-2])
    return without_zeros(union(sets, whole, columns))


@_rule("csr_matmul")
def _csr_matmul(
    sets: Sets,
    shape: Shape,
    data: Value,
    indices: Any,
    indptr: Any,
    x: Value,
    *,
    size: int,
    transposed: bool,
) -> Labels:
    entries, table = labels_of(data), labels_of(x)
    if isinstance(indices, Labelled) or isinstance(indptr, Labelled):
        return _everything_in(sets, [entries, table])
    sources, targets = (rows_of(indptr), indices)[:: 1 if transposed else -1]
    terms = _multiplied(sets, entries if table.ndim == 1 else entries[:, None], table[sources])
    terms = spread(terms, (len(sources), *shape[1:]))
    return by_targets(sets, terms, targets, size)


@_rule("csr_sampled")
def _csr_sampled(sets: Sets, _: Shape, a: Value, indices: Any, indptr: Any, b: Value) -> Labels:
    left, right = labels_of(a), labels_of(b)
    if isinstance(indices, Labelled) or isinstance(indptr, Labelled):
        return _everything_in(sets, [left, right])
    terms = _multiplied(sets, left[rows_of(indptr)], right[indices])
    return along(sets, terms, [1])[:, 0] if left.ndim == 2 else terms


@_rule("sparse_solve")
def _sparse_solve(
    sets: Sets, shape: Shape, data: Value, indices: Any, indptr: Any, b: Value, **settings: Any
) -> Labels:
    entries, sides = labels_of(data), labels_of(b)
    if isinstance(indices, Labelled) or isinstance(indptr, Labelled):
        return _everything_in(sets, [entries, sides])
    count, blocks = components(rows := rows_of(indptr), indices, len(sides), "weak")
    own = by_targets(sets, entries, blocks[rows], count).reshape(-1, *[1] * (sides.ndim - 1))
    return without_zeros(union(sets, own, by_targets(sets, sides, blocks, count))[blocks])
