"""The square root, the logarithm and the polar factor of a matrix.

As for numbers, the root or logarithm of a real operand is NaN if it would not be real. A complex
operand with no imaginary part is treated as real, so that rounding can't move a negative eigenvalue
across the branch cut.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from owl.backends._native.equations import is_hermitian, schur_form, triangular_sylvester
from owl.backends._native.layout import Array
from owl.backends._native.library import bounded, each, scipy_linalg
from owl.backends._protocol import Kernel

# log(I + X) is the integral of X / (I + τX) over τ from 0 to 1. If X's norm is within this radius,
# a Gauss rule with so many nodes finds it and its derivative to rounding.
_RADIUS, _NODES = 0.5, 12


def _positive_spectrum(a: Array) -> tuple[Array, Array] | None:
    """Diagonalise a stack at once, if all its matrices are Hermitian and positive definite."""
    if not (np.isfinite(a).all() and is_hermitian(a)):
        return None
    values, vectors = np.linalg.eigh(a)
    return (values[..., None, :], vectors) if np.all(values > 0) else None


def _one_root(a: Array) -> Any:
    if not np.isfinite(a).all():
        return a * np.nan
    root = scipy_linalg().sqrtm(a if a.imag.any() else a.real)
    if a.dtype.kind == "c":
        return root
    rounding = 100 * np.finfo(a.dtype).eps * abs(root).max()  # which SciPy left before version 1.16
    return np.nan if abs(root.imag).max() > rounding else root.real


def _sqrtm(a: Array) -> Any:
    if spectrum := _positive_spectrum(a):
        values, vectors = spectrum
        return vectors * np.sqrt(values) @ vectors.conj().mT
    return each(_one_root, a.shape[-2:], a)


@cache
def _gauss_rule() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) / 2, weights / 2


def _roots(t: Array) -> list[Array]:
    """List a triangular matrix and its repeated square roots, until one is near to I."""
    roots = [t]
    while _RADIUS < np.linalg.norm(roots[-1] - np.eye(len(t)), 1) < np.inf:
        root = scipy_linalg().sqrtm(roots[-1])
        roots.append(np.triu(root).astype(t.dtype, copy=False))  # as SciPy 1.14 widens it
    return roots


def _resolvents(t: Array) -> Iterator[tuple[float, Array]]:
    """Give each node's weight, and the inverse of I + τX there, for a triangular t = I + X."""
    invert, identity = scipy_linalg().get_lapack_funcs("trtri", (t,)), np.eye(len(t))
    for node, weight in zip(*_gauss_rule(), strict=True):
        yield weight, invert(identity + node * (t - identity))[0]


def _typical_size(t: Array) -> Any:
    return np.exp(np.mean(np.log(abs(t.diagonal()))))


def _triangular_log(t: Array) -> Any:
    *earlier, root = _roots(t / _typical_size(t))
    integral = sum(weight * inverse for weight, inverse in _resolvents(root))
    logarithm = 2.0 ** len(earlier) * (root - np.eye(len(t))) @ integral
    np.fill_diagonal(logarithm, np.log(t.diagonal()))  # the only entries that have cancelled
    return logarithm


def _triangular_log_slopes(t: Array, directions: Array) -> Any:
    size = _typical_size(t)
    roots, slopes = _roots(t / size), directions / size
    for root in roots[1:]:
        slopes = 2 * each(partial(triangular_sylvester, root, root), t.shape, slopes)
    return sum(weight * inverse @ slopes @ inverse for weight, inverse in _resolvents(roots[-1]))


def _along(t: Array, first: Array, *others: Array) -> Any:
    """Differentiate a triangular matrix's logarithm along each direction in turn."""
    if not others:
        return _triangular_log_slopes(t, first.astype(np.result_type(t, first)))
    # The corner of f([[t, e], [0, t]]) is f's derivative along e. A large e would cost more roots.
    e, *rest = others
    size = abs(e).max() / abs(t.diagonal()).min() or 1.0
    doubled = (np.kron(np.eye(2), x) for x in (first, *rest))
    slopes = _along(np.block([[t, e / size], [0 * t, t]]), *doubled)
    return size * slopes[..., : len(t), len(t) :]


def _one_log(a: Array, *directions: Array) -> Any:
    """Find one matrix's logarithm, or its derivative. The first direction may be a stack."""
    if not (a.size and all(np.isfinite(x).all() for x in (a, *directions[1:]))):
        return a * np.nan
    t, u = schur_form(a if a.imag.any() else a.real)
    if t.diagonal(-1).any():
        t, u = scipy_linalg().rsf2csf(t, u, check_finite=False)
    if not t.diagonal().all():  # SciPy warns, and moves the zeros a little
        y = a * np.nan if directions else scipy_linalg().logm(a)
        return y if a.dtype.kind == "c" or np.isrealobj(y) else np.nan
    if a.dtype.kind != "c" and np.any((t.diagonal().real < 0) & (t.diagonal().imag == 0)):
        return a * np.nan
    if np.any(t.diagonal().real < 0):
        t = t + 0j
    y = _along(t, *(u.conj().T @ e @ u for e in directions)) if directions else _triangular_log(t)
    y = u @ y @ u.conj().T
    return y if a.dtype.kind == "c" else y.real


def _positive_log(values: Array, vectors: Array, direction: Array | None = None) -> Any:
    back = vectors.conj().mT
    if direction is None:
        return vectors * np.log(values) @ back
    gaps, lesser = abs(values - values.mT), np.minimum(values, values.mT)
    slopes = np.where(gaps > 0, np.log1p(gaps / lesser) / gaps, 1 / lesser)
    return vectors @ (slopes * (back @ direction @ vectors)) @ back


@np.errstate(all="ignore")
def _logm(a: Array, *directions: Array) -> Any:
    """Find the logarithm, or its derivative in some directions.

    SciPy's own is slower, and draws from ``np.random``, which a compiled function must not do.
    """
    ordered = sorted(directions, key=np.ndim, reverse=True)
    if len(ordered) <= 1 and (spectrum := _positive_spectrum(a)):
        return _positive_log(*spectrum, *ordered)
    if ordered and all(x.ndim == 2 for x in (a, *ordered[1:])):  # one Schur form will do
        return np.full(ordered[0].shape, _one_log(a, *ordered), a.dtype)
    return each(_one_log, a.shape[-2:], a, *ordered)


def _polar(a: Array) -> Any:
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


KERNELS: dict[str, Kernel] = {"logm": _logm, "polar": partial(bounded, _polar), "sqrtm": _sqrtm}
