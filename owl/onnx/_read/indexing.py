"""Translations of the operators that read and write at indices, or find them."""

import math
from functools import partial
from typing import Any

import numpy as np

from owl._handle.handle import hold, wrap
from owl._handle.operands import as_key, as_value
from owl._handle.subscript import Subscript
from owl._interchange import operations
from owl._interchange.operations import at, fixed
from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout, sequences, special
from owl._primitives.reductions import normal_axis
from owl._tracing.values import INT64, Tracer, Value, dtype_of, shape_of, to_numpy
from owl.onnx._read.values import Translation, bounded, number, one_of


def _along(indices: Value, axis: int) -> list[Any]:
    """Make the key that takes `indices` along an axis, and stays in place along the others."""
    key: list[Any] = list(np.indices(shape_of(indices), sparse=True))
    key[axis] = _integers(indices)
    return key


def _integers(indices: Value) -> Value:
    if dtype_of(indices).kind not in "iu":
        raise TypeError(f"indices must be integers, not {dtype_of(indices)}")
    return layout.cast(indices, INT64)


def _by_rows(indices: Value, batch_dims: int = 0) -> list[Any]:
    """Make a key of indices that lie along their last axis."""
    *leading, depth = shape_of(indices)
    batch = np.indices(leading, sparse=True)[:batch_dims]
    return [*batch, *(at(_integers(indices), ..., i) for i in range(depth))]


def _sums(x: Value, places: Value, updates: Value) -> Value:
    return ew.add(x, indexing.scatter_add(updates, places, size=shape_of(x)[0]))


def _means(x: Value, places: Value, updates: Value) -> Value:
    ones, more = (layout.full(shape_of(y), 1, dtype_of(x)) for y in (x, updates))
    divide = ew.div if dtype_of(x).kind == "f" else ew.floor_divide
    return divide(_sums(x, places, updates), _sums(ones, places, more))


def _products(x: Value, places: Value, updates: Value) -> Value:
    y = hold(x) if isinstance(x, Tracer) or isinstance(updates, Tracer) else np.array(x)
    np.multiply.at(y, fixed(places), wrap(updates))
    return as_value(y)


def _extrema(choose: Translation, x: Value, places: Value, updates: Value) -> Value:
    """Write the updates in order of merit, as the last for a place wins. A NaN sorts last."""
    reverse = ew.neg if dtype_of(x).kind == "f" else special.invert
    order = sequences.argsort(updates if choose is ew.maximum else reverse(updates))
    best: Value = choose(x, indexing.scatter(x, at(places, order), at(updates, order), 1))
    return best


_REDUCTIONS: dict[str, Any] = {
    "none": None,
    "add": _sums,
    "mean": _means,
    "mul": _products,
    "max": partial(_extrema, ew.maximum),
    "min": partial(_extrema, ew.minimum),
}


def _scattered(x: Value, key: list[Any], updates: Value, reduction: str = "none") -> Value:
    shape = shape_of(x)
    if (reduce := one_of("reduction", reduction, _REDUCTIONS)) is None:
        return Subscript(as_key(tuple(key)), shape).put(x, updates)
    places = at(np.arange(math.prod(shape)).reshape(shape), *key)
    updates = layout.broadcast_to(updates, shape_of(places))
    return layout.reshape(
        reduce(layout.ravel(x), layout.ravel(places), layout.ravel(updates)), shape
    )


def _scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none"
) -> Value:
    return _scattered(x, _along(indices, axis), updates, reduction)


def _tensor_scatter(
    cache: Value, update: Value, starts: Any = None, *, axis: int, mode: str
) -> Value:
    axis = normal_axis(axis, len(shape_of(cache)))
    key: list[Any] = list(np.indices(shape_of(update)[: axis + 1], sparse=True))
    if starts is not None:
        key[axis] = ew.add(key[axis], layout.reshape(starts, key[0].shape))
    if one_of("mode", mode, {"linear": False, "circular": True}):
        key[axis] = ew.remainder(key[axis], shape_of(cache)[axis])
    return _scattered(cache, key, update)


def _one_hot(indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    size, indices = number(layout.cast(depth, INT64)), layout.cast(indices, INT64)
    bounded((*shape_of(indices), size))
    indices = ew.where(ew.less(indices, 0), ew.add(indices, size), indices)
    axis = normal_axis(axis, len(shape_of(indices)) + 1)
    return operations.one_hot(indices, size, at(values, 1), at(values, 0), axis)


def _top_k(x: Value, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Value]:
    """Of equal elements, the first comes first."""
    axis, k = normal_axis(axis, len(shape_of(x))), number(k)
    if k not in range((n := shape_of(x)[axis]) + 1):
        raise ValueError(f"k is {k}, but the axis has {n} elements")
    backwards = [len(shape_of(x)) - 1] * bool(largest)
    order = sequences.argsort(layout.flip(layout.move_axis(x, axis, -1), backwards))
    order = at(layout.flip(order, backwards), ..., slice(k))
    order = layout.move_axis(ew.sub(n - 1, order) if largest else order, -1, axis)
    return [at(x, *_along(order, axis)), order]


def _reverse_sequence(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError("batch_axis and time_axis must be 0 and 1")
    key: list[Any] = list(np.indices(shape_of(x)[:2], sparse=True))
    times, lengths = key[time_axis], layout.reshape(lengths, key[batch_axis].shape)
    key[time_axis] = ew.where(ew.less(times, lengths), ew.sub(ew.sub(lengths, 1), times), times)
    return at(x, *key)


def _compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return operations.take(
        layout.ravel(x) if axis is None else x, np.flatnonzero(fixed(condition)), axis or 0
    )


def _non_zero(x: Value) -> Value:
    return np.argwhere(fixed(ew.as_mask(x))).T


def _unique(x: Value, *, sorted: int, axis: int | None = None) -> list[Value]:
    x, axis = layout.ravel(x) if axis is None else x, axis or 0
    data = to_numpy(layout.stop_gradient(x))
    _, firsts, inverse, counts = np.unique(data, True, True, True, axis)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    firsts = firsts[order]
    return [
        operations.take(x, firsts, axis),
        firsts,
        np.argsort(order)[inverse.ravel()],
        counts[order],
    ]


INDEXING: dict[str, Translation] = {
    **dict.fromkeys(("Scatter", "ScatterElements"), _scatter_elements),
    "Compress": _compress,
    "Gather": lambda x, indices, *, axis: operations.take(x, _integers(indices), axis),
    "GatherElements": lambda x, indices, *, axis: at(x, *_along(indices, axis)),
    "GatherND": lambda x, indices, *, batch_dims=0: at(x, *_by_rows(indices, batch_dims)),
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "ScatterND": lambda x, indices, updates, *, reduction="none": _scattered(
        x, _by_rows(indices), updates, reduction
    ),
    "TensorScatter": _tensor_scatter,
    "TopK": _top_k,
    "Unique": _unique,
}
