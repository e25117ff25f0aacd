"""The values of a record that is being replayed, one by one or a column at a time."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from owl._ir.capturing import CapturingLevel
from owl._ir.vertex import CONSTANT, Vertex
from owl._primitives import indexing, layout
from owl._tracing.values import INT64, Computed, Value, shape_of
from owl.algodiff._rolling.runs import Column, Slices, positions_of
from owl.backends._protocol import DType, Index

_FEWEST_TOGETHER = 4


class Row(NamedTuple):
    """A value that a scan has left in a stack."""

    stack: Value
    position: int


class Images:
    """What each vertex has become. A leaf that has no image stands for itself.

    Attributes
    ----------
    values, rows : dict
        The images that are computed, and those that are part of a stack.
    deferred : set
        Views that are made only if they are needed one by one.
    """

    def __init__(self, values: dict[Vertex, Value], has_runs: bool) -> None:
        self.values, self.has_runs = dict(values), has_runs
        self.rows: dict[Vertex, Row] = {}
        self.deferred: set[Vertex] = set()

    def of(self, vertex: Vertex) -> Computed:
        """Return the image of one vertex."""
        if vertex in self.values:
            return self.values[vertex]
        views = []
        while vertex in self.deferred and vertex not in self.values:
            views.append(vertex)
            (vertex,) = vertex.inputs
        if vertex in self.rows and vertex not in self.values:
            self.values[vertex] = layout.slice_along(
                self.rows[vertex].stack, 0, self.rows[vertex].position
            )
        value = vertex.value if vertex.primitive is CONSTANT else self.values.get(vertex, vertex)
        for view in reversed(views):
            value = self.values[view] = view.primitive.call((value,), view.settings)
        return value

    def of_column(self, column: Column) -> Value:
        """Return the stack that a run reads."""
        if isinstance(column, np.ndarray):
            return column
        return self._slices(column) if type(column) is Slices else self._stacked(column)

    def joined(self, parts: Sequence[Vertex], axis: int) -> Value:
        """Concatenate the images of some vertices."""
        blocks: list[Value] = []
        for shape, group in groupby(parts, attrgetter("shape")):
            if len(column := list(group)) < _FEWEST_TOGETHER:
                blocks += map(self.of, column)
            else:
                merged = (*shape[:axis], len(column) * shape[axis], *shape[axis + 1 :])
                blocks.append(
                    layout.reshape(layout.move_axis(self._stacked(column), 0, axis), merged)
                )
        return layout.concatenate(blocks, axis) if len(blocks) > 1 else blocks[0]

    def _stacked(self, column: Sequence[Vertex], depth: int = 3) -> Value:
        """Stack the images of like vertices, with as few calls as can be."""
        distinct = dict.fromkeys(column)
        families: dict[Hashable, list[Vertex]] = defaultdict(list)
        for i, vertex in enumerate(distinct):
            # The odd ones are mostly those of the first and the last steps.
            families[self._family_of(vertex) or 2 * i // len(distinct)].append(vertex)
        stack = indexing.joined(
            [
                self._together(members, depth)
                if type(family) is not int and len(members) >= _FEWEST_TOGETHER and depth
                else layout.stack([layout.cast(self.of(x), x.dtype) for x in members])
                for family, members in families.items()
            ]
        )
        order = {x: i for i, x in enumerate(x for members in families.values() for x in members)}
        return _rows_of(stack, [order[x] for x in column])

    def _family_of(self, vertex: Vertex) -> Hashable:
        if row := self.rows.get(vertex):
            return (id(row.stack),)
        if vertex.primitive is CONSTANT:
            return CONSTANT
        if vertex not in self.deferred:
            level = vertex.level
            return level if isinstance(level, CapturingLevel) and vertex in level.captured else None
        (x,) = vertex.inputs
        return (
            x if vertex.primitive is indexing.take_slice else (vertex.primitive, x.shape, x.dtype)
        )

    def _together(self, family: list[Vertex], depth: int) -> Value:
        first = family[0]
        if first in self.rows:
            return _rows_of(self.rows[first].stack, [self.rows[x].position for x in family])
        if first.primitive is CONSTANT:
            return np.array([x.value for x in family], first.dtype)
        if isinstance(first.level, CapturingLevel) and not first.inputs:
            return self._captured([first.level.captured[x] for x in family], first.dtype)
        if first.primitive is indexing.take_slice:
            return self._slices(family)
        inputs = self._stacked([x.inputs[0] for x in family], depth - 1)
        return layout.reshape(layout.cast(inputs, first.dtype), (len(family), *first.shape))

    @staticmethod
    def _captured(values: list[Value], dtype: DType) -> Value:
        """Stack what the step of a `scan` has captured. That happens once, outside it."""
        vertices = [x for x in values if isinstance(x, Vertex)]
        if len(vertices) < len(values):
            return layout.stack([layout.cast(x, dtype) for x in values])
        outer = Images({}, has_runs=True)
        outer.deferred.update(x for x in vertices if x.primitive is indexing.take_slice)
        return outer._stacked(vertices)

    def _slices(self, column: list[Vertex]) -> Value:
        """Stack slices of one array."""
        array, indices = self.of(column[0].inputs[0]), [x.settings["index"] for x in column]
        parts = list(zip(*indices, strict=True))
        moving = [axis for axis, part in enumerate(parts) if part.count(part[0]) < len(part)]
        if len(moving) == 1 and set(map(type, parts[axis := moving[0]])) == {int}:
            index: Index = (*indices[0][:axis], layout.WHOLE, *indices[0][axis + 1 :])
            if indexing.sliced_shape(shape_of(array), index) != shape_of(array):
                array = indexing.take_slice(array, index=index)
            place = sum(isinstance(part, slice) for part in index[:axis])
            return _rows_of(layout.move_axis(array, place, 0), parts[axis])
        if (positions := positions_of(column, column[0].shape)) is not None:
            return indexing.pick(array, positions)
        return layout.stack([indexing.take_slice(array, index=index) for index in indices])


def _rows_of(stack: Value, positions: Sequence[int]) -> Value:
    """Pick rows, by a slice if they are evenly spaced."""
    first, last = positions[0], positions[-1]
    step = positions[1] - first if len(positions) > 1 else 1
    if not step or list(positions) != list(range(first, last + step, step)):
        return indexing.gather(stack, np.array(positions, INT64))
    if len(positions) < shape_of(stack)[0]:
        stack = layout.slice_along(
            stack, 0, slice(min(first, last), max(first, last) + 1, abs(step))
        )
    return layout.flip(stack, [0] * (step < 0))
