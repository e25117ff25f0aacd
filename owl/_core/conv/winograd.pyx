"""Winograd's algorithm for float32 layers, along the height and the width.

The outputs are cut into square *tiles*, each of which reads 6 by 6 cells: a kernel of side 3 has
tiles of side 4. Transformed to 36 points, the convolution is one matrix product at each point:
tiles by channels, times channels by filters. That is 36 products for what took 144. A kernel with
a depth or a stride is several such kernels, its *phases* (``tiles.pyx``).

Rounding errors spread over a tile, and so would an inf or a NaN. So every result is checked, and
those that can't be trusted are computed again directly (``doubts.pxd``).
"""

from libc.stdint cimport uint32_t
from libc.string cimport memset

from owl._core.array.stack cimport multiples
from owl._core.conv.convolution cimport Convolve, KernelGradient
from owl._core.conv.doubts cimport Pixels, add_pixels, convolve_again, drowned_pixels
from owl._core.conv.tap_doubts cimport DOUBTS_AT_A_TIME, Doubt
from owl._core.conv.tile_sums cimport sum_part
from owl._core.runtime.job cimport in_lines
from owl._core.conv.layer cimport (
    Plan, filters_of, first_filter, packed_rows, padded_bytes, panel_columns,
    share_bands, table_bytes, tasks_per_box,
)
from owl._core.runtime.parallel cimport in_even_blocks, pieces, run_tasks
from owl._core.runtime.simd cimport (
    PANEL_BYTES, PANEL_DEPTH, POINTS, Product, Tiles, product_nanoseconds
)
from owl._core.conv.patch cimport grid_offsets
from owl._core.conv.tiles cimport (
    ALL_POINTS, MOST_TILES, Layout, Piece, Span, Square, foresee, infinities,
    is_suited, load_piece, plan_boxes, point_step, take_over,
)

cdef enum:
    MOST_PACKED_BYTES = 64 << 20
    POINT_BYTES = 384 << 10  # a box's transformed input and output, which stay in L2
    KERNEL_BLOCK = 8  # channels that are transformed together. Their taps fit in a panel.
    FEW_TASKS = 4
    # A task of the kernel gradient transforms x again for each block of filters, and dy for each
    # block of channels. That costs more than it does to keep its sums beyond L2.
    ROWS_OF_SUMS = 128
    COLUMNS_OF_SUMS = 64
    SUMMED_BYTES = 1 << 20  # of a box's transforms
    FEWEST_TILES = 32  # in a part, for each task so far, to pay for its own last transform


cdef void transform_kernel(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """Transform a few channels of one phase and panel, whose rows become [point, depth]."""
    cdef const Layout* layout = <Layout*>data
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t blocks = pieces(plan.channels, KERNEL_BLOCK), i
    cdef Py_ssize_t channel = task % blocks * KERNEL_BLOCK, number = task // blocks % layout.phases
    cdef Py_ssize_t band = task // blocks // layout.phases
    cdef const Square* phase = &layout.phase[number]

    cdef Tiles tiles
    tiles.side, tiles.count = layout.size, min(KERNEL_BLOCK, plan.channels - channel)
    tiles.channels = panel_columns(plan, band)
    tiles.cells = plan.scratch + thread * plan.scratch_pitch + layout.rest_at
    tiles.cells_pitch = tiles.points_pitch = padded_bytes(plan, tiles.channels)
    tiles.column_step = tiles.count * tiles.cells_pitch
    tiles.row_step = layout.size * tiles.column_step
    if min(phase.rows, phase.columns) < layout.size:
        memset(tiles.cells, 0, layout.size * tiles.row_step)

    cdef const Py_ssize_t* strides = &plan.kernel_strides[0]
    cdef Py_ssize_t taps[POINTS * KERNEL_BLOCK]
    cdef Py_ssize_t[4] counts = [1, 1, phase.columns, tiles.count]
    cdef Py_ssize_t[4] steps = [0, 0, layout.stride[1] * strides[2], strides[3]]
    grid_offsets(taps, phase.in_array + channel * strides[3], counts, steps)
    for i in range(phase.rows):
        plan.routines.pack(
            tiles.cells + i * tiles.row_step,
            filters_of(plan, band) + i * layout.stride[0] * strides[1],
            taps, phase.columns * tiles.count, tiles.channels, plan.filter_step,
        )
    tiles.point_step = rows_per_point(layout) * tiles.points_pitch
    tiles.points = packed_rows(
        plan, ALL_POINTS * rows_per_point(layout), band, number * plan.channels + channel
    )
    plan.routines.to_points(&tiles)


cdef inline Py_ssize_t rows_per_point(const Layout* layout) noexcept nogil:
    return layout.depth | 1  # as in `point_step`


cdef void convolve_box(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Layout* layout = <Layout*>data
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t across = tasks_per_box(plan), first = task % across * plan.bands_per_task
    cdef Py_ssize_t bands = min(plan.bands_per_task, plan.groups * plan.panels - first)
    cdef Py_ssize_t box = task // across, channels = plan.channels, band
    cdef Piece piece
    for band in range(first, first + bands):
        if band == first or band % plan.panels == 0:
            load_piece(&piece, layout, box, band // plan.panels * channels, channels, thread)
            foresee(
                &piece, layout, (task + 1) // across, box, ALL_POINTS * piece.box.pixels * bands
            )
        multiply_at_points(layout, &piece, band)
        store_tiles(layout, &piece, band)


cdef void multiply_at_points(const Layout* layout, Piece* piece, Py_ssize_t band) noexcept nogil:
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t pitch = padded_bytes(plan, panel_columns(plan, band)), start, end
    cdef Py_ssize_t block = in_even_blocks(layout.depth, PANEL_DEPTH), rows = rows_per_point(layout)
    cdef const char* kernel = packed_rows(plan, ALL_POINTS * rows, band, 0)
    cdef Py_ssize_t c_rows[MOST_TILES]
    multiples(c_rows, piece.box.pixels, layout.y_pitch)
    cdef Product product
    product.columns, product.bias, product.relu = pitch // sizeof(float), NULL, False
    product.panel_pitch, product.next_panel, product.streams = pitch, block * pitch, piece.streams
    cdef Span tiles, phases
    cdef int point
    for point in range(ALL_POINTS):
        tiles, phases = piece.live_tiles[infinities(point)], layout.live_phases[infinities(point)]
        product.a, product.c = piece.x + point * layout.x_point, piece.y + point * layout.y_point
        product.a_rows, product.c_rows = piece.x_tiles + tiles.start, c_rows + tiles.start
        product.rows, product.accumulate = tiles.count, False
        start, end = phases.start * plan.channels, (phases.start + phases.count) * plan.channels
        while start < end or not product.accumulate:  # an empty sum must be stored too
            product.a_steps, product.depth = piece.x_taps + start, min(block, end - start)
            product.panel = kernel + (point * rows + start) * pitch
            plan.routines.multiply(&product)
            start, product.accumulate = start + block, True


cdef void store_tiles(const Layout* layout, Piece* piece, Py_ssize_t band) noexcept nogil:
    """Transform one panel of a box back, and convolve directly where that is not to be trusted."""
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t at = sizeof(float) * first_filter(plan, band)
    cdef Tiles tile
    tile.side, tile.count, tile.channels = layout.side, 1, panel_columns(plan, band)
    tile.row_step, tile.column_step = plan.y_strides[2], plan.y_strides[3]
    tile.point_step, tile.cells_pitch, tile.points_pitch = layout.y_point, 0, 0
    tile.bias, tile.relu = NULL, plan.relu
    if plan.bias != NULL:
        tile.bias = plan.bias + at

    cdef const Square* square
    cdef Py_ssize_t i
    cdef uint32_t drowned
    cdef Pixels pixels
    pixels.count = 0
    for i in range(piece.box.pixels):
        square = &piece.tile[i]
        tile.rows, tile.columns = square.rows, square.columns
        tile.cells, tile.points = plan.y + square.in_array + at, piece.y + i * layout.y_pitch
        if plan.routines.from_points(&tile):
            continue
        drowned = drowned_pixels(
            layout, &tile, piece.patch + square.in_patch, filters_of(plan, band)
        )
        if drowned:
            add_pixels(&pixels, layout, square, drowned)
    if pixels.count:
        convolve_again(layout, piece, &pixels, band)


cdef class WinogradConvolve(Convolve):
    cdef Layout layout

    cdef void cut(self, Plan* plan, int threads) noexcept nogil:
        share_bands(plan, 2 * plan.patch.boxes, threads)  # fewer, as each transforms its patch too

    cdef void pack(self, Plan* plan, int threads) noexcept nogil:
        cdef Layout layout = self.layout
        layout.plan = plan
        cdef Py_ssize_t blocks = layout.phases * pieces(plan.channels, KERNEL_BLOCK)
        run_tasks(transform_kernel, &layout, plan.groups * plan.panels * blocks, threads)

    cdef void convolve(self, Plan* plan, int threads) noexcept nogil:
        cdef Layout layout = self.layout
        layout.plan = plan
        run_tasks(convolve_box, &layout, plan.patch.boxes * tasks_per_box(plan), threads)


cdef class WinogradKernelGradient(KernelGradient):
    cdef Layout layout

    cdef bint sum_parts(self, Plan* plan, int threads) noexcept nogil:
        cdef Layout layout = self.layout
        layout.plan, layout.is_sound = plan, True
        run_tasks(sum_part, &layout, plan.parts * tasks_per_part(plan), threads)
        return layout.is_sound


cdef inline Py_ssize_t tasks_per_part(const Plan* plan) noexcept nogil:
    cdef Py_ssize_t blocks = pieces(plan.channels, plan.patch.channels)
    return plan.groups * blocks * pieces(plan.panels, plan.bands_per_task)


cdef inline double transform_nanoseconds(const Layout* layout, Py_ssize_t channels) noexcept:
    """A rough time to take one tile to or from its points, which L2's bandwidth limits."""
    return (130.0 if layout.side == 5 else 80.0) * pieces(channels, layout.plan.routines.lanes)


cdef double live_rows(const Layout* layout) noexcept:
    """Count the rows of the transformed kernel that a tile is multiplied by."""
    cdef Py_ssize_t phases = 0
    cdef int point
    for point in range(ALL_POINTS):
        phases += layout.live_phases[infinities(point)].count
    return phases * layout.plan.channels


def cheapest_convolution(Convolve direct not None, bint kernel_is_constant):
    """Return a job for the same layer by Winograd's algorithm if that is quicker, else `direct`."""
    if not is_suited(&direct.plan):
        return direct
    cdef WinogradConvolve job = WinogradConvolve()
    cdef Plan* plan = &job.plan
    cdef Layout* layout = &job.layout
    cdef double tiles = take_over(job, layout, direct)
    cdef Py_ssize_t row = padded_bytes(plan, plan.filters)
    job.biased = direct.biased
    job.packed_bytes = in_lines(plan.groups * ALL_POINTS * rows_per_point(layout) * row)
    cdef double share = max(12.0, tiles * plan.panels / FEW_TASKS)
    plan_boxes(layout, share, panel_columns(plan, 0), POINT_BYTES)
    job.bytes_per_thread = layout.rest_at + PANEL_BYTES
    job.shared_bytes = table_bytes(plan) + job.packed_bytes

    job.nanoseconds = plan.groups * tiles * (
        product_nanoseconds(plan.routines, 1, live_rows(layout) + 4 * ALL_POINTS, plan.filters)
        + layout.phases_per_plane * transform_nanoseconds(layout, plan.channels)
        + transform_nanoseconds(layout, plan.filters)
    )
    # A large kernel is read from beyond L2 and, unless it is a constant, written there first.
    cdef double per_byte = 0.08 if kernel_is_constant else 0.25
    job.nanoseconds += per_byte * job.packed_bytes
    is_quicker = job.nanoseconds < direct.nanoseconds + per_byte * direct.packed_bytes
    return job if is_quicker and job.packed_bytes <= MOST_PACKED_BYTES else direct


def cheapest_kernel_gradient(KernelGradient direct not None):
    """Likewise for a kernel gradient."""
    if not is_suited(&direct.plan):
        return direct
    cdef WinogradKernelGradient job = WinogradKernelGradient()
    cdef Plan* plan = &job.plan
    cdef Layout* layout = &job.layout
    cdef double tiles = take_over(job, layout, direct)
    cdef Py_ssize_t lanes = plan.routines.lanes, width = plan.routines.panel_columns
    cdef Py_ssize_t vectors = in_even_blocks(
        pieces(plan.channels, lanes), pieces(ROWS_OF_SUMS, layout.phases * lanes)
    )
    plan.patch.channels = min(plan.channels, vectors * lanes)
    plan.bands_per_task = in_even_blocks(plan.panels, COLUMNS_OF_SUMS // width)
    cdef Py_ssize_t blocks = pieces(plan.channels, plan.patch.channels), parts = 1
    cdef Py_ssize_t columns = min(plan.filters, plan.bands_per_task * width)
    cdef Py_ssize_t rows = layout.phases * plan.patch.channels, tasks = tasks_per_part(plan)
    while tiles >= 2 * parts * FEWEST_TILES * max(2, tasks * parts):
        parts *= 2
    plan_boxes(layout, tiles / parts, columns, SUMMED_BYTES)
    job.cut_into_parts(tasks, parts)
    cdef Py_ssize_t sums = ALL_POINTS * point_step(rows * layout.y_pitch)
    layout.marks_at, layout.marks_pitch = layout.rest_at + PANEL_BYTES + sums, rows + columns
    cdef const Py_ssize_t* box = &plan.patch.box[0]
    layout.words = pieces(box[0] * box[1] * box[2] * box[3], 32)
    cdef Py_ssize_t marks = pieces(plan.patch.boxes, plan.parts) * layout.words * layout.marks_pitch
    cdef Py_ssize_t notes = in_lines(DOUBTS_AT_A_TIME * sizeof(Doubt) + marks * sizeof(uint32_t))
    job.careful = direct
    job.shared_bytes = max(job.shared_bytes, direct.shared_bytes)
    job.bytes_per_thread = max(layout.marks_at + notes, direct.bytes_per_thread)

    job.nanoseconds = plan.groups * (
        product_nanoseconds(plan.routines, live_rows(layout), 1.15 * tiles, plan.filters)
        + tiles * pieces(plan.panels, plan.bands_per_task) * layout.phases_per_plane
        * transform_nanoseconds(layout, plan.channels)
        + (tiles * blocks + plan.parts * layout.depth)
        * transform_nanoseconds(layout, plan.filters)
    )
    return job if job.nanoseconds < direct.nanoseconds else direct
