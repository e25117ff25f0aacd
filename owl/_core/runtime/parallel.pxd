# One piece of a job. `thread` says whose scratch space it may use.
ctypedef void (*Task)(void* job, Py_ssize_t index, int thread) noexcept nogil

cdef int threads_for(double nanoseconds) except -1
cdef int threads_allowed(double nanoseconds) except -1
cdef int threads_within(double nanoseconds, int most) noexcept nogil
cdef void run_tasks(Task task, void* job, Py_ssize_t count, int threads) noexcept nogil


cdef inline Py_ssize_t pieces(Py_ssize_t total, Py_ssize_t each) noexcept nogil:
    return (total + each - 1) // each


cdef inline Py_ssize_t in_even_blocks(Py_ssize_t total, Py_ssize_t most) noexcept nogil:
    """The size of blocks that are as few as can be, and then as small."""
    return pieces(total, pieces(total, most))


cdef inline Py_ssize_t tasks_for(int threads) noexcept nogil:
    """Enough tasks to even out threads that run at different speeds."""
    return 1 if threads == 1 else 4 * threads
