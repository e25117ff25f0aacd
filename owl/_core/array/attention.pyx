"""Attention and its adjoints: check the arrays, and share the heads' pieces among threads."""

cimport numpy as cnp
from libc.math cimport fabsf

from owl._core.runtime.job cimport DONE, SINGULAR, Job, Status
from owl._core.runtime.parallel cimport pieces, run_tasks, tasks_for
from owl._core.runtime.simd cimport (
    ATTENTION_UNIT, Attention, Matrix, Routines, product_nanoseconds, routines_for_work,
)


cdef extern from "runtime/subnormals.h" nogil:
    bint swap_flushing "owl_swap_flushing"(bint is_on)

cnp.import_array()

cdef enum:
    # The positions of a job's arrays. The forward pass has none after the mask.
    Q, K, V, Y, NORMS, MASK, DY, DQ, DK, DV, ARRAYS

cdef enum:
    MOST_AXES = 64
    # The rows of a piece. Its copies should stay in L2, and yet serve enough work to be worth it.
    MOST_QUERIES = 512
    MOST_KEYS = 1024
    FEWEST_BACKWARD_ROWS = 256
    BACKWARD_TASKS = 8  # at a time. Counting the threads instead would change the order of sums.

cdef float FAINT = 2.0**-40

cdef struct Plan:
    const Routines* routines
    Attention whole  # one head, without its addresses
    bint is_causal, is_singular, flushes
    int axes
    Py_ssize_t heads, queries_each, keys_each, round
    Py_ssize_t shape[MOST_AXES]
    Py_ssize_t strides[<int>ARRAYS][MOST_AXES]  # ending with those of rows and columns
    char* data[<int>ARRAYS]
    char* scratch
    Py_ssize_t scratch_each


cdef Matrix part_of(
    const Plan* plan, int array, Py_ssize_t head, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    cdef const Py_ssize_t* strides = plan.strides[array]
    cdef Matrix part = Matrix(plan.data[array], strides[plan.axes], strides[plan.axes + 1])
    cdef int axis
    if part.data != NULL:
        part.data += row * part.row + column * part.column
        for axis in range(plan.axes - 1, -1, -1):
            part.data += head % plan.shape[axis] * strides[axis]
            head //= plan.shape[axis]
    return part


cdef Attention piece_at(
    const Plan* plan, Py_ssize_t head, Py_ssize_t query, Py_ssize_t key, int thread
) noexcept nogil:
    cdef Attention piece = plan.whole
    piece.queries = min(plan.queries_each, piece.queries - query)
    piece.keys = min(plan.keys_each, piece.keys - key)
    piece.lead = query - key if plan.is_causal else piece.keys
    piece.q, piece.dq = part_of(plan, Q, head, query, 0), part_of(plan, DQ, head, query, 0)
    piece.k, piece.dk = part_of(plan, K, head, key, 0), part_of(plan, DK, head, key, 0)
    piece.v, piece.dv = part_of(plan, V, head, key, 0), part_of(plan, DV, head, key, 0)
    piece.y, piece.dy = part_of(plan, Y, head, query, 0), part_of(plan, DY, head, query, 0)
    piece.norms = part_of(plan, NORMS, head, query, 0)
    piece.mask = part_of(plan, MASK, head, query, key)
    piece.scratch = plan.scratch + thread * plan.scratch_each
    return piece


cdef Py_ssize_t rows_each(Py_ssize_t rows, Py_ssize_t parts) noexcept nogil:
    return pieces(pieces(rows, parts), ATTENTION_UNIT) * ATTENTION_UNIT


cdef bint has_faint_row(Matrix x, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """Tell whether a row of float32 isn't zero, but so small that its products may be subnormal."""
    cdef Py_ssize_t i, j
    cdef float size
    for i in range(rows):
        size = 0
        for j in range(columns):
            size += fabsf((<float*>(x.data + i * x.row + j * x.column))[0])
            if size > FAINT:
                break
        if 0 < size <= FAINT:
            return True
    return False


cdef bint is_faint(const Attention* piece) noexcept nogil:
    return (
        has_faint_row(piece.dy, piece.queries, piece.value_width)
        or has_faint_row(piece.q, piece.queries, piece.width)
        or has_faint_row(piece.k, piece.keys, piece.width)
        or has_faint_row(piece.v, piece.keys, piece.value_width)
    )


cdef void forward_task(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """A head's last queries go first, since under a causal mask they take the longest."""
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t parts = pieces(plan.whole.queries, plan.queries_each)
    cdef Py_ssize_t query = (parts - 1 - task % parts) * plan.queries_each
    cdef Attention piece = piece_at(plan, task // parts, query, 0, thread)
    plan.routines.attend(&piece)


cdef void backward_task(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """In each round, a part of the queries meets another part of the keys, as in a tournament.

    So no two tasks add to the same rows at once, and each row's sum has a fixed order.
    """
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t down = pieces(plan.whole.queries, plan.queries_each)
    cdef Py_ssize_t across = pieces(plan.whole.keys, plan.keys_each)
    cdef Py_ssize_t few = min(down, across), many = max(down, across)
    cdef Py_ssize_t home = task % few, guest = (home + plan.round) % many
    cdef bint has_home_met = plan.round > 0
    cdef bint has_guest_met = has_home_met and (home < few - 1 or guest < few)
    cdef Attention piece = piece_at(
        plan,
        task // few,
        (home if down == few else guest) * plan.queries_each,
        (guest if down == few else home) * plan.keys_each,
        thread,
    )
    piece.adds_to_dq = has_home_met if down == few else has_guest_met
    piece.adds_to_dk = has_guest_met if down == few else has_home_met
    if has_guest_met and piece.queries + piece.lead <= 0:
        return
    # Sharp attention has many weights whose products with an adjoint are subnormal, and slow.
    cdef bint was_flushing = swap_flushing(plan.flushes and not is_faint(&piece))
    if not plan.routines.attend_backwards(&piece):
        plan.is_singular = True
    swap_flushing(was_flushing)


cdef class Attend(Job):
    """Fill y and the norms or, given the `adjoints` dy, dq, dk and dv, the last three of those.

    All the arrays have the same leading axes, and none is empty. The mask may be None.
    A job that `flushes` rounds subnormal float32 adjoints to zero, unless its operands are faint.
    """

    cdef Plan plan
    cdef bint has_mask

    def __init__(
        self, q, k, v, y, norms, mask, tuple adjoints,
        double scale, bint causal, bint literal, bint flushes=False,
    ):
        cdef Plan* plan = &self.plan
        cdef Attention* whole = &plan.whole
        self.has_mask, plan.is_causal = mask is not None, causal
        plan.flushes = flushes and q.itemsize == sizeof(float)
        whole.scale, whole.is_literal, whole.is_backward = scale, literal, len(adjoints) > 0
        whole.has_flags = self.has_mask and mask.dtype.kind == "b"
        *stack, whole.queries, whole.width = q.shape
        *_, whole.keys, whole.value_width = v.shape
        plan.axes, plan.heads = len(stack), 1
        for axis, size in enumerate(stack):
            plan.shape[axis] = size
            plan.heads *= size

        arrays = (q, k, v, y, norms, mask, *adjoints)
        ends = [(rows, whole.width) for rows in (whole.queries, whole.keys)]
        ends += [(rows, whole.value_width) for rows in (whole.keys, whole.queries)]
        ends += [(whole.queries, 2), (whole.queries, whole.keys)]
        ends += [ends[Y], ends[Q], ends[K], ends[V]]
        if len(adjoints) not in (0, 4) or q.dtype.char not in "fd":
            raise ValueError("attention: it takes floats, and no adjoints or four")
        for position, x in enumerate(arrays):
            if position != MASK or self.has_mask:
                self.admit(position, x, (*stack, *ends[position]), q.dtype)
        self.arrays = tuple([x for x in arrays if x is not None])
        self.estimate(q.itemsize)

    cdef int admit(self, int position, cnp.ndarray x, tuple shape, dtype) except -1:
        if position == MASK and self.plan.whole.has_flags:
            dtype = "bool"
        if x is None or (<object>x).shape != shape or 0 in shape or x.dtype != dtype:
            raise ValueError(f"attention: expected {dtype} of shape {shape}, which isn't empty")
        if (position == Y or position > DY) and x.shape[x.ndim - 1] > 1:
            if x.strides[x.ndim - 1] != x.itemsize:
                raise ValueError("attention: the rows of results must be contiguous")
        cdef int axis
        for axis in range(x.ndim):
            self.plan.strides[position][axis] = x.strides[axis]
        return 0

    cdef void estimate(self, Py_ssize_t itemsize) noexcept:
        """Choose the largest pieces, and find the time and the scratch space."""
        cdef Plan* plan = &self.plan
        cdef Attention largest = plan.whole
        cdef Py_ssize_t queries = largest.queries, keys = largest.keys, parts
        cdef double depth = <double>plan.heads * keys * (largest.width + largest.value_width + 16)
        plan.routines = routines_for_work(itemsize, depth * queries / 4)
        self.nanoseconds = product_nanoseconds(plan.routines, depth, 2, queries + 8)
        plan.queries_each, plan.keys_each = MOST_QUERIES, keys
        if largest.is_backward:
            self.nanoseconds *= 2.5
            parts = max(1, min(queries, keys) // FEWEST_BACKWARD_ROWS)
            parts = min(parts, pieces(BACKWARD_TASKS, plan.heads))
            plan.keys_each = rows_each(keys, max(parts, pieces(keys, MOST_KEYS)))
            plan.queries_each = rows_each(queries, max(parts, pieces(queries, MOST_KEYS)))
        largest.queries, largest.keys = min(queries, plan.queries_each), min(keys, plan.keys_each)
        self.bytes_per_thread = plan.scratch_each = plan.routines.attention_bytes(&largest)

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        cdef Py_ssize_t queries = plan.whole.queries, down, across
        cdef int position
        for position in range(<int>ARRAYS if plan.whole.is_backward else <int>DY):
            if position != MASK or self.has_mask:
                plan.data[position] = data[position - (position > MASK and not self.has_mask)]
        plan.scratch = scratch
        if not plan.whole.is_backward:  # no query's result depends on its piece
            down = max(pieces(queries, MOST_QUERIES), pieces(tasks_for(threads), plan.heads))
            plan.queries_each = rows_each(queries, down)
            run_tasks(forward_task, &plan, plan.heads * pieces(queries, plan.queries_each), threads)
            return DONE
        down, across = pieces(queries, plan.queries_each), pieces(plan.whole.keys, plan.keys_each)
        while plan.round < max(down, across):
            run_tasks(backward_task, &plan, plan.heads * min(down, across), threads)
            plan.round += 1
        return SINGULAR if plan.is_singular else DONE
