"""Functions that make and convert arrays. NumPy hands few of them over: see `_drop_in`."""

from functools import partial
from typing import Any

import numpy as np

from owl.numpy._shapes import in_order
from owl.numpy._table import Array, applied, converted, covers, dtype, fresh, operand
from owl.primitives import layout
from owl.primitives.handle import TracedArray, can_be_buffered
from owl.primitives.memory_order import numpy_layout, order_of_copy, ordered
from owl.primitives.operands import as_shape, as_value

_dtype = dtype  # for the functions that have a parameter of that name


def _as_array(x: Any) -> Any:
    """Put a number in a buffer without axes, which can be indexed and written to."""
    if isinstance(x, TracedArray | np.ndarray) or not can_be_buffered(as_value(x)):
        return x
    return TracedArray(layout.cast(as_value(x), dtype(x)))


@covers("full")
def _full(shape: Any, fill_value: Array, dtype: Any = None, order: str = "C", **place: Any) -> Any:
    value = converted(fill_value, dtype or _dtype(fill_value))
    spread = applied(
        layout.broadcast_to, applied(layout.cast, value, dtype=_dtype(value)), shape=as_shape(shape)
    )
    return in_order(applied(layout.detached, spread), is_fortran=order == "F")


@covers("full_like")
def _full_like(
    a: Array,
    fill_value: Array,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    **place: Any,
) -> Any:
    filled = _full(np.shape(a) if shape is None else shape, fill_value, dtype or _dtype(a), order)
    if order in ("A", "K") and np.ndim(filled) == np.ndim(a) > 1:
        return ordered(filled, order_of_copy(a, order))
    return _as_array(filled) if isinstance(a, TracedArray) else filled


def _filled_like(value: int, a: Array, *args: Any, **kwargs: Any) -> Any:
    return _full_like(a, value, *args, **kwargs)


covers("zeros_like", "empty_like")(partial(_filled_like, 0))
covers("ones_like")(partial(_filled_like, 1))


@covers("copy")
def _copy(a: Array, order: str = "K", subok: bool = False) -> Any:
    copy = ordered(fresh(a), order_of_copy(a, order))
    return _as_array(copy) if isinstance(a, TracedArray) else copy


def astype_method(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    """Compute ``x.astype``, which takes more than ``np.astype``."""
    result = x if dtype is object else converted(x, dtype)
    return fresh(result) if copy else result


@covers("astype", hints="device")
def _astype(x: Array, dtype: Any, *, copy: bool = True) -> Any:
    return astype_method(x, dtype, copy=copy)


@covers("array", hints="like")
def _array(
    object: Array,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = None,
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    x = _astype(object, dtype, copy=False)
    if copy or (order in ("C", "F") and not numpy_layout(x).flags[order]):
        x = _copy(x, order or "K")
    if np.ndim(x) < ndmin:
        return np.expand_dims(x, tuple(range(ndmin - np.ndim(x))))
    return _as_array(x)


@covers("asarray", "asanyarray", "asarray_chkfinite")
def _asarray(
    a: Array, dtype: Any = None, order: Any = None, *, copy: bool | None = None, **place: Any
) -> Any:
    return _array(a, dtype, copy=copy, order=order)


@covers("ascontiguousarray", hints="like")
def _ascontiguousarray(a: Array, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@covers("asfortranarray", hints="like")
def _asfortranarray(a: Array, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order="F", ndmin=1)


@covers("fromiter", hints="like")
def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter)
    return _array(operand(items if count < 0 else items[:count]), dtype)


@covers("arange", hints="device like")
def _arange(start: Array, stop: Array = None, step: Array = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    count = max(0, int(np.ceil((stop - start) / step)))
    return converted(start + step * np.arange(count), dtype)
