"""Turn the arguments of a convolution or a pooling into a `Window`, or refuse them."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from owl.backends._protocol import Shape
from owl.backends._window import Window

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | Sequence[Sequence[int]]

_LONGEST_SPAN = 2**60


def per_axis(name: str, sizes: Any, rank: int) -> Shape:
    """Read a positive int, or one for each spatial axis."""
    try:
        is_list = type(sizes) is not int and (type(sizes) is tuple or np.ndim(sizes))
        listed = tuple(map(operator.index, sizes)) if is_list else (operator.index(sizes),) * rank
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {sizes!r}, but must be an int or {rank} of them") from None
    if len(listed) != rank or min(listed) < 1:
        raise ValueError(f"{name} is {sizes!r}, but must be a positive int or {rank} of them")
    return listed


def axis_names(rank: int) -> str:
    """Name the spatial axes."""
    return ", ".join(("depth", "height", "width")[-rank:])


def spatial_shape(name: str, shape: Shape, rank: int) -> Shape:
    """Check an image's rank, and return its spatial axes."""
    if len(shape) != rank + 2:
        raise ValueError(
            f"{name} has shape {shape}, but must be [batch, {axis_names(rank)}, channels]"
        )
    return shape[1:-1]


def sliding(extent: Shape, size: Shape, stride: Shape, dilation: Shape, padding: Padding) -> Window:
    """Describe a window that slides over an image of this extent."""
    if isinstance(padding, str) and padding.lower() == "causal" and len(size) == 1:
        padding = [((size[0] - 1) * dilation[0], 0)]
    return _sliding(extent, size, stride, dilation, tuple(_pads(padding, len(size))))


@lru_cache
def _sliding(
    extent: Shape, size: Shape, stride: Shape, dilation: Shape, padding: tuple[Any, ...]
) -> Window:
    outputs, befores = [], []
    for n, taps, step, gap, pads in zip(extent, size, stride, dilation, padding, strict=True):
        span = (taps - 1) * gap + 1
        if pads == "same":
            output = -(-n // step)
            before = max((output - 1) * step + span - n, 0) // 2
        else:
            before, after = (0, 0) if pads == "valid" else pads
            if span > before + n + after:
                raise ValueError(
                    f"the window spans {span} cells, but the padded input has only "
                    f"{before + n + after}; use a smaller window or more padding"
                )
            output = (before + n + after - span) // step + 1
        outputs.append(output)
        befores.append(before)
    return _bounded(Window(extent, tuple(outputs), size, stride, dilation, tuple(befores)))


def transposed(extent: Shape, size: Shape, stride: Shape, padding: Padding) -> Window:
    """Describe the convolution whose *output* has this extent, for use in reverse."""
    wides, befores = [], []
    for n, taps, step, pads in zip(extent, size, stride, _pads(padding, len(size)), strict=True):
        overlap = max(taps - step, 0)
        if pads == "same":
            wide, before = n * step, overlap // 2
        elif pads == "valid":
            wide, before = n * step + overlap, 0
        else:
            wide, before = (n - 1) * step + taps - sum(pads), pads[0]
            if wide < 0:
                raise ValueError(f"padding {pads} crops more than the {wide + sum(pads)} cells")
        wides.append(wide)
        befores.append(before)
    return _bounded(Window(tuple(wides), extent, size, stride, (1,) * len(size), tuple(befores)))


def _pads(padding: Any, rank: int) -> list[Any]:
    """Return "same", "valid" or a pair for each axis."""
    if isinstance(padding, str) and padding.lower() in ("same", "valid"):
        return [padding.lower()] * rank
    if isinstance(padding, str) and padding.lower() == "causal":
        raise ValueError("causal padding is for signals, and not for transposed convolutions")
    try:
        pairs = [padding] if rank == 1 and np.ndim(padding) == 1 else padding
        pads = [(operator.index(before), operator.index(after)) for before, after in pairs]
    except (TypeError, ValueError):
        pads = []
    if len(pads) != rank or min(map(min, pads)) < 0:
        raise ValueError(
            f"padding is {padding!r}, but must be 'same', 'valid', or a pair (before, after) of "
            f"non-negative ints for each of the {rank} spatial axes"
        )
    return pads


def _bounded(window: Window) -> Window:
    for extent, output, size, stride, dilation, before in zip(*window, strict=True):
        if extent + (output + 1) * stride + size * dilation + before > _LONGEST_SPAN:
            raise ValueError("the window, stride, rate or padding is too large to count cells in")
    return window
