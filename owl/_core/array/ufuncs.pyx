"""The inner loops of NumPy's and SciPy's ufuncs, run without Python and on owl's threads."""

cimport numpy as cnp
from libc.string cimport memcpy

from owl._core.runtime.job cimport DONE, FAILED, Job, Status
from owl._core.runtime.parallel cimport in_even_blocks, pieces, run_tasks, tasks_for

import numpy as np

cnp.import_array()
cnp.import_ufunc()


cdef extern from "<fenv.h>" nogil:
    int FE_DIVBYZERO, FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW
    int feclearexcept(int flags)
    int fetestexcept(int flags)

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct Ufunc "PyUFuncObject":
        int nin, nout, nargs, ntypes, core_enabled
        void** functions
        void** data
        const char* types
        int* core_num_dims
        int* core_dim_ixs

cdef enum:
    MOST_CORE_AXES = 8  # of all the arrays together
    TASK_NANOSECONDS = 30_000
    LANES = 8  # a loop may work on so many items at once

cdef struct Plan:
    InnerLoop loop
    void* context
    int arrays
    Py_ssize_t rows, columns, block
    Py_ssize_t pitches[MOST_ARRAYS]
    cnp.npy_intp sizes[1 + MOST_CORE_AXES]
    cnp.npy_intp steps[MOST_ARRAYS + MOST_CORE_AXES]
    char** data
    bint invalid


cdef int position_of_loop(function, dtypes) except -2:
    cdef const Ufunc* ufunc = <const Ufunc*><void*><cnp.ufunc?>function
    cdef int i, j
    numbers = [dtype.num for dtype in dtypes]
    for i in range(ufunc.ntypes):
        types = [ufunc.types[i * ufunc.nargs + j] for j in range(ufunc.nargs)]
        if types == numbers and ufunc.functions[i] != NULL:
            return i
    return -1


def has_loop(function, dtypes):
    """Tell whether a function is a ufunc with a loop for just these operands and results."""
    return isinstance(function, np.ufunc) and position_of_loop(function, dtypes) >= 0


cdef inline void clear_exceptions() noexcept nogil:
    """Forget what earlier arithmetic raised, which SciPy's loops would report as their own."""
    cdef int raised = fetestexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW)
    if raised:
        feclearexcept(raised)


cdef int plan_call(Call* call, function, dtypes) except -1:
    cdef int position = position_of_loop(function, dtypes), i
    cdef const Ufunc* ufunc = <const Ufunc*><void*>function
    are_numbers = all([dtype.kind in "biuf" for dtype in dtypes])
    if position < 0 or ufunc.core_enabled or ufunc.nargs > MOST_ARRAYS or not are_numbers:
        raise ValueError(f"{function} has no elementwise loop for these dtypes")
    call.loop, call.operands = <InnerLoop>ufunc.functions[position], ufunc.nin
    call.context, call.results = NULL if ufunc.data == NULL else ufunc.data[position], ufunc.nout
    for i in range(ufunc.nargs):
        call.itemsizes[i] = (<cnp.dtype?>dtypes[i]).itemsize
    return 0


cdef void make_call(const Call* call, char** blocks, cnp.npy_intp count) noexcept nogil:
    """Compute the results' blocks from the operands'. The loop may change the pointers."""
    clear_exceptions()
    call.loop(blocks, &count, call.itemsizes, call.context)


cdef void run_block(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef Py_ssize_t across = pieces(plan.columns, plan.block), i
    cdef Py_ssize_t row = task // across, first = task % across * plan.block
    cdef char* starts[MOST_ARRAYS]  # SciPy's loops advance these
    cdef cnp.npy_intp sizes[1 + MOST_CORE_AXES]
    for i in range(plan.arrays):
        starts[i] = plan.data[i] + row * plan.pitches[i] + first * plan.steps[i]
    memcpy(sizes, plan.sizes, sizeof(sizes))
    sizes[0] = min(plan.block, plan.columns - first)
    clear_exceptions()
    plan.loop(starts, sizes, plan.steps, plan.context)
    if fetestexcept(FE_INVALID):
        plan.invalid = True


cdef class Loop(Job):
    """Apply a ufunc to its operands and results, whose first two axes are alike and count items.

    Any further axes are a generalised ufunc's own. Those of ``numpy.linalg`` report a failure as an
    invalid operation, which raises ``LinAlgError(failure)`` if `failure` is given.
    A loop that `has_threads` of its own gets none of owl's.
    """

    cdef Plan plan
    cdef object function, failure
    cdef bint has_threads, merges_blocks

    def __init__(
        self, function, tuple arrays, double item_nanoseconds, failure=None, bint has_threads=False
    ):
        cdef int position = position_of_loop(function, [array.dtype for array in arrays]), i
        if position < 0 or len(arrays) > MOST_ARRAYS or item_nanoseconds <= 0:
            raise ValueError(f"{function} has no loop for these arrays")
        cdef const Ufunc* ufunc = <const Ufunc*><void*>function
        cdef Plan* plan = &self.plan
        plan.loop, plan.arrays = <InnerLoop>ufunc.functions[position], len(arrays)
        plan.context = NULL if ufunc.data == NULL else ufunc.data[position]
        plan.rows, plan.columns = items = arrays[0].shape[:2]

        cdef int core_axes = 0, label
        for i, array in enumerate(arrays):
            rank = ufunc.core_num_dims[i] if ufunc.core_enabled else 0
            fits = array.shape[:2] == items and array.ndim == 2 + rank and array.flags.aligned
            if not fits or array.size == 0 or core_axes + rank > MOST_CORE_AXES:
                raise ValueError(f"array {i} doesn't suit {function}")
            plan.pitches[i], plan.steps[i] = array.strides[:2]
            for size, stride in zip(array.shape[2:], array.strides[2:]):
                label = 1 + ufunc.core_dim_ixs[core_axes]
                if plan.sizes[label] not in (0, size):
                    raise ValueError(f"the arrays' sizes don't agree as {function} needs")
                plan.sizes[label], plan.steps[plan.arrays + core_axes] = size, stride
                core_axes += 1

        # It is the same on any number of threads, since a loop may round its last items otherwise.
        plan.block = in_even_blocks(plan.columns, 1 + int(TASK_NANOSECONDS / item_nanoseconds))
        if plan.columns >= 2 * LANES:
            plan.block = pieces(plan.block, LANES) * LANES
            self.merges_blocks = ufunc.core_enabled
        self.arrays, self.function, self.failure = arrays, function, failure
        self.has_threads = has_threads
        self.nanoseconds = item_nanoseconds * plan.rows * plan.columns

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        cdef Py_ssize_t tasks_in_row
        plan.data, threads = data, 1 if self.has_threads else threads
        if self.merges_blocks:  # each call makes a plan or a workspace, as for an FFT
            tasks_in_row = pieces(tasks_for(threads), plan.rows)
            plan.block *= max(1, plan.columns // plan.block // tasks_in_row)
        run_tasks(run_block, &plan, plan.rows * pieces(plan.columns, plan.block), threads)
        return FAILED if plan.invalid and self.failure is not None else DONE

    cdef object error(self, char** data):
        return np.linalg.LinAlgError(self.failure)
