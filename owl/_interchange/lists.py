"""Lists of tensors of one shape, which hold what a loop reads and writes at each step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from owl._interchange.operations import plain
from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout
from owl._tracing.values import INT64, Tracer, Value, dtype_of, shape_of
from owl.backends._protocol import DType, Shape


@dataclass(frozen=True)
class TensorList:
    """A list of a fixed length, as one array. It has no `items` until their shape is known."""

    length: int
    dtype: DType
    items: Value | None = None

    @classmethod
    def of(cls, items: Value) -> "TensorList":
        """Make a list of an array's rows."""
        return cls(shape_of(items)[0], dtype_of(items), items)

    def rows(self, shape: Shape | None) -> Value:
        """Give the items. Those that were never written are zeros, of a shape that may be known."""
        if self.items is not None:
            return self.items
        if shape is None:
            raise ValueError("the list is read before the shape of its items is known")
        return layout.full((self.length, *shape), 0, self.dtype)

    def read(self, indices: Value, shape: Shape | None = None) -> Value:
        """Give the items at some indices."""
        if self._is_all(indices):
            return self.rows(shape)
        return indexing.gather(self.rows(shape), self._checked(indices))

    def written(self, indices: Value, rows: Value, may_grow: bool = False) -> "TensorList":
        """Replace the items at a vector of indices."""
        shape = shape_of(rows)[1:]
        if self.items is not None and (own := shape_of(self.items)[1:]) != shape:
            raise ValueError(f"owl needs one shape for a list's items, not {own} and {shape}")
        places = [] if isinstance(indices, Tracer) else plain(indices)
        if may_grow and (missing := max(places, default=-1) + 1 - self.length) > 0:
            blank = layout.full((missing, *shape), 0, self.dtype)
            return self.extended(blank).written(indices, rows)
        if self._is_all(indices):
            return self.of(rows)
        if len(set(places)) == 1:  # as in a layer that returns only its last output
            indices = np.array(places[:1])
            rows = layout.slice_along(rows, 0, slice(len(places) - 1, None))
        return self.of(indexing.scatter(self.rows(shape), self._checked(indices), rows, 1))

    def extended(self, rows: Value) -> "TensorList":
        """Add items at the end."""
        if not self.length:
            return self.of(rows)
        return self.of(layout.concatenate([self.rows(shape_of(rows)[1:]), rows], 0))

    def _is_all(self, indices: Value) -> bool:
        return not isinstance(indices, Tracer) and plain(indices) == list(range(self.length))

    def _checked(self, indices: Value) -> Value:
        """Refuse a negative index, which owl would count from the end."""
        indices = ew.where(ew.less(indices, 0), self.length, layout.cast(indices, INT64))
        return indexing.check_index(indices, self.length)


def arrays_of(values: Iterable[Any]) -> list[Any]:
    """Put each list's items in its place, or None if it has none."""
    return [x.items if isinstance(x, TensorList) else x for x in values]


def with_arrays(likes: Sequence[Any], arrays: Iterable[Value | None]) -> list[Any]:
    """Undo `arrays_of`."""
    pairs = zip(likes, arrays, strict=True)
    return [replace(like, items=x) if isinstance(like, TensorList) else x for like, x in pairs]
