"""``scipy.linalg``, mostly in terms of ``numpy.linalg``."""

import functools
import importlib
import inspect
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl.numpy._factorisations import dagger
from owl.numpy._linalg import from_triangle, general_eig, solved
from owl.numpy._selection import moved_among_zeros, numbered
from owl.numpy._table import Array, applied, converted, covers, from_value, operand
from owl.primitives import solvers
from owl.primitives.handle import FUNCTIONS

_HINTS = "check_finite driver lapack_driver overwrite_a overwrite_ab overwrite_b".split()


def _covers(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Enter a function, which needn't list the arguments that only guide LAPACK."""

    def enter(function: Callable[..., Any]) -> Callable[..., Any]:
        covers(name, within="scipy.linalg")(function)
        entry = FUNCTIONS[f"scipy.linalg.{name}"]

        def without_hints(*args: Any, **kwargs: Any) -> Any:
            late = _names_from_first_hint(name) if len(args) > 1 else {}
            kwargs |= {late[i]: x for i, x in enumerate(args) if i in late}
            early = (x for i, x in enumerate(args) if i not in late)
            return entry(*early, **{key: x for key, x in kwargs.items() if key not in _HINTS})

        FUNCTIONS[f"scipy.linalg.{name}"] = without_hints
        return function

    return enter


@functools.cache
def _names_from_first_hint(name: str) -> dict[int, str]:
    """Name those of SciPy's positions that are out of step with a function that lacks the hints."""
    numbered = enumerate(inspect.signature(_scipy(name)).parameters)
    return dict(itertools.dropwhile(lambda item: item[1] not in _HINTS, numbered))


def _scipy(name: str) -> Any:
    return getattr(importlib.import_module("scipy.linalg"), name)


for _name in ("inv", "det", "norm", "svd", "svdvals"):
    _covers(_name)(FUNCTIONS[f"numpy.linalg.{_name}"])


def _transposed(a: Any, trans: int | str) -> Any:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return a if trans in (0, "N") else a.mT if trans in (1, "T") else dagger(a)


@_covers("solve")
def _solve(
    a: Array,
    b: Array,
    lower: bool = False,
    *,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    kept = np.tri(a.shape[-1], dtype=bool)
    if assume_a in ("pos", "positive definite", "her", "hermitian"):
        a = from_triangle(a, lower=lower)
    elif assume_a in ("sym", "symmetric"):
        a = np.where(kept if lower else kept.T, a, a.mT)
    elif assume_a in _BANDS:
        below, above = (a.shape[-1] if width is None else width for width in _BANDS[assume_a])
        a = np.triu(np.tril(a, above), -below)
    elif assume_a not in (None, "gen", "general", "banded"):
        raise ValueError(f"{assume_a!r} is no kind of matrix")
    return solved(solvers.solve, a.mT if transposed else a, b)


_BANDS = {
    "diagonal": (0, 0),
    "tridiagonal": (1, 1),
    "lower triangular": (None, 0),
    "upper triangular": (0, None),
}


@_covers("solve_triangular")
def _solve_triangular(
    a: Array, b: Array, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Any:
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    is_lower = bool(lower) == (trans in (0, "N"))
    return solved(
        solvers.solve_lower if is_lower else solvers.solve_upper, _transposed(a, trans), b
    )


@_covers("solve_banded")
def _solve_banded(l_and_u: tuple[int, int], ab: Array, b: Array) -> Any:
    below, above = l_and_u
    if len(ab) != below + above + 1:
        raise ValueError(f"ab must have {below + above + 1} rows")

    def spread(numbers: Any) -> Any:
        row, column = np.indices((numbers.shape[1],) * 2)
        band = above + row - column
        return np.where(
            (band >= 0) & (band < len(numbers)), numbers[band % len(numbers), column], 0
        )

    return solved(solvers.solve, moved_among_zeros(spread, ab), b)


@_covers("cholesky")
def _cholesky(a: Array, lower: bool = False) -> Any:
    return np.linalg.cholesky(a, upper=not lower)


@_covers("cho_factor")
def _cho_factor(a: Array, lower: bool = False) -> tuple[Any, bool]:
    return _cholesky(a, lower), lower


@_covers("cho_solve")
def _cho_solve(c_and_lower: tuple[Any, bool], b: Array) -> Any:
    factor, lower = operand(c_and_lower[0]), c_and_lower[1]
    first, second = ("N", "C") if lower else ("C", "N")
    return _solve_triangular(factor, _solve_triangular(factor, b, first, lower), second, lower)


def _row_order(pivots: Any) -> list[int]:
    order = list(range(len(pivots)))
    for row, other in enumerate(pivots):
        order[row], order[other] = order[other], order[row]
    return order


@_covers("lu_factor")
def _lu_factor(a: Array) -> tuple[Any, Any]:
    def without_pivoting(a: Any) -> Any:
        if len(a) == 1:
            return a
        top, bottom = slice(len(a) // 2), slice(len(a) // 2, None)
        corner = without_pivoting(a[top, top])
        right = _solve_triangular(corner, a[top, bottom], lower=True, unit_diagonal=True)
        under = _solve_triangular(corner, a[bottom, top].T, "T").T
        return np.block(
            [[corner, right], [under, without_pivoting(a[bottom, bottom] - under @ right)]]
        )

    solvers.require_square(a)
    _, pivots = from_value(_scipy("lu_factor"))(a)
    return without_pivoting(a[_row_order(pivots)]), pivots


@_covers("lu_solve")
def _lu_solve(lu_and_piv: tuple[Any, Any], b: Array, trans: int = 0) -> Any:
    lu, order = operand(lu_and_piv[0]), _row_order(lu_and_piv[1])
    by_lower = partial(_solve_triangular, lu, trans=trans, lower=True, unit_diagonal=True)
    if trans:
        return by_lower(_solve_triangular(lu, b, trans))[np.argsort(order)]
    return _solve_triangular(lu, by_lower(b[order]))


@_covers("expm")
def _expm(A: Array) -> Any:
    return applied(solvers.expm, A)


@_covers("eigh")
def _eigh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    a = from_triangle(a, lower=lower)
    if b is not None:
        root = np.linalg.cholesky(from_triangle(b, lower=lower))
        a = _solve_triangular(root, dagger(_solve_triangular(root, a, lower=True)), lower=True)
    chosen = slice(subset_by_index[0], subset_by_index[1] + 1) if subset_by_index else slice(None)
    if eigvals_only:
        return np.linalg.eigvalsh(a)[..., chosen]
    values, vectors = np.linalg.eigh(a)
    if b is not None:
        vectors = _solve_triangular(root, vectors, "C", lower=True)
    return values[..., chosen], vectors[..., chosen]


_covers("eigvalsh")(partial(_eigh, eigvals_only=True))


@_covers("eigh_tridiagonal")
def _eigh_tridiagonal(d: Array, e: Array, eigvals_only: bool = False) -> Any:
    return _eigh(np.diag(d) + np.diag(e, -1), eigvals_only=eigvals_only)


@_covers("eig")
def _eig(a: Array) -> Any:
    values, vectors = general_eig(a, may_be_real=True)
    return values + 0j, vectors


@_covers("eigvals")
def _eigvals(a: Array) -> Any:
    return np.linalg.eigvals(a) + 0j


@_covers("qr")
def _qr(a: Array, *, mode: str = "full") -> Any:
    if mode not in ("full", "economic", "r"):
        raise ValueError(f"mode must be 'full', 'economic' or 'r', not {mode!r}")
    q, r = np.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@_covers("pinv")
def _pinv(a: Array, *, rtol: Any = None) -> Any:
    return np.linalg.pinv(a, rtol=rtol)


@_covers("lstsq")
def _lstsq(a: Array, b: Array, cond: float | None = None) -> Any:
    x, residues, rank, s = np.linalg.lstsq(a, b, -1 if cond is None else cond)
    return (
        x,
        residues[0] if b.ndim == 1 and len(residues) else residues,
        converted(rank, np.int64),
        s,
    )


@_covers("solve_sylvester")
def _solve_sylvester(a: Array, b: Array, q: Array) -> Any:
    system = np.kron(a, np.eye(len(b), dtype=b.dtype)) + np.kron(np.eye(len(a), dtype=a.dtype), b.T)
    return np.reshape(np.linalg.solve(system, np.ravel(q)), q.shape)


@_covers("solve_continuous_lyapunov")
def _solve_continuous_lyapunov(a: Array, q: Array) -> Any:
    return _solve_sylvester(a, dagger(a), q)


@_covers("solve_discrete_lyapunov")
def _solve_discrete_lyapunov(a: Array, q: Array, method: str | None = None) -> Any:
    system = np.eye(a.size, dtype=a.dtype) - np.kron(a, np.conj(a))
    return np.reshape(np.linalg.solve(system, np.ravel(q)), q.shape)


def _arranged(name: str, *arrays: Any) -> Any:
    """Call a function of SciPy's that lays out its operands' elements among zeros."""
    parts = [operand(x) for x in arrays]
    starts = np.cumsum([1, *map(np.size, parts)])
    numbers = [numbered(part, start) for part, start in zip(parts, starts, strict=False)]
    return moved_among_zeros(lambda _: _scipy(name)(*numbers), np.concatenate(parts, None))


for _name in ("block_diag", "circulant", "hankel"):
    _covers(_name)(partial(_arranged, _name))


@_covers("toeplitz")
def _toeplitz(c: Array, r: Array = None) -> Any:
    return _arranged("toeplitz", c, np.conj(c) if r is None else r)
