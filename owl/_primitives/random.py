"""Random numbers as a pure function of a key, so that a draw can be recorded and repeated."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from owl._primitives.layout import slice_along
from owl._tracing.dispatch import EVERY_OPERAND, Primitive
from owl._tracing.values import Computed, Settings, Shaped, Spec, Value, innermost, to_numpy
from owl.backends._native import PLANNED_KERNELS, native
from owl.backends._native.emitter import Emitter
from owl.backends._protocol import DType, Shape
from owl.backends._selection import backend_in_force

# Quoted, because numpy.random is slow to import.
Generator: TypeAlias = "np.random.Generator"
Seed: TypeAlias = "int | np.random.Generator | None"

# Gives a key, given the user's generator if there is one, and the operands of the random function.
KeySource: TypeAlias = Callable[["Generator | None", Sequence[Value]], Value]

_INT64 = np.dtype(np.int64)

_default: "Generator | None" = None
_seeded = False

# Whether `vmap` is running a function on a whole batch, where one plain draw would serve all items.
batching: ContextVar[bool] = ContextVar("owl_batching", default=False)


class LoopNeeded(BaseException):
    """Tells `vmap` to call its function on each item. The function itself must not catch it."""


def note_plain_draw() -> None:
    """Announce a use of a generator that `vmap` can't do for all its items at once."""
    if batching.get():
        raise LoopNeeded


def seed(n: int | None) -> None:
    """Seed the generator that random functions use when they are given no ``seed=``.

    Parameters
    ----------
    n : int or None
        The seed. None takes a fresh one from the operating system.

    Examples
    --------
    >>> owl.seed(1); first = maths.uniform(3)
    >>> owl.seed(1); np.array_equal(maths.uniform(3), first)
    True
    """
    global _default, _seeded
    note_plain_draw()
    _default, _seeded = np.random.default_rng(n), n is not None


def _forget_unseeded() -> None:
    global _default
    if not _seeded:
        _default = None


# Or every forked worker would draw the same numbers.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_unseeded)


def default_generator() -> Generator:
    """Return the generator that `seed` seeds."""
    global _default
    _default = _default or np.random.default_rng()
    return _default


def draw_key(generator: "Generator | None") -> np.ndarray[Any, Any]:
    """Take 126 random bits from a generator, or from the default one."""
    return (generator or default_generator()).integers(2**63, size=2)


def is_lazy(place: Any) -> bool:
    """Tell whether a value or a backend computes only when a graph runs, and so has lazy keys."""
    return hasattr(innermost(place), "_owl_lazy_key")


def _nearest_key(generator: "Generator | None", operands: Sequence[Value]) -> Computed:
    """Draw a key now, unless an operand or the backend is lazy."""
    places: list[Any] = [*map(innermost, operands), backend_in_force()]
    for place in places:
        if is_lazy(place):
            return place._owl_lazy_key(generator)
    return draw_key(generator)


_source: ContextVar[KeySource] = ContextVar("owl_key_source", default=_nearest_key)
key_source_in_force = _source.get


@contextmanager
def keys_from(source: KeySource) -> Iterator[None]:
    """Have every draw without an int seed take its key from `source`."""
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


def next_key(chosen: Seed, *operands: Value) -> Value:
    """Find the key for one draw, from a random function's ``seed=``."""
    if chosen is None or isinstance(chosen, np.random.Generator):
        return key_source_in_force()(chosen, operands)
    return draw_key(np.random.default_rng(chosen))


class _Random(Primitive):
    """Drawn on the host, so that a seed means the same on every backend, unless its key is lazy.

    Any two int64s are a key, and keys that differ by little give unrelated numbers.
    """

    flat_in = EVERY_OPERAND

    def infer(self, key: Spec, *, shape: Shape, dtype: DType) -> Spec:
        return Spec(shape, dtype)

    def batch(
        self, size: int, batched: Sequence[bool], /, keys: Shaped, *, shape: Shape, dtype: DType
    ) -> Value:
        # A key is batched only to ask for a draw for each item, so the first one serves for all.
        return self(slice_along(keys, 0, 0), shape=(size, *shape), dtype=dtype)

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Computed:
        if is_lazy(operands[0]):
            return super()._evaluate(operands, settings)
        key = native.asarray(to_numpy(operands[0]), _INT64)
        return PLANNED_KERNELS[self.name](Emitter(), key, **settings)


unit_uniform = _Random("unit_uniform")
standard_normal = _Random("standard_normal")
