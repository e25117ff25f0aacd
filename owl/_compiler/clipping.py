"""Rewrites that make one instruction of ``clip``, and one of its slope. All are exact.

Derivatives, solvers and files see only ``maximum`` and ``minimum``, whose kinks they know.
"""

from typing import Any

from owl._compiler.rewriter import Rule, number_in
from owl._ir.vertex import Vertex
from owl._primitives import elementwise as ew
from owl._tracing.dispatch import Primitive
from owl._tracing.values import NO_SETTINGS, Spec, Value

_SMALLEST = 1024  # elements. Scalar code has its own ways with a choice.


class _Instruction(Primitive):
    """An elementwise operation that only chains see. No table lists it, and no file holds it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def infer(self, *operands: Spec, **settings: Any) -> Spec:
        return ew.add.infer(*operands)


clip, clip_share, maximum_share = map(_Instruction, ("clip", "clip_share", "maximum_share"))


def _is_large(vertex: Vertex) -> bool:
    return vertex.size >= _SMALLEST and vertex.dtype.kind == "f"


def _join_limits(vertex: Vertex) -> Value | None:
    """Replace minimum(maximum(x, low), high) by one operation."""
    floored, high = vertex.inputs
    if floored.primitive is not ew.maximum or not _is_large(floored):
        return None
    x, low = floored.inputs
    if x.size < vertex.size or floored.dtype != vertex.dtype:
        return None
    return vertex.level.apply(clip, (x, low, high), NO_SETTINGS)


def _find_share(vertex: Vertex) -> Value | None:
    """Recognise what `share_of_maximum` computes."""
    tie, half, wins = vertex.inputs
    if tie.primitive is not ew.equal or not _is_large(vertex) or number_in(half) != 0.5:
        return None
    for name in ("cast", "logical_not"):
        if wins.primitive.name != name:
            return None
        (wins,) = wins.inputs
    if wins.primitive is not ew.less or wins.inputs != tie.inputs or tie.shape != vertex.shape:
        return None
    is_alike = all(x.dtype == vertex.dtype for x in tie.inputs)
    return vertex.level.apply(maximum_share, tie.inputs, NO_SETTINGS) if is_alike else None


def _join_shares(vertex: Vertex) -> Value | None:
    """Multiply once by the slope of a clip whose limits are numbers, in either mode."""
    earlier, second = vertex.inputs
    if second.primitive is not maximum_share or earlier.primitive is not vertex.primitive:
        return None
    change, first = earlier.inputs
    for below, above in ((first, second), (second, first)) * (first.primitive is maximum_share):
        (x, low), (high, floored) = below.inputs, above.inputs
        if floored.primitive is ew.maximum and floored.inputs == (x, low):
            limits = number_in(low), number_in(high)
            if None not in limits and limits[0] < limits[1]:
                share = vertex.level.apply(clip_share, (x, low, high), NO_SETTINGS)
                return vertex.primitive(change, share)
    return None


RULES: dict[str, Rule] = {
    "minimum": _join_limits,
    "slope_product": _join_shares,
    "where": _find_share,
}
