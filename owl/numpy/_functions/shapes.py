"""Functions that reshape, join and split. They return views where NumPy's do."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._handle.handle import Traced, TracedArray, hold, view_of
from owl._handle.memory_order import numpy_layout
from owl._handle.operands import as_shape, as_value
from owl._handle.views import Component, ReadOnly, Reshaped, Transposed, View
from owl._primitives import layout
from owl._primitives.reductions import as_ints, normal_axes, normal_axis
from owl._tracing.values import Value, shape_of
from owl.numpy._covering.table import (
    Array,
    Arrays,
    Axes,
    applied,
    as_order,
    castable,
    converted,
    covers,
    dtype,
    firm,
    fresh,
    is_weak,
    operand,
    stored,
)


def viewed(a: Any, view: View) -> Any:
    """Take a view of a handle. Of anything else, which a drop-in may get, take a copy."""
    return view_of(a if isinstance(a, Traced) else TracedArray(as_value(fresh(a))), view)


def in_order(a: Any, *, is_fortran: bool) -> Any:
    """Hold a new array so that reshaping it gives a view just where NumPy's order would."""
    value = as_value(a)
    if not is_fortran:
        return hold(value)
    backwards = tuple(reversed(range(len(shape_of(value)))))
    return viewed(hold(Transposed(backwards).get(value)), Transposed(backwards))


def _is_fortran(a: Any, order: Any) -> bool:
    order = order if order == "C" else as_order(order, "C")
    if order == "K":
        raise ValueError("order must be 'C', 'F' or 'A', not 'K'")
    return numpy_layout(a).flags.fnc if order == "A" else order == "F"


@covers("reshape")
def _reshape(
    a: Array, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: bool | None = None
) -> Any:
    shape = newshape if shape is None else shape  # its name until NumPy 2.4
    view = Reshaped(as_shape(shape, size=math.prod(shape_of(a))))
    if _is_fortran(a, order):
        return _transpose(_reshape(_transpose(a), view.shape[::-1], copy=copy))
    if isinstance(a, Traced) and (a._link or a._order):
        try:
            numpy_layout(a).reshape(view.shape, copy=False)
        except ValueError:  # NumPy would copy
            if copy is False:
                raise
            copy = True
    return viewed(fresh(a) if copy else a, view)


@covers("ravel")
def _ravel(a: Array, order: str = "C") -> Any:
    if order in ("K", "k"):
        strides = numpy_layout(a).strides
        a = _transpose(a, sorted(range(len(strides)), key=lambda i: -abs(strides[i])))
    elif _is_fortran(a, order):
        a = _transpose(a)
    return _reshape(a if numpy_layout(a).flags.c_contiguous else fresh(a), -1)


@covers("transpose")
def _transpose(a: Array, axes: Axes = None) -> Any:
    order = normal_axes(axes, np.ndim(a))
    return viewed(a, Transposed(order[::-1] if axes is None else order))


@covers("swapaxes")
def _swapaxes(a: Array, axis1: int, axis2: int) -> Any:
    axes = list(range(np.ndim(a)))
    first, second = normal_axis(axis1, len(axes)), normal_axis(axis2, len(axes))
    axes[first], axes[second] = second, first
    return _transpose(a, axes)


@covers("matrix_transpose", "linalg.matrix_transpose")
def _matrix_transpose(x: Array) -> Any:
    return _swapaxes(x, -1, -2)


def _order_of_axes(function: Any, a: Array, *args: Any, **kwargs: Any) -> Any:
    """Transpose as a NumPy function does, which shows in the shape that it gives a placeholder."""
    return _transpose(a, function(np.empty(range(np.ndim(a)), bool), *args, **kwargs).shape)


def _shape_only(function: Any, a: Array, *args: Any, **kwargs: Any) -> Any:
    """Add or drop axes of size 1, as a NumPy function does."""
    placeholder = np.broadcast_to(False, np.shape(a))
    return viewed(a, Reshaped(function(placeholder, *args, **kwargs).shape))


def _each_at_least(function: Any, *arys: Any) -> Any:
    results = tuple(_shape_only(function, operand(a)) for a in arys)
    return results[0] if len(results) == 1 else results


for _name in ("moveaxis", "rollaxis"):
    covers(_name)(partial(_order_of_axes, getattr(np, _name)))
for _name in ("squeeze", "expand_dims"):
    covers(_name)(partial(_shape_only, getattr(np, _name)))
for _name in ("atleast_1d", "atleast_2d", "atleast_3d"):
    covers(_name)(partial(_each_at_least, getattr(np, _name)))


@covers("real")
def _real(val: Array) -> Any:
    return viewed(val, Component(imaginary=False)) if dtype(val).kind == "c" else val


@covers("imag")
def _imag(val: Array) -> Any:
    if dtype(val).kind == "c":
        return viewed(val, Component(imaginary=True))
    return viewed(val, ReadOnly("imag", layout.zeros_like))


@covers("broadcast_to")
def _broadcast_to(array: Array, shape: Any, subok: bool = False) -> Any:
    spread = partial(layout.broadcast_to, shape=as_shape(shape))
    return viewed(array, ReadOnly("broadcast_to", spread))


@covers("broadcast_arrays")
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [operand(x) for x in args]
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(x if np.shape(x) == shape else np.broadcast_to(x, shape) for x in arrays)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """Make the key that indexes one axis, which may be counted from the end."""
    whole = (layout.WHOLE,)
    return (*whole * axis, part) if axis >= 0 else (..., part, *whole * (-1 - axis))


@covers("flip")
def _flip(m: Array, axis: Axes = None) -> Any:
    axes = normal_axes(axis, np.ndim(m))
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))] if axes else m


covers("flipud")(partial(_flip, axis=0))
covers("fliplr")(partial(_flip, axis=1))


@covers("rot90")
def _rot90(m: Array, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    first, second = normal_axes(tuple(axes), np.ndim(m))
    for _ in range(k % 4):
        m = _swapaxes(_flip(m, second), first, second)
    return m


def _of_one_dtype(arrays: Sequence[Any], to: Any, casting: str) -> list[Value]:
    if not arrays:
        raise ValueError("there must be at least one array")
    if to is not None or casting != "same_kind":
        to = np.result_type(*arrays) if to is None else to
        arrays = [castable(x, to, casting) for x in arrays]
    return [as_value(x) for x in arrays]


@covers("concatenate")
def _concatenate(
    arrays: Arrays,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    if out is not None:
        if dtype is not None:
            raise TypeError("give out or dtype, not both")
        return stored(out, _concatenate(arrays, axis, dtype=out.dtype, casting=casting))
    if axis is None:  # here alone, Python's numbers widen nothing
        to = np.result_type(*arrays)
        arrays, axis = [np.ravel(converted(x, to) if is_weak(x) else x) for x in arrays], 0
    xs = _of_one_dtype(arrays, dtype, casting)
    return hold(layout.concatenate(xs, normal_axis(axis, len(shape_of(xs[0])))))


@covers("stack")
def _stack(arrays: Arrays, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    xs = _of_one_dtype([firm(x) for x in arrays], dtype, casting)
    return hold(layout.stack(xs, normal_axis(axis, len(shape_of(xs[0])) + 1)))


@covers("hstack")
def _hstack(tup: Arrays, **options: Any) -> Any:
    arrays = [np.atleast_1d(x) for x in tup]
    return _concatenate(arrays, int(bool(arrays) and arrays[0].ndim > 1), **options)


@covers("vstack")
def _vstack(tup: Arrays, **options: Any) -> Any:
    return _concatenate([np.atleast_2d(x) for x in tup], 0, **options)


@covers("dstack")
def _dstack(tup: Arrays) -> Any:
    return _concatenate([np.atleast_3d(x) for x in tup], 2)


@covers("column_stack")
def _column_stack(tup: Arrays) -> Any:
    return _concatenate([np.reshape(x, (-1, 1)) if np.ndim(x) < 2 else x for x in tup], 1)


@covers("append")
def _append(arr: Array, values: Array, axis: int | None = None) -> Any:
    return _concatenate([firm(arr), firm(values)], axis)


@covers("block")
def _block(arrays: Any) -> Any:
    def depth(x: Any) -> int:
        return 1 + depth(x[0]) if type(x) is list else 0

    def rank(x: Any) -> int:
        return max(map(rank, x)) if type(x) is list else np.ndim(operand(x))

    def joined(x: Any, levels: int) -> Any:
        if levels != depth(x):
            raise ValueError("the lists must be nested to the same depth everywhere")
        if levels:
            return _concatenate([joined(item, levels - 1) for item in x], -levels)
        return np.reshape(operand(x), (1,) * (ndim - rank(x)) + np.shape(x))

    ndim = max(depth(arrays), rank(arrays))
    return fresh(joined(arrays, depth(arrays)))


def _split(function: Any, ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    runs = function(np.arange(np.shape(ary)[axis]), indices_or_sections)
    return [ary[along(axis, slice(run[0], run[-1] + 1) if run.size else slice(0))] for run in runs]


covers("split")(partial(_split, np.split))
covers("array_split")(partial(_split, np.array_split))


def _split_along(axis: int, fewest_axes: int, ary: Array, indices_or_sections: Any) -> list[Any]:
    if np.ndim(ary) < fewest_axes:
        raise ValueError(f"the array must have at least {fewest_axes} axes")
    return _split(np.split, ary, indices_or_sections, min(axis, ary.ndim - 1))


covers("vsplit")(partial(_split_along, 0, 2))
covers("hsplit")(partial(_split_along, 1, 1))
covers("dsplit")(partial(_split_along, 2, 3))


@covers("unstack")
def _unstack(x: Array, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(x, axis, 0))


@covers("tile")
def _tile(A: Array, reps: Any) -> Any:
    pairs = list(itertools.zip_longest(as_ints(reps)[::-1], np.shape(A)[::-1], fillvalue=1))[::-1]
    spaced = np.reshape(A, [size for _, n in pairs for size in (1, n)])
    tiled = applied(layout.broadcast_to, spaced, shape=tuple(itertools.chain(*pairs)))
    return fresh(np.reshape(tiled, [math.prod(pair) for pair in pairs]))


@covers("roll")
def _roll(a: Array, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.reshape(_roll(np.ravel(a), shift, 0), np.shape(a))
    pairs = np.broadcast(shift, [normal_axis(i, np.ndim(a)) for i in as_ints(axis)])
    if pairs.ndim > 1:
        raise ValueError("shift and axis must be numbers or vectors")
    a = a if pairs.size else fresh(a)
    for steps, i in pairs:
        cut = -int(steps) % max(a.shape[i], 1)
        a = _concatenate([a[along(i, slice(cut, None))], a[along(i, slice(cut))]], i)
    return a


@covers("meshgrid")
def _meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy"
) -> Sequence[Any]:
    vectors = [operand(x) for x in xi]
    placeholders = [np.empty(np.size(x), bool) for x in vectors]
    shapes = [x.shape for x in np.meshgrid(*placeholders, sparse=True, indexing=indexing)]
    grids: Sequence[Any] = [np.reshape(x, s) for x, s in zip(vectors, shapes, strict=True)]
    if not sparse:
        grids = _broadcast_arrays(*grids)
    return tuple(map(fresh, grids) if copy else grids)
