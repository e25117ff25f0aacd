"""How far a traced index can range.

An index into one item of a batch, or into one row that is being sorted, is a small unknown number
plus a known offset. Without its bounds, every item would seem to depend on all the others.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._tracing.dispatch import Primitive
from owl._tracing.values import INT64, Settings, Value, dtype_of, shape_of
from owl.algodiff._sparsity.labels import Integers, Labelled, distinct, spread

_MOVES = frozenset(
    """reshape transpose flip broadcast_to concatenate slice update_slice copy
    stop_gradient""".split()
)
_ORDERS = frozenset({"argsort", "unstable_argsort", "argmax", "argmin"})
_LARGEST = 2**31  # so that no product of two bounds overflows

Bounds = tuple[Any, Any]


def bounds_of(x: Value) -> Bounds | None:
    """Return the least and the greatest value of each of some integers, if those are known."""
    if isinstance(x, Labelled):
        return x.bounds
    return (np.asarray(x, INT64),) * 2 if dtype_of(x).kind in "bi" else None


def positions(indices: Value, size: int) -> tuple[Integers, Integers]:
    """Give the first and the last position that each index may name along an axis."""
    low, high = bounds_of(indices) or (0, size - 1)
    shape = shape_of(indices)
    return spread(np.clip(low, 0, size - 1), shape), spread(np.clip(high, 0, size - 1), shape)


def bounds_after(
    primitive: Primitive, operands: Sequence[Value], settings: Settings, y: Labelled
) -> Bounds | None:
    """Bound the result of a call."""
    found = _bounds(primitive, operands, settings) if y.dtype == INT64 and y.labels.size else None
    if found is None:
        return None
    low, high = (distinct(np.asarray(end, INT64)) for end in found)
    if low.min() < -_LARGEST or high.max() > _LARGEST:
        return None
    return spread(low, y.shape), spread(high, y.shape)


def _bounds(primitive: Primitive, operands: Sequence[Value], settings: Settings) -> Bounds | None:
    name, given = primitive.name, list(map(bounds_of, operands))
    if name in _ORDERS:
        return 0, shape_of(operands[0])[-1] - 1
    if name == "check_index":
        low, high = positions(operands[0], size := settings["size"])
        may_wrap = given[0] is None or given[0][0] < 0
        return np.where(may_wrap, 0, low), np.where(may_wrap, size - 1, high)
    known = [ends for ends in given if ends is not None]
    if len(known) < len(given):
        return None
    if name in _MOVES:
        low, high = (primitive(*ends, **settings) for ends in zip(*known, strict=True))
        return low, high
    if name == "cast":
        return known[0]
    if name in ("add", "sub", "mul", "maximum", "minimum"):
        corners = np.array([primitive(a, b) for a in known[0] for b in known[1]])
        return corners.min(0), corners.max(0)
    return None
