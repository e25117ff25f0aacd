"""Translations of convolution and pooling. ONNX has the channels first, and owl has them last."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout, pooling, reductions
from owl._primitives.convolution import conv, conv_input
from owl._tracing.values import FLOAT64, INT64, Computed, Value, dtype_of, shape_of
from owl._util.settings import is_exact
from owl.backends._protocol import Shape
from owl.backends._window import Window
from owl.maths._geometry import per_axis
from owl.onnx._read.values import Translation, bounded, listed, one_of

Sizes = Sequence[int] | None

# Whether each pads by itself, and how much of an odd padding's last cell goes in front.
_AUTOMATIC = {"NOTSET": None, "VALID": None, "SAME_UPPER": 0, "SAME_LOWER": 1}


def _last(x: Value) -> Computed:
    if len(shape_of(x)) < 3:
        raise ValueError("an image needs axes for the batch, the channels and at least one more")
    return layout.move_axis(x, 1, -1)


def _first(y: Value) -> Computed:
    return layout.move_axis(y, -1, 1)


def _kernel(w: Value) -> Computed:
    return layout.transpose(w, (*range(2, len(shape_of(w))), 1, 0))


def _steps(rank: int, size: Any, strides: Sizes, dilations: Sizes) -> list[Shape]:
    named = {"the window": size, "strides": strides or 1, "dilations": dilations or 1}
    steps = [per_axis(name, sizes, rank) for name, sizes in named.items()]
    for sizes in steps:
        bounded(sizes)
    return steps


def _pairs(pads: Sizes, rank: int) -> list[tuple[int, int]]:
    if pads and (len(pads) != 2 * rank or min(pads) < 0):
        raise ValueError(f"pads is {pads}, but must be {2 * rank} sizes")
    return list(zip(pads[:rank], pads[rank:], strict=True)) if pads else [(0, 0)] * rank


def _sliding(
    extent: Shape,
    size: Any,
    strides: Sizes,
    dilations: Sizes,
    pads: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> tuple[Window, Shape]:
    """Describe a window, and the padding after each axis."""
    steps, odd = (
        _steps(len(extent), size, strides, dilations),
        one_of("auto_pad", auto_pad, _AUTOMATIC),
    )
    axes = []
    for n, taps, step, gap, (before, after) in zip(
        extent, *steps, _pairs(pads, len(extent)), strict=True
    ):
        span = (taps - 1) * gap + 1
        if odd is not None:
            total = max((-(-n // step) - 1) * step + span - n, 0)
            before, after = (total + odd) // 2, total - (total + odd) // 2
        room = before + n + after - span
        count = room // step + 1
        if ceil_mode and room % step and count * step < before + n:
            count += 1
        if count < 1 and n:
            raise ValueError(
                f"the window spans {span} cells, but the padded image has {room + span}"
            )
        bounded([before + n + after])
        axes.append((max(count, 0), before, after))
    output, befores, afters = zip(*axes, strict=True)
    return Window(extent, bounded(output), steps[0], steps[1], steps[2], befores), afters


def convolve(
    x: Value,
    w: Value,
    bias: Any = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
) -> Value:
    """Translate ``Conv``."""
    image = _last(x)
    window, _ = _sliding(image.shape[1:-1], shape_of(w)[2:], strides, dilations, pads, auto_pad)
    bounded((image.shape[0], *window.output, shape_of(w)[0]))
    y = conv(image, _kernel(w), window=window, groups=group, exact=is_exact())
    return _first(y if bias is None else ew.add(y, bias))


def _conv_transpose(
    x: Value,
    w: Value,
    bias: Any = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
) -> Value:
    image, odd = _last(x), one_of("auto_pad", auto_pad, _AUTOMATIC)
    coarse = image.shape[1:-1]
    rank = len(coarse)
    size, stride, dilation = _steps(rank, shape_of(w)[2:], strides, dilations)
    extras = output_padding or [0] * rank
    whole = [
        (n - 1) * step + (taps - 1) * gap + 1 + extra
        for n, taps, step, gap, extra in zip(coarse, size, stride, dilation, extras, strict=True)
    ]
    if output_shape or odd is not None:
        fine = (output_shape or [n * step for n, step in zip(coarse, stride, strict=True)])[-rank:]
        befores = [(max(n - m, 0) + (odd != 0)) // 2 for n, m in zip(whole, fine, strict=True)]
    else:
        fine = [n - sum(pair) for n, pair in zip(whole, _pairs(pads, rank), strict=True)]
        befores = [before for before, _ in _pairs(pads, rank)]
    bounded(whole)
    bounded((image.shape[0], *fine, shape_of(w)[1] * group))
    window = Window(tuple(fine), coarse, size, stride, dilation, tuple(befores))
    y = conv_input(_kernel(w), image, window=window, groups=group, exact=is_exact())
    return _first(y if bias is None else ew.add(y, bias))


def _counts(window: Window, lows: Sequence[int], highs: Sequence[int]) -> Any:
    """Count each window's taps that lie between some cells, in the shape of an image."""
    counts = []
    for _, output, taps, step, gap, before, low, high in zip(*window, lows, highs, strict=True):
        starts = np.arange(output) * step - before
        first, stop = (np.clip(-((starts - end) // gap), 0, taps) for end in (low, high))
        counts.append(stop - first)
    return functools.reduce(np.multiply.outer, counts)[..., None]


def _pooled(x: Value, *geometry: Any) -> tuple[Computed, Window, Any, Shape]:
    """Return an image, its window, the cells that each place covers, and the padding after it."""
    image = _last(x)
    window, afters = _sliding(image.shape[1:-1], *geometry)
    bounded((image.shape[0], *window.output, image.shape[-1]))
    counts = _counts(window, [0] * len(afters), window.extent)
    if not counts.all():
        raise ValueError("a window holds only padding")
    return image, window, counts, afters


def _max_pool(
    x: Value,
    *,
    kernel_shape: Sizes,
    auto_pad: str,
    outputs: int,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> list[Value]:
    image, window, *_ = _pooled(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = _first(pooling.max_pool(image, window=window))
    if outputs == 1:
        return [y]
    (batch, channels), cells = shape_of(x)[:2], math.prod(window.extent)
    order: Any = "F" if storage_order else "C"
    places = np.arange(cells, dtype=FLOAT64).reshape(window.extent, order=order)
    places = np.add.outer(np.arange(batch * channels).reshape(batch, channels) * cells, places)
    winners = pooling.max_pool_select(layout.cast(image, FLOAT64), _last(places), window=window)
    return [y, layout.cast(_first(winners), INT64)]


def _average_pool(
    x: Value,
    *,
    kernel_shape: Sizes,
    auto_pad: str,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Value:
    geometry = kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    image, window, counts, afters = _pooled(x, *geometry)
    y = pooling.avg_pool(image, window=window)
    if count_include_pad and max(window.dilation) > 1 and ceil_mode:
        floored, _ = _sliding(window.extent, *geometry[:-1])
        if floored != window:
            raise NotImplementedError(
                "import_graph: AveragePool with dilations, ceil_mode and count_include_pad has a "
                "last window whose size the standard's cases and ONNX Runtime count differently"
            )
    if count_include_pad and any(window.before + afters):
        ends = np.add(window.extent, afters).tolist()
        padded = _counts(window, [-n for n in window.before], ends)
        y = ew.mul(y, (counts / padded).astype(dtype_of(y)))
    return _first(y)


def _lp_pool(
    x: Value,
    *,
    kernel_shape: Sizes,
    auto_pad: str,
    p: int,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    ceil_mode: int = 0,
) -> Value:
    image, window, counts, _ = _pooled(
        x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    means = pooling.avg_pool(ew.power(ew.abs(image), p), window=window)
    return _first(ew.power(ew.mul(means, counts.astype(dtype_of(means))), 1 / p))


def _over_image(reduce: Callable[..., Value], x: Value) -> Value:
    return reduce(x, list(range(2, len(shape_of(x)))), True)


def _max_unpool(
    x: Value,
    indices: Value,
    output_shape: Any = None,
    *,
    kernel_shape: Sizes,
    strides: Sizes = None,
    pads: Sizes = None,
) -> Value:
    batch, channels, *coarse = shape_of(x)
    size, stride, _ = _steps(len(coarse), kernel_shape, strides, None)
    axes = zip(coarse, size, stride, _pairs(pads, len(coarse)), strict=True)
    fine = ((n - 1) * step + taps - sum(pair) for n, taps, step, pair in axes)
    shape = bounded(listed(output_shape) or (batch, channels, *fine))
    zeros = layout.full((math.prod(shape),), 0, dtype_of(x))
    indices, x = (layout.ravel(y) for y in (indices, x))
    indices = indexing.check_index(layout.cast(indices, INT64), math.prod(shape))
    return layout.reshape(indexing.scatter(zeros, indices, x, 1), shape)


def _columns_to_image(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
) -> Value:
    """Add each block to its place: a transposed convolution with a filter for each tap."""
    window, _ = _sliding(
        bounded(listed(image_shape)), listed(block_shape), strides, dilations, pads
    )
    (batch, depth, _), taps = shape_of(x), math.prod(window.size)
    shape = bounded((batch, depth // taps, *window.extent))
    blocks = _last(layout.reshape(x, (batch * shape[1], taps, *window.output)))
    kernel = np.eye(*bounded([taps, taps]), dtype=dtype_of(x)).reshape(*window.size, 1, taps)
    return layout.reshape(conv_input(kernel, blocks, window=window, groups=1, exact=True), shape)


WINDOWS: dict[str, Translation] = {
    "AveragePool": _average_pool,
    "Col2Im": _columns_to_image,
    "Conv": convolve,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": lambda x: _over_image(reductions.mean, x),
    "GlobalLpPool": lambda x, *, p: ew.power(
        _over_image(reductions.sum.over, ew.power(ew.abs(x), p)), 1 / p
    ),
    "GlobalMaxPool": lambda x: _over_image(reductions.max.over, x),
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
}
