"""Find where a step crosses a switch, end it there, and kick the sensitivities or the adjoint."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from owl.scipy._ode.equations import pulled
from owl.scipy._ode.flow import bare, held, repeat, there_and_back, when
from owl.scipy._ode.problem import joined, parts_of
from owl.scipy._ode.stepping import Method, Piece, Progress, Step
from owl.scipy._ode.switches import Switches

_LEAST_SHARE = 1e-3  # of a step that is kept, so that a solution which chatters still moves on


class Crossing(NamedTuple):
    """The times on either side of a step's first crossing, and the time at which the step ends."""

    occurs: Any
    early: Any
    late: Any
    end: Any


class _Flip(NamedTuple):
    """The state between two switches that change together."""

    t: Any
    y: Any
    modes: Any
    pending: Any  # 1 for each switch whose mode has yet to change


class Crossings:
    """Takes a method's steps. An adjoint needs one more order, in the `varying` constants."""

    def __init__(self, method: Method, varying: Sequence[int] | None = None) -> None:
        self._method, self._problem = method, method.system.problem
        self._varying, derivations = varying or (), self._problem.derivations
        moved = {*self._varying, *(i for x in derivations for i in x.varying)}
        moved &= set(range(len(self._problem.slope.arguments) - 2))
        order = len(derivations) + (varying is not None)
        self._switches = Switches(self._problem.slope, order, moved)
        if self._switches:
            self._kick = self._problem.derived(self._switches.kick())

    def advanced(self, old: Progress) -> tuple[Progress, Crossing | None]:
        """Try one step. It goes no further than the first switch that changes."""
        new = self._method.advanced(old)
        if not self._switches:
            return new, None
        first = self._modes(old.t, old.y)
        none = Crossing(_differ(first, self._modes(new.t, new.y)).any(), new.t, new.t, new.t)
        inputs = [new.last, none, first]
        y, f, crossing = when(none.occurs, self._crossed, inputs, (new.y, new.f, none))
        return new._replace(t=crossing.end, y=y, f=f), crossing

    def pulled_back(self, piece: Piece, crossing: Crossing | None, adjoint: Any) -> Any:
        """Carry an adjoint from the end of a step to just before the step's kicks."""
        if crossing is None:
            return adjoint
        problem, pull = self._problem, pulled(self._kick, self._varying)

        def unkicked(adjoint: Any, arguments: list[Any]) -> Any:
            given = [*problem.constants, *arguments, *parts_of(adjoint, problem.blocks)]
            return adjoint + joined(held(pull.run(bare(given))))

        def back(piece: Piece, crossing: Crossing, adjoint: Any) -> Any:
            first, flip = self._flips(piece, crossing)
            return there_and_back(_is_pending, flip, first, unkicked, adjoint)

        return when(crossing.occurs, back, [piece, crossing, adjoint], adjoint)

    def _modes(self, t: Any, y: Any, forced: Any = None) -> Any:
        switches, state = self._switches, y[: self._method.system.width]
        forced = switches.free if forced is None else forced
        return switches.evaluated(self._problem.constants, t, state, forced)[2]

    def _crossed(self, step: Step, whole: Crossing, first: Any) -> tuple[Any, Any, Crossing]:
        system, piece = self._method.system, self._method.piece(step)
        early, late = piece.bisected(
            whole.end, lambda t, y: ~_differ(first, self._modes(t, y)).any()
        )
        least = step.t + _LEAST_SHARE * step.h
        crossing = Crossing(
            whole.occurs, early, late, np.where(system.is_before(late, least), least, late)
        )
        start, flip = self._flips(piece, crossing)
        last = repeat(_is_pending, lambda now: flip(now)[0], start)
        y = piece.at(crossing.end) + (last.y - piece.at(last.t))
        return y, system.slope(crossing.end, y), crossing

    def _flips(self, piece: Piece, crossing: Crossing) -> tuple[_Flip, Any]:
        """Give the state before a crossing, and the function that changes one switch's mode."""
        goal, y = self._modes(crossing.end, piece.at(crossing.end)), piece.at(crossing.early)
        modes = self._modes(crossing.early, y)
        first = _Flip(crossing.early, y, modes, np.where(_differ(goal, modes), 1.0, 0.0))
        return first, partial(self._flipped, piece, crossing, goal)

    def _flipped(
        self, piece: Piece, crossing: Crossing, goal: Any, now: _Flip
    ) -> tuple[_Flip, list[Any]]:
        """Change the first pending switch. Also give the arguments of its kick."""
        problem, width, places = (
            self._problem,
            self._method.system.width,
            np.arange(goal.size, dtype=float),
        )
        _, early, late, _ = crossing
        position = np.min(np.where(now.pending > 0, places, goal.size - 1.0))
        # Switches that follow from this one change with it. The others wait for their turn.
        alone = np.where(places == position, goal, np.where(places < position, now.modes, np.nan))
        after = self._modes(early, piece.at(early), alone)
        gap = piece.at(late) - piece.at(now.t)
        arguments = [now.t, late, gap[:width], now.modes, after, position]
        arguments += parts_of(now.y, problem.blocks)
        y = now.y + gap + joined(held(self._kick.run(bare([*problem.constants, *arguments]))))
        return _Flip(late, y, after, np.where(_differ(goal, after), 1.0, 0.0)), arguments


def _differ(modes: Any, others: Any) -> Any:
    return abs(modes - others) > 0


def _is_pending(now: _Flip) -> Any:
    return np.max(now.pending) > 0
