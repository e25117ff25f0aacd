"""Continuous distributions on the whole line."""

import math
from typing import Any

import numpy as np
from scipy import special as sc

from owl.scipy._special.declaring import anywhere, cases, series
from owl.scipy._special.gamma_functions import rise
from owl.scipy._stats.laws import (
    LINE,
    Law,
    family,
    family_if,
    from_cumulants,
    from_raw,
    mirrored,
)
from owl.scipy._stats.tails import (
    CAUCHY,
    GUMBEL,
    LAPLACE,
    LOGISTIC,
    NORMAL,
    Tail,
    from_logs,
    gamma_tails,
    log1mexp,
    log_gamma_tails,
    student_tails,
    symmetric,
)
from owl.scipy.special import polygamma

LOG_2, LOG_PI, LOG_ROOT_2PI = math.log(2), math.log(math.pi), math.log(2 * math.pi) / 2
# Beyond this, the hyperbolic secant's tail is an exponential.
_SINH_END = 40.0
_GUMBEL_SKEWNESS = 12 * math.sqrt(6) * sc.zeta(3) / math.pi**3


def log_normal(x: Any) -> Any:
    """Compute the logarithm of the standard normal density."""
    return -0.5 * x**2 - LOG_ROOT_2PI


def log1p_square(x: Any) -> Any:
    """Compute ``log(1 + x**2)``, though the square may overflow."""
    is_huge = abs(x) > 1e150
    if not anywhere(is_huge):
        return np.log1p(x**2)
    shrunk = x * np.where(is_huge, 2.0**-460, 1)  # beside whose square 1 is still negligible
    return np.log1p(shrunk**2) + np.where(is_huge, 920 * LOG_2, 0)


def log_half_step(x: Any) -> Any:
    """Compute ``log(gamma(x + 1/2) / gamma(x) / sqrt(x))``, whose terms cancel for a large x."""
    return cases(
        x > 25,
        lambda x: series([-1 / 8, 1 / 192, -1 / 640, 17 / 14336, -31 / 18432], x**-2) / x,
        lambda x: sc.gammaln(x + 0.5) - sc.gammaln(x) - np.log(x) / 2,
        x,
        spare=25.0,
    )


@family
def norm() -> Law:
    return Law(log_normal, LINE, NORMAL, lambda: (0, 1, 0, 0), lambda: LOG_ROOT_2PI + 0.5)


@family
def t(df: Any) -> Law:
    n = np.minimum(df, 1e30)  # by then it is the normal distribution

    def height() -> Any:
        return log_half_step(n / 2) - LOG_ROOT_2PI

    def moments() -> tuple[Any, ...]:
        variance = np.where(n > 2, n / (n - 2), np.where(n > 1, np.inf, np.nan))
        kurtosis = np.where(n > 4, 6 / (df - 4), np.where(n > 2, np.inf, np.nan))
        return np.where(n > 1, 0, np.inf), variance, np.where(n > 3, 0, np.nan), kurtosis

    return Law(
        lambda x: height() - (n + 1) / 2 * log1p_square(x / np.sqrt(n)),
        LINE,
        student_tails(df),
        moments,
        lambda: (n + 1) / 2 * rise(0, n / 2, 0.5) - height(),
    )


@family
def cauchy() -> Law:
    return Law(
        lambda x: -LOG_PI - log1p_square(x),
        LINE,
        CAUCHY,
        lambda: (np.nan,) * 4,
        lambda: math.log(4 * math.pi),
    )


@family
def laplace() -> Law:
    return Law(lambda x: -abs(x) - LOG_2, LINE, LAPLACE, lambda: (0, 2, 0, 3), lambda: LOG_2 + 1)


@family
def laplace_asymmetric(kappa: Any) -> Law:
    def logcdf(x: Any) -> Any:
        return np.where(x < 0, x / kappa + left, log1mexp(right - np.where(x < 0, 0, x) * kappa))

    def logsf(x: Any) -> Any:
        return np.where(x < 0, log1mexp(left + np.where(x < 0, x, 0) / kappa), right - x * kappa)

    def quantile(lower: Any, upper: Any) -> Any:
        return np.where(lower < left, (lower - left) * kappa, (right - upper) / kappa)

    left, right, k = -np.log1p(kappa**-2), -np.log1p(kappa**2), kappa
    return Law(
        lambda x: np.where(x < 0, x / k, -x * k) - np.log(k + 1 / k),
        LINE,
        from_logs(
            logcdf,
            logsf,
            lambda p: quantile(np.log(p), np.log1p(-p)),
            lambda p: quantile(np.log1p(-p), np.log(p)),
        ),
        lambda: from_cumulants(1 / k - k, k**-2 + k**2, 2 * (k**-3 - k**3), 6 * (k**-4 + k**4)),
        lambda: 1 + np.log(k + 1 / k),
    )


@family
def logistic() -> Law:
    return Law(
        lambda x: sc.log_expit(x) + sc.log_expit(-x),
        LINE,
        LOGISTIC,
        lambda: (0, math.pi**2 / 3, 0, 1.2),
        lambda: 2,
    )


@family
def hypsecant() -> Law:
    def log_density(x: Any) -> Any:
        return LOG_2 - LOG_PI - np.logaddexp(x, -x)

    tails = CAUCHY.of(lambda x: np.sinh(np.clip(x, -_SINH_END, _SINH_END)), np.arcsinh)
    log = tails.lower.log
    lower = tails.lower._replace(log=lambda x: log(x) + np.where(x < -_SINH_END, x + _SINH_END, 0))
    return Law(
        log_density,
        LINE,
        symmetric(lower._replace(mass=lambda x: np.exp(lower.log(x)))),
        lambda: (0, math.pi**2 / 4, 0, 2),
        lambda: math.log(2 * math.pi),
    )


@family
def gumbel_l() -> Law:
    return Law(
        lambda x: x - np.exp(x),
        LINE,
        GUMBEL,
        lambda: (-np.euler_gamma, math.pi**2 / 6, -_GUMBEL_SKEWNESS, 2.4),
        lambda: np.euler_gamma + 1,
    )


@family
def gumbel_r() -> Law:
    return mirrored(gumbel_l())


@family
def loggamma(c: Any) -> Law:
    return Law(
        lambda x: c * x - np.exp(x) - sc.gammaln(c),
        LINE,
        log_gamma_tails(c),
        lambda: from_cumulants(*(polygamma(n, c) for n in range(4))),
        lambda: sc.gammaln(c) - c * sc.psi(c) + c,
    )


@family
def gennorm(beta: Any) -> Law:
    def gamma_ratio(n: int) -> Any:
        return np.exp(sc.gammaln((n + 1) / beta) - sc.gammaln(1 / beta))

    def log_density(x: Any) -> Any:
        return -LOG_2 - sc.gammaln(1 + 1 / beta) - abs(x) ** beta

    def logcdf(x: Any) -> Any:
        # In the middle, the gamma function's infinite slope would meet the power's zero one.
        is_central = abs(x) ** beta < 1e-20
        outer = beyond.log(np.where(is_central, 1, abs(x)) ** beta) - LOG_2
        central = x * np.exp(-sc.gammaln(1 + 1 / beta)) * (1 - abs(x) ** beta / (1 + beta))
        return np.where(
            is_central,
            np.log1p(np.where(is_central, central, 0)) - LOG_2,
            np.where(x < 0, outer, np.log1p(-np.exp(outer))),
        )

    def ppf(p: Any) -> Any:
        tail = np.where(p == 0.5, 0.5, 2 * np.minimum(p, 1 - p))
        size = sc.gammainccinv(1 / beta, tail) ** (1 / beta)
        return np.where(p == 0.5, (p - 0.5) * np.exp(-log_density(0.0)), np.sign(p - 0.5) * size)

    beyond = gamma_tails(1 / beta).upper
    return Law(
        log_density,
        LINE,
        symmetric(Tail(lambda x: np.exp(logcdf(x)), logcdf, ppf)),
        lambda: (0, gamma_ratio(2), 0, gamma_ratio(4) / gamma_ratio(2) ** 2 - 3),
        lambda: 1 / beta - log_density(0.0),
    )


@family_if(lambda a, b: (b > 0) & (a == a))
def johnsonsu(a: Any, b: Any) -> Law:
    def raw(n: int) -> Any:
        terms = ((math.comb(n, k) * (-1) ** k, (n - 2 * k) / b) for k in range(n + 1))
        return sum(weight * np.exp(r * (r / 2 - a)) for weight, r in terms) / 2**n

    return Law(
        lambda x: log_normal(a + b * np.arcsinh(x)) + np.log(b) - log1p_square(x) / 2,
        LINE,
        NORMAL.of(lambda x: a + b * np.arcsinh(x), lambda z: np.sinh((z - a) / b)),
        lambda: from_raw(raw),
    )


@family_if(lambda kappa: kappa >= 0)
def vonmises(kappa: Any) -> Law:
    def log_density(x: Any) -> Any:
        return kappa * sc.cosm1(x) - np.log(2 * math.pi * sc.i0e(kappa))

    return Law(
        log_density,
        entropy=lambda: kappa * (1 - sc.i1e(kappa) / sc.i0e(kappa)) - log_density(0.0),
    )
