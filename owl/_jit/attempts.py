"""One call's search among the paths of a function that branches."""

import copy
import pickle
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from contextvars import Context
from typing import Any

import numpy as np

from owl._jit.decisions import Draw
from owl._jit.trace import Trace
from owl._primitives.journal import Journal
from owl._primitives.random import default_generator, draw_key, key_source_in_force
from owl._reach.generators import set_state, state_of
from owl._tracing.values import tracing

Fork = tuple[Trace, int]  # a trace, and the number of one of its guards
_Made = tuple[Any, Draw, Any]  # a generator, what was asked of it, and what it gave

_USUAL_KEY_SOURCE = Context().run(key_source_in_force)


class Attempts:
    """Lets several traces be tried, to the effect of only the one that fits.

    Attributes
    ----------
    misses : list of Fork
        The traces that didn't fit, each with the guard that said so.
    journal : Journal
        The prints and callbacks so far.
    """

    def __init__(self, misses: Sequence[Fork] = ()) -> None:
        self.misses = list(misses)
        self.journal = Journal()
        self._made: list[_Made] = []
        self._states: dict[int, tuple[Any, Any]] = {}  # each generator, and its state at the start

    def allow(self, trace: Trace) -> bool:
        """Tell whether a trace may yet fit: it must fork from each miss just where that failed."""
        answers = trace.path.answers
        for missed, i in self.misses:
            if trace is missed:
                return False
            if trace.plan == missed.plan:  # or else they ask different questions
                known = missed.path.answers
                if answers[:i] != known[:i] or answers[i : i + 1] == known[i : i + 1]:
                    return False
        return True

    def is_worth_tracing(self) -> bool:
        """Count a call that fits no trace. Where tracing has been in vain, try ever more seldom."""
        if not self.misses:
            return True
        trace, guard = self.misses[-1]
        visits = trace.visits[guard] = trace.visits[guard] + 1
        return visits.bit_count() == 1

    def forget_visits(self) -> None:
        """Have the next call that leaves where this one did look for a trace again."""
        for trace, guard in self.misses[-1:]:
            trace.visits.pop(guard, None)

    def drawn(self, trace: Trace, generators: Sequence[Any]) -> list[Any]:
        """Give the draws that a trace uses. Those that it shares with the last one are kept."""
        if not trace.draws:
            self.take_back()
            return []
        if tracing.get() or key_source_in_force() is not _USUAL_KEY_SOURCE:
            raise RuntimeError("draws that a transformation watches can't be taken back")
        wanted = [(generators[x.source] or default_generator(), x) for x, _ in trace.draws]
        kept = 0
        for (generator, draw), (old_generator, old, _) in zip(wanted, self._made, strict=False):
            if generator is not old_generator or not _are_same(draw, old):
                break
            kept += 1
        self.take_back(kept)
        for generator, draw in wanted[kept:]:
            if id(generator) not in self._states:
                self._states[id(generator)] = generator, state_of(generator)
            self._made.append((generator, draw, _drawn(generator, draw)))
        pairs = zip(self._made, trace.draws, strict=True)
        return [value for (_, _, value), (_, is_used) in pairs if is_used]

    def take_back(self, kept: int = 0) -> None:
        """Leave the generators as the first so many draws left them."""
        if len(self._made) <= kept:
            return
        for key in {id(generator) for generator, _, _ in self._made[kept:]}:
            generator, state = self._states[key]
            own = [x for x in self._made if x[0] is generator]
            count = sum(x[0] is generator for x in self._made[:kept])
            if threading.active_count() == 1:
                set_state(generator, state)
                for _, draw, _ in own[:count]:
                    _drawn(generator, draw)
            else:
                _take_back_unless_shared(generator, state, own, count)
        del self._made[kept:]


def _take_back_unless_shared(generator: Any, start: Any, made: list[_Made], kept: int) -> None:
    """Do nothing if another thread has drawn meanwhile, as its numbers would be given out again."""
    twin = copy.deepcopy(generator)
    set_state(twin, start)
    states = []
    for _, draw, value in made:
        states.append(state_of(twin))
        if not np.array_equal(_drawn(twin, draw), value):
            return
    with generator.bit_generator.lock if hasattr(generator, "bit_generator") else nullcontext():
        if pickle.dumps(state_of(twin)) == pickle.dumps(state_of(generator)):
            set_state(generator, states[kept])


def _drawn(generator: Any, draw: Draw) -> Any:
    if draw.method is None:
        return draw_key(generator)
    return getattr(generator, draw.method)(*draw.args, **draw.kwargs)


def _are_same(draw: Draw, other: Draw) -> bool:
    if draw.method != other.method:
        return False
    if not (draw.args or draw.kwargs or other.args or other.kwargs):
        return True
    return pickle.dumps((draw.args, draw.kwargs)) == pickle.dumps((other.args, other.kwargs))
