"""What a program does after its chain rule has given an inf or a NaN."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from owl._ir.vertex import GraphLevel, Subgraph, collector_paused
from owl._primitives import printing
from owl._primitives.care import CarefulLevel, has_nan
from owl._tracing.values import FLOAT64, Value
from owl.backends._native import native
from owl.backends._selection import using


class Mender:
    """Runs a subgraph's careful twin, which it builds when that is first needed."""

    def __init__(self, subgraph: Subgraph, build: Callable[[Subgraph], Callable[..., Any]]) -> None:
        self._subgraph, self._build = subgraph, build
        self._diagnosis = b"", CarefulLevel()

    def __call__(self, *arguments: Any) -> list[Any]:
        results: list[Any] = self._program(*arguments)
        if has_nan(results):
            self._diagnosed(arguments, results).warn_about(results)
        return results

    @cached_property
    @collector_paused
    def _program(self) -> Callable[..., Any]:
        graph, care = GraphLevel(), CarefulLevel()
        arguments = [graph.copy(x, ()) for x in self._subgraph.arguments]
        with using(native, FLOAT64):
            results = map(care.bare, self._subgraph.through(care.replayed, arguments))
            pairs = zip(results, self._subgraph.results, strict=True)
            return self._build(
                Subgraph.of(arguments, [graph.lift(y, old.dtype) for y, old in pairs])
            )

    def _diagnosed(self, arguments: tuple[Any, ...], results: list[Any]) -> CarefulLevel:
        """Find the line to blame, if any. That is slow, so the same NaNs get the same answer."""
        pattern = b"".join(np.packbits(np.isnan(y)).tobytes() for y in results)
        if pattern != self._diagnosis[0]:
            care = CarefulLevel()

            def silently(primitive: Any, operands: list[Value], *details: Any) -> Value:
                if primitive is printing.print:
                    return operands[0]
                return care.replayed(primitive, operands, *details)

            pairs = zip(arguments, self._subgraph.arguments, strict=True)
            values = [np.asarray(x, like.dtype) for x, like in pairs]
            pairs = zip(values, self._subgraph.arguments, strict=True)
            with using(native, FLOAT64):
                self._subgraph.through(silently, [x.item() if v.weak else x for x, v in pairs])
            self._diagnosis = pattern, care
        return self._diagnosis[1]
