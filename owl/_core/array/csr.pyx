"""Products with a matrix in compressed sparse rows.

A pattern is data, so every index is checked as it is used. Beside the load, that costs nothing.
"""

cimport numpy as cnp
from cython cimport floating
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from owl._core.runtime.job cimport DONE, FAILED, Job, Status
from owl._core.runtime.parallel cimport pieces, run_tasks, tasks_for

cnp.import_array()

ctypedef fused index:
    int32_t
    int64_t

cdef enum Kind:
    PRODUCT
    TRANSPOSED
    SAMPLED

cdef struct Work:
    Kind kind
    bint is_double, has_long_indices, failed
    size_t rows, columns, count, width, rows_per_task
    char** arrays


cdef class Compressed(Job):
    """Its arrays are a matrix's entries, indices and row pointers, and then two dense matrices.

    `by_row` has a row for each of its rows, and `by_column` one for each of its columns.
    """

    cdef Work work

    def __init__(
        self, cnp.ndarray entries not None, cnp.ndarray indices not None,
        cnp.ndarray indptr not None, cnp.ndarray by_row not None, cnp.ndarray by_column not None,
    ):
        self.arrays = (entries, indices, indptr, by_row, by_column)
        if (
            [x.ndim for x in self.arrays] != [1, 1, 1, 2, 2]
            or not all([x.flags.c_contiguous and x.dtype.isnative for x in self.arrays])
            or not entries.dtype == by_row.dtype == by_column.dtype
            or entries.dtype.char not in "fd"
            or indices.dtype != indptr.dtype or indices.dtype.kind != "i" or indices.itemsize < 4
            or entries.shape[0] != indices.shape[0] or indptr.shape[0] != by_row.shape[0] + 1
            or by_row.shape[1] != by_column.shape[1]
        ):
            raise ValueError("the arrays don't fit a sparse matrix and its two sides")
        self.work.is_double = entries.itemsize == 8
        self.work.has_long_indices = indices.itemsize == 8
        self.work.rows, self.work.columns = by_row.shape[0], by_column.shape[0]
        self.work.count, self.work.width = entries.shape[0], by_row.shape[1]
        self.nanoseconds = (self.work.count + self.work.rows) * (0.5 + 0.3 * self.work.width)

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Work work = self.work
        cdef Py_ssize_t tasks = tasks_for(threads)
        if work.kind == TRANSPOSED:  # any row may add to any part of the result
            tasks = threads = 1
        work.arrays, work.rows_per_task = data, pieces(work.rows, tasks)
        run_tasks(run_some, &work, tasks, threads)
        return FAILED if work.failed else DONE

    cdef object error(self, char** data):
        return IndexError("a sparse matrix's indices or row pointers are out of range")


cdef class Product(Compressed):
    """Set ``by_row = A @ by_column``."""

    def __cinit__(self):
        self.work.kind = PRODUCT


cdef class TransposedProduct(Compressed):
    """Set ``by_column = A.T @ by_row``."""

    def __cinit__(self):
        self.work.kind = TRANSPOSED


cdef class Sampled(Compressed):
    """Set the entries to those that ``by_row @ by_column.T`` has in their places."""

    def __cinit__(self):
        self.work.kind = SAMPLED


cdef void run_some(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Work* work = <Work*>data
    cdef char* entries = work.arrays[0]
    cdef char* indices = work.arrays[1]
    cdef bint done
    if work.is_double and work.has_long_indices:
        done = run_rows(work, task, <double*>entries, <int64_t*>indices)
    elif work.is_double:
        done = run_rows(work, task, <double*>entries, <int32_t*>indices)
    elif work.has_long_indices:
        done = run_rows(work, task, <float*>entries, <int64_t*>indices)
    else:
        done = run_rows(work, task, <float*>entries, <int32_t*>indices)
    if not done:
        work.failed = True


cdef bint run_rows(Work* work, size_t task, floating* entries, index* indices) noexcept nogil:
    cdef index* indptr = <index*>work.arrays[2]
    if indptr[0] != 0 or <size_t>indptr[work.rows] != work.count:
        return False
    if work.kind == TRANSPOSED:
        memset(work.arrays[4], 0, work.columns * work.width * sizeof(floating))
    # With constants for the kind and the width, the compiler makes a tight loop of each call.
    if work.width != 1:
        return each_row(work, task, entries, indices, work.kind, work.width)
    if work.kind == PRODUCT:
        return each_row(work, task, entries, indices, PRODUCT, 1)
    if work.kind == TRANSPOSED:
        return each_row(work, task, entries, indices, TRANSPOSED, 1)
    return each_row(work, task, entries, indices, SAMPLED, 1)


cdef inline bint each_row(
    Work* work, size_t task, floating* entries, index* indices, Kind kind, size_t width
) noexcept nogil:
    cdef index* indptr = <index*>work.arrays[2]
    cdef floating* by_row = <floating*>work.arrays[3]
    cdef floating* by_column = <floating*>work.arrays[4]
    cdef size_t first = task * work.rows_per_task, count = work.count, columns = work.columns
    cdef size_t i, k, start, end, column
    cdef floating* near
    cdef floating* far
    cdef floating total
    for i in range(first, min(first + work.rows_per_task, work.rows)):
        start, end, near, total = indptr[i], indptr[i + 1], by_row + i * width, 0
        if not start <= end <= count:
            return False
        if kind == PRODUCT and width != 1:
            memset(near, 0, width * sizeof(floating))
        for k in range(start, end):
            column = indices[k]
            if column >= columns:
                return False
            far = by_column + column * width
            if kind == SAMPLED:
                entries[k] = dot(near, far, width)
            elif kind == TRANSPOSED:
                add_multiple(far, entries[k], near, width)
            elif width == 1:
                total += entries[k] * far[0]
            else:
                add_multiple(near, entries[k], far, width)
        if kind == PRODUCT and width == 1:
            near[0] = total
    return True


cdef inline floating dot(floating* a, floating* b, size_t width) noexcept nogil:
    cdef floating total = 0
    cdef size_t j
    for j in range(width):
        total += a[j] * b[j]
    return total


cdef inline void add_multiple(floating* to, floating by, floating* x, size_t width) noexcept nogil:
    cdef size_t j
    for j in range(width):
        to[j] += by * x[j]
