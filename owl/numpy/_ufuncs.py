"""NumPy's ufuncs, as functions of values."""

import math
from collections.abc import Callable

import numpy as np

from owl.primitives import elementwise as ew
from owl.primitives import layout, reductions, special
from owl.primitives.handle import UFUNCS
from owl.primitives.linalg import matmul
from owl.primitives.values import FLOAT64, Value, dtype_of, shape_of

INT32 = np.dtype(np.int32)

_SAME_NAME = """
    add ceil cos cosh equal exp expm1 floor floor_divide greater greater_equal hypot less less_equal
    log log10 log1p log2 logical_and logical_not logical_or logical_xor maximum minimum not_equal
    power remainder sin sinh sqrt tan tanh
"""


def _trunc(x: Value) -> Value:
    return ew.where(ew.less(x, 0), ew.ceil(x), ew.floor(x))


def _is_inf(x: Value) -> Value:
    if dtype_of(x).kind == "c":
        return ew.logical_or(_is_inf(layout.real(x)), _is_inf(layout.imag(x)))
    return ew.equal(ew.abs(x), math.inf)


def _sign(x: Value) -> Value:
    if dtype_of(x).kind != "c":
        return ew.sign(x)
    return ew.div(x, ew.where(ew.equal(x, 0), 1, ew.magnitude(x)))


def _copysign(x: Value, y: Value) -> Value:
    same = ew.equal(special.signbit(x), special.signbit(y))
    return ew.where(same, _inexact(x), ew.neg(_inexact(x)))


def _heaviside(x: Value, at_zero: Value) -> Value:
    step = ew.mul(ew.add(ew.sign(x), 1), 0.5)
    return ew.where(ew.equal(x, 0), at_zero, step)


def _ignoring_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: choose(ew.where(ew.is_nan(a), b, a), ew.where(ew.is_nan(b), a, b))


def _inexact(x: Value) -> Value:
    return x if dtype_of(x).kind in "fc" else ew.mul(x, 1.0)


def _widened(x: Value) -> Value:
    return layout.cast(x, ew.mul.operand_dtypes([x, FLOAT64.type(0)])[0])


def _ldexp(x: Value, exponent: Value) -> Value:
    """Scale in two steps, since the whole power of two may overflow where the result doesn't."""
    x = _inexact(x)
    exponent = layout.cast(exponent, dtype_of(x))
    half = ew.floor(ew.mul(exponent, 0.5))
    return ew.mul(ew.mul(x, ew.pow(2.0, half)), ew.pow(2.0, ew.sub(exponent, half)))


def _frexp(x: Value) -> tuple[Value, Value]:
    usable = ew.logical_and(ew.is_finite(x), ew.not_equal(x, 0))
    size = ew.where(usable, ew.abs(layout.stop_gradient(x)), 0.5)
    guess = ew.floor(ew.log2(size))  # rounding may have taken it up to the next whole number
    exponent = ew.where(ew.less(_ldexp(size, ew.neg(guess)), 1), guess, ew.add(guess, 1))
    return _ldexp(x, ew.neg(exponent)), layout.cast(exponent, INT32)


def _modf(x: Value) -> tuple[Value, Value]:
    whole = _trunc(_inexact(x))
    return ew.where(_is_inf(x), 0, ew.sub(x, whole)), whole


def _matvec(a: Value, x: Value) -> Value:
    product = matmul(a, layout.reshape(x, (*shape_of(x), 1)))
    return layout.reshape(product, shape_of(product)[:-1])


def _vecdot(a: Value, b: Value) -> Value:
    if shape_of(a)[-1:] != shape_of(b)[-1:]:
        raise ValueError(f"vecdot: the last axes of {shape_of(a)} and {shape_of(b)} differ")
    return reductions.sum.over(ew.mul(layout.conj(a), b), -1)


UFUNCS |= {name: getattr(ew, name) for name in _SAME_NAME.split()} | special.NUMPY
UFUNCS |= {
    "absolute": ew.magnitude,
    "arccos": ew.acos,
    "arccosh": ew.acosh,
    "arcsin": ew.asin,
    "arcsinh": ew.asinh,
    "arctan": ew.atan,
    "arctan2": ew.atan2,
    "arctanh": ew.atanh,
    "clip": lambda x, low, high: ew.minimum(ew.maximum(x, low), high),  # a plain array's .clip
    "conjugate": layout.conj,
    "copysign": _copysign,
    "deg2rad": lambda x: ew.mul(x, math.pi / 180),
    "degrees": lambda x: ew.mul(x, 180 / math.pi),
    "divide": ew.div,
    "divmod": lambda a, b: (ew.floor_divide(a, b), ew.remainder(a, b)),
    "fabs": lambda x: ew.abs(_inexact(x)),
    "float_power": lambda a, b: ew.power(_widened(a), b),
    "fmax": _ignoring_nan(ew.maximum),
    "fmin": _ignoring_nan(ew.minimum),
    "frexp": _frexp,
    "heaviside": _heaviside,
    "isfinite": ew.is_finite,
    "isinf": _is_inf,
    "isnan": ew.is_nan,
    "ldexp": _ldexp,
    "matmul": matmul,
    "matvec": _matvec,
    "modf": _modf,
    "multiply": ew.mul,
    "negative": ew.neg,
    "positive": layout.detached,
    "rad2deg": lambda x: ew.mul(x, 180 / math.pi),
    "radians": lambda x: ew.mul(x, math.pi / 180),
    "reciprocal": lambda x: ew.div(1, x),
    "rint": lambda x: ew.round(_inexact(x)),
    "sign": _sign,
    "square": ew.sqr,
    "subtract": ew.sub,
    "trunc": _trunc,
    "vecdot": _vecdot,
    "vecmat": lambda x, a: _matvec(layout.move_axis(a, -1, -2), layout.conj(x)),
}
