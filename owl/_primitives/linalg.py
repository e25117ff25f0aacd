"""Matrix primitives, on stacks of matrices."""

import math
from collections.abc import Collection, Sequence
from copy import copy
from functools import cached_property

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives.factored import Factored
from owl._primitives.layout import reshape, transpose, unbroadcast, with_equal_ranks
from owl._primitives.reductions import sum
from owl._tracing.dispatch import RESULT, Domain, Primitive
from owl._tracing.errors import explained
from owl._tracing.values import NO_SETTINGS, Computed, Shaped, Spec, Value, shape_of


def _check_depths(columns: int, rows: int) -> None:
    if columns != rows:
        raise ValueError(f"the first operand has {columns} columns but the second has {rows} rows")


def _checked(product: Value) -> Value:
    return ew.checked.call((product,), NO_SETTINGS)


class _Product(Primitive):
    # Multiplies an adjoint by an operand, where no sum follows.
    _outer: Primitive = ew.slope_product

    @cached_property
    def under_root(self) -> Primitive:
        twin = copy(self)
        twin._outer = ew.chain
        return twin

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return [1 - position for position in varying]


class _Matmul(_Product):
    def infer(self, a: Spec, b: Spec) -> Spec:
        _check_depths(a.shape[-1], b.shape[-2])
        stack = a.shape[:-2]
        if len(b.shape) > 2:
            try:
                stack = np.broadcast_shapes(stack, b.shape[:-2])
            except ValueError:
                raise ValueError(f"stacks of {stack} and {b.shape[:-2]} don't broadcast") from None
        return Spec((*stack, a.shape[-2], b.shape[-1]), a.dtype)

    def decompose(self, a: Shaped, b: Shaped) -> Value:
        rows = reshape(a, (*a.shape, 1))
        return sum.over(ew.mul(rows, reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))), -2)

    def partial_jvp(self, position: int, tangent: Value, y: Spec, a: Value, b: Value) -> Value:
        return _checked(_matmul(tangent, b) if position == 0 else _matmul(a, tangent))

    def partial_vjp(self, position: int, dy: Shaped, y: Spec, a: Shaped, b: Shaped) -> Value:
        if y.shape[-2:] == (1, 1):
            own, other = (b, a) if position else (a, b)
            return unbroadcast(self._outer(dy, swap(other)), shape_of(own))
        if position == 0:
            return unbroadcast(_checked(_matmul(dy, swap(b))), shape_of(a))
        if len(b.shape) == 2:  # one tall product also sums over the stack
            rows = math.prod(a.shape[:-1])
            a, dy = reshape(a, (rows, a.shape[-1])), reshape(dy, (rows, dy.shape[-1]))
        return unbroadcast(_checked(_matmul(swap(a), dy)), shape_of(b))

    def batch(self, size: int, batched: Sequence[bool], a: Shaped, b: Shaped) -> Value:
        if len(a.shape) == 2 and len(b.shape) == 3 and b.shape[-1] == 1:
            # One matrix times many vectors is a single product of matrices.
            products = self(reshape(b, b.shape[:2]), swap(a))
            return reshape(products, (size, a.shape[0], 1))
        return self(*with_equal_ranks(batched, (a, b)))


class _MatrixTimesVector(_Product):
    """A matrix, or a single row, times a vector."""

    is_shorthand = True

    def infer(self, a: Spec, x: Spec) -> Spec:
        _check_depths(a.shape[-1], x.shape[0])
        return Spec(a.shape[:-1], a.dtype)

    def decompose(self, a: Shaped, x: Shaped) -> Value:
        matrix = a if len(a.shape) == 2 else reshape(a, (1, *a.shape))
        return reshape(_matmul(matrix, reshape(x, (*x.shape, 1))), a.shape[:-1])

    def partial_jvp(self, position: int, tangent: Value, y: Spec, a: Value, x: Value) -> Value:
        return _checked(_matvec(tangent, x) if position == 0 else _matvec(a, tangent))

    def partial_vjp(self, position: int, dy: Shaped, y: Spec, a: Shaped, x: Value) -> Value:
        if len(a.shape) == 1:
            return self._outer.call((dy, a if position else x), NO_SETTINGS)
        if position == 0:
            return self._outer(reshape(dy, (*dy.shape, 1)), x)
        return _checked(_matvec.call((transpose(a, (1, 0)), dy), NO_SETTINGS))


class Inverse(Factored):
    """The inverse of each matrix."""

    can_fail = True
    domain = Domain.COMPLEX

    def infer(self, x: Spec) -> Spec:
        if len(x.shape) < 2 or x.shape[-1] != x.shape[-2]:
            raise np.linalg.LinAlgError("only a square matrix, or a stack of them, has an inverse")
        return x

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (RESULT,)

    def partial_jvp(self, position: int, tangent: Value, y: Value, x: Spec) -> Value:
        return ew.neg(_matmul(y, _matmul(tangent, y)))

    def partial_vjp(self, position: int, dy: Value, y: Value, x: Spec) -> Value:
        return self.partial_jvp(position, dy, swap(y), x)

    def batch(self, size: int, batched: Sequence[bool], x: Value) -> Value:
        return self(x)


_matmul = _Matmul("matmul")
_matvec = _MatrixTimesVector("matvec")
inv = Inverse("inv")


def swap(x: Value) -> Computed:
    """Transpose each matrix of a stack."""
    rank = len(shape_of(x))
    return transpose(x, (*range(rank - 2), rank - 1, rank - 2))


def matmul(a: Value, b: Value) -> Value:
    """Multiply as ``@`` does: a vector is a row on the left and a column on the right."""
    try:
        return _any_product(a, b)
    except ValueError as error:
        raise explained(error, "matmul", (a, b)) from None


def _any_product(a: Value, b: Value) -> Value:
    left, right = shape_of(a), shape_of(b)
    if not left or not right:
        raise ValueError("a scalar has no matrix product; multiply it with * instead")
    if len(left) > 1 and len(right) > 1:
        return _matmul.call((a, b), NO_SETTINGS)
    if len(left) <= 2 and len(right) == 1:
        return _matvec.call((a, b), NO_SETTINGS)
    if len(right) == 2 and left == right[:1]:
        return _matvec.call((transpose(b, (1, 0)), a), NO_SETTINGS)
    product = _matmul(
        reshape(a, (1, *left)) if len(left) == 1 else a,
        reshape(b, (*right, 1)) if len(right) == 1 else b,
    )
    *stack, rows, columns = product.shape
    return reshape(product, stack + [rows] * (len(left) > 1) + [columns] * (len(right) > 1))
