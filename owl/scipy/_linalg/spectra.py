"""``scipy.linalg``'s eigenvalues and singular values."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._primitives import solvers
from owl._tracing.dispatch import Primitive
from owl._tracing.values import Computed, Settings, Spec, Value
from owl.numpy._covering.table import Array, applied, converted, fresh, is_complex
from owl.numpy._functions import factorisations as factor
from owl.numpy._functions.factorisations import dagger
from owl.numpy._functions.linalg import from_triangle, general_eig, unpacked_svd
from owl.scipy._linalg.operands import covers_linalg as _covers
from owl.scipy._linalg.operands import for_lapack, matrices, square
from owl.scipy._operands import finite

_DRIVERS = ("ev", "evd", "evr", "evx")
_GENERAL_DRIVERS = ("gv", "gvd", "gvx")


class _ByDriver(solvers.OfMatrix):
    """A factorisation as one of SciPy's drivers computes it, which decides the vectors' signs.

    It has the rules of NumPy's, which gets those of its settings that are `shared`.
    """

    def __init__(self, name: str, like: Primitive, *shared: str) -> None:
        super().__init__(name)
        self._like, self._shared = like, shared

    def _settings(self, settings: Settings) -> Settings:
        return {name: settings[name] for name in self._shared}

    def infer(self, x: Spec, **settings: Any) -> Spec:
        return self._like.infer(x, **self._settings(settings))

    def decompose(self, x: Value, **settings: Any) -> Value:
        return self._like(x, **self._settings(settings))

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return self._like.reads(varying)

    def partial_jvp(
        self, position: int, tangent: Value, y: Value, x: Value, **settings: Any
    ) -> Computed:
        return self._like.partial_jvp(position, tangent, y, x, **self._settings(settings))

    def partial_vjp(
        self, position: int, dy: Value, y: Value, x: Value, **settings: Any
    ) -> Computed:
        return self._like.partial_vjp(position, dy, y, x, **self._settings(settings))


_lapack_eig = _ByDriver("lapack_eig", factor.eig)
_lapack_eigh = _ByDriver("lapack_eigh", factor.eigh, "triangle")
_lapack_svd = _ByDriver("lapack_svd", factor.svd)


@_covers("svd")
def _svd(
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    *,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError(f"lapack_driver must be 'gesdd' or 'gesvd', not {lapack_driver!r}")
    a = for_lapack(matrices(a, check_finite))
    if not compute_uv:
        return applied(factor.svdvals, a)
    packed = applied(_lapack_svd, a, driver=lapack_driver)
    return tuple(unpacked_svd(packed, a, lapack_driver if full_matrices else None))


_covers("svdvals")(partial(_svd, compute_uv=False))


def _subset(bounds: Any, size: int) -> tuple[int, int]:
    first, last = map(int, bounds)
    if not 0 <= first <= last < size:
        raise ValueError(f"{first} to {last} is no range of indices for {size} eigenvalues")
    return first, last


def _eigenpairs(a: Any, eigvals_only: bool, subset: tuple[int, int] | None, **how: Any) -> Any:
    chosen = slice(subset[0], subset[1] + 1) if subset else slice(None)
    if eigvals_only:
        return fresh(applied(factor.eigvalsh, a)[..., chosen])
    values, vectors = factor.eigenpairs(applied(_lapack_eigh, a, subset=subset, **how))
    return fresh(values.real[..., chosen]), fresh(vectors[..., chosen])


@_covers("eigh")
def _eigh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    driver: str | None = None,
) -> Any:
    a = from_triangle(square(a, check_finite), lower=lower)
    subset = None if subset_by_index is None else _subset(subset_by_index, a.shape[-1])
    driver = driver or ("evr" if b is None else "gvx" if subset else "gvd")
    if driver not in (_DRIVERS if b is None else _GENERAL_DRIVERS):
        raise ValueError(f"the driver {driver!r} doesn't solve this kind of problem")
    if subset and driver[-1] not in "rx":
        raise ValueError(f"the driver {driver!r} can't find a subset")
    # LAPACK reduces a general problem to a standard one, for the driver of the same name.
    how = {"triangle": "L" if lower else "U", "driver": f"e{driver[1:]}", "tridiagonal": False}
    if b is None:
        return _eigenpairs(a, eigvals_only, subset, **how)
    if np.shape(b)[-2:] != a.shape[-2:] or type not in (1, 2, 3):
        raise ValueError("b must have the shape of a, and type must be 1, 2 or 3")
    root = applied(solvers.cholesky, from_triangle(finite(b, check_finite), lower=lower))
    if type == 1:
        a = applied(solvers.solve_lower, root, dagger(applied(solvers.solve_lower, root, a)))
    else:
        a = dagger(root) @ a @ root
    result = _eigenpairs(from_triangle(a, lower=lower), eigvals_only, subset, **how)
    if eigvals_only:
        return result
    values, vectors = result
    if type == 3:
        return values, root @ vectors
    return values, applied(solvers.solve_upper, dagger(root), vectors)


_covers("eigvalsh")(partial(_eigh, eigvals_only=True))


@_covers("eigh_tridiagonal")
def _eigh_tridiagonal(
    d: Array,
    e: Array,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    check_finite: bool = True,
    *,
    lapack_driver: str = "auto",
) -> Any:
    if is_complex(d) or is_complex(e):
        raise TypeError("d and e must be real")
    if np.ndim(d) != 1 or np.shape(e) != (len(d) - 1,):
        raise ValueError("d must be a vector, and e one that is shorter by one")
    if select not in ("a", "all", "i", "index"):
        raise ValueError(f"owl can trace it with select='a' or 'i', not {select!r}")
    if lapack_driver not in ("auto", "stemr", "sterf", "stebz", "stev", "stevd"):
        raise ValueError(f"there is no LAPACK driver {lapack_driver!r}")
    subset = _subset(select_range, len(d)) if select[0] == "i" else None
    d, e = (finite(for_lapack(x), check_finite) for x in (d, e))
    a = np.diag(d) + np.diag(e, -1) + np.diag(e, 1)
    return _eigenpairs(
        a, eigvals_only, subset, triangle="L", driver=lapack_driver, tridiagonal=True
    )


@_covers("eig")
def _eig(a: Array, *, right: bool = True, check_finite: bool = True) -> Any:
    values, vectors = general_eig(square(a, check_finite), _lapack_eig, may_be_real=True)
    values = converted(values, np.promote_types(values.dtype, np.complex64))
    return (values, vectors) if right else values


_covers("eigvals")(partial(_eig, right=False))
