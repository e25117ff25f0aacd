from owl._core.conv.layer cimport Plan

cdef void list_taps(Plan* plan, Py_ssize_t* tables) noexcept nogil

# Tasks, whose data is a plan.
cdef void pack_kernel(void* data, Py_ssize_t task, int thread) noexcept nogil
cdef void convolve_box(void* data, Py_ssize_t task, int thread) noexcept nogil
cdef void sum_part(void* data, Py_ssize_t task, int thread) noexcept nogil
