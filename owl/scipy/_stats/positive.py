"""Continuous distributions on a half-line that derive from the gamma and the normal."""

import math
from typing import Any

import numpy as np
from scipy import special as sc

from owl.scipy._stats.laws import (
    HALF_LINE,
    Law,
    existing,
    family,
    family_if,
    from_cumulants,
    from_raw,
)
from owl.scipy._stats.near_normal import log_mills
from owl.scipy._stats.on_the_line import (
    LOG_2,
    LOG_PI,
    LOG_ROOT_2PI,
    log1p_square,
    log_normal,
)
from owl.scipy._stats.tails import (
    CAUCHY,
    EXPONENTIAL,
    NORMAL,
    from_logs,
    from_masses,
    gamma_tails,
    log1mexp,
)

_ROOT_2 = math.sqrt(2)
_NO_MOMENTS = (np.inf, np.inf, np.nan, np.nan)


@family
def expon() -> Law:
    return Law(np.negative, HALF_LINE, EXPONENTIAL, lambda: (1, 1, 2, 6), lambda: 1)


@family
def gamma(a: Any) -> Law:
    return Law(
        lambda x: sc.xlogy(a - 1, x) - x - sc.gammaln(a),
        HALF_LINE,
        gamma_tails(a),
        lambda: (a, a, 2 / np.sqrt(a), 6 / a),
        lambda: a + sc.gammaln(a) + (1 - a) * sc.psi(a),
    )


@family
def erlang(a: Any) -> Law:
    return gamma(a)


def _gamma_power(a: Any, power: Any, rate: Any = 1.0) -> Law:
    """Make the law of x, where ``rate * x**power`` is a gamma variable. The power is positive."""

    def height() -> Any:
        return np.log(power) + a * np.log(rate) - sc.gammaln(a)

    return Law(
        lambda x: sc.xlogy(a * power - 1, x) - rate * x**power + height(),
        HALF_LINE,
        gamma_tails(a).of(lambda x: rate * x**power, lambda y: (y / rate) ** (1 / power)),
        lambda: from_raw(lambda n: sc.poch(a, n / power) / rate ** (n / power)),
        lambda: a - (a - 1 / power) * (sc.psi(a) - np.log(rate)) - height(),
    )


@family
def chi2(df: Any) -> Law:
    return _gamma_power(df / 2, 1, 0.5)._replace(
        moments=lambda: (df, 2 * df, np.sqrt(8 / df), 12 / df)
    )


@family
def chi(df: Any) -> Law:
    return _gamma_power(df / 2, 2, 0.5)


@family
def nakagami(nu: Any) -> Law:
    return _gamma_power(nu, 2, nu)


@family
def maxwell() -> Law:
    return chi(3.0)


@family
def rayleigh() -> Law:
    return chi(2.0)._replace(tails=EXPONENTIAL.of(lambda x: x**2 / 2, lambda y: np.sqrt(2 * y)))


_HALF_NORMAL = from_masses(
    lambda x: sc.erf(x / _ROOT_2),
    lambda x: sc.erfc(x / _ROOT_2),
    lambda p: _ROOT_2 * sc.erfinv(p),
    lambda p: _ROOT_2 * sc.erfcinv(p),
    far=(None, lambda x, mask: LOG_2 + sc.log_ndtr(-x)),
)


@family
def halfnorm() -> Law:
    return chi(1.0)._replace(log_density=lambda x: LOG_2 + log_normal(x), tails=_HALF_NORMAL)


@family
def halfcauchy() -> Law:
    def ppf(p: Any) -> Any:
        return np.sin(math.pi / 2 * p) / np.sin(math.pi / 2 * (1 - p))

    return Law(
        lambda x: LOG_2 - LOG_PI - log1p_square(x),
        HALF_LINE,
        from_masses(
            lambda x: np.arctan(x) * (2 / math.pi),
            lambda x: np.arctan2(1, x) * (2 / math.pi),
            ppf,
            lambda p: 1 / ppf(p),
            far=(None, lambda x, mask: LOG_2 + CAUCHY.upper.log(x)),
        ),
        lambda: _NO_MOMENTS,
        lambda: math.log(2 * math.pi),
    )


@family
def invgamma(a: Any) -> Law:
    def moments() -> tuple[Any, ...]:
        skewness, kurtosis = 4 * np.sqrt(a - 2) / (a - 3), 6 * (5 * a - 11) / (a - 3) / (a - 4)
        return existing(a, (1 / (a - 1), 1 / (a - 1) ** 2 / (a - 2), skewness, kurtosis))

    return Law(
        lambda x: -(a + 1) * np.log(x) - 1 / x - sc.gammaln(a),
        HALF_LINE,
        gamma_tails(a).of_falling(np.reciprocal, np.reciprocal),
        moments,
        lambda: a + sc.gammaln(a) - (1 + a) * sc.psi(a),
    )


@family
def levy() -> Law:
    return Law(
        lambda x: -1.5 * np.log(x) - 0.5 / x - LOG_ROOT_2PI,
        HALF_LINE,
        _HALF_NORMAL.of_falling(lambda x: x**-0.5, lambda z: z**-2),
        lambda: _NO_MOMENTS,
        lambda: (1 + 3 * np.euler_gamma + math.log(16 * math.pi)) / 2,
    )


@family
def lognorm(s: Any) -> Law:
    def log_density(x: Any) -> Any:
        logarithm = np.log(x)
        return log_normal(logarithm / s) - logarithm - np.log(s)

    def moments() -> tuple[Any, ...]:
        e = np.expm1(s**2)
        kurtosis = e * (16 + e * (15 + e * (6 + e)))
        return np.exp(s**2 / 2), e * (1 + e), np.sqrt(e) * (3 + e), kurtosis

    return Law(
        log_density,
        HALF_LINE,
        NORMAL.of(lambda x: np.log(x) / s, lambda z: np.exp(s * z)),
        moments,
        lambda: LOG_ROOT_2PI + 0.5 + np.log(s),
    )


@family
def invgauss(mu: Any) -> Law:
    def parts(x: Any) -> tuple[Any, Any]:
        """Give the point for the normal term, and the logarithm of the reflected term."""
        z = (x / mu - 1) / np.sqrt(x)
        return z, log_normal(z) + log_mills(-(x / mu + 1) / np.sqrt(x))

    def logcdf(x: Any) -> Any:
        z, reflected = parts(x)
        return np.logaddexp(sc.log_ndtr(z), reflected)

    def logsf(x: Any) -> Any:
        z, reflected = parts(x)
        return sc.log_ndtr(-z) + log1mexp(reflected - sc.log_ndtr(-z))

    return Law(
        lambda x: -LOG_ROOT_2PI - 1.5 * np.log(x) - (x / mu - 1) ** 2 / (2 * x),
        HALF_LINE,
        from_logs(logcdf, logsf),
        lambda: (mu, mu**3, 3 * np.sqrt(mu), 15 * mu),
    )


@family
def wald() -> Law:
    return invgauss(1.0)


@family
def fatiguelife(c: Any) -> Law:
    def forward(x: Any) -> Any:
        return (x - 1) / (c * np.sqrt(x))

    def moments() -> tuple[Any, ...]:
        v = c**2
        return from_cumulants(
            1 + v / 2, v * (1 + 1.25 * v), v**2 * (3 + 5.5 * v), v**3 * (15 + 34.875 * v)
        )

    return Law(
        lambda x: log_normal(forward(x)) + np.log1p(x) - 1.5 * np.log(x) - np.log(2 * c),
        HALF_LINE,
        NORMAL.of(forward, lambda z: np.exp(2 * np.arcsinh(c * z / 2))),
        moments,
    )


@family_if(lambda b: b >= 0)
def rice(b: Any) -> Law:
    return Law(lambda x: np.log(x) - (x - b) ** 2 / 2 + np.log(sc.i0e(x * b)), HALF_LINE)
