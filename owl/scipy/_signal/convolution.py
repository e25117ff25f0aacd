"""Convolution and correlation, by plain sums or by Fourier transforms."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.fft import next_fast_len
from scipy.signal import choose_conv_method

from owl.numpy._covering.table import (
    Array,
    Axes,
    converted,
    covers,
    dtype,
    fresh,
    inexact,
    is_complex,
)
from owl.scipy._fft import sizes_and_axes
from owl.scipy._sliding import correlated, extended

_covers = partial(covers, within="scipy.signal")

_FOURIER_COST = 16  # products of a plain sum that take as long as each of a transform's n log2 n
_BOUNDARIES = {
    **dict.fromkeys(["fill", "pad"], "constant"),
    **dict.fromkeys(["wrap", "circular"], "wrap"),
    **dict.fromkeys(["symm", "symmetric"], "symmetric"),
}

Kept = Sequence[range]  # the part of the full convolution that a mode keeps, along each axis


def _kept(in1: Any, in2: Any, mode: str, axes: Sequence[int]) -> Kept:
    """Find what a mode keeps. Along any other axes than these, the operands broadcast."""
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    excesses = [in1.shape[i] - in2.shape[i] for i in axes]
    if mode == "valid" and min(excesses, default=0) < 0 < max(excesses):
        raise ValueError(
            "for 'valid' mode, one must be at least as large as the other in every dimension"
        )
    kept = []
    for axis, (n, k) in enumerate(zip(in1.shape, in2.shape, strict=True)):
        full = n + k - 1 if axis in axes else np.broadcast_shapes((n,), (k,))[0]
        count = n if mode == "same" else full
        if mode == "valid" and axis in axes:
            count = abs(n - k) + 1
        kept.append(range((full - count) // 2, (full - count) // 2 + count))
    return kept


def _in_precision(x: Any, like: np.dtype[Any]) -> Any:
    """Convert to the precision of a dtype, but leave real numbers real."""
    return converted(x, like if is_complex(x) else like.type(0).real.dtype)


def by_sums(in1: Any, in2: Any, kept: Kept) -> Any:
    """Compute a part of the full convolution directly."""
    common = np.result_type(dtype(in1), dtype(in2))
    x, taps = (_in_precision(x, common) for x in sorted((in1, in2), key=np.size, reverse=True))
    if x.ndim == 1 and kept[0].start < len(taps) - 1:  # NumPy's keeps a NaN from the padding
        return np.convolve(x, taps)[kept[0].start : kept[0].stop]
    read = [
        slice(max(part.start - k + 1, 0), part.stop)
        for part, k in zip(kept, taps.shape, strict=True)
    ]
    widths = [
        (max(k - 1 - part.start, 0), max(part.stop - n, 0))
        for part, n, k in zip(kept, x.shape, taps.shape, strict=True)
    ]
    return correlated(x[tuple(read)], np.flip(taps), widths)


def _by_transforms(in1: Any, in2: Any, kept: Kept, axes: Sequence[int]) -> Any:
    in1, in2, is_real = inexact(in1), inexact(in2), not (is_complex(in1) or is_complex(in2))
    # What wraps round may spoil the part that isn't kept.
    needed = [max(in1.shape[i] + in2.shape[i] - 1 - kept[i].start, kept[i].stop) for i in axes]
    sizes = [next_fast_len(n, is_real) for n in needed]
    forward, inverse = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    y = inverse(forward(in1, sizes, axes) * forward(in2, sizes, axes), sizes, axes)
    return y[tuple(slice(part.start, part.stop) for part in kept)]


def _sums_are_quicker(in1: Any, in2: Any, kept: Kept) -> bool:
    points = math.prod(part.stop for part in kept)
    products = math.prod(map(len, kept)) * min(in1.size, in2.size)
    return bool(products <= _FOURIER_COST * points * math.log2(points + 1))


def _require_one_rank(in1: Any, in2: Any) -> None:
    if np.ndim(in1) != np.ndim(in2):
        raise ValueError("in1 and in2 should have the same dimensionality")


@_covers("fftconvolve", "oaconvolve")
def _fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Axes = None) -> Any:
    _require_one_rank(in1, in2)
    if not np.ndim(in1):
        return in1 * in2
    if not in1.size or not in2.size:
        return fresh(np.zeros(0))
    if not (axes := sizes_and_axes(in1, None, axes)[1]):
        raise ValueError("when provided, axes cannot be empty")
    sizes = list(zip(in1.shape, in2.shape, strict=True))
    axes = [i for i in axes if 1 not in sizes[i]]
    kept = _kept(in1, in2, mode, axes)
    if not axes:
        return fresh((in1 * in2)[tuple(slice(part.start, part.stop) for part in kept)])
    smaller = min(in2, in1, key=np.size)
    is_one_kernel = all(n == 1 or i in axes for i, n in enumerate(smaller.shape))
    if is_one_kernel and _sums_are_quicker(in1, in2, kept):
        return fresh(by_sums(inexact(in1), inexact(in2), kept))
    return fresh(_by_transforms(in1, in2, kept, axes))


@_covers("convolve")
def _convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Any:
    _require_one_rank(in1, in2)
    if not np.ndim(in1):
        return in1 * in2
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"method must be 'auto', 'direct' or 'fft', not {method!r}")
    if not in1.size or not in2.size:
        raise ValueError("the operands must not be empty")
    kept, common = _kept(in1, in2, mode, range(in1.ndim)), np.result_type(dtype(in1), dtype(in2))
    if method == "auto" and common.kind in "fc":
        # Transforms spread a NaN and blur small values, so they serve only where SciPy's would.
        method = choose_conv_method(*(np.broadcast_to(0.0, x.shape) for x in (in1, in2)), mode)
    if method != "fft":
        return fresh(by_sums(in1, in2, kept))
    y = _fftconvolve(in1, in2, mode)
    return converted(y if common.kind in "fc" else np.round(y), common)


def _reversed_conjugate(x: Any) -> Any:
    return np.flip(np.conj(x) if is_complex(x) else x)


@_covers("correlate")
def _correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Any:
    return _convolve(in1, _reversed_conjugate(in2), mode, method)


def _in_two_dimensions(
    is_correlation: bool,
    in1: Array,
    in2: Array,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Array = 0,
) -> Any:
    if np.ndim(in1) != 2 or np.ndim(in2) != 2:
        raise ValueError("the inputs must both be 2-D arrays")
    if not in1.size or not in2.size:
        raise ValueError("the operands must not be empty")
    if boundary not in _BOUNDARIES:
        raise ValueError(f"boundary must be 'fill', 'wrap' or 'symm', not {boundary!r}")
    common = np.result_type(dtype(in1), dtype(in2))
    if np.size(fillvalue) != 1 or (is_complex(fillvalue) and common.kind != "c"):
        raise ValueError(f"fillvalue must be one number, which {common} can hold")
    kept, taps = _kept(in1, in2, mode, (0, 1)), _reversed_conjugate(in2) if is_correlation else in2
    if is_correlation and mode == "same":  # it centres an even kernel otherwise than `correlate`
        kept = [range(k // 2, k // 2 + n) for n, k in zip(in1.shape, in2.shape, strict=True)]
    if is_correlation and mode == "valid" and in2.size > in1.size:  # it conjugates the smaller
        in1, taps = np.conj(in1), np.flip(in2)
    is_zero = type(fillvalue) in (int, float) and fillvalue == 0
    if mode == "valid" or (is_zero and _BOUNDARIES[boundary] == "constant"):
        return fresh(by_sums(in1, taps, kept))
    widths = [
        (k - 1 - part.start, part.stop - n)
        for part, n, k in zip(kept, in1.shape, in2.shape, strict=True)
    ]
    x = extended(converted(in1, common), widths, _BOUNDARIES[boundary], fillvalue)
    return fresh(correlated(x, np.flip(_in_precision(taps, common))))


_covers("convolve2d")(partial(_in_two_dimensions, False))
_covers("correlate2d")(partial(_in_two_dimensions, True))
