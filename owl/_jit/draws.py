"""Proxies for random generators, whose draws become inputs of a graph.

The real generator repeats each draw before every run, so the stream is the uncompiled function's.
"""

import copy
from functools import cache, partial
from typing import Any

import numpy as np

from owl._handle.cell import Cell
from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl._handle.python_integers import PythonInteger
from owl._jit.call import is_traceable
from owl._jit.decisions import Draw
from owl._jit.level import TraceLevel
from owl._primitives.random import note_plain_draw
from owl._tracing.values import describe, tracing
from owl._util.containers import flatten

# They change an argument, give something other than numbers, or don't always give the same kind.
_NOT_DRAWS = frozenset({"shuffle", "spawn", "bytes", "get_state", "getstate", "bit_generator"})
_NOT_DRAWS_OF_PYTHON = frozenset({"choice", "choices", "sample", "getrandbits", "randbytes"})


class Proxy:
    """The base of a subclass of each generator's class."""

    _real: Any
    _level: TraceLevel
    _rehearsal: Any  # a copy of the generator, which shows what a draw's shape is

    def __getattribute__(self, name: str) -> Any:
        own = object.__getattribute__(self, "__dict__")
        if name in own or name in ("__class__", "__dict__"):
            return object.__getattribute__(self, name)
        if own["_level"].finished or not tracing.get():  # in another thread, or in a custom_op
            return getattr(own["_real"], name)
        getattr(own["_real"], name)
        of_python = type(own["_real"]).__module__ == "random"
        if name[0] == "_" or name in _NOT_DRAWS or (of_python and name in _NOT_DRAWS_OF_PYTHON):
            raise TypeError(f"a graph can't repeat a generator's {name}")
        return partial(_drawn, self, name)


def proxy_for(generator: Any, level: TraceLevel) -> Any:
    """Make an object that passes for a generator, and records its draws."""
    kind = _subclass(generator.__class__)
    proxy = kind.__new__(kind)
    if hasattr(generator, "_bit_generator"):  # so that compiled code which gets round it is seen
        type(generator).__init__(proxy, generator._bit_generator)
    state = {"_real": generator, "_level": level, "_rehearsal": copy.deepcopy(generator)}
    object.__getattribute__(proxy, "__dict__").update(state)
    return proxy


def real_generator(generator: Any) -> Any:
    """Return the generator behind a proxy, or else the one given."""
    return generator._real if isinstance(generator, Proxy) else generator


@cache
def _subclass(kind: type) -> Any:
    return type(kind.__name__, (Proxy, kind), {"__module__": __name__})


def _drawn(proxy: Proxy, method: str, /, *args: Any, **kwargs: Any) -> Any:
    note_plain_draw()
    if "out" in kwargs or any(isinstance(x, Cell) for x in flatten((args, kwargs))[0]):
        raise TypeError(
            f"a generator's {method} can't take a traced value or out=. Draw plain numbers and "
            "scale them, as in mean + width * rng.normal()"
        )
    level, (args, kwargs) = proxy._level, copy.deepcopy((args, kwargs))
    example = getattr(proxy._rehearsal, method)(*args, **kwargs)
    draw = Draw(level.position_of(proxy._real), method, args, kwargs)
    if example is None:  # as from seed
        level.draws.append((draw, None))
        return None
    is_output = isinstance(example, np.ndarray) and any(example is x for x in args)
    if is_output or not (is_traceable(example) or type(example) is int):
        raise TypeError(f"a graph can't repeat this use of a generator's {method}")
    vertex = level.variable("draw", *describe(as_value(example)))
    level.draws.append((draw, vertex))
    return PythonInteger(vertex) if type(example) is int else hold(vertex)
