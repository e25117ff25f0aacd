# The taps of a kernel gradient that rounding may have drowned, as in doubts.pxd.
#
# A tap's terms lie all over the image, and in sparse data most of them are zero. So bits *mark* the
# tiles, and if need be the cells, in which each channel of x and of dy is not.

from libc.math cimport fabsf
from libc.stdint cimport uint32_t, uint64_t

from owl._core.array.stack cimport multiples
from owl._core.conv.doubts cimport LEAST_SHARE, NOT_FINITE, float_at, lowest_bit
from owl._core.conv.layer cimport Plan
from owl._core.conv.tiles cimport ALL_POINTS, Layout, Piece, Square, gather_piece
from owl._core.runtime.simd cimport POINTS

cdef enum:
    DOUBTS_AT_A_TIME = 8192
    # After a ReLU and a pooling, many taps are doubtful whose x and dy are near but never meet.
    MANY_DOUBTS = 512
    MARKS_AT_A_TIME = 16  # so that they stay in registers

# Where a tap lies: in a tile's first window, in the marks of x's cells, and in the kernel.
cdef struct Tap:
    Py_ssize_t in_patch, in_marks, in_kernel

# A tap of a part's gradient, by its row of the sums and its filter.
cdef struct Doubt:
    Tap tap
    short row, lane
    float lacking  # the size of the further terms that would clear it
    double total

# What a task of the kernel gradient sums: some boxes, for some channels and some filters.
cdef struct Part:
    Py_ssize_t first_box, end_box, first_channel, channels, columns
    int thread
    const char* dy
    char* out
    char* sums  # [point, phase, channel, filter]
    Py_ssize_t pitch, point_step
    uint32_t* marks
    Doubt* doubts
    Py_ssize_t patience  # the tiles that may still be summed directly


cdef inline uint32_t word_at(const char* start, Py_ssize_t offset) noexcept nogil:
    return (<const uint32_t*>(start + offset))[0]


cdef inline uint32_t* marks_of(
    const Layout* layout, const Part* part, Py_ssize_t box
) noexcept nogil:
    """A box's marks. For every 32 tiles, each row of the sums and each filter has a word."""
    return part.marks + (box - part.first_box) * layout.words * layout.marks_pitch


cdef inline void mark_some(
    uint32_t* marks, const char* numbers, Py_ssize_t step, int count,
    const Py_ssize_t* tiles, uint32_t chosen,
) noexcept nogil:
    cdef uint32_t found[MARKS_AT_A_TIME]
    cdef const char* tile
    cdef uint32_t flag
    cdef int i
    for i in range(count):
        found[i] = 0
    while chosen:
        tile, flag = numbers + tiles[lowest_bit(chosen)], chosen & -chosen
        for i in range(count):
            found[i] |= flag & -<uint32_t>(float_at(tile, i * step) != 0)
        chosen -= flag
    for i in range(count):
        marks[i] = found[i]


cdef inline void mark(
    uint32_t* marks, const char* numbers, Py_ssize_t step, Py_ssize_t count,
    const Py_ssize_t* tiles, uint32_t chosen,
) noexcept nogil:
    """Give each of some numbers a bit for each chosen tile, by its offset, where it is not zero."""
    cdef Py_ssize_t i = 0
    while step == sizeof(float) and i + MARKS_AT_A_TIME <= count:  # so that it is vectorised
        mark_some(marks + i, numbers + 4 * i, 4, MARKS_AT_A_TIME, tiles, chosen)
        i += MARKS_AT_A_TIME
    while i < count:
        mark_some(marks + i, numbers + i * step, step, min(count - i, 8), tiles, chosen)
        i += 8


cdef inline uint32_t tiles_in_word(const Piece* piece, Py_ssize_t word) noexcept nogil:
    return (<uint64_t>1 << min(32, max(0, piece.box.pixels - 32 * word))) - 1


cdef inline void mark_tiles(
    const Layout* layout, const Piece* piece, const Part* part, Py_ssize_t box
) noexcept nogil:
    """Note the tiles of a transformed box in which each channel and each filter is not zero."""
    cdef const char* x = piece.x + (ALL_POINTS - 1) * layout.x_point
    cdef const char* dy = piece.y + (ALL_POINTS - 1) * layout.y_point
    cdef uint32_t* marks = marks_of(layout, part, box)
    cdef Py_ssize_t y_tiles[32]
    cdef Py_ssize_t word, phase
    multiples(y_tiles, 32, layout.y_pitch)
    for word in range(layout.words):
        for phase in range(layout.phases):
            mark(
                marks + phase * part.channels, x + layout.phase[phase].in_points, 4, part.channels,
                piece.x_tiles + 32 * word, tiles_in_word(piece, word),
            )
        mark(
            marks + layout.phases * part.channels, dy + 32 * word * layout.y_pitch, 4,
            part.columns, y_tiles, tiles_in_word(piece, word),
        )
        marks += layout.marks_pitch


cdef inline void mark_cells(
    const Layout* layout, const Piece* piece, const Part* part, Py_ssize_t word
) noexcept nogil:
    """Likewise for each cell of a word's gathered tiles. Its marks take the place of its point."""
    cdef const Py_ssize_t* strides = &layout.plan.y_strides[0]
    cdef const Square* tiles = piece.tile + 32 * word
    cdef Py_ssize_t in_patch[32]
    cdef Py_ssize_t in_dy[32]
    cdef uint32_t[POINTS] has_row = [0] * 6, has_column = [0] * 6
    cdef Py_ssize_t point, phase, i, j, n
    for n in range(min(32, piece.box.pixels - 32 * word)):
        in_patch[n], in_dy[n] = tiles[n].in_patch, tiles[n].in_array
        for i in range(layout.side):
            has_row[i] |= <uint32_t>(i < tiles[n].rows) << n
            has_column[i] |= <uint32_t>(i < tiles[n].columns) << n
    cdef const char* cell
    for point in range(POINTS * POINTS):
        i, j = point // POINTS, point % POINTS
        cell = piece.patch + i * layout.cell_steps[0] + j * layout.cell_steps[1]
        for phase in range(layout.phases):
            mark(
                <uint32_t*>(piece.x + point * layout.x_point) + phase * part.channels,
                cell + layout.phase[phase].in_patch, 4, part.channels, in_patch, has_row[0],
            )
        mark(
            <uint32_t*>(piece.y + point * layout.y_point),
            part.dy + i * strides[2] + j * strides[3], strides[4], part.columns,
            in_dy, has_row[i] & has_column[j],
        )


cdef inline Py_ssize_t add_marked_terms(
    Doubt* doubt, const Layout* layout, const Piece* piece, const Part* part, Py_ssize_t word
) noexcept nogil:
    """Add a tap's terms in the tiles whose cells are marked, but no zeros. Return their number."""
    cdef const Py_ssize_t* strides = &layout.plan.y_strides[0]
    cdef const char* x_marks = piece.x + doubt.tap.in_marks
    cdef const char* dy_marks = piece.y + doubt.lane * sizeof(uint32_t)
    cdef const char* x = piece.patch + doubt.tap.in_patch
    cdef const char* dy = part.dy + doubt.lane * strides[4]
    cdef const Square* tile
    cdef Py_ssize_t i, j, point, terms = 0
    cdef uint32_t tiles
    cdef float term
    for i in range(layout.side):
        for j in range(layout.side):
            point = POINTS * i + j
            tiles = word_at(x_marks, point * layout.x_point)
            tiles &= word_at(dy_marks, point * layout.y_point)
            while tiles:
                tile = &piece.tile[32 * word + lowest_bit(tiles)]
                term = float_at(
                    x, tile.in_patch + i * layout.cell_steps[0] + j * layout.cell_steps[1]
                ) * float_at(dy, tile.in_array + i * strides[2] + j * strides[3])
                doubt.total, doubt.lacking = doubt.total + term, doubt.lacking - fabsf(term)
                tiles, terms = tiles & tiles - 1, terms + 1
                if not doubt.lacking > 0:
                    return terms
    return terms


cdef inline void add_tile(
    Doubt* doubt, const Layout* layout, const char* x, const char* dy, int rows, int columns
) noexcept nogil:
    cdef const Py_ssize_t* strides = &layout.plan.y_strides[0]
    cdef int j
    cdef float term, total, size
    for _ in range(rows):
        total = size = 0
        for j in range(columns):
            term = float_at(x, j * layout.cell_steps[1]) * float_at(dy, j * strides[3])
            total, size = total + term, size + fabsf(term)
        doubt.total, doubt.lacking = doubt.total + total, doubt.lacking - size
        x, dy = x + layout.cell_steps[0], dy + strides[2]


cdef inline bint settle(
    const Layout* layout, Piece* piece, Part* part, Doubt* doubts, Py_ssize_t count
) noexcept nogil:
    """Sum some taps directly, each until it is cleared or complete. Give up if that takes long."""
    cdef const Plan* plan = layout.plan
    cdef Py_ssize_t rows = layout.phases * part.channels, box, k, word
    cdef const uint32_t* marks
    cdef uint32_t both
    cdef bint is_gathered, has_cells
    cdef Doubt* doubt
    cdef const char* x
    cdef const char* dy
    cdef const Square* tile
    for box in range(part.first_box, part.end_box):
        is_gathered = False
        for word in range(layout.words):
            marks, has_cells = marks_of(layout, part, box) + word * layout.marks_pitch, False
            for k in reversed(range(count)):
                doubt = &doubts[k]
                both = marks[doubt.row] & marks[rows + doubt.lane]
                if both and not is_gathered:
                    gather_piece(piece, layout, box, part.first_channel, part.channels, part.thread)
                    is_gathered = True
                if both and not has_cells and count >= MANY_DOUBTS:
                    mark_cells(layout, piece, part, word)
                    has_cells = True
                if both and has_cells:
                    part.patience -= add_marked_terms(doubt, layout, piece, part, word) // 4
                while both and not has_cells and doubt.lacking > 0:
                    tile = &piece.tile[32 * word + lowest_bit(both)]
                    both &= both - 1
                    x = piece.patch + tile.in_patch + doubt.tap.in_patch
                    dy = part.dy + tile.in_array + doubt.lane * plan.y_strides[4]
                    if tile.columns == 4:  # so that it is unrolled
                        add_tile(doubt, layout, x, dy, tile.rows, 4)
                    else:
                        add_tile(doubt, layout, x, dy, tile.rows, tile.columns)
                    part.patience -= 1
                if not doubt.lacking > 0:
                    count -= 1
                    doubts[k] = doubts[count]
        if part.patience < 0:
            return False
    for k in range(count):
        (<float*>(part.out + doubts[k].tap.in_kernel))[doubts[k].lane] = <float>doubts[k].total
    return True


cdef inline void list_cells(
    Tap* taps, const Layout* layout, const Part* part, Py_ssize_t row
) noexcept nogil:
    """Locate the taps that come from one row of the sums."""
    cdef const Py_ssize_t* strides = &layout.plan.kernel_strides[0]
    cdef const Square* phase = &layout.phase[row // part.channels]
    cdef Py_ssize_t channel = row % part.channels, i, j
    for i in range(layout.size):
        for j in range(layout.size):
            taps[i * layout.size + j] = Tap(
                phase.in_patch + i * layout.cell_steps[0] + j * layout.cell_steps[1] + 4 * channel,
                (i * POINTS + j) * layout.x_point + 4 * row,
                phase.in_array + i * layout.stride[0] * strides[1]
                + j * layout.stride[1] * strides[2] + channel * strides[3],
            )


cdef inline bint mend_taps(const Layout* layout, Piece* piece, Part* part) noexcept nogil:
    """Look into the doubts about a part's gradient, and tell whether it can then be trusted."""
    cdef const Plan* plan = layout.plan
    cdef const Py_ssize_t* box = &plan.patch.box[0]
    cdef Py_ssize_t rows = layout.phases * part.channels, count = 0, row, lane
    cdef Doubt* doubts = part.doubts
    cdef Tap taps[POINTS * POINTS]
    cdef Doubt* doubt
    cdef float lacking
    cdef const char* sums
    cdef uint32_t cells
    # A tile of one tap takes longer here than one of a whole panel does in the direct algorithm.
    part.patience = rows * layout.size * layout.size * (part.end_box - part.first_box)
    part.patience *= box[0] * box[1] * box[2] * box[3] * plan.bands_per_task
    for row in range(rows):
        sums = part.sums + row * part.pitch
        list_cells(taps, layout, part, row)
        for lane in range(part.columns):
            cells = (<uint32_t*>sums)[lane]
            if cells == NOT_FINITE:
                return False
            lacking = (<float*>(sums + part.point_step))[lane] / LEAST_SHARE
            while cells and lacking > 0:
                doubt = &doubts[count]
                doubt.tap, doubt.row, doubt.lane = taps[lowest_bit(cells)], row, lane
                doubt.lacking, doubt.total = lacking, 0
                cells &= cells - 1
                count = (count + 1) % DOUBTS_AT_A_TIME
                if count == 0 and not settle(layout, piece, part, doubts, DOUBTS_AT_A_TIME):
                    return False
    return settle(layout, piece, part, doubts, count)
