"""Turn what users pass into values."""

import math
import numbers
import operator
import sys
from typing import Any

import numpy as np

from owl._handle.cell import Cell, read
from owl._handle.foreign import ForeignArrayError, foreign, numbers_of, refusal
from owl._handle.object_arrays import check_roots, warn_if_large
from owl._primitives import layout
from owl._primitives.reductions import as_ints
from owl._tracing.values import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    PYTHON_NUMBERS,
    Computed,
    Tracer,
    describe,
    dtype_of,
    shape_of,
)
from owl.backends._protocol import DType, Shape
from owl.backends._selection import owner_of


class NotNumericError(TypeError):
    """Something is no kind of number or array."""


def as_value(x: Any) -> Computed:
    """Read a handle, pass on a number or a backend's array, and convert what is plainly one."""
    if isinstance(x, Cell):
        return read(x)
    kind = type(x)
    if kind is np.ndarray:
        return x if x.dtype is FLOAT64 or x.dtype is FLOAT32 else _standard(x)
    if kind is float or kind is int or kind is np.float64:
        return x
    if kind in PYTHON_NUMBERS or isinstance(x, Tracer):
        return x
    if isinstance(x, list | tuple):
        return _from_sequence(x)
    if isinstance(x, np.generic):
        return _standard(np.asarray(x))[()]
    if isinstance(x, numbers.Real):
        return int(x) if isinstance(x, numbers.Integral) else float(x)
    if not isinstance(x, np.ndarray) and owner_of(x) is not None:
        return x
    if is_sparse(x):
        raise NotNumericError(
            "expected a number or a dense array, but got a sparse matrix; use its operators and "
            "methods, or A.toarray()"
        )
    if (meaning := foreign(x)) is not None:
        raise refusal(meaning)
    array = np.asarray(x)
    if array.dtype == object and array.ndim == 0 and array.item() is x:
        raise NotNumericError(f"expected a number or an array, but got a {kind.__name__}")
    return _standard(array)


def as_data(x: Any) -> Computed:
    """Like `as_value`, for a use that goes by position alone, so that labels can't matter."""
    try:
        return as_value(x)
    except ForeignArrayError:
        return as_value(numbers_of(x))


def is_sparse(x: Any) -> bool:
    """Tell whether x is one of SciPy's sparse matrices, without loading SciPy."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(x))


def as_inexact(x: Any) -> Computed:
    """Like `as_value`, but integers and booleans become float64."""
    if type(x) is float or (type(x) is np.ndarray and (x.dtype is FLOAT64 or x.dtype is FLOAT32)):
        return x
    value: Any = as_value(x)
    _, dtype, weak = describe(value)
    if dtype.kind in "fc":
        return value
    return float(value) if weak and not isinstance(value, Tracer) else layout.cast(value, FLOAT64)


def as_key(key: Any) -> tuple[Any, ...]:
    """Prepare what stands between square brackets for `Subscript`."""
    return tuple(map(_as_key_item, key if isinstance(key, tuple) else (key,)))


def as_shape(shape: Any, *, size: int | None = None) -> Shape:
    """Read one size or several. Given the total `size`, one of them may be -1."""
    sizes = list(as_ints(shape))
    if size is not None and sizes.count(-1) == 1 and min(sizes) == -1:
        known = -math.prod(sizes)
        if known == 0 or size % known:
            raise ValueError(f"{size} elements don't fill shape {tuple(sizes)}")
        sizes[sizes.index(-1)] = size // known
    if sizes and min(sizes) < 0:
        raise ValueError(f"shape {tuple(sizes)} has a negative size")
    return tuple(sizes)


def as_dtype(dtype: Any) -> DType:
    """Read a dtype, NumPy's or a backend's, that owl can compute in."""
    try:
        named = np.dtype(dtype)
    except TypeError:
        named = np.dtype(str(dtype).rpartition(".")[2])
    if named.char not in "?bBhHiIlLqQfdFD":
        raise TypeError(f"owl computes in float32 and float64, not in {named}; convert with astype")
    standard: DType = np.dtype(named.name)
    return standard


def _standard(array: np.ndarray[Any, Any]) -> Any:
    """Convert to a dtype that owl computes in, in this machine's byte order."""
    if array.dtype is INT64 or array.dtype is BOOL:
        return array
    if array.dtype == object:
        check_roots(array)
        items = [as_value(item) for item in array.flat]
        warn_if_large(sum(isinstance(item, Tracer) for item in items))
        flat = layout.stack(items) if items else np.zeros(0)
        return layout.reshape(flat, array.shape + shape_of(flat)[1:])
    if array.dtype.kind not in "biufc":
        raise NotNumericError(f"expected numbers, but got an array of {array.dtype}")
    return array.astype(FLOAT32 if array.dtype.char == "e" else as_dtype(array.dtype), copy=False)


def _from_sequence(items: list[Any] | tuple[Any, ...]) -> Computed:
    if all(type(item) in PYTHON_NUMBERS for item in items):
        return _standard(np.array(items))
    values = list(map(as_value, items))
    if len(set(map(dtype_of, values))) > 1:  # in a list, Python's numbers do widen what they meet
        values = [layout.cast(x, dtype_of(x)) for x in values]
    return layout.stack(values)


def _as_key_item(item: Any) -> Any:
    if item is None or item is Ellipsis or type(item) is int or isinstance(item, slice):
        return item
    if isinstance(item, list | tuple) and not item:
        return np.zeros(0, np.int64)
    value: Any = as_data(item)
    is_integer = dtype_of(value).kind in "iu" and not shape_of(value)
    return operator.index(value) if is_integer and not isinstance(value, Tracer) else value
