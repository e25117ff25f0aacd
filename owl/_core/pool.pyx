"""Max and average pooling, and their derivatives, on [batch, depth, height, width, channels]."""

from cython cimport floating
from libc.string cimport memset

from owl._core.job cimport Job
from owl._core.parallel cimport pieces, run_tasks
from owl._core.simd cimport (
    OWL_AVG_POOL, OWL_AVG_SPREAD, OWL_MAX_POOL, OWL_MAX_SELECT, OWL_MAX_SPREAD,
    Pooler, Routines, Windows, routines_for,
)
from owl._core.window cimport Axis, read_axes

cdef enum:
    TASK_BYTES = 64 << 10

cdef struct Plan:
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


cdef Py_ssize_t locate_row(const Plan* plan, Py_ssize_t row, Windows* windows) noexcept nogil:
    """Clip a row's windows in depth and height, and return their offset in the fine image."""
    cdef Py_ssize_t offset = 0
    cdef const Axis* axis
    cdef int i
    for i in reversed(range(1, 3)):
        axis = &plan.axes[i]
        offset += plan.pitch[i] * clip(axis, row % axis.output, &windows.cells[i - 1])
        row //= axis.output
    return offset + row * plan.pitch[0]


cdef void pool_rows(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef const Axis* width = &plan.axes[3]
    cdef Windows windows
    windows.pooler, windows.channels = plan.pooler, plan.channels
    windows.step = min(width.stride, width.extent) * plan.pixel_bytes
    windows.pitch = [plan.pitch[1], plan.pitch[2], plan.pitch[3]]

    # A task that spreads owns whole images. It zeroes them just ahead of its windows, so
    # that they pass through the cache once.
    cdef bint spreads = plan.pooler == OWL_MAX_SPREAD or plan.pooler == OWL_AVG_SPREAD
    cdef Py_ssize_t first = task * plan.rows_per_task
    cdef Py_ssize_t end = min(first + plan.rows_per_task, plan.rows)
    cdef Py_ssize_t rows_per_image = plan.axes[1].output * plan.axes[2].output
    cdef Py_ssize_t zeroed = first // rows_per_image * plan.pitch[0], reach

    cdef Py_ssize_t row, column, origin, corner
    for row in range(first, end):
        origin = locate_row(plan, row, &windows)
        reach = origin + (windows.cells[0] - 1) * plan.pitch[1] + windows.cells[1] * plan.pitch[2]
        if spreads and reach > zeroed:
            memset(plan.fine + zeroed, 0, reach - zeroed)
            zeroed = reach
        column = 0
        while column < width.output:
            corner = clip(width, column, &windows.cells[2])
            windows.count = 1
            if windows.cells[2] == width.size:  # so are the windows after it, up to the edge
                windows.count += min(
                    (width.extent - width.size - corner) // width.stride, width.output - 1 - column
                )
            corner = origin + corner * plan.pixel_bytes
            windows.x, windows.fine = plan.x + corner, plan.fine + corner
            windows.coarse = plan.coarse + (row * width.output + column) * plan.pixel_bytes
            plan.routines.pool(&windows)
            column += windows.count
    if spreads:
        memset(plan.fine + zeroed, 0, end // rows_per_image * plan.pitch[0] - zeroed)


cdef class Pool(Job):
    cdef Plan plan

    cdef bint run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        plan.x, plan.fine, plan.coarse = data[0], data[1], data[2]
        run_tasks(pool_rows, &plan, pieces(plan.rows, plan.rows_per_task), threads)
        return False


cdef Pool planned(
    Pooler pooler,
    const floating[:, :, :, :, ::1] x,
    const floating[:, :, :, :, ::1] fine,
    const floating[:, :, :, :, ::1] coarse,
    tuple size, tuple stride, tuple before,
):
    cdef Pool job = Pool()
    cdef Plan* plan = &job.plan
    cdef const Axis* axis
    cdef int i
    read_axes(plan.axes, fine.shape, coarse.shape, size, stride, (1, 1, 1), before)
    plan.routines = routines_for(sizeof(floating))
    plan.pooler, plan.channels = pooler, fine.shape[4]
    if plan.channels == 0 or x.shape[4] != plan.channels or coarse.shape[4] != plan.channels:
        raise ValueError("pool: the images must have the same channels, and at least one")
    plan.pixel_bytes = plan.channels * sizeof(floating)
    cdef double work = pieces(plan.channels, plan.routines.lanes)
    for i in reversed(range(4)):
        axis = &plan.axes[i]
        if (
            x.shape[i] != axis.extent or min(axis.extent, axis.output) == 0
            or axis.size <= axis.before
            or (axis.output - 1) * axis.stride - axis.before >= axis.extent
        ):
            raise ValueError("pool: every window must hold a cell of the image")
        plan.pitch[i] = plan.pixel_bytes if i == 3 else plan.pitch[i + 1] * plan.axes[i + 1].extent
        work *= <double>axis.output * min(axis.size, axis.extent)

    plan.rows = coarse.shape[0] * coarse.shape[1] * coarse.shape[2]
    if pooler == OWL_MAX_SPREAD or pooler == OWL_AVG_SPREAD:  # windows may overlap
        plan.rows_per_task = pieces(TASK_BYTES, plan.pitch[0]) * coarse.shape[1] * coarse.shape[2]
    else:
        plan.rows_per_task = pieces(TASK_BYTES, plan.pitch[2])
    job.arrays, job.nanoseconds = (x.base, fine.base, coarse.base), 3 * work
    return job


def pool(
    const floating[:, :, :, :, ::1] fine,
    floating[:, :, :, :, ::1] out,
    const floating[:, :, :, :, ::1] x,
    tuple size, tuple stride, tuple before,
):
    """A job that takes from each window the cell where x is largest, or without x the average."""
    if x is None:
        return planned[floating](OWL_AVG_POOL, fine, fine, out, size, stride, before)
    if x.base is fine.base:
        return planned[floating](OWL_MAX_POOL, x, fine, out, size, stride, before)
    return planned[floating](OWL_MAX_SELECT, x, fine, out, size, stride, before)


def spread(
    const floating[:, :, :, :, ::1] coarse,
    floating[:, :, :, :, ::1] out,
    const floating[:, :, :, :, ::1] x,
    tuple size, tuple stride, tuple before,
):
    """The transpose of `pool`: add each pixel of `coarse` to the cells that it came from."""
    if x is None:
        return planned[floating](OWL_AVG_SPREAD, out, out, coarse, size, stride, before)
    return planned[floating](OWL_MAX_SPREAD, x, out, coarse, size, stride, before)
