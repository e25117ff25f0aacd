"""Where the larger kernels get their memory and send their jobs."""

from typing import Any

from owl._core.runtime.job import Job
from owl._core.runtime.memory import empty
from owl.backends._native.elementwise import alarm
from owl.backends._native.layout import Array, fresh_copy, zeros
from owl.backends._protocol import DType, Shape


class Emitter:
    """Does everything at once. A graph's lowering overrides the first five methods to record it.

    So a kernel that takes an emitter must look at no array's data.
    """

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return empty(shape, dtype)

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        return zeros(shape, dtype)

    def copy(self, x: Array) -> Array:
        return fresh_copy(x)

    def run(self, job: Job) -> None:
        if job():
            alarm()

    def packed_copies(self, x: Array) -> dict[Any, Any] | None:
        """Return a place for rearranged copies of x if it is a constant, whose data may be read."""
        return None

    def contiguous(self, x: Array) -> Array:
        """Return x if it is C-ordered, and otherwise a copy that is."""
        return x if x.flags.c_contiguous else self.copy(x)

    def reshape(self, x: Array, shape: Shape) -> Array:
        """Return a view if the strides allow one, and otherwise a copy."""
        try:
            return x.reshape(shape, copy=False)
        except ValueError:
            return self.copy(x).reshape(shape)
