"""Stacks of matrix products of any strides, blocked round the register tile."""

cimport numpy as cnp
from cython cimport floating
from libc.stdlib cimport llabs

from owl._core.array.reduce cimport can_multiply
from owl._core.array.stack cimport Stack, entry, multiples
from owl._core.runtime.job cimport DONE, Job, Status, in_lines
from owl._core.runtime.memory cimport allocate
from owl._core.runtime.parallel cimport in_even_blocks, pieces, run_tasks
from owl._core.runtime.simd cimport (
    CACHE_LINE, CACHED_BYTES, PANEL_BYTES, PANEL_DEPTH, Product, Routines, finish_with,
    is_read_in_place, panel_pitch, product_nanoseconds, routines_for_work,
)

cnp.import_array()

cdef enum:
    ROW_UNIT = 24  # a multiple of every tile's height
    # A panel is packed for this many rows of a, which stay in L2 while the panels pass.
    MOST_ROWS = 11 * ROW_UNIT
    PACKED_BYTES = 4 * (PANEL_BYTES + CACHE_LINE)  # of panels that are packed together, for L2
    THREAD_BYTES = PACKED_BYTES + MOST_ROWS * (PANEL_DEPTH * 8 + CACHE_LINE)
    SHALLOW = 32
    TASK_NANOSECONDS = 10_000  # small matrices are handed out in lots of about this much work

cdef struct Plan:
    const Routines* routines
    Stack a, b, c
    Py_ssize_t count, rows, depth, columns
    Py_ssize_t count_per_task, rows_per_task, columns_per_task
    const char* bias
    bint relu
    char* scratch


cdef void multiply_block(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef const Routines* routines = plan.routines
    cdef Py_ssize_t across = pieces(plan.columns, plan.columns_per_task)
    cdef Py_ssize_t down = pieces(plan.rows, plan.rows_per_task)
    cdef Py_ssize_t left = task % across * plan.columns_per_task
    cdef Py_ssize_t top = task // across % down * plan.rows_per_task
    cdef Py_ssize_t first = task // across // down * plan.count_per_task
    cdef Py_ssize_t right = min(left + plan.columns_per_task, plan.columns)

    cdef Py_ssize_t a_rows[MOST_ROWS]
    cdef Py_ssize_t c_rows[MOST_ROWS]
    cdef Py_ssize_t a_steps[PANEL_DEPTH]
    cdef Py_ssize_t b_rows[PANEL_DEPTH]
    cdef char* panel = plan.scratch + thread * THREAD_BYTES
    cdef char* copy = panel + PACKED_BYTES
    cdef Product product
    product.a_rows, product.a_steps, product.c_rows = a_rows, a_steps, c_rows
    product.rows = min(plan.rows_per_task, plan.rows - top)
    product.streams = NULL

    # Each column of a large transposed `a` would cost a tile a cache line, and perhaps a page.
    cdef bint copy_a = plan.a.row == routines.itemsize and llabs(plan.a.column) > CACHE_LINE
    cdef Py_ssize_t block = in_even_blocks(plan.depth, PANEL_DEPTH)
    cdef Py_ssize_t copy_pitch = in_lines(block * routines.itemsize) | CACHE_LINE
    multiples(a_rows, product.rows, copy_pitch if copy_a else plan.a.row)
    multiples(a_steps, block, routines.itemsize if copy_a else plan.a.column)
    multiples(b_rows, block, plan.b.row)
    multiples(c_rows, product.rows, plan.c.row)

    cdef Py_ssize_t matrix, start, column
    for matrix in range(first, min(first + plan.count_per_task, plan.count)):
        start = 0
        while start < plan.depth:
            product.depth, product.accumulate = min(block, plan.depth - start), start > 0
            product.a = entry(&plan.a, matrix, top, start)
            if copy_a:
                routines.transpose(
                    copy, copy_pitch, product.a, plan.a.column, product.depth, product.rows
                )
                product.a = copy
            column = left
            while column < right:
                product.c = entry(&plan.c, matrix, top, column)
                product.panel = entry(&plan.b, matrix, start, column)
                finish_with(
                    &product, start + block >= plan.depth,
                    plan.bias, column * routines.itemsize, plan.relu,
                )
                multiply_some(plan, &product, right - column, b_rows, panel)
                column += product.columns
            start += block


cdef inline void multiply_some(
    const Plan* plan, Product* product, Py_ssize_t columns, const Py_ssize_t* b_rows, char* room
) noexcept nogil:
    """Multiply by one panel of b or by a packed block, and leave its width in the product."""
    cdef const Routines* routines = plan.routines
    cdef const char* b = product.panel
    cdef Py_ssize_t width = routines.panel_columns
    product.columns = min(width, columns)
    cdef bint is_packed = (
        plan.columns == width and plan.b.column == routines.itemsize
        and plan.b.row == panel_pitch(routines, width)
    )
    if is_packed or is_read_in_place(routines, product, plan.b.column):
        product.panel_pitch, product.next_panel = plan.b.row, product.columns * routines.itemsize
        routines.multiply(product)
        return
    product.panel, product.panel_pitch = room, panel_pitch(routines, product.columns)
    if columns < 2 * width:
        product.next_panel = 0
        routines.pack(room, b, b_rows, product.depth, product.columns, plan.b.column)
        routines.multiply(product)
        return
    # The spare line keeps the panels' rows apart in the cache's sets.
    product.next_panel = product.depth * product.panel_pitch + CACHE_LINE
    product.columns = width * in_even_blocks(columns // width, PACKED_BYTES // product.next_panel)
    routines.pack_panels(product, b, b_rows, plan.b.column)
    routines.multiply_panels(product)


cdef Py_ssize_t share_out(Plan* plan, double nanoseconds_each, int threads) noexcept nogil:
    """Choose the tasks and count them. No choice changes the order of any sum."""
    cdef Py_ssize_t width = plan.routines.panel_columns, wanted = 1 if threads == 1 else 2 * threads
    cdef Py_ssize_t panels = pieces(plan.columns, width)
    plan.count_per_task = 1 + <Py_ssize_t>(TASK_NANOSECONDS / nanoseconds_each)
    cdef Py_ssize_t lots = pieces(plan.count, plan.count_per_task)
    # A shallow product waits for its large result's memory, which is quicker a few rows at a time.
    cdef bint is_shallow = (
        plan.depth <= SHALLOW and panels > 2 and plan.rows * plan.c.row > CACHED_BYTES
    )
    cdef Py_ssize_t most_rows = ROW_UNIT if is_shallow else MOST_ROWS
    cdef Py_ssize_t down = max(pieces(plan.rows, most_rows), pieces(threads, lots * panels))
    if plan.rows >= 2 * plan.columns:  # so that a, the larger factor, is read by fewer tasks
        down = max(down, min(pieces(wanted, lots), plan.rows // (4 * ROW_UNIT)))
    plan.rows_per_task = pieces(pieces(plan.rows, down), ROW_UNIT) * ROW_UNIT
    down = pieces(plan.rows, plan.rows_per_task)
    plan.columns_per_task = pieces(panels, pieces(wanted, lots * down)) * width
    return lots * down * pieces(plan.columns, plan.columns_per_task)


cdef class Multiply(Job):
    cdef Plan plan
    cdef bint biased

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        plan.a.data, plan.b.data, plan.c.data = data[0], data[1], data[2]
        plan.bias, plan.scratch = data[3] if self.biased else NULL, scratch
        cdef Py_ssize_t tasks = share_out(&plan, self.nanoseconds / plan.count, threads)
        run_tasks(multiply_block, &plan, tasks, threads)
        return DONE

    cdef void estimate(self, Py_ssize_t itemsize) noexcept:
        """Complete a job whose plan has its shapes and strides."""
        cdef Plan* plan = &self.plan
        cdef double products = <double>plan.count * plan.rows * plan.depth * plan.columns
        plan.routines = routines_for_work(itemsize, products / 4)
        self.bytes_per_thread = THREAD_BYTES
        # Twice the tile's best time: packing and cold caches weigh most where threads begin to pay.
        self.nanoseconds = plan.count * (
            20 + 2 * product_nanoseconds(plan.routines, plan.rows + 8, plan.depth, plan.columns)
        )


def matmul(
    const floating[:, :, :] a,
    const floating[:, :, :] b,
    floating[:, :, :] out,
    const floating[::1] bias=None,
    bint relu=False,
):
    """A job that sets ``out[i] = a[i] @ b[i] + bias``, or its relu. No axis may be empty."""
    cdef Multiply job = Multiply()
    cdef Plan* plan = &job.plan
    plan.count, plan.rows = a.shape[0], a.shape[1]
    plan.depth, plan.columns = a.shape[2], b.shape[2]
    if (
        (b.shape[0], b.shape[1]) != (plan.count, plan.depth)
        or (out.shape[0], out.shape[1], out.shape[2]) != (plan.count, plan.rows, plan.columns)
        or (bias is not None and bias.shape[0] != plan.columns)
        or 0 in (plan.count, plan.rows, plan.depth, plan.columns)
    ):
        raise ValueError("matmul: the shapes must match, and must not be empty")
    if plan.columns > 1 and out.strides[2] != sizeof(floating):
        raise ValueError("matmul: the rows of the result must be contiguous")
    plan.relu, job.biased = relu, bias is not None
    plan.a = Stack(NULL, a.strides[0], a.strides[1], a.strides[2])
    plan.b = Stack(NULL, b.strides[0], b.strides[1], b.strides[2])
    plan.c = Stack(NULL, out.strides[0], out.strides[1], sizeof(floating))
    job.arrays = (a.base, b.base, out.base) + ((bias.base,) if job.biased else ())
    job.estimate(sizeof(floating))
    return job


def multiply_matrices(a, b):
    """Multiply two matrices at once, with no memoryviews. Return NotImplemented for all else."""
    if not can_multiply(a, b):
        return NotImplemented
    cdef cnp.ndarray left = <cnp.ndarray>a, right = <cnp.ndarray>b
    # With a vector for a factor there is nothing for the tile to reuse.
    if left.ndim != 2 or right.ndim != 2 or left.shape[0] == 1 or right.shape[1] == 1:
        return NotImplemented
    cdef Multiply job = Multiply()
    cdef Plan* plan = &job.plan
    plan.count, plan.rows = 1, left.shape[0]
    plan.depth, plan.columns = left.shape[1], right.shape[1]
    cdef cnp.ndarray out = allocate(2, [plan.rows, plan.columns], cnp.PyArray_TYPE(left))
    plan.a = Stack(NULL, 0, left.strides[0], left.strides[1])
    plan.b = Stack(NULL, 0, right.strides[0], right.strides[1])
    plan.c = Stack(NULL, 0, out.strides[0], out.strides[1])
    job.arrays = (a, b, out)
    job.estimate(left.itemsize)
    job()
    return out
