"""Elementwise maths with broadcasting and any strides, block by block in the L1 cache.

Operands are read through NumPy's C API: a memoryview has a fixed rank, and takes longer to
make than a small call takes to run.
"""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE

from owl._core.runtime.memory cimport allocate
from owl._core.runtime.parallel cimport pieces, run_tasks, tasks_for, threads_for
from owl._core.runtime.simd cimport CACHED_BYTES, Operation, routines_for, routines_for_work
from owl._core.runtime.walk cimport MOST_AXES, Walk, add_outer_axis, begin_walk, fetch

import numpy as np

from owl._core.runtime.simd import operation_names

cnp.import_array()


cdef extern from "numpy/arrayscalars.h":
    ctypedef struct PyFloatScalarObject:
        float obval

    object PyArray_Scalar(void* data, cnp.dtype dtype, void* base)

cdef enum:
    MOST_OPERANDS = 3  # of one operation
    MOST_INPUTS = 8  # a formula's operands and constants
    MOST_STEPS = 8
    BLOCK = 1024  # elements: one operation's operands and its result fit in 32 kB
    ROOM = MOST_OPERANDS * BLOCK  # a longer formula shares this out in shorter blocks
    MOST_TASK_BLOCKS = 16
    STREAMING_COST = 700  # picoseconds to move a float32 element in and out of the caches

cdef union Number:
    double float64
    float float32
    cnp.npy_bool flag

cdef struct Stage:
    int position, arity  # of the operation
    int sources[MOST_OPERANDS]

# Its values lie in numbered slots: first the inputs, and then the result of each step.
cdef struct Formula:
    int inputs, length
    Stage steps[MOST_STEPS]

cdef struct Call:
    const Formula* formula
    const Operation* operations
    Walk walks[MOST_INPUTS]
    const char* data[MOST_INPUTS]
    char* out
    Py_ssize_t size, task, out_itemsize
    bint streams, singular

cdef type Float32 = np.float32, Float64 = np.float64, Bool = np.bool_, Array = np.ndarray
cdef cnp.dtype FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)


cdef inline void run_step(
    Call* call, int index, Py_ssize_t count, const char** slots, char* out
) noexcept nogil:
    cdef const Stage* step = &call.formula.steps[index]
    cdef const char* sources[MOST_OPERANDS]
    cdef bint touches_arrays = index == call.formula.length - 1
    cdef int i
    for i in range(step.arity):
        sources[i] = slots[step.sources[i]]
        touches_arrays |= step.sources[i] < call.formula.inputs
    cdef const Operation* operation = &call.operations[step.position]
    if call.streams and touches_arrays and operation.from_memory != NULL:
        operation.from_memory(count, sources, out)
    elif operation.loop(count, sources, out):
        call.singular = True
    slots[call.formula.inputs + index] = out


cdef inline Py_ssize_t within_long_row(
    const Walk* walk, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    """End a block with an operand's row, if that spares copying a long one."""
    if walk.ndim > 1 and walk.strides[0] == walk.itemsize and walk.shape[0] >= BLOCK // 4:
        return min(count, walk.shape[0] - start % walk.shape[0])
    return count


cdef void run_blocks(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Call* call = <Call*>data
    cdef int inputs = call.formula.inputs, last = call.formula.length - 1, i
    cdef double room[ROOM]
    cdef const char* slots[MOST_INPUTS + MOST_STEPS]
    cdef Py_ssize_t block = min(<int>BLOCK, ROOM // (inputs + last) // 64 * 64)
    cdef Py_ssize_t first = task * call.task, end = min(first + call.task, call.size)
    cdef Py_ssize_t start = first, count
    cdef Walk* walk
    while start < end:
        count = min(block, end - start)
        for i in range(inputs):
            count = within_long_row(&call.walks[i], start, count)
        for i in range(inputs):
            walk = &call.walks[i]
            if walk.ndim > 1 or walk.strides[0] != 0:
                slots[i] = fetch(walk, call.data[i], start, count, <char*>&room[i * block])
            elif start == first:  # one number, repeated once for all the blocks
                slots[i] = fetch(
                    walk, call.data[i], start, min(block, end - start), <char*>&room[i * block]
                )
        for i in range(last):
            run_step(call, i, count, slots, <char*>&room[(inputs + i) * block])
        run_step(call, last, count, slots, call.out + start * call.out_itemsize)
        start += count


cdef void run_once(Call* call, Number* results) noexcept nogil:
    """Compute a formula of single numbers."""
    cdef const char* slots[MOST_INPUTS + MOST_STEPS]
    cdef int i
    for i in range(call.formula.inputs):
        slots[i] = call.data[i]
    for i in range(call.formula.length):
        run_step(call, i, 1, slots, <char*>&results[i])


cdef inline int float_size(operand) noexcept:
    """An operand's itemsize; 0 for a Python number, which suits both; -1 for anything else."""
    cdef type kind = type(operand)
    if kind is Array:
        if not cnp.PyArray_ISBEHAVED_RO(<cnp.ndarray>operand):
            return -1
        number = cnp.PyArray_TYPE(<cnp.ndarray>operand)
        return 8 if number == cnp.NPY_FLOAT64 else 4 if number == cnp.NPY_FLOAT32 else -1
    if kind is float or kind is int:
        return 0
    return 8 if kind is Float64 else 4 if kind is Float32 else -1


cdef inline bint is_mask(operand) noexcept:
    if type(operand) is Array:
        return cnp.PyArray_TYPE(<cnp.ndarray>operand) == cnp.NPY_BOOL
    return type(operand) is Bool or type(operand) is bool


cdef int broadcast(tuple operands, cnp.npy_intp* shape) noexcept:
    """Fill in the operands' common shape and return its rank, or -1 if they have none."""
    cdef int ndim = 0, axis, skipped
    cdef cnp.ndarray array
    for operand in operands:
        if type(operand) is Array:
            ndim = max(ndim, (<cnp.ndarray>operand).ndim)
    for axis in range(ndim):
        shape[axis] = 1
    for operand in operands:
        if type(operand) is Array:
            array = <cnp.ndarray>operand
            skipped = ndim - array.ndim
            for axis in range(array.ndim):
                if shape[skipped + axis] == 1:
                    shape[skipped + axis] = array.shape[axis]
                elif array.shape[axis] != 1 and array.shape[axis] != shape[skipped + axis]:
                    return -1
    return ndim


cdef char* address(operand, Number* spare, Py_ssize_t itemsize) except? NULL:
    """Where an operand's data starts. A number is first written to `spare`."""
    cdef double value
    if type(operand) is Array:
        return (<cnp.ndarray>operand).data
    if itemsize == 1:
        spare.flag = bool(operand)
        return <char*>spare
    if type(operand) is Float32:
        value = (<PyFloatScalarObject*>operand).obval
    else:
        value = <double>operand if type(operand) is int else PyFloat_AS_DOUBLE(operand)
    if itemsize == 4:
        spare.float32 = <float>value
    else:
        spare.float64 = value
    return <char*>spare


cdef void spread(Walk* walk, operand, int ndim, const cnp.npy_intp* shape) noexcept:
    """Give a walk the result's axes, repeating the operand along those that it lacks."""
    cdef int own = (<cnp.ndarray>operand).ndim if type(operand) is Array else 0, axis
    for axis in reversed(range(ndim)):
        own -= 1
        if own >= 0 and (<cnp.ndarray>operand).shape[own] != 1:
            add_outer_axis(walk, shape[axis], (<cnp.ndarray>operand).strides[own])
        else:
            add_outer_axis(walk, shape[axis], 0)


cdef class Kernel:
    """An operation of ``vector/elementwise.h``, or a short formula of them, in one pass.

    Each step is an operation's name and its sources. A float source is a constant, and an int
    counts through the `arity` operands and then the earlier steps. The last step is the result.
    A formula that is too long, or that mixes in masks, is a ValueError.

    A call takes float32 or float64 operands of one type, and Python numbers. It returns
    NotImplemented for all else, and for shapes that don't broadcast. Python numbers alone
    give a Python number. `on_singular` is called after the chain rule gave an inf or a NaN.
    """

    cdef Formula formula
    cdef int arity, cost
    cdef tuple constants
    cdef bint masked, compares
    cdef object on_singular

    def __cinit__(self, int arity, list steps, on_singular):
        constants = [x for _, sources in steps for x in sources if type(x) is float]
        self.arity, self.constants, self.on_singular = arity, tuple(constants), on_singular
        if not (0 < len(steps) <= MOST_STEPS and 0 < arity <= MOST_INPUTS - len(constants)):
            raise ValueError("the formula is empty or too long")
        self.formula.inputs, self.formula.length = arity + len(constants), len(steps)
        constant_slots = iter(range(arity, self.formula.inputs))
        cdef Stage* step
        for index, (name, sources) in enumerate(steps):
            step = &self.formula.steps[<int>index]
            step.position, step.arity = operation_names().index(name), len(sources)
            types = <bytes>routines_for(8).operations[step.position].types
            if len(types) != step.arity + 1:
                raise ValueError(f"{name} takes {len(types) - 1} operands")
            if b"b" in types and (len(steps) > 1 or list(sources) != list(range(arity))):
                raise ValueError(f"{name} has a mask, so it can't be part of a formula")
            self.masked, self.compares = types.startswith(b"b"), types.endswith(b"b")
            self.cost += routines_for(8).operations[step.position].cost
            for i, source in enumerate(sources):
                if type(source) is float:
                    step.sources[i] = next(constant_slots)
                elif 0 <= source < arity + index:
                    step.sources[i] = source if source < arity else source + len(constants)
                else:
                    raise ValueError(f"{name} reads a value that is not yet computed")

    def __call__(self, *operands):
        cdef int i, size, itemsize = 0
        cdef bint python_numbers = True
        if len(operands) != self.arity:
            return NotImplemented
        if self.masked:
            if not is_mask(operands[0]):
                return NotImplemented
            python_numbers = type(operands[0]) is not Array
        for i in range(self.masked, self.arity):
            size = float_size(operands[i])
            if size < 0 or (size and itemsize and size != itemsize):
                return NotImplemented
            itemsize = max(itemsize, size)
        if itemsize == 0 and self.masked and float not in map(type, operands):
            return NotImplemented  # a choice between two ints is an int
        return self.run(operands + self.constants, itemsize or 8, python_numbers and itemsize == 0)

    cdef run(self, tuple operands, int itemsize, bint python_numbers):
        cdef cnp.npy_intp shape[MOST_AXES]
        cdef int ndim = broadcast(operands, shape), i, size, threads
        if ndim < 0:
            return NotImplemented

        cdef Call call
        cdef Number numbers[MOST_INPUTS]
        cdef Py_ssize_t room[MOST_INPUTS][2 * MOST_AXES]
        cdef double elements = 1
        for i in range(ndim):
            elements *= shape[i]
        call.formula, call.singular = &self.formula, False
        call.streams = elements * itemsize > CACHED_BYTES
        call.operations = routines_for_work(itemsize, elements).operations
        for i in range(self.formula.inputs):
            size = 1 if self.masked and i == 0 else itemsize
            call.data[i] = address(operands[i], &numbers[i], size)
            if ndim > 0:
                begin_walk(&call.walks[i], room[i], MOST_AXES, size)
                spread(&call.walks[i], operands[i], ndim, shape)

        cdef cnp.dtype dtype = FLOAT32 if itemsize == 4 else FLOAT64
        cdef cnp.ndarray out
        cdef Number results[MOST_STEPS]
        cdef Number* number = &results[self.formula.length - 1]
        if ndim == 0:
            run_once(&call, results)
            if self.compares:
                result = np.True_ if number.flag else np.False_
            else:
                result = number.float64 if python_numbers else PyArray_Scalar(number, dtype, NULL)
        else:
            result = out = allocate(ndim, shape, cnp.NPY_BOOL if self.compares else dtype.type_num)
            call.out, call.out_itemsize, call.size = out.data, out.itemsize, cnp.PyArray_SIZE(out)
            call.task = BLOCK
            if call.size <= BLOCK:  # too brief to be worth handing the GIL over
                run_blocks(&call, 0, 0)
            else:
                cost = max(self.cost, <int>STREAMING_COST) * itemsize / 4
                threads = threads_for(1e-3 * call.size * cost)
                call.task *= min(pieces(call.size, BLOCK * tasks_for(threads)), MOST_TASK_BLOCKS)
                with nogil:
                    run_tasks(run_blocks, &call, pieces(call.size, call.task), threads)
        if call.singular:
            self.on_singular()
        return result


def arities():
    """The number of operands of each operation."""
    cdef const Operation* operations = routines_for(8).operations
    names = operation_names()
    return {names[i]: len(<bytes>operations[i].types) - 1 for i in range(len(names))}
