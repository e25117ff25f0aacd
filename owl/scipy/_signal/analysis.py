"""Trends, smoothing by polynomials, the analytic signal, and a filter's frequency response."""

import itertools
import operator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import scipy.signal

from owl._primitives.reductions import normal_axis
from owl.numpy._covering.table import Array, converted, covers, dtype, fresh, inexact, is_complex
from owl.scipy._ndimage.filters import convolve1d
from owl.scipy._operands import finite
from owl.scipy._signal.recursive import sections

_covers = partial(covers, within="scipy.signal")


@_covers("detrend", hints="overwrite_data")
def _detrend(data: Array, axis: int = -1, type: str = "linear", bp: Any = 0) -> Any:
    if type not in ("linear", "l", "constant", "c"):
        raise ValueError("Trend type must be 'linear' or 'constant'.")
    if type in ("constant", "c"):
        return data - np.mean(data, axis, keepdims=True)
    x = np.moveaxis(finite(inexact(data)), normal_axis(axis, np.ndim(data)), -1)
    ends = np.unique(np.concatenate([[0, x.shape[-1]], np.ravel(bp)]).astype(int))
    if ends[0] < 0 or ends[-1] > x.shape[-1]:
        raise ValueError("Breakpoints must lie within the data along the given axis.")
    pieces = []
    for start, stop in itertools.pairwise(ends):
        ramp = np.arange(stop - start) - (stop - start - 1) / 2
        ramp = (ramp / (np.linalg.norm(ramp) or 1)).astype(dtype(x))
        piece = x[..., start:stop] - np.mean(x[..., start:stop], -1, keepdims=True)
        pieces.append(piece - np.sum(piece * ramp, -1, keepdims=True) * ramp)
    return fresh(np.moveaxis(np.concatenate(pieces, -1), -1, axis))


@_covers("hilbert")
def _hilbert(x: Array, N: int | None = None, axis: int = -1) -> Any:
    if is_complex(x):
        raise ValueError("x must be real.")
    x = np.moveaxis(inexact(x), normal_axis(axis, np.ndim(x)), -1)
    n = x.shape[-1] if N is None else operator.index(N)
    if n <= 0:
        raise ValueError("N must be positive.")
    counts = np.ones(n // 2 + 1, dtype(x))
    counts[1 : (n + 1) // 2] = 2
    return fresh(np.moveaxis(np.fft.ifft(np.fft.rfft(x, n) * counts, n), -1, axis))


@lru_cache(32)
def _polynomial_fit(length: int, order: int, deriv: int) -> tuple[Any, Any]:
    """Make the matrices from a window to its polynomial, and from that to a derivative's values."""
    half = max(length - 1, 1) / 2
    points, legendre = np.arange(length) / half - 1, np.polynomial.legendre
    derivatives = legendre.legder(np.eye(order + 1), deriv, 1 / half)
    return np.linalg.pinv(legendre.legvander(points, order)).T, legendre.legval(points, derivatives)


@_covers("savgol_filter")
def _savgol_filter(
    x: Array,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Array = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Array = 0.0,
) -> Any:
    if mode not in ("mirror", "constant", "nearest", "interp", "wrap"):
        raise ValueError("mode must be 'mirror', 'constant', 'nearest', 'wrap' or 'interp'.")
    x = inexact(np.real(x))
    axis = normal_axis(axis, np.ndim(x))
    scale = delta**-deriv if type(delta) is float else inexact(delta) ** -deriv
    taps = scipy.signal.savgol_coeffs(window_length, polyorder, deriv) * scale
    if mode != "interp":
        return convolve1d(x, taps, axis, mode=mode, cval=cval)
    count, edge = x.shape[axis], window_length // 2
    if window_length > count:
        raise ValueError("if mode is 'interp', window_length must be at most the size of x")
    x = np.moveaxis(x, axis, -1)
    fit, values = _polynomial_fit(window_length, polyorder, deriv)
    head = finite(x[..., :window_length]) @ fit @ values[:, :edge] * scale
    tail = finite(x[..., -window_length:]) @ fit @ values[:, window_length - edge :] * scale
    middle = convolve1d(x, taps, mode="constant")[..., edge : count - edge]
    y = converted(np.concatenate([head, middle, tail], -1), dtype(x))
    return fresh(np.moveaxis(y, -1, axis))


def _polynomial_at(coefficients: Any, w: Any, period: int | None) -> Any:
    """Sum ``c[k] * exp(-1j * k * w)``. With a period, w is the start of a transform's grid."""
    if len(coefficients) == 1:
        return coefficients[0]
    if period and coefficients.ndim == 1 and len(coefficients) <= period:
        return np.fft.fft(coefficients, period)[: len(w)]
    delay, total = np.exp(-1j * w), coefficients[-1]
    for k in reversed(range(len(coefficients) - 1)):
        total = total * delay + coefficients[k]
    return total


@_covers("freqz")
def _freqz(
    b: Array,
    a: Array = 1,
    worN: Array = 512,
    whole: bool = False,
    *,
    fs: Array = 2 * np.pi,
    include_nyquist: bool = False,
) -> Any:
    b, a = np.atleast_1d(b), inexact(np.atleast_1d(a))
    real, period = np.finfo(np.result_type(dtype(b), dtype(a))).dtype, None
    worN = 512 if worN is None else worN
    if np.ndim(worN) == 0 and dtype(worN).kind in "iu":
        count, has_end = operator.index(worN), include_nyquist and not whole
        w = np.linspace(0, 2 * np.pi if whole else np.pi, count, has_end, dtype=real)
        period = count if whole else 2 * (count - has_end)
    else:
        w = 2 * np.pi * converted(np.atleast_1d(worN), real) / fs
    h = _polynomial_at(b, w, period) / _polynomial_at(a, w, period)
    h = np.broadcast_to(h, np.broadcast_shapes(np.shape(h), w.shape))
    return fresh(w * (fs / (2 * np.pi))), fresh(converted(h, np.result_type(real, np.complex64)))


@_covers("freqz_sos", "sosfreqz")
def _freqz_sos(sos: Array, worN: Array = 512, whole: bool = False, fs: Array = 2 * np.pi) -> Any:
    rows, h = converted(sections(sos), dtype(inexact(sos))), 1
    if not len(rows):
        raise ValueError("Cannot compute frequencies with no sections")
    for row in rows:
        w, response = _freqz(row[:3], row[3:], worN, whole, fs=fs)
        h = h * response
    return w, h
