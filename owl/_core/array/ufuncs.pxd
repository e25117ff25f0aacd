cimport numpy as cnp

ctypedef void (*InnerLoop)(
    char** data, const cnp.npy_intp* sizes, const cnp.npy_intp* steps, void* context
) noexcept nogil

cdef enum:
    MOST_ARRAYS = 8

# A ufunc's loop, for blocks whose elements lie side by side.
cdef struct Call:
    InnerLoop loop
    void* context
    int operands, results
    cnp.npy_intp itemsizes[MOST_ARRAYS]

cdef int plan_call(Call* call, function, dtypes) except -1
cdef void make_call(const Call* call, char** blocks, cnp.npy_intp count) noexcept nogil
