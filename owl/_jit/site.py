"""The traces for one signature: one for each state that f has been called in."""

from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from owl._core.runtime.guard import Guard
from owl._jit.call import Call
from owl._jit.guarded import Guarded, Outcome, Ready, traced
from owl._jit.level import Unrepeatable
from owl._reach import Snapshot, Survey

MOST_STATES = 16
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
        self._latest: Guarded | None = None
        self._wasted = 0
        self._passed_over: tuple[Guard, list[Any]] | None = None  # the last state left untraced

    def known(self, roots: list[Any]) -> Outcome | None:
        """Find a trace whose guard holds, given the objects among the arguments."""
        for ready in self.states:
            if _are_same(roots, ready.roots) and (hidden := ready.guard.read()) is not None:
                self._wasted = 0
                self._put_first(ready)
                return Outcome(ready, hidden)
        return None

    def found(
        self, f: Callable[..., Any], call: Call, survey: Survey, varying: set[int]
    ) -> Outcome:
        """Find a trace for a state like this one, or else make one. Add to the `varying` paths.

        Raises
        ------
        Unrepeatable
            If f must run uncompiled.
        """
        for origin in dict.fromkeys(ready.origin for ready in self.states):
            if origin and not survey.obstacle and origin.serves(survey):
                ready = origin.bound_to(survey)
                if (hidden := ready.guard.read()) is not None:
                    self._wasted = 0
                    self._put_first(ready)
                    return Outcome(ready, hidden)

        changed = self._latest.differences(survey) if self._latest else []
        if self._wasted >= MOST_WASTED_TRACES and not self._has_settled(survey):
            name = f"`{changed[0].name}`" if changed else "something"
            raise Unrepeatable(f"reads {name}, which changes too often for a trace to be reused")
        varying.update(x.path for x in changed if isinstance(x.value, _NUMERIC))

        try:
            if survey.obstacle:
                raise Unrepeatable(survey.obstacle)
            outcome = traced(f, call, survey, varying)
        except Unrepeatable as stop:
            self.refusal = str(stop)
            raise
        previous, self._latest = self._latest, outcome.ready.origin
        self.refusal = outcome.refusal
        self._wasted += 1
        if outcome.ready.trace.captured:  # those belong to this call alone
            return outcome._replace(lasts=False)
        if outcome.lasts:
            # An array's old elements seldom return, and the trace holds a copy of them.
            if changed and all(isinstance(x.value, np.ndarray) for x in changed):
                self.states = [x for x in self.states if x.origin is not previous]
            self._put_first(outcome.ready)
        return outcome

    def _put_first(self, ready: Ready) -> None:
        states = self.states
        if not states or states[0] is not ready:
            self.states = [ready, *(x for x in states if x is not ready)][:MOST_STATES]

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
