"""Random draws under `vmap`, where each item has its own."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from owl.algodiff._batching import Batched, BatchLevel
from owl.primitives.generators import generators_in, set_state, state_of
from owl.primitives.random import (
    LoopNeeded,
    batching,
    default_generator,
    key_source_in_force,
    keys_from,
)
from owl.primitives.reach import DATA, Reach
from owl.primitives.values import Value, tracing


@contextmanager
def own_draws(level: BatchLevel, f: Any, arguments: Iterable[Any]) -> Iterator[None]:
    """Give owl's random functions batched keys, and raise `LoopNeeded` at any other draw.

    Nothing tells of a draw from a plain generator, so this watches the states of those that the
    function and its arguments lead to. They are put back before the loop.
    """
    if not level.size:
        yield
        return
    reach = Reach(
        {"f": f} | {str(i): x for i, x in enumerate(arguments) if not isinstance(x, DATA)}
    )
    if reach.makes_generator:
        raise LoopNeeded
    first = {generator: state_of(generator) for generator in generators_in(reach)}
    expected, outer = dict(first), key_source_in_force()

    def batched_key(generator: Any, operands: Sequence[Value]) -> Value:
        if not tracing.get():  # within a custom_op, which is called for each item
            return outer(generator, operands)
        if generator is None:
            if default_generator() not in first:
                first[default_generator()] = state_of(default_generator())
            return Batched(level, level.items_of(outer(None, operands)))
        # One that f has made itself would give every item of a loop the same numbers.
        if generator not in expected or state_of(generator) != expected[generator]:
            raise LoopNeeded
        key = outer(generator, operands)
        expected[generator] = state_of(generator)
        return Batched(level, level.items_of(key))

    token = batching.set(True)
    try:
        with keys_from(batched_key):
            yield
        if any(state_of(generator) != state for generator, state in expected.items()):
            raise LoopNeeded
    except LoopNeeded:
        for generator, state in first.items():
            set_state(generator, state)
        raise
    finally:
        batching.reset(token)
