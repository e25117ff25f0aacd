"""Kernels that are NumPy's and SciPy's own functions. SciPy loads when one is first called."""

import importlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from owl.backends._native import special
from owl.backends._native.layout import Array
from owl.backends._protocol import Kernel, Shape

_HOMES = {"numpy": "numpy", "scipy": "scipy.special"}


def is_borrowed(name: str) -> bool:
    """Tell whether a primitive is named after a library's function, as ``numpy_cbrt`` is."""
    return name.partition("_")[0] in _HOMES


@cache
def borrowed_function(name: str) -> tuple[Any, int]:
    """Find that function, and which of its outputs is meant: ``scipy_airy_2`` is the third."""
    home, _, own_name = name.partition("_")
    stem, _, last = own_name.rpartition("_")
    own_name, output = (stem, int(last)) if last.isdigit() else (own_name, 0)
    return getattr(importlib.import_module(_HOMES[home]), own_name), output


@np.errstate(all="ignore")
def call_borrowed(name: str, *operands: Array) -> Any:
    """Compute a borrowed primitive."""
    function, output = borrowed_function(name)
    result = function(*operands)
    result = np.asarray(result[output] if type(result) is tuple else result)
    return result if result.dtype == bool else result.astype(operands[-1].dtype, copy=False)


def scipy_linalg() -> Any:
    """Load ``scipy.linalg``."""
    return importlib.import_module("scipy.linalg")


def _solve_triangular(a: Array, b: Array, *, lower: bool) -> Any:
    if a.ndim > 2 or b.ndim > 2 or b.size == 0:
        if lower:  # LU leaves an upper triangle as it is, but would pivot a lower one
            return _solve_triangular(a[..., ::-1, ::-1], b[..., ::-1, :], lower=False)[..., ::-1, :]
        return np.linalg.solve(np.triu(a), b)
    return scipy_linalg().solve_triangular(a, b, lower=lower, check_finite=False)


@np.errstate(all="ignore")
def _log_det(x: Array) -> Any:
    sign, magnitude = np.linalg.slogdet(x)
    return (magnitude + 1j * np.angle(sign)).astype(x.dtype) if x.dtype.kind == "c" else magnitude


def _rows(*parts: Array) -> Array:
    return np.concatenate(parts, -2)


def _eigenpairs(values: Array, vectors: Array) -> Array:
    return _rows(values[..., None, :], vectors)


def each(function: Callable[..., Array], shape: Shape, *stacks: Array) -> Array:
    """Apply a function of single matrices, whose result has this shape, to stacks of them."""
    stack = np.broadcast_shapes(*(x.shape[:-2] for x in stacks))
    stacks = tuple(np.broadcast_to(x, stack + x.shape[-2:]) for x in stacks)
    results = np.empty(stack + shape, stacks[0].dtype)
    for index in np.ndindex(stack):
        results[index] = function(*(x[index] for x in stacks))
    return results


def bounded(kernel: Callable[..., Array], x: Array, **settings: Any) -> Array:
    """Give NaN for each matrix that holds an infinity, on which LAPACK's SVD may never end."""
    unbounded = np.isinf(x).any((-2, -1), keepdims=True)
    if not unbounded.any():
        return kernel(x, **settings)
    return np.where(unbounded, np.nan, kernel(np.where(unbounded, 0, x), **settings))


def _svd(x: Array) -> Array:
    return _triplets(*np.linalg.svd(x, full_matrices=False))


def _triplets(u: Array, s: Array, vh: Array) -> Array:
    return _rows(s[..., None, :], u, vh.conj().mT)


def _lapack_svd(x: Array, *, driver: str) -> Array:
    svd = partial(scipy_linalg().svd, full_matrices=False, check_finite=False, lapack_driver=driver)
    return each(lambda a: _triplets(*svd(a)), (1 + sum(x.shape[-2:]), min(x.shape[-2:])), x)


def _lapack_eigh(
    x: Array, *, triangle: str, driver: str, subset: tuple[int, int] | None, tridiagonal: bool
) -> Array:
    def eigh(a: Array, subset: tuple[int, int] | None) -> Array:
        if tridiagonal:
            bands, select = (a.diagonal().real, a.diagonal(-1).real), "i" if subset else "a"
            pairs = scipy_linalg().eigh_tridiagonal(
                *bands, False, select, subset, False, 0.0, driver
            )
        else:
            how = {"lower": triangle == "L", "driver": driver, "subset_by_index": subset}
            pairs = scipy_linalg().eigh(a, check_finite=False, **how)
        return _eigenpairs(*pairs)

    def whole(a: Array) -> Array:
        packed = eigh(a, None)
        if subset:  # LAPACK finds a subset by another algorithm, which chooses other signs
            packed[:, subset[0] : subset[1] + 1] = eigh(a, subset)
        return packed

    return each(whole, (x.shape[-1] + 1, x.shape[-1]), x)


def _lstsq(a: Array, b: Array, *, rcond: float, driver: str) -> Array:
    def solve(a: Array, b: Array) -> Array:
        if np.isinf(a).any():
            raise np.linalg.LinAlgError("the SVD can't converge for a matrix that isn't finite")
        if driver == "numpy":
            x, _, rank, _ = np.linalg.lstsq(a, b, rcond)
        else:
            x, _, rank, _ = scipy_linalg().lstsq(
                a, b, rcond, check_finite=False, lapack_driver=driver
            )
        return np.vstack([x, np.full(b.shape[1], rank)])

    return each(solve, (a.shape[-1] + 1, b.shape[-1]), a, b)


def _roots(p: Array, *, count: int) -> Array:
    roots = np.empty((*p.shape[:-1], count), np.result_type(p, np.complex64))
    for index in np.ndindex(p.shape[:-1]):
        if len(found := np.roots(p[index])) != count:
            raise ValueError(
                "a leading coefficient of 0 changes the number of roots, which can't change under "
                "compile or vmap; leave that coefficient out"
            )
        roots[index] = found
    return roots


def _eig(x: Array) -> Array:
    return _eigenpairs(*np.linalg.eig(x)).astype(np.result_type(x, np.complex64))


def _lapack_eig(x: Array) -> Array:
    def eig(a: Array) -> Array:
        return _eigenpairs(
            *scipy_linalg().eig(a.real if x.dtype.kind == "f" else a, check_finite=False)
        )

    return each(eig, (x.shape[-1] + 1, x.shape[-1]), x.astype(np.result_type(x, np.complex64)))


def _complement(x: Array, *, of: str) -> Array:
    """Return the columns that a full factorisation has beyond those of the reduced one."""
    rows, columns = x.shape[-2:]
    if of == "qr":
        return np.linalg.qr(x, "complete")[0][..., columns:]
    svd = np.linalg.svd if of == "svd" else partial(scipy_linalg().svd, lapack_driver=of)

    def rest(a: Array) -> Any:
        u, _, vh = svd(a)
        return u[..., columns:] if rows > columns else vh.conj().mT[..., rows:]

    return rest(x) if of == "svd" else each(rest, (max(rows, columns), abs(rows - columns)), x)


KERNELS: dict[str, Kernel] = {
    **special.KERNELS,
    "cholesky": np.linalg.cholesky,
    "complement": partial(bounded, _complement),
    "det": np.errstate(all="ignore")(np.linalg.det),
    "det_sign": lambda x: np.linalg.slogdet(x)[0],
    "eig": _eig,
    "eigh": lambda x, *, triangle: _eigenpairs(*np.linalg.eigh(x, triangle)),
    "eigvalsh": np.linalg.eigvalsh,
    "expm": lambda x: scipy_linalg().expm(x).astype(x.dtype, copy=False),
    "lapack_eig": _lapack_eig,
    "lapack_eigh": _lapack_eigh,
    "lapack_svd": partial(bounded, _lapack_svd),
    "log_det": _log_det,
    "lstsq": _lstsq,
    "pinv": partial(bounded, lambda x, *, rtol: np.linalg.pinv(x, rtol)),
    "qr": lambda x: _rows(*np.linalg.qr(x)),
    "roots": _roots,
    "solve": np.linalg.solve,
    "solve_lower": lambda a, b: _solve_triangular(a, b, lower=True),
    "solve_upper": lambda a, b: _solve_triangular(a, b, lower=False),
    "svd": partial(bounded, _svd),
    "svdvals": np.linalg.svdvals,
}
