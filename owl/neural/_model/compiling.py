"""Compile a function that runs a network, and decide its random numbers."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from owl._handle.operands import as_value
from owl._jit import MOST_SIGNATURES, Compiled
from owl._primitives.random import key_source_in_force, keys_from

_MOST_SIZES = 512  # an epoch goes round all its batches' sizes, and reuses none of too few traces


def compiled(
    f: Callable[..., Any], title: str, users_code: Iterable[Any], varies: bool = False
) -> Compiled:
    """Compile a function that runs the user's code, which is then all that each call checks."""
    named = functools.partial(f)
    vars(named)["__qualname__"] = title  # for a CompileWarning
    kept = _MOST_SIZES if varies else MOST_SIGNATURES
    return Compiled(named, reads=list(users_code), most_signatures=kept)


@contextmanager
def drawing_from(key: Any) -> Iterator[None]:
    """Derive each unseeded random draw from one key, which may be traced, and its own number."""
    outer, draws = key_source_in_force(), itertools.count()

    def source(generator: Any, operands: Any) -> Any:
        if generator is not None:
            return outer(generator, operands)
        return as_value(key + np.array([next(draws), 0]))

    with keys_from(source):
        yield
