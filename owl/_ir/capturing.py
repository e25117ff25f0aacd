"""Record a function that may use values from outside."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._ir.vertex import GraphLevel, Subgraph, Vertex
from owl._primitives import layout
from owl._primitives.snapshots import snapshot
from owl._tracing.values import (
    NO_SETTINGS,
    PYTHON_NUMBERS,
    Spec,
    Tracer,
    Value,
    describe,
    dtype_of,
    tracing,
)

_LONGEST_FIXED_INDEX = 64


class CapturingLevel(GraphLevel):
    """Makes an argument of each outer value. So one subgraph serves whatever those become."""

    def __init__(self) -> None:
        super().__init__()
        self.derivatives_to_come = 1 + getattr(tracing.get(), "derivatives_to_come", 0)
        self.captured: dict[Vertex, Value] = {}
        self._by_id: dict[int, Vertex] = {}
        self._numbers: dict[tuple[Any, ...], Vertex] = {}

    def lift(self, value: Value, dtype: Any) -> Vertex:
        if isinstance(value, Tracer):
            if isinstance(value, Vertex) and value.level is self:
                return value
            value.level.require_running()
        elif type(value) in PYTHON_NUMBERS:
            key = (value or repr(value), type(value), dtype)  # as 0.0 equals -0.0
            if key not in self._numbers:
                self._numbers[key] = self.constant(value, dtype)
            return self._numbers[key]
        elif self.is_fixed(value):
            return self.constant(value, dtype)
        else:
            value = snapshot(value)  # it may be overwritten before the subgraph runs
        if id(value) not in self._by_id:
            vertex = self._by_id[id(value)] = self.like(value)
            self.captured[vertex] = value
        return self._by_id[id(value)]

    def is_fixed(self, value: Value) -> bool:
        """Tell whether a plain value is a constant: a fill, or a few indices to compile for."""
        if not isinstance(value, np.ndarray | np.generic):
            return False
        is_fill = value.size > 1 and not any(value.strides)
        return is_fill or (value.dtype.kind in "biu" and value.size <= _LONGEST_FIXED_INDEX)

    def like(self, value: Value | Spec) -> Vertex:
        """Make a variable for a value or a spec."""
        return self.variable("x", *describe(value))

    def vertex_for(self, value: Value) -> Vertex:
        """Return the vertex for a result."""
        return self.lift(value, dtype_of(value))

    def substitute(self, vertex: Vertex, older: Vertex) -> None:
        """Have a vertex take its value from one that is known to be equal."""
        vertex.primitive, vertex.inputs, vertex.settings = layout.copy, (older,), NO_SETTINGS

    def closed(
        self, bodies: Sequence[tuple[Sequence[Vertex], Sequence[Vertex]]]
    ) -> tuple[list[Subgraph], list[Value]]:
        """Make subgraphs of arguments and results. Each first takes the captured values listed."""
        subgraphs = [Subgraph.of(arguments, results) for arguments, results in bodies]
        used = {x for subgraph in subgraphs for x in subgraph.arguments}
        constants = [x for x in self.captured if x in used]
        subgraphs = [
            subgraph._replace(arguments=[*constants, *arguments])
            for subgraph, (arguments, _) in zip(subgraphs, bodies, strict=True)
        ]
        assert used <= {x for subgraph in subgraphs for x in subgraph.arguments}
        values = [self.captured[x] for x in constants]
        for book in (self.captured, self._by_id, self._numbers):  # the vertices point back here
            book.clear()
        return subgraphs, values
