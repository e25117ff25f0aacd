"""Answer the questions that Python asks of a number, such as whether it is true.

A graph that answers one must check the answer on every run. So it is asked for no more than Python
needs: whether x is zero, say, and not what x is.
"""

import sys
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import numpy as np

from owl._handle import callers
from owl._primitives import elementwise as ew
from owl._primitives import reductions
from owl._tracing.advice import is_search
from owl._tracing.values import Tracer, Value, decided, dtype_of, innermost, shape_of, to_numpy


def answer(value: Value, coarsened: Callable[[Value], Value] | None = None) -> np.ndarray[Any, Any]:
    """Return a value's data. A graph gives that of the `coarsened` value, which must do as well."""
    if isinstance(innermost(value), Tracer) and not _may_lose_a_derivative():
        value = decided(coarsened(value) if coarsened else value)
    return to_numpy(value)


def _may_lose_a_derivative() -> bool:
    """Tell whether the asker is a search of SciPy's, or a polynomial that drops its zeros."""
    client = callers.client()
    between = takewhile(lambda frame: frame is not client, callers.outwards(sys._getframe()))
    return is_search(client) or any("polynomial" in callers.module_of(x) for x in between)


def whole(rounding: Callable[[Value], Value], value: Value) -> np.ndarray[Any, Any]:
    """Return data that rounds as a value does."""
    return answer(value, rounding if dtype_of(value).kind == "f" else None)


def any_of(mask: Value) -> Value:
    """Tell whether a mask is true anywhere."""
    return mask if 0 in shape_of(mask) else reductions.max.over(mask)


def truncated(x: Value) -> Value:
    """Round towards zero."""
    return ew.where(ew.less(x, 0), ew.ceil(x), ew.floor(x))
