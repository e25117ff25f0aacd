"""TensorFlow's lists of tensors, which hold what a loop reads and writes at each step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout
from owl._tracing.values import INT64, Tracer, Value, dtype_of, shape_of
from owl.backends._protocol import DType, Shape
from owl.tensorflow._raw.types import Type
from owl.tensorflow._read.layers import plain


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
        """TensorFlow refuses a negative index, which owl would count from the end."""
        indices = ew.where(ew.less(indices, 0), self.length, layout.cast(indices, INT64))
        return indexing.check_index(indices, self.length)


def arrays_of(values: Iterable[Any]) -> list[Any]:
    """Put each list's items in its place, or None if it has none."""
    return [x.items if isinstance(x, TensorList) else x for x in values]


def with_arrays(likes: Sequence[Any], arrays: Iterable[Value | None]) -> list[Any]:
    """Undo `arrays_of`."""
    pairs = zip(likes, arrays, strict=True)
    return [replace(like, items=x) if isinstance(like, TensorList) else x for like, x in pairs]


def _known(shape: Value) -> Shape | None:
    """Read the shape of a list's items, in which -1 stands for a size or for all of it."""
    sizes = plain(shape)
    return tuple(sizes) if isinstance(sizes, list) and -1 not in sizes else None


def _reserve(shape: Value, length: Value, *, element_dtype: Type, **_: Any) -> TensorList:
    empty = TensorList(plain(length), element_dtype.dtype)
    return empty if _known(shape) is None else TensorList.of(empty.rows(_known(shape)))


def _as_row(x: Value) -> Value:
    return layout.reshape(x, (1, *shape_of(x)))


def _set_item(xs: TensorList, index: Value, x: Value, **attributes: Any) -> TensorList:
    may_grow = attributes.get("resize_if_index_out_of_bounds", False)
    if may_grow and isinstance(index, Tracer):
        raise TypeError("a list may grow at an index that depends on the inputs; give it a size")
    return xs.written(_as_row(index), _as_row(x), may_grow)


def _pop_back(xs: TensorList, shape: Value, **_: Any) -> list[Any]:
    last = xs.read(np.array(xs.length - 1), _known(shape))
    rest = layout.slice_along(xs.rows(shape_of(last)), 0, slice(0, xs.length - 1, 1))
    return [TensorList.of(rest), last]


def _item_shape(xs: TensorList, *, shape_type: Type, **_: Any) -> Value:
    return np.array(-1 if xs.items is None else shape_of(xs.items)[1:], shape_type.dtype)


LISTS: dict[str, Callable[..., Any]] = {
    "EmptyTensorList": lambda shape, most, **types: _reserve(shape, 0, **types),
    "TensorListElementShape": _item_shape,
    "TensorListFromTensor": lambda x, shape, **_: TensorList.of(x),
    "TensorListGather": lambda xs, indices, shape, **_: xs.read(indices, _known(shape)),
    "TensorListGetItem": lambda xs, index, shape, **_: xs.read(index, _known(shape)),
    "TensorListLength": lambda xs, **_: np.array(xs.length, np.int32),
    "TensorListPopBack": _pop_back,
    "TensorListPushBack": lambda xs, x, **_: xs.extended(_as_row(x)),
    "TensorListReserve": _reserve,
    "TensorListScatterIntoExistingList": lambda xs, rows, at, **_: xs.written(at, rows, True),
    "TensorListSetItem": _set_item,
    "TensorListStack": lambda xs, shape, **_: xs.rows(_known(shape)),
}
