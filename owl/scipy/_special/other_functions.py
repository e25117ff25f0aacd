"""Special functions of logarithms and exponentials, and the hypergeometric ones."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._tracing.dispatch import Domain
from owl.scipy._special.bessel import spherical_jn
from owl.scipy._special.declaring import Rule, bounded, cases, declare, series

_COMPLEX = Domain.COMPLEX

# The series of exprel's slope, which is exact to rounding within 1/2 of 0.
_EXPREL_SLOPE = [(k + 1) / math.factorial(k + 2) for k in range(16)]


def _over(a: Any, b: Any) -> Any:
    """Divide, where 0 / 0 is 0: a function that is flat while a is 0 stays so at its end."""
    return a / np.where((a == 0) & (b == 0), 1, b)


def _log_ratio(a: Any, b: Any) -> Any:
    """Compute ``log(a / b)``, though the ratio may round to 1, or overflow."""
    return cases(
        abs(a - b) < b / 2,
        lambda a, b: np.log1p((a - b) / b),
        lambda a, b: np.log(a) - np.log(b),
        a,
        b,
        spare=1.0,
    )


def _if_defined(slope: Any, a: Any, b: Any) -> Any:
    """Make a divergence's slope NaN where the divergence is infinite for being undefined."""
    return slope * np.where((a < 0) | (b < 0), np.nan, 1)


def _kl_div_slope(a: Any, b: Any, y: Any) -> Any:
    close = abs(a - b) < b / 2
    slope = cases(close, lambda a, b: (b - a) / b, lambda a, b: 1 - _over(a, b), a, b, spare=1.0)
    return _if_defined(slope, a, b)


declare("logit", lambda x, y: 1 / (x * (1 - x)))
declare("xlog1py", lambda a, x, y: np.log1p(x), lambda a, x, y: _over(a, 1 + x))
declare("entr", lambda x, y: -1 - np.log(x))
declare(
    "rel_entr",
    lambda a, b, y: _log_ratio(a, b) + 1,
    lambda a, b, y: _if_defined(-_over(a, b), a, b),
)
declare("kl_div", lambda a, b, y: _log_ratio(a, b), _kl_div_slope)


def _exprel_slope(x: Any, y: Any) -> Any:
    def away(x: Any, y: Any) -> Any:
        left = x < 0
        return np.where(left, (np.exp(np.where(left, x, 0)) - y) / x, y * (1 - 1 / x) + 1 / x)

    return cases(abs(x) < 0.5, lambda x, y: series(_EXPREL_SLOPE, x), away, x, y, spare=0.5)


def _boxcox(name: str, log: Callable[[Any], Any], raised: Rule) -> None:
    """Declare ``(raised(x, power) - 1) / power``, where `log` gives the logarithm of the base."""

    def near(logarithm: Any, power: Any, y: Any) -> Any:
        return logarithm**2 * series(_EXPREL_SLOPE, power * logarithm)

    def away(logarithm: Any, power: Any, y: Any) -> Any:
        vanishes = power * logarithm == -np.inf  # at an end, the power outruns the logarithm
        logarithm = np.where(vanishes, 0, logarithm)
        return (logarithm * np.exp(power * logarithm) - y) / power

    def in_power(x: Any, power: Any, y: Any) -> Any:
        logarithm = log(x)
        return cases(abs(power * logarithm) < 0.5, near, away, logarithm, power, y, spare=0.5)

    declare(name, lambda x, power, y: raised(x, power - 1), in_power)


def _one_plus_raised(x: Any, power: Any) -> Any:
    small = abs(x) < 0.5  # where 1 + x would round
    return np.exp(power * np.log1p(np.where(small, x, 0))) * np.where(small, 1, 1 + x) ** power


def _exp_over(x: Any) -> Any:
    """Compute ``exp(x) / x``, which overflows later than its numerator."""
    root = np.exp(x / 2)
    return root / (x if np.iscomplexobj(x) else bounded(x)) * root


declare("exprel", _exprel_slope)
_boxcox("boxcox", np.log, np.power)
_boxcox("boxcox1p", np.log1p, _one_plus_raised)
declare("exp1", lambda x, y: _exp_over(-x), domain=_COMPLEX)
declare("expi", lambda x, y: _exp_over(x), domain=_COMPLEX)
declare("lambertw", lambda z, y: np.exp(-y) / (1 + y), domain=_COMPLEX)
declare("sici_0", lambda x, y: spherical_jn(0, x))
declare("sici_1", lambda x, y: np.cos(x) / x)


def _next_term(weight: Any, function: Rule, x: Any) -> Any:
    """Weigh a hypergeometric function. With no weight, avoid x, where it may diverge."""
    return weight * function(np.where(weight == 0, 0, x))


def _hyp1f1_slope(a: Any, b: Any, x: Any, y: Any) -> Any:
    lower = np.where(a == -1, 1, b + 1)  # the next term is then 1, but SciPy's has a pole in b
    return _next_term(_over(a, b), lambda x: _hyp1f1(a + 1, lower, x), x)


def _hyp2f1_slope(a: Any, b: Any, c: Any, x: Any, y: Any) -> Any:
    return _next_term(_over(a * b, c), lambda x: _hyp2f1(a + 1, b + 1, c + 1, x), x)


def _elliptic_slope(near: Rule, away: Rule) -> Rule:
    """Use a hypergeometric series next to 0, where the closed form is 0 / 0."""
    return lambda m, y: cases(abs(m) < 0.1, lambda m, y: near(m), away, m, y, spare=0.1)


_hyp1f1 = declare("hyp1f1", None, None, _hyp1f1_slope)
_hyp2f1 = declare("hyp2f1", None, None, None, _hyp2f1_slope)
_ellipk = declare(
    "ellipk",
    _elliptic_slope(
        lambda m: math.pi / 8 * _hyp2f1(1.5, 1.5, 2.0, m),
        lambda m, y: (_ellipe(m) / (1 - m) - np.where(m == 1, 0, y)) / (2 * m),
    ),
)
_ellipe: Rule = declare(
    "ellipe",
    _elliptic_slope(
        lambda m: -math.pi / 8 * _hyp2f1(0.5, 1.5, 2.0, m), lambda m, y: (y - _ellipk(m)) / (2 * m)
    ),
)
