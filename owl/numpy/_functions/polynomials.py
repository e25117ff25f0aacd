"""Polynomials as vectors of coefficients, highest power first.

NumPy drops leading coefficients that are 0. A traced one has a derivative, so here it stays.
"""

import warnings
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._handle import callers
from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl._tracing.dispatch import RESULT, Domain, Primitive
from owl._tracing.values import Shaped, Spec, Value, data_if_known, to_numpy
from owl.algodiff._modes.transposition import transposed
from owl.numpy._covering.table import (
    Array,
    applied,
    castable,
    constant,
    converted,
    covers,
    dtype,
    fresh,
    inexact,
    is_complex,
    is_traced,
)
from owl.numpy._functions.calculus import horner
from owl.numpy._functions.least_squares import lstsq
from owl.numpy._functions.linalg import epsilon, is_known


@covers("polyval")
def _polyval(p: Array, x: Array) -> Any:
    return horner(p, x)


def _powers(x: Any, count: int) -> Any:
    """Stack the powers of x, from 0 upwards, along a new last axis."""
    powers = [np.ones(x.shape, np.promote_types(dtype(x), int))]
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return np.stack(powers, -1)[..., :count]


@covers("vander")
def _vander(x: Array, N: int | None = None, increasing: bool = False) -> Any:
    if np.ndim(x) != 1 or (N is not None and N < 0):
        raise ValueError("x must be a vector, and N can't be negative")
    powers = _powers(x, len(x) if N is None else N)
    return powers if increasing else powers[:, ::-1].copy()


def _vector(p: Any) -> Any:
    if np.ndim(p) > 1:
        raise ValueError("the coefficients must be a vector")
    return np.atleast_1d(p)


def _termwise(ufunc: np.ufunc, a1: Array, a2: Array) -> Any:
    terms = np.atleast_1d(a1), np.atleast_1d(a2)
    length = max(map(len, terms))
    padded = (
        p if len(p) == length else np.concatenate([np.zeros(length - len(p), p.dtype), p])
        for p in terms
    )
    return ufunc(*padded)


covers("polyadd")(partial(_termwise, np.add))
covers("polysub")(partial(_termwise, np.subtract))


def _leading_zeros(p: Any) -> int:
    """Count them, which gives none where p has no one value."""
    if (data := data_if_known(as_value(p))) is None:
        return 0
    return int(np.argmax(data != 0)) if data.any() else len(p)


@covers("trim_zeros")
def _trim_zeros(filt: Array, trim: str = "fb") -> Any:
    if np.ndim(filt) != 1:
        raise ValueError("owl can trace it only on a vector; slice the array instead")
    if trim.lower() not in ("fb", "bf", "f", "b"):
        raise ValueError(f"trim must be 'f', 'b' or both, not {trim!r}")
    data = to_numpy(as_value(filt))
    leading, trailing = _leading_zeros(data), _leading_zeros(data[::-1])
    if leading < len(filt):
        leading, trailing = leading * ("f" in trim.lower()), trailing * ("b" in trim.lower())
    if (leading or trailing) and is_traced(filt):
        callers.refuse_hidden_trimming()
    return filt[leading : len(filt) - trailing]


@covers("polymul")
def _polymul(a1: Array, a2: Array) -> Any:
    def trimmed(p: Any) -> Any:
        if not len(p):
            return np.zeros(1, p.dtype)
        return p if is_traced(p) else p[min(_leading_zeros(p), len(p) - 1) :]

    return np.convolve(trimmed(_vector(a1)), trimmed(_vector(a2)))


@covers("polydiv")
def _polydiv(u: Array, v: Array) -> tuple[Any, Any]:
    remainder, divisor = _vector(u) + 0.0, _vector(v) + 0.0
    remainder, terms = converted(remainder, np.result_type(remainder, divisor)), []
    while len(remainder) >= len(divisor):
        terms.append(remainder[0] / divisor[0])
        head, tail = remainder[1 : len(divisor)], remainder[len(divisor) :]
        remainder = np.concatenate([head - terms[-1] * divisor[1:], tail])
    nothing = np.zeros(1, remainder.dtype)
    return np.stack(terms) if terms else nothing, fresh(remainder) if len(remainder) else nothing


def _order(m: Any) -> int:
    if int(m) < 0:
        raise ValueError(f"an order or a degree can't be negative, and this is {m}")
    return int(m)


@covers("polyder")
def _polyder(p: Array, m: int = 1) -> Any:
    p = _vector(p)
    for _ in range(_order(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@covers("polyint")
def _polyint(p: Array, m: int = 1, k: Array = None) -> Any:
    p, m, constants = _vector(p), _order(m), np.atleast_1d(0.0 if k is None else k)
    if len(constants) != 1 and len(constants) < m:
        raise ValueError(f"k must be one number, or at least {m}")
    for i in range(m):
        p = np.append(p / np.arange(len(p), 0, -1), constants[i % len(constants)])
    return p


def _with_roots(roots: Any) -> Any:
    p = np.ones(1, dtype(roots))
    for root in roots:
        p = np.pad(p, (0, 1)) - np.pad(root * p, (1, 0))
    return p


@covers("poly")
def _poly(seq_of_zeros: Array) -> Any:
    given = inexact(np.atleast_1d(seq_of_zeros))
    if given.ndim == 1:
        return _with_roots(given) if len(given) else 1.0
    if given.ndim != 2 or len(given) != given.shape[1] or not len(given):
        raise ValueError("expected a vector of roots, or a square matrix that isn't empty")
    p = _with_roots(np.linalg.eigvals(given))
    return p if is_complex(given) else fresh(p.real)


class _Roots(Primitive):
    """The roots of each polynomial. Its leading zeros have none, but they do move the others."""

    domain = Domain.COMPLEX

    def infer(self, p: Spec, *, count: int) -> Spec:
        if not p.shape or not 0 <= count < p.shape[-1]:
            raise ValueError(f"these coefficients can't have {count} roots")
        return Spec((*p.shape[:-1], count), np.result_type(p.dtype, np.complex64))

    def batch(self, size: int, batched: Sequence[bool], p: Value, *, count: int) -> Value:
        return self(p, count=count)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0, RESULT)

    def partial_jvp(
        self, position: int, tangent: Value, y: Shaped, p: Value, *, count: int
    ) -> Value:
        change = _root_slopes(hold(p), hold(y)) @ hold(tangent)[..., None]
        return as_value(converted(change[..., 0], y.dtype))

    def partial_vjp(self, position: int, dy: Value, y: Shaped, p: Value, *, count: int) -> Value:
        return transposed(lambda xs: [self.partial_jvp(0, xs[0], y, p, count=count)], [p], [dy])[0]


def _root_slopes(p: Any, roots: Any) -> Any:
    """Return ``-r**k / p'(r)`` for each root r and each power k. A repeated root gives NaN."""
    length = p.shape[-1]
    # A large root's powers are divided by the highest of them, which could overflow.
    is_large = abs(constant(roots)) > 1
    base = np.where(is_large, 1 / np.where(is_large, roots, 1), roots)
    powers = _powers(base, length)
    powers = np.where(is_large[..., None], powers, powers[..., ::-1])
    degrees, terms = np.arange(length - 1, -1, -1), p[..., None, :]
    slope = np.sum((terms * degrees)[..., :-1] * powers[..., 1:], -1)
    bend = np.sum((terms * degrees * (degrees - 1))[..., :-2] * powers[..., 2:], -1)
    noise = epsilon(p) * np.sum(abs(constant(terms * powers)), -1)
    # Rounding moves a root by noise / slope, which mustn't change its slope by much.
    size = abs(constant(slope))
    is_simple = noise / size * (abs(constant(bend)) / size) < 1e-3
    return -powers * (np.where(is_simple, 1, np.nan) / np.where(is_simple, slope, 1))[..., None]


_roots_of = _Roots("roots")


@covers("roots")
def _roots(p: Array) -> Any:
    p = inexact(_vector(p))
    count = len(p) - 1 - _leading_zeros(p)
    if count < 1:
        return np.zeros(0)
    roots = applied(_roots_of, p, count=count)
    return fresh(roots.real) if not is_complex(p) and is_known(np.all(roots.imag == 0)) else roots


@covers("polyfit")
def _polyfit(
    x: Array,
    y: Array,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Array = None,
    cov: bool | str = False,
) -> Any:
    x, y, count = inexact(x), inexact(y), _order(deg) + 1
    if np.ndim(x) != 1 or not len(x) or np.ndim(y) not in (1, 2) or len(y) != len(x):
        raise TypeError("x must be a vector that isn't empty, and y must have a row for each of x")
    if w is not None and np.shape(w) != x.shape:
        raise TypeError("w must be a vector as long as x")
    basis = _vander(x, count)
    if w is not None:
        basis = castable(basis * w[:, None], basis.dtype, "same_kind")
        y = castable((y.T * w).T, y.dtype, "same_kind")
    scale = np.sqrt(np.sum(basis * basis, 0))
    basis, rcond = basis / scale, len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    scaled, residuals, rank, s = lstsq(basis, y, rcond)
    coefficients = (scaled.T / scale).T
    if full:
        return coefficients, residuals, rank, s, rcond
    if is_known(rank != count):
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=4)
    if not cov:
        return coefficients
    spread = np.linalg.inv(basis.T @ basis) / np.outer(scale, scale)
    if cov != "unscaled" and len(x) <= count:
        raise ValueError("to scale the covariance, there must be more points than coefficients")
    variance = 1 if cov == "unscaled" else residuals / (len(x) - count)
    return coefficients, (spread if y.ndim == 1 else spread[..., None]) * variance
