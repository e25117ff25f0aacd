"""Flat positions: an element's number in C order, and its number in an array that it is a view of.

All the work is in proportion to the number of positions, however large the arrays are.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives.indexing import pick, scatter
from owl._tracing.values import INT64, Computed, Value
from owl.backends._protocol import Index, Shape


class Picked(NamedTuple):
    """A view of the elements at some flat positions."""

    positions: Value

    def get(self, x: Value) -> Value:
        return pick(x, self.positions)

    def put(self, x: Value, values: Value) -> Value:
        return scatter(x, self.positions, values)


def are_known(positions: Value) -> bool:
    """Tell whether positions are NumPy's integers, rather than a batch's, a graph's or a GPU's."""
    return isinstance(positions, np.ndarray | np.integer | int)


def strides_of(shape: Shape) -> list[int]:
    """Return how far a step along each axis moves the flat position."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def walk_of(index: Index, shape: Shape) -> tuple[int, list[int]]:
    """Return the position in x at which ``x[index]`` starts, and its strides there."""
    start, strides = 0, []
    for part, size, stride in zip(index, shape, strides_of(shape), strict=True):
        if isinstance(part, slice):
            part, _, step = part.indices(size)
            strides.append(step * stride)
        start += part * stride
    return start, strides


def reached(start: int, strides: Iterable[int], coordinates: Iterable[Any]) -> Computed:
    """Return the positions that some steps along each axis lead to. The coordinates broadcast."""
    known, unknown = np.int64(start), []
    for stride, steps in zip(strides, coordinates, strict=True):
        if are_known(steps):  # NumPy is several times quicker than a primitive on few integers
            known = known + stride * steps
        else:
            unknown.append(steps if stride == 1 else ew.mul(steps, stride))
    total = np.asarray(known) if np.ndim(known) or known or not unknown else unknown.pop()
    for term in unknown:
        total = ew.add(total, term)
    return total


def coordinates_of(positions: Any, shape: Sequence[int]) -> list[Value]:
    """Split flat positions into the coordinates along each axis."""
    coordinates = []
    for size in reversed(shape[1:]):
        if are_known(positions):
            positions, last = np.divmod(positions, size)
        else:
            positions, last = ew.floor_divide(positions, size), ew.remainder(positions, size)
        coordinates.append(last)
    return [positions, *reversed(coordinates)] if shape else []


def grid_of(shape: Shape) -> Sequence[Value]:
    """Return the coordinates of every element of a shape, as arrays that broadcast to it."""
    return np.indices(shape, INT64, sparse=True)
