"""The ufuncs that traced values support."""

import math

from owl.primitives import elementwise as ew
from owl.primitives import layout
from owl.primitives.handle import UFUNCS
from owl.primitives.linalg import matmul

_SAME_NAME = """
    add ceil cos cosh equal exp expm1 floor floor_divide greater greater_equal hypot less less_equal
    log log10 log1p log2 logical_and logical_not logical_or logical_xor maximum minimum not_equal
    power remainder sign sin sinh sqrt tan tanh xlogy
"""

UFUNCS |= {name: getattr(ew, name) for name in _SAME_NAME.split()}
UFUNCS |= {
    "absolute": ew.magnitude,
    "arccos": ew.acos,
    "arccosh": ew.acosh,
    "arcsin": ew.asin,
    "arcsinh": ew.asinh,
    "arctan": ew.atan,
    "arctan2": ew.atan2,
    "arctanh": ew.atanh,
    "bitwise_and": ew.on_masks(ew.logical_and),
    "bitwise_or": ew.on_masks(ew.logical_or),
    "bitwise_xor": ew.on_masks(ew.logical_xor),
    "conjugate": layout.conj,
    "deg2rad": lambda x: ew.mul(x, math.pi / 180),
    "divide": ew.div,
    "exp2": lambda x: ew.pow(2.0, x),
    "expit": ew.sigmoid,
    "fabs": ew.abs,
    "invert": ew.on_masks(ew.logical_not),
    "isfinite": ew.is_finite,
    "isnan": ew.is_nan,
    "matmul": matmul,
    "multiply": ew.mul,
    "negative": ew.neg,
    "positive": lambda x: x,
    "rad2deg": lambda x: ew.mul(x, 180 / math.pi),
    "reciprocal": lambda x: ew.div(1, x),
    "rint": ew.round,
    "square": ew.sqr,
    "subtract": ew.sub,
}
