"""Polynomials as vectors of coefficients, highest power first."""

from functools import partial
from typing import Any

import numpy as np

from owl.numpy._calculus import horner
from owl.numpy._table import Array, covers, dtype, fresh, inexact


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
covers("polymul")(lambda a1, a2: np.convolve(a1, a2))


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
    if len(p) < 2:
        return np.zeros(0)
    below = np.eye(len(p) - 2, len(p) - 1, dtype=dtype(p))
    return np.linalg.eigvals(np.vstack([-p[1:] / p[0], below]))


@covers("polyfit")
def _polyfit(x: Array, y: Array, deg: int, rcond: float | None = None, *, w: Array = None) -> Any:
    basis = _vander(inexact(x), deg + 1)
    if w is not None:
        basis, y = basis * w[:, None], (y.T * w).T
    scale = np.linalg.norm(basis, axis=0)
    cutoff = len(x) * np.finfo(basis.dtype).eps if rcond is None else rcond
    return ((np.linalg.pinv(basis / scale, cutoff) @ y).T / scale).T
