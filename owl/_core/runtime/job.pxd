cdef enum Status:
    DONE
    SINGULAR  # done, but the chain rule gave an inf or a NaN
    FAILED  # the data is refused, and `error` says why


cdef class Job:
    cdef readonly tuple arrays
    cdef double nanoseconds  # a rough time on one thread
    cdef Py_ssize_t shared_bytes, bytes_per_thread  # of scratch space

    cdef Py_ssize_t scratch_bytes(self, int threads) noexcept nogil
    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil
    cdef object error(self, char** data)
    cdef int perform(
        self, char** data, char* scratch, int threads, double* unchecked
    ) except -1 nogil


cdef int check_signals() except -1 nogil


cdef inline int note_time(double* unchecked, double nanoseconds) except -1 nogil:
    """Add to the work done since signals were checked, and check them every 10 ms or so."""
    unchecked[0] += nanoseconds
    if unchecked[0] < 1e7:
        return 0
    unchecked[0] = 0
    return check_signals()


cdef inline Py_ssize_t in_lines(Py_ssize_t size) noexcept nogil:
    """Round a number of bytes up to whole cache lines."""
    return (size + 63) // 64 * 64
