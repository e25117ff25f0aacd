"""Kernels that check their own operands, so that the usual call can skip the general checks.

Each returns NotImplemented for whatever is unusual or wrong, and dispatch then takes the long way.
"""

from functools import partial
from typing import Any

import numpy as np

from owl._core.array import reduce
from owl._core.array.layout import assemble, broadcast_to, concatenate
from owl._core.array.matmul import multiply_matrices
from owl.backends._native import elementwise, layout, picking
from owl.backends._native.emitter import Emitter
from owl.backends._protocol import DType, Index, Kernel, Shape

_BOOL, _INT64, _FLOAT64 = map(np.dtype, (np.bool_, np.int64, np.float64))
_LOGICAL = ("logical_and", "logical_not", "logical_or", "logical_xor")
_FLOATS = frozenset({np.float64, np.float32})
_sum, _sqr, _sqrt = reduce.Kernel("sum"), elementwise.KERNELS["sqr"], elementwise.KERNELS["sqrt"]


def _reshape(x: Any, *, shape: Shape) -> Any:
    if type(x) is np.ndarray or type(x) in _FLOATS:
        try:
            return layout.reshape(np.asarray(x), shape=shape)
        except ValueError:
            pass
    return NotImplemented


def _slice(x: Any, *, index: Index) -> Any:
    return x[index] if type(x) is np.ndarray else NotImplemented


def _transpose(x: Any, *, axes: Shape) -> Any:
    return x.T if type(x) is np.ndarray and x.ndim == 2 and axes == (1, 0) else NotImplemented


def _flip(x: Any, *, axes: Shape) -> Any:
    is_whole = type(x) is np.ndarray and axes == tuple(range(x.ndim))
    return x[(slice(None, None, -1),) * x.ndim] if is_whole and axes else NotImplemented


def _cast(x: Any, *, dtype: DType) -> Any:
    if type(x) is np.ndarray and x.dtype is _BOOL:
        return x.astype(dtype, order="C")
    return np.float64(x) if type(x) is float and dtype is _FLOAT64 else NotImplemented


def _on_masks(ufunc: np.ufunc, *masks: Any) -> Any:
    for x in masks:
        if type(x) is not np.ndarray or x.dtype is not _BOOL or x.shape != masks[0].shape:
            return NotImplemented
    return ufunc(*masks)


def _matmul(a: Any, b: Any) -> Any:
    product = reduce.small_matmul(a, b)
    return multiply_matrices(a, b) if product is NotImplemented else product


def _norm(x: Any, *, axes: Shape, keepdims: bool) -> Any:
    """Take the root of the plain sum of all squares, if none that matters has left the range."""
    if type(x) is not np.ndarray or len(axes) < x.ndim or keepdims:
        return NotImplemented
    total = _sum(_sqr(x), axes=axes, keepdims=False)
    return _sqrt(total) if type(total) in _FLOATS and 1e-20 < total < 1e30 else NotImplemented


def _check_index(indices: Any, *, size: int) -> Any:
    if type(indices) is not np.ndarray or indices.dtype is not _INT64 or not indices.size:
        return NotImplemented
    largest = np.maximum.reduce(indices.view(np.uint64), None)  # a negative index counts as huge
    return indices.copy() if largest < size else NotImplemented


def _gather(x: Any, indices: Any) -> Any:
    if not type(x) is type(indices) is np.ndarray:
        return NotImplemented
    if x.ndim > 2 and (y := picking.gather(Emitter(), x, indices)) is not NotImplemented:
        return y
    return x.take(indices, 0)


def _scatter_add(values: Any, indices: Any, *, size: int) -> Any:
    are_arrays = type(values) is type(indices) is np.ndarray
    if not (are_arrays and values.flags.aligned and values.dtype.isnative):
        return NotImplemented
    if (y := picking.scatter_add(Emitter(), values, indices, size)) is not NotImplemented:
        return y
    return layout.KERNELS["scatter_add"](values, indices, size=size)


SHORTCUTS: dict[str, Kernel] = {
    **elementwise.KERNELS,
    **{name: reduce.Kernel(name) for name in ("sum", "max", "min")},
    **{name: partial(_on_masks, getattr(np, name)) for name in _LOGICAL},
    "assemble": assemble,
    "broadcast_to": broadcast_to,
    "cast": _cast,
    "check_index": _check_index,
    "concatenate": concatenate,
    "flip": _flip,
    "gather": _gather,
    "matmul": _matmul,
    "matvec": reduce.matvec,
    "norm": _norm,
    "reshape": _reshape,
    "scatter_add": _scatter_add,
    "slice": _slice,
    "transpose": _transpose,
}
