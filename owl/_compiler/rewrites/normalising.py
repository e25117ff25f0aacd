"""Rewrites for normalisations, softmax and the like. Rounding changes.

A reverse pass undoes a broadcast by a sum. A factor that all its terms share is taken out. A
normalisation's gradient then needs two sums, which one pass finds, and not four, of which some wait
for the others.

Only the chain rule's products are rearranged, and the result is checked as they were. If it isn't
finite, the program's careful twin takes over, which has no such products.
"""

import math

from owl._compiler.rewrites.rewriter import Rule, number_in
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
    if not (vertex.shape and _is_repeated(vertex, x) and x.dtype.kind == "f"):
        return None
    total = _Sum(x.shape, axes).factored(x) if _is_adjoint(x, _DEEPEST) else None
    if total is None and x.primitive is ew.slope_product and not vertex.settings["keepdims"]:
        total = reductions.sum(x, axes=axes, keepdims=True)  # so that equal sums are merged
    return None if total is None else reshape(total, vertex.shape)


def _is_spread(root: Vertex) -> bool:
    """Tell whether a vertex is ``sqrt(variance + epsilon)``, whose reciprocal is well in range."""
    if root.primitive is not ew.sqrt or (square := root.inputs[0]).primitive is not ew.add:
        return False
    return any((number_in(term) or 0) > 0 for term in square.inputs)


def _is_inverse_spread(x: Vertex) -> bool:
    return x.primitive is ew.div and number_in(x.inputs[0]) == 1 and _is_spread(x.inputs[1])


def _is_repeated(factor: Vertex, x: Vertex) -> bool:
    return x.size >= max(_FEWEST_ELEMENTS, _FEWEST_TERMS * factor.size)


def _multiply_by_inverse_spread(vertex: Vertex) -> Value | None:
    """Divide once by a spread, and multiply many elements by that.

    Any other divisor stays, as a user may count on a quotient being exactly 1.
    """
    x, root = vertex.inputs
    return ew.mul(x, ew.div(1, root)) if _is_spread(root) and _is_repeated(root, x) else None


def _merge_scale_with_spread(vertex: Vertex) -> Value | None:
    """Multiply once by each channel's gain, and not by its scale and its inverse spread in turn."""
    scaled, second = vertex.inputs
    if scaled.primitive is not vertex.primitive or not second.shape:
        return None
    x, first = scaled.inputs
    is_alike = first.shape[-1:] == second.shape[-1:] == (first.size,) == (second.size,)
    if not is_alike or x.shape != vertex.shape or not _is_repeated(second, x):
        return None
    is_gain = _is_inverse_spread(first) != _is_inverse_spread(second)
    factors = (first, second) if _is_inverse_spread(first) else (second, first)
    return vertex.primitive(x, ew.mul(*factors)) if is_gain else None


def _double_repeated_term(vertex: Vertex) -> Value | None:
    """Add the adjoint of ``x * x`` in one term, by doubling the factor that a sum has spread."""
    earlier, term = vertex.inputs
    if earlier.primitive is not ew.add or earlier.inputs[1] is not term:
        return None
    if term.primitive not in (ew.slope_product, ew.chain):
        return None
    factor, x = term.inputs
    if not _is_repeated(factor, x) or not _is_adjoint(earlier, _DEEPEST):
        return None
    return ew.add(earlier.inputs[0], term.primitive(ew.checked(ew.mul(factor, 2)), x))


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
        if (found := self._split(slope)) and _is_inverse_spread(found[1]):
            return _product(self._of_product(change, found[0]), found[1])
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


RULES: dict[str, Rule] = {
    "add": _double_repeated_term,
    "div": _multiply_by_inverse_spread,
    "mul": _merge_scale_with_spread,
    "slope_product": _merge_scale_with_spread,
    "sum": _factor_sum,
}
