"""Cut a layer into the tiles of Winograd's algorithm, and transform a box of them at a time.

The patch is planned as for a window of 6 by 6 that moves by a tile, so its "pixels" are tiles.
"""

from owl._core.conv.convolution cimport Sliding
from owl._core.runtime.job cimport in_lines
from owl._core.conv.layer cimport FILTERS, Plan, padded_bytes, panel_columns, window_cells
from owl._core.runtime.parallel cimport in_even_blocks, pieces
from owl._core.runtime.simd cimport CACHE_LINE, POINTS, Tiles
from owl._core.conv.patch cimport (
    Box, Patch, box_at, cells, fill_patch, grid_offsets, input_stream, lay_out_patch, stream_of
)
from owl._core.conv.window cimport Axis

cdef enum:
    POINT_BYTES = 384 << 10  # a box's transformed input and output, which stay in L2
    FEWEST_TILES = 24  # in a box, to pay for reading the transformed kernel
    DEEP_BOX = 4  # planes of outputs, which share most of their transformed input
    FEWEST_CHANNELS = 8  # below this, a layer is so cheap that it stays exact


cdef bint is_suited(const Plan* plan) noexcept:
    cdef const Axis* axes = &plan.patch.axes[0]
    return (
        plan.routines.itemsize == sizeof(float)
        and axes[2].size == axes[3].size and axes[2].size in (3, 5)
        and axes[2].stride == axes[3].stride == axes[2].dilation == axes[3].dilation == 1
        and min(plan.channels, plan.filters) >= FEWEST_CHANNELS
        and plan.kernel_size[0] * plan.channels <= MOST_DEPTH
    )


cdef double take_over(Sliding job, Layout* layout, Sliding direct) noexcept:
    """Give a job another's layer, with tiles for pixels. Return their number."""
    cdef Plan* plan = &job.plan
    cdef Axis* axes = plan.patch.axes
    job.plan, job.arrays = direct.plan, direct.arrays
    plan.lanes, plan.taps = FILTERS, window_cells(plan) * plan.channels
    plan.patch.planar, plan.patch.in_place, plan.patch.channels = False, False, plan.channels
    layout.plan, layout.size, layout.side = plan, axes[2].size, POINTS + 1 - axes[2].size
    layout.height, layout.width = axes[2].output, axes[3].output
    layout.depth = axes[1].size * plan.channels
    for i in range(2, 4):
        axes[i].size, axes[i].stride = POINTS, layout.side
        axes[i].output = pieces(axes[i].output, layout.side)
    return <double>axes[0].output * axes[1].output * axes[2].output * axes[3].output


cdef void plan_boxes(Layout* layout, double tiles) noexcept:
    """Choose a box of at most so many tiles, and lay out a thread's scratch."""
    cdef Patch* patch = &layout.plan.patch
    cdef Py_ssize_t x_bytes = padded_bytes(layout.plan, patch.channels), least, others
    cdef Py_ssize_t y_bytes = padded_bytes(layout.plan, panel_columns(layout.plan, 0))
    cdef Py_ssize_t most = max(FEWEST_TILES, POINT_BYTES // (ALL_POINTS * (x_bytes + y_bytes)))
    most = <Py_ssize_t>min(min(most, MOST_TILES), tiles)
    cdef int i, j
    for i in range(4):
        patch.box[i] = patch.axes[i].output
    for i in range(4):
        least, others = DEEP_BOX if i == 1 and patch.axes[1].size > 1 else 1, 1
        for j in range(4):
            others *= patch.box[j] if j != i else 1
        patch.box[i] = in_even_blocks(patch.box[i], max(least, most // others))
    lay_out_patch(patch)

    cdef Py_ssize_t size = x_bytes
    for i in reversed(range(4)):
        layout.x_steps[i] = size
        size *= cells(patch, 1, patch.box[1]) if i == 1 else patch.box[i]
        y_bytes *= patch.box[i]
    layout.x_point, layout.y_point = point_step(size), point_step(y_bytes)
    layout.x_at = in_lines(patch.size) + CACHE_LINE
    layout.y_at = layout.x_at + ALL_POINTS * layout.x_point
    layout.rest_at = layout.y_at + ALL_POINTS * layout.y_point


cdef void gather_piece(
    Piece* piece, const Layout* layout, Py_ssize_t box,
    Py_ssize_t first_channel, Py_ssize_t channels, int thread,
) noexcept nogil:
    """Gather a box's input, and list where its tiles lie in y."""
    cdef const Plan* plan = layout.plan
    cdef const Patch* patch = &plan.patch
    piece.box = box_at(patch, box)
    piece.patch = plan.scratch + thread * plan.scratch_pitch
    piece.x, piece.y = piece.patch + layout.x_at, piece.patch + layout.y_at
    piece.rest = piece.patch + layout.rest_at
    fill_patch(patch, &piece.box, first_channel, channels, piece.patch)

    cdef Py_ssize_t steps[4]
    cdef Py_ssize_t origin = 0, i
    for i in range(4):
        steps[i] = plan.y_strides[i] * (layout.side if i > 1 else 1)
        origin += piece.box.start[i] * steps[i]
    grid_offsets(piece.y_tiles, origin, piece.box.count, steps)


cdef void load_piece(
    Piece* piece, const Layout* layout, Py_ssize_t box,
    Py_ssize_t first_channel, Py_ssize_t channels, int thread,
) noexcept nogil:
    """Gather and transform a box's input, and list its offsets."""
    cdef const Plan* plan = layout.plan
    cdef const Patch* patch = &plan.patch
    gather_piece(piece, layout, box, first_channel, channels, thread)

    cdef Tiles row
    row.side, row.channels, row.count = POINTS, channels, piece.box.count[3]
    row.row_step, row.column_step, row.point_step = patch.pitch[2], patch.pitch[3], layout.x_point
    row.cells_pitch, row.points_pitch = patch.pixel_steps[3], layout.x_steps[3]
    cdef const Py_ssize_t* to = &layout.x_steps[0]
    cdef Py_ssize_t n, plane, i
    for n in range(piece.box.count[0]):
        for plane in range(cells(patch, 1, piece.box.count[1])):
            for i in range(piece.box.count[2]):
                row.cells = piece.patch + n * patch.pitch[0] + plane * patch.pitch[1]
                row.cells += i * patch.pixel_steps[2]
                row.points = piece.x + n * to[0] + plane * to[1] + i * to[2]
                plan.routines.to_points(&row)

    cdef Py_ssize_t steps[4]
    cdef Py_ssize_t counts[4]
    steps = [to[0], patch.pixel_steps[1] // patch.pitch[1] * to[1], to[2], to[3]]
    grid_offsets(piece.x_tiles, 0, piece.box.count, steps)
    counts = [1, 1, patch.axes[1].size, channels]
    steps = [0, 0, patch.tap_steps[0] // patch.pitch[1] * to[1], sizeof(float)]
    grid_offsets(piece.x_taps, 0, counts, steps)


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
    piece.streams[1] = stream_of(
        &box, plan.y, plan.y_strides, panel_columns(plan, 0) * sizeof(float), rows
    )


cdef void clip(
    Tiles* tile, const Layout* layout, const Box* box, Py_ssize_t index
) noexcept nogil:
    """Count the rows and columns of a box's tile that lie inside the output."""
    cdef unsigned int across = box.count[3], down = box.count[2]  # narrow, to divide quickly
    cdef Py_ssize_t top = (box.start[2] + <unsigned int>index // across % down) * layout.side
    cdef Py_ssize_t left = (box.start[3] + <unsigned int>index % across) * layout.side
    tile.rows = min(layout.side, layout.height - top)
    tile.columns = min(layout.side, layout.width - left)
