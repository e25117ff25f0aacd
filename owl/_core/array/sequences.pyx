"""Jobs that walk along an axis in order, and give what NumPy gives. All arrays are C-ordered."""

cimport numpy as cnp
from libc.math cimport isnan
from libc.stdint cimport int64_t, uint64_t

from owl._core.runtime.job cimport DONE, Job, Status

cnp.import_array()

ctypedef fused Summand:
    float
    double
    uint64_t  # int64, but so that it may wrap round

ctypedef fused Ordered:
    float
    double
    int64_t


cdef class Sequential(Job):
    cdef int kind
    cdef Py_ssize_t rows, length, inner

    cdef int take(self, tuple arrays, tuple shapes, bint gives_indices) except -1:
        """Keep the operands and the result, which must have these shapes."""
        cdef cnp.ndarray array
        self.arrays, self.kind = arrays, cnp.PyArray_TYPE(arrays[0])
        kinds = [self.kind] * (len(arrays) - 1) + [cnp.NPY_INT64 if gives_indices else self.kind]
        for array, shape, kind in zip(arrays, shapes, kinds):
            if (<object>array).shape != shape or cnp.PyArray_TYPE(array) != kind:
                raise ValueError(f"expected arrays of shapes {shapes}, and of matching dtypes")
            if not cnp.PyArray_IS_C_CONTIGUOUS(array):
                raise ValueError("the arrays must be C-ordered")
        if self.kind not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64, cnp.NPY_INT64):
            raise ValueError("this job takes only float32, float64 and int64")
        return 0


cdef void accumulate(Accumulate job, const Summand* x, Summand* out) noexcept nogil:
    cdef Py_ssize_t _, i, inner = job.inner, size = job.length * inner
    for _ in range(job.rows):
        for i in range(min(inner, size)):
            out[i] = x[i]
        for i in range(inner, size):
            out[i] = out[i - inner] * x[i] if job.multiplies else out[i - inner] + x[i]
        x, out = x + size, out + size


cdef class Accumulate(Sequential):
    """Find the running sums, or products, along the second of three axes."""

    cdef bint multiplies

    def __init__(self, x, out, bint multiplies):
        self.rows, self.length, self.inner = x.shape
        self.take((x, out), (x.shape, x.shape), False)
        self.multiplies, self.nanoseconds = multiplies, 2 * x.size

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        if self.kind == cnp.NPY_FLOAT32:
            accumulate[float](self, <float*>data[0], <float*>data[1])
        elif self.kind == cnp.NPY_FLOAT64:
            accumulate[double](self, <double*>data[0], <double*>data[1])
        else:
            accumulate[uint64_t](self, <uint64_t*>data[0], <uint64_t*>data[1])
        return DONE


cdef void find_extrema(ArgExtremum job, const Ordered* x, int64_t* out) noexcept nogil:
    cdef Py_ssize_t row, i, found
    cdef Ordered best
    for row in range(job.rows):
        found, best = 0, x[0]
        for i in range(job.length):
            if not (x[i] <= best if job.is_max else x[i] >= best):
                found, best = i, x[i]
                if isnan(<double>best):
                    break
        out[row], x = found, x + job.length


cdef class ArgExtremum(Sequential):
    """Find the first NaN in each row, or else its first maximum or minimum."""

    cdef bint is_max

    def __init__(self, x, out, bint is_max):
        self.rows, self.length = x.shape
        if self.length == 0:
            raise ValueError("an empty row has no extremum")
        self.take((x, out), (x.shape, x.shape[:1]), True)
        self.is_max, self.nanoseconds = is_max, x.size

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        if self.kind == cnp.NPY_FLOAT32:
            find_extrema[float](self, <float*>data[0], <int64_t*>data[1])
        elif self.kind == cnp.NPY_FLOAT64:
            find_extrema[double](self, <double*>data[0], <int64_t*>data[1])
        else:
            find_extrema[int64_t](self, <int64_t*>data[0], <int64_t*>data[1])
        return DONE


cdef inline bint precedes(Ordered a, Ordered b) noexcept nogil:
    """Tell whether a sorts before b. NaN comes last."""
    return (a < b) | (isnan(<double>b) and not isnan(<double>a))


cdef void bisect(Search job, const Ordered* edges, const Ordered* x, int64_t* out) noexcept nogil:
    cdef Py_ssize_t i, low, count, half
    cdef bint is_past
    for i in range(job.rows):
        low, count = 0, job.length
        while count:
            half = count // 2
            if job.from_right:
                is_past = not precedes(x[i], edges[low + half])
            else:
                is_past = precedes(edges[low + half], x[i])
            low, count = low + is_past * (count - half), half  # no branch to mispredict
        out[i] = low


cdef class Search(Sequential):
    """Find where each element of a vector belongs among sorted edges."""

    cdef bint from_right

    def __init__(self, edges, x, out, bint from_right):
        (self.length,), (self.rows,) = edges.shape, x.shape
        self.take((edges, x, out), (edges.shape, x.shape, x.shape), True)
        self.from_right, self.nanoseconds = from_right, 3 * x.size * edges.size.bit_length()

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        if self.kind == cnp.NPY_FLOAT32:
            bisect[float](self, <float*>data[0], <float*>data[1], <int64_t*>data[2])
        elif self.kind == cnp.NPY_FLOAT64:
            bisect[double](self, <double*>data[0], <double*>data[1], <int64_t*>data[2])
        else:
            bisect[int64_t](self, <int64_t*>data[0], <int64_t*>data[1], <int64_t*>data[2])
        return DONE
