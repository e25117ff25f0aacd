"""``scipy.linalg``'s solvers and special matrices, mostly in terms of ``numpy.linalg``."""

import importlib
from functools import partial
from typing import Any

import numpy as np

from owl._primitives import solvers
from owl.numpy._covering.table import (
    Array,
    Axes,
    applied,
    constant,
    converted,
    dtype,
    from_value,
    inexact,
    is_complex,
    operand,
    require,
)
from owl.numpy._functions import factorisations as factor
from owl.numpy._functions.factorisations import dagger
from owl.numpy._functions.least_squares import fitted, pinv
from owl.numpy._functions.linalg import epsilon, from_triangle, solved
from owl.numpy._functions.selection import moved_among_zeros, numbered
from owl.scipy import _spectra  # noqa: F401
from owl.scipy._operands import covers_linalg as _covers
from owl.scipy._operands import finite, for_lapack, matrices, single, square


def _scipy(name: str) -> Any:
    return getattr(importlib.import_module("scipy.linalg"), name)


def _transposed(a: Any, trans: int | str) -> Any:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return a if trans in (0, "N") else a.mT if trans in (1, "T") else dagger(a)


def _assumed(a: Any, kind: str | None, lower: bool) -> Any:
    """Make the matrix that LAPACK sees, as it reads only the part that this kind has."""
    match kind:
        case None | "gen" | "general" | "banded":
            return a
        case "pos" | "positive definite":
            a = from_triangle(a, lower=lower)
            root = applied(solvers.cholesky, constant(a))  # which raises for any other kind
            return require(a, np.logical_not(root[..., :1, :1].real < 0), "it isn't positive")
        case "her" | "hermitian":
            return from_triangle(a, lower=lower)
        case "sym" | "symmetric":
            kept = np.tri(a.shape[-1], dtype=bool)
            return np.where(kept if lower else kept.T, a, a.mT)
        case "diagonal" | "tridiagonal":
            width = int(kind == "tridiagonal")
            return np.triu(np.tril(a, width), -width)
        case "lower triangular":
            return np.tril(a)
        case "upper triangular":
            return np.triu(a)
    raise ValueError(f"{kind!r} is no kind of matrix")


@_covers("solve")
def _solve(
    a: Array,
    b: Array,
    lower: bool = False,
    *,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b = square(np.atleast_2d(a), check_finite), finite(np.atleast_1d(b), check_finite)
    if transposed and (is_complex(a) or is_complex(b)):
        raise NotImplementedError("as in SciPy, transposed=True is for real systems only")
    a = _assumed(a, assume_a, lower)
    if a.shape == (1, 1) and b.ndim == 1:  # one number divides any vector
        return solved(solvers.solve, a, b[None])[0]
    if assume_a in ("lower triangular", "upper triangular"):
        is_lower = assume_a == "lower triangular"
        return _triangular(a, b, "T" if transposed else "N", is_lower)
    return solved(solvers.solve, a.mT if transposed else a, b)


@_covers("inv")
def _inv(
    a: Array, *, check_finite: bool = True, assume_a: str | None = None, lower: bool = False
) -> Any:
    return np.linalg.inv(_assumed(square(a, check_finite), assume_a, lower))


@_covers("det")
def _det(a: Array, *, check_finite: bool = True) -> Any:
    return applied(
        solvers.det, converted(square(a, check_finite), np.promote_types(a.dtype, float))
    )


@_covers("norm")
def _norm(
    a: Array, ord: Any = None, axis: Axes = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.norm(finite(a, check_finite), ord, axis, keepdims)


def _triangular(a: Any, b: Any, trans: int | str, lower: bool, unit_diagonal: bool = False) -> Any:
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    is_lower = bool(lower) == (trans in (0, "N"))
    return solved(
        solvers.solve_lower if is_lower else solvers.solve_upper, _transposed(a, trans), b
    )


@_covers("solve_triangular")
def _solve_triangular(
    a: Array,
    b: Array,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Any:
    return _triangular(
        square(a, check_finite), finite(b, check_finite), trans, lower, unit_diagonal
    )


@_covers("solve_banded")
def _solve_banded(
    l_and_u: tuple[int, int], ab: Array, b: Array, *, check_finite: bool = True
) -> Any:
    below, above = l_and_u
    if len(single(ab)) != below + above + 1:
        raise ValueError(f"ab must have {below + above + 1} rows")

    def spread(numbers: Any) -> Any:
        row, column = np.indices((numbers.shape[1],) * 2)
        band = above + row - column
        return np.where(
            (band >= 0) & (band < len(numbers)), numbers[band % len(numbers), column], 0
        )

    a = moved_among_zeros(spread, finite(ab, check_finite))
    return solved(solvers.solve, a, finite(b, check_finite))


@_covers("cholesky")
def _cholesky(a: Array, lower: bool = False, *, check_finite: bool = True) -> Any:
    return np.linalg.cholesky(square(np.atleast_2d(a), check_finite), upper=not lower)


@_covers("cho_factor")
def _cho_factor(a: Array, lower: bool = False, *, check_finite: bool = True) -> tuple[Any, bool]:
    root = _cholesky(a, lower, check_finite=check_finite)
    written = np.tri(root.shape[-1], dtype=bool)  # LAPACK leaves the rest as it was
    return np.where(written if lower else written.T, root, a), lower


@_covers("cho_solve")
def _cho_solve(c_and_lower: tuple[Any, bool], b: Array, *, check_finite: bool = True) -> Any:
    root, lower = square(operand(c_and_lower[0]), check_finite), c_and_lower[1]
    first, second = ("N", "C") if lower else ("C", "N")
    sides = finite(b[:, None] if b.ndim == 1 else b, check_finite)
    x = _triangular(root, _triangular(root, sides, first, lower), second, lower)
    return x[..., 0] if b.ndim == 1 else x


def _row_order(pivots: Any, rows: int) -> list[int]:
    order = list(range(rows))
    for row, other in enumerate(pivots):
        order[row], order[other] = order[other], order[row]
    return order


@_covers("lu_factor")
def _lu_factor(a: Array, *, check_finite: bool = True) -> tuple[Any, Any]:
    def without_pivoting(a: Any) -> Any:
        if len(a) <= 1 or not a.size:
            return a
        half = max(min(a.shape) // 2, 1)
        top, bottom = slice(half), slice(half, None)
        corner = without_pivoting(a[top, top])
        under = _triangular(corner, a[bottom, top].T, "T", lower=False).T
        if a.shape[1] == half:
            return np.concatenate([corner, under])
        right = _triangular(corner, a[top, bottom], "N", lower=True, unit_diagonal=True)
        return np.block(
            [[corner, right], [under, without_pivoting(a[bottom, bottom] - under @ right)]]
        )

    _, pivots = from_value(_scipy("lu_factor"))(single(a), check_finite=check_finite)
    return without_pivoting(inexact(a)[_row_order(pivots, len(a))]), pivots


@_covers("lu_solve")
def _lu_solve(
    lu_and_piv: tuple[Any, Any], b: Array, trans: int = 0, *, check_finite: bool = True
) -> Any:
    lu = square(single(operand(lu_and_piv[0])), check_finite=False)
    if b.ndim not in (1, 2) or len(b) != len(lu):
        raise ValueError(f"b must be a vector or a matrix with {len(lu)} rows")
    b, order = finite(b, check_finite), _row_order(lu_and_piv[1], len(lu))
    by_lower = partial(_triangular, lu, trans=trans, lower=True, unit_diagonal=True)
    by_upper = partial(_triangular, lu, trans=trans, lower=False)
    return by_lower(by_upper(b))[np.argsort(order)] if trans else by_upper(by_lower(b[order]))


@_covers("expm")
def _expm(A: Array) -> Any:
    return applied(solvers.expm, np.atleast_2d(A) if np.size(A) == 1 else A)


@_covers("qr")
def _qr(a: Array, *, mode: str = "full", check_finite: bool = True) -> Any:
    if mode not in ("full", "economic", "r"):
        raise ValueError(f"mode must be 'full', 'economic' or 'r', not {mode!r}")
    a = for_lapack(matrices(a, check_finite))
    q, r = np.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@_covers("pinv")
def _pinv(a: Array, *, rtol: float | None = None, check_finite: bool = True) -> Any:
    a = matrices(a, check_finite)
    cutoff = max(a.shape[-2:]) * epsilon(a) if rtol is None else float(rtol)
    if cutoff < 0:
        raise ValueError("rtol can't be negative")
    return applied(pinv, a, rtol=cutoff)


@_covers("lstsq")
def _lstsq(
    a: Array,
    b: Array,
    cond: float | None = None,
    *,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    if lapack_driver not in (None, "gelsd", "gelsy", "gelss"):
        raise ValueError(f"there is no LAPACK driver {lapack_driver!r}")
    if np.ndim(b) not in (1, 2) or len(b) != len(single(a)):
        raise ValueError(f"b must be a vector or a matrix with {len(a)} rows")
    a, b = finite(for_lapack(a), check_finite), finite(for_lapack(b), check_finite)
    a = converted(a, np.result_type(a, b))
    cutoff = epsilon(a) if cond is None else cond
    x, residues, rank = fitted(a, b, cutoff, lapack_driver or "gelsd")
    if lapack_driver == "gelsy":
        return x, np.zeros(0, dtype(x)), rank, None
    if not len(residues):
        residues = np.zeros(0, dtype(x))
    elif b.ndim == 1:
        residues = residues[0]
    return x, residues, rank, applied(factor.svdvals, a)


@_covers("solve_sylvester")
def _solve_sylvester(a: Array, b: Array, q: Array) -> Any:
    a, b = square(single(a)), square(single(b))
    if np.shape(q) != (len(a), len(b)):
        raise ValueError(f"q must have the shape {len(a), len(b)}")
    system = np.kron(a, np.eye(len(b), dtype=b.dtype)) + np.kron(np.eye(len(a), dtype=a.dtype), b.T)
    return np.reshape(np.linalg.solve(system, np.ravel(q)), q.shape)


@_covers("solve_continuous_lyapunov")
def _solve_continuous_lyapunov(a: Array, q: Array) -> Any:
    a = np.atleast_2d(a)
    return _solve_sylvester(a, dagger(a), finite(np.atleast_2d(q)))


@_covers("solve_discrete_lyapunov")
def _solve_discrete_lyapunov(a: Array, q: Array, method: str | None = None) -> Any:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"method must be 'direct' or 'bilinear', not {method!r}")
    a = square(single(a))
    system = np.eye(a.size) - np.kron(a, np.conj(a))
    return np.reshape(np.linalg.solve(system, np.ravel(finite(q))), q.shape)


def _arranged(name: str, *arrays: Any) -> Any:
    """Call a function of SciPy's that lays out its operands' elements among zeros."""
    parts = [operand(x) for x in arrays]
    starts = np.cumsum([1, *map(np.size, parts)])
    numbers = [numbered(part, start) for part, start in zip(parts, starts, strict=False)]
    return moved_among_zeros(lambda _: _scipy(name)(*numbers), np.concatenate(parts, None))


for _name in ("block_diag", "circulant"):
    _covers(_name)(partial(_arranged, _name))


@_covers("hankel")
def _hankel(c: Array, r: Array = None) -> Any:
    return _arranged("hankel", c, np.zeros(np.shape(c), dtype(c)) if r is None else r)


@_covers("toeplitz")
def _toeplitz(c: Array, r: Array = None) -> Any:
    return _arranged("toeplitz", c, np.conj(c) if r is None else r)
