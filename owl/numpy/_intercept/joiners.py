"""The drop-in's ``r_`` and ``c_``."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle.foreign import is_labelled, numbers_of
from owl._handle.handle import FUNCTIONS, Traced
from owl._tracing.values import tracing
from owl.numpy._covering.table import converted, holds_handles, operand


class Joiner:
    """Stands in for one of the two. `fillable` makes a buffer of a result with nothing traced."""

    def __init__(self, original: Any, fillable: Callable[[Any, tuple[Any, ...]], Any]) -> None:
        self._original, self._fillable = original, fillable

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if not holds_handles([_ends(x) if isinstance(x, slice) else x for x in items]):
            joined = self._original[key]
            return self._fillable(joined, items) if tracing.get() else joined
        directive = items[0] if isinstance(items[0], str) else None
        parts = list(map(_part, items[directive is not None :]))
        common = np.result_type(*parts)  # in which Python's numbers widen nothing
        parts = [converted(part, common) for part in parts]
        if directive is not None:
            return self._as_directed(directive, parts)
        if self._original is np.r_:
            return np.concatenate(list(map(np.atleast_1d, parts)))
        return np.concatenate([x if np.ndim(x) > 1 else np.reshape(x, (-1, 1)) for x in parts], -1)

    def _as_directed(self, directive: str, parts: list[Any]) -> Any:
        """Let NumPy arrange the elements' positions, and then fetch the elements."""
        if directive in ("r", "c"):
            raise TypeError("an np.matrix can't hold traced values; drop the 'r' or 'c', and use @")
        start, positions = 0, []
        for shape in map(np.shape, parts):
            positions.append(np.arange(start, start := start + math.prod(shape)).reshape(shape))
        return np.concatenate(list(map(np.ravel, parts)))[self._original[directive, *positions]]


def _ends(part: slice) -> tuple[Any, ...]:
    return part.start, part.stop, part.step


def _part(item: Any) -> Any:
    if not isinstance(item, slice):
        return operand(numbers_of(item) if is_labelled(item) else item)
    if not any(isinstance(x, Traced) for x in _ends(item)):
        return np.r_[item]
    start = 0 if item.start is None else item.start
    if isinstance(item.step, complex | np.complexfloating):
        return FUNCTIONS["numpy.linspace"](start, item.stop, int(abs(complex(item.step))))
    return FUNCTIONS["numpy.arange"](start, item.stop, 1 if item.step is None else item.step)
