"""Values whose elements are known only by the inputs that they may depend on.

Each element has the *label* of a set of inputs. So labels are an array of integers, and a primitive
that only moves elements can move those.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from owl._core.array.sets import Sets
from owl._tracing.values import Level, Spec, Tracer, Value, describe
from owl._util.broadcasts import distinct
from owl.backends._protocol import Shape

Labels: TypeAlias = NDArray[np.int32]
Integers: TypeAlias = NDArray[np.integer[Any]]

# The labels of what depends on no input: an element that is always zero, and any other.
ZERO, STEADY = np.int32(0), np.int32(1)

# The primitives that only move the elements of their operands.
MOVES = frozenset("reshape transpose flip broadcast_to concatenate slice update_slice".split())


class Bounds(NamedTuple):
    """Each of some integers lies in ``range(low, high + 1, step)``. Constants have a step of 0."""

    low: Any
    high: Any
    step: int


class Labelled(Tracer):
    """An array of unknown numbers. One of integers may have `bounds`."""

    __slots__ = ("bounds", "labels")

    def __init__(self, level: Level, like: Value | Spec, labels: Any = STEADY) -> None:
        self.level = level
        self.shape, self.dtype, self.weak = describe(like)
        self.labels: Labels = spread(labels, self.shape)
        self.bounds: Bounds | None = None

    def concrete(self) -> Value:
        raise TypeError("a sparsity pattern must hold at every point, so there is no one value")


def spread(array: Any, shape: Shape) -> NDArray[Any]:
    """Broadcast an array or a number, at no cost if it has the shape already."""
    if array.shape == shape:
        return np.asarray(array)
    if array.shape:
        return np.broadcast_to(array, shape)
    return np.ndarray(shape, array.dtype, array.tobytes(), strides=[0] * len(shape))  # quicker


def labels_of(x: Value) -> Labels:
    """Return the labels of a value, which is a constant unless it is `Labelled`."""
    if isinstance(x, Labelled):
        return x.labels
    data = np.asarray(x)
    return spread((distinct(data) != 0).astype(np.int32), data.shape)


def new_atoms(sets: Sets, shape: Shape) -> Labels:
    """Give each element of an array a set that holds only itself."""
    first = sets.atoms(size := math.prod(shape))
    return np.arange(first, first + size, dtype=np.int32).reshape(shape)


def flat(parts: Sequence[NDArray[Any]]) -> Labels:
    """Join the labels of some arrays as one vector."""
    return np.concatenate([np.empty(0, np.int32), *parts], axis=None)


def unflat(labels: Labels, shapes: Sequence[Shape]) -> list[Labels]:
    """Cut the last axis into arrays of some shapes."""
    ends = np.cumsum([math.prod(shape) for shape in shapes], dtype=int)
    parts = zip(np.split(labels, ends, axis=-1), shapes, strict=False)
    return [part.reshape(labels.shape[:-1] + shape) for part, shape in parts]


def by_groups(
    sets: Sets, table: Labels, starts: Integers, rows: Integers, *recurring: int
) -> Labels:
    """Unite the rows of a table that each row of a CSR pattern names."""
    row = table.shape[1:]
    table = np.ascontiguousarray(table).reshape(len(table), math.prod(row))
    groups = np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(rows, np.int64)
    return sets.unions(table, *groups, *recurring).reshape(len(starts) - 1, *row)


def by_targets(sets: Sets, table: Labels, targets: Integers, size: int, *recurring: int) -> Labels:
    """Unite each row of a table into its target, which is one of `size` rows."""
    starts = np.append(0, np.cumsum(np.bincount(targets, minlength=size)))
    return by_groups(sets, table, starts, np.argsort(targets, kind="stable"), *recurring)


def rows_of(starts: Integers) -> Integers:
    """Give the row of each entry of a CSR pattern."""
    return np.repeat(np.arange(len(starts) - 1, dtype=starts.dtype), np.diff(starts))


def components(
    sources: Integers, targets: Integers, size: int, connection: str
) -> tuple[int, Integers]:
    """Count the "weak" or "strong" components of a graph, and give the one that each node is in.

    SciPy numbers a strong component after those that it reaches.
    """
    graph = scipy.sparse.csr_array((np.ones(len(sources), bool), (sources, targets)), (size, size))
    count, numbers = scipy.sparse.csgraph.connected_components(graph, connection=connection)
    return count, numbers


def along(sets: Sets, labels: Labels, axes: Sequence[int] | None = None) -> Labels:
    """Unite along some axes, or all. They are kept, with a size of 1."""
    labels = distinct(labels) if labels.size else labels
    axes = [axis % labels.ndim for axis in (range(labels.ndim) if axes is None else axes)]
    kept = [1 if axis in axes else n for axis, n in enumerate(labels.shape)]
    count = math.prod(labels.shape[axis] for axis in axes)
    table = np.moveaxis(labels, axes, range(len(axes))).reshape(count, math.prod(kept))
    return by_groups(sets, table, np.array([0, count]), np.arange(count)).reshape(kept)


def union(sets: Sets, *parts: Labels) -> Labels:
    """Unite corresponding elements, with broadcasting."""
    if len(parts) == 1:
        return parts[0]
    parts = tuple(map(distinct, parts))
    table = np.empty((len(parts), *np.broadcast_shapes(*{x.shape for x in parts})), np.int32)
    for i, part in enumerate(parts):
        table[i] = part
    return by_groups(sets, table, np.array([0, len(parts)]), np.arange(len(parts)))[0, ...]


def without_zeros(labels: Labels) -> Labels:
    """Forget which elements are zero."""
    return np.asarray(np.maximum(distinct(np.asarray(labels)), STEADY))
