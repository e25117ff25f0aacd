"""Functions of corresponding elements."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle.operands import as_inexact, as_value
from owl._primitives import elementwise as ew
from owl._primitives.layout import cast
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import PYTHON_NUMBERS, Value
from owl._util.late import cover_scipy
from owl.maths._boundary import Operand, named, operation

Unary = Callable[[Operand], Operand]
Binary = Callable[[Operand, Operand], Operand]
Formula = Callable[..., Value]

_DOC = """{summary}

Parameters
----------
{parameters} : array_like
    {operands}

Returns
-------
array or number
    In the operands' float type. Integers count as float64, and Python numbers widen nothing.
"""


def _doc(summary: str, parameters: str) -> str:
    operands = "The operands, which broadcast together." if "," in parameters else "The operand."
    return _DOC.format(summary=summary, parameters=parameters, operands=operands)


def _unary(name: str, formula: Formula, summary: str) -> Unary:
    return named(name, _doc(summary, "x"), lambda x: formula(as_inexact(x)))


def _binary(name: str, formula: Formula, summary: str) -> Binary:
    doc = _doc(summary.format("x", "y"), "x, y")
    return named(name, doc, lambda x, y: formula(as_inexact(x), as_inexact(y)))


def _with_scalar(name: str, formula: Formula, summary: str) -> tuple[Binary, Binary]:
    """Make ``OP(x, y)`` and ``OP_scalar(x, a)``."""
    doc = _doc(summary.format("x", "a"), "x, a")
    by_scalar = named(f"{name}_scalar", doc, lambda x, a: formula(as_inexact(x), as_inexact(a)))
    return _binary(name, formula, summary), by_scalar


def _with_scalars(name: str, formula: Formula, summary: str) -> tuple[Binary, Binary, Binary]:
    """Make ``OP(x, y)``, ``OP_scalar(x, a)`` and ``scalar_OP(a, x)``."""
    doc = _doc(summary.format("a", "x"), "a, x")
    of_scalar = named(f"scalar_{name}", doc, lambda a, x: formula(as_inexact(a), as_inexact(x)))
    return *_with_scalar(name, formula, summary), of_scalar


def _comparisons(name: str, test: Formula, symbol: str) -> tuple[Binary, Binary]:
    def indicator(a: Value, b: Value) -> Value:
        mask: Any = test(a, b)
        if type(a) is type(mask) is np.ndarray and a.dtype.kind == "f":
            if type(b) is float or getattr(b, "dtype", None) is a.dtype:  # the usual call
                return mask.astype(a.dtype)
        elif type(a) in PYTHON_NUMBERS and type(b) in PYTHON_NUMBERS:
            return float(mask)
        return cast(mask, np.finfo(ew.add.operand_dtypes((a, b))[0]).dtype)

    return _with_scalar(name, indicator, f"Give 1 where ``{{}} {symbol} {{}}``, and 0 elsewhere.")


def _erf(x: Value) -> Value:
    cover_scipy()
    return PRIMITIVES["scipy_erf"](x)


abs = _unary("abs", ew.magnitude, "Take the absolute value. Its slope at 0 is 0.")
neg = _unary("neg", ew.neg, "Negate.")
signum = _unary("signum", ew.sign, "Give -1, 0 or 1 by the sign, and NaN for NaN.")
floor = _unary("floor", ew.floor, "Round down.")
ceil = _unary("ceil", ew.ceil, "Round up.")
round = _unary("round", ew.round, "Round to the nearest whole number. Halves go to the even one.")
sqr = _unary("sqr", ew.sqr, "Square.")
sqrt = _unary("sqrt", ew.sqrt, "Take the square root.")
exp = _unary("exp", ew.exp, "Take the exponential.")
log = _unary("log", ew.log, "Take the natural logarithm.")
log2 = _unary("log2", ew.log2, "Take the logarithm to base 2.")
log10 = _unary("log10", ew.log10, "Take the logarithm to base 10.")
sin = _unary("sin", ew.sin, "Take the sine.")
cos = _unary("cos", ew.cos, "Take the cosine.")
tan = _unary("tan", ew.tan, "Take the tangent.")
asin = _unary("asin", ew.asin, "Take the inverse sine.")
acos = _unary("acos", ew.acos, "Take the inverse cosine.")
atan = _unary("atan", ew.atan, "Take the inverse tangent.")
sinh = _unary("sinh", ew.sinh, "Take the hyperbolic sine.")
cosh = _unary("cosh", ew.cosh, "Take the hyperbolic cosine.")
tanh = _unary("tanh", ew.tanh, "Take the hyperbolic tangent.")
asinh = _unary("asinh", ew.asinh, "Take the inverse hyperbolic sine.")
acosh = _unary("acosh", ew.acosh, "Take the inverse hyperbolic cosine.")
atanh = _unary("atanh", ew.atanh, "Take the inverse hyperbolic tangent.")
erf = _unary("erf", _erf, "Take the error function.")
relu = _unary("relu", ew.relu, "Compute ``max(x, 0)``. NaN is passed on, and the slope at 0 is 0.")
sigmoid = _unary("sigmoid", ew.sigmoid, "Compute ``1 / (1 + exp(-x))`` without overflow.")
softplus = _unary("softplus", ew.softplus, "Compute ``log(1 + exp(x))`` without overflow.")
softsign = _unary("softsign", ew.softsign, "Compute ``x / (1 + abs(x))``.")

add, add_scalar, scalar_add = _with_scalars("add", ew.add, "Compute ``{} + {}``.")
sub, sub_scalar, scalar_sub = _with_scalars("sub", ew.sub, "Compute ``{} - {}``.")
mul, mul_scalar, scalar_mul = _with_scalars("mul", ew.mul, "Compute ``{} * {}``.")
div, div_scalar, scalar_div = _with_scalars("div", ew.div, "Compute ``{} / {}``.")
pow, pow_scalar, scalar_pow = _with_scalars("pow", ew.power, "Compute ``{} ** {}``.")
atan2, atan2_scalar, scalar_atan2 = _with_scalars(
    "atan2", ew.atan2, "Take the inverse tangent of ``{} / {}``, in the right quadrant."
)
hypot, hypot_scalar, scalar_hypot = _with_scalars(
    "hypot", ew.hypot, "Compute ``sqrt({}**2 + {}**2)`` without overflow."
)
min2, min2_scalar, scalar_min2 = _with_scalars(
    "min2", ew.minimum, "Take the smaller of {} and {}. NaN wins, and a tie shares the gradient."
)
max2, max2_scalar, scalar_max2 = _with_scalars(
    "max2", ew.maximum, "Take the larger of {} and {}. NaN wins, and a tie shares the gradient."
)

elt_equal, elt_equal_scalar = _comparisons("elt_equal", ew.equal, "==")
elt_not_equal, elt_not_equal_scalar = _comparisons("elt_not_equal", ew.not_equal, "!=")
elt_less, elt_less_scalar = _comparisons("elt_less", ew.less, "<")
elt_greater, elt_greater_scalar = _comparisons("elt_greater", ew.greater, ">")
elt_less_equal, elt_less_equal_scalar = _comparisons("elt_less_equal", ew.less_equal, "<=")
elt_greater_equal, elt_greater_equal_scalar = _comparisons(
    "elt_greater_equal", ew.greater_equal, ">="
)


@operation
def fma(x: Operand, y: Operand, z: Operand) -> Operand:
    """Compute ``x * y + z``. The product is rounded before it is added.

    Parameters
    ----------
    x, y, z : array_like
        The operands, which broadcast together.

    Returns
    -------
    array or number

    Examples
    --------
    >>> maths.fma([1, 2], 10, 5)
    array([15., 25.])
    """
    return ew.add(ew.mul(as_inexact(x), as_inexact(y)), as_inexact(z))


@operation
def where(mask: Operand, x: Operand, y: Operand) -> Operand:
    """Choose x where the mask is not zero, and y elsewhere.

    An infinity or a NaN that is not chosen reaches neither the result nor its derivatives.

    Parameters
    ----------
    mask, x, y : array_like
        The operands, which broadcast together.

    Returns
    -------
    array or number

    Examples
    --------
    >>> maths.where([True, False], [1.0, 2.0], 0)
    array([1., 0.])
    """
    return ew.where(ew.as_mask(as_value(mask)), as_inexact(x), as_inexact(y))


@operation
def clip_by_value(x: Operand, amin: Operand = -math.inf, amax: Operand = math.inf) -> Operand:
    """Limit each element to a range.

    Parameters
    ----------
    x : array_like
        The elements.
    amin, amax : array_like, optional
        The ends of the range. An element exactly at one shares its gradient with it.

    Returns
    -------
    array or number

    Examples
    --------
    >>> maths.clip_by_value([-2, 0.5, 2], 0, 1)
    array([0. , 0.5, 1. ])
    """
    return ew.minimum(ew.maximum(as_inexact(x), as_inexact(amin)), as_inexact(amax))
