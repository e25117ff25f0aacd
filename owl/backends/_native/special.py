"""Kernels of special functions that take more than one call of SciPy's."""

import importlib
import math
from typing import Any

import numpy as np

from owl.backends._native.layout import Array
from owl.backends._protocol import Kernel

# Gauss's rule of three points on (0, 1). It is exact to rounding over a step this small beside
# the distance to a pole.
_NODES = ((0.5 - math.sqrt(0.15), 5 / 18), (0.5, 8 / 18), (0.5 + math.sqrt(0.15), 5 / 18))
_SHORT_STEP = 5e-3


def _scipy() -> Any:
    return importlib.import_module("scipy.special")


def _on_right(n: Array, x: Array) -> Any:
    return _scipy().polygamma(n, x) if n.ndim or n else _scipy().psi(x)


@np.errstate(all="ignore")
def _polygamma(n: Array, x: Array) -> Any:
    """Reflect the left, where SciPy's takes a time in proportion to x, or loses digits."""
    left = x < 0
    if not left.any():
        return _on_right(n, x)
    # polygamma(n, x) - (-1)**n polygamma(n, 1 - x) has period 1, so it is found next to 0.
    part = np.where(left, x - np.round(x), 0.5)
    sign = np.where(n % 2 == 0, 1, -1)
    poles = _on_right(n, abs(part)) - sign * _on_right(n, 1 - abs(part))
    poles = np.where(part < 0, -sign * poles, poles)
    right = _on_right(n, np.where(left, 1 - x, x))
    reflected = np.where(
        (part == 0) | np.isinf(x), _on_right(n, np.array(-1.0)), poles + sign * right
    )
    return np.where(left, reflected, right)


@np.errstate(all="ignore")
def _polygamma_rise(n: Array, x: Array, h: Array) -> Array:
    """Integrate the next polygamma over a short step, as the difference would cancel."""
    start, step = x.astype(float), h.astype(float)
    rise = np.asarray(_polygamma(n, start + step) - _polygamma(n, start))
    short = abs(step) <= _SHORT_STEP * np.where(start > 0, start, abs(start - np.round(start)))
    if short.any():
        n, start, step, short = np.broadcast_arrays(n, start, step, short)
        n, start, step = n[short], start[short], step[short]
        rise[short] = step * sum(w * _polygamma(n + 1, start + t * step) for t, w in _NODES)
    return rise.astype(h.dtype, copy=False)


@np.errstate(all="ignore")
def _hyp1f1(a: Array, b: Array, x: Array) -> Array:
    """Foresee an overflow, which SciPy takes a time in proportion to x to reach."""
    special = _scipy()
    endless = ((a > 0) | (a % 1 != 0)) & ((b > 0) | (b % 1 != 0))
    overflows = endless & (x > 1e5 + 1e3 * (abs(a) + abs(b)))
    y = special.hyp1f1(a, b, np.where(overflows, 0, x))
    if overflows.any():
        y = np.where(overflows, special.gammasgn(a) * special.gammasgn(b) * np.inf, y)
    return np.asarray(y, x.dtype)


KERNELS: dict[str, Kernel] = {
    "polygamma_rise": _polygamma_rise,
    "riemann_zeta": lambda x: np.asarray(_scipy().zeta(x), x.dtype),
    "scipy_hyp1f1": _hyp1f1,
    "scipy_polygamma": lambda n, x: np.asarray(_polygamma(n, x), x.dtype),
}
