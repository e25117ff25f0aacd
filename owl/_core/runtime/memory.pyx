"""Arrays whose large buffers come from a bounded pool.

Filling fresh pages costs about ten times as much as filling used ones, and malloc hands
large blocks straight back to the system. The pool is one of NumPy's memory handlers, so its
arrays own their data like any other. The GIL guards it.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove, memset
from posix.stdlib cimport posix_memalign

from owl._core.runtime.fence cimport allow, forbid
from owl._core.runtime.simd cimport CACHE_LINE

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void* (*malloc)(void*, size_t) noexcept
        void* (*calloc)(void*, size_t, size_t) noexcept
        void* (*realloc)(void*, void*, size_t) noexcept
        void (*free)(void*, void*, size_t) noexcept

    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator

    object PyDataMem_SetHandler(object handler)

cdef extern from *:
    """
    #include <stdint.h>
    #include <sys/mman.h>
    static void prefer_huge_pages(void *start, size_t size) {
    #ifdef MADV_HUGEPAGE
        size_t skipped = -(uintptr_t)start % 4096;
        madvise((char *)start + skipped, size - skipped, MADV_HUGEPAGE);
    #endif
    }
    """
    void prefer_huge_pages(void* start, size_t size)

cdef enum:
    SMALLEST_ON_HUGE_PAGES = 4 << 20  # as in NumPy
    SMALLEST_POOLED = 32 << 10
    MOST_IDLE_BYTES = 256 << 20
    MOST_IDLE_BLOCKS = 128

# Oldest first. The cache line before each block holds its capacity.
cdef char* idle[MOST_IDLE_BLOCKS]
cdef int idle_blocks = 0
cdef size_t idle_bytes = 0


cdef inline size_t capacity(void* block) noexcept:
    return (<size_t*>(<char*>block - CACHE_LINE))[0]


cdef char* withdraw(int position) noexcept:
    global idle_blocks, idle_bytes
    cdef char* block = idle[position]
    idle_blocks -= 1
    idle_bytes -= capacity(block)
    memmove(&idle[position], &idle[position + 1], (idle_blocks - position) * sizeof(char*))
    return block


cdef void* pool_malloc(void* context, size_t size) noexcept:
    cdef int position
    cdef void* start
    for position in reversed(range(idle_blocks)):  # the newest may still be in a cache
        if size <= capacity(idle[position]) <= size + size // 8:
            allow(idle[position], size)
            return withdraw(position)
    if posix_memalign(&start, CACHE_LINE, CACHE_LINE + size) != 0:
        return NULL
    if size >= SMALLEST_ON_HUGE_PAGES:
        prefer_huge_pages(start, size)
    (<size_t*>start)[0] = size
    forbid(<size_t*>start + 1, CACHE_LINE - sizeof(size_t))
    return <char*>start + CACHE_LINE


cdef void pool_free(void* context, void* block, size_t size) noexcept:
    global idle_blocks, idle_bytes
    if block == NULL:
        return
    if capacity(block) > MOST_IDLE_BYTES:
        free(<char*>block - CACHE_LINE)
        return
    while idle_blocks == MOST_IDLE_BLOCKS or idle_bytes + capacity(block) > MOST_IDLE_BYTES:
        free(withdraw(0) - CACHE_LINE)
    forbid(block, capacity(block))
    idle[idle_blocks] = <char*>block
    idle_blocks += 1
    idle_bytes += capacity(block)


cdef void* pool_calloc(void* context, size_t count, size_t size) noexcept:
    cdef void* block = pool_malloc(context, count * size)
    return block if block == NULL else memset(block, 0, count * size)


cdef void* pool_realloc(void* context, void* old, size_t size) noexcept:
    cdef void* block = pool_malloc(context, size)
    if block != NULL and old != NULL:
        allow(old, capacity(old))
        memcpy(block, old, min(size, capacity(old)))
        pool_free(context, old, 0)
    return block


cdef PyDataMem_Handler handler
memcpy(handler.name, b"owl_pool", 9)
handler.version = 1
handler.allocator.malloc = pool_malloc
handler.allocator.calloc = pool_calloc
handler.allocator.realloc = pool_realloc
handler.allocator.free = pool_free
cdef object pool = PyCapsule_New(&handler, "mem_handler", NULL)


cdef cnp.ndarray allocate(int ndim, cnp.npy_intp* shape, int type_number):
    """A C-ordered array that is not yet filled. NumPy checks that its size can exist."""
    cdef double size = 1 if type_number in (cnp.NPY_BOOL, cnp.NPY_UINT8) else 4
    cdef int axis
    for axis in range(ndim):
        size *= shape[axis]
    if size < SMALLEST_POOLED:
        return cnp.PyArray_EMPTY(ndim, shape, type_number, False)
    previous = PyDataMem_SetHandler(pool)
    try:
        return cnp.PyArray_EMPTY(ndim, shape, type_number, False)
    finally:
        PyDataMem_SetHandler(previous)


cdef cnp.ndarray aligned_bytes(Py_ssize_t size):
    """An array that starts on a cache line, of which `size` bytes may be used."""
    cdef cnp.npy_intp pooled = max(size, <Py_ssize_t>SMALLEST_POOLED)
    cdef cnp.ndarray array = allocate(1, &pooled, cnp.NPY_UINT8)
    forbid(array.data + size, pooled - size)
    return array


def empty(tuple shape, cnp.dtype dtype):
    """Like ``numpy.empty``, for a numeric dtype."""
    cdef cnp.npy_intp sizes[64]
    if len(shape) > 64:
        raise ValueError(f"an array has at most 64 axes, not {len(shape)}")
    for axis, size in enumerate(shape):
        sizes[axis] = size
    return allocate(len(shape), sizes, dtype.type_num)


def pooled_bytes():
    """The memory that the pool holds for reuse."""
    return idle_bytes
