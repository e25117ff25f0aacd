"""What NumPy gets when it converts a handle, as in ``np.asarray(x)`` and ``np.array([a, b])``.

Traced numbers go into an object array, *boxed*. That reports every imaginary part as 0, so nothing
in one may be or become complex.
"""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from owl.numpy._polynomials import warn_of_dropped_zeros
from owl.primitives import callers
from owl.primitives.advice import INDEX_ADVICE, OBJECT_ARRAY_ADVICE
from owl.primitives.cell import read, read_slice
from owl.primitives.handle import (
    UFUNCS,
    Element,
    IndexableElement,
    IndexableScalar,
    TracedArray,
    TracedScalar,
    hold,
)
from owl.primitives.object_arrays import lent, plain, warn_if_large
from owl.primitives.operands import as_value
from owl.primitives.operators import BinaryOperators, Method, UnaryOperators, names_in
from owl.primitives.values import Tracer, dtype_of, to_numpy

_LOSES_IMAGINARY_PARTS = (
    "NumPy keeps traced numbers in an object array, where the imaginary part of a complex one is "
    "lost. Build the array with owl.numpy.array or np.stack in place of np.array or np.asarray"
)


def as_ndarray(
    self: TracedArray, dtype: Any = None, copy: bool | None = None
) -> np.ndarray[Any, Any]:
    """Implement an array's ``__array__``."""
    if callers.is_sparse_operator():
        return np.empty((), object)  # which makes it defer to our reflected operator
    convert = partial(_converted, self, dtype)
    return convert() if copy else lent(self, convert)


def _converted(self: TracedArray, dtype: Any) -> np.ndarray[Any, Any]:
    value = read(self)
    if self.dtype.kind not in "fc":
        try:
            return np.array(to_numpy(value), dtype)
        except TypeError as error:
            if self.dtype.kind != "b":
                error.add_note(INDEX_ADVICE)
            raise
    if not isinstance(value, Tracer) or (dtype is not None and np.dtype(dtype) != object):
        what = "np.asarray(x, dtype), np.array(x, dtype) and storing x in a plain array"
        return np.array(plain(self, what), dtype)
    if self.dtype.kind == "c":
        raise TypeError(_LOSES_IMAGINARY_PARTS)
    warn_if_large(self.size)
    elements = np.empty(self.shape, object)
    for index in np.ndindex(self.shape):
        elements[index] = _boxed(hold(read_slice(self, index)))
    return elements


def on_conversion(self: TracedScalar) -> NoReturn:
    """Stand for ``__array_struct__``, which NumPy looks for as it puts a number in an array."""
    _boxed(self)
    raise AttributeError("a traced scalar has no attribute '__array_struct__'")


def ufunc_as_method(name: str) -> Method:
    """Make the method that a ufunc calls on each item of an object array."""
    return lambda *operands: _boxed(hold(UFUNCS[name](*map(as_value, operands))))


def _staying_real(name: str) -> Method:
    method = getattr(TracedScalar, name)
    return lambda self, *others: _boxed(method(self, *others))


class _Boxed(TracedScalar):
    """A number that may be in an object array, as may its results. So none may turn complex."""

    __slots__ = ()

    def __bool__(self) -> bool:
        try:
            return super().__bool__()
        except TypeError as error:  # on object arrays, even np.maximum branches
            error.add_note(OBJECT_ARRAY_ADVICE)
            raise

    def __ne__(self, other: object) -> Any:
        differs = _boxed(super().__ne__(other))
        if callers.is_trimming() and not differs:
            warn_of_dropped_zeros()
        return differs


for _name in {*names_in(UnaryOperators), *names_in(BinaryOperators)} - vars(_Boxed).keys():
    setattr(_Boxed, _name, _staying_real(_name))


class _IndexableBoxed(_Boxed, IndexableScalar):
    __slots__ = ()


def _boxed(number: Any) -> Any:
    if not isinstance(number, TracedScalar):
        return number
    if dtype_of(number._value).kind == "c":
        raise TypeError(_LOSES_IMAGINARY_PARTS)
    if isinstance(number, Element):  # NumPy would copy the element, but it keeps this very object
        number._value, number._link = read(number), None
    if type(number) in (IndexableScalar, IndexableElement):
        number.__class__ = _IndexableBoxed
    elif type(number) in (TracedScalar, Element):
        number.__class__ = _Boxed
    return number
