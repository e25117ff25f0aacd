"""Learn in reverse mode which values change together.

Adjoints are found for each operand apart. But a singularity at a limit gives finite ones only if
the two move as one, as in ``1 / sqrt(cos(t) - cos(b))``, and just the tape knows whether they do.
A *probe* is the tangent that a value has when the tape's inputs move in no particular direction.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from heapq import heappop, heappush
from typing import Any

import numpy as np

from owl._primitives import layout
from owl._tracing.several import CALL
from owl._tracing.values import Value
from owl.algodiff._modes.reverse import Step
from owl.scipy._quadrature.rules import Floats

# Values that are related only by older steps count as unrelated, which at worst gives a NaN.
_MOST_STEPS_BACK = 200

_given: ContextVar[Mapping[Step, Value] | None] = ContextVar("owl_probes", default=None)


def generic(*shape: int, start: int = 0) -> Floats:
    """Give numbers between 1 and 2, of which no simple combination is zero."""
    numbers = np.arange(start + 1, start + 1 + math.prod(shape))
    return np.reshape(1 + np.sin(numbers**1.5) ** 2, shape)


@contextmanager
def inheriting() -> Iterator[dict[Step, Value]]:
    """Take the probes of a tape's inputs, for the integrals that lie within an integrand."""
    given = dict(_given.get() or {})
    token = _given.set(given)
    try:
        yield given
    finally:
        _given.reset(token)


def probes_of(steps: Sequence[Step]) -> list[Value]:
    """Give the probes of some steps' results, by a sweep from what they have in common."""
    newest_first = sorted({(step.age, step) for step in steps})
    seen, between, given = set(steps), list[Step](), _given.get() or {}
    found: dict[Step, Any] = {}
    start = 0
    while newest_first:
        _, step = heappop(newest_first)
        is_far_enough = not (newest_first or found) or len(between) > _MOST_STEPS_BACK
        if step in given:
            found[step] = given[step]
        elif step.primitive is None or (is_far_enough and step.dtype is not CALL.dtype):
            found[step] = generic(*step.shape, start=start).astype(step.dtype)
            start += math.prod(step.shape)
        else:
            between.append(step)
            for parent in set(step.parents) - seen:
                seen.add(parent)
                heappush(newest_first, (parent.age, parent))
    for step in reversed(between):
        assert step.primitive is not None
        tangents = {i: found[x] for i, x in zip(step.varying, step.parents, strict=True)}
        y = step if step.y is None else step.y
        found[step] = step.primitive.jvp(tangents, y, step.operands, step.settings)
    return [layout.stop_gradient(layout.cast(found[x], x.dtype)) for x in steps]
