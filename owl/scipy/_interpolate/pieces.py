"""Piecewise polynomials, in powers of the distance from each piece's start."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import interpolate

from owl.numpy._covering.table import fresh, is_traced, require
from owl.scipy._interpolate import splines
from owl.scipy._stand_ins import Version, doubles, known, refusal, stored_as
from owl.scipy._tables import piece_of, placed, real, rows, spread, wrapped

_NEWTON_STEPS = 3  # each doubles the order to which a root's derivatives are exact


def horner(c: Sequence[Any], offset: Any, nu: int = 0) -> Any:
    """Evaluate a derivative of a polynomial, whose highest power comes first."""
    total = None
    for power in range(len(c) - 1, nu - 1, -1):
        term = c[len(c) - 1 - power]
        term = term * math.perm(power, nu) if nu else term
        total = term if total is None else total * offset + term
    return np.zeros_like(c[0]) if total is None else total


def _direction(knots: Any) -> Any:
    if (data := known(knots)) is not None:
        return 1 if data[-1] >= data[0] else -1
    return np.where(knots[-1] >= knots[0], 1.0, -1.0)


def _in_piece(c: Any, knots: Any, piece: Any, x: Any, nu: int = 0) -> Any:
    is_one = not np.ndim(piece) and not is_traced(piece)  # whose adjoint then fills no table
    terms = c[:, piece] if is_one else [rows(row, piece) for row in c]
    return horner(terms, spread(x - rows(knots, piece), c.ndim - 2), nu)


def _is_within(knots: Any, x: Any) -> Any:
    first, last = knots[0], knots[-1]
    return ((first <= x) & (x <= last)) | ((last <= x) & (x <= first))


def _integrals(c: Any, knots: Any) -> tuple[Any, Any]:
    """Integrate each piece from its start. Give the polynomials, and their values at the ends."""
    c = np.concatenate([c / spread(np.arange(len(c), 0, -1), c.ndim - 1), np.zeros_like(c[:1])])
    return c, horner(c, spread(np.diff(knots), c.ndim - 2))


class PPoly(Version):
    """The methods of ``PPoly``, and so of the cubic interpolants."""

    _state = ("_c", "_x")
    c, x = map(stored_as, _state)

    def __init__(self, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> None:
        c, x = doubles(c), real(x)
        interpolate.PPoly(np.zeros(np.shape(c)), np.zeros(np.shape(x)), axis=axis)  # checks shapes
        is_sorted = np.all(x[1:] >= x[:-1]) | np.all(x[1:] <= x[:-1])
        x = require(x, is_sorted, "`x` must be strictly increasing or decreasing.")
        self._keep(np.moveaxis(c, (axis, axis + 1), (0, 1)), x, extrapolate, axis)

    def _keep(self, c: Any, x: Any, extrapolate: Any, axis: int) -> Any:
        self._c, self._x, self.axis = fresh(doubles(c)), fresh(doubles(x)), axis
        is_periodic = extrapolate == "periodic"
        self.extrapolate = extrapolate if is_periodic else extrapolate is None or bool(extrapolate)
        return self

    @classmethod
    def construct_fast(cls, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> Any:
        return object.__new__(cls)._keep(c, x, extrapolate, axis)

    @classmethod
    def from_spline(cls, tck: Any, extrapolate: Any = None) -> Any:
        if isinstance(tck, interpolate.BSpline):
            tck, extrapolate = tck.tck, tck.extrapolate if extrapolate is None else extrapolate
        t, c, k = doubles(tck[0]), doubles(tck[1]), tck[2]
        terms = [splines.values(t, c, k, t[:-1], nu) / math.factorial(nu) for nu in range(k + 1)]
        return cls.construct_fast(np.stack(terms[::-1]), t, extrapolate)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        c, knots, x = doubles(self.c), doubles(self.x), real(x)
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if operator.index(nu) < 0:
            raise ValueError("Order of derivative cannot be negative")
        if extrapolate == "periodic":
            x = wrapped(x, knots[0], knots[-1])
        y = _in_piece(c, knots, piece_of(knots, x, direction=_direction(knots)), x, nu)
        if not extrapolate or nu >= len(c) - 1:  # a constant doesn't pass a NaN on
            has_value = ~np.isnan(x) if extrapolate else _is_within(knots, x)
            y = np.where(spread(has_value, c.ndim - 2), y, np.nan)
        return fresh(placed(y, x, self.axis))

    def derivative(self, nu: int = 1) -> Any:
        if nu < 0:
            return self.antiderivative(-nu)
        c = doubles(self.c)
        factors = np.array([math.perm(power, nu) for power in range(len(c) - 1, nu - 1, -1)], float)
        c = c[: len(factors)] * spread(factors, c.ndim - 1) if len(factors) else 0 * c[:1]
        return self.construct_fast(c, self.x, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> Any:
        if nu <= 0:
            return self.derivative(-nu)
        c, knots = doubles(self.c), doubles(self.x)
        for _ in range(nu):
            c, areas = _integrals(c, knots)
            starts = np.cumulative_sum(areas[:-1], axis=0, include_initial=True)
            c = np.concatenate([c[:-1], starts[None]])
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return self.construct_fast(c, knots, extrapolate, self.axis)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        knots, ends = doubles(self.x), real([a, b], "a and b").reshape(2)
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        c, areas = _integrals(doubles(self.c), knots)
        turns = 0
        if extrapolate == "periodic":
            turns = np.diff((ends - knots[0]) // (knots[-1] - knots[0]))
            ends = wrapped(ends, knots[0], knots[-1])
        piece, steps = piece_of(knots, ends, direction=_direction(knots)), np.arange(len(areas))
        # Counting each piece's share avoids the cancellation of a running sum.
        shares = spread(1.0 * (steps < piece[1]) - 1.0 * (steps < piece[0]) + turns, c.ndim - 2)
        rests = _in_piece(c, knots, piece, ends)
        total = np.sum(np.where(shares == 0, 0, areas) * shares, 0) + (rests[1] - rests[0])
        return total if extrapolate else np.where(np.all(_is_within(knots, ends)), total, np.nan)

    def solve(self, y: Any = 0.0, discontinuity: bool = True, extrapolate: Any = None) -> Any:
        c, knots, y = doubles(self.c), doubles(self.x), real(y, "y")
        if c.ndim > 2 or any(known(part) is None for part in (c, knots, y)):
            raise refusal(
                "the roots of several curves, or under vmap or compile, since their number varies",
                "find each with owl.scipy.optimize.brentq",
            )
        plain = interpolate.PPoly(known(c), known(knots), self.extrapolate)
        start = plain.solve(float(known(y)), discontinuity, extrapolate)
        piece = piece_of(known(knots), start, direction=_direction(knots))
        is_jump = (start == known(knots)[piece]) & ~np.isclose(plain(start), known(y))
        if not np.all(is_jump | (abs(plain(start, 1)) > 0)):
            raise ValueError("a root where the curve is level has no derivative")
        roots = start
        for _ in range(_NEWTON_STEPS):
            miss, slope = (_in_piece(c, knots, piece, roots, nu) for nu in (0, 1))
            roots = roots - (miss - y) / np.where(is_jump, 1, slope)
        return np.where(is_jump, rows(knots, piece), roots)

    def roots(self, discontinuity: bool = True, extrapolate: Any = None) -> Any:
        return self.solve(0.0, discontinuity, extrapolate)
