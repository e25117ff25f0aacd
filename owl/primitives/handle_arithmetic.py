"""A handle's operators."""

from typing import Any

import numpy as np

from owl.primitives import elementwise as ew
from owl.primitives.cell import read
from owl.primitives.dispatch import Primitive
from owl.primitives.errors import EXPLAINABLE, explained
from owl.primitives.handle import (
    FUNCTIONS,
    Element,
    IndexableScalar,
    Traced,
    TracedArray,
    hold,
    overwrite,
)
from owl.primitives.linalg import matmul
from owl.primitives.operands import NotNumericError, as_value, is_sparse
from owl.primitives.operators import (
    BinaryOperators,
    InPlaceOperators,
    Method,
    Operator,
    UnaryOperators,
    implement,
)
from owl.primitives.values import NO_SETTINGS, Value, shape_of, to_numpy


def _as_operand(x: Any) -> Value:
    if isinstance(x, np.matrix):
        raise TypeError("np.matrix gives * and ** other meanings; use np.asarray(A) and @")
    return as_value(x)


def _unary(operator: Operator) -> Method:
    function = operator.function
    return lambda self: hold(function(read(self)), (self,))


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
        else:
            try:
                other = _as_operand(given)
            except NotNumericError:
                if is_sparse(given):
                    return FUNCTIONS["scipy.sparse.operator"](function, self, given, reflected)
                return NotImplemented
        own = self._value if type(self) is IndexableScalar else read(self)
        result = call((other, own) if reflected else (own, other), NO_SETTINGS)
        return hold(result, () if function is matmul else (self, given))

    return method


def _in_place(operator: Operator) -> Method:
    function = operator.function

    def method(self: TracedArray, other: Any) -> TracedArray:
        dense = other.toarray() if is_sparse(other) else other
        try:
            result = function(read(self), _as_operand(dense))
            if shape_of(result) != self.shape:
                raise ValueError(f"a result of shape {shape_of(result)} doesn't fit {self.shape}")
            overwrite(self, result)
        except EXPLAINABLE as error:
            raise explained(error, operator.symbol, [self, other]) from None
        return self

    return method


def _contains(self: TracedArray, item: Any) -> bool:
    return bool(to_numpy(ew.equal(read(self), as_value(item))).any())


implement(Traced, UnaryOperators, _unary)
implement(Traced, BinaryOperators, _binary)
implement(TracedArray, InPlaceOperators, _in_place)
implement(Element, InPlaceOperators, _in_place)
TracedArray.__contains__ = _contains
