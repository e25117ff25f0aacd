"""Kernels of random numbers. Each takes an emitter, so that a compiled graph can use it too."""

from functools import partial

from owl._core.array.draws import Draw
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._protocol import DType, Kernel, Shape


def _draw(is_normal: bool, emitter: Emitter, key: Array, *, shape: Shape, dtype: DType) -> Array:
    out = emitter.empty(shape, dtype)
    emitter.run(Draw(key, out, is_normal))
    return out


KERNELS: dict[str, Kernel] = {
    "standard_normal": partial(_draw, True),
    "unit_uniform": partial(_draw, False),
}
