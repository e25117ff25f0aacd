from owl._core.conv.convolution cimport Sliding
from owl._core.runtime.job cimport in_lines
from owl._core.conv.layer cimport Plan
from owl._core.runtime.simd cimport CACHE_LINE, POINTS, STREAMS, Stream
from owl._core.conv.patch cimport Box

cdef enum:
    ALL_POINTS = 37  # the last is for magnitudes, as vector/winograd.h explains
    MOST_TILES = 96  # in a box
    MOST_PHASES = 64  # no more than the tiles, as both are sorted in the same room
    MOST_DEPTH = 2048  # channels times phases

# A tile of outputs, or a phase of the kernel. The edge of either array may cut it short.
cdef struct Square:
    Py_ssize_t in_patch, in_points  # the offsets of its first cell of x, and of that transformed
    Py_ssize_t in_array  # its own offset, in y or in the kernel
    int rows, columns

cdef struct Span:
    Py_ssize_t start, count

cdef struct Layout:
    Plan* plan
    int size, side  # of a phase, and of a tile
    Py_ssize_t height, width  # of the output, in pixels
    Py_ssize_t stride[2]  # the layer's own
    Py_ssize_t cell_steps[2]  # in the patch, between the cells that one phase reads
    Py_ssize_t phases, phases_per_plane
    Square phase[MOST_PHASES]
    Span live_phases[4]  # see `infinities`
    Py_ssize_t depth  # of the product at each point: phases times channels
    # The transformed patch is [point, batch, plane, height, width, phase in the plane, channel].
    Py_ssize_t x_steps[5]
    Py_ssize_t x_point  # its step between points
    Py_ssize_t y_point, y_pitch  # the steps of [point, tile, filter]
    Py_ssize_t x_at, y_at, rest_at  # where these lie in a thread's scratch, after the patch
    Py_ssize_t marks_at, marks_pitch, words  # for a kernel gradient: see tap_doubts.pxd
    bint is_sound

# A box's tiles.
cdef struct Piece:
    Box box
    char* patch
    char* x
    char* y
    char* rest
    Square tile[MOST_TILES]
    Span live_tiles[4]
    Py_ssize_t x_tiles[MOST_TILES]
    Py_ssize_t x_taps[MOST_DEPTH]
    Stream streams[STREAMS]

cdef bint is_suited(const Plan* plan) noexcept
cdef double take_over(Sliding job, Layout* layout, Sliding direct) noexcept
cdef void plan_boxes(Layout* layout, double tiles, Py_ssize_t filters, Py_ssize_t room) noexcept
cdef void gather_piece(
    Piece* piece, const Layout* layout, Py_ssize_t box,
    Py_ssize_t first_channel, Py_ssize_t channels, int thread,
) noexcept nogil
cdef void load_piece(
    Piece* piece, const Layout* layout, Py_ssize_t box,
    Py_ssize_t first_channel, Py_ssize_t channels, int thread,
) noexcept nogil
cdef void foresee(
    Piece* piece, const Layout* layout, Py_ssize_t x_box, Py_ssize_t y_box, double rows
) noexcept nogil


cdef inline Py_ssize_t point_step(Py_ssize_t size) noexcept nogil:
    return in_lines(size) | CACHE_LINE  # an odd number of lines spreads the points over the cache


cdef inline int infinities(int point) noexcept nogil:
    """A bit for the height and one for the width, set if the point is infinite along that axis.

    Only a square's last row or column has to do with such a point, so a short square skips it.
    These bits index the spans of the squares that are *live* there.
    """
    return (point % POINTS == POINTS - 1) + 2 * (point // POINTS == POINTS - 1)
