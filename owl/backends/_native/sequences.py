"""Kernels that treat an axis as a sequence. They are NumPy's own functions."""

from typing import Any

import numpy as np

from owl.backends._native.layout import Array
from owl.backends._protocol import Kernel

_quietly = np.errstate(all="ignore")


def fft(x: Array, out: Array | None = None, *, axis: int, inverse: bool) -> Array:
    """Transform along an axis, with no scaling in either direction."""
    if inverse:
        return np.fft.ifft(x, axis=axis, norm="forward", out=out)
    return np.fft.fft(x, axis=axis, out=out)


def _join_parts(real: Array, imag: Array) -> Array:
    z = np.empty(np.broadcast(real, imag).shape, np.result_type(real, np.complex64))
    z.real, z.imag = real, imag
    return z


def _mend_convolve(y: Array, a: Array, v: Array, *, mode: Any) -> Array:
    if y.dtype.kind in "fc" and np.isfinite(y).all():
        return y
    mended = np.empty_like(y)
    for item in np.ndindex(y.shape[:-1]):
        mended[item] = np.convolve(a[item], v[item], mode)
    return mended


def _mend_irfft(y: Array, x: Array) -> Array:
    if np.isfinite(y).all():
        return y
    return np.fft.irfft(x, y.shape[-1], norm="forward").astype(y.dtype, copy=False)


KERNELS: dict[str, Kernel] = {
    "argmax": lambda x: x.argmax(-1),
    "argmin": lambda x: x.argmin(-1),
    "argsort": lambda x: x.argsort(-1, kind="stable"),
    "cumprod": _quietly(lambda x: x.cumprod(-1, x.dtype)),
    "cumsum": _quietly(lambda x, *, axis: x.cumsum(axis, x.dtype)),
    "fft": fft,
    "join_parts": _join_parts,
    "mend_convolve": _mend_convolve,
    "mend_irfft": _quietly(_mend_irfft),
    "prod": _quietly(lambda x: x.prod(-1, x.dtype)),
    "searchsorted": lambda edges, x, *, side: np.searchsorted(edges, x, side),
    "unstable_argsort": lambda x: x.argsort(-1),
}
