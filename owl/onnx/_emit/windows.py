"""Convolution and pooling. ONNX puts the channels first, and ONNX Runtime lacks most in float64.

A node that pads keeps its `Window` until `settle` spells the padding out, since with free sizes one
trial can't tell "same" from fixed numbers.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from owl._interchange.compositions import max_pooled, overhangs
from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout
from owl._primitives.linalg import matmul
from owl._tracing.values import FLOAT32, INT64, Computed, Shaped, Value
from owl.backends._protocol import Kernel, Shape
from owl.backends._window import Window
from owl.maths._geometry import sliding
from owl.onnx._emit.layout import END, padded
from owl.onnx._emit.nodes import Node, Operand, Tensor, op, within


def _spans(window: Window) -> list[int]:
    return [(n - 1) * gap + 1 for n, gap in zip(window.size, window.dilation, strict=True)]


def _is_usual(window: Window) -> bool:
    """Tell whether the window takes every place that fits in the padded image."""
    pairs = zip(overhangs(window), window.stride, strict=True)
    return min(window.before) >= 0 and all(after > -step for after, step in pairs)


def settle(twins: Sequence[Node]) -> bool:
    """Give the first of some nodes the one padding that all have, and tell whether there is one."""
    node, windows = twins[0], [twin.attributes["window"] for twin in twins]
    window, rank = node.attributes.pop("window"), len(windows[0].size)
    if len({(w.size, w.stride, w.dilation) for w in windows}) > 1:
        return False
    afters = [max(0, *column) for column in zip(*map(overhangs, windows), strict=True)]
    widths: Any = np.array([window.before, afters], INT64)
    if any(
        w != sliding(w.extent, w.size, w.stride, w.dilation, widths.T.tolist()) for w in windows
    ):
        if any(w != sliding(w.extent, w.size, w.stride, w.dilation, "same") for w in windows):
            return False
        widths = None
    if node.op_type == "Pad":
        with within(node.scope):
            widths = _same_padding(node.inputs[0], window) if widths is None else widths.ravel()
        node.inputs[1:] = widths, node.inputs[2], np.arange(1, rank + 1, dtype=INT64)
    elif widths is None:
        node.attributes["auto_pad"] = "SAME_UPPER"
    else:
        node.attributes["pads"] = widths.ravel().tolist()
    return True


def _same_padding(x: Tensor, window: Window) -> Computed:
    rank = len(window.size)
    extent = op("Shape", x, shape=(rank,), dtype=INT64, start=1, end=rank + 1)
    short = op("Mod", ew.sub(extent, 1), np.array(window.stride, INT64))
    total = ew.maximum(ew.sub(np.array(_spans(window), INT64) - 1, short), 0)
    before = op("Div", total, 2)
    return layout.concatenate([before, ew.sub(total, before)], 0)


def _sliding(op_type: str, x: Operand, *kernel: Operand, window: Window, **attributes: Any) -> Any:
    """Apply an operator that has a window, to images with their channels last."""
    shape = (x.shape[0], kernel[0].shape[0] if kernel else x.shape[-1], *window.output)
    attributes |= {"kernel_shape": window.size, "strides": window.stride, "window": window}
    y = op(op_type, layout.move_axis(x, -1, 1), *kernel, shape=shape, **attributes)
    return layout.move_axis(y, 1, -1)


def _filters_first(kernel: Shaped) -> Computed:
    rank = len(kernel.shape)
    return layout.transpose(kernel, (rank - 1, rank - 2, *range(rank - 2)))


def _taps(x: Operand, window: Window, filler: float) -> Iterator[tuple[Shape, Computed]]:
    """List the positions in the window, each with the cells that it reads."""
    rank = len(window.size)
    rest = x.shape[rank + 1 :]
    # The padded size is not settled yet. So slices count from its ends, and nothing reads it.
    whole = op("Pad", x, None, x.dtype.type(filler), shape=(0,) * len(x.shape), window=window)
    for tap in itertools.product(*map(range, window.size)):
        starts = tuple(i * gap for i, gap in zip(tap, window.dilation, strict=True))
        ends = tuple(i + 1 - span or END for i, span in zip(starts, _spans(window), strict=True))
        bounds = starts, ends, tuple(range(1, rank + 1)), window.stride
        yield tap, op("Slice", whole, *bounds, shape=(x.shape[0], *window.output, *rest))


def _conv(x: Operand, kernel: Operand, window: Window, groups: int) -> Computed:
    is_dilated_stride = max(window.dilation) > 1 and max(window.stride) > 1  # which "same" lacks
    if x.dtype == FLOAT32 and not is_dilated_stride:
        settings = {"dilations": window.dilation, "group": groups}
        return _sliding("Conv", x, _filters_first(kernel), window=window, **settings)
    *size, channels, filters = kernel.shape
    product: Callable[[Value, Value], Value] = matmul
    if channels == 1 and filters == groups:
        product, kernel = ew.mul, layout.reshape(kernel, (*size, filters))
    elif groups > 1:
        x = layout.reshape(x, (*x.shape[:-1], groups, 1, channels))
        kernel = layout.reshape(kernel, (*size, channels, groups, filters // groups))
        kernel = layout.move_axis(kernel, -2, -3)
    rest = (layout.WHOLE,) * (len(kernel.shape) - len(size))
    terms = (
        product(cells, indexing.take_slice(kernel, index=(*tap, *rest)))
        for tap, cells in _taps(x, window, 0)
    )
    return layout.reshape(reduce(ew.add, terms), (x.shape[0], *window.output, filters))


def _conv_input(kernel: Operand, dy: Operand, window: Window, groups: int) -> Computed:
    """Spread over all the cells that the windows cover, and then cut those to the image."""
    if dy.dtype != FLOAT32:
        return _conv_of_gaps(kernel, dy, window, groups)
    afters = overhangs(window)
    covered = map(sum, zip(window.before, window.extent, afters, strict=True))
    dx = op(
        "ConvTranspose",
        layout.move_axis(dy, -1, 1),
        _filters_first(kernel),
        shape=(dy.shape[0], kernel.shape[-2] * groups, *covered),
        dilations=window.dilation,
        group=groups,
        strides=window.stride,
    )
    cuts = {i: (-a, -b) for i, (a, b) in enumerate(zip(window.before, afters, strict=True), 2)}
    return layout.move_axis(padded(dx, cuts), 1, -1)


def _conv_of_gaps(kernel: Operand, dy: Operand, window: Window, groups: int) -> Computed:
    """Find the input's adjoint by a convolution of dy, with zeros between its cells."""
    *size, channels, filters = kernel.shape
    rank, cuts = len(size), {}
    for axis, step in enumerate(window.stride, 1):
        front, (n, *back) = dy.shape[:axis], dy.shape[axis:]
        spaced = padded(layout.reshape(dy, (*front, n, 1, *back)), {axis + 1: (0, step - 1)})
        dy = layout.reshape(spaced, (*front, n * step, *back))
        before, extent = window.before[axis - 1], window.extent[axis - 1]
        cuts[axis] = _spans(window)[axis - 1] - 1 - before, extent + before - n * step
    by_group = layout.reshape(kernel, (*size, channels, groups, filters // groups))
    swapped = layout.transpose(by_group, (*range(rank), rank + 2, rank + 1, rank))
    kernel = layout.reshape(swapped, (*size, filters // groups, groups * channels))
    dy = padded(dy, cuts)
    within_it = sliding(dy.shape[1:-1], window.size, (1,) * rank, window.dilation, "valid")
    return _conv(dy, layout.flip(kernel, range(rank)), within_it, groups)


def _conv_kernel(x: Operand, dy: Operand, window: Window, groups: int) -> Computed:
    """Slide dy over x, with the batch in the place of the channels."""
    if x.dtype != FLOAT32:
        return NotImplemented
    x = padded(x, dict(enumerate(zip(window.before, overhangs(window), strict=True), 1)))
    batch, *extent, channels = x.shape
    rank, each = len(extent), channels // groups
    x = layout.reshape(x, (batch, *extent, groups, each))
    x = layout.transpose(x, (rank + 2, rank + 1, *range(rank + 1)))
    y = op(
        "Conv",
        layout.reshape(x, (each, groups * batch, *extent)),
        layout.move_axis(dy, -1, 0),
        shape=(each, dy.shape[-1], *window.size),
        dilations=window.stride,
        group=groups,
        strides=window.dilation,
    )
    return layout.transpose(y, (*range(2, rank + 2), 0, 1))


def _has_own_pool(x: Shaped, window: Window) -> bool:
    pads = zip(window.before, overhangs(window), window.size, strict=True)
    is_plain = len(window.size) <= 3 and max(window.dilation) == 1
    return x.dtype == FLOAT32 and is_plain and all(max(a, b) < n for a, b, n in pads)


def _max_pool(x: Operand, window: Window) -> Computed:
    if not _has_own_pool(x, window):
        return reduce(ew.maximum, (cells for _, cells in _taps(x, window, -math.inf)))

    def pool(first: Value) -> Value:  # the channels stay first, so that no transpose is left
        y = _sliding("MaxPool", layout.move_axis(first, 1, -1), window=window)
        return layout.move_axis(y, -1, 1)

    return layout.move_axis(max_pooled(pool, layout.move_axis(x, -1, 1)), 1, -1)


def _avg_pool(x: Operand, window: Window) -> Computed:
    if _has_own_pool(x, window):
        return _sliding("AveragePool", x, window=window)
    ones = layout.full((1, *window.extent, 1), 1, x.dtype)
    return ew.div(*(reduce(ew.add, (y for _, y in _taps(z, window, 0))) for z in (x, ones)))


def _if_usual(kernel: Kernel, *operands: Operand, exact: bool = False, **settings: Any) -> Computed:
    """Leave rare windows to the decompositions. ONNX can't ask for `exact`."""
    if not _is_usual(settings["window"]) or any(0 in x.shape for x in operands):
        return NotImplemented
    return kernel(*operands, **settings)


KERNELS: dict[str, Kernel] = {
    "avg_pool": partial(_if_usual, _avg_pool),
    "conv": partial(_if_usual, _conv),
    "conv_input": partial(_if_usual, _conv_input),
    "conv_kernel": partial(_if_usual, _conv_kernel),
    "max_pool": partial(_if_usual, _max_pool),
}
