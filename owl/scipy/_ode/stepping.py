"""What all methods share: the norm of an error, the choice of step sizes, and interpolation.

The rules are SciPy's, from Hairer, Nørsett and Wanner's *Solving Ordinary Differential Equations I*
(section II.4), so an explicit method takes the steps that SciPy's does.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from owl.scipy._ode.flow import bare, held, repeat
from owl.scipy._ode.problem import Problem, joined, parts_of

EPS = float(np.finfo(float).eps)
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0
_MOST_LEAPS = 1000
# Shorter vectors lie in registers, and longer ones are better not copied into a matrix.
_SIZES_FOR_PRODUCTS = range(17, 2000)


class System(NamedTuple):
    """Equations for one vector. It holds `rows` as long as the user's state, and then integrals."""

    problem: Problem  # of handles
    slope: Callable[[Any, Any], Any]
    atol: Any
    rows: int
    direction: Any  # 1 or -1
    # For an adjoint, which has the transposed Jacobian: maps its own time to the problem's time and
    # state.
    origin: Callable[[Any], tuple[Any, Any]] | None = None

    @classmethod
    def of(cls, problem: Problem) -> "System":
        """Join the blocks of a problem."""
        body, atol = problem.derived(problem.slope), joined(problem.atols)

        def slope(t: Any, y: Any) -> Any:
            return joined(
                held(body.run(bare([*problem.constants, t, *parts_of(y, problem.blocks)])))
            )

        direction = np.where(problem.stops[-1] < problem.start, -1.0, 1.0)
        return cls(problem, slope, atol, atol.size // problem.blocks[0].size, direction)

    @property
    def width(self) -> int:
        return int(self.problem.blocks[0].size)

    @property
    def rtol(self) -> Any:
        return self.problem.limits[0]

    @property
    def span(self) -> Any:
        return abs(self.problem.stops[-1] - self.problem.start)

    def scale(self, y: Any, other: Any) -> Any:
        """Give the error that each element may have, between two states."""
        return self.atol + np.maximum(abs(y), abs(other)) * self.rtol

    def norm(self, x: Any) -> Any:
        """Give the largest root mean square of a row, or of the integrals."""
        squares, end = x * x, self.rows * self.width
        largest = np.max(np.sum(squares[:end].reshape(self.rows, -1), 1)) / self.width
        if end < x.size:
            largest = np.maximum(largest, np.sum(squares[end:]) / (x.size - end))
        return np.sqrt(largest)

    def is_before(self, a: Any, b: Any) -> Any:
        """Tell whether the solution comes to one time before another."""
        return self.direction * a < self.direction * b

    def next_stop(self, t: Any) -> Any:
        """Find the first time after t that a step may not cross."""
        stops = self.problem.stops
        if len(stops) == 1:
            return stops[0]
        ahead = np.where(self.is_before(t, stops), stops, stops[-1])
        return self.direction * np.min(self.direction * ahead)


class Step(NamedTuple):
    """An attempt to go on from a state. What it keeps in `memory` is up to the method."""

    t: Any
    h: Any
    y: Any
    memory: Any


class Trial(NamedTuple):
    """What a method makes of a step."""

    y: Any
    f: Any
    error: Any  # as a share of the tolerance
    memory: Any
    evaluations: Any
    factorings: Any = 0.0


class Progress(NamedTuple):
    """How far a solution has come."""

    t: Any
    y: Any
    f: Any
    size: Any  # for the next attempt
    last: Step
    is_retry: Any  # whether the last attempt was rejected
    is_stuck: Any
    steps: Any
    evaluations: Any
    factorings: Any
    leaps: Any = 0.0  # the shortest steps, taken in spite of their errors


class Piece(NamedTuple):
    """The polynomial that stands for the solution during one step."""

    t: Any
    h: Any
    coefficients: list[Any]  # of the powers of the share of the step, from the zeroth

    def at(self, t: Any) -> Any:
        return self.after(t - self.t)

    def after(self, time: Any) -> Any:
        share = np.where(time == 0, 0.0, time / self.h)
        return reduce(lambda total, term: total * share + term, reversed(self.coefficients))

    def bisected(self, end: Any, is_early: Callable[[Any, Any], Any]) -> list[Any]:
        """Find neighbouring times, up to `end`, between which a test turns false."""

        def is_wide(ends: list[Any]) -> Any:
            middle = (ends[0] + ends[1]) / 2
            return np.minimum(abs(ends[0] - middle), abs(ends[1] - middle)) > EPS**2 * abs(self.h)

        def halved(ends: list[Any]) -> list[Any]:
            middle = (ends[0] + ends[1]) / 2
            holds = is_early(middle, self.at(middle))
            return [np.where(holds, middle, ends[0]), np.where(holds, ends[1], middle)]

        return repeat(is_wide, halved, [self.t, end])


def combined(weights: Any, vectors: Sequence[Any], factor: Any = 1.0, onto: Any = None) -> Any:
    """Add up vectors, times some weights and a number. A matrix of weights gives a list of sums.

    Adding them `onto` another saves an operation, but rounds at the size of that for each term.
    """
    weights = np.asarray(weights)[..., : len(vectors)]
    used, terms = (
        np.flatnonzero(np.atleast_2d(weights).any(0)).tolist(),
        [onto] * (onto is not None),
    )
    if len(used) > 3 and vectors[0].size in _SIZES_FOR_PRODUCTS:
        sums = (weights[..., used] * factor) @ np.stack([vectors[i] for i in used])
        return reduce(add, [*terms, sums]) if weights.ndim == 1 else list(sums)
    if weights.ndim > 1:
        return [combined(row, vectors, factor) for row in weights]
    return reduce(add, terms + [(float(weights[i]) * factor) * vectors[i] for i in used])


class Method:
    """A pair of formulas, applied to a system."""

    order: int  # of the error's estimate
    is_implicit = False

    def __init__(self, system: System) -> None:
        self.system = system

    def blank(self, y: Any) -> Any:
        """Give the memory for a first step."""
        raise NotImplementedError

    def trial(self, old: Progress, h: Any, end: Any) -> Trial:
        """Take a step of size h, to the time `end`."""
        raise NotImplementedError

    def piece(self, step: Step) -> Piece:
        """Interpolate within a step."""
        raise NotImplementedError

    def adjusted(self, factor: Any, memory: Any) -> Any:
        """Correct the factor by which an error suggests that the size should change."""
        return factor

    def gives_up(self, memory: Any, size: Any) -> Any:
        """Tell whether another method would do far better."""
        return np.False_

    def begun(self, t: Any, y: Any, f: Any, size: Any, evaluations: Any = 0.0) -> Progress:
        """Describe a solution that has taken no step."""
        last = Step(t, 1.0, y, self.blank(y))
        return Progress(t, y, f, size, last, np.False_, np.False_, 0.0, evaluations, 0.0)

    def started(self) -> Progress:
        """Begin at the start of the problem, with a size that its first slopes suggest."""
        system, problem = self.system, self.system.problem
        t, y = problem.start, joined(problem.blocks)
        f, scale, given = system.slope(t, y), system.scale(y, y), problem.limits[2]
        level, rate = system.norm(y / scale), system.norm(f / scale)
        probe = np.where((level < 1e-5) | (rate < 1e-5), 1e-6, 0.01 * level / rate)
        probe = np.minimum(probe, system.span)
        h = probe * system.direction
        bend = system.norm((system.slope(t + h, y + h * f) - f) / scale) / probe
        steepest = np.where(bend > rate, bend, rate)
        size = (0.01 / steepest) ** (1 / (self.order + 1))
        size = np.where(steepest <= 1e-15, np.maximum(1e-6, probe * 1e-3), size)
        size = np.minimum(np.minimum(100 * probe, size), system.span)
        return self.begun(t, y, f, np.where(given > 0, given, size), np.where(given > 0, 1.0, 2.0))

    def attempted(self, old: Progress, bound: Any) -> Progress:
        """Try one step towards a time, and choose the size of the next."""
        system, least = self.system, 10 * EPS * abs(old.t) + 1e-300
        size = np.minimum(np.maximum(old.size, least), system.problem.limits[1])
        end = old.t + system.direction * size
        end = np.where(system.is_before(bound, end), bound, end)
        h = end - old.t
        new = self.trial(old, h, end)
        is_good, leaps = new.error < 1, old.leaps
        if system.rows > 1:  # a sensitivity may jump from zero, where no step is short enough
            is_leap = ~is_good & (new.error < np.inf) & (_LEAST_FACTOR * abs(h) <= least)
            leaps = leaps + np.where(is_leap, 1.0, 0.0)
            is_good = is_good | (is_leap & (leaps < _MOST_LEAPS))
        factor = self.adjusted(_SAFETY * new.error ** (-1 / (self.order + 1)), new.memory)
        factor = np.where(factor > _LEAST_FACTOR, factor, _LEAST_FACTOR)  # which NaN is not
        size = abs(h) * np.minimum(factor, np.where(old.is_retry, 1.0, _MOST_FACTOR))
        can_go_on = is_good | ((size >= least) & (size < np.inf))
        return Progress(
            np.where(is_good, end, old.t),
            np.where(is_good, new.y, old.y),
            np.where(is_good, new.f, old.f),
            size,
            Step(old.t, h, old.y, new.memory),
            ~is_good,
            ~can_go_on | self.gives_up(new.memory, size),
            old.steps + np.where(is_good, 1.0, 0.0),
            old.evaluations + new.evaluations,
            old.factorings + new.factorings,
            leaps,
        )

    def advanced(self, old: Progress) -> Progress:
        """Try one step towards the next stop."""
        return self.attempted(old, self.system.next_stop(old.t))
