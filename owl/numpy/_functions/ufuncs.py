"""NumPy's ufuncs, as functions of values."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from owl._handle.deciding import truncated
from owl._handle.handle import UFUNCS
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions, sequences, special
from owl._primitives.linalg import matmul
from owl._tracing.values import FLOAT64, Value, dtype_of, shape_of

INT8, INT32 = np.dtype(np.int8), np.dtype(np.int32)

_SAME_NAME = """
    add ceil cos cosh equal exp expm1 floor floor_divide greater greater_equal hypot less less_equal
    log log10 log1p log2 logical_and logical_not logical_or logical_xor maximum minimum not_equal
    power remainder sin sinh sqrt tan tanh
"""


def _is_inf(x: Value) -> Value:
    if dtype_of(x).kind == "c":
        return ew.logical_or(_is_inf(layout.real(x)), _is_inf(layout.imag(x)))
    return ew.equal(ew.abs(x), math.inf)


def _sign(x: Value) -> Value:
    if dtype_of(x).kind != "c":
        return ew.sign(x)
    parts = layout.real(x), layout.imag(x)
    is_far = _is_inf(x)  # then it points along the axis that it went off on
    length = ew.where(ew.equal(x, 0), 1, ew.magnitude(x))
    real, imag = (
        ew.where(is_far, ew.where(_is_inf(part), ew.sign(part), 0), ew.div(part, length))
        for part in parts
    )
    is_lost = ew.logical_and(*map(_is_inf, parts))
    return sequences.join_parts(*(ew.where(is_lost, math.nan, part) for part in (real, imag)))


def _copysign(x: Value, y: Value) -> Value:
    same = ew.equal(special.signbit(x), special.signbit(y))
    x = layout.cast(x, ew.hypot.operand_dtypes([x, y])[0])
    return ew.where(same, x, ew.neg(x))


def _scaled(factor: float, x: Value) -> Value:
    if dtype_of(x).kind == "c":
        raise TypeError("an angle must be real")
    return ew.mul(x, factor)


def _numeric(x: Value) -> Value:
    """Convert a mask to the narrowest integers, for the ufuncs that have no loop for masks."""
    return layout.cast(x, INT8) if dtype_of(x).kind == "b" else x


def _positive(x: Value) -> Value:
    if dtype_of(x).kind == "b":
        raise TypeError("a mask has no sign")
    return layout.detached(x)


def _reciprocal(x: Value) -> Value:
    quotient = ew.div(1, x)
    return quotient if dtype_of(x).kind in "fc" else layout.cast(quotient, dtype_of(_numeric(x)))


def _rint(x: Value) -> Value:
    if dtype_of(x).kind == "c":
        return sequences.join_parts(ew.round(layout.real(x)), ew.round(layout.imag(x)))
    return ew.round(_inexact(x))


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
    if dtype_of(exponent).kind not in "biu" or dtype_of(x).kind == "c":
        raise TypeError("ldexp takes a real number and an integer")
    return _times_power_of_two(_inexact(x), exponent)


def _times_power_of_two(x: Value, exponent: Value) -> Value:
    """Scale in three steps, since the whole power may overflow where the result doesn't."""
    most = np.finfo(dtype_of(x)).maxexp - 1
    left = layout.cast(exponent, dtype_of(x))
    for steps in (3, 2, 1):
        step = ew.minimum(ew.maximum(ew.floor(ew.div(left, steps)), -most), most)
        x, left = ew.mul(x, ew.pow(2.0, step)), ew.sub(left, step)
    return x


def _frexp(x: Value) -> tuple[Value, Value]:
    usable = ew.logical_and(ew.is_finite(x), ew.not_equal(x, 0))
    size = ew.where(usable, ew.abs(layout.stop_gradient(x)), 0.5)
    guess = ew.floor(ew.log2(size))  # rounding may have taken it up to the next whole number
    exponent = ew.where(
        ew.less(_times_power_of_two(size, ew.neg(guess)), 1), guess, ew.add(guess, 1)
    )
    return _times_power_of_two(_inexact(x), ew.neg(exponent)), layout.cast(exponent, INT32)


def _modf(x: Value) -> tuple[Value, Value]:
    whole = truncated(_inexact(x))
    return ew.where(_is_inf(x), 0, ew.sub(x, whole)), whole


def _matvec(a: Value, x: Value) -> Value:
    product = matmul(a, layout.reshape(x, (*shape_of(x), 1)))
    return layout.reshape(product, shape_of(product)[:-1])


def _vecdot(a: Value, b: Value) -> Value:
    if shape_of(a)[-1:] != shape_of(b)[-1:]:
        raise ValueError(f"vecdot: the last axes of {shape_of(a)} and {shape_of(b)} differ")
    products = ew.mul(layout.conj(a), b)
    return layout.cast(reductions.sum.over(products, -1), dtype_of(products))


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
    "conjugate": lambda x: layout.conj(_numeric(x)),
    "copysign": _copysign,
    "deg2rad": partial(_scaled, math.pi / 180),
    "degrees": partial(_scaled, 180 / math.pi),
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
    "positive": _positive,
    "rad2deg": partial(_scaled, 180 / math.pi),
    "radians": partial(_scaled, math.pi / 180),
    "reciprocal": _reciprocal,
    "rint": _rint,
    "sign": _sign,
    "square": lambda x: ew.sqr(_numeric(x)),
    "subtract": ew.sub,
    "trunc": truncated,
    "vecdot": _vecdot,
    "vecmat": lambda x, a: _matvec(layout.move_axis(a, -1, -2), layout.conj(x)),
}
