"""The error function and its relatives."""

import math
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives.slopes import Slope
from owl._tracing.dispatch import Domain
from owl._tracing.values import Value
from owl.scipy._special.declaring import anywhere, bounded, cases, declare, series

_COMPLEX = Domain.COMPLEX
_ROOT_2, _ROOT_PI, _ROOT_2PI = math.sqrt(2), math.sqrt(math.pi), math.sqrt(2 * math.pi)

# Beyond this, the asymptotic series of erfcx is exact to rounding with these coefficients:
# sqrt(pi) x erfcx(x) = 1 + u + 3 u**2 + 15 u**3 + ..., for u = -1 / (2 x**2).
_FAR = 10.0
_ODD_FACTORIALS = [float(math.prod(range(1, 2 * k + 2, 2))) for k in range(14)]


def _gaussian(x: Value, rate: float, height: float) -> Value:
    return ew.mul(ew.exp(ew.mul(ew.sqr(x), rate)), height)


# Networks use these, so their slopes are primitives that fuse into one pass.
_erf = declare("erf", Slope(lambda x: _gaussian(x, -1, 2 / _ROOT_PI)), domain=_COMPLEX)
declare("erfc", Slope(lambda x: _gaussian(x, -1, -2 / _ROOT_PI)), domain=_COMPLEX)
declare("erfi", Slope(lambda x: _gaussian(x, 1, 2 / _ROOT_PI)), domain=_COMPLEX)
declare("ndtr", Slope(lambda x: _gaussian(x, -0.5, 1 / _ROOT_2PI)), domain=_COMPLEX)
declare("erfinv", Slope(lambda y: _gaussian(y, 1, _ROOT_PI / 2)))
declare("erfcinv", Slope(lambda y: _gaussian(y, 1, -_ROOT_PI / 2)))
declare("ndtri", Slope(lambda y: _gaussian(y, 0.5, _ROOT_2PI)))


def _tail(x: Any, sign: int) -> Any:
    """Sum the asymptotic series, but for its leading 1, at ``u = sign / (2 x**2)``."""
    u = (1 / x) ** 2 * (sign / 2)
    return u * series(_ODD_FACTORIALS, u)


def _side(z: Any) -> Any:
    """Tell which side of the real axis z is on, as the Gaussian that the series omits sees it."""
    return np.where(abs(np.imag(z)) < 1e-3, 0, np.sign(np.imag(z)))


def _gaussian_slope(z: Any, weight: Any) -> Any:
    z = np.where(weight == 0, 0, z)  # where it has no weight, it may overflow
    return -2 * weight * z * np.exp(-z * z)


def _wofz_slope(z: Any, y: Any) -> Any:
    def far(z: Any, y: Any) -> Any:
        return -2j / _ROOT_PI * _tail(z, 1) + _gaussian_slope(z, 1 - _side(z))

    return cases(abs(z) > _FAR, far, lambda z, y: 2j / _ROOT_PI - 2 * z * y, z, y, spare=_FAR)


def _erfcx_slope(x: Any, y: Any) -> Any:
    if np.iscomplexobj(x):
        return 1j * _wofz_slope(1j * x, y)
    return cases(
        x > _FAR,
        lambda x, y: 2 / _ROOT_PI * _tail(x, -1),
        lambda x, y: 2 * x * y - 2 / _ROOT_PI,
        x,
        y,
        spare=_FAR,
    )


def _dawsn_slope(x: Any, y: Any) -> Any:
    def far(x: Any, y: Any) -> Any:
        if np.iscomplexobj(x):
            return 0.5j * _ROOT_PI * _gaussian_slope(x, _side(x)) - _tail(x, 1)
        return -_tail(x, 1)

    return cases(abs(x) > _FAR, far, lambda x, y: 1 - 2 * x * y, x, y, spare=_FAR)


def _log_ndtr_slope(x: Any, y: Any) -> Any:
    """Divide the density by the tail. Far left both underflow, but their ratio is near -x."""

    def far(x: Any, y: Any) -> Any:
        u = -((1 / x) ** 2)
        rest = series(_ODD_FACTORIALS, u)
        return -x - rest / (1 + u * rest) / x

    def near(x: Any, y: Any) -> Any:
        return np.exp(-(bounded(x) ** 2) / 2 - y) / _ROOT_2PI

    return cases(x < -_ROOT_2 * _FAR, far, near, x, y, spare=(-_ROOT_2 * _FAR, 0.0))


def voigt_profile(x: Any, sigma: Any, gamma: Any) -> Any:
    """Far out, and with no Gaussian width, use the series in sigma about Lorentz's profile."""

    def near(x: Any, sigma: Any, gamma: Any) -> Any:
        return np.real(_wofz((x + 1j * gamma) / (_ROOT_2 * sigma))) / (_ROOT_2PI * sigma)

    def far(x: Any, sigma: Any, gamma: Any) -> Any:
        inverse = 1 / (x + 1j * gamma)
        lorentzian = -np.imag(inverse * series([1.0, *_ODD_FACTORIALS], (sigma * inverse) ** 2))
        # Only this close to the real axis does the Gaussian itself show.
        shows = (abs(gamma) < 1e-3 * sigma) & (abs(x) < 40 * sigma)
        if not anywhere(shows):
            return lorentzian / math.pi
        z, width = np.where(shows, x + 1j * gamma, 0), np.where(shows, sigma, 1)
        gaussian = np.real(np.exp(-((z / width) ** 2) / 2)) / (_ROOT_2PI * width)
        return lorentzian / math.pi + np.where(shows, gaussian, 0)

    is_flat = (gamma == np.inf) & (sigma > 0) & (sigma < np.inf)
    gamma = np.where(is_flat, 1, np.where(np.isinf(gamma), np.nan, gamma))
    is_spike = (x == 0) & (sigma == 0) & (gamma == 0)
    is_far = (np.hypot(x, gamma) > _ROOT_2 * _FAR * sigma) & (sigma >= 0) & (gamma * sigma >= 0)
    profile = cases(is_far, far, near, x, np.where(is_spike, 1, sigma), gamma, spare=1.0)
    return profile * np.where(is_spike, np.inf, np.where(is_flat, 0, 1))


def _fresnel_phase(x: Any) -> Any:
    """Compute ``pi x**2 / 2``, less whole turns, which would take its digits with them."""
    whole = np.round(x)
    rest = x - whole
    return (whole % 2 + np.fmod(2 * whole * rest, 4) + rest**2) * (math.pi / 2)


_wofz = declare("wofz", _wofz_slope, domain=_COMPLEX)
declare("erfcx", _erfcx_slope, domain=_COMPLEX)
declare("dawsn", _dawsn_slope, domain=_COMPLEX)
declare("log_ndtr", _log_ndtr_slope)
declare("ndtri_exp", lambda x, y: 1 / _log_ndtr_slope(y, x))
declare(
    "owens_t",
    lambda h, a: -np.exp(-h * h / 2) * _erf(a * h / _ROOT_2) / (2 * _ROOT_2PI),
    lambda h, a: np.exp(-h * h * (1 + a * a) / 2) / (2 * math.pi * (1 + a * a)),
)
declare("fresnel_0", lambda x: np.sin(_fresnel_phase(x)))
declare("fresnel_1", lambda x: np.cos(_fresnel_phase(x)))
