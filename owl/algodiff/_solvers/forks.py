"""Record a function that branches, by running it once for each way through and merging the runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from owl._ir.capturing import CapturingLevel
from owl._ir.vertex import VARIABLE, Vertex, ancestry, frozen
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._tracing.values import BOOL, Tracer, Value, describe, dtype_of, is_inexact

_MOST_PATHS, _MOST_FORKS = 128, 24  # in all, and on one path


class Unrecordable(BaseException):
    """No subgraph can stand for a function. It is no Exception, so the user's handlers miss it."""


class Forked(Unrecordable):
    """The function branches, and the level wasn't prepared for that."""


class ForkingLevel(CapturingLevel):
    """Answers Python's questions as it is told to, and with True once it has run out of answers."""

    def __init__(self, caller: str) -> None:
        super().__init__()
        self.caller = caller
        self._answers: Sequence[bool] | None = None
        self._questions: dict[Vertex, bool] = {}
        self._paths = 0

    def why_there_is_no_value(self, vertex: Vertex) -> str:
        return f"{self.caller} is recording its function, so a value in that has no data yet"

    def require_running(self) -> None:
        if self.finished:
            raise RuntimeError(
                f"a value from inside the function given to {self.caller} was used afterwards. "
                "Compute it again from the solution"
            )

    def decided(self, vertex: Vertex) -> Value:
        if vertex.dtype != BOOL or vertex.size != 1 or len(self._questions) == _MOST_FORKS:
            return super().decided(vertex)
        if self._answers is None:
            raise Forked
        count = len(self._questions)
        answer = self._answers[count] if count < len(self._answers) else True
        return np.full(vertex.shape, self._questions.setdefault(vertex, answer))

    def explored(self, run: Callable[[], list[Vertex]], given: Sequence[bool] = ()) -> list[Vertex]:
        """Give results that are right on every path that starts with some answers."""
        self._paths += 1
        if self._paths > _MOST_PATHS:
            raise Unrecordable
        self._answers, self._questions = given, {}
        results = run()
        questions, answers = list(self._questions), list(self._questions.values())
        if len(questions) < len(given):
            raise Unrecordable
        for i in reversed(range(len(given), len(questions))):
            others = self.explored(run, [*answers[:i], False])
            results = _Merger(self, layout.reshape(questions[i], ())).merged(results, others)
        return results


class _Merger:
    """Chooses between two runs by a flag, as early as can be, so what they share is done once."""

    def __init__(self, level: ForkingLevel, flag: Any) -> None:
        self._level, self._flags = level, (flag, ew.logical_not(flag))
        self._gates: tuple[dict[Vertex, Vertex], ...] = ({}, {})

    def merged(self, if_true: list[Vertex], if_false: list[Vertex]) -> list[Vertex]:
        if [x.shape for x in if_true] != [x.shape for x in if_false]:
            raise Unrecordable
        wanted = list(zip(if_true, if_false, strict=True))
        pairs = list(dict.fromkeys(wanted))
        seen = set(pairs)
        for a, b in pairs:
            if _are_parallel(a, b):
                new = dict.fromkeys(
                    x for x in zip(a.inputs, b.inputs, strict=True) if x not in seen
                )
                seen.update(new)
                pairs += new
        found: dict[tuple[Vertex, Vertex], Vertex] = {}
        for a, b in sorted(pairs, key=lambda pair: pair[0].serial):
            if a is b:
                found[a, b] = a
            elif _are_parallel(a, b):
                inputs = tuple(found[pair] for pair in zip(a.inputs, b.inputs, strict=True))
                found[a, b] = a if inputs == a.inputs else self._level.copy(a, inputs)
            else:
                found[a, b] = self._chosen(self._gated(a, 0), self._gated(b, 1))
        return [found[pair] for pair in wanted]

    def _chosen(self, a: Vertex, b: Vertex) -> Any:
        yes, no = self._flags
        if a.is_call or b.is_call:
            raise Unrecordable
        if dtype_of(a) == dtype_of(b) == BOOL:
            return ew.logical_or(ew.logical_and(yes, a), ew.logical_and(no, b))
        return ew.where(yes, a, b)

    def _gated(self, result: Vertex, side: int) -> Vertex:
        """Stop the NaN slopes of a side that isn't taken from reaching any variable."""
        behind, gates = ancestry([result]), self._gates[side]
        if any(x.primitive.can_fail or x.is_call for x in behind):  # it may not run unasked
            raise Unrecordable
        if not any(x.primitive.is_steep or x.primitive is ew.exp for x in behind):
            return result
        for x in behind:
            if x in gates:
                continue
            may_vary = isinstance(self._level.captured.get(x, x), Tracer) and is_inexact(x)
            if x.primitive is VARIABLE and may_vary:
                gates[x] = self._level.vertex_for(
                    ew.where(self._flags[side], x, layout.stop_gradient(x))
                )
            else:
                gates[x] = self._level.copy(x, map(gates.__getitem__, x.inputs)) if x.inputs else x
        return gates[result]


def _are_parallel(a: Vertex, b: Vertex) -> bool:
    """Tell whether two vertices make the same call, on operands that are alike."""
    return (
        a is not b
        and a.primitive is b.primitive
        and bool(a.inputs)
        and [describe(x)[:2] for x in a.inputs] == [describe(x)[:2] for x in b.inputs]
        and frozen(a.settings) == frozen(b.settings)
    )
