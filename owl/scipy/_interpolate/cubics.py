"""Cubic interpolants, which differ only in the slopes that they choose at the knots.

Each rule gets the intervals' widths h, and the slopes m of their chords.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import interpolate

from owl.numpy._covering.table import constant, is_complex, require
from owl.scipy._interpolate.bands import solve_band, solve_ring
from owl.scipy._interpolate.pieces import PPoly
from owl.scipy._stand_ins import STAND_INS, doubles
from owl.scipy._tables import finite, samples, spread

Rule = Callable[[Any, Any], Any]

_AKIMA_CUTOFF = 1e-9  # SciPy's, relative to the largest weight
ORDERS = {"clamped": 1, "natural": 2}  # of the derivative that each of these ends makes zero


def coefficients(x: Any, y: Any, rule: Rule) -> Any:
    """Find the cubics that pass through some points, with the slopes that a rule gives."""
    if len(x) < 2:
        raise ValueError("`x` must contain at least 2 elements.")
    h = spread(x[1:] - x[:-1], y.ndim - 1)
    m = (y[1:] - y[:-1]) / h
    slopes = rule(h, m)
    start = slopes[:-1]
    bend = (start + slopes[1:] - 2 * m) / h
    return np.stack([bend / h, (m - start) / h - bend, start, y[:-1]])


def _require_real(m: Any) -> None:
    if is_complex(m):
        raise ValueError("this interpolant only works with real values for `y`")


def _monotone_end(h: Any, m: Any) -> Any:
    slope = m[:1] + (m[:1] - m[1:2]) * (h[:1] / (h[:1] + h[1:2]))
    overshoots = (np.sign(m[:1]) != np.sign(m[1:2])) & (abs(slope) > 3 * abs(m[:1]))
    return np.where(np.sign(slope) != np.sign(m[:1]), 0, np.where(overshoots, 3 * m[:1], slope))


def monotone_slopes(h: Any, m: Any) -> Any:
    """Take Fritsch and Butland's harmonic means of the chords, or 0 where the data turn."""
    _require_real(m)
    if len(m) == 1:
        return np.concatenate([m, m])
    goes_on = np.sign(m[:-1]) * np.sign(m[1:]) > 0
    before, after = np.where(goes_on, m[:-1], 1), np.where(goes_on, m[1:], 1)
    share = (h[:-1] + 2 * h[1:]) / (3 * (h[:-1] + h[1:]))
    means = np.where(goes_on, before * (after / (share * after + (1 - share) * before)), 0)
    return np.concatenate([_monotone_end(h, m), means, _monotone_end(h[:-3:-1], m[:-3:-1])])


def _akima_slopes(is_modified: bool, h: Any, m: Any) -> Any:
    _require_real(m)
    if len(m) == 1:
        return np.concatenate([m, m])
    for _ in range(2):
        m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    changes = abs(m[1:] - m[:-1])
    if is_modified:
        changes = changes + abs(m[1:] + m[:-1]) / 2
    total = changes[:-2] + changes[2:]
    is_bent = total > _AKIMA_CUTOFF * np.max(constant(total), initial=0)
    mean = m[1:-2] + changes[:-2] / np.where(is_bent, total, 1) * (m[2:-1] - m[1:-2])
    return np.where(is_bent, mean, (m[:-3] + m[3:]) / 2)


def _periodic_slopes(h: Any, m: Any) -> Any:
    before = np.roll(h, 1, 0)
    entries = np.reshape(np.stack([h, 2 * (before + h), before]), (3, len(h)))
    slopes = solve_ring(entries, 3 * (h * np.roll(m, 1, 0) + before * m))
    return np.concatenate([slopes, slopes[:1]])


def _end_equation(condition: Any, h: Any, m: Any, outwards: int) -> tuple[Any, Any, Any]:
    """Give the weights of an end's slope and of the next one, and their sum. The end is first."""
    width, chord, one = h[:1], m[:1], np.ones_like(h[:1])
    if condition == "not-a-knot" and len(h) > 1:
        both = width + h[1:2]
        return h[1:2], both, ((width + 2 * both) * h[1:2] * chord + width**2 * m[1:2]) / both
    if condition == "parabola":
        return one, one, 2 * chord
    order, value = (1, m[0]) if condition == "not-a-knot" else condition
    if order == 1:
        return one, 0 * one, value[None]
    return 2 * one, one, 3 * chord + (outwards / 2) * value * width


def _smooth_slopes(first: Any, last: Any, h: Any, m: Any) -> Any:
    """Solve for the slopes that make the second derivative continuous."""
    if len(h) == 2 and first == last == "not-a-knot":  # which would be one equation twice
        first = last = "parabola"
    start = _end_equation(first, h, m, -1)
    end = _end_equation(last, h[:-3:-1], m[:-3:-1], 1)
    before, after, corner = h[:-1], h[1:], np.zeros((1, *h.shape[1:]))
    upper, lower = [corner, start[1], before], [after, end[1], corner]
    band = np.concatenate([*upper, start[0], 2 * (before + after), end[0], *lower])
    sides = np.concatenate([start[2], 3 * (after * m[:-1] + before * m[1:]), end[2]])
    return solve_band(np.reshape(band, (3, len(sides))), sides)


def _end_condition(condition: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(condition, str):
        if condition != "not-a-knot" and condition not in ORDERS:
            raise ValueError(f"bc_type={condition} is not allowed at one end.")
        return (ORDERS[condition], np.zeros(shape)) if condition in ORDERS else condition
    if not hasattr(condition, "__len__") or len(condition) != 2:
        raise ValueError("A specified derivative value must be given in the form (order, value).")
    order, value = condition[0], doubles(condition[1])
    if order not in (1, 2):
        raise ValueError("The specified derivative order must be 1 or 2.")
    if np.shape(value) != shape:
        raise ValueError(f"`deriv_value` shape {np.shape(value)} is not the expected one {shape}.")
    return order, value


class CubicHermiteSpline(PPoly):
    """The slopes are given."""

    def __init__(self, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> None:
        y, dydx = doubles(y), finite(doubles(dydx), "dydx")
        if np.shape(y) != np.shape(dydx):
            raise ValueError("The shapes of `y` and `dydx` must be identical.")
        x, y, axis = samples(x, y, axis)
        self._keep(coefficients(x, y, lambda *_: np.moveaxis(dydx, axis, 0)), x, extrapolate, axis)


class PchipInterpolator(PPoly):
    """The slopes keep monotone data monotone."""

    def __init__(self, x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> None:
        x, y, axis = samples(x, y, axis)
        self._keep(coefficients(x, y, monotone_slopes), x, extrapolate, axis)


class Akima1DInterpolator(PPoly):
    """The slopes lean towards the straighter side."""

    def __init__(
        self, x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None
    ) -> None:
        if method not in ("akima", "makima"):
            raise NotImplementedError(f"`method`={method} is unsupported.")
        x, y, axis = samples(x, y, axis)
        rule = partial(_akima_slopes, method == "makima")
        self._keep(coefficients(x, y, rule), x, extrapolate or False, axis)


class CubicSpline(PPoly):
    """The slopes make the curvature continuous."""

    def __init__(
        self, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
    ) -> None:
        x, y, axis = samples(x, y, axis)
        ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
        if len(ends) != 2:
            raise ValueError("`bc_type` must contain 2 elements, for the start and the end.")
        rule: Rule = _periodic_slopes
        if isinstance(bc_type, str) and bc_type == "periodic":
            is_closed = np.isclose(y[0], y[-1], rtol=1e-15, atol=1e-15)
            y = require(y, is_closed, "The first and last `y` of a periodic spline must be equal.")
            extrapolate = "periodic" if extrapolate is None else extrapolate
        else:
            rule = partial(_smooth_slopes, *(_end_condition(end, y.shape[1:]) for end in ends))
        self._keep(coefficients(x, y, rule), x, extrapolate, axis)


def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: int = 0) -> Any:
    """Compute ``pchip_interpolate``."""
    curve = STAND_INS[interpolate.PchipInterpolator](xi, yi, axis)
    return [curve.derivative(nu)(x) for nu in der] if np.ndim(der) else curve.derivative(der)(x)
