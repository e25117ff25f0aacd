from owl._core.runtime.job cimport Job
from owl._core.conv.layer cimport Plan
from owl._core.array.reduce cimport Tree

cdef class Sliding(Job):
    cdef Plan plan

    cdef char* prepare(self, Plan* plan, char** data, char* scratch) noexcept nogil

cdef class Convolve(Sliding):
    cdef bint biased
    cdef Py_ssize_t packed_bytes
    cdef object packed_kernel  # if it is a constant
    cdef char* packed

    cdef void pack(self, Plan* plan, int threads) noexcept nogil
    cdef void convolve(self, Plan* plan, int threads) noexcept nogil
    cdef void cut(self, Plan* plan, int threads) noexcept nogil

cdef class KernelGradient(Sliding):
    cdef Tree sum_of_parts
    cdef KernelGradient careful  # for a subclass to fall back on

    cdef void cut_into_parts(self, Py_ssize_t tasks_per_part, Py_ssize_t most) noexcept
    cdef bint sum_parts(self, Plan* plan, int threads) noexcept nogil
