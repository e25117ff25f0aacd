"""Jobs that run a program again and again. `owl._ir.loops` explains sweeps, carries and rows."""

cimport numpy as cnp
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from owl._core.runtime.executor cimport Program
from owl._core.runtime.fence cimport allow
from owl._core.runtime.job cimport Job, in_lines, note_time

import numpy as np

cnp.import_array()

cdef enum:
    STEP_NANOSECONDS = 10  # beside the program's own
    TYPICAL_STEPS = 100  # of a while loop
    FIRST_STACK_BYTES = 4096

# Where a row lies at each step: in an array of a scan, or on a stack of a while loop.
cdef struct Row:
    Py_ssize_t source, offset, pitch


cdef class Sweep:
    """A body's program, and the memory that it runs in.

    The program's inputs are `constants` arrays, a carry for each of `kept`, and rows. An entry of
    `kept` is the position of the carry whose buffer holds this one's next value, or else None, and
    that value is then the next of the outputs. The other outputs are rows.
    """

    cdef Program program
    cdef Py_ssize_t constants, carries, fresh, rows_read, rows_written
    cdef Py_ssize_t arena_at, buffers_at, space_at  # in its scratch space, after the pointers
    # For each carry's buffer and then each fresh one: its size, and whose place it takes next.
    cdef Py_ssize_t[::1] sizes, successors

    def __init__(self, Program program not None, Py_ssize_t constants, list kept):
        self.program, self.constants, self.carries = program, constants, len(kept)
        self.fresh = kept.count(None)
        self.rows_read = len(program.inputs) - constants - self.carries
        self.rows_written = len(program.outputs) - self.fresh
        if min(constants, self.rows_read, self.rows_written) < 0:
            raise ValueError("the program has too few inputs or outputs")
        sizes = [self.size_of(self.region(i)) for i in range(self.carries + self.fresh)]
        outputs = iter(range(self.carries, len(sizes)))
        successors = [next(outputs) if i is None else i for i in kept]
        spare = [i for i in range(self.carries) if i not in kept]
        for i in range(self.carries, len(sizes)):
            successors.append(spare.pop([sizes[j] for j in spare].index(sizes[i])))
        if sorted(successors) != [*range(len(sizes))] or [sizes[i] for i in successors] != sizes:
            raise ValueError("each carry needs a buffer of its own size")
        self.sizes, self.successors = np.array(sizes, np.intp), np.array(successors, np.intp)
        self.arena_at = in_lines((program.pointer_count + len(sizes)) * sizeof(char*))
        self.buffers_at = self.arena_at + in_lines(program.arena_bytes)
        self.space_at = self.buffers_at + sum([in_lines(size) for size in sizes])

    cdef Py_ssize_t size_of(self, Py_ssize_t region) except -1:
        return self.program.sizes[region]

    cdef inline Py_ssize_t region(self, Py_ssize_t buffer) noexcept nogil:
        return 1 + self.constants + buffer + (self.rows_read if buffer >= self.carries else 0)

    cdef inline Py_ssize_t row_region(self, Py_ssize_t row) noexcept nogil:
        """Number the region of a row, among those that are read and then those written."""
        row += self.fresh if row >= self.rows_read else 0
        return 1 + self.constants + self.carries + row

    cdef int require_fit(self, tuple constants, tuple initial, tuple final) except -1:
        sizes = [self.size_of(1 + i) for i in range(self.constants + self.carries)]
        arrays = constants + initial + final
        if [x.nbytes for x in arrays] != sizes + sizes[self.constants:]:
            raise ValueError("a loop's arrays don't fit its body")
        if not all([x.flags.c_contiguous for x in arrays]):
            raise ValueError("a loop's constants and carries must be contiguous")
        return 0

    cdef Py_ssize_t scratch_bytes(self, int threads) noexcept nogil:
        return self.space_at + self.program.scratch_bytes(threads)

    cdef void begin(self, char* scratch, char** constants, char** initial) noexcept nogil:
        cdef char** starts = <char**>scratch
        cdef char* buffer = scratch + self.buffers_at
        cdef Py_ssize_t i
        allow(scratch, self.space_at)  # where an earlier sweep's jobs may have had their space
        self.program.prepare(starts, scratch + self.arena_at)
        memcpy(starts + 1, constants, self.constants * sizeof(char*))
        for i in range(self.carries + self.fresh):
            starts[self.region(i)] = buffer
            if i < self.carries:
                memcpy(buffer, initial[i], self.sizes[i])
            buffer += in_lines(self.sizes[i])

    cdef int step(
        self, char* scratch, const Row* rows, char** sources, Py_ssize_t index, int threads,
        double* unchecked,
    ) except -1 nogil:
        cdef char** starts = <char**>scratch
        cdef char** buffers = starts + self.program.pointer_count
        cdef Py_ssize_t i
        for i in range(self.rows_read + self.rows_written):
            starts[self.row_region(i)] = (
                sources[rows[i].source] + rows[i].offset + index * rows[i].pitch
            )
        cdef int singular = self.program.run(starts, scratch + self.space_at, threads, unchecked)
        for i in range(self.carries + self.fresh):
            buffers[i] = starts[self.region(self.successors[i])]
        for i in range(self.carries + self.fresh):
            starts[self.region(i)] = buffers[i]
        note_time(unchecked, STEP_NANOSECONDS)
        return singular

    cdef inline char* carry(self, char* scratch, Py_ssize_t i) noexcept nogil:
        return (<char**>scratch)[self.region(i)]

    cdef void end(self, char* scratch, char** final) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.carries):
            memcpy(final[i], self.carry(scratch, i), self.sizes[i])


cdef class Scan(Job):
    """One sweep of `length` steps, along the first axis of the `stacks` to read and to write."""

    cdef Sweep sweep
    cdef Py_ssize_t length
    cdef Py_ssize_t[:, ::1] rows

    def __init__(
        self, Sweep sweep not None, Py_ssize_t length, tuple constants, tuple initial, tuple final,
        tuple stacks,
    ):
        self.sweep, self.length = sweep, length
        self.arrays = constants + initial + final + stacks
        self.nanoseconds = length * (STEP_NANOSECONDS + sweep.program.nanoseconds)
        sweep.require_fit(constants, initial, final)
        if len(stacks) != sweep.rows_read + sweep.rows_written:
            raise ValueError("a scan needs an array for each row")
        rows = []
        for i, stack in enumerate(stacks):
            row = stack[:1]
            fits = len(stack) == length and row.nbytes == sweep.size_of(sweep.row_region(i))
            if not fits or not row.flags.c_contiguous:
                raise ValueError("a scan's rows must be contiguous, and fit its body")
            rows.append((len(self.arrays) - len(stacks) + i, 0, stack.strides[0]))
        self.rows = table_of(rows)

    cdef Py_ssize_t scratch_bytes(self, int threads) noexcept nogil:
        return self.sweep.scratch_bytes(threads)

    cdef int perform(
        self, char** data, char* scratch, int threads, double* unchecked
    ) except -1 nogil:
        cdef char** initial = data + self.sweep.constants
        cdef const Row* rows = <const Row*>&self.rows[0, 0]
        cdef Py_ssize_t index
        cdef int singular = False
        self.sweep.begin(scratch, data, initial)
        for index in range(self.length):
            singular |= self.sweep.step(scratch, rows, data, index, threads, unchecked)
        self.sweep.end(scratch, initial + self.sweep.carries)
        return singular


cdef class While(Job):
    """Sweeps, of which the first goes on while its first carry is true.

    `initial` and `final` hold the carries of all. Each sweep writes its rows on a stack of its own,
    which grows as needed.
    """

    cdef list sweeps
    cdef Py_ssize_t count, carries
    cdef Py_ssize_t[::1] addresses  # of the sweeps, for use without the GIL
    cdef Py_ssize_t[::1] pitches  # of the stacks
    cdef Py_ssize_t[:, ::1] rows  # a sweep reads all before its own

    def __init__(self, list sweeps, tuple constants, tuple initial, tuple final):
        self.sweeps, self.count, self.carries = sweeps, len(sweeps), len(initial)
        self.arrays = constants + initial + final
        cdef Sweep sweep
        cdef Py_ssize_t first = 0, end, i
        rows, sizes, pitches = [], [], []
        for number, sweep in enumerate(sweeps):
            end = first + sweep.carries
            sweep.require_fit(constants, initial[first:end], final[first:end])
            first = end
            used = [
                sweep.size_of(sweep.row_region(i))
                for i in range(sweep.rows_read + sweep.rows_written)
            ]
            if used[:sweep.rows_read] != sizes:
                raise ValueError("a sweep must take the rows of those before it")
            offsets = np.cumsum([0] + [(size + 7) // 8 * 8 for size in used[len(sizes):]]).tolist()
            sizes = used
            pitches.append(offsets.pop())
            rows += [(number, offset, pitches[number]) for offset in offsets]
            self.nanoseconds += TYPICAL_STEPS * (STEP_NANOSECONDS + sweep.program.nanoseconds)
        if not sweeps or not (<Sweep>sweeps[0]).carries or initial[0].nbytes != 1:
            raise ValueError("a while loop's first carry must be a flag")
        if first != len(initial) or first != len(final):
            raise ValueError("a loop's arrays don't fit its body")
        self.rows, self.pitches = table_of(rows), np.array(pitches, np.intp)
        self.addresses = np.array([id(sweep) for sweep in sweeps], np.intp)

    cdef Py_ssize_t scratch_bytes(self, int threads) noexcept nogil:
        cdef Py_ssize_t most = 0, i
        for i in range(self.count):
            most = max(most, (<Sweep><void*>self.addresses[i]).scratch_bytes(threads))
        return in_lines(self.count * sizeof(char*)) + most

    cdef int perform(
        self, char** data, char* scratch, int threads, double* unchecked
    ) except -1 nogil:
        cdef char** stacks = <char**>scratch
        cdef Py_ssize_t i
        for i in range(self.count):
            stacks[i] = NULL
        scratch += in_lines(self.count * sizeof(char*))
        try:
            return self.sweep_all(data, stacks, scratch, threads, unchecked)
        finally:
            for i in range(self.count):
                free(stacks[i])

    cdef int sweep_all(
        self, char** data, char** stacks, char* scratch, int threads, double* unchecked
    ) except -1 nogil:
        cdef const Row* rows = <const Row*>&self.rows[0, 0]
        cdef void* sweep = <void*>self.addresses[0]
        cdef char** initial = data + (<Sweep>sweep).constants
        cdef Py_ssize_t steps = 0, room = 0, number, i, index
        cdef int singular = False
        for number in range(self.count):
            sweep = <void*>self.addresses[number]
            (<Sweep>sweep).begin(scratch, data, initial)
            if number == 0:
                while (<Sweep>sweep).carry(scratch, 0)[0]:
                    if steps == room:
                        room = 2 * room + 1 + FIRST_STACK_BYTES // (1 + self.pitches[0])
                        grow(stacks, room * self.pitches[0])
                    singular |= (<Sweep>sweep).step(
                        scratch, rows, stacks, steps, threads, unchecked
                    )
                    steps += 1
            elif steps:
                grow(stacks + number, steps * self.pitches[number])
                for i in range(steps):
                    index = steps - 1 - i if number % 2 else i
                    singular |= (<Sweep>sweep).step(
                        scratch, rows, stacks, index, threads, unchecked
                    )
            (<Sweep>sweep).end(scratch, initial + self.carries)
            initial += (<Sweep>sweep).carries
        return singular


cdef object table_of(list rows):
    return np.array([*rows, (0, 0, 0)], np.intp)  # never empty, so that it has an address


cdef int grow(char** stack, Py_ssize_t size) except -1 nogil:
    cdef char* grown = <char*>realloc(stack[0], size + 1)
    if grown == NULL:
        with gil:
            raise MemoryError("there is no room for what a while_loop's reverse pass needs")
    stack[0] = grown
    return 0
