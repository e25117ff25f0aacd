"""Gather and scatter along an inner axis, as ``x[:, indices]`` does, without moving that axis.

The primitives work on the first axis, so they get a transposed view. In memory, that is a stack of
tables, which all take the same indices. Their results are such views too.
"""

import math
from typing import Any

import numpy as np

from owl._core.array.rows import Gather, ScatterAdd
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array

_FEWEST_ELEMENTS = 4096
_LARGEST_TABLE = 1 << 18  # elements, as each thread sums a table in scratch space


def gather(emitter: Emitter, x: Array, indices: Array) -> Any:
    """Pick rows of x, or decline if it is no such view."""
    axis = _place_in_memory(x, indices)
    if not axis:
        return NotImplemented
    out = _empty_like(emitter, x, axis, len(indices))
    emitter.run(Gather(_stack(x, axis), emitter.contiguous(indices), _stack(out, axis)))
    return out


def scatter_add(emitter: Emitter, values: Array, indices: Array, size: int) -> Any:
    """Sum rows by their indices, or decline if they are no such view."""
    axis = _place_in_memory(values, indices)
    if not axis or not 0 < size * math.prod(values.shape[axis + 1 :]) <= _LARGEST_TABLE:
        return NotImplemented
    out = _empty_like(emitter, values, axis, size)
    emitter.run(ScatterAdd(_stack(out, axis), emitter.contiguous(indices), _stack(values, axis)))
    return out


def _place_in_memory(x: Array, indices: Array) -> int:
    """Find where the first axis must go to make x C-ordered, with rows after it. Or else give 0."""
    if x.ndim < 3 or x.flags.c_contiguous or x.size < _FEWEST_ELEMENTS or not x.flags.aligned:
        return 0
    if x.dtype not in (np.float32, np.float64) or indices.dtype != np.int64 or indices.ndim != 1:
        return 0
    places = range(1, x.ndim - 1)
    return next((axis for axis in places if np.moveaxis(x, 0, axis).flags.c_contiguous), 0)


def _empty_like(emitter: Emitter, x: Array, axis: int, rows: int) -> Array:
    shape = (*x.shape[1 : axis + 1], rows, *x.shape[axis + 1 :])
    return np.moveaxis(emitter.empty(shape, x.dtype), axis, 0)


def _stack(x: Array, axis: int) -> Array:
    shape = math.prod(x.shape[1 : axis + 1]), len(x), math.prod(x.shape[axis + 1 :])
    return np.moveaxis(x, 0, axis).reshape(shape)
