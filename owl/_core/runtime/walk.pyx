"""Read and write an array of any strides in contiguous blocks."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memmove

ctypedef fused Word:
    uint8_t
    uint32_t
    uint64_t

cdef enum:
    SMALL_ITEM = 16

# Evenly spaced runs of elements in an array, which follow each other in a block.
cdef struct Rows:
    char* array
    char* block
    Py_ssize_t count, pitch, length, stride


cdef void begin_walk(Walk* walk, Py_ssize_t* room, int axes, Py_ssize_t itemsize) noexcept nogil:
    """Start a walk of one element. `room` holds two numbers for each of at least one axes."""
    walk.itemsize, walk.shape, walk.strides = itemsize, room, room + axes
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


cdef const char* fetch(
    const Walk* walk, const char* data, Py_ssize_t position, Py_ssize_t count, char* buffer
) noexcept nogil:
    """`count` elements from `position` on: in place if they are contiguous, else in `buffer`."""
    if is_contiguous(walk):
        return data + position * walk.itemsize
    return transfer(walk, <char*>data, position, count, buffer, False)


cdef void store(
    const Walk* walk, char* data, Py_ssize_t position, Py_ssize_t count, const char* block
) noexcept nogil:
    if is_contiguous(walk):
        memmove(data + position * walk.itemsize, block, count * walk.itemsize)
    else:
        transfer(walk, data, position, count, <char*>block, True)


cdef inline char* transfer(
    const Walk* walk, char* data, Py_ssize_t position, Py_ssize_t count, char* block, bint storing
) noexcept nogil:
    if walk.ndim > 2 and has_small_items(walk) and count >= 4 * SMALL_ITEM:
        if walk.itemsize == 8:
            move_items(walk, data, position, count, <uint64_t*>block, storing)
        elif walk.itemsize == 4:
            move_items(walk, data, position, count, <uint32_t*>block, storing)
        else:
            move_items(walk, data, position, count, <uint8_t*>block, storing)
        return block

    cdef Py_ssize_t index[MOST_AXES]
    cdef int axis
    for axis in range(walk.ndim - 1):
        index[axis] = position % walk.shape[axis]
        position //= walk.shape[axis]
    index[walk.ndim - 1] = position
    for axis in range(walk.ndim):
        data += index[axis] * walk.strides[axis]
    if not storing and walk.strides[0] == walk.itemsize and index[0] + count <= walk.shape[0]:
        return data

    cdef Rows rows = Rows(data, block, 1, walk.strides[walk.ndim > 1], 0, walk.strides[0])
    while True:
        rows.count, rows.length = 1, min(count, walk.shape[0] - index[0])
        if rows.length == walk.shape[0] < count:
            rows.count = walk.shape[1] - index[1]
            if rows.count * rows.length > count:
                rows.count = count // rows.length
        move_rows(&rows, walk.itemsize, storing)
        count -= rows.count * rows.length
        if count == 0:
            return block

        rows.block += rows.count * rows.length * walk.itemsize
        rows.array += rows.count * rows.pitch - index[0] * rows.stride
        index[0], index[1], axis = 0, index[1] + rows.count, 1
        while index[axis] == walk.shape[axis]:
            rows.array += walk.strides[axis + 1] - walk.shape[axis] * walk.strides[axis]
            index[axis], index[axis + 1] = 0, index[axis + 1] + 1
            axis += 1


cdef inline bint has_small_items(const Walk* walk) noexcept nogil:
    """Tell whether the outermost axis steps over only a few elements, as that of a batch may."""
    cdef Py_ssize_t size = 1
    cdef int axis
    for axis in range(walk.ndim - 1):
        size *= walk.shape[axis]
    return size <= SMALL_ITEM


cdef void move_items(
    const Walk* walk, char* data, Py_ssize_t position, Py_ssize_t count, Word* block, bint storing
) noexcept nogil:
    """Move by a table of one item's offsets, since its rows are too short to be worth a loop."""
    cdef Py_ssize_t offsets[SMALL_ITEM]
    cdef Py_ssize_t size = 1, pitch = walk.strides[walk.ndim - 1], i, last
    cdef int axis
    offsets[0] = 0
    for axis in range(walk.ndim - 1):
        for i in range(size, size * walk.shape[axis]):
            offsets[i] = offsets[i - size] + walk.strides[axis]
        size *= walk.shape[axis]
    data, position = data + position // size * pitch, position % size
    block -= position
    count += position
    while count > 0:
        last = min(size, count)
        if storing:
            for i in range(position, last):
                (<Word*>(data + offsets[i]))[0] = block[i]
        else:
            for i in range(position, last):
                block[i] = (<Word*>(data + offsets[i]))[0]
        data, block, count, position = data + pitch, block + size, count - size, 0


cdef void copy_run(
    char* to, const char* source, Py_ssize_t count, Py_ssize_t stride, Py_ssize_t itemsize
) noexcept nogil:
    cdef Rows rows = Rows(<char*>source, to, 1, 0, count, stride)
    move_rows(&rows, itemsize, False)


cdef inline void move_rows(const Rows* rows, Py_ssize_t itemsize, bint storing) noexcept nogil:
    if itemsize == 8:
        move_words(rows[0], <uint64_t*>rows.block, storing)
    elif itemsize == 4:
        move_words(rows[0], <uint32_t*>rows.block, storing)
    else:
        move_words(rows[0], <uint8_t*>rows.block, storing)


cdef inline void move_words(Rows rows, Word* block, bint storing) noexcept nogil:
    # Points in two or three dimensions make very short rows. A constant length unrolls them.
    if rows.length == 2:
        move_unrolled(rows, block, 2, storing)
    elif rows.length == 3:
        move_unrolled(rows, block, 3, storing)
    elif rows.stride == 2 * sizeof(Word) and not storing:
        fetch_alternate(rows, block)
    elif rows.stride == 0 and rows.length > 0 and not storing:
        repeat(rows, block)
    elif rows.stride == sizeof(Word) and rows.length > 8:
        move_contiguous(rows, block, storing)
    else:
        move_unrolled(rows, block, rows.length, storing)


cdef inline void move_unrolled(
    Rows rows, Word* block, Py_ssize_t length, bint storing
) noexcept nogil:
    cdef Py_ssize_t _, i
    for _ in range(rows.count):
        for i in range(length):
            if storing:
                (<Word*>(rows.array + i * rows.stride))[0] = block[i]
            else:
                block[i] = (<Word*>(rows.array + i * rows.stride))[0]
        rows.array, block = rows.array + rows.pitch, block + length


cdef inline void move_contiguous(Rows rows, Word* block, bint storing) noexcept nogil:
    cdef Py_ssize_t _
    for _ in range(rows.count):
        if storing:
            memcpy(rows.array, block, rows.length * sizeof(Word))
        else:
            memcpy(block, rows.array, rows.length * sizeof(Word))
        rows.array, block = rows.array + rows.pitch, block + rows.length


cdef inline void fetch_alternate(Rows rows, Word* block) noexcept nogil:
    """Read one part of complex numbers. The constant stride lets this be vectorised."""
    cdef Py_ssize_t _, i
    for _ in range(rows.count):
        for i in range(rows.length):
            block[i] = (<Word*>rows.array)[2 * i]
        rows.array, block = rows.array + rows.pitch, block + rows.length


cdef inline void repeat(Rows rows, Word* block) noexcept nogil:
    cdef Py_ssize_t _, i
    cdef Word word
    for _ in range(rows.count):
        word = (<Word*>rows.array)[0]
        for i in range(rows.length):
            block[i] = word
        rows.array, block = rows.array + rows.pitch, block + rows.length
