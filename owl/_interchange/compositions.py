"""Primitives composed of others, for formats whose own operators mean something else."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout
from owl._tracing.values import INT64, Computed, Shaped, Value
from owl.backends._protocol import Index, Shape
from owl.backends._window import Window

_FEW_PIECES = 8


def cells(shape: Shape) -> Any:
    """Number the elements of an array."""
    return np.arange(math.prod(shape), dtype=INT64).reshape(shape)


def flat(x: Shaped) -> Value:
    """Make a vector of an array."""
    return layout.reshape(x, (math.prod(x.shape),))


def is_short(rest: Value, divisor: Value) -> Value:
    """Tell where a division that rounded towards zero, and left this, didn't round down."""
    return ew.logical_and(
        ew.not_equal(rest, 0), ew.not_equal(ew.less(rest, 0), ew.less(divisor, 0))
    )


def floored_quotient(a: Value, b: Value, rest: Value) -> Value:
    """Find ``a // b`` from C's fmod. Rounding the quotient first would make 10 of 1 // 0.1."""
    whole = ew.sub(ew.round(ew.div(ew.sub(a, rest), b)), is_short(rest, b))
    return ew.where(ew.equal(b, 0), ew.div(a, b), whole)


def are_small(pieces: tuple[Shaped, ...], shape: Shape) -> bool:
    """Tell whether spreading each piece over a whole shape would take quadratic time."""
    total = sum(math.prod(x.shape) for x in pieces)
    return len(pieces) > _FEW_PIECES and total <= 2 * math.prod(shape)


def scattered(pieces: tuple[Shaped, ...], indices: tuple[Index, ...], shape: Shape) -> Value:
    """Do what `assemble` does, by one scatter of all the pieces' elements."""
    numbers = cells(shape)
    places = np.concatenate([np.ravel(numbers[index]) for index in indices])
    joined = layout.concatenate(list(map(flat, pieces)), 0)
    return layout.reshape(indexing.scatter_add(joined, places, size=numbers.size), shape)


def positions(shape: Shape, index: Index) -> list[range]:
    """List what an index takes along each axis, even where it drops the axis."""
    parts = (part if isinstance(part, slice) else slice(part, part + 1) for part in index)
    return [range(n)[part] for n, part in zip(shape, parts, strict=True)]


def overhangs(window: Window) -> list[int]:
    """Find how far the last window reaches beyond the image, along each axis."""
    return [
        (output - 1) * stride + (size - 1) * gap + 1 - before - extent
        for extent, output, size, stride, gap, before in zip(*window, strict=True)
    ]


def ranks(x: Shaped) -> Computed:
    """Give 0 for -inf, 2 for NaN and 1 for any other number."""
    flags = ew.is_nan(x), ew.not_equal(x, -math.inf)
    return ew.add(*(layout.cast(flag, x.dtype) for flag in flags))


def max_pooled(pool: Callable[[Value], Value], x: Shaped) -> Computed:
    """Mend a pool that loses NaN and -inf, by a second one that finds where they win."""
    winner = pool(ranks(x))
    special = ew.where(ew.equal(winner, 0), x.dtype.type(-math.inf), math.nan)
    return ew.where(ew.equal(winner, 1), pool(x), special)
