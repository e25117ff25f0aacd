"""Complex values as pairs of real ones, since ONNX's operators take no complex numbers."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from owl._tracing.values import Shaped, Spec
from owl.backends._protocol import BackendArray, DType
from owl.onnx._emit.nodes import Operand, Tensor


class Complex(BackendArray):
    """Two parts of one shape and type."""

    __slots__ = ("dtype", "imag", "real", "shape")

    shape: Any
    dtype: DType
    _owl_backend: ClassVar[Any]

    def __init__(self, real: Operand, imag: Operand) -> None:
        self.real, self.imag = real, imag
        self.shape, self.dtype = real.shape, np.result_type(real.dtype, np.complex64)

    __array__ = Tensor.__array__
    _owl_lazy_key = Tensor._owl_lazy_key


def parts(values: Iterable[Operand]) -> list[Operand]:
    """List some values, with its two parts in the place of each complex one."""
    return [part for x in values for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]


def joined(values: Iterable[Operand], likes: Iterable[Shaped | Spec]) -> list[Operand]:
    """Undo `parts`."""
    rest = iter(values)
    return [Complex(next(rest), next(rest)) if x.dtype.kind == "c" else next(rest) for x in likes]
