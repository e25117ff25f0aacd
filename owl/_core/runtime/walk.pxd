cdef enum:
    MOST_AXES = 64  # NumPy's limit

# An array's elements in row-major order. Its axes are merged where they can be, and are
# listed from the innermost outwards.
cdef struct Walk:
    Py_ssize_t itemsize
    int ndim
    Py_ssize_t* shape
    Py_ssize_t* strides

cdef void begin_walk(Walk* walk, Py_ssize_t* room, int axes, Py_ssize_t itemsize) noexcept nogil
cdef void add_outer_axis(Walk* walk, Py_ssize_t size, Py_ssize_t stride) noexcept nogil
cdef const char* fetch(
    const Walk* walk, const char* data, Py_ssize_t position, Py_ssize_t count, char* buffer
) noexcept nogil
cdef void store(
    const Walk* walk, char* data, Py_ssize_t position, Py_ssize_t count, const char* block
) noexcept nogil
cdef void copy_run(
    char* to, const char* source, Py_ssize_t count, Py_ssize_t stride, Py_ssize_t itemsize
) noexcept nogil


cdef inline bint is_contiguous(const Walk* walk) noexcept nogil:
    return walk.ndim == 1 and walk.strides[0] == walk.itemsize
