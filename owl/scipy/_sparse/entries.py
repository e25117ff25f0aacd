"""A sparse matrix as a value, and the operations that only move its entries.

No pattern depends on a traced number, so an entry that happens to be zero keeps its derivative.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from owl._handle.operands import as_value
from owl._primitives import layout
from owl._primitives.indexing import gather, joined, scatter_add
from owl._tracing.values import Computed, Value, dtype_of, shape_of
from owl.backends._protocol import Shape
from owl.scipy._sparse.pattern import COMPRESSED, Integers, Pattern, Sparse, as_two_axes, pattern_at

UNSTORED = ("lil", "dok")  # formats that have no array of entries
_LARGEST_ELEMENT = 4096  # entries of an element matrix


class Entries(NamedTuple):
    """A pattern, and a vector with a number for each of its places.

    The last two fields name SciPy's class. LIL and DOK may have a pattern of any format.
    """

    pattern: Pattern
    data: Computed
    format: str
    is_matrix: bool

    @property
    def shape(self) -> Shape:
        return self.pattern.shape  # type: ignore[no-any-return]


def flat(x: Value) -> Computed:
    """Ravel a value, and give a Python number a dtype."""
    return layout.ravel(layout.cast(x, dtype_of(x)))


def of_scipys(matrix: Sparse, *, is_own: bool = False) -> Entries:
    """Read one of SciPy's matrices. In a compiled function, its arrays may be handles."""
    stored = matrix.tocsr() if matrix.format in UNSTORED else matrix
    data = flat(as_value(stored.data))
    pattern = Pattern(stored, is_own=is_own or stored is not matrix)
    return Entries(pattern, data, matrix.format, isinstance(matrix, scipy.sparse.spmatrix))


def of_dense(x: Value) -> Entries:
    """Give an array a pattern: all its places if it is traced, and else those that aren't 0."""
    x = x if shape_of(x) else layout.reshape(flat(x), (1, 1))
    if type(x) is np.ndarray:
        return of_scipys(scipy.sparse.coo_array(x), is_own=True)
    return of_places(flat(x), np.arange(math.prod(shape_of(x))), shape_of(x))


def of_places(data: Value, places: Integers, shape: Shape) -> Entries:
    """Make a COO array, given its entries' flat positions in rising order."""
    if len(places) > _LARGEST_ELEMENT:
        return Entries(pattern_at(places, shape), data, "coo", False)
    return Entries(_element_pattern(places.astype(np.int64).tobytes(), shape), data, "coo", False)


@lru_cache(256)  # assembly meets the same few again and again
def _element_pattern(places: bytes, shape: Shape) -> Pattern:
    return pattern_at(np.frombuffer(places, np.int64), shape)


def is_sorted(a: Entries) -> bool:
    """Tell whether a matrix's entries are known to be in order, with no duplicates or padding."""
    return a.pattern.format != "dia" and bool(a.pattern.labels.has_canonical_format)


def of_triplets(data: Value, rows: Integers, columns: Integers, shape: Shape) -> Entries:
    """Make a COO array."""
    matrix = scipy.sparse.coo_array((np.empty(len(rows), bool), (rows, columns)), shape)
    return Entries(Pattern(matrix), data, "coo", False)


def picked(data: Value, labels: Any) -> Computed:
    """Replace each label by the entry that has it, and a label of 0 by a zero."""
    labels = np.asarray(labels, np.int64)
    if labels.all():
        is_whole = labels.shape == shape_of(data) and (np.diff(labels) == 1).all()
        return data if is_whole else gather(data, labels - 1)
    (places,) = np.nonzero(labels.ravel())
    values = scatter_add(gather(data, labels.ravel()[places] - 1), places, size=labels.size)
    return layout.reshape(values, labels.shape)


def from_labels(labels: Sparse, data: Value) -> Entries:
    """Fill in a matrix that SciPy has made of labels."""
    entries = of_scipys(labels, is_own=True)
    return entries._replace(data=picked(data, entries.data))


def merged(a: Entries, format: str | None = None) -> Entries:
    """Sum duplicates, and sort into CSR or CSC. A CSC matrix stays one by default."""
    format = format or ("csc" if a.pattern.format == "csc" else "csr")
    pattern, targets = a.pattern.merged(format)
    data = a.data
    if targets is not None and a.pattern.format == "dia":
        padded = scatter_add(data, targets, size=pattern.size + 1)
        data = layout.slice_along(padded, 0, slice(0, pattern.size, 1))
    elif targets is not None:
        data = scatter_add(data, targets, size=pattern.size)
    return Entries(pattern, data, format, a.is_matrix)


def without_duplicates(a: Entries) -> Entries:
    """Sum duplicates, in the same format. DIA loses its padding, which may hold anything."""
    return a if is_sorted(a) else as_format(reshaped(merged(a), a.shape), a.format)


def labels_of(a: Entries, first: int = 1) -> Sparse:
    """Number a matrix's entries, in SciPy's class of its kind."""
    return a.pattern.labelled(first, a.is_matrix)


def rearranged(operation: Callable[[Sparse], Sparse], a: Entries) -> Entries:
    """Run one of SciPy's operations that neither adds entries together nor sorts them in place."""
    return from_labels(operation(labels_of(a)), a.data)


def combined(operation: Callable[[list[Sparse]], Sparse], parts: Sequence[Entries]) -> Entries:
    """Do the same on several matrices. SciPy chooses the result's format by theirs."""
    parts = [x if x.format in COMPRESSED else x._replace(format="coo") for x in parts]
    plain = [merged(x) for x in parts]
    firsts = np.cumsum([1, *(x.pattern.size for x in plain)])
    labels = [
        labels_of(x, first).asformat(part.format)
        for x, first, part in zip(plain, firsts, parts, strict=False)
    ]
    return from_labels(operation(labels), joined([x.data for x in plain]))


def as_format(a: Entries, format: str | None, **options: Any) -> Entries:
    """Convert to a format, or to any for None."""
    if format is None or (format == a.format == a.pattern.format and not options):
        return a
    if format in UNSTORED:
        return (a if is_sorted(a) else merged(a))._replace(format=format)
    if format == "coo":
        return rearranged(lambda labels: labels.tocoo(), a)
    if format in COMPRESSED:
        return reshaped(merged(a, format), a.shape)
    if format not in ("bsr", "dia"):
        raise ValueError(f"there is no sparse format {format!r}")
    return rearranged(lambda labels: getattr(labels, f"to{format}")(**options), merged(a))


def reshaped(a: Entries, shape: Shape, order: str = "C") -> Entries:
    """Change a matrix's shape."""
    if shape == a.shape:
        return a
    return rearranged(lambda labels: labels.tocoo().reshape(shape, order=order), a)


def transposed(a: Entries) -> Entries:
    """Swap rows and columns. CSR, CSC and COO keep the very same entries."""
    if a.pattern.format in ("bsr", "dia"):
        return rearranged(lambda labels: labels.T, a)
    pattern = Pattern(a.pattern.labels.T)
    return a._replace(pattern=pattern, format=a.format if a.format in UNSTORED else pattern.format)


def to_dense(a: Entries) -> Computed:
    """Fill in the zeros."""
    stored = as_format(a, "coo") if a.pattern.format == "dia" else a
    rows, columns = stored.pattern.coordinates
    places = rows * as_two_axes(a.shape)[1] + columns
    return layout.reshape(scatter_add(stored.data, places, size=math.prod(a.shape)), a.shape)
