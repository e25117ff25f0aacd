"""Winograd's algorithm for float32 layers of 3 by 3 or 5 by 5, along the height and the width.

The outputs are cut into *squares* of side 4 or 2, each of which reads 6 by 6 cells. Transformed to
36 points, the convolution is one matrix product at each point: squares by channels, times channels
by filters. That is 36 products for what took 144 or 100. Any taps along the depth join the channels.

The slab is planned as for a window of 6 by 6 that moves by a square, so its "pixels" are squares.

Rounding errors spread over a square, and so would an inf or a NaN. The last transform therefore
checks its results, and those that it doesn't trust are computed again directly.
"""

from libc.string cimport memset

from owl._core.conv cimport (
    FILTERS, Convolve, KernelGradient, Plan, Sliding, filters_of, first_filter, in_even_blocks, packed_rows,
    padded_bytes, panel_columns, share_bands, table_bytes, tasks_per_box, window_cells,
)
from owl._core.job cimport in_lines
from owl._core.parallel cimport pieces, run_tasks
from owl._core.simd cimport (
    CACHE_LINE, PANEL_BYTES, PANEL_DEPTH, POINTS, STREAMS, Product, Squares, Stream, finish_with,
    product_nanoseconds,
)
from owl._core.slab cimport (
    Box, Slab, box_at, cells, fill_slab, grid_offsets, input_stream, lay_out_slab, stream_of
)
from owl._core.window cimport Axis

cdef enum:
    ALL_POINTS = POINTS * POINTS
    MOST_SQUARES = 96  # in a box
    FEWEST_SQUARES = 24  # enough to pay for reading the transformed kernel
    DEEP_BOX = 4  # planes of outputs, which share most of their transformed input
    FEWEST_CHANNELS = 8  # below this, a layer is so cheap that it stays exact
    MOST_DEPTH = 2048  # channels times taps along the depth
    MOST_PACKED_BYTES = 64 << 20

cdef Py_ssize_t K[8]
K[:] = [512 << 10, 64, 512 << 10, 192, 0, 0, 0, 0]
def tune(i, v):
    K[i] = v

cdef struct Tiling:
    Plan* plan
    int size, side  # of the kernel, and of a square of outputs
    Py_ssize_t height, width  # of the output, in pixels
    Py_ssize_t depth  # of the product at each point: taps along the depth, times channels
    # The transformed slab is [point, batch, plane, height, width, channel].
    Py_ssize_t x_steps[4]
    Py_ssize_t x_point, y_point  # its step between points, and that of [point, square, filter]
    Py_ssize_t x_at, y_at, rest_at  # where these lie in a thread's scratch, after the slab
    bint is_sound

# A box's squares.
cdef struct Piece:
    Box box
    char* slab
    char* x
    char* y
    char* rest
    Py_ssize_t x_squares[MOST_SQUARES]
    Py_ssize_t y_squares[MOST_SQUARES]
    Py_ssize_t x_taps[MOST_DEPTH]
    Stream streams[STREAMS]


cdef inline Py_ssize_t point_step(Py_ssize_t size) noexcept nogil:
    return in_lines(size) | CACHE_LINE  # an odd number of lines spreads the points over the cache


cdef void plan_boxes(Tiling* tiling, Slab* slab, Py_ssize_t most_squares) noexcept nogil:
    """Choose the box by cutting the outermost axes first, and lay out a thread's scratch."""
    cdef Py_ssize_t least, others
    cdef int i, j
    for i in range(4):
        slab.box[i] = slab.axes[i].output
    for i in range(4):
        least, others = DEEP_BOX if i == 1 and slab.axes[1].size > 1 else 1, 1
        for j in range(4):
            others *= slab.box[j] if j != i else 1
        slab.box[i] = in_even_blocks(slab.box[i], max(least, most_squares // others))
    lay_out_slab(slab)

    cdef Py_ssize_t size = padded_bytes(tiling.plan, slab.channels), squares = 1
    for i in reversed(range(4)):
        tiling.x_steps[i] = size
        size *= cells(slab, 1, slab.box[1]) if i == 1 else slab.box[i]
        squares *= slab.box[i]
    tiling.x_point = point_step(size)
    tiling.y_point = point_step(squares * padded_bytes(tiling.plan, panel_columns(tiling.plan, 0)))
    tiling.x_at = in_lines(slab.size) + CACHE_LINE
    tiling.y_at = tiling.x_at + ALL_POINTS * tiling.x_point
    tiling.rest_at = tiling.y_at + ALL_POINTS * tiling.y_point


cdef void load_piece(
    Piece* piece, const Tiling* tiling, Py_ssize_t box,
    Py_ssize_t first_channel, Py_ssize_t channels, int thread,
) noexcept nogil:
    """Gather and transform a box's input, and list its offsets."""
    cdef const Plan* plan = tiling.plan
    cdef const Slab* slab = &plan.slab
    piece.box = box_at(slab, box)
    piece.slab = plan.scratch + thread * plan.scratch_pitch
    piece.x, piece.y = piece.slab + tiling.x_at, piece.slab + tiling.y_at
    piece.rest = piece.slab + tiling.rest_at
    fill_slab(slab, &piece.box, first_channel, channels, piece.slab)

    cdef Squares row
    row.side, row.channels, row.count = POINTS, channels, piece.box.count[3]
    row.row_step, row.column_step, row.point_step = slab.pitch[2], slab.pitch[3], tiling.x_point
    row.cells_pitch, row.points_pitch = slab.pixel_steps[3], tiling.x_steps[3]
    cdef const Py_ssize_t* to = &tiling.x_steps[0]
    cdef Py_ssize_t n, plane, i
    for n in range(piece.box.count[0]):
        for plane in range(cells(slab, 1, piece.box.count[1])):
            for i in range(piece.box.count[2]):
                row.cells = (
                    piece.slab + n * slab.pitch[0] + plane * slab.pitch[1] + i * slab.pixel_steps[2]
                )
                row.points = piece.x + n * to[0] + plane * to[1] + i * to[2]
                plan.routines.to_points(&row)

    cdef Py_ssize_t steps[4]
    cdef Py_ssize_t counts[4]
    steps = [to[0], slab.pixel_steps[1] // slab.pitch[1] * to[1], to[2], to[3]]
    grid_offsets(piece.x_squares, 0, piece.box.count, steps)
    counts = [1, 1, slab.axes[1].size, channels]
    steps = [0, 0, slab.tap_steps[0] // slab.pitch[1] * to[1], sizeof(float)]
    grid_offsets(piece.x_taps, 0, counts, steps)
    cdef Py_ssize_t origin = 0
    for i in range(4):
        steps[i] = plan.y_strides[i] * (tiling.side if i > 1 else 1)
        origin += piece.box.start[i] * steps[i]
    grid_offsets(piece.y_squares, origin, piece.box.count, steps)


cdef void foresee(
    Piece* piece, const Tiling* tiling, Py_ssize_t x_box, Py_ssize_t y_box, double rows
) noexcept nogil:
    """Have one box of x and one of y fetched during so many rows of products."""
    cdef const Plan* plan = tiling.plan
    cdef Box box = box_at(&plan.slab, x_box)
    piece.streams[0] = input_stream(&plan.slab, &box, rows)
    box = box_at(&plan.slab, y_box)
    box.start[2], box.start[3] = box.start[2] * tiling.side, box.start[3] * tiling.side
    box.count[2] = min(box.count[2] * tiling.side, tiling.height - box.start[2])
    box.count[3] = min(box.count[3] * tiling.side, tiling.width - box.start[3])
    box.pixels = box.count[0] * box.count[1] * box.count[2] * box.count[3]
    piece.streams[1] = stream_of(
        &box, plan.y, plan.y_strides, panel_columns(plan, 0) * sizeof(float), rows
    )
    if K[5] & 1:
        piece.streams[0].end = piece.streams[0].next
    if K[5] & 2:
        piece.streams[1].end = piece.streams[1].next


cdef inline void clip(
    Squares* square, const Tiling* tiling, const Box* box, Py_ssize_t index
) noexcept nogil:
    """Count the rows and columns of a box's square that lie inside the output."""
    cdef unsigned int across = box.count[3], down = box.count[2]  # narrow, to divide quickly
    cdef Py_ssize_t top = (box.start[2] + <unsigned int>index // across % down) * tiling.side
    cdef Py_ssize_t left = (box.start[3] + <unsigned int>index % across) * tiling.side
    square.rows = min(tiling.side, tiling.height - top)
    square.columns = min(tiling.side, tiling.width - left)


cdef void transform_kernel(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """Transform a few channels of one panel, whose rows become [point, depth]."""
    cdef const Tiling* tiling = <Tiling*>data
    cdef const Plan* plan = tiling.plan
    cdef Py_ssize_t area = tiling.size * tiling.size, block = PANEL_DEPTH // area // 4 * 4
    cdef Py_ssize_t blocks = pieces(plan.channels, block), planes = plan.kernel_size[0]
    cdef Py_ssize_t channel = task % blocks * block, plane = task // blocks % planes
    cdef Py_ssize_t band = task // blocks // planes

    cdef Squares squares
    squares.side, squares.count = tiling.size, min(block, plan.channels - channel)
    squares.channels = panel_columns(plan, band)
    squares.cells = plan.scratch + thread * plan.scratch_pitch + tiling.rest_at
    cdef Py_ssize_t taps[PANEL_DEPTH]
    cdef Py_ssize_t counts[4]
    counts = [1, tiling.size, tiling.size, squares.count]
    cdef Py_ssize_t origin = plane * plan.kernel_strides[0] + channel * plan.kernel_strides[3]
    grid_offsets(taps, origin, counts, plan.kernel_strides)
    plan.routines.pack(
        squares.cells, filters_of(plan, band), taps, area * squares.count,
        squares.channels, plan.filter_step,
    )
    squares.cells_pitch = squares.points_pitch = padded_bytes(plan, squares.channels)
    squares.column_step = squares.count * squares.cells_pitch
    squares.row_step = tiling.size * squares.column_step
    squares.point_step = rows_per_point(tiling) * squares.points_pitch
    squares.points = packed_rows(
        plan, ALL_POINTS * rows_per_point(tiling), band, plane * plan.channels + channel
    )
    plan.routines.to_points(&squares)


cdef inline Py_ssize_t rows_per_point(const Tiling* tiling) noexcept nogil:
    return tiling.depth | 1  # as in `point_step`


cdef void convolve_box(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Tiling* tiling = <Tiling*>data
    cdef const Plan* plan = tiling.plan
    cdef Py_ssize_t across = tasks_per_box(plan), first = task % across * plan.bands_per_task
    cdef Py_ssize_t bands = min(plan.bands_per_task, plan.groups * plan.panels - first)
    cdef Py_ssize_t box = task // across, channels = plan.channels, band
    cdef Piece piece
    for band in range(first, first + bands):
        if band == first or band % plan.panels == 0:
            load_piece(&piece, tiling, box, band // plan.panels * channels, channels, thread)
            foresee(
                &piece, tiling, (task + plan.threads) // across, box,
                ALL_POINTS * piece.box.pixels * bands,
            )
        multiply_at_points(tiling, &piece, band)
        store_squares(tiling, &piece, band)


cdef void multiply_at_points(const Tiling* tiling, Piece* piece, Py_ssize_t band) noexcept nogil:
    cdef const Plan* plan = tiling.plan
    cdef Py_ssize_t pitch = padded_bytes(plan, panel_columns(plan, band)), i, point, start
    cdef Py_ssize_t block = in_even_blocks(tiling.depth, PANEL_DEPTH), rows = rows_per_point(tiling)
    cdef const char* kernel = packed_rows(plan, ALL_POINTS * rows, band, 0)
    cdef Py_ssize_t c_rows[MOST_SQUARES]
    for i in range(piece.box.pixels):
        c_rows[i] = i * pitch
    cdef Product product
    product.a_rows, product.c_rows, product.rows = piece.x_squares, c_rows, piece.box.pixels
    product.columns, product.bias, product.relu = pitch // sizeof(float), NULL, False
    product.panel_pitch, product.next_panel, product.streams = pitch, block * pitch, piece.streams
    for point in range(ALL_POINTS):
        product.a, product.c = piece.x + point * tiling.x_point, piece.y + point * tiling.y_point
        start = 0
        while start < tiling.depth:
            product.a_steps, product.depth = piece.x_taps + start, min(block, tiling.depth - start)
            product.panel, product.accumulate = kernel + (point * rows + start) * pitch, start > 0
            plan.routines.multiply(&product)
            start += block


cdef void store_squares(const Tiling* tiling, Piece* piece, Py_ssize_t band) noexcept nogil:
    """Transform one panel of a box back, and convolve directly where that is not to be trusted."""
    cdef const Plan* plan = tiling.plan
    cdef const Slab* slab = &plan.slab
    cdef Py_ssize_t at = sizeof(float) * first_filter(plan, band)
    cdef Squares square
    square.side, square.count, square.channels = tiling.side, 1, panel_columns(plan, band)
    square.row_step, square.column_step = plan.y_strides[2], plan.y_strides[3]
    square.point_step, square.cells_pitch, square.points_pitch = tiling.y_point, 0, 0
    square.bias, square.relu = NULL, plan.relu
    if plan.bias != NULL:
        square.bias = plan.bias + at

    cdef Py_ssize_t corners[MOST_SQUARES]
    cdef Py_ssize_t slab_pixels[16 * MOST_SQUARES]
    cdef Py_ssize_t y_pixels[16 * MOST_SQUARES]
    cdef Py_ssize_t counts[4]
    cdef Py_ssize_t pitch = padded_bytes(plan, square.channels), i, pixels = 0
    grid_offsets(corners, 0, piece.box.count, slab.pixel_steps)
    for i in range(piece.box.pixels):
        clip(&square, tiling, &piece.box, i)
        square.cells, square.points = plan.y + piece.y_squares[i] + at, piece.y + i * pitch
        if not plan.routines.from_points(&square):
            counts = [1, 1, square.rows, square.columns]
            grid_offsets(slab_pixels + pixels, corners[i], counts, slab.pitch)
            grid_offsets(y_pixels + pixels, piece.y_squares[i], counts, plan.y_strides)
            pixels += square.rows * square.columns

    cdef Product product
    product.a, product.a_rows, product.rows = piece.slab, slab_pixels, pixels
    product.c, product.c_rows, product.columns = plan.y + at, y_pixels, square.channels
    product.panel, product.panel_pitch = piece.rest, pitch
    product.next_panel, product.streams = 0, NULL
    cdef Py_ssize_t block = in_even_blocks(plan.taps, PANEL_DEPTH), tap = 0
    while pixels > 0 and tap < plan.taps:
        product.a_steps, product.depth = plan.slab_taps + tap, min(block, plan.taps - tap)
        product.accumulate = tap > 0
        plan.routines.pack(
            piece.rest, filters_of(plan, band), plan.kernel_taps + tap,
            product.depth, product.columns, plan.filter_step,
        )
        finish_with(&product, tap + block >= plan.taps, plan.bias, at, plan.relu)
        plan.routines.multiply(&product)
        tap += block


cdef void transform_adjoint(
    const Tiling* tiling, const Piece* piece, const char* dy, Py_ssize_t columns
) noexcept nogil:
    """Transform one panel of a box of dy, which makes a packed panel at each point."""
    cdef const Plan* plan = tiling.plan
    cdef Py_ssize_t pitch = padded_bytes(plan, columns), i, j, row
    cdef bint has_whole_vectors = pitch == columns * sizeof(float) and plan.y_strides[4] == 4
    cdef Py_ssize_t offsets[POINTS]
    for j in range(tiling.side):
        offsets[j] = j * plan.y_strides[3]
    cdef Squares square
    square.side, square.count, square.channels = tiling.side, 1, columns
    square.point_step, square.cells_pitch, square.points_pitch = tiling.y_point, 0, 0
    for i in range(piece.box.pixels):
        clip(&square, tiling, &piece.box, i)
        square.cells, square.points = <char*>dy + piece.y_squares[i], piece.y + i * pitch
        square.row_step, square.column_step = plan.y_strides[2], plan.y_strides[3]
        if not (has_whole_vectors and square.rows == square.columns == tiling.side):
            memset(piece.rest, 0, tiling.side * tiling.side * pitch)
            for row in range(square.rows):
                plan.routines.pack(
                    piece.rest + row * tiling.side * pitch, square.cells + row * square.row_step,
                    offsets, square.columns, columns, plan.y_strides[4],
                )
            square.cells, square.row_step, square.column_step = piece.rest, tiling.side * pitch, pitch
        plan.routines.to_points(&square)


cdef void sum_part(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """Find one part's kernel gradient, for a block of channels and a panel of filters."""
    cdef Tiling* tiling = <Tiling*>data
    cdef const Plan* plan = tiling.plan
    cdef Py_ssize_t blocks = pieces(plan.channels, plan.slab.channels)
    cdef Py_ssize_t channel = task % blocks * plan.slab.channels, bands = plan.groups * plan.panels
    cdef Py_ssize_t band = task // blocks % bands, part = task // blocks // bands
    cdef Py_ssize_t group = band // plan.panels
    cdef Py_ssize_t channels = min(plan.slab.channels, plan.channels - channel)
    cdef Py_ssize_t columns = panel_columns(plan, band), pitch = padded_bytes(plan, columns)
    cdef const char* dy = plan.y + first_filter(plan, band) * plan.y_strides[4]

    # The sums are [point, plane of the kernel, channel, filter].
    cdef Piece piece
    cdef Product product
    cdef Py_ssize_t c_rows[MOST_DEPTH]
    cdef Py_ssize_t boxes = plan.slab.boxes, box, point, i
    product.rows, product.columns = plan.kernel_size[0] * channels, pitch // sizeof(float)
    product.a_rows, product.a_steps, product.c_rows = piece.x_taps, piece.x_squares, c_rows
    product.bias, product.relu, product.accumulate = NULL, False, False
    product.panel_pitch, product.next_panel, product.streams = pitch, 0, piece.streams
    for i in range(product.rows):
        c_rows[i] = i * pitch
    cdef char* sums = plan.scratch + thread * plan.scratch_pitch + tiling.rest_at + PANEL_BYTES
    cdef Py_ssize_t sums_point = point_step(product.rows * pitch)
    for box in range(part * boxes // plan.parts, (part + 1) * boxes // plan.parts):
        load_piece(&piece, tiling, box, group * plan.channels + channel, channels, thread)
        transform_adjoint(tiling, &piece, dy, columns)
        foresee(&piece, tiling, box + 1, box + 1, ALL_POINTS * product.rows)
        product.depth = piece.box.pixels
        for point in range(ALL_POINTS):
            product.a, product.c = piece.x + point * tiling.x_point, sums + point * sums_point
            product.panel = piece.y + point * tiling.y_point
            plan.routines.multiply(&product)
        product.accumulate = True

    cdef Squares squares
    squares.side = squares.rows = squares.columns = tiling.size
    squares.count, squares.channels, squares.bias, squares.relu = channels, columns, NULL, False
    squares.row_step, squares.column_step = plan.kernel_strides[1], plan.kernel_strides[2]
    squares.cells_pitch, squares.points_pitch = plan.kernel_strides[3], pitch
    squares.point_step = sums_point
    for i in range(plan.kernel_size[0]):
        squares.points = sums + i * channels * pitch
        squares.cells = (
            filters_of(plan, band) + part * plan.part_step
            + i * plan.kernel_strides[0] + channel * plan.kernel_strides[3]
        )
        if not plan.routines.from_points(&squares):
            tiling.is_sound = False


cdef class WinogradConvolve(Convolve):
    cdef Tiling tiling

    cdef void cut(self, Plan* plan, int threads) noexcept nogil:
        share_bands(plan, 2 * plan.slab.boxes, threads)  # fewer, as a task also transforms its slab

    cdef void pack(self, Plan* plan, int threads) noexcept nogil:
        cdef Tiling tiling = self.tiling
        tiling.plan = plan
        cdef Py_ssize_t blocks = pieces(plan.channels, PANEL_DEPTH // tiling.size**2 // 4 * 4)
        run_tasks(
            transform_kernel, &tiling, plan.groups * plan.panels * plan.kernel_size[0] * blocks,
            threads,
        )

    cdef void convolve(self, Plan* plan, int threads) noexcept nogil:
        cdef Tiling tiling = self.tiling
        tiling.plan = plan
        run_tasks(convolve_box, &tiling, plan.slab.boxes * tasks_per_box(plan), threads)


cdef class WinogradKernelGradient(KernelGradient):
    cdef Tiling tiling

    cdef bint sum_parts(self, Plan* plan, int threads) noexcept nogil:
        cdef Tiling tiling = self.tiling
        tiling.plan, tiling.is_sound = plan, True
        cdef Py_ssize_t blocks = pieces(plan.channels, plan.slab.channels)
        run_tasks(sum_part, &tiling, plan.parts * plan.groups * plan.panels * blocks, threads)
        return tiling.is_sound


cdef bint is_suited(const Plan* plan) noexcept:
    cdef const Axis* axes = &plan.slab.axes[0]
    return (
        plan.routines.itemsize == sizeof(float)
        and axes[2].size == axes[3].size and axes[2].size in (3, 5)
        and axes[2].stride == axes[3].stride == axes[2].dilation == axes[3].dilation == 1
        and min(plan.channels, plan.filters) >= FEWEST_CHANNELS
        and plan.kernel_size[0] * plan.channels <= MOST_DEPTH
    )


cdef double take_over(Sliding job, Tiling* tiling, Sliding direct) noexcept:
    """Give a job another's layer, with squares for pixels. Return their number."""
    cdef Plan* plan = &job.plan
    cdef Axis* axes = plan.slab.axes
    job.plan, job.arrays = direct.plan, direct.arrays
    plan.lanes, plan.taps = FILTERS, window_cells(plan) * plan.channels
    plan.slab.planar, plan.slab.channels = False, plan.channels
    tiling.plan, tiling.size, tiling.side = plan, axes[2].size, POINTS + 1 - axes[2].size
    tiling.height, tiling.width = axes[2].output, axes[3].output
    tiling.depth = axes[1].size * plan.channels
    for i in range(2, 4):
        axes[i].size, axes[i].stride = POINTS, tiling.side
        axes[i].output = pieces(axes[i].output, tiling.side)
    return <double>axes[0].output * axes[1].output * axes[2].output * axes[3].output


cdef inline double transform_nanoseconds(const Plan* plan, Py_ssize_t channels) noexcept:
    """A rough time to take one square to or from its points, which L2's bandwidth limits."""
    return 80.0 * pieces(channels, plan.routines.lanes)


def cheapest_convolution(Convolve direct not None, bint kernel_is_constant):
    """Return a job for the same layer by Winograd's algorithm if that is quicker, else `direct`."""
    if not is_suited(&direct.plan):
        return direct
    cdef WinogradConvolve job = WinogradConvolve()
    cdef Plan* plan = &job.plan
    cdef Tiling* tiling = &job.tiling
    cdef double squares = take_over(job, tiling, direct)
    cdef Py_ssize_t row = padded_bytes(plan, plan.filters)
    job.biased = direct.biased
    job.packed_bytes = in_lines(plan.groups * ALL_POINTS * rows_per_point(tiling) * row)
    cdef Py_ssize_t bytes_per_square = ALL_POINTS * (
        padded_bytes(plan, plan.channels) + padded_bytes(plan, panel_columns(plan, 0))
    )
    cdef Py_ssize_t most = max(FEWEST_SQUARES + K[4], min(K[0] // bytes_per_square, MOST_SQUARES))
    plan_boxes(tiling, &plan.slab, min(most, max(12, <Py_ssize_t>(squares * plan.panels / 4))))
    job.bytes_per_thread = tiling.rest_at + PANEL_BYTES
    job.shared_bytes = table_bytes(plan) + job.packed_bytes

    job.nanoseconds = plan.groups * squares * (
        product_nanoseconds(plan.routines, ALL_POINTS, tiling.depth + 4, plan.filters)
        + transform_nanoseconds(plan, plan.channels) + transform_nanoseconds(plan, plan.filters)
    )
    cdef double per_byte = 0.08 if kernel_is_constant else 0.25
    job.nanoseconds += per_byte * job.packed_bytes
    is_quicker = job.nanoseconds < direct.nanoseconds + per_byte * direct.packed_bytes
    if K[7]:
        is_quicker = True
    return job if is_quicker and job.packed_bytes <= MOST_PACKED_BYTES else direct


def cheapest_kernel_gradient(KernelGradient direct not None):
    """Likewise for a kernel gradient."""
    if not is_suited(&direct.plan):
        return direct
    cdef WinogradKernelGradient job = WinogradKernelGradient()
    cdef Plan* plan = &job.plan
    cdef Tiling* tiling = &job.tiling
    cdef double squares = take_over(job, tiling, direct)
    cdef Py_ssize_t lanes = plan.routines.lanes, planes = plan.kernel_size[0]
    cdef Py_ssize_t vectors = in_even_blocks(
        pieces(plan.channels, lanes), pieces(K[1], planes * lanes)
    )
    plan.slab.channels = min(plan.channels, vectors * lanes)
    cdef Py_ssize_t blocks = pieces(plan.channels, plan.slab.channels)
    cdef Py_ssize_t pitch = padded_bytes(plan, panel_columns(plan, 0))
    cdef Py_ssize_t bytes_per_square = ALL_POINTS * (padded_bytes(plan, plan.slab.channels) + pitch)
    plan_boxes(tiling, &plan.slab, max(FEWEST_SQUARES, min(K[2] // bytes_per_square, MOST_SQUARES)))
    job.cut_into_parts(plan.groups * plan.panels * blocks, <Py_ssize_t>(squares / K[3]))
    job.careful = direct
    job.shared_bytes = max(job.shared_bytes, direct.shared_bytes)
    job.bytes_per_thread = max(
        tiling.rest_at + PANEL_BYTES + ALL_POINTS * point_step(planes * plan.slab.channels * pitch),
        direct.bytes_per_thread,
    )

    job.nanoseconds = plan.groups * (
        product_nanoseconds(plan.routines, ALL_POINTS * tiling.depth, 1.15 * squares, plan.filters)
        + squares * plan.panels * transform_nanoseconds(plan, plan.channels)
        + (squares * blocks + plan.parts * tiling.depth) * transform_nanoseconds(plan, plan.filters)
    )
    return job if job.nanoseconds < direct.nanoseconds or K[7] else direct
