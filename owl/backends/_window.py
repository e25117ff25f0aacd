"""The geometry that convolution and pooling share."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from owl.backends._protocol import Index, Shape


class Window(NamedTuple):
    """How a window slides over an image. Each field has one entry per spatial axis.

    Along an axis, output ``o`` reads the cells ``o * stride + tap * dilation - before`` for
    ``tap`` in ``range(size)``. Cells outside ``range(extent)`` are padding.
    """

    extent: Shape
    """The size of the image that the window slides over."""
    output: Shape
    """The number of places that the window takes."""
    size: Shape
    """The number of taps."""
    stride: Shape
    """The cells from one place to the next."""
    dilation: Shape
    """The cells from one tap to the next."""
    before: Shape
    """The padding in front of the image."""

    def taps(self) -> Iterator[tuple[Shape, Index, Index]]:
        """List, in row-major order, the taps that ever fall inside the image.

        Yields
        ------
        tap : tuple of int
            The tap's position in the window.
        cells, outputs : tuple of slice
            The cells that it reads and the outputs that they go to, as indices into arrays
            laid out as ``[batch, *spatial, channels]``.
        """
        whole = slice(None)
        for along_each_axis in itertools.product(*map(_taps_along_axis, *self)):
            tap, cells, outputs = zip(*along_each_axis, strict=True)
            yield tap, (whole, *cells, whole), (whole, *outputs, whole)


def check_shapes(window: Window, **shapes: Shape) -> None:
    """Check the spatial axes of arrays, each given under the field that it must match."""
    if len(set(map(len, window))) != 1 or min(window.size + window.stride + window.dilation) < 1:
        raise ValueError(f"{window} is not a possible window")
    for field, shape in shapes.items():
        if (shape[:-2] if field == "size" else shape[1:-1]) != getattr(window, field):
            raise ValueError(f"shape {shape} doesn't match the {field} of {window}")


def _taps_along_axis(
    extent: int, output: int, size: int, stride: int, dilation: int, before: int
) -> Iterator[tuple[int, slice, slice]]:
    earliest = max(0, (before - (output - 1) * stride) // dilation)
    for tap in range(earliest, min(size, (before + extent) // dilation + 1)):
        offset = tap * dilation - before
        first = max(0, -(offset // stride))
        last = min(output - 1, (extent - 1 - offset) // stride)
        if first <= last:
            cells = slice(first * stride + offset, last * stride + offset + 1, stride)
            yield tap, cells, slice(first, last + 1)
