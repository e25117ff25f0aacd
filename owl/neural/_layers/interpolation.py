"""Linear upsampling, as a depthwise transposed convolution whose kernel is a tent."""

import functools
import math
from typing import Any

import numpy as np

from owl import maths
from owl.backends._protocol import Shape
from owl.neural._layers.packing import enlarge

_LARGEST_FACTOR = 1024  # so that a file can't ask for a huge kernel
_MOST_PHASES = 16  # of a convolution along all the axes at once, as each is a job
_FEWEST_CHANNELS = 8  # that fill its vectors
_TRANSPOSED = {1: maths.transpose_conv1d, 2: maths.transpose_conv2d, 3: maths.transpose_conv3d}


def interpolated(x: Any, factors: Shape) -> Any:
    """Interpolate between the centres of the cells. Beyond the outermost, their values hold."""
    if len(factors) not in _TRANSPOSED:
        raise ValueError(f"x has shape {x.shape}, but linear upsampling takes 1 to 3 spatial axes")
    if max(factors) > _LARGEST_FACTOR:
        raise ValueError(
            f"factor is {factors}, but can be at most {_LARGEST_FACTOR} to interpolate"
        )
    for axis, factor in enumerate(factors, 1):
        if factor > 1:
            front = (slice(None),) * axis
            x = maths.concatenate([x[*front, :1], x, x[*front, -1:]], axis)
    if math.prod(factors) <= _MOST_PHASES and x.shape[-1] >= _FEWEST_CHANNELS:
        return _spread(x, factors)
    # One axis at a time, with all the later ones as its channels.
    for axis, factor in reversed(list(enumerate(factors, 1))):
        front, back = x.shape[:axis], x.shape[axis + 1 :]
        if factor > 1:
            y = _spread(x.reshape(math.prod(front), x.shape[axis], math.prod(back)), (factor,))
            x = y.reshape(*front, y.shape[1], *back)
    return x


def interpolated_sequences(x: Any, mask: Any, factors: Shape) -> tuple[Any, Any]:
    """Interpolate each padded sequence as it would be alone, and map the mask."""
    # The last channel finds the weight that a result gives to the sequence's own steps.
    weighed = maths.concatenate([x, np.ones_like(x[..., :1])], -1)
    y, mask = enlarge(lambda packed: interpolated(packed, factors), weighed, mask, factors[0])
    return y[..., :-1] / maths.where(y[..., -1:] > 0, y[..., -1:], 1), mask


def _spread(x: Any, factors: Shape) -> Any:
    """Give each cell of x, whose edges have been repeated, to the results that it is near."""
    tents = list(map(_tent, factors))
    tent = functools.reduce(np.multiply.outer, tents).astype(x.dtype)
    kernel = np.broadcast_to(tent[..., None, None], (*tent.shape, 1, x.shape[-1]))
    crops = [((len(t) + f) // 2 * (f > 1),) * 2 for t, f in zip(tents, factors, strict=True)]
    return _TRANSPOSED[len(factors)](x, kernel, factors, padding=crops, groups=x.shape[-1])


def _tent(factor: int) -> Any:
    taps = 2 * factor - factor % 2
    return 1 - np.abs(np.arange(taps) - (taps - 1) / 2) / factor
