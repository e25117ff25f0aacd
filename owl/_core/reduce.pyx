"""Reductions as a tree of fixed blocks, so that float32 stays accurate and the result does
not depend on the number of threads."""

from cython cimport floating

from owl._core.job cimport Job, in_lines
from owl._core.parallel cimport pieces, run_tasks
from owl._core.simd cimport (
    OWL_DOT, OWL_MAX, OWL_MIN, OWL_SUM, Reducer, Reduction, Routines, routines_for_work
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


cdef Reducer reducer_named(str name) except *:
    return REDUCERS[name]


cdef Py_ssize_t partial_bytes(Tree tree) noexcept nogil:
    """The room for partial results. Each level of the tree is less than half of the last."""
    cdef Py_ssize_t blocks = pieces(tree.length, block_length(tree.inner))
    return (blocks > 1) * in_lines(2 * blocks * tree.outer * tree.inner * tree.routines.itemsize)


cdef void reduce_tree(
    Tree tree, const char* x, const char* weights, char* out, char* partials, int threads
) noexcept nogil:
    cdef Level level
    level.routines, level.reducer, level.x, level.weights = tree.routines, tree.reducer, x, weights
    level.outer, level.length, level.inner = tree.outer, tree.length, tree.inner
    level.block = block_length(level.inner)
    level.inner_per_task = min(level.inner, TASK // COLUMN_BLOCK)
    level.blocks_per_task = max(1, TASK // (level.block * level.inner_per_task))
    while True:
        level.blocks = max(1, pieces(level.length, level.block))
        level.outer_per_task = max(1, TASK // max(1, level.length * level.inner))
        level.out = out if level.blocks == 1 else partials
        run_tasks(
            reduce_part,
            &level,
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


cdef class Reduce(Job):
    cdef Tree tree

    cdef bint run(self, char** data, char* scratch, int threads) noexcept nogil:
        if self.tree.outer > 0 and self.tree.inner > 0:
            reduce_tree(self.tree, data[0], data[1], data[2], scratch, threads)
        return False


def reduce_middle(
    const floating[:, :, ::1] x, floating[:, ::1] out, str name, const floating[::1] weights=None
):
    """A job that reduces the middle axis of x. A sum may take `weights` along that axis."""
    if out.shape[0] != x.shape[0] or out.shape[1] != x.shape[2]:
        raise ValueError("reduce_middle: out must have x's first and last axes")
    if weights is not None and weights.shape[0] != x.shape[1]:
        raise ValueError("reduce_middle: weights must be as long as x's middle axis")
    cdef Reduce job = Reduce()
    cdef Reducer reducer = reducer_named(name) if weights is None else OWL_DOT
    cdef double elements = x.shape[0] * x.shape[1] * x.shape[2]
    cdef const Routines* routines = routines_for_work(sizeof(floating), elements)
    job.tree = Tree(routines, reducer, x.shape[0], x.shape[1], x.shape[2])
    job.arrays = (x.base, x.base if weights is None else weights.base, out.base)
    job.shared_bytes = partial_bytes(job.tree)
    job.nanoseconds = x.shape[0] * x.shape[2] * (2 + 0.04 * x.shape[1] * sizeof(floating))
    return job
