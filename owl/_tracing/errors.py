"""Make an error say what was called, and with which shapes."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np


class _TooLargeError(ValueError, OverflowError):
    """NumPy calls a size that is too large by the one name, and a number by the other."""


# Narrowest first, as an explained error keeps the first of these types that it has.
EXPLAINABLE = (
    _TooLargeError,
    np.linalg.LinAlgError,
    np.exceptions.AxisError,
    IndexError,
    ValueError,
    TypeError,
    MemoryError,
    OverflowError,
)

_MOST_SHAPES = 6


def reason_of(error: Exception) -> str:
    """Give an error's text, without what `explained` has added."""
    return getattr(error, "_owl_reason", None) or str(error) or "out of memory"


def explained(error: Exception, call: str, arguments: Iterable[Any]) -> Exception:
    """Restate an error as one from `call`. The outermost call to do so is the user's."""
    reason = reason_of(error)
    kind = next(kind for kind in EXPLAINABLE if isinstance(error, kind))
    if isinstance(error, OverflowError) and not isinstance(error, _TooLargeError):
        kind, reason = _TooLargeError, f"a size or a number is too large ({reason})"
    shapes = [str(shape) for x in arguments for shape in _shapes(x)]
    if len(shapes) > _MOST_SHAPES:
        shapes[_MOST_SHAPES:] = ["..."]
    given = f" [shapes given: {', '.join(shapes)}]" if shapes else ""
    restated = kind(f"{call}: {reason}{given}")
    vars(restated)["_owl_reason"] = reason
    return restated.with_traceback(error.__traceback__)


def name_of(f: object) -> str:
    """Name a function in a message, with the transformations round it."""
    if isinstance(f, partial) and not hasattr(f, "__qualname__"):
        return name_of(f.func)
    kind = type(f)
    described = repr(f) if kind.__module__.startswith("owl.algodiff") else kind.__name__
    return str(getattr(f, "__qualname__", described))


def _shapes(x: Any) -> list[tuple[int, ...]]:
    """Return the shape of an array or of a list of numbers, or those of a list of arrays."""
    with suppress(AttributeError, TypeError, ValueError):
        return [tuple(x.shape)]
    if not isinstance(x, list) or not x:
        return []
    if hasattr(x[0], "shape"):
        return [shape for item in x[: _MOST_SHAPES + 1] for shape in _shapes(item)]
    return [(len(x), *inner) for inner in _shapes(x[0]) or [()]][:1]
