"""The primitives that move elements: views, slices and indexing."""

import math
from functools import reduce
from typing import Any

import numpy as np

from owl._interchange.compositions import are_small, positions, scattered
from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout
from owl._tracing.values import BOOL, INT64, Computed
from owl.backends._protocol import DType, Index, Kernel, Shape
from owl.onnx._emit.nodes import Operand, Tensor, cast, iota, made_by, op

END = 2**63 - 1  # of a slice, whatever the size


def _reshape(x: Tensor, *, shape: Shape) -> Operand:
    source = node.inputs[0] if (node := made_by(x, "Reshape")) else x
    return source if source.shape == shape else op("Reshape", source, shape, shape=shape)


def _transpose(x: Tensor, *, axes: Shape) -> Operand:
    if node := made_by(x, "Transpose"):
        return layout.transpose(node.inputs[0], [node.attributes["perm"][i] for i in axes])
    return op("Transpose", x, shape=[x.shape[i] for i in axes], perm=axes)


def _broadcast_to(x: Tensor, *, shape: Shape) -> Tensor:
    return op("Expand", node.inputs[0] if (node := made_by(x, "Expand")) else x, shape, shape=shape)


def _cast(x: Tensor, *, dtype: DType) -> Operand:
    return cast(x, dtype)


def _flip(x: Tensor, *, axes: Shape) -> Tensor:
    return op("Slice", x, (-1,) * len(axes), (-END,) * len(axes), axes, (-1,) * len(axes))


def _concatenate(*xs: Operand, axis: int) -> Operand:
    first, *others = parts = [x for x in xs if x.shape[axis]]
    shape = resized(first.shape, axis, sum(x.shape[axis] for x in parts))
    return op("Concat", *parts, shape=shape, axis=axis) if others else first


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Put any number of axes in the place of one."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def take(x: Operand, indices: Any, axis: int, **attributes: Any) -> Tensor:
    """Index one axis. A runtime must refuse an index that is out of range."""
    axis %= len(x.shape)
    shape = resized(x.shape, axis, *getattr(indices, "shape", ()))
    return op("Gather", x, indices, shape=shape, axis=axis, **attributes)


def _runs(shape: Shape, index: Index) -> dict[int, range]:
    """Find the positions that an index takes, along each axis of which it leaves some out."""
    runs = enumerate(positions(shape, index))
    return {axis: run for axis, run in runs if len(run) < shape[axis]}


def _slice(x: Operand, *, index: Index) -> Operand:
    for axis, part in reversed(list(enumerate(index))):
        x = x if isinstance(part, slice) else take(x, int(part), axis)
    index = tuple(part for part in index if isinstance(part, slice))
    bounds = [
        (run.start, END if run[-1] + run.step >= x.shape[axis] else run.stop, axis, run.step)
        for axis, run in _runs(x.shape, index).items()
    ]
    shape = indexing.sliced_shape(x.shape, index)
    return op("Slice", x, *zip(*bounds, strict=True), shape=shape) if bounds else x


def _with_every_axis(values: Operand, shape: Shape, runs: dict[int, range]) -> Computed:
    return layout.reshape(values, [len(runs[i]) if i in runs else n for i, n in enumerate(shape)])


def _interleaved(x: Operand, part: Operand, axis: int, run: range, sources: Any) -> Tensor:
    """Put a part at some positions of an axis, and x's elements at `sources` in the others."""
    sources[run.start : run.stop : run.step] = x.shape[axis] + np.arange(len(run))
    return take(layout.concatenate([x, part], axis), sources, axis)


def _update_slice(x: Operand, values: Operand, *, index: Index) -> Operand:
    def updated(x: Operand, axes: list[int]) -> Operand:
        if not axes:
            return _with_every_axis(values, shape, runs)
        axis, run, size = axes[0], runs[axes[0]], x.shape[axes[0]]
        part = layout.slice_along(x, axis, slice(run.start, run.stop, run.step))
        part = updated(part, axes[1:])
        if run.step > 1:
            return _interleaved(x, part, axis, run, np.arange(size, dtype=INT64))
        before, after = (slice(0, run.start, 1), slice(run.stop, size, 1))
        parts = [layout.slice_along(x, axis, before), part, layout.slice_along(x, axis, after)]
        return layout.concatenate(parts, axis)

    shape, runs = x.shape, _runs(x.shape, index)
    return x if 0 in values.shape else updated(x, list(runs))


def padded(x: Operand, pads: dict[int, tuple[int, int]]) -> Operand:
    """Add zeros before and after some axes. A negative number takes elements away."""
    widths = [pads.get(axis, (0, 0)) for axis in range(len(x.shape))]
    if any(n < 0 for pair in widths for n in pair):
        ends = zip(widths, x.shape, strict=True)
        index = tuple(slice(max(-a, 0), max(n + min(b, 0), 0), 1) for (a, b), n in ends)
        shape = [n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)]
        x = indexing.take_slice(x, index=index)
        if 0 in x.shape:
            return layout.full(tuple(shape), 0, x.dtype)
        widths = [(max(a, 0), max(b, 0)) for a, b in widths]
    if not any(map(any, widths)):
        return x
    before, after = zip(*widths, strict=True)
    shape = [n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)]
    return op("Pad", x, before + after, shape=shape)


def _spread(piece: Operand, index: Index, shape: Shape) -> Operand:
    runs, pads = _runs(shape, index), {}
    piece = _with_every_axis(piece, shape, runs)
    for axis, run in runs.items():
        if run.step > 1:
            zeros = layout.full(resized(piece.shape, axis, 1), 0, piece.dtype)
            piece = _interleaved(zeros, piece, axis, run, np.zeros(shape[axis], INT64))
        else:
            pads[axis] = run.start, shape[axis] - run.stop
    return padded(piece, pads)


def _assemble(*pieces: Operand, indices: tuple[Index, ...], shape: Shape) -> Operand:
    if are_small(pieces, shape):
        return scattered(pieces, indices, shape)
    pairs = zip(pieces, indices, strict=True)
    return reduce(ew.add, (_spread(x, index, shape) for x, index in pairs if 0 not in x.shape))


def _check(holds: Tensor, *, error: str, reason: str) -> Tensor:
    """ONNX has no assertion, but an index out of range stops a run."""
    return take(np.ones(1, BOOL), cast(ew.logical_not(holds), INT64), 0, label=reason)


def _check_index(indices: Operand, *, size: int) -> Tensor:
    return take(iota(size), indices, 0)


def _to_index(numbers: Tensor, *, size: int, complaint: str) -> Operand:
    whole = node.inputs[0] if (node := made_by(numbers, "Cast")) else numbers
    if whole.dtype != INT64:
        return NotImplemented
    return _check_index(ew.where(ew.less(whole, 0), size, whole), size=size)


def _gather(x: Operand, indices: Operand) -> Tensor:
    node = made_by(indices, "Gather")
    if node and node.inputs[0] is iota(x.shape[0]):  # it needs no check beside its own
        indices = node.inputs[1]
    return take(x, indices, 0)


def _scatter(x: Operand, indices: Operand, values: Operand) -> Operand:
    if indices.shape[0] > 1:  # ONNX doesn't say which of a repeated index wins
        return NotImplemented
    return op("ScatterND", x, layout.reshape(indices, (1, 1)), values) if indices.shape[0] else x


def _scatter_add(values: Operand, indices: Operand, *, size: int) -> Tensor:
    """Use ScatterElements, as ONNX Runtime's threads may lose terms in ScatterND."""
    count, row = math.prod(indices.shape), values.shape[len(indices.shape) :]
    places = layout.broadcast_to(layout.reshape(indices, (count, *[1] * len(row))), (count, *row))
    zeros = layout.full((size, *row), 0, values.dtype)
    rows = layout.reshape(values, (count, *row))
    return op("ScatterElements", zeros, places, rows, reduction="add")


def _last_occurrence(indices: Tensor, *, size: int) -> Tensor:
    nowhere = layout.full((size,), -1, INT64)
    return op("ScatterElements", nowhere, indices, iota(indices.shape[0]), reduction="max")


KERNELS: dict[str, Kernel] = {
    "assemble": _assemble,
    "broadcast_to": _broadcast_to,
    "cast": _cast,
    "check": _check,
    "check_index": _check_index,
    "concatenate": _concatenate,
    "copy": lambda x: x,
    "flip": _flip,
    "gather": _gather,
    "last_occurrence": _last_occurrence,
    "print": lambda x: x,
    "reshape": _reshape,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "slice": _slice,
    "to_index": _to_index,
    "transpose": _transpose,
    "update_slice": _update_slice,
}
