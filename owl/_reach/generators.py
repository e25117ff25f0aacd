"""The random generators of NumPy and of Python, seen alike."""

import sys
from typing import Any

import numpy as np

# By name, as numpy.random is slow to import.
_KINDS = frozenset({("numpy", "Generator"), ("numpy", "RandomState"), ("random", "Random")})


def is_generator(value: object) -> bool:
    """Tell whether a value is a generator, and not of a subclass, which may hold more state."""
    kind = type(value)
    return (str(kind.__module__).partition(".")[0], kind.__name__) in _KINDS


def global_generators() -> dict[str, Any]:
    """Return the generators behind the functions of ``np.random`` and ``random``."""
    import random

    return {"np.random": vars(np.random.mtrand)["_rand"], "random": vars(random)["_inst"]}


def generator_behind(function: Any) -> Any:
    """Find the generator that a bound method, or one of ``np.random``'s functions, draws from."""
    if is_generator(receiver := getattr(function, "__self__", None)):
        return receiver
    module = sys.modules.get("numpy.random")
    if module and vars(module).get(name := getattr(function, "__name__", "")) is function:
        generator = global_generators()["np.random"]
        return generator if hasattr(generator, name) else None
    return None


def state_of(generator: Any) -> Any:
    """Return all that decides a generator's next numbers."""
    if hasattr(generator, "bit_generator"):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(False)


def set_state(generator: Any, state: Any) -> None:
    """Give a generator what `state_of` returned."""
    if hasattr(generator, "bit_generator"):
        generator.bit_generator.state = state
    else:
        (getattr(generator, "setstate", None) or generator.set_state)(state)
