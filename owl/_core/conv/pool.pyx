"""Max and average pooling, and their derivatives, on [batch, depth, height, width, channels].

A large image is cut into *stretches* of windows along its outermost axis. Where windows overlap,
the even stretches spread first and then the odd ones, so that no two threads add to one cell.
"""

from cython cimport floating
from libc.string cimport memset

from owl._core.runtime.job cimport DONE, Job, Status
from owl._core.runtime.parallel cimport pieces, run_tasks
from owl._core.runtime.simd cimport (
    OWL_AVG_POOL, OWL_AVG_SPREAD, OWL_MAX_POOL, OWL_MAX_SELECT, OWL_MAX_SPREAD,
    Pooler, Routines, Windows, routines_for,
)
from owl._core.conv.window cimport Axis, read_axes

cdef enum:
    TASK_BYTES = 192 << 10  # of the fine image, which is zeroed and then added to in L2

cdef struct Plan:
    const Routines* routines
    Pooler pooler
    Axis axes[4]
    const char* x
    char* fine
    char* coarse
    Py_ssize_t channels
    Py_ssize_t pitch[4]  # of the fine image
    bint zeroes, overwrites
    int cut  # the axis
    Py_ssize_t stretch, stretches, images_per_task
    Py_ssize_t turns, turn


cdef inline Py_ssize_t clip(const Axis* axis, Py_ssize_t output, Py_ssize_t* cells) noexcept nogil:
    """Return where a window starts inside the image, and count its cells there."""
    cdef Py_ssize_t start = output * axis.stride - axis.before
    cells[0] = min(start + axis.size, axis.extent) - max(start, 0)
    return max(start, 0)


cdef void pool_row(
    const Plan* plan, Windows* windows,
    Py_ssize_t origin, Py_ssize_t row, Py_ssize_t column, Py_ssize_t end,
) noexcept nogil:
    """Run some windows of a row, which have been clipped in depth and height."""
    cdef const Axis* width = &plan.axes[3]
    cdef Py_ssize_t corner
    while column < end:
        corner = clip(width, column, &windows.cells[2])
        windows.count = 1
        if windows.cells[2] == width.size:  # so are the windows after it, up to the edge
            windows.count += min(
                (width.extent - width.size - corner) // width.stride, end - 1 - column
            )
        corner = origin + corner * plan.pitch[3]
        windows.x, windows.fine = plan.x + corner, plan.fine + corner
        windows.coarse = plan.coarse + (row * width.output + column) * plan.pitch[3]
        plan.routines.pool(windows)
        column += windows.count


cdef Py_ssize_t border(const Plan* plan, Py_ssize_t stretch) noexcept nogil:
    """The first cell that a stretch zeroes. Those that go first zero all that they add to."""
    cdef const Axis* axis = &plan.axes[plan.cut]
    if stretch == 0 or stretch == plan.stretches:
        return 0 if stretch == 0 else axis.extent
    cdef Py_ssize_t start = stretch * plan.stretch * axis.stride - axis.before
    if stretch % plan.turns:
        start += axis.size - axis.stride
    return min(max(start, 0), axis.extent)


cdef void pool_stretch(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef const Axis* axes = &plan.axes[0]
    cdef Py_ssize_t stretch = task % plan.stretches
    if stretch % plan.turns != plan.turn:
        return
    cdef Py_ssize_t first[4]
    cdef Py_ssize_t end[4]
    cdef int i
    for i in range(1, 4):
        first[i], end[i] = 0, axes[i].output
    first[0] = task // plan.stretches * plan.images_per_task
    first[plan.cut] = stretch * plan.stretch
    end[0] = min(axes[0].output, first[0] + plan.images_per_task)
    end[plan.cut] = min(end[plan.cut], first[plan.cut] + plan.stretch)

    cdef Windows windows
    windows.pooler, windows.channels = plan.pooler, plan.channels
    windows.overwrites = plan.overwrites
    windows.step = min(axes[3].stride, axes[3].extent) * plan.pitch[3]
    windows.pitch = [plan.pitch[1], plan.pitch[2], plan.pitch[3]]
    cdef Py_ssize_t low = border(plan, stretch) * plan.pitch[plan.cut]
    cdef Py_ssize_t high = border(plan, stretch + 1) * plan.pitch[plan.cut]
    cdef Py_ssize_t image, plane, row, origin
    for image in range(first[0], end[0]):
        if plan.zeroes:
            memset(plan.fine + image * plan.pitch[0] + low, 0, high - low)
        for plane in range(first[1], end[1]):
            origin = image * plan.pitch[0]
            origin += clip(&axes[1], plane, &windows.cells[0]) * plan.pitch[1]
            for row in range(first[2], end[2]):
                pool_row(
                    plan, &windows, origin + clip(&axes[2], row, &windows.cells[1]) * plan.pitch[2],
                    (image * axes[1].output + plane) * axes[2].output + row, first[3], end[3],
                )


cdef class Pool(Job):
    cdef Plan plan

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        cdef Py_ssize_t lots = pieces(plan.axes[0].output, plan.images_per_task), turn
        plan.x, plan.fine, plan.coarse = data[0], data[1], data[2]
        for turn in range(plan.turns):
            plan.turn = turn
            run_tasks(pool_stretch, &plan, lots * plan.stretches, threads)
        return DONE


cdef void cut_into_stretches(Plan* plan) noexcept:
    """The cut decides the order of overlapping sums, so it must not depend on the threads."""
    cdef bint spreads = plan.pooler == OWL_MAX_SPREAD or plan.pooler == OWL_AVG_SPREAD
    cdef const Axis* axis
    cdef int i
    plan.cut, plan.overwrites = 3, spreads
    for i in reversed(range(1, 4)):
        axis = &plan.axes[i]
        plan.cut = i if axis.extent > 1 else plan.cut
        plan.overwrites &= (
            axis.size == axis.stride and 0 <= axis.before <= axis.output * axis.size - axis.extent
        )
    plan.zeroes = spreads and not plan.overwrites
    axis = &plan.axes[plan.cut]
    plan.stretch = pieces(max(TASK_BYTES // plan.pitch[plan.cut], axis.size), axis.stride)
    plan.stretches = pieces(axis.output, plan.stretch)
    plan.turns = 2 if spreads and plan.stretches > 1 and axis.size > axis.stride else 1
    plan.images_per_task = pieces(TASK_BYTES // 4, plan.pitch[0])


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
    cdef Py_ssize_t pitch = plan.channels * sizeof(floating)
    cdef double work = pieces(plan.channels, plan.routines.lanes)
    work /= max(1, plan.routines.lanes // plan.channels // plan.axes[3].stride)  # side by side
    for i in reversed(range(4)):
        axis = &plan.axes[i]
        if (
            x.shape[i] != axis.extent or min(axis.extent, axis.output) == 0
            or axis.size <= axis.before
            or (axis.output - 1) * axis.stride - axis.before >= axis.extent
        ):
            raise ValueError("pool: every window must hold a cell of the image")
        plan.pitch[i], pitch = pitch, pitch * axis.extent
        work *= <double>axis.output * min(axis.size, axis.extent)

    cut_into_stretches(plan)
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
