"""The parts of what the solvers return. Each is solved for when it is wanted."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._ir.vertex import Subgraph
from owl._primitives import elementwise as ew
from owl._tracing.values import Value, data_if_known, shape_of
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._solvers.closures import Closure
from owl.algodiff._solvers.implicit import with_derivative
from owl.numpy._covering.table import applied, constant, converted, operand, require
from owl.scipy._ode.flow import bare, held, row_at
from owl.scipy._ode.marching import Course, Report
from owl.scipy._ode.posing import State, real
from owl.scipy._ode.primitives import course_of, paths_of, solution
from owl.scipy._ode.problem import START, Problem, joined
from owl.scipy._ode.ragged import Ragged

NO_MESSAGE = "The outcome is found only when the compiled or batched function runs."
_FIRST_ROOM = 1024  # for steps and events. More than that need a second survey


def is_known(x: Any) -> bool:
    """Tell whether a handle has data, as it has outside `compile` and `vmap`."""
    return data_if_known(as_value(x)) is not None


def as_count(x: Any) -> Any:
    """Give Python's int, or NumPy's for several, unless the value is yet to be found."""
    x = converted(x, np.int64)
    return int(x) if is_known(x) and not np.ndim(x) else wrap(as_value(x))


def solved(problem: Problem, state: State, times: Any) -> tuple[Any, Any]:
    """Give the states at some times as rows, and the reports from those and from the end."""
    operands = problem._replace(times=as_value(times)).operands
    path, reports = held(solution.call(operands, problem.settings | {"to_end": True}))
    return state.restored(path), constant(reports)


def _room_for(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def _padded(times: Any) -> Any:
    """Repeat the last time, so that eager calls with different numbers can share a program."""
    if not is_known(times) or len(times) < 3:
        return times
    return times[np.minimum(np.arange(_room_for(len(times))), len(times) - 1)]


class Watch(NamedTuple):
    """The user's events."""

    values: Closure  # maps the time and the state to a number for each
    directions: tuple[float, ...]
    limits: tuple[float, ...]  # how many zeros of each end the solution


class Trajectory:
    """A problem's solution, up to the `bound` of its span or to the event that stops it."""

    def __init__(self, problem: Problem, state: State, bound: Any, watch: Watch) -> None:
        # As handles, so that a solver whose function reads the dense output finds and varies them.
        self.operands = held(problem._replace(times=np.zeros(0)).operands)
        self._settings, self._state, self._watch = problem.settings, state, watch
        self._courses: dict[int, Course] = {}
        self.start, self.bound = self.operands[START], bound
        self.direction = np.where(bound < self.start, -1.0, 1.0)
        self.may_stop = min(watch.limits, default=np.inf) < np.inf

    @property
    def _problem(self) -> Problem:
        return Problem.of(bare(self.operands), self._settings)

    def _course(self, count: int = 0) -> Course:
        """Survey the solution, with room for so many steps and events."""
        if (room := max(_room_for(count), _FIRST_ROOM)) not in self._courses:
            self._courses[room] = held(course_of(self._problem, *self._watch, room))
        return self._courses[room]

    @cached_property
    def report(self) -> Report:
        return Report(*self._course().report)

    @property
    def is_stopped(self) -> Any:
        """Whether an event ended it."""
        return self._course().cause >= 0

    @cached_property
    def end(self) -> Any:
        """The time that it reached. That is NaN if it failed unseen, as under `compile`."""
        course, is_stuck = self._course(), self.report.is_stuck > 0
        if is_known(is_stuck):
            if is_stuck or not self.is_stopped:
                return course.end if is_stuck else self.bound
        elif not self.may_stop:
            return np.where(is_stuck, np.nan, self.bound)
        return self._as_zeros(joined([np.where(is_stuck, np.nan, course.end)]), course.cause)[0]

    def at(self, times: Any, bound: Any = None) -> Any:
        """Give the states at some times in order, as rows. The span may have another `bound`."""
        if not len(times):
            return self._state.restored(np.zeros((0, *self._state.spec.shape)))
        problem = self._problem._replace(times=as_value(_padded(times)))
        if bound is not None:
            problem = problem._replace(stops=as_value(constant(joined([bound]))))
        return self._state.restored(held(paths_of(problem)[0])[: len(times)])

    def steps(self) -> tuple[Any, Any]:
        """Give the start and the end of each step, and the states there, as columns."""
        is_stuck = self.report.is_stuck > 0

        def times() -> Any:
            if not (count := int(self.report.steps)):
                return joined([self.start] if is_stuck else [self.start, self.end])
            return joined([self.start, self._course(count).mesh[: count - 1], self.end])

        def time(position: int) -> Any:
            return self.start if position == 0 else self.end if position == -1 else None

        def states(times: Any) -> Any:
            found = self.at(times)
            if is_known(is_stuck) and is_stuck:  # the last steps were towards a singularity
                return found + applied(ew.chain, found - constant(found), np.nan)
            return found

        t, y = self._ragged(times, time, states)
        return t, y.T

    def outputs(self, times: Any) -> tuple[Any, Any]:
        """Give those of some times that it reaches, and the states then, as columns."""

        def reached() -> Any:
            is_past = self.direction * times > self.direction * self.end
            return times[: len(times) - int(np.sum(is_past))]

        t, y = self._ragged(reached, lambda _: None, self.at)
        return t, y.T

    def occurrences(self, event: int) -> tuple[Any, Any]:
        """Give the times of an event, and the states then, as rows."""
        course = self._course()

        def times() -> Any:
            if not (count := int(course.counts[event])):
                return np.zeros(0)
            zeros = _padded(self._course(count).zeros[event][:count])
            return self._as_zeros(zeros, float(event))[:count]

        def time(position: int) -> Any:
            if position < -1:
                return None
            zeros = self._course(position + 1).zeros[event]
            zero = course.latest[event] if position < 0 else zeros[position]
            exists = course.counts[event] > max(position, 0)
            zero = require(zero, exists, "the event didn't occur so often", IndexError)
            return self._as_zeros(joined([zero]), float(event))[0]

        return self._ragged(times, time, lambda t: self.at(t) if len(t) else t)

    def _ragged(
        self, times: Callable[[], Any], time: Callable[[int], Any], states: Callable[[Any], Any]
    ) -> tuple[Ragged, Ragged]:
        """Make the arrays of some times and of the states then, given all or one of the times."""
        times = cache(times)

        def state(position: int) -> Any:
            return None if (t := time(position)) is None else states(joined([t]))[0]

        rows = Ragged((None, self._state.size), lambda: states(times()), state)
        return Ragged((None,), times, time), rows

    def _as_zeros(self, times: Any, event: Any) -> Any:
        """Give times the derivative of an event's zeros. Event -1 is the end of the span."""
        problem, (body, constants, *_) = self._problem, self._watch.values
        given = [*problem.operands, *constants, *bare([real(event), self.bound])]

        def residual(xs: list[Value]) -> list[Value]:
            *operands, chosen, bound, t = xs
            own, count = operands[len(problem.operands) :], shape_of(t)[0]
            (path,) = paths_of(Problem.of(operands, problem.settings)._replace(times=t))
            values = held(map_batch(lambda point: body.run([*own, *point]), count, [t, path]))
            return [as_value(row_at(np.stack([held(t) - held(bound), *values]), held(chosen) + 1))]

        equations = Subgraph.traced(residual, [*given, as_value(times)])
        return held(with_derivative(equations, given, as_value(times), is_checked=False))


class DenseOutput:
    """Stands for SciPy's ``OdeSolution``. Each call solves again, so give it many times at once."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory

    def _owl_reads(self) -> list[tuple[Any, str]]:
        return [(self._trajectory, name) for name in ("operands", "bound", "direction")]

    @property
    def ts(self) -> Any:
        return self._trajectory.steps()[0]

    @property
    def t_min(self) -> Any:
        return np.minimum(self._trajectory.start, self._trajectory.end)

    @property
    def t_max(self) -> Any:
        return np.maximum(self._trajectory.start, self._trajectory.end)

    def __call__(self, t: Any) -> Any:
        path, t = self._trajectory, real(operand(t))
        if np.ndim(t) > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        is_early = path.direction * t < path.direction * path.start
        times = joined([require(t, ~is_early, "owl can't trace sol(t) before the start of t_span")])
        if not len(times):
            return path.at(times).T
        order = np.argsort(path.direction * times) if len(times) > 1 else np.zeros(1, int)
        last = times[order[-1]]
        bound = np.where(path.direction * last > path.direction * path.bound, last, path.bound)
        states = path.at(times[order], bound)[np.argsort(order)]
        return states.T if np.ndim(t) else states[0]
