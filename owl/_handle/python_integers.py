"""What comparing two Python floats gives in a graph: a bool that counts as Python's does.

``(x > 0) + (x > 1)`` may be 2, where the sum of NumPy's booleans is their ``or``.
"""

from typing import Any

import numpy as np

from owl._handle.handle import IndexableScalar, Traced, hold
from owl._handle.operators import Method, Operator
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._tracing.values import BOOL, INT64, Value, dtype_of

_BITWISE = ("and", "or", "xor", "rand", "ror", "rxor")


class PythonInteger(IndexableScalar):
    """A traced bool or int of Python's. Only floats can be weak, so it keeps a twin that is one."""

    __slots__ = ("_twin",)

    _is_pythons = True

    def __init__(self, value: Value, twin: Value | None = None) -> None:
        super().__init__(value)
        self._twin = ew.where(value, 1.0, 0.0) if dtype_of(value) == BOOL else twin

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = [x for x in inputs if type(x) is np.ndarray]
        own = hold(self.beside(arrays[0]) if arrays else self._value)
        return getattr(ufunc, method)(*(own if x is self else x for x in inputs), **options)

    def beside(self, other: Value) -> Value:
        """Give the value that widens nothing when it meets another."""
        dtype = dtype_of(other)
        if dtype.kind in "fc" and self._twin is not None:
            return self._twin
        return self._value if dtype == BOOL else layout.cast(self._value, dtype)


def unary(operator: Operator) -> Method:
    """Make one of the class's operators of one operand."""

    def method(self: PythonInteger) -> PythonInteger:
        value = operator.function(layout.cast(self._value, INT64))
        if self._twin is None:
            return PythonInteger(value)
        is_invert = operator.name == "__invert__"
        twin = ew.sub(-1.0, self._twin) if is_invert else operator.function(self._twin)
        return PythonInteger(value, twin)

    return method


def binary(operator: Operator) -> Method:
    """Make one of the class's operators of two operands."""
    general = getattr(Traced, operator.name)
    is_bitwise = operator.name.strip("_") in _BITWISE
    is_power, is_shift = operator.name.endswith("pow__"), operator.name.endswith("shift__")

    def apply(own: Value, other: Value) -> Value:
        return operator.function(*((other, own) if operator.reflected else (own, other)))

    def method(self: PythonInteger, given: Any) -> Any:
        if type(given) not in (int, bool, PythonInteger):
            is_number = isinstance(given, Traced | np.ndarray | np.generic | float | complex)
            if not is_number:
                return general(self, given)
            own = hold(self.beside(getattr(given, "_value", given)))
            return getattr(own, operator.name)(given)
        is_traced = type(given) is PythonInteger
        other, twin = (given._value, given._twin) if is_traced else (given, float(given))
        if is_shift or (is_power and self._twin is None):  # a count of comparisons has a twin
            raise TypeError("a power or a shift of a traced int may leave NumPy's range")
        if is_bitwise:
            return PythonInteger(apply(self._value, other))
        value = apply(layout.cast(self._value, INT64), other)
        twin = None if self._twin is None or twin is None else apply(self._twin, twin)
        if dtype_of(value).kind == "f":
            return hold(value if twin is None else twin)
        return PythonInteger(value, twin)

    return method
