"""``interp1d``."""

from typing import Any

import numpy as np
from scipy import interpolate

from owl.numpy._covering.table import (
    converted,
    dtype,
    fresh,
    holds_handles,
    inexact,
    is_known_finite,
    require,
)
from owl.scipy._interpolate.collocation import make_interp_spline
from owl.scipy._interpolate.splines import values
from owl.scipy._stand_ins import Version, doubles, known, numbers
from owl.scipy._tables import piece_of, placed, position, rows, spread


def _extrapolates(fill_value: Any) -> bool:
    return isinstance(fill_value, str) and fill_value == "extrapolate"


def _is_pair(fill_value: Any) -> bool:
    return isinstance(fill_value, tuple) and len(fill_value) == 2


def _example(fill_value: Any) -> Any:
    """Make a plain fill value of the same form, for SciPy to check."""
    if _is_pair(fill_value):
        return tuple(map(_example, fill_value))
    return np.zeros(np.shape(numbers(fill_value))) if holds_handles([fill_value]) else fill_value


def _linear(knots: Any, table: Any, x: Any, *, like_numpy: bool) -> Any:
    """Join neighbours by lines. Like ``np.interp``, a knot may keep its value beside a NaN."""
    if len(knots) == 1:
        knots, table = np.repeat(knots, 2), np.repeat(table, 2, 0)
    piece, columns = piece_of(knots, x, "right" if like_numpy else "left"), table.ndim - 1
    start, stop = rows(knots, piece), rows(knots, piece + 1)
    first, last = rows(table, piece), rows(table, piece + 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        y = first + (last - first) / spread(stop - start, columns) * spread(x - start, columns)
    if not like_numpy or is_known_finite(y):
        return y
    return np.where(np.isnan(y), np.where(x == stop, last, np.where(x == start, first, y)), y)


def _step(kind: str, knots: Any, x: Any) -> Any:
    """Find the knot whose value each x takes."""
    if kind == "previous":
        return np.maximum(position(knots, x) - 1, 0)
    if kind == "next":
        return np.minimum(position(knots, x, "left"), len(knots) - 1)
    return position(knots[1:] / 2 + knots[:-1] / 2, x, "left" if kind == "nearest" else "right")


class Interp1d(Version):
    """The methods of ``interp1d``."""

    _state = ("x", "y", "_fill_value_orig", "_spline")

    def __init__(
        self,
        x: Any,
        y: Any,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        x, y = numbers(x), inexact(numbers(y))
        # SciPy checks the arguments and sets the options, on an example.
        points, blank = np.arange(np.size(x)).reshape(np.shape(x)), np.zeros(np.shape(y), dtype(y))
        options = kind, axis, False, bounds_error, _example(fill_value), True
        interpolate.interp1d.__init__(self, points, blank, *options)
        if not assume_sorted and (known(x) is None or not np.all(np.diff(known(x)) > 0)):
            order = np.argsort(x, kind="stable")
            x, y = rows(x, order), np.moveaxis(rows(np.moveaxis(y, axis, 0), order), 0, axis)
        self.x, self.y, self._fill_value_orig = fresh(x), fresh(y), fill_value
        if _extrapolates(fill_value) and kind in ("previous", "next"):
            end = np.take(y, -1 if kind == "previous" else 0, axis)
            self._fill_value_orig = (np.nan, end) if kind == "previous" else (end, np.nan)
        if self._kind == "spline":
            k: int = self._spline.k  # type: ignore[has-type]
            self._spline = make_interp_spline(x, y, k, axis=axis, check_finite=False)

    @property
    def fill_value(self) -> Any:
        """What lies outside the knots."""
        return self._fill_value_orig

    @fill_value.setter
    def fill_value(self, value: Any) -> None:
        interpolate.interp1d.fill_value.fset(self, _example(value))
        self._fill_value_orig = value

    def __call__(self, x: Any) -> Any:
        x, knots, y = inexact(numbers(x)), numbers(self.x), numbers(self.y)
        table, fill = np.moveaxis(y, self.axis, 0) if self.axis else y, self.fill_value
        if _extrapolates(fill):
            return fresh(placed(self._between(knots, table, x), x, self.axis))
        below, above = x < knots[0], x > knots[-1]
        if self.bounds_error:
            x = require(x, ~below, "A value in x_new is below the interpolation range's minimum.")
            x = require(x, ~above, "A value in x_new is above the interpolation range's maximum.")
            return fresh(placed(self._between(knots, table, x), x, self.axis))
        y = self._between(knots, table, np.where(below | above, converted(knots[0], dtype(x)), x))
        for outside, value in zip(
            (below, above), fill if _is_pair(fill) else (fill, fill), strict=True
        ):
            value = converted(numbers(value), dtype(y))
            value = value if table.ndim > 1 else np.reshape(value, ())
            y = np.where(spread(outside, table.ndim - 1), value, y)
        return fresh(placed(y, x, self.axis))

    def _between(self, knots: Any, table: Any, x: Any) -> Any:
        if self._kind == "linear":
            is_simple = (
                table.ndim == 1 and dtype(table) == np.float64 and dtype(knots).itemsize == 8
            )
            return _linear(knots, table, x, like_numpy=is_simple and not self._extrapolate)
        if self._kind != "spline":
            return rows(table, _step(self._kind, knots, x))
        t, c, k = self._spline.tck
        y = values(doubles(t), doubles(c).reshape(-1, *table.shape[1:]), k, doubles(x))
        is_spoilt = k > 1 and self._call is interpolate.interp1d._call_nan_spline
        return y * np.nan if is_spoilt else y
