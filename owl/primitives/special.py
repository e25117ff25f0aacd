"""The long tail of elementwise primitives, whose kernels are NumPy's and SciPy's ufuncs."""

import math
from collections.abc import Callable, Sequence

from owl.primitives import elementwise as ew
from owl.primitives.dispatch import Domain
from owl.primitives.elementwise import Elementwise, add, div, exp, log, mul, neg, sqr, sub
from owl.primitives.layout import cast
from owl.primitives.slopes import Formula, Slope
from owl.primitives.values import Value, dtype_of

_COMPLEX = Domain.COMPLEX
_ROOT_PI, _ROOT_2PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)

# By the name of the function that computes each.
NUMPY: dict[str, Formula] = {}
SCIPY: dict[str, Elementwise] = {}


class _Borrowed(Elementwise):
    """It may have passive operands, so graphs must not take it for a plain `Elementwise`."""


class _AtOrder(Slope):
    """The slope of a function whose other operands keep their dtype, and so may widen it."""

    def times(self, change: Value, values: Sequence[Value]) -> Value:
        return cast(super().times(change, values), dtype_of(change))

    times_repeated = times


def _numpy(name: str, *slopes: Formula, domain: Domain = Domain.REAL) -> Elementwise:
    primitive = NUMPY[name] = _Borrowed(f"numpy_{name}", *slopes, domain=domain)
    return primitive


def _scipy(name: str, *slopes: Slope | Formula, domain: Domain = Domain.REAL) -> Elementwise:
    SCIPY[name] = _Borrowed(f"scipy_{name}", *slopes, domain=domain)
    return SCIPY[name]


def _bitwise(name: str, on_masks: Formula) -> Formula:
    """Declare an operator on integers that is a logical one, which backends have, on booleans."""
    on_integers = _Borrowed(f"numpy_{name}", domain=Domain.INTEGER)

    def either(*operands: Value) -> Value:
        kinds = {dtype_of(x).kind for x in operands}
        if not kinds <= set("biu"):
            raise TypeError("the operators &, |, ^ and ~ take only booleans and integers")
        return on_masks(*operands) if kinds == {"b"} else on_integers(*operands)

    NUMPY[name] = either
    return either


def _in_last(
    name: str, slope: Formula, *, parameters: int = 1, domain: Domain = Domain.REAL
) -> Elementwise:
    """Declare a function whose leading operands, such as an order, have no known slope."""

    def refuse(a: Value) -> Value:
        raise TypeError(
            f"{name} is differentiable only in its last argument; pass the others through "
            "owl.stop_gradient, or give the derivative with owl.custom_op"
        )

    primitive = _scipy(name, *[refuse] * parameters, _AtOrder(slope), domain=domain)
    primitive.passive = range(parameters)
    return primitive


def _bessel(name: str, lower: float, upper: float, scaling: Formula | None = None) -> Elementwise:
    """Declare a family whose slope weighs the neighbouring orders.

    `scaling` gives the logarithmic slope of an exponential factor.
    """

    def slope(a: Value, b: Value, y: Value) -> Value:
        plain = add(mul(lower, family(sub(a, 1.0), b)), mul(upper, family(add(a, 1.0), b)))
        return plain if scaling is None else add(plain, mul(scaling(b), y))

    family = _in_last(name, slope, domain=Domain.REAL if scaling else _COMPLEX)
    return family


def _spherical(name: str, lower: int, upper: int) -> Elementwise:
    def slope(a: Value, b: Value) -> Value:
        below = mul(mul(a, lower), family(ew.abs(sub(a, 1.0)), b))  # order -1 has no weight
        above = mul(mul(add(a, 1.0), upper), family(add(a, 1.0), b))
        return div(add(below, above), add(mul(a, 2.0), 1))

    family = _in_last(name, slope)
    return family


def _gaussian(x: Value, rate: float) -> Value:
    return exp(mul(sqr(x), rate))


def _gamma_density(a: Value, b: Value) -> Value:
    return exp(sub(sub(ew.xlogy(sub(a, 1.0), b), b), gammaln(a)))


def _beta_density(a: Value, b: Value, c: Value) -> Value:
    logarithm = add(ew.xlogy(sub(a, 1.0), c), xlog1py(sub(b, 1.0), neg(c)))
    return exp(sub(logarithm, betaln(a, b)))


def _student_density(a: Value, b: Value) -> Value:
    logarithm = add(mul(mul(add(a, 1.0), 0.5), ew.log1p(div(sqr(b), a))), betaln(mul(a, 0.5), 0.5))
    return div(exp(neg(logarithm)), ew.sqrt(a))


def _log_beta_slope(own: Value, other: Value) -> Value:
    return sub(psi(own), psi(add(own, other)))


def _share_of_sum(base: float) -> tuple[Formula, Formula]:
    def share(own: Value, other: Value) -> Value:
        gap = ew.where(
            ew.logical_or(ew.is_finite(own), ew.not_equal(own, other)), sub(own, other), 0
        )
        return ew.sigmoid(mul(gap, math.log(base)))

    return lambda a, b: share(a, b), lambda a, b: share(b, a)


def _negated(slope: Callable[[Value, Value], Value]) -> Formula:
    return lambda a, b: neg(slope(a, b))


_numpy("cbrt", lambda y: div(1 / 3, sqr(y)))
_numpy("exp2", lambda y: mul(y, math.log(2)), domain=_COMPLEX)
_numpy("fmod", lambda: 1, lambda a, b, y: ew.round(div(sub(y, a), b)), domain=Domain.INTEGER)
_numpy("logaddexp", *_share_of_sum(math.e))
_numpy("logaddexp2", *_share_of_sum(2))
_numpy("nextafter", lambda: 1, lambda: 0)
_numpy("spacing")
for _name in ("left_shift", "right_shift", "gcd", "lcm"):
    _numpy(_name, domain=Domain.INTEGER)
bitwise_and = _bitwise("bitwise_and", ew.logical_and)
bitwise_or = _bitwise("bitwise_or", ew.logical_or)
bitwise_xor = _bitwise("bitwise_xor", ew.logical_xor)
invert = _bitwise("invert", ew.logical_not)
signbit = NUMPY["signbit"] = ew.Predicate("numpy_signbit", domain=Domain.REAL)

_scipy("erf", lambda x: mul(_gaussian(x, -1), 2 / _ROOT_PI), domain=_COMPLEX)
_scipy("erfc", lambda x: mul(_gaussian(x, -1), -2 / _ROOT_PI), domain=_COMPLEX)
_scipy("erfi", lambda x: mul(_gaussian(x, 1), 2 / _ROOT_PI), domain=_COMPLEX)
erfcx = _scipy("erfcx", lambda x, y: sub(mul(mul(x, y), 2), 2 / _ROOT_PI), domain=_COMPLEX)
_scipy("erfinv", lambda y: mul(_gaussian(y, 1), _ROOT_PI / 2))
_scipy("erfcinv", lambda y: mul(_gaussian(y, 1), -_ROOT_PI / 2))
_scipy("dawsn", lambda x, y: sub(1, mul(mul(x, y), 2)), domain=_COMPLEX)
_scipy("wofz", lambda x, y: sub(2j / _ROOT_PI, mul(mul(x, y), 2)), domain=_COMPLEX)
_scipy("ndtr", lambda x: div(_gaussian(x, -0.5), _ROOT_2PI), domain=_COMPLEX)
_scipy("ndtri", lambda y: mul(_gaussian(y, 0.5), _ROOT_2PI))


def _log_ndtr_slope(x: Value, y: Value) -> Value:
    """Divide the density by the tail. On the left both underflow, but their ratio is erfcx's."""
    left = ew.less(x, 0)
    on_left = div(2 / _ROOT_2PI, erfcx(mul(ew.where(left, x, 0), -math.sqrt(0.5))))
    on_right = div(exp(ew.where(left, 0, sub(mul(sqr(x), -0.5), y))), _ROOT_2PI)
    return ew.where(left, on_left, on_right)


_scipy("log_ndtr", _log_ndtr_slope)
_scipy("logit", lambda x: div(1, mul(x, sub(1, x))))
xlog1py: Elementwise = _scipy("xlog1py", lambda b: ew.log1p(b), lambda a, b: ew.ratio(a, add(b, 1)))
_scipy("entr", lambda x: sub(-1, log(x)))
_scipy("rel_entr", lambda a, b: add(log(div(a, b)), 1), _negated(ew.ratio))
_scipy("kl_div", lambda a, b: log(div(a, b)), lambda a, b: sub(1, ew.ratio(a, b)))

polygamma: Elementwise = _in_last("polygamma", lambda a, b: polygamma(add(a, 1), b))
psi: Elementwise = _scipy("psi", lambda x: polygamma(1, x), domain=_COMPLEX)
gammaln: Elementwise = _scipy("gammaln", lambda x: psi(x))
_scipy("loggamma", lambda x: psi(x), domain=_COMPLEX)
_scipy("gamma", lambda x, y: mul(y, psi(x)), domain=_COMPLEX)
_scipy("gammasgn")
_in_last("gammainc", _gamma_density)
_in_last("gammaincc", _negated(_gamma_density))
_in_last("gammaincinv", lambda a, y: div(1, _gamma_density(a, y)))
_in_last("gammainccinv", lambda a, y: div(-1, _gamma_density(a, y)))
betaln: Elementwise = _scipy(
    "betaln", lambda a, b: _log_beta_slope(a, b), lambda a, b: _log_beta_slope(b, a)
)
_scipy(
    "beta",
    lambda a, b, y: mul(y, _log_beta_slope(a, b)),
    lambda a, b, y: mul(y, _log_beta_slope(b, a)),
)
_in_last("betainc", _beta_density, parameters=2)
_in_last("betaincc", lambda a, b, c: neg(_beta_density(a, b, c)), parameters=2)
_in_last("betaincinv", lambda a, b, y: div(1, _beta_density(a, b, y)), parameters=2)
_in_last("stdtr", _student_density)
_in_last("stdtrit", lambda a, y: div(1, _student_density(a, y)))

_bessel("jv", 0.5, -0.5)
_bessel("yv", 0.5, -0.5)
iv = _bessel("iv", 0.5, 0.5)
_bessel("kv", -0.5, -0.5)
_bessel("hankel1", 0.5, -0.5)
_bessel("hankel2", 0.5, -0.5)
_bessel("ive", 0.5, 0.5, lambda x: neg(ew.sign(x)))
_bessel("kve", -0.5, -0.5, lambda x: 1)
_spherical("spherical_jn", 1, -1)
_spherical("spherical_yn", 1, -1)
_spherical("spherical_in", 1, 1)
_spherical("spherical_kn", -1, -1)

_scipy("exp1", lambda x: neg(div(exp(neg(x)), x)), domain=_COMPLEX)
_scipy("expi", lambda x: div(exp(x), x), domain=_COMPLEX)
hyp1f1: Elementwise = _in_last(
    "hyp1f1", lambda a, b, c: mul(div(a, b), hyp1f1(add(a, 1.0), add(b, 1.0), c)), parameters=2
)
hyp2f1: Elementwise = _in_last(
    "hyp2f1",
    lambda a, b, c, d: mul(div(mul(a, b), c), hyp2f1(add(a, 1.0), add(b, 1.0), add(c, 1.0), d)),
    parameters=3,
)
_scipy("ellipk", lambda x: mul(hyp2f1(1.5, 1.5, 2.0, x), math.pi / 8))
_scipy("ellipe", lambda x: mul(hyp2f1(0.5, 1.5, 2.0, x), -math.pi / 8))
_scipy("exprel", lambda x: mul(hyp1f1(2.0, 3.0, x), 0.5))
zeta: Elementwise = _in_last("zeta", lambda a, b: neg(mul(a, zeta(add(a, 1.0), b))))
_scipy("lambertw", lambda y: div(exp(neg(y)), add(y, 1)), domain=_COMPLEX)

# Each output of a function that has several. Ai and Bi are followed by their derivatives.
_scipy("sici_0", lambda x: SCIPY["spherical_jn"](0, x))
_scipy("sici_1", lambda x: div(ew.cos(x), x))
_scipy("fresnel_0", lambda x: ew.sin(mul(sqr(x), math.pi / 2)))
_scipy("fresnel_1", lambda x: ew.cos(mul(sqr(x), math.pi / 2)))
_scipy("airy_0", lambda x: SCIPY["airy_1"](x))
_scipy("airy_1", lambda x: mul(x, SCIPY["airy_0"](x)))
_scipy("airy_2", lambda x: SCIPY["airy_3"](x))
_scipy("airy_3", lambda x: mul(x, SCIPY["airy_2"](x)))
