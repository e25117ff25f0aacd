"""Keep a print or a user's callback from running twice, when one call takes several attempts.

A compiled function that branches may start down the wrong path. What it did before the fork is what
the right path does too, so the next attempt is given the recorded results.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

_NUMERIC = (np.ndarray, np.generic, float, complex)


class _Entry(NamedTuple):
    number: int
    code: object
    args: list[Any]
    result: Any
    error: Exception | None


class Journal:
    """The effects of one call so far. As a context manager, it is the one that `once` consults."""

    def __init__(self) -> None:
        self.count = 0  # of the calls that have been recorded
        self._is_recording = True
        self._done: list[_Entry] = []  # in this attempt
        self._ahead: deque[_Entry] = deque()  # in earlier ones only

    def __enter__(self) -> None:
        self._outer = _in_force.get()
        self._token = _in_force.set(self)

    def __exit__(self, *exception: object) -> None:
        _in_force.reset(self._token)

    def rewind(self) -> None:
        """Begin another attempt."""
        self._ahead.extendleft(reversed(self._done))
        self._done.clear()

    def retract(self, count: int) -> None:
        """Forget all but the first so many calls, as the effects of the others have been undone."""
        self.rewind()
        self._ahead = deque(x for x in self._ahead if x.number < count)

    def stop_recording(self) -> None:
        """Begin the last attempt."""
        self.rewind()
        self._is_recording = False

    def call(self, f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Give what an earlier attempt got from this call, or else make it."""
        if not (self._is_recording or self._ahead):
            return self._made(f, args, kwargs)
        # Each trace makes closures of its own.
        code = getattr(f, "__code__", None) or getattr(f, "__name__", type(f))
        given = [*args, *kwargs.values()]
        entry = self._taken(code, given)
        if entry is None:
            entry = _Entry(self.count, code, list(map(_copied, given)), None, None)
            self.count += 1
            try:
                entry = entry._replace(result=_copied(self._made(f, args, kwargs)))
            except Exception as error:
                entry = entry._replace(error=error)
        self._done.append(entry)
        if entry.error is not None:
            raise entry.error
        return _copied(entry.result)

    def _taken(self, code: object, args: list[Any]) -> _Entry | None:
        for i, entry in enumerate(self._ahead):
            is_same = entry.code == code and len(entry.args) == len(args)
            if is_same and all(map(_are_alike, entry.args, args)):
                del self._ahead[i]
                return entry
        return None

    def _made(self, f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        token = _in_force.set(self._outer)  # what f does in its turn is part of this one effect
        try:
            return once(f, args, kwargs)
        finally:
            _in_force.reset(token)


_in_force: ContextVar[Journal | None] = ContextVar("owl_journal", default=None)


def once(f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function that may have effects, unless an earlier attempt has done so."""
    journal = _in_force.get()
    return f(*args, **kwargs) if journal is None else journal.call(f, args, kwargs)


def journal_in_force() -> Journal:
    """Return the journal that `once` consults, or else an idle one."""
    return _in_force.get() or Journal()


@contextmanager
def unrecorded() -> Iterator[None]:
    """Make calls that are no part of the user's computation."""
    token = _in_force.set(None)
    try:
        yield
    finally:
        _in_force.reset(token)


def _copied(x: Any) -> Any:
    if isinstance(x, tuple):
        return getattr(x, "_make", tuple)(map(_copied, x))
    return x.copy() if isinstance(x, np.ndarray) else x


def _are_alike(a: Any, b: Any) -> bool:
    """Compare arguments up to rounding, in which one program differs from another."""
    if not (isinstance(a, _NUMERIC) and isinstance(b, _NUMERIC)):
        return type(a) is type(b) and (not isinstance(a, int | str) or a == b)
    a, b = np.asarray(a), np.asarray(b)
    if a.shape != b.shape or a.dtype.kind not in "fc" or b.dtype.kind not in "fc":
        return np.array_equal(a, b)
    precision = max(np.finfo(a.dtype).eps, np.finfo(b.dtype).eps) ** 0.5
    scale = np.max(np.abs(a), initial=0, where=np.isfinite(a))
    with np.errstate(all="ignore"):
        return np.allclose(a, b, rtol=0, atol=precision * scale, equal_nan=True)
