"""``scipy.special``: its ufuncs, which NumPy passes on, and its other functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl import maths
from owl.numpy._table import Array, Axes, applied, constant, covers, inexact, is_complex
from owl.primitives import elementwise as ew
from owl.primitives import layout
from owl.primitives.handle import UFUNCS, hold
from owl.primitives.operands import as_value
from owl.primitives.special import SCIPY
from owl.primitives.values import Value, dtype_of

_covers = partial(covers, within="scipy.special")

# SciPy has these as Python functions.
_SPHERICAL = "spherical_in spherical_jn spherical_kn spherical_yn".split()
_NOT_UFUNCS = ["lambertw", "polygamma", "zeta", *_SPHERICAL]
_OUTPUT_COUNTS = {"airy": 4, "fresnel": 2, "sici": 2}


def _special(name: str, *operands: Any) -> Any:
    return applied(SCIPY[name], *operands)


def _in_numpy(function: Callable[..., Any]) -> Callable[..., Value]:
    """Make a ufunc's entry of a function that is written in NumPy."""

    def entry(*values: Value) -> Value:
        # Promoted first, as NumPy's functions would make a float64 of each Python number.
        real = np.finfo(ew.exp.operand_dtypes(values)[0]).dtype
        promoted = (x if dtype_of(x).kind == "c" else layout.cast(x, real) for x in values)
        return as_value(function(*map(hold, promoted)))

    return entry


def _of_complex(name: str, *operands: Value) -> Value:
    *others, z = operands
    real = ew.exp.operand_dtypes([z])[0]
    return SCIPY[name](*others, layout.cast(z, np.result_type(real, np.complex64)))


def _outputs(name: str, x: Value) -> tuple[Value, ...]:
    return tuple(SCIPY[f"{name}_{i}"](x) for i in range(_OUTPUT_COUNTS[name]))


def _rgamma(x: Any) -> Any:
    """Reflect on the left, where gamma has poles and its reciprocal is smooth."""
    left = np.real(x) < 0.5
    gamma = _special("gamma", np.where(left, 1 - x, x))
    return np.where(left, np.where(left, gamma, 1) * np.sin(math.pi * x) / math.pi, 1 / gamma)


def _gamma_ratio(top: Any, *bottoms: Any) -> Any:
    """Divide gamma of one number by those of others, in logarithms where they could overflow."""
    logarithm, factor = _special("gammaln", top), _special("gammasgn", top)
    for x in bottoms:
        large = x > 1
        logarithm = logarithm - _special("gammaln", np.where(large, x, 1))
        factor = factor * np.where(large, 1, _rgamma(np.where(large, 1, x)))
    return factor * np.exp(logarithm)


def _poch(z: Any, m: Any) -> Any:
    """Where gamma has a pole at z + m, the ratio is infinite, or finite by reflection."""
    on_top, below = ((x <= 0) & (x == np.floor(x)) for x in (z + m, z))
    both = on_top & below
    top = np.where(both, 1 - z, np.where(on_top, 1, z + m))
    ratio = _gamma_ratio(top, np.where(both, 1 - z - m, z))
    return np.where(both & (m % 2 == 1), -ratio, np.where(on_top & ~below, np.inf, ratio))


def _boxcox(log: Callable[[Any], Any], shift: int, x: Any, power: Any) -> Any:
    """Use the logarithm of x + shift, which is accurate for a small power, if that is finite."""
    at_end = (x == -shift) | (x == np.inf)
    logarithm = log(np.where(at_end, 1, x))
    usable = at_end & (power != 0)
    base, exponent = np.where(usable, x + shift, 1), np.where(usable, power, 1)
    limit = np.where(usable, (base**exponent - 1) / exponent, constant(log(x)))
    return np.where(at_end, limit, logarithm * _special("exprel", power * logarithm))


def _huber(delta: Any, r: Any) -> Any:
    loss = np.where(abs(r) <= delta, r**2 / 2, delta * (abs(r) - delta / 2))
    return np.where(delta < 0, np.inf, loss)


def _pseudo_huber(delta: Any, r: Any) -> Any:
    return np.where(delta < 0, np.inf, r**2 / (1 + np.hypot(1, r / delta)))


def _voigt_profile(x: Any, sigma: Any, gamma: Any) -> Any:
    """With no Gaussian width, use the start of the series in sigma about Lorentz's profile."""
    z, is_sharp = x + 1j * gamma, sigma == 0
    width = math.sqrt(2) * np.where(is_sharp, 1, sigma)
    profile = _special("wofz", z / width).real / (width * math.sqrt(math.pi))
    inverse = 1 / np.where(is_sharp & (z != 0), z, 1)
    ratio = (sigma * inverse) ** 2
    series = -np.imag(inverse * (1 + ratio * (1 + 3 * ratio))) / math.pi
    return np.where(is_sharp, np.where(z == 0, np.inf, series), profile)


def _orthogonal(next_one: Callable[..., Any], n: Any, *operands: Any) -> Any:
    """Evaluate by a recurrence, `next_one`, from the polynomials of degrees k and k - 1."""
    degrees = np.asarray(constant(n))
    if np.any((degrees < 0) | (degrees % 1 != 0)):
        raise ValueError("the degree of a traced polynomial must be a whole number")
    zero = np.zeros(np.broadcast_shapes(*map(np.shape, operands)), np.result_type(*operands))
    previous, current, result = zero, zero + 1, np.where(degrees == 0, zero + 1, zero)
    for k in range(int(degrees.max(initial=0))):
        previous, current = current, next_one(k, current, previous, *operands)
        result = np.where(degrees == k + 1, current, result)
    return result


_RECURRENCES: dict[str, Callable[..., Any]] = {
    "chebyt": lambda k, p, q, x: (2 if k else 1) * x * p - q,
    "chebyu": lambda k, p, q, x: 2 * x * p - q,
    "gegenbauer": lambda k, p, q, a, x: (2 * (k + a) * x * p - (k + 2 * a - 1) * q) / (k + 1),
    "genlaguerre": lambda k, p, q, a, x: ((2 * k + 1 + a - x) * p - (k + a) * q) / (k + 1),
    "hermite": lambda k, p, q, x: 2 * (x * p - k * q),
    "hermitenorm": lambda k, p, q, x: x * p - k * q,
    "laguerre": lambda k, p, q, x: ((2 * k + 1 - x) * p - k * q) / (k + 1),
    "legendre": lambda k, p, q, x: ((2 * k + 1) * x * p - k * q) / (k + 1),
}
_COMPOSED: dict[str, Callable[..., Any]] = {
    "binom": lambda n, k: _gamma_ratio(n + 1, k + 1, n - k + 1),
    "boxcox": partial(_boxcox, np.log, 0),
    "boxcox1p": partial(_boxcox, np.log1p, 1),
    "chdtr": lambda v, x: _special("gammainc", v / 2, x / 2),
    "chdtrc": lambda v, x: _special("gammaincc", v / 2, x / 2),
    "cosm1": lambda x: -2 * np.sin(x / 2) ** 2,
    "exp10": lambda x: 10.0**x,
    "huber": _huber,
    "log_expit": lambda x: -applied(ew.softplus, -x),
    "pdtr": lambda k, m: _special("gammaincc", np.floor(k) + 1, m),
    "pdtrc": lambda k, m: _special("gammainc", np.floor(k) + 1, m),
    "poch": _poch,
    "pseudo_huber": _pseudo_huber,
    "rgamma": _rgamma,
    "voigt_profile": _voigt_profile,
    **{f"eval_{name}": partial(_orthogonal, step) for name, step in _RECURRENCES.items()},
}

UFUNCS |= {
    name: primitive
    for name, primitive in SCIPY.items()
    if name not in _NOT_UFUNCS and name[:-2] not in _OUTPUT_COUNTS
}
UFUNCS |= {name: partial(_outputs, name) for name in _OUTPUT_COUNTS}
UFUNCS |= {name: _in_numpy(function) for name, function in _COMPOSED.items()}
UFUNCS |= {name: partial(_of_complex, name) for name in ("wofz", "hankel1", "hankel2")}
UFUNCS |= {
    f"{family[0]}{order}{family[2:]}": partial(SCIPY[family], order)
    for family in ("jv", "yv", "iv", "kv", "ive", "kve")
    for order in (0, 1)
}
UFUNCS |= {"expit": ew.sigmoid, "xlogy": ew.xlogy, "yn": SCIPY["yv"], "kn": SCIPY["kv"]}


@_covers("polygamma")
def _polygamma(n: Array, x: Array) -> Any:
    return _special("polygamma", n, x)


@_covers("zeta")
def _zeta(x: Array, q: Array = 1.0) -> Any:
    return _special("zeta", x, q)


@_covers("lambertw")
def _lambertw(z: Array) -> Any:
    return applied(partial(_of_complex, "lambertw"), z)


def _spherical(name: str, n: Array, z: Array, derivative: bool = False) -> Any:
    if derivative:
        slope = SCIPY[name].slopes[1]
        return applied(lambda n, z: slope.times(dtype_of(z).type(1), (n, z)), n, inexact(z))
    return _special(name, n, z)


for _name in _SPHERICAL:
    _covers(_name)(partial(_spherical, _name))


@_covers("logsumexp")
def _logsumexp(
    a: Array, axis: Axes = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    if b is None and not return_sign and not is_complex(a):
        return applied(lambda x: as_value(maths.logsumexp(x, axis, keepdims=keepdims)), a)
    a, b = np.broadcast_arrays(inexact(a), True if b is None else b)
    largest = np.max(np.where(b == 0, -np.inf, constant(np.real(a))), axis, keepdims=True)
    shift = np.where(np.isfinite(largest), largest, 0)
    # A term whose weight is 0 still has a slope in the weight, unless it would overflow.
    ignored = (b == 0) & ~(np.real(a) - shift < math.log(np.finfo(np.result_type(a)).max))
    total = np.sum(b * np.exp(np.where(ignored, 0, a - shift)), axis, keepdims=keepdims)
    shift = np.reshape(shift, np.shape(total))
    return (np.log(abs(total)) + shift, np.sign(total)) if return_sign else np.log(total) + shift


@_covers("softmax")
def _softmax(x: Array, axis: Axes = None) -> Any:
    return applied(lambda value: as_value(maths.softmax(value, axis)), x)


@_covers("log_softmax")
def _log_softmax(x: Array, axis: Axes = None) -> Any:
    return applied(lambda value: as_value(maths.log_softmax(value, axis)), x)


@_covers("softplus")
def _softplus(x: Array) -> Any:
    return applied(ew.softplus, x)


@_covers("sinc")
def _sinc(x: Array) -> Any:
    return np.sinc(x)


@_covers("multigammaln")
def _multigammaln(a: Array, d: int) -> Any:
    terms = (_special("gammaln", a - j / 2) for j in range(d))
    return sum(terms, d * (d - 1) / 4 * math.log(math.pi))


@_covers("factorial")
def _factorial(n: Array) -> Any:
    return np.where(n < 0, 0, _special("gamma", np.where(n < 0, 0, n) + 1))


@_covers("comb")
def _comb(N: Array, k: Array) -> Any:
    possible = (k <= N) & (k >= 0)
    return np.where(possible, _COMPOSED["binom"](*(np.where(possible, x, 0.0) for x in (N, k))), 0)
