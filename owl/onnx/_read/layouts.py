"""Translations of the operators that measure and rearrange tensors."""

import math
from typing import Any

import numpy as np

from owl._handle.operands import as_shape
from owl._interchange import operations
from owl._primitives import layout
from owl._primitives.reductions import normal_axis
from owl._tracing.values import INT64, Value, dtype_of, shape_of
from owl.onnx._read.values import Translation, bounded, listed, number, one_of


def axes_of(axes: Any, rank: int) -> list[int]:
    """Read some distinct axes, in their order."""
    chosen = [normal_axis(axis, rank) for axis in listed(axes)]
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"an axis is repeated in {chosen}")
    return chosen


def _reshape(x: Value, shape: Any, *, allowzero: int = 0) -> Value:
    own = shape_of(x)
    sizes = [n if n or allowzero else own[i] for i, n in enumerate(listed(shape))]
    return layout.reshape(x, bounded(as_shape(sizes, size=math.prod(own))))


def flatten(x: Value, *, axis: int) -> Value:
    """Make a matrix, whose columns are the axes from one on."""
    shape = shape_of(x)
    axis = axis if axis == len(shape) else normal_axis(axis, len(shape))
    return layout.reshape(x, (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _unsqueeze(x: Value, axes: Any) -> Value:
    shape = list(shape_of(x))
    for axis in sorted(axes_of(axes, len(shape) + len(listed(axes)))):
        shape.insert(axis, 1)
    return layout.reshape(x, shape)


def _transpose(x: Value, *, perm: Any = None) -> Value:
    rank = len(shape_of(x))
    if perm is not None and len(perm) != rank:
        raise ValueError(f"perm is {perm}, but must have {rank} axes")
    return layout.transpose(x, range(rank)[::-1] if perm is None else axes_of(perm, rank))


def _concat(*xs: Value, axis: int = 1) -> Value:
    xs = tuple(x for x in xs if shape_of(x) != (0,)) or xs  # PyTorch lets those join any rank
    return layout.concatenate(xs, normal_axis(axis, len(shape_of(xs[0]))))


def _split(
    x: Value, split: Any = None, *, outputs: int, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    n = shape_of(x)[axis]
    size = -(-n // outputs)
    sizes = listed(split) or [min(size, max(n - i * size, 0)) for i in range(outputs)]
    if len(sizes) != outputs or num_outputs not in (0, outputs):
        raise ValueError(f"the number of parts isn't that of the {outputs} outputs")
    return operations.split(x, sizes, axis)


def _slice(x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    shape, starts = shape_of(x), listed(starts)
    axes = range(len(starts)) if axes is None else axes_of(axes, len(shape))
    key = [layout.WHOLE] * len(shape)
    for axis, start, end, step in zip(
        axes, starts, listed(ends), listed(steps) or [1] * len(starts), strict=True
    ):
        # Going backwards from before the front, ONNX still takes the first element.
        key[axis] = slice(max(start, -shape[axis]), end, step)
    return operations.at(x, *key)


def _expand(x: Value, shape: Any) -> Value:
    return layout.broadcast_to(x, bounded(np.broadcast_shapes(shape_of(x), bounded(listed(shape)))))


def _tile(x: Value, repeats: Any) -> Value:
    pairs = list(zip(listed(repeats), shape_of(x), strict=True))
    shape = bounded(count * n for count, n in pairs)
    x = layout.reshape(x, [size for _, n in pairs for size in (1, n)])
    return layout.reshape(layout.broadcast_to(x, bounded(sum(pairs, ()))), shape)


def _pad(x: Value, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Value:
    shape, pads = shape_of(x), listed(pads)
    axes = range(len(shape)) if axes is None else axes_of(axes, len(shape))
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    pairs = [given.get(axis, (0, 0)) for axis in range(len(shape))]
    bounded(n + sum(pair) for n, pair in zip(shape, pairs, strict=True))
    widths = [(max(before, 0), max(after, 0)) for before, after in pairs]
    bounded(n + sum(pair) for n, pair in zip(shape, widths, strict=True))
    kept = [slice(max(-before, 0), min(after, 0) or None) for before, after in pairs]
    if one_of("mode", mode, {"constant": False, "edge": True, "reflect": True, "wrap": True}):
        return operations.pad_with_own(operations.at(x, *kept), widths, mode)
    fill = dtype_of(x).type(0) if value is None else layout.reshape(value, ())
    return operations.at(operations.pad(x, widths, fill), *kept)


def _in_blocks(x: Value, blocksize: int, move: Translation) -> Value:
    return layout.move_axis(move(layout.move_axis(x, 1, -1), blocksize), -1, 1)


def _swapped(x: Value, rows: int) -> Value:
    """Read the channels as a matrix with some rows, and transpose that."""
    batch, depth, *image = shape = shape_of(x)
    x = layout.reshape(x, (batch, rows, depth // rows, *image))
    return layout.reshape(layout.move_axis(x, 1, 2), shape)


def _depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    if one_of("mode", mode, {"DCR": False, "CRD": True}):
        x = _swapped(x, shape_of(x)[1] // blocksize**2)
    return _in_blocks(x, blocksize, operations.depth_to_space)


def _trilu(x: Value, k: Any = None, *, upper: int) -> Value:
    k = 0 if k is None else number(k)
    return operations.band(x, below=-k) if upper else operations.band(x, above=k)


LAYOUTS: dict[str, Translation] = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": flatten,
    "Identity": lambda x: x,
    "Pad": _pad,
    "Reshape": _reshape,
    "Shape": lambda x, *, start=0, end=None: np.array(shape_of(x)[start:end], INT64),
    "Size": lambda x: np.array(math.prod(shape_of(x)), INT64),
    "Slice": _slice,
    "SpaceToDepth": lambda x, *, blocksize: _in_blocks(x, blocksize, operations.space_to_depth),
    "Split": _split,
    "Squeeze": lambda x, axes=None: operations.squeeze(x, listed(axes)),
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": _trilu,
    "Unsqueeze": _unsqueeze,
}
