"""Reductions as a tree of fixed blocks, so that float32 stays accurate and the result does
not depend on the number of threads."""

cimport numpy as cnp
from cython cimport floating

from owl._core.memory cimport scratch
from owl._core.parallel cimport pieces, run_tasks, threads_for
from owl._core.simd cimport (
    OWL_DOT, OWL_MAX, OWL_MIN, OWL_SUM, Reducer, Reduction, Routines, routines_for
)

cdef enum:
    ROW_BLOCK = 2048  # neighbouring elements in one partial result
    COLUMN_BLOCK = 32  # rows in one partial result: as many streams as a prefetcher follows
    TASK = 1 << 15  # elements

cdef dict REDUCERS = {"sum": OWL_SUM, "max": OWL_MAX, "min": OWL_MIN}

# One level of the tree: x[outer, length, inner] becomes out[outer, blocks, inner].
cdef struct Level:
    const Routines* routines
    Reducer reducer
    const char* x
    const char* weights
    char* out
    Py_ssize_t outer, length, inner, block, blocks
    Py_ssize_t outer_per_task, blocks_per_task, inner_per_task


cdef inline Py_ssize_t block_length(Py_ssize_t inner) noexcept nogil:
    return ROW_BLOCK if inner == 1 else COLUMN_BLOCK


cdef void reduce_part(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Level* level = <Level*>data
    cdef Py_ssize_t itemsize = level.routines.itemsize, row = level.inner * itemsize
    cdef Py_ssize_t across = pieces(level.inner, level.inner_per_task)
    cdef Py_ssize_t along = pieces(level.blocks, level.blocks_per_task)
    cdef Py_ssize_t column = task % across * level.inner_per_task
    cdef Py_ssize_t first_block = task // across % along * level.blocks_per_task
    cdef Py_ssize_t outer = task // across // along * level.outer_per_task
    cdef Py_ssize_t outers = min(level.outer_per_task, level.outer - outer), block, start, _
    cdef Reduction job
    job.reducer = level.reducer
    for block in range(first_block, min(first_block + level.blocks_per_task, level.blocks)):
        start = block * level.block
        job.length = min(level.block, level.length - start)
        job.x = level.x + (outer * level.length + start) * row + column * itemsize
        job.out = level.out + (outer * level.blocks + block) * row + column * itemsize
        job.weights = level.weights + start * itemsize
        if level.inner == 1:
            job.count, job.x_pitch, job.out_pitch = outers, level.length * row, level.blocks * row
            level.routines.reduce_rows(&job)
            continue
        job.count, job.x_pitch = min(level.inner_per_task, level.inner - column), row
        for _ in range(outers):
            level.routines.reduce_columns(&job)
            job.x += level.length * row
            job.out += level.blocks * row


cdef void reduce_tree(Level* level, char* out, char* partials, int threads) noexcept nogil:
    level.block = block_length(level.inner)
    level.inner_per_task = min(level.inner, TASK // COLUMN_BLOCK)
    level.blocks_per_task = max(1, TASK // (level.block * level.inner_per_task))
    while True:
        level.blocks = max(1, pieces(level.length, level.block))
        level.outer_per_task = max(1, TASK // max(1, level.length * level.inner))
        level.out = out if level.blocks == 1 else partials
        run_tasks(
            reduce_part,
            level,
            pieces(level.outer, level.outer_per_task)
            * pieces(level.blocks, level.blocks_per_task)
            * pieces(level.inner, level.inner_per_task),
            threads,
        )
        if level.blocks == 1:
            return
        level.x, level.length = partials, level.blocks
        partials += level.outer * level.blocks * level.inner * level.routines.itemsize
        if level.reducer == OWL_DOT:
            level.reducer = OWL_SUM


def reduce_middle(
    const floating[:, :, ::1] x, floating[:, ::1] out, str name, const floating[::1] weights=None
):
    """Reduce the middle axis of x into out. A sum may take `weights` along that axis."""
    cdef Level level
    level.outer, level.length, level.inner = x.shape[0], x.shape[1], x.shape[2]
    if out.shape[0] != level.outer or out.shape[1] != level.inner:
        raise ValueError("reduce_middle: out must have x's first and last axes")
    if weights is not None and weights.shape[0] != level.length:
        raise ValueError("reduce_middle: weights must be as long as x's middle axis")
    if level.outer == 0 or level.inner == 0:
        return
    level.routines = routines_for(sizeof(floating))
    level.reducer = REDUCERS[name] if weights is None else OWL_DOT
    level.x = <const char*>&x[0, 0, 0]
    level.weights = level.x if weights is None else <const char*>&weights[0]

    # Each level of the tree is less than half of the one before.
    cdef Py_ssize_t results = level.outer * level.inner
    cdef Py_ssize_t blocks = pieces(level.length, block_length(level.inner))
    cdef cnp.ndarray partials = None
    if blocks > 1:
        partials = scratch(1, 2 * blocks * results * sizeof(floating))
    cdef char* spare = partials.data if blocks > 1 else NULL
    cdef int threads = threads_for(results * (2 + 0.04 * level.length * sizeof(floating)))
    with nogil:
        reduce_tree(&level, <char*>&out[0, 0], spare, threads)
