"""Private copies of plain arrays, so that the user may overwrite theirs before the reverse pass."""

import weakref
from functools import partial
from typing import Any, overload

import numpy as np

from owl._core.runtime.guard import have_same_bytes
from owl._primitives import layout
from owl._tracing.values import Computed, Value
from owl._util.broadcasts import distinct
from owl.backends._native.layout import fresh_copy

_SMALLEST_SHARED = 4096  # bytes; smaller arrays are quicker to copy than to look up

# The latest snapshot of each stretch of memory, for as long as some tape holds it.
_latest: dict[Any, weakref.ref[np.ndarray[Any, Any]]] = {}


@overload
def snapshot(value: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]: ...
@overload
def snapshot(value: Value) -> Computed: ...
def snapshot(value: Value) -> Computed:
    """Return an equal value that nobody can change."""
    if type(value) is not np.ndarray:
        return layout.detached(value)
    if value.nbytes < _SMALLEST_SHARED:
        return value.copy()
    if 0 in value.strides and not value.flags.c_contiguous:  # a broadcast has few real elements
        return np.broadcast_to(distinct(value).copy(), value.shape)

    # A matrix that a loop uses a thousand times is stored once.
    start = id(value) if value.base is None else value.__array_interface__["data"][0]
    place = (start, value.shape, value.strides, value.dtype.char)
    reference = _latest.get(place)
    earlier = None if reference is None else reference()
    if earlier is None or not have_same_bytes(earlier, value):
        earlier = _copy_keeping_order(value)
        _latest[place] = weakref.ref(earlier, partial(_latest.pop, place))
    return earlier


def _copy_keeping_order(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return fresh_copy(array.T).T if array.flags.f_contiguous else fresh_copy(array)
