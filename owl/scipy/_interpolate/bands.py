"""The linear systems of splines, in which each equation has a few neighbouring unknowns."""

import math
from typing import Any

import numpy as np

from owl._handle.handle import FUNCTIONS
from owl._primitives.indexing import scatter_add
from owl.numpy._covering.table import applied
from owl.scipy._tables import rows


def solve_band(band: Any, sides: Any) -> Any:
    """Solve with a band that is as wide above the diagonal as below, for sides of any rank."""
    reach, flat = len(band) // 2, np.reshape(sides, (len(sides), math.prod(sides.shape[1:])))
    solve = FUNCTIONS["scipy.linalg.solve_banded"]
    return np.reshape(solve((reach, reach), band, flat, check_finite=False), sides.shape)


def band_of(entries: Any, row: Any, column: Any, reach: int, size: int) -> Any:
    """Add up a square matrix's entries, none further than `reach` from the diagonal, in a band."""
    places = np.ravel((reach + row - column) * size + column)
    flat = applied(scatter_add, np.ravel(entries), places, size=(2 * reach + 1) * size)
    return np.reshape(flat, (2 * reach + 1, size))


def solve_ring(entries: Any, sides: Any) -> Any:
    """Solve ``sum(entries[j, i] * u[(i + j - len(entries) // 2) % n] for j) = sides[i]``.

    Numbering the unknowns from both ends in turn folds the ring into a band of twice the width.
    """
    count, size = entries.shape
    steps = np.arange(size)
    folded = np.minimum(2 * steps, 2 * (size - steps) - 1)
    columns = folded[(steps + np.arange(count)[:, None] - count // 2) % size]
    band = band_of(entries, folded, columns, 2 * (count // 2), size)
    return rows(solve_band(band, rows(sides, np.argsort(folded))), folded)
