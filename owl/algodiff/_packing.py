"""Several arrays as the one real vector that a solver takes, and back."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from owl._primitives import layout
from owl._primitives.sequences import join_parts
from owl._tracing.values import Computed, Spec, Value, dtype_of, strong_spec_of
from owl.backends._protocol import DType


class Packing:
    """The places of arrays like some others. A complex one has its real parts first."""

    def __init__(self, likes: Sequence[Value | Spec], dtype: DType | None = None) -> None:
        self.likes = [strong_spec_of(x) for x in likes]
        sizes = [math.prod(x.shape) * (2 if x.dtype.kind == "c" else 1) for x in self.likes]
        self._bounds = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
        if dtype is None:
            dtype = np.result_type(*(np.finfo(x.dtype).dtype for x in self.likes))
        self.vector = Spec((sum(sizes),), dtype)

    def packed(self, values: Sequence[Value]) -> Computed:
        """Join arrays of any shapes."""
        parts = [
            layout.ravel(layout.cast(part, self.vector.dtype))
            for x in values
            for part in ([layout.real(x), layout.imag(x)] if dtype_of(x).kind == "c" else [x])
        ]
        return parts[0] if len(parts) == 1 else layout.concatenate(parts, 0)

    def unpacked(self, vector: Value) -> list[Computed]:
        """Take a vector apart."""
        values = []
        for like, (start, stop) in zip(self.likes, self._bounds, strict=True):
            x = layout.slice_along(vector, 0, slice(start, stop, 1))
            if like.dtype.kind == "c":
                halves = layout.reshape(x, (2, (stop - start) // 2))
                x = join_parts(layout.slice_along(halves, 0, 0), layout.slice_along(halves, 0, 1))
            values.append(layout.cast(layout.reshape(x, like.shape), like.dtype))
        return values
