"""Read and change dtypes. A traced scalar has no attribute for that, as an array has."""

from typing import Any

from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._primitives import layout
from owl._tracing import values
from owl.backends._protocol import DType


def dtype_of(x: Any) -> DType:
    """Return the dtype of a number or an array, traced or not."""
    return values.dtype_of(as_value(x))


def cast(x: Any, dtype: DType) -> Any:
    """Convert a number or an array, traced or not."""
    return wrap(layout.cast(as_value(x), dtype))
