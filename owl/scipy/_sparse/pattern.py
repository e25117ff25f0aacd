"""Where a sparse matrix has entries. SciPy works that out, on integers that label them."""

import math
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from owl._handle.cell import Cell, read
from owl._handle.deciding import answer
from owl._primitives.snapshots import snapshot
from owl.backends._native.sparse import check_pattern

Integers: TypeAlias = np.ndarray[Any, Any]
Sparse: TypeAlias = Any  # one of SciPy's

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
COMPRESSED = ("csr", "csc")
_INDEX_ARRAYS = ("indices", "indptr", "offsets", "coords")


def class_of(format: str, is_matrix: bool) -> Any:
    """Find SciPy's class for a format."""
    if found := getattr(scipy.sparse, f"{format}_{'matrix' if is_matrix else 'array'}", None):
        return found
    raise ValueError(f"there is no sparse format {format!r}")


def positions(x: Any) -> Any:
    """Take the handles out of some indices. A compiled function checks that they stay the same."""
    if isinstance(x, Cell):
        return answer(read(x))
    if type(x) is tuple or (type(x) is list and not set(map(type, x)) <= {int}):
        return type(x)(map(positions, x))
    return x


def with_data(matrix: Sparse, data: Any, is_matrix: bool = False) -> Sparse:
    """Make a matrix that shares another's indices, without the cost of SciPy's checks."""
    new = object.__new__(class_of(matrix.format, is_matrix))
    vars(new).update(vars(matrix), data=data)
    return new


def _private(indices: Any) -> Any:
    return tuple(map(_private, indices)) if type(indices) is tuple else snapshot(positions(indices))


class Pattern:
    """The indices of a matrix that keeps its entries in an array, as all but LIL and DOK do.

    It never changes. `is_own` tells that nobody else holds the matrix's indices.
    """

    def __init__(self, matrix: Sparse, *, is_own: bool = True) -> None:
        if matrix.ndim > 2:
            raise TypeError("a sparse array with traced entries can have at most two axes")
        self._matrix, self._data_shape = with_data(matrix, None), matrix.data.shape
        self.format, self.shape, self.size = matrix.format, matrix.shape, matrix.data.size
        if not is_own:
            arrays: dict[str, Any] = self._matrix.__dict__
            arrays |= {name: _private(arrays[name]) for name in _INDEX_ARRAYS if name in arrays}
            if "indptr" in arrays:
                width = self.shape[0 if self.format == "csc" else -1]
                blocks = width // math.prod(self._data_shape[2:])  # BSR's indices count those
                check_pattern(arrays["indices"], arrays["indptr"], blocks)
        self._merged: dict[str, tuple[Pattern, Integers | None]] = {}

    def _owl_reads(self) -> list[tuple[Any, str]]:
        return []

    def holding(self, data: Any, is_matrix: bool = False) -> Sparse:
        """Make SciPy's matrix with this pattern, whose indices must be left as they are."""
        return with_data(self._matrix, data.reshape(self._data_shape), is_matrix)

    def labelled(self, first: int = 1, is_matrix: bool = False) -> Sparse:
        """Number the entries. None gets 0, as that stands for no entry."""
        return self.holding(np.arange(first, first + self.size), is_matrix)

    def ones(self) -> Sparse:
        """Make a matrix whose sums and products have no entry that cancels."""
        return self.holding(np.ones(self.size))

    @cached_property
    def labels(self) -> Sparse:
        return self.labelled()

    @cached_property
    def coordinates(self) -> tuple[Integers, Integers]:
        """The row and the column of each entry, for any format but DIA."""
        entries = self.labels.tocoo(copy=False)
        return entries.row.astype(np.int64), entries.col.astype(np.int64)

    def merged(self, format: str) -> tuple["Pattern", Integers | None]:
        """Find the sorted CSR or CSC pattern that has each place once. A vector becomes a row.

        Also tell where each entry goes in it, unless all stay where they are. DIA's padding goes
        just past the end.
        """
        is_compressed = self.format == format and len(self.shape) == 2
        if is_compressed and self.labels.has_canonical_format:
            return self, None
        if format not in self._merged:
            entries = self.labels.tocoo(copy=False).reshape(as_two_axes(self.shape))
            matrix = entries.asformat(format, copy=True)
            matrix.sum_duplicates()
            merged = Pattern(matrix)
            targets = np.full(self.size + 1, merged.size)
            if matrix.nnz == entries.nnz:  # no labels were added
                targets[matrix.data] = np.arange(merged.size)
            else:
                targets[entries.data] = merged.find(entries.row, entries.col)
            self._merged[format] = merged, targets[1:]
        return self._merged[format]

    def find(self, rows: Integers, columns: Integers) -> Any:
        """Look up places in a merged pattern. One that has no entry gives -1."""
        return np.ravel(self.labels[rows, columns]) - 1 if len(rows) else np.zeros(0, np.int64)

    def is_like(self, other: "Pattern") -> bool:
        """Compare two merged patterns of one format and shape."""
        a, b = self._matrix, other._matrix
        return np.array_equal(a.indptr, b.indptr) and np.array_equal(a.indices, b.indices)


def pattern_at(places: Integers, shape: tuple[int, ...]) -> Pattern:
    """Make a COO pattern, given its entries' flat positions in rising order."""
    coordinates = np.unravel_index(places, shape) if len(places) else (places,) * len(shape)
    matrix = scipy.sparse.coo_array((np.empty(len(places), bool), coordinates), shape)
    matrix.has_canonical_format = True
    return Pattern(matrix)


def as_two_axes(shape: tuple[int, ...]) -> tuple[int, int]:
    """Count a vector as a row."""
    return (1, shape[0]) if len(shape) == 1 else (shape[0], shape[1])


def ranges(starts: Integers, counts: Integers) -> Any:
    """Join ``range(start, start + count)`` for each start and count."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
