from owl._core.conv.convolution cimport Sliding
from owl._core.runtime.job cimport in_lines
from owl._core.conv.layer cimport Plan
from owl._core.runtime.simd cimport CACHE_LINE, STREAMS, Tiles, Stream
from owl._core.conv.patch cimport Box

cdef enum:
    ALL_POINTS = 37  # the last is for magnitudes, as vector/winograd.h explains
    MOST_TILES = 96  # in a box
    MOST_DEPTH = 2048  # channels times taps along the depth

cdef struct Layout:
    Plan* plan
    int size, side  # of the kernel, and of a tile of outputs
    Py_ssize_t height, width  # of the output, in pixels
    Py_ssize_t depth  # of the product at each point: taps along the depth, times channels
    # The transformed patch is [point, batch, plane, height, width, channel].
    Py_ssize_t x_steps[4]
    Py_ssize_t x_point, y_point  # its step between points, and that of [point, tile, filter]
    Py_ssize_t x_at, y_at, rest_at  # where these lie in a thread's scratch, after the patch
    Py_ssize_t marks_at, marks_pitch, words  # for a kernel gradient: see doubts.pxd
    bint is_sound

# A box's tiles.
cdef struct Piece:
    Box box
    char* patch
    char* x
    char* y
    char* rest
    Py_ssize_t x_tiles[MOST_TILES]
    Py_ssize_t y_tiles[MOST_TILES]
    Py_ssize_t x_taps[MOST_DEPTH]
    Stream streams[STREAMS]

cdef bint is_suited(const Plan* plan) noexcept
cdef double take_over(Sliding job, Layout* layout, Sliding direct) noexcept
cdef void plan_boxes(Layout* layout, double tiles) noexcept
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
cdef void clip(
    Tiles* tile, const Layout* layout, const Box* box, Py_ssize_t index
) noexcept nogil


cdef inline Py_ssize_t point_step(Py_ssize_t size) noexcept nogil:
    return in_lines(size) | CACHE_LINE  # an odd number of lines spreads the points over the cache
