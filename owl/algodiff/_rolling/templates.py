"""Decide which operations a trace may record by copying the vertices that they made before."""

from functools import partial
from typing import Any

from owl._core.runtime.templates import Book, Template
from owl._handle.handle import IndexableScalar, TracedArray
from owl._ir.vertex import CONSTANT, GraphLevel, Vertex, ancestry, next_serial
from owl.backends._native.warn import users_line

_CLASSES = (IndexableScalar, TracedArray)
# Whether these give a view depends on more than a key says: on gaps in memory, and on the caller.
_REARRANGING = frozenset({"copy", "reshape", "transpose"})


def book_for(level: GraphLevel) -> Book:
    """Make an empty book of templates."""
    return Book(level, _CLASSES, Vertex, next_serial, users_line, partial(_learnt, level))


def _learnt(
    level: GraphLevel, result: Any, given: list[Vertex], numbers: list[Any] | None, since: int
) -> Template | None:
    """Make a template of a call, if that has done nothing but make new arrays from its own."""
    handles = list(result) if isinstance(result, tuple) else [result]
    if any(type(x) not in _CLASSES or x._link or type(x._value) is not Vertex for x in handles):
        return None
    ends = [x._value for x in handles]
    if min((x.serial for x in ends), default=0) < since or len(set(ends)) < len(ends):
        return None
    calls = ancestry([*ends, *level.fallible_since(since)], lambda x: x.serial > since and x.inputs)
    leaves = list(dict.fromkeys(x for call in calls for x in call.inputs if x not in calls))
    constants = [x for x in leaves if x not in given]
    if (
        level.last_decision > since
        or any(x.is_call or x.level is not level or not x.inputs for x in calls)
        or any(x.primitive is not CONSTANT for x in constants)
        or all(x.primitive.name in _REARRANGING for x in calls)
        or (numbers and (len(numbers), len(constants)) != (1, 1))
    ):
        return None
    slots = {x: i for i, x in enumerate((*given, *constants, *calls))}
    return Template(
        constants[0].dtype if numbers else None,
        [] if numbers else constants,
        [(call, [slots[x] for x in call.inputs]) for call in calls],
        [(type(x), slots[x._value], x._order) for x in handles],
        getattr(type(result), "_make", tuple) if isinstance(result, tuple) else None,
    )
