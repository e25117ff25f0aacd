"""Primitives that give several results from one call."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from owl._tracing.dispatch import EVERY_OPERAND, Primitive
from owl._tracing.values import Computed, Outcome, Settings, Spec, Tracer, Value


class MultiPrimitive(Primitive):
    """Gives a list of values. Each method has a list wherever a `Primitive`'s has the result.

    So `jvp` and `batch` list values, and `vjp` is given the adjoints by position, for the results
    that have one. `specs` stands in for `infer`. Operands keep their own dtypes.
    """

    passive = EVERY_OPERAND
    # For one that holds a subgraph, as the setting ``body``: runs it, for a level to see inside.
    inlined: Callable[..., list[Value]] | None = None
    # For a loop: maps a `CarefulLevel`, marked operands and the settings to marked results.
    carefully: Callable[..., list[Value]] | None = None

    @property
    def is_expanded(self) -> bool:
        """Whether the compiler puts its decomposition in its place."""
        return False

    def expanded(self, operands: Sequence[Value], settings: Settings) -> list[Value]:
        """Call `decompose`."""
        results: Outcome = self.decompose(*operands, **settings)
        return list(results)

    def call(self, operands: Sequence[Value], settings: Settings) -> list[Value]:
        levels = [x.level for x in operands if isinstance(x, Tracer)]
        if not levels:
            return list(self._evaluate(operands, settings))
        level = max(levels, key=lambda level: level.tag)
        level.require_running()
        return level.apply_many(self, tuple(operands), settings)

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        """Describe the results of a call, or raise the error that it deserves."""
        raise NotImplementedError

    def fallible(self, settings: Settings) -> Iterable[int]:
        """List the results that may raise an error, and so matter even if nothing uses them."""
        return ()

    def for_reverse(
        self, varying: Sequence[int], operands: Sequence[Value], settings: Settings
    ) -> Settings:
        """Return the settings for a call on a tape. They may add results that `vjp` will read."""
        return settings

    def value_and_jvp(
        self, tangents: dict[int, Value], operands: Sequence[Value], settings: Settings
    ) -> tuple[list[Value], list[Value]]:
        """Return the results and their tangents, of which those that don't vary may be None."""
        ys = self.call(operands, settings)
        return ys, self.jvp(tangents, ys, operands, settings)


class _Result(Primitive):
    """One result of a call. Tapes and graphs hold it after the call, and no backend sees it."""

    def call(self, operands: Sequence[Outcome], settings: Settings) -> Computed:
        return operands[0][settings["position"]]

    def partial_jvp(self, _: int, tangents: list[Value], /, *specs: Any, position: int) -> Value:
        return tangents[position]

    def partial_vjp(self, _: int, dy: Value, /, *specs: Any, position: int) -> dict[int, Value]:
        return {position: dy}  # a sweep gathers these for the call


result = _Result("result")
