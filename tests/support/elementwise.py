"""Each elementwise primitive's reference and domain, for the tests of kernels, rules and files.

Users' saved graphs hold these names, so a row keeps its name and its meaning for good.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special


def spread(*shape, low=-2.0, high=2.0):
    """Numbers that are far enough apart for finite differences to meet no tie."""
    rng = np.random.default_rng([*shape, round(10 * high)])
    return rng.permutation(np.linspace(low, high, np.prod(shape, dtype=int) + 2)[1:-1]).reshape(
        shape
    )


X, ROW = spread(2, 3) + 0.05, spread(3, high=1.7)
POSITIVE, UNIT = spread(2, 3, low=1.1, high=3), spread(2, 3, low=-0.7, high=0.8)


class Row(NamedTuple):
    # On float64 arrays. A kernel must agree with it at NaN, the infinities and the extremes too.
    reference: Callable[..., np.ndarray]
    # An array for each operand, of points where the function is smooth.
    operands: list[np.ndarray]
    is_holomorphic: bool = False  # if so, its rules are checked on complex numbers too
    has_kernel: bool = True  # a native one, in elementwise.h
    has_rules: bool = True  # it gives floats, and every backend can differentiate it


ELEMENTWISE = {
    "abs": Row(np.abs, [X]),
    "acos": Row(np.acos, [UNIT], is_holomorphic=True),
    "acosh": Row(np.acosh, [POSITIVE], is_holomorphic=True),
    "add": Row(np.add, [POSITIVE, ROW]),
    "asin": Row(np.asin, [UNIT], is_holomorphic=True),
    "asinh": Row(np.asinh, [X], is_holomorphic=True),
    "atan": Row(np.atan, [X], is_holomorphic=True),
    "atan2": Row(np.atan2, [POSITIVE, ROW]),
    "atanh": Row(np.atanh, [UNIT], is_holomorphic=True),
    "ceil": Row(np.ceil, [X]),
    "chain": Row(lambda a, b: np.where((a == 0) | (b == 0), 0, a * b), [X, ROW]),
    "checked": Row(np.positive, [X]),
    "copy": Row(np.copy, [X]),
    "cos": Row(np.cos, [X], is_holomorphic=True),
    "cosh": Row(np.cosh, [X], is_holomorphic=True),
    "div": Row(np.divide, [ROW, POSITIVE]),
    "equal": Row(np.equal, [X, ROW], has_rules=False),
    "exp": Row(np.exp, [X], is_holomorphic=True),
    "expm1": Row(np.expm1, [X], is_holomorphic=True),
    "floor": Row(np.floor, [X]),
    "floor_divide": Row(np.floor_divide, [POSITIVE, ROW], has_kernel=False),
    "hypot": Row(np.hypot, [POSITIVE, ROW]),
    "kink_sign": Row(np.sign, [X]),
    "less": Row(np.less, [X, ROW], has_rules=False),
    "less_equal": Row(np.less_equal, [X, ROW], has_rules=False),
    "log": Row(np.log, [POSITIVE], is_holomorphic=True),
    "log10": Row(np.log10, [POSITIVE], is_holomorphic=True),
    "log1p": Row(np.log1p, [POSITIVE], is_holomorphic=True),
    "log2": Row(np.log2, [POSITIVE], is_holomorphic=True),
    "maximum": Row(np.maximum, [X, ROW]),
    "minimum": Row(np.minimum, [X, ROW]),
    "mul": Row(np.multiply, [X[:, :1], ROW]),
    "neg": Row(np.negative, [X]),
    "not_equal": Row(np.not_equal, [X, ROW], has_rules=False),
    "pow": Row(np.pow, [POSITIVE, ROW]),
    "ratio": Row(lambda a, b: np.where((a == 0) & (b == 0), 0, a / b), [ROW, POSITIVE]),
    "relu": Row(lambda x: np.maximum(x, 0), [X]),
    "remainder": Row(np.remainder, [POSITIVE, ROW], has_kernel=False),
    "round": Row(np.round, [X]),
    "scipy_erf": Row(special.erf, [X], has_rules=False),
    "sech_squared": Row(lambda x: np.cosh(x.astype(np.longdouble)) ** -2, [X]),
    "sigmoid": Row(lambda x: np.exp(-np.logaddexp(0, -x.astype(np.longdouble))), [X]),
    "sign": Row(np.sign, [X]),
    "sin": Row(np.sin, [X], is_holomorphic=True),
    "sinh": Row(np.sinh, [X], is_holomorphic=True),
    "slope_product": Row(np.multiply, [X, ROW]),
    "softplus": Row(lambda x: np.logaddexp(0, x), [X]),
    "softsign": Row(lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))), [X]),
    "sqr": Row(np.square, [X]),
    "sqrt": Row(np.sqrt, [POSITIVE], is_holomorphic=True),
    "sub": Row(np.subtract, [ROW, X]),
    "tan": Row(np.tan, [UNIT], is_holomorphic=True),
    "tanh": Row(np.tanh, [X], is_holomorphic=True),
    "varying": Row(np.positive, [X], has_kernel=False),
    "xlogy": Row(special.xlogy, [ROW, POSITIVE]),
}
