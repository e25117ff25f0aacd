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

from owl._core.runtime.pattern import Entrance, Pattern, Shortcut
from owl._handle.cell import read
from owl._ir.vertex import COMPILING, KEY
from owl._jit.attempts import Attempts, Fork
from owl._jit.call import Call
from owl._jit.frozen import frozen_trace, only_trace
from owl._jit.guarded import Outcome, Ready
from owl._jit.level import Undecided, UnreadCode, Unrepeatable
from owl._jit.site import Site
from owl._jit.trace import Trace
from owl._primitives.care import is_recorded
from owl._primitives.checks import Miss
from owl._reach import Survey, kinds, undone
from owl._reach.bytecode import Habit
from owl._reach.generators import set_state, state_of
from owl._tracing.errors import name_of
from owl._tracing.values import Tracer, describe, tracing
from owl._util.settings import is_exact
from owl.backends._native import native
from owl.backends._native.warn import warn_user
from owl.backends._selection import backend_in_force, dtype_in_force
from owl.graph._graph import Graph
from owl.graph._lazy import LAZY, Nodes

MOST_SIGNATURES = 64

_SETTINGS = dtype_in_force, is_exact, backend_in_force


class CompileWarning(UserWarning):
    """A function under `compile` does what a graph can't repeat, and so runs uncompiled.

    Its results are right, but no faster. The message names the variable or the line.
    """

    __module__ = "owl"


class Compiled(Entrance):
    """What `compile` returns. owl's own code may list the objects that f `reads` state from."""

    def __init__(
        self,
        f: Callable[..., Any],
        frozen: bool = False,
        reads: Sequence[Any] | None = None,
        most_signatures: int = MOST_SIGNATURES,
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        self._most_signatures = most_signatures
        self._f, self._frozen, self._reads = f, frozen, [f] if reads is None else list(reads)
        self._sites: OrderedDict[Hashable, Site] = OrderedDict()
        self._varying: set[int] = set()  # the paths of the captured values that have changed
        self._packages: frozenset[str] = frozenset()  # the installed ones that f has entered
        self._warned: set[str] = set()
        self._lock = threading.RLock()
        # A loop repeats one signature. If that is a plain one, a call need not describe it.
        self._latest = None
        self._beyond: dict[Fork, Shortcut] = {}  # what last served a call that failed a guard

    def __repr__(self) -> str:
        return f"compile({self._name})"

    @property
    def _name(self) -> str:
        return name_of(self._f)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:  # used as a decorator
            return name
        return type(self), (self._f, self._frozen, self._reads, self._most_signatures)

    def _owl_reads(self) -> list[tuple[object, str]]:
        return [] if self._frozen else [(self, "_reads")]

    def _call_anew(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._call(Call(args, kwargs), ())

    def _call_after(
        self,
        trace: Trace,
        failure: Exception,
        values: list[Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Go on from a failed guard as earlier calls did, without describing the arguments."""
        if type(failure) is not Miss:  # only f can tell whether the error lies on its own path
            return self._f(*args, **kwargs)
        misses = [fork := (trace, int(str(failure)))]
        while (shortcut := self._beyond.get(fork)) and (
            hidden := shortcut.guard.read()
        ) is not None:
            trace = shortcut.trace
            try:
                ys = trace.program(*values, *hidden)
            except Miss as miss:
                if (fork := (trace, int(str(miss)))) in misses:
                    break
                misses.append(fork)
            except Exception:
                break
            else:
                self._latest = shortcut
                return ys[0] if trace.is_single else trace.packed(ys)
        return self._call(Call(args, kwargs), misses)

    def _call(self, call: Call, misses: Sequence[Fork]) -> Any:
        if self._frozen:
            objects = (x if type(x) is MethodType else kinds.Identity(x) for x in call.objects)
            site, roots = self._site((call.signature, *objects)), []
        elif COMPILING.get() or any(map(Tracer.__instancecheck__, call.values)):
            # Under a transformation there is nothing to gain, as it must see each operation.
            return self._f(*call.args, **call.kwargs)
        else:
            site, roots = self._site(call.signature), call.objects + call.extras
        outcome = None if misses else site.known(roots)
        if outcome and not outcome.ready.trace.path.answers:
            self._remember(call, outcome.ready)
            return self._run(call, outcome)
        if site.refusal and not site.states:
            return self._f(*call.args, **call.kwargs)
        attempts = Attempts(misses)
        with attempts.journal:
            return self._search(call, site, roots, attempts, outcome)

    def _search(
        self, call: Call, site: Site, roots: list[Any], attempts: Attempts, outcome: Outcome | None
    ) -> Any:
        """Try the traces that may fit, then a new one, and at last f itself."""
        stop: BaseException | None = None
        reason = None
        while True:
            try:
                outcome = outcome or site.known(roots, attempts)
                outcome = outcome or self._found(call, site, roots, attempts)
            except Unrepeatable as found:
                stop, reason = found, str(found)
                break
            if outcome is None:
                break
            trace, reason = outcome.ready.trace, outcome.refusal
            attempts.journal.rewind()
            if not trace.path.answers:
                attempts.take_back()
                attempts.journal.stop_recording()
                return self._warned_of(reason, self._run(call, outcome))
            try:
                result = self._run_path(call, outcome, attempts)
            except Miss as miss:
                attempts.misses.append((trace, int(str(miss))))
                if outcome.is_new:  # by rounding, so another trace would be no better
                    break
                outcome = None
            except Unrepeatable as found:
                reason = str(found)
                break
            except Exception:  # only f can tell whether the error lies on its own path
                break
            else:
                if outcome.lasts:
                    attempts.forget_visits()
                if outcome.lasts and not trace.has_effects:
                    self._remember(call, outcome.ready, attempts.misses)
                return self._warned_of(reason, result)
        return self._uncompiled(call, site, attempts, reason, stop)

    def _uncompiled(
        self,
        call: Call,
        site: Site,
        attempts: Attempts,
        reason: str | None,
        stop: BaseException | None,
    ) -> Any:
        """Run f, without the effects that it has had. `stop` is what ended a trace, if any."""
        attempts.take_back()
        attempts.journal.stop_recording()
        try:
            result = self._f(*call.args, **call.kwargs)
        except Exception:
            site.refusal = None if stop else site.refusal  # the fault was not tracing's
            raise
        if self._frozen and stop:
            if type(stop) is Undecided:
                return result
            attempts.forget_visits()  # so that every such call raises
            raise stop.__cause__ or TypeError(f"compile: {self._name} {stop}")
        return self._warned_of(reason, result)

    def _found(
        self, call: Call, site: Site, roots: list[Any], attempts: Attempts
    ) -> Outcome | None:
        """Find a trace for a new state or a new path, unless f is to run uncompiled."""
        if site.refusal or not attempts.is_worth_tracing():
            return None
        with self._lock:  # or two traces at once would each undo the other's changes
            if site.refusal:
                return None
            if not self._frozen:
                outcome = self._surveyed(call, site, roots, attempts)
            elif not (outcome := site.known(roots, attempts)):
                attempts.take_back()
                attempts.journal.rewind()
                others = [x.trace for x in site.states]
                outcome = site.kept(frozen_trace(self._f, self._name, call), others, attempts)
            if outcome and outcome.is_new:
                self._latest, self._beyond = None, {}  # the site may have dropped their traces
            return outcome

    def _surveyed(
        self, call: Call, site: Site, roots: list[Any], attempts: Attempts
    ) -> Outcome | None:
        while True:
            survey = Survey([*roots, *self._reads], self._packages)
            if _meets_a_transformation(survey):
                return None
            try:
                return site.found(self._f, call, survey, self._varying, attempts)
            except UnreadCode as stop:
                self._packages = self._packages | {stop.package}

    def _site(self, signature: Hashable) -> Site:
        # Each of these steps is atomic.
        try:
            self._sites.move_to_end(signature)
            return self._sites[signature]
        except KeyError:
            site = self._sites.setdefault(signature, Site())
        if len(self._sites) > self._most_signatures:
            self._sites.popitem(last=False)
        return site

    def _remember(self, call: Call, ready: Ready, misses: Sequence[Fork] = ()) -> None:
        trace = ready.trace
        if (
            not (call.objects or call.extras or trace.draws or trace.written or ready.habits)
            and backend_in_force() is native
            and "program" in vars(trace)
        ):
            with suppress(TypeError):
                pattern = Pattern((call.args, call.kwargs))
                shortcut = self._latest = Shortcut(trace, pattern, ready.guard, _SETTINGS)
                if misses:
                    self._beyond.update(dict.fromkeys(misses, shortcut))

    def _run(self, call: Call, outcome: Outcome) -> Any:
        ready, hidden = outcome.ready, outcome.hidden
        if reason := _trouble_with_aliases(call, ready, hidden):
            if self._frozen:
                raise ValueError(f"compile: {self._name} {reason}; pass a copy")
            return self._warned_of(reason, self._f(*call.args, **call.kwargs))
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

    def _run_path(self, call: Call, outcome: Outcome, attempts: Attempts) -> Any:
        """Run a trace that has guards. If it fails, it has written to no argument."""
        ready, hidden = outcome.ready, outcome.hidden
        if reason := _trouble_with_aliases(call, ready, hidden):
            raise Unrepeatable(reason)
        if any(map(is_recorded, call.values)):
            raise TypeError("only f can tell an outer graph what its branches are")
        draws = attempts.drawn(ready.trace, ready.generators)
        only_finite = Habit.HANDLES_ERRORS in ready.habits
        return ready.trace.run(call, hidden, (), not outcome.lasts, only_finite, draws)

    def _warned_of(self, reason: str | None, result: Any) -> Any:
        if reason and reason not in self._warned:
            self._warned.add(reason)
            warn_user(f"{self._name} runs uncompiled, because it {reason}", CompileWarning)
        return result

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """Trace the function for arguments like these, and return the graph, not yet optimised.

        The graph is a snapshot: what f captures, and what it draws from NumPy's generators, is
        fixed in it. Its inputs are the arrays and floats among the arguments, in order and without
        their containers. Its outputs are those among the results, and then the new values of any
        arguments that f writes to. A function that branches on a traced value has no one graph, and
        raises a TypeError: write it with `owl.cond` or `owl.while_loop`.
        """
        call = Call(args, kwargs)
        with undone([] if self._frozen else [*call.objects, *call.extras, *self._reads]):
            trace = only_trace(self._f, self._name, call)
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
    draws anew from its generators, and writes to the arguments that f writes to. If f branches on
    a traced value, each call checks the branch, and another path is traced when it is first taken.
    If f keeps taking new paths, or does what a graph can't repeat, such as appending to an outer
    list, it runs uncompiled, and a `CompileWarning` says why.

    Parameters
    ----------
    f : callable
        Takes anything. Returns arrays and numbers, in any nesting of lists, tuples and dicts.
    frozen : bool, optional
        Take all that f captures, and the objects among its arguments, to stay as they were when it
        was traced. Only its branches are checked, and a function that can't be traced raises an
        error.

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
    return f if isinstance(f, Compiled) and frozen == f._frozen else Compiled(f, frozen)
