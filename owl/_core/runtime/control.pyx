"""Jobs that run a program again and again. `owl._ir.loops` explains sweeps, carries and rows."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from owl._core.runtime.executor cimport Program
from owl._core.runtime.fence cimport allow
from owl._core.runtime.job cimport Job, Status, in_lines, note_time
from owl._core.runtime.parallel cimport run_tasks, threads_within

import numpy as np

cnp.import_array()


cdef extern from "runtime/subnormals.h" nogil:
    bint swap_flushing "owl_swap_flushing"(bint is_on)

cdef enum:
    STEP_NANOSECONDS = 10  # beside the program's own
    TYPICAL_STEPS = 100  # of a while loop
    FIRST_STACK_BYTES = 4096

# Where a row lies at each step: in an array of a scan, or on a stack of a while loop.
cdef struct Row:
    Py_ssize_t source, offset, pitch

# What the threads of a scan have in common.
cdef struct Shared:
    void* scan
    char** data
    char* scratch
    Py_ssize_t bytes_per_sweep
    double* unchecked
    bint is_singular, is_interrupted

ctypedef int (*QuietTask)(Shared*, Py_ssize_t, int) noexcept nogil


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
    """Independent sweeps of `length` steps, which threads share. If several, they must not fail.

    The first axis of every array has an entry for each sweep. The steps go along the second axis
    of the `stacks` to read and to write.
    """

    cdef Sweep sweep
    cdef Py_ssize_t count, length, array_count
    cdef Py_ssize_t[:, ::1] rows
    cdef Py_ssize_t[::1] pitches  # of each array, from one sweep to the next

    def __init__(
        self, Sweep sweep not None, Py_ssize_t count, Py_ssize_t length, tuple constants,
        tuple initial, tuple final, tuple stacks,
    ):
        self.sweep, self.count, self.length = sweep, count, length
        self.arrays = constants + initial + final + stacks
        self.array_count = len(self.arrays)
        self.nanoseconds = count * length * (STEP_NANOSECONDS + sweep.program.nanoseconds)
        if count < 1 or any([len(x) != count for x in self.arrays]):
            raise ValueError("a scan's arrays need an entry for each sweep")
        self.pitches = np.array([x.strides[0] for x in self.arrays] + [0], np.intp)
        sweep.require_fit(first_entries(constants), first_entries(initial), first_entries(final))
        if len(stacks) != sweep.rows_read + sweep.rows_written:
            raise ValueError("a scan needs an array for each row")
        rows = []
        for i, stack in enumerate(stacks):
            row = stack[0, :1]
            fits = stack.shape[1] == length and row.nbytes == sweep.size_of(sweep.row_region(i))
            if not fits or not row.flags.c_contiguous:
                raise ValueError("a scan's rows must be contiguous, and fit its body")
            rows.append((len(self.arrays) - len(stacks) + i, 0, stack.strides[1]))
        self.rows = table_of(rows)

    cdef Py_ssize_t bytes_per_sweep(self) noexcept nogil:
        return in_lines(self.array_count * sizeof(char*)) + in_lines(self.sweep.scratch_bytes(1))

    cdef Py_ssize_t scratch_bytes(self, int threads) noexcept nogil:
        if self.count == 1:
            return self.sweep.scratch_bytes(threads)
        return min(threads, self.count) * self.bytes_per_sweep()

    cdef int perform(
        self, char** data, char* scratch, int threads, double* unchecked
    ) except -1 nogil:
        cdef Shared shared = Shared(
            <void*>self, data, scratch, self.bytes_per_sweep() if self.count > 1 else 0,
            unchecked, False, False,
        )
        if self.count == 1:
            return self.sweep_once(data, scratch, threads, unchecked, &shared.is_interrupted)
        threads = threads_within(self.nanoseconds, min(threads, self.count))
        run_tasks(sweep_apart, &shared, self.count, threads)
        return -1 if shared.is_interrupted else shared.is_singular

    cdef int sweep_once(
        self, char** data, char* scratch, int threads, double* unchecked, volatile bint* stop
    ) except -1 nogil:
        cdef char** initial = data + self.sweep.constants
        cdef const Row* rows = <const Row*>&self.rows[0, 0]
        cdef Py_ssize_t index
        cdef int singular = False
        self.sweep.begin(scratch, data, initial)
        for index in range(self.length):
            if stop[0]:
                break
            singular |= self.sweep.step(scratch, rows, data, index, threads, unchecked)
        self.sweep.end(scratch, initial + self.sweep.carries)
        return singular


cdef void sweep_apart(void* job, Py_ssize_t index, int thread) noexcept nogil:
    # The cast lets a signal's exception wait in the calling thread until the others have stopped.
    (<QuietTask>sweep_or_raise)(<Shared*>job, index, thread)


cdef int sweep_or_raise(Shared* shared, Py_ssize_t index, int thread) except -1 nogil:
    cdef char** data = <char**>(shared.scratch + thread * shared.bytes_per_sweep)
    cdef Py_ssize_t i, count = (<Scan>shared.scan).array_count
    cdef double never = -INFINITY  # only the calling thread can handle a signal
    cdef int singular = -1
    allow(<char*>data, count * sizeof(char*))
    for i in range(count):
        data[i] = shared.data[i] + index * (<Scan>shared.scan).pitches[i]
    try:
        singular = (<Scan>shared.scan).sweep_once(
            data, <char*>data + in_lines(count * sizeof(char*)), 1,
            &never if thread else shared.unchecked, &shared.is_interrupted,
        )
    finally:
        if singular < 0:
            shared.is_interrupted = True
        elif singular:
            shared.is_singular = True
    return 0


cdef class Flushing(Job):
    """Another job, whose subnormal results are rounded to zero where they would be slow."""

    cdef Job job

    def __init__(self, Job job not None):
        self.job, self.nanoseconds = job, job.nanoseconds
        self.arrays, job.arrays = job.arrays, None

    cdef Py_ssize_t scratch_bytes(self, int threads) noexcept nogil:
        return self.job.scratch_bytes(threads)

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef bint was_on = swap_flushing(True)
        cdef Status status = self.job.run(data, scratch, threads)
        swap_flushing(was_on)
        return status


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


cdef tuple first_entries(tuple arrays):
    return tuple([x[:1] for x in arrays])


cdef object table_of(list rows):
    return np.array([*rows, (0, 0, 0)], np.intp)  # never empty, so that it has an address


cdef int grow(char** stack, Py_ssize_t size) except -1 nogil:
    cdef char* grown = <char*>realloc(stack[0], size + 1)
    if grown == NULL:
        with gil:
            raise MemoryError("there is no room for what a while_loop's reverse pass needs")
    stack[0] = grown
    return 0
