from owl._core.job cimport Job
from owl._core.parallel cimport pieces
from owl._core.reduce cimport Tree
from owl._core.simd cimport Routines
from owl._core.slab cimport Slab

cdef struct Plan:
    const Routines* routines
    Slab slab
    bint depthwise
    Py_ssize_t groups, filters, panels, taps, pixels
    Py_ssize_t* slab_taps  # each tap's offset in a slab
    Py_ssize_t* kernel_taps  # ... and in the kernel
    char* kernel
    Py_ssize_t kernel_shape[4]  # of its taps
    Py_ssize_t kernel_strides[4]
    Py_ssize_t group_step, filter_step  # its other strides
    char* y  # the output, or its adjoint
    Py_ssize_t y_strides[5]
    char* scratch  # for each thread
    Py_ssize_t scratch_pitch

    char* packed  # convolution: the kernel's panels
    Py_ssize_t panels_per_task
    const char* bias
    bint relu
    Py_ssize_t parts, part_step  # kernel gradient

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


cdef inline Py_ssize_t panel_columns(const Plan* plan, Py_ssize_t panel) noexcept nogil:
    return min(plan.routines.panel_columns, plan.filters - panel * plan.routines.panel_columns)


cdef inline Py_ssize_t padded_bytes(const Plan* plan, Py_ssize_t columns) noexcept nogil:
    return pieces(columns, plan.routines.lanes) * plan.routines.lanes * plan.routines.itemsize


cdef inline char* packed_rows(
    const Plan* plan, Py_ssize_t rows, Py_ssize_t group, Py_ssize_t panel, Py_ssize_t first
) noexcept nogil:
    """Find a row of the packed kernel, in which each panel has so many."""
    cdef Py_ssize_t earlier = (
        group * padded_bytes(plan, plan.filters)
        + panel * padded_bytes(plan, plan.routines.panel_columns)
    )
    return plan.packed + earlier * rows + first * padded_bytes(plan, panel_columns(plan, panel))


cdef inline Py_ssize_t in_even_blocks(Py_ssize_t total, Py_ssize_t most) noexcept nogil:
    """The size of blocks that are as few as can be, and then as small."""
    return pieces(total, pieces(total, most))
