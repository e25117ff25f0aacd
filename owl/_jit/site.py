"""The traces for one signature: one for each state that f has been called in, and path taken."""

from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from owl._core.runtime.guard import Guard
from owl._jit.attempts import Attempts
from owl._jit.call import Call
from owl._jit.guarded import Guarded, Outcome, Ready, traced
from owl._jit.level import Unrepeatable, quoted
from owl._jit.trace import Trace
from owl._reach import Snapshot, Survey

MOST_STATES = 16
MOST_PATHS = 8  # in one state
MOST_WASTED_TRACES = 16  # in a row, each for a single call

_NUMERIC = (float, complex, np.inexact, np.ndarray)


class Site:
    """Finds the trace for a state, or makes one.

    Attributes
    ----------
    states : list of Ready
        The latest first.
    refusal : str or None
        Why f runs uncompiled.
    """

    def __init__(self) -> None:
        self.states: list[Ready] = []
        self.refusal: str | None = None
        self._room = MOST_STATES
        self._latest: Guarded | None = None
        self._wasted = 0
        self._steering: set[int] = set()  # the paths of captured values that must stay constants
        self._passed_over: tuple[Guard, list[Any]] | None = None  # the last state left untraced

    def known(self, roots: list[Any], attempts: Attempts | None = None) -> Outcome | None:
        """Find a trace whose guard holds, given the objects among the arguments."""
        for ready in self.states:
            if attempts and not attempts.allow(ready.trace):
                continue
            if _are_same(roots, ready.roots) and (hidden := ready.guard.read()) is not None:
                self._wasted = 0
                self._put_first(ready)
                return Outcome(ready, hidden)
        return None

    def found(
        self,
        f: Callable[..., Any],
        call: Call,
        survey: Survey,
        varying: set[int],
        attempts: Attempts,
    ) -> Outcome:
        """Find a trace for a state like this one, or else make one. Add to the `varying` paths.

        Raises
        ------
        Unrepeatable
            If f must run uncompiled.
        """
        others: list[Trace] = []  # for this state, but for other paths
        for origin in dict.fromkeys(ready.origin for ready in self.states):
            if origin and not survey.obstacle and origin.serves(survey):
                if not attempts.allow(origin.trace):
                    others.append(origin.trace)
                    continue
                ready = origin.bound_to(survey)
                if (hidden := ready.guard.read()) is not None:
                    self._wasted = 0
                    self._put_first(ready)
                    return Outcome(ready, hidden)

        changed = self._latest.differences(survey) if self._latest else []
        if self._wasted >= MOST_WASTED_TRACES and not others and not self._has_settled(survey):
            name = f"`{changed[0].name}`" if changed else "something"
            raise Unrepeatable(f"reads {name}, which changes too often for a trace to be reused")
        varying.update(x.path for x in changed if isinstance(x.value, _NUMERIC))

        try:
            if survey.obstacle:
                raise Unrepeatable(survey.obstacle)
            attempts.take_back()
            outcome = traced(f, call, survey, varying - self._steering)
        except Unrepeatable as stop:
            if not others:  # or else the fault is this path's alone
                self.refusal = str(stop)
            raise
        previous, self._latest = self._latest, outcome.ready.origin
        self.refusal = outcome.refusal
        self._wasted += not others  # a state that has other paths has been seen before
        # An array's old elements seldom return, and a trace holds a copy of them.
        if previous and changed and all(isinstance(x.value, np.ndarray) for x in changed):
            self.states = [x for x in self.states if not previous.shares_state_with(x.origin)]
        return self.kept(outcome._replace(is_new=True), others, attempts)

    def kept(self, outcome: Outcome, others: list[Trace], attempts: Attempts) -> Outcome:
        """Keep a new trace for later calls, if it is worth it, beside the `others` of its state."""
        trace = outcome.ready.trace
        if trace.captured or not outcome.lasts:  # what it captures belongs to this call alone
            return outcome._replace(lasts=False)
        if any(x.path.answers == trace.path.answers and x.plan == trace.plan for x in others):
            return outcome._replace(lasts=False)  # the program rounds to the other side of a guard
        if len(others) >= MOST_PATHS:
            return self._given_up(outcome, others, *attempts.misses[-1])
        self._put_first(outcome.ready)
        return outcome

    def _given_up(self, outcome: Outcome, others: list[Trace], last: Trace, guard: int) -> Outcome:
        """Drop a state's paths, as one too many forks from the `last` at some guard."""
        origin = next((x.origin for x in self.states if x.trace is last), None)
        self.states = [x for x in self.states if x.trace not in others]
        if origin and (captured := origin.captured_behind(guard) - self._steering):
            self._steering |= captured  # as constants, they may yet change seldom enough
            return outcome._replace(lasts=False)
        self.refusal = (
            f"has taken more than {MOST_PATHS} paths ({quoted(*last.path.lines[guard])}). Write a "
            "loop with owl.while_loop, and a choice with owl.cond or np.where"
        )
        return outcome._replace(lasts=False, refusal=self.refusal)

    def _put_first(self, ready: Ready) -> None:
        states = self.states
        if not states or states[0] is not ready:
            self._room = MOST_STATES * MOST_PATHS if ready.trace.path.answers else self._room
            self.states = [ready, *[x for x in states if x is not ready]][: self._room]

    def _has_settled(self, survey: Survey) -> bool:
        """Tell whether the state is that of the last call."""
        last, self._passed_over = self._passed_over, (Snapshot(survey).guard(), survey.roots)
        return bool(last and _are_same(survey.roots, last[1]) and last[0].read() is not None)


def _are_same(roots: list[Any], others: list[Any]) -> bool:
    """Compare objects as far as both lists go. Each use of a method makes a new, equal object."""
    for x, y in zip(roots, others, strict=False):
        if x is not y and not (type(x) is type(y) is MethodType and x == y):
            return False
    return True
