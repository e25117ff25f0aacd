"""The incomplete gamma and beta functions, their inverses, and distributions built on them.

A slope in a shape is found as a *drift*: how fast a quantile moves with that shape, in its
logarithm or its logit. That is of a moderate size even where the density underflows.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from owl.scipy._special.declaring import SCIPY, Rule, anywhere, bounded, cases, declare, on_operands
from owl.scipy._special.gamma_functions import gammaln, poch, psi, rise
from owl.scipy._special.tail_integrals import beta_drop, gamma_drop, integrals

# From this shape parameter on, the terms of a density's logarithm cancel too much.
_LARGE_SHAPE = 1e3
# With this many degrees of freedom, two terms in 1 / df lose fewer digits than an integral does.
_NEARLY_NORMAL = 1e5


def _own(name: str, *operands: Any) -> Any:
    return on_operands(SCIPY[name])(*operands)


def _gamma_density(a: Any, x: Any) -> Any:
    def by_logarithms(a: Any, x: Any) -> Any:
        small = x < 1  # a power has the right derivatives at 0, and a logarithm hasn't
        power = np.where(small, x, 1) ** (a - 1)
        return power * np.exp((a - 1) * np.log(np.where(small, 1, x)) - x - gammaln(a))

    def by_stirling(a: Any, x: Any) -> Any:
        excess = (x - a) / a
        correction = (1 - 1 / (30 * a * a)) / (12 * a)
        height = np.sqrt(a / (2 * math.pi))
        return np.exp(a * (np.log1p(excess) - excess) - correction) * height / x

    large, x = a > _LARGE_SHAPE, bounded(x)
    if not anywhere(large):
        return by_logarithms(a, x)
    return cases(large & (x > a / 100), by_stirling, by_logarithms, a, x, spare=1.0)


def _beta_density(a: Any, b: Any, x: Any, complement: Any) -> Any:
    """Divide gamma densities, as those are accurate for large shapes. `complement` is 1 - x."""
    total = a + b
    joint = _gamma_density(a, total * x) * _gamma_density(b, total * complement)
    return joint * (total / _gamma_density(total, total))


def _student_density(df: Any, t: Any) -> Any:
    df = np.minimum(df, 1e30)  # by then it is the normal density
    logarithm = cases(
        abs(t) > 1e15 * np.sqrt(df),
        lambda t: 2 * np.log(bounded(abs(t))) - np.log(df),
        lambda t: np.log1p(t * t / df),
        t,
        spare=1.0,
    )
    return poch(df / 2, 0.5) / np.sqrt(math.pi * df) * np.exp(-(df + 1) / 2 * logarithm)


def _off_zero(x: Any) -> Any:
    """Move 0 to where it has a logarithm. A power of x then decides the product."""
    return np.where(x == 0, 1e-300, x)


def _log_of(x: Any, complement: Any) -> Any:
    is_small = x < 0.5
    return np.log(np.where(is_small, _off_zero(x), 1)) + np.log1p(
        -np.where(is_small, 0, complement)
    )


def _gamma_drift(a: Any, x: Any) -> Any:
    """Integrate the smaller tail.

    The lower one is that of the shape a + 1, plus one term. So it falls quickly however small a is.
    """
    x = bounded(x)
    is_lower = x < a + 1
    shape, direction = np.where(is_lower, a + 1, a), np.where(is_lower, -1.0, 1.0)
    tail, slope = integrals(gamma_drop(shape, x, direction), abs(x - shape), x)
    score = np.log(_off_zero(x)) - psi(shape)
    slope = slope + score * tail
    return np.where(is_lower, -(score + x * slope) / a, slope)


def _beta_drift(a: Any, b: Any, x: Any, complement: Any) -> Any:
    """Like `_gamma_drift`, in a. The upper tail is the lower one of the mirrored distribution."""
    is_lower = x * (b + 1) < complement * (a + 1)
    a, b = np.where(is_lower, a, b), np.where(is_lower, b, a)
    near, far = np.where(is_lower, x, complement), np.where(is_lower, complement, x)
    drop = beta_drop(a + 1, b, near, far, is_lower)
    tail, slope = integrals(drop, (a + 1) * far - b * near, (a + b + 1) * near * far)
    start, step = np.where(is_lower, a + 1, b), np.where(is_lower, b - 1, a)
    score = _log_of(x, complement) + rise(0, start, step)
    slope = score + near * (tail + (a + b) * (slope + score * tail))
    return np.where(is_lower, -slope, slope) / a


def _student_drift(df: Any, t: Any) -> Any:
    """Find the slope of a quantile in df. Next to the normal limit, use Fisher's expansion."""

    def nearly_normal(df: Any, t: Any) -> Any:
        square = t * t
        return t * (square * (square - 1) / (3 * df) - square - 1) / (4 * df) / df

    def by_beta(df: Any, t: Any) -> Any:
        # Dividing by the larger of t**2 and df keeps either from overflowing.
        is_far = abs(t) > np.sqrt(df)
        outer = np.where(is_far, abs(t), 1)
        first, second = df / outer / outer, np.where(is_far, 1, t) ** 2
        drift = _beta_drift(df / 2, 0.5, first / (first + second), second / (first + second))
        # The drift holds the logarithm of the first, which may have underflowed.
        lost = np.where(
            first < 1e-300, np.log(df) - 2 * np.log(outer) - np.log(_off_zero(first)), 0
        )
        return t * ((1 + lost) / df - drift / 2) / 2

    t = np.where(np.isinf(t), 0, t)
    return cases(df > _NEARLY_NORMAL * (1 + t * t), nearly_normal, by_beta, df, t, spare=1.0)


def _gamma_in_shape(a: Any, x: Any) -> Any:
    return -a * _gamma_density(a + 1, x) * _gamma_drift(a, x)


def _beta_in_shape(a: Any, b: Any, x: Any, complement: Any) -> Any:
    weight = a / (a + b) * b / (a + b + 1) * _beta_density(a + 1, b + 1, x, complement)
    return -weight * _beta_drift(a, b, x, complement)


def _gamma_functions(name: str, inverse: str, sign: int) -> None:
    declare(
        name,
        lambda a, x, y: sign * _gamma_in_shape(a, x),
        lambda a, x, y: sign * _gamma_density(a, x),
        orders=1,
    )
    declare(
        inverse,
        lambda a, p, y: np.where(y == np.inf, 0, y) * _gamma_drift(a, y),
        lambda a, p, y: sign / _gamma_density(a, y),
        orders=1,
    )


def _beta_functions(name: str, inverse: str, sign: int) -> None:
    def complement(a: Any, b: Any, p: Any, y: Any) -> Any:
        # Next to 1, y has rounded away the digits of 1 - y, which the mirrored inverse still has.
        mirrored = partial(_own, "betainccinv" if sign > 0 else "betaincinv")
        return cases(y > 0.999, lambda p, y: mirrored(b, a, p), lambda p, y: 1 - y, p, y, spare=0.5)

    def moved(a: Any, b: Any, x: Any, complement: Any) -> Any:
        return x * complement * _beta_drift(a, b, x, complement)

    declare(
        name,
        lambda a, b, x, y: sign * _beta_in_shape(a, b, x, 1 - x),
        lambda a, b, x, y: -sign * _beta_in_shape(b, a, 1 - x, x),
        lambda a, b, x, y: sign * _beta_density(a, b, x, 1 - x),
        orders=2,
    )
    declare(
        inverse,
        lambda a, b, p, y: moved(a, b, y, complement(a, b, p, y)),
        lambda a, b, p, y: -moved(b, a, complement(a, b, p, y), y),
        lambda a, b, p, y: sign / _beta_density(a, b, y, complement(a, b, p, y)),
        orders=2,
    )


def _chi_square_function(name: str, sign: int) -> None:
    declare(
        name,
        lambda df, x, y: sign / 2 * _gamma_in_shape(df / 2, x / 2),
        lambda df, x, y: sign / 2 * _gamma_density(df / 2, x / 2),
        orders=1,
    )


_gamma_functions("gammainc", "gammaincinv", 1)
_gamma_functions("gammaincc", "gammainccinv", -1)
_beta_functions("betainc", "betaincinv", 1)
_beta_functions("betaincc", "betainccinv", -1)
_chi_square_function("chdtr", 1)
_chi_square_function("chdtrc", -1)
declare("pdtr", lambda k, m: 0.0, lambda k, m, y: -_gamma_density(np.floor(k) + 1, m))
declare("pdtrc", lambda k, m: 0.0, lambda k, m, y: _gamma_density(np.floor(k) + 1, m))
declare(
    "stdtr",
    lambda df, t, y: -_student_density(df, t) * _student_drift(df, t),
    lambda df, t, y: _student_density(df, t),
    orders=1,
)
declare(
    "stdtrit",
    lambda df, p, y: _student_drift(df, y),
    lambda df, p, y: 1 / _student_density(df, y),
    orders=1,
)


def _fdtr(first: Any, second: Any, x: Any, sign: int) -> Any:
    """Take the beta function from whichever end is the nearer, as that keeps the digits."""
    x = np.where(x < 0, np.nan, first / second * x)
    direct, mirrored = ("betainc", "betaincc")[::sign]
    return cases(
        x < 1,
        lambda x: _own(direct, first / 2, second / 2, x / (1 + x)),
        lambda x: _own(mirrored, second / 2, first / 2, 1 / (1 + x)),
        x,
        spare=1.0,
    )


def _fdtri(first: Any, second: Any, p: Any) -> Any:
    a, b = first / 2, second / 2
    return b / a * _own("betaincinv", a, b, p) / _own("betainccinv", b, a, p)


# Those that need no primitive of their own.
COMPOSED: dict[str, Rule] = {
    "chdtri": lambda df, p: 2 * _own("gammainccinv", df / 2, p),
    "fdtr": lambda first, second, x: _fdtr(first, second, x, 1),
    "fdtrc": lambda first, second, x: _fdtr(first, second, x, -1),
    "fdtri": _fdtri,
    "gdtr": lambda rate, a, x: _own("gammainc", a, rate * x),
    "gdtrc": lambda rate, a, x: _own("gammaincc", a, rate * x),
}
