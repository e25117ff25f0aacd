"""The gamma function, its ratios, and the distributions that are built on it."""

import math
from typing import Any

import numpy as np

from owl._primitives.special import Borrowed
from owl._tracing.dispatch import Domain
from owl.scipy._declaring import (
    SCIPY,
    Rule,
    anywhere,
    as_slope,
    bounded,
    cases,
    declare,
    on_operands,
)

_COMPLEX = Domain.COMPLEX

# Left of this, 1 / gamma has zeros, which the formulas for it and its slope reflect away.
_REFLECTED = 0.25
# From this shape parameter on, the terms of a density's logarithm cancel too much.
_LARGE_SHAPE = 1e3


def _sin_pi(x: Any) -> Any:
    """Compute ``sin(pi x)``, exactly 0 at whole numbers and accurate next to them."""
    whole = np.round(np.real(x))
    return (1 - 2 * (whole % 2)) * np.sin(math.pi * (x - whole))


def _cos_pi(x: Any) -> Any:
    whole = np.round(np.real(x))
    return (1 - 2 * (whole % 2)) * np.cos(math.pi * (x - whole))


def _digamma(x: Any) -> Any:
    """Compute psi. For a real x, polygamma's kernel is the more accurate next to the poles."""
    return _psi(x) if np.iscomplexobj(x) else _polygamma(0, x)


def _rgamma_slope(x: Any, y: Any) -> Any:
    def reflected(x: Any, y: Any) -> Any:
        return _gamma(1 - x) * (_cos_pi(x) - _psi(1 - x) * _sin_pi(x) / math.pi)

    def direct(x: Any, y: Any) -> Any:
        return -y * _psi(x if np.iscomplexobj(x) else bounded(x))

    return cases(np.real(x) < _REFLECTED, reflected, direct, x, y, spare=0.5)


_zeta: Rule = declare("zeta", None, lambda s, q, y: -s * _zeta(s + 1, q))
# Riemann's function, unlike zeta(s, 1), goes on below s = 1.
riemann_zeta = Borrowed("riemann_zeta", SCIPY["zeta"].slopes[0], domain=Domain.REAL)
_polygamma: Rule = declare("polygamma", None, lambda n, x: _polygamma(n + 1, x))
_psi = declare("psi", lambda x: _polygamma(1, x), domain=_COMPLEX)
_gammaln = declare("gammaln", _digamma)
_gamma = declare("gamma", lambda x, y: y * _digamma(x), domain=_COMPLEX)
declare("loggamma", lambda x, y: _digamma(x), domain=_COMPLEX)
declare("rgamma", _rgamma_slope, domain=_COMPLEX)
declare("gammasgn")

# polygamma(n, x + h) - polygamma(n, x), which is accurate however small h is beside x.
_RISE = Borrowed(
    "polygamma_rise",
    lambda: 0,
    as_slope(lambda n, x, h: _rise(n + 1, x, h), 3),
    as_slope(lambda n, x, h: _polygamma(n + 1, x + h), 3),
    domain=Domain.REAL,
)
_RISE.passive = _RISE.flat_in = (0,)
_rise: Rule = on_operands(_RISE)


def _ratio_slope(z: Any, m: Any, y: Any, ratio: Rule, product: Rule) -> Any:
    """Differentiate ``y = ratio(z, m) = c gamma(z + m) / gamma(z)`` in z. c depends on m alone.

    Where gamma(z) has poles the ratio has zeros, so there it is written with ``sin(pi z)``.
    ``product(z, m)`` is ``c gamma(z + m) gamma(1 - z)``.
    """

    def across_zero(z: Any, m: Any, y: Any) -> Any:
        return y * (_psi(z + m) - _psi(1 - z)) + product(z, m) * _cos_pi(z)

    def both_left(z: Any, m: Any, y: Any) -> Any:
        turn, below = _sin_pi(m), _sin_pi(z + m)
        below = np.where((turn == 0) & (below == 0), 1, below)  # a whole m cancels the poles
        return y * _rise(0, 1 - z, -m) + ratio(1 - z - m, m) * math.pi * turn / below / below

    def left(z: Any, m: Any, y: Any) -> Any:
        return cases(z + m > 0.5, across_zero, both_left, z, m, y, spare=0.25)

    return cases(z < _REFLECTED, left, lambda z, m, y: y * _rise(0, z, m), z, m, y, spare=0.25)


def _poch_slope(z: Any, m: Any, y: Any) -> Any:
    return _ratio_slope(z, m, y, _poch, lambda z, m: _gamma(z + m) * _gamma(1 - z))


def _binom_slope(rest: Any, k: Any, y: Any) -> Any:
    """Differentiate ``y = binom(rest + k, k)`` in the rest. It is symmetric in the two."""
    return _ratio_slope(
        rest + 1, k, y, lambda z, k: _binom(z + k - 1, k), lambda z, k: _beta(z + k, 1 - z)
    )


_poch = declare("poch", _poch_slope, lambda z, m, y: y * _digamma(z + m))
_binom = declare(
    "binom",
    lambda n, k, y: _binom_slope(n - k, k, y),
    lambda n, k, y: _binom_slope(k, n - k, y) - _binom_slope(n - k, k, y),
)
_beta = declare("beta", lambda a, b, y: -y * _rise(0, a, b), lambda a, b, y: -y * _rise(0, b, a))
declare("betaln", lambda a, b: -_rise(0, a, b), lambda a, b: -_rise(0, b, a))


def _gamma_density(a: Any, x: Any) -> Any:
    def by_logarithms(a: Any, x: Any) -> Any:
        small = x < 1  # a power has the right derivatives at 0, and a logarithm hasn't
        power = np.where(small, x, 1) ** (a - 1)
        return power * np.exp((a - 1) * np.log(np.where(small, 1, x)) - x - _gammaln(a))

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


def _betaincinv_slope(a: Any, b: Any, p: Any, y: Any) -> Any:
    # Next to 1, y has rounded away the digits of 1 - y, which the mirrored inverse still has.
    mirrored = (y > 0.999) & (p > 1e-6)
    complement = cases(
        mirrored, lambda p, y: _betaincinv(b, a, 1 - p), lambda p, y: 1 - y, p, y, spare=0.5
    )
    return 1 / _beta_density(a, b, y, complement)


def _student_density(df: Any, t: Any) -> Any:
    df = np.minimum(df, 1e30)  # by then it is the normal density
    logarithm = cases(
        abs(t) > 1e15 * np.sqrt(df),
        lambda t: 2 * np.log(bounded(abs(t))) - np.log(df),
        lambda t: np.log1p(t * t / df),
        t,
        spare=1.0,
    )
    return _poch(df / 2, 0.5) / np.sqrt(math.pi * df) * np.exp(-(df + 1) / 2 * logarithm)


def _chi_square_density(df: Any, x: Any) -> Any:
    return _gamma_density(df / 2, x / 2) / 2


declare("gammainc", None, lambda a, x, y: _gamma_density(a, x))
declare("gammaincc", None, lambda a, x, y: -_gamma_density(a, x))
declare("gammaincinv", None, lambda a, p, y: 1 / _gamma_density(a, y))
declare("gammainccinv", None, lambda a, p, y: -1 / _gamma_density(a, y))
declare("chdtr", None, lambda df, x, y: _chi_square_density(df, x))
declare("chdtrc", None, lambda df, x, y: -_chi_square_density(df, x))
declare("pdtr", lambda k, m: 0.0, lambda k, m, y: -_gamma_density(np.floor(k) + 1, m))
declare("pdtrc", lambda k, m: 0.0, lambda k, m, y: _gamma_density(np.floor(k) + 1, m))
declare("betainc", None, None, lambda a, b, x, y: _beta_density(a, b, x, 1 - x))
declare("betaincc", None, None, lambda a, b, x, y: -_beta_density(a, b, x, 1 - x))
_betaincinv = declare("betaincinv", None, None, _betaincinv_slope)
declare("stdtr", None, lambda df, t, y: _student_density(df, t))
declare("stdtrit", None, lambda df, p, y: 1 / _student_density(df, y))
