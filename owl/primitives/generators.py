"""NumPy's and Python's random generators: which ones some code can draw from, and their states."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from owl.primitives.reach import Reach

_OS_ENTROPY = 2**96  # an unseeded generator has 128 random bits, and nobody types so long a seed


def is_generator(x: Any) -> bool:
    """Tell whether x is a generator with a state, without importing the slow ``numpy.random``."""
    python, numpy = sys.modules.get("random"), sys.modules.get("numpy.random")
    kind = type(x)
    if numpy and issubclass(kind, (numpy.Generator, numpy.RandomState)):
        return True
    return bool(python and issubclass(kind, python.Random) and kind is not python.SystemRandom)


def generators_in(reach: Reach) -> list[Any]:
    """List the generators that some code holds, and the global ones if it may use those."""
    found, may_use_global = {}, not reach.names.isdisjoint(("random", "rvs", "sample"))
    for _, value, _, _ in reach.bindings:
        if isinstance(value, ModuleType):
            may_use_global |= value.__name__.endswith("random")
        elif is_generator(value):
            found[id(value)] = value
        elif callable(value):
            may_use_global |= "random" in (getattr(value, "__module__", None) or "")
    for name in ("random", "numpy.random") if may_use_global else ():
        module = np.random if "." in name else sys.modules.get(name)
        if is_generator(hidden := getattr(getattr(module, "random", None), "__self__", None)):
            found[id(hidden)] = hidden
    return list(found.values())


def seed_of(generator: Any) -> str | None:
    """Name the seed of a NumPy Generator, unless the operating system chose it."""
    sequence = getattr(getattr(generator, "bit_generator", None), "seed_seq", None)
    entropy = getattr(sequence, "entropy", _OS_ENTROPY)
    if isinstance(entropy, int) and entropy >= _OS_ENTROPY:
        return None
    return f"{entropy}{sequence.spawn_key or ''}"  # type: ignore[union-attr]


def state_of(generator: Any) -> Any:
    """Copy a generator's state, in types that can be compared and that JSON can hold."""
    if hasattr(generator, "getstate"):
        version, words, spare = generator.getstate()
        return [version, list(words), spare]
    if hasattr(generator, "get_state"):
        return _listed(generator.get_state(legacy=False))
    bits = generator.bit_generator
    return _listed(bits.state) | {"children": getattr(bits.seed_seq, "n_children_spawned", 0)}


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _listed(part) for name, part in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def set_state(generator: Any, state: Any) -> None:
    """Put back what `state_of` gave."""
    if hasattr(generator, "setstate"):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
