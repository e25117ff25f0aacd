"""What ``owl.adapt`` does on every call, and so must do in nanoseconds."""

cimport numpy as cnp
from cpython.contextvars cimport get_value
from cpython.dict cimport PyDict_GetItemWithError
from cpython.function cimport PyFunction_Check
from cpython.iterator cimport PyIter_Check
from cpython.object cimport PyCallable_Check, PyObject

from owl._core.runtime.guard import MISSING

cnp.import_array()

cdef extern from "Python.h":
    """
    static void owl_call_by_field(PyObject *example, void *field) {
        PyTypeObject *type = Py_TYPE(example);
        type->tp_vectorcall_offset = (char *)field - (char *)example;
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    }
    #define owl_is_instance(x, kind) PyObject_TypeCheck(x, (PyTypeObject *)(kind))
    static unsigned long long owl_site(void) {
        PyFrameObject *frame = PyEval_GetFrame();
        if (frame == NULL) return 0;
        PyCodeObject *code = PyFrame_GetCode(frame);
        Py_DECREF(code);
        return (unsigned long long)(size_t)code + PyFrame_GetLasti(frame);
    }
    static PyObject *owl_to_float(PyObject *unused, PyObject *x) { return PyNumber_Float(x); }
    static PyObject *owl_forward(PyObject *f, PyObject *const *xs, Py_ssize_t n, PyObject *keys) {
        return (*(vectorcallfunc *)((char *)f + Py_TYPE(f)->tp_vectorcall_offset))(f, xs, n, keys);
    }
    static PyMethodDef owl_call = {
        "__call__", (PyCFunction)(void (*)(void))owl_forward, METH_FASTCALL | METH_KEYWORDS, NULL
    };
    #define owl_as_builtin(f) PyCFunction_New(&owl_call, f)
    static PyCFunction owl_body_of(PyObject *f) {
        if (f == (PyObject *)&PyFloat_Type) return owl_to_float;
        if (!PyCFunction_Check(f) || PyCFunction_GET_FLAGS(f) != METH_O) return NULL;
        return PyCFunction_GET_FUNCTION(f);
    }
    """
    void owl_call_by_field(object example, void* field)
    # A code object ends with its instructions, so no other one starts at this address.
    unsigned long long owl_site()
    # The C function behind a builtin of one argument, if it is that.
    ctypedef object (*Body "PyCFunction")(PyObject* owner, PyObject* x)
    Body owl_body_of(object f)
    object owl_as_builtin(object f)
    PyObject* PyCFunction_GET_SELF(object f)
    object PyObject_Vectorcall(object callee, PyObject** args, size_t count, PyObject* names)
    object PyObject_VectorcallMethod(object name, PyObject** args, size_t count, PyObject* names)
    object PyVectorcall_Call(object callee, object args, object kwargs)
    Py_ssize_t PyVectorcall_NARGS(size_t count)
    bint is_handle "owl_is_instance"(PyObject* x, PyObject* kind)

cdef enum:
    MOST_AXES = 64

cdef object missing = MISSING


cdef bint is_plain(x, int depth) except -1:
    """Tell whether there is surely no traced value in x, and no code that could make one."""
    kind = type(x)
    if kind is float or kind is int:
        return True
    if cnp.PyArray_Check(x):
        return cnp.PyArray_TYPE(x) != cnp.NPY_OBJECT
    if kind is str or x is None or isinstance(x, type) or cnp.PyArray_IsAnyScalar(x):
        return True
    if isinstance(x, (list, tuple)):
        for item in x:
            if depth == MOST_AXES or not is_plain(item, depth + 1):
                return False
        return True
    if PyCallable_Check(x) or PyIter_Check(x):
        return False
    return not any([str(base.__module__).startswith("owl.") for base in kind.__mro__[:2]])


cdef class Gate:
    """Calls a library's function on plain data, and its `version` in owl on anything else.

    An `original` that is a string names a method of the first argument.

    It equals the original. While `tracing`, ``judge()`` says what to do with the arrays that the
    original gives at one call site: nothing, or ``finish(result, given)``. It gives the site's code
    too, so that the address stays its own while the verdict is kept in `sites`.
    """

    cdef void* entry
    cdef Body body
    cdef PyObject* owner
    cdef readonly object __wrapped__
    cdef object version, tracing, judge, handle_class
    cdef dict sites, __dict__

    def __cinit__(self):
        self.entry = <void*>enter
        owl_call_by_field(self, &self.entry)

    def __init__(self, original, version, type handle_class, tracing, judge=None, dict sites=None):
        self.__wrapped__, self.version, self.handle_class = original, version, handle_class
        self.tracing, self.judge, self.sites = tracing, judge, sites
        self.__doc__ = original.__doc__  # which the class's would hide
        self.body = owl_body_of(original)
        if self.body != NULL and judge is None:
            self.owner = NULL if original is float else PyCFunction_GET_SELF(original)
            self.entry = <void*>enter_builtin

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)

    def as_builtin(self):
        """Give a builtin function that calls the gate. Python has a quicker way to call those."""
        return owl_as_builtin(self)

    def __getattr__(self, name):
        return getattr(self.__wrapped__, name)

    def __eq__(self, other):
        return other is self or other is self.__wrapped__

    def __hash__(self):
        return hash(self.__wrapped__)

    def __repr__(self):
        return repr(self.__wrapped__)

    def __reduce__(self):
        if type(self.__wrapped__) is str:
            return next, (iter([self.version]),)
        return next, (iter([self.__wrapped__]),)

    @property
    def __class__(self):
        return type(self.__wrapped__ if callable(self.__wrapped__) else self)


cdef object enter_builtin(Gate gate, PyObject** args, size_t flagged, PyObject* names):
    """Spare ``math.sin(1.0)`` a second dispatch, which would cost as much as the sine."""
    if names == NULL and PyVectorcall_NARGS(flagged) == 1:
        if type(<object>args[0]) is float or type(<object>args[0]) is int:
            return gate.body(gate.owner, args[0])
    return enter(gate, args, flagged, names)


cdef object enter(Gate gate, PyObject** args, size_t flagged, PyObject* names):
    cdef bint is_method, is_several
    cdef Py_ssize_t i, count = PyVectorcall_NARGS(flagged)
    if names != NULL:
        count += len(<tuple>names)
    for i in range(count):
        if type(<object>args[i]) is float or type(<object>args[i]) is int:
            continue
        if is_handle(args[i], <PyObject*>gate.handle_class) or not is_plain(<object>args[i], 0):
            return PyObject_Vectorcall(gate.version, args, flagged, names)
    is_method = type(gate.__wrapped__) is str
    if is_method:
        result = PyObject_VectorcallMethod(
            gate.__wrapped__, args, PyVectorcall_NARGS(flagged), names
        )
    else:
        result = PyObject_Vectorcall(gate.__wrapped__, args, flagged, names)
    if gate.judge is None:
        return result
    is_several = isinstance(result, (tuple, list)) and not is_method
    if not (is_several or cnp.PyArray_CheckExact(result)) or get_value(gate.tracing) is None:
        return result
    site = owl_site()
    verdict = gate.sites.get(site)
    if verdict is None:
        verdict = gate.sites[site] = gate.judge()
    finish = (<tuple>verdict)[0]
    if finish is None:
        return result
    return finish(result, tuple([<object>args[i] for i in range(count)]))


cdef class Swap:
    """Keeps a stand-in in a place while any call needs it. Callers must hold one lock."""

    cdef readonly object place, original, stand_in
    cdef bint is_in_dict, is_in_function  # which are the usual places, and need no Python
    cdef object holder, key, __weakref__
    cdef Py_ssize_t users

    def __init__(self, place, stand_in, bint is_in_dict):
        self.place, self.original, self.stand_in = place, place.value, stand_in
        self.holder, self.key = place.holder, place.key
        self.is_in_dict, self.is_in_function = is_in_dict, PyFunction_Check(place.holder)

    cdef object read(self):
        if not self.is_in_dict:
            return getattr(self.holder, self.key) if self.is_in_function else self.place.read()
        cdef PyObject* found = PyDict_GetItemWithError(self.holder, self.key)
        return missing if found == NULL else <object>found

    cdef replace(self, old, new):
        if self.read() is not old:  # the user's code has assigned to it
            return
        if self.is_in_dict:
            (<dict>self.holder)[self.key] = new
        elif self.is_in_function:
            setattr(self.holder, self.key, new)
        else:
            self.place.write(new)

    def retire(self):
        """Put the swap out of date for good, unless it is in use."""
        if not self.users:
            self.original = object()

    cpdef bint is_current(self) except -1:
        """Tell whether nothing else has been put in the place."""
        return self.read() is (self.stand_in if self.users else self.original)


def engage(list swaps, list engaged):
    """Make some swaps and add them to `engaged`. If any is out of date, make none and say so."""
    cdef Swap swap
    for swap in swaps:
        if not swap.is_current():
            return False
    for swap in swaps:
        engaged.append(swap)
        swap.users += 1
        if swap.users == 1:
            swap.replace(swap.original, swap.stand_in)
    return True


def release(list engaged):
    """Take back each of these swaps that no other call needs."""
    cdef Swap swap
    for swap in engaged:
        swap.users -= 1
        if swap.users == 0:
            swap.replace(swap.stand_in, swap.original)
