"""Functions that pick, place, repeat and order elements."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from owl._handle.handle import TracedArray, hold
from owl._handle.operands import as_value
from owl._handle.positions import Picked
from owl._handle.views import ReadOnly
from owl._primitives import elementwise as ew
from owl._primitives import sequences
from owl._primitives.reductions import normal_axis
from owl.numpy._covering.table import (
    Array,
    Arrays,
    applied,
    castable,
    converted,
    covers,
    dtype,
    example,
    firm,
    fresh,
    from_value,
    operand,
    require,
    require_writable,
)
from owl.numpy._functions.flat import assign_flat, assign_where, diagonal_places
from owl.numpy._functions.shapes import along, viewed


def numbered(a: Any, start: int = 0) -> np.ndarray[Any, Any]:
    """Number the elements of an array, so that NumPy can show where a function moves each."""
    return np.arange(start, start + np.size(a)).reshape(np.shape(a))


def indexed(a: Any, key: Any) -> Any:
    """Return a copy of ``a[key]``, where a may be plain while the key is traced."""
    return fresh((a if isinstance(a, TracedArray) else TracedArray(as_value(a)))[key])


def moved(function: Callable[..., Any], a: Array, *args: Any, **kwargs: Any) -> Any:
    """Apply a NumPy function that only moves elements about."""
    return applied(Picked(from_value(function)(numbered(a), *args, **kwargs)).get, a)


def _moved_view(function: Callable[..., Any], a: Array, *args: Any, **kwargs: Any) -> Any:
    return viewed(
        a, ReadOnly(function.__name__, Picked(function(numbered(a), *args, **kwargs)).get)
    )


def moved_among_zeros(function: Callable[..., Any], a: Array, *args: Any, **kwargs: Any) -> Any:
    """Apply a function that moves elements about, and fills the other places with zeros."""
    with_zero = np.concatenate([np.zeros(1, dtype(a)), np.ravel(a)])
    return indexed(with_zero, function(numbered(a, 1), *args, **kwargs))


covers("repeat")(partial(moved, np.repeat))
covers("delete")(partial(moved, np.delete))
covers("resize")(partial(moved_among_zeros, np.resize))
covers("diagflat")(partial(moved_among_zeros, np.diagflat))
covers("diagonal")(partial(_moved_view, np.diagonal))
covers("linalg.diagonal")(partial(_moved_view, np.linalg.diagonal))
covers("lib.stride_tricks.sliding_window_view")(partial(_moved_view, sliding_window_view))
covers("compress", casting="unsafe")(
    lambda condition, a, axis=None: moved(
        lambda x, mask: np.compress(mask, x, axis), operand(a), condition
    )
)
covers("extract")(lambda condition, arr: np.compress(np.ravel(condition), np.ravel(operand(arr))))


@covers("diag")
def _diag(v: Array, k: int = 0) -> Any:
    return (moved_among_zeros if np.ndim(v) == 1 else _moved_view)(np.diag, v, k)


def _triangle(function: Callable[..., Any], m: Array, k: int = 0) -> Any:
    return _where(function(np.ones(m.shape[-2:], bool), k), m, np.zeros((), m.dtype))


covers("tril")(partial(_triangle, np.tril))
covers("triu")(partial(_triangle, np.triu))


@covers("insert")
def _insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Any:
    places = np.insert(numbered(arr), obj, numbered(values, np.size(arr)), axis)
    return indexed(np.append(arr, converted(values, dtype(arr))), places)


def _with_axis(a: Any, axis: int | None) -> tuple[Any, int]:
    """Check an axis, for which None stands for all of them in a row."""
    if axis is None or not np.ndim(a):
        a, axis = np.ravel(a), 0 if axis is None else axis
    return a, normal_axis(axis, a.ndim)


def _bounded(indices: Any, size: int, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    indices = castable(indices, np.int64, "same_kind" if np.size(indices) else "unsafe")
    if mode == "raise" or not size:
        return indices
    return indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


@covers("take", casting="unsafe")
def _take(a: Array, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, axis = _with_axis(a, axis)
    return indexed(a, along(axis, _bounded(indices, a.shape[axis], mode)))


def _key_along(shape: Sequence[int], indices: Any, axis: int) -> tuple[Any, ...]:
    key: list[Any] = list(np.indices(shape, sparse=True))
    if np.ndim(indices) != len(shape):
        raise ValueError("the indices must have as many axes as the array")
    if dtype(indices).kind not in "iu":
        raise IndexError("the indices must be integers")
    key[normal_axis(axis, len(shape))] = indices
    return tuple(key)


@covers("take_along_axis")
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Any:
    """Compute ``np.take_along_axis``, where either operand may be plain."""
    arr, axis = (np.ravel(arr), 0) if axis is None else (arr, axis)
    return indexed(arr, _key_along(arr.shape, indices, axis))


@covers("where")
def _where(condition: Array, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("give both x and y, or neither")
    x, y = choices
    return hold(ew.where(ew.as_mask(as_value(condition)), as_value(x), as_value(y)))


@covers("select")
def _select(condlist: Arrays, choicelist: Arrays, default: Array = 0) -> Any:
    if not condlist:
        raise ValueError("there must be at least one condition")
    if any(dtype(condition).kind != "b" for condition in condlist):
        raise TypeError("the conditions must be boolean")
    default = converted(firm(default), np.result_type(*choicelist, default))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


@covers("choose", casting="unsafe")
def _choose(a: Array, choices: Arrays, *, mode: str = "raise") -> Any:
    a, to = _bounded(a, len(choices), mode), np.result_type(*choices)
    if mode == "raise":
        a = require(a, (a >= 0) & (a < len(choices)), "an index is not that of any choice")
    a, *options = np.broadcast_arrays(a, *(converted(firm(x), to) for x in choices))
    return take_along_axis(np.stack(options), np.expand_dims(a, 0), 0)[0]


def assign(target: Any, key: Any, values: Any) -> None:
    """Do ``target[key] = values``, with an error that helps if the target is plain."""
    require_writable(target, values)
    target[key] = values


def _values_for(target: Any, values: Any) -> Any:
    """Convert as NumPy's C functions do: an array only if nothing is lost, but a list always."""
    is_array = isinstance(values, TracedArray | np.ndarray)
    return castable(firm(operand(values)), dtype(target), "safe" if is_array else "unsafe")


def _mask_for(target: Any, mask: Any) -> Any:
    if np.size(mask) != target.size:
        raise ValueError("the mask must have the size of the array")
    return np.reshape(converted(firm(mask), bool), target.shape)


@covers("put")
def _put(a: Any, ind: Array, v: Array, mode: str = "raise") -> None:
    assign_flat(a, _bounded(ind, a.size, mode), converted(v, dtype(a)))


@covers("place")
def _place(arr: Any, mask: Array, vals: Any) -> None:
    places, vals = np.flatnonzero(_mask_for(arr, mask)), _values_for(arr, vals)
    if places.size and not np.size(vals):
        raise ValueError("there are no values to place")
    assign_flat(arr, places, vals)


@covers("putmask")
def _putmask(a: Any, mask: Array, values: Any) -> None:
    mask, values = _mask_for(a, mask), _values_for(a, values)
    if np.size(values):
        assign_where(
            a, mask, np.ravel(values)[0] if np.size(values) == 1 else np.resize(values, a.shape)
        )


@covers("put_along_axis")
def _put_along_axis(arr: Any, indices: Array, values: Array, axis: int | None) -> None:
    if axis is None:
        key = _key_along((arr.size,), indices, 0)
        assign_flat(arr, key[0], np.broadcast_to(values, np.shape(indices)))
    else:
        assign(arr, _key_along(arr.shape, indices, axis), values)


@covers("copyto")
def _copyto(dst: Any, src: Array, casting: Any = "same_kind", where: Array = True) -> None:
    if dtype(dst).kind != "O":
        np.copyto(np.empty((), dtype(dst)), example(src), casting)  # for its refusals
        src = converted(src, dtype(dst))
    if where is True:
        assign(dst, ..., src)
    else:
        assign_where(dst, where, src)


@covers("fill_diagonal")
def _fill_diagonal(a: Any, val: Array, wrap: bool = False) -> None:
    assign_flat(a, diagonal_places(a.shape, wrap), val)


@covers("argsort")
def _argsort(
    a: Array, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    np.sort(np.empty(0), kind=kind, order=order, stable=stable)  # for its refusals
    a, axis = _with_axis(a, axis)
    is_quick = not stable and (kind is None or kind[0] in "qQhH")
    primitive = sequences.unstable_argsort if is_quick else sequences.argsort
    return np.moveaxis(applied(primitive, np.moveaxis(a, axis, -1)), -1, axis)


@covers("sort")
def _sort(a: Array, axis: int | None = -1, **how: Any) -> Any:
    np.sort(np.empty(0), **how)
    return take_along_axis(a, _argsort(a, axis, stable=True), axis)


def _partitioned(
    by: Callable[..., Any], a: Array, kth: Any, axis: int | None = -1, **how: Any
) -> Any:
    """Sort, which partitions at every position."""
    flat, along = _with_axis(a, axis)
    np.partition(
        np.empty((min(flat.size, 1), flat.shape[along]), bool), kth, **how
    )  # for its refusals
    return by(a, axis)


covers("partition")(partial(_partitioned, _sort))
covers("argpartition")(partial(_partitioned, _argsort))


@covers("unique")
def _unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **options: Any,
) -> Any:
    _, first, *others = from_value(np.unique)(
        ar, True, return_inverse, return_counts, axis, **options
    )
    results = [_take(ar, first, axis), *[first] * return_index, *others]
    return results[0] if len(results) == 1 else tuple(results)
