"""The backend whose arrays are the tensors of an ONNX graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._ir.vertex import frozen
from owl._primitives import elementwise as ew
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import FLOAT32, FLOAT64, INT64, Settings, Value, dtype_of, spec_of
from owl.backends._native import native
from owl.backends._protocol import DType, Kernel
from owl.backends._selection import using
from owl.onnx._emit import (
    arithmetic,
    complexes,
    functions,
    layout,
    loops,
    matrices,
    reductions,
    special,
    upsampling,
    windows,
)
from owl.onnx._emit.nodes import Operand, Tensor, cast, current_scope, once
from owl.onnx._emit.pairs import Complex

_MODULES = arithmetic, functions, layout, matrices, reductions, special, upsampling, windows
_KERNELS: dict[str, Kernel] = {
    name: kernel for module in _MODULES for name, kernel in module.KERNELS.items()
}
# ONNX Runtime's kernels for other types are patchy, so those are computed in a wider one.
_USUAL_TYPES = frozenset({FLOAT32, FLOAT64, INT64, np.dtype(np.int32)})
_FOR_ANY_TYPE = frozenset(
    """broadcast_to cast check concatenate copy equal flip gather logical_and logical_not logical_or
    logical_xor not_equal reshape slice transpose update_slice""".split()
)
# int64 has the bits of any uint64, on which these do the same. And the next ones only compare.
_MODULAR = frozenset(
    """add assemble ceil cumprod cumsum floor matmul mul neg numpy_bitwise_and numpy_bitwise_or
    numpy_bitwise_xor numpy_invert round scatter scatter_add sub sum where""".split()
)
_ORDERED = frozenset(
    "argmax argmin argsort less less_equal max maximum min minimum searchsorted".split()
)
# Where sizes are free, these must take their part of a weight when the model runs.
_PICKING = frozenset({"gather", "slice"})


class _Backend:
    """Adds nodes to the current scope. What depends on no input, it computes at once."""

    def __repr__(self) -> str:
        return "ONNX"

    def asarray(self, value: Any, dtype: DType, /) -> Operand:
        """Convert a tensor or a constant."""
        if not self.owns(value):
            return np.asarray(native.asarray(value, dtype))
        if 0 in value.shape:
            return np.empty(value.shape, dtype)
        return complexes.converted(value, dtype) if dtype.kind == "c" else cast(value, dtype)

    def owns(self, value: Any, /) -> bool:
        """Tell whether a value depends on the model's inputs."""
        return isinstance(value, Tensor | Complex)

    def kernel(self, name: str, /) -> Kernel:
        """Look up the function that adds a primitive's nodes."""
        return partial(self._build, name)

    _owl_lazy_key = Tensor._owl_lazy_key

    def _owl_loop(self, operands: Sequence[Value], settings: Settings) -> list[Operand]:
        """Add a scan or a while loop, which Python could only unroll."""
        values = [self.asarray(x, dtype_of(x)) for x in operands]
        loop = loops.scan if "length" in settings else loops.while_loop
        return list(once(frozen(settings), values, partial(loop, values, settings)))

    def _build(self, name: str, /, *operands: Operand, **settings: Any) -> Any:
        primitive = PRIMITIVES[name]
        must_wait = name in _PICKING and current_scope().has_free_sizes
        if not must_wait and not any(map(self.owns, operands)):
            with using(native, FLOAT64):
                return np.asarray(primitive(*operands, **settings))
        result = primitive.infer(*map(spec_of, operands), **settings)
        if 0 in result.shape:
            return np.empty(result.shape, result.dtype)
        if any(x.dtype.kind == "c" for x in (*operands, result)):
            if (y := complexes.computed(primitive, operands, settings)) is not NotImplemented:
                return y
            if name not in matrices.KERNELS:
                return NotImplemented
        if name not in _KERNELS:
            return NotImplemented
        active = [i for i in range(len(operands)) if i not in primitive.passive]
        dtype = operands[active[0]].dtype
        is_choice_of_flags = name == "where" and dtype.kind == "b"
        if (
            dtype in _USUAL_TYPES
            or dtype.kind == "c"
            or name in _FOR_ANY_TYPE
            or is_choice_of_flags
        ):
            return _KERNELS[name](*operands, **settings)
        is_offset = dtype == np.uint64 and name not in _MODULAR
        if is_offset and name not in _ORDERED:
            return NotImplemented
        wide = list(operands)
        for i in active:
            wide[i] = cast(wide[i], INT64)
            wide[i] = ew.add(wide[i], -(2**63)) if is_offset else wide[i]
        y = primitive(*wide, **settings)
        return cast(ew.add(y, -(2**63)) if is_offset and result.dtype == dtype else y, result.dtype)


# Rules may put the native backend in force while they hold tensors.
backend = Tensor._owl_backend = Complex._owl_backend = _Backend()
