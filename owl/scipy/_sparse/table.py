"""A sparse matrix that is being written to, as in ``K[i, j] += k``.

Each entry has a *slot* in a dense handle, whose small writes and reads take constant time. So
assembly takes time in proportion to the number of elements.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from owl._handle.cell import read
from owl._handle.handle import TracedArray
from owl._handle.operands import as_value
from owl._primitives import layout
from owl._tracing.values import Computed, Value
from owl.scipy._sparse.entries import Entries, merged, picked
from owl.scipy._sparse.pattern import Integers, Pattern, pattern_at, positions

_ABSENT = -1
_MOST_ONE_BY_ONE = 1024  # keys that are quicker to look up in a dict than to sort it for
_FIRST_ROOM = 4096  # slots; a handle this large puts off an element matrix's writes


class Region(NamedTuple):
    """The places that a key names. Its rows and columns broadcast against each other."""

    rows: Integers
    columns: Integers
    shape: tuple[int, ...]  # of the result, if it is an array and not a matrix
    is_pointwise: bool = False  # whether both are vectors, which pair up

    @property
    def block(self) -> tuple[int, ...]:
        """The shape of the result, if it is a matrix."""
        return np.broadcast(self.rows, self.columns).shape

    @property
    def is_product(self) -> bool:
        """Whether it has all its columns in each of its rows."""
        return bool(self.rows.shape[1] == self.columns.shape[0] == 1)


def single_place(key: Any, shape: tuple[int, ...]) -> int | None:
    """Find the flat position of a key that is two integers in range."""
    if type(key) is not tuple or len(key) != 2:
        return None
    i, j = key
    if not (isinstance(i, int | np.integer) and isinstance(j, int | np.integer)):
        return None
    rows, columns = shape
    is_in_range = -rows <= i < rows and -columns <= j < columns
    return int(i) % rows * columns + int(j) % columns if is_in_range else None


def region_of(key: Any, shape: tuple[int, ...]) -> Region:
    """Read the key of a matrix."""
    items = list(positions(key)) if isinstance(key, tuple) else [positions(key)]
    if len(items) == 1 and np.shape(items[0]) == shape and items[0].dtype == bool:
        items = list(items[0].nonzero())
    gap = next((i for i, item in enumerate(items) if item is Ellipsis), len(items))
    items[gap : gap + 1] = [slice(None)] * (2 - len(items) + (gap < len(items)))
    if len(items) != 2:
        raise IndexError("a sparse matrix takes at most two indices")
    rows, columns = map(_along, items, shape)
    if any(isinstance(x, slice) for x in items) or not (rows.ndim and columns.ndim):
        if max(rows.squeeze().ndim, columns.squeeze().ndim) > 1:
            raise IndexError("an index beside a slice or an integer must be a vector")
        result = tuple(x.size for x in (rows, columns) if x.ndim)
        return Region(rows.reshape(rows.size, 1), columns.reshape(1, columns.size), result)
    try:
        result = np.broadcast(rows, columns).shape
    except ValueError:
        raise IndexError("the numbers of row and column indices differ") from None
    return Region(np.atleast_2d(rows), np.atleast_2d(columns), result, len(result) == 1)


def _along(item: Any, size: int) -> Integers:
    if isinstance(item, slice):
        return np.arange(*item.indices(size))
    indices = np.asarray(item)
    if indices.dtype == bool and indices.shape == (size,):
        return np.flatnonzero(indices)
    if (indices.dtype.kind not in "iu" and indices.size) or indices.ndim > 2:
        raise IndexError("an index must be a slice, integers, or a mask as long as its axis")
    if indices.size and not -size <= indices.min() <= indices.max() < size:
        raise IndexError(f"an index is out of range for an axis of size {size}")
    return indices.astype(np.int64) % max(size, 1)


class Table:
    """Slots by *key*, which is a place's flat position.

    Most keys are in a sorted array, and the recent ones in a dict that overrides it. `handle` holds
    the matrix's entries, and goes on doing so if they have no duplicates, until more are added.
    """

    def __init__(self, entries: Entries, handle: TracedArray) -> None:
        self.shape, self.is_as_given = entries.shape, True
        if (stored := merged(entries)).pattern is not entries.pattern:
            handle, self.is_as_given = TracedArray(stored.data), False
        rows, columns = stored.pattern.coordinates
        keys = rows * self.shape[1] + columns
        self._slots = np.argsort(keys, kind="stable")
        self._keys, self._recent = keys[self._slots], dict[int, int]()
        self.handle, self._used = handle, len(keys)
        self._pattern: Pattern | None = None

    def _owl_reads(self) -> list[tuple[Any, str]]:
        return [(self, "handle")]

    def entries(self) -> tuple[Pattern, Computed]:
        """Give the matrix as it is now."""
        self._sort()
        if self._pattern is None:
            self._pattern, _ = pattern_at(self._keys, self.shape).merged("csr")
        return self._pattern, picked(read(self.handle), self._slots + 1)

    def is_small(self, region: Region) -> bool:
        """Tell whether a region's places are quicker to visit than the whole matrix's entries."""
        return math.prod(region.block) <= max(_MOST_ONE_BY_ONE, *self.shape)

    def keys_of(self, region: Region) -> Any:
        """List a region's keys, row by row."""
        return (region.rows * self.shape[1] + region.columns).ravel()

    def get_one(self, key: int) -> Any:
        """Give the user one entry."""
        slot = self._find_one(key)
        return self.handle.dtype.type(0) if slot == _ABSENT else self.handle[slot]

    def put_one(self, key: int, number: Any) -> None:
        """Set one entry."""
        if (slot := self._find_one(key)) == _ABSENT:
            slot = self._recent[key] = self._allocate(1)
        self.handle[slot] = number

    def get(self, keys: Integers) -> tuple[Integers, Computed]:
        """Tell which of some keys have entries, and give those."""
        slots = self._find(keys)
        (present,) = np.nonzero(slots != _ABSENT)
        return present, as_value(self.handle[slots[present]])

    def put(self, keys: Integers, values: Value) -> None:
        """Set some entries. If a key is repeated, its last value wins."""
        slots = self._find(keys)
        if (is_new := slots == _ABSENT).any():
            new, which = np.unique(keys[is_new], return_inverse=True)
            first = self._allocate(len(new))
            self._recent.update(zip(new.tolist(), range(first, self._used), strict=True))
            slots[is_new] = first + which
        self.handle[slots] = values

    def clear(self, keys: Integers, *, keeps_places: bool) -> None:
        """Set the entries that some keys have to zero, or take them out."""
        slots = self._find(keys)
        if not (is_present := slots != _ABSENT).any():
            return
        if keeps_places:
            self.handle[slots[is_present]] = 0
        else:
            self._recent.update(dict.fromkeys(keys[is_present].tolist(), _ABSENT))
            self.is_as_given, self._pattern = False, None

    def keys_within(self, region: Region) -> Any:
        """List keys that include all those in a region that have entries."""
        if self.is_small(region) or not region.is_product:
            return self.keys_of(region)
        self._sort()
        rows, columns = np.divmod(self._keys, self.shape[1])
        return self._keys[np.isin(rows, region.rows) & np.isin(columns, region.columns)]

    def _find_one(self, key: int) -> int:
        if (slot := self._recent.get(key)) is not None:
            return slot
        place = self._keys.searchsorted(key)
        is_present = place < len(self._keys) and self._keys[place] == key
        return int(self._slots[place]) if is_present else _ABSENT

    def _find(self, keys: Integers) -> Integers:
        if len(keys) > max(_MOST_ONE_BY_ONE, len(self._keys) // 64):
            self._sort()
        slots = np.full(len(keys), _ABSENT)
        if len(self._keys):
            places = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
            slots = np.where(self._keys[places] == keys, self._slots[places], slots)
        if self._recent:
            slots = np.fromiter(
                map(self._recent.get, keys.tolist(), slots.tolist()), int, len(keys)
            )
        return slots

    def _allocate(self, count: int) -> int:
        """Take further slots, and give the first. The handle doubles when it is full."""
        first, room = self._used, len(self.handle)
        self._used, self.is_as_given, self._pattern = first + count, False, None
        if self._used > room:
            more = np.zeros(max(count, room, _FIRST_ROOM), self.handle.dtype)
            self.handle = TracedArray(layout.concatenate([read(self.handle), more], 0))
        return first

    def _sort(self) -> None:
        if self._recent:
            pairs = self._recent.keys(), self._recent.values()
            keys, slots = (np.fromiter(x, int, len(x)) for x in pairs)
            keys, slots = np.concatenate([keys, self._keys]), np.concatenate([slots, self._slots])
            keys, firsts = np.unique(keys, return_index=True)
            is_present = slots[firsts] != _ABSENT
            self._keys, self._slots, self._recent = keys[is_present], slots[firsts[is_present]], {}
