"""Cut a convolution into boxes of output pixels, and gather the input that each box reads.

That input, with its padding written out as zeros, is the box's *patch*. It is small enough to
stay in the L2 cache, and within it every window has the same offsets. Along each axis it
holds the stretch of the image that the windows span, or, where a large stride or dilation
would leave most of that unused, each window's own cells: such an axis is *unfolded*.

A *planar* patch has the channels outside the width. Each tap then finds the cells of neighbouring
outputs side by side, for which a width with a stride is always unfolded. An image with no
padding may serve *in place* as its own patch.
"""

from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.string cimport memset

from owl._core.runtime.parallel cimport pieces
from owl._core.runtime.simd cimport CACHE_LINE, Stream, routines_for
from owl._core.runtime.walk cimport copy_run

cdef enum:
    PATCH_BYTES = 192 << 10  # exceeded only by large windows, and by Winograd's boxes
    NARROWEST_PLANE = 32  # pixels: whole vectors on every CPU


cdef inline Py_ssize_t span(const Axis* axis, Py_ssize_t outputs) noexcept nogil:
    return (outputs - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1


cdef inline bint is_unfolded(const Patch* patch, int i) noexcept nogil:
    if i == 3 and patch.planar and patch.axes[3].stride > 1:
        return True
    return patch.box[i] * patch.axes[i].size < span(&patch.axes[i], patch.box[i])


cdef Py_ssize_t cells(const Patch* patch, int i, Py_ssize_t outputs) noexcept nogil:
    return outputs * patch.axes[i].size if is_unfolded(patch, i) else span(&patch.axes[i], outputs)


cdef inline Py_ssize_t pixel_bytes(const Patch* patch) noexcept nogil:
    cdef Py_ssize_t size = patch.channels * patch.itemsize
    return size + CACHE_LINE * (not patch.planar and crowds_the_cache(size))


cdef inline Py_ssize_t most_bytes(const Patch* patch) noexcept nogil:
    """A large window gets room for its neighbours, or each output would copy a whole one."""
    cdef Py_ssize_t window = patch.axes[1].size * patch.axes[2].size * patch.axes[3].size
    return max(<Py_ssize_t>PATCH_BYTES, 2 * window * pixel_bytes(patch))


cdef Py_ssize_t largest_patch(const Patch* patch) noexcept nogil:
    """The most bytes that any box's patch takes, with room for a vector to run over its end."""
    return most_bytes(patch) + CACHE_LINE


cdef bint is_unpadded(const Patch* patch) noexcept nogil:
    cdef const Axis* axis
    cdef int i
    for i in range(1, 4):
        axis = &patch.axes[i]
        if axis.before > 0 or span(axis, axis.output) - axis.before > axis.extent:
            return False
    return True


cdef void plan_patch(Patch* patch, Py_ssize_t most_pixels) noexcept nogil:
    """Choose the box, by cutting the outermost axes first, and lay its patch out."""
    cdef Py_ssize_t cuts
    cdef int i
    patch.box[3] = patch.axes[3].output
    if patch.planar:  # filling it is dear, so narrow it until its rows outnumber their overlap
        patch.box[0] = patch.box[1] = 1
        patch.box[2] = min(patch.axes[2].output, 3 * patch.axes[2].size - 2)
        while patch.box[3] > NARROWEST_PLANE and not fits(patch, PY_SSIZE_T_MAX):
            patch.box[3] = pieces(patch.box[3], 2 * NARROWEST_PLANE) * NARROWEST_PLANE
    for i in range(3):
        patch.box[i] = patch.axes[i].output
    for i in range(4):
        cuts = 1
        while patch.box[i] > 1 and not fits(patch, most_pixels):
            cuts += 1 + cuts // 4
            patch.box[i] = pieces(patch.axes[i].output, cuts)
    lay_out_patch(patch)


cdef void lay_out_patch(Patch* patch) noexcept nogil:
    """Find the steps and the size of the patch of `patch.box`."""
    cdef const Axis* axis
    cdef int i
    patch.boxes, patch.size = 1, patch.itemsize if patch.planar else pixel_bytes(patch)
    patch.tap_steps[3] = patch.itemsize
    for i in reversed(range(4)):
        axis = &patch.axes[i]
        patch.pitch[i] = patch.size
        patch.pixel_steps[i] = patch.size * min(axis.stride, span(axis, patch.box[i]))
        if is_unfolded(patch, i):
            patch.pixel_steps[i] = patch.size * axis.size
        if i > 0:
            patch.tap_steps[i - 1] = patch.size * (1 if is_unfolded(patch, i) else axis.dilation)
        patch.size *= cells(patch, i, patch.box[i])
        patch.boxes *= pieces(axis.output, patch.box[i])
        if i == 3 and patch.planar:
            if is_unfolded(patch, 3):
                patch.tap_steps[2] = patch.box[3] * patch.itemsize
            patch.pixel_steps[3], patch.tap_steps[3] = patch.itemsize, patch.size
            patch.size *= patch.channels
        if patch.in_place:  # a step that is never taken may be huge
            patch.pixel_steps[i] = patch.strides[i] * min(axis.stride, axis.extent)
            if i > 0:
                patch.tap_steps[i - 1] = patch.strides[i] * min(axis.dilation, axis.extent)


cdef bint fits(const Patch* patch, Py_ssize_t most_pixels) noexcept nogil:
    cdef double pixels = 1, size = pixel_bytes(patch)
    cdef int i
    for i in range(4):
        pixels *= patch.box[i]
        if pixels > min(most_pixels, MOST_PIXELS * patch.strip):
            return False
        size *= cells(patch, i, patch.box[i])
    cdef double strips = pixels / patch.box[3] * pieces(patch.box[3], patch.strip)
    return strips <= MOST_PIXELS and size <= most_bytes(patch)


cdef Box box_at(const Patch* patch, Py_ssize_t index) noexcept nogil:
    cdef Box box
    cdef Py_ssize_t along
    cdef int i
    box.pixels = 1
    for i in reversed(range(4)):
        along = pieces(patch.axes[i].output, patch.box[i])
        box.start[i] = index % along * patch.box[i]
        box.count[i] = min(patch.box[i], patch.axes[i].output - box.start[i])
        box.pixels *= box.count[i]
        index //= along
    return box


cdef const char* corner_of(const Patch* patch, const Box* box) noexcept nogil:
    """Where a box's patch starts, if it is in place."""
    cdef const char* corner = patch.image
    cdef int i
    for i in range(4):
        corner += (box.start[i] * patch.axes[i].stride - patch.axes[i].before) * patch.strides[i]
    return corner


cdef void fill_patch(
    const Patch* patch, const Box* box, Py_ssize_t first_channel, Py_ssize_t channels, char* to
) noexcept nogil:
    """Gather a box's input. There may be fewer channels than the patch has room for."""
    cdef Patch narrowed = patch[0]
    narrowed.channels = channels
    fill_axis(&narrowed, box, 0, patch.image + first_channel * patch.strides[4], to)


cdef void fill_axis(
    const Patch* patch, const Box* box, int i, const char* image, char* to
) noexcept nogil:
    if i == 3 and patch.planar:
        fill_planes(patch, box, image, to)
        return
    cdef const Axis* axis = &patch.axes[i]
    cdef bint unfolded = is_unfolded(patch, i)
    cdef Py_ssize_t pitch = patch.pitch[i], count = cells(patch, i, box.count[i])
    cdef Py_ssize_t first = box.start[i] * axis.stride - axis.before, cell = 0, source, run
    # Where pixels follow on from each other on both sides, a row is copied in one go.
    cdef Py_ssize_t step = patch.strides[3] if patch.channels == 1 else patch.strides[4]
    cdef bint seamless = (
        i == 3 and not unfolded
        and pitch == patch.channels * patch.itemsize and patch.strides[3] == patch.channels * step
    )
    while cell < count:
        source, run = first + cell, 1
        if unfolded:
            source = first + cell // axis.size * axis.stride + cell % axis.size * axis.dilation
        if not 0 <= source < axis.extent:
            memset(to + cell * pitch, 0, pitch)
        elif i < 3:
            fill_axis(patch, box, i + 1, image + source * patch.strides[i], to + cell * pitch)
        else:
            if seamless:
                run = min(count - cell, axis.extent - source)
            copy_run(
                to + cell * pitch, image + source * patch.strides[3],
                run * patch.channels, step, patch.itemsize,
            )
        cell += run


cdef void fill_planes(const Patch* patch, const Box* box, const char* row, char* to) noexcept nogil:
    """Copy one row of the image, as a line of cells for each channel or, unfolded, each tap."""
    cdef const Axis* axis = &patch.axes[3]
    cdef bint unfolded = is_unfolded(patch, 3)
    cdef Py_ssize_t count = box.count[3] if unfolded else span(axis, box.count[3])
    cdef Py_ssize_t tap, _, first, start, end, size = patch.itemsize
    cdef Py_ssize_t step = min(axis.stride, axis.extent) * patch.strides[3]
    cdef bint transposes = patch.channels > 1 and patch.strides[4] == size
    cdef const char* source
    cdef char* line
    for tap in range(axis.size if unfolded else 1):
        first = box.start[3] * axis.stride + tap * axis.dilation - axis.before
        end = min(count, pieces(max(0, axis.extent - first), axis.stride))
        start = min(end, pieces(max(0, -first), axis.stride))
        source = row + (first + start * axis.stride) * patch.strides[3]
        line = to + tap * patch.tap_steps[2]
        if transposes:
            routines_for(size).transpose(
                line + start * size, patch.tap_steps[3], source, step, end - start, patch.channels
            )
        for _ in range(patch.channels):
            if start > 0:
                memset(line, 0, start * size)
            if end < count:
                memset(line + end * size, 0, (count - end) * size)
            if not transposes:
                copy_run(line + start * size, source, end - start, step, size)
            line, source = line + patch.tap_steps[3], source + patch.strides[4]


cdef Stream stream_of(
    const Box* box, const char* image, const Py_ssize_t* strides, Py_ssize_t pixel, double rows
) noexcept nogil:
    """The memory of a box of an image, to be fetched during so many rows of products.

    It is empty unless the box's pixels, of `pixel` bytes each, fill most of one stretch.
    """
    cdef Py_ssize_t size = pixel
    cdef int i
    for i in range(4):
        if strides[i] < 0 or box.count[i] <= 0:
            return Stream(NULL, NULL, 0)
        image, size = image + box.start[i] * strides[i], size + (box.count[i] - 1) * strides[i]
    if size > 1.5 * box.pixels * pixel:
        return Stream(NULL, NULL, 0)
    return Stream(image, image + size, 1 + <Py_ssize_t>(size / rows))


cdef Stream input_stream(const Patch* patch, const Box* box, double rows) noexcept nogil:
    """Likewise for the cells that a box of outputs reads."""
    cdef Box read
    cdef const Axis* axis
    cdef Py_ssize_t first
    cdef int i
    read.pixels = 1
    for i in range(4):
        axis = &patch.axes[i]
        first = box.start[i] * axis.stride - axis.before
        read.start[i] = max(0, first)
        read.count[i] = min(axis.extent, first + span(axis, box.count[i])) - read.start[i]
        read.pixels *= min(read.count[i], cells(patch, i, box.count[i]))
    return stream_of(&read, patch.image, patch.strides, patch.channels * patch.itemsize, rows)


cdef void grid_offsets(
    Py_ssize_t* table, Py_ssize_t origin, const Py_ssize_t* counts, const Py_ssize_t* steps
) noexcept nogil:
    """List the offsets of a grid of four axes, in row-major order."""
    cdef Py_ssize_t i, j, k, n, start, count = counts[3], step = steps[3]
    for i in range(counts[0]):
        for j in range(counts[1]):
            for k in range(counts[2]):
                start = origin + i * steps[0] + j * steps[1] + k * steps[2]
                for n in range(count):
                    table[n] = start + n * step
                table += count
