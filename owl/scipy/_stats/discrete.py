"""Distributions on the integers. A tail is asked only about outcomes below the greatest."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special as sc

from owl.scipy._special.declaring import anywhere
from owl.scipy._stats.laws import HALF_LINE, Law, family, family_if, from_cumulants, from_raw
from owl.scipy._stats.tails import EXPONENTIAL, Tail, Tails, beta_tails, gamma_tails, log1mexp

# Stirling's numbers of the second kind, which turn factorial moments into raw ones.
_PARTITIONS = {1: [1], 2: [1, 1], 3: [1, 3, 1], 4: [1, 7, 6, 1]}

# A mass without its factors of 0 is cut off at the exponential of this, so that it can't overflow.
# It is that large only if there are so many such factors that its derivatives are 0 anyway.
LOG_HUGE = 300.0


class _Mass(NamedTuple):
    """The probability ``exp(log_rest) * p**successes * (1 - p)**failures``. None stands for 0."""

    log_rest: Any
    p: Any
    successes: Any = None
    failures: Any = None

    def log(self) -> Any:
        y, p, successes, failures = self
        y = y if successes is None else y + sc.xlogy(successes, p)
        return y if failures is None else y + sc.xlog1py(failures, -p)

    def value(self) -> Any:
        """Keep a factor of 0 out of the logarithm, which would lose its slope."""
        y, p, successes, failures = self
        zeros = []
        if successes is not None and anywhere(is_zero := p == 0):
            y = y + sc.xlogy(successes, np.where(is_zero, 1, p))
            zeros, successes = [np.where(is_zero, p, 1) ** successes], None
        if failures is not None and anywhere(is_one := p == 1):
            y = y + sc.xlog1py(failures, np.where(is_one, 0, -p))
            zeros, failures = [*zeros, np.where(is_one, 1 - p, 1) ** failures], None
        y = _Mass(y, p, successes, failures).log()
        return math.prod(zeros, start=np.exp(np.minimum(y, LOG_HUGE) if zeros else y))


def _of_trials(mass: Callable[[Any], _Mass], *rest: Any) -> Law:
    """Make a law from the mass of each outcome, and the rest of its fields."""
    return Law(lambda k: mass(k).log(), *rest)._replace(density=lambda k: mass(k).value())


def _by_duality(tails: Any, x: Any, *, is_falling: bool) -> Tails:
    """Make the tails in k from those at x of a continuous law, ``tails(k)``."""

    def side(index: int) -> Tail:
        return Tail(lambda k: tails(k)[index].mass(x), lambda k: tails(k)[index].log(x))

    return Tails(side(is_falling), side(not is_falling))


def _log_choices(n: Any, k: Any) -> Any:
    return sc.gammaln(n + 1) - (sc.gammaln(k + 1) + sc.gammaln(n - k + 1))


def _is_count(n: Any) -> Any:
    return (n >= 0) & (n == np.floor(n))


@family_if(lambda n, p: _is_count(n) & (p >= 0) & (p <= 1))
def binom(n: Any, p: Any) -> Law:
    def moments() -> tuple[Any, ...]:
        variance = n * p * (1 - p)
        return n * p, variance, (1 - 2 * p) / np.sqrt(variance), (1 - 6 * p * (1 - p)) / variance

    return _of_trials(
        lambda k: _Mass(_log_choices(n, k), p, k, n - k),
        (0.0, n),
        _by_duality(lambda k: beta_tails(k + 1, np.maximum(n - k, 1)), p, is_falling=True),
        moments,
    )


@family_if(lambda p: (p >= 0) & (p <= 1))
def bernoulli(p: Any) -> Law:
    return binom(1.0, p)._replace(
        log_density=lambda k: sc.xlogy(k, p) + sc.xlog1py(1 - k, -p),
        density=lambda k: np.where(k == 0, 1 - p, k * p),
        entropy=lambda: sc.entr(p) - sc.xlog1py(1 - p, -p),
    )


@family_if(lambda mu: mu >= 0)
def poisson(mu: Any) -> Law:
    return _of_trials(
        lambda k: _Mass(-sc.gammaln(k + 1) - mu, mu, k),
        HALF_LINE,
        _by_duality(lambda k: gamma_tails(k + 1), mu, is_falling=True),
        lambda: (mu, mu, 1 / np.sqrt(mu), 1 / mu),
    )


@family_if(lambda n, p: (n > 0) & (p > 0) & (p <= 1))
def nbinom(n: Any, p: Any) -> Law:
    def mass(k: Any) -> _Mass:
        choices = sc.gammaln(n + k) - sc.gammaln(n) - sc.gammaln(k + 1)
        return _Mass(choices + n * np.log(p), p, failures=k)

    def moments() -> tuple[Any, ...]:
        failures = n * (1 - p)
        return failures / p, failures / p**2, (2 - p) / np.sqrt(failures), 6 / n + p**2 / failures

    return _of_trials(
        mass,
        HALF_LINE,
        _by_duality(lambda k: beta_tails(n, k + 1), p, is_falling=False),
        moments,
    )


@family_if(lambda p: (p > 0) & (p <= 1))
def geom(p: Any) -> Law:
    return _of_trials(
        lambda k: _Mass(np.log(p), p, failures=k - 1),
        (1.0, math.inf),
        EXPONENTIAL.of(lambda k: -k * np.log1p(-p)),
        lambda: (1 / p, (1 - p) / p**2, (2 - p) / np.sqrt(1 - p), 6 + p**2 / (1 - p)),
        lambda: -np.log(p) - sc.xlog1py(1 - p, -p) / p,
    )


@family_if(lambda n, a, b: _is_count(n) & (a > 0) & (b > 0))
def betabinom(n: Any, a: Any, b: Any) -> Law:
    def raw(order: int) -> Any:
        falling, total = 1.0, 0.0
        for j, ways in enumerate(_PARTITIONS[order]):
            falling = falling * (n - j) * (a + j) / (a + b + j)
            total = total + ways * falling
        return total

    return Law(
        lambda k: _log_choices(n, k) + sc.betaln(k + a, n - k + b) - sc.betaln(a, b),
        (0.0, n),
        moments=lambda: from_raw(raw),
    )


@family_if(lambda p: (p > 0) & (p < 1))
def logser(p: Any) -> Law:
    total = -np.log1p(-p)
    numerators = [1, 1, 1 + p, 1 + p * (4 + p)]
    return Law(
        lambda k: k * np.log(p) - np.log(k) - np.log(total),
        (1.0, math.inf),
        moments=lambda: from_raw(lambda n: p * numerators[n - 1] / (1 - p) ** n / total),
    )


@family
def planck(lambda_: Any) -> Law:
    def moments() -> tuple[Any, ...]:
        mean = 1 / np.expm1(lambda_)
        return mean, mean * (1 + mean), 2 * np.cosh(lambda_ / 2), 4 + 2 * np.cosh(lambda_)

    return Law(
        lambda k: log1mexp(-lambda_) - lambda_ * k,
        HALF_LINE,
        EXPONENTIAL.of(lambda k: lambda_ * (k + 1)),
        moments,
        lambda: lambda_ / np.expm1(lambda_) - log1mexp(-lambda_),
    )


@family
def skellam(mu1: Any, mu2: Any) -> Law:
    def log_density(k: Any) -> Any:
        scaled = sc.ive(abs(k), 2 * np.sqrt(mu1 * mu2))
        return k / 2 * np.log(mu1 / mu2) - (np.sqrt(mu1) - np.sqrt(mu2)) ** 2 + np.log(scaled)

    return Law(log_density, moments=lambda: from_cumulants(*[mu1 - mu2, mu1 + mu2] * 2))
