"""A handle's square brackets: which keys give views, and how writes reach the cell."""

import math
from typing import Any

import numpy as np

from owl._handle import callers
from owl._handle.cell import (
    goes_by_position,
    has_pending_writes,
    is_slice_of,
    is_stale_view_of,
    make_view,
    read,
    read_at,
    read_slice,
    write,
    write_at,
    write_slice,
)
from owl._handle.handle import (
    Element,
    IndexableElement,
    IndexableScalar,
    TracedArray,
    can_be_buffered,
    hold,
    view_of,
)
from owl._handle.memory_order import order_of_pick, ordered
from owl._handle.operands import as_key, as_value
from owl._handle.subscript import (
    Subscript,
    assignable,
    filled_by_mask,
    has_ellipsis,
    has_one_unknown_mask,
    simple_index,
    with_new_axes,
)
from owl._handle.views import Reshaped, Sliced
from owl._primitives import layout
from owl._primitives.indexing import check_index, gather, sliced_shape, take_slice
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import INT64, Spec, Tracer, Value, dtype_of, shape_of
from owl.backends._protocol import Index


def _get(self: TracedArray, key: Any) -> Any:
    try:
        shape = shape_of(self._value)
        index = simple_index(key, shape)
        if index is None:
            is_usual = type(key) is np.ndarray and key.dtype is INT64 and shape
            if (
                is_usual
                and self._link is None
                and self._order is None
                and not has_pending_writes(self)
            ):
                return hold(gather(read(self), check_index(key, shape[0])))
            if (spaced := with_new_axes(key, shape)) is not None:
                return view_of(self, Reshaped(spaced))
            subscript = Subscript(items := as_key(key), shape)
            if not subscript.is_view:
                order = subscript.memory_order
                if self._order is not None and len(subscript.shape) > 2:
                    order = order_of_pick(self, items)
                return ordered(hold(_picked(self, subscript)), order)
            if (index := subscript.as_slice) is None:
                return view_of(self, subscript)
            if not subscript.shape and has_ellipsis(key) and not callers.is_owl():
                return _element(self, index)
        return _sliced(self, index)
    except EXPLAINABLE as error:
        raise explained(error, "indexing", [self]) from None


def _picked(self: TracedArray, subscript: Subscript) -> Value:
    if goes_by_position(self, math.prod(subscript.shape), writing=False):
        return read_at(self, subscript.positions())
    return subscript.get(read(self))


def _sliced(self: TracedArray, index: Index) -> Any:
    if not has_pending_writes(self):
        part = hold(take_slice.call((read(self),), {"index": index}))
    elif shape := sliced_shape(self.shape, index):
        # With writes pending, a view is read only when used: a[i][j] then skips the row.
        part = TracedArray(Spec(shape, self.dtype))
    else:
        return hold(read_slice(self, index))
    if isinstance(part, TracedArray):
        make_view(part, self, Sliced(index))
    return part


def _element(self: TracedArray, index: Index) -> Any:
    """Make the view without axes that ``a[..., i]`` is."""
    value = read_slice(self, index)
    if not can_be_buffered(value):
        return hold(value)
    is_real_tracer = isinstance(value, Tracer) and value.dtype.kind == "f"
    view = (IndexableElement if is_real_tracer else TracedArray)(value)
    make_view(view, self, Sliced(index))
    return view


def _get_of_scalar(self: IndexableScalar, key: Any) -> Any:
    value = read(self)
    array = TracedArray(layout.cast(value, dtype_of(value)))  # which is no longer weak
    if isinstance(self, Element):
        make_view(array, self, Reshaped(()))
    part = array[key]
    is_whole = has_ellipsis(key) and not part.shape
    return _element(array, ()) if is_whole and not callers.is_owl() else part


def _set(self: TracedArray, key: Any, values: Any) -> None:
    try:
        index = simple_index(key, self.shape)
        if index is None:
            key = as_key(key)
            if has_one_unknown_mask(key) and not shape_of(number := as_value(values)):
                write(self, filled_by_mask(read(self), key, number))
                return
            subscript = Subscript(key, self.shape)
            if (index := subscript.as_slice) is None:
                _put(self, subscript, as_value(values))
                return
        if not is_slice_of(values, self, index):  # as it is at the end of a[i:j] += x
            if is_stale_view_of(values, self) and callers.is_shuffle():
                raise TypeError("shuffle would duplicate rows; take x[rng.permutation(len(x))]")
            shape = sliced_shape(self.shape, index)
            write_slice(self, index, assignable(as_value(values), shape, self._value))
    except EXPLAINABLE as error:
        raise explained(error, "assignment", [self, values]) from None


def _put(self: TracedArray, subscript: Subscript, values: Value) -> None:
    if goes_by_position(self, math.prod(subscript.shape), writing=True):
        write_at(self, subscript.positions(), assignable(values, subscript.shape, self._value))
    else:
        write(self, subscript.put(read(self), values))


TracedArray.__getitem__ = _get
IndexableScalar.__getitem__ = _get_of_scalar
TracedArray.__setitem__ = Element.__setitem__ = _set
