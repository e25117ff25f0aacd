cdef extern from "runtime/fence.h" nogil:
    bint FENCED "OWL_FENCED"
    void forbid "owl_forbid"(const void* start, size_t size)
    void allow "owl_allow"(const void* start, size_t size)
