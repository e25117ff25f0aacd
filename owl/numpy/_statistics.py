"""Sums, products, moments, quantiles and histograms."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl.numpy._queries import searchsorted
from owl.numpy._selection import take_along_axis
from owl.numpy._table import (
    Array,
    Axes,
    applied,
    converted,
    covers,
    dtype,
    from_value,
    inexact,
    is_complex,
    is_traced,
    operand,
    uncovered,
)
from owl.numpy._ufunc_methods import accumulate, reduce
from owl.primitives import reductions
from owl.primitives.handle import hold
from owl.primitives.indexing import check_index, scatter_add
from owl.primitives.operands import as_value
from owl.primitives.reductions import normal_axes
from owl.primitives.values import data_if_known


def _total(ufunc: np.ufunc, a: Array, axis: Axes = None, dtype: Any = None, **options: Any) -> Any:
    if ufunc is np.add and dtype is None and options.keys() <= {"keepdims"}:  # the usual call
        return hold(reductions.sum.over(as_value(a), axis, **options))
    return reduce(ufunc, a, axis, dtype, **options)


def _extreme(ufunc: np.ufunc, a: Array, axis: Axes = None, **options: Any) -> Any:
    return reduce(ufunc, a, axis, **options)


def _nan_extreme(ufunc: np.ufunc, a: Array, axis: Axes = None, **options: Any) -> Any:
    if dtype(a).kind != "f":
        return reduce(ufunc, a, axis, **options)
    missing, loser = np.isnan(a), -np.inf if ufunc is np.maximum else np.inf
    extreme = reduce(ufunc, np.where(missing, loser, a), axis, **options)
    all_missing = np.all(missing, axis, keepdims=options.get("keepdims", False))
    return np.where(all_missing & (extreme == loser), np.nan, extreme)


def _running(ufunc: np.ufunc, a: Array, axis: int | None = None, dtype: Any = None) -> Any:
    return accumulate(ufunc, np.ravel(a) if axis is None else a, axis or 0, dtype)


def _cumulative(
    ufunc: np.ufunc,
    x: Array,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> Any:
    if axis is None and np.ndim(x) > 1:
        raise ValueError("an array of several axes needs axis=")
    totals = _running(ufunc, x, axis, dtype)
    widths = [(include_initial * (i == (axis or 0) % totals.ndim), 0) for i in range(totals.ndim)]
    return np.pad(totals, widths, constant_values=ufunc.identity)


def _nan_as(neutral: int, function: Callable[..., Any], a: Array, *args: Any, **kwargs: Any) -> Any:
    return function(np.where(np.isnan(a), neutral, a), *args, **kwargs)


covers("max", "amax")(partial(_extreme, np.maximum))
covers("min", "amin")(partial(_extreme, np.minimum))
covers("nanmax")(partial(_nan_extreme, np.maximum))
covers("nanmin")(partial(_nan_extreme, np.minimum))
covers("all")(partial(_extreme, np.logical_and))
covers("any")(partial(_extreme, np.logical_or))
for _name, _ufunc, _neutral in [("sum", np.add, 0), ("prod", np.multiply, 1)]:
    covers(_name)(partial(_total, _ufunc))
    covers(f"cum{_name}")(partial(_running, _ufunc))
    covers(f"cumulative_{_name}")(partial(_cumulative, _ufunc))
    covers(f"nan{_name}")(partial(_nan_as, _neutral, partial(_total, _ufunc)))
    covers(f"nancum{_name}")(partial(_nan_as, _neutral, partial(_running, _ufunc)))


@covers("ptp")
def _ptp(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def _count(a: Any, axis: Axes, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod(np.shape(a)[i] for i in normal_axes(axis, np.ndim(a)))
    counts = np.sum(np.broadcast_to(where, np.shape(a)), axis, keepdims=keepdims)
    return converted(counts, np.finfo(dtype(a)).dtype)


@covers("mean")
def _mean(
    a: Array, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Array = True
) -> Any:
    a = converted(a, dtype)
    if where is True:
        return applied(reductions.mean, a, axes=axis, keepdims=keepdims)
    a = inexact(a)
    return _total(np.add, a, axis, keepdims=keepdims, where=where) / _count(
        a, axis, keepdims, where
    )


def _squared_magnitude(z: Any) -> Any:
    """Compute ``abs(z)**2``, smoothly at 0."""
    return z.real**2 + z.imag**2 if is_complex(z) else z**2


@covers("var")
def _var(
    a: Array,
    axis: Axes = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Array = True,
    mean: Array = None,
    correction: float | None = None,
) -> Any:
    a = inexact(converted(a, dtype))
    deviations = a - (_mean(a, axis, keepdims=True, where=where) if mean is None else mean)
    if where is not True:
        deviations = np.where(where, deviations, 0)
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    return np.sum(_squared_magnitude(deviations), axis, keepdims=keepdims) / (
        freedom * (freedom > 0)
    )


@covers("std")
def _std(a: Array, *args: Any, **kwargs: Any) -> Any:
    return np.sqrt(_var(a, *args, **kwargs))


def _where_not_nan(function: Callable[..., Any], a: Array, *args: Any, **kwargs: Any) -> Any:
    known = ~np.isnan(a) & kwargs.pop("where", True)
    return function(np.where(known, a, 0), *args, where=known, **kwargs)


covers("nanmean")(partial(_where_not_nan, _mean))
covers("nanvar")(partial(_where_not_nan, _var))
covers("nanstd")(partial(_where_not_nan, _std))


@covers("average")
def _average(
    a: Array,
    axis: Axes = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    if weights is None:
        weights = np.ones(np.shape(a), dtype(inexact(a)))
    elif np.shape(weights) != np.shape(a):
        axes = normal_axes(axis, np.ndim(a))
        if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
            raise ValueError("the weights must have the shape of the array, or of the axes given")
        spaced = np.reshape(weights, weights.shape + (1,) * (a.ndim - len(axes)))
        weights = np.broadcast_to(np.moveaxis(spaced, range(len(axes)), axes), a.shape)
    scale = np.sum(weights, axis, keepdims=keepdims)
    average = np.sum(a * weights, axis, keepdims=keepdims) / scale
    return (average, scale) if returned else average


# The position of a quantile among n sorted numbers is q * (n + 1 - a - b) + a - 1.
_PLOTTING_POSITIONS = {
    "hazen": (1 / 2, 1 / 2),
    "interpolated_inverted_cdf": (0, 1),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
    "weibull": (0, 0),
}
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "linear": np.positive,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}


def _quantile(
    whole: int,
    skips_nan: bool,
    a: Array,
    q: Array,
    axis: Axes = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    if not is_traced(q) and not np.all((q >= 0) & (q <= whole)):
        raise ValueError(f"q must lie between 0 and {whole}")
    axes = normal_axes(axis, np.ndim(a))
    rest = [n for i, n in enumerate(np.shape(a)) if i not in axes]
    rows = np.reshape(np.moveaxis(inexact(a), axes, range(len(axes))), (-1, *rest))
    rows = np.sort(rows, 0)  # NaN comes last
    count = np.sum(~np.isnan(rows), 0) if skips_nan else len(rows)
    share = np.reshape(q / whole, (-1,) + (1,) * len(rest))
    if method in _PLOTTING_POSITIONS:
        low, high = _PLOTTING_POSITIONS[method]
        place = np.clip(share * (count + 1 - low - high) + low - 1, 0, count - 1)
    elif method in _ROUNDINGS:
        place = _ROUNDINGS[method](share * (count - 1))
    else:
        raise ValueError(f"method {method!r} can't be traced")
    below = np.maximum(converted(np.floor(place), np.int64), 0)
    lower, upper = (take_along_axis(rows, i, 0) for i in (below, np.minimum(below + 1, count - 1)))
    beyond = converted(place - below, rows.dtype)
    result = _between(lower, upper, beyond)
    if not skips_nan:
        result = np.where(np.isnan(rows[-1]), np.nan, result)
    kept = [1 if i in axes else n for i, n in enumerate(np.shape(a))]
    return np.reshape(result, (*np.shape(q), *(kept if keepdims else rest)))


def _between(lower: Any, upper: Any, share: Any) -> Any:
    unused = (share == 0) & np.isinf(upper)
    return (1 - share) * lower + share * np.where(unused, 0, upper)


def _median(skips_nan: bool, a: Array, axis: Axes = None, **options: Any) -> Any:
    return _quantile(1, skips_nan, a, 0.5, axis, **options)


for _prefix in ("", "nan"):
    covers(f"{_prefix}quantile")(partial(_quantile, 1, bool(_prefix)))
    covers(f"{_prefix}percentile")(partial(_quantile, 100, bool(_prefix)))
    covers(f"{_prefix}median")(partial(_median, bool(_prefix)))


@covers("cov")
def _cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Array = None,
    aweights: Array = None,
    *,
    dtype: Any = None,
) -> Any:
    parts = [x if rowvar or np.ndim(x) < 2 else x.T for x in (m, y) if x is not None]
    rows = np.vstack(parts)
    rows = converted(rows, dtype or np.result_type(rows, np.float64))
    ones = np.ones(rows.shape[1], np.finfo(rows.dtype).dtype)
    reliability = ones if aweights is None else aweights
    weights = reliability if fweights is None else reliability * fweights
    total, ddof = np.sum(weights), (not bias) if ddof is None else ddof
    centred = rows - (rows @ weights / total)[:, None]
    freedom = total - ddof * np.sum(weights * reliability) / total
    return np.squeeze(centred @ np.conj(centred * weights).T / freedom)


@covers("corrcoef")
def _corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not np.ndim(covariance):
        return covariance / covariance
    spread = np.sqrt(np.diag(covariance).real)
    return covariance / spread[:, None] / spread


@covers("bincount")
def _bincount(x: Array, weights: Array = None, minlength: int = 0) -> Any:
    if weights is not None and np.shape(weights) != np.shape(x):
        raise ValueError("there must be one weight for each index")
    if weights is not None and dtype(weights).kind == "c":
        raise TypeError("the weights must be real; bin their real and imaginary parts apart")
    if minlength < 0:
        raise ValueError(f"minlength is {minlength}, but can't be negative")
    if minlength and np.ndim(x) == 1 and data_if_known(as_value(x)) is None:
        # The length can't wait for the data. A negative index mustn't count from the end.
        if dtype(x).kind not in "biu":
            raise TypeError(f"the indices must be integers, not {dtype(x)}")
        terms = np.ones(len(x), np.int64) if weights is None else converted(weights, np.float64)
        return _binned(terms, np.where(x < 0, minlength, converted(x, np.int64)), minlength)
    counts = from_value(np.bincount)(x, minlength=minlength)
    if weights is None:
        return counts
    return _binned(converted(weights, np.float64), x, len(counts))


def _binned(weights: Any, bins: Any, size: int) -> Any:
    return applied(scatter_add, weights, applied(check_index, bins, size=size), size=size)


@covers("histogram")
def _histogram(
    a: Array, bins: Any = 10, range: Any = None, density: bool = False, weights: Array = None
) -> tuple[Any, Any]:
    a = np.ravel(a)
    if np.ndim(bins):
        edges = operand(bins)
    elif isinstance(bins, str):
        edges = uncovered(f"bins={bins!r}", np.histogram_bin_edges, (a, bins, range), {})
    else:
        low, high = (np.min(a), np.max(a)) if range is None else range
        margin = converted(low == high, dtype(inexact(a))) / 2
        edges = np.linspace(low - margin, high + margin, bins + 1)
    places = searchsorted(edges, a, "right") - converted(a == edges[-1], np.int64)
    weights = np.ones(a.shape, np.int64) if weights is None else np.ravel(weights)
    totals = _binned(weights, places, len(edges) + 1)[1:-1]  # the ends took what lies outside
    return (totals / np.diff(edges) / np.sum(totals) if density else totals), edges
