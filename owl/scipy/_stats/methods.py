"""SciPy's methods of a distribution, derived from its `Law`.

A point outside the support is replaced by one inside before any formula sees it, so that it adds
exactly 0 to every derivative. Invalid parameters make the result NaN, and its derivatives too.
"""

import math
from typing import Any

import numpy as np

from owl.numpy._covering.table import constant, require
from owl.scipy._special.declaring import anywhere
from owl.scipy._stats.laws import FAMILIES
from owl.scipy._stats.quantiles import quantile
from owl.scipy._stats.tails import Function, Tail

_LOWER, _UPPER = 0, 1


def _is_endless(end: Any) -> bool:
    return type(end) is float and math.isinf(end)


def _is_plain(x: Any, number: float) -> bool:
    return type(x) is np.float64 and x == number


def _replaced(mask: Any, new: Any, x: Any) -> Any:
    return np.where(mask, new, x) if anywhere(mask) else x


class Member:
    """One distribution of a family. `original` is SciPy's object for that family."""

    def __init__(self, original: Any, shapes: list[Any], loc: Any, scale: Any) -> None:
        self._original, self._shapes, self._loc, self._scale = original, shapes, loc, scale
        family = FAMILIES[original.name]
        self._law = family.law(*shapes)
        self._is_discrete = hasattr(original, "pmf")
        self._is_invalid = np.logical_not(family.is_valid(*shapes) & (scale > 0))

    def logpdf(self, x: Any) -> Any:
        z, is_outside = self._in_support(x)
        y = self._law.log_density(z)
        y = y if _is_plain(self._scale, 1) else y - np.log(self._scale)
        return self._finished(_replaced(is_outside, -np.inf, y))

    def pdf(self, x: Any) -> Any:
        z, is_outside = self._in_support(x)
        y = self._law.density(z) if self._law.density else np.exp(self._law.log_density(z))
        return self._finished(_replaced(is_outside, 0.0, y / self._scale))

    logpmf, pmf = logpdf, pdf

    def cdf(self, x: Any) -> Any:
        return self._beyond(x, self._tail(_LOWER).mass, 0.0, 1.0)

    def sf(self, x: Any) -> Any:
        return self._beyond(x, self._tail(_UPPER).mass, 1.0, 0.0)

    def logcdf(self, x: Any) -> Any:
        return self._beyond(x, self._tail(_LOWER).log, -np.inf, 0.0)

    def logsf(self, x: Any) -> Any:
        return self._beyond(x, self._tail(_UPPER).log, 0.0, -np.inf)

    def ppf(self, q: Any) -> Any:
        return self._quantile(q, _LOWER)

    def isf(self, q: Any) -> Any:
        return self._quantile(q, _UPPER)

    def median(self) -> Any:
        return self.ppf(np.float64(0.5))

    def interval(self, confidence: Any) -> tuple[Any, Any]:
        is_wrong = (confidence < 0) | (confidence > 1)
        confidence = require(confidence, ~is_wrong, "alpha must be between 0 and 1 inclusive")
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)

    def support(self) -> tuple[Any, ...]:
        return tuple(self._finished(self._placed(end)) for end in self._law.support)

    def stats(self, moments: str = "mv") -> Any:
        mean, variance, *rest = self._declared("moments")()
        found = [self._placed(mean), variance * self._scale**2, *rest]
        chosen = [self._finished(x) for key, x in zip("mvsk", found, strict=True) if key in moments]
        return chosen[0] if len(chosen) == 1 else tuple(chosen)

    def mean(self) -> Any:
        return self.stats("m")

    def var(self) -> Any:
        return self.stats("v")

    def std(self) -> Any:
        return np.sqrt(self.var())

    def moment(self, order: Any) -> Any:
        if order < 0 or order % 1:
            raise ValueError("the order of a moment must be a whole number")
        if order > 4:
            raise NotImplementedError
        m, v, skewness, kurtosis = self.stats("mvsk")
        if order < 3:
            return (self._finished(1.0), m, v + m**2)[int(order)]
        third = skewness * v**1.5
        if order == 3:
            return third + m * (3 * v + m**2)
        return (kurtosis + 3) * v**2 + m * (4 * third + m * (6 * v + m**2))

    def entropy(self) -> Any:
        return self._finished(self._declared("entropy")() + np.log(self._scale))

    def _declared(self, part: str) -> Any:
        if (found := getattr(self._law, part)) is None:
            raise NotImplementedError
        return found

    def _tail(self, side: int) -> Tail:
        tail: Tail = self._declared("tails")[side]
        return tail

    def _finished(self, y: Any) -> Any:
        """Give a result the shape of the parameters, and NaN where they are invalid."""
        shape = np.broadcast_shapes(*map(np.shape, (y, self._loc, self._is_invalid)))
        if anywhere(self._is_invalid):
            y = y * np.where(self._is_invalid, np.nan, 1)
        return y if np.shape(y) == shape and type(y) not in (int, float) else y + np.zeros(shape)

    def _placed(self, z: Any) -> Any:
        """Scale and shift. An infinity stays where it is, whatever the parameters."""
        is_infinite = np.isinf(z)
        x = _replaced(is_infinite, 0.0, z) * self._scale + self._loc
        return _replaced(is_infinite, z, x)

    def _standardised(self, x: Any) -> tuple[Any, Any]:
        """Return the standard point, and whether that is infinite, as a censored time may be."""
        if anywhere(is_infinite := np.isinf(x)):
            is_infinite = is_infinite & (self._loc == self._loc)
        z = _replaced(is_infinite, 0.0, x)
        z = z if _is_plain(self._loc, 0) else z - self._loc
        z = z if _is_plain(self._scale, 1) else z / self._scale
        return np.where(is_infinite, constant(x), z) if anywhere(is_infinite) else z, is_infinite

    def _inside(self) -> Any:
        """Choose a point of the support, at which every formula is harmless."""
        low, high = (end if type(end) is float else constant(end) for end in self._law.support)
        if self._is_discrete:
            return 0.0 if _is_endless(low) else low
        return np.where(
            np.isinf(low), np.minimum(high - 1, 0), low + np.minimum((high - low) / 2, 1)
        )

    def _moved_inside(self, is_outside: Any, z: Any) -> Any:
        return np.where(is_outside, self._inside(), z) if anywhere(is_outside) else z

    def _in_support(self, x: Any) -> tuple[Any, Any]:
        """Standardise for a density. An end of the support is outside if that vanishes there."""
        z, is_outside = self._standardised(x)
        for end, is_beyond in zip(self._law.support, (np.less, np.greater), strict=True):
            if _is_endless(end):
                continue
            is_outside = is_outside | is_beyond(z, end)
            if not self._is_discrete and anywhere(is_at_end := z == end):
                height = self._law.log_density(constant(np.float64(1) * end))
                is_outside = is_outside | (is_at_end & ~(height > -np.inf))
        if self._is_discrete:
            is_outside = is_outside | (np.floor(z) < z)
        return self._moved_inside(is_outside, z), is_outside

    def _beyond(self, x: Any, function: Function, before: float, after: float) -> Any:
        """Compute a function of a tail, which is constant before the support and after it."""
        z, is_infinite = self._standardised(x)
        low, high = self._law.support
        if self._is_discrete:
            z, low = np.floor(z), low - 1
        is_before = is_infinite & (x < 0) if _is_endless(low) else z <= low
        is_after = is_infinite & (x > 0) if _is_endless(high) else z >= high
        y = function(self._moved_inside(is_before | is_after, z))
        return self._finished(_replaced(is_before, before, _replaced(is_after, after, y)))

    def _quantile(self, q: Any, side: int) -> Any:
        low, high = self._law.support
        ends = (low - 1 if self._is_discrete else low, high)
        is_end = (q == 0) | (q == 1)
        z = quantile(self._original.name, self._law, self._shapes, side, _replaced(is_end, 0.5, q))
        z = _replaced(q == 0, ends[side], _replaced(q == 1, ends[1 - side], z))
        if anywhere(is_wrong := ~((q >= 0) & (q <= 1))):
            z = z * np.where(is_wrong, np.nan, 1)
        return self._finished(self._placed(z))
