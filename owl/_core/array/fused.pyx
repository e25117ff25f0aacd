"""Chains of elementwise operations, run block by block so that only their ends touch memory.

Every array of a chain has the same number of elements, and is walked in row-major order. A
*slot* holds one block of one value. Each step is a tuple:

    ("fetch", slot, array)                      read a block of an array
    ("apply", slot, array, name, size, *slots)  compute one; straight into an array, unless None
    ("call", slot, array, borrowed, *slots)     the same, by a loop of NumPy's or SciPy's
    ("pad", slot, array, source, *padding)      the same, from another array with zeros round it
    ("store", slot, array)                      write one to an array of any strides
    ("reduce", slot, array, name, length, inner)  reduce each `length` rows of `inner` elements

where `array` is a position among the arrays, and `size` is the itemsize of the floats.
`borrowed` holds a ufunc, the dtypes of its operands and results, the position of the result that
is wanted, and a rough time for an element in nanoseconds. `owl._compiler.fusion.Padding` explains
the fields of `padding`.
"""

cimport numpy as cnp
from libc.string cimport memcpy, memset

from owl._core.runtime.job cimport DONE, SINGULAR, Job, Status
from owl._core.runtime.parallel cimport pieces, run_tasks
from owl._core.array.reduce cimport reducer_named
from owl._core.array.ufuncs cimport MOST_ARRAYS, Call, make_call, plan_call
from owl._core.runtime.simd cimport (
    Operation, Reducer, Reduction, Routines, itemsize_of, operation_named, routines_for_work
)
from owl._core.runtime.walk cimport Walk, add_outer_axis, begin_walk, fetch, is_contiguous, store

import numpy as np

cnp.import_array()

cdef enum:
    MOST_SLOTS = 256
    TASK_NANOSECONDS = 20_000

cdef enum Kind:
    FETCH, FETCH_ONCE, APPLY, CALL, PAD, STORE, REDUCE

cdef struct Stage:
    Kind kind
    int slot, array
    int sources[MOST_ARRAYS]
    const Operation* operation
    const Routines* routines
    Reducer reducer
    Py_ssize_t length, inner
    const Call* call
    int result  # which of the call's is wanted
    const Py_ssize_t* rows
    Py_ssize_t before

cdef struct Run:
    const Stage* steps
    const Walk* walks
    Py_ssize_t count, size, block, task, slot_bytes, thread_bytes
    Py_ssize_t spare  # the offset of the blocks for results that aren't wanted
    char** data
    char* scratch
    bint singular


cdef void run_blocks(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Run* run = <Run*>data
    cdef char* buffers = run.scratch + thread * run.thread_bytes
    cdef const char* slots[MOST_SLOTS]
    cdef const char* sources[3]
    cdef Py_ssize_t first = task * run.task, end = min(first + run.task, run.size), start = first
    cdef Py_ssize_t count, i
    cdef const Stage* step
    cdef char* out
    while start < end:
        count = min(run.block, end - start)
        for i in range(run.count):
            step = &run.steps[i]
            out = buffers + step.slot * run.slot_bytes
            if APPLY <= step.kind <= PAD and step.array >= 0:
                out = run.data[step.array] + start * run.walks[step.array].itemsize
            if step.kind == APPLY:
                sources[0], sources[1] = slots[step.sources[0]], slots[step.sources[1]]
                sources[2] = slots[step.sources[2]]
                if step.operation.loop(count, sources, out):
                    run.singular = True
                slots[step.slot] = out
            elif step.kind == CALL:
                call_on_block(step, slots, out, buffers + run.spare, run.slot_bytes, count)
                slots[step.slot] = out
            elif step.kind == PAD:
                slots[step.slot] = fetch_padded(run, step, start, count, out)
            elif step.kind == FETCH or (step.kind == FETCH_ONCE and start == first):
                slots[step.slot] = fetch(
                    &run.walks[step.array], run.data[step.array], start, count, out
                )
            elif step.kind == STORE:
                store(&run.walks[step.array], run.data[step.array], start, count, slots[step.slot])
            elif step.kind == REDUCE:
                reduce_block(step, slots[step.slot], run.data[step.array], start, count)
        start += count


cdef void call_on_block(
    const Stage* step, const char** slots, char* out, char* spare, Py_ssize_t slot_bytes,
    Py_ssize_t count,
) noexcept nogil:
    cdef char* blocks[MOST_ARRAYS]
    cdef int i, operands = step.call.operands
    for i in range(operands):
        blocks[i] = <char*>slots[step.sources[i]]
    for i in range(step.call.results):
        if i == step.result:
            blocks[operands + i] = out
        else:
            blocks[operands + i], spare = spare, spare + slot_bytes
    make_call(step.call, blocks, count)


cdef const char* fetch_padded(
    const Run* run, const Stage* step, Py_ssize_t start, Py_ssize_t count, char* out
) noexcept nogil:
    cdef const Walk* walk = &run.walks[step.sources[0]]
    cdef const Py_ssize_t* row = step.rows + start // step.length
    cdef Py_ssize_t size = walk.itemsize, filled = 0, first, end
    cdef Py_ssize_t row_start = step.before - start % step.length  # of its elements, in the block
    cdef const char* found
    while row_start - step.before < count:
        first, end = max(row_start, 0), min(row_start + step.inner, count)
        if row[0] >= 0 and first < end:
            found = fetch(
                walk, run.data[step.sources[0]], row[0] * step.inner + first - row_start,
                end - first, out + first * size,
            )
            if end - first == count and step.array < 0:
                return found
            if found != out + first * size:
                memcpy(out + first * size, found, (end - first) * size)
            memset(out + filled * size, 0, (first - filled) * size)
            filled = end
        row, row_start = row + 1, row_start + step.length
    memset(out + filled * size, 0, (count - filled) * size)
    return out


cdef void reduce_block(
    const Stage* step, const char* x, char* out, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t row = step.inner * step.routines.itemsize, rows = count // step.inner, runs
    cdef Reduction job
    job.reducer, job.x, job.weights = step.reducer, x, x
    job.out = out + start // (step.length * step.inner) * row
    while rows > 0:
        job.length = min(step.length, rows)  # the array may end within a run
        if step.inner == 1:
            runs = job.count = rows // job.length
            job.x_pitch, job.out_pitch = job.length * row, row
            step.routines.reduce_rows(&job)
        else:
            runs, job.count, job.x_pitch = 1, step.inner, row
            step.routines.reduce_columns(&job)
        rows -= runs * job.length
        job.x += runs * job.length * row
        job.out += runs * row


cdef class Chain(Job):
    """The steps, for `size` elements in blocks of `block`."""

    cdef Run plan
    cdef cnp.ndarray tables
    cdef list borrowed, row_tables  # what the steps that call, and those that pad, point into

    def __init__(self, Py_ssize_t size, Py_ssize_t block, tuple arrays, list steps):
        cdef Py_ssize_t axes = sum([(<cnp.ndarray?>array).ndim + 1 for array in arrays]), i
        self.arrays, self.borrowed, self.row_tables = arrays, [], []
        self.tables = np.zeros(
            len(steps) * sizeof(Stage) + len(arrays) * sizeof(Walk) + 2 * axes * sizeof(Py_ssize_t),
            np.uint8,
        )
        cdef Stage* planned = <Stage*>self.tables.data
        cdef Walk* walks = <Walk*>(planned + len(steps))
        self.plan.steps, self.plan.walks, self.plan.count = planned, walks, len(steps)
        self.plan.size, self.plan.block = size, block
        if size < 1 or block < 1:
            raise ValueError("a chain needs elements, and blocks of at least one")
        describe_walks(walks, <Py_ssize_t*>(walks + len(arrays)), arrays)

        cdef int itemsizes[MOST_SLOTS]  # of what each slot holds
        cdef int writes[MOST_SLOTS]
        for i in range(MOST_SLOTS):
            itemsizes[i] = writes[i] = 0
        cdef double picoseconds = 0
        for i in range(len(steps)):
            picoseconds += self.read_step(&planned[i], steps[i], itemsizes)
            writes[planned[i].slot] += planned[i].kind in (FETCH, APPLY, CALL, PAD)

        cdef int slots = 0, spares = 0
        for i in range(len(steps)):
            slots = max(slots, planned[i].slot + 1)
            if planned[i].kind == CALL:
                spares = max(spares, planned[i].call.results - 1)
            if planned[i].kind == FETCH and writes[planned[i].slot] == 1:
                if repeats_every(&walks[planned[i].array], size, block):
                    planned[i].kind = FETCH_ONCE
        self.plan.slot_bytes = pieces(min(block, size), 8) * 64
        self.plan.spare = slots * self.plan.slot_bytes
        self.bytes_per_thread = self.plan.thread_bytes = (slots + spares) * self.plan.slot_bytes
        self.nanoseconds = 1e-3 * picoseconds * size + 10 * len(steps)
        cdef Py_ssize_t blocks = <Py_ssize_t>(1e3 * TASK_NANOSECONDS / picoseconds / block)
        self.plan.task = block * max(1 if self.borrowed else 8, blocks)

    cdef double read_step(self, Stage* step, tuple given, int* itemsizes) except -1:
        """Check and note a step, and return its rough time for an element, in picoseconds."""
        kind, step.slot, position = given[:3]
        step.array = -1 if position is None else range(len(self.arrays))[position]
        if not 0 <= step.slot < MOST_SLOTS:
            raise ValueError("a chain has too many slots")
        cdef const Walk* walk = &self.plan.walks[step.array]
        cdef Py_ssize_t size = self.plan.size, period, i
        cdef double cost = 200, work = size * self.plan.count
        cdef bint fits = position is not None
        if kind == "apply":
            step.kind, step.operation = APPLY, operation_named(given[3], given[4], work)
            types = <bytes>step.operation.types
            fits = len(given) == 4 + len(types) and (position is None or is_contiguous(walk))
            for i in range(3 if fits else 0):
                step.sources[i] = range(MOST_SLOTS)[given[5 + min(i, len(types) - 2)]]
                if i < len(types) - 1:
                    fits &= itemsizes[step.sources[i]] == itemsize_of(types[i], given[4])
            itemsizes[step.slot] = itemsize_of(types[len(types) - 1], given[4])
            cost = step.operation.cost * given[4] / 8
        elif kind == "call":
            fits = self.read_call(step, given[3], given[4:], itemsizes)
            fits &= position is None or is_contiguous(walk)
            cost = max(cost, 1e3 * given[3][3])
        elif kind == "pad":
            fits = self.read_padding(step, given[3:]) and (position is None or is_contiguous(walk))
            itemsizes[step.slot] = self.plan.walks[step.sources[0]].itemsize
        elif kind == "fetch" and fits:
            step.kind, itemsizes[step.slot] = FETCH, walk.itemsize
        elif kind == "store":
            step.kind = STORE
        elif fits:
            step.kind, step.reducer = REDUCE, reducer_named(given[3])
            step.routines = routines_for_work(walk.itemsize, work)
            step.length, step.inner = given[4], given[5]
            period = given[4] * given[5]
            fits = min(step.length, step.inner) > 0 and walk.itemsize > 1 and is_contiguous(walk)
            fits = fits and self.plan.block % period == 0 and size % step.inner == 0
            size = pieces(size, period) * step.inner if fits else 0
        if position is not None:
            fits &= walk.itemsize == itemsizes[step.slot] and walk.itemsize in (1, 4, 8)
            fits &= cnp.PyArray_SIZE(<cnp.ndarray>self.arrays[position]) == size
        if not fits:
            raise ValueError(f"the step {given} doesn't fit its chain")
        return cost

    cdef bint read_call(self, Stage* step, borrowed, tuple sources, int* itemsizes) except -1:
        """Note a step that calls a ufunc's loop, and tell whether its slots suit that."""
        function, dtypes, result, _ = borrowed
        cdef cnp.ndarray room = np.zeros(sizeof(Call), np.uint8)
        cdef Call* call = <Call*>room.data
        cdef int i
        plan_call(call, function, dtypes)
        self.borrowed.append((function, room))
        step.kind, step.call, step.result = CALL, call, range(call.results)[result]
        if len(sources) != call.operands or any([x.itemsize not in (1, 4, 8) for x in dtypes]):
            return False
        for i in range(call.operands):
            step.sources[i] = range(MOST_SLOTS)[sources[i]]
            if itemsizes[step.sources[i]] != call.itemsizes[i]:
                return False
        itemsizes[step.slot] = call.itemsizes[call.operands + step.result]
        return True

    cdef bint read_padding(self, Stage* step, tuple given) except -1:
        """Note a step that pads an array, and tell whether it stays inside that."""
        source, rows, step.before, step.inner, step.length = given
        cdef cnp.ndarray table = np.array(rows, np.intp)
        self.row_tables.append(table)
        step.kind, step.rows = PAD, <const Py_ssize_t*>table.data
        step.sources[0] = source = range(len(self.arrays))[source]
        return (
            0 <= step.before and 0 < step.inner <= step.length - step.before
            and table.size * step.length == self.plan.size
            and table.max() < self.arrays[source].size // step.inner
            and self.arrays[source].itemsize in (4, 8)
        )

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Run run = self.plan
        run.data, run.scratch, run.singular = data, scratch, False
        if threads == 1:
            run.task = run.size
            run_blocks(&run, 0, 0)
        else:
            run_tasks(run_blocks, &run, pieces(run.size, run.task), threads)
        return SINGULAR if run.singular else DONE


cdef bint repeats_every(const Walk* walk, Py_ssize_t size, Py_ssize_t block) noexcept:
    cdef int last = walk.ndim - 1
    return walk.strides[last] == 0 and block % (size // walk.shape[last]) == 0


cdef void describe_walks(Walk* walks, Py_ssize_t* room, tuple arrays) noexcept:
    cdef cnp.ndarray array
    cdef int axis
    for array in arrays:
        begin_walk(walks, room, array.ndim + 1, array.itemsize)
        for axis in reversed(range(array.ndim)):
            add_outer_axis(walks, array.shape[axis], array.strides[axis])
        room += 2 * (array.ndim + 1)
        walks += 1
