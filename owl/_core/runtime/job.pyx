"""A kernel call that has been checked and planned, but not yet run."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals

from owl._core.runtime.memory cimport aligned_bytes
from owl._core.runtime.parallel cimport threads_for, threads_within

cnp.import_array()

cdef enum:
    MOST_ARRAYS = 10  # of a job that is run by itself


cdef class Job:
    """Work on `arrays`, planned from their shapes and strides alone.

    Calling a job runs it on those arrays. A `Program` runs it on others that are laid out
    alike, so a job holds none of their addresses, and `run` changes nothing in it.
    """

    def __call__(self):
        """Run, and tell whether the chain rule gave an inf or a NaN."""
        cdef char* data[MOST_ARRAYS]
        if self.arrays is None or len(self.arrays) > MOST_ARRAYS:
            raise TypeError("this job can run only as part of a program")
        for i, array in enumerate(self.arrays):
            data[i] = (<cnp.ndarray?>array).data
        cdef int threads = threads_for(self.nanoseconds)
        cdef Py_ssize_t size = self.scratch_bytes(threads)
        cdef cnp.ndarray space = aligned_bytes(size) if size else None
        cdef char* start = space.data if size else NULL
        cdef Status status
        with nogil:
            status = self.run(data, start, threads)
        if status == FAILED:
            raise self.error(data)
        return status == SINGULAR

    cdef Py_ssize_t scratch_bytes(self, int threads) noexcept nogil:
        return self.shared_bytes + threads * self.bytes_per_thread

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        return DONE

    cdef object error(self, char** data):
        """Make the exception for a run that has just failed on this data."""
        return RuntimeError(f"{type(self).__name__} failed")

    cdef int perform(
        self, char** data, char* scratch, int threads, double* unchecked
    ) except -1 nogil:
        """Run as part of a program, and tell whether the chain rule gave an inf or a NaN.

        A job that must raise an exception while it runs overrides this, and not `run`.
        """
        cdef Status status = self.run(data, scratch, threads_within(self.nanoseconds, threads))
        if status == FAILED:
            with gil:
                raise self.error(data)
        note_time(unchecked, self.nanoseconds)
        return status == SINGULAR


cdef int check_signals() except -1 nogil:
    with gil:
        return PyErr_CheckSignals()
