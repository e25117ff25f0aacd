"""Translations of the elementwise operators, and of casts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from owl import maths
from owl._handle.operands import as_value
from owl._interchange import operations
from owl._primitives import elementwise as ew
from owl._primitives import layout, special
from owl._primitives.special import NUMPY
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import FLOAT32, Tracer, Value, dtype_of, shape_of, to_numpy
from owl.onnx._read.values import DTYPES, HALVES, Translation, one_of

# The bits of the significand that each lacks beside float32, its smallest step and largest number.
_HALF_FORMATS: dict[int, tuple[int, float, float]] = {
    TensorProto.FLOAT16: (13, 2.0**-24, 65504.0),
    TensorProto.BFLOAT16: (16, 2.0**-133, (2 - 2.0**-7) * 2.0**127),
}


def _cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "") -> Value:
    """The last two attributes concern only types that owl lacks."""
    return _rounded(x, to) if to in HALVES else layout.cast(x, DTYPES[to])


def _rounded(x: Value, to: int) -> Value:
    """Round to a type of 16 bits, but stay in float32. The slope is 1, as for any cast."""
    if not isinstance(x, Tracer):
        return np.asarray(x).astype(helper.tensor_dtype_to_np_dtype(to)).astype(FLOAT32)
    lacking, smallest, largest = _HALF_FORMATS[to]
    x = layout.cast(x, FLOAT32)
    level = layout.stop_gradient(x)
    step = ew.maximum(ew.mul(NUMPY["spacing"](ew.abs(level)), 2.0**lacking), smallest)
    near = ew.mul(ew.round(ew.div(level, step)), step)
    near = ew.where(ew.less(largest, ew.abs(near)), ew.mul(near, math.inf), near)
    return ew.add(x, ew.where(ew.is_finite(level), ew.sub(near, level), 0))


def _bit_cast(x: Value, *, to: int) -> Value:
    dtype, x = DTYPES[to], layout.stop_gradient(x)
    if dtype.itemsize != dtype_of(x).itemsize:
        raise NotImplementedError("import_graph: BitCast needs two of owl's types of one width")
    if {dtype_of(x).kind, dtype.kind} <= {"i", "u"}:
        return layout.cast(x, dtype)
    return to_numpy(x).view(dtype)


def _power(x: Value, y: Any) -> Value:
    if dtype_of(x).kind != "f":
        return ew.power(x, y)
    is_number = not isinstance(y, Tracer) and not shape_of(y)  # so that a square is a product
    return ew.power(x, float(y) if is_number else layout.cast(y, dtype_of(x)))


def _shift(x: Value, y: Value, *, direction: str) -> Value:
    shifts = {"LEFT": special.left_shift, "RIGHT": special.right_shift}
    return one_of("direction", direction, shifts)(x, y)


def _clip(x: Value, min: Any = None, max: Any = None) -> Value:
    """At a bound the slope is x's, as in the frameworks that models come from."""
    x = x if min is None else ew.where(ew.less(x, min), min, x)
    return x if max is None else ew.where(ew.less(max, x), max, x)


def hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """Clip a line to [0, 1]."""
    return _clip(ew.add(ew.mul(x, alpha), beta), 0, 1)


def _is_inf(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    below = ew.logical_and(ew.equal(x, -math.inf), bool(detect_negative))
    return ew.logical_or(below, ew.logical_and(ew.equal(x, math.inf), bool(detect_positive)))


def _gelu(x: Value, *, approximate: str) -> Value:
    if one_of("approximate", approximate, {"none": False, "tanh": True}):
        # (1 + tanh(u)) / 2 is sigmoid(2u), which doesn't cancel on the left.
        cubic = ew.mul(x, ew.add(ew.mul(ew.sqr(x), 0.044715), 1))
        return ew.mul(x, ew.sigmoid(ew.mul(cubic, 2 * math.sqrt(2 / math.pi))))
    return ew.mul(ew.mul(x, 0.5), ew.add(as_value(maths.erf(ew.mul(x, math.sqrt(0.5)))), 1))


def _folded(f: Callable[[Value, Value], Value]) -> Translation:
    return lambda *xs: functools.reduce(f, xs)


def _of_inputs(f: Callable[..., Any]) -> Translation:
    """Hide a function's own keywords, which are no attributes."""
    return lambda *inputs: f(*inputs)


_SAME_NAME = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor Less Log Log1p Mul
    Neg Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh Where
""".split()

_OF_INPUTS: dict[str, Callable[..., Any]] = {
    **{name: PRIMITIVES[name.lower()] for name in _SAME_NAME},
    "And": ew.logical_and,
    "BitwiseAnd": special.bitwise_and,
    "BitwiseNot": special.invert,
    "BitwiseOr": special.bitwise_or,
    "BitwiseXor": special.bitwise_xor,
    "Div": operations.divide,
    "Erf": maths.erf,
    "Greater": ew.greater,
    "GreaterOrEqual": ew.greater_equal,
    "IsNaN": ew.is_nan,
    "LessOrEqual": ew.less_equal,
    "Not": ew.logical_not,
    "Or": ew.logical_or,
    "PRelu": operations.leaky_relu,
    "Xor": ew.logical_xor,
}

ARITHMETIC: dict[str, Translation] = {
    **{name: _of_inputs(f) for name, f in _OF_INPUTS.items()},
    "BitCast": _bit_cast,
    "BitShift": _shift,
    "Cast": _cast,
    "CastLike": lambda x, like, *, saturate=1, round_mode="": layout.cast(x, dtype_of(like)),
    "Celu": lambda x, *, alpha: ew.mul(operations.elu(ew.div(x, alpha)), alpha),
    "Clip": _clip,
    "Elu": operations.elu,
    "Gelu": _gelu,
    "HardSigmoid": hard_sigmoid,
    "IsInf": _is_inf,
    "LeakyRelu": operations.leaky_relu,
    "Max": _folded(ew.maximum),
    "Mean": lambda *xs: ew.div(functools.reduce(ew.add, xs), len(xs)),
    "Min": _folded(ew.minimum),
    "Mod": lambda a, b, *, fmod: (NUMPY["fmod"] if fmod else ew.remainder)(a, b),
    "Pow": _power,
    "Reciprocal": lambda x: ew.div(1, x),
    "Relu": lambda x: ew.relu(x) if dtype_of(x).kind == "f" else ew.maximum(x, 0),
    "Selu": lambda x, *, alpha, gamma: ew.mul(operations.elu(x, alpha), gamma),
    "Sum": _folded(ew.add),
}
