cimport numpy as cnp

cdef struct Address:
    Py_ssize_t region, offset


cdef class Frame:
    cdef cnp.ndarray arena, space, pointers
    # Programs by their serial numbers: the last to run here, and the last to need more room.
    cdef unsigned long long tenant, largest

    cdef cnp.ndarray grown(self, cnp.ndarray buffer, Py_ssize_t size)


cdef class Program:
    cdef list jobs, inputs, outputs, constants
    cdef list sizes  # of the regions, in bytes
    cdef cnp.ndarray entries, addresses, registers, constant_starts
    cdef cnp.ndarray extents  # of each address's owner, under AddressSanitizer only
    cdef Py_ssize_t arena_bytes, region_count, pointer_count
    cdef Py_ssize_t space_bytes  # for `space_threads` threads
    cdef int space_threads
    cdef unsigned long long serial
    cdef double longest, nanoseconds  # of any job, and of all
    cdef object on_singular, alarm
    cdef int detours

    cdef void prepare(self, char** starts, char* arena) noexcept nogil
    cdef int run(self, char** starts, char* space, int threads, double* unchecked) except -1 nogil
    cdef void fence_arena(
        self, char* arena, const Address* address, Py_ssize_t count
    ) noexcept nogil
    cdef Frame frame(self, int threads)
    cdef Py_ssize_t scratch_bytes(self, int threads) noexcept nogil
