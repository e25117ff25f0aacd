"""The default backend: NumPy's arrays, owl's compiled kernels.

The kernels serve float32 and float64. NumPy computes on integers, booleans and complex
numbers, makes views, and reaches LAPACK.
"""

from functools import partial
from typing import Any

import numpy as np

from owl.backends._array_api import STANDARD_NAMES, ArrayApi
from owl.backends._native import (
    adjugate,
    attention,
    bands,
    draws,
    elementwise,
    equations,
    layout,
    library,
    matrix_functions,
    products,
    sequences,
    sparse,
    systems,
    windows,
)
from owl.backends._native.emitter import Emitter
from owl.backends._protocol import DType, Kernel

_numpy = ArrayApi(np)

# These take an emitter first, so that a compiled graph can use them too.
PLANNED_KERNELS = products.KERNELS | windows.KERNELS | systems.TRIANGULAR_KERNELS | draws.KERNELS
PLANNED_KERNELS |= attention.KERNELS | bands.KERNELS | sparse.PRODUCTS


def _library_kernel(name: str) -> Kernel | None:
    if library.is_borrowed(name):
        return partial(library.call_borrowed, name)
    return _numpy.kernel(name)


def _or_numpy(name: str, kernel: Kernel) -> Kernel:
    """Hand the operands that a kernel declines to NumPy."""
    fallback = (elementwise.COMPLEX_KERNELS | library.KERNELS).get(name) or _library_kernel(name)
    if fallback is None:
        return kernel

    def either(*operands: Any, **settings: Any) -> Any:
        result = kernel(*operands, **settings)
        return fallback(*operands, **settings) if result is NotImplemented else result

    return either


def ufunc_of(name: str) -> tuple[Any, int]:
    """Find the library's function that is all of an elementwise kernel, if any, and its output."""
    if library.is_borrowed(name) and name not in library.KERNELS:
        return library.borrowed_function(name)
    return getattr(np, STANDARD_NAMES.get(name, ""), None), 0


class Native:
    """The type of `native`."""

    def __init__(self) -> None:
        float_kernels: dict[str, Kernel] = {
            **elementwise.KERNELS,
            **{name: partial(kernel, Emitter()) for name, kernel in PLANNED_KERNELS.items()},
        }
        self._kernels = layout.KERNELS | library.KERNELS | sequences.KERNELS | sparse.KERNELS
        self._kernels |= adjugate.KERNELS | equations.KERNELS | matrix_functions.KERNELS
        self._kernels |= {name: _or_numpy(name, kernel) for name, kernel in float_kernels.items()}

    def __repr__(self) -> str:
        return "native"

    def __reduce__(self) -> str:
        return "native"

    def asarray(self, value: Any, dtype: DType, /) -> Any:
        """Convert to an aligned NumPy array in this machine's byte order."""
        if type(value) is np.ndarray and value.dtype == dtype and value.flags.aligned:
            return value
        if isinstance(value, np.generic) and value.dtype == dtype:
            return np.asarray(value)
        if type(value) in (float, int) and dtype.char == "d":
            return np.array(value, dtype)
        with np.errstate(over="ignore"):
            return np.array(value, dtype)

    def owns(self, value: Any, /) -> bool:
        """Tell whether `value` is a NumPy array or scalar."""
        return isinstance(value, np.ndarray | np.generic)

    def kernel(self, name: str, /) -> Kernel | None:
        """Look up the compiled kernel for a primitive, or else NumPy's."""
        return self._kernels.get(name) or _library_kernel(name)


native = Native()
