"""A handle's operators."""

from typing import Any, cast

import numpy as np

from owl._core.runtime.templates import repeatable
from owl._handle import callers, python_integers
from owl._handle.cell import read
from owl._handle.foreign import ForeignArrayError, follower_of, is_pandas, wraps
from owl._handle.handle import (
    FUNCTIONS,
    Element,
    IndexableScalar,
    Traced,
    TracedArray,
    hold,
    overwrite,
    wrap,
)
from owl._handle.operands import NotNumericError, as_data, as_value, is_sparse
from owl._handle.operators import (
    BinaryOperators,
    Comparisons,
    InPlaceOperators,
    Method,
    Operator,
    UnaryOperators,
    applied_by_name,
    implement,
)
from owl._handle.python_integers import PythonInteger
from owl._primitives.linalg import matmul
from owl._tracing.dispatch import Primitive
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import NO_SETTINGS, Tracer, shape_of, to_numpy, tracing
from owl._util.late import cover_scipy


def _unary(operator: Operator) -> Method:
    function = operator.function
    return repeatable(lambda self: hold(function(read(self)), (self,)), tracing)


def _binary(operator: Operator) -> Method:
    function, reflected = operator.function, operator.reflected
    call = function.call if isinstance(function, Primitive) else lambda pair, _: function(*pair)

    def method(self: Traced, given: Any) -> Any:
        if type(given) is IndexableScalar:
            other = given._value
        elif type(given) is float or type(given) is int:
            other = given
        elif type(given) is TracedArray:
            other = read(given)
        elif type(given) is PythonInteger:
            other = given.beside(self._value)
        else:
            try:
                other = as_value(given)
            except NotNumericError:
                if is_sparse(given):
                    cover_scipy()
                    return FUNCTIONS["scipy.sparse.operator"](function, self, given, reflected)
                return NotImplemented
            except ForeignArrayError:
                if not isinstance(read(self), Tracer):
                    return _on_plain_data(operator, self, given)
                if wraps(given):
                    return NotImplemented
                if follower := follower_of([given]):
                    return follower.apply_operator(operator.name, self, given)
                raise
        own = self._value if type(self) is IndexableScalar else read(self)
        result = call((other, own) if reflected else (own, other), NO_SETTINGS)
        return hold(result, () if function is matmul else (self, given))

    return repeatable(method, tracing, takes_any_number=isinstance(function, Primitive))


def _comparison(operator: Operator) -> Method:
    """Make a comparison of numbers, which gives a Python bool for two Python floats."""
    general, reflected = _binary(operator), operator.reflected
    call = cast(Primitive, operator.function).call

    def method(self: IndexableScalar, given: Any) -> Any:
        own = self._value
        if type(self) is not IndexableScalar:
            return general(self, given)
        if type(given) is IndexableScalar:
            other, is_weak = given._value, own.weak and given._value.weak
        elif type(given) is float or type(given) is int:
            other, is_weak = given, own.weak
        else:
            return general(self, given)
        result = call((other, own) if reflected else (own, other), NO_SETTINGS)
        if callers.is_library():
            return hold(result, (self,))
        if isinstance(result, Tracer):
            return PythonInteger(result) if is_weak and not result.make_handle else hold(result)
        return bool(result) if is_weak and type(result) is np.bool_ else wrap(result)

    return method


def _on_plain_data(operator: Operator, handle: Traced, other: Any) -> Any:
    """Leave an operator to NumPy, for a handle with nothing traced in it."""
    return applied_by_name(operator.name, np.array(to_numpy(read(handle))), other)


def _in_place(operator: Operator) -> Method:
    function = operator.function

    def method(self: TracedArray, other: Any) -> Any:
        dense = other.toarray() if is_sparse(other) else other
        try:
            result = function(read(self), as_value(dense))
            if shape_of(result) != self.shape:
                raise ValueError(f"a result of shape {shape_of(result)} doesn't fit {self.shape}")
            overwrite(self, result)
        except EXPLAINABLE as error:
            if not isinstance(error, ForeignArrayError) or not is_pandas(other):
                raise explained(error, operator.symbol, [self, other]) from None
            labelled = applied_by_name(operator.name.replace("__i", "__"), self, other)
            overwrite(self, as_data(labelled))
            return labelled  # as in NumPy, which writes and then gives pandas' result
        return self

    return method


implement(Traced, UnaryOperators, _unary)
implement(Traced, BinaryOperators, _binary)
implement(IndexableScalar, Comparisons, _comparison)
implement(PythonInteger, UnaryOperators, python_integers.unary)
implement(PythonInteger, BinaryOperators, python_integers.binary)
implement(TracedArray, InPlaceOperators, _in_place)
implement(Element, InPlaceOperators, _in_place)
