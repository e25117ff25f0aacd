"""Reductions as a tree of fixed blocks, so that float32 stays accurate and the result does
not depend on the number of threads."""

cimport numpy as cnp
from cython cimport floating

from owl._core.runtime.job cimport DONE, Job, Status, in_lines
from owl._core.runtime.memory cimport aligned_bytes, allocate
from owl._core.runtime.parallel cimport pieces, run_tasks, threads_for
from owl._core.runtime.simd cimport (
    OWL_DOT, OWL_MAX, OWL_MIN, OWL_SUM, Reducer, Reduction, Routines, routines_for_work
)
from owl._core.runtime.walk cimport MOST_AXES

cnp.import_array()

cdef enum:
    ROW_BLOCK = 2048  # neighbouring elements in one partial result
    COLUMN_BLOCK = 32  # rows in one partial result: as many streams as a prefetcher follows
    TASK = 1 << 15  # elements
    SMALL_PRODUCT = 2048  # vector multiplications, which take as long as planning a tiled product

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


cdef inline double nanoseconds_for(Tree tree) noexcept nogil:
    return tree.outer * tree.inner * (2 + 0.04 * tree.length * tree.routines.itemsize)


cdef inline Tree tree_for(
    Reducer reducer, Py_ssize_t itemsize, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner
) noexcept nogil:
    cdef double elements = outer * length * inner
    return Tree(routines_for_work(itemsize, elements), reducer, outer, length, inner)


cdef class Reduce(Job):
    cdef Tree tree

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        if self.tree.outer > 0 and self.tree.inner > 0:
            reduce_tree(self.tree, data[0], data[1], data[2], scratch, threads)
        return DONE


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
    job.tree = tree_for(reducer, sizeof(floating), x.shape[0], x.shape[1], x.shape[2])
    job.arrays = (x.base, x.base if weights is None else weights.base, out.base)
    job.shared_bytes = partial_bytes(job.tree)
    job.nanoseconds = nanoseconds_for(job.tree)
    return job


# The rest run at once, and read arrays through NumPy's C API: a memoryview takes longer to make
# than a small call takes to run. Each returns NotImplemented for what is unusual or wrong.

cdef inline bint has_floats(x) noexcept:
    """Whether x is a plain array of float32 or float64 that is not empty."""
    return (
        type(x) is cnp.ndarray
        and cnp.PyArray_TYPE(<cnp.ndarray>x) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)
        and cnp.PyArray_ISBEHAVED_RO(<cnp.ndarray>x)
        and cnp.PyArray_SIZE(<cnp.ndarray>x) > 0
    )


cdef bint can_multiply(a, b) noexcept:
    """Whether two arrays have axes and one float type, and a's last axis matches b's first."""
    if not has_floats(a) or not has_floats(b):
        return False
    cdef cnp.ndarray left = <cnp.ndarray>a, right = <cnp.ndarray>b
    return (
        left.ndim > 0 and right.ndim > 0
        and left.itemsize == right.itemsize
        and left.shape[left.ndim - 1] == right.shape[0]
    )


cdef reduced(Tree tree, cnp.ndarray x, const char* weights, int ndim, cnp.npy_intp* shape):
    cdef cnp.ndarray out = allocate(ndim, shape, cnp.PyArray_TYPE(x))
    cdef Py_ssize_t size = partial_bytes(tree)
    cdef cnp.ndarray scratch = aligned_bytes(size) if size else None
    cdef char* partials = scratch.data if size else NULL
    cdef int threads = threads_for(nanoseconds_for(tree))
    if cnp.PyArray_SIZE(x) <= ROW_BLOCK:  # too brief to be worth handing the GIL over
        reduce_tree(tree, x.data, weights, out.data, partials, 1)
    else:
        with nogil:
            reduce_tree(tree, x.data, weights, out.data, partials, threads)
    return out if ndim else cnp.PyArray_ToScalar(out.data, out)


cdef class Kernel:
    """A sum, max or min over neighbouring axes of an array that is C-ordered or small."""

    cdef Reducer reducer

    def __cinit__(self, str name):
        self.reducer = reducer_named(name)

    def __call__(self, x, *, tuple axes, bint keepdims):
        if not has_floats(x) or not axes:
            return NotImplemented
        cdef cnp.ndarray array = <cnp.ndarray>x
        if not cnp.PyArray_IS_C_CONTIGUOUS(array):
            if cnp.PyArray_SIZE(array) > ROW_BLOCK:
                return NotImplemented
            array = cnp.PyArray_GETCONTIGUOUS(array)
        cdef int first = axes[0], end = first + len(axes), ndim = 0, axis
        if first < 0 or end > array.ndim or axes[len(axes) - 1] != end - 1:
            return NotImplemented
        cdef cnp.npy_intp shape[MOST_AXES]
        cdef Py_ssize_t outer = 1, length = 1, inner = 1
        for axis in range(array.ndim):
            if first <= axis < end:
                length *= array.shape[axis]
                shape[ndim] = 1
                ndim += keepdims
                continue
            if axis < first:
                outer *= array.shape[axis]
            else:
                inner *= array.shape[axis]
            shape[ndim] = array.shape[axis]
            ndim += 1
        cdef Tree tree = tree_for(self.reducer, array.itemsize, outer, length, inner)
        return reduced(tree, array, NULL, ndim, shape)


def matvec(a, x):
    """Multiply a vector, or a matrix in either order, by a vector."""
    if not can_multiply(a, x) or (<cnp.ndarray>a).ndim > 2 or (<cnp.ndarray>x).ndim > 1:
        return NotImplemented
    cdef cnp.ndarray matrix = <cnp.ndarray>a, vector = cnp.PyArray_GETCONTIGUOUS(<cnp.ndarray>x)
    cdef Py_ssize_t length = vector.shape[0], rows = cnp.PyArray_SIZE(matrix) // length
    cdef Tree tree
    if matrix.ndim == 2 and cnp.PyArray_IS_F_CONTIGUOUS(matrix):
        tree = tree_for(OWL_DOT, matrix.itemsize, 1, length, rows)
    else:
        matrix = cnp.PyArray_GETCONTIGUOUS(matrix)
        tree = tree_for(OWL_DOT, matrix.itemsize, rows, length, 1)
    return reduced(tree, matrix, vector.data, matrix.ndim - 1, matrix.shape)


def small_matmul(a, b):
    """Multiply two small matrices. Each row of the product is a weighted sum of b's rows."""
    if not can_multiply(a, b) or (<cnp.ndarray>a).ndim != 2 or (<cnp.ndarray>b).ndim != 2:
        return NotImplemented
    cdef cnp.ndarray left = <cnp.ndarray>a, right = <cnp.ndarray>b
    cdef Py_ssize_t rows = left.shape[0], depth = left.shape[1], columns = right.shape[1], row
    cdef const Routines* routines = routines_for_work(left.itemsize, 0)
    if <double>rows * depth * pieces(columns, routines.lanes) > SMALL_PRODUCT:
        return NotImplemented
    left, right = cnp.PyArray_GETCONTIGUOUS(left), cnp.PyArray_GETCONTIGUOUS(right)
    cdef cnp.ndarray out = allocate(2, [rows, columns], cnp.PyArray_TYPE(left))
    cdef Reduction job
    job.reducer, job.x, job.count, job.length = OWL_DOT, right.data, columns, depth
    job.x_pitch = columns * routines.itemsize
    for row in range(rows):
        job.weights = left.data + row * depth * routines.itemsize
        job.out = out.data + row * job.x_pitch
        routines.reduce_columns(&job)
    return out
