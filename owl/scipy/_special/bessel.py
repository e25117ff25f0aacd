"""Bessel's functions, and Airy's."""

from functools import cache
from typing import Any

import numpy as np

from owl._tracing.dispatch import Domain
from owl.scipy._special.bessel_orders import i_in_order, k_in_order, oscillating_in_order
from owl.scipy._special.declaring import Rule, bounded, cases, declare, series

# Beyond this, that many terms of Debye's expansion are exact to rounding, whatever the order.
_FAR, _TERMS = 60.0, 10


def _family(name: str, lower: float, upper: float, in_order: Rule | None = None) -> Rule:
    """Declare a family whose slope in x weighs the neighbouring orders."""
    family: Rule = declare(
        name,
        in_order,
        lambda v, x, y: lower * family(v - 1, x) + upper * family(v + 1, x),
        domain=Domain.COMPLEX,
        orders=1,
    )
    return family


_jv: Rule = _family("jv", 0.5, -0.5, lambda v, x, y: oscillating_in_order(_jv, v, x))
_yv: Rule = _family("yv", 0.5, -0.5, lambda v, x, y: oscillating_in_order(_yv, v, x))
_iv: Rule = _family("iv", 0.5, 0.5, lambda v, x, y: i_in_order(_iv, v, x))
_kv = _family("kv", -0.5, -0.5, k_in_order)
_family("hankel1", 0.5, -0.5)
_family("hankel2", 0.5, -0.5)

# These are quicker than the families, and reach further. SciPy truncates a whole order.
declare("j0", lambda x: -_jv(1, x))
declare("j1", lambda x: (_jv(0, x) - _jv(2, x)) / 2)
declare("y0", lambda x: -_yv(1, x))
declare("y1", lambda x, y: _yv(0, x) - y / x)
_i0 = declare("i0", lambda x: _i1(x))
_i1: Rule = declare("i1", lambda x: _i0(x) / 2 + _iv(2, x) / 2)
_k0 = declare("k0", lambda x: -_k1(x))
_k1: Rule = declare("k1", lambda x, y: -_k0(x) - y / x)
declare("yn", None, lambda n, x, y: (_yv(np.trunc(n) - 1, x) - _yv(np.trunc(n) + 1, x)) / 2)
declare("kn", None, lambda n, x, y: -(_kv(np.trunc(n) - 1, x) + _kv(np.trunc(n) + 1, x)) / 2)


@cache
def _debye_polynomials() -> list[list[Any]]:
    """Expand ``g = x I'(x) / I(x)`` as the sum of ``g[k](q) r**(1 - k)``, and list g from k = 1.

    Here ``r = hypot(v, x)`` and ``q = (x / r)**2``. Bessel's equation says ``x g' + g**2 = r**2``,
    which gives each polynomial from those before it. For K, r is negative.
    """
    q = np.polynomial.Polynomial([0, 1])
    g = [q**0]
    for k in range(_TERMS):
        growth = (1 - k) * q * g[k] + 2 * q * (1 - q) * g[k].deriv()
        g.append(-sum((g[i] * g[k + 1 - i] for i in range(1, k + 1)), growth) / 2)
    return [polynomial.coef.tolist() for polynomial in g[1:]]


def _scaled_slope(sign: int, near: Rule, v: Any, x: Any, y: Any) -> Any:
    """Differentiate I (sign 1) or K (-1), scaled. Far out, the terms of `near` cancel."""

    def far(x: Any, y: Any) -> Any:
        size = bounded(abs(x))
        r = np.hypot(v, size)
        q = (size / r) ** 2
        rest = series([series(g, q) for g in _debye_polynomials()], sign / r)
        return y * (sign * v * (v / (r + size)) + rest) / x

    # An I of negative order has some K in it, which has died away by twice the order.
    return cases(abs(x) > np.maximum(_FAR, -2 * sign * v), far, near, x, y, spare=_FAR)


def _ive_slope(v: Any, x: Any, y: Any) -> Any:
    def near(x: Any, y: Any) -> Any:
        return (_ive(v - 1, x) + _ive(v + 1, x)) / 2 - np.sign(x) * y

    return _scaled_slope(1, near, v, x, y)


def _kve_slope(v: Any, x: Any, y: Any) -> Any:
    return _scaled_slope(-1, lambda x, y: y - _kve(v - 1, x) / 2 - _kve(v + 1, x) / 2, v, x, y)


_ive: Rule = declare("ive", lambda v, x, y: i_in_order(_ive, v, x), _ive_slope, orders=1)
_kve = declare("kve", k_in_order, _kve_slope, orders=1)
declare("i0e", lambda x, y: _scaled_slope(1, lambda x, y: _i1e(x) - np.sign(x) * y, 0.0, x, y))
_i1e: Rule = declare("i1e", lambda x, y: _ive_slope(1.0, x, y))
declare("k0e", lambda x, y: _scaled_slope(-1, lambda x, y: y - _k1e(x), 0.0, x, y))
_k1e: Rule = declare("k1e", lambda x, y: _kve_slope(1.0, x, y))


def _spherical(name: str, lower: int, upper: int) -> Rule:
    def slope(n: Any, x: Any, y: Any) -> Any:
        n = np.trunc(n)
        below = np.where(n == 0, 0, family(abs(n - 1), x))
        return lower * n / (2 * n + 1) * below + upper * (n + 1) / (2 * n + 1) * family(n + 1, x)

    family = declare(name, None, slope)
    return family


spherical_jn = _spherical("spherical_jn", 1, -1)
_spherical("spherical_yn", 1, -1)
_spherical("spherical_in", 1, 1)
_spherical("spherical_kn", -1, -1)

# Ai and Bi are each followed by their derivative.
_ai = declare("airy_0", lambda x: _ai_slope(x))
_ai_slope: Rule = declare("airy_1", lambda x: x * _ai(x))
_bi = declare("airy_2", lambda x: _bi_slope(x))
_bi_slope: Rule = declare("airy_3", lambda x: x * _bi(x))
