"""The rules of ``scipy.integrate`` that work on samples."""

from functools import partial
from typing import Any

import numpy as np

from owl._primitives.reductions import normal_axis
from owl.numpy._covering.table import Array, converted, covers, dtype, inexact
from owl.numpy._functions.calculus import trapezoid, trapezoids

_covers = partial(covers, within="scipy.integrate")


@_covers("trapezoid")
def _trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Any:
    if x is not None and x.ndim != 1:
        x = np.broadcast_to(x, y.shape)
    return converted(trapezoid(y, x, dx, axis), dtype(inexact(y)))


def _require_positions(y: Any, x: Any, axis: int) -> None:
    count = y.shape[normal_axis(axis, np.ndim(y))]
    if x is not None and (x.ndim not in (1, y.ndim) or x.shape[axis if x.ndim > 1 else 0] != count):
        raise ValueError(f"x must be a vector or have y's axes, with {count} points along the axis")


@_covers("cumulative_trapezoid")
def _cumulative_trapezoid(
    y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1, initial: float | None = None
) -> Any:
    _require_positions(y, x, axis)
    if initial not in (None, 0) or not y.shape[axis]:
        raise ValueError("there must be at least one point, and initial must be None or 0")
    return np.cumulative_sum(trapezoids(y, x, dx, axis), axis=axis, include_initial=initial == 0)


def _over(a: Any, b: Any) -> Any:
    """Divide, but give 0 for a divisor of 0, as SciPy does where two points coincide."""
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


def _pairs_of_panels(y: Any, steps: Any, dx: Any) -> Any:
    """Integrate a parabola through each three points, of an odd number."""
    first, middle, last = y[..., :-2:2], y[..., 1:-1:2], y[..., 2::2]
    if steps is None:
        return np.sum(first + 4.0 * middle + last, -1) * (dx / 3)
    before, after = steps[..., :-1:2], steps[..., 1::2]
    width = before + after
    ends = first * (2 - _over(after, before)) + last * (2 - _over(before, after))
    return np.sum(width / 6 * (ends + middle * (_over(width, before) * _over(width, after))), -1)


def _last_panel(y: Any, before: Any, after: Any) -> Any:
    """Integrate, over its second panel, the parabola through the last three points."""
    share, ratio = _over(after, before + after), _over(after, before)
    middle = np.where(before == 0, 0, ratio + 3)
    return after / 6 * ((3 - share) * y[..., -1] + middle * y[..., -2] - share * ratio * y[..., -3])


@_covers("simpson")
def _simpson(y: Array, x: Array = None, *, dx: Array = 1.0, axis: int = -1) -> Any:
    _require_positions(y, x, axis)
    y = np.moveaxis(inexact(y), axis, -1)
    steps = None if x is None else np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    if not y.shape[-1]:
        raise IndexError("there must be at least one point")
    if y.shape[-1] == 2:
        return 0.5 * (dx if steps is None else steps[..., 0]) * (y[..., 0] + y[..., 1])
    steps = None if steps is None else converted(steps, np.float64)
    if y.shape[-1] % 2:
        return _pairs_of_panels(y, steps, dx)
    if steps is not None:
        area = _pairs_of_panels(y[..., :-1], steps[..., :-1], dx)
        return area + _last_panel(y, steps[..., -2], steps[..., -1])
    area = _pairs_of_panels(y[..., :-1], None, dx)
    total = area + dx * np.float64(1 / 12) * (5 * y[..., -1] + 8 * y[..., -2] - y[..., -3])
    return converted(total, dtype(area)) if np.ndim(area) else total  # SciPy adds in place
