"""Kernels that check their own operands, so that the usual small call can skip the general checks.

Each returns NotImplemented for whatever is unusual or wrong, and dispatch then takes the long way.
"""

from functools import partial
from typing import Any

import numpy as np

from owl._core.memory import empty
from owl.backends._native import layout, products
from owl.backends._native.workshop import Workshop
from owl.backends._protocol import Index, Kernel, Shape

_FLOAT64 = np.dtype(np.float64)
_SHOP = Workshop()
_sum_kernel, _matmul_kernel = (partial(products.KERNELS[n], _SHOP) for n in ("sum", "matmul"))
_assemble_kernel = layout.KERNELS["assemble"]


def _is_usual(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype is _FLOAT64 and x.flags.aligned


def _reshape(x: Any, *, shape: Shape) -> Any:
    if type(x) is np.ndarray and x.flags.c_contiguous:
        try:
            return x.reshape(shape)
        except ValueError:
            pass
    return NotImplemented


def _slice(x: Any, *, index: Index) -> Any:
    return x[index] if type(x) is np.ndarray else NotImplemented


def _transpose(x: Any, *, axes: Shape) -> Any:
    return x.T if type(x) is np.ndarray and x.ndim == 2 and axes == (1, 0) else NotImplemented


def _broadcast_to(x: Any, *, shape: Shape) -> Any:
    if type(x) is np.float64 and len(shape) <= 2 and max(shape, default=0) < 2**24:
        return layout.repeated(x, shape)
    return NotImplemented


def _sum(x: Any, *, axes: Shape, keepdims: bool) -> Any:
    return _sum_kernel(x, axes=axes, keepdims=keepdims) if _is_usual(x) else NotImplemented


def _matmul(a: Any, b: Any) -> Any:
    if _is_usual(a) and _is_usual(b) and b.ndim == 2 and a.shape[-1] == b.shape[0]:
        return _matmul_kernel(a, b)
    return NotImplemented


def _matvec(a: Any, x: Any) -> Any:
    if _is_usual(a) and _is_usual(x) and a.size and a.shape[1:] == x.shape:
        out = empty(a.shape[:1], _FLOAT64)
        products.matrix_times_vector(_SHOP, a, x, out)
        return out
    return NotImplemented


def _assemble(*pieces: Any, indices: tuple[Index, ...], shape: Shape) -> Any:
    for piece in pieces:
        if type(piece) is not np.float64 and not _is_usual(piece):
            return NotImplemented
    return _assemble_kernel(*pieces, indices=indices, shape=shape)


SHORTCUTS: dict[str, Kernel] = {
    "assemble": _assemble,
    "matvec": _matvec,
    "broadcast_to": _broadcast_to,
    "matmul": _matmul,
    "reshape": _reshape,
    "slice": _slice,
    "sum": _sum,
    "transpose": _transpose,
}
