"""An array with small writes that have not been applied yet.

Applying a write copies the whole array, and so does its derivative. So this only notes which patch
each element now comes from, and filling n elements one by one, and reading them back, is O(n).
"""

import math
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from owl._handle.positions import grid_of, reached, walk_of
from owl._primitives import layout
from owl._primitives.indexing import (
    gather,
    is_small_part,
    joined,
    pick,
    scatter,
    take_slice,
    update_slice,
)
from owl._tracing.values import INT64, Spec, Value, dtype_of, shape_of
from owl.backends._protocol import Index

Integers: TypeAlias = np.ndarray[Any, Any]

_FEW_PATCHES = 6  # applying these one by one is quicker than collecting them
_OFFSET_BITS = 36  # of a note; its other bits hold the number of a patch


class PendingWrites(Spec):
    """A base value under patches, of which the later ones win.

    A patch's place is a slice, or an array of flat positions.
    """

    def __init__(self, base: Value) -> None:
        super().__init__(shape_of(base), dtype_of(base))
        self._sources = [base]  # and then each patch
        self._places: list[Any] = [None]
        self._noted = 1

    def put(self, place: Index | Integers, values: Value) -> None:
        """Replace some elements by values of their shape. Nobody else may change either."""
        self._sources.append(values)
        self._places.append(place)

    def get(self, index: Index) -> Value:
        """Return a slice, in time that depends on its size alone."""
        notes = self._current_notes()[index]
        number, offset = divmod(int(notes.max() if notes.ndim else notes), 1 << _OFFSET_BITS)
        source, place = self._sources[number], self._places[number]
        if number == 0:
            return take_slice(source, index=index)
        if type(place) is tuple and place == index:
            return source
        if not notes.ndim:
            within = np.unravel_index(offset, shape_of(source))
            return take_slice(source, index=tuple(map(int, within)))
        part, _ = self._collected(reached(*walk_of(index, self.shape), grid_of(notes.shape)))
        self.put(index, part)  # the next read here then meets one patch
        return part

    def get_at(self, positions: Integers) -> Value:
        """Return the elements at flat positions, in time that depends on their number alone."""
        part, patches = self._collected(positions)
        if patches > _FEW_PATCHES:
            self.put(positions, part)
        return part

    def finished(self) -> Value:
        """Apply every patch."""
        value, *patches = self._sources
        if len(patches) > _FEW_PATCHES:
            notes = self._current_notes()
            written = np.flatnonzero(notes)
            part, _ = self._collected(written)
            is_whole = written.size == notes.size
            return layout.reshape(part, self.shape) if is_whole else scatter(value, written, part)
        for place, patch in zip(self._places[1:], patches, strict=True):
            if type(place) is tuple:
                value = update_slice(value, patch, index=place)
            else:
                value = scatter(value, place, patch)
        return value

    @cached_property
    def _notes(self) -> Integers:
        """For each element, its patch and its flat position in that, or 0 if it has no patch."""
        return np.zeros(self.shape, INT64)

    def _current_notes(self) -> Integers:
        notes = self._notes
        for number in range(self._noted, len(self._sources)):
            place, shape = self._places[number], shape_of(self._sources[number])
            first, count = number << _OFFSET_BITS, math.prod(shape)
            if type(place) is not tuple:
                notes.put(place, np.arange(first, first + count))
            else:
                notes[place] = np.arange(first, first + count).reshape(shape) if shape else first
        self._noted = len(self._sources)
        return notes

    def _collected(self, positions: Any) -> tuple[Value, int]:
        """Pick elements from the sources that they come from, and count those."""
        flat = positions.ravel()
        numbers, offsets = np.divmod(self._current_notes().take(flat), 1 << _OFFSET_BITS)
        offsets = np.where(numbers, offsets, flat)
        order = numbers.argsort(kind="stable")
        numbers = numbers[order]
        starts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()]
        if len(starts) == 1:
            source = self._sources[numbers[0] if flat.size else 0]
            return pick(source, offsets.reshape(positions.shape)), 1

        parts, firsts, length = [], [], 0
        for start, stop in zip(starts, [*starts[1:], flat.size], strict=True):
            source = self._sources[numbers[start]]
            shape = shape_of(source)
            if is_small_part(stop - start, shape):
                wanted = order[start:stop]
                parts.append(pick(source, offsets[wanted]))
                offsets[wanted] = np.arange(stop - start)
            else:
                parts.append(layout.reshape(source, (math.prod(shape),)))
            firsts.append(length)
            length += shape_of(parts[-1])[0]
        offsets[order] += np.repeat(firsts, np.diff([*starts, flat.size]))
        return gather(joined(parts), offsets.reshape(positions.shape)), len(parts)
