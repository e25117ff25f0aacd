"""The iterative solvers of ``scipy.sparse.linalg``.

SciPy finds the solution, to the user's tolerance. Each derivative is a further system, which is
solved to a tight one.
"""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import scipy.sparse.linalg
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl._primitives import layout
from owl._primitives.sparse import iterative_solve
from owl._tracing.values import Value, dtype_of, shape_of, tracing, untraced
from owl.algodiff._roots import root
from owl.backends._native.layout import Array
from owl.backends._native.sparse_factors import factorised
from owl.scipy._sparse import entries as e
from owl.scipy._sparse.construction import standing_in
from owl.scipy._sparse.direct import side_for, system_of
from owl.scipy._sparse.holding import fillable
from owl.scipy._sparse.storage import holds_tracers, unwrapped

_SYMMETRIC = ("cg", "minres")
_OTHERS = ("bicg", "bicgstab", "cgs", "gcrotmk", "gmres", "lgmres", "qmr", "tfqmr")
# Of a derivative's system, relative to its right-hand side: what is asked for, and what will do.
_TOLERANCE, _LARGEST_RESIDUAL = 1e-11, 1e-9


class _NotExact(TypeError):
    """An incomplete factorisation of a traced matrix has been used."""


class _Incomplete:
    """What ``spilu`` gives for a traced matrix. It can only stand for a preconditioner."""

    def __init__(self, A: Any, *_: Any, **__: Any) -> None:
        self.shape = A.shape

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if not holds_tracers(rhs) and not np.any(rhs):  # as LinearOperator asks, to learn the dtype
            return np.zeros(np.shape(rhs))
        raise _NotExact("spilu of a traced matrix can only precondition a solver; use splu")


class _MatrixOperator(LinearOperator):  # type: ignore[misc]
    """What ``aslinearoperator`` gives for a traced matrix. SciPy's own converts what it gets."""

    def __init__(self, A: Any) -> None:
        super().__init__(A.dtype, A.shape)
        self.A = A

    def _matvec(self, x: Any) -> Any:
        return self.A @ x

    def _adjoint(self) -> "_MatrixOperator":
        return _MatrixOperator(self.A.conj().T)

    def _transpose(self) -> "_MatrixOperator":
        return _MatrixOperator(self.A.T)

    def rmatvec(self, x: Any) -> Any:
        return self.A.conj().T @ x

    matvec = matmat = _matvec
    rmatmat = rmatvec

    def dot(self, x: Any) -> Any:
        return super().dot(x) if isinstance(x, LinearOperator) or np.isscalar(x) else self.A @ x


def _is_traced(x: Any) -> bool:
    """Tell whether an argument holds traced values, or is an operator that captures some."""
    if not isinstance(x, LinearOperator):
        return holds_tracers(x)
    try:
        return tracing.get() is not None and holds_tracers(x._matvec(np.ones(x.shape[1])))
    except _NotExact:
        return True


def _is_solved(matrix: Any, x: Array, b: Array) -> bool:
    return bool(np.linalg.norm(matrix @ x - b) <= _LARGEST_RESIDUAL * np.linalg.norm(b))


class _Method:
    """Solves on plain arrays, with the user's options.

    A preconditioner doesn't change the exact solution. So where the user's is traced or has no
    transpose, one of owl's takes its place, and if that doesn't converge a direct solver does.
    """

    def __init__(self, name: str, options: dict[str, Any], is_transposed: bool) -> None:
        self._name, self._is_transposed = name, is_transposed
        self._lacks_preconditioner = any(_is_traced(options.get(x)) for x in ("M", "M1", "M2"))
        self._options = {
            key: unwrapped(x)
            for key, x in options.items()
            if not (self._lacks_preconditioner and key.startswith("M"))
        }
        if holds_tracers([*self._options.values()]):
            raise TypeError(f"{name}'s tolerances and other options can't be traced")

    def __call__(self, matrix: Any, b: Array, start: Array | None, transposed: bool) -> Array:
        matrix, b = matrix.T if transposed else matrix, b.astype(matrix.dtype)
        if not (np.isfinite(matrix.data).all() and np.isfinite(b).all()):
            return np.full(b.shape, np.nan)
        with untraced(), np.errstate(all="ignore"):  # a preconditioner must give plain arrays
            if start is None:
                return self._exact(matrix, b, transposed != self._is_transposed)
            if not self._lacks_preconditioner:
                return self.solution(matrix, b, start.astype(b.dtype))
            return self._exact(matrix, b, False)

    def solution(self, matrix: Any, b: Array, start: Array) -> Array:
        """Solve as the user asked."""
        x, info = getattr(scipy.sparse.linalg, self._name)(matrix, b, start, **self._options)
        # A tolerance may be out of reach of rounding, and the answer still be as good as any.
        if (info and not _is_solved(matrix, x, b)) or not np.isfinite(x).all():
            raise RuntimeError(
                f"{self._name} didn't converge (info={info}), so its answer has no derivative. "
                "Raise maxiter, give it a preconditioner M, or use spsolve"
            )
        return x  # type: ignore[no-any-return]

    def _exact(self, matrix: Any, b: Array, is_adjoint: bool) -> Array:
        scale = np.abs(b).max(initial=0)
        if not scale:
            return b
        b = b / scale  # since the methods test for a breakdown by absolute sizes
        steps = 100 + 20 * math.isqrt(len(b))  # beyond which factors are likely to be quicker
        how = {"rtol": _TOLERANCE, "M": self._preconditioner(matrix, is_adjoint)}
        if self._name in _SYMMETRIC:
            x, _ = getattr(scipy.sparse.linalg, self._name)(matrix, b, maxiter=steps, **how)
        else:
            x, _ = scipy.sparse.linalg.lgmres(matrix, b, maxiter=steps // 30, **how)
        if not _is_solved(matrix, x, b):
            x = factorised(matrix.tocsr())(b, False)
        return x * scale  # type: ignore[no-any-return]

    def _preconditioner(self, matrix: Any, is_adjoint: bool) -> Any:
        given, is_symmetric = self._options.get("M"), self._name in _SYMMETRIC
        if given is None and not self._lacks_preconditioner:
            return None  # one would choose another of a singular system's solutions
        if given is not None and (is_symmetric or not is_adjoint):
            return given
        if given is not None and not isinstance(given, LinearOperator):
            return aslinearoperator(given).T
        if not is_symmetric:
            try:
                factors = scipy.sparse.linalg.spilu(matrix.tocsc())
            except RuntimeError:
                return None
            return LinearOperator(matrix.shape, factors.solve, dtype=matrix.dtype)
        diagonal = np.abs(matrix.diagonal())
        return scipy.sparse.diags_array(1 / diagonal) if diagonal.all() else None


def _vector(arrays: list[Value], x: Any) -> Value:
    if shape_of(vector := side_for(arrays, x))[1:] not in ((), (1,)):
        raise ValueError(f"expected a vector, but got shape {shape_of(vector)}")
    return e.flat(vector)


def _on_matrix(name: str, A: Any, b: Any, x0: Any, options: dict[str, Any]) -> Any:
    if holds_tracers(shift := options.get("shift", 0)) or shift:
        A = A - options.pop("shift") * scipy.sparse.eye_array(A.shape[0])
    arrays, is_transposed = system_of(A)
    b = _vector(arrays, b)
    is_default = x0 is None or isinstance(x0, str)
    start = layout.zeros_like(b) if is_default else _vector(arrays, x0)
    method = _Method(name, options, is_transposed)
    return hold(iterative_solve(*arrays, b, start, method=method, transposed=is_transposed))


def _on_operator(name: str, A: Any, b: Any, x0: Any, options: dict[str, Any]) -> Any:
    """Solve as for any other root, since the operator may capture traced values."""
    b, shift = hold(e.flat(as_value(b))), options.pop("shift", 0)
    method = _Method(name, options, False)
    dtype = np.result_type(
        np.float32, dtype_of(as_value(b)), A.dtype if A.dtype != object else float
    )

    def solver(residual: Callable[[Array], Array], start: Array) -> Array:
        side = -residual(np.zeros_like(start))
        linear = LinearOperator(A.shape, lambda z: residual(z) + side, dtype=start.dtype)
        return method.solution(linear, side, start)

    is_default = x0 is None or isinstance(x0, str)
    start = np.zeros(b.shape, dtype) if is_default else np.ravel(x0).astype(dtype)
    return root(lambda z: np.ravel(A._matvec(z)) - shift * z - b, start, solver=solver)


def _standing_in(name: str) -> Callable[..., Any]:
    original = getattr(scipy.sparse.linalg, name)
    signature = inspect.signature(original)

    @wraps(original)
    def solver(*args: Any, **kwargs: Any) -> Any:
        options = signature.bind(*args, **kwargs).arguments
        if type(options["A"]).__name__.endswith(("MatrixLinearOperator", "_MatrixOperator")):
            options["A"] = options["A"].A
        if not any(map(_is_traced, options.values())):
            return fillable(original(**{key: unwrapped(x) for key, x in options.items()}))
        A, b, x0 = (options.pop(key, None) for key in ("A", "b", "x0"))
        solve = _on_operator if isinstance(A, LinearOperator) else _on_matrix
        return solve(name, A, b, x0, options), 0

    return solver


VERSIONS = {name: _standing_in(name) for name in (*_SYMMETRIC, *_OTHERS)}
VERSIONS["aslinearoperator"] = standing_in(aslinearoperator, _MatrixOperator)
VERSIONS["spilu"] = standing_in(scipy.sparse.linalg.spilu, _Incomplete)
