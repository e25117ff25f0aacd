"""SciPy's LAPACK, for other jobs."""

cdef void* routine(str name) except NULL
