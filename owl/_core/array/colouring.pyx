"""Greedy colouring of a sparse matrix's columns."""

import numpy as np

from libc.stdint cimport UINT64_MAX, int32_t, uint8_t, uint64_t

cdef enum:
    NONE = -1
    WAITING = -2


def colour_columns(
    const int32_t[::1] starts not None,
    const int32_t[::1] rows not None,
    const uint8_t[::1] wanted not None,
    Py_ssize_t height,
):
    """Colour a CSC matrix, so that no `wanted` entry has another of its colour in its row.

    Each column takes the first colour that is free, or -1 if none of its entries is wanted. A row
    keeps its colours as bits, so one pass over the entries gives out 64 of them.
    """
    cdef Py_ssize_t width = starts.shape[0] - 1, waiting = 0, first = 0, j, k
    cdef uint64_t taken, bit
    cdef int32_t[::1] colours = np.full(width, NONE, np.int32)
    cdef uint64_t[::1] of_any, of_wanted
    for j in range(width):
        if not 0 <= starts[j] <= starts[j + 1] <= min(rows.shape[0], wanted.shape[0]):
            raise ValueError("the columns must be runs of the entries")
        for k in range(starts[j], starts[j + 1]):
            if not 0 <= rows[k] < height:
                raise IndexError("an entry is outside the matrix")
            if wanted[k]:
                colours[j] = WAITING
        waiting += colours[j] == WAITING

    while waiting:
        of_any, of_wanted = np.zeros((2, height), np.uint64)
        for j in range(width):
            if colours[j] != WAITING:
                continue
            taken = 0
            for k in range(starts[j], starts[j + 1]):
                taken |= of_any[rows[k]] if wanted[k] else of_wanted[rows[k]]
                if taken == UINT64_MAX:
                    break
            else:
                colours[j], bit = first, 1
                while taken & bit:
                    colours[j] += 1
                    bit <<= 1
                for k in range(starts[j], starts[j + 1]):
                    of_any[rows[k]] |= bit
                    if wanted[k]:
                        of_wanted[rows[k]] |= bit
                waiting -= 1
        first += 64
    return np.asarray(colours)
