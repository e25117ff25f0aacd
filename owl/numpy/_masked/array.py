"""A traced array with a mask, which computes as NumPy's ``MaskedArray`` does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from owl._handle import callers
from owl._handle.deciding import answer
from owl._handle.foreign import MASKED
from owl._handle.handle import Traced, TracedArray
from owl._handle.operands import as_value
from owl._tracing.values import data_if_known
from owl.numpy._covering.table import converted, dtype, firm, fresh, inexact, operand

_REARRANGING = """compress copy diagonal flatten ravel repeat reshape squeeze swapaxes take
    transpose""".split()


class TracedMaskedArray:
    """The data and the mask have one shape, and either may be traced.

    Their private names are NumPy's, by which many of the functions in ``numpy.ma`` work on this.
    """

    __array_priority__ = np.ma.MaskedArray.__array_priority__ + 1
    _baseclass = np.ndarray

    def __init__(self, data: Any, mask: Any = False, fill_value: Any = None) -> None:
        self._data = data if isinstance(data, TracedArray) else TracedArray(as_value(firm(data)))
        self._mask, self._fill_value = mask, fill_value

    @property
    def _mask(self) -> Any:
        return self._whole_mask

    @_mask.setter
    def _mask(self, mask: Any) -> None:
        mask = converted(firm(operand(mask)), bool) if isinstance(mask, Traced) else mask
        if np.shape(mask) != self.shape or not isinstance(mask, Traced | np.ndarray):
            mask = np.broadcast_to(mask, self.shape) | np.zeros(self.shape, bool)
        self._whole_mask = mask

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for NumPy's class, except with libraries, which would use its internals."""
        asker = callers.asker("numpy.ma")
        is_users = _needs_no_internals(asker) if asker else not callers.is_library()
        return np.ma.MaskedArray if is_users else TracedMaskedArray

    def _update_from(self, other: Any) -> None:
        self._fill_value = getattr(other, "_fill_value", None)

    mask = _mask
    data = property(lambda self: self._data)
    shape = property(lambda self: self._data.shape)
    ndim = property(lambda self: self._data.ndim)
    size = property(lambda self: self._data.size)
    dtype = property(lambda self: self._data.dtype)
    T = property(lambda self: self.transpose())
    real = property(lambda self: self._with(self._data.real))
    imag = property(lambda self: self._with(self._data.imag))

    @property
    def fill_value(self) -> Any:
        is_set = self._fill_value is not None
        return np.asarray(self._fill_value)[()] if is_set else np.ma.default_fill_value(self.dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ma.MaskedArray, name):
            raise AttributeError(f"a masked array has no attribute {name!r}")
        raise AttributeError(
            f"owl can't trace a masked array's {name}. Compute it on x.filled(np.nan) or "
            "x.compressed()"
        )

    def __repr__(self) -> str:
        return f"masked_array(data={self._data}, mask={self._mask})"

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        mask = answer(as_value(self._mask))  # which np.asanyarray keeps
        return np.ma.array(np.array(self._data, dtype), mask=mask.copy())

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        return MASKED.follower().apply_function(name, function, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        key = _as_key(key)
        mask = TracedArray(as_value(self._mask)) if isinstance(key, Traced) else self._mask
        return masked(self._data[key], mask[key], self._fill_value)

    def __setitem__(self, key: Any, values: Any) -> None:
        key = _as_key(key)
        if values is not np.ma.masked:
            self._data[key] = data_of(values)
        if isinstance(key, Traced) or isinstance(mask_of(values), Traced):
            self._mask = TracedArray(as_value(fresh(self._mask)))
        self._mask[key] = mask_of(values)

    def _with(self, data: Any) -> Any:
        return masked(data, fresh(self._mask), self._fill_value)

    def filled(self, fill_value: Any = None) -> Any:
        fill_value = self.fill_value if fill_value is None else operand(fill_value)
        return np.where(self._mask, converted(fill_value, self.dtype), self._data)

    def compressed(self) -> Any:
        return self._data.ravel()[~answer(as_value(self._mask)).ravel()]

    def astype(self, dtype: Any, **options: Any) -> Any:
        return self._with(self._data.astype(dtype, **options))

    def round(self, decimals: int = 0, out: None = None) -> Any:
        return self._with(np.round(self._data, decimals, no_out(out)))

    def clip(self, min: Any = None, max: Any = None, out: None = None) -> Any:
        clipped = np.clip(self._data, data_of(min), data_of(max), no_out(out))
        return masked(clipped, self._mask | mask_of(min) | mask_of(max))

    def count(self, axis: Any = None, keepdims: bool = False) -> Any:
        return np.sum(~self._mask, axis, keepdims=keepdims)

    def _reduced(self, function: Any, identity: Any, axis: Any, keepdims: bool, **more: Any) -> Any:
        data = function(self.filled(identity), axis, keepdims=keepdims, **more)
        return masked(data, np.all(self._mask, axis, keepdims=keepdims))

    def sum(self, axis: Any = None, dtype: Any = None, out: None = None, keepdims: Any = 0) -> Any:
        return self._reduced(np.sum, 0, axis, bool(keepdims), dtype=dtype, out=no_out(out))

    def prod(self, axis: Any = None, dtype: Any = None, out: None = None, keepdims: Any = 0) -> Any:
        return self._reduced(np.prod, 1, axis, bool(keepdims), dtype=dtype, out=no_out(out))

    def all(self, axis: Any = None, out: None = None, keepdims: bool = False) -> Any:
        return self._reduced(np.all, True, axis, keepdims, out=no_out(out))

    def any(self, axis: Any = None, out: None = None, keepdims: bool = False) -> Any:
        return self._reduced(np.any, False, axis, keepdims, out=no_out(out))

    def max(self, axis: Any = None, out: None = None, *, keepdims: bool = False) -> Any:
        lowest = np.ma.maximum_fill_value(self.dtype)
        return self._reduced(np.max, lowest, axis, keepdims, out=no_out(out))

    def min(self, axis: Any = None, out: None = None, *, keepdims: bool = False) -> Any:
        highest = np.ma.minimum_fill_value(self.dtype)
        return self._reduced(np.min, highest, axis, keepdims, out=no_out(out))

    def argmax(self, axis: Any = None, out: None = None) -> Any:
        return np.argmax(self.filled(np.ma.maximum_fill_value(self.dtype)), axis, out)

    def argmin(self, axis: Any = None, out: None = None) -> Any:
        return np.argmin(self.filled(np.ma.minimum_fill_value(self.dtype)), axis, out)

    def _averaged(self, terms: Any, axis: Any, keepdims: bool, ddof: float = 0) -> Any:
        count = self.count(axis, keepdims) - ddof
        total = np.sum(np.where(self._mask, 0, terms), axis, keepdims=keepdims)
        return total / converted(np.where(count > 0, count, 1), dtype(total)), count <= 0

    def mean(self, axis: Any = None, dtype: Any = None, out: None = None, keepdims: Any = 0) -> Any:
        no_out(out)
        return masked(*self._averaged(inexact(converted(self._data, dtype)), axis, bool(keepdims)))

    def var(
        self,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        ddof: int = 0,
        keepdims: Any = 0,
    ) -> Any:
        no_out(out)
        data = inexact(converted(self.filled(0), dtype))
        deviations = data - self._averaged(data, axis, True)[0]
        squares = np.real(deviations * np.conj(deviations))
        return masked(*self._averaged(squares, axis, bool(keepdims), ddof))

    def std(self, *args: Any, **options: Any) -> Any:
        return np.sqrt(self.var(*args, **options))

    def anom(self, axis: Any = None) -> Any:
        return self - self.mean(axis, keepdims=True)

    def cumsum(self, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
        data = np.cumsum(self.filled(0), axis, dtype, no_out(out))
        return masked(data, fresh(self._mask).reshape(data.shape))

    def cumprod(self, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
        data = np.cumprod(self.filled(1), axis, dtype, no_out(out))
        return masked(data, fresh(self._mask).reshape(data.shape))

    def trace(self, *args: Any, **options: Any) -> Any:
        return np.trace(self.filled(0), *args, **options)

    def nonzero(self) -> Any:
        return np.nonzero(self.filled(0))

    def dot(self, b: Any) -> Any:
        other = lifted(b)
        used = np.dot(*(converted(~x._mask, np.float64) for x in (self, other)))
        return masked(np.dot(self.filled(0), other.filled(0)), used == 0)


def _needs_no_internals(asker: FrameType) -> bool:
    """Tell whether ``numpy.ma`` only wants the answer, or to call a method, as its ``std`` does."""
    name, outer = asker.f_code.co_name, asker.f_back
    is_for_a_method = outer is not None and outer.f_code.co_qualname.startswith("_frommethod.")
    return name == "isMaskedArray" or (name == "asanyarray" and is_for_a_method)


def no_out(out: Any) -> Any:
    """Refuse the argument ``out``, unless it is None."""
    if out is not None:
        raise TypeError("owl can't trace masked arrays with the argument 'out'")
    return out


def _as_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_as_key, key))
    return data_of(key) if is_masked_array(key) else key


def is_masked_array(x: Any) -> bool:
    """Tell whether x is a masked array, NumPy's or owl's."""
    return isinstance(x, TracedMaskedArray | np.ma.MaskedArray)


def data_of(x: Any) -> Any:
    """Make an operand of what lies under a mask, or of anything that has none."""
    if isinstance(x, TracedMaskedArray):
        return operand(x._data)
    return operand(np.asarray(x) if isinstance(x, np.ma.MaskedArray) else x)


def mask_of(x: Any) -> Any:
    """Give the mask of anything, which broadcasts to its shape."""
    return x._mask if is_masked_array(x) else np.False_


def lifted(x: Any) -> TracedMaskedArray:
    """Give anything the methods of a traced masked array."""
    if isinstance(x, TracedMaskedArray):
        return x
    data = data_of(x)
    data = data if isinstance(data, Traced) else fresh(data)
    return TracedMaskedArray(data, fresh(mask_of(x)), getattr(x, "_fill_value", None))


def masked(data: Any, mask: Any, fill_value: Any = None) -> Any:
    """Make a result. One without axes is a number, or else NumPy's constant ``masked``."""
    if np.ndim(data):
        if isinstance(data, Traced) or isinstance(mask, Traced):
            return TracedMaskedArray(data, mask, fill_value)
        return np.ma.array(data, mask=mask | np.zeros(data.shape, bool), fill_value=fill_value)
    if (known := data_if_known(as_value(mask))) is not None:
        return np.ma.masked if known else data[()]
    return np.where(mask, np.nan if dtype(data).kind in "fc" else False, data)[()]


def _rearranging(name: str) -> Callable[..., Any]:
    def method(self: TracedMaskedArray, *args: Any, **options: Any) -> Any:
        call = operator.methodcaller(name, *args, **options)
        return masked(call(self._data), call(self._mask), self._fill_value)

    return method


for _name in _REARRANGING:
    setattr(TracedMaskedArray, _name, _rearranging(_name))


def holds_tracers(x: Any) -> bool:
    """Tell whether a masked array is owl's."""
    return isinstance(x, TracedMaskedArray)


def numbers(x: Any) -> Any:
    """Take the numbers of a masked array. If any is masked, they aren't enough, and it stays."""
    return x if np.any(mask_of(x)) else data_of(x)


def traced_part(x: TracedMaskedArray) -> Any:
    """Give what has a derivative."""
    return x.data


def with_traced_part(x: TracedMaskedArray, data: Any) -> Any:
    """Replace the data. With plain numbers, the result is of NumPy's own class."""
    return masked(data, x.mask, x._fill_value)
