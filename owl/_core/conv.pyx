"""Convolution and its kernel gradient as products of the register tile, with no im2col.

Both multiply the same implicit matrix, ``slab[pixel + tap]``, given by a table of offsets for
the pixels and another for the taps. (A tap here is one input channel of one cell of the
window.) Convolution sums over the taps, against the kernel. The kernel gradient swaps the
tables, and sums over the pixels, against dy.

With few filters, the vectors run along the width instead, and *strips* of pixels take the
place of pixels in the tables. A *depthwise* layer, whose groups have one channel and one filter,
is run as a single group in which each filter reads its own channel.

Images are [batch, depth, height, width, channels]. Kernels are [depth, height, width,
channels, groups, filters], with the channels and filters of one group.
"""

cimport numpy as cnp
from cython cimport floating

from owl._core.job cimport Job, in_lines
from owl._core.memory cimport aligned_bytes
from owl._core.parallel cimport pieces, run_tasks, threads_for, threads_within
from owl._core.reduce cimport Tree, partial_bytes, reduce_tree
from owl._core.simd cimport (
    OWL_SUM, PANEL_BYTES, PANEL_DEPTH, Product, finish_with, product_nanoseconds, routines_for
)
from owl._core.slab cimport (
    MOST_PIXELS, Box, box_at, fill_slab, grid_offsets, largest_slab, plan_slab
)
from owl._core.window cimport Axis, read_axes

cnp.import_array()

cdef enum:
    FEWEST_PIXELS = 96  # in a box that is cut only to occupy more threads
    # The kernel gradient is summed in parts, whose number depends on the shapes alone.
    PIXELS_PER_PART = 768  # at least, or adding the parts up would cost too much
    PART_TASKS = 32
    LEAST_PART_BYTES = 1 << 20
    MOST_PART_BYTES = 32 << 20

# The box that a task is working on.
cdef struct Piece:
    Box box
    char* panel
    char* slab
    Py_ssize_t pixels  # or strips
    Py_ssize_t slab_pixels[MOST_PIXELS]
    Py_ssize_t y_pixels[MOST_PIXELS]
    Py_ssize_t strip_lengths[MOST_PIXELS]


cdef void load_piece(
    Piece* piece, const Plan* plan, Py_ssize_t box, Py_ssize_t group, Py_ssize_t panel, int thread
) noexcept nogil:
    cdef Py_ssize_t origin = group * plan.filters * plan.y_strides[4]
    cdef int i
    piece.box = box_at(&plan.slab, box)
    piece.panel = plan.scratch + thread * plan.scratch_pitch
    piece.slab = piece.panel + PANEL_BYTES
    for i in range(4):
        origin += piece.box.start[i] * plan.y_strides[i]
    cdef Py_ssize_t channels = panel_columns(plan, panel) if plan.depthwise else plan.slab.channels
    cdef Py_ssize_t first_channel = (panel if plan.depthwise else group) * plan.slab.channels
    fill_slab(&plan.slab, &piece.box, first_channel, channels, piece.slab)

    cdef Py_ssize_t width = piece.box.count[3], lanes = plan.routines.lanes, strip
    cdef Py_ssize_t counts[4]
    cdef Py_ssize_t slab_steps[4]
    cdef Py_ssize_t y_steps[4]
    for i in range(4):
        counts[i], slab_steps[i] = piece.box.count[i], plan.slab.pixel_steps[i]
        y_steps[i] = plan.y_strides[i]
    if plan.slab.planar:
        counts[3] = pieces(width, lanes)
        slab_steps[3], y_steps[3] = lanes * slab_steps[3], lanes * y_steps[3]
    piece.pixels = piece.box.pixels // width * counts[3]
    grid_offsets(piece.slab_pixels, 0, counts, slab_steps)
    grid_offsets(piece.y_pixels, origin, counts, y_steps)
    for strip in range(piece.pixels if plan.slab.planar else 0):
        piece.strip_lengths[strip] = (
            min(lanes, width - strip * lanes) if strip < counts[3]
            else piece.strip_lengths[strip - counts[3]]
        )


cdef inline void multiply(const Plan* plan, const Product* product) noexcept nogil:
    if plan.depthwise:
        plan.routines.multiply_lanewise(product)
    else:
        plan.routines.multiply(product)


cdef void pack_kernel(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t blocks = pieces(plan.taps, PANEL_DEPTH), first_tap = task % blocks * PANEL_DEPTH
    cdef Py_ssize_t panel = task // blocks % plan.panels, group = task // blocks // plan.panels
    cdef Py_ssize_t column = panel * plan.routines.panel_columns
    plan.routines.pack(
        packed_rows(plan, plan.taps, group, panel, first_tap),
        plan.kernel + group * plan.group_step + column * plan.filter_step,
        plan.kernel_taps + first_tap,
        min(PANEL_DEPTH, plan.taps - first_tap),
        panel_columns(plan, panel),
        plan.filter_step,
    )


cdef void convolve_box(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t across = pieces(plan.panels, plan.panels_per_task)
    cdef Py_ssize_t first = task % across * plan.panels_per_task
    cdef Py_ssize_t group = task // across % plan.groups
    cdef Piece piece
    load_piece(&piece, plan, task // across // plan.groups, group, first, thread)

    cdef Product product
    product.a, product.a_rows, product.rows = piece.slab, piece.slab_pixels, piece.pixels
    product.c_rows = piece.y_pixels
    product.strip_lengths, product.pixel_step = piece.strip_lengths, plan.y_strides[3]
    cdef Py_ssize_t block = in_even_blocks(plan.taps, PANEL_DEPTH), panel, tap
    cdef Py_ssize_t bias_offset
    for panel in range(first, min(first + plan.panels_per_task, plan.panels)):
        product.c = plan.y + panel * plan.routines.panel_columns * plan.routines.itemsize
        product.columns = panel_columns(plan, panel)
        bias_offset = group * plan.filters * plan.routines.itemsize + (product.c - plan.y)
        tap = 0
        while tap < plan.taps:
            product.a_steps, product.depth = plan.slab_taps + tap, min(block, plan.taps - tap)
            product.panel = packed_rows(plan, plan.taps, group, panel, tap)
            product.next_panel = product.depth * padded_bytes(plan, product.columns)
            product.accumulate = tap > 0
            finish_with(&product, tap + block >= plan.taps, plan.bias, bias_offset, plan.relu)
            if plan.slab.planar:
                plan.routines.convolve_strips(&product)
            else:
                multiply(plan, &product)
            tap += block


cdef void sum_part(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """Add one part's boxes into one panel of that part's kernel gradient."""
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t panel = task % plan.panels, group = task // plan.panels % plan.groups
    cdef Py_ssize_t part = task // plan.panels // plan.groups
    cdef Py_ssize_t column = panel * plan.routines.panel_columns
    cdef Product product
    product.a_rows, product.rows, product.c_rows = plan.slab_taps, plan.taps, plan.kernel_taps
    product.c = (
        plan.kernel + part * plan.part_step + group * plan.group_step + column * plan.filter_step
    )
    product.columns, product.accumulate, product.next_panel = panel_columns(plan, panel), False, 0
    product.bias, product.relu, product.pixel_step = NULL, False, plan.y_strides[3]

    cdef Piece piece
    cdef const char* dy = plan.y + column * plan.y_strides[4]
    cdef Py_ssize_t boxes = plan.slab.boxes, box, pixel, block, deepest = PANEL_DEPTH
    if plan.slab.planar:
        deepest = min(deepest, PANEL_BYTES // (plan.filters * padded_bytes(plan, 1)))
    for box in range(part * boxes // plan.parts, (part + 1) * boxes // plan.parts):
        load_piece(&piece, plan, box, group, panel, thread)
        product.a, product.panel = piece.slab, piece.panel
        pixel, block = 0, in_even_blocks(piece.pixels, deepest)
        while pixel < piece.pixels:
            product.a_steps = piece.slab_pixels + pixel
            product.depth = min(block, piece.pixels - pixel)
            if plan.slab.planar:
                product.strip_lengths = piece.strip_lengths + pixel
                plan.routines.pack_strips(&product, dy, piece.y_pixels + pixel, plan.y_strides[4])
                plan.routines.correlate_strips(&product)
            else:
                plan.routines.pack(
                    piece.panel, dy, piece.y_pixels + pixel,
                    product.depth, product.columns, plan.y_strides[4],
                )
                multiply(plan, &product)
            product.accumulate = True
            pixel += block


cdef class Sliding(Job):
    """What the two jobs share. Their arrays start with x, the kernel and y."""

    cdef char* prepare(self, Plan* plan, char** data, char* scratch) noexcept nogil:
        """Give a plan with a planned slab its memory, and return what is left of the shared."""
        plan.slab.image, plan.kernel, plan.y = data[0], data[1], data[2]
        plan.scratch, plan.scratch_pitch = scratch + self.shared_bytes, self.bytes_per_thread
        plan.slab_taps = <Py_ssize_t*>scratch
        plan.kernel_taps = plan.slab_taps + plan.taps
        grid_offsets(plan.slab_taps, 0, plan.kernel_shape, plan.slab.tap_steps)
        grid_offsets(plan.kernel_taps, 0, plan.kernel_shape, plan.kernel_strides)
        return scratch + table_bytes(plan)


cdef class Convolve(Sliding):
    def pack_once(self, dict copies):
        """Pack a constant kernel now, unless `copies` has it in this job's layout already."""
        cdef Plan plan = self.plan
        cdef char* data[3]
        cdef cnp.ndarray scratch
        cdef int threads = threads_for(self.packed_bytes)
        layout = type(self), plan.depthwise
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

    cdef bint run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        self.cut(&plan, threads)
        plan.packed = self.prepare(&plan, data, scratch)
        plan.bias = data[3] if self.biased else NULL
        if self.packed == NULL:
            self.pack(&plan, threads_within(0.2 * self.packed_bytes, threads))
        else:
            plan.packed = self.packed
        self.convolve(&plan, threads)
        return False

    cdef void cut(self, Plan* plan, int threads) noexcept nogil:
        """Choose the tasks. That changes no sum, so it may depend on the threads."""
        cdef Py_ssize_t wanted = pieces(1 if threads == 1 else 4 * threads, plan.groups)
        plan_slab(&plan.slab, max(FEWEST_PIXELS, pieces(plan.pixels, pieces(wanted, plan.panels))))
        plan.panels_per_task = (
            1 if plan.depthwise else pieces(plan.panels, pieces(wanted, plan.slab.boxes))
        )

    cdef void pack(self, Plan* plan, int threads) noexcept nogil:
        cdef Py_ssize_t blocks = plan.groups * plan.panels * pieces(plan.taps, PANEL_DEPTH)
        run_tasks(pack_kernel, plan, blocks, threads)

    cdef void convolve(self, Plan* plan, int threads) noexcept nogil:
        cdef Py_ssize_t across = plan.groups * pieces(plan.panels, plan.panels_per_task)
        run_tasks(convolve_box, plan, plan.slab.boxes * across, threads)


cdef class KernelGradient(Sliding):
    cdef void cut_into_parts(self, Py_ssize_t tasks_per_part, Py_ssize_t most) noexcept:
        """Choose the number of parts, for a planned slab."""
        cdef Plan* plan = &self.plan
        cdef Py_ssize_t size = plan.taps * plan.groups * plan.filters
        plan.part_step = size * plan.routines.itemsize
        plan.parts = max(1, min(
            max(PART_TASKS // tasks_per_part, LEAST_PART_BYTES // plan.part_step),
            plan.slab.boxes,
            most,
            MOST_PART_BYTES // plan.part_step,
        ))
        self.sum_of_parts = Tree(plan.routines, OWL_SUM, 1, plan.parts, size)
        self.shared_bytes = table_bytes(plan)
        if plan.parts > 1:
            self.shared_bytes += in_lines(plan.parts * plan.part_step)
            self.shared_bytes += partial_bytes(self.sum_of_parts)

    cdef bint run(self, char** data, char* scratch, int threads) noexcept nogil:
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
        return False

    cdef bint sum_parts(self, Plan* plan, int threads) noexcept nogil:
        """Find each part's gradient, and tell whether they can be trusted."""
        run_tasks(sum_part, plan, plan.parts * plan.groups * plan.panels, threads)
        return True


cdef inline Py_ssize_t table_bytes(const Plan* plan) noexcept nogil:
    return in_lines(2 * plan.taps * sizeof(Py_ssize_t))


cdef double strip_nanoseconds(const Plan* plan) noexcept:
    """A rough time for one pixel and group by strips: the tile, and moving single elements."""
    cdef const Axis* width = &plan.slab.axes[3]
    cdef double strips = pieces(width.output, plan.routines.lanes) / <double>width.output
    cdef double moved = plan.slab.channels * (width.size if width.stride > 1 else 1)
    moved *= min(plan.slab.axes[2].stride, plan.slab.axes[2].size)
    cdef double arithmetic = product_nanoseconds(plan.routines, strips, plan.taps + 4, 1)
    return arithmetic * (1 + plan.filters) / 1.5 + 0.25 * (moved + plan.filters - 2)


cdef void consider_depthwise(Sliding job) noexcept:
    cdef Plan* plan = &job.plan
    # Each product needs a load, and the slab is copied for only a few of them.
    cdef double nanoseconds = product_nanoseconds(
        plan.routines, plan.pixels, 1.5 * plan.taps + 16, plan.groups
    )
    if nanoseconds < job.nanoseconds:
        job.nanoseconds, plan.depthwise, plan.slab.planar = nanoseconds, True, False
        plan.groups, plan.filters, plan.filter_step = 1, plan.groups, plan.group_step
        plan.panels = pieces(plan.filters, plan.routines.panel_columns)
        plan.slab.channels = panel_columns(plan, 0)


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
    read_axes(plan.slab.axes, x.shape, y.shape, size, stride, dilation, before)

    plan.routines = routines_for(sizeof(floating))
    plan.panels = pieces(plan.filters, plan.routines.panel_columns)
    plan.group_step, plan.filter_step = kernel.strides[4], kernel.strides[5]
    plan.slab.channels, plan.slab.itemsize = kernel.shape[3], sizeof(floating)
    cdef int i
    for i in range(5):
        plan.y_strides[i], plan.slab.strides[i] = y.strides[i], x.strides[i]
    for i in range(4):
        plan.kernel_shape[i], plan.kernel_strides[i] = kernel.shape[i], kernel.strides[i]

    cdef double by_pixels = product_nanoseconds(plan.routines, 1, plan.taps + 4, plan.filters)
    cdef double by_strips = strip_nanoseconds(plan)
    plan.slab.planar = plan.filters < plan.routines.lanes and by_strips < by_pixels
    job.nanoseconds = plan.groups * plan.pixels * (by_strips if plan.slab.planar else by_pixels)
    if plan.slab.channels == plan.filters == 1 and plan.groups > 1:
        consider_depthwise(job)
    job.arrays = (x.base, kernel.base, y.base)
    job.bytes_per_thread = PANEL_BYTES + in_lines(largest_slab(&plan.slab))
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
    cdef Py_ssize_t row = padded_bytes(&job.plan, job.plan.filters)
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
    plan_slab(&plan.slab, MOST_PIXELS)
    job.cut_into_parts(plan.groups * plan.panels, plan.pixels // PIXELS_PER_PART)
    return job
