"""Convolution and its kernel gradient as products of the register tile, with no im2col.

Both multiply the same implicit matrix, ``slab[pixel + tap]``, given by a table of offsets for
the pixels and another for the taps. (A tap here is one input channel of one cell of the
window.) Convolution sums over the taps, against the kernel. The kernel gradient swaps the
tables, and sums over the pixels, against dy.

The lanes of a vector usually hold filters. With few filters they hold a *strip* of pixels or of
channels instead, and strips take the place of the pixels or of the taps in the tables.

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
    OWL_SUM, PANEL_BYTES, PANEL_DEPTH, STREAMS, Product, Routines, Stream, finish_with,
    is_read_in_place, product_nanoseconds, routines_for,
)
from owl._core.slab cimport (
    MOST_PIXELS, Box, box_at, corner_of, crowds_the_cache, fill_slab, grid_offsets, input_stream,
    is_unpadded, largest_slab, plan_slab, stream_of,
)
from owl._core.window cimport Axis, read_axes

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

# The box that a task is working on.
cdef struct Piece:
    Box box
    char* panel
    char* slab
    Py_ssize_t pixels  # or strips
    Py_ssize_t slab_pixels[MOST_PIXELS]
    Py_ssize_t y_pixels[MOST_PIXELS]
    Py_ssize_t strip_lengths[MOST_PIXELS]
    Stream streams[STREAMS]


cdef void load_piece(Piece* piece, const Plan* plan, Py_ssize_t box, int thread) noexcept nogil:
    cdef Py_ssize_t origin = 0
    cdef int i
    piece.box = box_at(&plan.slab, box)
    piece.panel = plan.scratch + thread * plan.scratch_pitch
    piece.slab = piece.panel + PANEL_BYTES
    for i in range(4):
        origin += piece.box.start[i] * plan.y_strides[i]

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


cdef const char* load_band(
    const Piece* piece, const Plan* plan, Py_ssize_t band, bint is_first
) noexcept nogil:
    """Fill the slab unless it has a band's channels already, and return the first of those."""
    cdef Py_ssize_t group = band // plan.panels, channels = plan.slab.channels
    if plan.slab.in_place:
        return corner_of(&plan.slab, &piece.box) + group * plan.channels * plan.slab.itemsize
    if is_first or (band % plan.panels == 0 and not plan.shares_slab):
        fill_slab(
            &plan.slab, &piece.box, 0 if plan.shares_slab else group * channels, channels, piece.slab
        )
    if plan.lanes == GROUPS:
        return piece.slab + first_filter(plan, band) * plan.slab.itemsize
    return piece.slab + plan.shares_slab * group * plan.channels * plan.slab.itemsize


cdef void foresee(
    Piece* piece, const Plan* plan, Py_ssize_t box, Py_ssize_t bands, double rows
) noexcept nogil:
    """Have the box that will probably come next fetched during so many rows of products."""
    cdef Box coming = box_at(&plan.slab, box)
    cdef Py_ssize_t pixel = min(bands * panel_columns(plan, 0), plan.groups * plan.filters)
    piece.streams[0] = input_stream(&plan.slab, &coming, rows)
    piece.streams[1] = stream_of(&coming, plan.y, plan.y_strides, pixel * plan.slab.itemsize, rows)


cdef inline void multiply(const Plan* plan, const Product* product, Lanes in_rows) noexcept nogil:
    """Run the tile that suits the lanes, given which strips would be the product's rows."""
    if plan.lanes == FILTERS:
        plan.routines.multiply(product)
    elif plan.lanes == GROUPS:
        plan.routines.multiply_lanewise(product)
    elif plan.lanes == in_rows:
        plan.routines.scale_strips(product)
    else:
        plan.routines.dot_strips(product)


cdef inline void pack(
    const Plan* plan, const Product* product, const char* b, const Py_ssize_t* rows,
    Py_ssize_t column_step, bint rows_are_strips,
) noexcept nogil:
    if rows_are_strips:
        plan.routines.pack_strips(product, b, rows, column_step)
    else:
        plan.routines.pack(<char*>product.panel, b, rows, product.depth, product.columns, column_step)


cdef void pack_kernel(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t blocks = pieces(plan.taps, PANEL_DEPTH)
    cdef Py_ssize_t band = task // blocks, tap = task % blocks * PANEL_DEPTH
    cdef Product product
    product.panel, product.columns = packed_rows(plan, plan.taps, band, tap), panel_columns(plan, band)
    product.depth = min(PANEL_DEPTH, plan.taps - tap)
    product.strip_lengths, product.lane_step = plan.tap_lengths + tap, plan.kernel_strides[3]
    pack(
        plan, &product, filters_of(plan, band), plan.kernel_taps + tap, plan.filter_step,
        plan.lanes == CHANNELS,
    )


cdef void convolve_box(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t across = tasks_per_box(plan), first = task % across * plan.bands_per_task
    cdef Py_ssize_t bands = min(plan.bands_per_task, plan.groups * plan.panels - first)
    cdef Py_ssize_t block = in_even_blocks(plan.taps, PANEL_DEPTH), band, at, tap
    cdef Piece piece
    load_piece(&piece, plan, task // across, thread)
    foresee(
        &piece, plan, (task + plan.threads) // across, bands,
        piece.pixels * bands * pieces(plan.taps, block),
    )

    cdef Product product
    product.a_rows, product.c_rows, product.rows = piece.slab_pixels, piece.y_pixels, piece.pixels
    product.strip_lengths, product.lane_step = piece.strip_lengths, plan.y_strides[3]
    product.streams = piece.streams
    for band in range(first, first + bands):
        at, tap = first_filter(plan, band) * plan.slab.itemsize, 0
        product.a, product.c = load_band(&piece, plan, band, band == first), plan.y + at
        product.columns = panel_columns(plan, band)
        product.panel_pitch = packed_row_bytes(plan, product.columns)
        while tap < plan.taps:
            product.a_steps, product.depth = plan.slab_taps + tap, min(block, plan.taps - tap)
            product.panel, product.accumulate = packed_rows(plan, plan.taps, band, tap), tap > 0
            product.next_panel = product.depth * product.panel_pitch
            finish_with(&product, tap + block >= plan.taps, plan.bias, at, plan.relu)
            if plan.lanes == CHANNELS:
                product.strip_lengths = plan.tap_lengths + tap
            multiply(plan, &product, PIXELS)
            tap += block


cdef inline void load_adjoint(
    Product* product, const Plan* plan, const Piece* piece, const char* dy, Py_ssize_t pixel
) noexcept nogil:
    """Make some of a box's pixels of dy into the product's panel."""
    if plan.y_is_even and is_read_in_place(plan.routines, product, plan.y_strides[4]):
        product.panel, product.panel_pitch = dy + piece.y_pixels[pixel], plan.y_strides[3]
        return
    product.panel, product.panel_pitch = piece.panel, padded_bytes(plan, product.columns)
    if plan.lanes == PIXELS:
        product.strip_lengths = &piece.strip_lengths[pixel]
    pack(plan, product, dy, &piece.y_pixels[pixel], plan.y_strides[4], plan.lanes == PIXELS)


cdef void sum_part(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """Add one part's boxes into some bands of that part's kernel gradient."""
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t across = tasks_per_box(plan), first = task % across * plan.bands_per_task
    cdef Py_ssize_t bands = min(plan.bands_per_task, plan.groups * plan.panels - first)
    cdef Py_ssize_t part = task // across, boxes = plan.slab.boxes, box, band, pixel, block
    cdef Py_ssize_t start = part * boxes // plan.parts, end = (part + 1) * boxes // plan.parts
    cdef Py_ssize_t later = (task + plan.threads) // across * boxes // plan.parts
    cdef Py_ssize_t deepest = PANEL_DEPTH
    if plan.slab.planar:
        deepest = min(deepest, PANEL_BYTES // (plan.filters * padded_bytes(plan, 1)))

    cdef Piece piece
    cdef const char* dy
    cdef Product product
    product.a_rows, product.rows, product.c_rows = plan.slab_taps, plan.taps, plan.kernel_taps
    product.strip_lengths = plan.tap_lengths
    product.lane_step = plan.y_strides[3] if plan.lanes == PIXELS else plan.kernel_strides[3]
    product.bias, product.relu = NULL, False
    product.next_panel, product.streams = 0, piece.streams
    for box in range(start, end):
        load_piece(&piece, plan, box, thread)
        block = in_even_blocks(piece.pixels, deepest)
        foresee(
            &piece, plan, box + 1 if box + 1 < end else later, bands,
            plan.taps * bands * pieces(piece.pixels, block),
        )
        for band in range(first, first + bands):
            product.a = load_band(&piece, plan, band, band == first)
            product.c = filters_of(plan, band) + part * plan.part_step
            product.columns = panel_columns(plan, band)
            dy, pixel = plan.y + first_filter(plan, band) * plan.y_strides[4], 0
            while pixel < piece.pixels:
                product.a_steps = piece.slab_pixels + pixel
                product.depth = min(block, piece.pixels - pixel)
                product.accumulate = box > start or pixel > 0
                load_adjoint(&product, plan, &piece, dy, pixel)
                multiply(plan, &product, CHANNELS)
                pixel += block


cdef void list_taps(Plan* plan, Py_ssize_t* tables) noexcept nogil:
    cdef Py_ssize_t each = plan.routines.lanes if plan.lanes == CHANNELS else 1, tap
    cdef Py_ssize_t counts[4]
    cdef Py_ssize_t steps[4]
    plan.slab_taps, plan.kernel_taps = tables, tables + plan.taps
    plan.tap_lengths = tables + 2 * plan.taps
    counts = [
        plan.kernel_size[0], plan.kernel_size[1], plan.kernel_size[2], pieces(plan.channels, each)
    ]
    steps = plan.slab.tap_steps
    steps[3] *= each
    grid_offsets(plan.slab_taps, 0, counts, steps)
    steps = plan.kernel_strides
    steps[3] *= each
    grid_offsets(plan.kernel_taps, 0, counts, steps)
    for tap in range(plan.taps if plan.lanes == CHANNELS else 0):
        plan.tap_lengths[tap] = min(each, plan.channels - tap % counts[3] * each)


cdef class Sliding(Job):
    """What the two jobs share. Their arrays start with x, the kernel and y."""

    cdef char* prepare(self, Plan* plan, char** data, char* scratch, int threads) noexcept nogil:
        """Give a plan with a planned slab its memory, and return what is left of the shared."""
        plan.slab.image, plan.kernel, plan.y = data[0], data[1], data[2]
        plan.scratch, plan.scratch_pitch = scratch + self.shared_bytes, self.bytes_per_thread
        plan.threads = threads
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
            self.prepare(&plan, data, scratch.data, threads)
            self.pack(&plan, threads)
            copies[layout] = self.packed_kernel

    cdef bint run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        self.cut(&plan, threads)
        plan.packed = self.prepare(&plan, data, scratch, threads)
        plan.bias = data[3] if self.biased else NULL
        if self.packed == NULL:
            self.pack(&plan, threads_within(0.2 * self.packed_bytes, threads))
        else:
            plan.packed = self.packed
        self.convolve(&plan, threads)
        return False

    cdef void cut(self, Plan* plan, int threads) noexcept nogil:
        """Choose the tasks. That changes no sum, so it may depend on the threads."""
        cdef Py_ssize_t wanted = pieces(tasks_for(threads), plan.groups * plan.panels)
        plan_slab(&plan.slab, min(box_pixels(plan), max(FEWEST_PIXELS, pieces(plan.pixels, wanted))))
        share_bands(plan, plan.slab.boxes, threads)

    cdef void pack(self, Plan* plan, int threads) noexcept nogil:
        cdef Py_ssize_t blocks = plan.groups * plan.panels * pieces(plan.taps, PANEL_DEPTH)
        run_tasks(pack_kernel, plan, blocks, threads)

    cdef void convolve(self, Plan* plan, int threads) noexcept nogil:
        run_tasks(convolve_box, plan, plan.slab.boxes * tasks_per_box(plan), threads)


cdef class KernelGradient(Sliding):
    cdef void cut_into_parts(self, Py_ssize_t tasks_per_part, Py_ssize_t most) noexcept:
        """Choose the number of parts, for a planned slab."""
        cdef Plan* plan = &self.plan
        cdef Py_ssize_t size = window_cells(plan) * plan.channels * plan.groups * plan.filters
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
        cdef char* parts = self.prepare(&plan, data, scratch, threads)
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
        share_bands(plan, plan.parts, threads)
        run_tasks(sum_part, plan, plan.parts * tasks_per_box(plan), threads)
        return True


cdef inline Py_ssize_t box_pixels(const Plan* plan) noexcept nogil:
    return max(FEWEST_PIXELS, MOST_Y_BYTES // (plan.groups * plan.filters * plan.slab.itemsize))


cdef double nanoseconds_per_pixel(const Plan* plan, Lanes lanes) noexcept:
    """A rough time for the tiles, and for moving single elements."""
    cdef const Routines* routines = plan.routines
    cdef const Axis* width = &plan.slab.axes[3]
    cdef double strips, moved, per_strip = (1 + plan.filters) / 1.5
    if lanes == FILTERS:
        return plan.groups * product_nanoseconds(routines, 1, plan.taps + 4, plan.filters)
    if lanes == GROUPS:  # each product needs a load, and the slab is copied for only a few of them
        return product_nanoseconds(routines, 1, 1.5 * plan.taps + 16, plan.groups)
    if lanes == CHANNELS:
        strips = window_cells(plan) * pieces(plan.channels, routines.lanes)
        return plan.groups * product_nanoseconds(routines, strips * per_strip + 10 * plan.filters, 1, 1)
    strips = pieces(width.output, routines.lanes) / <double>width.output
    moved = plan.channels * (width.size if width.stride > 1 else 1)
    moved *= min(plan.slab.axes[2].stride, plan.slab.axes[2].size)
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
    for lanes in (PIXELS, CHANNELS, GROUPS):
        if plan.filters >= plan.routines.lanes:
            break
        if lanes == GROUPS and not plan.channels == plan.filters == 1:
            break
        if nanoseconds_per_pixel(plan, lanes) < least:
            plan.lanes, least = lanes, nanoseconds_per_pixel(plan, lanes)

    cdef Py_ssize_t all_channels = plan.groups * plan.channels
    plan.slab.planar = plan.lanes == PIXELS
    plan.shares_slab = plan.lanes == GROUPS or (
        plan.lanes != PIXELS and all_channels * plan.slab.itemsize <= WIDEST_SHARED_PIXEL
    )
    plan.slab.channels = all_channels if plan.shares_slab else plan.channels
    if plan.lanes == CHANNELS:
        plan.taps = window_cells(plan) * pieces(plan.channels, plan.routines.lanes)
    if plan.lanes == GROUPS:
        plan.groups, plan.filters, plan.filter_step = 1, plan.groups, plan.group_step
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
    read_axes(plan.slab.axes, x.shape, y.shape, size, stride, dilation, before)

    plan.routines = routines_for(sizeof(floating))
    plan.group_step, plan.filter_step = kernel.strides[4], kernel.strides[5]
    plan.channels, plan.slab.itemsize = kernel.shape[3], sizeof(floating)
    plan.kernel_size = size
    cdef int i
    for i in range(5):
        plan.y_strides[i], plan.slab.strides[i] = y.strides[i], x.strides[i]
    for i in range(4):
        plan.kernel_strides[i] = kernel.strides[i]
    plan.y_is_even = y.base.flags.c_contiguous and y.shape[3] > 1
    job.nanoseconds = plan.pixels * choose_lanes(plan)
    # The other tiles read whole vectors, which could run past the image's end.
    plan.slab.in_place = (
        plan.lanes == FILTERS and x.strides[4] == sizeof(floating) and is_unpadded(&plan.slab)
    )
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
    plan.slab.in_place &= not crowds_the_cache(x.strides[3])  # as the tile walks down the pixels
    plan_slab(&plan.slab, box_pixels(plan))
    job.cut_into_parts(plan.groups * plan.panels, plan.pixels // PIXELS_PER_PART)
    return job
