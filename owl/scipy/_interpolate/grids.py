"""Interpolation on rectangular grids, by products of one rule for each axis."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import interpolate

from owl.numpy._covering.table import converted, dtype, fresh, inexact, require
from owl.scipy._interpolate.collocation import through
from owl.scipy._interpolate.cubics import coefficients, monotone_slopes
from owl.scipy._interpolate.pieces import horner
from owl.scipy._interpolate.splines import basis
from owl.scipy._stand_ins import STAND_INS, Version, doubles, known, numbers, stored_as
from owl.scipy._tables import piece_of, real, rows, spread

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}

Stencil = tuple[Any, list[Any]]  # along one axis: the first node of each point, and the weights


def weighted(table: Any, stencils: Sequence[Stencil]) -> Any:
    """Sum the nodes round each point, with the products of their weights along the leading axes."""
    sizes, columns = table.shape[: len(stencils)], table.shape[len(stencils) :]
    flat = np.reshape(table, (math.prod(sizes), *columns))
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    corner = sum(first * stride for (first, _), stride in zip(stencils, strides, strict=True))
    offsets = [
        [i * stride for i in range(len(w))]
        for (_, w), stride in zip(stencils, strides, strict=True)
    ]
    nodes = [rows(flat, corner + sum(steps)) for steps in itertools.product(*offsets)]
    for _, weights in reversed(stencils):
        spreads, count = [spread(weight, len(columns)) for weight in weights], len(weights)
        terms = [node * weight for node, weight in zip(nodes, itertools.cycle(spreads))]
        nodes = [sum(terms[i + 1 : i + count], terms[i]) for i in range(0, len(terms), count)]
    return nodes[0]


def product_spline(grid: Sequence[Any], table: Any, degrees: Sequence[int]) -> tuple[Any, Any]:
    """Find the knots and coefficients of the spline through a table, one axis after another."""
    knots = []
    for axis, (x, k) in enumerate(zip(grid, degrees, strict=True)):
        t, c = through(x, np.moveaxis(table, axis, 0), k)
        knots.append(fresh(t))
        table = np.moveaxis(c, 0, axis)
    return tuple(knots), fresh(table)


def _linear_stencil(knots: Any, x: Any, *, nearest: bool) -> Stencil:
    if len(knots) == 1:
        return np.zeros(np.shape(x), np.int64), [np.ones(np.shape(x))]
    piece = piece_of(knots, x)
    start = rows(knots, piece)
    share = (x - start) / (rows(knots, piece + 1) - start)
    return (piece + (share > 0.5), [1]) if nearest else (piece, [1 - share, share])


def _monotone(grid: Sequence[Any], table: Any, points: Sequence[Any]) -> Any:
    """Apply PCHIP along each axis from the last. After that one, each point has its own table."""
    shape, count = np.shape(points[0]), np.size(points[0])
    table, own = table[None], np.zeros(count, int)
    for axis in reversed(range(len(grid))):
        knots, x = grid[axis], np.ravel(points[axis])
        c = coefficients(knots, np.moveaxis(table, axis + 1, 0), monotone_slopes)
        piece = piece_of(knots, x)
        flat = np.reshape(c, (4, c.shape[1] * len(table), *c.shape[3:]))
        terms = [rows(row, piece * len(table) + own) for row in flat]
        table, own = horner(terms, spread(x - rows(knots, piece), c.ndim - 3)), np.arange(count)
    return np.reshape(table, shape + table.shape[1:])


def _coordinates(xi: Any, rank: int) -> list[Any]:
    """Read points, which are rows of an array, or a tuple with an array for each axis."""
    if isinstance(xi, tuple) and len(xi) > 1:
        points = list(np.broadcast_arrays(*(real(x, "xi") for x in xi)))
    else:
        xi = real(xi[0] if isinstance(xi, tuple) else xi, "xi")
        xi = np.reshape(xi, (-1, rank)) if np.ndim(xi) == 1 else xi
        points = [xi[..., axis] for axis in range(xi.shape[-1])]
    if len(points) != rank:
        raise ValueError(f"The points xi have dimension {len(points)}, but the grid has {rank}")
    return points


class RegularGridInterpolator(Version):
    """The methods of ``RegularGridInterpolator``."""

    _state = ("_grid", "_values", "fill_value")
    values = stored_as("_values")
    grid = stored_as("_grid").setter(lambda self, grid: setattr(self, "_grid", grid))

    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
        *,
        solver: Any = None,
        solver_args: Any = None,
    ) -> None:
        grid, values = [real(x, "points") for x in points], inexact(numbers(values))
        if method not in _DEGREES and (solver is not None or solver_args):
            raise ValueError(f"method={method!r} does not accept the 'solver' argument.")
        example = [np.arange(np.size(x)).reshape(np.shape(x)) for x in grid]
        blank = np.broadcast_to(dtype(values).type(0), np.shape(values))
        interpolate.RegularGridInterpolator(example, blank)  # checks the shapes
        for axis, x in enumerate(grid):
            rises, falls = np.all(x[1:] > x[:-1]), np.all(x[1:] < x[:-1])
            reason = f"The points in dimension {axis} must be strictly ascending or descending"
            grid[axis] = x = require(x, rises | falls, reason)
            if not known(rises):
                grid[axis] = np.where(rises, x, x[::-1])
                values = np.where(rises, values, np.flip(values, axis))
        self._grid, self._values = tuple(map(fresh, grid)), fresh(values)
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        self._spline: Any = None
        self._fitted = self._fit(method)

    def _fit(self, method: str) -> Any:
        """Check a method, and find the knots and coefficients that it needs, if any."""
        if method not in self._ALL_METHODS:
            raise ValueError(f"Method '{method}' is not defined")
        degree = _DEGREES.get("cubic" if method == "pchip" else method.removesuffix("_legacy"), 0)
        if min(map(len, self.grid)) <= degree:
            raise ValueError(
                f"method {method} requires at least {degree + 1} points per dimension."
            )
        if not degree or method == "pchip":
            return None
        if method == self.method and getattr(self, "_spline", None) is not None:
            return self._spline.t, self._spline.c  # SciPy's, which it finds only roughly
        return product_spline(
            [*map(doubles, self.grid)], doubles(self.values), [degree] * len(self.grid)
        )

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
        grid, table = [doubles(x) for x in self.grid], numbers(self.values)
        points, method = _coordinates(xi, len(grid)), self.method if method is None else method
        if nu is not None and (method not in _DEGREES or np.shape(nu) != (len(grid),)):
            raise ValueError(f"nu needs an order for each axis, and a method among {[*_DEGREES]}")
        fills = not self.bounds_error and self.fill_value is not None
        is_outside = is_missing = np.False_
        for axis, (knots, x) in enumerate(zip(grid, points, strict=True)):
            if self.bounds_error:
                reason = f"One of the requested xi is out of bounds in dimension {axis}"
                points[axis] = require(x, (knots[0] <= x) & (x <= knots[-1]), reason)
                continue
            is_missing = is_missing | np.isnan(x)
            if fills:
                is_beyond = (x < knots[0]) | (x > knots[-1])
                points[axis], is_outside = np.where(is_beyond, knots[0], x), is_outside | is_beyond
        y, columns = self._at(grid, table, points, method, nu), table.ndim - len(grid)
        if fills:
            fill = converted(numbers(self.fill_value), dtype(y))
            y = np.where(spread(is_outside, columns), fill, y)
        return fresh(y if self.bounds_error else np.where(spread(is_missing, columns), np.nan, y))

    def _at(self, grid: list[Any], table: Any, points: list[Any], method: str, nu: Any) -> Any:
        if method in ("linear", "nearest"):
            pairs = zip(grid, points, strict=True)
            return weighted(
                table, [_linear_stencil(*p, nearest=method == "nearest") for p in pairs]
            )
        fitted = getattr(self, "_fitted", None) if method == self.method else None
        if (fitted := fitted or self._fit(method)) is None:
            return _monotone(grid, doubles(table), points)
        (knots, c), k = fitted, _DEGREES[method.removesuffix("_legacy")]
        axes = zip(knots, points, [0] * len(grid) if nu is None else nu, strict=True)
        return weighted(doubles(c), [basis(doubles(t), k, x, order) for t, x, order in axes])


def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Any:
    """Compute ``interpn``."""
    if method == "splinef2d":
        if len(points) != 2 or np.ndim(numbers(values)) != 2:
            raise ValueError("The method splinef2d can only be used for 2-dimensional input data")
        if not bounds_error and fill_value is None:
            raise ValueError("The method splinef2d does not support extrapolation.")
        method = "cubic_legacy"
    kind = STAND_INS[interpolate.RegularGridInterpolator]
    xi = np.stack(_coordinates(xi, len(points)), -1)  # so one point gives a vector, as in SciPy
    return kind(points, values, method, bounds_error, fill_value)(xi)
