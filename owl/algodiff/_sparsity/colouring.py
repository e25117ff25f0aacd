"""Which entries of a sparse matrix each product with a vector can reveal.

Columns of one *colour* are added up by one product. An entry can be read from that if no other in
its row has its colour. A long row would need as many colours as it has entries. So those are read
from products with the transpose instead, which for a symmetric matrix are the same products.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from owl._core.array.colouring import Lines, by_saturation, in_order
from owl.algodiff._sparsity.labels import Integers, rows_of
from owl.algodiff._sparsity.patterns import Pattern

_LONG_ROW = 2  # times as long as the column that crosses it


class Compression(NamedTuple):
    """Products with the vectors ``colours == c``, which have `height` elements each.

    Laid end to end, they have the entries that are `chosen` from the pattern at some `places`.
    """

    colours: NDArray[np.int32]
    height: int
    chosen: NDArray[np.bool_]
    places: NDArray[np.int64]


def _marked(pattern: Pattern, marks: NDArray[np.bool_]) -> Pattern:
    return Pattern((marks, pattern.indices, pattern.indptr), pattern.shape)


def _lines(matrix: Pattern) -> Lines:
    indices, starts = (np.asarray(x, np.int32) for x in (matrix.indices, matrix.indptr))
    return Lines(matrix.data.view(np.uint8), indices, starts, matrix.shape[1])


def _colours(wanted: Pattern) -> NDArray[np.int32]:
    """Colour the columns of a matrix, whose entries say whether they are to be read."""
    colours = in_order(columns := _lines(wanted.T.tocsr()))
    counts = wanted @ np.ones(wanted.shape[1], np.int32)
    fewest = np.max(counts + ((counts > 0) & (counts < np.diff(wanted.indptr))))
    used = colours.max() + 1
    better = by_saturation(columns, _lines(wanted), used - 1) if used > fewest else None
    return colours if better is None else better


def _compression(
    colours: NDArray[np.int32],
    height: int,
    chosen: NDArray[np.bool_],
    rows: Integers,
    columns: Integers,
) -> Compression:
    places = colours[columns[chosen]].astype(np.int64)
    places *= height
    places += rows[chosen]
    return Compression(colours, height, chosen, places)


def two_sided(
    pattern: Pattern, forward_cost: float = 1, reverse_cost: float = 1
) -> tuple[Compression | None, Compression | None]:
    """Share the entries between products with the matrix and with its transpose, by their costs."""
    (height, width), rows, columns = pattern.shape, rows_of(pattern.indptr), pattern.indices

    def least_cost(forward: NDArray[np.bool_]) -> float:
        ahead, back = np.bincount(rows[forward]), np.bincount(columns[~forward])
        return float(forward_cost * ahead.max(initial=0) + reverse_cost * back.max(initial=0))

    forward = np.full(pattern.nnz, forward_cost < math.inf)
    if forward_cost + reverse_cost < math.inf:
        lengths = np.diff(pattern.indptr)[rows]
        is_short = lengths // _LONG_ROW <= np.bincount(columns).astype(np.int32)[columns]
        forward = min(forward, ~forward, is_short, key=least_cost)
    by_columns = by_rows = None
    if forward.any():
        colours = _colours(_marked(pattern, forward))
        by_columns = _compression(colours, height, forward, rows, columns)
    if not forward.all():
        colours = _colours(_marked(pattern, ~forward).T.tocsr())
        by_rows = _compression(colours, width, ~forward, columns, rows)
    return by_columns, by_rows


def symmetric(pattern: Pattern) -> Compression:
    """Read each entry of a symmetric matrix, and its mirror image, from the shorter of two rows."""
    rows, columns, lengths = rows_of(pattern.indptr), pattern.indices, np.diff(pattern.indptr)
    own, other = lengths[rows], lengths[columns]
    is_tie = (own // _LONG_ROW <= other) & (other // _LONG_ROW <= own)
    is_mirrored = np.where(is_tie, rows < columns, own > other)
    colours = _colours(_marked(pattern, ~is_mirrored))
    rows, columns = np.where(is_mirrored, columns, rows), np.where(is_mirrored, rows, columns)
    return _compression(colours, len(lengths), np.ones(len(rows), bool), rows, columns)
