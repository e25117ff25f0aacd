"""Products along the last axis, whose factors are taken in order.

Regrouping them could overflow where NumPy doesn't: a thousand 2s alternate harmlessly with as many
halves. No derivative divides by a factor that may be zero.
"""

from collections.abc import Collection, Sequence

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.dispatch import RESULT, Primitive
from owl._tracing.values import Computed, Shaped, Spec, Value, dtype_of, shape_of


def _last_axis(x: Value) -> int:
    return len(shape_of(x)) - 1


def _delayed(x: Shaped, gap: int, filler: int) -> Computed:
    """Shift along the last axis, and fill the places that fall empty."""
    *front, length = shape_of(x)
    kept = layout.slice_along(x, len(front), slice(0, length - gap))
    return layout.concatenate([layout.full((*front, gap), filler, dtype_of(x)), kept], len(front))


def _backwards(x: Value) -> Computed:
    return layout.flip(x, [_last_axis(x)])


def _gaps(x: Value) -> list[int]:
    return [2**i for i in range((shape_of(x)[-1] - 1).bit_length())]


def _recurrence(factors: Shaped, terms: Shaped) -> Value:
    """Solve z[k] = factors[k] * z[k - 1] + terms[k], in log n steps on whole arrays."""
    for gap in _gaps(terms):
        terms = ew.add(terms, ew.slope_product(_delayed(terms, gap, 0), factors))
        factors = ew.mul(factors, _delayed(factors, gap, 1))
    return terms


def _is_in_range(x: Value) -> Value:
    """Tell where x has neither overflowed nor lost digits to underflow."""
    size, limits = ew.magnitude(layout.stop_gradient(x)), np.finfo(dtype_of(x))
    return ew.logical_and(ew.less_equal(float(limits.tiny), size), ew.is_finite(size))


class _Product(Primitive):
    """The last axis must not be empty."""

    def batch(self, size: int, batched: Sequence[bool], x: Value) -> Value:
        return self(x)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0, RESULT)

    def infer(self, x: Spec) -> Spec:
        if not x.shape or not x.shape[-1]:
            raise ValueError("it needs at least one factor")
        return Spec(x.shape, x.dtype)


class _Cumprod(_Product):
    def decompose(self, x: Shaped) -> Value:
        *front, length = shape_of(x)
        products = [layout.slice_along(x, len(front), 0)]
        for k in range(1, length):
            products.append(ew.mul(products[-1], layout.slice_along(x, len(front), k)))
        return layout.stack(products, len(front))

    def partial_jvp(self, position: int, tangent: Value, y: Shaped, x: Shaped) -> Value:
        scale, factors, before = self._scaled(x, y)
        return ew.slope_product(_recurrence(factors, ew.slope_product(tangent, before)), scale)

    def partial_vjp(self, position: int, dy: Value, y: Shaped, x: Shaped) -> Value:
        scale, factors, before = self._scaled(x, y)
        later = _recurrence(
            _delayed(_backwards(factors), 1, 1), _backwards(ew.slope_product(dy, scale))
        )
        return ew.slope_product(_backwards(later), before)

    def _scaled(self, x: Value, y: Shaped) -> tuple[Computed, Computed, Computed]:
        """Return a scale for each product, and in its units the factor and the product before.

        The scale is 1, unless the products span so much of the range that a run of factors could
        leave it. Then it is the power of two below each product.
        """
        in_range = _is_in_range(y)
        exponents = ew.floor(ew.log2(ew.where(in_range, ew.magnitude(layout.stop_gradient(y)), 1)))
        span = ew.sub(*(end.over(exponents, -1, True) for end in (reductions.max, reductions.min)))
        is_wide = ew.less(np.finfo(dtype_of(y)).maxexp // 2, span)
        is_needed = ew.logical_and(is_wide, reductions.min.over(in_range, -1, True))
        scale = ew.pow(2.0, ew.where(is_needed, exponents, 0))
        factors = ew.mul(x, ew.div(_delayed(scale, 1, 1), scale))
        return scale, factors, ew.div(_delayed(y, 1, 1), scale)


class _Prod(_Product):
    def infer(self, x: Spec) -> Spec:
        return Spec(super().infer(x).shape[:-1], x.dtype)

    def decompose(self, x: Shaped) -> Value:
        return layout.slice_along(cumprod(x), _last_axis(x), shape_of(x)[-1] - 1)

    def partial_jvp(self, position: int, tangent: Value, y: Shaped, x: Shaped) -> Value:
        return reductions.sum.over(ew.slope_product(tangent, self._of_others(x, y)), -1)

    def partial_vjp(self, position: int, dy: Value, y: Shaped, x: Shaped) -> Value:
        return ew.slope_product(layout.reshape(dy, (*shape_of(y), 1)), self._of_others(x, y))

    def _of_others(self, x: Shaped, y: Shaped) -> Value:
        """For each factor, multiply all the others."""
        y = layout.reshape(y, (*shape_of(y), 1))
        before = cumprod(_delayed(x, 1, 1))
        after = _backwards(cumprod(_delayed(_backwards(x), 1, 1)))
        # Taken from the far end, the product may leave the range although y didn't.
        stays = reductions.min.over(_is_in_range(after), -1, True)
        is_lost = ew.logical_and(_is_in_range(y), ew.logical_not(stays))
        quotient = ew.div(y, ew.where(is_lost, x, 1))
        return ew.where(is_lost, quotient, ew.mul(before, ew.where(is_lost, 1, after)))


cumprod = _Cumprod("cumprod")
prod = _Prod("prod")
