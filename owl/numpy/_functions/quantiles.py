"""Medians and quantiles.

They round as NumPy's do, since their results are so often compared with the data.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl._primitives.reductions import normal_axes
from owl.numpy._covering.table import (
    Array,
    Axes,
    constant,
    converted,
    covers,
    dtype,
    firm,
    inexact,
    is_complex,
    is_weak,
    require,
)
from owl.numpy._functions.selection import take_along_axis
from owl.numpy._functions.statistics import spread_weights

# From a count n and a share q to a place among the sorted numbers.
Rule = Callable[[Any, Any], Any]


def _plotting_position(a: float, b: float) -> Rule:
    return lambda n, q: n * q + (a + q * (1 - a - b)) - 1


def _halfway(place: Any) -> Any:
    return (np.floor(place) + np.ceil(place)) / 2


_INTERPOLATING: dict[str, Rule] = {
    "averaged_inverted_cdf": lambda n, q: _halfway(n * q - 1) + 0.5,
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "linear": lambda n, q: (n - 1) * q,
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "midpoint": lambda n, q: _halfway((n - 1) * q),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
    "weibull": _plotting_position(0, 0),
}
_PICKING: dict[str, Rule] = {
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "lower": lambda n, q: np.floor((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}


def _as_rows(a: Any, axes: tuple[int, ...]) -> Any:
    """Merge some axes into a first one."""
    moved = np.moveaxis(a, axes, range(len(axes)))
    shape = np.shape(moved)
    return np.reshape(moved, (math.prod(shape[: len(axes)]), *shape[len(axes) :]))


def _count(rows: Any, skips_nan: bool) -> Any:
    return np.sum(~np.isnan(rows), 0) if skips_nan and dtype(rows).kind in "fc" else len(rows)


def _at(rows: Any, place: Any, count: Any) -> Any:
    """Pick from each column, by whole numbers with a first axis of their own."""
    place = np.maximum(np.minimum(converted(place, np.int64), count - 1), 0)
    return take_along_axis(rows, place, 0)


def _finished(result: Any, rows: Any, skips_nan: bool) -> Any:
    if skips_nan or dtype(rows).kind not in "fc":
        return result
    return np.where(np.isnan(rows[-1]), rows[-1], result)  # NaN is sorted last


def _left(a: Any, axes: tuple[int, ...], keepdims: bool) -> tuple[int, ...]:
    return tuple(
        1 if i in axes else n for i, n in enumerate(np.shape(a)) if keepdims or i not in axes
    )


def _median(skips_nan: bool, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    if not np.size(a):
        return np.mean(a, axis, keepdims=keepdims)
    axes = normal_axes(axis, np.ndim(a))
    rows = np.sort(_as_rows(inexact(a), axes), 0)
    if skips_nan:
        count = _count(rows, skips_nan)[None]
        lower, upper = (_at(rows, i, count) for i in ((count - 1) // 2, count // 2))
        middle = np.where(count % 2 == 1, lower, (lower + upper) / 2)
    else:
        half, is_odd = divmod(len(rows), 2)
        middle = rows[half] if is_odd else (rows[half - 1] + rows[half]) / 2
    return np.reshape(_finished(middle, rows, skips_nan), _left(a, axes, keepdims))


def _quantile(
    whole: int,
    skips_nan: bool,
    a: Array,
    q: Array,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: Array = None,
) -> Any:
    if is_complex(a):
        raise TypeError("the numbers must be real")
    if method not in _INTERPOLATING | _PICKING:
        raise ValueError(
            f"method must be one of {sorted(_INTERPOLATING | _PICKING)}, not {method!r}"
        )
    if weights is not None and method != "inverted_cdf":
        raise ValueError("only the method 'inverted_cdf' takes weights")
    shares = require(firm(q), (q >= 0) & (q <= whole), f"q must lie between 0 and {whole}")
    shares = shares if whole == 1 else shares / whole
    if skips_nan and not np.size(a):
        return np.mean(a, axis, keepdims=keepdims)
    axes = normal_axes(axis, np.ndim(a))
    rows = _as_rows(a, axes)
    order = np.argsort(rows, 0, stable=True)
    rows = take_along_axis(rows, order, 0)
    count = _count(rows, skips_nan)
    shares = np.reshape(shares, (np.size(q),) + (1,) * (rows.ndim - 1))
    n = count if is_weak(count) else converted(count, dtype(shares))

    if weights is not None:
        weights = take_along_axis(_as_rows(spread_weights(weights, a, axis), axes), order, 0)
        weights = require(constant(weights), ~(weights < 0), "the weights must not be negative")
        weights = np.where(np.isnan(rows), 0, weights) if skips_nan else weights
        result = _at(rows, _weighted_place(weights, shares, count), count)
    elif method in _PICKING:
        result = _at(rows, _PICKING[method](n, inexact(shares)), count)
    elif method == "linear" and dtype(shares).kind != "f":
        result = _at(rows, (count - 1) * shares, count)
    else:
        place = _INTERPOLATING[method](n, shares)
        below = np.floor(place)
        lower, upper = _at(rows, below, count), _at(rows, below + 1, count)
        beyond = converted(place - below, dtype(inexact(rows)) if is_weak(q) else None)
        gap = upper - lower
        result = np.where(beyond < 0.5, lower + gap * beyond, upper - gap * (1 - beyond))
    return np.reshape(_finished(result, rows, skips_nan), np.shape(q) + _left(a, axes, keepdims))


def _weighted_place(weights: Any, shares: Any, count: Any) -> Any:
    """Find where the running weight first reaches each share, and is more than nothing."""
    running = np.cumsum(weights, 0, np.float64)
    total = running[-1]
    usable = (np.isfinite(total) & (total > 0)) | (count == 0)
    total = require(total, usable, "the weights must be finite, and not all zero")
    running = converted(running / total, dtype(inexact(shares)))
    return np.sum((running < shares[:, None]) | (running == 0), 1)


for _prefix in ("", "nan"):
    _covers = partial(covers, hints="overwrite_input", casting="unsafe")
    _covers(f"{_prefix}quantile")(partial(_quantile, 1, bool(_prefix)))
    _covers(f"{_prefix}percentile")(partial(_quantile, 100, bool(_prefix)))
    _covers(f"{_prefix}median")(partial(_median, bool(_prefix)))
