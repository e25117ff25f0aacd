"""Splines in the B-spline basis: knots t, coefficients c and a degree k."""

import operator
from typing import Any

import numpy as np
from scipy import interpolate

from owl.numpy._covering.table import fresh, require
from owl.scipy._stand_ins import Version, doubles, known, stored_as
from owl.scipy._tables import finite, placed, position, real, rows, spread, wrapped

Triple = tuple[Any, Any, int]


def basis(t: Any, k: int, x: Any, nu: int = 0, first: Any = None) -> tuple[Any, list[Any]]:
    """Find the first of the k + 1 B-splines that reach each x, and a derivative of each.

    This is the recurrence of Cox and de Boor. Its last `nu` rounds differentiate.
    """
    if operator.index(nu) < 0:
        raise ValueError("Order of derivative cannot be negative")
    first = position(t, x, skip=k + 1) if first is None else first
    near = [rows(t, first + i) for i in range(1, 2 * k + 1)]
    weights = [np.where(np.isnan(x), np.nan, float(nu <= k)) if nu >= k else 1.0]
    for degree in range(1, k + 1):
        raised: list[Any] = []
        for i, weight in enumerate(weights):
            left, right = near[k + i - degree], near[k + i]
            share = weight / np.where(left == right, np.inf, right - left)
            falling, rising = (-degree, degree) if degree > k - nu else (right - x, x - left)
            raised[i:] = [raised[i] + share * falling if i else share * falling, share * rising]
        weights = raised
    return first, weights


def values(t: Any, c: Any, k: int, x: Any, nu: int = 0) -> Any:
    """Evaluate a derivative of a spline, whose end pieces go on for ever."""
    first, weights = basis(t, k, x, nu)
    terms = [spread(weight, c.ndim - 1) * rows(c, first + i) for i, weight in enumerate(weights)]
    return sum(terms[1:], terms[0])


def padded(t: Any, c: Any) -> Any:
    """Append zeros until there is a coefficient for each knot, as in FITPACK."""
    return np.concatenate([c, np.zeros((max(len(t) - len(c), 0), *c.shape[1:]))])


def differentiated(t: Any, c: Any, k: int, nu: int) -> Triple:
    """Find the spline that is a derivative, or an antiderivative if `nu` is negative."""
    if nu > k:
        raise ValueError(f"Order of derivative (n = {nu}) must be <= order of spline (k = {k})")
    c = c[: len(t) - k - 1]
    for _ in range(nu):
        widths = t[k + 1 : -1] - t[1 : -k - 1]
        reason = f"The spline has internal repeated knots and is not differentiable {nu} times"
        widths = spread(require(widths, widths != 0, reason), c.ndim - 1)
        t, c, k = t[1:-1], k * (c[1:] - c[:-1]) / widths, k - 1
    if nu >= 0:
        return t, padded(t, c), k
    for _ in range(-nu):
        areas = c * spread(t[k + 1 :] - t[: -k - 1], c.ndim - 1) / (k + 1)
        c = np.cumulative_sum(areas, axis=0, include_initial=True)
        t, k = np.concatenate([t[:1], t, t[-1:]]), k + 1
    return t, np.concatenate([c, *[c[-1:]] * (k + 1)]), k


def integral(t: Any, c: Any, k: int, a: Any, b: Any, extrapolate: Any) -> Any:
    """Integrate a spline. If it isn't extrapolated, it is zero outside its base interval."""
    ends, start, stop, turns = real([a, b], "a and b").reshape(2), t[k], t[-k - 1], 0
    if extrapolate == "periodic":
        turns, ends = np.diff((ends - start) // (stop - start))[0], wrapped(ends, start, stop)
    elif not extrapolate:
        ends = np.where(ends < start, start, np.where(ends > stop, stop, ends))
    areas = values(*differentiated(t, c, k, -1), np.concatenate([ends, np.stack([start, stop])]))
    return areas[1] - areas[0] + turns * (areas[3] - areas[2])


class BSpline(Version):
    """The methods of ``BSpline``."""

    _state = ("_t", "_c")
    t, c = map(stored_as, _state)

    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        t, c = finite(real(t, "t"), "t"), doubles(c)
        knots = np.arange(np.size(t)).reshape(np.shape(t)) if known(t) is None else known(t)
        plain = interpolate.BSpline(knots, np.zeros(np.shape(c)), k, extrapolate, axis)
        t = require(t, t[1:] >= t[:-1], "Knots must be in a non-decreasing order.")
        self._keep(t, np.moveaxis(c, plain.axis, 0), plain.k, plain.extrapolate, plain.axis)

    def _keep(self, t: Any, c: Any, k: int, extrapolate: Any, axis: int) -> Any:
        self._t, self._c, self.k = fresh(doubles(t)), fresh(doubles(c)), k
        self.extrapolate, self.axis = extrapolate, axis
        return self

    def _triple(self) -> Triple:
        t, c = doubles(self.t), doubles(self.c)
        if len(c) < len(t) - self.k - 1:  # either may have been assigned to
            raise ValueError("Knots, coefficients and degree are inconsistent.")
        return t, c, self.k

    @classmethod
    def construct_fast(cls, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> Any:
        return object.__new__(cls)._keep(t, c, k, extrapolate, axis)

    @classmethod
    def basis_element(cls, t: Any, extrapolate: Any = True) -> Any:
        t = real(t, "t")
        k = len(t) - 2
        t = np.concatenate([*[t[:1] - 1] * k, t, *[t[-1:] + 1] * k])
        return cls.construct_fast(t, np.arange(len(t)) == k, k, extrapolate)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        (t, c, k), x = self._triple(), real(x)
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        y = values(t, c, k, wrapped(x, t[k], t[-k - 1]) if extrapolate == "periodic" else x, nu)
        if not extrapolate:
            y = np.where(spread((x < t[k]) | (x > t[-k - 1]), c.ndim - 1), np.nan, y)
        return fresh(placed(y, x, self.axis))

    def derivative(self, nu: int = 1) -> Any:
        triple = differentiated(*self._triple(), nu)
        return self.construct_fast(*triple, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> Any:
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return self.construct_fast(*differentiated(*self._triple(), -nu), extrapolate, self.axis)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        return integral(*self._triple(), a, b, extrapolate)
