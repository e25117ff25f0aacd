"""Cut a layer into the squares of Winograd's algorithm, and transform a box of them at a time.

The slab is planned as for a window of 6 by 6 that moves by a square, so its "pixels" are squares.
"""

from owl._core.conv.convolution cimport Sliding
from owl._core.runtime.job cimport in_lines
from owl._core.conv.layer cimport FILTERS, Plan, padded_bytes, panel_columns, window_cells
from owl._core.runtime.parallel cimport in_even_blocks, pieces
from owl._core.runtime.simd cimport CACHE_LINE, POINTS, Squares
from owl._core.conv.slab cimport (
    Box, Slab, box_at, cells, fill_slab, grid_offsets, input_stream, lay_out_slab, stream_of
)
from owl._core.conv.window cimport Axis

cdef enum:
    POINT_BYTES = 384 << 10  # a box's transformed input and output, which stay in L2
    FEWEST_SQUARES = 24  # in a box, to pay for reading the transformed kernel
    DEEP_BOX = 4  # planes of outputs, which share most of their transformed input
    FEWEST_CHANNELS = 8  # below this, a layer is so cheap that it stays exact


cdef bint is_suited(const Plan* plan) noexcept:
    cdef const Axis* axes = &plan.slab.axes[0]
    return (
        plan.routines.itemsize == sizeof(float)
        and axes[2].size == axes[3].size and axes[2].size in (3, 5)
        and axes[2].stride == axes[3].stride == axes[2].dilation == axes[3].dilation == 1
        and min(plan.channels, plan.filters) >= FEWEST_CHANNELS
        and plan.kernel_size[0] * plan.channels <= MOST_DEPTH
    )


cdef double take_over(Sliding job, Layout* layout, Sliding direct) noexcept:
    """Give a job another's layer, with squares for pixels. Return their number."""
    cdef Plan* plan = &job.plan
    cdef Axis* axes = plan.slab.axes
    job.plan, job.arrays = direct.plan, direct.arrays
    plan.lanes, plan.taps = FILTERS, window_cells(plan) * plan.channels
    plan.slab.planar, plan.slab.in_place, plan.slab.channels = False, False, plan.channels
    layout.plan, layout.size, layout.side = plan, axes[2].size, POINTS + 1 - axes[2].size
    layout.height, layout.width = axes[2].output, axes[3].output
    layout.depth = axes[1].size * plan.channels
    for i in range(2, 4):
        axes[i].size, axes[i].stride = POINTS, layout.side
        axes[i].output = pieces(axes[i].output, layout.side)
    return <double>axes[0].output * axes[1].output * axes[2].output * axes[3].output


cdef void plan_boxes(Layout* layout, double squares) noexcept:
    """Choose a box of at most so many squares, and lay out a thread's scratch."""
    cdef Slab* slab = &layout.plan.slab
    cdef Py_ssize_t x_bytes = padded_bytes(layout.plan, slab.channels), least, others
    cdef Py_ssize_t y_bytes = padded_bytes(layout.plan, panel_columns(layout.plan, 0))
    cdef Py_ssize_t most = max(FEWEST_SQUARES, POINT_BYTES // (ALL_POINTS * (x_bytes + y_bytes)))
    most = <Py_ssize_t>min(min(most, MOST_SQUARES), squares)
    cdef int i, j
    for i in range(4):
        slab.box[i] = slab.axes[i].output
    for i in range(4):
        least, others = DEEP_BOX if i == 1 and slab.axes[1].size > 1 else 1, 1
        for j in range(4):
            others *= slab.box[j] if j != i else 1
        slab.box[i] = in_even_blocks(slab.box[i], max(least, most // others))
    lay_out_slab(slab)

    cdef Py_ssize_t size = x_bytes
    for i in reversed(range(4)):
        layout.x_steps[i] = size
        size *= cells(slab, 1, slab.box[1]) if i == 1 else slab.box[i]
        y_bytes *= slab.box[i]
    layout.x_point, layout.y_point = point_step(size), point_step(y_bytes)
    layout.x_at = in_lines(slab.size) + CACHE_LINE
    layout.y_at = layout.x_at + ALL_POINTS * layout.x_point
    layout.rest_at = layout.y_at + ALL_POINTS * layout.y_point


cdef void gather_piece(
    Piece* piece, const Layout* layout, Py_ssize_t box,
    Py_ssize_t first_channel, Py_ssize_t channels, int thread,
) noexcept nogil:
    """Gather a box's input, and list where its squares lie in y."""
    cdef const Plan* plan = layout.plan
    cdef const Slab* slab = &plan.slab
    piece.box = box_at(slab, box)
    piece.slab = plan.scratch + thread * plan.scratch_pitch
    piece.x, piece.y = piece.slab + layout.x_at, piece.slab + layout.y_at
    piece.rest = piece.slab + layout.rest_at
    fill_slab(slab, &piece.box, first_channel, channels, piece.slab)

    cdef Py_ssize_t steps[4]
    cdef Py_ssize_t origin = 0, i
    for i in range(4):
        steps[i] = plan.y_strides[i] * (layout.side if i > 1 else 1)
        origin += piece.box.start[i] * steps[i]
    grid_offsets(piece.y_squares, origin, piece.box.count, steps)


cdef void load_piece(
    Piece* piece, const Layout* layout, Py_ssize_t box,
    Py_ssize_t first_channel, Py_ssize_t channels, int thread,
) noexcept nogil:
    """Gather and transform a box's input, and list its offsets."""
    cdef const Plan* plan = layout.plan
    cdef const Slab* slab = &plan.slab
    gather_piece(piece, layout, box, first_channel, channels, thread)

    cdef Squares row
    row.side, row.channels, row.count = POINTS, channels, piece.box.count[3]
    row.row_step, row.column_step, row.point_step = slab.pitch[2], slab.pitch[3], layout.x_point
    row.cells_pitch, row.points_pitch = slab.pixel_steps[3], layout.x_steps[3]
    cdef const Py_ssize_t* to = &layout.x_steps[0]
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


cdef void foresee(
    Piece* piece, const Layout* layout, Py_ssize_t x_box, Py_ssize_t y_box, double rows
) noexcept nogil:
    """Have one box of x and one of y fetched during so many rows of products."""
    cdef const Plan* plan = layout.plan
    cdef Box box = box_at(&plan.slab, x_box)
    piece.streams[0] = input_stream(&plan.slab, &box, rows)
    box = box_at(&plan.slab, y_box)
    box.start[2], box.start[3] = box.start[2] * layout.side, box.start[3] * layout.side
    box.count[2] = min(box.count[2] * layout.side, layout.height - box.start[2])
    box.count[3] = min(box.count[3] * layout.side, layout.width - box.start[3])
    box.pixels = box.count[0] * box.count[1] * box.count[2] * box.count[3]
    piece.streams[1] = stream_of(
        &box, plan.y, plan.y_strides, panel_columns(plan, 0) * sizeof(float), rows
    )


cdef void clip(
    Squares* square, const Layout* layout, const Box* box, Py_ssize_t index
) noexcept nogil:
    """Count the rows and columns of a box's square that lie inside the output."""
    cdef unsigned int across = box.count[3], down = box.count[2]  # narrow, to divide quickly
    cdef Py_ssize_t top = (box.start[2] + <unsigned int>index // across % down) * layout.side
    cdef Py_ssize_t left = (box.start[3] + <unsigned int>index % across) * layout.side
    square.rows = min(layout.side, layout.height - top)
    square.columns = min(layout.side, layout.width - left)
