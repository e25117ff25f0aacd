"""Random draws under `vmap` and in loops, where each item or step has its own."""

import dis
import functools
import itertools
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from operator import is_
from types import BuiltinFunctionType, CodeType
from typing import Any, NamedTuple

from owl._core.runtime.guard import Guard
from owl._primitives.random import (
    LoopNeeded,
    batching,
    default_generator,
    key_source_in_force,
    keys_from,
)
from owl._reach import Snapshot, Survey
from owl._reach.generators import is_generator, set_state, state_of
from owl._reach.kinds import home_of
from owl._reach.libraries import is_library
from owl._tracing.values import Value, tracing
from owl._util.late import cover_scipy
from owl.algodiff._modes.batching import Batched, BatchLevel

_MAKERS = frozenset(
    {"default_rng", "RandomState", "Random", "SystemRandom", "SeedSequence", "PCG64"}
)
_SAMPLERS = frozenset({"BitGenerator", "Generator", "QMCEngine", "Random", "RandomState"})
_SAMPLING = re.compile("rand|normal|uniform|bernoulli|multinomial|poisson")


class _Found(NamedTuple):
    roots: list[Any]
    generators: list[Any] | None  # None if the code may use one that nothing can watch
    guard: Guard | None


class Generators:
    """Finds the plain generators that a function can reach, and remembers them between calls."""

    def __init__(self) -> None:
        cover_scipy()  # a survey follows `owl.numpy` and `owl.scipy` only if they are loaded
        self._found: _Found | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Generators, ()

    def _owl_reads(self) -> list[tuple[object, str]]:
        return []

    def reached_from(self, roots: list[Any]) -> list[Any] | None:
        """List them, or return None if the code may draw from one that can't be watched."""
        found = self._found
        is_repeat = found and len(roots) == len(found.roots) and all(map(is_, roots, found.roots))
        if found and is_repeat and found.guard and found.guard.read() is not None:
            return found.generators
        survey = Survey(roots)
        generators, guard = generators_in(survey), None
        if is_repeat:  # a function that is made for one call would not repay it
            numbers = {*survey.arrays, *(x for x in survey.places if isinstance(x.value, float))}
            guard = Snapshot(survey, numbers).guard()
        self._found = _Found(roots, generators, guard)
        return generators

    def watching(
        self, level: BatchLevel, reached: list[Any] | None
    ) -> AbstractContextManager[None]:
        """Give each item of a level its own draws, or raise `LoopNeeded`."""
        if not level.size:
            return nullcontext()
        return own_draws(reached, lambda key: Batched(level, level.items_of(key)))


def generators_in(survey: Survey) -> list[Any] | None:
    """List a survey's generators, or return None if the code may draw in a way that none shows."""
    is_hidden = any(_hides_draws(x.value) for x in survey.places if not x.is_sealed)
    return None if is_hidden else [x.value for x in survey.generators]


def _hides_draws(value: Any) -> bool:
    """Tell whether something may draw in a way that no generator's state would show."""
    kind: Any = type(value)
    if kind is CodeType:
        return _makes_one(value)
    if kind is BuiltinFunctionType:  # such as PyTorch's
        return not is_library(home_of(value)) and bool(_SAMPLING.match(value.__name__))
    return _is_sampler(kind) and not is_generator(value) and not hasattr(value, "_rehearsal")


@functools.lru_cache(1024)
def _is_sampler(kind: type) -> bool:
    return any(x.__name__ in _SAMPLERS for x in kind.__mro__)


@functools.lru_cache(1024)
def _makes_one(code: CodeType) -> bool:
    """Tell whether code makes a generator, whose seed is not a constant."""
    if _MAKERS.intersection(code.co_names) or "spawn" in code.co_names:
        steps = (step for step in dis.get_instructions(code) if step.opname != "PUSH_NULL")
        for step, then in itertools.pairwise(steps):
            if step.opcode in dis.hasname and step.opname.startswith("LOAD"):
                is_seeded = "CONST" in then.opname or "INT" in then.opname
                is_seeded = is_seeded and then.argval is not None
                if step.argval == "spawn" or (step.argval in _MAKERS and not is_seeded):
                    return True
    return any(_makes_one(x) for x in code.co_consts if type(x) is CodeType)


@contextmanager
def own_draws(generators: list[Any] | None, varied: Callable[[Value], Value]) -> Iterator[None]:
    """Give owl's random functions `varied` keys, and raise `LoopNeeded` at any other draw.

    Nothing tells of a draw from a plain generator, so this watches the states of those that the
    function can reach. They are put back before the loop.
    """
    if generators is None:
        raise LoopNeeded
    first = {generator: _state(generator) for generator in generators}
    expected, outer = dict(first), key_source_in_force()

    def varied_key(generator: Any, operands: Sequence[Value]) -> Value:
        if not tracing.get():  # within a custom_op, which is called for each item
            return outer(generator, operands)
        is_watched = is_generator(generator)  # and not compile's proxy, which tells of draws
        # One that f has made itself would give every item of a loop the same numbers.
        if is_watched and _state(generator) != expected.get(generator):
            raise LoopNeeded
        if generator is None and default_generator() not in first:
            first[default_generator()] = _state(default_generator())
        key = outer(generator, operands)
        if is_watched:
            expected[generator] = _state(generator)
        return varied(key)

    token = batching.set(True)
    try:
        with keys_from(varied_key):
            yield
        if any(_state(generator) != state for generator, state in expected.items()):
            raise LoopNeeded
    except LoopNeeded:
        for generator, state in first.items():
            set_state(generator, pickle.loads(state))
        raise
    finally:
        batching.reset(token)


def _state(generator: Any) -> bytes:
    return pickle.dumps(state_of(generator))
