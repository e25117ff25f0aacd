"""Colour a sparse matrix's columns, so that no *wanted* entry has another of its colour in its row.

Each column takes the first colour that is free, or -1 if none of its entries is wanted. The two
functions differ in the order of the columns. A set of colours is kept as the bits of one word.
"""

import numpy as np

from libc.stdint cimport UINT64_MAX, int32_t, uint8_t, uint64_t

cdef extern from *:
    int count_bits "__builtin_popcountll"(uint64_t)
    int lowest_bit "__builtin_ctzll"(uint64_t)

cdef enum:
    NONE = -1
    WAITING = -2
    WORD = 64


cdef class Lines:
    """A matrix's rows, or its columns, as the data, indices and pointers of a compressed format."""

    cdef const uint8_t[::1] wanted
    cdef const int32_t[::1] indices, starts
    cdef Py_ssize_t count, length

    def __cinit__(self, wanted not None, indices not None, starts not None, Py_ssize_t length):
        self.wanted, self.indices, self.starts = wanted.copy(), indices.copy(), starts.copy()
        self.count, self.length = len(starts) - 1, length
        is_ordered = starts[0] == 0 and np.all(starts[1:] >= starts[: self.count])
        if not is_ordered or not starts[self.count] == len(indices) == len(wanted):
            raise ValueError("the lines must be runs of the entries")
        if indices.min(initial=0) < 0 or indices.max(initial=-1) >= length:
            raise IndexError("an entry is outside the matrix")

    cdef int32_t[::1] uncoloured(self):
        cdef int32_t[::1] colours = np.full(self.count, NONE, np.int32)
        cdef Py_ssize_t j, k
        for j in range(self.count):
            for k in range(self.starts[j], self.starts[j + 1]):
                if self.wanted[k]:
                    colours[j] = WAITING
                    break
        return colours


def in_order(Lines columns not None):
    """Take the columns as they come. Each pass over the entries gives out a word of colours."""
    cdef int32_t[::1] colours = columns.uncoloured()
    cdef Py_ssize_t waiting = np.count_nonzero(np.equal(colours, WAITING)), first = 0, i, j, k
    cdef uint64_t taken, bit
    cdef uint64_t[::1] of_any, of_wanted  # the colours of each row's entries
    while waiting:
        of_any, of_wanted = np.zeros((2, columns.length), np.uint64)
        for j in range(columns.count):
            if colours[j] != WAITING:
                continue
            taken = 0
            for k in range(columns.starts[j], columns.starts[j + 1]):
                i = columns.indices[k]
                taken |= of_any[i] if columns.wanted[k] else of_wanted[i]
                if taken == UINT64_MAX:
                    break
            else:
                colours[j], bit = first + lowest_bit(~taken), ~taken & (taken + 1)
                for k in range(columns.starts[j], columns.starts[j + 1]):
                    of_any[columns.indices[k]] |= bit
                    if columns.wanted[k]:
                        of_wanted[columns.indices[k]] |= bit
                waiting -= 1
        first += WORD
    return np.asarray(colours)


cdef struct Link:
    int32_t before, after


cdef inline void unlink(Link* links, int32_t j) noexcept:
    links[links[j].before].after, links[links[j].after].before = links[j].after, links[j].before


cdef inline void push(Link* links, int32_t j, int32_t head) noexcept:
    links[j].before, links[j].after = head, links[head].after
    links[links[head].after].before = j
    links[head].after = j


def by_saturation(Lines columns not None, Lines rows not None, int most):
    """Take next the column that has the fewest colours left to it, as Brélaz's DSATUR does.

    That finds the regular tilings of a grid. Return None if it takes more than `most` colours, or
    more than a word of them.
    """
    if (rows.count, rows.length) != (columns.length, columns.count) or not columns.count:
        raise ValueError("the rows and the columns must be those of one matrix")
    cdef int32_t[::1] colours = columns.uncoloured()
    cdef uint64_t[::1] taken = np.zeros(columns.count, np.uint64)
    cdef uint64_t[::1] of_any = np.zeros(rows.count, np.uint64)
    cdef int32_t heads = columns.count, i, j, other, k, m, top = 0
    cdef uint64_t bit
    # A ring for each number of colours that are taken. The rings' heads follow the columns.
    cdef int32_t[::1] memory = np.arange(heads + WORD + 1, dtype=np.int32).repeat(2)
    cdef Link* links = <Link*>&memory[0]
    for j in reversed(range(heads)):
        if colours[j] == WAITING:
            push(links, j, heads)
    j = np.argmax(np.diff(columns.starts))  # a tiling grows best from within
    if colours[j] == WAITING:
        unlink(links, j)
        push(links, j, heads)

    while top >= 0:
        j = links[heads + top].after
        if j >= heads:
            top -= 1
            continue
        if top == WORD or lowest_bit(~taken[j]) >= most:
            return None
        unlink(links, j)
        colours[j], bit = lowest_bit(~taken[j]), ~taken[j] & (taken[j] + 1)
        for k in range(columns.starts[j], columns.starts[j + 1]):
            i = columns.indices[k]
            if of_any[i] & bit:  # so that a long row is read only once for each colour
                continue
            of_any[i] |= bit
            for m in range(rows.starts[i], rows.starts[i + 1]):
                other = rows.indices[m]
                if colours[other] != WAITING or taken[other] & bit:
                    continue
                if columns.wanted[k] or rows.wanted[m]:
                    taken[other] |= bit
                    unlink(links, other)
                    push(links, other, heads + count_bits(taken[other]))
                    top = max(top, count_bits(taken[other]))
    return np.asarray(colours)
