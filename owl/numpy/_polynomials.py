"""Polynomials as vectors of coefficients, highest power first."""

from functools import partial
from typing import Any

import numpy as np

from owl.backends._native.elementwise import SingularityWarning
from owl.backends._native.warn import warn_user
from owl.numpy._calculus import horner
from owl.numpy._linalg import general_eig
from owl.numpy._table import Array, covers, dtype, fresh, inexact, is_traced
from owl.primitives import callers
from owl.primitives.operands import as_value
from owl.primitives.values import data_if_known, to_numpy


@covers("polyval")
def _polyval(p: Array, x: Array) -> Any:
    return horner(p, x)


@covers("vander")
def _vander(x: Array, N: int | None = None, increasing: bool = False) -> Any:
    powers = [np.ones(len(x), dtype(x))]
    count = len(x) if N is None else N
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], 1)[:, :count]


def _termwise(ufunc: np.ufunc, a1: Array, a2: Array) -> Any:
    length = max(np.size(a1), np.size(a2))
    return ufunc(*(np.pad(np.atleast_1d(p), (length - np.size(p), 0)) for p in (a1, a2)))


covers("polyadd")(partial(_termwise, np.add))
covers("polysub")(partial(_termwise, np.subtract))


def _zeros_at_ends(p: Any) -> tuple[int, int]:
    """Count the leading and the trailing zeros, which is none where p has no one value."""
    if (data := data_if_known(as_value(p))) is None:
        return 0, 0
    (places,) = np.nonzero(data)
    return (int(places[0]), len(p) - 1 - int(places[-1])) if places.size else (len(p), 0)


def warn_of_dropped_zeros() -> None:
    """Say that traced coefficients were dropped for being zero, as a fit's first guess may be."""
    warn_user(
        "a polynomial's zero coefficients are dropped, as NumPy drops them, and so is the "
        "derivative in those. np.polyval and np.convolve drop none",
        SingularityWarning,
    )


def _trimmed(p: Any, leading: int, trailing: int = 0) -> Any:
    if (leading or trailing) and is_traced(p):
        warn_of_dropped_zeros()
    return p[leading : len(p) - trailing]


@covers("trim_zeros")
def _trim_zeros(filt: Array, trim: str = "fb") -> Any:
    if np.ndim(filt) != 1:
        raise ValueError("owl can trace it only on a vector; slice the array instead")
    leading, trailing = _zeros_at_ends(to_numpy(as_value(filt)))
    if leading < len(filt):
        leading, trailing = leading * ("f" in trim.lower()), trailing * ("b" in trim.lower())
    if callers.is_trimming():  # the user didn't ask for it
        return _trimmed(filt, leading, trailing)
    return filt[leading : len(filt) - trailing]


@covers("polymul")
def _polymul(a1: Array, a2: Array) -> Any:
    factors = np.atleast_1d(a1), np.atleast_1d(a2)
    return np.convolve(*(_trimmed(p, min(_zeros_at_ends(p)[0], len(p) - 1)) for p in factors))


@covers("polyder")
def _polyder(p: Array, m: int = 1) -> Any:
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return fresh(p)


@covers("polyint")
def _polyint(p: Array, m: int = 1, k: Array = None) -> Any:
    for constant in np.broadcast_to(0 if k is None else k, m):
        p = np.append(p / np.arange(len(p), 0, -1), constant)
    return fresh(p)


@covers("poly")
def _poly(seq_of_zeros: Array) -> Any:
    zeros = np.linalg.eigvals(seq_of_zeros) if seq_of_zeros.ndim == 2 else seq_of_zeros
    p = np.ones(1, dtype(zeros))
    for zero in zeros:
        p = np.pad(p, (0, 1)) - zero * np.pad(p, (1, 0))
    return p.real if seq_of_zeros.ndim == 2 and dtype(seq_of_zeros).kind != "c" else p


@covers("roots")
def _roots(p: Array) -> Any:
    leading, trailing = _zeros_at_ends(p)
    p = _trimmed(p, leading, trailing)
    if len(p) < 2:
        return np.zeros(trailing)
    below = np.eye(len(p) - 2, len(p) - 1, dtype=dtype(p))
    companion = np.vstack([-p[1:] / p[0], below])
    return np.pad(general_eig(companion, may_be_real=True).eigenvalues, (0, trailing))


@covers("polyfit")
def _polyfit(x: Array, y: Array, deg: int, rcond: float | None = None, *, w: Array = None) -> Any:
    basis = _vander(inexact(x), deg + 1)
    if w is not None:
        basis, y = basis * w[:, None], (y.T * w).T
    scale = np.linalg.norm(basis, axis=0)
    cutoff = len(x) * np.finfo(basis.dtype).eps if rcond is None else rcond
    return ((np.linalg.pinv(basis / scale, cutoff) @ y).T / scale).T
