"""Triangular systems and Cholesky's factor, by forward substitution on the register tile.

A *strip* of the solution's columns lies in scratch space as a packed panel. Each few rows of it get
the product of the triangle with all the rows above, and are then finished one by one. Finished rows
are kept negated, since the tile can only add.

Cholesky's factor L solves ``L @ L.T = A`` in the same way. Each strip of L.T needs only the rows of
L that are finished by then.
"""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport sqrt
from libc.string cimport memset

from owl._core.array.stack cimport Stack, entry, multiples, stack_like
from owl._core.runtime.job cimport DONE, FAILED, Job, Status, in_lines
from owl._core.runtime.parallel cimport pieces, run_tasks
from owl._core.runtime.simd cimport (
    PANEL_DEPTH, Product, Routines, panel_pitch, product_nanoseconds, routines_for_work
)

import numpy as np

cnp.import_array()

cdef enum:
    ROWS = 6  # of the widest tile
    TASK_NANOSECONDS = 10_000

cdef struct Plan:
    const Routines* routines
    Stack triangle, sides, solution
    Py_ssize_t count, size, columns
    bint factorises  # whether the solution is the triangle's transpose
    Py_ssize_t strips_per_task, thread_bytes
    char* scratch
    bint failed

cdef struct Strip:
    Py_ssize_t matrix, left, height
    char* panel
    Product product


cdef inline void add_rows_above(
    const Plan* plan, Strip* strip, Py_ssize_t top, Py_ssize_t rows, Py_ssize_t first
) noexcept nogil:
    """Add to some rows of the panel the terms of its finished rows from `first` on."""
    cdef Product* product = &strip.product
    product.rows, product.c = rows, strip.panel + top * product.panel_pitch
    while first < top:
        product.depth = min(PANEL_DEPTH, top - first)
        product.a = entry(&plan.triangle, strip.matrix, top, first)
        product.panel = strip.panel + first * product.panel_pitch
        plan.routines.multiply(product)
        first += product.depth


cdef inline bint finish_row(
    const Plan* plan, const Strip* strip, Py_ssize_t i, floating* row
) noexcept nogil:
    """Divide a row by its pivot and store it, or return False if there is no pivot."""
    cdef floating* diagonal = <floating*>entry(&plan.triangle, strip.matrix, i, i)
    cdef char* out = entry(&plan.solution, strip.matrix, i, strip.left)
    cdef Py_ssize_t start = 0, columns = strip.product.columns, step = plan.solution.column, j
    if plan.factorises and i >= strip.left:
        start = i - strip.left + 1
        if row[start - 1] <= 0:
            return False
        diagonal[0] = <floating>sqrt(row[start - 1])
        memset(row, 0, start * sizeof(floating))
    cdef floating pivot = -diagonal[0]
    for j in range(start, columns):
        row[j] /= pivot
    for j in range(start, columns):
        (<floating*>(out + j * step))[0] = -row[j]
    return pivot != 0


cdef bint solve_strip(const Plan* plan, Strip* strip, const Py_ssize_t* side_rows) noexcept nogil:
    cdef const Routines* routines = plan.routines
    cdef Py_ssize_t pitch = strip.product.panel_pitch, block, top, i
    cdef bint has_pivot
    for block in range(pieces(strip.height, PANEL_DEPTH)):
        top = block * PANEL_DEPTH
        routines.pack(
            strip.panel + top * pitch, entry(&plan.sides, strip.matrix, top, strip.left), side_rows,
            min(PANEL_DEPTH, strip.height - top), strip.product.columns, plan.sides.column,
        )
    for block in range(pieces(strip.height, ROWS)):
        top = block * ROWS
        add_rows_above(plan, strip, top, min(ROWS, strip.height - top), 0)
        for i in range(top, min(top + ROWS, strip.height)):
            add_rows_above(plan, strip, i, 1, top)
            if routines.itemsize == 4:
                has_pivot = finish_row(plan, strip, i, <float*>(strip.panel + i * pitch))
            else:
                has_pivot = finish_row(plan, strip, i, <double*>(strip.panel + i * pitch))
            if not has_pivot:
                return False
    return True


cdef void solve_strips(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t width = plan.routines.panel_columns, across = pieces(plan.columns, width)
    cdef Py_ssize_t triangle_rows[ROWS]
    cdef Py_ssize_t panel_rows[ROWS]
    cdef Py_ssize_t steps[PANEL_DEPTH]
    cdef Py_ssize_t side_rows[PANEL_DEPTH]
    multiples(triangle_rows, ROWS, plan.triangle.row)
    multiples(steps, min(plan.size, PANEL_DEPTH), plan.triangle.column)
    multiples(side_rows, min(plan.size, PANEL_DEPTH), plan.sides.row)

    cdef Strip strip
    cdef Product* product = &strip.product
    memset(&strip, 0, sizeof(Strip))
    strip.panel = plan.scratch + thread * plan.thread_bytes
    product.a_rows, product.a_steps, product.c_rows = triangle_rows, steps, panel_rows
    product.accumulate = True
    cdef Py_ssize_t first = task * plan.strips_per_task, number
    for number in range(first, min(first + plan.strips_per_task, plan.count * across)):
        strip.matrix, strip.left = number // across, number % across * width
        product.columns = min(width, plan.columns - strip.left)
        product.panel_pitch = panel_pitch(plan.routines, product.columns)
        multiples(panel_rows, ROWS, product.panel_pitch)
        strip.height = strip.left + product.columns if plan.factorises else plan.size
        if not solve_strip(plan, &strip, side_rows):
            plan.failed = True
            return


cdef class Substitution(Job):
    cdef Plan plan

    cdef void estimate(self, Py_ssize_t itemsize) noexcept:
        """Complete a job whose plan has its shapes and strides."""
        cdef Plan* plan = &self.plan
        cdef double depth = plan.size / (6.0 if plan.factorises else 2.0)
        plan.routines = routines_for_work(itemsize, plan.size * depth * plan.columns / 4)
        cdef Py_ssize_t width = plan.routines.panel_columns, across = pieces(plan.columns, width)
        cdef double each = 50 + plan.size * (20 * across + plan.columns)
        each += 2 * product_nanoseconds(plan.routines, plan.size, depth, plan.columns)
        # The strips of one factor wait for each other.
        cdef Py_ssize_t lot = across if plan.factorises else 1
        plan.strips_per_task = lot * (1 + <Py_ssize_t>(TASK_NANOSECONDS * across / (each * lot)))
        self.bytes_per_thread = plan.thread_bytes = in_lines(plan.size * width * itemsize)
        self.nanoseconds = plan.count * each

    cdef Status substitute(self, Plan* plan, char* scratch, int threads) noexcept nogil:
        cdef Py_ssize_t strips = plan.count * pieces(plan.columns, plan.routines.panel_columns)
        plan.scratch = scratch
        run_tasks(solve_strips, plan, pieces(strips, plan.strips_per_task), threads)
        return FAILED if plan.failed else DONE


cdef class SolveLower(Substitution):
    """Set ``out[i]`` so that ``np.tril(a[i]) @ out[i] == b[i]``."""

    def __init__(self, cnp.ndarray a not None, cnp.ndarray b not None, cnp.ndarray out not None):
        cdef Plan* plan = &self.plan
        plan.count, plan.size, plan.columns = shape = (<object>out).shape
        cdef int kind = cnp.PyArray_TYPE(out)
        plan.triangle = stack_like(a, (plan.count, plan.size, plan.size), kind)
        plan.sides, plan.solution = stack_like(b, shape, kind), stack_like(out, shape, kind)
        self.arrays = a, b, out
        self.estimate(out.itemsize)

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        plan.triangle.data, plan.sides.data, plan.solution.data = data[0], data[1], data[2]
        return self.substitute(&plan, scratch, threads)

    cdef object error(self, char** data):
        return np.linalg.LinAlgError("a triangular matrix is singular: its diagonal has a 0")


cdef class Cholesky(Substitution):
    """Set each C-ordered ``out[i]`` to the lower factor of ``a[i]``, from its lower triangle."""

    def __init__(self, cnp.ndarray a not None, cnp.ndarray out not None):
        cdef Plan* plan = &self.plan
        plan.count, plan.size, _ = (<object>out).shape
        plan.columns, plan.factorises = plan.size, True
        shape, kind = (plan.count, plan.size, plan.size), cnp.PyArray_TYPE(out)
        plan.triangle, plan.solution = stack_like(out, shape, kind), stack_like(out.mT, shape, kind)
        plan.sides = stack_like(a.mT, shape, kind)
        if not cnp.PyArray_IS_C_CONTIGUOUS(out):
            raise ValueError("the factors must be C-ordered")
        self.arrays = a, out
        self.estimate(out.itemsize)

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        plan.sides.data = data[0]
        plan.triangle.data = plan.solution.data = data[1]
        memset(data[1], 0, plan.count * plan.size * plan.size * plan.routines.itemsize)
        return self.substitute(&plan, scratch, threads)

    cdef object error(self, char** data):
        return np.linalg.LinAlgError("cholesky: the matrix is not positive definite")
