"""Slide a window along padded sequences, with the result that each would have alone.

Where a window falls depends on where a sequence starts, and with "same" padding on its length. So
each sequence's own steps are first packed together, in the place where the windows expect them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from owl import maths
from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._primitives.indexing import gather, scatter_add
from owl.backends._protocol import Shape
from owl.maths._geometry import Padding, sliding, spatial_shape
from owl.neural._layers.masks import all_steps, blanked, places


def slide(
    function: Callable[[Any, Padding, Any], Any],
    x: Any,
    mask: Any,
    size: Shape,
    stride: Shape,
    dilation: Shape,
    padding: Padding,
) -> tuple[Any, Any]:
    """Convolve or pool, and map the mask. The function takes data, their padding and their mask."""
    window = sliding(spatial_shape("x", x.shape, len(size)), size, stride, dilation, padding)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(size, dilation, strict=True)]
    pads = [
        (before, max((output - 1) * step + span - before - extent, 0))
        for (extent, output, _, step, _, before), span in zip(
            zip(*window, strict=True), spans, strict=True
        )
    ]
    steps, step, span, lengths = x.shape[1], stride[0], spans[0], _lengths(mask)
    if isinstance(padding, str) and padding.lower() == "same":
        outputs = (lengths + (step - 1)) // step
        starts = np.maximum((outputs - 1) * step + span - lengths, 0) // 2
    else:
        starts = pads[0][0]
        is_named = isinstance(padding, str)  # "valid" and "causal" add nothing at the end
        after = 0 if is_named else int(np.reshape(padding, (-1, 2))[0, 1])
        outputs = (lengths + (starts + after - span + step)) // step
    room = steps + sum(pads[0])
    packed = _packed(x, mask, starts, room)
    y = function(packed, [(0, 0), *pads[1:]], _stretch(starts, lengths, room))
    if step == 1 and y.shape[1] == steps:
        return _unpacked(y, mask), mask
    return _cut(y, np.where(lengths > 0, outputs, 0))


def enlarge(function: Callable[[Any], Any], x: Any, mask: Any, stride: int) -> tuple[Any, Any]:
    """Apply a transposed convolution, and map the mask."""
    steps, lengths = x.shape[1], _lengths(mask)
    y = function(_packed(x, mask, 0, steps))
    if stride == 1 and y.shape[1] == steps:
        return _unpacked(y, mask), mask
    return _cut(y, np.where(lengths > 0, y.shape[1] - (steps - lengths) * stride, 0))


def _lengths(mask: Any) -> Any:
    return np.sum(mask, axis=1, keepdims=True)


def _rows(mask: Any, starts: Any, room: int) -> Any:
    """Find each step's row in a packed batch, whose first two axes are counted as one."""
    firsts = np.cumsum(all_steps(mask, 1), axis=0) - 1
    return as_value(np.where(mask, places(mask) + starts, 0) + firsts * room)


def _packed(x: Any, mask: Any, starts: Any, room: int) -> Any:
    """Put each sequence's own steps next to each other, among zeros."""
    rows = scatter_add(as_value(blanked(x, mask)), _rows(mask, starts, room), size=len(x) * room)
    return wrap(rows).reshape(len(x), room, *x.shape[2:])


def _unpacked(y: Any, mask: Any) -> Any:
    rows = as_value(maths.reshape(y, (mask.size, *y.shape[2:])))
    return blanked(wrap(gather(rows, _rows(mask, 0, y.shape[1]))), mask)


def _cut(y: Any, lengths: Any) -> tuple[Any, Any]:
    mask = _stretch(0, lengths, y.shape[1])
    return blanked(y, mask), mask


def _stretch(starts: Any, lengths: Any, steps: int) -> Any:
    """Make the mask of sequences whose steps are adjacent."""
    numbers = np.cumsum(all_steps(lengths, steps), axis=1)
    return (numbers > starts) & (numbers <= starts + lengths)
