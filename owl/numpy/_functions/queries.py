"""Questions about an array, whose answers have no derivative."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from owl._handle.cell import view_path
from owl._handle.handle import Traced
from owl._handle.memory_order import numpy_layout
from owl._handle.operands import as_shape
from owl._primitives import sequences
from owl._primitives.reductions import normal_axes, normal_axis
from owl._tracing.dispatch import Primitive
from owl.numpy._covering.table import (
    Array,
    Axes,
    applied,
    as_order,
    castable,
    constant,
    covers,
    dtype,
    example,
    firm,
    from_value,
    inexact,
    is_complex,
    on_data,
    require,
    stored,
)

# The shapes of their answers depend on the data, or they are for people to read.
_FROM_THE_VALUE = """
    argwhere array2string array_repr array_str flatnonzero isin lexsort nonzero
"""
_FROM_THE_TYPE = """
    can_cast common_type diag_indices_from einsum_path iscomplexobj isrealobj tril_indices_from
    triu_indices_from
"""


def _from_type(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return on_data(function, lambda x: np.broadcast_to(dtype(x).type(0), x.shape), args, kwargs)


for _name in _FROM_THE_VALUE.split():
    covers(_name)(from_value(getattr(np, _name)))
for _name in _FROM_THE_TYPE.split():
    covers(_name)(partial(_from_type, getattr(np, _name)))


def _shape(a: Array) -> tuple[int, ...]:
    return tuple(getattr(a, "shape", ()))


covers("shape")(_shape)


@covers("ndim")
def _ndim(a: Array) -> int:
    return len(_shape(a))


@covers("size")
def _size(a: Array, axis: Axes = None) -> int:
    shape = _shape(a)
    return math.prod(shape if axis is None else [shape[i] for i in normal_axes(axis, len(shape))])


@covers("result_type")
def _result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(*(example(x) if isinstance(x, Traced) else x for x in arrays_and_dtypes))


@covers("may_share_memory")
def _may_share_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    if not isinstance(a, Traced) or not isinstance(b, Traced):
        other = b if isinstance(a, Traced) else a  # np.asarray(x) is such an array, and follows x
        return type(other) is np.ndarray and other.dtype == object and not other.flags.writeable
    if view_path(a)[0] is not view_path(b)[0]:
        return False
    first, second = numpy_layout(a), numpy_layout(b)
    if first.flags.owndata or second.flags.owndata:  # a view that owl makes by copying
        return bool(a.size and b.size)
    (low, high), (start, stop) = map(_bytes_within_base, (first, second))
    return max(low, start) < min(high, stop)


def _bytes_within_base(view: Any) -> list[int]:
    return [end - byte_bounds(view.base)[0] for end in byte_bounds(view)] if view.size else [0, 0]


def _arg_extremum(
    primitive: Primitive,
    a: Array,
    axis: int | None = None,
    out: Any = None,
    *,
    keepdims: bool = False,
) -> Any:
    if out is not None:
        if dtype(out).kind not in "biu":
            raise TypeError("out must hold integers")
        return stored(out, _arg_extremum(primitive, a, axis, keepdims=keepdims), "unsafe")
    if axis is not None:
        axis = normal_axis(axis, max(np.ndim(a), 1))
        axis = axis if np.ndim(a) else None
    found = applied(primitive, np.ravel(a) if axis is None else np.moveaxis(a, axis, -1))
    if not keepdims:
        return found
    return np.reshape(found, (1,) * np.ndim(a)) if axis is None else np.expand_dims(found, axis)


def _ignoring_nan(
    primitive: Primitive,
    worst: float,
    a: Array,
    axis: int | None = None,
    out: Any = None,
    **options: Any,
) -> Any:
    if dtype(a).kind in "fc":
        missing = np.isnan(a)
        has_number = ~np.all(missing, axis) | (np.size(a) == 0)
        a = require(np.where(missing, worst, a), has_number, "a slice holds nothing but NaN")
    return _arg_extremum(primitive, a, axis, out, **options)


covers("argmax")(partial(_arg_extremum, sequences.argmax))
covers("argmin")(partial(_arg_extremum, sequences.argmin))
covers("nanargmax")(partial(_ignoring_nan, sequences.argmax, -np.inf))
covers("nanargmin")(partial(_ignoring_nan, sequences.argmin, np.inf))


@covers("searchsorted")
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Any:
    """Compute ``np.searchsorted``."""
    edges = a if sorter is None else np.take(a, sorter)
    return applied(sequences.searchsorted, edges, firm(v), side=side)


@covers("digitize")
def _digitize(x: Array, bins: Array, right: bool = False) -> Any:
    side = "left" if right else "right"
    if is_complex(x):
        raise TypeError("the numbers must be real")
    earlier, later = bins[:-1], bins[1:]
    is_rising = ~np.any(earlier > later)
    x = require(x, is_rising | ~np.any(earlier < later), "the bins must rise or fall throughout")
    falling = len(bins) - searchsorted(bins[::-1], x, side)
    return np.where(is_rising, searchsorted(bins, x, side), falling)


@covers("count_nonzero")
def _count_nonzero(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return np.sum(a != 0, axis, keepdims=keepdims)


@covers("isclose")
def _isclose(
    a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False
) -> Any:
    a, b = constant(a), inexact(constant(b))
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def _truth(x: Any) -> Any:
    return x if isinstance(x, Traced) else bool(x)


@covers("allclose")
def _allclose(a: Array, b: Array, *args: Any, **kwargs: Any) -> Any:
    return _truth(np.all(_isclose(a, b, *args, **kwargs)))


@covers("array_equal")
def _array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Any:
    if np.shape(a1) != np.shape(a2):
        return False
    same = firm(a1) == firm(a2)
    return _truth(np.all(same | (np.isnan(a1) & np.isnan(a2)) if equal_nan else same))


@covers("unravel_index")
def _unravel_index(indices: Array, shape: Any, order: Any = "C") -> tuple[Any, ...]:
    shape, order = as_shape(shape), as_order(order, "C")
    if order != "C":
        if order != "F":
            raise ValueError(f"order must be 'C' or 'F', not {order!r}")
        return _unravel_index(indices, shape[::-1])[::-1]
    flat = castable(firm(indices), np.int64, "same_kind")
    flat = require(flat, (flat >= 0) & (flat < math.prod(shape)), "an index is out of range")
    return tuple(flat // math.prod(shape[i + 1 :]) % size for i, size in enumerate(shape))


def _equals_infinity(infinity: float, x: Array) -> Any:
    if is_complex(x):
        raise TypeError("a complex infinity has no sign")
    return np.equal(x, infinity)


covers("isposinf")(partial(_equals_infinity, np.inf))
covers("isneginf")(partial(_equals_infinity, -np.inf))
covers("iscomplex")(lambda x: np.imag(x) != 0)
covers("isreal")(lambda x: np.imag(x) == 0)
