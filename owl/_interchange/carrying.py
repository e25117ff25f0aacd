"""What the translations of loops and branches share: checks, and values of one shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._interchange.lists import TensorList, arrays_of, with_arrays
from owl._interchange.steps import Checks, Function
from owl._ir.capturing import CapturingLevel
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.checks import require
from owl._tracing.values import Tracer, Value, shape_of

VARIABLE = "a loop's variable at every step"


def traced_among(values: Sequence[Any]) -> dict[int, Value]:
    """Pick what must enter a body as its operands. The rest stay plain, as they may be shapes."""
    return {i: x for i, x in enumerate(arrays_of(values)) if isinstance(x, Tracer)}


def updated(values: Sequence[Any], arrays: dict[int, Value]) -> list[Any]:
    """Replace the values, or the lists' items, at some positions."""
    return with_arrays(values, (arrays.get(i, x) for i, x in enumerate(arrays_of(values))))


def rehearsed(f: Function, values: Sequence[Any], varying: Sequence[int] = ()) -> list[Any]:
    """Find the shapes of a function's results, and give zeros of those."""
    arrays = arrays_of(values)
    with CapturingLevel() as level:
        chosen = (i for i in (*traced_among(values), *varying) if arrays[i] is not None)
        results = f(updated(values, {i: level.like(arrays[i]) for i in chosen}), None)
    return with_arrays(
        results, (x if x is None else layout.zeros_like(x) for x in arrays_of(results))
    )


def filled_in(values: Sequence[Any], likes: Sequence[Any]) -> list[Any]:
    """Give the lists that were never written the shape of the items of some others."""
    return [
        TensorList.of(x.rows(shape_of(like.items)[1:]))
        if isinstance(x, TensorList) and like.items is not None
        else x
        for x, like in zip(values, likes, strict=True)
    ]


def alike(what: str, old: Sequence[Any], new: Sequence[Any]) -> list[Value]:
    """Return the arrays of some values, which must have the shapes of some others."""
    arrays = arrays_of(filled_in(new, old))
    for before, after in zip(map(_shape, old), map(_shape, with_arrays(new, arrays)), strict=True):
        if before != after:
            raise ValueError(f"owl needs one shape for {what}, not {before} and {after}")
    return arrays


def _shape(x: Any) -> tuple[object, ...]:
    if not isinstance(x, TensorList):
        return shape_of(x)
    return (x.length, ...) if x.items is None else shape_of(x.items)


def first_verdict(*functions: Function) -> Value | None:
    """Start the carry that keeps a body's assertions alive, or give None if it has none."""
    return np.True_ if any(f.has_assertions for f in functions) else None


def next_verdict(verdict: Value, checks: Checks) -> Value:
    """Make a body's checks. Even one that is plainly false must wait until the body runs."""
    for holds, reason in checks:
        verdict = require(verdict, ew.logical_and(holds, verdict), ValueError, reason)
    return verdict


def note_verdict(verdict: Value | None, checks: Checks) -> None:
    """Have a loop run for its assertions, even if nothing reads its results."""
    if verdict is not None:
        checks.append((verdict, "an assertion in a loop or a branch failed"))
