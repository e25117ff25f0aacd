"""Summaries and transforms of samples."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special as sc

from owl.numpy._covering.table import converted, inexact, require
from owl.scipy._stand_ins import numbers, refusal


class _Sample:
    """Numbers to be summarised along an axis, with SciPy's policy for NaN."""

    def __init__(self, a: Any, axis: Any, nan_policy: str, weights: Any = None) -> None:
        if nan_policy not in ("propagate", "omit", "raise"):
            raise ValueError("nan_policy must be 'propagate', 'omit' or 'raise'")
        a = np.atleast_1d(inexact(numbers(a)))
        if weights is not None:
            a, weights = np.broadcast_arrays(a, numbers(weights))
        is_missing = np.isnan(a) if weights is None else np.isnan(a) | np.isnan(weights)
        if nan_policy == "raise":
            a = require(a, ~is_missing, "the input contains NaN")
        self._axis, self._weights = axis, weights
        self._is_missing = is_missing if nan_policy == "omit" else None
        self.values = self.kept(a, 1)
        self.count = self.total(np.ones(a.shape, a.dtype))

    def kept(self, x: Any, spare: float) -> Any:
        return x if self._is_missing is None else np.where(self._is_missing, spare, x)

    def total(self, terms: Any) -> Any:
        terms = terms if self._weights is None else terms * self.kept(self._weights, 0)
        return np.sum(self.kept(terms, 0), self._axis, keepdims=True)

    def mean(self, terms: Any) -> Any:
        return self.total(terms) / self.count

    def central(self, order: int) -> Any:
        return self.mean((self.values - self.mean(self.values)) ** order)

    def deviation(self, ddof: Any = 0) -> Any:
        """Find the standard deviation."""
        return np.sqrt(self.central(2) * self.count / np.maximum(self.count - ddof, 0))

    def unless_level(self, x: Any) -> Any:
        """Make a ratio to the spread NaN where that spread is only rounding."""
        noise = np.finfo(self.values.dtype).eps * self.mean(self.values)
        return x * np.where(self.central(2) <= noise**2, np.nan, 1).astype(self.values.dtype)

    def shaped(self, x: Any, keepdims: bool) -> Any:
        return x if keepdims else np.squeeze(x, self._axis)[()]


def zmap(
    scores: Any, compare: Any, axis: Any = 0, ddof: Any = 0, nan_policy: str = "propagate"
) -> Any:
    sample = _Sample(compare, axis, nan_policy)
    mean, deviation = sample.mean(sample.values), sample.deviation(ddof)
    if scores is compare:
        deviation = sample.unless_level(deviation)
    scores = numbers(scores)
    is_missing = np.isnan(scores)  # which must not spoil the derivatives of the others
    return np.where(is_missing, np.nan, (np.where(is_missing, 0, scores) - mean) / deviation)


def zscore(a: Any, axis: Any = 0, ddof: Any = 0, nan_policy: str = "propagate") -> Any:
    return zmap(a, a, axis, ddof, nan_policy)


def gmean(
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    weights: Any = None,
    *,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Any:
    sample = _Sample(converted(numbers(a), dtype), axis, nan_policy, weights)
    return sample.shaped(np.exp(sample.mean(np.log(sample.values))), keepdims)


def hmean(
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    weights: Any = None,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Any:
    sample = _Sample(converted(numbers(a), dtype), axis, nan_policy, weights)
    values = np.where(sample.values < 0, np.nan, sample.values)
    return sample.shaped(1 / sample.mean(1 / values), keepdims)


def sem(
    a: Any, axis: Any = 0, ddof: Any = 1, nan_policy: str = "propagate", *, keepdims: bool = False
) -> Any:
    sample = _Sample(a, axis, nan_policy)
    return sample.shaped(sample.deviation(ddof) / np.sqrt(sample.count), keepdims)


def variation(
    a: Any, axis: Any = 0, nan_policy: str = "propagate", ddof: Any = 0, *, keepdims: bool = False
) -> Any:
    sample = _Sample(a, axis, nan_policy)
    return sample.shaped(sample.deviation(ddof) / sample.mean(sample.values), keepdims)


def skew(
    a: Any,
    axis: Any = 0,
    bias: bool = True,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Any:
    sample = _Sample(a, axis, nan_policy)
    y, n = sample.central(3) / sample.central(2) ** 1.5, sample.count
    if not bias:
        y = y * np.where(n > 2, np.sqrt(n * (n - 1)) / np.maximum(n - 2, 1), 1)
    return sample.shaped(sample.unless_level(y), keepdims)


def kurtosis(
    a: Any,
    axis: Any = 0,
    fisher: bool = True,
    bias: bool = True,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Any:
    sample = _Sample(a, axis, nan_policy)
    y, n = sample.central(4) / sample.central(2) ** 2 - 3, sample.count
    if not bias:
        y = np.where(n > 3, ((n + 1) * y + 6) * (n - 1) / np.maximum((n - 2) * (n - 3), 1), y)
    return sample.shaped(sample.unless_level(y if fisher else y + 3), keepdims)


def entropy(
    pk: Any,
    qk: Any = None,
    base: Any = None,
    axis: Any = 0,
    *,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Any:
    if base is not None and base <= 0:
        raise ValueError("base must be a positive number or None")
    p, q = (numbers(pk), None) if qk is None else np.broadcast_arrays(numbers(pk), numbers(qk))
    sample = _Sample(p if q is None else np.where(np.isnan(q), np.nan, p), axis, nan_policy)
    p = sample.values / sample.total(sample.values)
    terms = sc.entr(p) if q is None else sc.rel_entr(p, sample.kept(q, 1) / sample.total(q))
    return sample.shaped(sample.total(terms) / (1 if base is None else math.log(base)), keepdims)


def moment(
    a: Any,
    order: Any = 1,
    axis: Any = 0,
    nan_policy: str = "propagate",
    *,
    center: Any = None,
    keepdims: bool = False,
) -> Any:
    if np.ndim(order):
        return np.stack(
            [moment(a, n, axis, nan_policy, center=center, keepdims=keepdims) for n in order]
        )
    if order % 1:
        raise ValueError("the order of a moment must be a whole number")
    sample = _Sample(a, axis, nan_policy)
    y = sample.central(order) if center is None else sample.mean((sample.values - center) ** order)
    return sample.shaped(y, keepdims)


def _given(name: str, lmbda: Any) -> Any:
    if lmbda is None:
        raise refusal(f"scipy.stats.{name}'s search for lmbda", "pass lmbda, or plain data")
    return numbers(lmbda)


def boxcox(x: Any, lmbda: Any = None, alpha: Any = None, optimizer: Any = None) -> Any:
    return sc.boxcox(numbers(x), _given("boxcox", lmbda))


def yeojohnson(x: Any, lmbda: Any = None) -> Any:
    x, lmbda = inexact(numbers(x)), _given("yeojohnson", lmbda)
    sign = np.where(x < 0, -1, 1).astype(x.dtype)
    return sign * sc.boxcox1p(sign * x, np.where(x < 0, 2 - lmbda, lmbda))


VERSIONS: dict[str, Callable[..., Any]] = {
    f.__name__: f
    for f in (
        boxcox,
        entropy,
        gmean,
        hmean,
        kurtosis,
        moment,
        sem,
        skew,
        variation,
        yeojohnson,
        zmap,
        zscore,
    )
}
