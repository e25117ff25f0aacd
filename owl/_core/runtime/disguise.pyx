"""What lets a class pass for a NumPy array or number, where Python alone can't or is too slow."""

from cpython.object cimport PyObject, PyTypeObject

cdef extern from "Python.h":
    """
    static void owl_clear_sequence_item(PyObject *type) {
        ((PyHeapTypeObject *)type)->as_sequence.sq_item = NULL;
        PyType_Modified((PyTypeObject *)type);
    }
    """
    void owl_clear_sequence_item(object type)
    PyObject *PyEval_GetGlobals()
    unsigned long PyType_GetFlags(PyTypeObject *kind)
    enum: Py_TPFLAGS_HEAPTYPE

cdef object real_class = object.__dict__["__class__"]


def make_no_sequence(type kind not None):
    """Let a Python class take keys without being a sequence, as NumPy's numbers do.

    Otherwise its ``__getitem__`` makes it iterable, and makes NumPy hide why it isn't a float.
    """
    if not PyType_GetFlags(<PyTypeObject *>kind) & Py_TPFLAGS_HEAPTYPE:
        raise TypeError(f"{kind.__name__} is not a class written in Python")
    owl_clear_sequence_item(kind)


cdef class ApparentClass:
    """A ``__class__``, which ``isinstance`` consults whenever the real class doesn't match.

    owl's own code gets the real class at once. For any other, `answer` is given the object.
    """

    cdef object answer

    def __init__(self, answer):
        self.answer = answer

    def __get__(self, instance, owner):
        if instance is None:
            return self
        cdef PyObject *names = PyEval_GetGlobals()
        module = None if names == NULL else (<object>names).get("__name__")
        if type(module) is str and (<str>module).startswith("owl."):
            return type(instance)
        return self.answer(instance)

    def __set__(self, instance, kind):
        real_class.__set__(instance, kind)
