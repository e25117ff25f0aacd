"""Convolution and its kernel gradient as products of the register tile, with no im2col.

Both multiply the same implicit matrix, ``patch[pixel + tap]``, given by a table of offsets for
the pixels and another for the taps. (A tap here is one input channel of one cell of the
window.) Convolution sums over the taps, against the kernel. The kernel gradient swaps the
tables, and sums over the pixels, against dy.

The lanes of a vector usually hold filters. With few filters they hold a *strip* of pixels or of
channels instead, and strips take the place of the pixels or of the taps in the tables.
"""

from owl._core.conv.layer cimport (
    CHANNELS, FILTERS, PIXELS, Lanes, Plan, filters_of, first_filter,
    packed_row_bytes, packed_rows, padded_bytes, panel_columns, tasks_per_box,
)
from owl._core.runtime.parallel cimport in_even_blocks, pieces
from owl._core.runtime.simd cimport (
    PANEL_BYTES, PANEL_DEPTH, STREAMS, Product, Stream, finish_with, is_read_in_place
)
from owl._core.conv.patch cimport (
    MOST_PIXELS, Box, box_at, corner_of, fill_patch, grid_offsets, input_stream, stream_of
)

# The box that a task is working on.
cdef struct Piece:
    Box box
    char* panel
    char* patch
    Py_ssize_t pixels  # or strips
    Py_ssize_t patch_pixels[MOST_PIXELS]
    Py_ssize_t y_pixels[MOST_PIXELS]
    Py_ssize_t strip_lengths[MOST_PIXELS]
    Stream streams[STREAMS]


cdef void load_piece(Piece* piece, const Plan* plan, Py_ssize_t box, int thread) noexcept nogil:
    cdef Py_ssize_t origin = 0
    cdef int i
    piece.box = box_at(&plan.patch, box)
    piece.panel = plan.scratch + thread * plan.scratch_pitch
    piece.patch = piece.panel + PANEL_BYTES
    for i in range(4):
        origin += piece.box.start[i] * plan.y_strides[i]

    cdef Py_ssize_t width = piece.box.count[3], lanes = plan.routines.lanes, strip
    cdef Py_ssize_t counts[4]
    cdef Py_ssize_t patch_steps[4]
    cdef Py_ssize_t y_steps[4]
    for i in range(4):
        counts[i], patch_steps[i] = piece.box.count[i], plan.patch.pixel_steps[i]
        y_steps[i] = plan.y_strides[i]
    if plan.patch.planar:
        counts[3] = pieces(width, lanes)
        patch_steps[3], y_steps[3] = lanes * patch_steps[3], lanes * y_steps[3]
    piece.pixels = piece.box.pixels // width * counts[3]
    grid_offsets(piece.patch_pixels, 0, counts, patch_steps)
    grid_offsets(piece.y_pixels, origin, counts, y_steps)
    for strip in range(piece.pixels if plan.patch.planar else 0):
        piece.strip_lengths[strip] = (
            min(lanes, width - strip * lanes) if strip < counts[3]
            else piece.strip_lengths[strip - counts[3]]
        )


cdef const char* load_band(
    const Piece* piece, const Plan* plan, Py_ssize_t band, bint is_first
) noexcept nogil:
    """Fill the patch unless it has a band's channels already, and return the first of those."""
    cdef Py_ssize_t group = band // plan.panels, channels = plan.patch.channels, first
    if plan.patch.in_place:
        return corner_of(&plan.patch, &piece.box) + group * plan.channels * plan.patch.itemsize
    if is_first or (band % plan.panels == 0 and not plan.shares_patch):
        first = 0 if plan.shares_patch else group * channels
        fill_patch(&plan.patch, &piece.box, first, channels, piece.patch)
    return piece.patch + plan.shares_patch * group * plan.channels * plan.patch.itemsize


cdef void foresee(
    Piece* piece, const Plan* plan, Py_ssize_t box, Py_ssize_t bands, double rows
) noexcept nogil:
    """Have the box that will probably come next fetched during so many rows of each band."""
    rows *= bands
    cdef Box coming = box_at(&plan.patch, box)
    cdef Py_ssize_t pixel = min(bands * panel_columns(plan, 0), plan.groups * plan.filters)
    piece.streams[0] = input_stream(&plan.patch, &coming, rows)
    piece.streams[1] = stream_of(&coming, plan.y, plan.y_strides, pixel * plan.patch.itemsize, rows)


cdef inline void multiply(const Plan* plan, const Product* product, Lanes in_rows) noexcept nogil:
    """Run the tile that suits the lanes, given which strips would be the product's rows."""
    if plan.lanes == FILTERS:
        plan.routines.multiply(product)
    elif plan.lanes == in_rows:
        plan.routines.scale_strips(product)
    else:
        plan.routines.dot_strips(product)


cdef inline void pack_panel(
    const Plan* plan, const Product* product, const char* b, const Py_ssize_t* rows,
    Py_ssize_t column_step, bint rows_are_strips,
) noexcept nogil:
    if rows_are_strips:
        plan.routines.pack_strips(product, b, rows, column_step)
    else:
        plan.routines.pack(
            <char*>product.panel, b, rows, product.depth, product.columns, column_step
        )


cdef void pack_kernel(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t blocks = pieces(plan.taps, PANEL_DEPTH)
    cdef Py_ssize_t band = task // blocks, tap = task % blocks * PANEL_DEPTH
    cdef Product product
    product.panel = packed_rows(plan, plan.taps, band, tap)
    product.depth, product.columns = min(PANEL_DEPTH, plan.taps - tap), panel_columns(plan, band)
    product.strip_lengths, product.lane_step = plan.tap_lengths + tap, plan.kernel_strides[3]
    pack_panel(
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
    foresee(&piece, plan, (task + 1) // across, bands, piece.pixels * pieces(plan.taps, block))

    cdef Product product
    product.a_rows, product.c_rows, product.rows = piece.patch_pixels, piece.y_pixels, piece.pixels
    product.strip_lengths, product.lane_step = piece.strip_lengths, plan.y_strides[3]
    product.streams = piece.streams
    for band in range(first, first + bands):
        at, tap = first_filter(plan, band) * plan.patch.itemsize, 0
        product.a, product.c = load_band(&piece, plan, band, band == first), plan.y + at
        product.columns = panel_columns(plan, band)
        product.panel_pitch = packed_row_bytes(plan, product.columns)
        while tap < plan.taps:
            product.a_steps, product.depth = plan.patch_taps + tap, min(block, plan.taps - tap)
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
    pack_panel(plan, product, dy, &piece.y_pixels[pixel], plan.y_strides[4], plan.lanes == PIXELS)


cdef void sum_part(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """Add one part's boxes into some bands of that part's kernel gradient."""
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t across = tasks_per_box(plan), first = task % across * plan.bands_per_task
    cdef Py_ssize_t bands = min(plan.bands_per_task, plan.groups * plan.panels - first)
    cdef Py_ssize_t part = task // across, boxes = plan.patch.boxes, box, band, pixel, block
    cdef Py_ssize_t start = part * boxes // plan.parts, end = (part + 1) * boxes // plan.parts
    cdef Py_ssize_t later = (task + 1) // across * boxes // plan.parts
    cdef Py_ssize_t deepest = PANEL_DEPTH
    if plan.patch.planar:
        deepest = min(deepest, PANEL_BYTES // (plan.filters * padded_bytes(plan, 1)))

    cdef Piece piece
    cdef const char* dy
    cdef Product product
    product.a_rows, product.rows, product.c_rows = plan.patch_taps, plan.taps, plan.kernel_taps
    product.strip_lengths = plan.tap_lengths
    product.lane_step = plan.y_strides[3] if plan.lanes == PIXELS else plan.kernel_strides[3]
    product.bias, product.relu = NULL, False
    product.next_panel, product.streams = 0, piece.streams
    for box in range(start, end):
        load_piece(&piece, plan, box, thread)
        block = in_even_blocks(piece.pixels, deepest)
        foresee(
            &piece, plan, box + 1 if box + 1 < end else later, bands,
            plan.taps * pieces(piece.pixels, block),
        )
        for band in range(first, first + bands):
            product.a = load_band(&piece, plan, band, band == first)
            product.c = filters_of(plan, band) + part * plan.part_step
            product.columns = panel_columns(plan, band)
            dy, pixel = plan.y + first_filter(plan, band) * plan.y_strides[4], 0
            while pixel < piece.pixels:
                product.a_steps = piece.patch_pixels + pixel
                product.depth = min(block, piece.pixels - pixel)
                product.accumulate = box > start or pixel > 0
                load_adjoint(&product, plan, &piece, dy, pixel)
                multiply(plan, &product, CHANNELS)
                pixel += block


cdef void list_taps(Plan* plan, Py_ssize_t* tables) noexcept nogil:
    cdef Py_ssize_t each = plan.routines.lanes if plan.lanes == CHANNELS else 1, tap
    cdef Py_ssize_t counts[4]
    cdef Py_ssize_t steps[4]
    plan.patch_taps, plan.kernel_taps = tables, tables + plan.taps
    plan.tap_lengths = tables + 2 * plan.taps
    counts = [
        plan.kernel_size[0], plan.kernel_size[1], plan.kernel_size[2], pieces(plan.channels, each)
    ]
    steps = plan.patch.tap_steps
    steps[3] *= each
    grid_offsets(plan.patch_taps, 0, counts, steps)
    steps = plan.kernel_strides
    steps[3] *= each
    grid_offsets(plan.kernel_taps, 0, counts, steps)
    for tap in range(plan.taps if plan.lanes == CHANNELS else 0):
        plan.tap_lengths[tap] = min(each, plan.channels - tap % counts[3] * each)
