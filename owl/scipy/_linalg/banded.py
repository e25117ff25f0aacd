"""``scipy.linalg``'s band matrices, a diagonal to a row: ``ab[above + i - j, j] = a[i, j]``."""

import operator
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions, solvers
from owl._primitives.indexing import Piece, assemble
from owl._tracing.dispatch import EVERY_OPERAND, RESULT, Domain, Primitive
from owl._tracing.values import Settings, Shaped, Spec, Value, dtype_of, shape_of
from owl.algodiff._control.functions import scan
from owl.backends._native.bands import shape_of_factors
from owl.backends._protocol import Index, Shape
from owl.numpy._covering.table import Array, applied, converted, dtype, fresh, is_complex, operand
from owl.numpy._functions.factorisations import dagger
from owl.scipy._linalg.operands import alike, matrices
from owl.scipy._linalg.operands import covers_linalg as _covers
from owl.scipy._operands import finite, in_doubles

_SMALLEST_COMPLEX_BLOCK = 16  # rows for a step of Cholesky's method, which then calls Python


def _diagonals(shape: Shape, below: int) -> Iterator[tuple[int, slice, slice]]:
    """List the diagonals with entries: each one's row in the band, and its rows and columns."""
    count, size = shape[-2:]
    for row, offset in enumerate(range(below + 1 - count, below + 1)):
        first, length = max(-offset, 0), size - abs(offset)
        if length > 0:
            rows = slice(first + offset, first + offset + length, 1)
            yield row, rows, slice(first, first + length, 1)


def _in_matrices(shape: Shape, rows: int | slice, columns: slice = layout.WHOLE) -> Index:
    return (*[layout.WHOLE] * (len(shape) - 2), rows, columns)


def _rows(x: Value, rows: int | slice) -> Value:
    return layout.slice_along(x, len(shape_of(x)) - 2, rows)


def _assembled(pieces: Sequence[Piece], shape: Shape, like: Value) -> Value:
    if not pieces:
        return layout.full(shape, 0, dtype_of(like))
    values, places = zip(*pieces, strict=True)
    return assemble(*values, indices=places, shape=shape)


def _product(ab: Shaped, y: Shaped, below: int, transposed: bool) -> Value:
    """Multiply a band matrix, or its transpose, by a matrix."""
    shape, pieces = solvers.stack_of(ab, y) + y.shape[-2:], []
    for row, rows, columns in _diagonals(ab.shape, below):
        entries = layout.slice_along(_rows(ab, row), len(ab.shape) - 2, columns)
        source, target = (rows, columns) if transposed else (columns, rows)
        terms = ew.slope_product(layout.reshape(entries, (*entries.shape, 1)), _rows(y, source))
        pieces.append(Piece(terms, _in_matrices(shape, target)))
    return _assembled(pieces, shape, y)


def _band_of_product(left: Shaped, right: Shaped, like: Shape, below: int) -> Value:
    """Find the entries of ``left @ right.T`` that lie in a band."""
    shape, pieces = (*left.shape[:-2], *like[-2:]), []
    for row, rows, columns in _diagonals(like, below):
        entries = reductions.sum.over(
            ew.slope_product(_rows(left, rows), _rows(right, columns)), -1
        )
        pieces.append(Piece(entries, _in_matrices(shape, row, columns)))
    return _assembled(pieces, shape, left)


class _BandFactors(solvers.OfMatrix):
    """What `_BandSolve` works from. A `definite` matrix must be Hermitian and positive definite."""

    can_fail = True
    flat_in = EVERY_OPERAND

    def infer(self, ab: Spec, *, below: int, definite: bool) -> Spec:
        if len(ab.shape) < 2 or not 0 <= below < ab.shape[-2]:
            raise ValueError(f"ab must have more than {below} rows")
        return Spec(shape_of_factors(ab.shape, below, definite), ab.dtype)

    def decompose(self, ab: Shaped, *, below: int, definite: bool) -> Value:
        """Stand in for factors that a dense solve doesn't read."""
        return layout.full(shape_of_factors(ab.shape, below, definite), 0, dtype_of(ab))


class _BandSolve(Primitive):
    """Solve for a matrix b. The factors do the work, and the band carries the derivative."""

    domain = Domain.COMPLEX
    flat_in = (1,)

    def infer(self, ab: Spec, factors: Spec, b: Spec, *, below: int, transposed: bool) -> Spec:
        if len(b.shape) < 2 or not ab.shape[-1] == factors.shape[-2] == b.shape[-2]:
            raise ValueError(f"the right-hand side must have {ab.shape[-1]} rows")
        return Spec(solvers.stack_of(ab, factors, b) + b.shape[-2:], b.dtype)

    def decompose(self, ab: Shaped, factors: Value, b: Value, **settings: Any) -> Value:
        identity = np.eye(ab.shape[-1], dtype=dtype_of(ab))
        return solvers.solve(_product(ab, identity, **settings), b)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0, 1, RESULT) if 0 in varying else (0, 1)

    def jvp(
        self, tangents: dict[int, Any], y: Shaped, operands: Sequence[Value], settings: Settings
    ) -> Value:
        change = tangents.get(2, 0)
        if 0 in tangents:
            change = ew.sub(change, _product(tangents[0], y, **settings))
        return self(*operands[:2], change, **settings)

    def vjp(
        self,
        varying: Sequence[int],
        dy: Value,
        y: Shaped,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        below, transposed = settings["below"], settings["transposed"]
        db = self(*operands[:2], dy, below=below, transposed=not transposed)
        adjoints = {2: db}
        if 0 in varying:
            left, right = (y, ew.neg(db)) if transposed else (ew.neg(db), y)
            adjoints[0] = _band_of_product(left, right, shape_of(operands[0]), below)
        return [layout.unbroadcast(adjoints[i], shape_of(operands[i])) for i in varying]

    def batch(self, size: int, batched: Sequence[bool], *operands: Any, **settings: Any) -> Value:
        ab, factors, b = operands
        if batched[0] or batched[1] or len(ab.shape) > 2 or len(b.shape) > 3:
            return self(*layout.with_equal_ranks(batched, operands), **settings)
        solver = partial(self, ab, **settings)
        return solvers.batch_of_systems(solver, size, batched[1:], factors, b)


_band_lu = _BandFactors("band_lu")
_band_solve = _BandSolve("band_solve")


def _solved(
    ab: Any, b: Any, below: int, *, definite: bool = False, transposed: bool = False
) -> Any:
    if np.ndim(b) == 1:
        return fresh(
            _solved(ab, b[:, None], below, definite=definite, transposed=transposed)[..., 0]
        )
    factors = applied(_band_lu, ab, below=below, definite=definite)
    return applied(_band_solve, ab, factors, b, below=below, transposed=transposed)


@_covers("solve_banded")
def _solve_banded(
    l_and_u: tuple[int, int], ab: Array, b: Array, *, check_finite: bool = True
) -> Any:
    below, above = map(operator.index, l_and_u)
    ab, b = alike(matrices(ab, check_finite), finite(b, check_finite))
    if min(below, above) < 0 or ab.shape[-2] != below + above + 1:
        raise ValueError(f"ab must have a row for each of {below} + 1 + {above} diagonals")
    return _solved(ab, b, below)


def _widened(x: Any, width: int) -> Any:
    """Append zeros to each row."""
    return np.concatenate([x, np.zeros((*x.shape[:-1], width - x.shape[-1]), dtype(x))], -1)


def _sheared(x: Any, width: int, step: int) -> Any:
    """Cut rows of some width, each of which starts `step` places further right than the last."""
    *stack, count, _ = x.shape
    flat = np.reshape(_widened(x, width + step), (*stack, count * (width + step)))
    flat = flat[..., : count * width] if step > 0 else _widened(flat, count * width)
    return np.reshape(flat, (*stack, count, width))


def _other_triangle(ab: Any, lower: bool) -> Any:
    """Find the conjugate transpose of a band that lies in one triangle."""
    if not lower:
        return _other_triangle(ab[..., ::-1, ::-1], True)[..., ::-1, ::-1]
    count, size = ab.shape[-2:]
    return np.conj(_sheared(ab, size + count, 1)[..., ::-1, :size])


@_covers("solveh_banded")
def _solveh_banded(ab: Array, b: Array, *, lower: bool = False, check_finite: bool = True) -> Any:
    ab, b = alike(matrices(ab, check_finite), finite(b, check_finite))
    other = _other_triangle(ab, lower)
    top, bottom = (other, ab) if lower else (ab, other)
    whole = np.concatenate([top[..., :-1, :], bottom[..., :1, :].real, bottom[..., 1:, :]], -2)
    return _solved(whole, b, ab.shape[-2] - 1, definite=True)


@_covers("cho_solve_banded")
def _cho_solve_banded(
    cb_and_lower: tuple[Any, bool], b: Array, *, check_finite: bool = True
) -> Any:
    root, lower = cb_and_lower
    root, b = alike(matrices(operand(root), check_finite), finite(b, check_finite))
    upper = _other_triangle(root, True) if lower else root  # which needs no elimination
    sides = b[:, None] if np.ndim(b) == 1 else b
    half = _solved(upper, np.conj(sides) if is_complex(b) else sides, 0, transposed=True)
    x = _solved(upper, np.conj(half) if is_complex(b) else half, 0)
    return fresh(x[..., 0]) if np.ndim(b) == 1 else x


def _cholesky_step(update: Any, panel: Any) -> tuple[Any, Any]:
    """Factorise a block of columns. They reach into one more block of rows, whose update waits."""
    size = panel.shape[-1]
    root = np.linalg.cholesky(panel[..., :size, :] - update)
    under = dagger(applied(solvers.solve_lower, root, dagger(panel[..., size:, :])))
    return under @ dagger(under), np.concatenate([root, under], -2)


def _lower_cholesky(ab: Any) -> Any:
    """Factorise a band whose corner is zero, as a block tridiagonal matrix."""
    *stack, count, size = ab.shape
    block = max(count - 1, _SMALLEST_COMPLEX_BLOCK if is_complex(ab) else 1)
    steps = size // block + 1
    identity = np.zeros((*stack, count, steps * block - size), dtype(ab))
    identity[..., 0, :] = 1
    columns = np.reshape(np.concatenate([ab, identity], -1).mT, (*stack, steps, block, count))
    panels = np.moveaxis(_sheared(columns, 2 * block, 1).mT, -3, 0)
    _, panels = scan(_cholesky_step, np.zeros((*stack, block, block), dtype(ab)), panels)
    columns = _sheared(np.moveaxis(panels, 0, -3).mT, 2 * block + 1, -1)[..., :count]
    return np.reshape(columns, (*stack, steps * block, count))[..., :size, :].mT


@_covers("cholesky_banded")
def _cholesky_banded(ab: Array, *, lower: bool = False, check_finite: bool = True) -> Any:
    (ab,) = alike(matrices(ab, check_finite))
    count, size = ab.shape[-2:]
    is_read = np.arange(count)[:, None] + np.arange(size) < size  # LAPACK leaves the corner be
    wide = in_doubles(ab)  # in which small blocks become scalar code
    if lower:
        root = _lower_cholesky(np.where(is_read, wide, 0))
    else:
        root = _other_triangle(_lower_cholesky(_other_triangle(wide, False)), True)
    return np.where(is_read if lower else is_read[::-1, ::-1], converted(root, dtype(ab)), ab)
