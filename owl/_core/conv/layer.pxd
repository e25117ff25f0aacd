# The plan of a convolution or of its kernel gradient, which every algorithm shares.

from owl._core.runtime.job cimport in_lines
from owl._core.runtime.parallel cimport pieces, tasks_for
from owl._core.runtime.simd cimport Routines, panel_pitch
from owl._core.conv.patch cimport Patch

# What the lanes of a vector hold.
cdef enum Lanes:
    FILTERS
    PIXELS  # a strip of one row, for few filters
    CHANNELS  # a strip of one pixel, for few filters and many channels

cdef struct Plan:
    const Routines* routines
    Patch patch
    Lanes lanes
    bint shares_patch  # among the groups
    Py_ssize_t groups, channels, filters, panels, taps, pixels
    Py_ssize_t* patch_taps  # each tap's offset in a patch
    Py_ssize_t* kernel_taps  # ... and in the kernel
    Py_ssize_t* tap_lengths  # where the taps are strips
    char* kernel
    Py_ssize_t kernel_size[3]
    Py_ssize_t kernel_strides[4]  # of its taps
    Py_ssize_t group_step, filter_step  # its other strides
    char* y  # the output, or its adjoint
    Py_ssize_t y_strides[5]
    bint y_is_even  # whether its pixels are evenly spaced, so that those of a box are too
    char* scratch  # for each thread
    Py_ssize_t scratch_pitch
    Py_ssize_t bands_per_task  # a band is one panel of one group

    char* packed  # convolution: the kernel's panels
    const char* bias
    bint relu
    Py_ssize_t parts, part_step  # kernel gradient


cdef inline Py_ssize_t window_cells(const Plan* plan) noexcept nogil:
    return plan.kernel_size[0] * plan.kernel_size[1] * plan.kernel_size[2]


cdef inline Py_ssize_t table_bytes(const Plan* plan) noexcept nogil:
    return in_lines(3 * plan.taps * sizeof(Py_ssize_t))


cdef inline Py_ssize_t first_column(const Plan* plan, Py_ssize_t band) noexcept nogil:
    return band % plan.panels * plan.routines.panel_columns


cdef inline Py_ssize_t panel_columns(const Plan* plan, Py_ssize_t band) noexcept nogil:
    return min(plan.routines.panel_columns, plan.filters - first_column(plan, band))


cdef inline Py_ssize_t first_filter(const Plan* plan, Py_ssize_t band) noexcept nogil:
    """Where a band starts among y's channels."""
    return band // plan.panels * plan.filters + first_column(plan, band)


cdef inline char* filters_of(const Plan* plan, Py_ssize_t band) noexcept nogil:
    """Where a band starts in the kernel."""
    cdef Py_ssize_t group = band // plan.panels
    return plan.kernel + group * plan.group_step + first_column(plan, band) * plan.filter_step


cdef inline Py_ssize_t padded_bytes(const Plan* plan, Py_ssize_t columns) noexcept nogil:
    return panel_pitch(plan.routines, columns)


cdef inline Py_ssize_t packed_row_bytes(const Plan* plan, Py_ssize_t columns) noexcept nogil:
    return padded_bytes(plan, columns * plan.routines.lanes if plan.lanes == CHANNELS else columns)


cdef inline char* packed_rows(
    const Plan* plan, Py_ssize_t rows, Py_ssize_t band, Py_ssize_t first
) noexcept nogil:
    """Find a row of the packed kernel, in which each band has so many."""
    cdef Py_ssize_t earlier = (
        band // plan.panels * packed_row_bytes(plan, plan.filters)
        + packed_row_bytes(plan, first_column(plan, band))
    )
    return plan.packed + earlier * rows + first * packed_row_bytes(plan, panel_columns(plan, band))


cdef inline void share_bands(Plan* plan, Py_ssize_t boxes, int threads) noexcept nogil:
    """Give each box several tasks only if the boxes are too few, as each task fills a patch."""
    plan.bands_per_task = pieces(plan.groups * plan.panels, pieces(tasks_for(threads), boxes))


cdef inline Py_ssize_t tasks_per_box(const Plan* plan) noexcept nogil:
    return pieces(plan.groups * plan.panels, plan.bands_per_task)
