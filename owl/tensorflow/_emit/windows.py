"""Convolution and pooling as TensorFlow's operations.

A kernel declines what TensorFlow's would fail on when it runs, such as dilation and groups. The
primitive is then decomposed into slices and matrix products.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from owl._interchange.compositions import max_pooled, overhangs, ranks
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.indexing import take_slice
from owl._tracing.values import Computed, Shaped, Value
from owl.backends._protocol import Kernel, Shape
from owl.backends._window import Window
from owl.maths._geometry import sliding
from owl.tensorflow._emit.building import op

_LONGEST_SPAN = 2**15  # beyond it, TensorFlow's 32-bit arithmetic is in doubt


def _pads(window: Window) -> list[tuple[int, int]]:
    """Find the cells that the window reads before and after the image, along each axis."""
    return [(a, max(b, 0)) for a, b in zip(window.before, overhangs(window), strict=True)]


def _named_padding(window: Window) -> str | None:
    fits = all(size <= extent for size, extent in zip(window.size, window.extent, strict=True))
    for padding in ("VALID", "SAME") if fits else ("SAME",):
        if sliding(window.extent, window.size, window.stride, window.dilation, padding) == window:
            return padding
    return None


def _in_two_or_three_dimensions(kernel: Kernel, *kernel_positions: int) -> Kernel:
    """Decline unusual windows, and give a line a height of 1. Position -1 is the result's.

    TensorFlow's CPU kernels add up the plain products, so `exact` asks nothing more of them.
    """

    def general(
        *operands: Shaped, window: Window, groups: int = 1, exact: bool = False
    ) -> Computed:
        is_usual = groups == max(window.dilation) == 1 and len(window.size) <= 3
        if not is_usual or max(window.size + window.stride + window.before) > _LONGEST_SPAN:
            return NotImplemented
        if any(0 in x.shape for x in operands):
            return NotImplemented
        if len(window.size) > 1:
            return kernel(*operands, window)
        axes = [int(position not in kernel_positions) for position in (*range(len(operands)), -1)]
        planes = [
            layout.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
            for x, axis in zip(operands, axes, strict=False)
        ]
        flat = Window(*((1, *field) for field in window))._replace(before=(0, *window.before))
        y = kernel(*planes, flat)
        return y if y is NotImplemented else layout.reshape(y, layout.without(y.shape, axes[-1]))

    return general


def _convolution(
    op_names: tuple[str, str], inputs: Callable[..., tuple[Any, ...]], window: Window
) -> Computed:
    """Call the 2-D or the 3-D operation. `inputs` takes the padding that it must supply itself."""
    named, pads = _named_padding(window), _pads(window)
    if not named:
        padded = tuple(n + sum(pair) for n, pair in zip(window.extent, pads, strict=True))
        over_padded = sliding(padded, window.size, window.stride, window.dilation, "valid")
        if over_padded.output != window.output:
            return NotImplemented
    return op(
        op_names[len(pads) - 2],
        *inputs([(0, 0)] * len(pads) if named else pads),
        strides=(1, *window.stride, 1),
        padding=named or "VALID",
    )


def _padded(x: Value, pads: list[tuple[int, int]]) -> Value:
    return op("Pad", x, ((0, 0), *pads, (0, 0))) if any(map(any, pads)) else x


def _conv(x: Value, kernel: Value, window: Window) -> Value:
    return _convolution(("Conv2D", "Conv3D"), lambda pads: (_padded(x, pads), kernel), window)


def _conv_kernel(x: Shaped, dy: Shaped, window: Window) -> Value:
    shape = (*window.size, x.shape[-1], dy.shape[-1])
    op_names = "Conv2DBackpropFilter", "Conv3DBackpropFilterV2"
    return _convolution(op_names, lambda pads: (_padded(x, pads), shape, dy), window)


def _conv_input(kernel: Shaped, dy: Shaped, window: Window) -> Value:
    def inputs(pads: list[tuple[int, int]]) -> tuple[Any, ...]:
        extent = (n + sum(pair) for n, pair in zip(window.extent, pads, strict=True))
        return (dy.shape[0], *extent, kernel.shape[-2]), kernel, dy

    dx = _convolution(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), inputs, window)
    if dx is NotImplemented or _named_padding(window):
        return dx
    inside = (slice(i, i + n, 1) for i, n in zip(window.before, window.extent, strict=True))
    return take_slice(dx, index=(layout.WHOLE, *inside, layout.WHOLE))


def _pool(kind: str, suffix: str, window: Window, *inputs: Value | Shape) -> Value:
    return op(
        f"{kind}Pool{'3D' * (len(window.size) == 3)}{suffix}",
        *inputs,
        ksize=(1, *window.size, 1),
        strides=(1, *window.stride, 1),
        padding=_named_padding(window),
    )


def _pooling(kernel: Kernel) -> Kernel:
    return _in_two_or_three_dimensions(
        lambda *arguments: kernel(*arguments) if _named_padding(arguments[-1]) else NotImplemented
    )


def _avg_pool_spread(dy: Shaped, window: Window) -> Value:
    return _pool("Avg", "Grad", window, (dy.shape[0], *window.extent, dy.shape[-1]), dy)


def _max_pool(x: Shaped, window: Window) -> Value:
    return max_pooled(partial(_pool, "Max", "", window), x)


def _max_pool_spread(x: Shaped, dy: Value, window: Window) -> Computed:
    """Spread by x where a window's maximum is a number, and otherwise by where the NaNs are."""
    if len(window.size) == 3:  # MaxPool3DGrad gives all of dy to each of several tied maxima
        return NotImplemented
    kinds = ranks(x)
    winner = _pool("Max", "", window, kinds)
    is_number = ew.equal(winner, 1)
    usual = _pool("Max", "Grad", window, x, _pool("Max", "", window, x), ew.where(is_number, dy, 0))
    return ew.add(usual, _pool("Max", "Grad", window, kinds, winner, ew.where(is_number, 0, dy)))


KERNELS: dict[str, Kernel] = {
    "avg_pool": _pooling(lambda x, window: _pool("Avg", "", window, x)),
    "avg_pool_spread": _pooling(_avg_pool_spread),
    "conv": _in_two_or_three_dimensions(_conv, 1),
    "conv_input": _in_two_or_three_dimensions(_conv_input, 0),
    "conv_kernel": _in_two_or_three_dimensions(_conv_kernel, -1),
    "max_pool": _pooling(_max_pool),
    "max_pool_spread": _pooling(_max_pool_spread),
}
