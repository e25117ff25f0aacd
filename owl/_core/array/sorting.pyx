"""NumPy's own sorts, run without Python. So even an unstable one orders ties as NumPy does."""

cimport numpy as cnp

from owl._core.runtime.job cimport DONE, FAILED, Job, Status
from owl._core.runtime.parallel cimport pieces, run_tasks, tasks_for

cnp.import_array()

ctypedef int (*Sorter)(void* row, cnp.npy_intp* order, cnp.npy_intp n, void* array) noexcept nogil

cdef extern from "numpy/arrayobject.h":
    ctypedef struct Methods "PyArray_ArrFuncs":
        Sorter* argsort

    Methods* methods_of "PyDataType_GetArrFuncs"(cnp.dtype dtype)

cdef struct Plan:
    Sorter sorter
    Py_ssize_t rows, length, pitch, block
    char* x
    cnp.npy_intp* out
    bint failed


cdef Sorter sorter_for(cnp.dtype dtype, bint stable) noexcept:
    if not cnp.PyTypeNum_ISNUMBER(dtype.type_num) or not cnp.PyArray_ISNBO(dtype.byteorder):
        return NULL
    return methods_of(dtype).argsort[<int>(cnp.NPY_MERGESORT if stable else cnp.NPY_QUICKSORT)]


def can_sort(cnp.dtype dtype not None, bint stable):
    """Tell whether NumPy has such a sort that needs no Python."""
    return sorter_for(dtype, stable) != NULL


cdef void sort_rows(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef Plan* plan = <Plan*>data
    cdef cnp.npy_intp* order
    cdef Py_ssize_t row, i
    for row in range(task * plan.block, min((task + 1) * plan.block, plan.rows)):
        order = plan.out + row * plan.length
        for i in range(plan.length):
            order[i] = i
        if plan.sorter(plan.x + row * plan.pitch, order, plan.length, NULL) < 0:
            plan.failed = True


cdef class ArgSort(Job):
    """Find the order of each row of a C-ordered matrix."""

    cdef Plan plan

    def __init__(self, cnp.ndarray x not None, cnp.ndarray out not None, bint stable):
        cdef Plan* plan = &self.plan
        plan.rows, plan.length = shape = (<object>x).shape
        plan.sorter, plan.pitch = sorter_for(x.dtype, stable), plan.length * x.itemsize
        if plan.sorter == NULL or not cnp.PyArray_ISCARRAY_RO(x) or not x.size:
            raise ValueError("expected a C-ordered matrix of numbers that isn't empty")
        if (<object>out).shape != shape or out.dtype != "intp" or not cnp.PyArray_ISCARRAY(out):
            raise ValueError(f"expected C-ordered room for indices of shape {shape}")
        self.arrays, self.nanoseconds = (x, out), 4.0 * x.size * shape[1].bit_length()

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Plan plan = self.plan
        plan.x, plan.out = data[0], <cnp.npy_intp*>data[1]
        plan.block = pieces(plan.rows, tasks_for(threads))
        run_tasks(sort_rows, &plan, pieces(plan.rows, plan.block), threads)
        return FAILED if plan.failed else DONE

    cdef object error(self, char** data):
        return MemoryError("argsort: there is no room to sort in")
