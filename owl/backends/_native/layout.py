"""Kernels that move data: NumPy's views and assignments, into pooled memory."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from owl._core.array.layout import broadcast_to
from owl._core.array.rows import ScatterAdd
from owl._core.runtime.memory import empty
from owl.backends._native.elementwise import KERNELS as ELEMENTWISE
from owl.backends._protocol import DType, Index, Kernel, Shape

Array: TypeAlias = NDArray[Any]

_copy_floats = ELEMENTWISE["copy"]

# For each index, in units of the time that it takes to fill or copy one element.
_SORTING_COST = 128
_UNRAVELLING_COST = 8


def fresh_copy(x: Array) -> Array:
    """Copy into a C-ordered array, which stays an array even if it has no axes."""
    copy = _copy_floats(x)
    return np.array(x, order="C") if copy is NotImplemented else np.asarray(copy)


def zeros(shape: Shape, dtype: DType) -> Array:
    """Like ``numpy.zeros``, from the pool."""
    result = empty(shape, dtype)
    result.fill(0)
    return result


def repeated(x: Array, shape: Shape) -> Array:
    """Like ``np.broadcast_to``, which takes microseconds."""
    view: Array = broadcast_to(x, shape=shape)
    return np.broadcast_to(x, shape) if view is NotImplemented else view


def reshape(x: Array, *, shape: Shape) -> Array:
    """Reshape, and make the copy here if the strides don't allow a view."""
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        return fresh_copy(x).reshape(shape)


@np.errstate(all="ignore")
def _cast(x: Array, *, dtype: DType) -> Array:
    result = empty(x.shape, dtype)
    np.copyto(result, x, casting="unsafe")
    return result


def _concatenate(*xs: Array, axis: int) -> Array:
    shape = list(xs[0].shape)
    shape[axis] = sum(x.shape[axis] for x in xs)
    return np.concatenate(xs, axis, out=empty(tuple(shape), xs[0].dtype))


def _update_slice(x: Array, values: Array, *, index: Index) -> Array:
    updated = fresh_copy(x)
    updated[index] = values
    return updated


@np.errstate(all="ignore")
def _assemble(*pieces: Array, indices: tuple[Index, ...], shape: Shape) -> Array:
    total = zeros(shape, pieces[0].dtype)
    for piece, index in zip(pieces, indices, strict=True):
        total[index] += piece
    return total


def _scatter_add(values: Array, indices: Array, *, size: int) -> Array:
    if values.dtype.kind == "c":
        parts = _scatter_add(np.stack([values.real, values.imag], -1), indices, size=size)
        return parts.view(values.dtype)[..., 0]
    row = values.shape[indices.ndim :]
    if values.dtype.kind != "f" or not values.size:
        total = zeros((size, *row), values.dtype)
        np.add.at(total, indices, values)
        return total
    total = empty((size, *row), values.dtype)
    rows = np.ascontiguousarray(values).reshape(indices.size, -1)
    ScatterAdd(total.reshape(size, -1), indices.astype(np.int64).ravel(), rows)()
    return total


def _last_occurrence(indices: Array, *, size: int) -> Array:
    last = np.full(size, -1, indices.dtype)
    np.maximum.at(last, indices, np.arange(indices.size))
    return last


def _last_equal(indices: Array, *, size: int) -> Array:
    if size <= _SORTING_COST * indices.size:
        return _last_occurrence(indices, size=size)[indices]
    order = indices.argsort(kind="stable")
    return order[indices[order].searchsorted(indices, "right") - 1]


def _pick(x: Array, indices: Array, *, merged: int) -> Any:
    shape, row = x.shape[:merged], x.shape[merged:]
    if x.flags.c_contiguous or math.prod(shape) <= _UNRAVELLING_COST * indices.size:
        return reshape(x, shape=(math.prod(shape), *row)).take(indices, axis=0)
    return x[np.unravel_index(indices, shape)]  # as merging the axes would copy it all


def _scatter(x: Array, indices: Array, values: Array) -> Array:
    updated = fresh_copy(x)
    updated[np.ascontiguousarray(indices)] = values
    return updated


KERNELS: dict[str, Kernel] = {
    "assemble": _assemble,
    "broadcast_to": lambda x, *, shape: np.broadcast_to(x, shape),
    "cast": _cast,
    "concatenate": _concatenate,
    "gather": lambda x, indices: x.take(indices, axis=0),
    "last_equal": _last_equal,
    "last_occurrence": _last_occurrence,
    "pick": _pick,
    "reshape": reshape,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "slice": lambda x, *, index: x[index],
    "transpose": lambda x, *, axes: x.transpose(axes),
    "update_slice": _update_slice,
}
