"""Elementwise primitives. Each states one slope per operand, which serves both modes."""

import math
from collections.abc import Collection, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from owl._core.runtime.tracers import broadcast_shape
from owl._primitives.layout import (
    broadcast_to,
    cast,
    imag,
    real,
    stop_gradient,
    unbroadcast,
    with_equal_ranks,
)
from owl._primitives.slopes import Branching, Formula, Slope
from owl._tracing.dispatch import EVERY_OPERAND, Domain, Primitive
from owl._tracing.values import (
    BOOL,
    FLOAT64,
    INT64,
    NO_SETTINGS,
    PYTHON_NUMBERS,
    Computed,
    Settings,
    Shaped,
    Spec,
    Tracer,
    Value,
    dtype_of,
    shape_of,
    to_numpy,
)
from owl.backends._native import native
from owl.backends._native.elementwise import formula_kernel
from owl.backends._protocol import DType, Kernel


class Elementwise(Primitive):
    """A function of corresponding elements, with NumPy's broadcasting.

    It has a `Slope`, or the rule for one, for each operand. With none, it is a step function.
    `formula` is its decomposition.
    """

    def __init__(
        self,
        name: str,
        *slopes: Slope | Formula,
        domain: Domain = Domain.COMPLEX,
        formula: Formula | None = None,
        is_steep: bool = False,
    ) -> None:
        super().__init__(name)
        self.domain, self._formula = domain, formula
        self.is_steep |= is_steep
        self.flat_in = self.passive if slopes else EVERY_OPERAND
        self.slopes = [slope if isinstance(slope, Slope) else Slope(slope) for slope in slopes]
        self._forward_slopes = self.slopes

    @cached_property
    def under_root(self) -> Primitive:
        twin = copy(self)
        twin.slopes = [slope.with_winning_zeros() for slope in self.slopes]
        return twin

    @cached_property
    def as_root(self) -> Primitive:
        twin = copy(self)
        twin._forward_slopes = [_RootSlope(self.slopes[0]), *self.slopes[1:]]
        return twin

    def infer(self, *operands: Spec) -> Spec:
        try:
            shape = broadcast_shape(operands)
        except ValueError:
            listed = " and ".join(str(x.shape) for x in operands)
            raise ValueError(f"shapes {listed} can't be broadcast together") from None
        return Spec(shape, operands[-1].dtype)

    def decompose(self, *operands: Value) -> Value:
        return NotImplemented if self._formula is None else self._formula(*operands)

    def batch(self, size: int, batched: Sequence[bool], /, *operands: Value) -> Value:
        return self(*with_equal_ranks(batched, operands))

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        if len(varying) == 1:
            return self.slopes[varying[0]].reads
        needed: list[int] = []
        for position in varying:
            needed += self.slopes[position].reads
        return needed

    def jvp(
        self, tangents: dict[int, Value], y: Value, operands: Sequence[Value], settings: Settings
    ) -> Value:
        total: Any = None
        values = (*operands, y)
        for position, tangent in tangents.items():
            share = self._forward_slopes[position].times(tangent, values)
            total = share if total is None else add(total, share)
        return broadcast_to(total, shape_of(y))

    def vjp(
        self,
        varying: Sequence[int],
        dy: Shaped,
        y: Value,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        values, adjoints, shape = (*operands, y), [], dy.shape
        repeats = type(dy) is np.ndarray and not any(dy.strides) and dy.size > 1
        for position in varying:
            slope = self.slopes[position]
            adjoint = slope.times_repeated(dy, values) if repeats else slope.times(dy, values)
            if shape and (own := getattr(values[position], "shape", ())) != shape:
                adjoint = unbroadcast(adjoint, tuple(own))
            adjoints.append(adjoint)
        return adjoints

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Computed:
        if not all(type(x) in PYTHON_NUMBERS for x in operands):
            return super()._evaluate(operands, settings)
        # Python numbers give a Python number on every backend, so that they widen nothing.
        if self.shortcut is not None and (result := self.shortcut(*operands)) is not NotImplemented:
            return result
        return np.asarray(self._evaluate_on(native, operands, settings)).item()


class Predicate(Elementwise):
    """An elementwise test."""

    def operand_dtypes(self, operands: Sequence[Value]) -> list[DType]:
        dtypes = super().operand_dtypes(operands)
        if dtypes[0].kind in "iu":  # as in NumPy, a byte can be compared with 256 or with -1
            limits = np.iinfo(dtypes[0])
            if any(type(x) is int and not limits.min <= x <= limits.max for x in operands):
                return [INT64 if limits.bits < 64 else FLOAT64] * len(operands)
        return dtypes

    def infer(self, *operands: Spec) -> Spec:
        return Spec(super().infer(*operands).shape, BOOL)


class _Where(Elementwise):
    passive = (0,)


class _Choice(Slope):
    """The slope of `where` in one branch. It chooses, as a product could meet 0 * inf."""

    def __init__(self, chosen: bool) -> None:
        super().__init__(lambda a: a)  # it reads the mask
        self._chosen = chosen

    def times(self, change: Value, values: Sequence[Value]) -> Value:
        branches = (change, 0) if self._chosen else (0, change)
        return where.call((values[0], *branches), NO_SETTINGS)

    times_repeated = times


class _Share(Slope):
    """The slope that is 1 where the first operand is the larger, or else where the second is."""

    def __init__(self, to_first: bool) -> None:
        super().__init__(share_of_maximum if to_first else lambda b, a: share_of_maximum(b, a))

    @cached_property
    def _kernel(self) -> Kernel:
        return formula_kernel(3, [("maximum_share", (1, 2)), (self._product, (0, 3))])


class _RootSlope(Slope):
    """A root's slope, for a tangent. One of zero shows a kink, as in ``sqrt(x**2)``."""

    def __init__(self, plain: Slope) -> None:
        self._plain = plain

    def times(self, change: Value, values: Sequence[Value]) -> Value:
        slope = self._plain.at(values)
        is_steep = equal(magnitude(stop_gradient(slope)), math.inf)
        at_kink = logical_and(is_steep, equal(change, 0))
        regular = slope_product(change, where(at_kink, 0, slope))
        return where(at_kink, chain(change, slope), regular)  # a second derivative sees the kink


class _Varying(Elementwise):
    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Value:
        return operands[0]


class _Item(Elementwise):
    def batch(self, size: int, batched: Sequence[bool], /, *operands: Value) -> Value:
        return operands[0]

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Value:
        (x,) = operands
        has_data = isinstance(x, np.generic) or hasattr(x, "__dlpack__")  # a node has none yet
        return to_numpy(x).item() if has_data else x


def fading(slope: Value) -> Value:
    """Mark the slope of an unbounded function, whose zero at an overflow is not a known one."""
    return varying.call((slope,), NO_SETTINGS) if isinstance(slope, Tracer) else slope


def undefined_where(mask: Value, x: Value) -> Value:
    """Give 0, but where the mask holds the NaN of a singularity in x."""
    infinities = where(mask, dtype_of(x).type(math.inf), 0)
    return slope_product(infinities, sub(x, x))


def _pow_slope_in_base(a: Value, b: Any) -> Value:
    if type(b) in PYTHON_NUMBERS:
        slope = 0 if b == 0 else mul(b, a if b == 2 else power(a, b - 1))
        return fading(slope) if 0 < b.real < 1 else slope
    at_origin = logical_and(equal(a, 0), equal(b, 0))  # a**0 is flat there too
    return chain(b, fading(pow(where(at_origin, 1, a), sub(b, 1))))


def _pow_slope_in_exponent(a: Any, y: Value) -> Value:
    if not isinstance(a, Tracer) and not (type(a) in (int, float) and a > 0):
        flat = logical_and(equal(a, 0), equal(y, 0))  # 0**b is flat for b > 0, when it is 0
        a = cast(where(flat, 1, a), dtype_of(y))
    return chain(y, log(a))


def _atan2_slope(a: Value, b: Value, numerator: Value) -> Value:
    length = hypot(a, b)  # its square could overflow
    return div(div(numerator, length), length)


# On a branch cut, such as asin(2 + 0j), a square root may take the other side than the function
# did. So these three, which are the reciprocals of slopes, go through the function if x is complex.
def _cos_of_asin(x: Value) -> Value:
    return sin(acos(x)) if dtype_of(x).kind == "c" else sqrt(mul(sub(1, x), add(1, x)))


def _cosh_of_asinh(x: Value) -> Value:
    return cosh(asinh(x)) if dtype_of(x).kind == "c" else hypot(x, 1)


def _sinh_of_acosh(x: Value) -> Value:
    return sinh(acosh(x)) if dtype_of(x).kind == "c" else mul(sqrt(sub(x, 1)), sqrt(add(x, 1)))


def share_of_maximum(a: Value, b: Value) -> Value:
    """Give 1 where a is the larger, 0 where b is, and a half at a tie."""
    dtype = maximum.operand_dtypes((a, b))[0]
    return where(equal(a, b), 0.5, cast(logical_not(less(a, b)), dtype))


def _chain_formula(a: Value, b: Value) -> Value:
    product = mul(a, b)
    has_zero = logical_or(equal(a, 0), equal(b, 0))
    return where(logical_and(has_zero, is_nan(product)), 0, product)


def _sigmoid_formula(x: Value) -> Value:
    decay = exp(neg(abs(x)))
    return div(where(less(0, x), 1, decay), add(decay, 1))


def _softsign_formula(x: Value) -> Value:
    return where(equal(abs(x), math.inf), sign(x), div(x, add(abs(x), 1)))


_ANY, _REAL, _ORDERED = Domain.ANY, Domain.REAL, Domain.INTEGER

add = Elementwise("add", lambda: 1, lambda: 1, domain=_ANY)
sub = Elementwise("sub", lambda: 1, lambda: -1, domain=_ANY)
neg = Elementwise("neg", lambda: -1, domain=_ANY)
mul = Elementwise("mul", lambda b: b, lambda a: a, domain=_ANY)
div: Elementwise = Elementwise(
    "div", lambda b: div(1, b), lambda b, y: neg(div(y, b)), is_steep=True
)
sqr = Elementwise("sqr", lambda x: mul(x, 2), domain=_ANY, formula=lambda x: mul(x, x))
sqrt = Elementwise("sqrt", lambda y: fading(div(0.5, y)), is_steep=True)
pow = Elementwise(
    "pow",
    Branching(_pow_slope_in_base),
    Branching(_pow_slope_in_exponent),
    domain=_ANY,
    is_steep=True,
)

# These three are a plain product and two identities, but for what `care` makes of them. The first
# applies a slope, and a known zero wins in it. The second says the same of the product of matrices
# that it is given. The third marks what a derivative is taken in.
slope_product = Elementwise("slope_product", lambda b: b, lambda a: a, formula=mul)
checked = Elementwise("checked", lambda: 1, formula=lambda x: x)
varying = _Varying("varying", lambda: 1)

# A number in double precision, as a Python number, which is weak.
item = _Item("item", lambda: 1)

# A product in which every exact zero wins over an infinity or a NaN.
chain = Elementwise("chain", lambda b: b, lambda a: a, formula=_chain_formula)

# a / b, where 0 / 0 is 0: the slope of a norm at the origin.
ratio: Elementwise = Elementwise(
    "ratio",
    lambda b: div(1, b),
    lambda b, y: neg(ratio(y, b)),
    domain=_REAL,
    formula=lambda a, b: where(logical_and(equal(a, 0), equal(b, 0)), 0, div(a, b)),
)

exp = Elementwise("exp", lambda y: y)
expm1 = Elementwise("expm1", lambda x: exp(x))
log = Elementwise("log", lambda x: fading(div(1, x)), is_steep=True)
log1p = Elementwise("log1p", lambda x: fading(div(1, add(x, 1))), is_steep=True)
log2 = Elementwise("log2", lambda x: fading(div(1 / math.log(2), x)), is_steep=True)
log10 = Elementwise("log10", lambda x: fading(div(1 / math.log(10), x)), is_steep=True)
xlogy = Elementwise(
    "xlogy",
    lambda b: log(b),
    lambda a, b: ratio(a, b),
    domain=_REAL,
    formula=lambda a, b: where(logical_and(equal(a, 0), equal(b, b)), 0, mul(a, log(b))),
    is_steep=True,
)

sin = Elementwise("sin", lambda x: cos(x))
cos: Elementwise = Elementwise("cos", lambda x: neg(sin(x)))
tan = Elementwise("tan", lambda x: sqr(div(1, cos(x))))
asin = Elementwise("asin", lambda x: div(1, _cos_of_asin(x)), is_steep=True)
acos = Elementwise("acos", lambda x: div(-1, _cos_of_asin(x)), is_steep=True)
atan = Elementwise("atan", lambda x: div(1, add(sqr(x), 1)))
atan2 = Elementwise(
    "atan2",
    lambda a, b: _atan2_slope(a, b, b),
    lambda a, b: _atan2_slope(a, b, neg(a)),
    domain=_REAL,
)
hypot = Elementwise(
    "hypot", lambda a, y: ratio(a, y), lambda b, y: ratio(b, y), domain=_REAL, is_steep=True
)

sinh = Elementwise("sinh", lambda x: cosh(x))
cosh: Elementwise = Elementwise("cosh", lambda x: sinh(x))
tanh = Elementwise("tanh", lambda x: sech_squared(x))  # 1 - y**2 would be 0 beyond x = 19
sech_squared: Elementwise = Elementwise(
    "sech_squared",
    lambda x, y: mul(mul(y, -2), tanh(x)),
    formula=lambda x: sqr(div(1, cosh(x))),
)
asinh = Elementwise("asinh", lambda x: fading(div(1, _cosh_of_asinh(x))))
acosh = Elementwise("acosh", lambda x: fading(div(1, _sinh_of_acosh(x))), is_steep=True)
atanh = Elementwise("atanh", lambda x: div(1, mul(sub(1, x), add(1, x))), is_steep=True)

relu = Elementwise("relu", lambda y: sign(y), domain=_REAL, formula=lambda x: maximum(x, 0))
sigmoid = Elementwise(
    "sigmoid",
    lambda x: mul(sech_squared(mul(x, 0.5)), 0.25),
    domain=_REAL,
    formula=_sigmoid_formula,
)
softplus = Elementwise(
    "softplus",
    lambda x: sigmoid(x),
    domain=_REAL,
    formula=lambda x: add(maximum(x, 0), log1p(exp(neg(abs(x))))),
)
softsign = Elementwise(
    "softsign", lambda x: sqr(div(1, add(abs(x), 1))), domain=_REAL, formula=_softsign_formula
)

abs: Elementwise = Elementwise("abs", lambda x: kink_sign(x), domain=_ORDERED, is_steep=True)
# The sign as the slope of abs, whose jump a second derivative must not overlook.
kink_sign: Elementwise = Elementwise(
    "kink_sign", lambda x: undefined_where(equal(x, 0), x), domain=_REAL, formula=lambda x: sign(x)
)
maximum: Elementwise = Elementwise("maximum", _Share(True), _Share(False), domain=_ORDERED)
minimum = Elementwise("minimum", _Share(False), _Share(True), domain=_ORDERED)
where: Elementwise = _Where("where", lambda: 0, _Choice(True), _Choice(False), domain=_ANY)

sign: Elementwise = Elementwise("sign", domain=_ORDERED)
floor = Elementwise("floor", domain=_ORDERED)
ceil = Elementwise("ceil", domain=_ORDERED)
round = Elementwise("round", domain=_ORDERED)
floor_divide = Elementwise("floor_divide", domain=_ORDERED)
remainder = Elementwise(
    "remainder", lambda: 1, lambda a, b: neg(floor_divide(a, b)), domain=_ORDERED
)

equal: Elementwise = Predicate("equal", domain=_ANY)
not_equal = Predicate("not_equal", domain=_ANY)
less = Predicate("less", domain=_ORDERED)
less_equal = Predicate("less_equal", domain=_ORDERED)
logical_and: Elementwise = Predicate("logical_and", domain=_ANY)
logical_or = Predicate("logical_or", domain=_ANY)
logical_xor = Predicate("logical_xor", domain=_ANY)
logical_not = Predicate("logical_not", domain=_ANY)


def power(a: Value, b: Value) -> Value:
    """Raise a to the power b, by multiplying where that is as exact."""
    if (type(b) is int or type(b) is float) and b == 2 and dtype_of(a).kind in "fc":
        return sqr.call((a,), NO_SETTINGS)
    return pow.call((a, b), NO_SETTINGS)


def magnitude(z: Value) -> Value:
    """Take the absolute value of a real or complex number."""
    return hypot(real(z), imag(z)) if dtype_of(z).kind == "c" else abs(z)


def greater(a: Value, b: Value) -> Value:
    """Tell where a > b."""
    return less(b, a)


def greater_equal(a: Value, b: Value) -> Value:
    """Tell where a >= b."""
    return less_equal(b, a)


def is_nan(x: Value) -> Value:
    """Tell where x is NaN."""
    return not_equal(x, x)


def is_finite(x: Value) -> Value:
    """Tell where x is neither infinite nor NaN."""
    if dtype_of(x).kind == "c":
        return logical_and(is_finite(real(x)), is_finite(imag(x)))
    return less(abs(x), math.inf)


def as_mask(x: Value) -> Computed:
    """Tell where x is not zero."""
    return x if dtype_of(x) == BOOL else not_equal(x, 0)
