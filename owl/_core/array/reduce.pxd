from owl._core.runtime.simd cimport Reducer, Routines

# x[outer, length, inner] becomes out[outer, inner].
cdef struct Tree:
    const Routines* routines
    Reducer reducer
    Py_ssize_t outer, length, inner

cdef Reducer reducer_named(str name) except *
cdef Py_ssize_t partial_bytes(Tree tree) noexcept nogil
cdef void reduce_tree(
    Tree tree, const char* x, const char* weights, char* out, char* partials, int threads
) noexcept nogil
cdef bint can_multiply(a, b) noexcept
