"""Normal distributions that are skewed, delayed, truncated or folded."""

import math
from typing import Any

import numpy as np
from scipy import special as sc

from owl.scipy._special.declaring import cases
from owl.scipy._special.tail_integrals import integrals
from owl.scipy._stats.laws import HALF_LINE, LINE, Law, family, family_if, from_cumulants, from_raw
from owl.scipy._stats.on_the_line import LOG_2, LOG_ROOT_2PI, log_normal
from owl.scipy._stats.tails import from_logs, log1mexp


def _skew_normal_log(a: Any, x: Any) -> Any:
    """Find logcdf. In the short tail Owen's formula cancels, so integrate the density there."""

    def short(a: Any, x: Any) -> Any:
        top = sc.log_ndtr(a * x)
        slope = a * np.exp(log_normal(a * x) - top) - x
        (tail,) = integrals(
            lambda s: (s * (s / 2 - x) + top - sc.log_ndtr(a * (x - s)),), slope, 1 + a * a
        )
        return LOG_2 + log_normal(x) + top + np.log(tail)

    def long(a: Any, x: Any) -> Any:
        return np.log(sc.ndtr(x) - 2 * sc.owens_t(x, a))

    return cases((x < 0) & ((a * x < -1) | (x < -20)), short, long, a, x, spare=(1.0, -1.0))


@family_if(lambda a: np.isfinite(a))
def skewnorm(a: Any) -> Law:
    def moments() -> tuple[Any, ...]:
        m = math.sqrt(2 / math.pi) * a / np.hypot(1, a)
        return from_cumulants(m, 1 - m**2, (2 - math.pi / 2) * m**3, 2 * (math.pi - 3) * m**4)

    return Law(
        lambda x: LOG_2 + log_normal(x) + sc.log_ndtr(a * x),
        LINE,
        from_logs(lambda x: _skew_normal_log(a, x), lambda x: _skew_normal_log(-a, -x)),
        moments,
    )


def log_mills(x: Any) -> Any:
    """Compute the logarithm of ``ndtr(x)`` over the normal density, which doesn't cancel."""
    return cases(
        x < 0,
        lambda x: np.log(math.sqrt(math.pi / 2) * sc.erfcx(-x / math.sqrt(2))),
        lambda x: sc.log_ndtr(x) - log_normal(x),
        x,
        spare=0.0,
    )


@family
def exponnorm(K: Any) -> Law:
    def delayed(x: Any) -> Any:
        """Find the logarithm of the chance that the normal part is below x, and the sum is not."""
        z = x - 1 / K
        return cases(
            z < 0,
            lambda x, z: log_normal(x) + log_mills(z),
            lambda x, z: sc.log_ndtr(z) - (z + 0.5 / K) / K,
            x,
            z,
            spare=0.0,
        )

    def logcdf(x: Any) -> Any:
        return sc.log_ndtr(x) + log1mexp(delayed(x) - sc.log_ndtr(x))

    return Law(
        lambda x: delayed(x) - np.log(K),
        LINE,
        from_logs(logcdf, lambda x: np.logaddexp(sc.log_ndtr(-x), delayed(x))),
        lambda: from_cumulants(K, 1 + K**2, 2 * K**3, 6 * K**4),
    )


def _log_normal_mass(a: Any, b: Any, width: Any) -> Any:
    """Find the logarithm of ``ndtr(b) - ndtr(a)``. `width` is b - a, before those were rounded."""

    def narrow(a: Any, b: Any, width: Any) -> Any:
        middle = (a + b) / 2
        return np.log(width) + log_normal(middle) + (middle**2 - 1) * width**2 / 24

    def wide(a: Any, b: Any, width: Any) -> Any:
        is_right = a + b > 0  # where the mirror image has the smaller terms
        low, high = sc.log_ndtr(np.where(is_right, -b, a)), sc.log_ndtr(np.where(is_right, -a, b))
        return high + log1mexp(low - high)

    return cases(width * (1 + abs(a)) < 3e-3, narrow, wide, a, b, width, spare=(0.0, 1.0, 1.0))


@family_if(lambda a, b: a < b)
def truncnorm(a: Any, b: Any) -> Law:
    # An infinite end has no effect, and so must have no slope.
    low, high = (np.where(np.isinf(x), np.sign(x) * 1e30, x) for x in (a, b))
    total = _log_normal_mass(low, high, high - low)

    def quantile(lower: Any, upper: Any) -> Any:
        below = np.logaddexp(sc.log_ndtr(low), lower + total)
        above = np.logaddexp(sc.log_ndtr(-high), upper + total)
        return np.where(below < above, 1, -1) * sc.ndtri_exp(np.where(below < above, below, above))

    def at_ends(power: int) -> Any:
        return low**power * np.exp(log_normal(low) - total) - high**power * np.exp(
            log_normal(high) - total
        )

    def raw(n: int) -> Any:
        return 1 if n == 0 else at_ends(n - 1) + (n > 1 and (n - 1) * raw(n - 2))

    return Law(
        lambda x: log_normal(x) - total,
        (a, b),
        from_logs(
            lambda x: _log_normal_mass(low, x, x - low) - total,
            lambda x: _log_normal_mass(x, high, high - x) - total,
            lambda p: quantile(np.log(p), np.log1p(-p)),
            lambda p: quantile(np.log1p(-p), np.log(p)),
        ),
        lambda: from_raw(raw),
        lambda: LOG_ROOT_2PI + 0.5 + total + at_ends(1) / 2,
    )


@family_if(lambda c: c >= 0)
def foldnorm(c: Any) -> Law:
    def raw(n: int) -> Any:
        sign, height = sc.erf(c / math.sqrt(2)), 2 * np.exp(log_normal(c))
        odd = c * sign + height, c * (c**2 + 3) * sign + (c**2 + 2) * height
        return (odd[0], c**2 + 1, odd[1], c**4 + 6 * c**2 + 3)[n - 1]

    return Law(
        lambda x: np.logaddexp(log_normal(x - c), log_normal(x + c)),
        HALF_LINE,
        from_logs(
            lambda x: _log_normal_mass(-x - c, x - c, 2 * x),
            lambda x: np.logaddexp(sc.log_ndtr(c - x), sc.log_ndtr(-c - x)),
        ),
        lambda: from_raw(raw),
    )
