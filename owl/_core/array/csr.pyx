"""Products with a matrix in compressed sparse rows, or with one along each axis of an image.

A pattern is data, so every index is checked as it is used. Beside the load, that costs nothing.
"""

cimport numpy as cnp
from cython cimport floating
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from owl._core.runtime.job cimport DONE, FAILED, Job, Status, in_lines
from owl._core.runtime.parallel cimport pieces, run_tasks, tasks_for

cnp.import_array()

ctypedef fused index:
    int32_t
    int64_t

cdef enum Kind:
    PRODUCT
    TRANSPOSED
    SAMPLED

cdef struct Work:
    Kind kind
    bint is_double, has_long_indices, failed
    size_t rows, columns, count, width, rows_per_task
    char** arrays


cdef class Compressed(Job):
    """Its arrays are a matrix's entries, indices and row pointers, and then two dense matrices.

    `by_row` has a row for each of its rows, and `by_column` one for each of its columns.
    """

    cdef Work work

    def __init__(
        self, cnp.ndarray entries not None, cnp.ndarray indices not None,
        cnp.ndarray indptr not None, cnp.ndarray by_row not None, cnp.ndarray by_column not None,
    ):
        self.arrays = (entries, indices, indptr, by_row, by_column)
        if (
            [x.ndim for x in self.arrays] != [1, 1, 1, 2, 2]
            or not all([x.flags.c_contiguous and x.dtype.isnative for x in self.arrays])
            or not entries.dtype == by_row.dtype == by_column.dtype
            or entries.dtype.char not in "fd"
            or indices.dtype != indptr.dtype or indices.dtype.kind != "i" or indices.itemsize < 4
            or entries.shape[0] != indices.shape[0] or indptr.shape[0] != by_row.shape[0] + 1
            or by_row.shape[1] != by_column.shape[1]
        ):
            raise ValueError("the arrays don't fit a sparse matrix and its two sides")
        self.work.is_double = entries.itemsize == 8
        self.work.has_long_indices = indices.itemsize == 8
        self.work.rows, self.work.columns = by_row.shape[0], by_column.shape[0]
        self.work.count, self.work.width = entries.shape[0], by_row.shape[1]
        self.nanoseconds = (self.work.count + self.work.rows) * (0.5 + 0.3 * self.work.width)

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Work work = self.work
        cdef Py_ssize_t tasks = tasks_for(threads)
        if work.kind == TRANSPOSED:  # any row may add to any part of the result
            tasks = threads = 1
        work.arrays, work.rows_per_task = data, pieces(work.rows, tasks)
        run_tasks(run_some, &work, tasks, threads)
        return FAILED if work.failed else DONE

    cdef object error(self, char** data):
        return IndexError("a sparse matrix's indices or row pointers are out of range")


cdef class Product(Compressed):
    """Set ``by_row = A @ by_column``."""

    def __cinit__(self):
        self.work.kind = PRODUCT


cdef class TransposedProduct(Compressed):
    """Set ``by_column = A.T @ by_row``."""

    def __cinit__(self):
        self.work.kind = TRANSPOSED


cdef class Sampled(Compressed):
    """Set the entries to those that ``by_row @ by_column.T`` has in their places."""

    def __cinit__(self):
        self.work.kind = SAMPLED


cdef void run_some(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Work* work = <Work*>data
    cdef char* entries = work.arrays[0]
    cdef char* indices = work.arrays[1]
    cdef bint done
    if work.is_double and work.has_long_indices:
        done = run_rows(work, task, <double*>entries, <int64_t*>indices)
    elif work.is_double:
        done = run_rows(work, task, <double*>entries, <int32_t*>indices)
    elif work.has_long_indices:
        done = run_rows(work, task, <float*>entries, <int64_t*>indices)
    else:
        done = run_rows(work, task, <float*>entries, <int32_t*>indices)
    if not done:
        work.failed = True


cdef bint run_rows(Work* work, size_t task, floating* entries, index* indices) noexcept nogil:
    cdef index* indptr = <index*>work.arrays[2]
    if indptr[0] != 0 or <size_t>indptr[work.rows] != work.count:
        return False
    if work.kind == TRANSPOSED:
        memset(work.arrays[4], 0, work.columns * work.width * sizeof(floating))
    # With constants for the kind and the width, the compiler makes a tight loop of each call.
    if work.width != 1:
        return each_row(work, task, entries, indices, work.kind, work.width)
    if work.kind == PRODUCT:
        return each_row(work, task, entries, indices, PRODUCT, 1)
    if work.kind == TRANSPOSED:
        return each_row(work, task, entries, indices, TRANSPOSED, 1)
    return each_row(work, task, entries, indices, SAMPLED, 1)


cdef inline bint each_row(
    Work* work, size_t task, floating* entries, index* indices, Kind kind, size_t width
) noexcept nogil:
    cdef index* indptr = <index*>work.arrays[2]
    cdef floating* by_row = <floating*>work.arrays[3]
    cdef floating* by_column = <floating*>work.arrays[4]
    cdef size_t first = task * work.rows_per_task, count = work.count, columns = work.columns
    cdef size_t i, k, start, end, column
    cdef floating* near
    cdef floating* far
    cdef floating total
    for i in range(first, min(first + work.rows_per_task, work.rows)):
        start, end, near, total = indptr[i], indptr[i + 1], by_row + i * width, 0
        if not start <= end <= count:
            return False
        if kind == PRODUCT and width != 1:
            memset(near, 0, width * sizeof(floating))
        for k in range(start, end):
            column = indices[k]
            if column >= columns:
                return False
            far = by_column + column * width
            if kind == SAMPLED:
                entries[k] = dot(near, far, width)
            elif kind == TRANSPOSED:
                add_multiple(far, entries[k], near, width)
            elif width == 1:
                total += entries[k] * far[0]
            else:
                add_multiple(near, entries[k], far, width)
        if kind == PRODUCT and width == 1:
            near[0] = total
    return True


cdef inline floating dot(floating* a, floating* b, size_t width) noexcept nogil:
    cdef floating total = 0
    cdef size_t j
    for j in range(width):
        total += a[j] * b[j]
    return total


cdef inline void add_multiple(floating* to, floating by, floating* x, size_t width) noexcept nogil:
    cdef size_t j
    for j in range(width):
        to[j] += by * x[j]


# Resampling: a small sparse matrix along each of an image's two axes.

cdef enum:
    KEPT_ROWS = 4  # a power of two, and enough for a cubic

cdef struct Term:
    Py_ssize_t source
    char weight[8]  # a float or a double

cdef struct Axis:
    Py_ssize_t old, new, taps
    Py_ssize_t* starts  # of each new cell's terms
    Term* terms

cdef struct Resampling:
    Axis down, across
    Py_ssize_t rows, channels, itemsize, rows_per_task, scratch_pitch
    const char* x
    char* y
    char* scratch


cdef class Resample(Job):
    """Its arrays are x, y, and the cells and weights of the taps for each of their middle axes.

    The taps say what each cell of y reads from x or, if `transposed`, what each of x adds to y.
    """

    cdef Resampling work
    cdef bint transposed

    def __init__(self, cnp.ndarray x not None, cnp.ndarray y not None, taps, bint transposed):
        cdef cnp.ndarray cells, weights
        cdef Axis* axis
        self.arrays, self.transposed = (x, y, *taps), transposed
        if (
            [(<cnp.ndarray?>a).ndim for a in self.arrays] != [4, 4, 2, 2, 2, 2]
            or not all([a.flags.c_contiguous and a.dtype.isnative for a in self.arrays])
            or x.dtype != y.dtype or x.dtype.char not in "fd"
            or x.shape[0] != y.shape[0] or x.shape[3] != y.shape[3]
        ):
            raise ValueError("x and y must be images of floats, with taps for two axes")
        for i in range(1, 3):
            cells, weights = self.arrays[2 * i], self.arrays[2 * i + 1]
            if (
                cells.dtype != "int64" or weights.dtype != x.dtype
                or not cnp.PyArray_SAMESHAPE(cells, weights)
                or cells.shape[1] != (x.shape[i] if transposed else y.shape[i])
            ):
                raise ValueError("the taps don't fit the images")
            axis = &self.work.down if i == 1 else &self.work.across
            axis.old, axis.new, axis.taps = x.shape[i], y.shape[i], cells.shape[0]
            self.shared_bytes += in_lines(8 * (axis.new + 2) + sizeof(Term) * cells.size)
        self.work.rows, self.work.channels = y.shape[0] * y.shape[1], y.shape[3]
        self.work.itemsize = x.itemsize
        cdef Py_ssize_t kept = KEPT_ROWS * y.shape[2] * (y.shape[1] > x.shape[1])
        self.bytes_per_thread = in_lines(max(x.shape[2], kept) * x.shape[3] * x.itemsize)
        self.nanoseconds = (x.size + y.size) * (0.05 * x.itemsize + 1.0 / max(x.shape[3], 1))

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Resampling work = self.work
        cdef Py_ssize_t tasks = tasks_for(threads)
        cdef char* free = list_terms(&work.down, scratch, data + 2, work.itemsize, self.transposed)
        if not free or not list_terms(&work.across, free, data + 4, work.itemsize, self.transposed):
            return FAILED
        work.x, work.y, work.rows_per_task = data[0], data[1], pieces(work.rows, tasks)
        work.scratch, work.scratch_pitch = scratch + self.shared_bytes, self.bytes_per_thread
        run_tasks(resample_some, &work, tasks, threads)
        return DONE

    cdef object error(self, char** data):
        return IndexError("a tap's cell is out of range")


cdef char* list_terms(
    Axis* axis, char* space, char** taps, Py_ssize_t itemsize, bint transposed
) noexcept nogil:
    """List the taps that have weight by their new cells. Return the space that is left, or null."""
    cdef Py_ssize_t count = axis.taps * (axis.old if transposed else axis.new), i
    cdef size_t limit = axis.new if transposed else axis.old
    cdef const int64_t* cells = <const int64_t*>taps[0]
    for i in range(count):
        if <size_t>cells[i] >= limit:
            return NULL
    axis.starts, axis.terms = <Py_ssize_t*>space, <Term*>(space + 8 * (axis.new + 2))
    if transposed and itemsize == 4:
        sort_terms(axis[0], cells, <float*>taps[1])
    elif transposed:
        sort_terms(axis[0], cells, <double*>taps[1])
    elif itemsize == 4:
        copy_terms(axis[0], cells, <float*>taps[1])
    else:
        copy_terms(axis[0], cells, <double*>taps[1])
    return <char*>(axis.terms + count)


cdef void copy_terms(Axis axis, const int64_t* cells, floating* weights) noexcept nogil:
    cdef Py_ssize_t count = 0, i, tap, at
    for i in range(axis.new):
        axis.starts[i] = count
        for tap in range(axis.taps):
            at = tap * axis.new + i
            set_term(axis.terms + count, cells[at], weights[at])
            count += weights[at] != 0
    axis.starts[axis.new] = count


cdef void sort_terms(Axis axis, const int64_t* cells, floating* weights) noexcept nogil:
    """A counting sort. While terms are placed, a cell's next place is the start after its own."""
    cdef Py_ssize_t i, tap, at
    memset(axis.starts, 0, 8 * (axis.new + 2))
    for at in range(axis.taps * axis.old):
        axis.starts[cells[at] + 2] += weights[at] != 0
    for i in range(axis.new):
        axis.starts[i + 2] += axis.starts[i + 1]
    for i in range(axis.old):
        for tap in range(axis.taps):
            at = tap * axis.old + i
            if weights[at] != 0:
                set_term(axis.terms + axis.starts[cells[at] + 1], i, weights[at])
                axis.starts[cells[at] + 1] += 1


cdef inline void set_term(Term* term, Py_ssize_t source, floating weight) noexcept nogil:
    term.source = source
    memcpy(term.weight, &weight, sizeof(floating))


cdef void resample_some(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Resampling* work = <Resampling*>data
    cdef char* scratch = work.scratch + thread * work.scratch_pitch
    if work.itemsize == 4:
        resample_rows(work[0], task * work.rows_per_task, <float*>scratch)
    else:
        resample_rows(work[0], task * work.rows_per_task, <double*>scratch)


cdef void resample_rows(Resampling work, Py_ssize_t first, floating* scratch) noexcept nogil:
    """Blending within a row costs more than blending rows, so it is done to the fewer rows."""
    cdef Py_ssize_t old_width = work.across.old * work.channels
    cdef Py_ssize_t width = work.across.new * work.channels, row, count, top, k, slot
    cdef Py_ssize_t kept[KEPT_ROWS]  # which rows of x the scratch space holds, resampled
    cdef floating* x = <floating*>work.x
    cdef floating* y
    cdef Term* terms
    memset(kept, -1, sizeof(kept))
    for row in range(first, min(first + work.rows_per_task, work.rows)):
        top, k = row // work.down.new * work.down.old, row % work.down.new
        terms = work.down.terms + work.down.starts[k]
        count, y = work.down.starts[k + 1] - work.down.starts[k], <floating*>work.y + row * width
        if count == 1 and weight_of(terms, x) == 1:
            blend_pixels(y, x + (top + terms.source) * old_width, work.across, work.channels)
        elif work.down.new > work.down.old and are_close(terms, count):
            for k in range(count):
                slot = terms[k].source % KEPT_ROWS
                if kept[slot] != top + terms[k].source:
                    kept[slot] = top + terms[k].source
                    blend_pixels(
                        scratch + slot * width, x + kept[slot] * old_width,
                        work.across, work.channels,
                    )
            blend(y, scratch, terms, count, width, KEPT_ROWS - 1)
        else:
            blend(scratch, x + top * old_width, terms, count, old_width, -1)
            blend_pixels(y, scratch, work.across, work.channels)
            memset(kept, -1, sizeof(kept))


cdef inline bint are_close(const Term* terms, Py_ssize_t count) noexcept nogil:
    """Tell whether some terms' rows can all be kept at once."""
    cdef Py_ssize_t k
    for k in range(count):
        if not 0 <= terms[k].source - terms[0].source < KEPT_ROWS:
            return False
    return True


cdef inline floating weight_of(const Term* term, floating* like) noexcept nogil:
    cdef floating weight
    memcpy(&weight, term.weight, sizeof(floating))
    return weight


cdef void blend_pixels(floating* y, floating* x, Axis axis, Py_ssize_t channels) noexcept nogil:
    cdef Py_ssize_t i, start
    if channels == 1:
        blend_thin_pixels(y, x, axis, 1)
    elif channels == 2:
        blend_thin_pixels(y, x, axis, 2)
    elif channels == 3:
        blend_thin_pixels(y, x, axis, 3)
    elif channels == 4:
        blend_thin_pixels(y, x, axis, 4)
    elif channels == 8:
        blend_thin_pixels(y, x, axis, 8)
    else:
        for i in range(axis.new):
            start = axis.starts[i]
            blend(y + i * channels, x, axis.terms + start, axis.starts[i + 1] - start, channels, -1)


cdef inline void blend_thin_pixels(
    floating* y, floating* x, Axis axis, Py_ssize_t channels
) noexcept nogil:
    cdef Py_ssize_t i, start, count
    for i in range(axis.new):
        start, count = axis.starts[i], axis.starts[i + 1] - axis.starts[i]
        if count == 2:
            blend_part(y + i * channels, x, axis.terms + start, 2, channels, -1, channels)
        else:
            blend_part(y + i * channels, x, axis.terms + start, count, channels, -1, channels)


cdef inline void blend(
    floating* y, floating* x, const Term* terms, Py_ssize_t count, Py_ssize_t width, Py_ssize_t mask
) noexcept nogil:
    """Set y to a weighted sum of rows of x. The mask turns a term's source into its row."""
    cdef Py_ssize_t j = 0
    cdef Term pair[2]  # a copy, which no store can change
    if count == 2:
        pair[0], pair[1] = terms[0], terms[1]
        while j + 16 <= width:
            blend_part(y + j, x + j, pair, 2, width, mask, 16)
            j += 16
    while j + 16 <= width:
        blend_part(y + j, x + j, terms, count, width, mask, 16)
        j += 16
    while j + 4 <= width:
        blend_part(y + j, x + j, terms, count, width, mask, 4)
        j += 4
    while j < width:
        blend_part(y + j, x + j, terms, count, width, mask, 1)
        j += 1


cdef inline void blend_part(
    floating* y, floating* x, const Term* terms, Py_ssize_t count, Py_ssize_t width,
    Py_ssize_t mask, Py_ssize_t length,
) noexcept nogil:
    """Do so for a few columns. With a constant `length`, their sums stay in vector registers."""
    cdef floating totals[16]
    cdef floating weight
    cdef floating* row
    cdef Py_ssize_t j, k
    if not count:
        memset(y, 0, length * sizeof(floating))
        return
    row, weight = x + (terms.source & mask) * width, weight_of(terms, x)
    for j in range(length):
        totals[j] = weight * row[j]
    for k in range(1, count):
        row, weight = x + (terms[k].source & mask) * width, weight_of(terms + k, x)
        for j in range(length):
            totals[j] += weight * row[j]
    for j in range(length):
        y[j] = totals[j]
