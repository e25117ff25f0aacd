"""LU factors of band matrices, and the systems that they solve."""

cimport numpy as cnp
from libc.limits cimport INT_MAX
from libc.string cimport memset

from owl._core.array.elimination cimport (
    Band, conjugate, eliminate, eliminate_tridiagonal, number, substitute, substitute_tridiagonal,
)
from owl._core.array.lapack cimport routine
from owl._core.array.stack cimport Stack, entry
from owl._core.runtime.job cimport DONE, FAILED, Job, Status

import numpy as np

cnp.import_array()

ctypedef void (*Gbtrf)(
    int* m, int* n, int* below, int* above, void* ab, int* ldab, int* pivots, int* info
) noexcept nogil
ctypedef void (*Pbtrf)(
    char* triangle, int* n, int* below, void* ab, int* ldab, int* info
) noexcept nogil

cdef enum:
    MOST_OWN_PRODUCTS = 256  # for each pivot. With more, LAPACK's wider vectors repay its calls

cdef dict PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}  # of LAPACK's names


cdef bint by_gbtrf(number* lu, Band band, Gbtrf gbtrf, int* pivots) noexcept nogil:
    cdef int size = band.size, below = band.below, above = band.above, width = band.width, info
    cdef number* column
    cdef number one = 1
    cdef Py_ssize_t j
    gbtrf(&size, &size, &below, &above, lu, &width, pivots, &info)
    for j in range(size):
        column = lu + j * band.width + band.reach
        column[0], column[below + 1] = one / column[0], <float>(pivots[j] - 1 - j)
    return info == 0


cdef bint by_pbtrf(number* lu, Band band, Pbtrf pbtrf) noexcept nogil:
    """Find Cholesky's factor, and share its diagonal out as LU does."""
    cdef int size = band.size, below = band.below, width = band.width, info
    cdef char triangle = c"L"
    cdef number* column
    cdef number root, reciprocal, one = 1
    cdef Py_ssize_t i, j
    pbtrf(&triangle, &size, &below, lu + band.reach, &width, &info)
    for j in range(size):
        column = lu + j * band.width + band.reach
        root, reciprocal = column[0], one / column[0]
        for i in range(1, min(band.below, size - 1 - j) + 1):
            column[i * (band.width - 1)] = conjugate(column[i]) * root
            column[i] = column[i] * reciprocal
        column[0] = reciprocal * reciprocal
    return info == 0


cdef class WithBand(Job):
    """Its first array holds the factors of a stack of matrices. Its others have the same dtype."""

    cdef Band band
    cdef Py_ssize_t count, pitch
    cdef char kind

    cdef int prepare(self, cnp.ndarray factors, Py_ssize_t below) except -1:
        count, size, width = (<object>factors).shape
        if factors.dtype.char not in PREFIXES or not factors.dtype.isnative:
            raise ValueError("the factors must be real or complex floats")
        if not (count and size and 0 <= below <= width - 2 and factors[0].flags.c_contiguous):
            raise ValueError("each matrix's factors must be in one piece, and have room for L")
        self.band = Band(size, below, 0, width - below - 2, width)
        self.count, self.pitch, self.kind = count, factors.strides[0], ord(factors.dtype.char)
        return 0

    cdef Stack stack(self, cnp.ndarray x, Py_ssize_t rows, Py_ssize_t columns) except *:
        if (<object>x).shape != (self.count, rows, columns) or x.dtype != chr(self.kind):
            raise ValueError(f"expected a stack of shape {self.count, rows, columns}, in one dtype")
        return Stack(NULL, x.strides[0], x.strides[1], x.strides[2])

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Py_ssize_t matrix
        for matrix in range(self.count):
            if not self.run_one(data[0] + matrix * self.pitch, data, matrix, scratch):
                return FAILED
        return DONE

    cdef bint run_one(self, char* lu, char** data, Py_ssize_t matrix, char* scratch) noexcept nogil:
        return True


cdef class FactoriseBand(WithBand):
    """Find the factors of each ``ab[i]``, which holds a matrix's diagonals as SciPy takes them.

    A Hermitian matrix that `is_definite` needs no swaps, and so no room for them in its factors.
    """

    cdef Stack ab
    cdef bint is_definite
    cdef void* lapack

    def __init__(
        self, cnp.ndarray ab not None, cnp.ndarray factors not None, Py_ssize_t below,
        bint is_definite,
    ):
        self.prepare(factors, below)
        self.band.above = above = self.band.reach - (0 if is_definite else below)
        if above < 0 or (is_definite and above != below):
            raise ValueError("the factors don't have the width that this band needs")
        self.ab = self.stack(ab, below + above + 1, self.band.size)
        self.arrays, self.is_definite = (factors, ab), is_definite
        if below * above > MOST_OWN_PRODUCTS and factors[0].size <= INT_MAX:
            name = "pbtrf" if is_definite else "gbtrf"
            self.lapack = routine(PREFIXES[factors.dtype.char] + name)
            self.shared_bytes = sizeof(int) * self.band.size
        self.nanoseconds = factors.size * (1 + 0.1 * below)

    cdef bint run_one(self, char* lu, char** data, Py_ssize_t matrix, char* scratch) noexcept nogil:
        cdef Stack ab = self.ab
        ab.data = data[1] + matrix * ab.matrix
        if self.kind == c"f":
            return factorise(self, <float*>lu, ab, scratch)
        if self.kind == c"d":
            return factorise(self, <double*>lu, ab, scratch)
        if self.kind == c"F":
            return factorise(self, <float complex*>lu, ab, scratch)
        return factorise(self, <double complex*>lu, ab, scratch)

    cdef object error(self, char** data):
        fault = "not positive definite" if self.is_definite else "singular"
        return np.linalg.LinAlgError(f"the band matrix is {fault}")


cdef bint factorise(FactoriseBand job, number* lu, Stack ab, char* scratch) noexcept nogil:
    cdef Band band = job.band
    cdef Py_ssize_t i, j
    cdef number* column
    memset(lu, 0, band.size * band.width * sizeof(number))
    for j in range(band.size):
        column = lu + j * band.width + band.reach
        for i in range(-min(band.above, j), min(band.below, band.size - 1 - j) + 1):
            column[i] = (<const number*>entry(&ab, 0, band.above + i, j))[0]
    if band.below == band.above == 1:
        return eliminate_tridiagonal(lu, band, job.is_definite)
    if job.lapack == NULL:
        return eliminate(lu, band, job.is_definite)
    if job.is_definite:
        return by_pbtrf(lu, band, <Pbtrf>job.lapack)
    return by_gbtrf(lu, band, <Gbtrf>job.lapack, <int*>scratch)


cdef class SolveBand(WithBand):
    """Set ``out[i]`` so that ``a[i] @ out[i] == b[i]``, for the a whose factors are given.

    With `transposed`, ``a[i].T`` stands in the place of ``a[i]``.
    """

    cdef Stack b
    cdef Py_ssize_t columns
    cdef bint transposed

    def __init__(
        self, cnp.ndarray factors not None, cnp.ndarray b not None, cnp.ndarray out not None,
        Py_ssize_t below, bint transposed,
    ):
        self.prepare(factors, below)
        self.columns = (<object>out).shape[2]
        self.b = self.stack(b, self.band.size, self.columns)
        self.stack(out, self.band.size, self.columns)
        if not (self.columns and out.flags.c_contiguous):
            raise ValueError("the solutions must be in one piece, and not empty")
        self.arrays, self.transposed = (factors, b, out), transposed
        self.nanoseconds = factors.size * (1 + 0.3 * self.columns)

    cdef bint run_one(self, char* lu, char** data, Py_ssize_t matrix, char* scratch) noexcept nogil:
        cdef Stack b = self.b
        cdef Py_ssize_t start = matrix * self.band.size * self.columns
        b.data = data[1] + matrix * b.matrix
        if self.kind == c"f":
            solve(self, <float*>lu, b, <float*>data[2] + start)
        elif self.kind == c"d":
            solve(self, <double*>lu, b, <double*>data[2] + start)
        elif self.kind == c"F":
            solve(self, <float complex*>lu, b, <float complex*>data[2] + start)
        else:
            solve(self, <double complex*>lu, b, <double complex*>data[2] + start)
        return True


cdef void solve(SolveBand job, number* lu, Stack b, number* x) noexcept nogil:
    cdef Py_ssize_t i, c, columns = job.columns
    for i in range(job.band.size):
        for c in range(columns):
            x[i * columns + c] = (<const number*>entry(&b, 0, i, c))[0]
    if columns == 1 and job.band.below == 1 and 1 <= job.band.reach <= 2:
        substitute_tridiagonal(lu, job.band, x, job.transposed)
    elif columns == 1:  # a constant, for which the C compiler makes a version of its own
        substitute(lu, job.band, x, 1, job.transposed)
    else:
        substitute(lu, job.band, x, columns, job.transposed)
