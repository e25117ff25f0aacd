"""Trace a function together with all that it captures, or find why that can't be done."""

from collections.abc import Callable, Collection, Iterator
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from owl._core.runtime.guard import Guard, have_same_bytes
from owl._handle.cell import read
from owl._ir.vertex import Subgraph, collector_paused
from owl._jit.call import Call
from owl._jit.lending import Input, lent, possible_inputs
from owl._jit.level import (
    FrugalLevel,
    Guards,
    IntegerNeeded,
    Interruption,
    TraceLevel,
    Unrepeatable,
    ValuesNeeded,
)
from owl._jit.trace import Trace
from owl._jit.watch import untraceable, watched
from owl._primitives.journal import journal_in_force
from owl._reach import Snapshot, Survey, kinds
from owl._reach.bytecode import Habit
from owl._reach.places import Place
from owl._reach.survey import is_alone
from owl._tracing.values import Tracer

_LARGE = 32 << 10  # bytes, which take a microsecond to compare
_MOST_RETRIES = 8  # with one array fewer by reference


class Ready(NamedTuple):
    """A trace, bound to the objects that f reaches at present."""

    trace: Trace
    guard: Guard
    generators: list[Any]
    roots: list[Any]
    arrays: list[Any]  # those that f captures, if it matters whether an argument is one
    habits: Collection[Habit] = ()
    origin: "Guarded | None" = None


class Guarded:
    """A trace, and the state that it was made in. It serves any state that is like that one."""

    def __init__(self, trace: Trace, before: Snapshot, inputs: list[Input], first: int) -> None:
        survey = before.survey
        position = {place: i for i, place in enumerate(survey.places)}
        self.trace = trace
        self._inputs = [[position[place] for place in places] for places in inputs]
        self._first_input, self._paths = first, [places[0].path for places in inputs]
        self._tokens = self._tokens_of(survey)
        self._copies = {survey.places[position[place]].path: x for place, x in before.copies}
        sources = {id(place.value): position[place] for place in survey.generators}
        self._sources = [sources.get(id(generator)) for generator in trace.generators]
        self._objects = _objects_in(survey)

    def _tokens_of(self, survey: Survey) -> list[tuple[int, Any]]:
        tokens: list[tuple[int, Any]] = [(place.path, place.token) for place in survey.places]
        for i, *_ in self._inputs:
            if i < len(tokens) and kinds.is_atom(number := survey.places[i].value):
                tokens[i] = tokens[i][0], type(number)
        return tokens

    def serves(self, survey: Survey) -> bool:
        """Tell whether f does the same in this state."""
        return (
            self._tokens_of(survey) == self._tokens
            and not self._changed_arrays(survey)
            and (all(map(is_, _objects_in(survey), self._objects)) or not self.trace.holds_objects)
        )

    def shares_state_with(self, other: "Guarded | None") -> bool:
        """Tell whether another trace is this one, or another path through the same state."""
        if other is None or other is self or not self.trace.path.answers:
            return other is self
        shared = self._copies.keys() & other._copies.keys()
        return self._tokens == other._tokens and all(
            have_same_bytes(self._copies[path], other._copies[path]) for path in shared
        )

    def captured_behind(self, guard: int) -> set[int]:
        """Give the paths of the inputs that a guard depends on, if all are ones that f captures."""
        arguments = self.trace.subgraph.arguments
        paths = dict(zip(arguments[self._first_input :], self._paths, strict=False))
        sources = Subgraph.of([], [self.trace.path.questions[guard]]).arguments
        return {paths[x] for x in sources} if paths.keys() >= set(sources) else set()

    def differences(self, survey: Survey) -> list[Place]:
        """List the places that held something else for this trace."""
        old = dict(self._tokens)
        pairs = zip(survey.places, self._tokens_of(survey), strict=True)
        changed = [place for place, (path, token) in pairs if old.get(path, token) != token]
        return changed + self._changed_arrays(survey)

    def _changed_arrays(self, survey: Survey) -> list[Place]:
        pairs = ((place, self._copies.get(place.path)) for place in survey.arrays)
        return [x for x, copy in pairs if copy is not None and not have_same_bytes(x.value, copy)]

    def bound_to(self, survey: Survey, guard: Guard | None = None) -> Ready:
        """Make the trace ready to run in a state that it serves, whose guard may be at hand."""
        places = survey.places
        if guard is None:
            snapshot = Snapshot(survey, {places[i] for x in self._inputs for i in x})
            guard = snapshot.guard([places[i] for i, *_ in self._inputs])
        pairs = zip(self._sources, self.trace.generators, strict=True)
        minds_aliases = self.trace.written or Habit.TESTS_IDENTITY in survey.habits
        return Ready(
            self.trace,
            guard,
            [generator if i is None else places[i].value for i, generator in pairs],
            survey.roots,
            [place.value for place in survey.arrays] if minds_aliases else [],
            survey.habits,
            self,
        )


def _objects_in(survey: Survey) -> list[Any]:
    values = (place.value for place in survey.places)
    return [x for x in values if not kinds.is_atom(x) and not isinstance(x, np.ndarray)]


class Outcome(NamedTuple):
    """A trace for this call, with the values of its hidden inputs."""

    ready: Ready
    hidden: tuple[Any, ...]
    lasts: bool = True  # or else f has changed its own state, which the next call will find
    refusal: str | None = None  # the reason not to trace again
    is_new: bool = False  # whether it was traced on this very call


def traced(f: Callable[..., Any], call: Call, survey: Survey, varying: set[int]) -> Outcome:
    """Trace f, with the floats and arrays at the `varying` paths as inputs if that can be done.

    Raises
    ------
    Unrepeatable
        If f must run uncompiled. All that it has changed has then been put back.
    """
    alone = is_alone(survey)
    generators = [x for x in survey.generators if x.anchor and (alone or x.parent is None)]
    plans = list(_plans(possible_inputs(survey) if alone else [], varying))
    for guards in (Guards.ALL_BUT_INTEGERS, Guards.ALL):
        wants_integer = False
        for needed, by_reference in plans:
            for retries in range(_MOST_RETRIES + 1):
                try:
                    return _attempt(
                        f, call, survey, needed, by_reference, generators, alone, guards
                    )
                except ValuesNeeded as stop:
                    stop.__traceback__ = None  # whose frames point back at it
                    by_reference = [x for x in by_reference if x[0] not in stop.places]
                    by_reference = by_reference if retries < _MOST_RETRIES - 1 else []
                except Unrepeatable as stop:
                    reason = str(stop)
                    wants_integer |= isinstance(stop, IntegerNeeded)
                    break
        if not wants_integer:
            break
    raise Unrepeatable(reason)


def _plans(possible: list[Input], varying: set[int]) -> Iterator[tuple[list[Input], list[Input]]]:
    """Yield choices of the inputs that vary, and of those that are taken by reference, best first.

    Reading a large array costs less than comparing it. A small one must be an input only if it is
    indexed by traced integers.
    """
    needed = [x for x in possible if x[0].path in varying]
    arrays = [x for x in possible if x not in needed and isinstance(x[0].value, np.ndarray)]
    large = [x for x in arrays if _is_large(x[0].value)]
    plans = [(needed, large), (needed, []), (needed, arrays), ([], large), ([], [])]
    yield from (plan for i, plan in enumerate(plans) if plan not in plans[:i])


def _is_large(array: Any) -> bool:
    return bool(array.nbytes >= _LARGE and array.dtype.kind == "f" and array.flags.c_contiguous)


@collector_paused
def _attempt(
    f: Callable[..., Any],
    call: Call,
    survey: Survey,
    needed: list[Input],
    by_reference: list[Input],
    generators: Collection[Place],
    alone: bool,
    guards: Guards,
) -> Outcome:
    inputs = [*needed, *by_reference]
    before = Snapshot(survey, {place for places in inputs for place in places})
    fetched = [places[0] for places in inputs]
    guard = before.guard(fetched)
    hidden = tuple(places[0].value for places in inputs)
    known = {id(place.value) for place in survey.places}
    level = FrugalLevel(guards) if by_reference else TraceLevel(guards)
    journal = journal_in_force()
    journal.rewind()
    recorded = journal.count
    try:
        with level, lent(survey, level, inputs, by_reference, generators) as vertices:
            with watched(survey, level):
                trace = Trace(f, call, survey.roots, level, vertices, lambda x: id(x) in known)
            if level.interruption:
                raise level.interruption
    except BaseException as error:
        stop = level.interruption or error
        level.forget()
        if not isinstance(stop, Exception | Interruption):
            before.undo()
            raise
        if isinstance(stop, Exception):
            stop = Unrepeatable(untraceable(stop, stop.__traceback__))
        if level.wants_integer and isinstance(stop, Unrepeatable):
            stop = IntegerNeeded(str(stop))
        raise _after_undoing(before, stop, recorded) from None

    guarded = Guarded(trace, before, inputs, len(call.values))
    if guard.read() is not None and not before.moved():
        return Outcome(guarded.bound_to(survey, guard), hidden)
    ready = guarded.bound_to(survey, before.guard(fetched))
    return _after_changes(guarded, before, Outcome(ready, hidden, lasts=False), alone, recorded)


def _after_changes(
    guarded: Guarded, before: Snapshot, once: Outcome, alone: bool, recorded: int
) -> Outcome:
    """Decide on a trace during which some state has changed."""
    after = Survey(before.survey.roots, before.survey.packages)
    old_handles = {id(place.value) for place in before.survey.handles}
    for place in after.handles:
        if id(place.value) not in old_handles and isinstance(read(place.value), Tracer):
            for cached in after.caches:
                cached.place.value.cache_clear()
            stop = Unrepeatable(f"keeps a traced value in `{place.name}`")
            raise _after_undoing(before, stop, recorded)

    if moved := before.moved():
        reason = f"draws from `{moved[0].name}` in a way that a graph can't repeat"
        reason += "" if alone else " while other threads are running"
    elif guarded.serves(after) and not after.obstacle and _have_same_generators(before, after):
        return Outcome(guarded.bound_to(after), once.hidden)
    elif before.has_only_filled():
        return once
    else:
        reason = f"changes `{before.changed()[0].name}`"
    if before.beyond_undoing() or (moved and not alone):
        return once._replace(refusal=reason)
    if not alone:  # the change may be another thread's, and must then not be undone
        return once
    raise _after_undoing(before, Unrepeatable(reason), recorded)


def _have_same_generators(before: Snapshot, after: Survey) -> bool:
    pairs = zip(before.survey.generators, after.generators, strict=True)
    return all(old.value is new.value for old, new in pairs)


def _after_undoing(before: Snapshot, stop: BaseException, recorded: int) -> BaseException:
    """Put back what a trace has changed, and return what is then to be raised.

    The changes may be those of the callbacks that the journal has `recorded` since the trace began.
    """
    if (journal := journal_in_force()).count > recorded and before.changed():
        journal.retract(recorded)
    before.undo()
    for place in before.beyond_undoing():
        return TypeError(
            f"compile: f {stop}, but has changed `{place.name}`, so it can't be run a second time. "
            "Call it without owl.compile"
        )
    return stop
