"""A loop over scalar code, a block of steps at a time, with each step in a lane of its own.

A value is a *line* of 8-byte cells, one for each lane. An *address* names a line, as ``2 * line``,
or as ``2 * line + 1`` for the same line one lane back: that is how a step reads the one before.
Only the recurrence runs lane by lane. What comes before and after it runs on whole lines.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.math cimport fabs
from libc.string cimport memset, strlen

from owl._core.runtime.job cimport Job, note_time
from owl._core.runtime.parallel cimport pieces, run_tasks, threads_within
from owl._core.runtime.simd cimport Operation, itemsize_of, operation_named

import numpy as np

cnp.import_array()

cdef enum:
    MOST_LANES = 128
    MARGIN = 64  # bytes before a line's first lane, the last of which are the lane before it
    ROUND_NANOSECONDS = 5_000_000  # between checks for signals

# All but the last are done on the spot. "checked" ones tell of a result that is not finite.
cdef enum Kind:
    ADD, SUB, MUL, DIV, NEG, ABS, MULTIPLY_ADD, MULTIPLY_SUB, CHECKED_MUL, CHECKED_MULTIPLY_ADD,
    LESS, WHERE, COPY, CALL

# With their numbers of operands.
cdef dict ON_THE_SPOT = {
    "add": (ADD, 2), "sub": (SUB, 2), "mul": (MUL, 2), "div": (DIV, 2), "neg": (NEG, 1),
    "abs": (ABS, 1), "multiply_add": (MULTIPLY_ADD, 3), "multiply_sub": (MULTIPLY_SUB, 3),
    "slope_product": (CHECKED_MUL, 2), "slope_product_add": (CHECKED_MULTIPLY_ADD, 3),
    "less": (LESS, 2), "where": (WHERE, 3), "move": (COPY, 1),
}

cdef struct Cells:
    int32_t out, a, b, c  # offsets from the start of a lane

# Independent instructions of one kind, which so need only one dispatch.
cdef struct Bundle:
    Kind kind
    int32_t count, arity
    uint8_t sizes[4]  # of the result and the operands
    bint is_narrow  # if any is below 8
    const Operation* operation

cdef struct Code:
    const Bundle* bundles
    const Cells* cells
    Py_ssize_t count

# Between a line and one element of each row of an array.
cdef struct Transfer:
    Py_ssize_t line, array, offset, pitch, itemsize

cdef struct Transfers:
    const Transfer* items
    Py_ssize_t count

cdef struct Plan:
    Code once, before, recurrence, after
    Transfers starts, sums, loads, stores, ends, totals, carried, required
    Py_ssize_t lanes, thread_bytes, first, end, task
    char** data
    char* scratch
    bint singular
    Py_ssize_t failed  # the position of a requirement that doesn't hold, or -1


cdef inline void copy_cells(
    char* to, Py_ssize_t to_pitch, const char* source, Py_ssize_t pitch, Py_ssize_t count, int size
) noexcept nogil:
    cdef Py_ssize_t i
    if size == 8:
        for i in range(count):
            (<uint64_t*>(to + i * to_pitch))[0] = (<const uint64_t*>(source + i * pitch))[0]
    elif size == 4:
        for i in range(count):
            (<uint32_t*>(to + i * to_pitch))[0] = (<const uint32_t*>(source + i * pitch))[0]
    else:
        for i in range(count):
            to[i * to_pitch] = source[i * pitch]


cdef bint run_on_lines(const Code* code, char* lane, Py_ssize_t count) noexcept nogil:
    cdef uint64_t packed[4][MOST_LANES]
    cdef char* places[4]
    cdef const Cells* cells = code.cells
    cdef const Bundle* bundle
    cdef Py_ssize_t i, _, k
    cdef bint singular = False
    for i in range(code.count):
        bundle = &code.bundles[i]
        for _ in range(bundle.count):
            for k in range(4):
                places[k] = lane + (&cells.out)[k]
            if bundle.is_narrow:
                for k in range(bundle.arity + 1):
                    if bundle.sizes[k] < 8:
                        if k:
                            copy_cells(
                                <char*>packed[k], bundle.sizes[k], places[k], 8, count,
                                bundle.sizes[k],
                            )
                        places[k] = <char*>packed[k]
            singular |= bundle.operation.loop(count, <const char**>places + 1, places[0])
            if bundle.sizes[0] < 8:
                copy_cells(lane + cells.out, 8, places[0], bundle.sizes[0], count, bundle.sizes[0])
            cells += 1
    return singular


cdef bint call_together(const Bundle* bundle, const Cells* cells, char* lane) noexcept nogil:
    cdef uint64_t packed[4][MOST_LANES]
    cdef const char* operands[3]
    cdef Py_ssize_t i, k
    cdef int size
    for k in range(1, bundle.arity + 1):
        size, operands[k - 1] = bundle.sizes[k], <char*>packed[k]
        for i in range(bundle.count):
            copy_cells(<char*>packed[k] + i * size, 0, lane + (&cells[i].out)[k], 0, 1, size)
    cdef bint singular = bundle.operation.loop(bundle.count, operands, <char*>packed[0])
    size = bundle.sizes[0]
    for i in range(bundle.count):
        copy_cells(lane + cells[i].out, 0, <char*>packed[0] + i * size, 0, 1, size)
    return singular


cdef inline double* at(char* lane, int32_t offset) noexcept nogil:
    return <double*>(lane + offset)


cdef inline bint run_as(Kind kind, const Cells* x, const Cells* end, char* lane) noexcept nogil:
    """Run a bundle. Each caller gives a constant `kind`, so the choice is made when compiling."""
    cdef bint singular = False
    cdef double y = 0
    while True:
        if kind == ADD:
            y = at(lane, x.a)[0] + at(lane, x.b)[0]
        elif kind == SUB:
            y = at(lane, x.a)[0] - at(lane, x.b)[0]
        elif kind == MUL or kind == CHECKED_MUL:
            y = at(lane, x.a)[0] * at(lane, x.b)[0]
        elif kind == DIV:
            y = at(lane, x.a)[0] / at(lane, x.b)[0]
        elif kind == NEG:
            y = -at(lane, x.a)[0]
        elif kind == ABS:
            y = fabs(at(lane, x.a)[0])
        elif kind == MULTIPLY_ADD or kind == CHECKED_MULTIPLY_ADD:
            y = at(lane, x.a)[0] * at(lane, x.b)[0] + at(lane, x.c)[0]
        elif kind == MULTIPLY_SUB:
            y = at(lane, x.c)[0] - at(lane, x.a)[0] * at(lane, x.b)[0]
        if kind == LESS:
            lane[x.out] = at(lane, x.a)[0] < at(lane, x.b)[0]
        elif kind == WHERE:
            copy_cells(lane + x.out, 0, lane + (x.b if lane[x.a] else x.c), 0, 1, 8)
        elif kind == COPY:
            copy_cells(lane + x.out, 0, lane + x.a, 0, 1, 8)
        else:
            at(lane, x.out)[0] = y
        if kind == CHECKED_MUL or kind == CHECKED_MULTIPLY_ADD:
            y -= y
            singular |= y != y
        x += 1
        if x == end:
            return singular


cdef bint run_lane_by_lane(const Code* code, char* lane, Py_ssize_t count) noexcept nogil:
    cdef const Bundle* bundle
    cdef const Bundle* last = code.bundles + code.count
    cdef const Cells* x
    cdef const Cells* end
    cdef bint singular = False
    cdef Py_ssize_t _
    for _ in range(count):
        bundle, end = code.bundles, code.cells
        while bundle != last:
            x, end = end, end + bundle.count
            if bundle.kind == ADD:
                run_as(ADD, x, end, lane)
            elif bundle.kind == SUB:
                run_as(SUB, x, end, lane)
            elif bundle.kind == MUL:
                run_as(MUL, x, end, lane)
            elif bundle.kind == DIV:
                run_as(DIV, x, end, lane)
            elif bundle.kind == NEG:
                run_as(NEG, x, end, lane)
            elif bundle.kind == ABS:
                run_as(ABS, x, end, lane)
            elif bundle.kind == MULTIPLY_ADD:
                run_as(MULTIPLY_ADD, x, end, lane)
            elif bundle.kind == MULTIPLY_SUB:
                run_as(MULTIPLY_SUB, x, end, lane)
            elif bundle.kind == CHECKED_MUL:
                singular |= run_as(CHECKED_MUL, x, end, lane)
            elif bundle.kind == CHECKED_MULTIPLY_ADD:
                singular |= run_as(CHECKED_MULTIPLY_ADD, x, end, lane)
            elif bundle.kind == LESS:
                run_as(LESS, x, end, lane)
            elif bundle.kind == WHERE:
                run_as(WHERE, x, end, lane)
            elif bundle.kind == COPY:
                run_as(COPY, x, end, lane)
            else:
                singular |= call_together(bundle, x, lane)
            bundle += 1
        lane += 8
    return singular


cdef void start_lines(Plan* plan, char* lane) noexcept nogil:
    cdef const Transfer* x
    cdef Py_ssize_t i, lanes = min(plan.lanes, plan.end)
    for i in range(plan.starts.count):
        x = &plan.starts.items[i]
        copy_cells(lane + x.line - 8, 8, plan.data[x.array] + x.offset, 0, lanes + 1, x.itemsize)
    for i in range(plan.sums.count):
        x = &plan.sums.items[i]
        memset(lane + x.line, 0, 8 * lanes)
        copy_cells(lane + x.line, 0, plan.data[x.array] + x.offset, 0, 1, 8)
    plan.singular |= run_on_lines(&plan.once, lane - 8, lanes + 1)


cdef void run_blocks(void* job, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>job
    cdef char* lane = plan.scratch + thread * plan.thread_bytes + MARGIN
    cdef Py_ssize_t start = plan.first + task * plan.task, end = min(start + plan.task, plan.end)
    cdef Py_ssize_t count, i, j
    cdef const Transfer* x
    cdef bint singular = False
    while start < end and plan.failed < 0:
        count = min(plan.lanes, end - start)
        for i in range(plan.loads.count):
            x = &plan.loads.items[i]
            copy_cells(
                lane + x.line, 8, plan.data[x.array] + x.offset + start * x.pitch, x.pitch, count,
                x.itemsize,
            )
        singular |= run_on_lines(&plan.before, lane, count)
        if plan.recurrence.count:
            singular |= run_lane_by_lane(&plan.recurrence, lane, count)
        singular |= run_on_lines(&plan.after, lane, count)
        for i in reversed(range(plan.required.count)):
            for j in range(count):
                if not lane[plan.required.items[i].line + 8 * j]:
                    plan.failed = i
        for i in range(plan.stores.count):
            x = &plan.stores.items[i]
            copy_cells(
                plan.data[x.array] + x.offset + start * x.pitch, x.pitch, lane + x.line, 8, count,
                x.itemsize,
            )
        for i in range(plan.carried.count):
            x = &plan.carried.items[i]
            copy_cells(lane + x.line - 8, 0, lane + x.line + 8 * (count - 1), 0, 1, 8)
        start += count
    if singular:
        plan.singular = True


cdef void end_lines(const Plan* plan, char* lane) noexcept nogil:
    cdef const Transfer* x
    cdef Py_ssize_t i, j
    cdef double total
    for i in range(plan.ends.count):
        x = &plan.ends.items[i]
        copy_cells(plan.data[x.array] + x.offset, 0, lane + x.line - 8, 0, 1, x.itemsize)
    for i in range(plan.totals.count):
        x, total = &plan.totals.items[i], 0
        for j in range(min(plan.lanes, plan.end)):
            total += (<double*>(lane + x.line))[j]
        (<double*>(plan.data[x.array] + x.offset))[0] = total


cdef class Lanes(Job):
    """`length` steps on `lines` lines. Each of `arrays` is a matrix, with one row or `length`.

    The four stages of `code` run once, and then before, in and after the recurrence. Each lists
    bundles ``(name, itemsize, [(out, *operands), ...])`` of addresses. `transfers` holds lists of
    ``(address, array, column)``, under these names:

        starts, ends    fill a line at first; give its latest lane at last
        sums, totals    start a line of partial sums; give their total
        loads, stores   fill a line for each block; write it out

    The last lane of each `carried` line goes on to the next block. `required` lists
    ``(address, exception type, message)`` for the masks that must be true.
    """

    cdef Plan plan
    cdef Py_ssize_t length, lines, pitch
    cdef list tables, required
    cdef bint is_parallel

    def __init__(
        self, Py_ssize_t length, Py_ssize_t lines, tuple arrays, list code, dict transfers,
        list carried, list required,
    ):
        if length < 1 or not 0 < lines < 1 << 20:
            raise ValueError("lanes need steps, and a modest number of lines")
        self.arrays, self.length, self.lines = arrays, length, lines
        self.tables, self.required = [], required
        # Many lines fit in the cache only if they are short. Their pitch is an odd number of its
        # lines, which spreads them over its sets.
        self.plan.lanes = 112 if lines <= 32 else 64 if lines <= 96 else 32
        self.pitch = MARGIN + 8 * self.plan.lanes
        self.bytes_per_thread = self.plan.thread_bytes = lines * self.pitch
        once, before, recurrence, after = code
        self.plan.once, self.plan.before = self.code(once, False), self.code(before, False)
        self.plan.recurrence, self.plan.after = self.code(recurrence, True), self.code(after, False)
        self.plan.starts = self.transfers(transfers["starts"], 1)
        self.plan.ends = self.transfers(transfers["ends"], 1)
        self.plan.sums = self.transfers(transfers["sums"], 1, True)
        self.plan.totals = self.transfers(transfers["totals"], 1, True)
        self.plan.loads = self.transfers(transfers["loads"], length)
        self.plan.stores = self.transfers(transfers["stores"], length)
        self.plan.carried = self.kept([(self.offset(x), 0, 0, 0, 0) for x in carried])
        self.plan.required = self.kept([(self.offset(x[0]), 0, 0, 0, 0) for x in required])
        self.nanoseconds = length * (self.nanoseconds + self.plan.loads.count + 1)
        self.nanoseconds += length * self.plan.stores.count
        self.is_parallel = not carried and not transfers["sums"]

    cdef int offset(self, Py_ssize_t address) except? -1:
        if not 0 <= address < 2 * self.lines:
            raise ValueError(f"there is no such line as {address / 2}")
        return address // 2 * self.pitch - 8 * (address % 2)

    cdef Transfers kept(self, list items) except *:
        cdef cnp.ndarray table = np.array(items, np.intp)
        self.tables.append(table)
        return Transfers(<const Transfer*>table.data, len(items))

    cdef Transfers transfers(self, list given, Py_ssize_t rows, bint is_sum=False) except *:
        cdef cnp.ndarray array
        cdef Py_ssize_t column
        items = []
        for address, position, column in given:
            position = range(len(self.arrays))[position]
            array = self.arrays[position]
            fits = array.ndim == 2 and array.shape[0] >= rows and 0 <= column < array.shape[1]
            if not fits or array.itemsize not in ([8] if is_sum else [1, 4, 8]):
                raise ValueError("a transfer doesn't fit its array")
            line = self.offset(address)
            items.append(
                (line, position, column * array.strides[1], array.strides[0], array.itemsize)
            )
        return self.kept(items)

    cdef Code code(self, list given, bint is_recurrence) except *:
        cdef Py_ssize_t total = sum([len(each[2]) for each in given]), k
        cdef cnp.ndarray bundles = np.zeros(len(given) * sizeof(Bundle), np.uint8)
        cdef cnp.ndarray table = np.zeros(total * sizeof(Cells), np.uint8)
        cdef Bundle* bundle = <Bundle*>bundles.data
        cdef Cells* cells = <Cells*>table.data
        cdef tuple addresses
        self.tables += (bundles, table)
        for name, itemsize, instructions in given:
            bundle.count = len(instructions)
            if is_recurrence and itemsize == 8 and name in ON_THE_SPOT:
                bundle.kind, bundle.arity = ON_THE_SPOT[name]
                self.nanoseconds += 2 + bundle.count
            else:
                bundle.kind, bundle.operation = CALL, operation_named(name, itemsize, 1e6)
                bundle.arity = strlen(bundle.operation.types) - 1
                for k in range(bundle.arity + 1):
                    bundle.sizes[k] = itemsize_of(
                        bundle.operation.types[k - 1 if k else bundle.arity], itemsize
                    )
                    bundle.is_narrow |= bundle.sizes[k] < 8
                self.nanoseconds += 20 * is_recurrence + bundle.count * bundle.operation.cost / 1e3
            if not 0 < bundle.count <= MOST_LANES:
                raise ValueError(f"a bundle holds up to {MOST_LANES} instructions")
            for addresses in instructions:
                if len(addresses) != bundle.arity + 1:
                    raise ValueError(f"{name} can't take {len(addresses) - 1} operands")
                for k in range(bundle.arity + 1):
                    (&cells.out)[k] = self.offset(addresses[k])
                cells += 1
            bundle += 1
        return Code(<const Bundle*>bundles.data, <const Cells*>table.data, len(given))

    cdef int perform(
        self, char** data, char* scratch, int threads, double* unchecked
    ) except -1 nogil:
        cdef Plan plan = self.plan
        cdef double each = self.nanoseconds / self.length
        cdef Py_ssize_t blocks = <Py_ssize_t>(ROUND_NANOSECONDS / each / plan.lanes) + 1
        cdef int thread
        threads = threads_within(self.nanoseconds, threads) if self.is_parallel else 1
        plan.data, plan.scratch, plan.failed, plan.end = data, scratch, -1, self.length
        plan.task = plan.lanes * (blocks if threads == 1 else pieces(blocks, 128))
        for thread in range(threads):
            start_lines(&plan, scratch + thread * plan.thread_bytes + MARGIN)
        while plan.first < self.length:
            plan.end = min(plan.first + blocks * plan.lanes, self.length)
            run_tasks(run_blocks, &plan, pieces(plan.end - plan.first, plan.task), threads)
            if plan.failed >= 0:
                with gil:
                    _, kind, message = self.required[plan.failed]
                    raise kind(message)
            note_time(unchecked, each * (plan.end - plan.first))
            plan.first = plan.end
        end_lines(&plan, scratch + MARGIN)
        return plan.singular
