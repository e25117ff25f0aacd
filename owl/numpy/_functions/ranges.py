"""Evenly spaced numbers."""

import operator
from typing import Any

import numpy as np

from owl.numpy._covering.table import Array, converted, covers, firm, require


@covers("arange", hints="device like")
def _arange(
    start: Array = 0, stop: Array = None, step: Array = 1, dtype: Any = None, **hints: Any
) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    if step == 0:
        raise ZeroDivisionError("the step must not be zero")
    count = max(0, int(np.ceil((stop - start) / step)))
    dtype = np.result_type(*map(firm, (start, stop, step)), np.int64) if dtype is None else dtype
    first, second = (converted(firm(x), dtype) for x in (start, start + step))
    return first + (second - first) * np.arange(count, dtype=dtype)


@covers("linspace", hints="device")
def _linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if operator.index(num) < 0:
        raise ValueError(f"num is {num}, but can't be negative")
    to = np.result_type(start, stop, 0.0)
    start, stop = converted(firm(start), to), converted(firm(stop), to)
    span, steps = stop - start, int(num) - bool(endpoint)
    step = span / steps if steps > 0 else np.nan
    counts = np.arange(num, dtype=np.finfo(to).dtype).reshape((num,) + (1,) * np.ndim(span))
    points = start + counts * (step if steps > 0 else span)
    if endpoint and num > 1:
        points = np.where(counts == steps, stop, points)
    if dtype is not None and np.issubdtype(dtype, np.integer):
        points = np.floor(points)
    points = converted(np.moveaxis(points, 0, axis), dtype)
    return (points, step) if retstep else points


@covers("logspace")
def _logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Array = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(start, stop, base)
    return converted(np.moveaxis(base ** _linspace(start, stop, num, endpoint), 0, axis), dtype)


@covers("geomspace")
def _geomspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    to = np.result_type(firm(start), firm(stop), np.dtype(dtype), 0.0)
    start, stop = converted(firm(start), to), converted(firm(stop), to)
    start = require(start, (start != 0) & (stop != 0), "a geometric sequence can't include zero")
    sign = np.sign(start)  # taken out, so that the logarithms don't straddle their cut
    start, stop = start / sign, stop / sign
    points = _logspace(np.log10(start), np.log10(stop), num, endpoint)
    counts = np.arange(num).reshape((num,) + (1,) * (points.ndim - 1))
    if endpoint:
        points = np.where(counts == num - 1, stop, points)
    return converted(np.moveaxis(sign * np.where(counts == 0, start, points), 0, axis), dtype)
