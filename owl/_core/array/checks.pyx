"""Jobs that pass their data on, or refuse it."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint64_t

from owl._core.runtime.job cimport DONE, FAILED, Job, Status

cnp.import_array()


cdef class CheckIndex(Job):
    """Copy indices into an axis of some size, counting the negative ones from the front."""

    cdef Py_ssize_t count
    cdef int64_t size

    def __init__(self, const int64_t[::1] indices not None, int64_t[::1] out not None, size):
        if indices.shape[0] != out.shape[0] or size < 0:
            raise ValueError("there must be a result for each index, and no negative size")
        self.arrays, self.count, self.size = (indices.base, out.base), out.shape[0], size
        self.nanoseconds = 0.5 * self.count

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef const uint64_t* indices = <const uint64_t*>data[0]
        cdef uint64_t* out = <uint64_t*>data[1]
        cdef uint64_t size = self.size, index, signs = 0
        cdef Py_ssize_t i
        # Only sign bits are tested, so that the baseline instructions can vectorise it.
        for i in range(self.count):
            index = out[i] = indices[i] + (size & (0 - (indices[i] >> 63)))
            signs |= index | (size - 1 - index)
        return FAILED if signs >> 63 else DONE

    cdef object error(self, char** data):
        cdef const int64_t* indices = <const int64_t*>data[0]
        cdef Py_ssize_t i = 0
        while i < self.count - 1 and -self.size <= indices[i] < self.size:
            i += 1
        return IndexError(f"index {indices[i]} is out of range for an axis of size {self.size}")


cdef class ToIndex(Job):
    """Convert whole numbers in ``range(size)`` to int64. Any other fills the complaint's ``{}``."""

    cdef Py_ssize_t count
    cdef int kind
    cdef double size
    cdef str complaint

    def __init__(self, cnp.ndarray numbers not None, int64_t[::1] out not None, size, complaint):
        self.kind = cnp.PyArray_TYPE(numbers)
        if self.kind not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64, cnp.NPY_INT64):
            raise TypeError("the numbers must be float32, float64 or int64")
        if not cnp.PyArray_ISCARRAY_RO(numbers) or cnp.PyArray_SIZE(numbers) != out.shape[0]:
            raise ValueError("the numbers must be contiguous, with a result for each")
        self.arrays, self.count = (numbers, out.base), out.shape[0]
        self.size, self.complaint, self.nanoseconds = min(size, 1 << 53), complaint, self.count

    cdef double _number(self, const char* numbers, Py_ssize_t i) noexcept nogil:
        if self.kind == cnp.NPY_INT64:
            return <double>(<const int64_t*>numbers)[i]
        if self.kind == cnp.NPY_FLOAT32:
            return (<const float*>numbers)[i]
        return (<const double*>numbers)[i]

    cdef bint _is_index(self, double number) noexcept nogil:
        return 0 <= number < self.size and <int64_t>number == number

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef Py_ssize_t i
        cdef double number
        for i in range(self.count):
            number = self._number(data[0], i)
            if not self._is_index(number):
                return FAILED
            (<int64_t*>data[1])[i] = <int64_t>number
        return DONE

    cdef object error(self, char** data):
        cdef Py_ssize_t i = 0
        while i < self.count - 1 and self._is_index(self._number(data[0], i)):
            i += 1
        if self.kind == cnp.NPY_INT64:
            return ValueError(self.complaint.replace("{}", str((<const int64_t*>data[0])[i])))
        return ValueError(self.complaint.replace("{}", str(self._number(data[0], i))))


cdef class Check(Job):
    """Copy a flag, which must be true. Otherwise the error is ``kind(reason)``."""

    cdef object kind, reason

    def __init__(self, cnp.ndarray holds not None, cnp.ndarray out not None, kind, reason):
        if cnp.PyArray_NBYTES(holds) != 1 or cnp.PyArray_NBYTES(out) != 1:
            raise ValueError("a check takes one flag, and gives one")
        self.arrays, self.kind, self.reason = (holds, out), kind, reason

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        (<uint8_t*>data[1])[0] = True
        return DONE if (<const uint8_t*>data[0])[0] else FAILED

    cdef object error(self, char** data):
        return self.kind(self.reason)
