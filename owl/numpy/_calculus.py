"""Differences, integrals, interpolation, convolution, and the odd elementwise function."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl import maths
from owl.numpy._queries import searchsorted
from owl.numpy._selection import indexed
from owl.numpy._shapes import along
from owl.numpy._table import (
    Array,
    Axes,
    applied,
    constant,
    converted,
    covers,
    dtype,
    fresh,
    from_value,
    inexact,
    is_complex,
    operand,
)
from owl.primitives import special
from owl.primitives.memory_order import order_of_copy, ordered
from owl.primitives.reductions import normal_axes

_LATER, _EARLIER = slice(1, None), slice(None, -1)


@covers("clip")
def _clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Any:
    for bound, limit in [
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ]:
        a = a if bound is None else limit(a, bound)
    return fresh(a)


@covers("round", "around")
def _round(a: Array, decimals: int = 0) -> Any:
    if is_complex(a):
        return _round(a.real, decimals) + 1j * _round(a.imag, decimals)
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale
    return converted(rounded, dtype(a))


covers("fix")(lambda x: np.trunc(operand(x)))


@covers("nan_to_num")
def _nan_to_num(
    x: Array, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if is_complex(x):
        real, imag = (_nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        result = real + 1j * imag
    else:
        largest = float(np.finfo(dtype(inexact(x))).max)
        result = np.where(np.isnan(x), nan, x)
        result = np.where(x == np.inf, largest if posinf is None else posinf, result)
        result = np.where(x == -np.inf, -largest if neginf is None else neginf, result)
    if copy or not np.ndim(x):
        return converted(result, dtype(x))
    x[...] = result
    return x


@covers("angle")
def _angle(z: Array, deg: bool = False) -> Any:
    radians = np.arctan2(np.imag(z), np.real(z))
    return np.degrees(radians) if deg else radians


@covers("real_if_close")
def _real_if_close(a: Array, tol: float = 100) -> Any:
    return a if is_complex(a) and is_complex(from_value(np.real_if_close)(a, tol)) else np.real(a)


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


covers("i0")(lambda x: applied(special.iv, 0, x))


@covers("unwrap")
def _unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Array = 2 * math.pi) -> Any:
    steps = np.diff(constant(p), axis=axis)
    turns = np.sign(steps) * np.ceil(abs(steps) / constant(period) - 0.5)
    turns = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, turns)
    return p - period * np.cumulative_sum(turns, axis=axis, include_initial=True)


@covers("diff")
def _diff(a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None) -> Any:
    if n < 0:
        raise ValueError(f"the order must not be negative, but is {n}")
    if n and (prepend is not None or append is not None):
        slab = [1 if i == axis % a.ndim else size for i, size in enumerate(a.shape)]
        parts = [x for x in (prepend, a, append) if x is not None]
        a = np.concatenate([x if np.ndim(x) else np.broadcast_to(x, slab) for x in parts], axis)
    difference = np.not_equal if dtype(a).kind == "b" else np.subtract
    for _ in range(n):
        a = difference(a[along(axis, _LATER)], a[along(axis, _EARLIER)])
    return a


@covers("ediff1d")
def _ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Any:
    parts = [x for x in (to_begin, _diff(np.ravel(ary)), to_end) if x is not None]
    return np.concatenate([converted(x, dtype(ary)) for x in parts], None)


@covers("gradient")
def _gradient(f: Array, *varargs: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    axes, spacings = normal_axes(axis, f.ndim), [operand(h) for h in varargs] or [1.0]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("give one spacing, or one for each axis")
    slopes = [
        np.moveaxis(_slopes(np.moveaxis(inexact(f), i, -1), spacing, edge_order), -1, i)
        for i, spacing in zip(axes, spacings, strict=True)
    ]
    if f.ndim > 1:
        slopes = [ordered(fresh(slope), order_of_copy(f, "K")) for slope in slopes]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Differentiate the parabola through each three neighbours along the last axis."""
    if edge_order not in (1, 2) or f.shape[-1] <= edge_order:
        raise ValueError("edge_order must be 1 or 2, and less than the length of the axis")
    steps = _diff(spacing) if np.ndim(spacing) else np.broadcast_to(spacing, f.shape[-1] - 1)
    steps = converted(steps, np.finfo(f.dtype).dtype)
    chords = _diff(f) / steps
    bends = _diff(chords) / (steps[1:] + steps[:-1])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return np.concatenate([first, chords[..., :-1] + bends * steps[:-1], last], -1)


def trapezoids(y: Any, x: Any, dx: Any, axis: int) -> Any:
    """Return the area of each panel of the trapezoid rule."""
    if x is not None and x.ndim == 1:
        dx = np.reshape(_diff(x), [-1 if i == axis % y.ndim else 1 for i in range(y.ndim)])
    elif x is not None:
        dx = _diff(x, axis=axis)
    return dx * (y[along(axis, _LATER)] + y[along(axis, _EARLIER)]) / 2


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
    fp = converted(fp, np.result_type(fp, np.float64))
    if period is not None:
        period = abs(period)
        x, order = x % period, np.argsort(xp % period)
        xp, fp = indexed(xp % period, order), indexed(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    after = np.minimum(np.maximum(searchsorted(xp, x, "right"), 1), len(xp) - 1)
    x0, x1, f0, f1 = (indexed(table, i) for table in (xp, fp) for i in (after - 1, after))
    below, above = x < xp[0], x > xp[-1]
    share = (np.where(below | above, x0, x) - x0) / np.where(x1 == x0, 1, x1 - x0)
    inside = np.where(x1 == x0, f1, f0 + share * (f1 - f0))
    inside = np.where(above, fp[-1] if right is None else right, inside)
    return np.where(below, fp[0] if left is None else left, inside)


def _sliding_products(a: Any, v: Any, padding: tuple[int, int]) -> Any:
    if is_complex(a):
        return _sliding_products(a.real, v, padding) + 1j * _sliding_products(a.imag, v, padding)
    if is_complex(v):
        return _sliding_products(a, v.real, padding) + 1j * _sliding_products(a, v.imag, padding)
    products = maths.conv1d(a[None, :, None], v[:, None, None], padding=[padding])
    return converted(fresh(products[0, :, 0]), np.result_type(a, v))


@covers("convolve")
def _convolve(a: Array, v: Array, mode: str = "full") -> Any:
    short, long = sorted((np.atleast_1d(a), np.atleast_1d(v)), key=len)
    if long.ndim != 1 or short.ndim != 1 or not len(short):
        raise ValueError("both operands must be vectors, and not empty")
    overhang = len(short) - 1
    paddings = {
        "full": (overhang, overhang),
        "same": (overhang - overhang // 2, overhang // 2),
        "valid": (0, 0),
    }
    if mode not in paddings:
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    return _sliding_products(long, short[::-1], paddings[mode])


@covers("correlate")
def _correlate(a: Array, v: Array, mode: str = "valid") -> Any:
    if len(a) < len(v):  # NumPy swaps them, which matters to how "same" is centred
        return fresh(np.conj(_correlate(v, a, mode))[::-1])
    return _convolve(a, np.conj(v)[::-1], mode)


@covers("linspace")
def _linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    span, steps = inexact(stop - start), num - bool(endpoint)
    step = span / steps if steps > 0 else span * np.nan
    counts = np.arange(num, dtype=np.finfo(np.result_type(span)).dtype)
    counts = counts.reshape((-1,) + (1,) * np.ndim(span))
    points = start + counts * (step if steps > 0 else span)
    if endpoint and num > 1:
        points = np.where(counts == steps, stop, points)
    if dtype is not None and np.issubdtype(dtype, np.integer):
        points = np.floor(points)
    points = converted(np.moveaxis(points, 0, axis), dtype)
    return (points, step) if retstep else points


@covers("logspace")
def _logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Array = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop, base = (
        np.broadcast_arrays(start, stop, base) if np.ndim(base) else (start, stop, base)
    )
    return converted(np.moveaxis(base ** _linspace(start, stop, num, endpoint), 0, axis), dtype)


@covers("geomspace")
def _geomspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    points = start * np.exp(_linspace(0, np.log(stop / start), num, endpoint))
    return converted(np.moveaxis(points, 0, axis), dtype)


@covers("apply_along_axis")
def _apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Array, *args: Any, **kwargs: Any
) -> Any:
    lines = np.moveaxis(arr, axis, -1)
    others = lines.shape[:-1]
    results = np.stack([operand(func1d(lines[i], *args, **kwargs)) for i in np.ndindex(others)])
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
