"""Primitives that only the last rewrites make. No table lists them, and no file holds them."""

from collections.abc import Callable
from typing import Any

from owl._ir.vertex import Vertex
from owl._tracing.dispatch import Primitive
from owl._tracing.values import NO_SETTINGS, Spec, Value


class Internal(Primitive):
    """An operation that the executor has a kernel for. Anywhere else it runs as its `parts`."""

    def __init__(
        self,
        name: str,
        parts: Callable[..., Value],
        infer: Callable[..., Spec],
        passive: tuple[int, ...] = (),
    ) -> None:
        self.name, self._parts, self._infer, self.passive = name, parts, infer, passive

    def __call__(self, *operands: Value, **settings: Any) -> Any:
        return self._parts(*operands)

    def infer(self, *operands: Spec, **settings: Any) -> Spec:
        return self._infer(*operands)

    def vertex(self, first: Vertex, *others: Value) -> Any:
        """Make the vertex that a rewrite gives."""
        return first.level.apply(self, (first, *others), NO_SETTINGS)
