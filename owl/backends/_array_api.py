"""A backend for any namespace that follows the Array API standard."""

import math
from functools import partial
from typing import Any

import numpy as np

from owl.backends._protocol import DType, Index, Kernel, Shape

_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh ceil conj cos cosh equal exp expm1 floor
    floor_divide hypot imag less less_equal log log10 log1p log2 logical_and logical_not logical_or
    logical_xor matmul maximum minimum not_equal pow real remainder round sign sin sinh sqrt tan
    tanh where
"""
STANDARD_NAMES = {name: name for name in _SAME_NAME.split()} | {
    "div": "divide",
    "mul": "multiply",
    "neg": "negative",
    "sub": "subtract",
}


class ArrayApi:
    """The backend that runs on an Array API namespace.

    Convolution, pooling and the other primitives that the standard lacks are decomposed into
    those that it has.

    Parameters
    ----------
    xp : module
        A namespace of version 2023.12 or later whose arrays can be assigned to, such as
        ``numpy``, ``array_api_strict`` or ``array_api_compat.cupy``.
    device : optional
        Where constants and new arrays are put, such as ``"cuda"`` for PyTorch. By default, on
        the namespace's default device.

    Examples
    --------
    >>> ad = owl.Algodiff(owl.backends.ArrayApi(np))
    >>> ad.grad(ad.maths.l2norm_sqr)(np.array([1.0, 2.0]))
    array([2., 4.])
    """

    def __init__(self, xp: Any, *, device: Any = None) -> None:
        self._xp, self._device = xp, device
        # As an array reports it: PyTorch's "cuda" comes back as the first GPU.
        self._place = None if device is None else xp.asarray(0.0, device=device).device
        # NumPy's functions turn an array without axes into a scalar of another type.
        self._types = (np.ndarray, np.generic) if xp is np else type(xp.asarray(0.0))
        kernels: dict[str, Kernel] = {
            name: getattr(xp, standard)
            for name, standard in STANDARD_NAMES.items()
            if hasattr(xp, standard)
        }
        kernels |= {name: partial(_reduce, getattr(xp, name)) for name in ("sum", "max", "min")}
        kernels |= {name: partial(kernel, xp) for name, kernel in _KERNELS.items()}
        if hasattr(xp, "linalg"):
            kernels["inv"] = xp.linalg.inv
        # An infinity or a NaN is a result like any other, as it is on the native backend.
        self._kernels = {name: np.errstate(all="ignore")(f) for name, f in kernels.items()}

    def __repr__(self) -> str:
        device = "" if self._device is None else f", device={self._device!r}"
        return f"ArrayApi({self._xp.__name__}{device})"

    def asarray(self, value: Any, dtype: DType, /) -> Any:
        """Convert a number or an array to the namespace's array type."""
        dtype = np.dtype(dtype)
        if not isinstance(value, self._types):
            with np.errstate(over="ignore"):
                value = self._xp.asarray(np.array(value, dtype, order="C"), device=self._device)
        return self._xp.astype(value, getattr(self._xp, dtype.name), copy=False)

    def owns(self, value: Any, /) -> bool:
        """Tell whether `value` is an array of the namespace, and on the device if one was given."""
        if not isinstance(value, self._types):
            return False
        return self._place is None or bool(getattr(value, "device", self._place) == self._place)

    def kernel(self, name: str, /) -> Kernel | None:
        """Look up the namespace's function for a primitive."""
        return self._kernels.get(name)


def _reduce(reduction: Kernel, x: Any, *, axes: Shape, keepdims: bool) -> Any:
    return reduction(x, axis=axes, keepdims=keepdims)


def _update_slice(xp: Any, x: Any, values: Any, *, index: Index) -> Any:
    updated = xp.asarray(x, copy=True)
    updated[index] = values
    return updated


def _assemble(xp: Any, *pieces: Any, indices: tuple[Index, ...], shape: Shape) -> Any:
    total = xp.zeros(shape, dtype=pieces[0].dtype, device=pieces[0].device)
    for piece, index in zip(pieces, indices, strict=True):
        total[index] += piece
    return total


def _check_index(xp: Any, indices: Any, *, size: int) -> Any:
    outside = xp.logical_or(indices < -size, indices >= size)
    if xp.any(outside):
        first = int(xp.reshape(indices, (-1,))[xp.reshape(outside, (-1,))][0])
        raise IndexError(f"index {first} is out of range for an axis of size {size}")
    return xp.where(indices < 0, indices + size, indices)


def _gather(xp: Any, x: Any, indices: Any) -> Any:
    rows = xp.take(x, xp.reshape(indices, (-1,)), axis=0)
    return xp.reshape(rows, (*indices.shape, *x.shape[1:]))


def _last_occurrence(xp: Any, indices: Any, *, size: int) -> Any:
    if indices.shape[0] == 0:
        return xp.full((size,), -1, dtype=indices.dtype, device=indices.device)
    order = xp.argsort(indices, stable=True)
    in_order = xp.take(indices, order)
    wanted = xp.arange(size, dtype=indices.dtype, device=indices.device)
    last = xp.clip(xp.searchsorted(in_order, wanted, side="right") - 1, 0, None)
    return xp.where(
        xp.take(in_order, last) == wanted, xp.take(order, last), -xp.ones_like(order[0])
    )


def _scatter_add(xp: Any, values: Any, indices: Any, *, size: int) -> Any:
    """Sort the rows by target and sum each run, as the standard can't assign by index."""
    count, row = math.prod(indices.shape), values.shape[indices.ndim :]
    if count == 0:
        return xp.zeros((size, *row), dtype=values.dtype, device=values.device)
    indices = xp.reshape(indices, (count,))
    order = xp.argsort(indices, stable=True)
    targets = xp.take(indices, order)
    sums = xp.take(xp.reshape(values, (count, math.prod(row))), order, axis=0)
    zero = xp.zeros((), dtype=values.dtype, device=values.device)
    for gap in (2**i for i in range((count - 1).bit_length())):  # a running sum by doubling
        same_run = (targets[gap:] == targets[:-gap])[:, None]
        later = sums[gap:, :] + xp.where(same_run, sums[:-gap, :], zero)
        sums = xp.concat([sums[:gap, :], later])
    last = _last_occurrence(xp, targets, size=size)
    totals = xp.where(last[:, None] < 0, zero, xp.take(sums, xp.clip(last, 0, None), axis=0))
    return xp.reshape(totals, (size, *row))


_KERNELS: dict[str, Kernel] = {
    "assemble": _assemble,
    "broadcast_to": lambda xp, x, *, shape: xp.broadcast_to(x, shape),
    "cast": lambda xp, x, *, dtype: xp.astype(x, getattr(xp, dtype.name)),
    "check_index": _check_index,
    "concatenate": lambda xp, *xs, axis: xp.concat(xs, axis=axis),
    "copy": lambda xp, x: xp.asarray(x, copy=True),
    "flip": lambda xp, x, *, axes: xp.flip(x, axis=axes),
    "gather": _gather,
    "last_occurrence": _last_occurrence,
    "reshape": lambda xp, x, *, shape: xp.reshape(x, shape),
    "scatter_add": _scatter_add,
    "slice": lambda xp, x, *, index: x[index],
    "transpose": lambda xp, x, *, axes: xp.permute_dims(x, axes),
    "update_slice": _update_slice,
}
