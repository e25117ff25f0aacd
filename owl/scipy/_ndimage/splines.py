"""B-splines on a grid: their coefficients, and their values at any coordinates."""

import math
import operator
from collections.abc import Sequence
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage

from owl._primitives.indexing import gather
from owl.numpy._covering.table import applied, converted, is_traced
from owl.scipy._ndimage.arguments import padding_of
from owl.scipy._operands import in_doubles
from owl.scipy._sliding import correlated, extended, on_axis, widths_on

_LARGEST_MATRIX = 128  # cells, up to which a product with the prefilter's matrix is quicker
_REACH = {2: 22, 3: 29, 4: 37, 5: 45}  # cells, beyond which the prefilter's response rounds to 0
_PREPADDING = 12  # cells that SciPy adds before the prefilter, in the modes that have no period
_APERIODIC = ("nearest", "grid-constant")


def check_order(order: int, least: int = 0) -> None:
    """Refuse an order of spline that SciPy lacks."""
    if not least <= operator.index(order) <= 5:
        raise RuntimeError(f"spline order not supported: it must be from {least} to 5")


@lru_cache(32)
def _prefilter_matrix(size: int, order: int, mode: str) -> Any:
    return scipy.ndimage.spline_filter1d(np.eye(size), order, mode=mode)


@cache
def _prefilter_response(order: int) -> Any:
    reach = _REACH[order]
    impulse = np.arange(-2 * reach, 2 * reach + 1) == 0
    return scipy.ndimage.spline_filter1d(impulse, order)[reach:-reach]


def _spline_padding(mode: str) -> str:
    """Name the way in which coefficients go on beyond the edges."""
    return "reflect" if mode in ("constant", "wrap") else padding_of(mode)


def prefiltered(x: Any, order: int, axis: int, mode: str) -> Any:
    """Find the coefficients along one axis.

    SciPy's recursive filter has a response that soon dies away, so a convolution does as well.
    """
    x, padding = in_doubles(x), _spline_padding(mode)
    if not is_traced(x):
        x = np.asarray(x)
        return scipy.ndimage.spline_filter1d(x, order, axis, x.dtype, mode)
    if not x.size:
        return x
    if x.shape[axis] <= _LARGEST_MATRIX:
        y = np.moveaxis(x, axis, -1) @ _prefilter_matrix(x.shape[axis], order, mode)
        return np.moveaxis(y, -1, axis)
    padding = {"edge": "symmetric", "constant": "reflect"}.get(padding, padding)
    x = extended(x, widths_on(axis, x.ndim, _REACH[order], _REACH[order]), padding)
    return correlated(x, on_axis(_prefilter_response(order), axis, x.ndim))


@cache
def _pieces(order: int) -> list[list[float]]:
    """List the polynomials in a cell's fraction that weigh each coefficient, from the top power."""

    def coefficient(tap: int, power: int) -> float:
        terms = (
            (-1) ** i * math.comb(order + 1, i) * (order - tap - i) ** (order - power)
            for i in range(order - tap + 1)
        )
        return sum(terms) * math.comb(order, power) / math.factorial(order)

    return [[coefficient(tap, p) for p in range(order, -1, -1)] for tap in range(order + 1)]


def _horner(coefficients: list[float], t: Any) -> Any:
    total = coefficients[0]
    for c in coefficients[1:]:
        total = total * t + c if c else total * t
    return total


def _folded(c: Any, size: int, mode: str) -> Any:
    """Move coordinates by a mode's symmetries, to within one cell of the grid."""
    last = size - 1
    if not last:
        return c * 0
    if mode == "grid-wrap":
        return c % size
    if mode == "wrap":  # in which the first and the last cell lie in one place
        return np.where(c < 0, last - -c % last, np.where(c > last, c % last, c))
    if mode == "mirror":
        turned = np.where(c < 0, -c, c) % (2 * last)
        return np.where(turned >= np.where(c < 0, last, size), 2 * last - turned, turned)
    turned = c % (2 * size)
    return np.where(turned >= size, 2 * size - 1 - turned, turned)


class _Taps(NamedTuple):
    """What some coordinates read along one axis."""

    first: Any  # the position of the first coefficient, as a float
    weights: list[Any]
    is_inside: Any  # a mask of those that don't give `cval`, or None for all


class Spline:
    """A spline over the first `rank` axes of an image, with the boundary that a mode gives."""

    def __init__(
        self, image: Any, rank: int, order: int, mode: str, cval: Any, prefilter: bool
    ) -> None:
        check_order(order)
        if not image.size:
            raise ValueError("an empty array can't be interpolated")
        self._order, self._mode, self._cval = order, mode, cval
        image, padding = in_doubles(image), _spline_padding(mode)
        self._added = _PREPADDING if prefilter and order > 1 and mode in _APERIODIC else 0
        image = extended(image, [(self._added, self._added)] * rank, padding, cval)
        for axis in range(rank) if prefilter and order > 1 else ():
            image = prefiltered(image, order, axis, mode)
        self._sizes = image.shape[:rank]
        self._margin = order + 2  # so wide that no tap needs a boundary rule of its own
        self._table = extended(image, [(self._margin, self._margin)] * rank, padding, cval)

    def _taps(self, c: Any, size: int) -> _Taps:
        """Whatever the coordinates are, the taps lie inside the table."""
        order, is_inside = self._order, None
        if self._mode in _APERIODIC:
            reach = order // 2 + 1  # beyond which the spline is constant
            c = np.clip(c + self._added, -reach, size - 1 + reach)
        else:
            is_inside = (c >= 0) & (c <= size - 1) if self._mode == "constant" else np.isfinite(c)
            c = np.where(is_inside, c, 0)
            c = c if self._mode == "constant" else _folded(c, size, self._mode)
        c = c if order % 2 else c + 0.5
        cell = np.floor(c)
        if self._mode in _APERIODIC:
            cell = np.where(np.isnan(cell), -1, cell)
        elif order == 1 and self._mode in ("constant", "wrap"):
            cell = np.minimum(cell, size - 2)  # at the far edge, only the inner slope exists
        fraction = c - cell
        weights = [_horner(piece, fraction) for piece in _pieces(order)]
        return _Taps(cell + (self._margin - order // 2), weights, is_inside)

    def _filled(self, y: Any, masks: Sequence[Any]) -> Any:
        if masks[0] is None:
            return y
        return np.where(reduce(np.logical_and, masks), y, self._cval)

    def at(self, coordinates: Sequence[Any]) -> Any:
        """Evaluate it at points, given an array of one shape for each axis."""
        rank, shape = len(self._sizes), self._table.shape
        trailing = (..., *[None] * (len(shape) - rank))
        taps = list(map(self._taps, coordinates, self._sizes))
        strides = [math.prod(shape[axis + 1 : rank]) for axis in range(rank)]
        rows = np.reshape(self._table, (-1, *shape[rank:]))
        corners = converted(sum(t.first * n for t, n in zip(taps, strides, strict=True)), np.int64)

        def from_axis(axis: int, offset: int) -> Any:
            if axis == rank:
                return applied(gather, rows, corners + offset)
            parts = [
                from_axis(axis + 1, offset + i * strides[axis]) for i in range(self._order + 1)
            ]
            return _weighted(parts, taps[axis].weights, trailing)

        masks = [None if t.is_inside is None else t.is_inside[trailing] for t in taps]
        return self._filled(from_axis(0, 0), masks)

    def on_grid(self, lines: Sequence[Any]) -> Any:
        """Evaluate it on a grid, given a vector for each axis. That takes one axis at a time."""
        y, rank = self._table, len(lines)
        taps = list(map(self._taps, lines, self._sizes))
        for first, weights, _ in taps:
            starts = converted(first, np.int64)
            parts = [applied(gather, y, starts + i) for i in range(self._order + 1)]
            y = np.moveaxis(_weighted(parts, weights, (..., *[None] * (rank - 1))), 0, -1)
        masks = [
            None if t.is_inside is None else on_axis(t.is_inside, axis, rank)
            for axis, t in enumerate(taps)
        ]
        return self._filled(y, masks)


def _weighted(parts: list[Any], weights: list[Any], key: tuple[Any, ...]) -> Any:
    if len(parts) == 1:
        return parts[0]
    terms = (part * (w[key] if len(key) > 1 else w) for part, w in zip(parts, weights, strict=True))
    return sum(terms, next(terms))
