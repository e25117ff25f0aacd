"""``numpy.linalg``, on stacks of matrices."""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from owl._primitives import linalg, reductions, solvers
from owl._primitives.reductions import normal_axes
from owl._tracing.dispatch import Primitive
from owl.numpy._covering.table import (
    Array,
    Axes,
    applied,
    constant,
    converted,
    covers,
    dtype,
    fresh,
    inexact,
    is_complex,
)
from owl.numpy._functions import factorisations as factor
from owl.numpy._functions.factorisations import dagger

_covers = partial(covers, within="numpy.linalg")

_EIG_IS_ALWAYS_COMPLEX = np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0"


class EigResult(NamedTuple):
    """As in NumPy."""

    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    """As in NumPy."""

    Q: Any
    R: Any


class SlogdetResult(NamedTuple):
    """As in NumPy."""

    sign: Any
    logabsdet: Any


class SVDResult(NamedTuple):
    """As in NumPy."""

    U: Any
    S: Any
    Vh: Any


def require_matrices(a: Any) -> None:
    """Refuse anything but a stack of matrices."""
    if len(getattr(a, "shape", ())) < 2:
        raise np.linalg.LinAlgError("expected a matrix, or a stack of them")


def from_triangle(a: Any, *, lower: bool) -> Any:
    """Make the Hermitian matrix that LAPACK sees, as it reads one triangle only."""
    solvers.require_square(a)
    kept = np.tri(a.shape[-1], dtype=bool)
    mirrored = np.where(kept if lower else kept.T, inexact(a), dagger(a))
    return np.where(kept & kept.T, mirrored.real, mirrored) if is_complex(a) else mirrored


def solved(primitive: Primitive, a: Any, b: Any) -> Any:
    """Solve for a matrix of right-hand sides, or for one vector."""
    if np.ndim(b) != 1:
        return applied(primitive, a, b)
    return fresh(applied(primitive, a, b[:, None])[..., 0])


@_covers("solve")
def _solve(a: Array, b: Array) -> Any:
    return solved(solvers.solve, a, b)


@_covers("inv")
def _inv(a: Array) -> Any:
    return applied(linalg.inv, a)


@_covers("det")
def _det(a: Array) -> Any:
    return applied(solvers.det, a)


@_covers("slogdet")
def _slogdet(a: Array) -> SlogdetResult:
    logarithm = applied(solvers.log_det, a)
    if is_complex(a):
        phase = np.where(logarithm.real == -np.inf, 0, np.exp(1j * logarithm.imag))
        return SlogdetResult(phase, fresh(logarithm.real))
    return SlogdetResult(applied(solvers.det_sign, a), logarithm)


@_covers("cholesky")
def _cholesky(a: Array, *, upper: bool = False) -> Any:
    lower = applied(solvers.cholesky, from_triangle(a, lower=not upper))
    return dagger(lower) if upper else lower


def _triangle(UPLO: str) -> str:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    return UPLO.upper()


@_covers("eigh")
def _eigh(a: Array, UPLO: str = "L") -> EigResult:
    whole = from_triangle(a, lower=_triangle(UPLO) == "L")
    packed = applied(factor.eigh, whole, triangle=_triangle(UPLO))  # which decides the signs
    values, vectors = factor.eigenpairs(packed)
    return EigResult(fresh(values.real), fresh(vectors))


@_covers("eigvalsh")
def _eigvalsh(a: Array, UPLO: str = "L") -> Any:
    return applied(factor.eigvalsh, from_triangle(a, lower=_triangle(UPLO) == "L"))


def is_known(condition: Any) -> bool:
    """Tell whether a condition holds, and doesn't wait on a batch item or a graph's input."""
    return type(condition) in (bool, np.bool_) and bool(condition)


def general_eig(a: Any, eig: Primitive, *, may_be_real: bool) -> EigResult:
    """Decompose a general matrix. If they may be, results that are known to be real are so."""
    packed = applied(eig, a)
    if may_be_real and not is_complex(a) and is_known(np.all(packed[..., 0, :].imag == 0)):
        packed = packed.real
    return EigResult(*map(fresh, factor.eigenpairs(packed)))


@_covers("eig")
def _eig(a: Array) -> EigResult:
    return general_eig(a, factor.eig, may_be_real=not _EIG_IS_ALWAYS_COMPLEX)


@_covers("eigvals")
def _eigvals(a: Array) -> Any:
    return _eig(a).eigenvalues


@_covers("qr")
def _qr(a: Array, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    require_matrices(a)
    rows = a.shape[-2]
    packed = applied(factor.qr, a[..., :rows])
    q, r = fresh(packed[..., :rows, :]), fresh(packed[..., rows:, :])
    if a.shape[-1] > rows:
        r = np.concatenate([r, dagger(q) @ a[..., rows:]], -1)
    if mode == "complete":
        padding = [(0, 0)] * (a.ndim - 2) + [(0, rows - r.shape[-2]), (0, 0)]
        q, r = factor.completed(q, a, "qr"), np.pad(r, padding)
    return r if mode == "r" else QRResult(q, r)


@_covers("svdvals")
def _svdvals(x: Array) -> Any:
    return applied(factor.svdvals, x)


def _hermitian_svd(a: Any) -> SVDResult:
    """Sort the eigenvectors, as NumPy does, so that the signs are the same."""
    values, vectors = _eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    u = np.take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), dagger(np.where(values[..., None, :] < 0, -u, u)))


def unpacked_svd(packed: Any, a: Any, completion: str | None) -> SVDResult:
    """Unpack a's SVD. For full matrices, `completion` names the routine to extend them as."""
    u, s, v = factor.singular_triplets(packed, a.shape[-2])
    if completion:
        u, v = factor.completed(u, a, completion), factor.completed(v, a, completion)
    return SVDResult(fresh(u), fresh(s), dagger(v))


@_covers("svd")
def _svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not compute_uv:
        return _svdvals(from_triangle(a, lower=True) if hermitian else a)
    if hermitian:
        return _hermitian_svd(a)
    return unpacked_svd(applied(factor.svd, a), a, "svd" if full_matrices else None)


def epsilon(a: Any) -> float:
    """Return the precision that an operand is computed to."""
    return float(np.finfo(dtype(inexact(a))).eps)


@_covers("matrix_rank")
def _matrix_rank(
    A: Array, tol: Array = None, hermitian: bool = False, *, rtol: Array = None
) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("only one of tol and rtol may be given")
    if np.ndim(A) < 2:
        return converted(np.any(A != 0), np.int64)
    s = _svd(constant(A), compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = np.max(s, -1, initial=0) * (max(A.shape[-2:]) * epsilon(A) if rtol is None else rtol)
    return np.sum(s > np.expand_dims(tol, -1), -1)


@_covers("matrix_power")
def _matrix_power(a: Array, n: int) -> Any:
    solvers.require_square(a)
    if not hasattr(n, "__index__"):
        raise TypeError(f"the exponent must be an integer, not {n!r}")
    n = operator.index(n)
    if n == 0:
        return fresh(np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape))
    square, product = _inv(a) if n < 0 else a, None
    for position, digit in enumerate(reversed(f"{abs(n):b}")):
        square = square @ square if position else square
        if digit == "1":
            product = square if product is None else product @ square
    return product


@_covers("vector_norm")
def _vector_norm(x: Array, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Any:
    x = inexact(x)
    if ord == 2:
        if is_complex(x):  # its parts, since abs has a kink where the norm has none
            axes = normal_axes(axis, np.ndim(x))
            parts = _vector_norm(np.stack([x.real, x.imag], -1), axis=(*axes, -1))
            return np.expand_dims(parts, axes) if keepdims else parts
        return applied(reductions.norm.over, x, axes=axis, keepdims=keepdims)
    if ord == np.inf and not np.size(x):
        return np.sum(abs(x), axis, keepdims=keepdims)
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, np.finfo(dtype(x)).dtype, keepdims=keepdims)
    if ord == 1:
        return np.sum(abs(x), axis, keepdims=keepdims)
    if isinstance(ord, str):
        raise ValueError(f"there is no norm of order {ord!r} for vectors")
    # Dividing by the element that weighs most keeps the powers in range.
    pick, initial = (np.max, 0) if ord > 0 else (np.min, np.inf)
    scale = pick(abs(constant(x)), axis, keepdims=True, initial=initial)
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
    total = np.sum(abs(x / scale) ** ord, axis, keepdims=keepdims)
    norm = (abs(total) if ord > 1 else total) ** (1 / ord)  # abs gives the origin its subgradient
    return converted(norm * np.reshape(scale, np.shape(norm)), dtype(scale))


@_covers("norm")
def _norm(x: Array, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    axes = normal_axes(axis, np.ndim(x))
    if axis is not None and len(axes) not in (1, 2):
        raise ValueError(f"a norm is taken over one axis or two, not {len(axes)}")
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in (1, -1, 2, -2, np.inf, -np.inf, "nuc"):
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    matrices = np.moveaxis(inexact(x), axes, (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = _svdvals(matrices)
    else:
        sizes = np.sum(abs(matrices), -2 if abs(ord) == 1 else -1)
    norm = _vector_norm(sizes, axis=-1, ord=1 if ord == "nuc" else math.copysign(np.inf, ord))
    return np.expand_dims(norm, axes) if keepdims else norm


@_covers("matrix_norm")
def _matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)


@_covers("cond")
def _cond(x: Array, p: Any = None) -> Any:
    require_matrices(x)
    if 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError("an empty matrix has no condition number")
    if p in (None, 2, -2):
        s = _svdvals(x)
        cond = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        is_singular = applied(solvers.det_sign, x) == 0
        identity = np.eye(x.shape[-1], dtype=x.dtype)
        inverse = _inv(np.where(np.expand_dims(is_singular, (-2, -1)), identity, x))
        cond = _matrix_norm(x, ord=p) * _matrix_norm(inverse, ord=p)
        cond = cond * converted(np.where(is_singular, np.inf, 1), dtype(cond))
    return np.where(np.isnan(cond) & ~np.any(np.isnan(x), (-2, -1)), np.inf, cond)


@_covers("tensorinv")
def _tensorinv(a: Array, ind: int = 2) -> Any:
    if ind <= 0:
        raise ValueError(f"ind must be positive, not {ind}")
    inverse = _inv(np.reshape(a, (math.prod(a.shape[ind:]), -1)))
    return np.reshape(inverse, a.shape[ind:] + a.shape[:ind])


@_covers("tensorsolve")
def _tensorsolve(a: Array, b: Array, axes: Axes = None) -> Any:
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[np.ndim(b) - a.ndim :]
    size = math.prod(shape)
    if a.size != size**2:
        raise np.linalg.LinAlgError("a must have as many unknowns as it has equations")
    return np.reshape(_solve(np.reshape(a, (size, size)), np.ravel(b)), shape)
