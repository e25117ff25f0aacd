"""The one home of OpenMP: how many threads there are, when they pay, and the parallel loop."""

import os
import threading

from cython.parallel cimport parallel, threadid
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from owl._core.runtime.quota import cpu_quota


cdef extern from "runtime/openmp.h" nogil:
    bint OWL_OPENMP
    int omp_get_max_threads()
    int omp_get_num_procs()
    void omp_set_num_threads(int)
    void owl_release_threads()
    Py_ssize_t owl_claim(Py_ssize_t* counter)

    ctypedef struct Team "owl_team":
        int size, limit, misses
        double spell, idle_since

    Team team "owl_own_team"

cdef extern from "runtime/subnormals.h" nogil:
    bint swap_flushing "owl_swap_flushing"(bint is_on)

HAS_OPENMP = OWL_OPENMP
MOST_THREADS = 1024  # OpenMP ends the process when it can't start a thread

# The least work for a thread, in nanoseconds: waking one takes about this long.
cdef double grain = 40e3

cdef enum:
    AWAKE_SHARE = 6  # a thread that is still spinning pays for this much less work
    SPIN_NANOSECONDS = 30_000  # for how long it does, more or less
    SPELL_GRAINS = 4  # brief jobs that follow closely wake the threads after this much work
    PENALTY_GRAINS = 50  # ... or this much, once the threads have proved not to stay awake
    MOST_RANGES = 64

# Tasks that one thread starts on. Each range has a cache line to itself.
cdef struct Range:
    Py_ssize_t next, end
    Py_ssize_t padding[6]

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


cdef inline double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return 1e9 * time.tv_sec + time.tv_nsec


cdef int threads_for(double nanoseconds) except -1:
    """The threads that pay for work which takes one thread about this long."""
    return threads_within(nanoseconds, threads_allowed(nanoseconds))


cdef int threads_allowed(double nanoseconds) except -1:
    """The most threads that could ever pay for such work."""
    if nanoseconds * AWAKE_SHARE < 2 * grain:
        return 1
    team.limit = thread_count()
    return <int>min(nanoseconds * AWAKE_SHARE / grain, <double>team.limit)


cdef int threads_within(double nanoseconds, int most) noexcept nogil:
    """Like `threads_for`, out of those allowed. A spell of brief jobs keeps threads awake."""
    if most == 1 or nanoseconds * AWAKE_SHARE < 2 * grain:
        return 1
    cdef double start = now()
    if start - team.idle_since > SPIN_NANOSECONDS:
        team.spell = min(team.spell, 0.0)
    team.spell, team.idle_since = team.spell + nanoseconds, start + nanoseconds
    if team.spell - nanoseconds > SPELL_GRAINS * grain:
        nanoseconds *= AWAKE_SHARE
    return <int>max(1.0, min(nanoseconds / grain, <double>most))


cdef Py_ssize_t work_through(
    Task task, void* job, Range* ranges, int count, int thread, bint flushes
) noexcept nogil:
    """Run a thread's own range and then help with the others. Return how many tasks it ran."""
    cdef Py_ssize_t done = 0, index
    cdef Range* current
    cdef int i
    flushes = swap_flushing(flushes)
    for i in range(count):
        current = &ranges[(thread + i) % count]
        index = owl_claim(&current.next)
        while index < current.end:
            task(job, index, thread)
            done, index = done + 1, owl_claim(&current.next)
    swap_flushing(flushes)
    return done


cdef void run_tasks(Task task, void* job, Py_ssize_t count, int threads) noexcept nogil:
    """Each thread starts on a range of its own, so it meets the data that it left in its cache.

    It then takes from the others, so that one which wakes late or shares its core delays nobody.
    """
    cdef Py_ssize_t i
    if threads == 1 or count <= 1:
        for i in range(count):
            task(job, i, 0)
        return
    cdef Range ranges[MOST_RANGES]
    cdef int used = min(threads, <int>MOST_RANGES)
    for i in range(used):
        ranges[i].next, ranges[i].end = pieces(i * count, used), pieces((i + 1) * count, used)

    # GCC's runtime ends the threads that a smaller team leaves out, so ours doesn't shrink.
    team.size = max(threads, min(team.size, team.limit))
    cdef Py_ssize_t done[1]
    cdef bint flushes = swap_flushing(False)  # or a thread that starts now would keep that mode
    with parallel(num_threads=team.size):
        if threadid() == 0:
            done[0] = work_through(task, job, ranges, used, 0, flushes)
        elif threadid() < threads:
            work_through(task, job, ranges, used, threadid(), flushes)
    swap_flushing(flushes)

    # The others were asleep if this thread did it all. If it did nothing, one has taken its core.
    team.idle_since, team.misses = now(), 0 if 0 < done[0] < count else team.misses + 1
    if team.misses > 1:
        team.spell = -PENALTY_GRAINS * grain


cdef int count_at_fork


def _before_fork():
    """End the threads, or the child would wait for ever on those that it did not inherit."""
    global count_at_fork
    count_at_fork = omp_get_max_threads()
    owl_release_threads()


def _in_child():
    omp_set_num_threads(count_at_fork)  # LLVM's runtime starts afresh


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
