"""The one home of OpenMP: how many threads there are, when they pay, and the parallel loop."""

import os
import threading

from cython.parallel cimport prange, threadid

from owl._core.quota import cpu_quota


cdef extern from "openmp.h" nogil:
    bint OWL_OPENMP
    int omp_get_max_threads()
    int omp_get_num_procs()
    void omp_set_num_threads(int)
    void owl_release_threads()

HAS_OPENMP = OWL_OPENMP
MOST_THREADS = 1024  # OpenMP ends the process when it can't start a thread

# The least work for a thread, in nanoseconds: waking one takes about this long.
cdef double grain = 40e3

cdef bint set_by_environment = bool(os.environ.get("OMP_NUM_THREADS"))
cdef int quota = cpu_quota() or MOST_THREADS

# OpenMP keeps a count for each calling thread, and threadpoolctl works by changing it. So
# that count decides, and each thread copies the latest request into it once.
cdef int default_count = omp_get_max_threads()
cdef tuple request = None
cdef object adopted = threading.local()


def request_threads(int count):
    """Use `count` threads from now on, whichever Python thread calls a kernel."""
    global request
    request = adopted.request = (count,)
    omp_set_num_threads(count)


cpdef int thread_count() except -1:
    """The most threads that a kernel called from this thread may use."""
    if request is not None:
        known = getattr(adopted, "request", (default_count,))
        if known is not request:
            adopted.request = request
            if omp_get_max_threads() == known[0]:  # or else threadpoolctl is limiting it
                omp_set_num_threads(request[0])
    if request is not None or set_by_environment:
        return min(omp_get_max_threads(), MOST_THREADS)
    return min(omp_get_max_threads(), omp_get_num_procs(), quota)


def swap_grain(double nanoseconds):
    """Set the least work for a thread, and return the old value. Tests thread small work so."""
    global grain
    previous, grain = grain, nanoseconds
    return previous


cdef int threads_for(double nanoseconds) except -1:
    """The threads that pay for work which takes one thread about this long."""
    return 1 if nanoseconds < 2 * grain else threads_within(nanoseconds, thread_count())


cdef int threads_within(double nanoseconds, int most) noexcept nogil:
    return <int>max(1.0, min(nanoseconds / grain, <double>most))


cdef void run_tasks(Task task, void* job, Py_ssize_t count, int threads) noexcept nogil:
    cdef Py_ssize_t index
    if threads == 1 or count <= 1:
        for index in range(count):
            task(job, index, 0)
        return
    # Dynamic, so that a thread which wakes late or shares its core holds nobody up.
    for index in prange(count, schedule="dynamic", num_threads=threads):
        task(job, index, threadid())


def _release_threads():
    owl_release_threads()


# A forked child would wait for ever on threads that it did not inherit.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_threads)
