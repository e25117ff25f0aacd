"""Sums over a sliding window, in any rank, and what lies beyond an array's edges."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._primitives.convolution import conv
from owl.backends._window import Window
from owl.numpy._covering.table import (
    applied,
    bilinear,
    converted,
    dtype,
    is_complex,
    is_traced,
)
from owl.numpy._functions.shapes import along

Widths = Sequence[tuple[int, int]]  # before and after each axis

_MOST_AXES = 3  # that the kernels slide along


def whole_number(x: Any, meaning: str, cure: str) -> int:
    """Truncate a number that decides a shape, which under `vmap` it can't."""
    try:
        return int(x)
    except TypeError as error:
        if not is_traced(x):
            raise
        raise TypeError(f"{meaning} depends on a value that isn't known yet; {cure}") from error


def extended(x: Any, widths: Widths, mode: str, value: Any = 0) -> Any:
    """Do what ``np.pad`` does, but by slices, which need no index for each element."""
    for axis, (before, after) in enumerate(widths):
        size = x.shape[axis]
        if not before and not after:
            continue
        if mode != "constant" and max(before, after) >= size:
            x = np.take(x, np.pad(np.arange(size), (before, after), mode), axis)  # type: ignore[call-overload]
            continue
        skipped = int(mode == "reflect")
        if mode == "constant":
            head = tail = converted(value, dtype(x))
        elif mode == "edge":
            head, tail = x[along(axis, slice(1))], x[along(axis, slice(-1, None))]
        elif mode == "wrap":
            head, tail = x[along(axis, slice(size - before, None))], x[along(axis, slice(after))]
        else:
            head = np.flip(x[along(axis, slice(skipped, skipped + before))], axis)
            tail = np.flip(x[along(axis, slice(size - skipped - after, size - skipped))], axis)
        head, tail = (
            np.broadcast_to(part, (*x.shape[:axis], width, *x.shape[axis + 1 :]))
            for part, width in [(head, before), (tail, after)]
        )
        x = np.concatenate([part for part in (head, x, tail) if part.shape[axis]], axis)
    return x


def on_axis(vector: Any, axis: int, rank: int) -> Any:
    """Lay a vector along one of several axes."""
    return np.reshape(vector, [len(vector) if i == axis else 1 for i in range(rank)])


def widths_on(axis: int, rank: int, before: int, after: int) -> Widths:
    """Make the widths that extend one axis."""
    return [(before, after) if i == axis else (0, 0) for i in range(rank)]


def correlated(x: Any, weights: Any, widths: Widths | None = None) -> Any:
    """Sum the products with the weights at each place where they fit in x, with zeros round it.

    The two have one rank and one precision. Neither is flipped or conjugated.
    """
    widths = widths or [(0, 0)] * x.ndim
    if is_complex(x) or is_complex(weights):
        return bilinear(partial(correlated, widths=widths), x, weights)
    if dtype(x).kind != "f":  # floats would round them
        return by_taps(extended(x, widths, "constant"), weights, list(np.ndindex(weights.shape)))
    shape = [
        n + sum(pair) - k + 1 for n, k, pair in zip(x.shape, weights.shape, widths, strict=True)
    ]
    moving = [i for i in range(x.ndim) if weights.shape[i] > 1 or any(widths[i])]
    if not moving:
        return x * weights
    if len(moving) > _MOST_AXES:
        return _by_layers(extended(x, widths, "constant"), weights, moving[0])
    if x.ndim - moving[0] > _MOST_AXES:  # the other axes must join the batch
        order = [i for i in range(x.ndim) if i not in moving] + moving
        y = correlated(x.transpose(order), weights.transpose(order), [widths[i] for i in order])
        return y.transpose(np.argsort(order))
    first, ones = moving[0], (1,) * (x.ndim - moving[0])
    extent, size = x.shape[first:], weights.shape[first:]
    before = tuple(pair[0] for pair in widths[first:])
    window = Window(extent, tuple(shape[first:]), size, ones, ones, before)
    images = np.reshape(x, (math.prod(x.shape[:first]), *extent, 1))
    kernel = np.reshape(weights, (*size, 1, 1))
    return np.reshape(applied(conv, images, kernel, window=window, groups=1, exact=True), shape)


def _by_layers(x: Any, weights: Any, axis: int) -> Any:
    count = x.shape[axis] - weights.shape[axis] + 1
    return sum(
        correlated(x[along(axis, slice(i, i + count))], weights[along(axis, slice(i, i + 1))])
        for i in range(weights.shape[axis])
    )


def by_taps(x: Any, weights: Any, taps: Sequence[tuple[int, ...]]) -> Any:
    """Do what `correlated` does, with a slice of x for each of some weights."""
    shape = [n - k + 1 for n, k in zip(x.shape, weights.shape, strict=True)]
    terms = (
        weights[tap] * x[tuple(slice(i, i + n) for i, n in zip(tap, shape, strict=True))]
        for tap in taps
    )
    return sum(terms, next(terms))
