"""The traces for one signature: one for each state that f has been called in."""

from collections.abc import Callable
from operator import is_
from typing import Any

import numpy as np

from owl._core.guard import Guard
from owl._jit.call import Call
from owl._jit.guarded import Guarded, Outcome, Ready, traced
from owl._jit.level import Unrepeatable
from owl._reach import Snapshot, Survey

MOST_STATES = 16
MOST_WASTED_TRACES = 16  # in a row, each for a single call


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
            if all(map(is_, roots, ready.roots)) and (hidden := ready.guard.read()) is not None:
                self._wasted = 0
                if ready is not self.states[0]:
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
        self.refusal, self._latest = outcome.refusal, outcome.ready.origin
        self._wasted += 1
        if outcome.ready.trace.captured:  # those belong to this call alone
            return outcome._replace(lasts=False)
        if outcome.lasts:
            if changed and all(x.path in varying for x in changed):  # so the old one is of no use
                self.states = self.states[1:]
            self._put_first(outcome.ready)
        return outcome

    def _put_first(self, ready: Ready) -> None:
        self.states = [ready, *(x for x in self.states if x is not ready)][:MOST_STATES]

    def _has_settled(self, survey: Survey) -> bool:
        """Tell whether the state is that of the last call."""
        last, self._passed_over = self._passed_over, (Snapshot(survey).guard(), survey.roots)
        return bool(last and all(map(is_, survey.roots, last[1])) and last[0].read() is not None)


_NUMERIC = (float, complex, np.inexact, np.ndarray)
