"""Functions that pick, place, repeat and order elements."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from owl.numpy._shapes import along, viewed
from owl.numpy._table import (
    Array,
    Arrays,
    applied,
    converted,
    covers,
    dtype,
    fresh,
    from_value,
    is_traced,
    operand,
    require_writable,
)
from owl.primitives import elementwise as ew
from owl.primitives import layout, sequences
from owl.primitives.handle import TracedArray, hold
from owl.primitives.indexing import gather, scatter
from owl.primitives.operands import as_value
from owl.primitives.reductions import normal_axis
from owl.primitives.values import Value, shape_of
from owl.primitives.views import ReadOnly


def numbered(a: Any, start: int = 0) -> np.ndarray[Any, Any]:
    """Number the elements of an array, so that NumPy can show where a function moves each."""
    return np.arange(start, start + np.size(a)).reshape(np.shape(a))


def indexed(a: Any, key: Any) -> Any:
    """Return a copy of ``a[key]``, where a may be plain while the key is traced."""
    return fresh(TracedArray(as_value(a))[key])


class Picked:
    """A view of the elements at some flat positions."""

    def __init__(self, positions: np.ndarray[Any, Any]) -> None:
        self._positions = positions

    def get(self, x: Value) -> Value:
        return gather(layout.reshape(x, (math.prod(shape_of(x)),)), self._positions)

    def put(self, x: Value, values: Value) -> Value:
        flat = layout.reshape(x, (math.prod(shape_of(x)),))
        return layout.reshape(scatter(flat, self._positions, values), shape_of(x))


def _moved(function: Callable[..., Any], a: Array, *args: Any, **kwargs: Any) -> Any:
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


covers("repeat")(partial(_moved, np.repeat))
covers("delete")(partial(_moved, np.delete))
covers("resize")(partial(moved_among_zeros, np.resize))
covers("diagflat")(partial(moved_among_zeros, np.diagflat))
covers("diagonal")(partial(_moved_view, np.diagonal))
covers("linalg.diagonal")(partial(_moved_view, np.linalg.diagonal))
covers("lib.stride_tricks.sliding_window_view")(partial(_moved_view, sliding_window_view))
covers("compress")(
    lambda condition, a, axis=None: _moved(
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


@covers("pad")
def _pad(array: Array, pad_width: Any, mode: str = "constant", **options: Any) -> Any:
    if mode in ("edge", "wrap", "reflect", "symmetric") and options.get("reflect_type") != "odd":
        return _moved(np.pad, array, pad_width, mode, **options)
    if mode not in _BORDERS:
        raise ValueError(f"mode {mode!r} can't be traced")
    keyword, default, border = _BORDERS[mode]
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    setting = options.pop(keyword, default)
    setting = setting if isinstance(setting, str) else operand(setting)
    settings = np.broadcast_to(setting, (array.ndim, 2))
    if options:
        raise TypeError(f"mode {mode!r} takes no {', '.join(options)}")
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, settings, strict=True)):
        rows = np.moveaxis(array, axis, 0)
        head, tail = (
            np.broadcast_to(border(side, width, given), (width, *rows.shape[1:]))
            for side, width, given in [(rows, before, first), (rows[::-1], after, last)]
        )
        parts = [np.moveaxis(part, 0, axis) for part in (head, rows, tail[::-1])]
        array = np.concatenate([converted(part, array.dtype) for part in parts], axis)
    return array


def _ramp(rows: Any, width: int, end: Any) -> Any:
    return np.linspace(end, rows[0], width, endpoint=False)


def _odd_reflection(skipped: int, rows: Any, width: int, kind: str) -> Any:
    if width + skipped > len(rows):
        raise ValueError("an odd reflection can't be traced further than the array is long")
    return 2 * rows[0] - rows[skipped : skipped + width][::-1]


# mode: (its keyword, the default, what goes in front of some rows)
_BORDERS: dict[str, tuple[str, Any, Callable[[Any, int, Any], Any]]] = {
    "constant": ("constant_values", 0, lambda rows, width, value: value),
    "empty": ("constant_values", 0, lambda rows, width, value: value),
    "linear_ramp": ("end_values", 0, _ramp),
    "reflect": ("reflect_type", "odd", partial(_odd_reflection, 1)),
    "symmetric": ("reflect_type", "odd", partial(_odd_reflection, 0)),
    "maximum": ("stat_length", None, lambda rows, width, n: np.max(rows[:n], 0)),
    "minimum": ("stat_length", None, lambda rows, width, n: np.min(rows[:n], 0)),
    "mean": ("stat_length", None, lambda rows, width, n: np.mean(rows[:n], 0)),
    "median": ("stat_length", None, lambda rows, width, n: np.median(rows[:n], 0)),
}


def _bounded(indices: Any, size: int, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    indices = converted(indices, np.int64) if dtype(indices).kind == "b" else indices
    if mode == "raise":
        return indices
    return indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


@covers("take")
def _take(a: Array, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (a, normal_axis(axis, a.ndim))
    return indexed(a, along(axis, _bounded(indices, a.shape[axis], mode)))


def _key_along(shape: Sequence[int], indices: Any, axis: int) -> tuple[Any, ...]:
    key: list[Any] = list(np.indices(shape, sparse=True))
    if np.ndim(indices) != len(shape):
        raise ValueError("the indices must have as many axes as the array")
    key[axis] = indices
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
    x, y = choices
    return hold(ew.where(ew.as_mask(as_value(condition)), as_value(x), as_value(y)))


@covers("select")
def _select(condlist: Arrays, choicelist: Arrays, default: Array = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


@covers("choose")
def _choose(a: Array, choices: Arrays, *, mode: str = "raise") -> Any:
    a, *options = np.broadcast_arrays(_bounded(a, len(choices), mode), *choices)
    return take_along_axis(np.stack(options), np.expand_dims(a, 0), 0)[0]


@covers("piecewise")
def _piecewise(x: Array, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Any:
    is_single = not isinstance(condlist, list | tuple) and np.ndim(condlist) <= np.ndim(x)
    conditions = [operand(c) for c in ([condlist] if is_single else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), 0))
    result: Any = np.zeros(np.shape(x), dtype(x))
    for condition, piece in zip(conditions, funclist, strict=True):
        if callable(piece) and np.ndim(x) and not is_traced(condition):  # it sees its part only
            result = TracedArray(as_value(result))
            result[condition] = converted(piece(x[condition], *args, **kw), dtype(x))
        else:
            result = _where(condition, piece(x, *args, **kw) if callable(piece) else piece, result)
    return converted(result, dtype(x))


def assign(target: Any, key: Any, values: Any) -> None:
    """Do ``target[key] = values``, with an error that helps if the target is plain."""
    require_writable(target, values)
    target[key] = values


def assign_flat(target: Any, places: Any, values: Any) -> None:
    """Write to flat positions, and repeat the values as often as it takes."""
    require_writable(target, values)
    flat = TracedArray(as_value(fresh(np.ravel(operand(target)))))
    flat[np.ravel(places)] = np.resize(values, np.size(places))
    target[...] = np.reshape(flat, target.shape)


@covers("put")
def _put(a: Any, ind: Array, v: Array, mode: str = "raise") -> None:
    assign_flat(a, _bounded(ind, a.size, mode), v)


@covers("place")
def _place(arr: Any, mask: Array, vals: Array) -> None:
    assign_flat(arr, np.flatnonzero(mask), vals)


@covers("putmask")
def _putmask(a: Any, mask: Array, values: Array) -> None:
    assign(a, ..., _where(np.reshape(mask, a.shape), np.resize(values, a.shape), a))


@covers("put_along_axis")
def _put_along_axis(arr: Any, indices: Array, values: Array, axis: int) -> None:
    assign(arr, _key_along(arr.shape, indices, axis), values)


@covers("copyto")
def _copyto(dst: Any, src: Array, casting: str = "same_kind", where: Array = True) -> None:
    assign(dst, ..., src if where is True else _where(where, src, dst))


@covers("fill_diagonal")
def _fill_diagonal(a: Any, val: Array, wrap: bool = False) -> None:
    diagonal = np.zeros(a.shape, bool)
    np.fill_diagonal(diagonal, True, wrap)
    if np.ndim(val):
        assign_flat(a, np.flatnonzero(diagonal), val)
    else:
        assign(a, ..., _where(diagonal, val, a))


@covers("argsort")
def _argsort(
    a: Array, axis: int | None = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (a, axis)
    return np.moveaxis(applied(sequences.argsort, np.moveaxis(a, axis, -1)), -1, axis)


@covers("sort")
def _sort(
    a: Array, axis: int | None = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Any:
    return take_along_axis(a, _argsort(a, axis), axis)


# A sorted array is partitioned at every position.
covers("partition")(lambda a, kth, axis=-1, kind=None: _sort(operand(a), axis))
covers("argpartition")(lambda a, kth, axis=-1, kind=None: _argsort(operand(a), axis))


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
