"""Factorise one of SciPy's CSR arrays, by the routine of LAPACK's or SuperLU's that suits it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from owl.backends._native.layout import Array

# Takes a right-hand side, and whether to solve with the transpose.
Solve = Callable[[Array, bool], Array]

SINGULAR = (
    "the sparse matrix is singular to working precision. Look for an empty row or column, or a "
    "missing boundary condition"
)
_EPS = np.finfo(float).eps
# Rounding leaves a singular matrix a pivot of about eps, so a solution grows by 1 / eps or more.
_MOST_GROWTH = 0.25 / _EPS
_LARGEST_RESIDUAL = 100 * _EPS  # of factors that were found with little pivoting

# On meshes of up to 10^5 nodes, LAPACK's band routines beat SuperLU within these limits.
_WIDEST_CHOLESKY, _WIDEST_LU = 160, 64  # diagonals on one side
_MOST_PADDING = 24  # places on one side of the band, for each entry
_LONGEST_ROW = 200  # for the minimum-degree ordering, which takes quadratic time on a dense row


def factorised(matrix: Any) -> Solve:
    """Find the factors of a matrix in double precision, with sorted rows and no duplicates.

    A NaN or an infinity spoils only the unknowns that are coupled to it. So it stays in its own
    item of a batch, whose matrices lie along the diagonal.
    """
    if np.isfinite(matrix.data).all():
        return _of_finite(matrix)
    is_kept = ~_coupled_to(matrix, np.isnan(matrix @ np.zeros(matrix.shape[0])))
    solve_rest = factorised(matrix[is_kept][:, is_kept]) if is_kept.any() else lambda b, _: b

    def solve(b: Array, transposed: bool) -> Array:
        x = np.full(b.shape, np.nan, matrix.dtype)
        x[is_kept] = solve_rest(b[is_kept], transposed)
        return x

    return solve


def _coupled_to(matrix: Any, is_marked: Array) -> Any:
    """Spread marks on some rows, in each column, over their blocks of the matrix."""
    from scipy.sparse import csgraph, csr_array

    links = csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
    count, blocks = csgraph.connected_components(links, directed=False)
    has_mark = np.zeros((count, *is_marked.shape[1:]), bool)
    np.logical_or.at(has_mark, blocks, is_marked)
    return has_mark[blocks]


def _solve_apart(matrix: Any, solve: Solve, b: Array, transposed: bool) -> Array:
    """Solve, but don't let the zeros inside a band carry a NaN from one block to the next."""
    if (is_finite := np.isfinite(b)).all():
        return solve(b, transposed)
    x = solve(np.where(is_finite, b, 0), transposed)
    return np.where(_coupled_to(matrix, ~is_finite), np.nan, x)


def _of_finite(matrix: Any) -> Solve:
    size, counts = matrix.shape[0], np.diff(matrix.indptr)
    if not counts.all():
        raise np.linalg.LinAlgError(SINGULAR)
    below = int((np.arange(size) - matrix.indices[matrix.indptr[:-1]]).max(initial=0))
    above = int((matrix.indices[matrix.indptr[1:] - 1] - np.arange(size)).max(initial=0))
    if not below or not above:  # substitution is accurate however much the solution grows
        return _super_lu(matrix, permc_spec="NATURAL", diag_pivot_thresh=0)

    magnitudes = abs(matrix)
    uneven, scales = 1.5 + np.sin(np.arange(size)), magnitudes @ np.ones(size)
    for method in _methods(matrix, below, above, counts.max()):
        if (solve := method()) is None:
            continue
        x = solve(b := uneven * scales, False)
        terms = magnitudes @ abs(x)
        if np.max(abs(matrix @ x - b) / scales) <= _LARGEST_RESIDUAL * np.max(terms / scales):
            break
    assert solve is not None
    # Growth may only be a matter of units: those of the equations, or else those of the unknowns.
    if not np.all(terms / _MOST_GROWTH < scales):
        scales = magnitudes @ (1 / (magnitudes.T @ np.ones(size)))
        if not np.all(magnitudes @ abs(solve(uneven * scales, False)) / _MOST_GROWTH < scales):
            raise np.linalg.LinAlgError(SINGULAR)
    return partial(_solve_apart, matrix, solve)


def _methods(
    matrix: Any, below: int, above: int, longest_row: int
) -> Iterator[Callable[[], Solve | None]]:
    """Yield the ways to factorise a matrix, the quickest first. The last is SciPy's own."""
    width = max(below, above)
    is_banded = width * matrix.shape[0] <= _MOST_PADDING * matrix.nnz
    may_be_definite = below == above and _is_positive_and_symmetric(matrix)
    if is_banded and may_be_definite and width <= _WIDEST_CHOLESKY:
        yield partial(_band_cholesky, matrix, width)
    if is_banded and width <= _WIDEST_LU:
        yield partial(_band_lu, matrix, below, above)
    elif may_be_definite and longest_row <= _LONGEST_ROW:
        how = {"diag_pivot_thresh": 0.01, "options": {"SymmetricMode": True}}
        yield partial(_super_lu, matrix, permc_spec="MMD_AT_PLUS_A", **how)
    yield partial(_super_lu, matrix)


def _is_positive_and_symmetric(matrix: Any) -> bool:
    if matrix.dtype.kind == "c" or not np.all(matrix.diagonal() > 0):
        return False
    other = matrix.tocsc()
    names = ("indptr", "indices", "data")
    return all(np.array_equal(getattr(matrix, name), getattr(other, name)) for name in names)


def _super_lu(matrix: Any, **options: Any) -> Solve:
    from scipy.sparse.linalg import splu

    try:
        lu = splu(matrix.T, **options)  # which is compressed by columns, as SuperLU needs
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        raise np.linalg.LinAlgError(SINGULAR) from None
    return lambda b, transposed: lu.solve(b, "N" if transposed else "T")


def _band_cholesky(matrix: Any, width: int) -> Solve | None:
    from scipy.linalg.lapack import dpbtrf, dpbtrs

    entries, band = matrix.tocoo(copy=False), np.zeros((matrix.shape[0], width + 1))
    offsets = entries.col - entries.row
    is_upper = offsets >= 0
    band[entries.row[is_upper], offsets[is_upper]] = entries.data[is_upper]
    factor, failure = dpbtrf(band.T, lower=True, overwrite_ab=True)
    return None if failure else lambda b, _: dpbtrs(factor, b, lower=True)[0]


def _band_lu(matrix: Any, below: int, above: int) -> Solve:
    from scipy.linalg.lapack import get_lapack_funcs

    entries = matrix.tocoo(copy=False)
    band = np.zeros((matrix.shape[0], 2 * below + above + 1), matrix.dtype)
    band[entries.col, below + above + entries.row - entries.col] = entries.data
    gbtrf, gbtrs = get_lapack_funcs(("gbtrf", "gbtrs"), [band])
    lu, pivots, failure = gbtrf(band.T, below, above, overwrite_ab=True)
    if failure:
        raise np.linalg.LinAlgError(SINGULAR)
    # SciPy's wrapper shifts the pivots in place for the call, so each thread needs its own.
    return lambda b, transposed: gbtrs(lu, below, above, b, pivots.copy(), trans=transposed)[0]
