"""Pick rows by index, and add rows by index. An index out of range is passed over."""

cimport numpy as cnp
from cython cimport floating
from libc.stdint cimport int64_t
from libc.string cimport memset

from owl._core.job cimport Job
from owl._core.walk cimport copy_run

cnp.import_array()


cdef class ByIndex(Job):
    """Its arrays are the table, `count` indices, and as many rows. All are C-ordered."""

    cdef Py_ssize_t size, count, width, itemsize

    def __init__(self, cnp.ndarray table not None, indices, cnp.ndarray rows not None):
        cdef const int64_t[::1] checked = indices
        if (
            table.ndim != 2 or rows.ndim != 2 or table.itemsize != rows.itemsize
            or (rows.shape[0], rows.shape[1]) != (checked.shape[0], table.shape[1])
            or rows.itemsize not in (1, 4, 8)
            or not (cnp.PyArray_IS_C_CONTIGUOUS(table) and cnp.PyArray_IS_C_CONTIGUOUS(rows))
        ):
            raise ValueError("there must be a row like the table's for each index")
        self.arrays, self.itemsize = (table, indices, rows), rows.itemsize
        self.size, self.count, self.width = table.shape[0], rows.shape[0], rows.shape[1]
        self.nanoseconds = self.count * (2 + 0.5 * self.width)


cdef class Gather(ByIndex):
    """Set ``rows = table[indices]``."""

    cdef bint run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef const int64_t* indices = <const int64_t*>data[1]
        cdef Py_ssize_t row = self.width * self.itemsize, i
        for i in range(self.count):
            if not 0 <= indices[i] < self.size:
                memset(data[2] + i * row, 0, row)
            elif row == 8:
                (<int64_t*>data[2])[i] = (<const int64_t*>data[0])[indices[i]]
            else:
                copy_run(
                    data[2] + i * row, data[0] + indices[i] * row,
                    self.width, self.itemsize, self.itemsize,
                )
        return False


cdef class ScatterAdd(ByIndex):
    """Set each row of the table to the sum of the rows of floats whose index names it."""

    def __init__(self, cnp.ndarray table not None, indices, cnp.ndarray rows not None):
        super().__init__(table, indices, rows)
        if self.itemsize == 1:
            raise ValueError("only floats can be added")
        # float32 is summed in double precision, as one row may receive millions of terms.
        self.shared_bytes = 8 * self.size * self.width * (self.itemsize == 4)

    cdef bint run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Py_ssize_t i
        if self.itemsize == 8:
            add_rows(self, <double*>data[0], <const int64_t*>data[1], <const double*>data[2])
            return False
        add_rows(self, <double*>scratch, <const int64_t*>data[1], <const float*>data[2])
        for i in range(self.size * self.width):
            (<float*>data[0])[i] = <float>(<double*>scratch)[i]
        return False


cdef void add_rows(
    ByIndex job, double* table, const int64_t* indices, const floating* rows
) noexcept nogil:
    cdef Py_ssize_t size = job.size, width = job.width, i, j
    memset(table, 0, size * width * sizeof(double))
    for i in range(job.count):
        if 0 <= indices[i] < size:
            for j in range(width):
                table[indices[i] * width + j] += rows[i * width + j]
