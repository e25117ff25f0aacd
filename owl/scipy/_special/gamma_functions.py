"""The gamma function and its ratios."""

import math
from typing import Any

import numpy as np

from owl._primitives.special import Borrowed
from owl._tracing.dispatch import Domain
from owl.scipy._special.declaring import (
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


def _sin_pi(x: Any) -> Any:
    """Compute ``sin(pi x)``, exactly 0 at whole numbers and accurate next to them."""
    whole = np.round(np.real(x))
    return (1 - 2 * (whole % 2)) * np.sin(math.pi * (x - whole))


def _cos_pi(x: Any) -> Any:
    whole = np.round(np.real(x))
    return (1 - 2 * (whole % 2)) * np.cos(math.pi * (x - whole))


def _digamma(x: Any) -> Any:
    """Compute psi. Reflect a negative x, as SciPy's own loses digits next to the poles."""
    if np.iscomplexobj(x) or not anywhere(is_left := x < 0):
        return psi(x)
    part = np.where(is_left, x - np.round(x), 0.25)
    poles = math.pi / np.tan(math.pi * np.where(part == 0, np.nan, part))
    return psi(np.where(is_left, 1 - x, x)) - np.where(is_left, poles, 0)


def _rgamma_slope(x: Any, y: Any) -> Any:
    def reflected(x: Any, y: Any) -> Any:
        return _gamma(1 - x) * (_cos_pi(x) - psi(1 - x) * _sin_pi(x) / math.pi)

    def direct(x: Any, y: Any) -> Any:
        return -y * psi(x if np.iscomplexobj(x) else bounded(x))

    return cases(np.real(x) < _REFLECTED, reflected, direct, x, y, spare=0.5)


_zeta: Rule = declare("zeta", None, lambda s, q, y: -s * _zeta(s + 1, q))
# Riemann's function, unlike zeta(s, 1), goes on below s = 1.
riemann_zeta = Borrowed("riemann_zeta", SCIPY["zeta"].slopes[0], domain=Domain.REAL)
_polygamma: Rule = declare("polygamma", None, lambda n, x: _polygamma(n + 1, x))
psi = declare("psi", lambda x: _polygamma(1, x), domain=_COMPLEX)
gammaln = declare("gammaln", _digamma)
_gamma = declare("gamma", lambda x, y: y * _digamma(x), domain=_COMPLEX)
declare("loggamma", lambda x, y: _digamma(x), domain=_COMPLEX)
declare("rgamma", _rgamma_slope, domain=_COMPLEX)
declare("gammasgn")

# polygamma(n, x + h) - polygamma(n, x), which is accurate however small h is beside x.
_RISE = Borrowed(
    "polygamma_rise",
    lambda: 0,
    as_slope(lambda n, x, h: rise(n + 1, x, h), 3),
    as_slope(lambda n, x, h: _polygamma(n + 1, x + h), 3),
    domain=Domain.REAL,
)
_RISE.passive = _RISE.flat_in = (0,)
rise: Rule = on_operands(_RISE)


def _ratio_slope(z: Any, m: Any, y: Any, ratio: Rule, product: Rule) -> Any:
    """Differentiate ``y = ratio(z, m) = c gamma(z + m) / gamma(z)`` in z. c depends on m alone.

    Where gamma(z) has poles the ratio has zeros, so there it is written with ``sin(pi z)``.
    ``product(z, m)`` is ``c gamma(z + m) gamma(1 - z)``.
    """

    def across_zero(z: Any, m: Any, y: Any) -> Any:
        return y * (psi(z + m) - psi(1 - z)) + product(z, m) * _cos_pi(z)

    def both_left(z: Any, m: Any, y: Any) -> Any:
        turn, below = _sin_pi(m), _sin_pi(z + m)
        below = np.where((turn == 0) & (below == 0), 1, below)  # a whole m cancels the poles
        return y * rise(0, 1 - z, -m) + ratio(1 - z - m, m) * math.pi * turn / below / below

    def left(z: Any, m: Any, y: Any) -> Any:
        return cases(z + m > 0.5, across_zero, both_left, z, m, y, spare=0.25)

    return cases(z < _REFLECTED, left, lambda z, m, y: y * rise(0, z, m), z, m, y, spare=0.25)


def _poch_slope(z: Any, m: Any, y: Any) -> Any:
    return _ratio_slope(z, m, y, poch, lambda z, m: _gamma(z + m) * _gamma(1 - z))


def _binom_slope(rest: Any, k: Any, y: Any) -> Any:
    """Differentiate ``y = binom(rest + k, k)`` in the rest. It is symmetric in the two."""
    return _ratio_slope(
        rest + 1, k, y, lambda z, k: _binom(z + k - 1, k), lambda z, k: _beta(z + k, 1 - z)
    )


poch = declare("poch", _poch_slope, lambda z, m, y: y * _digamma(z + m))
_binom = declare(
    "binom",
    lambda n, k, y: _binom_slope(n - k, k, y),
    lambda n, k, y: _binom_slope(k, n - k, y) - _binom_slope(n - k, k, y),
)
_beta = declare("beta", lambda a, b, y: -y * rise(0, a, b), lambda a, b, y: -y * rise(0, b, a))
declare("betaln", lambda a, b: -rise(0, a, b), lambda a, b: -rise(0, b, a))
