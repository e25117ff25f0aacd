"""The long tail of elementwise primitives, whose kernels are NumPy's ufuncs."""

import math

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives.elementwise import Elementwise, div, mul, sqr, sub
from owl._primitives.layout import cast
from owl._primitives.slopes import Formula
from owl._tracing.dispatch import Domain
from owl._tracing.values import Value, dtype_of

_COMPLEX = Domain.COMPLEX

# By the name of the function that computes each.
NUMPY: dict[str, Formula] = {}


class Borrowed(Elementwise):
    """A library's function. It may have passive operands, so it is no plain `Elementwise`."""

    is_steep = True


def _numpy(name: str, *slopes: Formula, domain: Domain = Domain.REAL) -> Elementwise:
    primitive = NUMPY[name] = Borrowed(f"numpy_{name}", *slopes, domain=domain)
    return primitive


def _bitwise(name: str, on_masks: Formula) -> Formula:
    """Declare an operator on integers that is a logical one, which backends have, on booleans."""
    on_integers = Borrowed(f"numpy_{name}", domain=Domain.INTEGER)

    def either(*operands: Value) -> Value:
        kinds = {dtype_of(x).kind for x in operands}
        if not kinds <= set("biu"):
            raise TypeError("the operators &, |, ^ and ~ take only booleans and integers")
        return on_masks(*operands) if kinds == {"b"} else on_integers(*operands)

    NUMPY[name] = either
    return either


def _shift(name: str) -> Formula:
    on_integers = Borrowed(f"numpy_{name}", domain=Domain.INTEGER)

    def shift(a: Value, b: Value) -> Value:
        kinds = {dtype_of(a).kind, dtype_of(b).kind}
        if not kinds <= set("biu"):
            raise TypeError("the operators << and >> take only booleans and integers")
        return on_integers(cast(a, np.dtype(np.int8)) if kinds == {"b"} else a, b)

    NUMPY[name] = shift
    return shift


def _share_of_sum(base: float) -> tuple[Formula, Formula]:
    def share(own: Value, other: Value) -> Value:
        gap = ew.where(
            ew.logical_or(ew.is_finite(own), ew.not_equal(own, other)), sub(own, other), 0
        )
        return ew.sigmoid(mul(gap, math.log(base)))

    return lambda a, b: share(a, b), lambda a, b: share(b, a)


_numpy("cbrt", lambda y: ew.fading(div(1 / 3, sqr(y))))
_numpy("exp2", lambda y: mul(y, math.log(2)), domain=_COMPLEX)
_numpy("fmod", lambda: 1, lambda a, b, y: ew.round(div(sub(y, a), b)), domain=Domain.INTEGER)
_numpy("logaddexp", *_share_of_sum(math.e))
_numpy("logaddexp2", *_share_of_sum(2))
_numpy("nextafter", lambda: 1, lambda: 0)
_numpy("spacing")
_numpy("gcd", domain=Domain.INTEGER)
_numpy("lcm", domain=Domain.INTEGER)
left_shift, right_shift = _shift("left_shift"), _shift("right_shift")
bitwise_and = _bitwise("bitwise_and", ew.logical_and)
bitwise_or = _bitwise("bitwise_or", ew.logical_or)
bitwise_xor = _bitwise("bitwise_xor", ew.logical_xor)
invert = _bitwise("invert", ew.logical_not)
signbit = NUMPY["signbit"] = ew.Predicate("numpy_signbit", domain=Domain.REAL)
