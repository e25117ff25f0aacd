"""Recognise, in nanoseconds for each leaf, arguments that are like those of an earlier call."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from libc.string cimport memcmp

import numpy as np

cnp.import_array()

cdef enum Role:
    ARRAY, NUMBER, CONSTANT, SEQUENCE, MAPPING

cdef dict ROLES = {
    np.ndarray: ARRAY, tuple: SEQUENCE, list: SEQUENCE, dict: MAPPING,
    **dict.fromkeys((float, complex, np.float32, np.float64, np.complex128), NUMBER),
    **dict.fromkeys((int, bool, str, type(None)), CONSTANT),
}


cdef class Pattern:
    """Plain containers of C-ordered arrays, floats and constants. All else raises TypeError."""

    cdef type kind
    cdef Role role
    cdef object detail  # an array's dtype, or a constant
    cdef bytes shape
    cdef list parts  # of a dict: its keys and its values in turn

    def __init__(self, example):
        self.kind = type(example)
        if self.kind not in ROLES:
            raise TypeError(f"a pattern can't hold a {self.kind.__name__}")
        self.role = ROLES[self.kind]
        cdef cnp.ndarray array
        if self.role == ARRAY:
            array = example
            if not cnp.PyArray_IS_C_CONTIGUOUS(array):
                raise TypeError("a pattern's arrays are C-ordered")
            self.detail = example.dtype
            self.shape = (<char*>array.shape)[:array.ndim * sizeof(cnp.npy_intp)]
        elif self.role == CONSTANT:
            self.detail = example
        elif self.role == SEQUENCE:
            self.parts = [Pattern(item) for item in example]
        elif self.role == MAPPING:
            if any([type(key) is not str for key in example]):
                raise TypeError("a pattern's keys are strings")
            self.parts = [Pattern(part) for pair in example.items() for part in pair]

    cdef bint matches(self, tree, list values) except -1:
        cdef Py_ssize_t i = 0, position = 0
        cdef PyObject* key
        cdef PyObject* item
        if type(tree) is not self.kind or (self.role == ARRAY and not self.fits(tree)):
            return False
        if self.role == CONSTANT:
            return tree == self.detail
        if self.role == SEQUENCE:
            if len(tree) != len(self.parts):
                return False
            for i in range(len(self.parts)):
                if not (<Pattern>self.parts[i]).matches(tree[i], values):
                    return False
        elif self.role == MAPPING:
            if 2 * len(tree) != len(self.parts):
                return False
            while PyDict_Next(tree, &position, &key, &item):
                if not (
                    (<Pattern>self.parts[i]).matches(<object>key, values)
                    and (<Pattern>self.parts[i + 1]).matches(<object>item, values)
                ):
                    return False
                i += 2
        else:
            values.append(tree)
        return True

    cdef bint fits(self, cnp.ndarray array) except -1:
        cdef size_t size = array.ndim * sizeof(cnp.npy_intp)
        return (
            size == <size_t>len(self.shape)
            and (array.descr is self.detail or cnp.PyArray_EquivTypes(array.descr, self.detail))
            and (size == 0 or memcmp(array.shape, <char*>self.shape, size) == 0)
            and cnp.PyArray_IS_C_CONTIGUOUS(array)
        )


@cython.auto_pickle(False)
@cython.final
cdef class Shortcut:
    """A `trace`, for the calls that match a `pattern` while a `guard` holds.

    The functions in `settings` must also give the very objects that they give now.
    """

    cdef readonly object trace, guard
    cdef Pattern pattern
    cdef object program, read
    cdef list settings
    cdef bint is_single

    def __init__(self, trace, Pattern pattern not None, guard, settings):
        self.trace, self.pattern, self.guard = trace, pattern, guard
        self.program, self.is_single, self.read = trace.program, trace.is_single, guard.read
        self.settings = [(setting, setting()) for setting in settings]

    cdef list values_of(self, tuple args, dict kwargs):
        cdef list values = []
        for setting, value in self.settings:
            if setting() is not value:
                return None
        return values if self.pattern.matches((args, kwargs), values) else None


@cython.auto_pickle(False)
cdef class Entrance:
    """Runs the `_latest` shortcut's program, if that serves a call. A subclass does the rest."""

    cdef public Shortcut _latest

    def __call__(self, *args, **kwargs):
        cdef Shortcut latest = self._latest
        cdef list values = None if latest is None else latest.values_of(args, kwargs)
        hidden = None if values is None else latest.read()
        if hidden is None:
            return self._call_anew(args, kwargs)
        try:
            ys = latest.program(*(values + list(hidden) if hidden else values))
        except Exception as error:
            if not latest.trace.path.answers:
                raise
            failure = error
        else:
            return ys[0] if latest.is_single else latest.trace.packed(ys)
        return self._call_after(latest.trace, failure, values, args, kwargs)
