"""``scipy.special``: its ufuncs, which NumPy passes on, and its other functions."""

import importlib
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from owl import maths
from owl._handle.handle import UFUNCS, hold
from owl._handle.operands import as_value
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.values import COMPLEX128, FLOAT64, Value, describe, dtype_of
from owl.numpy._covering.table import (
    Array,
    Axes,
    applied,
    constant,
    covers,
    dtype,
    inexact,
    is_complex,
    require,
)
from owl.scipy._special import bessel, incomplete, other_functions  # noqa: F401
from owl.scipy._special.declaring import SCIPY
from owl.scipy._special.error_functions import voigt_profile
from owl.scipy._special.gamma_functions import riemann_zeta

_covers = partial(covers, within="scipy.special")

# SciPy has these as Python functions.
_SPHERICAL = "spherical_in spherical_jn spherical_kn spherical_yn".split()
_NOT_UFUNCS = ["lambertw", "polygamma", "zeta", *_SPHERICAL]
_OUTPUT_COUNTS = {"airy": 4, "fresnel": 2, "sici": 2}
# Their slopes don't need the value to more digits than float32 has.
_SAFE_IN_SINGLE = """
    betainc betaincc cosm1 erf erfc exp10 huber log_expit ndtr pseudo_huber stdtr
""".split()


@cache
def _result_dtype(name: str, *kinds: tuple[np.dtype[Any], bool]) -> np.dtype[Any]:
    """Ask SciPy's function, given each operand's dtype and whether it is a Python number."""
    examples = [kind.type(1).item() if weak else np.ones(1, kind) for kind, weak in kinds]
    with np.errstate(all="ignore"):
        result = getattr(importlib.import_module("scipy.special"), name)(*examples)
    return np.asarray(result).dtype


def _typed(name: str, function: Callable[..., Value], *values: Value) -> Value:
    """Give the dtype that SciPy does. Like SciPy, compute in double precision and then round."""
    common = _result_dtype(name, *[describe(x)[1:] for x in values])
    if common == FLOAT64 and all(dtype_of(x) == FLOAT64 for x in values):
        return function(*values)
    real = np.finfo(common).dtype
    # The last operand is the one that is complex if the result is.
    kinds = [common if dtype_of(x).kind == "c" else real for x in values[:-1]] + [common]
    operands = list(map(layout.cast, values, kinds))
    if name not in _SAFE_IN_SINGLE:
        operands = [layout.cast(x, COMPLEX128 if is_complex(x) else FLOAT64) for x in operands]
    return layout.cast(function(*operands), common)


def _in_numpy(function: Callable[..., Any]) -> Callable[..., Value]:
    """Make a function of values of one that is written in NumPy."""
    return np.errstate(all="ignore")(
        lambda *values: as_value(function(*(hold(layout.cast(x, dtype_of(x))) for x in values)))
    )


def _outputs(name: str, x: Value) -> tuple[Value, ...]:
    return tuple(_typed(name, SCIPY[f"{name}_{i}"], x) for i in range(_OUTPUT_COUNTS[name]))


def _special(name: str, *operands: Any) -> Any:
    return applied(partial(_typed, name, SCIPY[name]), *operands)


def _huber(delta: Any, r: Any) -> Any:
    loss = np.where(abs(r) <= delta, r / 2 * r, delta * (abs(r) - delta / 2))
    return np.where(delta < 0, np.inf, loss)


def _pseudo_huber(delta: Any, r: Any) -> Any:
    """Divide the smaller of r and delta by the larger: nothing then overflows, or cancels."""
    is_outlier = abs(r) > delta
    smaller, larger = np.where(is_outlier, delta, r), np.where(is_outlier, abs(r), delta)
    root = np.sqrt(1 + (smaller / np.where(larger == 0, 1, larger)) ** 2)
    loss = smaller * np.where(is_outlier, larger * root - smaller, smaller / (1 + root))
    return np.where(delta < 0, np.inf, np.where((delta == 0) & (loss != loss), 0, loss))


def _orthogonal(next_one: Callable[..., Any], least: float, n: Any, *operands: Any) -> Any:
    """Evaluate by a recurrence, `next_one`, from the polynomials of degrees k and k - 1.

    A shape parameter, if there is one, must be above `least`.
    """
    degrees = np.asarray(constant(n))
    if np.any((degrees < 0) | (degrees % 1 != 0)):
        raise ValueError("the degree of a traced polynomial must be a whole number")
    *shapes, x = operands
    zero = np.zeros(np.broadcast_shapes(*map(np.shape, operands)), np.result_type(*operands))
    first = zero + np.where(x != x, np.nan, 1)
    for shape in shapes:
        first = first * np.where(np.real(shape) > least, 1, np.nan)
    previous, current, result = zero, first, np.where(degrees == 0, first, zero)
    for k in range(int(degrees.max(initial=0))):
        previous, current = current, next_one(k, current, previous, *operands)
        result = np.where(degrees == k + 1, current, result)
    return result


_RECURRENCES: dict[str, Callable[..., Any]] = {
    "chebyt": lambda k, p, q, x: (2 if k else 1) * x * p - q,
    "chebyu": lambda k, p, q, x: 2 * x * p - q,
    "gegenbauer": lambda k, p, q, a, x: (2 * (k + a) * x * p - (k - 1 + 2 * a) * q) / (k + 1),
    "genlaguerre": lambda k, p, q, a, x: ((2 * k + 1 + a - x) * p - (k + a) * q) / (k + 1),
    "hermite": lambda k, p, q, x: 2 * (x * p - k * q),
    "hermitenorm": lambda k, p, q, x: x * p - k * q,
    "laguerre": lambda k, p, q, x: ((2 * k + 1 - x) * p - k * q) / (k + 1),
    "legendre": lambda k, p, q, x: ((2 * k + 1) * x * p - k * q) / (k + 1),
}
# These are as accurate as SciPy's routines, and quicker to differentiate.
_COMPOSED: dict[str, Callable[..., Any]] = {
    **incomplete.COMPOSED,
    "cosm1": lambda x: -2 * np.sin(x / 2) ** 2,
    "exp10": lambda x: 10.0**x,
    "huber": _huber,
    "log_expit": lambda x: -applied(ew.softplus, -x),
    "pseudo_huber": _pseudo_huber,
    "voigt_profile": voigt_profile,
    **{
        f"eval_{name}": partial(_orthogonal, step, -1 if name == "genlaguerre" else -math.inf)
        for name, step in _RECURRENCES.items()
    },
}

UFUNCS |= {
    name: partial(_typed, name, primitive)
    for name, primitive in SCIPY.items()
    if name not in _NOT_UFUNCS and name[:-2] not in _OUTPUT_COUNTS
}
UFUNCS |= {name: partial(_outputs, name) for name in _OUTPUT_COUNTS}
UFUNCS |= {name: partial(_typed, name, _in_numpy(f)) for name, f in _COMPOSED.items()}
UFUNCS |= {"expit": ew.sigmoid, "xlogy": ew.xlogy}


@_covers("polygamma")
def _polygamma(n: Array, x: Array) -> Any:
    return _special("polygamma", n, x)


@_covers("zeta")
def _zeta(x: Array, q: Array = None) -> Any:
    if q is None:
        return applied(partial(_typed, "zeta", riemann_zeta), x)
    return _special("zeta", x, q)


@_covers("lambertw")
def _lambertw(z: Array) -> Any:
    return _special("lambertw", z)


def _spherical(name: str, n: Array, z: Array, derivative: bool = False) -> Any:
    family = SCIPY[name]

    def slope(n: Value, z: Value) -> Value:
        return family.slopes[1].at((n, z, family(n, z)))

    return applied(partial(_typed, name, slope if derivative else family), n, z)


for _name in _SPHERICAL:
    _covers(_name)(partial(_spherical, _name))


def _log_sum_exp(a: Value, axis: Axes, keepdims: bool) -> Value:
    """Leave the largest term's 1 out of the sum, where it would round the others away."""
    largest = reductions.max.over(layout.stop_gradient(a), axis, keepdims=True)
    shift = ew.where(ew.is_finite(largest), largest, 0)
    ones = layout.cast(ew.equal(a, largest), dtype_of(a))
    rest = reductions.sum.over(ew.sub(ew.exp(ew.sub(a, shift)), ones), axis, keepdims)
    ties = ew.sub(reductions.sum.over(ones, axis, keepdims), 1)
    return ew.add(ew.log1p(ew.add(rest, ties)), layout.reshape(shift, describe(rest)[0]))


@_covers("logsumexp")
def _logsumexp(
    a: Array, axis: Axes = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = inexact(a)
    if b is None and not return_sign and not is_complex(a) and np.ndim(a) and np.size(a):
        return applied(_log_sum_exp, a, axis=axis, keepdims=keepdims)
    common = np.result_type(a, 1.0 if b is None else b)
    a, b = (
        np.atleast_1d(applied(layout.cast, x, dtype=common)) for x in (a, 1 if b is None else b)
    )
    a, b = np.broadcast_arrays(a, b)
    heights = np.where(b == 0, -np.inf, constant(np.real(a)))
    largest = np.max(heights, axis, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(largest), largest, 0)
    # A term whose weight is 0 still has a slope in the weight, unless it would overflow.
    ignored = (b == 0) & ~(np.real(a) - shift < math.log(np.finfo(common).max))
    terms = b * np.exp(np.where(ignored, 0, a - shift))
    head = np.sum(np.where(heights == largest, terms, 0), axis, keepdims=keepdims)
    tail = np.sum(np.where(heights == largest, 0, terms), axis, keepdims=keepdims)
    is_slight = (abs(tail) < abs(head) / 2) & np.isfinite(head) & (not is_complex(a))
    total = head + np.where(is_slight, 0, tail)
    rest = np.log1p(np.real(np.where(is_slight, tail, 0) / np.where(is_slight, head, 1)))
    rest = rest + np.reshape(shift, np.shape(total))
    return (np.log(abs(total)) + rest, np.sign(total)) if return_sign else np.log(total) + rest


@_covers("softmax")
def _softmax(x: Array, axis: Axes = None) -> Any:
    weights = np.exp(x - np.max(constant(x), axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


@_covers("log_softmax")
def _log_softmax(x: Array, axis: Axes = None) -> Any:
    if not np.size(x):
        np.max(x, axis)  # which refuses an empty axis
    return applied(lambda value: as_value(maths.log_softmax(value, axis)), x)


@_covers("softplus")
def _softplus(x: Array) -> Any:
    return applied(ew.softplus, x)


@_covers("sinc")
def _sinc(x: Array) -> Any:
    return np.sinc(x)


@_covers("multigammaln")
def _multigammaln(a: Array, d: int) -> Any:
    if np.ndim(d) or d % 1:
        raise ValueError("d must be a whole number")
    a = require(a, np.logical_not(a <= (d - 1) / 2), "a must exceed (d - 1) / 2")
    terms = (_special("gammaln", a - j / 2) for j in range(int(d)))
    return sum(terms, np.float64(d * (d - 1) / 4 * math.log(math.pi)))


@_covers("factorial")
def _factorial(n: Array) -> Any:
    def by_gamma(n: Any) -> Any:
        return np.where(n < 0, 0, _special("gamma", np.where(n < 0, 0, n) + 1))

    return applied(partial(_typed, "factorial", _in_numpy(by_gamma)), n)


@_covers("comb")
def _comb(N: Array, k: Array, *, repetition: bool = False) -> Any:
    N, k = (applied(layout.cast, x, dtype=dtype(x)) for x in (N, k))  # SciPy makes arrays of them
    if repetition:
        return np.where((k == 0) & (N >= 0), 1, _special("binom", N + k - 1, k))
    return np.where((k <= N) & (k >= 0), _special("binom", N, k), 0)
