"""Differences, integrals, interpolation, convolution, and the odd elementwise function."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl._handle.handle import UFUNCS
from owl._handle.memory_order import order_of_copy, ordered
from owl._primitives.reductions import normal_axes, normal_axis
from owl._util.late import cover_scipy
from owl.numpy._covering.table import (
    Array,
    Axes,
    applied,
    by_parts,
    castable,
    constant,
    converted,
    covers,
    dtype,
    firm,
    fresh,
    from_value,
    inexact,
    is_complex,
    is_known_finite,
    operand,
    require,
)
from owl.numpy._functions.queries import searchsorted
from owl.numpy._functions.selection import indexed
from owl.numpy._functions.shapes import along

_LATER, _EARLIER = slice(1, None), slice(None, -1)


@covers("clip")
def _clip(
    a: Array,
    a_min: Array = None,
    a_max: Array = None,
    *,
    min: Array = None,
    max: Array = None,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("give a_min and a_max, or min and max, but not both")
    options = {} if dtype is None else {"dtype": dtype, "casting": casting}
    result = a
    for bound, limit in [
        (a_min if min is None else min, np.maximum),
        (a_max if max is None else max, np.minimum),
    ]:
        if type(bound) is int and _dtype(a).kind in "iu":  # as in clip(pixels, 0, 256)
            lowest, highest = np.iinfo(_dtype(a)).min, np.iinfo(_dtype(a)).max
            bound = None if (bound < lowest if limit is np.maximum else bound > highest) else bound
        result = result if bound is None else limit(result, bound, **options)
    return np.positive(a, **options) if result is a else result


_dtype = dtype  # for the functions that have a parameter of that name


@covers("round", "around")
def _round(a: Array, decimals: int = 0) -> Any:
    decimals = operator.index(decimals)
    if dtype(a).kind in "iu" and decimals >= 0:
        return fresh(a)
    if not decimals:
        return np.rint(a)
    if dtype(a).kind == "b":
        raise TypeError("a mask has no decimals")
    scale = 10.0 ** abs(decimals) if abs(decimals) < 309 else math.inf
    there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    return converted(by_parts(lambda x: back(np.rint(there(x, scale)), scale), a), dtype(a))


covers("fix")(lambda x: np.trunc(operand(x)))


@covers("nan_to_num")
def _nan_to_num(
    x: Array, copy: bool = True, nan: Array = 0.0, posinf: Array = None, neginf: Array = None
) -> Any:
    def replaced(part: Any) -> Any:
        own, largest = dtype(part), float(np.finfo(dtype(part)).max)
        result = part
        for where, value, default in [
            (np.isnan(part), nan, 0.0),
            (part == np.inf, posinf, largest),
            (part == -np.inf, neginf, -largest),
        ]:
            result = np.where(where, default if value is None else converted(value, own), result)
        return result

    result = by_parts(replaced, x) if dtype(x).kind in "fc" else fresh(x)
    if copy or not np.ndim(x):
        return result
    x[...] = result
    return x


@covers("angle")
def _angle(z: Array, deg: bool = False) -> Any:
    radians = np.arctan2(np.imag(z), np.real(z))
    return np.degrees(radians) if deg else radians


@covers("real_if_close")
def _real_if_close(a: Array, tol: float = 100) -> Any:
    return a if is_complex(a) and is_complex(from_value(np.real_if_close)(a, tol)) else np.real(a)


@covers("i0")
def _i0(x: Array) -> Any:
    cover_scipy()  # only SciPy has its slope
    return applied(UFUNCS["i0"], inexact(x))


@covers("sinc")
def _sinc(x: Array) -> Any:
    # Near 0 the quotient's derivatives cancel badly, and at 0 they don't exist.
    angle = math.pi * x
    near = abs(angle) < 0.5
    small, large = np.where(near, angle, 0), np.where(near, 1, angle)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(10))]
    return np.where(near, horner(series, small**2), np.sin(large) / large)


def horner(coefficients: Any, x: Any) -> Any:
    """Evaluate a polynomial, whose highest power comes first."""
    total = np.zeros(np.shape(x), dtype(x))
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@covers("unwrap")
def _unwrap(p: Array, discont: Array = None, axis: int = -1, *, period: Array = 2 * math.pi) -> Any:
    steps, whole = _diff(constant(p), axis=axis), constant(period)
    is_integer = np.result_type(steps, whole).kind in "iu"
    half = whole // 2 if is_integer else whole / 2
    wrapped = np.remainder(steps + half, whole) - half
    is_tie = (wrapped == -half) & (steps > 0) & (2 * half == whole)
    correction = np.where(is_tie, half, wrapped) - steps
    correction = np.where(abs(steps) < (whole / 2 if discont is None else discont), 0, correction)
    turns = correction // whole if is_integer else np.rint(correction / whole)
    turns = np.cumulative_sum(turns, axis=axis, include_initial=True)
    return converted(
        p + period * turns[along(axis, slice(p.shape[axis]))], np.result_type(steps, whole)
    )


@covers("diff")
def _diff(a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None) -> Any:
    if n == 0:
        return a
    if n < 0 or not np.ndim(a):
        raise ValueError("it takes an array with axes, and an order that isn't negative")
    axis = normal_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        slab = [1 if i == axis else size for i, size in enumerate(a.shape)]
        parts = [x for x in (prepend, a, append) if x is not None]
        a = np.concatenate([x if np.ndim(x) else np.broadcast_to(x, slab) for x in parts], axis)
    difference = np.not_equal if dtype(a).kind == "b" else np.subtract
    for _ in range(n):
        a = difference(a[along(axis, _LATER)], a[along(axis, _EARLIER)])
    return a


@covers("ediff1d")
def _ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Any:
    flat = np.ravel(ary)
    parts = [x for x in (to_begin, flat[1:] - flat[:-1], to_end) if x is not None]
    return np.concatenate([castable(firm(x), flat.dtype, "same_kind") for x in parts], None)


@covers("gradient")
def _gradient(f: Array, *varargs: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    axes = normal_axes(axis, np.ndim(f))
    spacings = [operand(h) for h in varargs] or [1.0]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("give one spacing, or one for each axis")
    f = inexact(f) if dtype(f).kind in "iu" else f
    slopes = [
        np.moveaxis(_slopes(np.moveaxis(f, i, -1), spacing, edge_order), -1, i)
        for i, spacing in zip(axes, spacings, strict=True)
    ]
    if np.ndim(f) > 1:
        slopes = [ordered(fresh(slope), order_of_copy(f, "K")) for slope in slopes]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Differentiate the parabola through each three neighbours along the last axis."""
    if np.shape(spacing) not in ((), f.shape[-1:]):
        raise ValueError("a spacing must be a number, or a vector of coordinates for its axis")
    if edge_order not in (1, 2) or f.shape[-1] <= edge_order:
        raise ValueError("edge_order must be 1 or 2, and less than the length of the axis")
    backwards = f[..., :-4:-1]
    if np.ndim(spacing):
        h = _diff(inexact(spacing))
        first, last = _end_slope(f, h, edge_order), -_end_slope(backwards, h[:-3:-1], edge_order)
        inner = _uneven_slopes(f, h)
    else:
        first, last = (_end_slope(end, (1.0, 1.0), edge_order) for end in (f, backwards))
        first, last = first / spacing, -last / spacing
        inner = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
    return np.concatenate([first, inner, last], -1, dtype=dtype(inexact(f)), casting="unsafe")


def _uneven_slopes(f: Any, h: Any) -> Any:
    before, after, centre = h[:-1], h[1:], f[..., 1:-1]
    if not is_known_finite(f):  # if the coordinates are even after all, the centre plays no part
        centre = np.where(np.all(h == h[0]) & ~np.isfinite(centre), 0, centre)
    return (
        -after / (before * (before + after)) * f[..., :-2]
        + (after - before) / (before * after) * centre
        + before / (after * (before + after)) * f[..., 2:]
    )


def _end_slope(f: Any, steps: Any, order: int) -> Any:
    near = steps[0]
    if order == 1:
        return (f[..., 1:2] - f[..., :1]) / near
    far = steps[1]
    return (
        -(2 * near + far) / (near * (near + far)) * f[..., :1]
        + (near + far) / (near * far) * f[..., 1:2]
        - near / (far * (near + far)) * f[..., 2:3]
    )


def trapezoids(y: Any, x: Any, dx: Any, axis: int) -> Any:
    """Return the area of each panel of the trapezoid rule."""
    position = normal_axis(axis, np.ndim(y))
    if x is not None and np.ndim(x) == 1:
        dx = _diff(x)[(slice(None), *[None] * (y.ndim - 1 - position))]
    elif x is not None:
        dx = _diff(x, axis=axis)
    return dx * (y[along(axis, _LATER)] + y[along(axis, _EARLIER)]) / 2.0


@covers("trapezoid")
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Any:
    """Compute ``np.trapezoid``."""
    return np.sum(trapezoids(y, x, dx, axis), axis)


@covers("interp")
def _interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None
) -> Any:
    if np.ndim(xp) != 1 or np.shape(xp) != np.shape(fp) or not len(xp):
        raise ValueError("xp and fp must be vectors of one length, and not empty")
    if is_complex(x) or is_complex(xp):
        raise TypeError("a position is not defined for complex numbers; only fp may be complex")
    x, xp = converted(firm(x), np.float64), converted(xp, np.float64)
    fp = converted(fp, np.result_type(fp, np.float64))
    if period is not None:
        period, left, right = abs(require(period, period != 0, "period must not be 0")), None, None
        x, order = x % period, np.argsort(xp % period)
        xp, fp = indexed(xp % period, order), indexed(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    below, above = x < xp[0], x > xp[-1]
    inside = fp[0] if len(xp) == 1 else _between(np.where(below | above, xp[0], x), xp, fp)
    inside = np.where(above, fp[-1] if right is None else right, inside)
    return np.where(below, fp[0] if left is None else left, inside)


def _between(x: Any, xp: Any, fp: Any) -> Any:
    """Interpolate from the knot at or before each x, so that a knot gives exactly its own value."""
    knot = np.maximum(searchsorted(xp, x, "right") - 1, 0)
    other = np.where(knot == len(xp) - 1, knot - 1, knot + 1)
    x0, x1 = indexed(xp, knot), indexed(xp, other)
    width = np.where(x1 == x0, np.inf, x1 - x0)

    def line(heights: Any) -> Any:
        f0, f1 = indexed(heights, knot), indexed(heights, other)
        slope = (f1 - f0) / width
        y = slope * (x - x0) + f0
        if is_known_finite(y):
            return y
        from_other = slope * (x - x1) + f1
        from_other = np.where(np.isnan(from_other) & (f0 == f1) & (x == x), f0, from_other)
        return np.where(np.isnan(y), np.where(x == x0, f0, from_other), y)

    return by_parts(line, fp)


@covers("apply_along_axis")
def _apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Array, *args: Any, **kwargs: Any
) -> Any:
    lines = np.moveaxis(arr, normal_axis(axis, np.ndim(arr)), -1)
    others = lines.shape[:-1]
    parts = [operand(func1d(lines[i], *args, **kwargs)) for i in np.ndindex(others)]
    if not parts:
        raise ValueError("there is no line to apply the function to")
    results = np.stack(parts, dtype=dtype(parts[0]), casting="unsafe")
    results = np.reshape(results, others + results.shape[1:])
    added = range(len(others), np.ndim(results))
    return np.moveaxis(results, added, [i - len(others) + axis % arr.ndim for i in added])


def _in_complex_if(function: np.ufunc, outside: Callable[[Any], Any], x: Array) -> Any:
    return function(x + 0j if not is_complex(x) and np.any(outside(x)) else x)


for _name in ("sqrt", "log", "log2", "log10"):
    covers(f"lib.scimath.{_name}")(partial(_in_complex_if, getattr(np, _name), lambda x: x < 0))
for _name in ("arcsin", "arccos", "arctanh"):
    covers(f"lib.scimath.{_name}")(
        partial(_in_complex_if, getattr(np, _name), lambda x: abs(x) > 1)
    )
