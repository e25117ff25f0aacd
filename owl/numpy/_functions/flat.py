"""Writes by flat positions and by masks, at a cost in proportion to the elements written."""

import math
from typing import Any

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_key, as_value
from owl._handle.positions import coordinates_of, strides_of
from owl._handle.subscript import Subscript
from owl._primitives.indexing import check_index, is_small_part, scatter_add, totals_by_index
from owl._tracing.values import data_if_known
from owl.backends._protocol import Shape
from owl.numpy._covering.table import applied, converted, dtype, fresh, operand, require_writable


def positions(shape: Shape, key: Any) -> Any:
    """Return the flat position of each element that a key picks."""
    return wrap(Subscript(as_key(key), shape).positions())


def diagonal_places(shape: Shape, wrap: bool) -> np.ndarray[Any, Any]:
    """Return the flat positions that ``np.fill_diagonal`` writes to."""
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise ValueError(f"the array must be a matrix, or have equal sides, but has shape {shape}")
    end = math.prod(shape if wrap or len(shape) > 2 else (min(shape), shape[1]))
    return np.arange(0, end, sum(strides_of(shape)))


def read_flat(array: Any, places: Any) -> Any:
    """Return a copy of the elements at flat positions."""
    array, key = _by_coordinates(array, places)
    return fresh(array[key])


def assign_flat(target: Any, places: Any, values: Any) -> None:
    """Write to flat positions, and repeat the values as often as it takes."""
    require_writable(target, values)
    target, key = _by_coordinates(target, np.ravel(places))
    if np.size(values) == np.size(places):
        target[key] = np.ravel(values)
    elif np.size(values):
        target[key] = np.resize(values, np.size(places))


def assign_where(target: Any, mask: Any, values: Any) -> None:
    """Write the values, which broadcast to the target, wherever a mask is true."""
    require_writable(target, values)
    known = data_if_known(as_value(mask))
    if known is not None and known.shape == target.shape and _are_few(known, target):
        chosen = known.nonzero()
        spread = np.broadcast_to(values, target.shape) if np.ndim(values) else None
        target[chosen] = values if spread is None else spread[chosen]
    else:
        target[...] = np.where(mask, values, operand(target))


def apply_at(ufunc: np.ufunc, a: Any, indices: Any, *others: Any) -> None:
    """Do ``ufunc.at``."""
    others = tuple(map(operand, others))
    for other in others:
        require_writable(a, other)
    places = positions(a.shape, indices)
    others = tuple(np.ravel(np.broadcast_to(other, np.shape(places))) for other in others)
    places = np.ravel(places)
    if ufunc not in (np.add, np.subtract):
        _apply_in_rounds(ufunc, a, np.asarray(places), others)
        return
    terms = converted(others[0], np.result_type(dtype(others[0]), dtype(operand(a))))
    if is_small_part(places.size, a.shape):
        totals = applied(totals_by_index, terms, places, size=a.size)
        assign_flat(a, places, ufunc(read_flat(a, places), totals))
    else:
        totals = applied(scatter_add, terms, places, size=a.size)
        a[...] = ufunc(operand(a), np.reshape(totals, a.shape))


def _apply_in_rounds(ufunc: np.ufunc, a: Any, places: Any, others: tuple[Any, ...]) -> None:
    waiting = np.arange(places.size)
    others = tuple(map(fresh, others))  # they may be views of a
    while waiting.size:  # each round takes the first that is waiting for each place
        _, first = np.unique(places[waiting], return_index=True)
        now, waiting = waiting[first], np.delete(waiting, first)
        results = ufunc(read_flat(a, places[now]), *(other[now] for other in others))
        assign_flat(a, places[now], results)


def _are_few(mask: np.ndarray[Any, Any], target: Any) -> bool:
    return is_small_part(int(np.count_nonzero(mask)), target.shape)


def _by_coordinates(array: Any, places: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return the array, with an axis if it had none, and the key that picks flat positions."""
    shape = array.shape or (1,)
    checked = check_index(as_value(places), math.prod(shape))
    return array if array.shape else array[None], tuple(map(wrap, coordinates_of(checked, shape)))
