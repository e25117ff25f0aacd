# The tasks of a kernel gradient by Winograd's algorithm.
#
# x and dy are transformed, and their products at each point are summed over the tiles. Only those
# sums are transformed back.

from libc.stdint cimport uint32_t
from libc.string cimport memset

from owl._core.array.stack cimport multiples
from owl._core.conv.layer cimport Plan, filters_of, first_column, first_filter, padded_bytes
from owl._core.conv.tap_doubts cimport DOUBTS_AT_A_TIME, Doubt, Part, mark_tiles, mend_taps
from owl._core.conv.tiles cimport (
    ALL_POINTS, MOST_DEPTH, Layout, Piece, Span, Square, foresee, infinities, load_piece, point_step
)
from owl._core.runtime.parallel cimport pieces
from owl._core.runtime.simd cimport PANEL_BYTES, POINTS, Product, Tiles


cdef inline void transform_adjoint(
    const Layout* layout, const Piece* piece, const char* dy, Py_ssize_t columns
) noexcept nogil:
    """Transform some filters of a box of dy, which makes panels at each point."""
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t pitch = padded_bytes(plan, columns), i, row
    cdef bint has_whole_vectors = pitch == columns * sizeof(float) and plan.y_strides[4] == 4
    cdef Py_ssize_t offsets[POINTS]
    multiples(offsets, layout.side, plan.y_strides[3])
    cdef const Square* square
    cdef Tiles tile
    tile.side, tile.count, tile.channels = layout.side, 1, columns
    tile.point_step, tile.cells_pitch, tile.points_pitch = layout.y_point, 0, 0
    for i in range(piece.box.pixels):
        square = &piece.tile[i]
        tile.cells, tile.points = <char*>dy + square.in_array, piece.y + i * layout.y_pitch
        tile.row_step, tile.column_step = plan.y_strides[2], plan.y_strides[3]
        if not (has_whole_vectors and square.rows == square.columns == layout.side):
            memset(piece.rest, 0, layout.side * layout.side * pitch)
            for row in range(square.rows):
                plan.routines.pack(
                    piece.rest + row * layout.side * pitch, tile.cells + row * tile.row_step,
                    offsets, square.columns, columns, plan.y_strides[4],
                )
            tile.cells = piece.rest
            tile.row_step, tile.column_step = layout.side * pitch, pitch
        plan.routines.to_points(&tile)


cdef inline void sum_part(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """Find one part's kernel gradient, for a block of channels and a few panels of filters."""
    cdef Layout* layout = <Layout*>data
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t blocks = pieces(plan.channels, plan.patch.channels)
    cdef Py_ssize_t across = pieces(plan.panels, plan.bands_per_task)
    cdef Py_ssize_t channel = task % blocks * plan.patch.channels
    cdef Py_ssize_t group = task // blocks // across % plan.groups
    cdef Py_ssize_t band = group * plan.panels + task // blocks % across * plan.bands_per_task
    cdef Py_ssize_t number = task // blocks // across // plan.groups
    cdef Part part
    part.first_box = number * plan.patch.boxes // plan.parts
    part.end_box = (number + 1) * plan.patch.boxes // plan.parts
    part.first_channel, part.thread = group * plan.channels + channel, thread
    part.channels = min(plan.patch.channels, plan.channels - channel)
    part.columns = min(
        plan.bands_per_task * plan.routines.panel_columns, plan.filters - first_column(plan, band)
    )
    part.dy = plan.y + first_filter(plan, band) * plan.y_strides[4]
    part.out = filters_of(plan, band) + number * plan.part_step + channel * plan.kernel_strides[3]
    part.sums = plan.scratch + thread * plan.scratch_pitch + layout.rest_at + PANEL_BYTES
    part.doubts = <Doubt*>(plan.scratch + thread * plan.scratch_pitch + layout.marks_at)
    part.marks = <uint32_t*>(part.doubts + DOUBTS_AT_A_TIME)
    part.pitch = padded_bytes(plan, part.columns)
    part.point_step = point_step(layout.phases * part.channels * part.pitch)

    cdef Piece piece
    sum_at_points(layout, &piece, &part)
    if not store_taps(layout, &part) and not mend_taps(layout, &piece, &part):
        layout.is_sound = False


cdef inline void sum_at_points(const Layout* layout, Piece* piece, const Part* part) noexcept nogil:
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t rows = layout.phases * part.channels, width = plan.routines.panel_columns
    cdef Py_ssize_t panels = pieces(part.columns, width), box, panel, first
    cdef Py_ssize_t c_rows[MOST_DEPTH]
    multiples(c_rows, rows, part.pitch)
    cdef Product product
    product.bias, product.relu, product.accumulate = NULL, False, False
    product.panel_pitch, product.next_panel, product.streams = layout.y_pitch, 0, piece.streams
    cdef Span tiles, phases
    cdef int point
    for box in range(part.first_box, part.end_box):
        load_piece(piece, layout, box, part.first_channel, part.channels, part.thread)
        transform_adjoint(layout, piece, part.dy, part.columns)
        mark_tiles(layout, piece, part, box)
        foresee(piece, layout, box + 1, box + 1, ALL_POINTS * rows * panels)
        for point in range(ALL_POINTS):
            tiles = piece.live_tiles[infinities(point)]
            phases = layout.live_phases[infinities(point)]
            first, product.rows = phases.start * part.channels, phases.count * part.channels
            product.a = piece.x + point * layout.x_point
            product.a_rows, product.c_rows = piece.x_taps + first, c_rows + first
            product.a_steps, product.depth = piece.x_tiles + tiles.start, tiles.count
            product.panel = piece.y + point * layout.y_point + tiles.start * layout.y_pitch
            product.c = part.sums + point * part.point_step
            for panel in range(panels):
                product.columns = min(width, part.pitch // 4 - panel * width)
                plan.routines.multiply(&product)
                product.panel, product.c = product.panel + 4 * width, product.c + 4 * width
        product.accumulate = True


cdef inline bint store_taps(const Layout* layout, const Part* part) noexcept nogil:
    """Transform a part's sums back, and tell whether none of the results is doubtful."""
    cdef const Plan* plan = layout.plan
    cdef bint is_sound = True
    cdef Py_ssize_t n
    cdef Tiles tiles
    tiles.side, tiles.count, tiles.channels = layout.size, part.channels, part.columns
    tiles.bias, tiles.relu = NULL, False
    tiles.row_step = layout.stride[0] * plan.kernel_strides[1]
    tiles.column_step = layout.stride[1] * plan.kernel_strides[2]
    tiles.cells_pitch, tiles.points_pitch = plan.kernel_strides[3], part.pitch
    tiles.point_step = part.point_step
    for n in range(layout.phases):
        tiles.rows, tiles.columns = layout.phase[n].rows, layout.phase[n].columns
        tiles.points = part.sums + n * part.channels * part.pitch
        tiles.cells = part.out + layout.phase[n].in_array
        is_sound &= plan.routines.from_points(&tiles)
    return is_sound
