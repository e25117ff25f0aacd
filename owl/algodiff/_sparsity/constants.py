"""What a pattern may assume about the operands that don't vary."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from owl._ir.capturing import CapturingLevel
from owl._ir.vertex import CONSTANT, Vertex, ancestry
from owl._primitives import layout
from owl._tracing.values import (
    FLOAT64,
    PYTHON_NUMBERS,
    Outcome,
    Spec,
    Value,
    data_if_known,
    decided,
    innermost,
    to_numpy,
)
from owl._util.broadcasts import distinct
from owl.algodiff._sparsity.labels import STEADY, Labelled, spread

if TYPE_CHECKING:
    from owl.algodiff._sparsity.patterns import PatternLevel

_EXACT = 2**53  # floats hold the integers below this


class Constants:
    """Stands for each such operand: by its data if those are always the same, or else by labels.

    If the inputs `xs` are given, arrays of integers that don't come from them count as constants.
    `compile` then checks them on each call, as it does a branch.
    """

    def __init__(self, level: "PatternLevel", xs: Iterable[Value] = ()) -> None:
        self._level = level
        self._known: dict[Vertex, Outcome] = {}
        self._moving = {x for x in map(innermost, xs) if isinstance(x, Vertex)}

    def of(self, x: Value | Spec) -> Value:
        """Stand for a value, or for the spec that a tape has kept of one."""
        if not isinstance(x, Spec):
            return x if type(x) in PYTHON_NUMBERS else to_numpy(x)
        if not isinstance(x, Vertex):  # an outer derivative must see even its zeros vary
            return Labelled(self._level, x)
        known = self._known
        for vertex in ancestry([x], lambda x: x not in known) if x not in known else ():
            y = self._computed(vertex) if vertex.inputs else self._given(vertex)
            known[vertex] = self._guarded(vertex, y) if self._moving else y
        found: Value = known[x]
        return found

    def _computed(self, vertex: Vertex) -> Outcome:
        inputs = [self._known[x] for x in vertex.inputs]
        y = self._level.called(vertex.primitive, inputs, vertex.settings)
        if isinstance(y, Labelled) and distinct(y.labels).all():
            y.labels = spread(STEADY, y.shape)  # which takes no memory
        return y

    def _given(self, vertex: Vertex) -> Outcome:
        if vertex.primitive is CONSTANT:
            return vertex.value
        if isinstance(vertex.level, CapturingLevel) and vertex in vertex.level.captured:
            return self.of(vertex.level.captured[vertex])
        # To be asked for an array that it only refers to, `compile` traces again with a constant.
        data = data_if_known(vertex)
        return Labelled(self._level, vertex) if data is None else data

    def _guarded(self, vertex: Vertex, y: Outcome) -> Outcome:
        if vertex in self._moving or not self._moving.isdisjoint(vertex.inputs):
            self._moving.add(vertex)
        elif isinstance(y, Labelled) and y.dtype.kind in "iu" and vertex.size > 2:  # not a key
            with suppress(TypeError):  # as floats, since asking for integers starts a new trace
                data = to_numpy(decided(layout.cast(vertex, FLOAT64)))
                return data.astype(y.dtype) if abs(data).max() < _EXACT else y
        return y
