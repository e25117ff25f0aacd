"""Translations of the operators that interpolate an image: on a regular grid, or at any places."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._interchange import operations
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.resampling import resampled, taps_within
from owl._tracing.values import FLOAT64, Value, dtype_of, shape_of
from owl.onnx._read.layouts import axes_of
from owl.onnx._read.values import Translation, bounded, in_numpy, listed, one_of

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


class _Axis(NamedTuple):
    """How one axis is resized. `span` is its new size before that is rounded down."""

    old: int
    new: int
    scale: float
    span: float
    start: float
    end: float

    def places(self, mode: str, dtype: Any) -> Any:
        """Find where in the old axis each new cell lies."""
        old, new, scale, span, start, end = self
        i = np.arange(new, dtype=dtype)
        centres = (i + 0.5) / scale - 0.5
        gaps = new - 1 or math.inf
        crop = start + i * (end - start) / gaps if new > 1 else i + (start + end) / 2
        modes = {
            "half_pixel": centres,
            "half_pixel_symmetric": centres + old / 2 * (1 - new / span),
            "pytorch_half_pixel": centres * (new > 1),
            "tf_half_pixel_for_nn": centres + 0.5,
            "align_corners": i * (old - 1) / gaps,
            "asymmetric": i / scale,
            "tf_crop_and_resize": crop * (old - 1),
        }
        return one_of("coordinate_transformation_mode", mode, modes)


def _weight(distance: Any, radius: int, a: float) -> Any:
    """Evaluate the linear kernel or Keys' cubic one, at distances that aren't negative."""
    if radius == 1:
        return np.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _along(weights: Any, x: Value, axis: int) -> Any:
    return weights.reshape(-1, *[1] * (len(shape_of(x)) - 1 - axis))


def _picked(x: Value, cells: Any, axis: int) -> Value:
    """Take cells along an axis, the nearest for those outside. A plain repeat needs no gather."""
    shape = shape_of(x)
    cells = cells.astype(np.int64).clip(0, shape[axis] - 1)
    times = len(cells) // shape[axis]
    if not times or not np.array_equal(cells, np.arange(shape[axis]).repeat(times)):
        return operations.take(x, cells, axis)
    before, after = shape[: axis + 1], shape[axis + 1 :]
    x = layout.broadcast_to(layout.reshape(x, (*before, 1, *after)), (*before, times, *after))
    return layout.reshape(x, (*shape[:axis], len(cells), *after))


def _axes(
    shape: Sequence[int], roi: list[float], scales: list[float], sizes: list[int], policy: str
) -> list[_Axis]:
    spans: Sequence[float]
    if sizes:
        scales = [new / old for new, old in zip(sizes, shape, strict=True)]
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if choose := one_of("keep_aspect_ratio_policy", policy, policies):
            scales = [choose(scales)] * len(shape)
            sizes = [int(scales[0] * old + 0.5) for old in shape]
        spans = sizes
    else:
        spans = (np.array(scales, np.float32) * np.array(shape, np.float32)).tolist()
        sizes = list(map(int, spans))
    roi = roi or [0.0] * len(shape) + [1.0] * len(shape)
    fields = shape, sizes, scales, spans, roi[: len(shape)], roi[len(shape) :]
    return [_Axis(*axis) for axis in zip(*fields, strict=True)]


def _resize(
    x: Value,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str,
    opset: int,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    axes: Any = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    """The defaults are the meaning of ``Upsample``, and of ``Resize`` before opset 11."""
    roi, scales = (None, roi if scales is None else scales) if opset < 11 else (roi, scales)
    shape, dtype, radius = shape_of(x), dtype_of(x), one_of("mode", mode, _RADII)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    axes = range(len(shape)) if axes is None else axes_of(axes, len(shape))
    numbers = listed(roi) if crops else [], listed(scales), listed(sizes)
    plans = dict(
        zip(axes, _axes([shape[i] for i in axes], *numbers, keep_aspect_ratio_policy), strict=True)
    )
    result = bounded(plans[i].new if i in plans else n for i, n in enumerate(shape))
    if 0 in result:
        return layout.full(result, 0, dtype)
    x = layout.cast(x, FLOAT64) if radius and dtype.kind != "f" else x
    outside: Any = np.False_
    taps = {}
    # The convolutions on either side have the channels last, where they also move in whole rows.
    order = [0, *range(2, len(shape)), 1] if len(shape) > 2 else list(range(len(shape)))
    x, plans = layout.transpose(x, order), {order.index(i): plan for i, plan in plans.items()}
    for axis, plan in sorted(plans.items(), key=lambda item: item[1].scale):  # shrink first
        if plan.new == plan.old and plan.scale == 1 and not crops:
            continue
        # Which cell is nearest turns on rounding, and runtimes round in float32.
        places = plan.places(coordinate_transformation_mode, FLOAT64 if radius else np.float32)
        if crops:
            outside = outside | _along((places < 0) | (places > plan.old - 1), x, axis)
        if not radius:
            rounding = "ceil" if opset < 11 and plan.scale < 1 else nearest_mode
            x = _picked(x, one_of("nearest_mode", rounding, _ROUNDINGS)(places), axis)
            continue
        squeeze = min(plan.scale, 1) if antialias else 1
        reach = math.ceil(radius / squeeze)
        cells = np.floor(places) + np.arange(1 - reach, 1 + reach)[:, None]
        weights = _weight(abs(cells - places) * squeeze, radius, cubic_coeff_a)
        if exclude_outside:
            weights *= (cells >= 0) & (cells < plan.old)
        taps[axis] = taps_within(plan.old, cells, weights / weights.sum(0))
    x = resampled(x, taps)
    x = ew.round(x) if radius and dtype.kind != "f" else x
    x = ew.where(outside, dtype_of(x).type(extrapolation_value), x) if outside.any() else x
    return layout.transpose(x, layout.inverse_permutation(order))


def _reflected(x: Any, low: float, high: float) -> Any:
    span = high - low
    return high - abs((x - low) % (2 * span) - span) if span else x * 0 + low


def _taps(place: Any, n: int, radius: int, padding: str, align_corners: int) -> list[Any]:
    """List the cells round some places along an axis, each with its weight."""
    ends = (0, n - 1) if align_corners else (-0.5, n - 0.5)
    place = ends[0] + (place + 1) / 2 * (ends[1] - ends[0])

    def inside(x: Any) -> Any:
        return np.clip(_reflected(x, *ends) if padding == "reflection" else x, 0, n - 1)

    place = inside(place) if radius < 2 and padding != "zeros" else place
    if radius:
        below = np.floor(place)
        part = place - below
        taps = [
            (
                below + i,
                _weight(i - part if i > 0 else part - i, radius, -0.75)
                if radius > 1
                else part
                if i
                else 1 - part,
            )
            for i in range(1 - radius, 1 + radius)
        ]
    else:
        taps = [(np.rint(place), np.ones(place.shape, place.dtype))]
    if padding == "zeros":
        taps = [(cell, np.where((cell >= 0) & (cell < n), w, 0)) for cell, w in taps]
    return [(np.clip(inside(cell).astype(np.int64), 0, n - 1), w) for cell, w in taps]


@in_numpy
def _grid_sample(x: Any, grid: Any, *, mode: str, padding_mode: str, align_corners: int) -> Any:
    one_of("padding_mode", padding_mode, dict.fromkeys(("zeros", "border", "reflection")))
    batch, _, *image = x.shape
    if grid.shape[-1] != len(image) or grid.shape[0] != batch:
        raise ValueError(f"the grid must have {batch} items and {len(image)} coordinates")
    radius = one_of("mode", mode, _RADII)
    along = [
        _taps(grid[..., -1 - axis], n, radius, padding_mode, align_corners)
        for axis, n in enumerate(image)
    ]
    rows = as_value(np.moveaxis(x, 1, -1))
    items = np.arange(batch).reshape(-1, *[1] * (grid.ndim - 2))
    total: Any = 0
    for corner in itertools.product(*along):
        cells, weights = zip(*corner, strict=True)
        total = total + wrap(operations.at(rows, items, *cells)) * np.expand_dims(
            math.prod(weights), -1
        )
    return np.moveaxis(total, -1, 1)


def _affine_grid(theta: Value, size: Any, *, align_corners: int) -> Value:
    """The standard's own definition fails for a batch of one."""
    batch, _, *extent = listed(size)
    shape = bounded((batch, *extent, len(extent)))
    lines = [(2 * np.arange(n) + 1 - n) / max(n - bool(align_corners), 1) for n in extent]
    places = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(extent)], -1)
    rows = places.reshape(-1, len(extent) + 1).astype(dtype_of(theta))
    return layout.reshape(operations.einsum("pj,nij->npi", [rows, theta]), shape)


RESAMPLING: dict[str, Translation] = {
    "AffineGrid": _affine_grid,
    "GridSample": _grid_sample,
    "Resize": _resize,
    "Upsample": _resize,
}
