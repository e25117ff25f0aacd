"""Translations of the operations that measure, make and move elements."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl import maths
from owl._handle.operands import as_shape, as_value
from owl._handle.subscript import Subscript
from owl._interchange import operations
from owl._interchange.operations import plain
from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout
from owl._primitives.reductions import normal_axes, normal_axis
from owl._tracing.values import INT64, Computed, Shaped, Tracer, Value, dtype_of, shape_of
from owl.tensorflow._raw.types import Type


def _reshape(x: Value, shape: Value, **_: Any) -> Value:
    return layout.reshape(x, as_shape(plain(shape), size=math.prod(shape_of(x))))


def _expand_dims(x: Value, axis: Value, **_: Any) -> Value:
    shape = shape_of(x)
    at = normal_axis(np.ravel(plain(axis))[0], len(shape) + 1)
    return layout.reshape(x, (*shape[:at], 1, *shape[at:]))


def _key(
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    **_: Any,
) -> tuple[Any, ...]:
    """Recover what stood between the square brackets of a strided slice."""
    key: list[Any] = []
    for i, step in enumerate(plain(strides)):
        if (ellipsis_mask | new_axis_mask) >> i & 1:
            key.append(... if ellipsis_mask >> i & 1 else None)
        elif shrink_axis_mask >> i & 1:
            is_traced = isinstance(begin, Tracer)  # as a loop's counter is
            key.append(layout.slice_along(begin, 0, i) if is_traced else plain(begin)[i])
        else:
            start = None if begin_mask >> i & 1 else plain(begin)[i]
            stop = None if end_mask >> i & 1 else plain(end)[i]
            key.append(slice(start, stop, step))
    return tuple(key)


def _strided_slice(x: Value, *bounds: Value, **masks: Any) -> Value:
    return Subscript(_key(*bounds, **masks), shape_of(x)).get(x)


def _strided_update(x: Value, *inputs: Value, **masks: Any) -> Value:
    return Subscript(_key(*inputs[:-1], **masks), shape_of(x)).put(x, inputs[-1])


def _strided_slice_grad(shape: Value, *inputs: Value, **masks: Any) -> Value:
    zeros = layout.full(as_shape(plain(shape)), 0, dtype_of(inputs[-1]))
    return _strided_update(zeros, *inputs, **masks)


def _slice(x: Value, begin: Value, size: Value, **_: Any) -> Value:
    triples = list(zip(plain(begin), plain(size), shape_of(x), strict=True))
    if not all(0 <= start <= start + max(length, 0) <= n for start, length, n in triples):
        raise ValueError("the slice doesn't lie inside the tensor")
    index = tuple(slice(i, n if length < 0 else i + length, 1) for i, length, n in triples)
    return indexing.take_slice(x, index=index)


def _split(x: Value, sizes: list[int], axis: int) -> list[Value]:
    rest = shape_of(x)[axis] - sum(sizes) - 1
    return operations.split(x, [rest if n < 0 else n for n in sizes], axis)


def _split_evenly(axis: Value, x: Value, *, num_split: int, **_: Any) -> list[Value]:
    return _split(x, [shape_of(x)[plain(axis)] // num_split] * num_split, plain(axis))


def _unpack(x: Shaped, *, num: int, axis: int, **_: Any) -> list[Value]:
    axis = normal_axis(axis, len(shape_of(x)))
    if shape_of(x)[axis] != num:
        raise ValueError(f"axis {axis} must have size {num}")
    return [layout.slice_along(x, axis, i) for i in range(num)]


def _gather(x: Value, indices: Value, axis: Value = 0, **_: Any) -> Value:
    leading = normal_axis(plain(axis), len(shape_of(x)))
    # TensorFlow refuses a negative index, which owl would count from the end.
    indices = ew.where(ew.less(indices, 0), shape_of(x)[leading], layout.cast(indices, INT64))
    return operations.take(x, indices, leading)


def _band(x: Value, lower: Value, upper: Value, **_: Any) -> Value:
    return operations.band(x, *(math.inf if n < 0 else n for n in map(plain, (lower, upper))))


def _segment_sum(values: Value, indices: Value, count: Value, **_: Any) -> Value:
    size = plain(count)  # rows with a negative index go to one more segment, which is dropped
    inside = ew.where(ew.less(indices, 0), size, indexing.check_index(ew.maximum(indices, 0), size))
    return layout.slice_along(
        indexing.scatter_add(values, inside, size=size + 1), 0, slice(0, size, 1)
    )


def _pad(x: Value, paddings: Value, fill: Value = 0, **_: Any) -> Computed:
    return operations.pad(x, plain(paddings), fill)


def _space_to_batch(x: Shaped, block_shape: Value, paddings: Value, **_: Any) -> Value:
    blocks = plain(block_shape)
    rank, rest = len(blocks), shape_of(x)[len(blocks) + 1 :]
    x = _pad(x, np.array([(0, 0), *plain(paddings), *[(0, 0)] * len(rest)]))
    coarse = [n // block for n, block in zip(x.shape[1:], blocks, strict=False)]
    x = layout.reshape(x, (x.shape[0], *itertools.chain(*zip(coarse, blocks, strict=True)), *rest))
    x = layout.transpose(x, _blocks_first(rank, len(x.shape)))
    return layout.reshape(x, (math.prod(x.shape[: rank + 1]), *coarse, *rest))


def _batch_to_space(x: Shaped, block_shape: Value, crops: Value, **_: Any) -> Value:
    blocks = plain(block_shape)
    rank, batch = len(blocks), shape_of(x)[0] // math.prod(blocks)
    fine, rest = np.multiply(x.shape[1 : rank + 1], blocks).tolist(), x.shape[rank + 1 :]
    x = layout.reshape(x, (*blocks, batch, *x.shape[1:]))
    x = layout.transpose(x, layout.inverse_permutation(_blocks_first(rank, len(x.shape))))
    kept = (slice(before, n - after) for n, (before, after) in zip(fine, plain(crops), strict=True))
    shape = (batch, *fine, *rest)
    return Subscript((layout.WHOLE, *kept), shape).get(layout.reshape(x, shape))


def _blocks_first(rank: int, total: int) -> list[int]:
    """Order the axes [batch, coarse, block, ..., rest] as [blocks, batch, coarse ones, rest]."""
    end = 2 * rank + 1
    return [*range(2, end, 2), 0, *range(1, end, 2), *range(end, total)]


def _measure(size: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x, *, out_type=Type.INT32, **_: np.array(size(shape_of(x)), out_type.dtype)


def _filled(number: int) -> Callable[..., Any]:
    return lambda x, **_: layout.full(shape_of(x), number, dtype_of(x))


LAYOUTS: dict[str, Callable[..., Any]] = {
    "BatchToSpaceND": _batch_to_space,
    "BroadcastTo": lambda x, shape, **_: layout.broadcast_to(x, as_shape(plain(shape))),
    "ConcatV2": lambda xs, axis, **_: layout.concatenate(
        xs, normal_axis(plain(axis), len(shape_of(xs[0])))
    ),
    "ExpandDims": _expand_dims,
    "Fill": lambda shape, value, **_: layout.broadcast_to(value, as_shape(plain(shape))),
    "GatherV2": _gather,
    "MatrixBandPart": _band,
    "MirrorPad": lambda x, paddings, *, mode, **_: operations.pad_with_own(
        x, plain(paddings), mode.lower()
    ),
    "OneHot": lambda indices, depth, on, off, *, axis, **_: operations.one_hot(
        indices, plain(depth), on, off, axis
    ),
    "OnesLike": _filled(1),
    "Pack": lambda xs, *, axis, **_: layout.stack(xs, normal_axis(axis, len(shape_of(xs[0])) + 1)),
    "Pad": _pad,
    "PadV2": _pad,
    "Rank": _measure(len),
    "Reshape": _reshape,
    "ReverseV2": lambda x, axes, **_: layout.flip(x, normal_axes(plain(axes), len(shape_of(x)))),
    "Shape": _measure(tuple),
    "Size": _measure(math.prod),
    "Slice": _slice,
    "SpaceToBatchND": _space_to_batch,
    "Split": _split_evenly,
    "SplitV": lambda x, sizes, axis, **_: _split(x, plain(sizes), plain(axis)),
    "Squeeze": lambda x, *, squeeze_dims, **_: operations.squeeze(x, squeeze_dims),
    "StridedSlice": _strided_slice,
    "StridedSliceGrad": _strided_slice_grad,
    "TensorStridedSliceUpdate": _strided_update,
    "Tile": lambda x, multiples, **_: as_value(maths.tile(x, plain(multiples))),
    "Transpose": lambda x, axes, **_: layout.transpose(
        x, normal_axes(plain(axes), len(shape_of(x)))
    ),
    "Unpack": _unpack,
    "UnsortedSegmentSum": _segment_sum,
    "ZerosLike": _filled(0),
}
