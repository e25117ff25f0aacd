# The results of Winograd's algorithm that rounding may have drowned, and their direct sums.
#
# The last transform doubts a result that is far smaller than its reach (vector/winograd.h). Mostly
# its terms just happen to cancel, as they would in a direct sum, and a look at a few of them shows
# that. Otherwise something large nearby has leaked into it, and it is computed again.

from libc.math cimport fabsf
from libc.stdint cimport uint32_t

from owl._core.conv.layer cimport Plan, filters_of, first_filter, padded_bytes, panel_columns
from owl._core.runtime.parallel cimport in_even_blocks
from owl._core.runtime.simd cimport PANEL_DEPTH, Product, Tiles, finish_with
from owl._core.conv.tiles cimport MOST_TILES, Layout, Piece, Square

cdef extern from *:
    const uint32_t NOT_FINITE "UINT32_MAX"  # every cell is in doubt if the reach is not finite
    int lowest_bit "__builtin_ctz" (unsigned int) noexcept nogil

cdef enum:
    TERMS_AT_A_TIME = 8
    LEAST_SHARE = 16  # a doubtful result stands if its terms' sizes add up to its reach over this

# Some pixels of a box: the offsets of their windows in the patch, and their own in y.
cdef struct Pixels:
    Py_ssize_t count
    Py_ssize_t in_patch[25 * MOST_TILES]
    Py_ssize_t in_y[25 * MOST_TILES]


cdef inline float float_at(const char* start, Py_ssize_t offset) noexcept nogil:
    return (<const float*>(start + offset))[0]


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
    Pixels* pixels, const Layout* layout, const Square* tile, uint32_t cells
) noexcept nogil:
    """List those cells of a tile that have a bit, and lie inside the output."""
    cdef const Py_ssize_t* steps = &layout.cell_steps[0]
    cdef const Py_ssize_t* strides = &layout.plan.y_strides[0]
    cdef Py_ssize_t i, j
    for i in range(tile.rows):
        for j in range(tile.columns):
            pixels.in_patch[pixels.count] = tile.in_patch + i * steps[0] + j * steps[1]
            pixels.in_y[pixels.count] = tile.in_array + i * strides[2] + j * strides[3]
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
    cdef int cell
    cdef float lacking
    for lane in range(tile.channels):
        cells = doubts[lane] & ~drowned
        if doubts[lane] == NOT_FINITE:
            return NOT_FINITE
        while cells:
            cell = lowest_bit(cells)
            cells &= cells - 1
            window = corner + cell // layout.side * layout.cell_steps[0]
            window += cell % layout.side * layout.cell_steps[1]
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
