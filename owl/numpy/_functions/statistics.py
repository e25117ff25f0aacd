"""Sums, products, means and moments."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl._primitives import reductions
from owl._primitives.reductions import normal_axes, normal_axis
from owl.numpy._covering.table import (
    Array,
    Axes,
    applied,
    by_parts,
    castable,
    constant,
    converted,
    covers,
    dtype,
    firm,
    inexact,
    is_complex,
    require,
)
from owl.numpy._functions.ufunc_methods import accumulate, reduce

_covers = partial(covers, casting="unsafe")
_dtype = dtype  # for the functions that have a parameter of that name


def _total(ufunc: np.ufunc, a: Array, axis: Axes = None, dtype: Any = None, **options: Any) -> Any:
    is_usual = ufunc is np.add and dtype is None and options.keys() <= {"keepdims"}
    if is_usual and (axis is None or getattr(a, "ndim", 0) > 0):
        return hold(reductions.sum.over(as_value(a), axis, **options))
    return reduce(ufunc, a, axis, dtype, **options)


def _extreme(ufunc: np.ufunc, a: Array, axis: Axes = None, **options: Any) -> Any:
    return reduce(ufunc, a, axis, **options)


def _nan_extreme(ufunc: np.ufunc, a: Array, axis: Axes = None, **options: Any) -> Any:
    if dtype(a).kind != "f":
        return reduce(ufunc, a, axis, **options)
    missing, loser = np.isnan(a), -np.inf if ufunc is np.maximum else np.inf
    extreme = reduce(ufunc, np.where(missing, loser, a), axis, **options)
    if options.get("initial") is not None:
        return extreme
    return np.where(np.all(missing, axis, keepdims=options.get("keepdims", False)), np.nan, extreme)


def _running(ufunc: np.ufunc, a: Array, axis: int | None = None, dtype: Any = None) -> Any:
    if axis is None or not np.ndim(a):
        a, axis = np.ravel(a), 0 if axis is None else axis
    return accumulate(ufunc, a, normal_axis(axis, a.ndim), dtype)


def _cumulative(
    ufunc: np.ufunc,
    x: Array,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> Any:
    totals = accumulate(ufunc, x if np.ndim(x) else np.ravel(x), axis, dtype)
    if not include_initial:
        return totals
    (axis,) = normal_axes(axis, totals.ndim)
    slab = [1 if i == axis else size for i, size in enumerate(totals.shape)]
    return np.concatenate([np.full(slab, ufunc.identity, totals.dtype), totals], axis)


def _nan_as(neutral: int, function: Callable[..., Any], a: Array, *args: Any, **kwargs: Any) -> Any:
    known = np.where(np.isnan(a), neutral, a) if dtype(a).kind in "fc" else a
    return function(known, *args, **kwargs)


_covers("max", "amax")(partial(_extreme, np.maximum))
_covers("min", "amin")(partial(_extreme, np.minimum))
_covers("nanmax")(partial(_nan_extreme, np.maximum))
_covers("nanmin")(partial(_nan_extreme, np.minimum))
_covers("all")(partial(_extreme, np.logical_and))
_covers("any")(partial(_extreme, np.logical_or))
for _name, _ufunc, _neutral in [("sum", np.add, 0), ("prod", np.multiply, 1)]:
    _covers(_name)(partial(_total, _ufunc))
    _covers(f"cum{_name}")(partial(_running, _ufunc))
    _covers(f"cumulative_{_name}")(partial(_cumulative, _ufunc))
    _covers(f"nan{_name}")(partial(_nan_as, _neutral, partial(_total, _ufunc)))
    _covers(f"nancum{_name}")(partial(_nan_as, _neutral, partial(_running, _ufunc)))


@covers("ptp")
def _ptp(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def _count(a: Any, axis: Axes, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod(np.shape(a)[i] for i in normal_axes(axis, np.ndim(a)))
    counts = np.sum(np.broadcast_to(where, np.shape(a)), axis, keepdims=keepdims)
    return converted(counts, np.finfo(dtype(inexact(a))).dtype)


@_covers("mean")
def _mean(
    a: Array, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    if where is True and dtype is None:
        return applied(reductions.mean, a, axes=axis, keepdims=keepdims)
    a = inexact(a) if dtype is None else converted(a, dtype)
    total = reduce(np.add, a, axis, _dtype(a), keepdims, where=where)
    return converted(total / _count(a, axis, keepdims, where), _dtype(a))


def _squared_magnitude(z: Any) -> Any:
    """Compute ``abs(z)**2``, smoothly at 0."""
    return z.real**2 + z.imag**2 if is_complex(z) else z**2


@_covers("var")
def _var(
    a: Array,
    axis: Axes = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Array = None,
    correction: float | None = None,
    skips_nan: bool = False,
) -> Any:
    if correction is not None and ddof != 0:
        raise ValueError("give ddof or correction, not both")
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise TypeError(f"owl can't trace a variance in {np.dtype(dtype)}; leave dtype out")
    if mean is None:
        mean = _mean(a, axis, dtype, keepdims=True, where=where)
    deviations = inexact(a) - mean if not skips_nan else converted(a - mean, _dtype(a))
    if where is not True:
        deviations = np.where(where, deviations, 0)
    total = np.sum(_squared_magnitude(deviations), axis, dtype, keepdims=keepdims)
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    if skips_nan:
        return converted(total / np.where(freedom > 0, freedom, np.nan), _dtype(total))
    freedom = max(freedom, 0) if where is True else np.maximum(freedom, 0)
    return converted(total / freedom, _dtype(total))


@_covers("std")
def _std(a: Array, *args: Any, **kwargs: Any) -> Any:
    return np.sqrt(_var(a, *args, **kwargs))


def _where_not_nan(
    function: Callable[..., Any], a: Array, axis: Axes = None, dtype: Any = None, **options: Any
) -> Any:
    if _dtype(a).kind not in "fc":
        return function(a, axis, dtype, **options)
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise TypeError(f"dtype must be inexact, not {np.dtype(dtype)}")
    known = ~np.isnan(a) & options.pop("where", True)
    options |= {} if function is _mean else {"skips_nan": True}
    return function(np.where(known, a, 0), axis, dtype, where=known, **options)


_covers("nanmean")(partial(_where_not_nan, _mean))
_covers("nanvar")(partial(_where_not_nan, _var))
_covers("nanstd")(partial(_where_not_nan, _std))


def spread_weights(weights: Any, a: Any, axis: Axes) -> Any:
    """Give weights the shape of an array, if they have only that of some of its axes."""
    if np.shape(weights) == np.shape(a):
        return weights
    if axis is None:
        raise TypeError("weights that lack the array's shape need axis=")
    axes = normal_axes(axis, np.ndim(a))
    if np.shape(weights) != tuple(a.shape[i] for i in axes):
        raise ValueError("the weights must have the shape of the array, or of the axes given")
    spaced = np.reshape(weights, np.shape(weights) + (1,) * (a.ndim - len(axes)))
    return np.broadcast_to(np.moveaxis(spaced, range(len(axes)), axes), a.shape)


@covers("average")
def _average(
    a: Array,
    axis: Axes = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = firm(inexact(a))
    if weights is None:
        average = _mean(a, axis, keepdims=keepdims)
        scale = np.full(np.shape(average), np.size(a) / np.size(average), dtype(a))[()]
    else:
        weights = spread_weights(firm(weights), a, axis)
        weights = converted(weights, np.result_type(a, weights))
        scale = np.sum(weights, axis, keepdims=keepdims)
        scale = require(scale, scale != 0, "the weights sum to zero", ZeroDivisionError)
        average = np.sum(a * weights, axis, keepdims=keepdims) / scale
    return (average, scale) if returned else average


def _sample_weights(weights: Any, count: int, name: str) -> Any:
    if np.shape(weights) != (count,):
        raise RuntimeError(f"{name} must be a vector, with a weight for each of {count} samples")
    weights = converted(weights, np.float64)
    return require(weights, ~(weights < 0), f"{name} must not be negative")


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
    ddof = int(not bias) if ddof is None else ddof
    if ddof != int(ddof) or np.ndim(m) > 2 or np.ndim(y) > 2:
        raise ValueError("ddof must be a whole number, and the data have at most two axes")
    parts = [np.atleast_2d(x) for x in (m, y) if x is not None]
    if not rowvar:  # NumPy takes a single row of y for one variable even then
        parts = [x.T if (len(x) != 1 if i else np.ndim(m) == 2) else x for i, x in enumerate(parts)]
    if not len(parts[0]):
        return np.empty((0, 0))
    rows = np.concatenate(parts)
    rows = converted(rows, np.result_type(rows, np.float64) if dtype is None else dtype)
    count = rows.shape[1]
    weights = reliability = (
        None if aweights is None else _sample_weights(aweights, count, "aweights")
    )
    if fweights is not None:
        is_whole = fweights == np.rint(fweights)
        fweights = require(fweights, is_whole, "fweights must be whole numbers", TypeError)
        weights = _sample_weights(fweights, count, "fweights") * (1 if weights is None else weights)

    centre, total = _average(rows, 1, weights, returned=True, keepdims=True)
    centred = castable(rows - centre, rows.dtype, "same_kind")
    total = np.real(total[0, 0]) if weights is not None else count
    freedom = total - ddof * (1 if reliability is None else np.sum(weights * reliability) / total)
    products = centred @ np.conj(centred if weights is None else centred * weights).T
    inverse = np.true_divide(1, np.maximum(freedom, 0))
    return np.squeeze(converted(products * inverse, products.dtype))


@covers("corrcoef", hints="bias ddof")
def _corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not np.ndim(covariance):
        return covariance / covariance
    spread = np.sqrt(np.diag(covariance).real)
    return by_parts(_within_one, covariance / spread[:, None] / spread)


def _within_one(r: Any) -> Any:
    """Undo the rounding that took a correlation beyond 1, which leaves its derivatives alone."""
    plain = constant(r)
    return np.where(np.isinf(r), np.sign(plain), r - (plain - np.clip(plain, -1, 1)))
