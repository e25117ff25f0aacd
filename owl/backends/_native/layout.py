"""Kernels that move data: NumPy's views and assignments, into pooled memory."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from owl._core.memory import empty
from owl.backends._native.elementwise import KERNELS as ELEMENTWISE
from owl.backends._protocol import DType, Index, Kernel, Shape

Array: TypeAlias = NDArray[Any]

_copy_floats = ELEMENTWISE["copy"]


def fresh_copy(x: Array) -> Array:
    """Copy into a C-ordered array, which stays an array even if it has no axes."""
    copy = _copy_floats(x)
    return np.array(x, order="C") if copy is NotImplemented else np.asarray(copy)


def zeros(shape: Shape, dtype: DType) -> Array:
    """Like ``numpy.zeros``, from the pool."""
    result = empty(shape, dtype)
    result.fill(0)
    return result


def reshape(x: Array, *, shape: Shape) -> Array:
    """Reshape, and make the copy here if the strides don't allow a view."""
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        return fresh_copy(x).reshape(shape)


def repeated(x: Any, shape: Shape) -> Array:
    """Broadcast one number, several times quicker than NumPy. Every sum's adjoint comes here."""
    return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))


def _broadcast_to(x: Array, *, shape: Shape) -> Array:
    return repeated(x, shape) if x.size == 1 else np.broadcast_to(x, shape)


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


def _assemble(*pieces: Array, indices: tuple[Index, ...], shape: Shape) -> Array:
    total = zeros(shape, pieces[0].dtype)
    total[indices[0]] = pieces[0]
    if len(pieces) > 1:
        with np.errstate(all="ignore"):
            for i in range(1, len(pieces)):
                total[indices[i]] += pieces[i]
    return total


@np.errstate(all="ignore")
def _scatter_add(values: Array, indices: Array, *, size: int) -> Array:
    row = values.shape[indices.ndim :]
    width = math.prod(row)
    targets = (indices.reshape(-1, 1) * width + np.arange(width)).reshape(-1)
    # In double precision, as one target may receive millions of terms.
    wide = values.reshape(-1).astype(np.result_type(values.dtype, np.float64), copy=False)
    total = zeros((size * width,), wide.dtype)
    np.add.at(total, targets, wide)
    return total.astype(values.dtype, copy=False).reshape(size, *row)


def _last_occurrence(indices: Array, *, size: int) -> Array:
    last = np.full(size, -1, indices.dtype)
    np.maximum.at(last, indices, np.arange(indices.size))
    return last


KERNELS: dict[str, Kernel] = {
    "assemble": _assemble,
    "broadcast_to": _broadcast_to,
    "cast": _cast,
    "concatenate": _concatenate,
    "gather": lambda x, indices: x.take(indices, axis=0),
    "last_occurrence": _last_occurrence,
    "reshape": reshape,
    "scatter_add": _scatter_add,
    "slice": lambda x, *, index: x[index],
    "transpose": lambda x, *, axes: x.transpose(axes),
    "update_slice": _update_slice,
}
