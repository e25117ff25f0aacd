"""The inner loops of NumPy's and SciPy's ufuncs, run without Python and on owl's threads."""

cimport numpy as cnp
from libc.string cimport memcpy

from owl._core.runtime.job cimport DONE, FAILED, Job, Status
from owl._core.runtime.parallel cimport in_even_blocks, pieces, run_tasks

import numpy as np

cnp.import_array()
cnp.import_ufunc()


cdef extern from "<fenv.h>" nogil:
    int FE_INVALID
    int feclearexcept(int flags)
    int fetestexcept(int flags)

ctypedef void (*InnerLoop)(
    char** data, const cnp.npy_intp* sizes, const cnp.npy_intp* steps, void* context
) noexcept nogil

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct Ufunc "PyUFuncObject":
        int nargs, ntypes, core_enabled
        void** functions
        void** data
        const char* types
        int* core_num_dims
        int* core_dim_ixs

cdef enum:
    MOST_ARRAYS = 8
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
    feclearexcept(FE_INVALID)
    plan.loop(starts, sizes, plan.steps, plan.context)
    if fetestexcept(FE_INVALID):
        plan.invalid = True


cdef class Loop(Job):
    """Apply a ufunc to its operands and results, whose first two axes are alike and count items.

    Any further axes are a generalised ufunc's own. Those of ``numpy.linalg`` report a failure as an
    invalid operation, which raises ``LinAlgError(failure)`` if `failure` is given.
    """

    cdef Plan plan
    cdef object function, failure

    def __init__(self, function, tuple arrays, double item_nanoseconds, failure=None):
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
        self.arrays, self.function, self.failure = arrays, function, failure
        self.nanoseconds = item_nanoseconds * plan.rows * plan.columns

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        plan.data = data
        run_tasks(run_block, &plan, plan.rows * pieces(plan.columns, plan.block), threads)
        return FAILED if plan.invalid and self.failure is not None else DONE

    cdef object error(self, char** data):
        return np.linalg.LinAlgError(self.failure)
