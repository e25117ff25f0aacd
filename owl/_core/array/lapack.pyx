"""LU factors and what follows from them, by SciPy's LAPACK and without Python.

Like NumPy, these work in double precision whatever they are given. The factors of an n by n matrix
are n + 1 rows of n doubles: the columns of LU as LAPACK leaves them, and then room for its pivots.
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
    MOST_ELEMENTS = 1 << 24  # that LAPACK gets at once, so that its ints can index them
    MOST_COLUMNS = 1024  # that are solved for at once
    MOST_OWN_PRODUCTS = 20_000  # of a solve. OpenBLAS wakes its threads for one of any size

cdef enum Measure:
    DET, DET_SIGN, LOG_DET

cdef dict MEASURES = {"det": DET, "det_sign": DET_SIGN, "log_det": LOG_DET}


cdef void* routine(str name) except NULL:
    """Look a routine up on first use, so that owl needs SciPy neither to build nor to import."""
    capsule = importlib.import_module("scipy.linalg.cython_lapack").__pyx_capi__[name]
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef void substitute(const double* lu, const int* pivots, Py_ssize_t n, double* x) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double known
    for j in range(n):
        x[j], x[pivots[j] - 1] = x[pivots[j] - 1], x[j]
    for j in range(n):
        known = x[j]
        for i in range(j + 1, n):
            x[i] -= lu[j * n + i] * known
    for j in reversed(range(n)):
        x[j] = known = x[j] / lu[j * n + j]
        for i in range(j):
            x[i] -= lu[j * n + i] * known


cdef void substitute_transposed(
    const double* lu, const int* pivots, Py_ssize_t n, double* x
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double known
    for j in range(n):
        x[j] = known = x[j] / lu[j * n + j]
        for i in range(j + 1, n):
            x[i] -= lu[i * n + j] * known
    for j in reversed(range(n)):
        known = x[j]
        for i in range(j):
            x[i] -= lu[i * n + j] * known
    for j in reversed(range(n)):
        x[j], x[pivots[j] - 1] = x[pivots[j] - 1], x[j]


cdef class WithFactors(Job):
    """Its first array holds the factors. Its others have floats of `itemsize` bytes."""

    cdef Py_ssize_t count, pitch, itemsize
    cdef int size

    cdef int prepare(self, cnp.ndarray factors, Py_ssize_t itemsize) except -1:
        count, _, size = (<object>factors).shape
        stack_like(factors, (count, size + 1, size), cnp.NPY_FLOAT64)
        if size * size > MOST_ELEMENTS or not factors[0].flags.c_contiguous:
            raise ValueError("each matrix's factors must be in one piece, and not too large")
        self.count, self.size, self.pitch, self.itemsize = count, size, factors.strides[0], itemsize
        return 0

    cdef inline int* pivots(self, double* lu) noexcept nogil:
        return <int*>(lu + self.size * self.size)

    cdef inline double get(self, const char* source) noexcept nogil:
        return (<const double*>source)[0] if self.itemsize == 8 else (<const float*>source)[0]

    cdef inline void put(self, char* to, double number) noexcept nogil:
        if self.itemsize == 8:
            (<double*>to)[0] = number
        else:
            (<float*>to)[0] = <float>number


cdef class Factorise(WithFactors):
    """Find the factors of each ``a[i]``. A singular matrix has them too."""

    cdef Stack a
    cdef Getrf getrf

    def __init__(self, cnp.ndarray a not None, cnp.ndarray factors not None):
        self.prepare(factors, a.itemsize)
        self.a = stack_like(a, (self.count, self.size, self.size), cnp.PyArray_TYPE(a))
        self.arrays, self.getrf = (factors, a), <Getrf>routine("dgetrf")
        self.nanoseconds = self.count * (100 + 0.05 * <double>self.size ** 3)

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Stack a = self.a
        cdef double* lu
        cdef int size = self.size, info
        cdef Py_ssize_t matrix, i, j
        a.data = data[1]
        for matrix in range(self.count):
            lu = <double*>(data[0] + matrix * self.pitch)
            for j in range(size):
                for i in range(size):
                    lu[j * size + i] = self.get(entry(&a, matrix, i, j))
            self.getrf(&size, &size, lu, &size, self.pivots(lu), &info)
        return DONE


cdef class Solve(WithFactors):
    """Set ``out[i]`` so that ``a[i] @ out[i] == b[i]``, for the a whose factors are given.

    Without b, set it to the inverse. With `transposed`, ``a[i].T`` stands in the place of ``a[i]``.
    """

    cdef Stack b, out
    cdef Py_ssize_t columns
    cdef bint inverts, transposed
    cdef Getrs getrs

    def __init__(
        self, cnp.ndarray factors not None, cnp.ndarray b, cnp.ndarray out not None, bint transposed
    ):
        self.prepare(factors, out.itemsize)
        self.columns = self.size if b is None else (<object>b).shape[2]
        shape, kind = (self.count, self.size, self.columns), cnp.PyArray_TYPE(out)
        self.arrays = factors, out, out if b is None else b
        self.out, self.b = stack_like(out, shape, kind), stack_like(self.arrays[2], shape, kind)
        self.inverts, self.transposed, self.getrs = b is None, transposed, <Getrs>routine("dgetrs")
        self.shared_bytes = sizeof(double) * self.size * min(self.columns, MOST_COLUMNS)
        self.nanoseconds = self.count * (100 + 0.2 * self.size * self.size * self.columns)

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef double* lu
        cdef Py_ssize_t matrix, i, left
        for matrix in range(self.count):
            lu = <double*>(data[0] + matrix * self.pitch)
            for i in range(self.size):
                if lu[i * (self.size + 1)] == 0:
                    return FAILED
            left = 0
            while left < self.columns:
                self.solve_columns(data, lu, matrix, left, <double*>scratch)
                left += MOST_COLUMNS
        return DONE

    cdef void solve_columns(
        self, char** data, double* lu, Py_ssize_t matrix, Py_ssize_t left, double* x
    ) noexcept nogil:
        cdef int size = self.size, columns = min(MOST_COLUMNS, self.columns - left), info
        cdef char form = c"T" if self.transposed else c"N"
        cdef Stack out = self.out, b = self.b
        cdef Py_ssize_t i, j
        out.data, b.data = data[1], data[2]
        for j in range(columns):
            for i in range(size):
                if self.inverts:
                    x[j * size + i] = i == left + j
                else:
                    x[j * size + i] = self.get(entry(&b, matrix, i, left + j))
        if <double>size * size * columns > MOST_OWN_PRODUCTS:
            self.getrs(&form, &size, &columns, lu, &size, self.pivots(lu), x, &size, &info)
        elif self.transposed:
            for j in range(columns):
                substitute_transposed(lu, self.pivots(lu), size, x + j * size)
        else:
            for j in range(columns):
                substitute(lu, self.pivots(lu), size, x + j * size)
        for i in range(size):
            for j in range(columns):
                self.put(entry(&out, matrix, i, left + j), x[j * size + i])

    cdef object error(self, char** data):
        return np.linalg.LinAlgError(f"{'inv' if self.inverts else 'solve'}: Singular matrix")


cdef class Determinant(WithFactors):
    """Set ``out[i, 0, 0]`` to the ``det``, ``det_sign`` or ``log_det`` of each matrix."""

    cdef Py_ssize_t step
    cdef Measure measure

    def __init__(self, cnp.ndarray factors not None, cnp.ndarray out not None, str measure):
        self.prepare(factors, out.itemsize)
        self.step = stack_like(out, (self.count, 1, 1), cnp.PyArray_TYPE(out)).matrix
        self.arrays, self.measure = (factors, out), MEASURES[measure]
        self.nanoseconds = 10.0 * self.count * self.size

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef double* lu
        cdef double sign, logarithm, pivot
        cdef Py_ssize_t matrix, i
        for matrix in range(self.count):
            lu, sign, logarithm = <double*>(data[0] + matrix * self.pitch), 1, 0
            for i in range(self.size):
                pivot = lu[i * (self.size + 1)]
                if pivot == 0:
                    sign, logarithm = 0, log(0)
                    break
                logarithm += log(fabs(pivot))
                if (pivot < 0) != (self.pivots(lu)[i] != i + 1):
                    sign = -sign
            if self.measure == DET:
                sign *= exp(logarithm)
            self.put(data[1] + matrix * self.step, logarithm if self.measure == LOG_DET else sign)
        return DONE
