from owl._core.runtime.simd cimport CACHE_LINE, Stream
from owl._core.conv.window cimport Axis

cdef enum:
    MOST_PIXELS = 1024  # or strips, in a box

cdef struct Patch:
    Axis axes[4]
    const char* image
    Py_ssize_t strides[5]  # the image's
    Py_ssize_t channels, itemsize
    bint planar, in_place
    Py_ssize_t strip  # the pixels that share an entry of a table: 1 unless it is planar

    Py_ssize_t box[4]  # output pixels along each axis
    Py_ssize_t boxes, size
    Py_ssize_t pitch[4]  # bytes between the patch's cells
    Py_ssize_t pixel_steps[4]  # ... between the windows of neighbouring outputs
    Py_ssize_t tap_steps[4]  # ... between the taps of a window, and then its channels

cdef struct Box:
    Py_ssize_t start[4]
    Py_ssize_t count[4]
    Py_ssize_t pixels

cdef Py_ssize_t largest_patch(const Patch* patch) noexcept nogil
cdef bint is_unpadded(const Patch* patch) noexcept nogil
cdef void plan_patch(Patch* patch, Py_ssize_t most_pixels) noexcept nogil
cdef void lay_out_patch(Patch* patch) noexcept nogil
cdef Py_ssize_t cells(const Patch* patch, int i, Py_ssize_t outputs) noexcept nogil
cdef Box box_at(const Patch* patch, Py_ssize_t index) noexcept nogil
cdef const char* corner_of(const Patch* patch, const Box* box) noexcept nogil
cdef void fill_patch(
    const Patch* patch, const Box* box, Py_ssize_t first_channel, Py_ssize_t channels, char* to
) noexcept nogil
cdef Stream stream_of(
    const Box* box, const char* image, const Py_ssize_t* strides, Py_ssize_t pixel, double rows
) noexcept nogil
cdef Stream input_stream(const Patch* patch, const Box* box, double rows) noexcept nogil
cdef void grid_offsets(
    Py_ssize_t* table, Py_ssize_t origin, const Py_ssize_t* counts, const Py_ssize_t* steps
) noexcept nogil


cdef inline bint crowds_the_cache(Py_ssize_t pitch) noexcept nogil:
    """Whether elements this far apart all fall in a few cache sets."""
    return pitch % (8 * CACHE_LINE) == 0
