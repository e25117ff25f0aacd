"""The operations at which an integrand may stop being smooth.

Differentiating under the integral sign is right only between such places. Each lies where some
*margin* is zero, as ``t - p`` is where ``t < p`` changes, so the margin also tells how it moves.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from owl._ir.loops import downstream
from owl._ir.vertex import CONSTANT, Subgraph, Vertex, next_serial
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions, sequences
from owl._primitives.indexing import gather
from owl._tracing.values import FLOAT64, Computed, Value, shape_of

# The lowest derivative of the integral that must know how a switch moves, and a singularity's mark.
JUMP, KINK, STEEP = 1, 2, 0

_SIGNS = {"sign": JUMP, "kink_sign": JUMP, "numpy_signbit": JUMP, "abs": KINK, "relu": KINK}
_EXTREMA = {"max": KINK, "min": KINK, "argmax": JUMP, "argmin": JUMP}
_DIVISIONS = ("floor_divide", "remainder", "numpy_fmod")
_STEEP_AT_ONE = ("asin", "acos", "atanh", "acosh", "scipy_ellipk", "scipy_ellipe", "scipy_erfinv")
_SORTS = frozenset({"argsort", "unstable_argsort"})
_BRANCHING = frozenset(
    {"less", "less_equal", "maximum", "minimum", "floor", "ceil", "round", "searchsorted", "atan2"}
).union(_SIGNS, _EXTREMA, _DIVISIONS, _SORTS)


class Switch(NamedTuple):
    """Each element of `branch` is constant but where that of `margin` is zero."""

    margin: Any
    branch: Any  # neighbouring branches differ by 1, and a tie lies between
    order: int


def switches_in(body: Subgraph) -> list[Switch]:
    """List, in running order, those that depend on the last argument. They extend body's graph."""
    return [
        Switch(_flat(margin), _flat(layout.broadcast_to(branch, shape_of(margin))), order)
        for margin, branch, order in _switches_after(0, body)
    ]


def _switches_after(serial: int, body: Subgraph) -> Iterator[Switch]:
    along, factors = _along_last(body, by_derivative=True), set()
    for vertex in body.body:
        if vertex.serial < serial or along.isdisjoint(vertex.inputs):
            continue
        if inner := vertex.settings.get("integrand"):
            # An inner integral isn't smooth where one of its own switches passes a limit.
            for limit in inner.limits:
                start, y = next_serial(), inner.density(vertex.inputs, vertex.inputs[limit])
                at_limit = Subgraph.of(body.arguments, [y] * isinstance(y, Vertex))
                yield from (x for x in _switches_after(start, at_limit) if x.order != STEEP)
        if vertex.is_call:
            continue
        yield from _switches_of(vertex, along)
        for x in (x for base in _bases(vertex) for x in _factors(base)):
            if x not in factors and (x in along or x.serial > vertex.serial):
                factors.add(x)
                yield from _singular_at_zero(x, has_cut=vertex.primitive is not ew.div)


def hidden_order(body: Subgraph) -> float:
    """Find the lowest derivative of a body that may jump where no margin tells of it."""
    along = _along_last(body, by_derivative=False)
    return min((_hidden_in(x) for x in body.body if x in along), default=math.inf)


def _hidden_in(vertex: Vertex) -> float:
    if not vertex.is_call:
        return 0 if vertex.primitive.name in _SORTS else math.inf
    inner = vertex.settings.get("integrand")
    held = [*vertex.bodies, *vertex.settings.values(), inner and inner.body]
    bodies = [x for x in held if isinstance(x, Subgraph)]
    if not bodies:  # it calls Python back
        return 0
    calls = [x for body in bodies for x in body.body]
    own = [1 if inner else 0 for x in calls if x.primitive.name in _BRANCHING]
    return min([math.inf, *own, *map(_hidden_in, calls)])


def _along_last(body: Subgraph, by_derivative: bool) -> set[Vertex]:
    marks = [x is body.arguments[-1] for x in body.arguments]
    return downstream(body, marks, by_derivative=by_derivative)


def _flat(x: Value) -> Computed:
    return layout.ravel(layout.cast(x, FLOAT64))


def _signed(margin: Value, order: int) -> Switch:
    return Switch(margin, ew.mul(ew.add(ew.sign(margin), 1), 0.5), order)


def _off_whole(x: Value) -> Value:
    return ew.sub(x, ew.round(x))


def _switches_of(y: Vertex, along: set[Vertex]) -> list[Switch]:
    name, first, last = y.primitive.name, y.inputs[0], y.inputs[-1]
    if first.dtype.kind == "c":
        return []
    if name in ("less", "less_equal"):
        return [Switch(ew.sub(first, last), y, JUMP)]
    if name in ("maximum", "minimum"):
        return [_signed(ew.sub(first, last), KINK)]
    if name in _SIGNS:
        return [_signed(first, _SIGNS[name])]
    if name == "atan2":
        return [_signed(first, JUMP)] * (first in along)
    if name in ("floor", "ceil") or (name == "cast" and y.dtype.kind in "iu"):
        return [Switch(_off_whole(first), y, JUMP)]
    if name == "round":
        return [Switch(_off_whole(ew.add(first, 0.5)), y, JUMP)]
    if name in _DIVISIONS:
        whole = y if name == "floor_divide" else ew.round(ew.div(ew.sub(first, y), last))
        return [Switch(_off_whole(ew.div(first, last)), whole, JUMP)]
    if name in _EXTREMA:
        extremum = reductions.max if name.endswith("max") else reductions.min
        best = extremum.over(first, y.settings.get("axes", -1), keepdims=True)
        return [Switch(ew.sub(first, best), ew.equal(first, best), _EXTREMA[name])]
    if name == "searchsorted" and first.size:
        return [Switch(ew.sub(last, knot), y, JUMP) for knot in _nearest_knots(first, last, y)]
    return []


def _nearest_knots(knots: Vertex, x: Value, place: Value) -> list[Value]:
    """Give the first and the last of the knots that are nearest to x, as they may move apart."""
    below = gather(knots, ew.maximum(ew.sub(place, 1), 0))
    above = gather(knots, ew.minimum(place, knots.size - 1))
    nearest = ew.where(ew.less(ew.sub(x, below), ew.sub(above, x)), below, above)
    first, after = (sequences.searchsorted(knots, nearest, side=side) for side in ("left", "right"))
    return [gather(knots, ew.minimum(first, knots.size - 1)), gather(knots, ew.sub(after, 1))]


def _bases(y: Vertex) -> list[Value]:
    """List the values at whose zeros a primitive is singular."""
    name, first, last = y.primitive.name, y.inputs[0], y.inputs[-1]
    if name in _STEEP_AT_ONE:
        return [ew.sub(first, 1), ew.add(first, 1)]
    if name == "log1p":
        return [ew.add(first, 1)]
    if name == "pow":
        is_number = last.primitive is CONSTANT and not last.shape and last.dtype.kind != "c"
        return [] if is_number and last.value >= 0 and last.value % 1 == 0 else [first]
    if name in ("div", "ratio", "xlogy"):
        return [last]
    return list(y.inputs) if y.primitive.is_steep and name != "abs" else []


def _factors(x: Any) -> Iterator[Vertex]:
    """Take a product apart, so that a double zero becomes a simple one."""
    unvisited, seen = [x], {x}
    for x in unvisited:
        name = x.primitive.name
        if name in ("mul", "sqr", "neg", "pow", "sqrt", "div"):
            factors = [y for y in x.inputs[: 2 if name == "mul" else 1] if y not in seen]
            seen.update(factors)
            unvisited += factors
        elif name != "exp":
            yield x


def _singular_at_zero(x: Vertex, has_cut: bool) -> list[Switch]:
    margin = layout.real(x)
    found = [Switch(margin, ew.less(margin, 0), STEEP)]
    return [*found, _signed(layout.imag(x), JUMP)] if has_cut and x.dtype.kind == "c" else found
