"""Linear upsampling, of images and of padded sequences."""

import functools
from typing import Any

import numpy as np

from owl import maths
from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._primitives.resampling import Taps, linear_taps, resampled
from owl.backends._protocol import Shape
from owl.neural._layers.packing import enlarge

_LONGEST_AXIS = 1 << 26  # so that a file can't ask for huge tables


def interpolated(x: Any, factors: Shape) -> Any:
    """Interpolate between the centres of the cells. Beyond the outermost, their values hold."""
    axes = {axis: _taps(x.shape[axis], n) for axis, n in enumerate(factors, 1) if n > 1}
    return wrap(resampled(as_value(x), axes))


@functools.lru_cache(16)
def _taps(size: int, factor: int) -> Taps:
    if size * factor > _LONGEST_AXIS:
        raise ValueError(f"an axis can be interpolated to 2**26 cells, but not to {size * factor}")
    return linear_taps(size, (np.arange(size * factor) + 0.5) / factor - 0.5)


def interpolated_sequences(x: Any, mask: Any, factors: Shape) -> tuple[Any, Any]:
    """Interpolate each padded sequence as it would be alone, and map the mask."""
    # The last channel finds the weight that a result gives to the sequence's own steps.
    weighed = maths.concatenate([x, np.ones_like(x[..., :1])], -1)
    y, mask = enlarge(lambda packed: interpolated(packed, factors), weighed, mask, factors[0])
    return y[..., :-1] / maths.where(y[..., -1:] > 0, y[..., -1:], 1), mask
