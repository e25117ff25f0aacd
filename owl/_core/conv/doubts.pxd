# The results of Winograd's algorithm that rounding may have drowned, and their direct sums.
#
# The last transform doubts a result that is far smaller than its reach (vector/winograd.h). Mostly
# its terms just happen to cancel, as they would in a direct sum, and a look at a few of them shows
# that. Otherwise something large nearby has leaked into it, and it is computed again.

from libc.math cimport fabsf
from libc.stdint cimport uint32_t
from libc.string cimport memset

from owl._core.conv.layer cimport Plan, filters_of, first_filter, padded_bytes, panel_columns
from owl._core.runtime.parallel cimport in_even_blocks
from owl._core.runtime.simd cimport PANEL_DEPTH, POINTS, Product, Tiles, finish_with
from owl._core.conv.patch cimport grid_offsets
from owl._core.conv.tiles cimport ALL_POINTS, MOST_TILES, Layout, Piece, clip, gather_piece

cdef extern from *:
    const uint32_t NOT_FINITE "UINT32_MAX"  # every cell is in doubt if the reach is not finite
    int lowest_bit "__builtin_ctz" (unsigned int) noexcept nogil

cdef enum:
    TERMS_AT_A_TIME = 8
    LEAST_SHARE = 16  # a doubtful result stands if its terms' sizes add up to its reach over this
    DOUBTS_AT_A_TIME = 2048
    # After a ReLU and a pooling, many taps are doubtful whose x and dy are near but never meet.
    MANY_DOUBTS = 512

# Some pixels of a box: the offsets of their windows in the patch, and their own in y.
cdef struct Pixels:
    Py_ssize_t count
    Py_ssize_t in_patch[16 * MOST_TILES]
    Py_ssize_t in_y[16 * MOST_TILES]

# What a task of the kernel gradient sums: some boxes, for some channels and a panel of filters.
cdef struct Part:
    Py_ssize_t first_box, end_box, first_channel, channels, columns
    int thread
    const char* dy
    char* out
    char* sums  # [point, plane of the kernel, channel, filter]
    Py_ssize_t pitch, point_step
    uint32_t* marks
    Py_ssize_t patience  # the tiles that may still be summed directly

# A tap of a part's gradient, by its row of the sums, its filter and its cell of the kernel.
cdef struct Doubt:
    int row, lane, cell
    float lacking  # the size of the further terms that would clear it
    Py_ssize_t in_patch
    double total


cdef inline float float_at(const char* start, Py_ssize_t offset) noexcept nogil:
    return (<const float*>(start + offset))[0]


cdef inline uint32_t word_at(const char* start, Py_ssize_t offset) noexcept nogil:
    return (<const uint32_t*>(start + offset))[0]


cdef inline float still_lacking(
    const char* a, const Py_ssize_t* a_steps, const char* b, const Py_ssize_t* b_steps,
    Py_ssize_t start, Py_ssize_t end, float lacking,
) noexcept nogil:
    """Take the sizes of some terms from `lacking`, until nothing is left of it."""
    cdef Py_ssize_t i
    while start < end and lacking > 0:
        for i in range(start, min(start + TERMS_AT_A_TIME, end)):
            lacking -= fabsf(float_at(a, a_steps[i]) * float_at(b, b_steps[i]))
        start += TERMS_AT_A_TIME
    return lacking


cdef inline void add_pixels(
    Pixels* pixels, const Layout* layout, const Tiles* tile, uint32_t cells,
    Py_ssize_t in_patch, Py_ssize_t in_y,
) noexcept nogil:
    """List those cells of a tile that have a bit, and lie inside the output."""
    cdef const Plan* plan = layout.plan
    cdef const Py_ssize_t* pitch = plan.patch.pitch
    cdef Py_ssize_t i, j
    for i in range(tile.rows):
        for j in range(tile.columns):
            pixels.in_patch[pixels.count] = in_patch + i * pitch[2] + j * pitch[3]
            pixels.in_y[pixels.count] = in_y + i * plan.y_strides[2] + j * plan.y_strides[3]
            pixels.count += cells >> (i * layout.side + j) & 1


cdef inline uint32_t drowned_pixels(
    const Layout* layout, const Tiles* tile, const char* corner, const char* filters
) noexcept nogil:
    """Look into the doubts about a tile of outputs, and return a bit for each that holds."""
    cdef const Plan* plan = layout.plan
    cdef const uint32_t* doubts = <uint32_t*>tile.points
    cdef const float* reach = <float*>(tile.points + tile.point_step)
    cdef Py_ssize_t middle = plan.taps // plan.channels // 2 * plan.channels, lane
    cdef const char* window
    cdef const char* weights
    cdef uint32_t drowned = 0, cells
    cdef int cell, shift = layout.side // 2  # the side is 2 or 4
    cdef float lacking
    for lane in range(tile.channels):
        cells = doubts[lane] & ~drowned
        if doubts[lane] == NOT_FINITE:
            return NOT_FINITE
        while cells:
            cell = lowest_bit(cells)
            cells &= cells - 1
            window = corner + (cell >> shift) * plan.patch.pitch[2]
            window += (cell & layout.side - 1) * plan.patch.pitch[3]
            weights = filters + lane * plan.filter_step
            lacking = still_lacking(  # from the middle, as the first taps may lie in the padding
                window, plan.patch_taps, weights, plan.kernel_taps,
                middle, plan.taps, reach[lane] / LEAST_SHARE,
            )
            if 0 < still_lacking(
                window, plan.patch_taps, weights, plan.kernel_taps, 0, middle, lacking
            ):
                drowned |= 1 << cell
    return drowned


cdef inline void convolve_again(
    const Layout* layout, const Piece* piece, Pixels* pixels, Py_ssize_t band
) noexcept nogil:
    """Compute one panel of some pixels directly."""
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t at = sizeof(float) * first_filter(plan, band)
    cdef Product product
    product.a, product.a_rows, product.rows = piece.patch, pixels.in_patch, pixels.count
    product.c, product.c_rows, product.columns = plan.y + at, pixels.in_y, panel_columns(plan, band)
    product.panel, product.panel_pitch = piece.rest, padded_bytes(plan, product.columns)
    product.next_panel, product.streams = 0, NULL
    cdef Py_ssize_t block = in_even_blocks(plan.taps, PANEL_DEPTH), tap = 0
    while tap < plan.taps:
        product.a_steps, product.depth = plan.patch_taps + tap, min(block, plan.taps - tap)
        product.accumulate = tap > 0
        plan.routines.pack(
            piece.rest, filters_of(plan, band), plan.kernel_taps + tap,
            product.depth, product.columns, plan.filter_step,
        )
        finish_with(&product, tap + block >= plan.taps, plan.bias, at, plan.relu)
        plan.routines.multiply(&product)
        tap += block


cdef inline uint32_t* marks_of(
    const Layout* layout, const Part* part, Py_ssize_t box
) noexcept nogil:
    """A box's marks. For every 32 tiles, each row of the sums and each filter has a word."""
    return part.marks + (box - part.first_box) * layout.words * layout.marks_pitch


cdef inline void mark(
    uint32_t* marks, const char* numbers, Py_ssize_t step, Py_ssize_t count, int bit
) noexcept nogil:
    """Set a bit for each number that is not zero."""
    cdef Py_ssize_t i
    cdef uint32_t flag = <uint32_t>1 << bit
    if step == sizeof(float):  # so that it is vectorised
        for i in range(count):
            marks[i] |= flag if word_at(numbers, 4 * i) << 1 else 0
    else:
        for i in range(count):
            marks[i] |= flag if float_at(numbers, i * step) else 0


cdef inline void mark_tiles(
    const Layout* layout, const Piece* piece, const Part* part, Py_ssize_t box
) noexcept nogil:
    """Note the tiles of a transformed box in which each channel and each filter is not zero.

    Sparse data raises many doubts, and only the tiles that both have need a look.
    """
    cdef const Plan* plan = layout.plan
    cdef const char* x = piece.x + (ALL_POINTS - 1) * layout.x_point
    cdef const char* dy = piece.y + (ALL_POINTS - 1) * layout.y_point
    cdef uint32_t* marks = marks_of(layout, part, box)
    cdef uint32_t* word
    cdef Py_ssize_t i, row, rows = plan.kernel_size[0] * part.channels
    memset(marks, 0, layout.words * layout.marks_pitch * sizeof(uint32_t))
    for i in range(piece.box.pixels):
        word, row = marks + i // 32 * layout.marks_pitch, 0
        while row < rows:
            mark(word + row, x + piece.x_tiles[i] + piece.x_taps[row], 4, part.channels, i % 32)
            row += part.channels
        mark(word + rows, dy + i * part.pitch, 4, part.columns, i % 32)


cdef inline void mark_cells(
    const Layout* layout, const Piece* piece, const Part* part, const Py_ssize_t* corners,
    const Tiles* tiles, Py_ssize_t first,
) noexcept nogil:
    """Likewise for each cell of up to 32 gathered tiles. Its marks take the place of its point."""
    cdef const Plan* plan = layout.plan
    cdef const Py_ssize_t* steps = plan.patch.tap_steps
    cdef const char* cell
    cdef uint32_t* marks
    cdef Py_ssize_t end = min(first + 32, piece.box.pixels), point, plane, i, j, tile
    for point in range(POINTS * POINTS):
        i, j = point // POINTS, point % POINTS
        marks = <uint32_t*>(piece.x + point * layout.x_point)
        memset(marks, 0, plan.kernel_size[0] * part.channels * sizeof(uint32_t))
        for plane in range(plan.kernel_size[0]):
            cell = piece.patch + plane * steps[0] + i * steps[1] + j * steps[2]
            for tile in range(first, end):
                mark(marks, cell + corners[tile], 4, part.channels, tile - first)
            marks += part.channels
        marks = <uint32_t*>(piece.y + point * layout.y_point)
        memset(marks, 0, part.columns * sizeof(uint32_t))
        for tile in range(first, end):
            if i < tiles[tile].rows and j < tiles[tile].columns:
                cell = part.dy + piece.y_tiles[tile] + i * plan.y_strides[2] + j * plan.y_strides[3]
                mark(marks, cell, plan.y_strides[4], part.columns, tile - first)


cdef inline uint32_t tiles_with_terms(
    const Layout* layout, const Piece* piece, const Doubt* doubt
) noexcept nogil:
    """Find the tiles, among those whose cells are marked, in which a tap has a term."""
    cdef int shift = doubt.cell // layout.size * POINTS + doubt.cell % layout.size, i, j
    cdef const char* x = piece.x + shift * layout.x_point + doubt.row * sizeof(uint32_t)
    cdef const char* dy = piece.y + doubt.lane * sizeof(uint32_t)
    cdef uint32_t tiles = 0
    for i in range(layout.side):
        for j in range(POINTS * i, POINTS * i + layout.side):
            tiles |= word_at(x, j * layout.x_point) & word_at(dy, j * layout.y_point)
    return tiles


cdef inline Py_ssize_t tap_offset(
    const Layout* layout, const Part* part, const Doubt* doubt, const Py_ssize_t* steps
) noexcept nogil:
    """Find a doubtful tap, given the steps of a window's four axes."""
    return (
        doubt.row // part.channels * steps[0] + doubt.cell // layout.size * steps[1]
        + doubt.cell % layout.size * steps[2] + doubt.row % part.channels * steps[3]
    )


cdef inline void add_tile(
    Doubt* doubt, const Plan* plan, const char* x, const char* dy, int rows, int columns
) noexcept nogil:
    cdef int j
    cdef float term, total, size
    for _ in range(rows):
        total = size = 0
        for j in range(columns):
            term = float_at(x, j * plan.patch.pitch[3]) * float_at(dy, j * plan.y_strides[3])
            total, size = total + term, size + fabsf(term)
        doubt.total, doubt.lacking = doubt.total + total, doubt.lacking - size
        x, dy = x + plan.patch.pitch[2], dy + plan.y_strides[2]


cdef inline bint settle(
    const Layout* layout, Piece* piece, Part* part, Doubt* doubts, Py_ssize_t count
) noexcept nogil:
    """Sum some taps directly, each until it is cleared or complete. Give up if that takes long."""
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t rows = plan.kernel_size[0] * part.channels, box, k, word, i
    cdef Py_ssize_t corners[MOST_TILES]
    cdef const uint32_t* marks
    cdef uint32_t both
    cdef bint is_gathered, has_cells
    cdef Doubt* doubt
    cdef const char* x
    cdef const char* dy
    cdef Tiles tiles[MOST_TILES]
    for box in range(part.first_box, part.end_box):
        is_gathered = False
        for word in range(layout.words):
            marks, has_cells = marks_of(layout, part, box) + word * layout.marks_pitch, False
            for k in reversed(range(count)):
                doubt = &doubts[k]
                both = marks[doubt.row] & marks[rows + doubt.lane]
                if both and not is_gathered:
                    gather_piece(piece, layout, box, part.first_channel, part.channels, part.thread)
                    grid_offsets(corners, 0, piece.box.count, plan.patch.pixel_steps)
                    for i in range(piece.box.pixels):
                        clip(&tiles[i], layout, &piece.box, i)
                    is_gathered = True
                if both and not has_cells and count >= MANY_DOUBTS:
                    mark_cells(layout, piece, part, corners, tiles, 32 * word)
                    has_cells = True
                if both and has_cells:
                    both = tiles_with_terms(layout, piece, doubt)
                while both and doubt.lacking > 0:
                    i = 32 * word + lowest_bit(both)
                    both &= both - 1
                    x = piece.patch + corners[i] + doubt.in_patch
                    dy = part.dy + piece.y_tiles[i] + doubt.lane * plan.y_strides[4]
                    if tiles[i].columns == 4:  # so that it is unrolled
                        add_tile(doubt, plan, x, dy, tiles[i].rows, 4)
                    else:
                        add_tile(doubt, plan, x, dy, tiles[i].rows, tiles[i].columns)
                    part.patience -= 1
                if not doubt.lacking > 0:
                    count -= 1
                    doubts[k] = doubts[count]
        if part.patience < 0:
            return False
    for k in range(count):
        i = tap_offset(layout, part, &doubts[k], plan.kernel_strides)
        (<float*>(part.out + i))[doubts[k].lane] = <float>doubts[k].total
    return True


cdef inline bint mend_taps(const Layout* layout, Piece* piece, Part* part) noexcept nogil:
    """Look into the doubts about a part's gradient, and tell whether it can then be trusted."""
    cdef const Plan* plan = layout.plan
    cdef const Py_ssize_t* box = &plan.patch.box[0]
    cdef Py_ssize_t rows = plan.kernel_size[0] * part.channels, count = 0, row, lane
    cdef Doubt doubts[DOUBTS_AT_A_TIME]
    cdef Doubt* doubt
    cdef const char* sums
    cdef uint32_t cells
    # A tile of one tap takes longer here than one of a whole panel does in the direct algorithm.
    part.patience = rows * layout.size * layout.size * (part.end_box - part.first_box)
    part.patience *= box[0] * box[1] * box[2] * box[3]
    for row in range(rows):
        sums = part.sums + row * part.pitch
        for lane in range(part.columns):
            cells = (<uint32_t*>sums)[lane]
            while cells:
                if cells == NOT_FINITE:
                    return False
                doubt = &doubts[count]
                doubt.row, doubt.lane, doubt.cell, doubt.total = row, lane, lowest_bit(cells), 0
                doubt.lacking = (<float*>(sums + part.point_step))[lane] / LEAST_SHARE
                doubt.in_patch = tap_offset(layout, part, doubt, plan.patch.tap_steps)
                cells &= cells - 1
                count = (count + 1) % DOUBTS_AT_A_TIME
                if count == 0 and not settle(layout, piece, part, doubts, DOUBTS_AT_A_TIME):
                    return False
    return settle(layout, piece, part, doubts, count)
