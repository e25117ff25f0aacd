"""Record an operation that a long loop repeats by copying its vertices, with no Python.

An operation on handles makes the same vertices whenever its handles have the same shapes and types,
and its other arguments are equal. A `Book` notices such a repeat, and keeps a `Template` for it.
"""

from cpython.contextvars cimport get_value

import functools

import numpy as np

cdef enum:
    SIGHTINGS = 4  # after which a call is likely to come again
    MOST_ARGUMENTS = 64

cdef object new = object.__new__
cdef object float64 = np.float64, dtype_class = np.dtype, ufunc_class = np.ufunc


def repeatable(function, tracing, bint takes_any_number=False):
    """Wrap a pure function of handles, so that it uses the `book` of the level that is `tracing`.

    One that `takes_any_number` makes the same vertices whatever the value of its one number.
    """

    def wrapper(*args, **kwargs):
        level = get_value(tracing)
        book = None if level is None else level.book
        if book is None:
            return function(*args, **kwargs)
        return (<Book?>book).call(function, args, kwargs, takes_any_number)

    return functools.update_wrapper(wrapper, function)


cdef class Template:
    """The vertices that an operation makes, and the handles that it returns.

    Slots hold the arguments' vertices, then the number's if that has a `dtype`, then `constants`,
    then the new vertices. Each of `calls` is ``(vertex, slots of its inputs)``, and each of
    `handles` is ``(class, slot, memory order)``. `pack` makes the result of a list of those.
    """

    cdef object dtype, pack
    cdef list constants, calls, handles

    def __init__(self, dtype, list constants, list calls, list handles, pack):
        self.dtype, self.constants, self.handles, self.pack = dtype, constants, handles, pack
        self.calls = [
            (
                type(x), x.primitive, tuple(slots), x.settings, x.shape, x.dtype, x.weak,
                hasattr(x, "line"), x.primitive.can_fail,
            )
            for x, slots in calls
        ]


cdef class Book:
    """The templates of a level, whose handles are of some `classes` and hold a `vertex_class`.

    ``learn(result, vertices, numbers, serial)`` makes a template, or gives None, from a call that
    began at a serial number. `users_line` finds the line to note on a vertex.
    """

    cdef object level, vertex_class, next_serial, users_line, learn
    cdef tuple classes
    cdef dict entries  # by a call's key: how often it was seen, or its template, or None

    def __init__(self, level, tuple classes, vertex_class, next_serial, users_line, learn):
        self.level, self.classes, self.vertex_class = level, classes, vertex_class
        self.next_serial, self.users_line, self.learn = next_serial, users_line, learn
        self.entries = {}

    cdef object call(self, function, tuple args, dict kwargs, bint takes_any_number):
        cdef list parts = [function], vertices = [], later = []
        cdef list numbers = [] if takes_any_number else None
        given = (args, tuple(kwargs.items())) if kwargs else args
        if not self.describe(given, parts, vertices, numbers) or not vertices:
            return function(*args, **kwargs)
        key = tuple(parts)
        entry = self.entries.get(key, 0)
        if type(entry) is Template:
            return self.copy(entry, vertices, numbers)
        if entry is None or entry < SIGHTINGS:
            self.entries[key] = entry if entry is None else entry + 1
            return function(*args, **kwargs)

        since = self.next_serial()
        result = function(*args, **kwargs)
        has_written = not self.describe(given, [], later, []) or later != vertices
        self.entries[key] = None if has_written else self.learn(result, vertices, numbers, since)
        return result

    cdef bint describe(self, x, list parts, list vertices, list numbers) except -1:
        """Add to a call's key, or tell that it can have none."""
        kind = type(x)
        parts.append(kind)
        if kind is tuple or kind is list:
            parts.append(len(x))
            if len(x) + len(parts) > 8 * MOST_ARGUMENTS:
                return False
            for item in x:
                if not self.describe(item, parts, vertices, numbers):
                    return False
        elif kind is self.classes[0] or kind is self.classes[1]:
            return self.describe_handle(x, parts, vertices)
        elif numbers is not None and (kind is float or kind is float64):
            numbers.append(x)
        elif kind is float:
            parts.append(x or repr(x))  # as 0.0 equals -0.0
        elif (
            kind is int or kind is bool or kind is str or x is None or kind is ufunc_class
            or kind is type or isinstance(x, dtype_class)
        ):
            parts.append(x)
        else:
            return False
        return True

    cdef bint describe_handle(self, handle, list parts, list vertices) except -1:
        vertex, link, order = handle._value, handle._link, handle._order
        if type(vertex) is not self.vertex_class or vertex.level is not self.level:
            return False
        if link is not None:
            if link.version != link.root._version:
                return False
            if order is not None:  # which must be worked out from its array's
                view = link.view
                if link.parent is not link.root or type(view).__name__ != "Transposed":
                    return False
                order = (view, link.root._order)
        cdef Py_ssize_t i = 0
        while i < len(vertices) and vertices[i] is not vertex:
            i += 1
        if i == len(vertices):
            vertices.append(vertex)
        parts += (i, vertex.shape, vertex.dtype, vertex.weak, order)
        return True

    cdef object copy(self, Template template, list slots, list numbers):
        cdef tuple call, inputs
        cdef list handles = []
        level = self.level
        if template.dtype is not None:
            slots.append(level.lift(numbers[0], template.dtype))
        slots += template.constants
        for call in template.calls:
            inputs = tuple([slots[i] for i in <tuple>call[2]])
            vertex = call[0](level, call[1], inputs, call[3], call[4], call[5], call[6])
            if call[7]:
                vertex.line = self.users_line()
            if call[8]:
                level.note_fallible(vertex)
            slots.append(vertex)
        for kind, slot, order in template.handles:
            handle = new(kind)
            handle._value, handle._order = slots[slot], order
            handle._link, handle._version = None, 0
            handles.append(handle)
        return handles[0] if template.pack is None else template.pack(handles)
