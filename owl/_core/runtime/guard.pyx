"""Check, in nanoseconds for each, that variables, attributes and arrays hold what they held."""

cimport numpy as cnp
from cpython.dict cimport PyDict_Check, PyDict_CheckExact, PyDict_GetItemWithError, PyDict_Next
from cpython.list cimport PyList_Check, PyList_GET_ITEM, PyList_GET_SIZE
from cpython.cellobject cimport PyCell_Check
from cpython.function cimport PyFunction_Check
from cpython.object cimport PyObject, PyObject_GenericGetAttr
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.string cimport memcmp

cnp.import_array()


cdef extern from "Python.h":  # these borrow, and give NULL for None or for an empty cell
    PyObject* PyCell_GET(object cell)
    PyObject* PyFunction_GET_CODE(object function)
    PyObject* PyFunction_GET_DEFAULTS(object function)
    PyObject* PyFunction_GET_KW_DEFAULTS(object function)

# Most of what is checked lies in functions and cells, which can be read without a lookup.
cdef enum Way:
    BY_ITEM, BY_ATTRIBUTE, IN_CELL, IN_CODE, IN_DEFAULTS, IN_KEYWORD_DEFAULTS

cdef dict FUNCTION_WAYS = {
    "__code__": IN_CODE, "__defaults__": IN_DEFAULTS, "__kwdefaults__": IN_KEYWORD_DEFAULTS
}


class _Missing:
    def __repr__(self):
        return "<nothing>"


cdef int CONTIGUOUS = cnp.NPY_ARRAY_C_CONTIGUOUS | cnp.NPY_ARRAY_F_CONTIGUOUS
cdef object missing = _Missing()
MISSING = missing


cpdef object item_of(holder, key):
    """Read from a dict, a list or a tuple without running a subclass's code, or give MISSING."""
    cdef PyObject* found
    cdef Py_ssize_t i
    if PyDict_Check(holder):
        found = PyDict_GetItemWithError(holder, key)
        return missing if found == NULL else <object>found
    i = key
    if PyList_Check(holder):
        return <object>PyList_GET_ITEM(holder, i) if 0 <= i < PyList_GET_SIZE(holder) else missing
    if isinstance(holder, tuple) and 0 <= i < PyTuple_GET_SIZE(holder):
        return <object>PyTuple_GET_ITEM(holder, i)
    return missing


cpdef object attribute_of(holder, str name):
    """Read an attribute without running ``__getattr__``, or give MISSING."""
    try:
        return PyObject_GenericGetAttr(holder, name)
    except (AttributeError, ValueError):  # the second is an empty cell's
        return missing


cpdef bint have_same_bytes(cnp.ndarray a, cnp.ndarray b) except -1:
    """Tell whether two arrays have one shape and dtype, and the same bytes in each element."""
    if not cnp.PyArray_SAMESHAPE(a, b) or not cnp.PyArray_EquivArrTypes(a, b):
        return False
    if cnp.PyArray_FLAGS(a) & cnp.PyArray_FLAGS(b) & CONTIGUOUS:
        return memcmp(a.data, b.data, cnp.PyArray_NBYTES(a)) == 0
    return same_along(a.data, a.strides, b.data, b.strides, a.shape, a.ndim, a.itemsize)


cdef bint same_along(
    const char* a, const cnp.npy_intp* a_strides, const char* b, const cnp.npy_intp* b_strides,
    const cnp.npy_intp* shape, int ndim, Py_ssize_t itemsize,
) noexcept nogil:
    cdef Py_ssize_t _, count = shape[0]
    if a_strides[0] == 0 and b_strides[0] == 0:  # both are broadcast
        count = min(count, 1)
    if ndim == 1 and a_strides[0] == itemsize and b_strides[0] == itemsize:
        return memcmp(a, b, count * itemsize) == 0
    for _ in range(count):
        if ndim > 1:
            if not same_along(a, a_strides + 1, b, b_strides + 1, shape + 1, ndim - 1, itemsize):
                return False
        elif memcmp(a, b, 8) if itemsize == 8 else memcmp(a, b, itemsize):  # the first is inlined
            return False
        a, b = a + a_strides[0], b + b_strides[0]
    return True


cdef class Binding:
    cdef object holder, key, value
    cdef Way way

    def __init__(self, holder, key, bint is_attribute, value):
        self.holder, self.key, self.value = holder, key, value
        self.way = BY_ATTRIBUTE if is_attribute else BY_ITEM
        if is_attribute and PyFunction_Check(holder):
            self.way = FUNCTION_WAYS.get(key, BY_ATTRIBUTE)
        elif is_attribute and PyCell_Check(holder) and key == "cell_contents":
            self.way = IN_CELL

    cdef inline object read(self):
        cdef PyObject* found
        if self.way == BY_ITEM:
            return item_of(self.holder, self.key)
        if self.way == BY_ATTRIBUTE:
            return attribute_of(self.holder, self.key)
        if self.way == IN_CELL:
            found = PyCell_GET(self.holder)
            return missing if found == NULL else <object>found
        if self.way == IN_CODE:
            found = PyFunction_GET_CODE(self.holder)
        elif self.way == IN_DEFAULTS:
            found = PyFunction_GET_DEFAULTS(self.holder)
        else:
            found = PyFunction_GET_KW_DEFAULTS(self.holder)
        return None if found == NULL else <object>found


cdef class Input(Binding):
    """A binding whose value may be any of one type, and for an array of one form."""

    cdef type kind
    cdef object dtype
    cdef bytes shape, strides

    def __init__(self, holder, key, bint is_attribute, value):
        super().__init__(holder, key, is_attribute, None)
        self.kind = type(value)
        cdef cnp.ndarray array
        if cnp.PyArray_Check(value):
            array, self.dtype = value, value.dtype
            self.shape = (<char*>array.shape)[:array.ndim * sizeof(cnp.npy_intp)]
            self.strides = (<char*>array.strides)[:array.ndim * sizeof(cnp.npy_intp)]

    cdef bint fits(self, value) except -1:
        if type(value) is not self.kind:
            return False
        if self.dtype is None:
            return True
        cdef cnp.ndarray array = <cnp.ndarray>value
        cdef size_t size = array.ndim * sizeof(cnp.npy_intp)
        return (
            size == <size_t>len(self.shape)
            and cnp.PyArray_EquivTypes(array.descr, self.dtype)
            and (size == 0 or memcmp(array.shape, <char*>self.shape, size) == 0)
            and (size == 0 or memcmp(array.strides, <char*>self.strides, size) == 0)
        )


cdef bint has_contents(container, expected) except -1:
    """Compare a container with a length, or with the very objects that iterating over it gave."""
    if type(expected) is int:
        return len(container) == <Py_ssize_t>expected
    cdef tuple items = expected
    cdef Py_ssize_t position = 0, i = 0
    cdef PyObject* key
    if len(container) != len(items):
        return False
    if PyDict_CheckExact(container):
        while PyDict_Next(container, &position, &key, NULL):
            if key != PyTuple_GET_ITEM(items, i):
                return False
            i += 1
        return True
    for item in container:
        if i == len(items) or item is not items[i]:
            return False
        i += 1
    return True


cdef class Guard:
    """What must still be so.

    A binding or an input is (holder, key, is_attribute, value). `contents` pairs containers with
    their lengths or items, `arrays` pairs arrays with copies, and `probes` functions with results.
    """

    cdef list bindings, contents, arrays, probes, inputs

    def __init__(self, list bindings, list contents, list arrays, list probes, list inputs):
        self.bindings = [Binding(*binding) for binding in bindings]
        self.inputs = [Input(*binding) for binding in inputs]
        self.contents, self.arrays, self.probes = contents, arrays, probes

    def read(self):
        """Return the inputs' present values as a tuple, or None if anything else has changed."""
        cdef Binding binding
        cdef Input place
        cdef tuple pair
        for binding in self.bindings:
            if binding.read() is not binding.value:
                return None
        for pair in self.contents:
            if not has_contents(pair[0], pair[1]):
                return None
        cdef tuple values = ()
        if self.inputs:
            values = tuple([place.read() for place in self.inputs])
            for i in range(len(values)):
                if not (<Input>self.inputs[i]).fits(values[i]):
                    return None
        for pair in self.arrays:
            if not have_same_bytes(pair[0], pair[1]):
                return None
        for pair in self.probes:
            try:
                if pair[0]() != pair[1]:
                    return None
            except Exception:
                return None
        return values
