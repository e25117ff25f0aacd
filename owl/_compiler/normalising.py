"""Rewrites for normalisations, softmax and the like. Rounding changes.

A reverse pass undoes a broadcast by a sum. A factor that all its terms share is taken out. A normalisation's gradient then needs two
sums, which one pass finds, and not four, of which some wait for the others.

Only the chain rule's products are rearranged, and the result is checked as they were. If it isn't
finite, the program's careful twin takes over, which has no such products.
"""

import math

from owl._compiler.rewriter import Rule, number_in
from owl._ir.vertex import CONSTANT, Vertex
from owl._primitives import elementwise as ew
from owl._primitives import reductions
from owl._primitives.layout import reshape
from owl._tracing.values import Computed, Value

_FEWEST_ELEMENTS, _FEWEST_TERMS = 4096, 8
_PRODUCTS = (ew.slope_product, ew.chain, ew.mul)
_DEEPEST = 4  # sums and products in a row, which bounds the search and the number of new sums


def _factor_sum(vertex: Vertex) -> Value | None:
    """Take out of a sum the factors that its terms share."""
    (x,), axes = vertex.inputs, vertex.settings["axes"]
    if x.size < max(_FEWEST_ELEMENTS, _FEWEST_TERMS * vertex.size) or x.dtype.kind != "f":
        return None
    if not vertex.shape:
        return None
    total = _Sum(x.shape, axes).factored(x) if _is_adjoint(x, _DEEPEST) else None
    if total is None:
        # Equal sums are merged, whichever shape they are wanted in.
        is_plain = vertex.settings["keepdims"] or x.primitive is not ew.slope_product
        total = None if is_plain else vertex.primitive(x, axes=axes, keepdims=True)
    return None if total is None else reshape(total, vertex.shape)


def _multiply_by_inverse_spread(vertex: Vertex) -> Value | None:
    """Replace a division of many elements by ``sqrt(variance + epsilon)`` by a product.

    A root's reciprocal can neither overflow nor underflow. Without the epsilon, a user may count on
    a quotient being exactly 1.
    """
    x, root = vertex.inputs
    if root.primitive is not ew.sqrt or x.size < max(_FEWEST_ELEMENTS, _FEWEST_TERMS * root.size):
        return None
    (square,) = root.inputs
    if square.primitive is ew.add and any((number_in(term) or 0) > 0 for term in square.inputs):
        return ew.mul(x, ew.div(1, root))
    return None


def _is_adjoint(x: Vertex, depth: int) -> bool:
    """Tell whether a value comes from the chain rule's product, by sums and constant factors."""
    if x.primitive is ew.slope_product:
        return True
    is_linear = x.primitive is ew.add or (x.primitive is ew.mul and number_in(x.inputs[1]))
    return bool(is_linear and depth) and any(_is_adjoint(y, depth - 1) for y in x.inputs)


class _Sum:
    """A sum over some axes of arrays of one shape. Its results keep those axes."""

    def __init__(self, shape: tuple[int, ...], axes: tuple[int, ...]) -> None:
        self._shape, self._axes = shape, axes
        # A chain consumes a row's sum at once. Waiting for any other takes another pass.
        self._splits = math.prod(shape[axes[-1] + 1 :]) > 1

    def factored(self, x: Vertex, depth: int = _DEEPEST) -> Computed | None:
        """Sum x with some factors outside, or return None if it has none."""
        if not depth or x.shape != self._shape:
            return None
        if x.primitive is ew.add and self._splits:
            return self._of_terms(x, depth)
        if found := self._split(x):
            rest, factor = found
            total = self.factored(rest, depth - 1)
            if total is None and factor.primitive is CONSTANT:
                return None
            return _product(self._plain(rest) if total is None else total, factor)
        if x.primitive is not ew.slope_product:
            return None
        change, slope = x.inputs
        if slope.primitive is not ew.neg:  # as the slope of a division in its divisor is
            return None
        (quotient,) = slope.inputs
        if found := self._split(quotient):
            return _product(ew.neg(self._of_product(change, found[0])), found[1])
        if quotient.primitive is ew.div and self._is_shared(divisor := quotient.inputs[1]):
            total = self._of_product(change, quotient.inputs[0])
            return ew.checked(ew.div(ew.neg(total), divisor))
        return None

    def _of_terms(self, x: Vertex, depth: int) -> Computed | None:
        a, b = (self.factored(term, depth - 1) for term in x.inputs)
        return None if a is None or b is None else ew.checked(ew.add(a, b))

    def _of_product(self, change: Vertex, y: Vertex) -> Computed:
        found = self._split(change) if change.primitive is ew.slope_product else None
        total = self._plain(ew.slope_product(found[0] if found else change, y))
        return _product(total, found[1]) if found else total

    def _plain(self, x: Value) -> Computed:
        return reductions.sum(x, axes=self._axes, keepdims=True)

    def _split(self, x: Vertex) -> tuple[Vertex, Vertex] | None:
        """Write a product as a whole array and a factor that all the terms of a sum share."""
        if x.primitive in _PRODUCTS:
            for rest, factor in (x.inputs, x.inputs[::-1]):
                if rest.shape == self._shape and self._is_shared(factor):
                    return rest, factor
        return None

    def _is_shared(self, factor: Vertex) -> bool:
        shape = (1,) * (len(self._shape) - len(factor.shape)) + factor.shape
        return all(shape[axis] == 1 for axis in self._axes)


def _product(total: Value, factor: Value) -> Computed:
    # The check is separate, as a product with a constant loses its own.
    return ew.checked(ew.mul(total, factor))


RULES: dict[str, Rule] = {"div": _multiply_by_inverse_spread, "sum": _factor_sum}
