"""Rearrangements that the reverse pass makes all the time, and that cost NumPy microseconds.

Each checks its own operands, and returns NotImplemented for what is unusual or wrong.
"""

cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from cython cimport floating
from libc.string cimport memset

from owl._core.runtime.memory cimport allocate
from owl._core.runtime.walk cimport MOST_AXES

import numpy as np

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    cnp.ndarray PyArray_NewFromDescr(
        type kind, cnp.dtype stolen, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides,
        void* data, int flags, void* original,
    )

cdef enum:
    SMALL = 4096  # elements; a larger result should come from the pool, and let other threads run

cdef type Array = np.ndarray, Number = np.generic


cdef cnp.ndarray as_array(x):
    """A plain array, or one without axes for a NumPy number, or else None."""
    if type(x) is Array:
        return <cnp.ndarray>x
    return cnp.PyArray_FROM_O(x) if isinstance(x, Number) else None


cdef bint read_shape(tuple shape, cnp.npy_intp* sizes) except -1:
    """Copy a shape, if an array of it can exist."""
    cdef double size = 16  # the bytes of the widest element
    if len(shape) > MOST_AXES:
        return False
    for axis, n in enumerate(shape):
        if not 0 <= n < 2**62:
            return False
        sizes[axis] = n
        size *= max(sizes[axis], 1)
    return size < 2.0**62


def broadcast_to(x, *, tuple shape):
    """Make a read-only view that repeats x."""
    cdef cnp.ndarray array = as_array(x)
    cdef cnp.npy_intp sizes[MOST_AXES]
    cdef cnp.npy_intp strides[MOST_AXES]
    cdef int ndim = len(shape), axis, own
    if array is None or array.ndim > ndim or not read_shape(shape, sizes):
        return NotImplemented
    for axis in range(ndim):
        own, strides[axis] = axis - ndim + array.ndim, 0
        if own >= 0 and array.shape[own] != 1:
            if array.shape[own] != sizes[axis]:
                return NotImplemented
            strides[axis] = array.strides[own]
    cdef cnp.dtype dtype = array.descr
    Py_INCREF(dtype)
    view = PyArray_NewFromDescr(Array, dtype, ndim, sizes, strides, array.data, 0, NULL)
    cnp.set_array_base(view, array)
    return view


def concatenate(*xs, int axis):
    """Join small arrays of one dtype."""
    cdef Py_ssize_t size = 0
    for x in xs:
        if type(x) is not Array or (<cnp.ndarray>x).descr is not (<cnp.ndarray>xs[0]).descr:
            return NotImplemented
        size += cnp.PyArray_SIZE(<cnp.ndarray>x)
    if size > SMALL:
        return NotImplemented
    try:
        return cnp.PyArray_GETCONTIGUOUS(cnp.PyArray_Concatenate(xs, axis))
    except ValueError:
        return NotImplemented


# Two arrays of one shape, from some axis on.
cdef struct Pair:
    int ndim
    const cnp.npy_intp* shape
    const cnp.npy_intp* to_strides
    const cnp.npy_intp* from_strides


cdef void add_into(floating* to, const floating* source, Pair pair) noexcept nogil:
    if pair.ndim == 0:
        to[0] += source[0]
        return
    cdef Py_ssize_t i, count = pair.shape[0], itemsize = sizeof(floating)
    cdef Py_ssize_t to_step = pair.to_strides[0] // itemsize
    cdef Py_ssize_t from_step = pair.from_strides[0] // itemsize
    if pair.ndim > 1:
        pair = Pair(pair.ndim - 1, pair.shape + 1, pair.to_strides + 1, pair.from_strides + 1)
        for i in range(count):
            add_into(to + i * to_step, source + i * from_step, pair)
    elif to_step == 1 and from_step == 1:  # so that the compiler vectorises it
        for i in range(count):
            to[i] += source[i]
    else:
        for i in range(count):
            to[i * to_step] += source[i * from_step]


cdef void add_piece(char* to, const char* source, Pair pair, int number) noexcept nogil:
    if number == cnp.NPY_FLOAT64:
        add_into(<double*>to, <const double*>source, pair)
    else:
        add_into(<float*>to, <const float*>source, pair)


def assemble(*pieces, tuple indices, tuple shape):
    """Add pieces of one float type into an array of zeros, each at its integers and slices."""
    cdef cnp.ndarray piece = as_array(pieces[0]) if pieces else None, total, part
    cdef cnp.npy_intp sizes[MOST_AXES]
    if piece is None or len(pieces) != len(indices) or not read_shape(shape, sizes):
        return NotImplemented
    cdef int number = cnp.PyArray_TYPE(piece)
    if number not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
        return NotImplemented
    total = allocate(len(shape), sizes, number)
    memset(total.data, 0, cnp.PyArray_NBYTES(total))
    cdef Pair pair
    for given, index in zip(pieces, indices):
        piece, part = as_array(given), total[(*index, ...)]
        if (
            piece is None
            or cnp.PyArray_TYPE(piece) != number
            or not cnp.PyArray_ISBEHAVED_RO(piece)
            or not cnp.PyArray_SAMESHAPE(piece, part)
        ):
            return NotImplemented
        pair = Pair(piece.ndim, piece.shape, part.strides, piece.strides)
        if cnp.PyArray_SIZE(piece) <= SMALL:
            add_piece(part.data, piece.data, pair, number)
        else:
            with nogil:
                add_piece(part.data, piece.data, pair, number)
    return total
