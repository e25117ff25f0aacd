"""The two tails of a distribution, their logarithms and their inverses.

Most distributions are a monotone function of one of the few here, and inherit its accuracy.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special as sc

from owl.numpy._covering.table import constant
from owl.scipy._special.declaring import anywhere, cases
from owl.scipy._special.tail_integrals import FAR_TAIL, beta_drop, far_integral, gamma_drop

Function = Callable[[Any], Any]
# The logarithm of a tiny tail, at the points where a mask holds. Elsewhere it is merely finite.
Far = Callable[[Any, Any], Any]

# Below the exponential of this, a gamma variable's lower tail is a plain power.
_LOG_TINY = -50.0


class Tail(NamedTuple):
    """The probability on one side of a point, its logarithm, and the point for a probability."""

    mass: Function
    log: Function
    inverse: Function | None = None


class Tails(NamedTuple):
    """SciPy's ``cdf``, ``logcdf`` and ``ppf``, and its ``sf``, ``logsf`` and ``isf``."""

    lower: Tail
    upper: Tail

    def of(self, forward: Function, inverse: Function | None = None) -> "Tails":
        """Describe x, given that the increasing function ``forward(x)`` has these tails."""

        def composed(tail: Tail) -> Tail:
            back = tail.inverse
            return Tail(
                lambda x: tail.mass(forward(x)),
                lambda x: tail.log(forward(x)),
                (lambda p: inverse(back(p))) if inverse and back else None,
            )

        return Tails(*map(composed, self))

    def of_falling(self, forward: Function, inverse: Function | None = None) -> "Tails":
        """Like `of`, for a decreasing function."""
        return Tails(self.upper, self.lower).of(forward, inverse)


def symmetric(lower: Tail) -> Tails:
    """Complete a distribution that is symmetric about 0."""
    return Tails(lower, Tails(lower, lower).of(np.negative, np.negative).upper)


def log1mexp(x: Any) -> Any:
    """Compute ``log(1 - exp(x))``."""
    return cases(
        x < -1, lambda x: np.log1p(-np.exp(x)), lambda x: np.log(-np.expm1(x)), x, spare=-1.0
    )


def _log_mass(mass: Function, other: Function, far: Far | None, x: Any) -> Any:
    """Take a tail's logarithm. Next to 1 use the `other` tail, and next to underflow use `far`."""
    p = mass(x)
    fixed = constant(p)
    # The tails have opposite slopes, so one costly derivative serves for both.
    rest = constant(other(constant(x))) + (fixed - p)
    is_large, is_far = fixed > 0.5, fixed < (FAR_TAIL if far else 0)
    near = np.where(
        is_large, np.log1p(-np.where(is_large, rest, 0)), np.log(np.where(is_far, 1, p))
    )
    return np.where(is_far, far(x, is_far), near) if far and anywhere(is_far) else near


def from_masses(
    cdf: Function,
    sf: Function,
    ppf: Function | None = None,
    isf: Function | None = None,
    *,
    far: tuple[Far | None, Far | None] = (None, None),
) -> Tails:
    """Derive the logarithms. `far` serves the lower tail and the upper one."""
    return Tails(
        Tail(cdf, lambda x: _log_mass(cdf, sf, far[0], x), ppf),
        Tail(sf, lambda x: _log_mass(sf, cdf, far[1], x), isf),
    )


def from_logs(
    logcdf: Function, logsf: Function, ppf: Function | None = None, isf: Function | None = None
) -> Tails:
    """Start from logarithms, each of which need be accurate only where its tail is small."""

    def tail(own: Function, other: Function, inverse: Function | None) -> Tail:
        def log(x: Any) -> Any:
            y = own(x)
            is_large = y > -0.1
            if not anywhere(is_large):
                return y
            return np.where(is_large, log1mexp(np.where(is_large, other(x), -1)), y)

        return Tail(lambda x: np.exp(log(x)), log, inverse)

    return Tails(tail(logcdf, logsf, ppf), tail(logsf, logcdf, isf))


def _log_gumbel(x: Any) -> Any:
    return cases(
        x < -20, lambda x: x - np.exp(x) / 2, lambda x: log1mexp(-_tame_exp(x)), x, spare=-20.0
    )


def _tame_exp(x: Any) -> Any:
    """Stop short of an overflow, for use where exp(-result) is 0 by then."""
    return np.exp(np.minimum(x, 50))


def _laplace_log(x: Any) -> Any:
    left, right = lambda x: x - math.log(2), lambda x: np.log1p(-np.exp(-x) / 2)
    return cases(x < 0, left, right, x, spare=0.0)


def _laplace_ppf(p: Any) -> Any:
    return cases(p < 0.5, lambda p: np.log(2 * p), lambda p: -np.log(2 - 2 * p), p, spare=0.5)


def _cauchy_cdf(x: Any) -> Any:
    return np.arctan2(1, -x) / math.pi


def _far_cauchy(x: Any, mask: Any) -> Any:
    return -np.log(np.where(mask, -x, 1)) - math.log(math.pi)


def _cauchy_ppf(p: Any) -> Any:
    def outer(p: Any) -> Any:
        return -1 / np.tan(math.pi * (p - np.round(p)))

    return cases(abs(p - 0.5) < 0.25, lambda p: np.tan(math.pi * (p - 0.5)), outer, p, spare=0.25)


NORMAL = symmetric(Tail(sc.ndtr, sc.log_ndtr, sc.ndtri))
LOGISTIC = symmetric(Tail(sc.expit, sc.log_expit, sc.logit))
LAPLACE = symmetric(Tail(lambda x: np.exp(_laplace_log(x)), _laplace_log, _laplace_ppf))
CAUCHY = symmetric(
    from_masses(_cauchy_cdf, lambda x: _cauchy_cdf(-x), _cauchy_ppf, far=(_far_cauchy, None)).lower
)
UNIFORM = Tails(
    Tail(np.positive, np.log, np.positive),
    Tail(lambda x: 1 - x, lambda x: np.log1p(-x), lambda p: 1 - p),
)
EXPONENTIAL = Tails(
    Tail(lambda x: -np.expm1(-x), lambda x: log1mexp(-x), lambda p: -np.log1p(-p)),
    Tail(lambda x: np.exp(-x), np.negative, lambda p: -np.log(p)),
)
# The logarithm of an exponential variable.
GUMBEL = Tails(
    Tail(lambda x: -np.expm1(-_tame_exp(x)), _log_gumbel, lambda p: np.log(-np.log1p(-p))),
    Tail(lambda x: np.exp(-_tame_exp(x)), lambda x: -np.exp(x), lambda p: np.log(-np.log(p))),
)


def _far_gamma(a: Any, x: Any, direction: int, mask: Any) -> Any:
    a, x = np.where(mask, a, 100), np.where(mask, x, 100 + 50 * direction)
    tail = far_integral(gamma_drop(a, x, direction), direction * (x - a))
    return a * np.log(x) - x - sc.gammaln(a) + np.log(tail)


def gamma_tails(a: Any) -> Tails:
    """Make those of the gamma distribution."""
    return from_masses(
        lambda x: sc.gammainc(a, x),
        lambda x: sc.gammaincc(a, x),
        lambda p: sc.gammaincinv(a, p),
        lambda p: sc.gammainccinv(a, p),
        far=(lambda x, mask: _far_gamma(a, x, -1, mask), lambda x, mask: _far_gamma(a, x, 1, mask)),
    )


def log_gamma_tails(a: Any) -> Tails:
    """Make those of a gamma variable's logarithm. A small shape has mass where exp underflows."""
    lower, upper = gamma_tails(a)

    def log_tail(tail: Tail, from_lower: Function, x: Any) -> Any:
        def power(x: Any) -> Any:
            return from_lower(a * x - sc.gammaln(a + 1))

        return cases(x < _LOG_TINY, power, lambda x: tail.log(np.exp(x)), x, spare=_LOG_TINY)

    def quantile(inverse: Any, p: Any, log_lower: Any) -> Any:
        far = (log_lower + sc.gammaln(a + 1)) / a
        is_far = far < _LOG_TINY
        return np.where(
            is_far, far, np.log(inverse(np.where(is_far, 1, a), np.where(is_far, 0.5, p)))
        )

    return from_logs(
        lambda x: log_tail(lower, np.positive, x),
        lambda x: log_tail(upper, log1mexp, x),
        lambda p: quantile(sc.gammaincinv, p, np.log(p)),
        lambda p: quantile(sc.gammainccinv, p, np.log1p(-p)),
    )


def _far_beta(a: Any, b: Any, logit: Any, mask: Any) -> Any:
    a, b, logit = np.where(mask, a, 100), np.where(mask, b, 1), np.where(mask, logit, 0)
    x, complement = sc.expit(logit), sc.expit(-logit)
    tail = far_integral(beta_drop(a, b, x, complement), a * complement - b * x)
    return a * sc.log_expit(logit) + b * sc.log_expit(-logit) - sc.betaln(a, b) + np.log(tail)


def _far_betas(a: Any, b: Any, logit: Function) -> tuple[Far, Far]:
    return (
        lambda x, mask: _far_beta(a, b, logit(x), mask),
        lambda x, mask: _far_beta(b, a, -logit(x), mask),
    )


def beta_tails(a: Any, b: Any) -> Tails:
    """Make those of the beta distribution."""
    return from_masses(
        lambda x: sc.betainc(a, b, x),
        lambda x: sc.betaincc(a, b, x),
        lambda p: sc.betaincinv(a, b, p),
        lambda p: sc.betainccinv(a, b, p),
        far=_far_betas(a, b, sc.logit),
    )


def odds_tails(a: Any, b: Any) -> Tails:
    """Make those of ``x / (1 - x)``, for an x of the beta distribution."""

    def mass(odds: Any, sign: int) -> Any:
        is_small = odds < 1
        first, second = np.where(is_small, a, b), np.where(is_small, b, a)
        x = np.where(is_small, odds, 1) / (1 + odds)
        is_direct = is_small if sign > 0 else ~is_small
        p = sc.betainc(first, second, x)
        rest = sc.betaincc(*map(constant, (first, second, x))) + (constant(p) - p)
        return np.where(is_direct, p, rest)

    return from_masses(
        lambda odds: mass(odds, 1),
        lambda odds: mass(odds, -1),
        lambda p: sc.betaincinv(a, b, p) / sc.betainccinv(b, a, p),
        lambda p: sc.betainccinv(a, b, p) / sc.betaincinv(b, a, p),
        far=_far_betas(a, b, np.log),
    )


def student_tails(df: Any) -> Tails:
    """Make those of Student's t distribution."""

    def far(t: Any, mask: Any) -> Any:
        finite = np.minimum(df, 1e30)
        logit = np.log(finite) - 2 * np.log(np.maximum(-t, 1))
        return _far_beta(finite / 2, 0.5, logit, mask) - math.log(2)

    cdf, sf = lambda t: sc.stdtr(df, t), lambda t: sc.stdtr(df, -t)
    return symmetric(from_masses(cdf, sf, lambda p: sc.stdtrit(df, p), far=(far, None)).lower)
