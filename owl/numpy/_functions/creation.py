"""Functions that make and convert arrays. NumPy hands few of them over: see `drop_in`."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from owl._handle.handle import TracedArray, can_be_buffered
from owl._handle.memory_order import numpy_layout, order_of_copy, ordered
from owl._handle.operands import as_shape, as_value
from owl._primitives import layout
from owl.numpy._covering.table import (
    Array,
    applied,
    as_order,
    castable,
    converted,
    covers,
    dtype,
    fresh,
    is_matrix,
    is_traced,
    operand,
    require,
)
from owl.numpy._functions.shapes import in_order

_dtype = dtype  # for the functions that have a parameter of that name


def _as_array(x: Any) -> Any:
    """Put a number in a buffer without axes, which can be indexed and written to."""
    if is_matrix(x):
        return x.A
    if isinstance(x, TracedArray | np.ndarray) or not can_be_buffered(as_value(x)):
        return x
    return TracedArray(layout.cast(as_value(x), dtype(x)))


@covers("full", hints="device like")
def _full(shape: Any, fill_value: Array, dtype: Any = None, order: Any = "C") -> Any:
    if as_order(order, "C") not in "CF":
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    value = converted(fill_value, dtype)
    spread = applied(
        layout.broadcast_to, applied(layout.cast, value, dtype=_dtype(value)), shape=as_shape(shape)
    )
    return in_order(applied(layout.detached, spread), is_fortran=order in ("F", "f"))


@covers("full_like", hints="device")
def _full_like(
    a: Array,
    fill_value: Array,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    order = as_order(order, "K")
    shape, dtype = np.shape(a) if shape is None else shape, _dtype(a) if dtype is None else dtype
    filled = _full(shape, fill_value, dtype, "F" if order == "F" else "C")
    if _dtype(filled).kind not in "fc" and not is_traced(
        filled
    ):  # a handle only in a graph or a batch
        is_buffer = is_traced(a) and isinstance(a, TracedArray) and _dtype(a).kind not in "fc"
        filled = TracedArray(np.asarray(filled)) if is_buffer else np.asarray(filled)
    if order in ("A", "K") and np.ndim(filled) == np.ndim(a) > 1:
        return ordered(filled, order_of_copy(a, order))
    return _as_array(filled) if isinstance(a, TracedArray) else filled


def _filled_like(value: int, a: Array, *args: Any, **kwargs: Any) -> Any:
    return _full_like(a, value, *args, **kwargs)


covers("zeros_like", "empty_like", hints="device")(partial(_filled_like, 0))
covers("ones_like", hints="device")(partial(_filled_like, 1))


@covers("copy")
def _copy(a: Array, order: str = "K", subok: bool = False) -> Any:
    copy = ordered(fresh(a), order_of_copy(a, as_order(order, "K")))
    return _as_array(copy) if isinstance(a, TracedArray) else copy


def astype_method(
    x: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    """Compute ``x.astype``, which takes more than ``np.astype``."""
    order = as_order(order, "K")
    if dtype is object:
        result = x
    elif casting == "same_value":
        result = converted(x, dtype)
        is_same = (result == x) | ((result != result) & (x != x))
        result = require(result, is_same, f"a number would change in {np.dtype(dtype)}")
    else:
        result = castable(x, np.dtype(None) if dtype is None else dtype, casting)
    if result is x and not copy and (order in "AK" or numpy_layout(x).flags[order]):
        return x
    result = fresh(result)
    return ordered(result, order_of_copy(x, order)) if np.ndim(x) > 1 else result


@covers("astype", hints="device")
def _astype(x: Array, dtype: Any, *, copy: bool = True) -> Any:
    return astype_method(x, dtype, copy=copy)


def _holds_complex(x: Any) -> bool:
    return any(map(_holds_complex, x)) if isinstance(x, list | tuple) else type(x) is complex


@covers("array", hints="like")
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    given, order = operand(object), as_order(order, "K")
    if dtype is not None and np.dtype(dtype).kind in "iuf" and _holds_complex(object):
        raise TypeError(f"a Python complex number can't be converted to {np.dtype(dtype)}")
    x = given if dtype is None else astype_method(given, dtype, copy=False)
    if copy or (order in "CF" and not numpy_layout(x).flags[order]):
        x = _copy(x, order)
    if copy is False and (x is not object or not isinstance(x, TracedArray)):
        raise ValueError("a copy can't be avoided; pass copy=None to allow one")
    if np.ndim(x) < ndmin:
        return np.expand_dims(x, tuple(range(ndmin - np.ndim(x))))
    return _as_array(x)


@covers("asarray", "asanyarray", hints="device like")
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Any:
    return _array(a, dtype, copy=copy, order=order)


@covers("asarray_chkfinite")
def _asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    x = _asarray(a, dtype, order)
    return require(x, np.isfinite(x), "the array must not hold infinities or NaN")


@covers("ascontiguousarray", hints="like")
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@covers("asfortranarray", hints="like")
def _asfortranarray(a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order="F", ndmin=1)


@covers("fromiter", hints="like")
def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count:
        raise ValueError(f"the iterator gave {len(items)} items, not {count}")
    return _array(items, dtype)
