"""Filters with feedback, in the transposed direct form II, as loops over the samples."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._primitives.reductions import normal_axis
from owl._primitives.sequences import join_parts
from owl.algodiff._control.functions import scan
from owl.numpy._covering.table import (
    Array,
    applied,
    converted,
    covers,
    dtype,
    fresh,
    inexact,
    is_complex,
    is_traced,
    require,
)
from owl.scipy._operands import in_doubles
from owl.scipy._signal.convolution import by_sums
from owl.scipy._sliding import extended, on_axis, whole_number, widths_on

_covers = partial(covers, within="scipy.signal")

_MOST_DELAYS_KEPT = 32  # at every sample for the reverse pass; more are computed again


def _common(*operands: Any) -> np.dtype[Any]:
    common = np.result_type(*(dtype(x) for x in operands if x is not None))
    return common if common.kind in "fc" else np.dtype(float)


def _widened(x: Any, length: int) -> Any:
    """Append zeros along the first axis."""
    return extended(x, [(0, length - len(x))], "constant")


def _normalised(b: Any, a: Any) -> tuple[Any, Any]:
    """Divide a filter's coefficients by the first of its denominator, in double precision."""
    b, a = in_doubles(np.atleast_1d(b)), in_doubles(np.atleast_1d(a))
    if b.ndim != 1 or a.ndim != 1 or not b.size or not a.size:
        raise ValueError("b and a must be 1-D, and not empty")
    first = require(a[0], a[0] != 0, "the coefficient a[0] must not be 0")
    return b / first, a / first


def _samples(x: Any, axis: int) -> Any:
    """Put time first. Only in double precision does a loop become scalar code."""
    if not np.ndim(x):
        raise ValueError("x must be at least 1-D")
    return np.moveaxis(in_doubles(x), normal_axis(axis, x.ndim), 0)


def _cascade(
    filters: Sequence[tuple[Any, Any]], x: Any, delays: list[Any]
) -> tuple[Any, list[Any]]:
    """Pass samples through normalised filters in turn. Return the output and the last delays."""
    coefficients = [part for pair in filters for part in pair]
    common = _common(x, *delays, *coefficients)
    if common.kind == "c" and not any(map(is_complex, coefficients)):  # real loops are quicker
        x, *delays = (np.stack([np.real(z), np.imag(z)], -1) for z in (x, *delays))
        y, last = _cascade(filters, x, delays)
        y, *last = (applied(join_parts, z[..., 0], z[..., 1]) for z in (y, *last))
        return y, last
    zero = np.zeros((1, *x.shape[1:]), common)
    taps = []
    for (b, a), z in zip(filters, delays, strict=True):
        forward, back = (on_axis(_widened(c, len(z) + 1)[1:], 0, x.ndim) for c in (b, a))
        taps.append((b[0], forward, back))

    def step(old: list[Any], sample: Any) -> tuple[list[Any], Any]:
        new = []
        for (gain, forward, back), z in zip(taps, old, strict=True):
            y = z[0] + gain * sample
            new.append(np.concatenate([z[1:], zero]) + sample * forward - y * back)
            sample = y
        return new, sample

    every = math.isqrt(len(x)) + 1 if sum(map(len, delays)) > _MOST_DELAYS_KEPT else None
    last, y = scan(step, [converted(z, common) for z in delays], x, checkpoint=every)
    return y, last


def _without_feedback(b: Any, x: Any, z: Any) -> tuple[Any, Any]:
    count = len(x)
    if not count:
        raise ValueError("x must not be empty")
    kept = [range(count + len(b) - 1), *map(range, x.shape[1:])]
    full = by_sums(x, on_axis(b, 0, x.ndim), kept)
    full = full if z is None else full + _widened(z, len(full))
    return full[:count], full[count:]


def _filtered(b: Any, a: Any, x: Any, z: Any = None) -> tuple[Any, Any]:
    if len(a) == 1:
        return _without_feedback(b, x, z)
    z = np.zeros((max(len(a), len(b)) - 1, *x.shape[1:])) if z is None else z
    y, (z,) = _cascade([(b, a)], x, [z])
    return y, z


def _restored(x: Any, axis: int, to: np.dtype[Any]) -> Any:
    return fresh(converted(np.moveaxis(x, 0, axis), to))


@_covers("lfilter")
def _lfilter(b: Array, a: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    to = _common(b, a, x, zi)
    (b, a), x = _normalised(b, a), _samples(x, axis)
    if zi is None:
        return _restored(_filtered(b, a, x)[0], axis, to)
    shape = (max(len(a), len(b)) - 1, *x.shape[1:])
    if np.ndim(zi) != x.ndim or zi.shape[axis] != shape[0]:
        raise ValueError(f"zi must have the axes of x, with {shape[0]} delays along the filter's")
    y, z = _filtered(b, a, x, np.broadcast_to(_samples(zi, axis), shape))
    return _restored(y, axis, to), _restored(z, axis, to)


def _steady(b: Any, a: Any) -> tuple[Any, Any]:
    """Find the delays and the output of normalised filters, in rows, after a long input of ones."""
    total = np.sum(a, -1, keepdims=True)
    reason = "Singular matrix: a filter with a pole at 1 has no steady state"
    gain = np.sum(b, -1, keepdims=True) / require(total, total != 0, reason, np.linalg.LinAlgError)
    return np.cumsum((b - gain * a)[..., :0:-1], -1)[..., ::-1], gain


def _steady_delays(b: Any, a: Any) -> Any:
    length = max(len(a), len(b))
    if length < 2:
        raise ValueError("the filter must have at least one delay")
    return _steady(_widened(b, length), _widened(a, length))[0]


@_covers("lfilter_zi")
def _lfilter_zi(b: Array, a: Array) -> Any:
    to = _common(b, a)
    if np.ndim(a) == 1 and not is_traced(a):
        a = np.trim_zeros(np.asarray(a), "f")
    return fresh(converted(_steady_delays(*_normalised(b, a)), to))


@_covers("lfiltic")
def _lfiltic(b: Array, a: Array, y: Array, x: Array = None) -> Any:
    to = _common(b, a, y, x)
    b, a = _normalised(b, a)
    count = max(len(a), len(b)) - 1
    delays = np.zeros(count)
    for taps, past in [(b, x), (-a, y)]:
        if past is not None and len(past) and len(taps) > 1:
            delays = delays + _widened(np.convolve(taps, past[::-1])[len(past) :], count)
    return fresh(converted(delays, to))


def sections(sos: Any) -> Any:
    """Check second-order sections. Their a[0] can only be 1, so it has no derivative."""
    sos = in_doubles(np.atleast_2d(sos))
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    sos = require(sos, sos[:, 3] == 1, "sos[:, 3] should be all ones")
    return np.where(np.arange(6) == 3, 1.0, sos)


def _through_sections(sos: Any, x: Any, z: Any) -> tuple[Any, list[Any]]:
    return _cascade([(row[:3], row[3:]) for row in sos], x, list(z))


@_covers("sosfilt")
def _sosfilt(sos: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    to = _common(sos, x, zi)
    sos, x = sections(sos), _samples(x, axis)
    axis = normal_axis(axis, x.ndim)
    if zi is None:
        y, _ = _through_sections(sos, x, np.zeros((len(sos), 2, *x.shape[1:])))
        return _restored(y, axis, to)
    shape = (len(sos), *x.shape[1 : axis + 1], 2, *x.shape[axis + 1 :])
    if np.shape(zi) != shape:
        raise ValueError(f"Invalid zi shape: it must be {shape}, not {np.shape(zi)}")
    y, z = _through_sections(sos, x, np.moveaxis(in_doubles(zi), axis + 1, 1))
    return _restored(y, axis, to), np.stack([_restored(part, axis, to) for part in z])


@_covers("sosfilt_zi")
def _sosfilt_zi(sos: Array) -> Any:
    if np.ndim(sos) != 2 or sos.shape[1] != 6:
        raise ValueError("sos must be shape (n_sections, 6)")
    rows = inexact(sos) / sos[:, 3:4]
    delays, gains = _steady(rows[:, :3], rows[:, 3:])
    return delays * np.cumprod(np.concatenate([np.ones((1, 1), dtype(rows)), gains[:-1]]), 0)


def _both_ways(run: Callable[[Any], Any], x: Any, padtype: str | None, padlen: int) -> Any:
    """Filter forwards and then backwards, with each end of the samples extended."""
    if padtype not in ("odd", "even", "constant", None):
        raise ValueError(f"padtype must be 'even', 'odd', 'constant' or None, not {padtype!r}")
    edge = 0 if padtype is None else max(operator.index(padlen), 0)
    if len(x) <= edge:
        raise ValueError(
            f"The length of the input vector x must be greater than padlen, which is {edge}."
        )
    if padtype == "odd":
        x = np.concatenate([2 * x[0] - x[edge:0:-1], x, 2 * x[-1] - x[-2 : -2 - edge : -1]])
    else:
        x = extended(
            x, widths_on(0, x.ndim, edge, edge), "reflect" if padtype == "even" else "edge"
        )
    return run(run(x)[::-1])[::-1][edge : len(x) - edge]


@_covers("filtfilt", hints="irlen")
def _filtfilt(
    b: Array,
    a: Array,
    x: Array,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
) -> Any:
    if method == "gust":
        raise TypeError("owl can't trace it with method='gust'; use method='pad'")
    if method != "pad":
        raise ValueError("method must be 'pad' or 'gust'.")
    to = _common(b, a, x)
    b, a = _normalised(b, a)
    delays = _steady_delays(b, a)

    def run(x: Any) -> Any:
        return _filtered(b, a, x, np.multiply.outer(delays, x[0]))[0]

    padlen = 3 * max(len(a), len(b)) if padlen is None else padlen
    return _restored(_both_ways(run, _samples(x, axis), padtype, padlen), axis, to)


@_covers("sosfiltfilt")
def _sosfiltfilt(
    sos: Array, x: Array, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> Any:
    to, sos = _common(sos, x), sections(sos)
    delays = _sosfilt_zi(sos)

    def run(x: Any) -> Any:
        return _through_sections(sos, x, np.multiply.outer(delays, x[0]))[0]

    if padlen is None and padtype is not None:
        unused = np.min(np.sum(sos[:, 2::3] == 0, 0))
        padlen = 3 * (2 * len(sos) + 1 - whole_number(unused, "the padding", "give padlen"))
    return _restored(_both_ways(run, _samples(x, axis), padtype, padlen or 0), axis, to)
