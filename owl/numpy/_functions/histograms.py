"""Counting and weighing what falls into bins."""

import operator
from typing import Any

import numpy as np

from owl._handle.operands import as_value
from owl._primitives.indexing import check_index, scatter_add
from owl._tracing.values import data_if_known
from owl.numpy._covering.table import (
    Array,
    applied,
    converted,
    covers,
    dtype,
    from_value,
    inexact,
    is_complex,
    operand,
    require,
    uncovered,
)
from owl.numpy._functions.queries import searchsorted


@covers("bincount")
def _bincount(x: Array, weights: Array = None, minlength: int = 0) -> Any:
    if weights is not None and np.shape(weights) != np.shape(x):
        raise ValueError("there must be one weight for each index")
    if weights is not None and is_complex(weights):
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


def _even_edges(a: Any, bins: int, range: Any) -> Any:
    if operator.index(bins) < 1:
        raise ValueError("there must be at least one bin")
    if range is None:
        range = (np.min(a), np.max(a)) if a.size else (0, 1)
    low, high = (inexact(operand(end)) for end in range)
    is_sound = np.isfinite(low) & np.isfinite(high) & (low <= high)
    low = require(low, is_sound, "the range must be finite, and must not descend")
    to = dtype(inexact(np.zeros((), np.result_type(low, high, a))))
    low, high = (
        np.where(low == high, end + margin, end) for end, margin in [(low, -0.5), (high, 0.5)]
    )
    return np.linspace(low, high, bins + 1, dtype=to)


@covers("histogram")
def _histogram(
    a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None
) -> tuple[Any, Any]:
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("the weights must have the shape of the array")
    a = np.ravel(a)
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError("the number of bins can't be estimated for weighted data")
        edges = uncovered(f"bins={bins!r}", np.histogram_bin_edges, (a, bins, range), {})
    elif np.ndim(edges := operand(bins)):
        edges = require(edges, ~(edges[:-1] > edges[1:]), "the bins' edges must not descend")
    else:
        edges = _even_edges(a, bins, range)
    places = searchsorted(edges, a, "right") - converted(a == edges[-1], np.int64)
    weights = np.ones(a.shape, np.int64) if weights is None else np.ravel(weights)
    totals = _binned(weights, places, len(edges) + 1)[1:-1]  # the ends took what lies outside
    if density:
        totals = totals / converted(np.diff(edges), np.float64) / np.sum(totals)
    return totals, edges
