"""``scipy.linalg``'s solvers, factors and special matrices, mostly by ``numpy.linalg``."""

from functools import partial
from typing import Any

import numpy as np

from owl._handle.handle import Traced
from owl._primitives import solvers
from owl.backends._native.library import scipy_linalg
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
from owl.scipy._linalg.operands import covers_linalg as _covers
from owl.scipy._linalg.operands import for_lapack, matrices, single, square
from owl.scipy._operands import finite, in_doubles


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
    return applied(solvers.det, in_doubles(square(a, check_finite)))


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

    _, pivots = from_value(scipy_linalg().lu_factor)(single(a), check_finite=check_finite)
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


@_covers("qr")
def _qr(a: Array, *, mode: str = "full", check_finite: bool = True) -> Any:
    if mode not in ("full", "economic", "r"):
        raise ValueError(f"mode must be 'full', 'economic' or 'r', not {mode!r}")
    a = for_lapack(matrices(a, check_finite))
    q, r = np.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


def lq(a: Any, mode: str = "full", check_finite: bool = True) -> Any:
    """Factorise a matrix as ``l @ q``, where l is lower triangular and q's rows are orthonormal.

    This is ``scipy.linalg.qr`` of the conjugate transpose. SciPy itself has no ``lq``.

    Parameters
    ----------
    a : array_like
        A matrix of shape (m, n), or a stack of them.
    mode : {"full", "economic", "l"}, optional
        With "full", q is n by n. With "economic", it has only ``min(m, n)`` rows. With "l", it is
        left out.
    check_finite : bool, optional
        Whether to refuse an infinity or a NaN.

    Returns
    -------
    l, q : array
        Or l alone, for the mode "l".

    Examples
    --------
    >>> from owl.scipy import linalg
    >>> linalg.lq([[3.0, 4.0]], "economic")
    (array([[-5.]]), array([[-0.6, -0.8]]))
    """
    if mode not in ("full", "economic", "l"):
        raise ValueError(f"lq: mode must be 'full', 'economic' or 'l', not {mode!r}")
    a = matrices(operand(a), check_finite=False)
    qr = _qr if isinstance(a, Traced) else scipy_linalg().qr
    factors = qr(a.conj().mT, mode="r" if mode == "l" else mode, check_finite=check_finite)
    lower, *q = (x.conj().mT for x in reversed(factors))
    return (lower, *q) if q else lower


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


def _arranged(name: str, *arrays: Any) -> Any:
    """Call a function of SciPy's that lays out its operands' elements among zeros."""
    parts = [operand(x) for x in arrays]
    starts = np.cumsum([1, *map(np.size, parts)])
    numbers = [numbered(part, start) for part, start in zip(parts, starts, strict=False)]
    return moved_among_zeros(
        lambda _: getattr(scipy_linalg(), name)(*numbers), np.concatenate(parts, None)
    )


for _name in ("block_diag", "circulant"):
    _covers(_name)(partial(_arranged, _name))


@_covers("hankel")
def _hankel(c: Array, r: Array = None) -> Any:
    return _arranged("hankel", c, np.zeros(np.shape(c), dtype(c)) if r is None else r)


@_covers("toeplitz")
def _toeplitz(c: Array, r: Array = None) -> Any:
    return _arranged("toeplitz", c, np.conj(c) if r is None else r)
