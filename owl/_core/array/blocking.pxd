# The tasks of a matrix product: the loops that pack its factors and pass them to the register tile.

from libc.stdlib cimport llabs

from owl._core.array.stack cimport Stack, entry, multiples
from owl._core.runtime.job cimport in_lines
from owl._core.runtime.parallel cimport in_even_blocks, pieces
from owl._core.runtime.simd cimport (
    CACHE_LINE, CACHED_BYTES, PANEL_BYTES, PANEL_DEPTH, STREAMS, Product, Routines, Stream,
    finish_with, is_read_in_place, panel_pitch,
)

cdef enum:
    # A panel is packed for this many rows of a, which stay in L2 while the panels pass.
    MOST_ROWS = 264
    CROWDED_PITCH = 2048  # rows this far apart evict each other before a tile can read them
    THIN = 4  # the most vectors in a row of a thin result
    PACKED_BYTES = 4 * (PANEL_BYTES + CACHE_LINE)  # of panels that are packed together, for L2
    THREAD_BYTES = PACKED_BYTES + MOST_ROWS * (PANEL_DEPTH * 8 + CACHE_LINE)

cdef struct Plan:
    const Routines* routines
    Stack a, b, c
    Py_ssize_t count, rows, depth, columns
    Py_ssize_t block  # of the depth
    bint in_parts  # whether each matrix of the stack is one block of a single product's sum
    Py_ssize_t count_per_task, rows_per_task, columns_per_task
    const char* bias
    bint relu
    char* packed  # unless null, all of b's panels, block by block
    char* scratch


cdef inline bint copies_a(const Plan* plan) noexcept nogil:
    """Each column of a large transposed `a` would cost a tile a cache line, and perhaps a page."""
    return plan.a.row == plan.routines.itemsize and llabs(plan.a.column) > CACHE_LINE


cdef inline Py_ssize_t panel_step(const Plan* plan) noexcept nogil:
    """The spare line keeps the panels' rows apart in the cache's sets."""
    return plan.block * plan.routines.panel_columns * plan.routines.itemsize + CACHE_LINE


cdef inline char* packed_panel(const Plan* plan, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef Py_ssize_t width = plan.routines.panel_columns
    cdef Py_ssize_t index = row // plan.block * pieces(plan.columns, width) + column // width
    return plan.packed + index * panel_step(plan)


cdef inline void pack_block(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Plan* plan = <Plan*>data
    cdef Py_ssize_t start = task * plan.block, width = plan.routines.panel_columns, column = 0
    cdef Py_ssize_t b_rows[PANEL_DEPTH]
    multiples(b_rows, plan.block, plan.b.row)
    while column < plan.columns:
        plan.routines.pack(
            packed_panel(plan, start, column), entry(&plan.b, 0, start, column), b_rows,
            min(plan.block, plan.depth - start), min(width, plan.columns - column), plan.b.column,
        )
        column += width


cdef inline Stream next_lines(
    const char* first, Py_ssize_t lines, Py_ssize_t pitch, Py_ssize_t length, Py_ssize_t rows
) noexcept nogil:
    """The lines of a factor after these, if they have no gaps, to be fetched during some rows."""
    cdef Py_ssize_t size = lines * length if pitch == length else 0
    return Stream(first + size, first + 2 * size, 1 + size // rows)


cdef inline void foresee(const Plan* plan, Product* product, const char* b) noexcept nogil:
    """A thin product does little with each element, so it must fetch its next ones early."""
    cdef Py_ssize_t size = plan.routines.itemsize, rows = product.rows, depth = product.depth
    if plan.a.column == size:
        product.streams[0] = next_lines(product.a, rows, plan.a.row, depth * size, rows)
    else:
        product.streams[0] = next_lines(product.a, depth, plan.a.column, rows * size, rows)
    depth *= plan.depth > plan.block
    product.streams[1] = next_lines(b, depth, plan.b.row, plan.columns * size, rows)


cdef inline void multiply_block(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef const Routines* routines = plan.routines
    cdef Py_ssize_t across = pieces(plan.columns, plan.columns_per_task)
    cdef Py_ssize_t down = pieces(plan.rows, plan.rows_per_task)
    cdef Py_ssize_t left = task % across * plan.columns_per_task
    cdef Py_ssize_t top = task // across % down * plan.rows_per_task
    cdef Py_ssize_t first = task // across // down * plan.count_per_task
    cdef Py_ssize_t right = min(left + plan.columns_per_task, plan.columns)

    cdef Py_ssize_t a_rows[MOST_ROWS]
    cdef Py_ssize_t c_rows[MOST_ROWS]
    cdef Py_ssize_t a_steps[PANEL_DEPTH]
    cdef Py_ssize_t b_rows[PANEL_DEPTH]
    cdef Stream streams[STREAMS]
    cdef char* panel = plan.scratch + thread * THREAD_BYTES
    cdef char* copy = panel + PACKED_BYTES
    cdef Product product
    product.a_rows, product.a_steps, product.c_rows = a_rows, a_steps, c_rows
    product.rows = min(plan.rows_per_task, plan.rows - top)
    cdef bint is_thin = plan.columns <= THIN * routines.lanes and (
        (plan.rows + plan.columns) * plan.depth * routines.itemsize > CACHED_BYTES
    )
    product.streams = streams if is_thin else NULL

    cdef bint copy_a = copies_a(plan)
    cdef Py_ssize_t copy_pitch = in_lines(plan.block * routines.itemsize) | CACHE_LINE
    multiples(a_rows, product.rows, copy_pitch if copy_a else plan.a.row)
    multiples(a_steps, plan.block, routines.itemsize if copy_a else plan.a.column)
    multiples(b_rows, plan.block, plan.b.row)
    multiples(c_rows, product.rows, plan.c.row)

    cdef Py_ssize_t matrix, start, end, column
    for matrix in range(first, min(first + plan.count_per_task, plan.count)):
        start = matrix * plan.block if plan.in_parts else 0
        end = min(start + plan.block, plan.depth) if plan.in_parts else plan.depth
        product.accumulate = False
        while start < end:
            product.depth = min(plan.block, end - start)
            product.a = entry(&plan.a, matrix, top, start)
            if is_thin:
                foresee(plan, &product, entry(&plan.b, matrix, start, left))
            if copy_a:
                routines.transpose(
                    copy, copy_pitch, product.a, plan.a.column, product.depth, product.rows
                )
                product.a = copy
            column = left
            while column < right:
                product.c = entry(&plan.c, matrix, top, column)
                finish_with(
                    &product, start + plan.block >= end,
                    plan.bias, column * routines.itemsize, plan.relu,
                )
                if plan.packed:
                    product.panel = packed_panel(plan, start, column)
                    multiply_packed(plan, &product, right - column)
                else:
                    product.panel = entry(&plan.b, matrix, start, column)
                    multiply_some(plan, &product, right - column, b_rows, panel)
                column += product.columns
            start, product.accumulate = start + plan.block, True


cdef inline void multiply_packed(
    const Plan* plan, Product* product, Py_ssize_t columns
) noexcept nogil:
    """Multiply by one or more panels of a constant, and leave their width in the product."""
    cdef Py_ssize_t width = plan.routines.panel_columns
    product.columns, product.next_panel = min(width, columns), panel_step(plan)
    product.panel_pitch = panel_pitch(plan.routines, product.columns)
    if columns < 2 * width:
        plan.routines.multiply(product)
        return
    product.columns = width * in_even_blocks(columns // width, PACKED_BYTES // product.next_panel)
    plan.routines.multiply_panels(product)


cdef inline void multiply_some(
    const Plan* plan, Product* product, Py_ssize_t columns, const Py_ssize_t* b_rows, char* room
) noexcept nogil:
    """Multiply by one panel of b or by a packed block, and leave its width in the product."""
    cdef const Routines* routines = plan.routines
    cdef const char* b = product.panel
    cdef Py_ssize_t width = routines.panel_columns
    cdef Py_ssize_t vectors = pieces(columns, routines.lanes)
    product.columns = columns if vectors == 3 else min(width, columns)  # every CPU has a tile of 3
    cdef bint is_packed = (
        plan.columns == width and plan.b.column == routines.itemsize
        and plan.b.row == panel_pitch(routines, width)
    )
    cdef bint is_crowded = (
        plan.b.row % CROWDED_PITCH == 0 and plan.depth * plan.b.row > 4 * CACHED_BYTES
    )
    if is_packed or (is_read_in_place(routines, product, plan.b.column) and not is_crowded):
        product.panel_pitch, product.next_panel = plan.b.row, product.columns * routines.itemsize
        routines.multiply(product)
        return
    product.panel, product.panel_pitch = room, panel_pitch(routines, product.columns)
    cdef Py_ssize_t panels = columns // width
    if width == 2 * routines.lanes and vectors % 2:
        panels = (vectors - 3) // 2
    if panels < 2:
        product.next_panel = 0
        routines.pack(room, b, b_rows, product.depth, product.columns, plan.b.column)
        routines.multiply(product)
        return
    product.next_panel = panel_step(plan)
    product.columns = width * in_even_blocks(panels, PACKED_BYTES // product.next_panel)
    routines.pack_panels(product, b, b_rows, plan.b.column)
    routines.multiply_panels(product)
