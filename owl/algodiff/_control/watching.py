"""Trace the user's step once, and make sure that once says it all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from owl._handle.cell import Cell, read, root_of
from owl._handle.handle import TracedArray
from owl._handle.operands import as_value
from owl._ir.capturing import CapturingLevel
from owl._ir.vertex import Vertex
from owl._reach import Snapshot, Survey
from owl._reach.places import Place, replaced
from owl._reach.survey import is_alone
from owl._tracing.values import Tracer, Value, innermost
from owl.algodiff._modes.batching import Batched
from owl.algodiff._modes.dual import Dual


class StepLevel(CapturingLevel):
    """Records what the user gives to the function `caller`."""

    def __init__(self, caller: str) -> None:
        super().__init__()
        self.caller, self.wants_index = caller, False

    def why_there_is_no_value(self, vertex: Vertex) -> str:
        self.wants_index |= vertex.dtype.kind in "iu"
        return (
            f"{self.caller} traces its function once for all steps, so Python can't branch on a "
            "value in it, convert one or store one in a plain array. Use owl.cond or np.where, "
            "make buffers inside the function or carry them, or write a plain loop"
        )

    def require_running(self) -> None:
        if self.finished:
            raise RuntimeError(
                f"a value from inside {self.caller} was used afterwards. Return it from the "
                "function, instead of storing it in something that the function captures"
            )


@contextmanager
def unchanged(survey: Survey, level: StepLevel, function: Callable[..., Any]) -> Iterator[None]:
    """Refuse a write to anything that a function captures, as it would happen only once."""
    before = Snapshot(survey)
    versions = {place: root_of(place.value)._version for place in survey.handles}
    yield
    written = [x for x, version in versions.items() if root_of(x.value)._version != version]
    if is_alone(survey) and not before.has_only_filled():  # or another thread may be the writer
        drawn_from = before.moved()
        written += [x for x in before.changed() if x not in drawn_from and not _is_log(x, before)]
    if written:
        before.undo()
        raise TypeError(_about_a_write(level, function, written[0]))


def _is_log(place: Place, before: Snapshot) -> bool:
    """Tell whether a list has only gained plain items, as it does to note that a call was made."""
    gained = before.gained(place)
    return bool(gained) and not any(
        isinstance(x.value, Cell) and isinstance(innermost(read(x.value)), Tracer)
        for x in Survey(gained).handles
    )


def _about_a_write(level: StepLevel, function: Callable[..., Any], place: Place) -> str:
    code = getattr(function, "__code__", None)
    where = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
    return (
        f"{level.caller}: the function{where} writes to `{place.name}`, which it captures. It is "
        "traced only once, so put that in the carry, or return it"
    )


@contextmanager
def batches_inside(survey: Survey, level: StepLevel) -> Iterator[None]:
    """Record even the work that uses only captured batches, for a function that may not run.

    `vmap` would do that at once and for all items, of which some might fail or never end.
    """
    values = {id(x.value): (x.value, read(x.value)) for x in survey.handles}
    batches = [(cell, x) for cell, x in values.values() if _is_batch(x)]
    try:
        for cell, x in batches:
            cell._value = level.vertex_for(x)
        yield
    finally:
        for cell, x in batches:
            cell._value = x


def _is_batch(x: Value) -> bool:
    while isinstance(x, Dual):
        x = x.primal
    return isinstance(x, Batched) and not x.level.finished


@contextmanager
def arrays_held(survey: Survey, level: StepLevel, function: Callable[..., Any]) -> Iterator[None]:
    """Put handles in the place of the arrays that a function captures, for traced indices."""
    places = [x for x in survey.arrays if x.anchor and _is_plain(x.value)] * is_alone(survey)
    handles = {id(x.value): TracedArray(as_value(x.value)) for x in places}
    with replaced([(x, handles[id(x.value)]) for x in places]) as assigned:
        yield
    for place in assigned + [x for x in places if handles[id(x.value)]._version]:
        raise TypeError(_about_a_write(level, function, place))


def _is_plain(array: Any) -> bool:
    return type(array) is np.ndarray and array.ndim > 0 and array.dtype.kind in "biufc"
