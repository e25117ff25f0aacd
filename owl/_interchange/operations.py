"""Operations that several formats have, on owl's values and with plain arguments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_key, as_value
from owl._handle.subscript import Subscript
from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout
from owl._primitives.reductions import normal_axis
from owl._primitives.special import NUMPY
from owl._tracing.values import Computed, Tracer, Value, decided, dtype_of, shape_of


def fixed(value: Any) -> np.ndarray[Any, Any]:
    """Read an input that decides a shape. If it is traced, `compile` traces each value."""
    if not isinstance(value, Tracer):
        return np.asarray(value)
    if value.dtype.kind in "biu":  # a float would lose its derivative
        try:
            return np.asarray(decided(value))
        except TypeError:
            pass
    raise TypeError("a shape or an axis depends on the inputs' values, but owl needs it fixed")


def plain(value: Any) -> Any:
    """Like `fixed`, but give a Python number or a nested list."""
    return fixed(value).tolist()


def elu(x: Value, alpha: float = 1) -> Value:
    """Compute ``alpha * expm1(x)`` below 0, and x elsewhere."""
    is_negative = ew.less(x, 0)
    return ew.where(is_negative, ew.mul(ew.expm1(ew.where(is_negative, x, 0)), alpha), x)


def leaky_relu(x: Value, alpha: Value) -> Value:
    """Scale what isn't positive."""
    return ew.where(ew.less(0, x), x, ew.mul(x, alpha))


def divide(a: Value, b: Value) -> Value:
    """Divide as C does, rounding the quotient of integers towards 0."""
    if dtype_of(a).kind in "fc":
        return ew.div(a, b)
    return ew.floor_divide(ew.sub(a, NUMPY["fmod"](a, b)), b)


def einsum(equation: str, xs: Sequence[Value]) -> Value:
    """Contract as NumPy's function of that name does."""
    return as_value(np.einsum(equation, *map(wrap, xs)))


def product(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """Multiply along some axes."""
    return as_value(np.prod(wrap(x), axis=tuple(axes), keepdims=keepdims))


def accumulate(
    running: Any, neutral: int, x: Value, axis: int, exclusive: bool, reverse: bool
) -> Value:
    """Take a running sum or product, from either end, with or without each element itself."""
    axis = normal_axis(axis, len(shape_of(x)))
    x = layout.flip(x, [axis] * reverse)
    if exclusive and (n := shape_of(x)[axis]):
        first, most = (layout.slice_along(x, axis, slice(0, stop, 1)) for stop in (1, n - 1))
        x = layout.concatenate([layout.full(first.shape, neutral, first.dtype), most], axis)
    return layout.flip(as_value(running(wrap(x), axis=axis)), [axis] * reverse)


def at(x: Value, *key: Any) -> Computed:
    """Index as NumPy does, even a plain array by traced indices."""
    return Subscript(as_key(key), shape_of(x)).get(x)


def take(x: Value, indices: Any, axis: int) -> Computed:
    """Index one axis."""
    return at(x, *[layout.WHOLE] * normal_axis(axis, len(shape_of(x))), indices)


def split(x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    """Cut an axis into parts of some sizes."""
    axis = normal_axis(axis, len(shape_of(x)))
    if sum(sizes) != shape_of(x)[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"the sizes {sizes} don't add up to that of axis {axis}")
    ends = np.cumsum(sizes).tolist()
    parts = (slice(end - n, end, 1) for n, end in zip(sizes, ends, strict=True))
    return [layout.slice_along(x, axis, part) for part in parts]


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    """Drop some axes of size 1, or all of those if none is named."""
    shape = shape_of(x)
    axes = [normal_axis(axis, len(shape)) for axis in axes]
    return layout.reshape(x, layout.without(shape, *axes) if axes else [n for n in shape if n != 1])


def one_hot(indices: Value, depth: int, on: Value, off: Value, axis: int) -> Value:
    """Insert an axis that is `on` at each index. One outside ``range(depth)`` sets nothing."""
    is_hot = ew.equal(layout.reshape(indices, (*shape_of(indices), 1)), np.arange(depth))
    return layout.move_axis(ew.where(is_hot, on, off), -1, axis)


def band(x: Value, below: float = math.inf, above: float = math.inf) -> Value:
    """Zero the matrices' elements that lie further than this below or above the diagonal."""
    rows, columns = shape_of(x)[-2:]
    depth = np.subtract.outer(np.arange(rows), np.arange(columns))
    return ew.where((depth <= below) & (-depth <= above), x, dtype_of(x).type(0))


def pad(x: Value, pads: Sequence[Sequence[int]], fill: Value = 0) -> Computed:
    """Put a number before and after each axis."""
    pairs = list(zip(shape_of(x), pads, strict=True))
    shape = tuple(n + sum(widths) for n, widths in pairs)
    inside = tuple(slice(before, before + n, 1) for n, (before, _) in pairs)
    border = layout.broadcast_to(layout.cast(fill, dtype_of(x)), shape)
    return indexing.update_slice(border, x, index=inside)


def pad_with_own(x: Value, pads: Sequence[Any], mode: Any) -> Value:
    """Extend each axis by its own elements, in one of the modes of ``np.pad``."""
    for axis, widths in enumerate(pads):
        if any(widths):
            x = take(x, np.pad(np.arange(shape_of(x)[axis]), widths, mode), axis)
    return x


def batch_norm(
    x: Value, scale: Value, offset: Value, mean: Value, variance: Value, epsilon: float
) -> Value:
    """Standardise by given statistics, which broadcast."""
    gain = ew.div(scale, ew.sqrt(ew.add(variance, epsilon)))
    return ew.add(ew.mul(ew.sub(x, mean), gain), offset)


def depth_to_space(x: Value, n: int) -> Value:
    """Spread the channels, which are last, over blocks of n by n pixels."""
    batch, height, width, depth = shape_of(x)
    x = layout.reshape(x, (batch, height, width, n, n, depth // n**2))
    return layout.reshape(layout.move_axis(x, 3, 2), (batch, height * n, width * n, depth // n**2))


def space_to_depth(x: Value, n: int) -> Value:
    """Undo `depth_to_space`."""
    batch, height, width, depth = shape_of(x)
    x = layout.reshape(x, (batch, height // n, n, width // n, n, depth))
    return layout.reshape(layout.move_axis(x, 2, 3), (batch, height // n, width // n, depth * n**2))
