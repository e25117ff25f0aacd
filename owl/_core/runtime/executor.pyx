"""Run a list of jobs in one call, without the GIL, in memory that was planned beforehand.

Jobs address *regions*: the arena, then the inputs, the outputs and the constants. Each job was
planned on placeholder arrays, and is linked by saying where the owner of each placeholder lies.
"""

cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.string cimport memcpy

from owl._core.runtime.fence cimport FENCED, allow, forbid
from owl._core.runtime.job cimport Job
from owl._core.runtime.memory cimport aligned_bytes, allocate
from owl._core.runtime.parallel cimport threads_allowed

import math

import numpy as np

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* data, cnp.dtype dtype, void* base)

cdef extern from "Python.h":
    void raise_if_set "PyErr_Occurred"() except *

cdef enum:
    MOST_IDLE_FRAMES = 4
    DETOURS = 15  # calls that go straight to `on_singular` after one has had to

cdef struct Extent:
    Py_ssize_t offset, size

cdef struct Entry:
    PyObject* job
    Py_ssize_t arrays


cpdef cnp.ndarray owner_of(cnp.ndarray view):
    """The array that holds a view's memory."""
    while view.base != NULL and isinstance(<object>view.base, cnp.ndarray):
        view = <cnp.ndarray>view.base
    return view


cpdef Py_ssize_t offset_in(cnp.ndarray view, cnp.ndarray owner) except -1:
    """Where a view starts in its owner, which must hold all of it in one piece."""
    cdef Py_ssize_t offset = view.data - owner.data, lowest = offset, highest = offset, reach
    cdef int axis
    if cnp.PyArray_SIZE(view) == 0:
        return 0
    for axis in range(view.ndim):
        reach = (view.shape[axis] - 1) * view.strides[axis]
        lowest, highest = lowest + min(reach, 0), highest + max(reach, 0)
    if (
        not cnp.PyArray_ISONESEGMENT(owner)
        or lowest < 0 or highest + view.itemsize > cnp.PyArray_NBYTES(owner)
    ):
        raise ValueError("a view reaches outside its buffer")
    return offset


cdef class Frame:
    """The memory of one call at a time. All programs share the frames, which grow to fit."""

    cdef cnp.ndarray grown(self, cnp.ndarray buffer, Py_ssize_t size):
        """Return a buffer with room for `size` bytes. It grows by halves, and so seldom."""
        cdef Py_ssize_t room = 0 if buffer is None else buffer.shape[0]
        if buffer is None or size > room:
            self.largest = self.tenant
            buffer = aligned_bytes(max(size, room + room // 2))
            forbid(buffer.data, buffer.shape[0])
        return buffer


cdef list idle_frames = []
cdef unsigned long long program_count = 0


cdef class Program:
    """Jobs, linked.

    `places` maps the id of each placeholder's owner to its region and offset. The arena starts
    with a copy of `registers`. `inputs` and `outputs` hold a (shape, dtype) for each. If the
    chain rule gives an inf or a NaN, `on_singular` takes the call over, or else `alarm` is called.
    Either may be None.
    """

    def __init__(
        self, list jobs, dict places, Py_ssize_t arena_bytes, cnp.ndarray registers,
        list inputs, list outputs, list constants, on_singular, alarm=None,
    ):
        self.jobs, self.constants = jobs, constants
        self.on_singular, self.alarm = on_singular, alarm
        self.inputs, self.outputs = described(inputs), described(outputs)
        global program_count
        self.serial = program_count = program_count + 1
        self.arena_bytes, self.registers = arena_bytes, registers
        self.sizes = [arena_bytes]
        self.sizes += [dtype.itemsize * math.prod(shape) for shape, dtype in inputs + outputs]
        self.sizes += [constant.nbytes for constant in constants]
        self.region_count = self.pointer_count = len(self.sizes)
        if registers.nbytes > arena_bytes:
            raise ValueError("the registers must fit in the arena")

        self.entries = np.zeros(len(jobs) * sizeof(Entry), np.uint8)
        cdef Entry* entry = <Entry*>self.entries.data
        cdef Job job
        addresses, extents = [], []
        for job in jobs:
            entry.job, entry.arrays = <PyObject*>job, len(job.arrays)
            self.pointer_count = max(self.pointer_count, self.region_count + entry.arrays)
            self.longest = max(self.longest, job.nanoseconds)
            self.nanoseconds += job.nanoseconds
            for array in job.arrays:
                owner = owner_of(array)
                region, offset = places[id(owner)]
                if min(region, offset) < 0 or offset + owner.nbytes > self.sizes[region]:
                    raise ValueError("a buffer reaches outside its region")
                addresses += (region, offset + offset_in(array, owner))
                if FENCED:
                    extents += (offset, owner.nbytes)
            job.arrays = None  # the placeholders have served
            entry += 1
        self.addresses, self.extents = np.array(addresses, np.intp), np.array(extents, np.intp)
        self.constant_starts = np.array(
            [<Py_ssize_t>(<cnp.ndarray?>constant).data for constant in constants], np.intp
        )

    def __dealloc__(self):
        """Free the frames that are only so large for this program's sake."""
        cdef Py_ssize_t i
        if idle_frames is not None:
            for i in reversed(range(len(idle_frames))):
                if (<Frame>idle_frames[i]).largest == self.serial:
                    del idle_frames[i]

    def __call__(self, *arguments):
        """Return a list of new arrays, or of scalars where there are no axes."""
        if len(arguments) != len(self.inputs):
            raise TypeError(f"the program takes {len(self.inputs)} inputs")
        if self.detours:
            self.detours -= 1
            return self.on_singular(*arguments)
        cdef int threads = threads_allowed(self.longest)
        cdef Frame frame = self.frame(threads)
        cdef list regions = [frame.arena]
        cdef Form form
        cdef cnp.ndarray array
        cdef Py_ssize_t i
        for i in range(len(arguments)):
            regions.append((<Form>self.inputs[i]).conforming(arguments[i]))
        for form in self.outputs:
            regions.append(allocate(form.ndim, <cnp.npy_intp*>form.shape.data, form.dtype.type_num))
        cdef char** starts = <char**>frame.pointers.data
        for i in range(len(regions)):
            starts[i] = (<cnp.ndarray>regions[i]).data

        cdef list results = regions[1 + len(arguments):]
        cdef bint singular
        cdef double unchecked = 0
        with nogil:
            singular = self.run(starts, frame.space.data, threads, &unchecked)
        raise_if_set()  # by a library's loop, such as SciPy's under ``special.errstate``
        if len(idle_frames) < MOST_IDLE_FRAMES:
            idle_frames.append(frame)
        if singular and self.on_singular is not None:
            self.detours = DETOURS
            return self.on_singular(*arguments)
        if singular and self.alarm is not None:
            self.alarm()

        for i in range(len(results)):
            array = <cnp.ndarray>results[i]
            if array.ndim == 0:
                results[i] = PyArray_Scalar(array.data, array.descr, NULL)
        return results

    cdef void prepare(self, char** starts, char* arena) noexcept nogil:
        """Fill an arena's registers, and point at it and at the constants."""
        cdef Py_ssize_t count = self.constant_starts.shape[0]
        starts[0] = arena
        memcpy(arena, self.registers.data, cnp.PyArray_NBYTES(self.registers))
        memcpy(starts + self.region_count - count, self.constant_starts.data, count * sizeof(char*))

    cdef int run(self, char** starts, char* space, int threads, double* unchecked) except -1 nogil:
        """Run on the regions that `starts` points at. It has room for `pointer_count` pointers."""
        cdef const Entry* entry = <const Entry*>self.entries.data
        cdef const Address* address = <const Address*>self.addresses.data
        cdef char** data = starts + self.region_count
        cdef Py_ssize_t _, i
        cdef int singular = False
        for _ in range(self.entries.shape[0] // sizeof(Entry)):
            for i in range(entry.arrays):
                data[i] = starts[address[i].region] + address[i].offset
            if FENCED:
                self.fence_arena(starts[0], address, entry.arrays)
                allow(space, (<Job>entry.job).scratch_bytes(threads))
            singular |= (<Job>entry.job).perform(data, space, threads, unchecked)
            if FENCED:
                allow(starts[0], self.arena_bytes)
                forbid(space, (<Job>entry.job).scratch_bytes(threads))
            address += entry.arrays
            entry += 1
        return singular

    cdef void fence_arena(
        self, char* arena, const Address* address, Py_ssize_t count
    ) noexcept nogil:
        """Forbid all of the arena but the buffers of one job."""
        cdef const Extent* extent = <const Extent*>self.extents.data
        cdef Py_ssize_t i
        extent += address - <const Address*>self.addresses.data
        forbid(arena, self.arena_bytes)
        for i in range(count):
            if address[i].region == 0:
                allow(arena + extent[i].offset, extent[i].size)

    cdef Frame frame(self, int threads):
        """Take an idle frame, and make it this program's if it isn't still."""
        cdef Frame frame = idle_frames.pop() if idle_frames else Frame()
        if threads > self.space_threads:
            self.space_bytes, self.space_threads = self.scratch_bytes(threads), threads
        if frame.tenant != self.serial:
            frame.tenant = self.serial
            frame.arena = frame.grown(frame.arena, self.arena_bytes)
            forbid(frame.arena.data, frame.arena.shape[0])
            allow(frame.arena.data, self.arena_bytes)
            frame.pointers = frame.grown(frame.pointers, self.pointer_count * sizeof(char*))
            allow(frame.pointers.data, self.pointer_count * sizeof(char*))
            self.prepare(<char**>frame.pointers.data, frame.arena.data)
        frame.space = frame.grown(frame.space, self.space_bytes)
        return frame

    cdef Py_ssize_t scratch_bytes(self, int threads) noexcept nogil:
        cdef const Entry* entries = <const Entry*>self.entries.data
        cdef Py_ssize_t most = 0, i
        for i in range(self.entries.shape[0] // sizeof(Entry)):
            most = max(most, (<Job>entries[i].job).scratch_bytes(threads))
        return most


cdef class Form:
    """The shape and dtype of an input or an output."""

    cdef cnp.ndarray shape
    cdef int ndim
    cdef cnp.dtype dtype

    cdef bint has_shape_of(self, cnp.ndarray array) noexcept:
        cdef cnp.npy_intp* shape = <cnp.npy_intp*>self.shape.data
        return array.ndim == self.ndim and cnp.PyArray_CompareLists(array.shape, shape, self.ndim)

    cdef cnp.ndarray conforming(self, argument):
        """The argument as an aligned, C-ordered array, copied only if it is not one."""
        cdef cnp.ndarray array = cnp.PyArray_FROM_OTF(
            argument, self.dtype.type_num, cnp.NPY_ARRAY_IN_ARRAY
        )
        if not self.has_shape_of(array):
            raise ValueError(f"expected shape {tuple(self.shape.tolist())}, not {np.shape(array)}")
        return array


cdef list described(list pairs):
    cdef Form form
    forms = []
    for shape, dtype in pairs:
        form = Form()
        form.shape, form.ndim, form.dtype = np.array(shape, np.intp), len(shape), dtype
        forms.append(form)
    return forms
