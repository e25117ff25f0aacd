"""The functions of ``numpy.ma`` on traced values, and NumPy's own on masked arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl._handle.foreign import MASKED, refusal
from owl.numpy._covering.table import converted, dtype, fresh
from owl.numpy._masked.arithmetic import combined
from owl.numpy._masked.array import (
    TracedMaskedArray,
    data_of,
    is_masked_array,
    lifted,
    mask_of,
    masked,
)

# In numpy and in numpy.ma, these call the method of their first argument.
_METHODS = {
    name: name
    for name in """all any argmax argmin clip cumprod cumsum diagonal max mean min prod ravel repeat
    reshape round squeeze std sum swapaxes take transpose var""".split()
} | {"amax": "max", "amin": "min", "around": "round"}

# These move the mask as they move the data.
_MOVING = "atleast_1d atleast_2d expand_dims flip fliplr flipud moveaxis roll tile".split()
_JOINING = "column_stack concatenate dstack hstack stack vstack".split()

# These see only the data, and give a plain array.
_IGNORING_THE_MASK = frozenset("interp ndim shape size where".split())


def _method(name: str, a: Any, *args: Any, **options: Any) -> Any:
    return getattr(lifted(a), name)(*args, **options)


def _moved(function: Callable[..., Any], a: Any, *args: Any, **options: Any) -> Any:
    a = lifted(a)
    return masked(function(a.data, *args, **options), function(a.mask, *args, **options))


def _joined(function: Callable[..., Any], arrays: Any, *args: Any, **options: Any) -> Any:
    arrays = list(map(lifted, arrays))
    parts = [x.data for x in arrays], [x.mask for x in arrays]
    return masked(*(function(x, *args, **options) for x in parts))


def _array(
    data: Any, dtype: Any = None, copy: bool = False, *, mask: Any = False, fill_value: Any = None
) -> Any:
    if type(data) in (list, tuple) and any(map(is_masked_array, data)):
        data = _joined(np.stack, data)
    old = lifted(data)
    new = converted(fresh(old.data) if copy else old.data, dtype)
    mask = lifted(False if mask is None else mask).filled(True) != 0
    mask = mask.reshape(old.shape) if np.size(mask) == old.size else mask
    return TracedMaskedArray(
        new, old.mask | mask, old._fill_value if fill_value is None else fill_value
    )


def _masked_array(data: Any, mask: Any = False, dtype: Any = None, **options: Any) -> Any:
    return _array(data, dtype, mask=mask, **options)


def _masked_where(condition: Any, a: Any, copy: bool = True) -> Any:
    if np.shape(condition) not in ((), np.shape(a)):
        raise IndexError(f"the condition has shape {np.shape(condition)}, not {np.shape(a)}")
    return _array(a, copy=copy, mask=condition)


def _masking(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, value, copy=True: _masked_where(test(data_of(x), value), x, copy)


def _masked_inside(x: Any, v1: Any, v2: Any, copy: bool = True, *, invert: bool = False) -> Any:
    data, low, high = data_of(x), np.minimum(v1, v2), np.maximum(v1, v2)
    hidden = (data < low) | (data > high) if invert else (data >= low) & (data <= high)
    return _masked_where(hidden, x, copy)


def _masked_values(x: Any, value: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    data = lifted(x).filled(value)
    return _array(data, mask=np.isclose(data, value, rtol, atol), fill_value=value)


def _where(condition: Any, x: Any, y: Any) -> Any:
    choice = lifted(condition).filled(False) != 0
    mask = np.where(choice, mask_of(x), mask_of(y)) | mask_of(condition)
    x, y = (0 if v is np.ma.masked else data_of(v) for v in (x, y))
    return masked(np.where(choice, x, y), mask)


def _chosen(prefers_first: np.ufunc, a: Any, b: Any) -> Any:
    x, y = data_of(a), data_of(b)
    return masked(np.where(prefers_first(x, y), x, y), mask_of(a) | mask_of(b))


def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = lifted(a)
    weights = lifted(np.ones(a.shape, a.dtype) if weights is None else weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise TypeError("weights must have the shape of a, or the length of its given axis")
        weights = weights.reshape(-1, *[1] * (a.ndim - 1 - axis % a.ndim))
    total = _array(a.filled(0) * 0 + weights, mask=a.mask).sum(axis, keepdims=keepdims)
    mean = (a * weights).sum(axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = lifted(a)
    is_empty = np.all(a.mask, axis, keepdims=True)
    median = np.nanmedian(np.where(is_empty, 0, a.filled(np.nan)), axis, keepdims=keepdims)
    has_nan = np.any(np.isnan(a.filled(0)), axis, keepdims=keepdims)
    return masked(np.where(has_nan, np.nan, median), np.reshape(is_empty, np.shape(median)))


def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    a, before = lifted(a), (slice(None),) * (axis % np.ndim(a))
    for _ in range(n):
        a = np.subtract(a[*before, 1:], a[*before, :-1])
    return a


def _like(value: int, a: Any) -> Any:
    return masked(np.full_like(data_of(a), value, dtype(data_of(a))), fresh(mask_of(a)))


_SHARED: dict[str, Callable[..., Any]] = {
    **{name: partial(_method, method) for name, method in _METHODS.items()},
    **{name: partial(_moved, getattr(np, name)) for name in _MOVING},
    "diff": _diff,
    "ones_like": partial(_like, 1),
    "zeros_like": partial(_like, 0),
}

# By their names in numpy.ma.
VERSIONS: dict[str, Callable[..., Any]] = {
    **_SHARED,
    **{name: partial(_method, name) for name in "anom compressed copy count dot filled".split()},
    **{name: partial(_joined, getattr(np, name)) for name in _JOINING},
    **{
        name: partial(combined, function.f)
        for name, function in vars(np.ma).items()
        if isinstance(getattr(function, "f", None), np.ufunc)
    },
    **{
        f"masked_{name}": _masking(getattr(np, name))
        for name in "equal greater greater_equal less less_equal not_equal".split()
    },
    "alltrue": lambda target, axis=0: lifted(target).all(axis),
    "array": _array,
    "asanyarray": _array,
    "asarray": _array,
    "average": _average,
    "masked_array": _masked_array,
    "masked_inside": _masked_inside,
    "masked_invalid": lambda a, copy=True: _masked_where(~np.isfinite(data_of(a)), a, copy),
    "masked_outside": partial(_masked_inside, invert=True),
    "masked_values": _masked_values,
    "masked_where": _masked_where,
    "maximum": partial(_chosen, np.greater),
    "median": _median,
    "minimum": partial(_chosen, np.less),
    "power": partial(combined, np.power),
    "sometrue": lambda target, axis=0: lifted(target).any(axis),
    "where": _where,
}


def apply_function(name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call one of NumPy's own functions on handles and masked arrays."""
    name = name.removeprefix("numpy.")
    if name in _IGNORING_THE_MASK:
        return function(*(data_of(x) if is_masked_array(x) else x for x in args), **kwargs)
    if name in _SHARED and args:
        return _SHARED[name](*args, **kwargs)
    if name in ("nanmax", "nanmean", "nanmin", "nansum"):
        a = lifted(args[0])
        return _method(name[3:], _masked_where(np.isnan(a.data), a), *args[1:], **kwargs)
    error = refusal(MASKED)
    if name in VERSIONS:
        error.add_note(f"Or call owl.numpy.ma.{name}, which keeps the mask.")
    raise error
