"""Pick, replace and add rows by index. An index out of range is passed over."""

cimport numpy as cnp
from cython cimport floating
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from owl._core.runtime.job cimport DONE, Job, Status, in_lines
from owl._core.runtime.parallel cimport pieces, run_tasks, tasks_for
from owl._core.runtime.walk cimport copy_run

cnp.import_array()

cdef enum:
    WIDE_ROW = 32  # elements


cdef class ByIndex(Job):
    """Its arrays are the table, `count` indices, and as many rows. All are C-ordered.

    With a further axis in front, the first and the last are stacks, which share the indices.
    """

    cdef Py_ssize_t tables, size, count, width, itemsize

    def __init__(self, cnp.ndarray table not None, indices, cnp.ndarray rows not None):
        cdef const int64_t[::1] checked = indices
        cdef int axis = table.ndim - 2
        if (
            axis not in (0, 1) or rows.ndim != table.ndim or table.itemsize != rows.itemsize
            or rows.shape[axis] != checked.shape[0] or rows.shape[axis + 1] != table.shape[axis + 1]
            or (axis and rows.shape[0] != table.shape[0]) or rows.itemsize not in (1, 4, 8)
            or not (cnp.PyArray_IS_C_CONTIGUOUS(table) and cnp.PyArray_IS_C_CONTIGUOUS(rows))
        ):
            raise ValueError("there must be a row like the table's for each index")
        self.arrays, self.itemsize = (table, indices, rows), rows.itemsize
        self.tables, self.size = table.shape[0] if axis else 1, table.shape[axis]
        self.count, self.width = rows.shape[axis], rows.shape[axis + 1]
        self.nanoseconds = self.tables * self.count * (1 + 0.5 * self.width)


cdef struct Picking:
    const char* table
    const int64_t* indices
    char* rows
    Py_ssize_t tables, size, count, row_bytes, count_per_task


cdef inline void pick_rows(
    Picking job, Py_ssize_t first, Py_ssize_t end, Py_ssize_t row_bytes
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(first, end):
        if 0 <= job.indices[i] < job.size:
            memcpy(job.rows + i * row_bytes, job.table + job.indices[i] * row_bytes, row_bytes)
        else:
            memset(job.rows + i * row_bytes, 0, row_bytes)


cdef void pick_some(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Picking job = (<Picking*>data)[0]
    cdef Py_ssize_t first = task * job.count_per_task, table, start
    cdef Py_ssize_t end = min(first + job.count_per_task, job.tables * job.count)
    for table in range(first // job.count, pieces(end, job.count)):
        start = table * job.count
        pick_from(job, table, max(first - start, 0), min(end - start, job.count))


cdef void pick_from(Picking job, Py_ssize_t table, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    job.table += table * job.size * job.row_bytes
    job.rows += table * job.count * job.row_bytes
    # Numbers and points make very short rows. A constant size spares each a call.
    if job.row_bytes == 4:
        pick_rows(job, first, end, 4)
    elif job.row_bytes == 8:
        pick_rows(job, first, end, 8)
    elif job.row_bytes == 12:
        pick_rows(job, first, end, 12)
    elif job.row_bytes == 16:
        pick_rows(job, first, end, 16)
    elif job.row_bytes == 24:
        pick_rows(job, first, end, 24)
    else:
        pick_rows(job, first, end, job.row_bytes)


cdef class Gather(ByIndex):
    """Set ``rows = table[indices]``."""

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Py_ssize_t tasks = tasks_for(threads)
        cdef Picking job = Picking(
            data[0], <const int64_t*>data[1], data[2], self.tables, self.size, self.count,
            self.width * self.itemsize, pieces(self.tables * self.count, tasks),
        )
        if self.count:
            run_tasks(pick_some, &job, tasks, threads)
        return DONE


cdef class Scatter(ByIndex):
    """Set ``table[indices] = rows``, in order."""

    def __init__(self, table, indices, rows):
        super().__init__(table, indices, rows)
        if self.tables != 1:
            raise ValueError("only one table's rows can be replaced")

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef const int64_t* indices = <const int64_t*>data[1]
        cdef Py_ssize_t row = self.width * self.itemsize, i
        for i in range(self.count):
            if not 0 <= indices[i] < self.size:
                continue
            if row == 8:
                (<int64_t*>data[0])[indices[i]] = (<const int64_t*>data[2])[i]
            else:
                copy_run(
                    data[0] + indices[i] * row, data[2] + i * row,
                    self.width, self.itemsize, self.itemsize,
                )
        return DONE


cdef struct Adding:
    char* table
    const char* rows
    const int64_t* firsts  # for each row of the table, its first term or -1
    const int64_t* nexts  # for each term, the next one of its row or -1
    char* scratch
    Py_ssize_t size, width, itemsize, rows_per_task, scratch_pitch
    bint onto


cdef struct Stack:
    char** data
    char* scratch
    Py_ssize_t tables, size, count, width, itemsize, tables_per_task, scratch_pitch


cdef class ScatterAdd(ByIndex):
    """Set each row of the table to the sum of the rows of floats whose index names it.

    Or add that sum `onto` the row, and touch no other. float32 is summed in double precision, as
    one row may receive millions of terms. If rows are wide or the indices few, each row's terms are
    listed first, so that the table is written once, in order, by all the threads. In a stack,
    each thread takes whole tables.
    """

    cdef bint lists_terms, onto

    def __init__(
        self, cnp.ndarray table not None, indices, cnp.ndarray rows not None, bint onto=False
    ):
        super().__init__(table, indices, rows)
        if self.itemsize == 1 or (onto and self.tables != 1):
            raise ValueError("only floats can be added, and only onto one table")
        cdef Py_ssize_t dense = self.size * self.width, listed = self.size + self.count
        self.onto, self.lists_terms = onto, onto or self.width >= WIDE_ROW
        self.lists_terms |= self.itemsize == 4 and 2 * (listed + self.count * self.width) < dense
        self.lists_terms &= self.tables == 1
        if self.lists_terms:
            self.shared_bytes = in_lines(8 * listed)
            self.bytes_per_thread = in_lines(8 * self.width)
            self.nanoseconds += 0.05 * dense * self.itemsize * (not onto)
        elif self.tables == 1:
            self.shared_bytes = 8 * dense * (self.itemsize == 4)
        else:
            self.bytes_per_thread = in_lines(8 * dense * (self.itemsize == 4))
            self.nanoseconds += 0.3 * dense * self.tables

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef const int64_t* indices = <const int64_t*>data[1]
        cdef int64_t* firsts = <int64_t*>scratch
        cdef Py_ssize_t tasks = tasks_for(threads), i
        cdef Adding job
        cdef Stack stack
        if self.lists_terms:
            memset(firsts, -1, self.size * sizeof(int64_t))
            for i in reversed(range(self.count)):
                if 0 <= indices[i] < self.size:
                    firsts[self.size + i], firsts[indices[i]] = firsts[indices[i]], i
            job = Adding(
                data[0], data[2], firsts, firsts + self.size, scratch + self.shared_bytes,
                self.size, self.width, self.itemsize, pieces(self.size, tasks),
                self.bytes_per_thread, self.onto,
            )
            run_tasks(add_some, &job, tasks, threads)
        else:
            stack = Stack(
                data, scratch, self.tables, self.size, self.count, self.width, self.itemsize,
                pieces(self.tables, tasks), self.bytes_per_thread,
            )
            tasks = min(tasks, self.tables)
            run_tasks(add_tables, &stack, tasks, min(threads, tasks))
        return DONE


cdef void add_tables(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Stack job = (<Stack*>data)[0]
    cdef Py_ssize_t first = task * job.tables_per_task, dense = job.size * job.width, table, i
    cdef double* sums = <double*>(job.scratch + thread * job.scratch_pitch)
    cdef char* out
    cdef const char* rows
    for table in range(first, min(first + job.tables_per_task, job.tables)):
        out = job.data[0] + table * dense * job.itemsize
        rows = job.data[2] + table * job.count * job.width * job.itemsize
        if job.itemsize == 8:
            add_rows(job, <double*>out, <const double*>rows)
        else:
            add_rows(job, sums, <const float*>rows)
            for i in range(dense):
                (<float*>out)[i] = <float>sums[i]


cdef void add_some(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Adding job = (<Adding*>data)[0]
    cdef Py_ssize_t row = task * job.rows_per_task, end = min(row + job.rows_per_task, job.size)
    cdef Py_ssize_t pitch = job.width * job.itemsize, first
    cdef double* sums = <double*>(job.scratch + thread * job.scratch_pitch)
    while row < end:
        first = row
        while row < end and job.firsts[row] < 0:
            row += 1
        if row > first and not job.onto:
            memset(job.table + first * pitch, 0, (row - first) * pitch)
        if row < end and job.itemsize == 4:
            add_listed(job, <float*>(job.table + row * pitch), job.firsts[row], sums)
        elif row < end:
            add_listed(job, <double*>(job.table + row * pitch), job.firsts[row], sums)
        row += 1


cdef inline void add_listed(Adding job, floating* out, int64_t term, double* sums) noexcept nogil:
    cdef const floating* rows = <const floating*>job.rows
    cdef Py_ssize_t j
    if job.nexts[term] < 0:  # as most are, in a large table
        for j in range(job.width):
            out[j] = (out[j] if job.onto else 0) + rows[term * job.width + j]
        return
    memset(sums, 0, job.width * sizeof(double))
    while term >= 0:
        for j in range(job.width):
            sums[j] += rows[term * job.width + j]
        term = job.nexts[term]
    for j in range(job.width):
        out[j] = <floating>(sums[j] + out[j] if job.onto else sums[j])


cdef void add_rows(Stack job, double* table, const floating* rows) noexcept nogil:
    cdef const int64_t* indices = <const int64_t*>job.data[1]
    cdef Py_ssize_t size = job.size
    memset(table, 0, size * job.width * sizeof(double))
    if job.width == 1:
        add_each(job.count, 1, table, size, indices, rows)
    elif job.width == 2:
        add_each(job.count, 2, table, size, indices, rows)
    elif job.width == 3:
        add_each(job.count, 3, table, size, indices, rows)
    else:
        add_each(job.count, job.width, table, size, indices, rows)


cdef inline void add_each(
    Py_ssize_t count, Py_ssize_t width, double* table, Py_ssize_t size, const int64_t* indices,
    const floating* rows,
) noexcept nogil:
    cdef Py_ssize_t index, i, j
    for i in range(count):
        index = indices[i]
        if 0 <= index < size:
            for j in range(width):
                table[index * width + j] += rows[i * width + j]
