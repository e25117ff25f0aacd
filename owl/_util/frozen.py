"""Arrays that nobody can change, and that `compile` therefore needn't compare at each call."""

from typing import Any

import numpy as np


class _Memory(bytes):
    """NumPy never makes an array writeable whose memory is a bytes object."""


def frozen(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Copy an array for good."""
    return np.ndarray(array.shape, array.dtype, _Memory(array.ravel().data))


def is_frozen(value: Any) -> bool:
    """Tell whether a value is such a copy."""
    return issubclass(type(value), np.ndarray) and type(value.base) is _Memory
