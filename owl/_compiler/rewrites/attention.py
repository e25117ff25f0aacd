"""Find attention that is spelt out, as ``softmax(q @ k.T * scale + mask) @ v``, and fuse it.

That needs the scores and weights to have no other use, as in inference. Rounding changes. The fused
call is `literal`, so an inf or a NaN in an operand spreads as it did.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from owl._ir.vertex import CONSTANT, GraphLevel, Subgraph, Vertex
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.linalg import swap
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import BOOL, Outcome, Value

_FEWEST_ROWS = 16  # with fewer queries, the kernel's lanes would be empty


class _Match(NamedTuple):
    operands: list[Vertex]  # q, the transpose of k, v, and perhaps a mask
    scale: float
    inner: set[Vertex]  # what the fused call makes needless


def with_fused_attention(subgraph: Subgraph) -> Subgraph:
    """Put one call in the place of each such formula."""
    matches = {y: match for y in subgraph.body if (match := _match(y))}
    if not matches:
        return subgraph
    users = defaultdict[Vertex, set[Vertex | None]](set, {y: {None} for y in subgraph.results})
    for vertex in subgraph.body:
        for x in vertex.inputs:
            users[x].add(vertex)

    level = GraphLevel()
    new = {x: level.copy(x, ()) for x in subgraph.arguments}
    for y in subgraph.body:
        match = matches.get(y)
        if match and all(users[x] <= {y, *match.inner} for x in match.inner):
            new[y] = _fused(y, match.scale, *map(new.__getitem__, match.operands))
        else:
            new[y] = level.copy(y, map(new.__getitem__, y.inputs))
    return Subgraph.of([new[x] for x in subgraph.arguments], [new[y] for y in subgraph.results])


def _fused(y: Vertex, scale: float, q: Vertex, keys: Vertex, v: Vertex, *mask: Vertex) -> Outcome:
    operands: list[Value] = [
        layout.broadcast_to(x, (*y.shape[:-2], *x.shape[-2:])) for x in (q, swap(keys), v)
    ]
    operands += [layout.reshape(x, (1,) * (2 - len(x.shape)) + x.shape) for x in mask]
    settings = {"scale": scale, "causal": False, "literal": True}
    results: Outcome = PRIMITIVES["attention"].call(operands, settings)
    return results[0]


def _match(y: Vertex) -> _Match | None:
    if y.primitive.name != "matmul" or y.dtype.kind != "f" or not y.size:
        return None
    weights, v = y.inputs
    inner: set[Vertex] = set()
    if min(weights.shape[-2:]) < _FEWEST_ROWS or not (scores := _under_softmax(weights, inner)):
        return None
    ways: list[tuple[Vertex, ...]] = [(scores,)]
    if scores.primitive is ew.add:
        ways = [scores.inputs, scores.inputs[::-1]]
    elif scores.primitive is ew.where and scores.inputs[0].dtype == BOOL:
        flags, shown, otherwise = scores.inputs
        ways = [(shown, flags)] if _number(otherwise) == -math.inf else []
    for scaled, *mask in ways:
        product, scale = _as_multiple(scaled)
        is_whole = product.shape[-2:] == weights.shape[-2:] and all(x.shape for x in mask)
        if product.primitive.name == "matmul" and is_whole and product.inputs[0].size:
            return _Match([*product.inputs, v, *mask], scale, inner | {scores, scaled, product})
    return None


def _under_softmax(weights: Vertex, inner: set[Vertex]) -> Vertex | None:
    """Find x in ``exp(x - max(x)) / sum(exp(x - max(x)))``, and collect what lies between."""

    def opened(vertex: Vertex, name: str) -> tuple[Vertex, ...]:
        """Give a vertex's inputs if it calls this primitive, and reduces only its rows."""
        rows = {"axes": (len(weights.shape) - 1,), "keepdims": True}
        if vertex.primitive.name != name or vertex.settings not in ({}, rows):
            return ()
        inner.add(vertex)
        return vertex.inputs

    match opened(weights, "div"):
        case [powers, total] if opened(total, "sum") == (powers,) and opened(powers, "exp"):
            pair = opened(powers.inputs[0], "sub")
        case _:
            return None
    if not pair:
        return None
    x, peak = pair
    if choice := opened(peak, "where"):  # owl's own softmax shifts by 0 if the peak isn't finite
        test, peak, zero = choice
        match opened(test, "less"):
            case [size, limit] if opened(size, "abs") == (peak,) and _number(limit) == math.inf:
                if _number(zero) != 0:
                    return None
            case _:
                return None
    match opened(peak, "max"):
        case [seen] if seen is x or opened(seen, "stop_gradient") == (x,):
            return x
    return None


def _number(vertex: Vertex) -> float | None:
    is_number = vertex.primitive is CONSTANT and vertex.size == 1
    return float(vertex.value if vertex.weak else vertex.value.flat[0]) if is_number else None


def _as_multiple(vertex: Vertex) -> tuple[Vertex, float]:
    """Take off a constant factor, unless it is so large or small that its place could matter."""
    if vertex.primitive in (ew.mul, ew.div):
        for x, factor in [vertex.inputs, vertex.inputs[::-1]][: 1 + (vertex.primitive is ew.mul)]:
            if 1e-4 < abs(number := _number(factor) or 0) < 1e4:
                return x, number if vertex.primitive is ew.mul else 1 / number
    return vertex, 1.0
