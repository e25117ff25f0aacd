"""Convolution and its kernel gradient as products of the register tile, with no im2col.

Both multiply the same implicit matrix, ``slab[pixel + tap]``, given by a table of offsets for
the pixels and another for the taps. (A tap here is one input channel of one cell of the
window.) Convolution sums over the taps, against the kernel. The kernel gradient swaps the
tables, and sums over the pixels, against dy.

Images are [batch, depth, height, width, channels]. Kernels are [depth, height, width,
channels, groups, filters], with the channels and filters of one group.
"""

cimport numpy as cnp
from cython cimport floating

from owl._core.memory cimport scratch
from owl._core.parallel cimport pieces, run_tasks, threads_for
from owl._core.simd cimport (
    PANEL_BYTES, PANEL_DEPTH, Product, Routines, product_nanoseconds, routines_for
)
from owl._core.slab cimport MOST_PIXELS, Box, Slab, box_at, fill_slab, grid_offsets, plan_slab
from owl._core.window cimport read_axes

import numpy as np

from owl._core.memory import empty
from owl._core.reduce import reduce_middle

cdef enum:
    FEWEST_PIXELS = 96  # in a box that is cut only to occupy more threads
    # The kernel gradient is summed in parts, whose number depends on the shapes alone.
    PIXELS_PER_PART = 768  # at least, or adding the parts up would cost too much
    PART_TASKS = 32
    LEAST_PART_BYTES = 1 << 20
    MOST_PART_BYTES = 32 << 20

cdef struct Job:
    const Routines* routines
    Slab slab
    Py_ssize_t groups, filters, panels, taps, pixels
    Py_ssize_t* slab_taps  # each tap's offset in a slab
    Py_ssize_t* kernel_taps  # ... and in the kernel
    char* kernel
    Py_ssize_t group_step, filter_step  # the kernel's strides
    char* y  # the output, or its adjoint
    Py_ssize_t y_strides[5]
    char* scratch  # for each thread, a panel and a slab
    Py_ssize_t scratch_pitch

    char* packed  # convolution: the kernel's panels
    Py_ssize_t panels_per_task
    Py_ssize_t parts, part_step  # kernel gradient

# The box that a task is working on.
cdef struct Piece:
    Box box
    char* panel
    char* slab
    Py_ssize_t slab_pixels[MOST_PIXELS]
    Py_ssize_t y_pixels[MOST_PIXELS]


cdef void load_piece(
    Piece* piece, const Job* job, Py_ssize_t box, Py_ssize_t group, int thread
) noexcept nogil:
    cdef Py_ssize_t origin = group * job.filters * job.y_strides[4]
    cdef int i
    piece.box = box_at(&job.slab, box)
    piece.panel = job.scratch + thread * job.scratch_pitch
    piece.slab = piece.panel + PANEL_BYTES
    for i in range(4):
        origin += piece.box.start[i] * job.y_strides[i]
    fill_slab(&job.slab, &piece.box, group, piece.slab)
    grid_offsets(piece.slab_pixels, 0, piece.box.count, job.slab.pixel_steps)
    grid_offsets(piece.y_pixels, origin, piece.box.count, job.y_strides)


cdef inline Py_ssize_t panel_columns(const Job* job, Py_ssize_t panel) noexcept nogil:
    return min(job.routines.panel_columns, job.filters - panel * job.routines.panel_columns)


cdef inline Py_ssize_t padded_bytes(const Job* job, Py_ssize_t columns) noexcept nogil:
    return pieces(columns, job.routines.lanes) * job.routines.lanes * job.routines.itemsize


cdef inline char* packed_rows(
    const Job* job, Py_ssize_t group, Py_ssize_t panel, Py_ssize_t first_tap
) noexcept nogil:
    cdef Py_ssize_t earlier = (
        group * padded_bytes(job, job.filters)
        + panel * padded_bytes(job, job.routines.panel_columns)
    )
    return (
        job.packed + earlier * job.taps + first_tap * padded_bytes(job, panel_columns(job, panel))
    )


cdef void pack_kernel(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef Py_ssize_t blocks = pieces(job.taps, PANEL_DEPTH), first_tap = task % blocks * PANEL_DEPTH
    cdef Py_ssize_t panel = task // blocks % job.panels, group = task // blocks // job.panels
    job.routines.pack(
        packed_rows(job, group, panel, first_tap),
        job.kernel + group * job.group_step + panel * job.routines.panel_columns * job.filter_step,
        job.kernel_taps + first_tap,
        min(PANEL_DEPTH, job.taps - first_tap),
        panel_columns(job, panel),
        job.filter_step,
    )


cdef void convolve_box(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef Py_ssize_t across = pieces(job.panels, job.panels_per_task)
    cdef Py_ssize_t first = task % across * job.panels_per_task
    cdef Py_ssize_t group = task // across % job.groups
    cdef Piece piece
    load_piece(&piece, job, task // across // job.groups, group, thread)

    cdef Product product
    product.a, product.a_rows, product.rows = piece.slab, piece.slab_pixels, piece.box.pixels
    product.c_rows = piece.y_pixels
    cdef Py_ssize_t block = pieces(job.taps, pieces(job.taps, PANEL_DEPTH)), panel, tap
    for panel in range(first, min(first + job.panels_per_task, job.panels)):
        product.c = job.y + panel * job.routines.panel_columns * job.routines.itemsize
        product.columns = panel_columns(job, panel)
        tap = 0
        while tap < job.taps:
            product.a_steps, product.depth = job.slab_taps + tap, min(block, job.taps - tap)
            product.panel, product.accumulate = packed_rows(job, group, panel, tap), tap > 0
            job.routines.multiply(&product)
            tap += block


cdef void sum_part(void* data, Py_ssize_t task, int thread) noexcept nogil:
    """Add one part's boxes into one panel of that part's kernel gradient."""
    cdef Job* job = <Job*>data
    cdef Py_ssize_t panel = task % job.panels, group = task // job.panels % job.groups
    cdef Py_ssize_t part = task // job.panels // job.groups
    cdef Py_ssize_t column = panel * job.routines.panel_columns
    cdef Product product
    product.a_rows, product.rows, product.c_rows = job.slab_taps, job.taps, job.kernel_taps
    product.c = (
        job.kernel + part * job.part_step + group * job.group_step + column * job.filter_step
    )
    product.columns, product.accumulate = panel_columns(job, panel), False

    cdef Piece piece
    cdef Py_ssize_t box, pixel, block
    for box in range(part * job.slab.boxes // job.parts, (part + 1) * job.slab.boxes // job.parts):
        load_piece(&piece, job, box, group, thread)
        product.a, product.panel = piece.slab, piece.panel
        pixel, block = 0, pieces(piece.box.pixels, pieces(piece.box.pixels, PANEL_DEPTH))
        while pixel < piece.box.pixels:
            product.a_steps = piece.slab_pixels + pixel
            product.depth = min(block, piece.box.pixels - pixel)
            job.routines.pack(
                piece.panel, job.y + column * job.y_strides[4], piece.y_pixels + pixel,
                product.depth, product.columns, job.y_strides[4],
            )
            job.routines.multiply(&product)
            product.accumulate = True
            pixel += block


cdef int describe(
    Job* job,
    const floating[:, :, :, :, :] x,
    const floating[:, :, :, :, :, :] kernel,
    const floating[:, :, :, :, :] y,
    tuple stride, tuple dilation, tuple before,
) except -1:
    """Check the operands, note them in the job, and return the threads that it is worth."""
    job.groups, job.filters = kernel.shape[4], kernel.shape[5]
    if x.shape[4] != kernel.shape[3] * job.groups or y.shape[4] != job.groups * job.filters:
        raise ValueError("conv: the channels of the images and the kernel must match")
    job.taps = kernel.shape[0] * kernel.shape[1] * kernel.shape[2] * kernel.shape[3]
    job.pixels = y.shape[0] * y.shape[1] * y.shape[2] * y.shape[3]
    if job.taps == 0 or job.pixels == 0 or y.shape[4] == 0:
        raise ValueError("conv: the kernel and the output must not be empty")
    size = (kernel.shape[0], kernel.shape[1], kernel.shape[2])
    read_axes(job.slab.axes, x.shape, y.shape, size, stride, dilation, before)

    job.routines = routines_for(sizeof(floating))
    job.panels = pieces(job.filters, job.routines.panel_columns)
    job.kernel = <char*>&kernel[0, 0, 0, 0, 0, 0]
    job.group_step, job.filter_step = kernel.strides[4], kernel.strides[5]
    job.y, job.slab.image = <char*>&y[0, 0, 0, 0, 0], <const char*>&x[0, 0, 0, 0, 0]
    job.slab.channels, job.slab.itemsize = kernel.shape[3], sizeof(floating)
    cdef int i
    for i in range(5):
        job.y_strides[i], job.slab.strides[i] = y.strides[i], x.strides[i]
    return threads_for(
        job.groups * product_nanoseconds(job.routines, job.pixels, job.taps + 4, job.filters)
    )


cdef tuple prepare(Job* job, const Py_ssize_t* shape, const Py_ssize_t* strides, int threads):
    """Give a job with a planned slab its tables and scratch space. The result owns them."""
    cdef cnp.ndarray tables = empty((2, job.taps), np.dtype(np.intp))
    cdef cnp.ndarray space = scratch(threads, PANEL_BYTES + job.slab.size)
    job.slab_taps = <Py_ssize_t*>tables.data
    job.kernel_taps = job.slab_taps + job.taps
    grid_offsets(job.slab_taps, 0, shape, job.slab.tap_steps)
    grid_offsets(job.kernel_taps, 0, shape, strides)
    job.scratch, job.scratch_pitch = space.data, space.shape[1]
    return tables, space


def convolve(
    const floating[:, :, :, :, :] x,
    const floating[:, :, :, :, :, :] kernel,
    floating[:, :, :, :, :] out,
    tuple stride, tuple dilation, tuple before,
):
    """Slide the kernel over x, which is zero outside its bounds. `before` may be negative."""
    cdef Job job
    cdef int threads = describe(&job, x, kernel, out, stride, dilation, before)
    if out.shape[4] > 1 and out.strides[4] != sizeof(floating):
        raise ValueError("convolve: the channels of out must be contiguous")

    # How the work is cut changes no sum, so it may depend on the threads.
    cdef Py_ssize_t wanted = pieces(1 if threads == 1 else 4 * threads, job.groups)
    plan_slab(&job.slab, max(FEWEST_PIXELS, pieces(job.pixels, pieces(wanted, job.panels))))
    job.panels_per_task = pieces(job.panels, pieces(wanted, job.slab.boxes))
    _owner = prepare(&job, kernel.shape, kernel.strides, threads)
    cdef cnp.ndarray packed = empty(
        (job.groups, job.taps, padded_bytes(&job, job.filters)), np.dtype(np.uint8)
    )
    job.packed = packed.data
    cdef int packers = threads_for(0.2 * packed.nbytes)
    with nogil:
        run_tasks(
            pack_kernel, &job, job.groups * job.panels * pieces(job.taps, PANEL_DEPTH), packers
        )
        run_tasks(
            convolve_box, &job,
            job.slab.boxes * job.groups * pieces(job.panels, job.panels_per_task), threads,
        )


def kernel_gradient(
    const floating[:, :, :, :, :] x,
    const floating[:, :, :, :, :] dy,
    floating[:, :, :, :, :, ::1] out,
    tuple stride, tuple dilation, tuple before,
):
    """The adjoint of `convolve`'s kernel, given that of its output."""
    cdef Job job
    cdef int threads = describe[floating](&job, x, out, dy, stride, dilation, before)
    plan_slab(&job.slab, MOST_PIXELS)
    _owner = prepare(&job, out.shape, out.strides, threads)

    cdef Py_ssize_t size = job.taps * job.groups * job.filters
    job.part_step = size * sizeof(floating)
    job.parts = max(PART_TASKS // (job.groups * job.panels), LEAST_PART_BYTES // job.part_step)
    job.parts = max(1, min(
        job.parts, job.slab.boxes, job.pixels // PIXELS_PER_PART, MOST_PART_BYTES // job.part_step
    ))
    total = np.asarray(out).reshape(1, size)
    cdef cnp.ndarray parts = total if job.parts == 1 else empty((1, job.parts, size), total.dtype)
    job.kernel = parts.data
    with nogil:
        run_tasks(sum_part, &job, job.parts * job.groups * job.panels, threads)
    if job.parts > 1:
        reduce_middle(parts, total, "sum")
