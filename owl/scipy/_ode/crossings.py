"""Find where a step crosses a switch, end it there, and kick the sensitivities or the adjoint."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from owl.scipy._ode.equations import pulled
from owl.scipy._ode.flow import bare, held, repeat, there_and_back, when
from owl.scipy._ode.hidden import Hidden
from owl.scipy._ode.problem import joined, parts_of
from owl.scipy._ode.stepping import EPS, Method, Piece, Progress
from owl.scipy._ode.switches import Switches

_LEAST_SHARE = 1e-3  # of a step that is kept, so that a solution which chatters still moves on
_NEAR = 0.995  # the share of the way to a jump that a step goes, if one across it was spoilt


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
        self._hidden = Hidden(method.system, order, moved)
        if self._switches:
            self._kick = self._problem.derived(self._switches.kick())

    def advanced(self, old: Progress) -> tuple[Progress, Crossing | None]:
        """Try one step. It goes no further than the first switch that changes."""
        new, crossing = self._method.advanced(old), None
        if self._switches:
            new, crossing = self._cut_short(old, new)
        if self._hidden:
            end = new.t if crossing is None else np.where(crossing.occurs, crossing.early, new.t)
            new = new._replace(t=self._hidden.checked(self._method.piece(new.last), end, new.t))
        if self._switches or self._hidden:
            new = new._replace(is_stuck=new.is_stuck | self._slides(old, new))
        return new, crossing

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

    def _slides(self, old: Progress, new: Progress) -> Any:
        """Tell whether a switch throws the solution back, as the ends of the steps may not show."""
        system, h = self._method.system, new.t - old.t

        def modes(t: Any, y: Any) -> Any:
            found = [self._modes(t, y)] if self._switches else []
            return joined([*found, self._hidden.digest(t, y)] if self._hidden else found)

        def is_thrown_back(line: Piece, f: Any, first: Any) -> Any:
            def is_early(t: Any, y: Any) -> Any:
                return ~_differ(first, modes(t, y)).any()

            early, late = line.bisected(line.t + line.h, is_early)
            before, after = (system.slope(t, line.at(t)) for t in (early, late))
            scale, h = system.scale(line.at(early), line.at(late)), _LEAST_SHARE * line.h
            is_on_line = system.norm((early - line.t) * (before - f) / scale) < 1
            jumps = np.max(abs(line.h * (after - before) / scale)[: system.width]) > _LEAST_SHARE
            return is_on_line & jumps & is_early(late + h, line.at(late) + h * after)

        line, first = Piece(old.t, h, [old.y, h * old.f]), modes(old.t, old.y)
        meets = (h != 0) & _differ(first, modes(new.t, old.y + h * old.f)).any()
        return when(meets, is_thrown_back, [line, old.f, first], np.False_)

    def _cut_short(self, old: Progress, new: Progress) -> tuple[Progress, Crossing]:
        first = self._modes(old.t, old.y)
        none = Crossing(_differ(first, self._modes(new.t, new.y)).any(), new.t, new.t, new.t)
        return when(none.occurs, self._crossed, [old, new, none, first], (new, none))

    def _crossed(
        self, old: Progress, new: Progress, whole: Crossing, first: Any
    ) -> tuple[Progress, Crossing]:
        system, step, piece = self._method.system, new.last, self._method.piece(new.last)
        early, late = piece.bisected(
            whole.end, lambda t, y: ~_differ(first, self._modes(t, y)).any()
        )
        least = step.t + _LEAST_SHARE * step.h
        end = np.where(system.is_before(late, least), least, late)
        # A jump spoils the step's polynomial, and far more than the method's estimate shows. Unless
        # little of that is used, the step is taken again, to end just before the jump.
        used, slopes = abs(early - step.t), [system.slope(t, piece.at(t)) for t in (early, late)]
        error = used * system.norm((slopes[1] - slopes[0]) / system.scale(old.y, new.y))
        is_spoilt = (error > 1) & (end == late) & (used > 1000 * EPS * abs(early))
        crossing = Crossing(~is_spoilt, early, late, np.where(is_spoilt, old.t, end))
        start, flip = self._flips(piece, crossing._replace(end=end))
        last = repeat(_is_pending, lambda now: flip(now)[0], start)
        y = np.where(is_spoilt, old.y, piece.at(end) + (last.y - piece.at(last.t)))
        size = np.where(is_spoilt, _NEAR * used, new.size)
        f = system.slope(crossing.end, y)
        return new._replace(t=crossing.end, y=y, f=f, size=size, is_retry=is_spoilt), crossing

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
        problem, width = self._problem, self._method.system.width
        places = np.arange(goal.size, dtype=float)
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
