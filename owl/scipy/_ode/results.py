"""The parts of what ``solve_ivp`` returns. Each is solved for when it is wanted."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._ir.vertex import Subgraph
from owl._primitives import layout
from owl._tracing.values import Value, data_if_known, shape_of
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._solvers.closures import Closure
from owl.algodiff._solvers.implicit import _implicit
from owl.numpy._covering.table import constant, operand, require
from owl.scipy._ode.flow import bare, held, row_at
from owl.scipy._ode.marching import Course, Report
from owl.scipy._ode.posing import State, real
from owl.scipy._ode.primitives import course_of, paths_of
from owl.scipy._ode.problem import Problem, joined
from owl.scipy._ode.ragged import Ragged

_FIRST_ROOM = 1024  # for steps and events. More than that need a second survey


def is_known(x: Any) -> bool:
    """Tell whether a handle has data, as it has outside `compile` and `vmap`."""
    return data_if_known(as_value(x)) is not None


def _room_for(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def _padded(times: Any) -> Any:
    """Repeat the last time, so that eager calls with different numbers can share a program."""
    if not is_known(times) or len(times) < 3:
        return times
    return times[np.minimum(np.arange(_room_for(len(times))), len(times) - 1)]


class Trajectory:
    """A problem's solution, up to the `end` of its span or to the event that stops it."""

    def __init__(
        self,
        problem: Problem,
        state: State,
        end: Any,
        events: Closure,
        directions: Sequence[float],
        limits: Sequence[float],
    ) -> None:
        self._problem, self._state, self._bound = problem, state, end
        self._events, self._directions, self._limits = events, directions, limits
        self.start, self._courses = held(problem.start), dict[int, Course]()
        self.direction = np.where(end < self.start, -1.0, 1.0)

    def _course(self, count: int = 0) -> Course:
        """Survey the solution, with room for so many steps and events."""
        if (room := max(_room_for(count), _FIRST_ROOM)) not in self._courses:
            body, constants, *_ = self._events
            course = course_of(self._problem, body, constants, self._directions, self._limits, room)
            self._courses[room] = held(course)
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
                return course.end if is_stuck else self._bound
        elif min(self._limits, default=np.inf) == np.inf:
            return np.where(is_stuck, np.nan, self._bound)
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

        def times() -> Any:
            count = int(self.report.steps)
            mesh = self._course(count).mesh[: max(count - 1, 0)]
            return joined(
                [self.start, mesh, self.end] if count or not self.report.is_stuck else [self.start]
            )

        def time(position: int) -> Any:
            return self.start if position == 0 else self.end if position == -1 else None

        def state(position: int) -> Any:
            return None if (t := time(position)) is None else self.at(joined([t]))[0]

        states = Ragged((self._state.size, None), lambda: self.at(times()).T, state)
        return wrap(as_value(times())) if is_known(self.end) else Ragged(
            (None,), times, time
        ), states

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
            zero = course.latest[event]
            zero = zero if position < 0 else self._course(position + 1).zeros[event][position]
            exists, reason = (
                course.counts[event] > max(position, 0),
                "the event didn't occur so often",
            )
            return self._as_zeros(
                joined([require(zero, exists, reason, IndexError)]), float(event)
            )[0]

        def states() -> Any:
            return self.at(found) if len(found := times()) else found

        def state(position: int) -> Any:
            return None if (t := time(position)) is None else self.at(joined([t]))[0]

        return Ragged((None,), times, time), Ragged((None, self._state.size), states, state)

    def _as_zeros(self, times: Any, event: Any) -> Any:
        """Give times the derivative of an event's zeros. Event -1 is the end of the span."""
        problem, (body, constants, *_) = self._problem._replace(times=np.zeros(0)), self._events
        given = [*problem.operands, *constants, *bare([real(event), self._bound])]

        def residual(xs: list[Value]) -> list[Value]:
            *operands, chosen, bound, t = xs
            own, count = operands[len(problem.operands) :], shape_of(t)[0]
            (path,) = paths_of(Problem.of(operands, problem.settings)._replace(times=t))
            values = held(map_batch(lambda point: body.run([*own, *point]), count, [t, path]))
            return bare([row_at(np.stack([held(t) - held(bound), *values]), held(chosen) + 1)])

        operands = [*given, layout.stop_gradient(as_value(times))]
        settings = {"residual": Subgraph.traced(residual, operands), "is_checked": False}
        return held(_implicit.call([*operands, np.True_], settings)[0])

    def beyond(self, t: Any) -> Any:
        """Give the end of the span, or a time that is later still."""
        return np.where(self.direction * t > self.direction * self._bound, t, self._bound)


class DenseOutput:
    """Stands for SciPy's ``OdeSolution``. Each call solves again, so give it many times at once."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory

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
        is_reached = ~(path.direction * t < path.direction * path.start)
        times = joined(
            [require(t, is_reached, "owl can't trace sol(t) before the start of t_span")]
        )
        if len(times) <= 1:
            states = path.at(times, path.beyond(times[0]) if len(times) else None)
        else:
            order = np.argsort(path.direction * times)
            states = path.at(times[order], path.beyond(times[order][-1]))[np.argsort(order)]
        return states.T if np.ndim(t) else states[0]
