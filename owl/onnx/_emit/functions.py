"""Elementary functions. ONNX lacks some, and ONNX Runtime has most only in float32.

The formulas keep their relative accuracy near 0 and at the ends of the range. Each piece is smooth
where it is used, so that a model which is imported again has the right derivatives.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives.elementwise import add, div, less, mul, neg, sqr, sub, where
from owl._primitives.special import signbit
from owl._tracing.values import FLOAT32, Computed, Shaped, Value, dtype_of
from owl.backends._protocol import Kernel
from owl.onnx._emit.arithmetic import mapped
from owl.onnx._emit.nodes import Operand

_LARGE = 1e8  # beside whose square, 1 is lost


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial, whose constant comes first."""
    total: Value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = add(mul(total, x), coefficient)
    return total


def side(x: Value) -> Value:
    """Give the sign, but 1 at 0, so that a product with it has no kink there."""
    return where(less(x, 0), dtype_of(x).type(-1), 1)


def _log1p(x: Value) -> Value:
    rounded = add(x, 1)
    lost = div(sub(x, sub(rounded, 1)), rounded)
    return add(ew.log(rounded), where(ew.is_nan(lost), 0, lost))


def _expm1(x: Value) -> Value:
    rounded = ew.exp(x)
    lost = mul(rounded, sub(x, ew.log(rounded)))
    return add(sub(rounded, 1), where(less(ew.abs(x), 1), lost, 0))


def _half_exp(x: Value) -> Value:
    root = ew.exp(mul(x, 0.5))  # as exp(x) overflows before its half does
    return mul(mul(root, 0.5), root)


def _sinh(x: Value) -> Value:
    small = mul(sub(ew.expm1(x), ew.expm1(neg(x))), 0.5)
    return where(less(1, ew.abs(x)), sub(_half_exp(x), _half_exp(neg(x))), small)


def _sech_squared(x: Shaped) -> Value:
    if x.dtype == FLOAT32:
        return sqr(div(1, ew.cosh(x)))
    growth = ew.exp(x)
    return sqr(div(2, add(growth, div(1, growth))))


def _asinh(x: Value) -> Value:
    size = mul(x, side(x))
    small = ew.log1p(add(size, div(sqr(size), add(ew.sqrt(add(sqr(size), 1)), 1))))
    return mul(where(less(_LARGE, size), add(ew.log(size), math.log(2)), small), side(x))


def _acosh(x: Value) -> Value:
    small = ew.log1p(add(sub(x, 1), mul(ew.sqrt(sub(x, 1)), ew.sqrt(add(x, 1)))))
    return where(less(_LARGE, x), add(ew.log(x), math.log(2)), small)


def _atan(x: Value) -> Value:
    """Halve the angle twice, which leaves a tangent below 0.2 for Taylor's series."""
    is_steep = less(1, ew.abs(x))
    tangent = where(is_steep, div(-1, x), x)
    for _ in range(2):
        tangent = div(tangent, add(ew.sqrt(add(sqr(tangent), 1)), 1))
    angle = mul(tangent, polynomial(sqr(tangent), [4 * (-1) ** k / (2 * k + 1) for k in range(12)]))
    return where(is_steep, add(angle, mul(side(x), math.pi / 2)), angle)


def _atan2(y: Shaped, x: Shaped) -> Value:
    one: Any = y.dtype.type(1)
    up, right = (where(signbit(z), -one, one) for z in (y, x))
    is_steep = less(ew.abs(x), ew.abs(y))
    slope = div(where(is_steep, neg(x), y), where(is_steep, y, x))
    is_tie = ew.equal(ew.abs(x), ew.abs(y))
    of_a_tie = where(ew.equal(x, 0), 0, mul(up, right))  # two zeros, or two infinities
    slope = where(ew.logical_and(is_tie, ew.is_nan(slope)), of_a_tie, slope)
    quarters = where(is_steep, 1, sub(1, right))
    return add(ew.atan(slope), mul(mul(quarters, up), math.pi / 2))


def _cosine_of(sine: Value) -> Value:
    return ew.sqrt(mul(sub(1, sine), add(1, sine)))


def _sigmoid(x: Value) -> Value:
    """ONNX Runtime's Sigmoid is accurate only beside 1, so its logarithm would be wrong."""
    lowest = -math.floor(math.log(np.finfo(dtype_of(x)).max))
    return div(1, add(ew.exp(neg(where(less(x, lowest), -math.inf, x))), 1))


def _softplus(x: Value) -> Value:
    return where(less(40, x), x, ew.log1p(ew.exp(x)))


def _logaddexp(base: float, a: Value, b: Value) -> Value:
    is_first = less(b, a)
    high, low = where(is_first, a, b), where(is_first, b, a)
    gap = where(ew.logical_and(ew.equal(a, b), ew.is_nan(sub(a, b))), 0, sub(low, high))
    return add(high, mul(ew.log1p(ew.exp(mul(gap, math.log(base)))), 1 / math.log(base)))


def _logarithm(base: float, x: Shaped) -> Value:
    """Give whole numbers for the base's powers, as code that rounds a logarithm expects."""
    y = div(ew.log(x), math.log(base))
    lost = div(sub(div(x, ew.pow(base, y)), 1), math.log(base))
    return add(y, where(ew.logical_and(less(0.5, ew.abs(y)), less(ew.abs(lost), 1e-4)), lost, 0))


def _cbrt(x: Value) -> Value:
    rough = mul(ew.pow(ew.abs(x), 1 / 3), ew.sign(x))
    step = div(sub(div(x, sqr(rough)), rough), 3)  # Newton's, as a third isn't a float
    return add(rough, where(ew.is_nan(step), 0, step))


def own_in_float32(op_type: str, formula: Callable[..., Value], x: Operand) -> Computed:
    """Use an operator in float32, and a formula in float64."""
    return mapped(op_type, x) if x.dtype == FLOAT32 else formula(x)


_FOR_FLOAT64: dict[str, Callable[..., Value]] = {
    "acos": lambda x: ew.atan2(_cosine_of(x), x),
    "acosh": _acosh,
    "asin": lambda x: ew.atan(div(x, _cosine_of(x))),
    "asinh": _asinh,
    "atan": _atan,
    "atanh": lambda x: mul(sub(ew.log1p(x), ew.log1p(neg(x))), 0.5),
    "cosh": lambda x: add(_half_exp(x), _half_exp(neg(x))),
    "sinh": _sinh,
    "softplus": _softplus,
    "tan": lambda x: div(ew.sin(x), ew.cos(x)),
}

KERNELS: dict[str, Kernel] = {
    **{name: partial(mapped, name.title()) for name in ("cos", "exp", "log", "sin", "tanh")},
    **{
        name: partial(own_in_float32, name.title(), formula)
        for name, formula in _FOR_FLOAT64.items()
    },
    "atan2": _atan2,
    "expm1": _expm1,
    "log10": partial(_logarithm, 10.0),
    "log1p": _log1p,
    "log2": partial(_logarithm, 2.0),
    "numpy_cbrt": _cbrt,
    "numpy_exp2": lambda x: ew.pow(2.0, x),
    "numpy_logaddexp": partial(_logaddexp, math.e),
    "numpy_logaddexp2": partial(_logaddexp, 2.0),
    "sech_squared": _sech_squared,
    "sigmoid": _sigmoid,
}
