"""Translations of the operations on lists of tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from owl._interchange.lists import TensorList
from owl._interchange.operations import plain
from owl._primitives import layout
from owl._tracing.values import Tracer, Value, shape_of
from owl.backends._protocol import Shape
from owl.tensorflow._raw.types import Type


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
