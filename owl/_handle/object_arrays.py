"""The plain arrays that NumPy gets when it insists on converting a handle.

For traced values that is an object array of traced scalars, which `as_value` lifts back.
"""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle import callers
from owl._handle.cell import Cell, read, watch
from owl._tracing.advice import BUILDING_ADVICE, CANT_CARRY
from owl._tracing.values import Tracer
from owl.backends._native.warn import warn_user

_LARGE = 2000  # elements, which take some tens of milliseconds for each operation


class ObjectArrayWarning(RuntimeWarning):
    """A large traced array is being handled number by number, which is right but slow.

    ``np.array``, ``np.asarray`` and a plain array's ``.dot`` cause that. Use `owl.numpy` and ``@``.
    """

    __module__ = "owl"


def is_object_array(x: Any) -> bool:
    """Tell whether x is a plain array of objects."""
    return type(x) is np.ndarray and x.dtype.kind == "O"


def check_roots(array: np.ndarray[Any, Any]) -> None:
    """Refuse an object array in which Python's ``**`` has made a negative number complex."""
    kinds = set(map(type, array.flat))
    if complex in kinds and any(getattr(kind, "is_root", False) for kind in kinds):
        raise TypeError(
            "in an object array, a fractional power of a negative plain number is complex, where "
            "NumPy's is NaN. " + BUILDING_ADVICE
        )


def warn_if_large(size: int) -> None:
    """Warn of an object array that is large enough to cost time."""
    if size >= _LARGE:
        warn_user(
            f"{size} traced numbers are going through an object array, one by one. Write X @ x for "
            "X.dot(x), and np.stack or `import owl.numpy as np` for np.array and np.asarray. Or "
            "wrap the function in owl.adapt",
            ObjectArrayWarning,
        )


def lent(cell: Cell, convert: Callable[[], np.ndarray[Any, Any]]) -> np.ndarray[Any, Any]:
    """Make a copy that stands in for an alias: it is read-only, and follows writes to the cell."""
    copy = convert()
    copy.flags.writeable = False
    reference = weakref.ref(copy)

    def follow() -> None:
        if (alive := reference()) is not None:
            fresh = convert()
            if fresh.dtype != alive.dtype:
                raise TypeError(
                    "np.asarray made a plain alias of this array, which can't follow a traced "
                    "write. Take np.array(x) for a copy, or use owl.numpy.asarray or owl.adapt"
                )
            alive.flags.writeable = True
            alive[...] = fresh
            alive.flags.writeable = False

    weakref.finalize(copy, watch(cell, follow))
    return copy


def plain(handle: Cell, what: str) -> np.ndarray[Any, Any]:
    """Return the data of a handle that holds no traced value, or say that `what` can't be done."""
    value = read(handle)
    if isinstance(value, Tracer):
        value.level.require_running()
        callers.refuse_search(callers.client())
        raise TypeError(
            f"{what} {CANT_CARRY}. Wrap the function in owl.adapt. Or else use NumPy's functions "
            "on x itself; make arrays with `import owl.numpy as np`, np.zeros_like(x) or np.stack; "
            "or take owl.stop_gradient(x) to treat it as a constant"
        )
    return np.asarray(value)
