"""Linear upsampling by a whole factor, with no table whose length depends on the image's."""

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.resampling import linear_taps
from owl._tracing.values import Computed
from owl.backends._protocol import Kernel, Shape
from owl.onnx._emit.layout import resized
from owl.onnx._emit.nodes import Operand, Tensor


def _resample(x: Operand, *taps: Operand, sizes: Shape, transposed: bool) -> Computed:
    """Leave any other taps to the decomposition."""
    if transposed or any(isinstance(table, Tensor) for table in taps):
        return NotImplemented
    for axis, cells, weights in zip((1, 2), taps[::2], taps[1::2], strict=True):
        size, count = x.shape[axis], cells.shape[1]
        if size == cells.size == 1 and weights.item() == 1:
            continue
        if not size or count % size or count == size:
            return NotImplemented
        usual = linear_taps(size, _places(count, count // size))
        if not all(map(np.array_equal, (cells, weights), (usual[0], usual[1].astype(x.dtype)))):
            return NotImplemented
        x = _enlarged(x, axis, count // size)
    return x


def _places(count: int, factor: int) -> Operand:
    return (np.arange(count) + 0.5) / factor - 0.5


def _enlarged(x: Operand, axis: int, factor: int) -> Computed:
    """Blend each cell with the one before it, and then with the one after it."""
    size, half = x.shape[axis], factor // 2
    cells = layout.reshape(x, resized(x.shape, axis, size, 1))
    first, last = (layout.slice_along(cells, axis, slice(i, i + 1, 1)) for i in (0, size - 1))
    edged = layout.concatenate([first, cells, last], axis)
    gaps = np.abs(_places(factor, factor)).reshape(factor, *[1] * (len(x.shape) - axis - 1))

    def blended(start: int, gaps: Operand) -> Computed:
        others = layout.slice_along(edged, axis, slice(start, start + size, 1))
        terms = ew.mul(cells, (1 - gaps).astype(x.dtype)), ew.mul(others, gaps.astype(x.dtype))
        return ew.add(*terms)

    phases = [blended(0, gaps[:half]), *[cells] * (factor % 2), blended(2, gaps[-half:])]
    y = layout.concatenate(phases, axis + 1)
    return layout.reshape(y, resized(x.shape, axis, size * factor))


KERNELS: dict[str, Kernel] = {"resample": _resample}
