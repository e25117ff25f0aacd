"""Check labels and tokens."""

from typing import Any

import numpy as np

from owl._handle.handle import Traced
from owl._handle.operands import as_value
from owl._primitives.random import is_lazy
from owl.algodiff import custom_op, stop_gradient


def as_indices(values: Any, count: int, complaint: str) -> Any:
    """Convert whole numbers in ``range(count)`` to int64. Traced ones are checked when known.

    The complaint about any other number has a ``{}`` for it.
    """

    def checked(numbers: Any) -> Any:
        numbers = np.asarray(numbers)
        valid = (numbers >= 0) & (numbers < count)
        if numbers.dtype.kind == "f":
            valid &= numbers == np.floor(numbers)
        if not valid.all() and not is_made_up:
            raise ValueError(complaint.format(numbers[~valid][0]))
        return numbers.astype(np.int64, copy=False)

    # To add its node to a graph, custom_op tries the function on made-up numbers.
    is_traced = isinstance(values, Traced)
    is_made_up = is_traced and is_lazy(as_value(values))
    indices = custom_op(checked)(stop_gradient(values)) if is_traced else checked(values)
    is_made_up = False
    return indices
