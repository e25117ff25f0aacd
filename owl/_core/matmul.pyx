"""Stacks of matrix products of any strides, blocked round the register tile."""

cimport numpy as cnp
from cython cimport floating
from libc.stdlib cimport llabs

from owl._core.memory cimport scratch
from owl._core.parallel cimport pieces, run_tasks, threads_for
from owl._core.simd cimport (
    CACHE_LINE, PANEL_BYTES, PANEL_DEPTH, Product, Routines, product_nanoseconds, routines_for
)
from owl._core.walk cimport copy_run

cdef enum:
    ROW_UNIT = 24  # a multiple of every tile's height
    # A panel is packed for this many rows of a, which stay in L2 while the panels pass.
    MOST_ROWS = 11 * ROW_UNIT
    COPY_PITCH = MOST_ROWS * 8 + CACHE_LINE
    TASK_NANOSECONDS = 10_000  # small matrices are handed out in lots of about this much work

cdef struct Stack:
    char* data
    Py_ssize_t matrix, row, column  # strides

cdef struct Job:
    const Routines* routines
    Stack a, b, c
    Py_ssize_t count, rows, depth, columns
    Py_ssize_t count_per_task, rows_per_task, columns_per_task
    char* scratch
    Py_ssize_t scratch_pitch


cdef inline void multiples(Py_ssize_t* table, Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        table[i] = i * step


cdef void multiply_block(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef const Routines* routines = job.routines
    cdef Py_ssize_t across = pieces(job.columns, job.columns_per_task)
    cdef Py_ssize_t down = pieces(job.rows, job.rows_per_task)
    cdef Py_ssize_t left = task % across * job.columns_per_task
    cdef Py_ssize_t top = task // across % down * job.rows_per_task
    cdef Py_ssize_t first = task // across // down * job.count_per_task
    cdef Py_ssize_t right = min(left + job.columns_per_task, job.columns)

    cdef Py_ssize_t a_rows[MOST_ROWS]
    cdef Py_ssize_t c_rows[MOST_ROWS]
    cdef Py_ssize_t a_steps[PANEL_DEPTH]
    cdef Py_ssize_t b_rows[PANEL_DEPTH]
    cdef char* panel = job.scratch + thread * job.scratch_pitch
    cdef char* copy = panel + PANEL_BYTES
    cdef Product product
    product.a_rows, product.a_steps, product.c_rows, product.panel = a_rows, a_steps, c_rows, panel
    product.rows = min(job.rows_per_task, job.rows - top)

    # The columns of a large transposed `a` lie on separate pages, and crowd a few cache sets.
    cdef bint copy_a = llabs(job.a.column) > max(llabs(job.a.row), 4 * CACHE_LINE)
    cdef Py_ssize_t block = pieces(job.depth, pieces(job.depth, PANEL_DEPTH))
    multiples(a_rows, product.rows, routines.itemsize if copy_a else job.a.row)
    multiples(a_steps, block, COPY_PITCH if copy_a else job.a.column)
    multiples(b_rows, block, job.b.row)
    multiples(c_rows, product.rows, job.c.row)

    cdef Py_ssize_t matrix, start, column, k
    for matrix in range(first, min(first + job.count_per_task, job.count)):
        start = 0
        while start < job.depth:
            product.depth, product.accumulate = min(block, job.depth - start), start > 0
            product.a = entry(&job.a, matrix, top, start)
            if copy_a:
                for k in range(product.depth):
                    copy_run(
                        copy + k * COPY_PITCH, product.a + k * job.a.column,
                        product.rows, job.a.row, routines.itemsize,
                    )
                product.a = copy
            column = left
            while column < right:
                product.columns = min(routines.panel_columns, right - column)
                product.c = entry(&job.c, matrix, top, column)
                routines.pack(
                    panel, entry(&job.b, matrix, start, column), b_rows,
                    product.depth, product.columns, job.b.column,
                )
                routines.multiply(&product)
                column += product.columns
            start += block


cdef inline char* entry(
    const Stack* stack, Py_ssize_t matrix, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    return stack.data + matrix * stack.matrix + row * stack.row + column * stack.column


cdef Py_ssize_t share_out(Job* job, double nanoseconds_each, int threads) noexcept nogil:
    """Choose the tasks and count them. No choice changes the order of any sum."""
    cdef Py_ssize_t width = job.routines.panel_columns, wanted = 1 if threads == 1 else 4 * threads
    cdef Py_ssize_t panels = pieces(job.columns, width)
    job.count_per_task = 1 + <Py_ssize_t>(TASK_NANOSECONDS / (20 + nanoseconds_each))
    cdef Py_ssize_t lots = pieces(job.count, job.count_per_task)
    cdef Py_ssize_t down = max(pieces(job.rows, MOST_ROWS), pieces(threads, lots * panels))
    job.rows_per_task = pieces(pieces(job.rows, down), ROW_UNIT) * ROW_UNIT
    down = pieces(job.rows, job.rows_per_task)
    job.columns_per_task = pieces(panels, pieces(wanted, lots * down)) * width
    return lots * down * pieces(job.columns, job.columns_per_task)


def matmul(const floating[:, :, :] a, const floating[:, :, :] b, floating[:, :, ::1] out):
    """Set ``out[i] = a[i] @ b[i]``. No axis may be empty."""
    cdef Job job
    job.count, job.rows, job.depth, job.columns = a.shape[0], a.shape[1], a.shape[2], b.shape[2]
    if (
        (b.shape[0], b.shape[1]) != (job.count, job.depth)
        or (out.shape[0], out.shape[1], out.shape[2]) != (job.count, job.rows, job.columns)
        or 0 in (job.count, job.rows, job.depth, job.columns)
    ):
        raise ValueError("matmul: the shapes must match, and must not be empty")
    job.routines = routines_for(sizeof(floating))
    job.a = Stack(<char*>&a[0, 0, 0], a.strides[0], a.strides[1], a.strides[2])
    job.b = Stack(<char*>&b[0, 0, 0], b.strides[0], b.strides[1], b.strides[2])
    job.c = Stack(<char*>&out[0, 0, 0], out.strides[0], out.strides[1], sizeof(floating))

    cdef double each = product_nanoseconds(job.routines, job.rows + 8, job.depth, job.columns)
    cdef int threads = threads_for(job.count * (20 + each))
    cdef cnp.ndarray space = scratch(threads, PANEL_BYTES + PANEL_DEPTH * COPY_PITCH)
    job.scratch, job.scratch_pitch = space.data, space.shape[1]
    with nogil:
        run_tasks(multiply_block, &job, share_out(&job, each, threads), threads)
