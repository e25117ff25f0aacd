"""Attention as other primitives: all at once, or a block of queries at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.linalg import matmul, swap
from owl._tracing.values import Computed, Value, dtype_of, shape_of

_BLOCK_SCORES = 1 << 19  # a derivative holds several arrays of this size
_FEWEST_QUERIES = 32  # in a block, or its products would wait for memory

# Maps some queries, their positions and their rows of the mask, if any, to their results and norms.
_Attend = Callable[..., list[Value]]


def at_once(operands: Sequence[Value], **settings: Any) -> list[Value]:
    """Compute the results and the norms from all the scores."""
    attend, by_query = _prepared(*operands, **settings)
    return attend(*by_query)


def in_blocks(operands: Sequence[Value], **settings: Any) -> list[Value]:
    """Do the same in a loop. No derivative of a loop without a carry keeps what a step computes."""
    *stack, queries, _ = shape_of(operands[0])
    size = max(_FEWEST_QUERIES, _BLOCK_SCORES // (math.prod(stack) * shape_of(operands[1])[-2]))
    attend, by_query = _prepared(*operands, **settings)
    if queries < 2 * size:
        return attend(*by_query)
    from owl.algodiff._loops import building, primitives  # noqa: F401  (slow to import)

    count = queries // size
    size = queries // count  # so that few are left over

    def part(x: Value, rows: slice) -> Computed:
        return layout.slice_along(x, len(shape_of(x)) - 2, rows)

    def stacked(x: Value) -> Value:
        *front, _, width = shape_of(x)
        blocks = layout.reshape(part(x, slice(count * size)), (*front, count, size, width))
        return layout.move_axis(blocks, -3, 0)

    def step(_: object, constants: object, carry: Any, rows: building.Rows) -> tuple[Any, Any]:
        return carry, {"found": attend(*(rows.get(i, x) for i, x in enumerate(by_query)))}

    stacks: building.Rows = {i: stacked(x) for i, x in enumerate(by_query) if shape_of(x)[-2] > 1}
    scan = {"length": count, "reverse": False}
    found = building.looped([building.Stage(step, [])], [], stacks, scan)[1]["found"]
    found = [layout.move_axis(y, 0, -3) for y in found]
    found = [layout.reshape(y, (*stack, count * size, y.shape[-1])) for y in found]
    if count * size == queries:
        return list(found)
    rest = slice(count * size, None)
    last = attend(*(part(x, rest) if i in stacks else x for i, x in enumerate(by_query)))
    return [layout.concatenate(pair, len(stack)) for pair in zip(found, last, strict=True)]


def _prepared(
    q: Value, k: Value, v: Value, *mask: Value, scale: float, causal: bool, literal: bool
) -> tuple[_Attend, list[Value]]:
    """Do the work that all queries share. List the operands that have a row for each, or one."""
    spoilt = None
    if (mask or causal) and not literal:
        # A weight of 0 wouldn't hide an inf or a NaN. So those move from the keys to their scores.
        (k, k_flaws), (v, v_flaws) = _tamed(k), _tamed(v)
        flaws = swap(ew.add(k_flaws, v_flaws))
        spoilt = ew.sub(flaws, flaws)  # 0 or NaN, by a route that makes their derivatives NaN too
    positions = np.arange(shape_of(q)[-2])[:, None]
    attend = partial(_attend, swap(k), v, spoilt, causal, literal)
    return attend, [ew.mul(q, scale), positions, *mask]


def _tamed(x: Value) -> tuple[Value, Value]:
    """Put zeros for what isn't finite, and add that up in each row."""
    finite = ew.is_finite(x)
    return ew.where(finite, x, 0), reductions.sum.over(ew.where(finite, 0, x), -1, True)


def _attend(
    keys: Value,
    v: Value,
    spoilt: Value | None,
    causal: bool,
    literal: bool,
    q: Value,
    positions: Value,
    mask: Value | None = None,
) -> list[Value]:
    scores, visible = matmul(q, keys), mask
    if spoilt is not None:
        scores = ew.add(scores, spoilt)
    if mask is not None and dtype_of(mask).kind == "f":
        scores = ew.add(scores, mask)
        visible = None if literal else ew.not_equal(mask, -math.inf)
    if causal:
        earlier = ew.less_equal(np.arange(shape_of(keys)[-1]), positions)
        visible = earlier if visible is None else ew.logical_and(visible, earlier)
    if visible is not None:
        scores = ew.where(visible, scores, -math.inf)

    peak = reductions.max.over(layout.stop_gradient(scores), -1, True)
    is_blind = ew.equal(peak, -math.inf)
    peak = ew.where(is_blind, 0, peak)
    weights = ew.exp(ew.sub(scores, peak))
    total = reductions.sum.over(weights, -1, True)
    total = total if literal else ew.where(is_blind, 1, total)
    norms = layout.concatenate([peak, layout.stop_gradient(total)], len(shape_of(q)) - 1)
    return [ew.div(matmul(weights, v), total), norms]
