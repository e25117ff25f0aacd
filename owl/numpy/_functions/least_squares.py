"""``lstsq`` and ``pinv``, whose values are LAPACK's.

Their derivatives are those of a solution by QR. The textbook formula multiplies pseudo-inverses,
which squares the condition number, and QR doesn't even mind how the columns are scaled. Where
singular values are cut off, QR works within the space of those that are kept.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl._ir.vertex import Vertex
from owl._primitives import checks, layout, solvers
from owl._tracing.dispatch import RESULT, Domain, Primitive
from owl._tracing.values import Settings, Shaped, Spec, Tracer, Value, data_if_known, innermost
from owl.algodiff._modes.batching import Batched
from owl.algodiff._modes.dual import Dual
from owl.algodiff._modes.forward import forward_jvp
from owl.algodiff._modes.tape import Tape
from owl.numpy._covering.table import (
    Array,
    applied,
    constant,
    converted,
    covers,
    dtype,
    fresh,
    is_known_finite,
)
from owl.numpy._functions import factorisations as factor
from owl.numpy._functions.factorisations import dagger
from owl.numpy._functions.linalg import epsilon, from_triangle, is_known, require_matrices

_covers = partial(covers, within="numpy.linalg")

_NO_RESIDUALS = (
    "lstsq's residuals are empty for a matrix without full rank, and a graph can't change a shape; "
    "compute np.sum((b - a @ x) ** 2, axis=0) instead"
)


def _qr(a: Any, dropped: Any = None) -> tuple[Any, Any]:
    """Factorise a tall matrix. Each dropped column gives zeros in Q, and leaves R regular."""
    rows, columns = a.shape[-2:]
    if dropped is not None:
        placeholders = converted(dropped & np.eye(columns, dtype=bool), a.dtype)
        a = np.concatenate([np.where(dropped, 0, a), placeholders], -2)
    packed = applied(factor.qr, a)
    return packed[..., :rows, :], packed[..., a.shape[-2] :, :]


def _depth(x: Value) -> int:
    """Count the derivatives that are being taken of a value."""
    if isinstance(x, Batched):
        return _depth(x.items)
    if isinstance(x, Vertex):
        return x.level.derivatives_to_come
    return 1 + _depth(x.primal) if isinstance(x, Dual) else 0


def _kept_space(a: Any, dropped: Any) -> Any:
    """Return a basis of a tall matrix's kept right singular vectors, which follows the matrix.

    The vectors have no derivatives where singular values repeat, but the space that they span has.
    So hold them fixed, and tilt the kept ones towards the dropped ones until the Gram matrix
    doesn't couple the two. The tilt is 0 here, and each correction makes one more derivative exact.
    """
    _, s, v = factor.singular_triplets(applied(factor.svd, constant(a)), a.shape[-2])
    scale = np.where(s[..., None, :1] > 0, s[..., None, :1], 1)
    turned, squares = a @ v / scale, (s[..., None, :] / scale) ** 2
    gram, couples = dagger(turned) @ turned, dropped.mT & ~dropped
    gaps, identity = np.where(couples, squares - squares.mT, 1), np.eye(a.shape[-1])
    tilt = np.where(couples, gram / gaps, 0)
    for _ in range(_depth(as_value(a)) + 1):  # some to spare: a graph may be differentiated later
        tilt = tilt + np.where(couples, (identity - tilt) @ gram @ (identity + tilt) / gaps, 0)
    return np.where(np.any(dropped, -1, keepdims=True), v + v @ tilt, identity)


def _solution(a: Any, b: Any, rank: Any) -> Any:
    """Multiply b, or the identity for None, by the pseudo-inverse that keeps so many values."""
    is_wide = a.shape[-2] < a.shape[-1]
    tall, v = dagger(a) if is_wide else a, None
    if is_known(np.all(rank == tall.shape[-1])):
        q, r = _qr(tall)
    else:
        dropped = np.arange(tall.shape[-1]) >= np.reshape(rank, (*np.shape(rank), 1, 1))
        dropped = np.broadcast_to(dropped, (*a.shape[:-2], 1, tall.shape[-1]))
        v = _kept_space(tall, dropped)
        q, r = _qr(tall @ v, dropped)
    if not is_wide:
        x = applied(solvers.solve_upper, r, dagger(q) if b is None else dagger(q) @ b)
        return x if v is None else v @ x
    b = np.eye(a.shape[-2], dtype=a.dtype) if b is None else b
    return q @ applied(solvers.solve_lower, dagger(r), b if v is None else dagger(v) @ b)


class _Modelled(Primitive):
    """A primitive whose derivatives are those of another way to compute it."""

    domain = Domain.COMPLEX

    def model(self, y: Any, *operands: Any, **settings: Any) -> Any:
        """Compute the result again, from handles in double precision."""
        raise NotImplementedError

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0, 1, RESULT)

    def _flat(self, varying: Sequence[int], y: Shaped, operands: Any, settings: Settings) -> Any:
        double = np.promote_types(y.dtype, np.float64)

        def f(moved: list[Value]) -> tuple[list[Value], list[Value]]:
            given = dict(enumerate(operands)) | dict(zip(varying, moved, strict=True))
            widened = [hold(layout.cast(x, double)) for x in given.values()]
            again = self.model(constant(hold(y)), *widened, **settings)
            if not is_known_finite(hold(y)):  # its rank is then unknown, and would count as 0
                lost = np.where(np.isnan(constant(hold(y))), np.nan, 0)
                again = again + lost * np.sum(widened[0], (-2, -1), keepdims=True)
            return [layout.cast(as_value(again), y.dtype)], []

        return f, [operands[i] for i in varying]

    def jvp(
        self, tangents: dict[int, Value], y: Shaped, operands: Sequence[Value], settings: Settings
    ) -> Value:
        f, xs = self._flat(list(tangents), y, operands, settings)
        return forward_jvp(f, xs, list(tangents.values()), within_rule=True)[1][0]

    def vjp(
        self,
        varying: Sequence[int],
        dy: Value,
        y: Shaped,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        return Tape(*self._flat(varying, y, operands, settings), within_rule=True).vjp([dy])


class _LeastSquares(_Modelled):
    """The solution for a matrix b, above a row that repeats the rank."""

    def infer(self, a: Spec, b: Spec, *, rcond: float, driver: str) -> Spec:
        if min(len(a.shape), len(b.shape)) < 2 or a.shape[-2] != b.shape[-2]:
            raise np.linalg.LinAlgError("a and b must be matrices with as many rows as each other")
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return Spec((*stack, a.shape[-1] + 1, b.shape[-1]), a.dtype)

    def batch(self, size: int, batched: Sequence[bool], a: Shaped, b: Shaped, **how: Any) -> Value:
        return solvers.batch_of_systems(partial(self, **how), size, batched, a, b)

    def rank(self, y: Any, a: Any, **settings: Any) -> Any:
        """Read the rank off a result. In a graph, a constant matrix has a known one."""
        if data_if_known(as_value(y)) is None and data_if_known(as_value(a)) is not None:
            y = applied(
                self,
                converted(constant(a), y.dtype),
                np.zeros((a.shape[-2], 1), y.dtype),
                **settings,
            )
        return converted(np.real(y[..., -1, 0]), np.int64)

    def model(self, y: Any, a: Any, b: Any, **settings: Any) -> Any:
        if not a.size:
            return y
        rank = self.rank(y, a, **settings)
        a = np.broadcast_to(a, (*np.shape(rank), *a.shape[-2:]))
        x = _solution(a, b, rank)
        if settings["driver"] == "gelsy":  # it truncates in a way of its own, if that matters
            misses = abs(constant(x) - y[..., :-1, :]) > epsilon(y) ** 0.5 * np.max(
                abs(y[..., :-1, :]), -2, keepdims=True
            )
            x = x * np.where(misses, np.nan, 1)
        return np.concatenate([x, y[..., -1:, :]], -2)


class _PseudoInverse(_Modelled):
    def infer(self, x: Spec, *, rtol: float) -> Spec:
        require_matrices(x)
        return Spec((*x.shape[:-2], x.shape[-1], x.shape[-2]), x.dtype)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0, RESULT)

    def batch(self, size: int, batched: Sequence[bool], x: Value, *, rtol: float) -> Value:
        return self(x, rtol=rtol)

    def model(self, y: Any, a: Any, *, rtol: float) -> Any:
        if not a.size:
            return y
        # Well clear of the cutoff, no singular value was dropped, and none need be found.
        fixed, size = constant(a), min(a.shape[-2:])
        trace = np.sum(y.mT * fixed, (-2, -1)).real
        bound = np.linalg.matrix_norm(fixed) * np.linalg.matrix_norm(y)
        if is_known(np.all((trace > size - 0.5) & (bound * epsilon(y) < 1e-3))):
            return _solution(a, None, size)
        s = factor.singular_triplets(applied(factor.svd, fixed), a.shape[-2])[1]
        return _solution(a, None, np.sum(s > rtol * s[..., :1], -1))


_least_squares = _LeastSquares("lstsq")
pinv = _PseudoInverse("pinv")


def fitted(a: Any, b: Any, rcond: float, driver: str) -> tuple[Any, Any, Any]:
    """Return the solution for a vector or a matrix b, its residuals, and a's rank."""
    rows, columns = a.shape
    sides = b[:, None] if b.ndim == 1 else b
    padded = (
        sides if sides.shape[1] else np.zeros((rows, 1), sides.dtype)
    )  # the rank needs a column
    settings = {"rcond": float(rcond), "driver": driver}
    y = applied(_least_squares, a, padded, **settings)
    x, rank = y[:-1, : sides.shape[1]], _least_squares.rank(y, a, **settings)
    if rows <= columns or is_known(rank < columns):
        residuals = np.zeros(0, np.finfo(y.dtype).dtype)
    else:
        misfit = sides - a @ x
        residuals = np.sum((misfit * np.conj(misfit)).real, 0)
        if isinstance(innermost(as_value(rank)), Tracer):
            check = partial(checks.require, error=ValueError, reason=_NO_RESIDUALS)
            residuals = applied(check, residuals, rank == columns, only_if_used=True)
        elif not is_known(rank == columns):
            residuals = residuals * converted(np.where(rank == columns, 1, np.nan), residuals.dtype)
    return fresh(x[:, 0] if b.ndim == 1 else x), residuals, rank


@_covers("lstsq")
def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Any, Any, Any, Any]:
    """Compute ``np.linalg.lstsq``, which works in double precision whatever it is given."""
    if np.ndim(a) != 2 or np.ndim(b) not in (1, 2):
        raise np.linalg.LinAlgError("a must be a matrix, and b a vector or a matrix")
    cutoff = max(a.shape) * np.finfo(np.float64).eps if rcond is None else rcond
    x, residuals, rank = fitted(a, b, cutoff, "numpy")
    return x, residuals, converted(rank, np.int32), applied(factor.svdvals, converted(a, dtype(x)))


_NOT_GIVEN: Any = object()


@_covers("pinv")
def _pinv(
    a: Array, rcond: float | None = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN
) -> Any:
    require_matrices(a)
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ValueError("rcond and rtol mean the same, so only one may be given")
    if rcond is None:
        rcond = (
            1e-15
            if rtol is _NOT_GIVEN
            else max(a.shape[-2:]) * epsilon(a)
            if rtol is None
            else rtol
        )
    if np.ndim(rcond):
        raise TypeError("owl can trace it with only one cutoff for the whole stack")
    return applied(pinv, from_triangle(a, lower=True) if hermitian else a, rtol=float(rcond))
