"""Chains of elementwise operations, run block by block so that only their ends touch memory.

Arrays are walked in row-major order. A *slot* holds one block of one value. Most values have as
many elements as the chain, but a row's reduction has one for each *span* of so many, and so has
what is computed from it. Each step is a tuple:

    ("fetch", slot, array)                      read a block of an array
    ("apply", slot, array, name, size, *slots)  compute one; straight into an array, unless None
    ("call", slot, array, borrowed, *slots)     the same, by a loop of NumPy's or SciPy's
    ("pad", slot, array, source, *padding)      the same, from another array with zeros round it
    ("fold", slot, array, name, span, source)   the same, by reducing each row of a slot
    ("repeat", slot, array, source)             the same, by repeating each element over its span
    ("accumulate", slot, array, name, size)     an instruction of ``vector/instructions.h``
    ("store", slot, array)                      write one to an array of any strides
    ("reduce", slot, array, name, length, inner)  reduce each `length` rows of `inner` elements

where `array` is a position among the arrays, and `size` is the itemsize of the floats.
`borrowed` holds a ufunc, the dtypes of its operands and results, the position of the result that
is wanted, and a rough time for an element in nanoseconds. `owl._compiler.fusion.Padding` explains
the fields of `padding`. Instructions that follow each other run as one loop. An instruction's slot
is its operand, or what it stores.
"""

cimport numpy as cnp
from libc.string cimport memcpy, memset

from owl._core.runtime.job cimport DONE, SINGULAR, Job, Status
from owl._core.runtime.parallel cimport pieces, run_tasks
from owl._core.array.reduce cimport reducer_named
from owl._core.array.ufuncs cimport MOST_ARRAYS, Call, make_call, plan_call
from owl._core.runtime.simd cimport (
    CACHED_BYTES, Operation, Reducer, Reduction, Routines, itemsize_of, operation_named,
    routines_for_work,
)
from owl._core.runtime.walk cimport Walk, add_outer_axis, begin_walk, fetch, is_contiguous, store

from math import lcm

import numpy as np

cnp.import_array()

cdef extern from "vector/instructions.h":
    ctypedef enum Code "owl_code":
        OWL_load, OWL_with, OWL_store, OWL_END

    ctypedef enum Access "owl_access":
        OWL_IN_CACHE, OWL_IN_MEMORY, OWL_PERIODIC, OWL_UNIFORM

    ctypedef struct Instruction "owl_instruction":
        Code code
        Access access
        char* operand

    ctypedef struct Signature "owl_signature":
        const char* name
        int operands

    const Signature* owl_signatures

cdef enum:
    MOST_SLOTS = 256
    MOST_INSTRUCTIONS = 1024  # in one loop
    SHORTEST_PERIOD = 512  # bytes: what the widest accumulator holds
    MOST_TASKS = 128  # as each starts with cold caches
    TASK_NANOSECONDS = 20_000

cdef enum Kind:
    FETCH, FETCH_ONCE, FETCH_ROWS, APPLY, CALL, PAD, FOLD, REPEAT, KEEP, ACCUMULATE, STORE, REDUCE

cdef dict CODES = {owl_signatures[i].name.decode(): i for i in range(<int>OWL_END)}
cdef dict COMBINERS = {"sum": "add", "max": "maximum", "min": "minimum"}

# What a slot holds.
cdef struct Content:
    Py_ssize_t itemsize, span
    Access access

cdef struct Stage:
    Kind kind
    int slot, array
    int sources[MOST_ARRAYS]
    const Operation* operation
    const Routines* routines
    Reducer reducer
    Py_ssize_t span, length, inner
    Instruction instruction
    bint ends_loop
    const Call* call
    int result  # which of the call's is wanted
    const Py_ssize_t* rows
    Py_ssize_t before

cdef struct Run:
    const Stage* steps
    const Walk* walks
    Py_ssize_t count, size, block, task, slot_bytes, thread_bytes
    Py_ssize_t period  # in bytes, of the reads that instructions take to be periodic
    Py_ssize_t spare  # the offset of the blocks for unwanted and partial results
    char** data
    char* scratch
    bint singular


cdef void run_blocks(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Run* run = <Run*>data
    cdef char* buffers = run.scratch + thread * run.thread_bytes
    cdef const char* slots[MOST_SLOTS]
    cdef const char* sources[3]
    cdef Instruction code[MOST_INSTRUCTIONS + 1]
    cdef Py_ssize_t first = task * run.task, end = min(first + run.task, run.size), position = first
    cdef Py_ssize_t start, count, i, due = 0
    cdef const Stage* step
    cdef char* out
    while position < end:
        for i in range(run.count):
            step = &run.steps[i]
            start, count = position, min(run.block, end - position)
            if step.span > 1:
                start, count = start // step.span, count // step.span
            out = buffers + step.slot * run.slot_bytes
            if APPLY <= step.kind <= KEEP and step.array >= 0:
                out = run.data[step.array] + start * run.walks[step.array].itemsize
            if step.kind == APPLY:
                sources[0], sources[1] = slots[step.sources[0]], slots[step.sources[1]]
                sources[2] = slots[step.sources[2]]
                if step.operation.loop(count, sources, out):
                    run.singular = True
                slots[step.slot] = out
            elif step.kind == FETCH or (step.kind == FETCH_ONCE and position == first):
                slots[step.slot] = fetch(
                    &run.walks[step.array], run.data[step.array], start, count, out
                )
            elif step.kind == KEEP or step.kind == ACCUMULATE:
                if step.kind == KEEP:
                    slots[step.slot] = out
                code[due] = step.instruction
                code[due].operand, due = <char*>slots[step.slot], due + 1
                if step.ends_loop:
                    code[due], due = Instruction(OWL_END, OWL_IN_CACHE, NULL), 0
                    if step.routines.accumulate(code, count, run.period):
                        run.singular = True
            elif step.kind == STORE:
                store(&run.walks[step.array], run.data[step.array], start, count, slots[step.slot])
            elif step.kind == REDUCE:
                reduce_block(
                    step, slots[step.slot], run.data[step.array], buffers + run.spare, start, count
                )
            elif step.kind == CALL:
                call_on_block(step, slots, out, buffers + run.spare, run.slot_bytes, count)
                slots[step.slot] = out
            elif step.kind == PAD:
                slots[step.slot] = fetch_padded(run, step, start, count, out)
            elif step.kind != FETCH_ONCE:
                cross_rows(run, step, slots, start, count, out)
                slots[step.slot] = out
        position += run.block


cdef void cross_rows(
    const Run* run, const Stage* step, const char** slots, Py_ssize_t start, Py_ssize_t count,
    char* out,
) noexcept nogil:
    """Go from rows of `step.length` elements to a number for each, or the other way."""
    cdef Py_ssize_t size = step.routines.itemsize
    cdef const char* x
    cdef Reduction job
    if step.kind == FETCH_ROWS:
        x = run.data[step.array] + start // step.length * size
    else:
        x = slots[step.sources[0]]
    if step.kind == FOLD:
        job = Reduction(step.reducer, x, x, out, count, step.length, step.length * size, size)
        step.routines.reduce_rows(&job)
    else:
        step.routines.repeat_each(out, x, count // step.length, step.length)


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
    const Stage* step, const char* x, char* out, char* spare, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t row = step.inner * step.routines.itemsize, rows = count // step.inner, runs
    cdef Py_ssize_t period = step.length * step.inner
    cdef const char* terms[2]
    cdef Reduction job
    out += start // period * row
    cdef bint continues = start % period > 0  # a run that an earlier block began
    job.reducer, job.x, job.weights, job.out = step.reducer, x, x, spare if continues else out
    terms[0], terms[1] = out, spare
    if continues and rows == 1:
        terms[1], rows = x, 0
    while rows > 0:
        job.length = min(step.length, rows)  # the block may end within a run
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
    if continues:
        step.operation.loop(step.inner, terms, out)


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

        cdef Content contents[MOST_SLOTS]
        cdef int writes[MOST_SLOTS]
        memset(contents, 0, sizeof(contents))
        memset(writes, 0, sizeof(writes))
        cdef double picoseconds = 0
        for i in range(len(steps)):
            picoseconds += self.read_step(&planned[i], steps[i], contents) / planned[i].span
            writes[planned[i].slot] += planned[i].kind <= KEEP
        end_loops(planned, len(steps))

        cdef int slots = 0, spares = 0
        cdef Py_ssize_t unit = block  # of a task, which must hold whole runs of each reduction
        for i in range(len(steps)):
            slots = max(slots, planned[i].slot + 1)
            if planned[i].kind == CALL:
                spares = max(spares, planned[i].call.results - 1)
            elif planned[i].kind == REDUCE and planned[i].length * planned[i].inner > block:
                spares, unit = max(spares, 1), lcm(unit, planned[i].length * planned[i].inner)
            elif planned[i].kind == FETCH:
                self.choose_fetch(&planned[i], writes[planned[i].slot] == 1)
        self.plan.slot_bytes = pieces(min(block, size), 8) * 64
        self.plan.spare = slots * self.plan.slot_bytes
        self.bytes_per_thread = self.plan.thread_bytes = (slots + spares) * self.plan.slot_bytes
        self.nanoseconds = 1e-3 * picoseconds * size + 10 * len(steps)
        cdef Py_ssize_t blocks = <Py_ssize_t>(1e3 * TASK_NANOSECONDS / picoseconds / block)
        blocks = max(1 if self.borrowed else 8, blocks, size // block // MOST_TASKS)
        self.plan.task = pieces(block * blocks, unit) * unit

    cdef void choose_fetch(self, Stage* step, bint owns_slot) noexcept:
        """Find a quicker way to read an array that is the same in every block, or along rows."""
        cdef const Walk* walk = &self.plan.walks[step.array]
        cdef Py_ssize_t size = self.plan.size // step.span, block = self.plan.block // step.span
        cdef int last = walk.ndim - 1
        if owns_slot and walk.strides[last] == 0 and block % (size // walk.shape[last]) == 0:
            step.kind = FETCH_ONCE
        elif last == 1 and walk.strides[0] == 0 and walk.strides[1] == walk.itemsize > 1:
            if block % walk.shape[0] == 0:
                step.kind, step.length = FETCH_ROWS, walk.shape[0]
                step.routines = self.routines(walk.itemsize)

    cdef const Routines* routines(self, Py_ssize_t itemsize) noexcept:
        return routines_for_work(itemsize, <double>self.plan.size * self.plan.count)

    cdef double read_step(self, Stage* step, tuple given, Content* contents) except -1:
        """Check and note a step, and return its rough time for an element, in picoseconds."""
        kind, step.slot, position = given[:3]
        step.array = -1 if position is None else range(len(self.arrays))[position]
        if not 0 <= step.slot < MOST_SLOTS:
            raise ValueError("a chain has too many slots")
        cdef const Walk* walk = &self.plan.walks[step.array]
        cdef Py_ssize_t size = self.plan.size, period, i
        cdef Py_ssize_t elements = 0 if position is None else self.arrays[position].size
        cdef double cost = 200, work = size * self.plan.count
        cdef bint fits = position is not None
        cdef Content content = contents[step.slot]
        if kind == "apply":
            step.kind, step.operation = APPLY, operation_named(given[3], given[4], work)
            types = <bytes>step.operation.types
            fits = len(given) == 4 + len(types)
            for i in range(3 if fits else 0):
                step.sources[i] = range(MOST_SLOTS)[given[5 + min(i, len(types) - 2)]]
                if i < len(types) - 1:
                    fits &= contents[step.sources[i]].itemsize == itemsize_of(types[i], given[4])
                    fits &= contents[step.sources[i]].span == contents[step.sources[0]].span
            content.itemsize = itemsize_of(types[len(types) - 1], given[4])
            content.span = contents[step.sources[0]].span
            cost = step.operation.cost * given[4] / 8
        elif kind == "fetch" and elements:
            step.kind, content.itemsize, content.span = FETCH, walk.itemsize, size // elements
        elif kind == "accumulate":
            fits, cost = self.read_instruction(step, given[3], given[4], &content), 60
        elif kind == "call":
            fits = self.read_call(step, given[3], given[4:], contents, &content)
            cost = max(cost, 1e3 * given[3][3])
        elif kind == "pad":
            fits = self.read_padding(step, given[3:])
            content.itemsize, content.span = self.plan.walks[step.sources[0]].itemsize, 1
        elif kind == "fold" or kind == "repeat":
            step.sources[0] = range(MOST_SLOTS)[given[len(given) - 1]]
            content = contents[step.sources[0]]
            fits = content.itemsize > 1 and step.sources[0] != step.slot
            step.routines = self.routines(content.itemsize)
            if kind == "fold":
                step.kind, step.reducer, step.length = FOLD, reducer_named(given[3]), given[4]
                fits &= content.span == 1
                content.span, cost = step.length, cost * max(step.length, 1)
            else:
                step.kind, step.length, content.span = REPEAT, content.span, 1
        elif kind == "store":
            step.kind = STORE
        elif kind == "reduce" and fits:
            step.kind, step.reducer = REDUCE, reducer_named(given[3])
            step.routines = self.routines(walk.itemsize)
            step.length, step.inner = given[4], given[5]
            period = given[4] * given[5]
            fits = min(step.length, step.inner) > 0 and walk.itemsize > 1 and is_contiguous(walk)
            fits = fits and size % step.inner == 0 == self.plan.block % step.inner
            fits = fits and (self.plan.block % period == 0 or period % self.plan.block == 0)
            if fits := fits and content.span == 1:
                step.operation = operation_named(COMBINERS[given[3]], walk.itemsize, work)
                size = pieces(size, period) * step.inner
        else:
            fits = False
        step.span = content.span
        fits = fits and step.span > 0 and size % step.span == 0 == self.plan.block % step.span
        if fits and position is not None:
            fits = walk.itemsize == content.itemsize and walk.itemsize in (1, 4, 8)
            fits &= elements == size // step.span
            fits &= is_contiguous(walk) or not APPLY <= step.kind <= KEEP
        if not fits:
            raise ValueError(f"the step {given} doesn't fit its chain")
        if step.kind <= KEEP:
            content.access = self.access_to(walk, content.span) if elements else OWL_IN_CACHE
            contents[step.slot] = content
        if step.kind == KEEP:
            step.instruction.access = content.access
        if KEEP <= step.kind <= ACCUMULATE and step.instruction.access == OWL_IN_MEMORY:
            contents[step.slot].access = OWL_IN_CACHE  # from now on
        return cost

    cdef Access access_to(self, const Walk* walk, Py_ssize_t span) noexcept:
        """Choose how instructions read an array. The first periodic one sets the period."""
        cdef Py_ssize_t size = self.plan.size // span * walk.itemsize, last = walk.ndim - 1
        cdef Py_ssize_t period = size // max(1, walk.shape[last])
        if walk.strides[last] != 0:
            return OWL_IN_MEMORY if is_contiguous(walk) and size >= CACHED_BYTES else OWL_IN_CACHE
        if last == 0:
            return OWL_UNIFORM
        if self.plan.period == 0:
            self.plan.period = pieces(SHORTEST_PERIOD, period) * period
        return OWL_IN_CACHE if self.plan.period % period else OWL_PERIODIC

    cdef bint read_instruction(self, Stage* step, name, int itemsize, Content* content) except -1:
        """Note an instruction, and tell whether its slot suits that."""
        step.instruction.code = CODES[name]
        step.kind = KEEP if step.instruction.code == OWL_store else ACCUMULATE
        step.routines = self.routines(itemsize)
        if step.kind == KEEP or not owl_signatures[<int>step.instruction.code].operands:
            content[0] = Content(itemsize, 1, OWL_IN_CACHE)
        step.instruction.access = content.access
        return content.itemsize == step.routines.itemsize and content.span == 1

    cdef bint read_call(
        self, Stage* step, borrowed, tuple sources, const Content* contents, Content* content
    ) except -1:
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
            content.span = contents[step.sources[0]].span
            if contents[step.sources[i]].itemsize != call.itemsizes[i]:
                return False
            if contents[step.sources[i]].span != content.span:
                return False
        content.itemsize = call.itemsizes[call.operands + step.result]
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


cdef int end_loops(Stage* steps, Py_ssize_t count) except -1:
    """Mark the last instruction of each loop."""
    cdef Py_ssize_t i, length = 0
    cdef bint continues
    for i in range(count):
        if not KEEP <= steps[i].kind <= ACCUMULATE:
            continue
        continues = i + 1 < count and KEEP <= steps[i + 1].kind <= ACCUMULATE
        steps[i].ends_loop = not continues or steps[i + 1].routines != steps[i].routines
        if length == MOST_INSTRUCTIONS or (length == 0 and steps[i].instruction.code != OWL_load):
            raise ValueError("a chain's instructions must start with a load, and not be too many")
        if owl_signatures[<int>steps[i].instruction.code].operands == 2:
            if steps[i].ends_loop or steps[i + 1].instruction.code != OWL_with:
                raise ValueError("an instruction of a chain lacks its second operand")
        length = 0 if steps[i].ends_loop else length + 1
    return 0


cdef void describe_walks(Walk* walks, Py_ssize_t* room, tuple arrays) noexcept:
    cdef cnp.ndarray array
    cdef int axis
    for array in arrays:
        begin_walk(walks, room, array.ndim + 1, array.itemsize)
        for axis in reversed(range(array.ndim)):
            add_outer_axis(walks, array.shape[axis], array.strides[axis])
        room += 2 * (array.ndim + 1)
        walks += 1
