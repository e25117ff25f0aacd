"""The rules of ``scipy.integrate`` that work on samples."""

from functools import partial
from typing import Any

import numpy as np

from owl.numpy._calculus import trapezoid, trapezoids
from owl.numpy._table import Array, covers, inexact

_covers = partial(covers, within="scipy.integrate")


_covers("trapezoid")(trapezoid)


@_covers("cumulative_trapezoid")
def _cumulative_trapezoid(
    y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1, initial: float | None = None
) -> Any:
    if initial not in (None, 0):
        raise ValueError("initial must be None or 0")
    return np.cumulative_sum(trapezoids(y, x, dx, axis), axis=axis, include_initial=initial == 0)


@_covers("simpson")
def _simpson(y: Array, x: Array = None, *, dx: Array = 1.0, axis: int = -1) -> Any:
    y = np.moveaxis(y, axis, -1)
    count = y.shape[-1]
    if x is None:
        steps = dx * np.ones(count - 1, np.finfo(inexact(y).dtype).dtype)
    else:
        steps = np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    if count < 3:
        return np.sum(steps * (y[..., 1:] + y[..., :-1]), -1) / 2
    # Each panel is its trapezoid, less the bulge of a parabola through three points.
    bends = np.diff(np.diff(y) / steps) / (steps[..., 1:] + steps[..., :-1])
    parabolas = np.minimum(np.arange(count - 1) // 2 * 2, count - 3)
    areas = steps * (y[..., 1:] + y[..., :-1]) / 2 - bends[..., parabolas] * steps**3 / 6
    return np.sum(areas, -1)
