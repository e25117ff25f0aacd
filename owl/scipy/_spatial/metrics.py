"""Distances between vectors whose features lie along the first axis. The other axes broadcast."""

from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle.handle import UFUNCS
from owl.numpy._covering.table import applied, constant, require
from owl.scipy._stand_ins import doubles
from owl.scipy._tables import spread

FEW = 4  # features, whose terms are added one by one, so that no array holds them all
_LEAST_SHARE = 1e-3  # of its terms that a difference must keep, so that it loses at most 3 digits


def _total(term: Callable[[Any, Any], Any], u: Any, v: Any, w: Any) -> Any:
    """Add a term over the features, with weights unless those are None."""
    if u.ndim > 1 and 0 < len(u) <= FEW:
        terms = [term(u[i], v[i]) if w is None else w[i] * term(u[i], v[i]) for i in range(len(u))]
        return sum(terms[1:], terms[0])
    return np.sum(term(u, v) if w is None else spread(w, u.ndim - 1) * term(u, v), 0)


def _share(part: Any, whole: Any) -> Any:
    return part / np.where(whole == 0, 1, whole)


def weights(w: Any, count: int) -> Any:
    """Read a weight for each feature, or None."""
    if w is None:
        return None
    if np.shape(w := doubles(w)) != (count,):
        raise ValueError(f"Weights must have the size of a vector, {count}, not {np.shape(w)}.")
    return require(w, ~(w < 0), "Input weights should be all non-negative")


def sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    """Add the squares of the differences."""
    return _total(lambda a, b: (a - b) ** 2, u, v, w)


def by_products(a: Any, b: Any, w: Any = None) -> tuple[Any, Any]:
    """Find `sqeuclidean` for all pairs of rows by one product, and tell where it is accurate."""
    centre = constant(np.mean(b, 0))
    a, b, w = a - centre, b - centre, 1 if w is None else w
    sizes = np.sum(w * a * a, 1)[:, None] + np.sum(w * b * b, 1)
    squares = sizes - (2 * w * a) @ b.T
    return squares, squares > _LEAST_SHARE * sizes


def cityblock(u: Any, v: Any, w: Any = None) -> Any:
    """Add the sizes of the differences."""
    return _total(lambda a, b: abs(a - b), u, v, w)


def chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    """Find the largest difference, among features that have any weight."""
    return np.max(abs(u - v) if w is None else spread(w > 0, u.ndim - 1) * abs(u - v), 0)


def powers(u: Any, v: Any, p: Any, w: Any = None) -> Any:
    """Add a power of the sizes of the differences."""
    return _total(lambda a, b: abs(a - b) ** p, u, v, w)


def quadratic(u: Any, v: Any, VI: Any) -> Any:
    """Find the square of Mahalanobis's distance."""
    return np.sum((u - v) * np.tensordot(VI, u - v, 1), 0)


def canberra(u: Any, v: Any, w: Any = None) -> Any:
    """Add the relative differences."""
    return _total(lambda a, b: _share(abs(a - b), abs(a) + abs(b)), u, v, w)


def braycurtis(u: Any, v: Any, w: Any = None) -> Any:
    """Divide the size of the difference by that of the sum."""
    return cityblock(u, v, w) / cityblock(u, -v, w)


def divergence(u: Any, v: Any) -> Any:
    """Find Jensen and Shannon's divergence between two vectors, as shares of their sums."""

    def term(a: Any, b: Any) -> Any:
        mean = (a + b) / 2
        return sum(applied(UFUNCS["rel_entr"], x, mean) for x in (a, b)) / 2

    return abs(_total(term, u / np.sum(u, 0), v / np.sum(v, 0), None))  # or rounding may sign it


def directions(u: Any, w: Any, *, centred: bool) -> tuple[Any, Any]:
    """Scale to unit length under some weights. Give the result without them, and with them."""
    w = 1 / len(u) if w is None else spread(w / np.sum(w), u.ndim - 1)
    u = u - np.sum(w * u, 0) if centred else u
    u = u / np.sqrt(np.sum(w * u * u, 0))
    return u, w * u


def from_cosine(cosine: Any) -> Any:
    """Subtract from 1. What rounding puts out of range is moved back, and keeps its derivatives."""
    gap = 1 - cosine
    return gap + constant(np.clip(gap, 0, 2) - gap)
