"""Winograd's algorithm for float32 layers of 3 by 3 or 5 by 5, along the height and the width.

The outputs are cut into *tiles* of side 4 or 2, each of which reads 6 by 6 cells. Transformed to
36 points, the convolution is one matrix product at each point: tiles by channels, times channels
by filters. That is 36 products for what took 144 or 100. Taps along the depth join the channels.

Rounding errors spread over a tile, and so would an inf or a NaN. So every result is checked, and
those that can't be trusted are computed again directly (``doubts.pxd``).
"""

from libc.stdint cimport uint32_t
from libc.string cimport memset

from owl._core.conv.convolution cimport Convolve, KernelGradient
from owl._core.conv.doubts cimport (
    Part, Pixels, add_pixels, convolve_again, drowned_pixels, mark_tiles, mend_taps
)
from owl._core.runtime.job cimport in_lines
from owl._core.conv.layer cimport (
    Plan, filters_of, first_filter, packed_rows, padded_bytes, panel_columns,
    share_bands, table_bytes, tasks_per_box,
)
from owl._core.runtime.parallel cimport in_even_blocks, pieces, run_tasks
from owl._core.runtime.simd cimport (
    PANEL_BYTES, PANEL_DEPTH, POINTS, Product, Tiles, product_nanoseconds
)
from owl._core.conv.patch cimport Patch, grid_offsets
from owl._core.conv.tiles cimport (
    ALL_POINTS, MOST_DEPTH, MOST_TILES, Layout, Piece, clip, foresee, is_suited, load_piece,
    plan_boxes, point_step, take_over,
)

cdef enum:
    MOST_PACKED_BYTES = 64 << 20
    ROWS_OF_SUMS = 64  # that a task of the kernel gradient keeps for each point, in L2
    TILES_PER_PART = 192  # or a third as many, if that is needed to make a few tasks
    FEW_TASKS = 4


cdef inline Py_ssize_t kernel_block(int size) noexcept nogil:
    """The channels of a kernel that are transformed together. Their taps fit in a panel."""
    return 16 if size == 3 else 8


cdef void transform_kernel(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """Transform a few channels of one panel, whose rows become [point, depth]."""
    cdef const Layout* layout = <Layout*>data
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t area = layout.size * layout.size, block = kernel_block(layout.size)
    cdef Py_ssize_t blocks = pieces(plan.channels, block), planes = plan.kernel_size[0]
    cdef Py_ssize_t channel = task % blocks * block, plane = task // blocks % planes
    cdef Py_ssize_t band = task // blocks // planes

    cdef Tiles tiles
    tiles.side, tiles.count = layout.size, min(block, plan.channels - channel)
    tiles.channels = panel_columns(plan, band)
    tiles.cells = plan.scratch + thread * plan.scratch_pitch + layout.rest_at
    cdef Py_ssize_t taps[PANEL_DEPTH]
    cdef Py_ssize_t counts[4]
    counts = [1, layout.size, layout.size, tiles.count]
    cdef Py_ssize_t origin = plane * plan.kernel_strides[0] + channel * plan.kernel_strides[3]
    grid_offsets(taps, origin, counts, plan.kernel_strides)
    plan.routines.pack(
        tiles.cells, filters_of(plan, band), taps, area * tiles.count,
        tiles.channels, plan.filter_step,
    )
    tiles.cells_pitch = tiles.points_pitch = padded_bytes(plan, tiles.channels)
    tiles.column_step = tiles.count * tiles.cells_pitch
    tiles.row_step = layout.size * tiles.column_step
    tiles.point_step = rows_per_point(layout) * tiles.points_pitch
    tiles.points = packed_rows(
        plan, ALL_POINTS * rows_per_point(layout), band, plane * plan.channels + channel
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
    cdef Py_ssize_t pitch = padded_bytes(plan, panel_columns(plan, band)), i, point, start
    cdef Py_ssize_t block = in_even_blocks(layout.depth, PANEL_DEPTH), rows = rows_per_point(layout)
    cdef const char* kernel = packed_rows(plan, ALL_POINTS * rows, band, 0)
    cdef Py_ssize_t c_rows[MOST_TILES]
    for i in range(piece.box.pixels):
        c_rows[i] = i * pitch
    cdef Product product
    product.a_rows, product.c_rows, product.rows = piece.x_tiles, c_rows, piece.box.pixels
    product.columns, product.bias, product.relu = pitch // sizeof(float), NULL, False
    product.panel_pitch, product.next_panel, product.streams = pitch, block * pitch, piece.streams
    for point in range(ALL_POINTS):
        product.a, product.c = piece.x + point * layout.x_point, piece.y + point * layout.y_point
        start = 0
        while start < layout.depth:
            product.a_steps, product.depth = piece.x_taps + start, min(block, layout.depth - start)
            product.panel, product.accumulate = kernel + (point * rows + start) * pitch, start > 0
            plan.routines.multiply(&product)
            start += block


cdef void store_tiles(const Layout* layout, Piece* piece, Py_ssize_t band) noexcept nogil:
    """Transform one panel of a box back, and convolve directly where that is not to be trusted."""
    cdef const Plan* plan = layout.plan
    cdef const Patch* patch = &plan.patch
    cdef Py_ssize_t at = sizeof(float) * first_filter(plan, band)
    cdef Tiles tile
    tile.side, tile.count, tile.channels = layout.side, 1, panel_columns(plan, band)
    tile.row_step, tile.column_step = plan.y_strides[2], plan.y_strides[3]
    tile.point_step, tile.cells_pitch, tile.points_pitch = layout.y_point, 0, 0
    tile.bias, tile.relu = NULL, plan.relu
    if plan.bias != NULL:
        tile.bias = plan.bias + at

    cdef Py_ssize_t corners[MOST_TILES]
    cdef Py_ssize_t pitch = padded_bytes(plan, tile.channels), i
    cdef uint32_t drowned
    cdef Pixels pixels
    pixels.count = 0
    grid_offsets(corners, 0, piece.box.count, patch.pixel_steps)
    for i in range(piece.box.pixels):
        clip(&tile, layout, &piece.box, i)
        tile.cells, tile.points = plan.y + piece.y_tiles[i] + at, piece.y + i * pitch
        if plan.routines.from_points(&tile):
            continue
        drowned = drowned_pixels(layout, &tile, piece.patch + corners[i], filters_of(plan, band))
        if drowned:
            add_pixels(&pixels, layout, &tile, drowned, corners[i], piece.y_tiles[i])
    if pixels.count:
        convolve_again(layout, piece, &pixels, band)


cdef void transform_adjoint(
    const Layout* layout, const Piece* piece, const char* dy, Py_ssize_t columns
) noexcept nogil:
    """Transform one panel of a box of dy, which makes a packed panel at each point."""
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t pitch = padded_bytes(plan, columns), i, j, row
    cdef bint has_whole_vectors = pitch == columns * sizeof(float) and plan.y_strides[4] == 4
    cdef Py_ssize_t offsets[POINTS]
    for j in range(layout.side):
        offsets[j] = j * plan.y_strides[3]
    cdef Tiles tile
    tile.side, tile.count, tile.channels = layout.side, 1, columns
    tile.point_step, tile.cells_pitch, tile.points_pitch = layout.y_point, 0, 0
    for i in range(piece.box.pixels):
        clip(&tile, layout, &piece.box, i)
        tile.cells, tile.points = <char*>dy + piece.y_tiles[i], piece.y + i * pitch
        tile.row_step, tile.column_step = plan.y_strides[2], plan.y_strides[3]
        if not (has_whole_vectors and tile.rows == tile.columns == layout.side):
            memset(piece.rest, 0, layout.side * layout.side * pitch)
            for row in range(tile.rows):
                plan.routines.pack(
                    piece.rest + row * layout.side * pitch, tile.cells + row * tile.row_step,
                    offsets, tile.columns, columns, plan.y_strides[4],
                )
            tile.cells = piece.rest
            tile.row_step, tile.column_step = layout.side * pitch, pitch
        plan.routines.to_points(&tile)


cdef void sum_part(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """Find one part's kernel gradient, for a block of channels and a panel of filters."""
    cdef Layout* layout = <Layout*>data
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t blocks = pieces(plan.channels, plan.patch.channels)
    cdef Py_ssize_t channel = task % blocks * plan.patch.channels, bands = plan.groups * plan.panels
    cdef Py_ssize_t band = task // blocks % bands, number = task // blocks // bands
    cdef Part part
    part.first_box = number * plan.patch.boxes // plan.parts
    part.end_box = (number + 1) * plan.patch.boxes // plan.parts
    part.first_channel = band // plan.panels * plan.channels + channel
    part.channels = min(plan.patch.channels, plan.channels - channel)
    part.columns, part.thread = panel_columns(plan, band), thread
    part.dy = plan.y + first_filter(plan, band) * plan.y_strides[4]
    part.out = filters_of(plan, band) + number * plan.part_step + channel * plan.kernel_strides[3]
    part.sums = plan.scratch + thread * plan.scratch_pitch + layout.rest_at + PANEL_BYTES
    part.marks = <uint32_t*>(plan.scratch + thread * plan.scratch_pitch + layout.marks_at)
    part.pitch = padded_bytes(plan, part.columns)
    part.point_step = point_step(plan.kernel_size[0] * part.channels * part.pitch)

    cdef Piece piece
    sum_at_points(layout, &piece, &part)
    if not store_taps(layout, &part) and not mend_taps(layout, &piece, &part):
        layout.is_sound = False


cdef void sum_at_points(const Layout* layout, Piece* piece, const Part* part) noexcept nogil:
    cdef const Plan* plan = layout.plan
    cdef Product product
    cdef Py_ssize_t c_rows[MOST_DEPTH]
    cdef Py_ssize_t box, point, i
    product.rows, product.columns = plan.kernel_size[0] * part.channels, part.pitch // sizeof(float)
    product.a_rows, product.a_steps, product.c_rows = piece.x_taps, piece.x_tiles, c_rows
    product.bias, product.relu, product.accumulate = NULL, False, False
    product.panel_pitch, product.next_panel, product.streams = part.pitch, 0, piece.streams
    for i in range(product.rows):
        c_rows[i] = i * part.pitch
    for box in range(part.first_box, part.end_box):
        load_piece(piece, layout, box, part.first_channel, part.channels, part.thread)
        transform_adjoint(layout, piece, part.dy, part.columns)
        mark_tiles(layout, piece, part, box)
        foresee(piece, layout, box + 1, box + 1, ALL_POINTS * product.rows)
        product.depth = piece.box.pixels
        for point in range(ALL_POINTS):
            product.a = piece.x + point * layout.x_point
            product.panel = piece.y + point * layout.y_point
            product.c = part.sums + point * part.point_step
            plan.routines.multiply(&product)
        product.accumulate = True


cdef bint store_taps(const Layout* layout, const Part* part) noexcept nogil:
    """Transform a part's sums back, and tell whether none of the results is doubtful."""
    cdef const Plan* plan = layout.plan
    cdef bint is_sound = True
    cdef Py_ssize_t plane
    cdef Tiles tiles
    tiles.side = tiles.rows = tiles.columns = layout.size
    tiles.count, tiles.channels = part.channels, part.columns
    tiles.bias, tiles.relu = NULL, False
    tiles.row_step, tiles.column_step = plan.kernel_strides[1], plan.kernel_strides[2]
    tiles.cells_pitch, tiles.points_pitch = plan.kernel_strides[3], part.pitch
    tiles.point_step = part.point_step
    for plane in range(plan.kernel_size[0]):
        tiles.points = part.sums + plane * part.channels * part.pitch
        tiles.cells = part.out + plane * plan.kernel_strides[0]
        is_sound &= plan.routines.from_points(&tiles)
    return is_sound


cdef class WinogradConvolve(Convolve):
    cdef Layout layout

    cdef void cut(self, Plan* plan, int threads) noexcept nogil:
        share_bands(plan, 2 * plan.patch.boxes, threads)  # fewer, as each transforms its patch too

    cdef void pack(self, Plan* plan, int threads) noexcept nogil:
        cdef Layout layout = self.layout
        layout.plan = plan
        cdef Py_ssize_t blocks = pieces(plan.channels, kernel_block(layout.size))
        run_tasks(
            transform_kernel, &layout, plan.groups * plan.panels * plan.kernel_size[0] * blocks,
            threads,
        )

    cdef void convolve(self, Plan* plan, int threads) noexcept nogil:
        cdef Layout layout = self.layout
        layout.plan = plan
        run_tasks(convolve_box, &layout, plan.patch.boxes * tasks_per_box(plan), threads)


cdef class WinogradKernelGradient(KernelGradient):
    cdef Layout layout

    cdef bint sum_parts(self, Plan* plan, int threads) noexcept nogil:
        cdef Layout layout = self.layout
        layout.plan, layout.is_sound = plan, True
        cdef Py_ssize_t blocks = pieces(plan.channels, plan.patch.channels)
        run_tasks(sum_part, &layout, plan.parts * plan.groups * plan.panels * blocks, threads)
        return layout.is_sound


cdef inline double transform_nanoseconds(const Plan* plan, Py_ssize_t channels) noexcept:
    """A rough time to take one tile to or from its points, which L2's bandwidth limits."""
    return 80.0 * pieces(channels, plan.routines.lanes)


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
    plan_boxes(layout, max(12.0, tiles * plan.panels / FEW_TASKS))
    job.bytes_per_thread = layout.rest_at + PANEL_BYTES
    job.shared_bytes = table_bytes(plan) + job.packed_bytes

    job.nanoseconds = plan.groups * tiles * (
        product_nanoseconds(plan.routines, ALL_POINTS, layout.depth + 4, plan.filters)
        + transform_nanoseconds(plan, plan.channels) + transform_nanoseconds(plan, plan.filters)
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
    cdef Py_ssize_t lanes = plan.routines.lanes, planes = plan.kernel_size[0]
    cdef Py_ssize_t vectors = in_even_blocks(
        pieces(plan.channels, lanes), pieces(ROWS_OF_SUMS, planes * lanes)
    )
    plan.patch.channels = min(plan.channels, vectors * lanes)
    cdef Py_ssize_t blocks = pieces(plan.channels, plan.patch.channels)
    cdef Py_ssize_t pitch = padded_bytes(plan, panel_columns(plan, 0))
    cdef Py_ssize_t tasks = plan.groups * plan.panels * blocks
    cdef double parts = tiles / TILES_PER_PART
    plan_boxes(layout, tiles)
    job.cut_into_parts(tasks, <Py_ssize_t>max(parts, min(3 * parts, FEW_TASKS // tasks)))
    cdef Py_ssize_t sums = ALL_POINTS * point_step(planes * plan.patch.channels * pitch)
    layout.marks_at = layout.rest_at + PANEL_BYTES + sums
    layout.marks_pitch = planes * plan.patch.channels + panel_columns(plan, 0)
    cdef const Py_ssize_t* box = &plan.patch.box[0]
    layout.words = pieces(box[0] * box[1] * box[2] * box[3], 32)
    cdef Py_ssize_t marks = pieces(plan.patch.boxes, plan.parts) * layout.words * layout.marks_pitch
    job.careful = direct
    job.shared_bytes = max(job.shared_bytes, direct.shared_bytes)
    job.bytes_per_thread = max(layout.marks_at + in_lines(4 * marks), direct.bytes_per_thread)

    job.nanoseconds = plan.groups * (
        product_nanoseconds(plan.routines, ALL_POINTS * layout.depth, 1.15 * tiles, plan.filters)
        + tiles * plan.panels * transform_nanoseconds(plan, plan.channels)
        + (tiles * blocks + plan.parts * layout.depth) * transform_nanoseconds(plan, plan.filters)
    )
    return job if job.nanoseconds < direct.nanoseconds else direct
