"""pandas' statistics, which skip NaN, of whole vectors, of groups and of windows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from owl.numpy._covering.table import converted, dtype, inexact

REDUCTIONS = frozenset("all any max mean median min prod sem std sum var".split())
ACCUMULATIONS = {
    "cummax": (np.maximum, -np.inf),
    "cummin": (np.minimum, np.inf),
    "cumprod": (np.multiply, 1),
    "cumsum": (np.add, 0),
}

Positions = np.ndarray[Any, np.dtype[np.intp]]


def reduced(name: str, x: Any, skipna: bool = True, ddof: int = 1, min_count: int = 0) -> Any:
    """Reduce the last axis."""
    if name in ("all", "any"):
        return getattr(np, name)(filled(x, name == "all") if skipna else x, -1)
    if not x.shape[-1] and name not in ("prod", "sum"):
        return np.full(x.shape[:-1], np.nan)[()]
    is_missing = np.isnan(x)
    count = x.shape[-1] - np.sum(is_missing, -1)
    if name in ("prod", "sum"):
        result = getattr(np, name)(filled(x, int(name == "prod")), -1)
    elif name in ("max", "min"):
        result, min_count = getattr(np, name)(filled(x, np.inf * (-1) ** (name == "max")), -1), 1
    elif name == "median":  # NumPy warns of a row with nothing in it
        result, min_count = np.nanmedian(np.where((count == 0)[..., None], 0, x), -1), 1
    else:
        result = _moment(name, inexact(x), is_missing, count, ddof)
        min_count = 1 if name == "mean" else max(ddof + 1, 1)
    least = min_count if skipna else max(min_count, x.shape[-1])
    if dtype(x).kind not in "fc" and least <= x.shape[-1]:
        return result
    return unless(count < least, result) if least > 0 else result


def _moment(name: str, x: Any, is_missing: Any, count: Any, ddof: int) -> Any:
    def averaged(terms: Any, count: Any) -> Any:
        return np.sum(terms, -1) / converted(np.maximum(count, 1), dtype(terms))

    mean = averaged(x := filled(x, 0), count)
    if name == "mean":
        return mean
    deviations = np.where(is_missing, 0, x - mean[..., None])
    variance = averaged(np.real(deviations * np.conj(deviations)), count - ddof)
    return variance if name == "var" else np.sqrt(variance if name == "std" else variance / count)


def accumulated(name: str, x: Any, skipna: bool = True) -> Any:
    """Accumulate along the last axis. A NaN that is skipped stays where it is."""
    ufunc, identity = ACCUMULATIONS[name]
    if not skipna or dtype(x).kind not in "fc":
        return ufunc.accumulate(x, -1)
    return unless(np.isnan(x), ufunc.accumulate(filled(x, identity), -1))


def filled(x: Any, value: Any) -> Any:
    """Replace each NaN."""
    return _replaced(np.isnan(x), value, x) if dtype(x).kind in "fc" else x


def unless(is_missing: Any, x: Any) -> Any:
    """Put NaN where a mask is true."""
    return _replaced(is_missing, np.nan, x)


def _replaced(mask: Any, value: Any, x: Any) -> Any:
    is_idle = isinstance(mask, np.ndarray | np.bool_) and not mask.any()
    return x if is_idle else np.where(mask, value, x)[()]


def grouped(name: str, x: Any, groups: Positions, count: int, **options: Any) -> Any:
    """Reduce or accumulate within `count` groups. An element of group -1 belongs to none."""
    if name in ("mean", "sum") and dtype(x).kind == "f":
        return _group_totals(name, x, groups, count, **options)
    members = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
    sizes = np.bincount(groups[members], minlength=count)
    starts, places, parts = np.cumsum(sizes) - sizes, [], []
    for size in np.unique(sizes):  # groups of one size are the rows of a matrix
        chosen = np.flatnonzero(sizes == size)
        rows = members[starts[chosen, None] + np.arange(size)]
        if name in REDUCTIONS:
            places.append(chosen)
            parts.append(reduced(name, x[rows], **options))
        else:
            places.append(rows.ravel())
            parts.append(accumulated(name, x[rows], options.get("skipna", True)).ravel())
    if name in ACCUMULATIONS and len(outsiders := np.flatnonzero(groups < 0)):
        places.append(outsiders)
        parts.append(np.full(len(outsiders), np.nan))
    return np.concatenate(parts)[np.argsort(np.concatenate(places))] if parts else x[:0]


def _group_totals(
    name: str, x: Any, groups: Positions, count: int, skipna: bool = True, min_count: int = 0
) -> Any:
    def totals(terms: Any) -> Any:
        return np.bincount(np.where(groups < 0, count, groups), terms, count + 1)[:count]

    return _totals(name, x, totals, skipna, max(min_count, name == "mean"))


def windowed(name: str, x: Any, starts: Positions, lengths: Positions, least: int) -> Any:
    """Sum or average windows. Those with fewer than `least` finite numbers give NaN."""

    def totals(terms: Any) -> Any:
        # Each window is made of spans of 1, 2, 4... Differences of a running sum would cancel.
        total, position, span = np.zeros(len(starts)), starts, 1
        while span <= lengths.max(initial=0):
            if (is_used := lengths & span > 0).any():
                total = total + np.where(is_used, terms[np.where(is_used, position, 0)], 0)
            position, terms, span = (
                position + span * is_used,
                terms[:-span] + terms[span:],
                2 * span,
            )
        return total

    x = converted(x, np.float64)
    return _totals(name, unless(np.isinf(x), x), totals, True, max(least, name == "mean"))


def _totals(name: str, x: Any, totals: Callable[[Any], Any], skipna: bool, least: int) -> Any:
    result = totals(filled(x, 0) if skipna else x)
    if least > 0:
        count = totals(converted(~np.isnan(x), np.float64))
        result = unless(count < least, result / np.maximum(count, 1) if name == "mean" else result)
    return converted(result, dtype(x))
