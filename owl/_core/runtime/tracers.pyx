# cython: auto_pickle=False, binding=False
"""The records that every traced operation makes, and the usual call's way to its level.

A small operation spends more time here than in its kernel. Python's subclasses add all the rest.
"""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc
from cpython.object cimport PyObject
from cpython.type cimport PyType_Modified
from cpython.unicode cimport PyUnicode_AsUTF8

from functools import cache
from operator import attrgetter

import numpy as np

cnp.import_array()


cdef extern from "structmember.h":
    enum:
        T_OBJECT_EX

    ctypedef struct PyMemberDef:
        const char* name
        int type
        Py_ssize_t offset

    object PyDescr_NewMember(type owner, PyMemberDef* member)
    dict PyObject_GenericGetDict(owner, void* context)


NO_SETTINGS = {}
PYTHON_NUMBERS = {
    float: np.dtype(np.float64),
    int: np.dtype(np.int64),
    bool: np.dtype(np.bool_),
    complex: np.dtype(np.complex128),
}

cdef dict NUMBERS = PYTHON_NUMBERS
cdef object FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)
cdef object VOID = np.dtype(np.void)
cdef object by_serial = attrgetter("serial")
cdef long long serials = 0, ages = 0


cdef give_slots(type owner, str listing):
    """Make slots of all the fields that a class adds, which are listed in order.

    The interpreter reads a slot in line, whereas a ``public`` field costs it a lookup and a call.
    """
    cdef tuple names = tuple(listing.split())
    cdef dict members = PyObject_GenericGetDict(owner, NULL)
    cdef Py_ssize_t start = owner.__base__.__basicsize__, i
    if owner.__basicsize__ != start + len(names) * sizeof(void*):
        raise TypeError(f"{names} are not the fields of {owner.__name__}")
    cdef PyMemberDef* slots = <PyMemberDef*>PyMem_Calloc(len(names), sizeof(PyMemberDef))
    if slots == NULL:
        raise MemoryError
    members["__slots__"] = names  # which `copy` reads, and which keeps their text alive
    for i, name in enumerate(names):
        slots[i].name, slots[i].type = PyUnicode_AsUTF8(name), T_OBJECT_EX
        slots[i].offset = start + i * sizeof(void*)
        members[name] = PyDescr_NewMember(owner, slots + i)
    PyType_Modified(owner)


@cython.trashcan(True)  # as graphs and tapes are deeper than the stack
cdef class Spec:
    """What is known of a value without its data.

    A *weak* value is a Python number, or stands for one: it takes the precision of whatever
    it meets.
    """

    cdef object shape, dtype, weak

    def __init__(self, shape, dtype, weak=False):
        self.shape, self.dtype, self.weak = shape, dtype, weak


give_slots(Spec, "shape dtype weak")

# What a tape or a graph says of a call that has several results. Only those are arrays.
CALL = Spec((), VOID)


cdef class Tracer(Spec):
    """A value that belongs to a level."""

    cdef object level

    make_handle = None  # makes the handle that users get for it, if that is not the usual one

    def innermost(self):
        """Return the value under every layer that wraps another."""
        return self

    def concrete(self):
        """Return the plain value underneath, or raise a TypeError that says why there is none."""
        raise NotImplementedError

    def decided(self):
        """Return the plain value that Python may branch on."""
        return self.concrete()


give_slots(Tracer, "level")


cdef inline bint is_spec(x) noexcept:
    """Leave out one whose slots are empty, as are those of a variable that has no shape yet."""
    return (
        isinstance(x, Spec)
        and <PyObject*>(<Spec>x).shape != NULL
        and <PyObject*>(<Spec>x).dtype != NULL
    )


cdef describe_in(Spec spec, value):
    """Give a spec the shape, dtype and weakness of a value."""
    if is_spec(value):
        spec.shape, spec.dtype = (<Spec>value).shape, (<Spec>value).dtype
        spec.weak = (<Spec>value).weak
    elif cnp.PyArray_Check(value) or isinstance(value, cnp.generic):
        spec.shape, spec.dtype, spec.weak = value.shape, value.dtype, False
    elif type(value) in NUMBERS:
        spec.shape, spec.dtype, spec.weak = (), NUMBERS[type(value)], True
    else:  # another backend's, with that backend's kind of dtype
        dtype = value.dtype
        if not isinstance(dtype, cnp.dtype) or not dtype.isnative:  # NumPy is slow to spell its own
            dtype = _dtype_named(str(dtype))
        spec.shape, spec.dtype, spec.weak = tuple(value.shape), dtype, False


@cache
def _dtype_named(name):
    return np.dtype(name.rpartition(".")[2])


cpdef Spec spec_of(value):
    """Describe a value without keeping it alive."""
    cdef Spec spec = Spec.__new__(Spec)
    describe_in(spec, value)
    return spec


def describe(value):
    """Return a value's shape, dtype and weakness."""
    cdef Spec spec = <Spec>value if is_spec(value) else spec_of(value)
    return spec.shape, spec.dtype, spec.weak


cpdef shape_of(value):
    """Return a value's shape."""
    if is_real_number(value):
        return ()
    return tuple((<Spec>value).shape if is_spec(value) else getattr(value, "shape", ()))


def dtype_of(value):
    """Return NumPy's name for a value's element type."""
    dtype = own_dtype(value)
    return dtype if dtype is FLOAT64 or dtype is FLOAT32 else spec_of(value).dtype


def specs_in(dtypes, values):
    """Describe some values as they are once they have been cast."""
    cdef list specs = []
    cdef Spec spec
    for value in values:
        spec = Spec.__new__(Spec)
        spec.shape, spec.dtype, spec.weak = shape_of(value), dtypes[len(specs)], False
        specs.append(spec)
    return specs


def broadcast_shape(operands):
    """Return the shape that some values broadcast to, or raise NumPy's ValueError."""
    cdef tuple shape = (), other
    cdef list lengths
    cdef Py_ssize_t axis, skipped
    cdef double size = 1
    for x in operands:
        other = shape_of(x)
        if len(other) > len(shape):
            shape, other = other, shape
        if not other or other == shape:
            continue
        lengths, skipped = list(shape), len(shape) - len(other)
        for axis in range(len(other)):
            if lengths[skipped + axis] == 1:
                lengths[skipped + axis] = other[axis]
            elif other[axis] != 1 and other[axis] != lengths[skipped + axis]:
                return np.broadcast_shapes(shape, other)
        shape, size = tuple(lengths), 1
        for length in shape:
            size *= <double>length or 1
    return shape if size < 1e18 else np.broadcast_shapes(*map(shape_of, operands))


cdef inline bint is_real_number(x) noexcept:
    return type(x) is float or type(x) is int


cdef inline object own_dtype(x):
    if is_spec(x):
        return (<Spec>x).dtype
    if cnp.PyArray_CheckExact(x):
        return (<cnp.ndarray>x).descr
    return None if is_real_number(x) else getattr(x, "dtype", None)


def shared_float(operands, passive):
    """Find the float type that all operands share, passive ones and Python numbers aside."""
    cdef Py_ssize_t position
    shared = None
    for position, x in enumerate(operands):
        if not is_real_number(x) and position not in passive:
            dtype = own_dtype(x)
            if dtype is not FLOAT64 and dtype is not FLOAT32:
                return None
            if dtype is not shared and (shared is not None or is_spec(x) and x.weak):
                return None
            shared = dtype
    return shared


cdef object backend_in_force = None, shortcuts_backend = None


def take_shortcuts(in_force, backend):
    """Say that the primitives' shortcuts serve whenever ``in_force()`` gives this backend."""
    global backend_in_force, shortcuts_backend
    backend_in_force, shortcuts_backend = in_force, backend


cdef class Dispatcher:
    """What calls a primitive. A subclass has a `shortcut`, and `_call_mixed` for the long way."""

    def __call__(self, *operands, **settings):
        return self.call(operands, settings)

    def call(self, operands, settings):
        """Hand the call to the innermost level among the operands, or else to a backend."""
        cdef tuple xs = tuple(operands)
        first = xs[0] if xs else None
        if not isinstance(first, Tracer):
            shortcut = self.shortcut
            if shortcut is not None and backend_in_force() is shortcuts_backend:
                result = shortcut(*xs, **settings) if settings else shortcut(*xs)
                if result is not NotImplemented:
                    return result
            first = xs[len(xs) - 1] if xs else None
        # Nearly always there is one level and one float type, and so nothing to choose or promote.
        if isinstance(first, Tracer) and are_like(<Tracer>first, xs):
            level = (<Tracer>first).level
            if not level.finished:
                return level.apply(self, xs, settings)
        return self._call_mixed(xs, settings)


cdef bint are_like(Tracer example, tuple operands) except -1:
    """Tell whether all but Python's numbers have a tracer's float type, and no other level."""
    if example.dtype is not FLOAT64 and example.dtype is not FLOAT32:
        return False
    for x in operands:
        if not is_real_number(x) and own_dtype(x) is not example.dtype:
            return False
        if isinstance(x, Tracer) and (<Tracer>x).level is not example.level:
            return False
    return True


cpdef next_serial():
    """Give a number above that of every vertex so far."""
    global serials
    serials += 1
    return serials


cdef class BaseVertex(Tracer):
    """The fields of a `Vertex`."""

    cdef object primitive, inputs, settings, serial, value, size, is_call

    def __init__(self, level, primitive, inputs, settings, shape, dtype, weak=False):
        self.level, self.primitive, self.inputs, self.settings = level, primitive, inputs, settings
        self.shape, self.dtype, self.weak = shape, dtype, weak
        self.serial, self.size, self.is_call = next_serial(), 1, dtype is VOID
        for length in shape:
            self.size *= length


give_slots(BaseVertex, "primitive inputs settings serial value size is_call")


def ancestry(vertices, matters=None):
    """List some vertices, and those behind them that matter, in the order of their making."""
    cdef set seen = set(vertices)
    cdef list found = list(seen)
    for vertex in found:
        for x in (<BaseVertex?>vertex).inputs:
            if x not in seen and (matters is None or matters(x)):
                seen.add(x)
                found.append(x)
    found.sort(key=by_serial)
    return found


@cython.final
cdef class Step(Spec):
    """One call of a primitive on a tape, or with none an input, and what its derivatives need.

    It is the spec of its result, and keeps that as `y` only if they read it. `parents` made the
    operands at the positions `varying`. Later steps have a lower `age`. Few steps have a `line`.
    """

    cdef object primitive, operands, settings, varying, parents, y, age, line, is_under_root


give_slots(Step, "primitive operands settings varying parents y age line is_under_root")


cdef class BaseDual(Tracer):
    """The fields of a `Dual`."""

    cdef object primal, root


give_slots(BaseDual, "primal root")


cdef class Taped(BaseDual):
    """A value together with the `step` that made it."""

    cdef object step

    def __init__(
        self, level, primal, primitive=None, operands=(), settings=NO_SETTINGS, varying=(),
        parents=(), y=None,
    ):
        global ages
        ages -= 1
        cdef Step step = Step.__new__(Step)
        describe_in(step, primal)
        step.primitive, step.operands, step.settings = primitive, operands, settings
        step.varying, step.parents, step.y, step.age = varying, parents, y, ages
        step.is_under_root = False
        self.level, self.primal, self.step = level, primal, step
        self.shape, self.dtype, self.weak = step.shape, step.dtype, step.weak


give_slots(Taped, "step")
