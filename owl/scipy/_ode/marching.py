"""Follow a solution forwards: to give it at some times, or to find its steps and its events."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from owl.scipy._ode.crossings import Crossings
from owl.scipy._ode.explicit import Explicit
from owl.scipy._ode.flow import for_each, repeat, when, with_element
from owl.scipy._ode.matrices import are_affordable
from owl.scipy._ode.problem import Problem, joined, parts_of
from owl.scipy._ode.radau import Radau
from owl.scipy._ode.stepping import Method, Piece, Progress, Step, System

MethodFor: TypeAlias = Callable[[System], Method]


class Report(NamedTuple):
    """The state of a method, in numbers."""

    is_stuck: Any
    t: Any
    h: Any
    steps: Any
    evaluations: Any
    factorings: Any
    is_implicit: Any


def _report(method: Method, now: Progress) -> Any:
    counts = now.steps, now.evaluations, now.factorings
    is_stuck = np.where(now.is_stuck, 1.0, 0.0)
    return joined(Report(is_stuck, now.t, now.last.h, *counts, np.float64(method.is_implicit)))


def by_method(problem: Problem, run: Callable[[Problem, MethodFor], tuple[Any, Any]]) -> Any:
    """Give the results of `run`, which also tells whether it got stuck.

    ``LSODA`` stands for RK45 until a problem proves stiff, and then for Radau from the start.
    """
    if problem.method == "Radau":
        return run(problem, Radau)[0]
    if problem.method != "LSODA" or not are_affordable(problem.slope):
        return run(problem, partial(Explicit, name=problem.method.replace("LSODA", "RK45")))[0]

    def again(*operands: Any) -> Any:
        return run(Problem.of(operands, problem.settings), Radau)[0]

    results, is_stuck = run(problem, partial(Explicit, name="RK45", is_wary=True))
    return when(is_stuck, again, problem.operands, results)


def at_times(problem: Problem, method_for: MethodFor, *, to_end: bool) -> tuple[Any, Any]:
    """Stack each block at the output times, with NaN where it wasn't reached, and the reports.

    If the solution is to go on `to_end`, there is a last report from there.
    """
    crossings = Crossings(method := method_for(system := System.of(problem)))

    def output(old: Progress, t: Any) -> tuple[Progress, Any]:
        def is_short(now: Progress) -> Any:
            return system.is_before(now.t, t) & ~now.is_stuck

        new = repeat(is_short, lambda now: crossings.advanced(now)[0], old)
        y = np.where(new.t == t, new.y, method.piece(new.last).at(t))
        return new, [np.where(new.is_stuck, np.nan, y), _report(method, new)]

    times = joined([problem.times, problem.stops[-1]]) if to_end else problem.times
    ys, reports = for_each(output, method.started(), times)
    paths = parts_of(ys[: len(problem.times)], problem.blocks)
    return [*paths, reports], Report(*reports[-1]).is_stuck > 0


class Events(NamedTuple):
    """Functions whose zeros are wanted."""

    values: Callable[[Any, Any], list[Any]]  # maps the time and the state to a number for each
    directions: Sequence[float]
    limits: Sequence[float]  # how many zeros of each end the solution


class Course(NamedTuple):
    """Where a solution went. The lists have room for a fixed number of times, and one to spare."""

    report: Any
    end: Any
    cause: Any  # the number of the event that ended it, or -1
    mesh: Any  # the end of each step
    counts: list[Any]  # for each event
    zeros: list[Any]
    latest: list[Any]


def surveyed(problem: Problem, method_for: MethodFor, events: Events, room: int) -> tuple[Any, Any]:
    """Find the course of a solution."""
    method = method_for(system := System.of(problem))

    def goes_on(state: tuple[Progress, list[Any], Course]) -> Any:
        now, _, course = state
        return system.is_before(now.t, problem.stops[-1]) & ~now.is_stuck & (course.cause < 0)

    def step(state: tuple[Progress, list[Any], Course]) -> tuple[Progress, list[Any], Course]:
        old, before, course = state
        new = method.advanced(old)
        after = events.values(new.t, new.y)
        course = course._replace(end=new.t)
        if after:
            crossed = [~new.is_retry & x for x in map(_crosses, before, after, events.directions)]
            search = partial(_zeros, method, events)
            inputs = [new.last, new.t, before, crossed]
            zeros = when(reduce(or_, crossed), search, inputs, [new.t] * len(after))
            course = _with_zeros(system, course, events.limits, crossed, zeros)
        mesh = with_element(course.mesh, np.minimum(old.steps, room), course.end)
        return new, after, course._replace(mesh=mesh)

    first, count, blank = method.started(), len(events.limits), np.zeros(room + 1)
    course = Course(None, first.t, -1.0, blank, [0.0] * count, [blank] * count, [first.t] * count)
    last, _, course = repeat(goes_on, step, (first, events.values(first.t, first.y), course))
    return course._replace(report=_report(method, last)), last.is_stuck


def _crosses(before: Any, after: Any, direction: float) -> Any:
    rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
    return rises if direction > 0 else falls if direction < 0 else rises | falls


def _zeros(
    method: Method, events: Events, step: Step, end: Any, before: list[Any], crossed: list[Any]
) -> list[Any]:
    piece = method.piece(step)
    return [_zero(piece, events, i, end, before[i], crossed[i]) for i in range(len(before))]


def _zero(piece: Piece, events: Events, number: int, end: Any, first: Any, crossed: Any) -> Any:
    def is_early(t: Any, y: Any) -> Any:
        return np.sign(first) * events.values(t, y)[number] > 0

    return piece.bisected(np.where(crossed & (first != 0), end, piece.t), is_early)[1]


def _with_zeros(
    system: System, course: Course, limits: Sequence[float], crossed: list[Any], zeros: list[Any]
) -> Course:
    """Note the zeros in one step, as far as the first that ends the solution."""
    end, cause = course.end, course.cause
    for i in reversed(range(len(limits))):
        ends = crossed[i] & (course.counts[i] + 1 >= limits[i]) & ~system.is_before(end, zeros[i])
        end, cause = np.where(ends, zeros[i], end), np.where(ends, float(i), cause)
    counts, lists, latest = [], [], []
    for i, zero in enumerate(zeros):
        is_kept = crossed[i] & ~system.is_before(end, zero)
        place = np.minimum(course.counts[i], len(course.zeros[i]) - 1)
        lists.append(with_element(course.zeros[i], place, zero))
        counts.append(course.counts[i] + np.where(is_kept, 1.0, 0.0))
        latest.append(np.where(is_kept, zero, course.latest[i]))
    return course._replace(end=end, cause=cause, counts=counts, zeros=lists, latest=latest)
