"""``scipy.linalg``'s functions of a matrix.

No rule divides by a gap between eigenvalues, so all hold at repeated ones and defective matrices.
"""

from typing import Any

import numpy as np

from owl._primitives import solvers
from owl._tracing.dispatch import Primitive
from owl.numpy._covering.table import (
    Array,
    applied,
    constant,
    converted,
    dtype,
    inexact,
    is_complex,
    is_traced,
    require,
)
from owl.numpy._functions.factorisations import Factorisation, dagger
from owl.scipy._linalg.equations import anticommutator_solver
from owl.scipy._linalg.operands import covers_linalg as _covers
from owl.scipy._linalg.operands import for_lapack, hermitian_part, matrices, square
from owl.scipy._operands import in_doubles


def _root_rule(da: Any, root: Any, a: Any) -> Any:
    return anticommutator_solver(root)(da)


def _polar_rule(da: Any, u: Any, a: Any) -> Any:
    """Differentiate ``a = u @ p``. The part of u's change that lies in its own span is a spin."""
    solve, turned = anticommutator_solver(hermitian_part(dagger(u) @ a)), dagger(u) @ da
    spin = solve(turned - dagger(turned))
    du = u @ (spin - dagger(spin)) / 2  # a small singular value magnifies the rest, mere rounding
    if a.shape[-2] == a.shape[-1]:
        return du
    return du + (da - u @ turned) @ solve(2 * np.eye(a.shape[-1], dtype=dtype(a)))


# Like np.sqrt and np.log, these two give NaN if the operand is real and the result would not be.
_root = Factorisation("sqrtm", lambda m, n: (n, n), _root_rule, square=True)
_logarithm = solvers.WithDerivatives("logm")
_unitary = Factorisation("polar", lambda m, n: (m, n), _polar_rule)  # of a matrix that isn't wide


def _real_if_possible(function: Primitive, a: Any) -> Any:
    """Give a real matrix a real result, unless it has a negative eigenvalue."""
    y = applied(function, a)
    if is_complex(a):
        return y
    is_real = np.all(~np.isnan(y) | ~np.all(np.isfinite(a), (-2, -1), keepdims=True))
    try:
        if is_real:  # `compile` guards this branch
            return y
    except TypeError:
        reason = (
            "the result isn't real, and under vmap, in a loop or in a graph a dtype can't depend "
            "on the data; convert the matrix with astype(complex)"
        )
        return require(y, is_real, reason)
    return applied(function, converted(a, np.promote_types(dtype(a), np.complex64)))


@_covers("expm")
def _expm(A: Array) -> Any:
    return applied(solvers.expm, np.atleast_2d(A) if np.size(A) == 1 else A)


@_covers("expm_frechet")
def _expm_frechet(
    A: Array,
    E: Array,
    method: str | None = None,
    compute_expm: bool = True,
    check_finite: bool = True,
) -> Any:
    if method not in (None, "SPS", "blockEnlarge"):
        raise ValueError(f"method must be 'SPS' or 'blockEnlarge', not {method!r}")
    a, e = in_doubles(square(A, check_finite)), in_doubles(square(E, check_finite))
    if a.shape[-1] != e.shape[-1]:
        raise ValueError("A and E must have the same shape")
    a, e = np.broadcast_arrays(a, e)
    slope = applied(solvers.expm.derivative, a, e)
    return (_expm(a), slope) if compute_expm else slope


@_covers("sqrtm")
def _sqrtm(A: Array, disp: bool = True) -> Any:
    solvers.require_square(A)
    root = _real_if_possible(_root, for_lapack(inexact(A)))
    if disp:
        return root
    return root, np.linalg.norm(constant(root @ root - A)) ** 2 / np.linalg.norm(constant(A))


@_covers("logm")
def _logm(A: Array, disp: bool = True) -> Any:
    logarithm = _real_if_possible(_logarithm, in_doubles(square(A)))
    if disp:
        return logarithm
    misfit = _expm(constant(logarithm)) - constant(A)
    return logarithm, np.linalg.matrix_norm(misfit, ord=1) / np.linalg.matrix_norm(
        constant(A), ord=1
    )


@_covers("fractional_matrix_power")
def _fractional_matrix_power(A: Array, t: Array) -> Any:
    a = square(A, check_finite=False)
    if np.ndim(t) or is_complex(t):
        raise TypeError("t must be one real number")
    if not is_traced(t) and t == int(t):
        return np.linalg.matrix_power(a, int(t))
    a, reason = in_doubles(a), "owl can trace only whole powers of a singular matrix"
    a = require(a, applied(solvers.det_sign, a) != 0, reason, np.linalg.LinAlgError)
    return _expm(t * _logm(a))


@_covers("polar")
def _polar(a: Array, side: str = "right") -> tuple[Any, Any]:
    if side not in ("right", "left"):
        raise ValueError(f"side must be 'right' or 'left', not {side!r}")
    a = for_lapack(matrices(a))
    is_wide = a.shape[-2] < a.shape[-1]
    u = dagger(applied(_unitary, dagger(a))) if is_wide else applied(_unitary, a)
    return u, hermitian_part(dagger(u) @ a if side == "right" else a @ dagger(u))
