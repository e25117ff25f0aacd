"""Choose the instruction set that the vector routines run on."""

import os


cdef extern from "vector/targets.h":
    ctypedef struct Target "owl_target":
        const char* name
        bint supported
        const Routines* float32
        const Routines* float64

    Target owl_target_at(int level)

# From the slowest. The first is only in builds for testing.
LEVELS = ("emulated512", "baseline", "avx2", "avx512")

# Many CPUs lower their clock for a while after any 512-bit instruction. For work on fewer
# elements than this, that slows the Python code around it by more than the work gains.
cdef double BRIEF = 32768

cdef Target target, brief_target


def supported():
    """The names of the instruction sets that this build and this CPU both have."""
    return [name for level, name in enumerate(LEVELS) if owl_target_at(level).supported]


def selected():
    return target.name.decode()


def select(cap, bint even_for_brief_work=False):
    """Use the fastest supported instruction set that is no faster than `cap`."""
    global target, brief_target
    caps = LEVELS[LEVELS.index(supported()[0]):]
    if cap not in caps:
        raise ValueError(f"OWL_SIMD is {cap!r}, but must be one of {', '.join(caps)}")
    level = min(LEVELS.index(cap), LEVELS.index(supported().pop()))
    target = owl_target_at(level)
    brief_target = owl_target_at(level if even_for_brief_work else min(level, LEVELS.index("avx2")))


cdef const Routines* routines_for(Py_ssize_t itemsize) noexcept nogil:
    return target.float32 if itemsize == 4 else target.float64


cdef const Routines* routines_for_work(Py_ssize_t itemsize, double elements) noexcept nogil:
    if elements >= BRIEF:
        return routines_for(itemsize)
    return brief_target.float32 if itemsize == 4 else brief_target.float64


def panel_columns(Py_ssize_t itemsize):
    """The width of a panel of the register tile."""
    return routines_for(itemsize).panel_columns


cdef dict positions_in(const Operation* table):
    found = {}
    while table[len(found)].name != NULL:
        found[table[len(found)].name.decode()] = len(found)
    return found


cdef const Routines* BASELINE = owl_target_at(LEVELS.index("baseline")).float64
cdef dict OPERATIONS = positions_in(BASELINE.operations)
cdef dict GLUE = positions_in(BASELINE.glue)


def operation_names():
    """The elementwise operations on floats."""
    return list(OPERATIONS)


cdef const Operation* operation_named(str name, int itemsize, double elements) except NULL:
    if itemsize not in (4, 8):
        raise ValueError(f"there is no float of {itemsize} bytes")
    if name in GLUE:
        return &routines_for_work(itemsize, elements).glue[<int>GLUE[name]]
    return &routines_for_work(itemsize, elements).operations[<int>OPERATIONS[name]]


select(os.environ.get("OWL_SIMD", "").lower() or "avx512")
