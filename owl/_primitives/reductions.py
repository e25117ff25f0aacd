"""Primitives that reduce axes. Their axes are sorted, distinct and never none."""

import math
import operator
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives.layout import Linear, after_batch, broadcast_to, cast, reshape, without
from owl._tracing.dispatch import RESULT, Domain, Primitive
from owl._tracing.values import INT64, Shaped, Spec, Value, dtype_of, shape_of
from owl.backends._protocol import Shape

Axes: TypeAlias = SupportsIndex | Iterable[SupportsIndex] | None


def as_ints(given: Any) -> Shape:
    """Read one int or a sequence of them."""
    is_sequence = type(given) is not int and (isinstance(given, (tuple, list)) or np.ndim(given))
    return tuple(map(operator.index, given if is_sequence else (given,)))


def normal_axis(axis: SupportsIndex, rank: int) -> int:
    """Check an axis, and count it from the front."""
    position = operator.index(axis)
    if not -rank <= position < rank:
        raise np.exceptions.AxisError(f"axis {position} is out of range for {rank} axes")
    return position % rank


def normal_axes(axes: Axes, rank: int) -> Shape:
    """Check one axis or several, or take all for None. They keep their order."""
    if axes is None:
        return tuple(range(rank))
    if type(axes) is int:
        return (normal_axis(axes, rank),)
    listed = as_ints(axes)
    normal = tuple(normal_axis(axis, rank) for axis in listed)
    if len(set(normal)) != len(normal):
        raise ValueError(f"an axis is repeated in {listed}")
    return normal


def _kept(shape: Shape, axes: Shape) -> Shape:
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


class _Reduction(Primitive):
    def over(self, x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
        """Reduce over axes that are given as NumPy takes them."""
        rank = len(shape_of(x))
        chosen = tuple(range(rank) if axes is None else sorted(normal_axes(axes, rank)))
        if not chosen:
            return self._of_one(x)
        return self.call((x,), {"axes": chosen, "keepdims": bool(keepdims)})

    def _of_one(self, x: Value) -> Value:
        return ew.where(True, x, x)  # a copy, and a Python number stays one

    def infer(self, x: Spec, *, axes: Shape, keepdims: bool) -> Spec:
        return Spec(_kept(x.shape, axes) if keepdims else without(x.shape, *axes), x.dtype)

    def batch(
        self, size: int, batched: Sequence[bool], x: Value, *, axes: Shape, keepdims: bool
    ) -> Value:
        return self(x, axes=after_batch(axes), keepdims=keepdims)


class _Sum(_Reduction, Linear):
    def over(self, x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
        dtype = dtype_of(x)
        if dtype.kind in "biu":  # as NumPy widens them
            x = cast(x, np.dtype(np.uint64) if dtype.kind == "u" else INT64)
        return _Reduction.over(self, x, axes, keepdims)

    def transposed(self, dy: Value, x: Spec, *, axes: Shape, keepdims: bool) -> Value:
        if axes[-1] >= len(axes) and not keepdims:  # leading axes need no putting back
            dy = reshape(dy, _kept(x.shape, axes))
        return broadcast_to(dy, x.shape)


class _Weighted(_Reduction):
    """A reduction whose derivative is a weighted sum."""

    _adjoint_product: Primitive = ew.slope_product

    @cached_property
    def under_root(self) -> Primitive:
        twin = copy(self)
        twin._adjoint_product = ew.chain
        return twin

    def weights(self, x: Value, y: Value, axes: Shape) -> Value:
        """Return the slope in each element, given a y that has kept its axes."""
        raise NotImplementedError

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0, RESULT)

    def partial_jvp(
        self, position: int, tangent: Value, y: Value, x: Value, *, axes: Shape, keepdims: bool
    ) -> Value:
        weights = self.weights(x, reshape(y, _kept(shape_of(x), axes)), axes)
        return sum(ew.slope_product(tangent, weights), axes=axes, keepdims=keepdims)

    def partial_vjp(
        self, position: int, dy: Value, y: Value, x: Value, *, axes: Shape, keepdims: bool
    ) -> Value:
        kept = _kept(shape_of(x), axes)
        return self._adjoint_product(reshape(dy, kept), self.weights(x, reshape(y, kept), axes))


class _Extremum(_Weighted):
    domain = Domain.INTEGER

    def infer(self, x: Spec, *, axes: Shape, keepdims: bool) -> Spec:
        if any(x.shape[axis] == 0 for axis in axes):
            raise ValueError(f"there is no {self.name}imum along an empty axis")
        return super().infer(x, axes=axes, keepdims=keepdims)

    def weights(self, x: Value, y: Value, axes: Shape) -> Value:
        winners = cast(ew.logical_or(ew.equal(x, y), ew.is_nan(x)), dtype_of(x))
        return ew.div(winners, sum(winners, axes=axes, keepdims=True))


class _Norm(_Weighted):
    domain = Domain.REAL
    is_steep = True

    def _of_one(self, x: Value) -> Value:
        return ew.hypot(x, 0.0)

    def weights(self, x: Value, y: Value, axes: Shape) -> Value:
        return ew.ratio(x, y)

    def decompose(self, x: Shaped, *, axes: Shape, keepdims: bool) -> Value:
        if any(x.shape[axis] == 0 for axis in axes):
            return sum(x, axes=axes, keepdims=keepdims)
        # Dividing by a power of two is exact. One near the largest element keeps the squares in
        # range, and the 0.99 keeps it in range itself.
        largest = max(ew.abs(x), axes=axes, keepdims=True)
        usable = ew.logical_and(ew.less(0, largest), ew.is_finite(largest))
        scale = ew.pow(2.0, ew.floor(ew.mul(ew.log2(ew.where(usable, largest, 1)), 0.99)))
        total = sum(ew.sqr(ew.div(x, scale)), axes=axes, keepdims=True)
        length = ew.mul(ew.sqrt(total), scale)
        return length if keepdims else reshape(length, without(shape_of(x), *axes))


sum = _Sum("sum")
max = _Extremum("max")
min = _Extremum("min")
norm = _Norm("norm")


def mean(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """Average over axes."""
    shape = shape_of(x)
    count = math.prod(map(shape.__getitem__, normal_axes(axes, len(shape))))
    (dtype,) = ew.exp.operand_dtypes([x])
    return ew.div(sum.over(x if dtype_of(x) == dtype else cast(x, dtype), axes, keepdims), count)
