"""The functions of NumPy that traced values support. Each takes NumPy's own parameters."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from owl.primitives import elementwise as ew
from owl.primitives import layout, linalg, reductions
from owl.primitives.cell import Reshaped, Transposed, numpy_layout
from owl.primitives.handle import FUNCTIONS, Traced, hold, view_of
from owl.primitives.operands import as_dtype, as_shape, as_value
from owl.primitives.reductions import Axes, normal_axes, normal_axis
from owl.primitives.values import Value, dtype_of, shape_of

F = TypeVar("F", bound=Callable[..., Any])


def _covers(*names: str) -> Callable[[F], F]:
    def enter(function: F) -> F:
        FUNCTIONS.update({f"numpy.{name}": function for name in names})
        return function

    return enter


def _reduce(
    reduction: Callable[[Value, Axes, bool], Value],
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
) -> Any:
    if out is not None:
        raise TypeError("traced values don't support out=")
    x = as_value(a)
    return hold(reduction(x if dtype is None else layout.cast(x, as_dtype(dtype)), axis, keepdims))


def _extremum(
    reduction: Callable[[Value, Axes, bool], Value],
    a: Any,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
) -> Any:
    return _reduce(reduction, a, axis, None, out, keepdims)


_covers("sum")(partial(_reduce, reductions.sum.over))
_covers("mean")(partial(_reduce, reductions.mean))
_covers("max", "amax")(partial(_extremum, reductions.max.over))
_covers("min", "amin")(partial(_extremum, reductions.min.over))
_covers("shape")(lambda a: a.shape)
_covers("ndim")(lambda a: a.ndim)
_covers("size")(lambda a, axis=None: a.size if axis is None else a.shape[axis])
_covers("copy")(lambda a, order="K": hold(as_value(a)))
_covers("linalg.inv")(lambda a: hold(linalg.inv(as_value(a))))


@_covers("real")
def _real(val: Traced) -> Any:
    z = as_value(val)
    return hold(layout.real(z)) if dtype_of(z).kind == "c" else val


@_covers("imag")
def _imag(val: Traced) -> Any:
    return hold(layout.imag(as_value(val)))


@_covers("reshape")
def _reshape(a: Traced, shape: Any, order: str = "C") -> Any:
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F' for a traced array, not {order!r}")
    view = Reshaped(as_shape(shape, size=a.size))
    if order == "F":
        return _reshape(a.T, view.shape[::-1]).T
    try:
        numpy_layout(a).reshape(view.shape, copy=False)
    except ValueError:  # NumPy would copy
        return hold(view.get(as_value(a)))
    return view_of(a, view)


@_covers("ravel")
def _ravel(a: Traced, order: str = "C") -> Any:
    strided = numpy_layout(a)
    is_view = strided.flags.f_contiguous if order == "F" else strided.flags.c_contiguous
    flat = _reshape(a, -1, order)
    return flat if is_view else flat.copy()


@_covers("transpose")
def _transpose(a: Traced, axes: Axes = None) -> Any:
    order = normal_axes(axes, a.ndim)
    return view_of(a, Transposed(order[::-1] if axes is None else order))


@_covers("concatenate")
def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Any:
    xs = [as_value(x) for x in arrays]
    return hold(layout.concatenate(xs, normal_axis(axis, len(shape_of(xs[0])))))


@_covers("stack")
def _stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    xs = [as_value(x) for x in arrays]
    return hold(layout.stack(xs, normal_axis(axis, len(shape_of(xs[0])) + 1)))


@_covers("where")
def _where(condition: Any, x: Any, y: Any) -> Any:
    return hold(ew.where(ew.as_mask(as_value(condition)), as_value(x), as_value(y)))


@_covers("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    x = as_value(a)
    x = x if a_min is None else ew.maximum(x, as_value(a_min))
    return hold(x if a_max is None else ew.minimum(x, as_value(a_max)))


@_covers("dot")
def _dot(a: Any, b: Any) -> Any:
    a, b = as_value(a), as_value(b)
    left, right = shape_of(a), shape_of(b)
    if not left or not right:
        return hold(ew.mul(a, b))
    if len(right) <= 2:
        return hold(linalg.matmul(a, b))
    others = layout.without(right, len(right) - 2)
    columns = layout.reshape(layout.move_axis(b, -2, 0), (right[-2], math.prod(others)))
    return hold(layout.reshape(linalg.matmul(a, columns), left[:-1] + others))


def _filled_like(value: int, a: Traced, dtype: Any = None, *, shape: Any = None) -> Any:
    dtype = dtype_of(as_value(a)) if dtype is None else as_dtype(dtype)
    return hold(
        layout.copy(layout.full(a.shape if shape is None else as_shape(shape), value, dtype))
    )


_covers("zeros_like", "empty_like")(partial(_filled_like, 0))
_covers("ones_like")(partial(_filled_like, 1))
