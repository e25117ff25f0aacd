"""Rewrites that make one instruction of ``clip``, and one of its slope. All are exact.

Derivatives, solvers and files see only ``maximum`` and ``minimum``, whose kinks they know.
"""

from owl._compiler.rewrites.internal import Internal
from owl._compiler.rewrites.rewriter import Rule, number_in
from owl._ir.vertex import Vertex
from owl._primitives import elementwise as ew
from owl._tracing.values import Value

_SMALLEST = 1024  # elements. Scalar code has its own ways with a choice.


def _clip(x: Value, low: Value, high: Value) -> Value:
    return ew.minimum(ew.maximum(x, low), high)


def _clip_share(x: Value, low: Value, high: Value) -> Value:
    return ew.mul(ew.share_of_maximum(x, low), ew.share_of_maximum(high, x))


# The limits of these two are numbers, of which the first is the lesser.
clip = Internal("clip", _clip, ew.add.infer)
clip_share = Internal("clip_share", _clip_share, ew.add.infer)
maximum_share = Internal("maximum_share", ew.share_of_maximum, ew.add.infer)


def _is_large(vertex: Vertex) -> bool:
    return vertex.size >= _SMALLEST and vertex.dtype.kind == "f"


def _are_limits(low: Vertex, high: Vertex) -> bool:
    least, most = number_in(low), number_in(high)
    return least is not None and most is not None and bool(least < most)


def _join_limits(vertex: Vertex) -> Value | None:
    """Replace minimum(maximum(x, low), high) by one operation."""
    floored, high = vertex.inputs
    if floored.primitive is not ew.maximum or not _is_large(floored):
        return None
    x, low = floored.inputs
    return clip.vertex(x, low, high) if _are_limits(low, high) else None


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
    return maximum_share.vertex(*tie.inputs) if is_alike else None


def _join_shares(vertex: Vertex) -> Value | None:
    """Multiply once by the slope of a clip, in either mode."""
    earlier, second = vertex.inputs
    if second.primitive is not maximum_share or earlier.primitive is not vertex.primitive:
        return None
    change, first = earlier.inputs
    for below, above in ((first, second), (second, first)) * (first.primitive is maximum_share):
        (x, low), (high, floored) = below.inputs, above.inputs
        is_clip = floored.primitive is ew.maximum and floored.inputs == (x, low)
        if is_clip and _are_limits(low, high):
            return vertex.primitive(change, clip_share.vertex(x, low, high))
    return None


RULES: dict[str, Rule] = {
    "minimum": _join_limits,
    "slope_product": _join_shares,
    "where": _find_share,
}
