"""Resampling an image: at given coordinates, or after a shift, a zoom or an affine map."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from owl._primitives.reductions import normal_axis
from owl.numpy._covering.table import (
    Array,
    castable,
    converted,
    is_complex,
    is_traced,
    operand,
    require,
)
from owl.scipy._ndimage.arguments import covers_ndimage as _covers
from owl.scipy._ndimage.arguments import delivered, is_array, narrowed, output_dtype, per_axis
from owl.scipy._ndimage.splines import Spline, check_order, prefiltered
from owl.scipy._sliding import on_axis, whole_number


@_covers("spline_filter1d")
def _spline_filter1d(
    input: Array, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    check_order(order)
    y = prefiltered(input, order, normal_axis(axis, np.ndim(input)), mode) if order > 1 else input
    return delivered(y, output, output_dtype(output, input))


@_covers("spline_filter")
def _spline_filter(
    input: Array, order: int = 3, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    check_order(order, least=2)
    to = output_dtype(output, input)
    for axis in range(np.ndim(input)):
        input = narrowed(prefiltered(input, order, axis, mode), to)
    return delivered(input, output, to)


def _resampled(y: Any, output: Any, input: Any) -> Any:
    """Deliver a spline's values. For a dtype of integers, they are rounded and clipped."""
    to = output_dtype(output, input)
    if to.kind in "iu":
        y = np.clip(np.trunc(y + np.where(y > 0, 0.5, -0.5)), np.iinfo(to).min, np.iinfo(to).max)
    return delivered(y, output, to)


def _rank(input: Any) -> int:
    if not np.ndim(input):
        raise RuntimeError("input and output rank must be > 0")
    return np.ndim(input)


def _numbers(x: Any, count: int) -> list[Any]:
    return [converted(number, np.float64) for number in per_axis(operand(x), count)]


@_covers("map_coordinates")
def _map_coordinates(
    input: Array,
    coordinates: Array,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Any:
    if is_complex(coordinates):
        raise TypeError("the coordinates must be real")
    if np.ndim(coordinates) < 2 or len(coordinates) != _rank(input):
        raise RuntimeError("invalid shape for coordinate array: it needs an array for each axis")
    spline = Spline(input, input.ndim, order, mode, cval, prefilter)
    return _resampled(spline.at(list(converted(coordinates, np.float64))), output, input)


def _mapped(matrix: Any, offsets: Sequence[Any], shape: Sequence[int]) -> list[Any]:
    """Map a grid. The sums go in SciPy's order, since rounding decides what is inside an edge."""
    grid = [on_axis(np.arange(n, dtype=float), axis, len(shape)) for axis, n in enumerate(shape)]
    return [
        sum((line * row[axis] for axis, line in enumerate(grid)), offset)
        for row, offset in zip(matrix, offsets, strict=True)
    ]


@_covers("affine_transform")
def _affine_transform(
    input: Array,
    matrix: Array,
    offset: Any = 0.0,
    output_shape: Sequence[int] | None = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Any:
    rank, matrix = _rank(input), converted(matrix, np.float64)
    shape = (output if is_array(output) else input).shape if output_shape is None else output_shape
    if np.ndim(matrix) not in (1, 2) or not len(shape):
        raise RuntimeError("no proper affine matrix provided, or no output shape")
    if matrix.shape == (rank + 1, rank + 1):
        reason = "the bottom row of a homogeneous matrix must be [0, ..., 0, 1]"
        matrix = require(matrix, matrix[rank] == np.eye(rank + 1)[rank], reason)[:rank]
    if matrix.shape == (rank, rank + 1):
        matrix, offset = matrix[:, :rank], matrix[:, rank]
    if len(matrix) != rank or matrix.shape[-1] != len(shape):
        raise RuntimeError(f"the affine matrix must have {rank} rows and {len(shape)} columns")
    spline, offsets = Spline(input, rank, order, mode, cval, prefilter), _numbers(offset, rank)
    if matrix.ndim == 2:
        return _resampled(spline.at(_mapped(matrix, offsets, shape)), output, input)
    lines = [(np.arange(n) + b / a) * a for n, a, b in zip(shape, matrix, offsets, strict=True)]
    return _resampled(spline.on_grid(lines), output, input)


@_covers("shift")
def _shift(
    input: Array,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Any:
    spline = Spline(input, _rank(input), order, mode, cval, prefilter)
    pairs = zip(input.shape, _numbers(shift, input.ndim), strict=True)
    return _resampled(spline.on_grid([np.arange(n) - by for n, by in pairs]), output, input)


@_covers("zoom")
def _zoom(
    input: Array,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Any:
    factors, lines = per_axis(zoom, _rank(input)), []
    grid_mode = grid_mode and not is_complex(input)  # for which SciPy ignores it
    for size, factor in zip(input.shape, factors, strict=True):
        count = whole_number(np.round(size * factor), "the shape", "use affine_transform")
        if count < 0:
            raise ValueError("a zoom must not be negative")
        if grid_mode:
            lines.append((np.arange(count) + 0.5) * (size / max(count, 1)) - 0.5)
        else:
            lines.append(np.arange(count) * ((size - 1) / max(count - 1, 1)))
    check_order(order)
    if prefilter and all(factor == 1 for factor in factors):
        return delivered(input, output, output_dtype(output, input))
    if grid_mode and mode in ("constant", "wrap"):
        warnings.warn(f"with grid_mode, mode 'grid-{mode}' is recommended", stacklevel=2)
    if not all(map(len, lines)):
        return _resampled(np.zeros(list(map(len, lines))), output, input)
    spline = Spline(input, input.ndim, order, mode, cval, prefilter)
    return _resampled(spline.on_grid(lines), output, input)


def _cosine_and_sine(degrees: Any) -> tuple[Any, Any]:
    """They are exact at right angles, where a rounding error would push an edge outside."""
    if not is_traced(degrees):
        return special.cosdg(float(degrees)), special.sindg(float(degrees))
    quarters = np.round(degrees / 90)
    rest = np.radians(degrees - 90 * quarters)
    x, y = (np.round(f(quarters * (np.pi / 2))) for f in (np.cos, np.sin))
    return x * np.cos(rest) - y * np.sin(rest), y * np.cos(rest) + x * np.sin(rest)


@_covers("rotate")
def _rotate(
    input: Array,
    angle: Array,
    axes: Sequence[int] = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Any:
    rank = np.ndim(input)
    plane = sorted({int(axis) % rank for axis in axes if axis in range(-rank, rank)})
    if len(axes) != 2 or len(plane) != 2:
        raise ValueError("invalid rotation plane: it takes two of the input's axes")
    image, angle = np.moveaxis(input, plane, (0, 1)), castable(angle, np.float64, "safe")
    cos, sin = _cosine_and_sine(angle)
    matrix = np.reshape(np.stack([cos, sin, -sin, cos]), (2, 2))
    sizes = shape = np.array(image.shape[:2])
    if reshape:
        spans = abs(matrix) @ sizes + 0.5
        shape = np.array([whole_number(n, "the shape", "pass reshape=False") for n in spans])
    offsets = (sizes - 1) / 2 - matrix @ ((shape - 1) / 2)
    y = Spline(image, 2, order, mode, cval, prefilter).at(_mapped(matrix, offsets, shape.tolist()))
    return _resampled(np.moveaxis(y, (0, 1), plane), output, input)
