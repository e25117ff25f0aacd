"""Primitives on stacks of square matrices: linear systems, determinants and the exponential."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.factored import Factored
from owl._primitives.linalg import Inverse, inv, matmul, swap
from owl._tracing.dispatch import EVERY_OPERAND, RESULT, Domain, Primitive
from owl._tracing.values import (
    Computed,
    Settings,
    Shaped,
    Spec,
    Value,
    dtype_of,
    shape_of,
    to_numpy,
)
from owl.backends._protocol import Shape


class OfMatrix(Primitive):
    """A function of each matrix in one stack."""

    domain = Domain.COMPLEX

    def batch(self, size: int, batched: Sequence[bool], x: Value, /, **settings: Any) -> Value:
        return self(x, **settings)


class OfMatrices(Primitive):
    """A function of one matrix from each of several stacks, which broadcast."""

    domain = Domain.COMPLEX

    def batch(self, size: int, batched: Sequence[bool], /, *stacks: Any, **settings: Any) -> Value:
        return self(*layout.with_equal_ranks(batched, stacks), **settings)


def stack_of(*stacks: Shaped | Spec) -> Shape:
    """Broadcast the axes along which some matrices are stacked."""
    return np.broadcast_shapes(*(x.shape[:-2] for x in stacks))


def require_square(x: Shaped | Spec) -> None:
    """Refuse anything but a stack of square matrices."""
    if len(shape_of(x)) < 2 or x.shape[-1] != x.shape[-2]:
        raise np.linalg.LinAlgError("expected a square matrix, or a stack of them")


def hermitian(x: Value) -> Value:
    """Take the conjugate transpose of each matrix."""
    return layout.conj(swap(x))


def lower_half(x: Value) -> Value:
    """Keep what is below the diagonal, and half of what is on it."""
    size, dtype = shape_of(x)[-1], dtype_of(x)
    return ew.mul(x, np.tri(size, dtype=dtype) - np.eye(size, dtype=dtype) / 2)


def _trace_of_product(a: Value, b: Value) -> Value:
    return reductions.sum.over(ew.mul(swap(a), b), (-2, -1))


def _scaled(matrices: Value, numbers: Value) -> Value:
    return ew.mul(matrices, layout.reshape(numbers, (*shape_of(numbers), 1, 1)))


def batch_of_systems(
    solver: Callable[[Value, Value], Computed],
    size: int,
    batched: Sequence[bool],
    a: Shaped,
    b: Shaped,
) -> Value:
    """Batch a solver that treats each column of b alike."""
    if len(a.shape) == 2 and len(b.shape) == 3:  # one factorisation serves every item
        _, rows, columns = b.shape
        wide = solver(a, layout.reshape(layout.move_axis(b, 0, 1), (rows, size * columns)))
        return layout.move_axis(layout.reshape(wide, (wide.shape[0], size, columns)), 1, 0)
    return solver(*layout.with_equal_ranks(batched, (a, b)))


class _Solve(Factored):
    """Solve ``a @ y = b`` for a matrix y. With `lower` true or false, read one triangle of a."""

    can_fail = True
    domain = Domain.COMPLEX

    def __init__(self, name: str, lower: bool | None) -> None:
        super().__init__(name)
        self._lower = lower

    def infer(self, a: Spec, b: Spec) -> Spec:
        require_square(a)
        if len(b.shape) < 2 or a.shape[-1] != b.shape[-2]:
            raise ValueError(f"the right-hand side must have {a.shape[-1]} rows")
        return Spec(stack_of(a, b) + b.shape[-2:], a.dtype)

    def _part_read(self, a: Value) -> Value:
        if self._lower is None:
            return a
        triangle = np.tri(shape_of(a)[-1], dtype=bool)
        return ew.where(triangle if self._lower else triangle.T, a, 0)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0, RESULT)

    def jvp(
        self, tangents: dict[int, Value], y: Value, operands: Sequence[Value], settings: Settings
    ) -> Value:
        change = tangents.get(1, 0)
        if 0 in tangents:
            change = ew.sub(change, matmul(self._part_read(tangents[0]), y))
        return self(operands[0], change)

    def vjp(
        self,
        varying: Sequence[int],
        dy: Value,
        y: Value,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        transposed = {None: solve, True: solve_upper, False: solve_lower}[self._lower]
        db = transposed.sharing(self, transposed=True)(swap(operands[0]), dy)
        return [
            layout.unbroadcast(
                db if i else self._part_read(ew.neg(matmul(db, swap(y)))), shape_of(operands[i])
            )
            for i in varying
        ]

    def batch(self, size: int, batched: Sequence[bool], a: Shaped, b: Shaped) -> Value:
        return batch_of_systems(self, size, batched, a, b)


class _Square(OfMatrix):
    def infer(self, x: Spec) -> Spec:
        require_square(x)
        return Spec(x.shape, x.dtype)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0,)


class _Cholesky(_Square):
    """Of a Hermitian matrix, whose tangent is Hermitian too."""

    can_fail = True

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (RESULT,)

    def partial_jvp(self, position: int, tangent: Value, y: Value, x: Spec) -> Value:
        whitened = swap(solve_lower(layout.conj(y), swap(solve_lower(y, tangent))))
        return matmul(y, lower_half(whitened))

    def partial_vjp(self, position: int, dy: Value, y: Value, x: Spec) -> Value:
        half = solve_upper(swap(y), lower_half(matmul(swap(y), dy)))
        return swap(solve_upper(hermitian(y), swap(half)))


class _Exponential(_Square):
    def derivative(self, x: Shaped, tangent: Value) -> Value:
        """Read the derivative off the corner of ``expm([[x, tangent], [0, x]])``."""
        size, last = x.shape[-1], len(x.shape) - 1
        if size == 0:
            return tangent
        # A large tangent would cause needless squarings, which lose accuracy.
        largest = reductions.max.over(ew.magnitude(layout.stop_gradient(tangent)), (-2, -1), True)
        scale = ew.where(ew.less(0, largest), largest, 1)
        top = layout.concatenate([x, ew.div(tangent, scale)], last)
        bottom = layout.concatenate([layout.zeros_like(x), x], last)
        upper = layout.slice_along(
            self(layout.concatenate([top, bottom], last - 1)), last - 1, slice(0, size, 1)
        )
        return ew.mul(layout.slice_along(upper, last, slice(size, 2 * size, 1)), scale)

    def partial_jvp(self, position: int, tangent: Value, y: Spec, x: Shaped) -> Value:
        return self.derivative(x, tangent)

    def partial_vjp(self, position: int, dy: Value, y: Spec, x: Value) -> Value:
        return self.derivative(swap(x), dy)


class _WellConditionedInverse(Inverse):
    """``inv(x)`` in the second derivative of ``det``, as older graph files hold it."""

    def decompose(self, x: Value) -> Value:
        matrices = to_numpy(x)
        if matrices.size and np.any(
            np.linalg.cond(matrices, 1) > np.finfo(matrices.dtype).eps ** -0.6
        ):
            raise np.linalg.LinAlgError(
                "the second derivative of det would be inaccurate for a matrix this close to "
                "singular; use np.linalg.slogdet, or scale the matrix"
            )
        return inv(x)


class WithDerivatives(OfMatrices):
    """A function f of a square matrix, or f's derivative in the direction of each further operand.

    f's transpose must be the gradient of some number, as the adjugate's is of the determinant. Then
    ``trace(g @ f(x, *directions))`` is symmetric in g and the directions, which gives the adjoints.
    """

    def infer(self, x: Spec, *directions: Spec) -> Spec:
        require_square(x)
        if any(direction.shape[-2:] != x.shape[-2:] for direction in directions):
            raise ValueError("a direction must have the shape of the matrix")
        return Spec(stack_of(x, *directions) + x.shape[-2:], x.dtype)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return EVERY_OPERAND

    def partial_jvp(
        self, position: int, tangent: Value, y: Spec, x: Value, *directions: Value
    ) -> Value:
        return self(x, *(e for i, e in enumerate(directions, 1) if i != position), tangent)

    def partial_vjp(self, position: int, dy: Value, y: Spec, *operands: Value) -> Value:
        adjoint = swap(self.partial_jvp(position, swap(dy), y, *operands))
        return layout.unbroadcast(adjoint, shape_of(operands[position]))


def _window(x: Shaped, row: int, column: int, size: int) -> Value:
    last = len(x.shape) - 1
    rows = layout.slice_along(x, last - 1, slice(row, row + size, 1))
    return layout.slice_along(rows, last, slice(column, column + size, 1))


def _adjugate(x: Shaped) -> Value:
    """Write out a small matrix's cofactors, whose derivatives exist where it is singular too."""
    size, last, dtype = x.shape[-1], len(x.shape) - 1, dtype_of(x)
    if size == 1:
        return layout.full(x.shape, 1, dtype)
    if size == 2:
        return ew.mul(swap(layout.flip(x, (last - 1, last))), np.array([[1, -1], [-1, 1]], dtype))
    if size != 3:
        return _any_adjugate(x)
    x = layout.cast(swap(x), np.promote_types(dtype, np.float64))  # float32's products are exact
    for axis in (last - 1, last):
        x = layout.concatenate([x, x], axis)
    down, up = (ew.mul(_window(x, 1, i, 3), _window(x, 2, 3 - i, 3)) for i in (1, 2))
    return layout.cast(ew.sub(down, up), dtype)


class _Determinant(_Square):
    """A number whose gradient is the transpose of `slope` of the matrix."""

    def slope(self, x: Shaped) -> Value:
        return _adjugate(x)

    def infer(self, x: Spec) -> Spec:
        return Spec(super().infer(x).shape[:-2], x.dtype)

    def decompose(self, x: Shaped) -> Computed:
        if not 0 < x.shape[-1] <= 3:
            return NotImplemented
        wide = layout.cast(x, np.promote_types(dtype_of(x), np.float64))
        return layout.cast(
            ew.div(_trace_of_product(_adjugate(wide), wide), x.shape[-1]), dtype_of(x)
        )

    def partial_jvp(self, position: int, tangent: Value, y: Spec, x: Shaped) -> Value:
        return _trace_of_product(self.slope(x), tangent)

    def partial_vjp(self, position: int, dy: Value, y: Spec, x: Shaped) -> Value:
        return _scaled(swap(self.slope(x)), dy)


class _LogDeterminant(Factored, _Determinant):
    def slope(self, x: Value) -> Value:
        return inv.sharing(self)(x)


class _DeterminantSign(Factored, _Determinant):
    flat_in = EVERY_OPERAND


solve: Factored = _Solve("solve", None)
solve_lower: Factored = _Solve("solve_lower", True)
solve_upper: Factored = _Solve("solve_upper", False)
cholesky = _Cholesky("cholesky")
expm = _Exponential("expm")
_WellConditionedInverse("well_conditioned_inv")
_any_adjugate = WithDerivatives("adjugate")  # det(x) * inv(x), which exists for a singular x too
det = _Determinant("det")
log_det = _LogDeterminant("log_det")  # of the absolute value, for a real matrix
det_sign = _DeterminantSign("det_sign")
