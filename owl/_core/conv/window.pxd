# How a window slides along one axis of an image. The batch is axis 0, with a window of 1.
# Output o reads the cells o * stride + tap * dilation - before, for tap in range(size).
cdef struct Axis:
    Py_ssize_t extent, output, size, stride, dilation, before


cdef inline int read_axes(
    Axis* axes, const Py_ssize_t* extent, const Py_ssize_t* output,
    tuple size, tuple stride, tuple dilation, tuple before,
) except -1:
    """Fill in four axes, and check that no position along them can overflow."""
    cdef int i
    axes[0] = Axis(extent[0], output[0], 1, 1, 1, 0)
    if extent[0] != output[0] or {len(size), len(stride), len(dilation), len(before)} != {3}:
        raise ValueError("a window needs equal batches and three spatial axes")
    for i in range(3):
        reach = output[i + 1] * stride[i] + size[i] * dilation[i] + abs(before[i])
        if min(size[i], stride[i], dilation[i]) < 1 or reach >= 2**62:
            raise ValueError("a window's sizes must be positive, and span less than 2**62")
        axes[i + 1] = Axis(extent[i + 1], output[i + 1], size[i], stride[i], dilation[i], before[i])
    return 0
