"""Plan a convolution or its kernel gradient: the use of the lanes, the boxes and the scratch space.

Images are [batch, depth, height, width, channels]. Kernels are [depth, height, width,
channels, groups, filters], with the channels and filters of one group.
"""

cimport numpy as cnp
from cython cimport floating

from owl._core.conv.direct cimport convolve_box, list_taps, pack_kernel, sum_part
from owl._core.runtime.job cimport DONE, Job, Status, in_lines
from owl._core.conv.layer cimport (
    CHANNELS, FILTERS, PIXELS, Lanes, Plan, packed_row_bytes, share_bands, table_bytes,
    tasks_per_box, window_cells,
)
from owl._core.runtime.memory cimport aligned_bytes
from owl._core.runtime.parallel cimport pieces, run_tasks, tasks_for, threads_for, threads_within
from owl._core.array.reduce cimport Tree, partial_bytes, reduce_tree
from owl._core.runtime.simd cimport (
    OWL_SUM, PANEL_BYTES, PANEL_DEPTH, Routines, product_nanoseconds, routines_for
)
from owl._core.conv.patch cimport crowds_the_cache, is_unpadded, largest_patch, plan_patch
from owl._core.conv.window cimport Axis, read_axes

cnp.import_array()

cdef enum:
    FEWEST_PIXELS = 96  # in a box that is cut only to occupy more threads
    MOST_Y_BYTES = 128 << 10  # in a box: the next box's must fit in L2 as well
    WIDEST_SHARED_PIXEL = 2048  # bytes
    # The kernel gradient is summed in parts, whose number depends on the shapes alone.
    PIXELS_PER_PART = 768  # at least, or adding the parts up would cost too much
    PART_TASKS = 32
    LEAST_PART_BYTES = 1 << 20
    MOST_PART_BYTES = 32 << 20


cdef class Sliding(Job):
    """What the two jobs share. Their arrays start with x, the kernel and y."""

    cdef char* prepare(self, Plan* plan, char** data, char* scratch) noexcept nogil:
        """Give a plan with a planned patch its memory, and return what is left of the shared."""
        plan.patch.image, plan.kernel, plan.y = data[0], data[1], data[2]
        plan.scratch, plan.scratch_pitch = scratch + self.shared_bytes, self.bytes_per_thread
        list_taps(plan, <Py_ssize_t*>scratch)
        return scratch + table_bytes(plan)


cdef class Convolve(Sliding):
    def pack_once(self, dict copies):
        """Pack a constant kernel now, unless `copies` has it in this job's layout already."""
        cdef Plan plan = self.plan
        cdef char* data[3]
        cdef cnp.ndarray scratch
        cdef int threads = threads_for(self.packed_bytes)
        layout = type(self), plan.lanes
        is_new = layout not in copies
        self.packed_kernel = aligned_bytes(self.packed_bytes) if is_new else copies[layout]
        self.packed = plan.packed = (<cnp.ndarray>self.packed_kernel).data
        self.shared_bytes = table_bytes(&plan)
        if is_new:
            data = [NULL, (<cnp.ndarray?>self.arrays[1]).data, NULL]
            scratch = aligned_bytes(self.scratch_bytes(threads))
            self.cut(&plan, threads)
            self.prepare(&plan, data, scratch.data)
            self.pack(&plan, threads)
            copies[layout] = self.packed_kernel

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        self.cut(&plan, threads)
        plan.packed = self.prepare(&plan, data, scratch)
        plan.bias = data[3] if self.biased else NULL
        if self.packed == NULL:
            self.pack(&plan, threads_within(0.2 * self.packed_bytes, threads))
        else:
            plan.packed = self.packed
        self.convolve(&plan, threads)
        return DONE

    cdef void cut(self, Plan* plan, int threads) noexcept nogil:
        """Choose the tasks. That changes no sum, so it may depend on the threads."""
        cdef Py_ssize_t wanted = pieces(tasks_for(threads), plan.groups * plan.panels)
        cdef Py_ssize_t share = max(FEWEST_PIXELS, pieces(plan.pixels, wanted))
        plan_patch(&plan.patch, min(box_pixels(plan), share))
        share_bands(plan, plan.patch.boxes, threads)

    cdef void pack(self, Plan* plan, int threads) noexcept nogil:
        cdef Py_ssize_t blocks = plan.groups * plan.panels * pieces(plan.taps, PANEL_DEPTH)
        run_tasks(pack_kernel, plan, blocks, threads)

    cdef void convolve(self, Plan* plan, int threads) noexcept nogil:
        run_tasks(convolve_box, plan, plan.patch.boxes * tasks_per_box(plan), threads)


cdef class KernelGradient(Sliding):
    cdef void cut_into_parts(self, Py_ssize_t tasks_per_part, Py_ssize_t most) noexcept:
        """Choose the number of parts, for a planned patch."""
        cdef Plan* plan = &self.plan
        cdef Py_ssize_t size = window_cells(plan) * plan.channels * plan.groups * plan.filters
        plan.part_step = size * plan.routines.itemsize
        plan.parts = max(1, min(
            max(PART_TASKS // tasks_per_part, LEAST_PART_BYTES // plan.part_step),
            plan.patch.boxes,
            most,
            MOST_PART_BYTES // plan.part_step,
        ))
        self.sum_of_parts = Tree(plan.routines, OWL_SUM, 1, plan.parts, size)
        self.shared_bytes = table_bytes(plan)
        if plan.parts > 1:
            self.shared_bytes += in_lines(plan.parts * plan.part_step)
            self.shared_bytes += partial_bytes(self.sum_of_parts)

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        cdef char* parts = self.prepare(&plan, data, scratch)
        if plan.parts > 1:
            plan.kernel = parts
        if not self.sum_parts(&plan, threads):
            return self.careful.run(data, scratch, threads)
        cdef Py_ssize_t size = in_lines(plan.parts * plan.part_step)
        if plan.parts > 1:
            threads = threads_within(0.1 * size, threads)
            reduce_tree(self.sum_of_parts, parts, parts, data[1], parts + size, threads)
        return DONE

    cdef bint sum_parts(self, Plan* plan, int threads) noexcept nogil:
        """Find each part's gradient, and tell whether they can be trusted."""
        share_bands(plan, plan.parts, threads)
        run_tasks(sum_part, plan, plan.parts * tasks_per_box(plan), threads)
        return True


cdef inline Py_ssize_t box_pixels(const Plan* plan) noexcept nogil:
    return max(FEWEST_PIXELS, MOST_Y_BYTES // (plan.groups * plan.filters * plan.patch.itemsize))


cdef double nanoseconds_per_pixel(const Plan* plan, Lanes lanes) noexcept:
    """A rough time for the tiles, and for moving single elements."""
    cdef const Routines* routines = plan.routines
    cdef const Axis* width = &plan.patch.axes[3]
    cdef double strips, moved, per_strip = (1 + plan.filters) / 1.5
    if lanes == FILTERS:
        return plan.groups * product_nanoseconds(routines, 1, plan.taps + 4, plan.filters)
    if lanes == CHANNELS:
        strips = window_cells(plan) * pieces(plan.channels, routines.lanes)
        moved = 10 * plan.filters  # adding the lanes up
        return plan.groups * product_nanoseconds(routines, strips * per_strip + moved, 1, 1)
    strips = pieces(width.output, routines.lanes) / <double>width.output
    moved = plan.channels * (width.size if width.stride > 1 else 1)
    moved *= min(plan.patch.axes[2].stride, plan.patch.axes[2].size)
    moved += plan.filters - 2 + plan.channels
    if plan.groups > 1:  # a cache line is fetched, or stored to, for only a few of its elements
        moved = 5 * (moved + 1)
    return plan.groups * (
        product_nanoseconds(routines, strips * per_strip, plan.taps + 4, 1) + 0.25 * moved
    )


cdef double choose_lanes(Plan* plan) noexcept:
    """Plan for the quickest use of the lanes, and return its time for a pixel."""
    cdef double least = nanoseconds_per_pixel(plan, FILTERS)
    cdef Lanes lanes
    for lanes in (PIXELS, CHANNELS):
        if plan.filters >= plan.routines.lanes:
            break
        if nanoseconds_per_pixel(plan, lanes) < least:
            plan.lanes, least = lanes, nanoseconds_per_pixel(plan, lanes)

    cdef Py_ssize_t all_channels = plan.groups * plan.channels
    plan.patch.planar = plan.lanes == PIXELS
    plan.patch.strip = plan.routines.lanes if plan.patch.planar else 1
    plan.shares_patch = (
        plan.lanes != PIXELS and all_channels * plan.patch.itemsize <= WIDEST_SHARED_PIXEL
    )
    plan.patch.channels = all_channels if plan.shares_patch else plan.channels
    if plan.lanes == CHANNELS:
        plan.taps = window_cells(plan) * pieces(plan.channels, plan.routines.lanes)
    plan.panels = pieces(plan.filters, plan.routines.panel_columns)
    return least


cdef int describe(
    Sliding job,
    const floating[:, :, :, :, :] x,
    const floating[:, :, :, :, :, :] kernel,
    const floating[:, :, :, :, :] y,
    tuple stride, tuple dilation, tuple before,
) except -1:
    """Check the operands, and note them in the job."""
    cdef Plan* plan = &job.plan
    plan.groups, plan.filters = kernel.shape[4], kernel.shape[5]
    if x.shape[4] != kernel.shape[3] * plan.groups or y.shape[4] != plan.groups * plan.filters:
        raise ValueError("conv: the channels of the images and the kernel must match")
    plan.taps = kernel.shape[0] * kernel.shape[1] * kernel.shape[2] * kernel.shape[3]
    plan.pixels = y.shape[0] * y.shape[1] * y.shape[2] * y.shape[3]
    if plan.taps == 0 or plan.pixels == 0 or y.shape[4] == 0:
        raise ValueError("conv: the kernel and the output must not be empty")
    if <double>plan.taps * y.shape[4] > 2.0**48:  # a broadcast view can be that large
        raise MemoryError("there is no room to allocate a packed copy of the kernel")
    size = (kernel.shape[0], kernel.shape[1], kernel.shape[2])
    read_axes(plan.patch.axes, x.shape, y.shape, size, stride, dilation, before)

    plan.routines = routines_for(sizeof(floating))
    plan.group_step, plan.filter_step = kernel.strides[4], kernel.strides[5]
    plan.channels, plan.patch.itemsize = kernel.shape[3], sizeof(floating)
    plan.kernel_size = size
    cdef int i
    for i in range(5):
        plan.y_strides[i], plan.patch.strides[i] = y.strides[i], x.strides[i]
    for i in range(4):
        plan.kernel_strides[i] = kernel.strides[i]
    job.nanoseconds = plan.pixels * choose_lanes(plan)
    plan.y_is_even = y.base.flags.c_contiguous and y.shape[3] > 1 and not plan.patch.planar
    # The other tiles read whole vectors, which could run past the image's end.
    plan.patch.in_place = (
        plan.lanes == FILTERS and x.strides[4] == sizeof(floating) and is_unpadded(&plan.patch)
    )
    job.arrays = (x.base, kernel.base, y.base)
    job.bytes_per_thread = PANEL_BYTES + in_lines(largest_patch(&plan.patch))
    return 0


def convolve(
    const floating[:, :, :, :, :] x,
    const floating[:, :, :, :, :, :] kernel,
    floating[:, :, :, :, :] out,
    tuple stride, tuple dilation, tuple before,
    const floating[::1] bias=None,
    bint relu=False,
):
    """A job that slides the kernel over x, adds a bias and applies relu, the last two if asked.

    x is zero outside its bounds, and `before` may be negative.
    """
    cdef Convolve job = Convolve()
    describe(job, x, kernel, out, stride, dilation, before)
    if out.shape[4] > 1 and out.strides[4] != sizeof(floating):
        raise ValueError("convolve: the channels of out must be contiguous")
    job.biased, job.plan.relu = bias is not None, relu
    if job.biased:
        if bias.shape[0] != out.shape[4]:
            raise ValueError("convolve: the bias must have an element for each filter")
        job.arrays += (bias.base,)
    cdef Py_ssize_t row = packed_row_bytes(&job.plan, job.plan.filters)
    job.packed_bytes = in_lines(job.plan.groups * job.plan.taps * row)
    job.shared_bytes = table_bytes(&job.plan) + job.packed_bytes
    return job


def kernel_gradient(
    const floating[:, :, :, :, :] x,
    const floating[:, :, :, :, :] dy,
    floating[:, :, :, :, :, ::1] out,
    tuple stride, tuple dilation, tuple before,
):
    """A job that finds the adjoint of `convolve`'s kernel, given that of its output."""
    cdef KernelGradient job = KernelGradient()
    cdef Plan* plan = &job.plan
    describe[floating](job, x, out, dy, stride, dilation, before)
    plan.patch.in_place &= not crowds_the_cache(x.strides[3])  # as the tile walks down the pixels
    plan_patch(&plan.patch, box_pixels(plan))
    job.cut_into_parts(plan.groups * plan.panels, plan.pixels // PIXELS_PER_PART)
    return job
