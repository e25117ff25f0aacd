"""How far a traced index can range.

An index into one item of a batch, or into one row that is being sorted, is a small unknown number
plus a known offset. Without its bounds, every item would seem to depend on all the others.
"""

import math
from collections.abc import Sequence

import numpy as np

from owl._tracing.dispatch import Primitive
from owl._tracing.values import INT64, Settings, Value, dtype_of, shape_of
from owl._util.broadcasts import distinct
from owl.algodiff._sparsity.labels import MOVES, Bounds, Labelled, spread

_ALIASES = frozenset({"cast", "copy", "stop_gradient"})
_ARITHMETIC = frozenset({"add", "sub", "mul", "maximum", "minimum"})
_ORDERS = frozenset({"argsort", "unstable_argsort", "argmax", "argmin"})
_LARGEST = 2**31  # so that no product of two bounds overflows


def bounds_of(x: Value) -> Bounds | None:
    """Bound some integers, if that can be done."""
    if isinstance(x, Labelled):
        return x.bounds
    return Bounds(data := np.asarray(x, INT64), data, 0) if dtype_of(x).kind in "bi" else None


def positions(indices: Value, size: int) -> Bounds:
    """Bound the positions that some indices name along an axis. A negative one may name any."""
    low, high, step = bounds_of(indices) or Bounds(np.int64(-1), np.int64(-1), 1)
    is_inside = (low >= 0) & (high < size)
    ends = np.where((low >= 0) & (low < size), low, 0), np.where(is_inside, high, size - 1)
    low, high = (spread(end, shape_of(indices)) for end in ends)
    return Bounds(low, high, max(step, 1) if is_inside.all() else 1)


def bounds_after(
    primitive: Primitive, operands: Sequence[Value], settings: Settings, y: Labelled
) -> Bounds | None:
    """Bound the result of a call."""
    if y.dtype != INT64 or (found := _bounds(primitive, operands, settings)) is None:
        return None
    low, high = (distinct(np.asarray(end, INT64)) for end in found[:2])
    if low.min() < -_LARGEST or high.max() > _LARGEST:
        return None
    return Bounds(spread(low, y.shape), spread(high, y.shape), found.step)


def _bounds(primitive: Primitive, operands: Sequence[Value], settings: Settings) -> Bounds | None:
    name = primitive.name
    if name in _ORDERS:
        return Bounds(0, shape_of(operands[0])[-1] - 1, 1)
    if name == "check_index":
        return positions(operands[0], settings["size"])
    if name not in MOVES and name not in _ARITHMETIC and name not in _ALIASES:
        return None
    given = [x for x in map(bounds_of, operands) if x is not None]
    if len(given) < len(operands):
        return None
    if name in _ALIASES:
        return given[0]
    lows, highs, steps = zip(*given, strict=True)
    if name in MOVES:
        return Bounds(primitive(*lows, **settings), primitive(*highs, **settings), math.gcd(*steps))
    corners = np.array([primitive(a, b) for a in given[0][:2] for b in given[1][:2]])
    step = math.gcd(*steps) if name in ("add", "sub") else 1
    if name == "mul" and 0 in steps:
        step = max(steps) * int(np.gcd.reduce(lows[steps.index(0)], axis=None))
    return Bounds(corners.min(0), corners.max(0), step)
