"""Max and average pooling, and their derivatives, on [batch, depth, height, width, channels]."""

from cython cimport floating
from libc.string cimport memset

from owl._core.parallel cimport pieces, run_tasks, threads_for
from owl._core.simd cimport (
    OWL_AVG_POOL, OWL_AVG_SPREAD, OWL_MAX_POOL, OWL_MAX_SELECT, OWL_MAX_SPREAD,
    Pooler, Routines, Windows, routines_for,
)
from owl._core.window cimport Axis, read_axes

cdef enum:
    TASK_BYTES = 64 << 10

cdef struct Job:
    const Routines* routines
    Pooler pooler
    Axis axes[4]
    const char* x
    char* fine
    char* coarse
    Py_ssize_t channels, pixel_bytes, rows, rows_per_task
    Py_ssize_t pitch[4]  # of the fine image


cdef inline Py_ssize_t clip(const Axis* axis, Py_ssize_t output, Py_ssize_t* cells) noexcept nogil:
    """Return where a window starts inside the image, and count its cells there."""
    cdef Py_ssize_t start = output * axis.stride - axis.before
    cells[0] = min(start + axis.size, axis.extent) - max(start, 0)
    return max(start, 0)


cdef Py_ssize_t locate_row(const Job* job, Py_ssize_t row, Windows* windows) noexcept nogil:
    """Clip a row's windows in depth and height, and return their offset in the fine image."""
    cdef Py_ssize_t offset = 0
    cdef int i
    for i in reversed(range(1, 3)):
        offset += job.pitch[i] * clip(&job.axes[i], row % job.axes[i].output, &windows.cells[i - 1])
        row //= job.axes[i].output
    return offset + row * job.pitch[0]


cdef void pool_rows(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef const Axis* width = &job.axes[3]
    cdef Windows windows
    windows.pooler, windows.channels = job.pooler, job.channels
    windows.step = min(width.stride, width.extent) * job.pixel_bytes
    windows.pitch[0], windows.pitch[1], windows.pitch[2] = job.pitch[1], job.pitch[2], job.pitch[3]

    # A task that spreads owns whole images. It zeroes them just ahead of its windows, so
    # that they pass through the cache once.
    cdef bint spreads = job.pooler == OWL_MAX_SPREAD or job.pooler == OWL_AVG_SPREAD
    cdef Py_ssize_t first = task * job.rows_per_task, end = min(first + job.rows_per_task, job.rows)
    cdef Py_ssize_t rows_per_image = job.axes[1].output * job.axes[2].output
    cdef Py_ssize_t zeroed = first // rows_per_image * job.pitch[0], reach

    cdef Py_ssize_t row, column, origin, corner
    for row in range(first, end):
        origin = locate_row(job, row, &windows)
        reach = origin + (windows.cells[0] - 1) * job.pitch[1] + windows.cells[1] * job.pitch[2]
        if spreads and reach > zeroed:
            memset(job.fine + zeroed, 0, reach - zeroed)
            zeroed = reach
        column = 0
        while column < width.output:
            corner = clip(width, column, &windows.cells[2])
            windows.count = 1
            if windows.cells[2] == width.size:  # so are the windows after it, up to the edge
                windows.count += min(
                    (width.extent - width.size - corner) // width.stride, width.output - 1 - column
                )
            corner = origin + corner * job.pixel_bytes
            windows.x, windows.fine = job.x + corner, job.fine + corner
            windows.coarse = job.coarse + (row * width.output + column) * job.pixel_bytes
            job.routines.pool(&windows)
            column += windows.count
    if spreads:
        memset(job.fine + zeroed, 0, end // rows_per_image * job.pitch[0] - zeroed)


cdef int run(
    Pooler pooler,
    const floating[:, :, :, :, ::1] x,
    const floating[:, :, :, :, ::1] fine,
    const floating[:, :, :, :, ::1] coarse,
    tuple size, tuple stride, tuple before,
) except -1:
    cdef Job job
    cdef const Axis* axis
    cdef int i
    read_axes(job.axes, fine.shape, coarse.shape, size, stride, (1, 1, 1), before)
    job.routines, job.pooler, job.channels = routines_for(sizeof(floating)), pooler, fine.shape[4]
    if job.channels == 0 or x.shape[4] != job.channels or coarse.shape[4] != job.channels:
        raise ValueError("pool: the images must have the same channels, and at least one")
    job.pixel_bytes = job.channels * sizeof(floating)
    cdef double work = pieces(job.channels, job.routines.lanes)
    for i in reversed(range(4)):
        axis = &job.axes[i]
        if (
            x.shape[i] != axis.extent or min(axis.extent, axis.output) == 0
            or axis.size <= axis.before
            or (axis.output - 1) * axis.stride - axis.before >= axis.extent
        ):
            raise ValueError("pool: every window must hold a cell of the image")
        job.pitch[i] = job.pixel_bytes if i == 3 else job.pitch[i + 1] * job.axes[i + 1].extent
        work *= <double>axis.output * min(axis.size, axis.extent)

    job.x, job.fine = <const char*>&x[0, 0, 0, 0, 0], <char*>&fine[0, 0, 0, 0, 0]
    job.coarse = <char*>&coarse[0, 0, 0, 0, 0]
    job.rows = coarse.shape[0] * coarse.shape[1] * coarse.shape[2]
    if pooler == OWL_MAX_SPREAD or pooler == OWL_AVG_SPREAD:  # windows may overlap
        job.rows_per_task = pieces(TASK_BYTES, job.pitch[0]) * coarse.shape[1] * coarse.shape[2]
    else:
        job.rows_per_task = pieces(TASK_BYTES, job.pitch[2])
    cdef int threads = threads_for(3 * work)
    with nogil:
        run_tasks(pool_rows, &job, pieces(job.rows, job.rows_per_task), threads)
    return 0


def pool(
    const floating[:, :, :, :, ::1] fine,
    floating[:, :, :, :, ::1] out,
    const floating[:, :, :, :, ::1] x,
    tuple size, tuple stride, tuple before,
):
    """Take from each window of `fine` the cell where x is largest, or without x the average."""
    if x is None:
        run[floating](OWL_AVG_POOL, fine, fine, out, size, stride, before)
    elif &x[0, 0, 0, 0, 0] == &fine[0, 0, 0, 0, 0]:
        run[floating](OWL_MAX_POOL, x, fine, out, size, stride, before)
    else:
        run[floating](OWL_MAX_SELECT, x, fine, out, size, stride, before)


def spread(
    const floating[:, :, :, :, ::1] coarse,
    floating[:, :, :, :, ::1] out,
    const floating[:, :, :, :, ::1] x,
    tuple size, tuple stride, tuple before,
):
    """The transpose of `pool`: add each pixel of `coarse` to the cells that it came from."""
    if x is None:
        run[floating](OWL_AVG_SPREAD, out, out, coarse, size, stride, before)
    else:
        run[floating](OWL_MAX_SPREAD, x, out, coarse, size, stride, before)
