"""Quantiles, of which some have no formula. A search on plain numbers then finds them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy.stats

from owl.algodiff import custom_op
from owl.numpy._covering.table import constant
from owl.scipy._stats.laws import FAMILIES, LINE, Law

# Each step of Newton's method on traced values doubles the number of derivatives that are exact.
_TRACED_STEPS = 3
_MOST_STEPS, _CLOSE = 200, 1e-9


def quantile(name: str, law: Law, shapes: list[Any], side: int, q: Any) -> Any:
    """Find the point whose lower tail (side 0) or upper tail (1) has the probability q."""
    is_discrete = hasattr(getattr(scipy.stats, name), "pmf")
    if not is_discrete:
        if law.tails is None:
            raise NotImplementedError
        if inverse := law.tails[side].inverse:
            return inverse(q)
    z = _search(name, side, is_discrete)(*map(constant, (q, *shapes)))
    for _ in range(0 if is_discrete else _TRACED_STEPS):
        z = z + _newton_step(law, side, q, z)
    return z


def _newton_step(law: Any, side: int, q: Any, z: Any) -> Any:
    log_mass = law.tails[side].log(z)
    return (1 - 2 * side) * (np.log(q) - log_mass) * np.exp(log_mass - law.log_density(z))


@np.errstate(all="ignore")
def _bracketed(law: Law, side: int, q: Any) -> Any:
    """Search in log(z) on a half-line, and else in arcsinh(z). Bisect where Newton overshoots."""
    place, rate = (np.sinh, np.cosh) if law.support == LINE else (np.exp, np.exp)
    v, low, high = map(np.array, (0.0, -np.inf, np.inf))
    for reach in range(1, _MOST_STEPS):
        step = _newton_step(law, side, q, place(v)) / rate(v)
        low, high = np.where(step > 0, v, low), np.where(step < 0, v, high)
        trial = v + np.clip(step, -reach, reach)
        v = np.where((trial < low) | (trial > high), (low + high) / 2, trial)
        if not np.any(abs(step) > _CLOSE):
            break
    return place(v)


@cache
def _search(name: str, side: int, is_discrete: bool) -> Callable[..., Any]:
    def search(q: Any, *shapes: Any) -> Any:
        if is_discrete:
            return np.asarray(getattr(getattr(scipy.stats, name), ("ppf", "isf")[side])(q, *shapes))
        return np.asarray(_bracketed(FAMILIES[name].law(*map(np.asarray, shapes)), side, q))

    return custom_op(search, jvp=lambda tangents, y, *operands: np.zeros_like(y))
