"""Learn in reverse mode which values change together.

Adjoints are found for each operand apart. But an integral with a singularity at a limit has finite
ones only if the two move as one, as in ``1 / sqrt(cos(t) - cos(b))``, and just the tape knows that.
A *probe* is the tangent that a value has when the tape's inputs move in no particular direction.
"""

import math
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from heapq import heappop, heappush
from typing import Any

import numpy as np

from owl._core.runtime.tracers import CALL
from owl._primitives import layout
from owl._tracing.values import Settings, Tracer, Value
from owl.algodiff._modes.dual import FlatFunction, belongs
from owl.algodiff._modes.reverse import ReverseLevel, Step
from owl.algodiff._modes.tape import Tape
from owl.algodiff._solvers.primitive import Solver

# Values that are related only by older steps count as unrelated, which at worst gives a NaN.
_MOST_STEPS_BACK = 200

# For the inputs of a rule's own tape: a probe, or the step of the outer tape that they stand for.
_sources: ContextVar[Mapping[Step, Any] | None] = ContextVar("owl_probes", default=None)


class Probing(Solver):
    """Its reverse rule gets the setting ``origins``: the steps of its operands, by position."""

    def call(self, operands: Sequence[Any], settings: Settings) -> list[Value]:
        settings = {name: x for name, x in settings.items() if name != "origins"}
        levels = [x.level for x in operands if isinstance(x, Tracer)]
        level = max(levels, key=lambda level: level.tag, default=None)
        if isinstance(level, ReverseLevel):
            settings["origins"] = {i: x.step for i, x in enumerate(operands) if belongs(x, level)}
        return super().call(operands, settings)


def pulled_back(
    f: FlatFunction,
    xs: Sequence[Value],
    sources: Sequence[Step | Value | None],
    dys: Sequence[Value],
    *,
    within_rule: bool = False,
) -> list[Value]:
    """Give the adjoints of f's arguments. The `sources` tell integrals in f how those relate."""
    known = dict(_sources.get() or {})

    def noting(inputs: list[Any]) -> tuple[list[Value], list[Value]]:
        known.update(zip([x.step for x in inputs], sources, strict=True))
        return f(inputs)

    token = _sources.set(known)
    try:
        return Tape(noting, xs, within_rule=within_rule).vjp(dys)
    finally:
        _sources.reset(token)


def generic(*shape: int, start: int = 0) -> np.ndarray[Any, Any]:
    """Give numbers between 1 and 2, of which no simple combination is zero."""
    numbers = np.arange(start + 1, start + 1 + math.prod(shape))
    return np.reshape(1 + np.sin(numbers**1.5) ** 2, shape)


def probes_of(steps: Sequence[Step]) -> list[Value]:
    """Give the probes of some steps' results, by a sweep from what they have in common."""
    newest_first = sorted({(step.age, step) for step in steps})
    seen, between, sources = set(steps), list[Step](), _sources.get() or {}
    found: dict[Step, Any] = {}
    start = 0
    while newest_first:
        _, step = heappop(newest_first)
        source = sources.get(step)
        parents = [source] if isinstance(source, Step) else step.parents
        is_far_enough = not (newest_first or found) or len(between) > _MOST_STEPS_BACK
        if parents and (step.dtype is CALL.dtype or not is_far_enough):
            between.append(step)
            for parent in set(parents) - seen:
                seen.add(parent)
                heappush(newest_first, (parent.age, parent))
        elif parents or source is None:
            found[step] = generic(*step.shape, start=start).astype(step.dtype)
            start += math.prod(step.shape)
        else:
            found[step] = source
    for step in reversed(between):
        if step.primitive is None:
            found[step] = found[sources[step]]
            continue
        tangents = {i: found[x] for i, x in zip(step.varying, step.parents, strict=True)}
        y = step if step.y is None else step.y
        found[step] = step.primitive.jvp(tangents, y, step.operands, step.settings)
    return [layout.stop_gradient(layout.cast(found[x], x.dtype)) for x in steps]
