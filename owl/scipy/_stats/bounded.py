"""Continuous distributions on an interval, and those whose shape decides where they end."""

import math
from typing import Any

import numpy as np
from scipy import special as sc

from owl.scipy._special.declaring import cases, series
from owl.scipy._stats.laws import UNIT, Law, existing, family, family_if, from_cumulants, from_raw
from owl.scipy._stats.tails import (
    EXPONENTIAL,
    GUMBEL,
    UNIFORM,
    beta_tails,
    from_logs,
    from_masses,
    log1mexp,
)

# Within this distance of 0, these series are exact to rounding, where the closed forms cancel.
_NEAR = 0.05
_LOG1P_OVER = [(-1) ** k / (k + 1) for k in range(15)]
_ZETAS = {k: float(sc.zeta(k)) for k in range(2, 32)}


@family
def uniform() -> Law:
    return Law(lambda x: 0 * x, UNIT, UNIFORM, lambda: (0.5, 1 / 12, 0, -1.2), lambda: 0)


@family
def beta(a: Any, b: Any) -> Law:
    def moments() -> tuple[Any, ...]:
        n, product = a + b, a * b
        skewness = 2 * (b - a) / (n + 2) * np.sqrt((n + 1) / product)
        kurtosis = 6 * ((a - b) ** 2 * (n + 1) / (product * (n + 2)) - 1) / (n + 3)
        return a / n, product / n**2 / (n + 1), skewness, kurtosis

    def entropy() -> Any:
        whole = sc.psi(a + b)
        return sc.betaln(a, b) - (a - 1) * (sc.psi(a) - whole) - (b - 1) * (sc.psi(b) - whole)

    return Law(
        lambda x: sc.xlogy(a - 1, x) + sc.xlog1py(b - 1, -x) - sc.betaln(a, b),
        UNIT,
        beta_tails(a, b),
        moments,
        entropy,
    )


@family
def arcsine() -> Law:
    return beta(0.5, 0.5)


@family
def powerlaw(a: Any) -> Law:
    return beta(a, 1.0)._replace(
        # SciPy leaves a pole at 0 out of the support.
        log_density=lambda x: np.log(a) + sc.xlogy(np.where(x == 0, abs(a - 1), a - 1), x),
        tails=EXPONENTIAL.of_falling(lambda x: -a * np.log(x), lambda y: np.exp(-y / a)),
    )


@family_if(lambda a, b: (a > 0) & (b > a))
def loguniform(a: Any, b: Any) -> Law:
    width = np.log(b) - np.log(a)
    return Law(
        lambda x: -np.log(x) - np.log(width),
        (a, b),
        from_masses(
            lambda x: (np.log(x) - np.log(a)) / width,
            lambda x: (np.log(b) - np.log(x)) / width,
            lambda p: np.exp(np.log(a) + p * width),
            lambda p: np.exp(np.log(b) - p * width),
        ),
        lambda: from_raw(lambda n: (b**n - a**n) / (n * width)),
        lambda: (np.log(a) + np.log(b)) / 2 + np.log(width),
    )


@family_if(lambda a, b: (a > 0) & (b > a))
def reciprocal(a: Any, b: Any) -> Law:
    return loguniform(a, b)


@family
def truncexpon(b: Any) -> Law:
    total = log1mexp(-b)
    return Law(
        lambda x: -x - total,
        (0.0, b),
        from_logs(
            lambda x: log1mexp(-x) - total,
            lambda x: log1mexp(x - b) - x - total,
            lambda p: -np.log1p(p * np.expm1(-b)),
            lambda p: -np.logaddexp(-b, np.log(p) + total),
        ),
        lambda: from_raw(lambda n: math.factorial(n) * sc.gammainc(n + 1, b) / -np.expm1(-b)),
        lambda: total + 1 - b / np.expm1(b),
    )


@family_if(lambda c: (c >= 0) & (c <= 1))
def triang(c: Any) -> Law:
    def sides(is_left: Any, left: Any, right: Any, x: Any) -> Any:
        return cases(is_left, left, right, x, c, spare=0.5)

    def is_left(x: Any) -> Any:
        return (x < c) | (c == 1)

    def ppf(p: Any, rest: Any) -> Any:
        left, right = (
            lambda p, rest, c: np.sqrt(p * c),
            lambda p, rest, c: 1 - np.sqrt(rest * (1 - c)),
        )
        return cases(p < c, left, right, p, rest, c, spare=0.5)

    def moments() -> tuple[Any, ...]:
        variance = (1 - c + c * c) / 18
        third = (2 * c - 1) * (c + 1) * (c - 2) / 270
        return from_cumulants((c + 1) / 3, variance, third, -0.6 * variance**2)

    return Law(
        lambda x: np.log(
            2 * sides(is_left(x), lambda x, c: x / c, lambda x, c: (1 - x) / (1 - c), x)
        ),
        UNIT,
        from_masses(
            lambda x: sides(
                is_left(x), lambda x, c: x * x / c, lambda x, c: (x * (2 - x) - c) / (1 - c), x
            ),
            lambda x: sides(
                is_left(x), lambda x, c: 1 - x * x / c, lambda x, c: (1 - x) ** 2 / (1 - c), x
            ),
            lambda p: ppf(p, 1 - p),
            lambda p: ppf(1 - p, p),
        ),
        moments,
        lambda: 0.5 - math.log(2),
    )


def _log1p_over(c: Any, x: Any) -> Any:
    """Compute ``log1p(c x) / c``, which is smooth through c = 0."""
    return cases(
        abs(c * x) < _NEAR,
        lambda c, x: x * series(_LOG1P_OVER, c * x),
        lambda c, x: np.log1p(c * x) / c,
        c,
        x,
        spare=1.0,
    )


def _weighed(weight: Any, x: Any) -> Any:
    """Multiply, so that a density which is level at the end of its support stays so."""
    return weight * np.where((weight == 0) & np.isinf(x), 0, x)


def _reciprocal_if(mask: Any, c: Any, otherwise: float) -> Any:
    return np.where(mask, 1 / np.where(mask, c, 1), otherwise)


@family_if(lambda c: np.isfinite(c))
def genpareto(c: Any) -> Law:
    def moments() -> tuple[Any, ...]:
        skewness = 2 * (1 + c) * np.sqrt(1 - 2 * c) / (1 - 3 * c)
        kurtosis = 3 * (1 - 2 * c) * (2 * c * c + c + 3) / (1 - 3 * c) / (1 - 4 * c) - 3
        found = 1 / (1 - c), 1 / (1 - c) ** 2 / (1 - 2 * c), skewness, kurtosis
        return existing(_reciprocal_if(c > 0, c, np.inf), found, (np.inf, np.nan, np.nan, np.nan))

    return Law(
        lambda x: -_weighed(1 + c, _log1p_over(c, x)),
        (0.0, _reciprocal_if(c < 0, -c, np.inf)),
        EXPONENTIAL.of(lambda x: _log1p_over(c, x), lambda y: y * sc.exprel(c * y)),
        moments,
        lambda: 1 + c,
    )


def _extreme_moments(c: Any) -> tuple[Any, ...]:
    """Find those of ``(1 - E**c) / c``, for an exponential E.

    Their closed forms are differences of order up to 4 in ``gamma(1 + k c)``. For a small c, the
    differences are taken term by term in its Taylor series.
    """

    def closed(c: Any) -> Any:
        terms = [sc.gamma(1 + k * c) for k in range(5)]
        return [
            sum((-1) ** k * math.comb(n, k) * terms[k] for k in range(n + 1)) / c**n
            for n in range(1, 5)
        ]

    def expanded(c: Any) -> Any:
        taylor, logs = [1.0], {1: -np.euler_gamma} | {k: (-1) ** k * z for k, z in _ZETAS.items()}
        for m in logs:
            taylor.append(sum(logs[k] * taylor[m - k] for k in range(1, m + 1)) / m)
        return [
            series(
                [
                    g * sum((-1) ** k * math.comb(n, k) * k**m for k in range(n + 1))
                    for m, g in enumerate(taylor)
                ][n:],
                c,
            )
            for n in range(1, 5)
        ]

    raw = cases(
        abs(c) < _NEAR,
        lambda c: np.stack(expanded(c)),
        lambda c: np.stack(closed(c)),
        c,
        spare=_NEAR,
    )
    return existing(
        _reciprocal_if(c < 0, -c, np.inf), from_raw(lambda n: raw[n - 1]), (np.nan,) * 4
    )


@family_if(lambda c: np.isfinite(c))
def genextreme(c: Any) -> Law:
    def log_density(x: Any) -> Any:
        y = _log1p_over(-c, x)
        # SciPy leaves a pole at the upper end out of the support.
        return -np.exp(-y) - _weighed(np.where(y == np.inf, abs(1 - c), 1 - c), y)

    return Law(
        log_density,
        (_reciprocal_if(c < 0, c, -np.inf), _reciprocal_if(c > 0, c, np.inf)),
        GUMBEL.of_falling(lambda x: -_log1p_over(-c, x), lambda y: -y * sc.exprel(c * y)),
        lambda: _extreme_moments(c),
        lambda: np.euler_gamma * (1 - c) + 1,
    )
