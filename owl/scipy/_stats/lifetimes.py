"""Distributions of lifetimes and sizes: Weibull's and its kin, and power laws."""

import math
from typing import Any

import numpy as np
from scipy import special as sc

from owl.scipy._stats.laws import (
    HALF_LINE,
    Law,
    existing,
    family,
    from_raw,
    mirrored,
)
from owl.scipy._stats.tails import (
    EXPONENTIAL,
    GUMBEL,
    LOGISTIC,
    Tails,
    log1mexp,
    odds_tails,
)

_UNDEFINED = (np.nan,) * 4


def _of_power(tails: Tails, c: Any) -> Tails:
    """Describe x, given the tails of ``c log(x)``."""
    return tails.of(lambda x: c * np.log(x), lambda y: np.exp(y / c))


@family
def weibull_min(c: Any) -> Law:
    return Law(
        lambda x: np.log(c) + sc.xlogy(c - 1, x) - x**c,
        HALF_LINE,
        _of_power(GUMBEL, c),
        lambda: from_raw(lambda n: sc.gamma(1 + n / c)),
        lambda: np.euler_gamma * (1 - 1 / c) - np.log(c) + 1,
    )


@family
def weibull_max(c: Any) -> Law:
    return mirrored(weibull_min(c))


@family
def invweibull(c: Any) -> Law:
    return Law(
        lambda x: np.log(c) - (c + 1) * np.log(x) - x**-c,
        HALF_LINE,
        _of_power(GUMBEL.of_falling(np.negative, np.negative), c),
        lambda: existing(c, from_raw(lambda n: sc.gamma(1 - n / c))),
        lambda: np.euler_gamma * (1 + 1 / c) - np.log(c) + 1,
    )


@family
def gompertz(c: Any) -> Law:
    return Law(
        lambda x: np.log(c) + x - c * np.expm1(x),
        HALF_LINE,
        EXPONENTIAL.of(lambda x: c * np.expm1(x), lambda y: np.log1p(y / c)),
    )


def _pareto_moments(b: Any, mean: Any) -> tuple[Any, ...]:
    skewness = 2 * (b + 1) / (b - 3) * np.sqrt(1 - 2 / b)
    kurtosis = 6 * (b**3 + b**2 - 6 * b - 2) / (b * (b - 3) * (b - 4))
    return existing(b, (mean, b / (b - 1) ** 2 / (b - 2), skewness, kurtosis))


@family
def pareto(b: Any) -> Law:
    return Law(
        lambda x: np.log(b) - (b + 1) * np.log(x),
        (1.0, math.inf),
        _of_power(EXPONENTIAL, b),
        lambda: _pareto_moments(b, b / (b - 1)),
        lambda: 1 + 1 / b - np.log(b),
    )


@family
def lomax(c: Any) -> Law:
    return Law(
        lambda x: np.log(c) - (c + 1) * np.log1p(x),
        HALF_LINE,
        EXPONENTIAL.of(lambda x: c * np.log1p(x), lambda y: np.expm1(y / c)),
        lambda: _pareto_moments(c, 1 / (c - 1)),
        pareto(c).entropy,
    )


def _log_burr(c: Any, d: Any, x: Any) -> Any:
    """Find the log-density of Burr's twelfth type. Above 1, divide through by the power."""
    is_small = x < 1
    power = x ** np.where(is_small, c, -c)
    return (
        np.log(c * d) + sc.xlogy(np.where(is_small, c, -c * d) - 1, x) - (d + 1) * np.log1p(power)
    )


@family
def fisk(c: Any) -> Law:
    return Law(
        lambda x: _log_burr(c, 1, x),
        HALF_LINE,
        _of_power(LOGISTIC, c),
        lambda: existing(c, from_raw(lambda n: 1 / np.sinc(n / c)), _UNDEFINED),
        lambda: 2 - np.log(c),
    )


@family
def burr12(c: Any, d: Any) -> Law:
    tails = EXPONENTIAL.of(lambda y: -d * sc.log_expit(-y), lambda h: h / d + log1mexp(-h / d))
    return Law(
        lambda x: _log_burr(c, d, x),
        HALF_LINE,
        _of_power(tails, c),
        lambda: existing(c * d, from_raw(lambda n: d * sc.beta(1 + n / c, d - n / c)), _UNDEFINED),
    )


def _odds(a: Any, b: Any, rate: Any) -> Law:
    """Make the law of x, where ``rate * x`` is the odds of a beta variable."""

    def height() -> Any:
        return a * np.log(rate) - sc.betaln(a, b)

    def moments() -> tuple[Any, ...]:
        spread = a * (a + b - 1)
        mean = a / (b - 1) / rate
        variance = spread / (b - 2) / ((b - 1) * rate) ** 2
        skewness = 2 * (2 * a + b - 1) / (b - 3) * np.sqrt((b - 2) / spread)
        kurtosis = 6 * (5 * b - 11 + (b - 1) ** 2 * (b - 2) / spread) / (b - 3) / (b - 4)
        return existing(b, (mean, variance, skewness, kurtosis))

    def entropy() -> Any:
        mean_log = sc.psi(a) - sc.psi(b) - np.log(rate)
        return (a + b) * (sc.psi(a + b) - sc.psi(b)) - (a - 1) * mean_log - height()

    return Law(
        lambda x: sc.xlogy(a - 1, x) - (a + b) * np.log1p(rate * x) + height(),
        HALF_LINE,
        odds_tails(a, b).of(lambda x: rate * x, lambda y: y / rate),
        moments,
        entropy,
    )


@family
def betaprime(a: Any, b: Any) -> Law:
    law = _odds(a, b, 1.0)  # SciPy leaves 0 out of the support
    return law._replace(log_density=lambda x: np.where(x == 0, -np.inf, law.log_density(x)))


@family
def f(dfn: Any, dfd: Any) -> Law:
    return _odds(dfn / 2, dfd / 2, dfn / dfd)
