"""An array with small writes that have not been applied yet.

Applying a write copies the whole array, and so does its derivative. A draft only notes which patch
each element now comes from, so that filling n elements one by one, and reading them back, is O(n).
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from owl.backends._protocol import Index, Shape
from owl.primitives import layout
from owl.primitives.indexing import gather, sliced_shape, take_slice, update_slice
from owl.primitives.values import Spec, Value, dtype_of, shape_of

_SMALLEST_ARRAY = 1024  # elements; a smaller array is quicker to copy than to keep notes on
_SMALL_SHARE = 16  # a part is small if the array holds this many like it
_FEW_PATCHES = 6  # applying these one by one is quicker than a gather


def is_small_part(index: Index, shape: Shape) -> bool:
    """Tell whether a slice is worth handling apart from the rest of its array."""
    size = math.prod(shape)
    return (
        size >= _SMALLEST_ARRAY and 0 < math.prod(sliced_shape(shape, index)) * _SMALL_SHARE <= size
    )


class Draft(Spec):
    """A base value under patches, of which the later ones win."""

    def __init__(self, base: Value) -> None:
        super().__init__(shape_of(base), dtype_of(base))
        self._base = base
        self._patches: list[tuple[Index, Value]] = []
        self._noted = 0

    def put(self, index: Index, values: Value) -> None:
        """Replace a slice by values of its shape, which nobody else can change."""
        self._patches.append((index, values))

    def get(self, index: Index) -> Value:
        """Return a slice, in time that depends on its size alone."""
        self._take_notes()
        owners, offsets = (notes[index] for notes in self._notes)
        latest = int(owners.max() if owners.ndim else owners)
        if latest < 0:
            return take_slice(self._base, index=index)
        place, patch = self._patches[latest]
        if place == index:
            return patch
        if not owners.ndim:
            within = np.unravel_index(offsets, shape_of(patch))
            return take_slice(patch, index=tuple(map(int, within)))
        part = self._collected(index, owners, offsets)
        self.put(index, part)  # the next read here then meets one patch
        return part

    def finished(self) -> Value:
        """Apply every patch."""
        if len(self._patches) > _FEW_PATCHES:
            self._take_notes()
            return self._collected((layout.WHOLE,) * len(self.shape), *self._notes)
        value = self._base
        for index, patch in self._patches:
            value = update_slice(value, patch, index=index)
        return value

    @cached_property
    def _notes(self) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
        """For each element, its patch or else -1, and its flat position in that patch."""
        return np.full(self.shape, -1), np.zeros(self.shape, np.int64)

    def _take_notes(self) -> None:
        owners, offsets = self._notes
        for number, (index, patch) in enumerate(self._patches[self._noted :], self._noted):
            shape = shape_of(patch)
            owners[index] = number
            offsets[index] = np.arange(math.prod(shape)).reshape(shape) if shape else 0
        self._noted = len(self._patches)

    def _collected(self, index: Index, owners: Any, offsets: Any) -> Value:
        """Join the patches that show in a slice, and pick its elements from them."""
        shape, owners = owners.shape, owners.ravel()
        offsets = np.where(owners < 0, np.arange(owners.size), offsets.ravel())
        numbers, ranks = np.unique(owners, return_inverse=True)
        sources = [
            take_slice(self._base, index=index) if number < 0 else self._patches[number][1]
            for number in numbers.tolist()
        ]
        sizes = [math.prod(shape_of(source)) for source in sources]
        flat = [layout.reshape(source, (n,)) for source, n in zip(sources, sizes, strict=True)]
        picks = np.cumsum([0, *sizes])[ranks] + offsets
        return gather(layout.concatenate(flat, 0), picks.reshape(shape))
