"""Questions about an array, whose answers have no derivative."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl.numpy._table import (
    Array,
    Axes,
    applied,
    constant,
    covers,
    dtype,
    from_value,
    on_data,
    require,
)
from owl.primitives import sequences
from owl.primitives.cell import view_path
from owl.primitives.dispatch import Primitive
from owl.primitives.handle import Traced
from owl.primitives.values import describe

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
def _size(a: Array, axis: int | None = None) -> int:
    return int(getattr(a, "size", 1) if axis is None else a.shape[axis])


@covers("result_type")
def _result_type(*arrays_and_dtypes: Any) -> Any:
    def example(x: Traced) -> Any:
        _, own, weak = describe(x._value)
        return own.type(0).item() if weak else own

    return np.result_type(*(example(x) if isinstance(x, Traced) else x for x in arrays_and_dtypes))


@covers("may_share_memory")
def _may_share_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    return isinstance(a, Traced) and isinstance(b, Traced) and view_path(a)[0] is view_path(b)[0]


def _arg_extremum(
    primitive: Primitive, a: Array, axis: int | None = None, *, keepdims: bool = False
) -> Any:
    found = applied(primitive, np.ravel(a) if axis is None else np.moveaxis(a, axis, -1))
    if not keepdims:
        return found
    return np.reshape(found, (1,) * np.ndim(a)) if axis is None else np.expand_dims(found, axis)


def _ignoring_nan(
    primitive: Primitive, worst: float, a: Array, axis: int | None = None, **options: Any
) -> Any:
    if dtype(a).kind in "fc":
        missing = np.isnan(a)
        has_number = ~np.all(missing, axis) | (np.size(a) == 0)
        a = require(np.where(missing, worst, a), has_number, "a slice holds nothing but NaN")
    return _arg_extremum(primitive, a, axis, **options)


covers("argmax")(partial(_arg_extremum, sequences.argmax))
covers("argmin")(partial(_arg_extremum, sequences.argmin))
covers("nanargmax")(partial(_ignoring_nan, sequences.argmax, -np.inf))
covers("nanargmin")(partial(_ignoring_nan, sequences.argmin, np.inf))


@covers("searchsorted")
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Any:
    """Compute ``np.searchsorted``."""
    return applied(sequences.searchsorted, a if sorter is None else a[sorter], v, side=side)


@covers("digitize")
def _digitize(x: Array, bins: Array, right: bool = False) -> Any:
    side = "left" if right else "right"
    falling = len(bins) - searchsorted(bins[::-1], x, side)
    return np.where(bins[0] <= bins[-1], searchsorted(bins, x, side), falling)


@covers("count_nonzero")
def _count_nonzero(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return np.sum(a != 0, axis, keepdims=keepdims)


@covers("isclose")
def _isclose(
    a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False
) -> Any:
    a, b = constant(a), constant(b)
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
    return np.shape(a1) == np.shape(a2) and _allclose(a1, a2, 0, 0, equal_nan)


@covers("unravel_index")
def _unravel_index(indices: Array, shape: Any) -> tuple[Any, ...]:
    flat = np.take_along_axis(np.arange(math.prod(shape)), np.ravel(indices), 0)
    return tuple(
        np.reshape(flat // math.prod(shape[i + 1 :]) % size, np.shape(indices))
        for i, size in enumerate(shape)
    )


covers("isposinf")(lambda x: np.equal(x, np.inf))
covers("isneginf")(lambda x: np.equal(x, -np.inf))
covers("iscomplex")(lambda x: np.imag(x) != 0)
covers("isreal")(lambda x: np.imag(x) == 0)
