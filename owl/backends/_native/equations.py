"""Matrix equations: Sylvester's from the Schur forms of its coefficients, and Riccati's."""

from functools import partial
from typing import Any

import numpy as np

from owl.backends._native.layout import Array
from owl.backends._native.library import each, scipy_linalg
from owl.backends._protocol import Kernel

_LARGEST_FOR_TRSYL = 48  # rows. It has no blocks, so beyond this size products do most of the work


def is_hermitian(a: Array) -> bool:
    """Tell whether all the matrices are Hermitian, but for rounding."""
    sizes = np.sqrt(abs(a.diagonal(0, -2, -1)))[..., None]
    return bool(np.all(abs(a - a.conj().mT) <= 8 * np.finfo(a.dtype).eps * sizes * sizes.mT))


def schur_form(a: Array) -> tuple[Array, Array]:
    """Find T and U so that a finite a is U T Uᴴ. A real T may have 2 by 2 diagonal blocks."""
    if is_hermitian(a):
        values, vectors = np.linalg.eigh(a)
        return values[..., None] * np.eye(a.shape[-1], dtype=a.dtype), vectors
    schur, size = partial(scipy_linalg().schur, check_finite=False), a.shape[-1]
    packed = each(lambda x: np.vstack(schur(x)), (2 * size, size), a)
    return packed[..., :size, :], packed[..., size:, :]


def _units(a: Array) -> Any:
    """Find the units d in which ``a * d / d[:, None]`` has rows and columns of like sizes."""
    return scipy_linalg().get_lapack_funcs("gebal", (a,))(a, scale=1, permute=0)[3]


def _schur(a: Array) -> Array:
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    a, units = np.where(is_finite, a, 0), np.ones((*a.shape[:-2], 1, a.shape[-1]), a.dtype)
    if not is_hermitian(a):
        units = each(_units, units.shape[-2:], a)
    form = np.concatenate([*schur_form(a * units / units.mT), units], -2)
    return np.where(is_finite, form, np.nan)


def _unpacked(form: Array) -> tuple[Array, Array, Array]:
    """Return T, V and the inverse of V, where the matrix is V T V⁻¹."""
    size = form.shape[-1]
    u, units = form[..., size:-1, :], form[..., -1:, :]
    return form[..., :size, :], units.mT * u, u.conj().mT / units


def _halves(t: Array) -> tuple[slice, slice]:
    """Split the rows of a Schur form, but not inside one of its blocks."""
    middle = len(t) // 2
    middle += bool(t[middle, middle - 1])
    return slice(middle), slice(middle, None)


def triangular_sylvester(s: Array, t: Array, q: Array) -> Any:
    """Solve ``s @ x + x @ t = q`` for Schur forms s and t. If it is singular, give NaN."""
    if max(q.shape) <= _LARGEST_FOR_TRSYL:
        x, scale, info = scipy_linalg().get_lapack_funcs("trsyl", (s, t, q))(s, t, q)
        return np.full_like(x, np.nan) if info else x / scale
    if len(s) >= len(t):
        top, bottom = _halves(s)
        x = triangular_sylvester(s[bottom, bottom], t, q[bottom])
        return np.vstack([triangular_sylvester(s[top, top], t, q[top] - s[top, bottom] @ x), x])
    left, right = _halves(t)
    x = triangular_sylvester(s, t[left, left], q[:, left])
    rest = q[:, right] - x @ t[left, right]
    return np.hstack([x, triangular_sylvester(s, t[right, right], rest)])


def _is_diagonal(t: Array) -> bool:
    return bool(np.count_nonzero(t) == np.count_nonzero(t.diagonal(0, -2, -1)))


def _diagonal_sylvester(s: Array, t: Array, q: Array) -> Any:
    """Do the same for whole stacks of diagonal forms, whose entries are known only to rounding."""
    left, right = s.diagonal(0, -2, -1)[..., None], t.diagonal(0, -2, -1)[..., None, :]
    largest = np.max(abs(left) + abs(right), (-2, -1), keepdims=True)
    sums = left + right
    return q / np.where(abs(sums) > np.finfo(q.dtype).eps * largest, sums, np.nan)


@np.errstate(all="ignore")
def _sylvester(a: Array, b: Array, q: Array, a_form: Array, b_form: Array) -> Any:
    (s, u, u_inverse), (t, v, v_inverse) = _unpacked(a_form), _unpacked(b_form)
    x = u_inverse @ q @ v
    if x.size and _is_diagonal(s) and _is_diagonal(t):
        x = _diagonal_sylvester(s, t, x)
    elif x.size:
        x = each(triangular_sylvester, x.shape[-2:], s, t, x)
    return u @ x @ v_inverse


def _riccati(
    name: str, a: Array, b: Array, q: Array, r: Array, s: Array, *e: Array, balanced: bool
) -> Array:
    def solve(a: Array, b: Array, q: Array, r: Array, s: Array, e: Array | None = None) -> Any:
        return getattr(scipy_linalg(), name)(a, b, q, r, e, s, balanced)

    return each(solve, a.shape[-2:], a, b, q, r, s, *e)


KERNELS: dict[str, Kernel] = {
    "continuous_riccati": partial(_riccati, "solve_continuous_are"),
    "discrete_riccati": partial(_riccati, "solve_discrete_are"),
    "schur": _schur,
    "sylvester": _sylvester,
}
