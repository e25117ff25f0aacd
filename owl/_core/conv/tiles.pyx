"""Cut a layer into the tiles of Winograd's algorithm, and transform a box of them at a time.

The patch is planned as for a window that covers a tile's input and moves by a tile, so its
"pixels" are tiles.

A *phase* is those taps of one plane of the kernel that lie whole strides apart. It reads cells that
lie as far apart, so on those it is a kernel of stride 1. The phases of a layer are summed as its
channels are, and one that is smaller than the rest is padded with zeros.
"""

from libc.string cimport memcpy

from owl._core.conv.convolution cimport Sliding
from owl._core.runtime.job cimport in_lines
from owl._core.conv.layer cimport FILTERS, Plan, padded_bytes, window_cells
from owl._core.runtime.parallel cimport in_even_blocks, pieces
from owl._core.runtime.simd cimport CACHE_LINE, POINTS, Tiles
from owl._core.conv.patch cimport (
    Box, Patch, box_at, cells, crowds_the_cache, fill_patch, grid_offsets, input_stream,
    lay_out_patch, stream_of,
)
from owl._core.conv.window cimport Axis

cdef enum:
    FEWEST_TILES = 24  # in a box, to pay for reading the transformed kernel
    DEEP_BOX = 4  # planes of outputs, which share most of their transformed input
    FEWEST_CHANNELS = 8  # below this, a layer is so cheap that it stays exact


cdef inline Py_ssize_t phase_size(const Axis* axes) noexcept:
    return max(pieces(axes[2].size, axes[2].stride), pieces(axes[3].size, axes[3].stride))


cdef bint is_suited(const Plan* plan) noexcept:
    cdef const Axis* axes = &plan.patch.axes[0]
    cdef double phases = <double>axes[1].size * axes[2].stride * axes[3].stride
    return (
        plan.routines.itemsize == sizeof(float)
        and axes[2].dilation == axes[3].dilation == 1
        and axes[2].stride <= axes[2].size and axes[3].stride <= axes[3].size
        and 1 < phase_size(axes) < POINTS
        and min(plan.channels, plan.filters) >= FEWEST_CHANNELS
        and phases <= MOST_PHASES and phases * plan.channels <= MOST_DEPTH
    )


cdef double take_over(Sliding job, Layout* layout, Sliding direct) noexcept:
    """Give a job another's layer, with tiles for pixels. Return their number."""
    cdef Plan* plan = &job.plan
    cdef Axis* axes = plan.patch.axes
    job.plan, job.arrays = direct.plan, direct.arrays
    plan.lanes, plan.taps = FILTERS, window_cells(plan) * plan.channels
    plan.patch.planar, plan.patch.in_place, plan.patch.channels = False, False, plan.channels
    layout.plan, layout.size = plan, phase_size(axes)
    layout.side = POINTS + 1 - layout.size
    layout.height, layout.width = axes[2].output, axes[3].output
    layout.stride = [axes[2].stride, axes[3].stride]
    layout.phases_per_plane = axes[2].stride * axes[3].stride
    layout.phases = axes[1].size * layout.phases_per_plane
    layout.depth = layout.phases * plan.channels
    for i in range(2, 4):
        axes[i].size, axes[i].stride = POINTS * axes[i].stride, layout.side * axes[i].stride
        axes[i].output = pieces(axes[i].output, layout.side)
    return <double>axes[0].output * axes[1].output * axes[2].output * axes[3].output


cdef void sort_squares(Square* squares, Py_ssize_t count, int side, Span* live) noexcept nogil:
    """Order some squares so that those which are live at any one point are neighbours."""
    cdef Square given[MOST_TILES]
    cdef int[4] lacks = [1, 0, 2, 3]  # in the bits of `infinities`
    cdef Py_ssize_t ends[4]
    cdef Py_ssize_t kind, i, done = 0
    memcpy(given, squares, count * sizeof(Square))
    for kind in range(4):
        for i in range(count):
            if (given[i].rows < side) + 2 * (given[i].columns < side) == lacks[kind]:
                squares[done], done = given[i], done + 1
        ends[kind] = done
    live[0], live[1] = Span(0, count), Span(ends[0], ends[2] - ends[0])
    live[2], live[3] = Span(0, ends[1]), Span(ends[0], ends[1] - ends[0])


cdef inline Py_ssize_t planes_apart(const Layout* layout, Py_ssize_t in_patch) noexcept nogil:
    """Turn a step between planes of the patch into the same step in its transform."""
    return in_patch // layout.plan.patch.pitch[1] * layout.x_steps[1]


cdef void list_phases(Layout* layout) noexcept:
    cdef const Plan* plan = layout.plan
    cdef const Py_ssize_t* steps = &plan.patch.tap_steps[0]
    cdef const Py_ssize_t* strides = &plan.kernel_strides[0]
    cdef Py_ssize_t n, plane, within, i, j
    for n in range(layout.phases):
        plane, within = n // layout.phases_per_plane, n % layout.phases_per_plane
        i, j = within // layout.stride[1], within % layout.stride[1]
        layout.phase[n] = Square(
            plane * steps[0] + i * steps[1] + j * steps[2],
            plane * planes_apart(layout, steps[0]) + within * layout.x_steps[4],
            plane * strides[0] + i * strides[1] + j * strides[2],
            pieces(plan.kernel_size[1] - i, layout.stride[0]),
            pieces(plan.kernel_size[2] - j, layout.stride[1]),
        )
    sort_squares(layout.phase, layout.phases, layout.size, layout.live_phases)
    layout.cell_steps = [layout.stride[0] * steps[1], layout.stride[1] * steps[2]]


cdef void plan_boxes(Layout* layout, double tiles, Py_ssize_t filters, Py_ssize_t room) noexcept:
    """Choose a box of at most so many tiles, and lay out a thread's scratch.

    The box's transformed input, and so many filters of its output, should fit in `room` bytes.
    """
    cdef Patch* patch = &layout.plan.patch
    layout.x_steps[4] = padded_bytes(layout.plan, patch.channels)
    layout.y_pitch = padded_bytes(layout.plan, filters)
    cdef Py_ssize_t x_bytes = layout.phases_per_plane * layout.x_steps[4], y_bytes = layout.y_pitch
    cdef Py_ssize_t most = max(FEWEST_TILES, room // (ALL_POINTS * (x_bytes + y_bytes)))
    most = <Py_ssize_t>min(min(most, MOST_TILES), tiles)
    cdef Py_ssize_t least, others
    cdef int i, j
    for i in range(4):
        patch.box[i] = patch.axes[i].output
    for i in range(4):
        least, others = DEEP_BOX if i == 1 and patch.axes[1].size > 1 else 1, 1
        for j in range(4):
            others *= patch.box[j] if j != i else 1
        patch.box[i] = in_even_blocks(patch.box[i], max(least, most // others))
    lay_out_patch(patch)

    x_bytes += CACHE_LINE * crowds_the_cache(x_bytes)
    for i in reversed(range(4)):
        layout.x_steps[i] = x_bytes
        x_bytes *= cells(patch, 1, patch.box[1]) if i == 1 else patch.box[i]
        y_bytes *= patch.box[i]
    layout.x_point, layout.y_point = point_step(x_bytes), point_step(y_bytes)
    layout.x_at = in_lines(patch.size) + CACHE_LINE
    layout.y_at = layout.x_at + ALL_POINTS * layout.x_point
    layout.rest_at = layout.y_at + ALL_POINTS * layout.y_point
    list_phases(layout)


cdef void list_tiles(Piece* piece, const Layout* layout) noexcept nogil:
    cdef const Plan* plan = layout.plan
    cdef const Box* box = &piece.box
    cdef Py_ssize_t in_patch[MOST_TILES]
    cdef Py_ssize_t in_y[MOST_TILES]
    cdef Py_ssize_t steps[4]
    cdef Py_ssize_t origin = 0, i, j, n = 0
    grid_offsets(in_patch, 0, box.count, plan.patch.pixel_steps)
    for i in range(4):
        steps[i] = plan.y_strides[i] * (layout.side if i > 1 else 1)
        origin += box.start[i] * steps[i]
    grid_offsets(in_y, origin, box.count, steps)
    cdef const Py_ssize_t* to = &layout.x_steps[0]
    steps = [to[0], planes_apart(layout, plan.patch.pixel_steps[1]), to[2], to[3]]
    grid_offsets(piece.x_tiles, 0, box.count, steps)

    while n < box.pixels:
        for i in range(box.start[2], box.start[2] + box.count[2]):
            for j in range(box.start[3], box.start[3] + box.count[3]):
                piece.tile[n] = Square(
                    in_patch[n], piece.x_tiles[n], in_y[n],
                    min(layout.side, layout.height - i * layout.side),
                    min(layout.side, layout.width - j * layout.side),
                )
                n += 1
    sort_squares(piece.tile, box.pixels, layout.side, piece.live_tiles)
    for n in range(box.pixels):
        piece.x_tiles[n] = piece.tile[n].in_points


cdef void gather_piece(
    Piece* piece, const Layout* layout, Py_ssize_t box,
    Py_ssize_t first_channel, Py_ssize_t channels, int thread,
) noexcept nogil:
    """Gather a box's input, and list its tiles."""
    cdef const Plan* plan = layout.plan
    piece.box = box_at(&plan.patch, box)
    piece.patch = plan.scratch + thread * plan.scratch_pitch
    piece.x, piece.y = piece.patch + layout.x_at, piece.patch + layout.y_at
    piece.rest = piece.patch + layout.rest_at
    fill_patch(&plan.patch, &piece.box, first_channel, channels, piece.patch)
    list_tiles(piece, layout)


cdef void transform_row(Tiles* row, const Layout* layout) noexcept nogil:
    """Transform a row of tiles, once for each phase in a plane."""
    cdef const Py_ssize_t* pitch = &layout.plan.patch.pitch[0]
    cdef char* corner = row.cells
    cdef Py_ssize_t i, j
    for i in range(layout.stride[0]):
        for j in range(layout.stride[1]):
            row.cells = corner + i * pitch[2] + j * pitch[3]
            layout.plan.routines.to_points(row)
            row.points += layout.x_steps[4]


cdef void load_piece(
    Piece* piece, const Layout* layout, Py_ssize_t box,
    Py_ssize_t first_channel, Py_ssize_t channels, int thread,
) noexcept nogil:
    """Gather and transform a box's input, and list its offsets."""
    cdef const Patch* patch = &layout.plan.patch
    gather_piece(piece, layout, box, first_channel, channels, thread)

    cdef Tiles row
    row.side, row.channels, row.count = POINTS, channels, piece.box.count[3]
    row.row_step, row.column_step = layout.cell_steps[0], layout.cell_steps[1]
    row.cells_pitch, row.points_pitch = patch.pixel_steps[3], layout.x_steps[3]
    row.point_step = layout.x_point
    cdef const Py_ssize_t* to = &layout.x_steps[0]
    cdef Py_ssize_t n, plane, i
    for n in range(piece.box.count[0]):
        for plane in range(cells(patch, 1, piece.box.count[1])):
            for i in range(piece.box.count[2]):
                row.cells = piece.patch + n * patch.pitch[0] + plane * patch.pitch[1]
                row.cells += i * patch.pixel_steps[2]
                row.points = piece.x + n * to[0] + plane * to[1] + i * to[2]
                transform_row(&row, layout)

    for n in range(layout.phases):
        for i in range(channels):
            piece.x_taps[n * channels + i] = layout.phase[n].in_points + i * sizeof(float)


cdef void foresee(
    Piece* piece, const Layout* layout, Py_ssize_t x_box, Py_ssize_t y_box, double rows
) noexcept nogil:
    """Have one box of x and one of y fetched during so many rows of products."""
    cdef const Plan* plan = layout.plan
    cdef Box box = box_at(&plan.patch, x_box)
    piece.streams[0] = input_stream(&plan.patch, &box, rows)
    box = box_at(&plan.patch, y_box)
    box.start[2], box.start[3] = box.start[2] * layout.side, box.start[3] * layout.side
    box.count[2] = min(box.count[2] * layout.side, layout.height - box.start[2])
    box.count[3] = min(box.count[3] * layout.side, layout.width - box.start[3])
    box.pixels = box.count[0] * box.count[1] * box.count[2] * box.count[3]
    piece.streams[1] = stream_of(&box, plan.y, plan.y_strides, layout.y_pitch, rows)
