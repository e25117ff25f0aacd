"""The base of primitives that solve something, and have the derivative of the exact solution."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from owl._ir.vertex import Subgraph, frozen
from owl._primitives import layout
from owl._primitives.care import CarefulLevel
from owl._primitives.random import is_lazy
from owl._tracing.dispatch import EVERY_OPERAND, RESULT
from owl._tracing.several import MultiPrimitive
from owl._tracing.values import Outcome, Settings, Value, strong_spec_of
from owl.algodiff._loops.building import Rows, Stage, Tree, looped
from owl.algodiff._loops.programs import program_for
from owl.backends._native import native
from owl.backends._selection import backend_for

# These have infinite slopes, or discard values that may.
_HAZARDS = frozenset("hypot maximum minimum norm pow relu sqrt where xlogy".split())


class Solver(MultiPrimitive):
    """Holds subgraphs in its settings, under other names than ``body`` and ``bodies``.

    A subclass has `specs` and derivative rules. It states its algorithm in `decompose`, by other
    primitives, which no derivative ever sees. Or else it computes on plain arrays in `_evaluate`,
    which a compiled function calls back.
    """

    @property
    def is_expanded(self) -> bool:
        return type(self).decompose is not MultiPrimitive.decompose

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Outcome:
        algorithm, backend = partial(self.expanded, settings=settings), backend_for(operands)
        if is_lazy(backend) and self.is_expanded:  # whose arrays may lack a vertex's handle
            likes = [strong_spec_of(x) for x in operands]
            return Subgraph.traced(algorithm, likes).run(operands)
        if backend is not native:
            return self.decompose(*operands, **settings)
        return program_for((self, frozen(settings)), algorithm, operands)(*operands)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return range(RESULT, EVERY_OPERAND.stop - 1)

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Value, **settings: Any
    ) -> Outcome:
        """Take the items in turn, as each needs its own number of steps."""

        def step(_: object, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
            ys = self.call([rows.get(i, x) for i, x in enumerate(constants)], settings)
            return carry, dict(enumerate(ys))

        stacks: Rows = {i: x for i, x in enumerate(operands) if batched[i]}
        constants = [None if i in stacks else x for i, x in enumerate(operands)]
        scan = {"length": size, "reverse": False}
        return list(looped([Stage(step, [])], constants, stacks, scan)[1].values())


def mended(
    f: Callable[[list[Value]], list[Value]], operands: Sequence[Value], body: Subgraph
) -> list[Value]:
    """Apply f, which runs a body, so that known zeros win in any derivatives that the body takes.

    Elsewhere that is done after a NaN has shown the need. A solver would just fail on that NaN.
    """
    names = body.names()
    if "varying" not in names or names.isdisjoint(_HAZARDS):
        return f(list(operands))
    level = CarefulLevel()
    return [*map(level.bare, Subgraph.traced(f, operands).through(level.replayed, operands))]


def compiled(body: Subgraph) -> Any:
    """Give a function that quickly maps plain arguments to a list of a subgraph's results."""
    likes = [strong_spec_of(x) for x in body.arguments]

    def strongly(xs: list[Value]) -> list[Value]:
        return [
            layout.cast(y, x.dtype)
            for y, x in zip(mended(body.run, xs, body), body.results, strict=True)
        ]

    return program_for(body.outline(), strongly, likes)
