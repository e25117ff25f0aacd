"""Trace a function as it is at present, without a look at what it captures."""

from collections.abc import Callable
from typing import Any

from owl._core.runtime.guard import Guard
from owl._ir.vertex import collector_paused
from owl._jit.call import Call
from owl._jit.draws import proxy_for
from owl._jit.guarded import Outcome, Ready
from owl._jit.level import Guards, TraceLevel, Undecided, Unrepeatable
from owl._jit.trace import Trace
from owl._reach.generators import is_generator

_NO_CHECKS = Guard([], [], [], [], [])


def frozen_trace(f: Callable[..., Any], name: str, call: Call) -> Outcome:
    """Trace f along the path that a call takes.

    Raises
    ------
    Undecided
        If that path can't be known, and so f must run.
    Unrepeatable
        From an error that follows a branch. It may be f's own, which only f can word properly.
    """
    level = TraceLevel(Guards.ALL)
    try:
        trace = _traced(f, name, call, level, repeats_draws=True)
    except Exception as error:
        if not isinstance(level.interruption, Undecided):
            if level.decisions.path.answers:
                raise Unrepeatable(str(error)) from error
            raise
    if isinstance(level.interruption, Undecided):  # even if a bare `except` has swallowed it
        raise level.interruption
    return Outcome(Ready(trace, _NO_CHECKS, trace.generators, [], []), (), is_new=True)


def only_trace(f: Callable[..., Any], name: str, call: Call) -> Trace:
    """Trace f for all calls like this one, so it may not branch. NumPy's draws are fixed."""
    return _traced(f, name, call, TraceLevel(Guards.NONE), repeats_draws=False)


@collector_paused
def _traced(
    f: Callable[..., Any], name: str, call: Call, level: TraceLevel, repeats_draws: bool
) -> Trace:
    def outlives(x: Any) -> bool:
        return callable(x) or is_generator(x) or any(x is y for y in call.objects)

    objects = [
        proxy_for(x, level) if repeats_draws and is_generator(x) else x for x in call.objects
    ]
    try:
        with level:
            return Trace(f, call, objects, level, [], outlives)
    except Unrepeatable as stop:
        raise TypeError(f"compile: {name} {stop}") from None
