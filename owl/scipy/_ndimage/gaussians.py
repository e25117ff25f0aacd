"""Gaussian filters and their derivatives, which are differentiable in sigma too."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from owl._handle.operands import as_value
from owl._tracing.values import data_if_known
from owl.numpy._covering.table import Array, Axes, is_traced, operand
from owl.scipy._ndimage.arguments import chosen_axes, delivered, narrowed, output_dtype, per_axis
from owl.scipy._ndimage.arguments import covers_ndimage as _covers
from owl.scipy._ndimage.filters import along_axis, correlate1d, summed
from owl.scipy._operands import in_doubles
from owl.scipy._sliding import whole_number

_LEAST_SIGMA = 1e-15  # at or below which `gaussian_filter` leaves an axis alone
_LEAST_ROOM = 8


def _radii(reach: Any, radius: int | None, input: Any, cval: Any) -> tuple[Any, int]:
    """Find the Gaussian's radius, and that of the array that is to hold it.

    `compile` traces again for each length of array, so there that is rounded up to a power of 2.
    The extra weights are 0, but would spread a NaN.
    """
    if radius is None and data_if_known(as_value(reach)) is None:
        exact = np.floor(reach + 0.5)
        room = np.exp2(np.ceil(np.log2(np.maximum(exact, _LEAST_ROOM))))
        is_harmless = np.isfinite(input).all() & np.isfinite(cval) & (exact >= 0)
        with suppress(TypeError):  # which `vmap` raises
            if length := int(np.where(is_harmless, np.round(room), 0)):
                return exact, length
    if radius is None:
        radius = whole_number(reach + 0.5, "the Gaussian's radius", "give radius")
    if not isinstance(radius, int | np.integer) or radius < 0:
        raise ValueError("Radius must be a nonnegative integer.")
    return radius, int(radius)


def _gaussian(sigma: Any, order: int, radius: Any, room: int) -> Any:
    """Sample a Gaussian of sum 1, or its derivative by Hermite's recurrence, in reverse."""
    if order < 0:
        raise ValueError("order must be non-negative")
    x, precision = np.arange(room, -room - 1, -1.0), 1 / in_doubles(sigma) ** 2
    bell = np.exp(-0.5 * precision * x**2)
    bell = np.where(abs(x) <= radius, bell, 0) if is_traced(radius) else bell
    lower, weights = 0, bell / np.sum(bell)
    for k in range(order):
        lower, weights = weights, -precision * (x * weights + k * lower)
    return weights


@_covers("gaussian_filter1d")
def _gaussian_filter1d(
    input: Array,
    sigma: Array,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Any:
    weights = _gaussian(sigma, order, *_radii(truncate * sigma, radius, input, cval))
    return correlate1d(input, weights, axis, output, mode, cval)


@_covers("gaussian_filter")
def _gaussian_filter(
    input: Array,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Array = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Axes = None,
) -> Any:
    to, axes = output_dtype(output, input), chosen_axes(axes, np.ndim(input))
    settings = (per_axis(x, len(axes)) for x in (sigma, order, mode, radius))
    for axis, width, derivative, boundary, reach in zip(axes, *settings, strict=True):
        is_wide = width > _LEAST_SIGMA
        if not is_traced(is_wide) and not is_wide:
            continue
        reach, room = _radii(truncate * np.maximum(width, 0), reach, input, cval)
        if is_traced(is_wide):  # which then needs no branch
            weights = _gaussian(np.where(is_wide, width, 1), derivative, reach, room)
            weights = np.where(is_wide, weights, np.arange(-room, room + 1) == 0)
        else:
            weights = _gaussian(width, derivative, reach, room)
        input = narrowed(along_axis(input, weights, axis, boundary, cval), to)
    return delivered(input, output, to)


def _of_gaussian(
    order: int,
    input: Array,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Array = 0.0,
    *,
    axes: Axes = None,
    **options: Any,
) -> Any:
    """Find the length of the smoothed gradient, or with `order` 2 the smoothed Laplacian."""
    to, rank = output_dtype(output, input), np.ndim(input)
    axes = chosen_axes(axes, rank)
    if order == 2 and len(axes) < rank:  # the gradient's sigma is always for every axis
        given = dict(zip(axes, per_axis(operand(sigma), len(axes)), strict=True))
        sigma = [given.get(i, 0) for i in range(rank)]

    def term(axis: int, mode: str) -> Any:
        orders = [order * (i == axis) for i in range(rank)]
        y = _gaussian_filter(input, sigma, orders, to, mode, cval, **options)
        return y * y if order == 1 else y

    total = summed(term, input, mode, axes)
    return delivered(np.sqrt(total) if order == 1 and axes else total, output, to)


_covers("gaussian_gradient_magnitude")(partial(_of_gaussian, 1))
_covers("gaussian_laplace")(partial(_of_gaussian, 2))
