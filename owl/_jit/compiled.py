"""The function that `compile` returns, and its traces."""

import functools
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from types import MethodType
from typing import Any

import numpy as np

from owl._core.runtime.guard import Guard
from owl._core.runtime.pattern import Pattern
from owl._handle.cell import read
from owl._ir.vertex import COMPILING, KEY, collector_paused
from owl._jit.call import Call
from owl._jit.draws import proxy_for
from owl._jit.guarded import Outcome, Ready
from owl._jit.level import TraceLevel, UnreadCode, Unrepeatable
from owl._jit.site import Site
from owl._jit.trace import Trace
from owl._reach import Survey, kinds, undone
from owl._reach.bytecode import Habit
from owl._reach.generators import is_generator, set_state, state_of
from owl._tracing.values import Tracer, describe, tracing
from owl._util.settings import is_exact
from owl.backends._native import native
from owl.backends._native.warn import warn_user
from owl.backends._protocol import DType
from owl.backends._selection import backend_in_force, dtype_in_force
from owl.graph._graph import Graph
from owl.graph._lazy import LAZY, Nodes

MOST_SIGNATURES = 64

_NO_CHECKS = Guard([], [], [], [], [])


class CompileWarning(UserWarning):
    """A function under `compile` does what a graph can't repeat, and so runs uncompiled.

    Its results are right, but no faster. The message names the variable or the line.
    """

    __module__ = "owl"


class Compiled:
    """What `compile` returns. owl's own code may list the objects that f `reads` state from."""

    def __init__(
        self, f: Callable[..., Any], frozen: bool = False, reads: Sequence[Any] | None = None
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._frozen, self._reads = f, frozen, [f] if reads is None else list(reads)
        self._sites: OrderedDict[Hashable, Site] = OrderedDict()
        self._varying: set[int] = set()  # the paths of the captured values that have changed
        self._packages: frozenset[str] = frozenset()  # the installed ones that f has entered
        self._warned: set[str] = set()
        self._lock = threading.RLock()
        # A loop repeats one signature. If that is a plain one, a call need not describe it.
        self._latest: tuple[Trace, Pattern, Guard, DType, bool] | None = None

    def __repr__(self) -> str:
        return f"compile({self._name})"

    @property
    def _name(self) -> str:
        kind = type(self._f)
        described = repr(self._f) if kind.__module__.startswith("owl.algodiff") else kind.__name__
        return str(getattr(self._f, "__qualname__", described))

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:  # used as a decorator
            return name
        return Compiled, (self._f, self._frozen, self._reads)

    def _owl_reads(self) -> list[tuple[object, str]]:
        return [] if self._frozen else [(self, "_reads")]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if latest := self._latest:
            trace, pattern, guard, dtype, exact = latest
            if (
                (values := pattern.values_of((args, kwargs))) is not None
                and dtype_in_force() is dtype
                and is_exact() is exact
                and backend_in_force() is native
                and (hidden := guard.read()) is not None
            ):
                values += hidden
                ys = trace.program(*values)
                return ys[0] if trace.is_single else trace.packed(ys)

        call = Call(args, kwargs)
        if self._frozen:
            return self._run(call, self._frozen_trace(call))
        # Under a transformation there is nothing to gain, as it must see each operation.
        if COMPILING.get() or any(map(Tracer.__instancecheck__, call.values)):
            return self._f(*args, **kwargs)
        site = self._site(call.signature)
        roots = call.objects + call.extras
        if outcome := site.known(roots):
            self._remember(call, outcome.ready)
            return self._run(call, outcome)
        return self._call_in_new_state(call, site, roots)

    def _call_in_new_state(self, call: Call, site: Site, roots: list[Any]) -> Any:
        outcome = reason = None
        if not site.refusal:
            with self._lock:  # or two traces at once would each undo the other's changes
                try:
                    outcome = None if site.refusal else self._surveyed(call, site, roots)
                except Unrepeatable as stop:
                    reason = str(stop)
        if outcome:
            result, reason = self._run(call, outcome), outcome.refusal
        else:
            try:
                result = self._f(*call.args, **call.kwargs)
            except Exception:
                site.refusal = None if reason else site.refusal  # the fault was not tracing's
                raise
        if reason:
            self._warn(reason)
        return result

    def _surveyed(self, call: Call, site: Site, roots: list[Any]) -> Outcome | None:
        while True:
            survey = Survey([*roots, *self._reads], self._packages)
            if _meets_a_transformation(survey):
                return None
            try:
                return site.found(self._f, call, survey, self._varying)
            except UnreadCode as stop:
                self._packages = self._packages | {stop.package}

    def _site(self, signature: Hashable) -> Site:
        # Each of these steps is atomic.
        try:
            self._sites.move_to_end(signature)
            return self._sites[signature]
        except KeyError:
            site = self._sites.setdefault(signature, Site())
        if len(self._sites) > MOST_SIGNATURES:
            self._sites.popitem(last=False)
        return site

    def _remember(self, call: Call, ready: Ready) -> None:
        trace = ready.trace
        if (
            not (call.objects or call.extras or trace.draws or trace.written or ready.habits)
            and backend_in_force() is native
            and "program" in vars(trace)
        ):
            with suppress(TypeError):
                pattern = Pattern((call.args, call.kwargs))
                self._latest = trace, pattern, ready.guard, dtype_in_force(), is_exact()

    def _run(self, call: Call, outcome: Outcome) -> Any:
        ready, hidden = outcome.ready, outcome.hidden
        if reason := _trouble_with_aliases(call, ready, hidden):
            if self._frozen:
                raise ValueError(f"compile: {self._name} {reason}; pass a copy")
            result = self._f(*call.args, **call.kwargs)
            self._warn(reason)
            return result
        # f itself must show what its handlers make of an error, or what it has written by then.
        handles_errors = Habit.HANDLES_ERRORS in ready.habits
        if self._frozen or not outcome.lasts or not (handles_errors or ready.trace.written):
            return ready.trace.run(call, hidden, ready.generators, once=not outcome.lasts)
        states = [(x, state_of(x)) for x in ready.generators if x is not None]
        try:
            return ready.trace.run(call, hidden, ready.generators, only_finite=handles_errors)
        except Exception:
            for generator, state in states:
                set_state(generator, state)
        return self._f(*call.args, **call.kwargs)

    def _warn(self, reason: str) -> None:
        if reason not in self._warned:
            self._warned.add(reason)
            warn_user(f"{self._name} runs uncompiled, because it {reason}", CompileWarning)

    def _frozen_trace(self, call: Call) -> Outcome:
        objects = (x if type(x) is MethodType else kinds.Identity(x) for x in call.objects)
        site = self._site((call.signature, *objects))
        if site.states:
            self._remember(call, site.states[0])
        else:
            trace = self._unguarded(call, repeats_draws=True)
            ready = Ready(trace, _NO_CHECKS, trace.generators, [], [])
            if trace.captured:  # those belong to this call alone
                return Outcome(ready, (), lasts=False)
            site.states.append(ready)
        return Outcome(site.states[0], ())

    @collector_paused()
    def _unguarded(self, call: Call, repeats_draws: bool) -> Trace:
        def outlives(x: Any) -> bool:
            return callable(x) or is_generator(x) or any(x is y for y in call.objects)

        level = TraceLevel()
        objects = [
            proxy_for(x, level) if repeats_draws and is_generator(x) else x for x in call.objects
        ]
        try:
            with level:
                return Trace(self._f, call, objects, level, [], outlives)
        except Unrepeatable as stop:
            raise TypeError(f"compile: {self._name} {stop}") from None

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """Trace the function for arguments like these, and return the graph, not yet optimised.

        The graph is a snapshot: what f captures, and what it draws from NumPy's generators, is
        fixed in it. Its inputs are the arrays and floats among the arguments, in order and without
        their containers. Its outputs are those among the results, and then the new values of any
        arguments that f writes to.
        """
        call = Call(args, kwargs)
        with undone([] if self._frozen else [*call.objects, *call.extras, *self._reads]):
            trace = self._unguarded(call, repeats_draws=False)
        if trace.captured:
            raise TypeError("compile: f captures a traced value, so it has no graph of its own")
        arguments = [
            LAZY.key(x.value)
            if x.primitive is KEY
            else LAZY.variable(x.settings["name"], *describe(x))
            for x in trace.subgraph.arguments
        ]
        return Graph(Nodes(arguments[: len(call.values)]), trace.subgraph.moved_to(LAZY, arguments))


def _trouble_with_aliases(call: Call, ready: Ready, hidden: Sequence[Any]) -> str | None:
    """Say why a trace, in which each argument was an array of its own, doesn't serve a call."""
    if ready.trace.written and not ready.trace.can_write(call, [*ready.arrays, *hidden]):
        return "writes to an argument that is read-only, or that overlaps another array"
    if Habit.TESTS_IDENTITY in ready.habits:
        given = [id(x) for x in call.values if isinstance(x, np.ndarray)]
        if len(set(given).difference(map(id, [*ready.arrays, *hidden]))) < len(given):
            return "uses `is`, and has one array under two names"
    return None


def _meets_a_transformation(survey: Survey) -> bool:
    """Tell whether f captures a value of a running transformation, or a buffer for such values."""
    values = (read(place.value) for place in survey.handles)
    return any(not x.level.finished if isinstance(x, Tracer) else tracing.get() for x in values)


def compile(f: Callable[..., Any], *, frozen: bool = False) -> Compiled:
    """Make a function faster, by tracing it once and then running its optimised graph.

    The result does what f does. Each call checks the globals, attributes and arrays that f reads,
    draws anew from its generators, and writes to the arguments that f writes to. If f does what a
    graph can't repeat, such as branching on an array or appending to an outer list, it runs
    uncompiled, and a `CompileWarning` says why.

    Parameters
    ----------
    f : callable
        Takes anything. Returns arrays and numbers, in any nesting of lists, tuples and dicts.
    frozen : bool, optional
        Take all that f captures, and the objects among its arguments, to stay as they were when it
        was traced. Nothing is checked, and a function that can't be traced raises an error.

    Returns
    -------
    callable
        Like f. Its ``graph(*args)`` gives the `~owl.graph.Graph` for some arguments.

    Examples
    --------
    >>> weights = np.ones(2)
    >>> fast = owl.compile(owl.grad(lambda x: weights @ x**3))
    >>> fast(np.array([1.0, 2.0]))
    array([ 3., 12.])
    >>> weights[1] = 0
    >>> fast(np.array([1.0, 2.0]))
    array([3., 0.])
    """
    if not callable(f):
        raise TypeError(f"compile: expected a function, but got a {type(f).__name__}")
    return Compiled(f, frozen)
