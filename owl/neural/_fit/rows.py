"""Read samples from arrays, which may be too large for memory."""

import itertools
import math
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from owl._handle.foreign import foreign, is_pandas, numbers_of
from owl._handle.handle import Traced
from owl._handle.operands import as_value, is_sparse
from owl.backends._protocol import DType, Shape

HELD_BYTES = 2 << 20  # of stored samples that are read ahead

_PIECE = 1 << 16  # elements, where rows in memory are checked or summed
_WIDEST_GAP = 32 << 10  # bytes; it is quicker to read through those than to ask again
_SAMPLED = 1 << 24  # elements, in the checksum that every checkpoint has


def as_plain(x: Any) -> Any:
    """Convert to an ndarray. A memory map stays on disk."""
    if type(x) is np.ndarray:
        return x
    kind = foreign(x)
    if is_sparse(x) or np.ma.is_masked(x) or (kind and not kind.positional):
        as_value(x)  # refuses sparse matrices, masked entries and units by name
    try:
        return np.asarray(numbers_of(x) if is_pandas(x) else x)
    except ValueError as error:
        if "inhomogeneous" in str(error):
            error.add_note("Pad a batch's sequences to one length; Embedding takes a padding=.")
        raise


def as_rows(x: Any) -> Any:
    """Convert to an ndarray, or wrap what gives its rows on demand, such as an HDF5 dataset."""
    if type(x) is np.ndarray or isinstance(x, Stored):
        return x
    is_array = isinstance(getattr(x, "dtype", None), np.dtype) and hasattr(x, "__getitem__")
    is_frame = hasattr(type(x), "iloc")  # whose slices may go by label
    if not is_array or isinstance(x, np.ndarray | Traced) or is_frame or is_sparse(x):
        return as_plain(x)
    shape = tuple(getattr(x, "shape", ()))
    if not shape or not all(isinstance(size, int | np.integer) and size for size in shape):
        return as_plain(x)
    return Stored(x, shape, as_plain(x[:1]).dtype)


class Stored:
    """Rows of an array that is only ever asked for slices. Slicing this reads nothing."""

    def __init__(self, source: Any, shape: Shape, dtype: DType, first: int = 0) -> None:
        self._source, self._first = source, first
        self.shape, self.dtype = shape, dtype
        self.row_bytes = dtype.itemsize * math.prod(shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "Stored":
        start, stop, _ = rows.indices(len(self))
        shape = (stop - start, *self.shape[1:])
        return Stored(self._source, shape, self.dtype, self._first + start)

    def read(self, start: int, stop: int) -> Any:
        """Read consecutive rows."""
        return as_plain(self._source[self._first + start : self._first + min(stop, len(self))])

    def take(self, rows: Any) -> Any:
        """Read some rows, in any order, with one request for those that lie close together."""
        order = np.argsort(rows)
        wanted, taken = rows[order], np.empty((len(rows), *self.shape[1:]), self.dtype)
        places = wanted * self.row_bytes
        is_apart = (np.diff(wanted) - 1) * self.row_bytes > _WIDEST_GAP
        cuts = np.flatnonzero(is_apart | (np.diff(places // HELD_BYTES) > 0)) + 1
        numbers = wanted.tolist()
        for begin, end in itertools.pairwise([0, *cuts.tolist(), len(rows)]):
            span = self.read(numbers[begin], numbers[end - 1] + 1)
            if end - begin == 1:
                taken[order[begin]] = span[0]
            else:
                taken[order[begin:end]] = span[wanted[begin:end] - numbers[begin]]
        return taken

    def for_shuffling(self) -> "Stored":
        """Copy a large array to a temporary file, if there is room for it.

        One row of an HDF5 dataset takes four times as long, or a thousand if it is compressed.
        """
        size = len(self) * self.row_bytes
        if isinstance(self._source, _TemporaryCopy) or size <= HELD_BYTES:
            return self
        if shutil.disk_usage(tempfile.gettempdir()).free < 2 * size:
            return self
        return Stored(_TemporaryCopy(self), self.shape, self.dtype)

    def rows_in_a_piece(self) -> int:
        """Choose how many rows to read at once: whole chunks, unless those are huge."""
        rows, chunks = 1 + HELD_BYTES // self.row_bytes, getattr(self._source, "chunks", None)
        height = chunks[0] if chunks and isinstance(chunks[0], int) else 1
        if height > rows:
            return min(height, 16 * rows)
        return rows - rows % height


class _TemporaryCopy:
    """An array in a file that has no name, and so goes when the process does."""

    def __init__(self, rows: Stored) -> None:
        self._rows, self._file = rows, tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.writelines(np.ascontiguousarray(piece).data for piece in pieces(rows))

    def __getitem__(self, rows: slice) -> Any:
        self._file.seek(rows.start * self._rows.row_bytes)
        content = self._file.read((rows.stop - rows.start) * self._rows.row_bytes)
        return np.frombuffer(content, self._rows.dtype).reshape(-1, *self._rows.shape[1:])


def pieces(array: Any) -> Iterator[Any]:
    """Go through the rows of an array in plain pieces."""
    return (piece for (piece,) in pieces_together([array]))


def pieces_together(arrays: Sequence[Any], multiple: int = 1) -> Iterator[list[Any]]:
    """Go through equally long arrays in plain pieces, whose lengths are multiples of a number."""
    stored = [x.rows_in_a_piece() for x in arrays if isinstance(x, Stored)]
    rows = min(stored or [_PIECE // max(math.prod(x.shape[1:]), 1) for x in arrays])
    rows = max(rows - rows % multiple, multiple)
    for start in range(0, len(arrays[0]), rows):
        stop = start + rows
        yield [x.read(start, stop) if isinstance(x, Stored) else x[start:stop] for x in arrays]


def take(array: Any, rows: Any) -> Any:
    """Read some rows."""
    return array.take(rows) if isinstance(array, Stored) else array[rows]


def take_each(array: Any, batches: Sequence[Any]) -> Iterator[Any]:
    """Read several sets of rows. Stored ones are read together, and others when they are needed."""
    if not isinstance(array, Stored):
        return (array[rows] for rows in batches)
    ends = list(itertools.accumulate(map(len, batches)))
    return iter(np.split(array.take(np.concatenate(batches)), ends[:-1]))


def checksums(arrays: Sequence[Any]) -> tuple[str, str]:
    """Sum up evenly spaced rows of some arrays, and all the rest."""
    sampled = rest = 0
    for array in arrays:
        step, start = 1 + math.prod(array.shape) // _SAMPLED, 0
        for rows in pieces(array):
            chosen = np.ascontiguousarray(rows[-start % step :: step], "<f8")
            sampled = zlib.crc32(chosen.data, sampled)
            rest = zlib.crc32(np.ascontiguousarray(rows).data, rest) if step > 1 else rest
            start += len(rows)
    return f"{sampled:08x}", f"{rest:08x}"
