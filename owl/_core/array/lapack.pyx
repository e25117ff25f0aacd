"""What follows from the LU factors of small matrices, by SciPy's LAPACK and without Python.

Like NumPy, these work in double precision whatever they are given.
"""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.math cimport exp, fabs, log

from owl._core.array.stack cimport Stack, entry, stack_like
from owl._core.runtime.job cimport DONE, FAILED, Job, Status

import importlib

import numpy as np

cnp.import_array()

ctypedef void (*Getrf)(int* m, int* n, double* a, int* lda, int* pivots, int* info) noexcept nogil
ctypedef void (*Getrs)(
    char* transposed, int* n, int* columns, double* a, int* lda, int* pivots, double* b, int* ldb,
    int* info,
) noexcept nogil

cdef enum:
    MOST_ELEMENTS = 1 << 24  # of one matrix, so that LAPACK's ints can index it

cdef enum Measure:
    DET, DET_SIGN, LOG_DET

cdef dict MEASURES = {"det": DET, "det_sign": DET_SIGN, "log_det": LOG_DET}


cdef void* routine(str name) except NULL:
    """Look a routine up on first use, so that owl needs SciPy neither to build nor to import."""
    capsule = importlib.import_module("scipy.linalg.cython_lapack").__pyx_capi__[name]
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef class ByFactors(Job):
    """Its scratch space holds a matrix and right-hand sides in LAPACK's order, and the pivots."""

    cdef Stack a, out
    cdef Py_ssize_t count, itemsize
    cdef int size, columns
    cdef Getrf getrf

    cdef int prepare(self, cnp.ndarray a, Py_ssize_t columns) except -1:
        count, size, _ = (<object>a).shape
        if size * max(size, columns) > MOST_ELEMENTS:
            raise ValueError("the matrices are too large for this job")
        self.count, self.size, self.columns, self.itemsize = count, size, columns, a.itemsize
        self.a = stack_like(a, (count, size, size), cnp.PyArray_TYPE(a))
        self.getrf = <Getrf>routine("dgetrf")
        self.shared_bytes = sizeof(double) * size * (size + columns + 1)
        self.nanoseconds = count * (200 + 0.1 * size * size * (size + 3 * columns))
        return 0

    cdef void load(
        self, Stack stack, char* data, Py_ssize_t matrix, int columns, double* to
    ) noexcept nogil:
        cdef const char* source
        cdef Py_ssize_t i, j
        stack.data = data
        for i in range(self.size):
            for j in range(columns):
                source = entry(&stack, matrix, i, j)
                if self.itemsize == 8:
                    to[j * self.size + i] = (<const double*>source)[0]
                else:
                    to[j * self.size + i] = (<const float*>source)[0]

    cdef void put(self, char* to, double number) noexcept nogil:
        if self.itemsize == 8:
            (<double*>to)[0] = number
        else:
            (<float*>to)[0] = <float>number

    cdef bint factorise(self, char* data, Py_ssize_t matrix, double* lu) noexcept nogil:
        """Tell whether the matrix is regular."""
        cdef int size = self.size, info
        self.load(self.a, data, matrix, size, lu)
        self.getrf(&size, &size, lu, &size, self.pivots(lu), &info)
        return info == 0

    cdef inline int* pivots(self, double* lu) noexcept nogil:
        return <int*>(lu + self.size * (self.size + self.columns))


cdef class Solve(ByFactors):
    """Set ``out[i]`` so that ``a[i] @ out[i] == b[i]``. Without b, set it to the inverse."""

    cdef Stack b
    cdef bint inverts
    cdef Getrs getrs

    def __init__(self, cnp.ndarray a not None, cnp.ndarray b, cnp.ndarray out not None):
        _, _, columns = (<object>out).shape
        self.prepare(a, columns)
        shape, kind = (self.count, self.size, self.columns), cnp.PyArray_TYPE(a)
        self.out, self.inverts = stack_like(out, shape, kind), b is None
        self.b = stack_like(a if b is None else b, shape, kind)
        self.getrs = <Getrs>routine("dgetrs")
        self.arrays = (a, out) if b is None else (a, out, b)

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef double* lu = <double*>scratch
        cdef double* x = lu + self.size * self.size
        cdef int size = self.size, columns = self.columns, info
        cdef char plain = c"N"
        cdef Stack out = self.out
        cdef Py_ssize_t matrix, i, j
        out.data = data[1]
        for matrix in range(self.count):
            if (matrix == 0 or self.a.matrix != 0) and not self.factorise(data[0], matrix, lu):
                return FAILED
            if self.inverts:
                for i in range(size * size):
                    x[i] = i % (size + 1) == 0
            else:
                self.load(self.b, data[2], matrix, columns, x)
            self.getrs(&plain, &size, &columns, lu, &size, self.pivots(lu), x, &size, &info)
            for i in range(size):
                for j in range(columns):
                    self.put(entry(&out, matrix, i, j), x[j * size + i])
        return DONE

    cdef object error(self, char** data):
        return np.linalg.LinAlgError(f"{'inv' if self.inverts else 'solve'}: Singular matrix")


cdef class Determinant(ByFactors):
    """Set ``out[i, 0, 0]`` to the ``det``, ``det_sign`` or ``log_det`` of ``a[i]``."""

    cdef Measure measure

    def __init__(self, cnp.ndarray a not None, cnp.ndarray out not None, str measure):
        self.prepare(a, 0)
        self.out = stack_like(out, (self.count, 1, 1), cnp.PyArray_TYPE(a))
        self.arrays, self.measure = (a, out), MEASURES[measure]

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef double* lu = <double*>scratch
        cdef double sign, logarithm, pivot
        cdef Py_ssize_t matrix, i
        for matrix in range(self.count):
            sign, logarithm = 1, 0
            if not self.factorise(data[0], matrix, lu):
                sign, logarithm = 0, log(0)
            for i in range(self.size if sign else 0):
                pivot = lu[i * (self.size + 1)]
                logarithm += log(fabs(pivot))
                if (pivot < 0) != (self.pivots(lu)[i] != i + 1):
                    sign = -sign
            if self.measure == DET:
                sign *= exp(logarithm)
            self.put(
                data[1] + matrix * self.out.matrix, logarithm if self.measure == LOG_DET else sign
            )
        return DONE
