"""Read an array of any strides in contiguous blocks."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

ctypedef fused Word:
    uint8_t
    uint32_t
    uint64_t


cdef void begin_walk(Walk* walk, char* data, Py_ssize_t itemsize) noexcept nogil:
    walk.data, walk.itemsize = data, itemsize
    walk.ndim, walk.shape[0], walk.strides[0] = 1, 1, itemsize


cdef void add_outer_axis(Walk* walk, Py_ssize_t size, Py_ssize_t stride) noexcept nogil:
    cdef int last = walk.ndim - 1
    if size == 1:
        return
    if walk.shape[last] == 1:
        walk.shape[last], walk.strides[last] = size, stride
    elif stride == walk.shape[last] * walk.strides[last]:
        walk.shape[last] *= size
    else:
        walk.shape[last + 1], walk.strides[last + 1] = size, stride
        walk.ndim += 1


cdef char* element_at(const Walk* walk, Py_ssize_t position) noexcept nogil:
    cdef char* element = walk.data
    cdef int axis
    for axis in range(walk.ndim - 1):
        element += position % walk.shape[axis] * walk.strides[axis]
        position //= walk.shape[axis]
    return element + position * walk.strides[walk.ndim - 1]


cdef const char* fetch(
    const Walk* walk, Py_ssize_t position, Py_ssize_t count, char* buffer
) noexcept nogil:
    """`count` elements from `position` on: in place if they are contiguous, else in `buffer`."""
    cdef const char* source = element_at(walk, position)
    cdef Py_ssize_t index[MOST_AXES]
    cdef Py_ssize_t run, done = 0
    cdef int axis
    for axis in range(walk.ndim):
        index[axis] = position % walk.shape[axis]
        position //= walk.shape[axis]
    if walk.strides[0] == walk.itemsize and index[0] + count <= walk.shape[0]:
        return source

    while True:
        run = min(count - done, walk.shape[0] - index[0])
        copy_run(buffer + done * walk.itemsize, source, run, walk.strides[0], walk.itemsize)
        done += run
        if done == count:
            return buffer
        source -= index[0] * walk.strides[0]
        index[0] = 0
        for axis in range(1, walk.ndim):
            index[axis] += 1
            if index[axis] < walk.shape[axis]:
                source += walk.strides[axis]
                break
            source -= (walk.shape[axis] - 1) * walk.strides[axis]
            index[axis] = 0


cdef void copy_run(
    char* to, const char* source, Py_ssize_t count, Py_ssize_t stride, Py_ssize_t itemsize
) noexcept nogil:
    if stride == itemsize and count > 4:
        memcpy(to, source, count * itemsize)
    elif itemsize == 8:
        copy_words(<uint64_t*>to, source, count, stride)
    elif itemsize == 4:
        copy_words(<uint32_t*>to, source, count, stride)
    else:
        copy_words(<uint8_t*>to, source, count, stride)


cdef inline void copy_words(
    Word* to, const char* source, Py_ssize_t count, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i
    cdef Word repeated
    if stride == 0:
        repeated = (<const Word*>source)[0]
        for i in range(count):
            to[i] = repeated
    else:
        for i in range(count):
            to[i] = (<const Word*>(source + i * stride))[0]
