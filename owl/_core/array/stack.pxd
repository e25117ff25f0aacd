"""Stacks of matrices of any strides."""

cimport numpy as cnp

cdef struct Stack:
    char* data
    Py_ssize_t matrix, row, column  # strides


cdef inline char* entry(
    const Stack* stack, Py_ssize_t matrix, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    return stack.data + matrix * stack.matrix + row * stack.row + column * stack.column


cdef inline Stack stack_like(cnp.ndarray x, tuple shape, int type_number) except *:
    """Describe the strides of an array, which must have this shape and type."""
    if (<object>x).shape != shape or cnp.PyArray_TYPE(x) != type_number or 0 in shape:
        raise ValueError(f"expected a stack of shape {shape} that isn't empty, and one dtype")
    if type_number not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
        raise ValueError("a stack must hold floats")
    return Stack(NULL, x.strides[0], x.strides[1], x.strides[2])


cdef inline void multiples(Py_ssize_t* table, Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        table[i] = i * step
