"""Which entries of a value vary with what a derivative is taken in.

A zero that doesn't vary is *known*: it is zero nearby too, so it beats an infinity. A zero that
does vary, such as ``sin(0)``, might be all that keeps a product finite, and proves nothing.

An entry that varies may always be said not to be known, at the price of a NaN. The reverse is a
wrong number. So a primitive without a rule here varies wherever any of its operands does.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.dispatch import Primitive
from owl._tracing.values import (
    FLOAT32,
    Settings,
    Spec,
    Tracer,
    Value,
    dtype_of,
    innermost,
    shape_of,
)

# True, False, or booleans that broadcast to a value's shape.
Mask: TypeAlias = Value


class Variation(NamedTuple):
    """An entry is `live` if it varies.

    An infinity that comes from a `pole`, as in ``1 / 0``, is live. One that has overflowed is
    infinite nearby too, so it is `huge` instead. Whatever finite comes of it has `faded`: it is
    too steady for that infinity to move it, but a pole can, as in ``log(1 / exp(800))``.
    """

    live: Mask
    huge: Mask = False
    pole: Mask = False
    faded: Mask = False


LIVE, STEADY = Variation(True), Variation(False)

PRODUCTS = frozenset({"mul", "slope_product", "chain"})
BILINEAR = frozenset({"matmul", "matvec", "conv", "conv_input", "conv_kernel"})
EXPONENTIALS = frozenset(
    "exp expm1 sinh cosh pow numpy_exp2 scipy_gamma scipy_erfi scipy_erfcx".split()
    + "scipy_i0 scipy_i1 scipy_iv".split()
)
_WITHOUT_POLES = PRODUCTS | EXPONENTIALS | set("add sub neg sqr hypot maximum minimum".split())
_QUOTIENTS = frozenset({"div", "ratio"})
_RETYPINGS = frozenset({"cast", "real", "imag", "conj", "copy"})
_FILLING = frozenset({"assemble", "scatter_add", "max_pool_spread", "avg_pool_spread", "resample"})
_LINEAR = _FILLING | {"gather", "pick", "scatter", "avg_pool", "max_pool", "max_pool_select"}
_REDUCTIONS = frozenset({"max", "min", "norm"})
# Their results may be steady although all their varying operands are live.
DISCARDING = _FILLING | {"where", "relu", "maximum", "minimum"}


def host_data(x: Value) -> np.ndarray[Any, Any] | np.generic | complex | None:
    """Return the numbers under a value, those of a whole batch too, if NumPy holds them."""
    data = innermost(x)
    return data if isinstance(data, np.ndarray | np.generic | float | int | complex) else None


def is_regular(x: Value) -> bool:
    """Tell whether a value is seen to be finite, with no zeros."""
    data = host_data(x)
    if isinstance(data, float):
        return 0 < abs(data) < math.inf
    if data is None:
        return False
    return bool(np.all(data) and np.isfinite(data).all())


def settled(mask: Mask) -> Mask:
    """Replace a mask that is known to be the same everywhere by True or False."""
    if (data := host_data(mask)) is None:
        return mask
    count = np.count_nonzero(data)
    return mask if 0 < count < np.size(data) else bool(count)


def either(*masks: Mask) -> Mask:
    """Join masks by ``or``."""
    if any(mask is True for mask in masks):
        return True
    distinct = {id(mask): mask for mask in masks if mask is not False}
    return reduce(ew.logical_or, distinct.values()) if distinct else False


def both(a: Mask, b: Mask) -> Mask:
    """Join two masks by ``and``."""
    if a is False or b is False:
        return False
    return b if a is True else a if b is True else settled(ew.logical_and(a, b))


def unless(mask: Mask) -> Mask:
    """Negate a mask."""
    return not mask if type(mask) is bool else ew.logical_not(mask)


def has_data(x: Value) -> bool:
    """Tell a value from the spec that a tape keeps in its place."""
    return x is not None and (isinstance(x, Tracer) or not isinstance(x, Spec))


def known_zeros(x: Value, variation: Variation) -> Mask:
    """Tell where x is zero and doesn't vary."""
    if variation.live is True or not has_data(x):
        return False
    return both(unless(variation.live), settled(ew.equal(x, 0)))


def _firm_zeros(x: Value, variation: Variation) -> Mask:
    return both(known_zeros(x, variation), unless(variation.faded))


def winning_zeros(x: Value, variation: Variation, other: Variation) -> Mask:
    """Tell where x is a zero that beats the other factor of a product, if that is infinite."""
    if (zeros := known_zeros(x, variation)) is False or variation.faded is False:
        return zeros
    may_be_pole = both(either(other.live, other.faded), unless(other.huge))
    return both(zeros, unless(both(variation.faded, may_be_pole)))


def infinite(x: Value) -> Mask:
    """Tell where x is infinite."""
    return settled(ew.equal(ew.magnitude(layout.stop_gradient(x)), math.inf))


def variation_of(
    primitive: Primitive,
    operands: Sequence[Value],
    variations: Sequence[Variation],
    y: Value,
    settings: Settings,
) -> Variation:
    """Find the variation of a call's result. What its derivatives don't read may be a spec."""
    flat, name = primitive.flat_in, primitive.name
    variations = [STEADY if i in flat else each for i, each in enumerate(variations)]
    if all(x.live is False and x.huge is False and x.faded is False for x in variations):
        return STEADY
    lives, huges, poles, fadeds = zip(*variations, strict=True)
    if name in _RETYPINGS:
        return variations[0]
    if isinstance(primitive, ew.Elementwise):
        return _elementwise(primitive, operands, variations, y)
    if isinstance(primitive, layout.Linear) or name in _LINEAR:
        live, huge, pole, faded = (
            _carried(primitive, operands, x, settings) for x in (lives, huges, poles, fadeds)
        )
        return Variation(both(live, unless(huge)), huge, pole, faded)
    lives, pole = tuple(map(either, lives, huges, fadeds)), either(*map(_any, poles))
    if name in _REDUCTIONS:
        return Variation(_carried(reductions.sum, operands, lives, settings), False, pole)
    if name in BILINEAR:
        return Variation(_bilinear(primitive, operands, lives, settings), False, pole)
    if name == "csr_matmul":  # a row varies only if one of its own terms does
        data, *pattern, x = operands
        counts = (
            primitive(_numbers(a, data, 1), *pattern, _numbers(b, x, 1), **settings)
            for a, b in [(lives[0], True), (True, lives[3])]
        )
        return Variation(settled(ew.less(0.5, layout.real(ew.add(*counts)))), False, pole)
    live = either(*map(_any, lives))
    if name in ("solve", "solve_lower", "solve_upper"):  # a column of zeros stays one
        b = operands[1]
        columns = _filled(unless(known_zeros(b, Variation(lives[1]))), b)
        live = both(_any(columns, -2), either(_any(lives[0]), _any(_filled(lives[1], b), -2)))
    return Variation(live, False, infinite(y) if has_data(y) else True)  # any may be a pole


def _filled(mask: Mask, like: Value) -> Mask:
    return mask if type(mask) is bool else layout.broadcast_to(mask, shape_of(like))


def _any(mask: Mask, axis: int | None = None) -> Mask:
    if type(mask) is bool:
        return mask
    count = reductions.sum.over(layout.cast(mask, FLOAT32), axis, keepdims=axis is not None)
    return settled(ew.less(0, count))


def _numbers(mask: Mask, like: Value, number: float) -> Value:
    """Make an array like a value, with a number where the mask holds and zeros elsewhere."""
    dtype = dtype_of(like)
    if type(mask) is bool:
        return layout.full(shape_of(like), number if mask else 0, dtype)
    return layout.broadcast_to(ew.where(mask, dtype.type(number), dtype.type(0)), shape_of(like))


def _carried(
    primitive: Primitive, operands: Sequence[Value], masks: Sequence[Mask], settings: Settings
) -> Mask:
    """Find where a linear primitive takes some entries, by sending NaNs, which never cancel."""
    active = [i for i in range(len(operands)) if i not in primitive.flat_in]
    if all(masks[i] is False for i in active):
        return False
    if all(masks[i] is True for i in active) and primitive.name not in _FILLING:
        return True
    sent = [_numbers(masks[i], x, math.nan) if i in active else x for i, x in enumerate(operands)]
    return settled(ew.is_nan(primitive(*sent, **settings)))


def meeting(
    primitive: Primitive, operands: Sequence[Value], a: Mask, b: Mask, settings: Settings
) -> Mask:
    """Tell where a bilinear primitive multiplies an entry of one mask by one of the other."""
    if type(a) is type(b) is bool or a is False or b is False:
        return a is True and b is True
    counts = primitive(_numbers(a, operands[0], 1), _numbers(b, operands[1], 1), **settings)
    return settled(ew.less(0.5, layout.real(counts)))


def _bilinear(
    primitive: Primitive, operands: Sequence[Value], lives: Sequence[Mask], settings: Settings
) -> Mask:
    def counted(i: int) -> Mask:
        return unless(known_zeros(operands[i], Variation(lives[i])))

    first: Mask = False
    second: Mask = False
    if lives[0] is not False and (lives[1] is not True or lives[0] is True):
        first = meeting(primitive, operands, lives[0], counted(1), settings)
    if lives[1] is not False and lives[0] is not True:
        second = meeting(primitive, operands, counted(0), lives[1], settings)
    return either(first, second)


def _chosen(choice: Value, yes: Mask, no: Mask) -> Mask:
    if yes is no:
        return yes
    choice = settled(choice)
    return either(both(choice, yes), both(unless(choice), no))


def _elementwise(
    primitive: Primitive, operands: Sequence[Value], variations: Sequence[Variation], y: Value
) -> Variation:
    name = primitive.name
    if name == "where":
        pairs = zip(variations[1], variations[2], strict=True)
        return Variation(*(_chosen(ew.as_mask(operands[0]), *pair) for pair in pairs))

    def result() -> Value:
        """Give y, which is not to be had only where it is linear in what varies."""
        if has_data(y) or not all(map(has_data, operands)):
            return y
        return primitive(*map(layout.stop_gradient, operands))

    if name in EXPONENTIALS:  # which can make a finite number of an infinity that went unnoticed
        variations = list(map(_noticing_overflow, operands, variations))
    live = _live(name, operands, variations, result)
    _, huge, pole, faded = (either(*masks) for masks in zip(*variations, strict=True))
    faded = either(faded, huge)
    if name in PRODUCTS and faded is not False:
        faded = both(faded, unless(either(*map(_firm_zeros, operands, variations))))
    # Any product can overflow, but a graph can't afford to ask of each.
    may_overflow = name in EXPONENTIALS or (
        name in ("mul", "slope_product", "sqr") and host_data(y) is not None
    )
    is_in_doubt = may_overflow or primitive.is_steep or huge is not False or pole is not False
    if is_in_doubt and has_data(y := result()):
        pole = either(pole, _at_pole(name, operands, [x.live for x in variations]))
        is_infinite = infinite(y)
        pole = both(is_infinite, pole)
        huge = both(both(is_infinite, unless(pole)), either(live, faded))
    if (is_fixed := _fixed_by_infinity(name, operands, variations)) is not False:
        live, huge = both(live, unless(is_fixed)), both(huge, unless(is_fixed))
    return Variation(both(live, unless(huge)), huge, pole, both(faded, unless(huge)))


def _noticing_overflow(x: Value, variation: Variation) -> Variation:
    if variation.live is False or not has_data(x):
        return variation
    new = both(both(variation.live, infinite(x)), unless(variation.pole))
    live, huge = both(variation.live, unless(new)), either(variation.huge, new)
    return variation._replace(live=live, huge=huge)


def _fixed_by_infinity(
    name: str, operands: Sequence[Value], variations: Sequence[Variation]
) -> Mask:
    """Tell where a constant decides the result, as in ``x + inf``, ``x / 0`` and ``inf ** x``."""
    pairs = zip(operands, variations, strict=True)
    constants = [x for x, how in pairs if all(mask is False for mask in how) and has_data(x)]
    if name == "pow" and variations[0].live is not True and all(map(has_data, operands)):
        is_endless = both(unless(either(*variations[0])), infinite(operands[0]))
        return both(is_endless, settled(ew.not_equal(operands[1], 0)))
    if name == "div":
        return _firm_zeros(operands[1], variations[1])
    return name in ("add", "sub", "mul") and either(*map(infinite, constants))


def _at_pole(name: str, operands: Sequence[Value], lives: Sequence[Mask]) -> Mask:
    """Tell where an infinite result would be truly so, and not merely too large."""
    if name == "div":
        return both(lives[1], lives[1] is not False and settled(ew.equal(operands[1], 0)))
    if name == "pow":
        return both(lives[0], lives[0] is not False and settled(ew.equal(operands[0], 0)))
    if name == "slope_product":  # a slope that is infinite, and hasn't overflowed, is a pole's
        return either(*(both(live, infinite(x)) for x, live in zip(operands, lives, strict=True)))
    if name == "scipy_gamma":
        return both(lives[0], settled(ew.less_equal(layout.real(operands[0]), 0)))
    return name not in _WITHOUT_POLES and either(*lives)


def _live(
    name: str,
    operands: Sequence[Value],
    variations: Sequence[Variation],
    result: Callable[[], Value],
) -> Mask:
    lives = [variation.live for variation in variations]
    live, a, b = either(*lives), operands[0], operands[-1]
    if name in PRODUCTS:
        return both(live, unless(either(*map(known_zeros, operands, variations))))
    if name == "relu":
        return both(live, settled(ew.not_equal(result(), 0)))
    if name in ("maximum", "minimum"):
        a, b = (a, b) if name == "maximum" else (b, a)
        losing = settled(ew.less(a, b)), settled(ew.less(b, a))
        return either(*map(both, lives, map(unless, losing)))
    if name == "pow":
        live = both(live, unless(known_zeros(b, variations[1])))
    if name in (*_QUOTIENTS, "pow", "xlogy") and lives[0] is not True and lives[1] is not False:
        # Where the first operand is a known zero, the result stays 0.
        if name in _QUOTIENTS and not has_data(a):
            is_zero = both(settled(ew.equal(result(), 0)), unless(infinite(b)))
        else:
            is_zero = both(settled(ew.equal(a, 0)), name != "pow" or settled(ew.equal(result(), 0)))
        live = both(live, unless(both(unless(lives[0]), is_zero)))
    if name in _QUOTIENTS:  # a number over one that has overflowed
        live = both(live, unless(variations[1].huge))
    return live
