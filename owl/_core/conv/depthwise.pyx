"""Depthwise convolution and its kernel gradient, on the images where they lie.

Images are [batch, depth, height, width, channels], and kernels [depth, height, width, channels].
The work is counted in *stretches* of an output row. Nothing is padded: a pixel at an edge has a
shorter list of taps.
"""

from cython cimport floating
from libc.string cimport memset

from owl._core.array.reduce cimport Tree, partial_bytes, reduce_tree
from owl._core.conv.window cimport Axis, read_axes
from owl._core.runtime.job cimport DONE, Job, Status, in_lines
from owl._core.runtime.parallel cimport in_even_blocks, pieces, run_tasks, tasks_for
from owl._core.runtime.simd cimport OWL_SUM, Depthwise, Routines, routines_for

cdef enum:
    MOST_TERMS = 256  # that are added one after another, which keeps float32 accurate
    # The kernel gradient is summed in parts, whose number depends on the shapes alone.
    MOST_PARTS = 32
    MOST_PART_BYTES = 32 << 20

cdef struct Plan:
    const Routines* routines
    Axis axes[4]
    Py_ssize_t x_strides[4]
    Py_ssize_t y_strides[4]
    Py_ssize_t kernel_strides[4]  # the first is for the batch, and is 0
    Py_ssize_t channels, taps, stretch, stretches, tasks
    const char* x
    char* kernel  # or the parts of its gradient
    char* y
    const char* bias
    bint relu, is_gradient
    char* scratch
    Py_ssize_t scratch_pitch

# The taps along an axis that fall inside the image.
cdef struct Reach:
    Py_ssize_t first, end, origin


cdef inline Reach reach_of(const Axis* axis, Py_ssize_t output) noexcept nogil:
    cdef Py_ssize_t origin = output * axis.stride - axis.before
    cdef Reach reach = Reach(0, axis.size, origin)
    if origin < 0:
        reach.first = pieces(-origin, axis.dilation)
    if origin + (axis.size - 1) * axis.dilation >= axis.extent:
        reach.end = pieces(max(0, axis.extent - origin), axis.dilation)
    return reach


cdef Py_ssize_t list_taps(
    const Plan* plan, const Reach* reaches, Py_ssize_t* x_taps, Py_ssize_t* kernel_taps
) noexcept nogil:
    """List the offsets of the taps that a pixel has, in an image and in the kernel."""
    cdef Py_ssize_t d, h, w, x, kernel, count = 0
    for d in range(reaches[1].first, reaches[1].end):
        for h in range(reaches[2].first, reaches[2].end):
            x = (reaches[1].origin + d * plan.axes[1].dilation) * plan.x_strides[1]
            x += (reaches[2].origin + h * plan.axes[2].dilation) * plan.x_strides[2]
            kernel = d * plan.kernel_strides[1] + h * plan.kernel_strides[2]
            for w in range(reaches[3].first, reaches[3].end):
                x_taps[count] = (reaches[3].origin + w * plan.axes[3].dilation) * plan.x_strides[3]
                x_taps[count] += x
                kernel_taps[count] = kernel + w * plan.kernel_strides[3]
                count += 1
    return count


cdef void run_stretch(
    const Plan* plan, Py_ssize_t index, char* kernel, Py_ssize_t* tables
) noexcept nogil:
    cdef const Axis* width = &plan.axes[3]
    cdef Py_ssize_t across = pieces(width.output, plan.stretch), taps, output
    cdef Py_ssize_t pixel = index % across * plan.stretch
    cdef Py_ssize_t end = min(pixel + plan.stretch, width.output)
    cdef Py_ssize_t room = width.extent + width.before - (width.size - 1) * width.dilation
    cdef Reach reaches[4]
    cdef char* row = plan.y
    cdef int i
    index //= across
    for i in reversed(range(3)):
        output, index = index % plan.axes[i].output, index // plan.axes[i].output
        reaches[i], row = reach_of(&plan.axes[i], output), row + output * plan.y_strides[i]

    cdef Depthwise job
    job.x, job.kernel = plan.x + reaches[0].origin * plan.x_strides[0], kernel
    job.x_pitch = min(width.stride, width.extent) * plan.x_strides[3]
    job.y_pitch, job.channels = plan.y_strides[3], plan.channels
    while pixel < end:
        reaches[3], job.y, job.count = reach_of(width, pixel), row + pixel * job.y_pitch, 1
        if reaches[3].end - reaches[3].first == width.size:  # so do all up to the far edge
            job.count = min(end, pieces(room, width.stride)) - pixel
        job.x_taps, job.kernel_taps = tables, tables + plan.taps
        job.taps = taps = list_taps(plan, reaches, tables, tables + plan.taps)
        pixel += job.count
        if plan.is_gradient:
            plan.routines.depthwise_gradient(&job)
            continue
        job.accumulate = False
        while taps > 0 or not job.accumulate:
            job.taps = min(taps, <Py_ssize_t>MOST_TERMS)
            taps -= job.taps
            job.bias, job.relu = NULL if taps else plan.bias, plan.relu and not taps
            plan.routines.slide_depthwise(&job)
            job.x_taps += job.taps
            job.kernel_taps += job.taps
            job.accumulate = True


cdef void slide_some(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Plan* plan = <Plan*>data
    cdef Py_ssize_t* tables = <Py_ssize_t*>(plan.scratch + thread * plan.scratch_pitch)
    cdef Py_ssize_t i
    for i in range(task * plan.stretches // plan.tasks, (task + 1) * plan.stretches // plan.tasks):
        run_stretch(plan, i, plan.kernel, tables)


cdef void sum_part(void* data, Py_ssize_t part, int thread) noexcept nogil:
    """Sum a few stretches at a time in scratch space, and add that to a part of the gradient."""
    cdef const Plan* plan = <Plan*>data
    cdef char* sums = plan.scratch + thread * plan.scratch_pitch
    cdef Py_ssize_t padded = plan.kernel_strides[3], size = plan.channels * plan.routines.itemsize
    cdef Py_ssize_t first = part * plan.stretches // plan.tasks, last, i
    cdef Py_ssize_t end = (part + 1) * plan.stretches // plan.tasks
    cdef char* total = plan.kernel + part * plan.taps * size
    memset(total, 0, plan.taps * size)
    while first < end:
        last = min(end, first + MOST_TERMS // plan.stretch)
        memset(sums, 0, plan.taps * padded)
        for i in range(first, last):
            run_stretch(plan, i, sums, <Py_ssize_t*>(sums + plan.taps * padded))
        for i in range(plan.taps):
            if plan.routines.itemsize == 4:
                add_to(<float*>(total + i * size), <float*>(sums + i * padded), plan.channels)
            else:
                add_to(<double*>(total + i * size), <double*>(sums + i * padded), plan.channels)
        first = last


cdef inline void add_to(floating* total, floating* terms, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        total[i] += terms[i]


cdef class Sliding(Job):
    """Its arrays are x, the kernel, y and any bias."""

    cdef Plan plan
    cdef Tree sum_of_parts

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        plan.x, plan.kernel, plan.y = data[0], data[1], data[2]
        plan.scratch, plan.scratch_pitch = scratch + self.shared_bytes, self.bytes_per_thread
        if plan.is_gradient:
            plan.kernel = scratch + partial_bytes(self.sum_of_parts)
            run_tasks(sum_part, &plan, plan.tasks, threads)
            reduce_tree(self.sum_of_parts, plan.kernel, plan.kernel, data[1], scratch, 1)
        else:
            plan.bias = data[3] if plan.bias != NULL else NULL
            plan.tasks = min(plan.stretches, tasks_for(threads))
            run_tasks(slide_some, &plan, plan.tasks, threads)
        return DONE


cdef Sliding planned(
    const floating[:, :, :, :, :] x,
    const floating[:, :, :, :] kernel,
    const floating[:, :, :, :, :] y,
    tuple stride, tuple dilation, tuple before,
):
    cdef Sliding job = Sliding()
    cdef Plan* plan = &job.plan
    cdef int i
    plan.channels, plan.taps = x.shape[4], kernel.shape[0] * kernel.shape[1] * kernel.shape[2]
    if not x.shape[4] == kernel.shape[3] == y.shape[4] or y.base.size == 0:
        raise ValueError("depthwise: the channels must match, and the output must not be empty")
    if not x.strides[4] == kernel.strides[3] == y.strides[4] == sizeof(floating):
        raise ValueError("depthwise: the channels must be contiguous")
    if <double>plan.taps * plan.channels > 2.0**48:  # a broadcast view can be that large
        raise MemoryError("there is no room to list the taps of the kernel")
    size = (kernel.shape[0], kernel.shape[1], kernel.shape[2])
    read_axes(plan.axes, x.shape, y.shape, size, stride, dilation, before)
    for i in range(4):
        plan.x_strides[i], plan.y_strides[i] = x.strides[i], y.strides[i]
        plan.kernel_strides[i] = kernel.strides[i - 1] if i else 0
    plan.routines = routines_for(sizeof(floating))
    plan.stretch = in_even_blocks(y.shape[3], MOST_TERMS)
    plan.stretches = y.shape[0] * y.shape[1] * y.shape[2] * pieces(y.shape[3], plan.stretch)
    job.arrays = (x.base, kernel.base, y.base)
    job.bytes_per_thread = in_lines(2 * plan.taps * sizeof(Py_ssize_t))
    job.nanoseconds = (0.3 * plan.taps + 3) * plan.stretches * plan.stretch
    job.nanoseconds *= pieces(plan.channels, plan.routines.lanes)
    return job


def convolve(
    const floating[:, :, :, :, :] x,
    const floating[:, :, :, :] kernel,
    floating[:, :, :, :, :] out,
    tuple stride, tuple dilation, tuple before,
    const floating[::1] bias=None,
    bint relu=False,
):
    """A job that does what ``convolution.convolve`` does, with a group for each channel."""
    cdef Sliding job = planned(x, kernel, out, stride, dilation, before)
    job.plan.relu = relu
    if bias is not None:
        if bias.shape[0] != out.shape[4]:
            raise ValueError("depthwise: the bias must have an element for each channel")
        job.arrays += (bias.base,)
        job.plan.bias = <const char*>&bias[0]
    return job


def kernel_gradient(
    const floating[:, :, :, :, :] x,
    const floating[:, :, :, :, :] dy,
    floating[:, :, :, ::1] out,
    tuple stride, tuple dilation, tuple before,
):
    """A job that finds the adjoint of `convolve`'s kernel, given that of its output."""
    cdef Sliding job = planned[floating](x, out, dy, stride, dilation, before)
    cdef Plan* plan = &job.plan
    cdef Py_ssize_t size = plan.taps * plan.channels, part_bytes = size * sizeof(floating)
    plan.is_gradient, plan.kernel_strides[3] = True, in_lines(plan.channels * sizeof(floating))
    plan.kernel_strides[2] = out.shape[2] * plan.kernel_strides[3]
    plan.kernel_strides[1] = out.shape[1] * plan.kernel_strides[2]
    plan.tasks = pieces(plan.stretches, MOST_TERMS // plan.stretch)
    plan.tasks = max(1, min(plan.tasks, <Py_ssize_t>MOST_PARTS, MOST_PART_BYTES // part_bytes))
    job.sum_of_parts = Tree(plan.routines, OWL_SUM, 1, plan.tasks, size)
    job.shared_bytes = partial_bytes(job.sum_of_parts) + in_lines(plan.tasks * part_bytes)
    job.bytes_per_thread += plan.taps * plan.kernel_strides[3]
    return job
