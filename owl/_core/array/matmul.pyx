"""Stacks of matrix products of any strides, and how they are shared among threads."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY
from libc.string cimport memcpy

from owl._core.array.blocking cimport (
    MOST_ROWS, THREAD_BYTES, Plan, copies_a, multiply_block, pack_block, panel_step
)
from owl._core.array.reduce cimport can_multiply
from owl._core.array.stack cimport Stack, entry
from owl._core.runtime.job cimport DONE, Job, Status, in_lines
from owl._core.runtime.memory cimport aligned_bytes, allocate
from owl._core.runtime.parallel cimport (
    in_even_blocks, pieces, run_tasks, threads_for, threads_within
)
from owl._core.runtime.simd cimport (
    OWL_DOT, PANEL_DEPTH, Reduction, product_nanoseconds, routines_for_work
)

cnp.import_array()

cdef enum:
    ROW_UNIT = 4  # tiles can cover any multiple of this
    MOST_CONSTANT_BYTES = 32 << 20  # a larger constant is not worth a second copy
    MOST_PART_BYTES = 32 << 20
    SHORTEST_SUM = 16  # contiguous elements, for which a weighted sum beats the tile
    LONGEST_SUM = 2048  # ... and up to which it is as accurate
    TASK_NANOSECONDS = 10_000  # small matrices are handed out in lots of about this much work
    # Bringing an element of a factor to a task takes about as long as so many multiplications.
    READING = 3
    PACKING = 8
    TRANSPOSING = 12


cdef Py_ssize_t share_out(Plan* plan, double nanoseconds_each, int threads) noexcept nogil:
    """Choose the tasks and count them. No choice changes the order of any sum."""
    cdef Py_ssize_t width = plan.routines.panel_columns, wanted = 1 if threads == 1 else 2 * threads
    plan.count_per_task = 1 + <Py_ssize_t>(TASK_NANOSECONDS / nanoseconds_each)
    cdef Py_ssize_t lots = pieces(plan.count, plan.count_per_task), tasks = 0
    cdef Py_ssize_t fewest = pieces(plan.rows, MOST_ROWS), down, rows, columns, count
    cdef double per_row = TRANSPOSING if copies_a(plan) else READING
    cdef double per_column = (
        READING if plan.packed else PACKING if plan.b.column == plan.routines.itemsize
        else TRANSPOSING
    )
    cdef double time, least = INFINITY
    for down in range(fewest, fewest + pieces(wanted, lots)):
        rows = pieces(pieces(plan.rows, down), ROW_UNIT) * ROW_UNIT
        count = lots * pieces(plan.rows, rows)
        columns = pieces(pieces(plan.columns, width), pieces(wanted, count)) * width
        count *= pieces(plan.columns, columns)
        time = pieces(count, threads) * ((rows + per_column) * columns + rows * per_row)
        if time < least:
            plan.rows_per_task, plan.columns_per_task, tasks, least = rows, columns, count, time
    return tasks


cdef inline Py_ssize_t part_bytes(const Plan* plan) noexcept nogil:
    return in_lines(plan.rows * plan.columns * plan.routines.itemsize)


cdef inline void add_row(
    floating* total, const char* parts, const Plan* plan, const floating* bias
) noexcept nogil:
    """Add up a row of the parts, in the order in which the tile would have."""
    cdef const floating* part
    cdef Py_ssize_t i, j, columns = plan.columns
    memcpy(total, parts, columns * sizeof(floating))
    for i in range(1, pieces(plan.depth, plan.block)):
        part = <const floating*>(parts + i * part_bytes(plan))
        for j in range(columns):
            total[j] += part[j]
    for j in range(columns if bias != NULL else 0):
        total[j] += bias[j]
    for j in range(columns if plan.relu else 0):
        total[j] = 0 if total[j] <= 0 else total[j]


cdef void add_parts(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Plan* plan = <Plan*>data
    cdef Py_ssize_t top = task * plan.rows_per_task, row
    cdef const char* parts
    for row in range(top, min(top + plan.rows_per_task, plan.rows)):
        parts = plan.scratch + row * plan.columns * plan.routines.itemsize
        if plan.routines.itemsize == sizeof(float):
            add_row(<float*>entry(&plan.c, 0, row, 0), parts, plan, <const float*>plan.bias)
        else:
            add_row(<double*>entry(&plan.c, 0, row, 0), parts, plan, <const double*>plan.bias)


cdef inline bint suits_sums(const Plan* plan, Py_ssize_t size) noexcept:
    """Tell whether b's matrices are single columns, which leave the tile nothing to reuse."""
    if plan.columns > 1 or plan.b.row != size:
        return False
    if plan.a.column == size:
        return SHORTEST_SUM <= plan.depth <= LONGEST_SUM
    is_dense = plan.a.row == plan.c.row == size
    return is_dense and plan.rows >= SHORTEST_SUM and plan.depth <= PANEL_DEPTH


cdef void sum_with_weights(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Plan* plan = <Plan*>data
    cdef Py_ssize_t down = pieces(plan.rows, plan.rows_per_task), matrix
    cdef Py_ssize_t top = task % down * plan.rows_per_task
    cdef Py_ssize_t first = task // down * plan.count_per_task
    cdef bint along_rows = plan.a.column == plan.routines.itemsize
    cdef Reduction job
    job.reducer, job.count = OWL_DOT, min(plan.rows_per_task, plan.rows - top)
    job.length, job.out_pitch = plan.depth, plan.c.row
    job.x_pitch = plan.a.row if along_rows else plan.a.column
    for matrix in range(first, min(first + plan.count_per_task, plan.count)):
        job.x, job.weights = entry(&plan.a, matrix, top, 0), entry(&plan.b, matrix, 0, 0)
        job.out = entry(&plan.c, matrix, top, 0)
        if along_rows:
            plan.routines.reduce_rows(&job)
        else:
            plan.routines.reduce_columns(&job)


cdef inline Stack transposed(Stack x) noexcept:
    return Stack(x.data, x.matrix, x.column, x.row)


cdef class Multiply(Job):
    cdef Plan plan
    cdef bint biased, by_sums
    cdef object packed_b  # if it is a constant

    def pack_once(self, dict copies):
        """Pack a constant b now, unless `copies` has it in this job's layout already."""
        cdef Plan* plan = &self.plan
        cdef Py_ssize_t width = plan.routines.panel_columns, blocks = pieces(plan.depth, plan.block)
        cdef double size = <double>blocks * pieces(plan.columns, width) * panel_step(plan)
        if plan.count > 1 or plan.columns < 2 * width or size > MOST_CONSTANT_BYTES:
            return
        cdef tuple layout = (type(self), plan.routines.lanes, width)
        cdef bint is_new = layout not in copies
        self.packed_b = aligned_bytes(<Py_ssize_t>size) if is_new else copies[layout]
        plan.packed = (<cnp.ndarray>self.packed_b).data
        if is_new:
            plan.b.data = (<cnp.ndarray?>self.arrays[1]).data
            run_tasks(pack_block, plan, blocks, threads_for(0.2 * size))
            copies[layout] = self.packed_b

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        plan.a.data, plan.b.data, plan.c.data = data[0], data[1], data[2]
        plan.bias, plan.scratch = data[3] if self.biased else NULL, scratch
        if threads > 1 and self.shared_bytes:
            self.run_in_parts(&plan, threads)
        else:
            self.run_stack(&plan, threads)
        return DONE

    cdef void run_stack(self, Plan* plan, int threads) noexcept nogil:
        cdef Py_ssize_t tasks = share_out(plan, self.nanoseconds / plan.count, threads)
        if self.by_sums:
            run_tasks(sum_with_weights, plan, tasks, threads)
        else:
            run_tasks(multiply_block, plan, tasks, threads)

    cdef void prefer_sums(self, Py_ssize_t itemsize) noexcept:
        """Use weighted sums if they suit the product, or its transpose."""
        cdef Plan mirror = self.plan
        mirror.a, mirror.b = transposed(self.plan.b), transposed(self.plan.a)
        mirror.c = transposed(self.plan.c)
        mirror.rows, mirror.columns = self.plan.columns, self.plan.rows
        if suits_sums(&mirror, itemsize):
            self.plan, self.arrays = mirror, (self.arrays[1], self.arrays[0], self.arrays[2])
        self.by_sums = suits_sums(&self.plan, itemsize)

    cdef void run_in_parts(self, Plan* plan, int threads) noexcept nogil:
        """Share out the depth, so that each element of the factors goes to only one task."""
        cdef Plan parts = plan[0]
        cdef Py_ssize_t size = plan.routines.itemsize
        parts.in_parts, parts.count = True, pieces(plan.depth, plan.block)
        parts.a.matrix = parts.b.matrix = 0
        parts.c = Stack(plan.scratch, part_bytes(plan), plan.columns * size, size)
        parts.bias, parts.relu, parts.scratch = NULL, False, plan.scratch + self.shared_bytes
        self.run_stack(&parts, threads)
        threads = threads_within(0.1 * self.shared_bytes, threads)
        plan.rows_per_task = pieces(plan.rows, threads)
        run_tasks(add_parts, plan, pieces(plan.rows, plan.rows_per_task), threads)

    cdef void estimate(self, Py_ssize_t itemsize) noexcept:
        """Complete a job whose plan has its shapes and strides."""
        cdef Plan* plan = &self.plan
        cdef double products = <double>plan.count * plan.rows * plan.depth * plan.columns
        plan.routines = routines_for_work(itemsize, products / 4)
        plan.block, self.bytes_per_thread = in_even_blocks(plan.depth, PANEL_DEPTH), THREAD_BYTES
        cdef Py_ssize_t blocks = pieces(plan.depth, plan.block)
        cdef Py_ssize_t side = max(plan.rows, plan.columns)
        # A small, deep product, such as a weight's gradient, gets room for each block's own sum.
        if plan.count == 1 and blocks > 3 and plan.depth >= 4 * side and side <= 2 * PANEL_DEPTH:
            if <double>blocks * part_bytes(plan) <= MOST_PART_BYTES:
                self.shared_bytes = blocks * part_bytes(plan)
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
    if plan.count > 1 and not (job.biased or relu):
        job.prefer_sums(sizeof(floating))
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
