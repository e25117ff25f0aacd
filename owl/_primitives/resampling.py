"""Resampling: each new cell along an axis is a weighted sum of a few old ones."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.indexing import check_index, gather, scatter_add
from owl._primitives.random import is_lazy
from owl._primitives.variation import host_data
from owl._tracing.dispatch import Primitive
from owl._tracing.values import INT64, Shaped, Spec, Value, data_if_known, dtype_of, shape_of
from owl.backends._protocol import Shape
from owl.backends._selection import backend_in_force


class Taps(NamedTuple):
    """The old cells that each new one reads, and their weights. Both are ``[taps, new cells]``."""

    cells: Any
    weights: Any


_UNCHANGED = Taps(np.zeros((1, 1), INT64), np.ones((1, 1)))  # an axis of one cell


class _Resample(Primitive):
    """Resample the middle two of x's four axes to `sizes`, or else apply the transpose of that.

    The further operands are the taps of one axis and then of the other. They have no derivative.
    A tap whose weight is zero reads nothing, so it spreads no NaN.
    """

    passive = (1, 3)
    flat_in = (1, 2, 3, 4)

    def infer(self, x: Spec, *taps: Spec, sizes: Shape, transposed: bool) -> Spec:
        if (len(x.shape), len(taps), len(sizes)) != (4, 4, 2) or min(sizes) < 0:
            raise ValueError("x must have four axes, with taps and a size for the middle two")
        counts = x.shape[1:3] if transposed else sizes
        for cells, weights, count in zip(taps[::2], taps[1::2], counts, strict=True):
            if cells.dtype != INT64 or cells.shape != weights.shape or cells.shape[1:] != (count,):
                raise ValueError(f"each tap needs {count} cells, as int64, and as many weights")
            if not cells.shape[0]:
                raise ValueError("an axis needs at least one tap")
        return Spec((x.shape[0], *sizes, x.shape[3]), x.dtype)

    def decompose(self, x: Shaped, *taps: Shaped, sizes: Shape, transposed: bool) -> Value:
        for axis, cells, weights, size in zip((1, 2), taps[::2], taps[1::2], sizes, strict=True):
            rows = _blended(layout.move_axis(x, axis, 0), Taps(cells, weights), size, transposed)
            x = layout.move_axis(rows, 0, axis)
        return x

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return self.flat_in

    def partial_jvp(
        self, position: int, tangent: Value, y: Spec, x: Spec, /, *taps: Value, **settings: Any
    ) -> Value:
        return self(tangent, *taps, **settings)

    def partial_vjp(
        self, position: int, dy: Value, y: Spec, x: Spec, /, *taps: Value, **settings: Any
    ) -> Value:
        return self(dy, *taps, sizes=x.shape[1:3], transposed=not settings["transposed"])

    def batch(
        self, size: int, batched: Sequence[bool], x: Shaped, /, *taps: Value, **settings: Any
    ) -> Value:
        if any(batched[1:]):
            raise NotImplementedError("every item of a batch must be resampled by the same taps")
        y = self(layout.reshape(x, (size * x.shape[1], *x.shape[2:])), *taps, **settings)
        return layout.reshape(y, (size, x.shape[1], *y.shape[1:]))


def _blended(x: Shaped, taps: Taps, size: int, transposed: bool) -> Value:
    """Resample the first of four axes, one tap at a time."""
    cells = check_index(taps.cells, size if transposed else x.shape[0])
    # An exported graph is leaner for knowing them, but a device's weights must stay there.
    known: Any = (data_if_known if is_lazy(backend_in_force()) else host_data)(taps.weights)

    def term(tap: int) -> Value:
        at, weights = (layout.slice_along(each, 0, tap) for each in (cells, taps.weights))
        weights = layout.with_item_rank(weights, 3)
        rows = x if transposed else gather(x, at)
        if known is None or not np.all(known[tap]):
            rows = ew.where(ew.equal(weights, 0), 0, rows)
        rows = ew.mul(rows, weights)
        return scatter_add(rows, at, size=size) if transposed else rows

    return functools.reduce(ew.add, map(term, range(taps.cells.shape[0])))


resample = _Resample("resample")


def taps_within(size: int, cells: Any, weights: Any) -> Taps:
    """Make the taps for an axis of some size, beyond whose ends the outermost cells repeat."""
    return Taps(cells.clip(0, size - 1).astype(INT64), weights)


def linear_taps(size: int, places: Any) -> Taps:
    """Interpolate between the two cells round each place."""
    below = np.floor(places)
    part = places - below
    return taps_within(size, np.array([below, below + 1]), np.array([1 - part, part]))


def resampled(x: Value, axes: Mapping[int, Taps]) -> Value:
    """Resample some axes by plain taps."""
    shape, dtype = list(shape_of(x)), dtype_of(x)
    passes: list[list[int]] = []  # neighbouring axes go in pairs, with no array between them
    for axis in sorted(axes, reverse=True):
        if passes and passes[-1] == [axis + 1]:
            passes[-1].insert(0, axis)
        else:
            passes.append([axis])

    def growth(pair: list[int]) -> float:
        return math.prod(axes[axis].cells.shape[1] / max(shape[axis], 1) for axis in pair)

    for pair in sorted(passes, key=growth):
        first, end, missing = pair[0], pair[-1] + 1, 2 - len(pair)
        old = [1] * missing + shape[first:end]
        both = [_UNCHANGED] * missing + [axes[axis] for axis in pair]
        operands = [layout.reshape(x, (math.prod(shape[:first]), *old, math.prod(shape[end:])))]
        for cells, weights in both:
            operands += cells, weights.astype(dtype)
        sizes = tuple(cells.shape[1] for cells, _ in both)
        shape[first:end] = sizes[missing:]
        x = layout.reshape(resample(*operands, sizes=sizes, transposed=False), shape)
    return x
