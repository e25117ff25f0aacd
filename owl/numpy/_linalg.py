"""``numpy.linalg``, on stacks of matrices."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from owl.numpy import _factorisations as factor
from owl.numpy._factorisations import dagger
from owl.numpy._table import (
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
from owl.primitives import linalg, reductions, solvers
from owl.primitives.dispatch import Primitive
from owl.primitives.reductions import normal_axes

_covers = partial(covers, within="numpy.linalg")

# Up to this multiple of the default cutoff, the singular values that pinv drops are as good as 0.
_NEGLIGIBLE = 1e3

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
    solvers.require_square(a)
    # These have derivatives of every order at a singular matrix too.
    if a.shape[-1] == 2:
        return inexact(a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0])
    if a.shape[-1] == 3:
        return inexact(np.sum(a[..., 0, :] * np.cross(a[..., 1, :], a[..., 2, :]), -1))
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


@_covers("eigh")
def _eigh(a: Array, UPLO: str = "L") -> EigResult:
    whole = from_triangle(a, lower=UPLO.upper() == "L")
    packed = applied(factor.eigh, whole, triangle=UPLO)  # which decides the vectors' signs
    values, vectors = factor.eigenpairs(packed)
    return EigResult(fresh(values.real), fresh(vectors))


@_covers("eigvalsh")
def _eigvalsh(a: Array, UPLO: str = "L") -> Any:
    return applied(factor.eigvalsh, from_triangle(a, lower=UPLO.upper() == "L"))


def _is_known(condition: Any) -> bool:
    """Tell whether a condition holds, and doesn't wait on a batch item or a graph's input."""
    return isinstance(condition, bool | np.bool_) and bool(condition)


def general_eig(a: Any, *, may_be_real: bool) -> EigResult:
    """Decompose a general matrix. If they may be, results that are known to be real are so."""
    packed = applied(factor.eig, a)
    if may_be_real and not is_complex(a) and _is_known(np.all(packed[..., 0, :].imag == 0)):
        packed = packed.real
    return EigResult(*map(fresh, factor.eigenpairs(packed)))


@_covers("eig")
def _eig(a: Array) -> EigResult:
    return general_eig(a, may_be_real=not _EIG_IS_ALWAYS_COMPLEX)


@_covers("eigvals")
def _eigvals(a: Array) -> Any:
    return _eig(a).eigenvalues


@_covers("qr")
def _qr(a: Array, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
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


@_covers("svd")
def _svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = from_triangle(a, lower=True) if hermitian else a
    if not compute_uv:
        return _svdvals(a)
    u, s, v = factor.singular_triplets(applied(factor.svd, a), a.shape[-2])
    if full_matrices:
        u, v = factor.completed(u, a, "svd"), factor.completed(v, a, "svd")
    return SVDResult(fresh(u), fresh(s), dagger(v))


def _epsilon(a: Any) -> float:
    return float(np.finfo(dtype(inexact(a))).eps)


@_covers("pinv")
def _pinv(
    a: Array, rcond: float | None = None, hermitian: bool = False, *, rtol: float | None = 1e-15
) -> Any:
    a = from_triangle(a, lower=True) if hermitian else a
    default = max(a.shape[-2:]) * _epsilon(a)
    cutoff = float(next(x for x in (rcond, rtol, default) if x is not None))
    if cutoff <= _NEGLIGIBLE * default:
        return applied(factor.pinv, a, rtol=cutoff)
    u, s, vh = _svd(a, full_matrices=False)
    kept = s > cutoff * s[..., :1]
    if _is_known(np.all(kept)):
        return applied(factor.pinv, a, rtol=cutoff)
    return dagger(vh) * np.where(kept, 1 / np.where(kept, s, 1), 0)[..., None, :] @ dagger(u)


@_covers("lstsq")
def _lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Any, Any, Any, Any]:
    rows, columns = a.shape
    cutoff = max(rows, columns) * _epsilon(a) if rcond is None else rcond
    cutoff = _epsilon(a) if cutoff < 0 else cutoff
    x, s = _pinv(a, cutoff) @ b, _svdvals(a)
    rank = converted(np.sum(s > cutoff * s[0]), np.int32)
    misfit = b - a @ x
    residuals = np.atleast_1d(np.sum((misfit * np.conj(misfit)).real, 0))
    return x, residuals[:0] if rows <= columns or _is_known(rank < columns) else residuals, rank, s


@_covers("matrix_rank")
def _matrix_rank(
    A: Array, tol: Array = None, hermitian: bool = False, *, rtol: Array = None
) -> Any:
    s = _svd(np.atleast_2d(constant(A)), compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = s[..., 0] * (max(A.shape[-2:]) * _epsilon(A) if rtol is None else rtol)
    return np.sum(s > np.expand_dims(tol, -1), -1)


@_covers("matrix_power")
def _matrix_power(a: Array, n: int) -> Any:
    solvers.require_square(a)
    if n == 0:
        return fresh(np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape))
    if n < 0:
        return _matrix_power(_inv(a), -n)
    if n == 1:
        return a
    half = _matrix_power(a @ a, n // 2)
    return half @ a if n % 2 else half


@_covers("vector_norm")
def _vector_norm(x: Array, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Any:
    x = inexact(x)
    if ord == 2:
        if is_complex(x):  # its parts, since abs has a kink where the norm has none
            axes = normal_axes(axis, np.ndim(x))
            parts = _vector_norm(np.stack([x.real, x.imag], -1), axis=(*axes, -1))
            return np.expand_dims(parts, axes) if keepdims else parts
        return applied(reductions.norm.over, x, axes=axis, keepdims=keepdims)
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, np.finfo(dtype(x)).dtype, keepdims=keepdims)
    if ord == 1:
        return np.sum(abs(x), axis, keepdims=keepdims)
    return np.sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


@_covers("norm")
def _norm(x: Array, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    axes = normal_axes(axis, np.ndim(x))
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in (1, -1, 2, -2, np.inf, -np.inf, "nuc"):
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    matrices = np.moveaxis(inexact(x), axes, (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = _svdvals(matrices)
        sizes = np.where(sizes == 0, 0, sizes)  # a norm's gradient at its kink is 0
    else:
        sizes = np.sum(abs(matrices), -2 if abs(ord) == 1 else -1)
    norm = (np.sum if ord == "nuc" else np.max if ord > 0 else np.min)(sizes, -1)
    return np.expand_dims(norm, axes) if keepdims else norm


@_covers("matrix_norm")
def _matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)


@_covers("cond")
def _cond(x: Array, p: Any = None) -> Any:
    if p in (None, 2, -2):
        s = _svdvals(x)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return _matrix_norm(x, ord=p) * _matrix_norm(_inv(x), ord=p)


@_covers("tensorinv")
def _tensorinv(a: Array, ind: int = 2) -> Any:
    inverse = _inv(np.reshape(a, (math.prod(a.shape[:ind]), -1)))
    return np.reshape(inverse, a.shape[ind:] + a.shape[:ind])


@_covers("tensorsolve")
def _tensorsolve(a: Array, b: Array) -> Any:
    return np.reshape(_solve(np.reshape(a, (b.size, -1)), np.ravel(b)), a.shape[b.ndim :])
