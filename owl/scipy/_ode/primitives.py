"""The primitives that solve a `Problem`. Each derivative of one is a problem for another."""

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.linalg import matmul
from owl._tracing.values import FLOAT64, Outcome, Settings, Spec, Value, shape_of
from owl._util.containers import flatten
from owl.algodiff._modes.tape import Tape
from owl.algodiff._solvers.callbacks import in_terms_of
from owl.algodiff._solvers.closures import Closure
from owl.algodiff._solvers.primitive import Solver
from owl.scipy._ode import sensitivities
from owl.scipy._ode.adjoint import adjoints
from owl.scipy._ode.flow import bare, held
from owl.scipy._ode.marching import Course, Events, Report, at_times, by_method, surveyed
from owl.scipy._ode.problem import START, TIMES, Problem

# A reverse pass costs about as much as so many sensitivities, or as so many elements of them.
_FEW_DIRECTIONS, _FEW_ELEMENTS = 3, 100


def paths_of(problem: Problem) -> list[Value]:
    """Give each block at the output times, along a new first axis."""
    return solution.call(problem.operands, problem.settings | {"to_end": False})[:-1]


def _tight(problem: Problem) -> Problem:
    """End the span at the last output, beyond which a derivative need not exist."""
    times = layout.stop_gradient(problem.times)
    last = layout.slice_along(times, 0, shape_of(times)[0] - 1)
    is_forwards = ew.less(problem.start, last)
    stops = ew.where(is_forwards, ew.minimum(problem.stops, last), ew.maximum(problem.stops, last))
    return problem._replace(stops=stops)


def _tangents(problem: Problem, paths: Sequence[Value], tangents: dict[int, Value]) -> list[Value]:
    """Find the tangents of the paths."""
    tangents, terms = dict(tangents), []
    if (delay := tangents.pop(START, None)) is not None:
        slopes = problem.slopes_at(problem.start, problem.blocks)
        for i, slope in zip(problem.block_positions, slopes, strict=True):
            tangents[i] = ew.sub(tangents.get(i, 0), ew.mul(slope, delay))
    if (delays := tangents.pop(TIMES, None)) is not None:
        slopes = problem.slopes_at_outputs(paths)
        ones = [(1,) * (len(shape_of(x)) - 1) for x in slopes]
        columns = (layout.reshape(delays, (*shape_of(delays), *x)) for x in ones)
        terms.append(list(map(ew.mul, slopes, columns)))
    if tangents:
        terms.append(paths_of(sensitivities.along(_tight(problem), tangents))[len(paths) :])
    return [reduce(ew.add, column) for column in zip(*terms, strict=True)]


def _dot(xs: Sequence[Value], ys: Sequence[Value], kept: int = 0) -> Value:
    """Multiply two lists of arrays, and add up all but some leading axes."""
    products = list(map(ew.mul, xs, ys))
    return reduce(
        ew.add, [reductions.sum.over(x, (*range(kept, len(shape_of(x))),)) for x in products]
    )


def _most_directions(problem: Problem) -> int:
    """Tell how many sensitivities cost no more than a reverse pass."""
    if "callback" in problem.slope.names():  # each takes a call of its own
        return 1
    size = sum(math.prod(shape_of(x)) for x in problem.blocks)
    return max(_FEW_DIRECTIONS, _FEW_ELEMENTS // size)


def _by_sensitivities(problem: Problem, weights: list[Value], positions: list[int]) -> list[Value]:
    shares = []
    found = paths_of(sensitivities.in_each(problem, positions))[len(weights) :]
    for weight, path in zip(weights, found, strict=True):
        count, size = shape_of(path)[1], math.prod(shape_of(weight))
        rows = layout.reshape(layout.move_axis(path, 1, 0), (count, size))
        shares.append(matmul(rows, layout.reshape(weight, (size, 1))))
    total, shapes = reduce(ew.add, shares), [shape_of(problem.operands[i]) for i in positions]
    bounds = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    parts = (layout.slice_along(total, 0, slice(*pair, 1)) for pair in bounds)
    return list(map(layout.reshape, parts, shapes))


class _Solution(Solver):
    """Gives the paths, and then the method's reports from each output and, `to_end`, from there."""

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        problem = Problem.of(operands, settings)
        (count,) = shape_of(problem.times)
        paths = [Spec((count, *shape_of(x)), FLOAT64) for x in problem.blocks]
        return [*paths, Spec((count + settings["to_end"], len(Report._fields)), FLOAT64)]

    def decompose(self, *operands: Any, **settings: Any) -> Outcome:
        problem = Problem.of(held(operands), settings)
        return bare(by_method(problem, partial(at_times, to_end=settings["to_end"])))

    def jvp(
        self, tangents: dict[int, Value], y: Outcome, operands: Sequence[Value], settings: Settings
    ) -> Outcome:
        found = _tangents(Problem.of(operands, settings), y[:-1], tangents)
        return [*found, layout.zeros_like(y[-1])]

    def vjp(
        self,
        varying: Sequence[int],
        dy: dict[int, Value],
        y: Outcome,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        problem, paths, found = _tight(Problem.of(operands, settings)), y[:-1], {}
        weights = [dy.get(i, layout.zeros_like(path)) for i, path in enumerate(paths)]
        blocks = [i for i in problem.block_positions if i in varying or START in varying]
        constants = [i for i in problem.constant_positions if i in varying]
        directions = sum(math.prod(shape_of(operands[i])) for i in (*blocks, *constants))
        if directions > _most_directions(problem):
            own = tuple(map(problem.constant_positions.index, constants))
            atol = sensitivities.adjoint_atol(problem, paths, weights, own)
            given = [*problem.operands, *weights, atol]
            gradients = _adjoint.call(given, problem.settings | {"varying": own})
            found = dict(zip([*problem.block_positions, *constants], gradients, strict=True))
        elif positions := [*blocks, *constants]:
            gradients = _by_sensitivities(problem, weights, positions)
            found = dict(zip(positions, gradients, strict=True))
        if START in varying:
            slopes = problem.slopes_at(problem.start, problem.blocks)
            found[START] = ew.neg(_dot([found[i] for i in blocks], slopes))
        if TIMES in varying:
            found[TIMES] = _dot(weights, problem.slopes_at_outputs(paths), kept=1)
        return [found[i] for i in varying]


class _Adjoint(Solver):
    """Gives the gradient of the paths' weighted sum, in the blocks and the `varying` constants.

    After the problem's operands come a weight for each path, and the gradient's tolerance.
    """

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        return [Spec(shape_of(operands[i]), FLOAT64) for i in self._subjects(operands, settings)]

    def decompose(self, *operands: Any, **settings: Any) -> Outcome:
        problem = Problem.of(handles := held(operands), settings)
        *weights, atol = handles[len(problem.operands) :]
        run = partial(adjoints, weights=weights, atol=atol, varying=settings["varying"])
        return bare(by_method(problem, run))

    def jvp(
        self, tangents: dict[int, Value], y: Outcome, operands: Sequence[Value], settings: Settings
    ) -> Outcome:
        """The gradient's tangent is the gradient of the sum's tangent."""
        problem = Problem.of(operands, settings)
        first, subjects = len(problem.operands), self._subjects(operands, settings)
        moved = {i: dx for i, dx in tangents.items() if i < first}
        reweighted = {i - first: dx for i, dx in tangents.items() if i >= first}

        def terms(xs: list[Value]) -> list[Value]:
            paths = paths_of(own := Problem.of(xs, settings))
            return [*map(paths.__getitem__, reweighted), *_tangents(own, paths, moved)]

        xs = [operands[i] for i in subjects]
        tape = Tape(in_terms_of(terms, operands, subjects), xs, within_rule=True)
        return tape.vjp([*reweighted.values(), *(operands[first:-1] if moved else ())])

    def vjp(
        self,
        varying: Sequence[int],
        dy: dict[int, Value],
        y: Outcome,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        """The gradient times dy is the sum's tangent along dy."""
        first = len(Problem.of(operands, settings).operands)
        subjects, moved = self._subjects(operands, settings), [i for i in varying if i < first]

        def terms(xs: list[Value]) -> list[Value]:
            return _tangents(Problem.of(xs, settings), y[: len(operands) - first - 1], direction)

        direction = {subjects[i]: dx for i, dx in dy.items()}
        xs = [operands[i] for i in moved]
        tape = Tape(in_terms_of(terms, operands, moved), xs, within_rule=True)
        found = dict(zip(moved, tape.vjp(operands[first:-1]), strict=True))
        return [found[i] if i < first else tape.ys[i - first] for i in varying]

    @staticmethod
    def _subjects(operands: Sequence[Value], settings: Settings) -> list[int]:
        problem = Problem.of(operands, settings)
        constants = map(problem.constant_positions.__getitem__, settings["varying"])
        return [*problem.block_positions, *constants]


class _Survey(Solver):
    """Gives the fields of a `Course`, and has no derivative.

    The constants of the subgraph `events` follow the problem's operands.
    """

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        count, room = len(settings["limits"]), (settings["room"] + 1,)
        shapes = [(len(Report._fields),), (), (), room]
        return [Spec(x, FLOAT64) for x in shapes + [()] * count + [room] * count + [()] * count]

    def decompose(self, *operands: Any, **settings: Any) -> Outcome:
        problem = Problem.of(held(operands), settings)
        constants = operands[len(problem.operands) :]

        def values(t: Any, y: Any) -> Any:
            return held(settings["events"].run([*constants, *bare([t, y])]))

        events = Events(values, settings["directions"], settings["limits"])
        run = partial(surveyed, events=events, room=settings["room"])
        return flatten(bare(by_method(problem, run)))[0]


def course_of(
    problem: Problem,
    events: Closure,
    directions: Sequence[float],
    limits: Sequence[float],
    room: int,
) -> Course:
    """Find a solution's steps and events. Keep the first `room` times of each."""
    settings = {"events": events.body, "directions": directions, "limits": limits, "room": room}
    given = [*problem._replace(times=np.zeros(0)).operands, *events.constants]
    operands = list(map(layout.stop_gradient, given))
    found, count = _survey.call(operands, problem.settings | settings), len(limits)
    lists = [found[4 + i * count : 4 + (i + 1) * count] for i in range(3)]
    return Course(found[0], found[1], found[2], found[3], *lists)


solution, _adjoint, _survey = _Solution("ode"), _Adjoint("ode_adjoint"), _Survey("ode_survey")
