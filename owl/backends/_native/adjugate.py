"""The adjugate ``det(x) * inv(x)`` and its derivatives, which exist for a singular x too."""

import itertools
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from owl.backends._native.layout import Array
from owl.backends._native.library import bounded
from owl.backends._protocol import Kernel

_GREATEST_LOSS = 1e5  # to cancellation, for which the quick way through the inverse will do


def _value(x: Array) -> Any:
    determinant = np.linalg.det(x)
    if np.all(determinant != 0):
        product = determinant[..., None, None] * np.linalg.inv(x)
        in_range = np.isfinite(product).all() and np.all(abs(determinant) >= np.finfo(x.dtype).tiny)
        if in_range or np.isnan(x).any():
            return product
    u, s, vh = np.linalg.svd(x)
    others = np.where(np.eye(x.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    phase = np.linalg.det(u) * np.linalg.det(vh)
    return (vh.conj().mT * (phase[..., None] * others)[..., None, :]) @ u.conj().mT


def _by_inverse(inverse: Array, directions: Sequence[Array]) -> Any:
    """Find the adjugate's derivative over the determinant, from ``a @ adj(a) = det(a) * I``."""

    @cache
    def along(chosen: frozenset[int]) -> Any:
        if not chosen:
            return inverse
        terms = [directions[i] @ along(chosen - {i}) for i in sorted(chosen)]
        growth = np.trace(terms[0], 0, -2, -1)[..., None, None]
        return growth * inverse - inverse @ sum(terms[1:], terms[0])

    return along(frozenset(range(len(directions))))


def _eliminated(x: Array) -> tuple[Array, Array, Array]:
    """Find left, pivots and right, so that ``left @ x @ right`` is diagonal, with x's determinant.

    Complete pivoting reveals the rank as an SVD would, and isn't harmed by a bad choice of units.
    """
    size = x.shape[-1]
    a, every = x.reshape(-1, size, size).copy(), np.arange(x.size // size**2)
    left, right = (np.tile(np.eye(size, dtype=x.dtype), (len(a), 1, 1)) for _ in range(2))
    for k in range(size - 1):
        largest = abs(a[:, k:, k:]).reshape(len(a), -1).argmax(-1)
        places = np.add(np.divmod(largest, size - k), k)
        for lines, i in zip((a, left, a.mT, right.mT), places.repeat(2, 0), strict=True):
            sign = np.where(i == k, 1, -1)[:, None]  # which makes a swap keep the determinant
            lines[every, k], lines[every, i] = sign * lines[every, i], lines[every, k]
        pivot, rest = np.where(a[:, k, k] == 0, 1, a[:, k, k])[:, None], slice(k + 1, None)
        a[:, rest, k] /= pivot
        a[:, rest, rest] -= a[:, rest, k, None] * a[:, k, None, rest]
        a[:, k, rest] /= pivot
    left = np.linalg.solve(np.tril(a, -1) + np.eye(size), left)
    right = right @ np.linalg.inv(np.triu(a, 1) + np.eye(size))
    return left.reshape(x.shape), a.diagonal(0, 1, 2).reshape(x.shape[:-1]), right.reshape(x.shape)


def _products_without(pivots: Array, places: Sequence[Any]) -> Any:
    """Multiply all the pivots but those at some places. If two places are the same, give 0."""
    is_zero, spread = pivots == 0, (..., *[None] * np.ndim(places[-1]))
    pivots = np.where(is_zero, 1, pivots)
    logarithms, phases = np.log(abs(pivots)), np.sign(pivots)
    logarithm, zeros = (
        x.sum(-1)[spread] - sum(x[..., i] for i in places) for x in (logarithms, is_zero)
    )
    phase = phases.prod(-1)[spread] / math.prod(phases[..., i] for i in places)
    repeats = sum(i == j for i, j in itertools.combinations(places, 2))
    return np.where((zeros == 0) & (repeats == 0), phase * np.exp(logarithm), 0)


def _at_diagonal(pivots: Array, directions: Sequence[Array]) -> Array:
    """Differentiate a diagonal matrix's adjugate by Leibniz's formula, which holds at any rank.

    In each term, the result's entry and the directions replace some of the pivots.
    """
    size, count = pivots.shape[-1], len(directions)
    stack = np.broadcast_shapes(pivots.shape[:-1], *(e.shape[:-2] for e in directions))
    result = np.zeros((*stack, size, size), pivots.dtype)
    for column in range(size):
        places = np.ix_([column], *[range(size)] * count)
        weights = _products_without(pivots, places)
        for order in itertools.permutations(range(count + 1)):
            sign = (-1) ** sum(i > j for i, j in itertools.combinations(order, 2))
            factors = (e[..., places[m], places[order[m]]] for m, e in enumerate(directions, 1))
            axes = tuple(m - count - 1 for m in range(count + 1) if m != order[0])
            rows = places[order[0]].ravel()
            result[..., rows, column] += sign * np.sum(math.prod(factors, start=weights), axes)
    return result


def _derivative(x: Array, directions: Sequence[Array]) -> Any:
    determinant = np.linalg.det(x)
    if np.all((abs(determinant) >= np.finfo(x.dtype).tiny) & np.isfinite(determinant)):
        inverse = np.linalg.inv(x)
        condition = np.linalg.norm(x, 1, (-2, -1)) * np.linalg.norm(inverse, 1, (-2, -1))
        if np.all((condition / x.shape[-1]) ** len(directions) < _GREATEST_LOSS):
            return determinant[..., None, None] * _by_inverse(inverse, directions)
    left, pivots, right = _eliminated(x)
    slope = right @ _at_diagonal(pivots, [left @ e @ right for e in directions]) @ left
    return np.where(np.isfinite(x).all((-2, -1), keepdims=True), slope, np.nan)


@np.errstate(all="ignore")
def _adjugate(x: Array, *directions: Array) -> Any:
    if len(directions) >= x.shape[-1]:  # its entries are polynomials of a lower degree
        return np.zeros(np.broadcast_shapes(x.shape, *(e.shape for e in directions)), x.dtype)
    if not directions:
        return bounded(_value, x).astype(x.dtype, copy=False)
    wide = x.astype(np.promote_types(x.dtype, np.float64), copy=False)
    return _derivative(wide, directions).astype(x.dtype, copy=False)


KERNELS: dict[str, Kernel] = {"adjugate": _adjugate}
