"""The slopes of Bessel's functions in their order, which have no closed forms."""

import math
from typing import Any

import numpy as np

from owl.numpy._covering.table import constant
from owl.scipy._special.declaring import Rule
from owl.scipy._special.tail_integrals import DEPTH, blocks, over_interval

# A polynomial's points right of 0, and the weights that give its slope there from its odd part.
_REACH = 8
_POINTS = range(1, _REACH + 1)
_WEIGHTS = [(-1) ** (k + 1) * math.comb(2 * _REACH, _REACH + k) / k for k in _POINTS]
_STENCIL = np.array(_POINTS, float), np.array(_WEIGHTS) / math.comb(2 * _REACH, _REACH)
# With points this far apart, that is exact to rounding for exp(v) and for sin(v).
_SPACING = 0.25
# K's integrand may be level for a long way, and then it falls within this distance of its end.
_CLIFF = 8.0


def _real(x: Any) -> Any:
    if np.iscomplexobj(x):
        raise TypeError(
            "a Bessel function is differentiable in its order only for a real argument; pass the "
            "order through owl.stop_gradient, or give the derivative with owl.custom_op"
        )
    return x


def _interpolated(family: Rule, v: Any, x: Any, waves: Any) -> Any:
    """Differentiate the polynomial through nearby orders.

    The family is entire in v, and changes no faster than an exponential whose rate is known.
    So wide steps lose nothing to truncation, and only a digit or two to rounding. `waves` is the
    part of that rate that comes from oscillation.
    """
    is_flat = ((x == 0) & (v > 0)) | np.isinf(x)  # the limit is the same for all such orders
    order, size = abs(constant(v)), np.where(is_flat, 1, abs(constant(x)))
    rate = np.arcsinh((order + 1) / size) + 2 / np.sqrt(np.hypot(order + 1, size)) + waves
    step, x = _SPACING / rate, np.where(is_flat, 1, x)
    parts = blocks(_STENCIL, np.shape(step))
    total = sum(
        np.sum(w * (family(v + k * step, x) - family(v - k * step, x)), 0) for k, w in parts
    )
    return total * np.where(is_flat, 0, 1 / step)


def oscillating_in_order(family: Rule, v: Any, x: Any) -> Any:
    """Differentiate J or Y."""
    return _interpolated(family, v, _real(x), np.where(v < 2, math.pi, math.pi / 2))


def i_in_order(family: Rule, v: Any, x: Any) -> Any:
    """Differentiate I, scaled or not. At a negative order it has a part ``sin(pi v) K``."""
    is_steady = (_real(x) > 25 + 2 * abs(v)) | (v > 25)
    return _interpolated(family, v, x, np.where(is_steady, 0, math.pi))


def k_in_order(v: Any, x: Any, y: Any) -> Any:
    """Differentiate K, scaled or not: the integral of ``exp(-x cosh t) cosh(v t)`` over t > 0."""
    x = np.where(_real(x) == np.inf, 1e300, x)
    sign = np.where(v < 0, -1.0, 1.0)
    order, size = abs(constant(v)), constant(x)
    peak, bend = np.arcsinh(order / size), np.hypot(order, size)

    def drop(t: Any) -> tuple[Any, Any]:
        fall = 2 * x * np.sinh((t + peak) / 2) * np.sinh((t - peak) / 2) - sign * v * (t - peak)
        mirrored = np.expm1(-2 * sign * v * t)
        return fall - np.log(2 + mirrored), -t * mirrored / (2 + mirrored)

    # These bound the distances from the peak at which the integrand has died away.
    right = 2 * np.arcsinh(np.sqrt(DEPTH / 2 / bend))
    left = np.minimum(DEPTH / order + np.sqrt(2 * DEPTH / order), peak)
    start, end = peak - left, peak + right
    edge = np.maximum(end - _CLIFF, (start + end) / 2)
    before, after = over_interval(drop, start, edge), over_interval(drop, edge, end)
    return y * sign * (before[1] + after[1]) / (before[0] + after[0])
