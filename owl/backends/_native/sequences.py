"""Kernels that treat an axis as a sequence: NumPy's own functions, and jobs that match them."""

import math
from functools import partial
from typing import Any

import numpy as np

from owl._core.array.sequences import Accumulate, ArgExtremum, Search
from owl._core.array.sorting import ArgSort, can_sort
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._protocol import Kernel

_quietly = np.errstate(all="ignore")
_INT64 = np.dtype(np.int64)
_LONGEST_SEARCHED = 4096  # beyond it NumPy's vector code makes up for the call of Python


def _fft(x: Array, *, axis: int, inverse: bool, scale: float = 1) -> Array:
    y = np.fft.ifft(x, axis=axis, norm="forward") if inverse else np.fft.fft(x, axis=axis)
    return y if scale == 1 else y * scale


def _irfft(x: Array, *, n: int, scale: float = 1) -> Array:
    y = np.fft.irfft(x, n, norm="forward")
    return y if scale == 1 else y * scale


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


KERNELS: dict[str, Kernel] = {
    "argmax": lambda x: x.argmax(-1),
    "argmin": lambda x: x.argmin(-1),
    "argsort": lambda x: x.argsort(-1, kind="stable"),
    "cumprod": _quietly(lambda x: x.cumprod(-1, x.dtype)),
    "cumsum": _quietly(lambda x, *, axis: x.cumsum(axis, x.dtype)),
    "fft": _quietly(_fft),
    "irfft": _quietly(_irfft),
    "join_parts": _join_parts,
    "mend_convolve": _mend_convolve,
    "prod": _quietly(lambda x: x.prod(-1, x.dtype)),
    "rfft": _quietly(lambda x: np.fft.rfft(x)),  # so that np.fft loads late
    "searchsorted": lambda edges, x, *, side: np.searchsorted(edges, x, side),
    "unstable_argsort": lambda x: x.argsort(-1),
}


def _has_jobs(x: Array) -> bool:
    return x.dtype.kind == "f" or x.dtype.num == _INT64.num


def _accumulate(multiplies: bool, emitter: Emitter, x: Array, *, axis: int = -1) -> Any:
    if not _has_jobs(x) or not x.size:
        return NotImplemented
    out = emitter.empty(x.shape, x.dtype)
    shape = math.prod(x.shape[:axis]), x.shape[axis], -1
    emitter.run(Accumulate(emitter.contiguous(x).reshape(shape), out.reshape(shape), multiplies))
    return out


def _product(emitter: Emitter, x: Array) -> Any:
    running = _accumulate(True, emitter, x)
    return running if running is NotImplemented else emitter.copy(running[..., -1])


def _arg_extremum(is_max: bool, emitter: Emitter, x: Array) -> Any:
    if not _has_jobs(x) or x.shape[-1] > _LONGEST_SEARCHED:
        return NotImplemented
    rows, out = emitter.contiguous(x).reshape(-1, x.shape[-1]), emitter.empty(x.shape[:-1], _INT64)
    emitter.run(ArgExtremum(rows, out.reshape(-1), is_max))
    return out


def _search(emitter: Emitter, edges: Array, x: Array, *, side: str) -> Any:
    if not _has_jobs(x):
        return NotImplemented
    flat, out = emitter.contiguous(x).reshape(-1), emitter.empty(x.shape, _INT64)
    emitter.run(Search(emitter.contiguous(edges), flat, out.reshape(-1), side == "right"))
    return out


def _argsort(stable: bool, emitter: Emitter, x: Array) -> Any:
    if not can_sort(x.dtype, stable):
        return NotImplemented
    rows, out = emitter.contiguous(x).reshape(-1, x.shape[-1]), emitter.empty(x.shape, _INT64)
    emitter.run(ArgSort(rows, out.reshape(rows.shape), stable))
    return out


# These only spare a compiled graph its calls of Python.
JOBS: dict[str, Kernel] = {
    "argmax": partial(_arg_extremum, True),
    "argmin": partial(_arg_extremum, False),
    "argsort": partial(_argsort, True),
    "cumprod": partial(_accumulate, True),
    "cumsum": partial(_accumulate, False),
    "prod": _product,
    "searchsorted": _search,
    "unstable_argsort": partial(_argsort, False),
}
