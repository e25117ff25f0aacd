"""SciPy's special functions that likelihoods need most, by formulas in double precision."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.elementwise import add, div, less, mul, neg, sqr, sub, where
from owl._tracing.values import FLOAT64, Computed, Value
from owl._util.broadcasts import distinct
from owl.backends._native.library import borrowed_function
from owl.backends._protocol import Kernel
from owl.onnx._emit.functions import own_in_float32, polynomial, side
from owl.onnx._emit.nodes import Operand, Tensor, cast

_ERFCX_CENTRE, _ERFCX_DEGREE = 3.75, 24
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4...
_STIRLING_FROM = 10  # where those terms of Stirling's series reach full precision


@cache
def _erfcx_coefficients() -> list[float]:
    """Interpolate ``(1 + 2x) erfcx(x)``, which is nearly flat, in a variable from -1 to 1."""

    def flattened(t: Any) -> Any:
        x = _ERFCX_CENTRE * (1 + t) / (1 - t)
        return (1 + 2 * x) * borrowed_function("scipy_erfcx")[0](x)

    points = chebyshev.chebpts1(40 * _ERFCX_DEGREE)  # so many that rounding averages out
    series = Chebyshev.fit(points, flattened(points), _ERFCX_DEGREE, domain=(-1, 1))
    series += Chebyshev.fit(points, flattened(points) - series(points), _ERFCX_DEGREE, (-1, 1))
    return list(map(float, chebyshev.cheb2poly(series.coef)))


def _erfcx_of_size(size: Value) -> Value:
    t = sub(1, div(2 * _ERFCX_CENTRE, add(size, _ERFCX_CENTRE)))
    return div(mul(polynomial(t, _erfcx_coefficients()), 0.5), add(size, 0.5))


def _exp_of_square(x: Value, factor: float) -> Value:
    """Find ``exp(factor * x**2)`` from a short part of x, whose square is exact, and the rest."""
    x = where(less(50, ew.abs(x)), 50, x)
    short = div(ew.round(mul(x, 1024)), 1024)
    parts = sqr(short), mul(sub(x, short), add(x, short))
    return mul(*(ew.exp(mul(part, factor)) for part in parts))


def _tail(x: Value, variance: float = 0.5) -> Value:
    """Find ``erfc(|x| / sqrt(2 * variance))``."""
    size = mul(x, side(x))
    scaled = _erfcx_of_size(mul(size, (2 * variance) ** -0.5))
    return mul(_exp_of_square(size, -0.5 / variance), scaled)


def _erfc(x: Value, variance: float = 0.5) -> Value:
    tail = _tail(x, variance)
    return where(less(x, 0), sub(2, tail), tail)


def _erf(x: Value) -> Value:
    terms = [
        2 / math.sqrt(math.pi) * (-1) ** k / (2 * k + 1) / math.factorial(k) for k in range(18)
    ]
    small = mul(x, polynomial(sqr(x), terms))
    return where(less(1, ew.abs(x)), mul(sub(1, _tail(x)), side(x)), small)


def _erfcx(x: Value) -> Value:
    scaled = _erfcx_of_size(mul(x, side(x)))
    return where(less(x, 0), sub(mul(_exp_of_square(x, 1), 2), scaled), scaled)


def _log_ndtr(x: Value) -> Value:
    scaled = _erfcx_of_size(mul(mul(x, side(x)), 0.5**0.5))
    left = sub(ew.log(mul(scaled, 0.5)), mul(mul(x, 0.5), x))
    return where(less(x, 0), left, ew.log1p(mul(_tail(x, 1), -0.5)))


def _logit(x: Value) -> Value:
    central = mul(ew.atanh(sub(mul(x, 2), 1)), 2)
    return where(less(ew.abs(sub(x, 0.5)), 0.25), central, ew.log(div(x, sub(1, x))))


def _xlog1py(a: Value, b: Value) -> Value:
    return where(ew.logical_and(ew.equal(a, 0), ew.equal(b, b)), 0, mul(a, ew.log1p(b)))


def _gammaln(x: Value) -> Value:
    """Step down to Taylor's series at 2, which keeps the zeros exact, or else use Stirling's."""
    is_left = less(x, 0)
    size = where(is_left, sub(1, x), x)
    whole = ew.round(size)
    product: Value = 1
    for k in range(1, _STIRLING_FROM - 1):
        product = mul(product, where(less(k + 1, whole), sub(size, k), 1))
    z, zeta = sub(size, whole), borrowed_function("scipy_zeta")[0]
    terms = [0, 1 - np.euler_gamma, *((-1) ** k * float(zeta(k, 2)) / k for k in range(2, 28))]
    near = add(polynomial(z, terms), ew.log(product))
    near = sub(near, ew.log1p(where(less(whole, 2), z, 0)))
    near = sub(near, ew.log(where(less(whole, 1), size, 1)))
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    far = add(mul(sub(size, 0.5), sub(ew.log(size), 1)), (math.log(2 * math.pi) - 1) / 2)
    far = add(far, div(polynomial(div(1, sqr(size)), terms), size))
    y = where(less(size, _STIRLING_FROM), near, far)
    sine = ew.abs(ew.sin(mul(sub(x, ew.round(x)), math.pi)))
    y = where(is_left, sub(sub(math.log(math.pi), ew.log(sine)), y), y)
    return where(ew.is_finite(x), y, x)


def _polygamma(n: int, x: Value) -> Value:
    """Step up to the asymptotic series. On the left, reflect by a derivative of the cotangent."""
    is_left, steps, sign = less(x, 0), _STIRLING_FROM + 2 * n, (-1) ** (n + 1)
    size = where(is_left, sub(1, x), x)
    inverse = div(1, add(size, steps))
    terms = [
        b * math.factorial(2 * k + n - 1) / math.factorial(2 * k)
        for k, b in enumerate(_BERNOULLI, 1)
    ]
    tail = add(mul(polynomial(sqr(inverse), terms), inverse), math.factorial(n) / 2)
    y = mul(tail, ew.pow(inverse, n + 1))
    y = add(y, mul(ew.pow(inverse, n), math.factorial(n - 1)) if n else ew.log(inverse))
    for k in reversed(range(steps)):
        y = add(y, div(float(math.factorial(n)), ew.pow(add(size, k), n + 1)))
    poles = Polynomial([0, math.pi])
    for _ in range(n):
        poles = poles.deriv() * Polynomial([-math.pi, 0, -math.pi])
    part = sub(x, ew.round(x))
    left = sub(neg(y), polynomial(div(1, ew.tan(mul(part, math.pi))), list(map(float, poles.coef))))
    left = where(ew.equal(part, 0), sign * math.inf if n else math.nan, left)
    return where(is_left, left, mul(y, sign))


def _of_one_order(orders: Operand, x: Operand) -> Computed:
    if isinstance(orders, Tensor) or distinct(orders).size > 1 or orders.flat[0] not in range(20):
        return NotImplemented
    y = _in_float64(partial(_polygamma, int(orders.flat[0])), x)
    return layout.broadcast_to(y, np.broadcast_shapes(orders.shape, x.shape))


def _in_float64(formula: Callable[..., Value], *operands: Operand) -> Computed:
    return cast(formula(*(cast(x, FLOAT64) for x in operands)), operands[0].dtype)


KERNELS: dict[str, Kernel] = {
    "scipy_entr": lambda x: where(less(x, 0), -math.inf, neg(ew.xlogy(x, x))),
    "scipy_erf": partial(own_in_float32, "Erf", _erf),
    "scipy_erfc": partial(_in_float64, _erfc),
    "scipy_erfcx": partial(_in_float64, _erfcx),
    "scipy_gammaln": partial(_in_float64, _gammaln),
    "scipy_log_ndtr": partial(_in_float64, _log_ndtr),
    "scipy_logit": _logit,
    "scipy_ndtr": partial(_in_float64, lambda x: mul(_erfc(neg(x), 1), 0.5)),
    "scipy_polygamma": _of_one_order,
    "scipy_psi": partial(_in_float64, partial(_polygamma, 0)),
    "scipy_xlog1py": _xlog1py,
}
