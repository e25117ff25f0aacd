"""Catch what NumPy does to an object array without asking its items.

``.imag`` of an object array is 0, ``.real`` is the array itself, and ``nan_to_num`` leaves it
alone. That is wrong if it holds a complex number or a NaN, and no traced number is asked.

So the first conversions at each place in the user's code are looked into. The call is refused at
its end if all of these held:

- a statement names one of those operations, and gets the conversion's result or a variable that
  was computed from it;
- no traced array answered the operation there;
- the array held a number for which the operation matters.
"""

import dis
import gc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from numbers import Number
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from owl._handle import callers
from owl._handle.cell import Cell
from owl._handle.handle import FUNCTIONS
from owl._handle.object_arrays import is_object_array
from owl._tracing.advice import BUILDING_ADVICE
from owl._tracing.values import Level, Tracer, data_if_known, next_tag

_COMPLEX, _NOT_FINITE = "a complex number", "a NaN or an infinity"
_MISSED_BY = {
    **dict.fromkeys(("imag", "real", "iscomplex", "iscomplexobj", "isreal"), _COMPLEX),
    "nan_to_num": _NOT_FINITE,
}
_FUNCTIONS = {id(getattr(np, name)): name for name in _MISSED_BY}
_CONTAINERS = (list, tuple)

# Bounds on the search for the list that is being converted.
_NEWEST, _LONGEST_ROW, _MOST_AXES = 10_000, 10_000, 3
_MOST_VISITS = 4  # to one place in one call, so that a loop doesn't pay each time

# When a traced array last answered an operation, by its name, file and line. Tags tell the time.
_answered: dict[tuple[str, str, int], int] = {}

# The calls that lead to a conversion. It is harmless once a whole run has shown that no operation
# gets its result, and later runs then don't pay for a look.
_Route = tuple[tuple[CodeType, int], ...]
_harmless: set[_Route] = set()
_MOST_ROUTES = 4096

# One for each running level whose numbers have been converted.
watches: dict[Level, "_Watch"] = {}


class _Statement(NamedTuple):
    code: CodeType
    lines: range
    loads: set[str]
    stores: set[str]


class _Watch:
    """What is known of the object arrays that were made under one level."""

    def __init__(self, level: Level) -> None:
        self.level = level
        self.visits: Counter[tuple[int, int]] = Counter()  # to each place that converts
        self.routes: set[_Route] = set()
        self.lines: dict[FrameType, set[int]] = {}  # on those routes, where that may matter
        self.hazards: set[str] = set()

    def end(self, succeeded: bool) -> None:
        del watches[self.level]
        if not succeeded:
            return
        unanswered = [
            (name, statement)
            for frame, lines in self.lines.items()
            for statement in _reached(frame, lines)
            for name in _operations(frame, statement.loads)
            if not self._answered(name, statement)
        ]
        if not unanswered:
            if len(_harmless) > _MOST_ROUTES:
                _harmless.clear()
            _harmless.update(self.routes)
            return
        for frame in self.lines:
            arrays = filter(is_object_array, frame.f_locals.values())  # perhaps written to since
            self.hazards.update(*(_hazards(array.flat) for array in arrays))
        for name, statement in unanswered:
            if _MISSED_BY[name] in self.hazards:
                raise _refusal(name, statement)

    def _answered(self, name: str, statement: _Statement) -> bool:
        places = ((name, statement.code.co_filename, line) for line in statement.lines)
        return any(_answered.get(place, 0) > self.level.tag for place in places)


def _refusal(name: str, statement: _Statement) -> TypeError:
    return TypeError(
        f"NumPy keeps traced numbers in an object array, where its {name} overlooks "
        f"{_MISSED_BY[name]} ({statement.code.co_filename}, line {statement.lines[0]}). "
        + BUILDING_ADVICE
    )


def note_answers() -> None:
    """Have the operations' entries note where they are called from."""

    def noting(name: str, entry: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        frame = callers.direct_client()
        _answered[name, frame.f_code.co_filename, frame.f_lineno] = next_tag()
        return entry(*args, **kwargs)

    for name in _MISSED_BY:
        FUNCTIONS[f"numpy.{name}"] = partial(noting, name, FUNCTIONS[f"numpy.{name}"])


def note_conversion(handle: Cell, caller: FrameType) -> None:
    """Look into the object array that NumPy is making, if the code around it gives a reason."""
    value = handle._value
    if not isinstance(value, Tracer) or value.make_handle or not value.level.is_entered:
        return
    watch = watches.get(value.level)
    if watch is None:
        watch = watches[value.level] = _Watch(value.level)
        value.level.at_end(watch.end)
    place = id(caller.f_code), caller.f_lasti
    if watch.visits[place] >= _MOST_VISITS:
        return
    frames = list(callers.users_frames())
    route = tuple((frame.f_code, frame.f_lasti) for frame in frames)
    suspects = [] if route in _harmless else list(filter(_may_overlook, frames))
    watch.routes.add(route)
    watch.visits[place] += 1 if suspects else _MOST_VISITS
    for frame in suspects:
        watch.lines.setdefault(frame, set()).add(frame.f_lineno)
    if suspects:
        watch.hazards |= _hazards(_neighbours(handle))
        note_number(handle)


def note_number(handle: Cell) -> None:
    """Note whether a traced number in an object array is finite."""
    value = handle._value
    watch = watches.get(value.level) if isinstance(value, Tracer) else None
    if watch and watch.lines and (data := data_if_known(value)) is not None:
        watch.hazards |= set() if np.isfinite(data).all() else {_NOT_FINITE}


def _hazards(items: Iterable[Any]) -> set[str]:
    numbers: list[Any] = [x for x in items if isinstance(x, float | complex | np.inexact)]
    found = {_COMPLEX for x in numbers if isinstance(x, complex | np.complexfloating)}
    return found if np.isfinite(numbers).all() else found | {_NOT_FINITE}


def _neighbours(handle: Cell) -> Iterator[Any]:
    """Find what stands beside a handle in the nested list that NumPy is converting.

    Unless that list has a name, only the garbage collector knows it. It was made just now, so it is
    among the last objects of a generation.
    """
    candidates = callers.variables()
    for generation in range(3):
        candidates += gc.get_objects(generation)[-_NEWEST:]
        lists = [x for x in candidates if type(x) in _CONTAINERS and len(x) <= _LONGEST_ROW]
        if rows := _rows_holding([handle], lists):
            break
    for _ in range(_MOST_AXES):
        yield from _numbers_in(rows)
        rows = _rows_holding(rows, lists)


def _rows_holding(items: list[Any], lists: list[Any]) -> list[Any]:
    wanted = set(map(id, items))
    return [x for x in lists if not wanted.isdisjoint(map(id, x)) and x is not items and _is_row(x)]


def _is_row(items: Iterable[Any]) -> bool:
    return all(isinstance(x, (Cell, Number, np.ndarray, *_CONTAINERS)) for x in items)


def _numbers_in(items: Iterable[Any]) -> Iterator[Any]:
    for x in items:
        if type(x) in _CONTAINERS:
            yield from _numbers_in(x)
        elif type(x) is np.ndarray and x.dtype.kind in "fcO":
            yield from x.flat
        else:
            yield x


def _operations(frame: FrameType, names: Iterable[str]) -> set[str]:
    """Pick the operations among some names, whatever they were imported as."""
    known = (_FUNCTIONS.get(id(frame.f_globals.get(name)), name) for name in names)
    return _MISSED_BY.keys() & known


def _may_overlook(frame: FrameType) -> bool:
    own = frame.f_code
    codes = [own, *_helpers(frame, own.co_names + own.co_varnames + own.co_freevars)]
    return any(_operations(frame, code.co_names) for code in codes)


def _helpers(frame: FrameType, names: Iterable[str]) -> list[CodeType]:
    """Find the functions and methods of a frame's module that have these names."""
    module = frame.f_globals
    classes = [x for x in list(module.values()) if isinstance(x, type)]
    own = [vars(x) for x in classes if x.__module__ == module.get("__name__")]
    found = [scope.get(name) for scope in (frame.f_locals, module, *own) for name in names]
    return [f.__code__ for f in found if type(f) is FunctionType and f.__globals__ is module]


def _reached(frame: FrameType, lines: set[int]) -> Iterator[_Statement]:
    """Yield the statements that an object array may have reached, from the lines that made it."""
    variables = frame.f_locals
    holders: set[str] = set()
    for statement in _statements(frame.f_code):
        if statement.loads & holders or not lines.isdisjoint(statement.lines):
            holders |= {x for x in statement.stores if not isinstance(variables.get(x), Cell)}
            yield statement
            for helper in _helpers(frame, statement.loads):
                yield from _statements(helper)


@lru_cache(256)
def _statements(code: CodeType) -> list[_Statement]:
    """Group a function's instructions by line. A call that spans several lines joins them."""
    spans = [
        (at.lineno, at.end_lineno if "CALL" in step.opname else at.lineno, step)
        for step in dis.get_instructions(code)
        if (at := step.positions) and at.lineno and at.end_lineno
    ]
    statements: list[_Statement] = []
    for first, last, step in sorted(spans, key=lambda span: span[0]):
        if not statements or first not in statements[-1].lines:
            statements.append(_Statement(code, range(first, last + 1), set(), set()))
        elif last not in statements[-1].lines:
            lines = range(statements[-1].lines.start, last + 1)
            statements[-1] = statements[-1]._replace(lines=lines)
        if step.opcode not in dis.hasconst:
            names = step.argval if type(step.argval) is tuple else (step.argval,)
            into = statements[-1].stores if "STORE" in step.opname else statements[-1].loads
            into.update(name for name in names if type(name) is str)
    return statements
