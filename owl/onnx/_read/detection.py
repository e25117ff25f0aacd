"""Translations of the operators on boxes, with which detectors end."""

from typing import Any

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._interchange.operations import at, fixed
from owl._primitives import layout
from owl._tracing.values import INT64, Value, to_numpy
from owl.onnx._read.values import Translation, bounded, in_numpy, one_of


def _data(x: Value) -> Any:
    return to_numpy(layout.stop_gradient(x))


def _survivors(low: Any, high: Any, order: Any, most: int, overlap: Any) -> list[int]:
    """Keep boxes in some order, and drop those that one already kept covers too much of."""
    areas, kept = np.prod(high - low, -1), list[int]()
    while len(order) and len(kept) < most:
        best, order = order[0], order[1:]
        kept.append(best)
        sides = np.minimum(high[best], high[order]) - np.maximum(low[best], low[order])
        shared = np.prod(np.maximum(sides, 0), -1)
        order = order[~(shared / (areas[best] + areas[order] - shared) > overlap)]
    return kept


def _suppress(
    boxes: Any,
    scores: Any,
    most: Any = None,
    overlap: Any = None,
    least: Any = None,
    *,
    center_point_box: int,
) -> Value:
    """The result is indices, so it needs no derivative. Its length depends on the data."""
    boxes, scores = _data(boxes), _data(scores)
    a, b = boxes[..., :2], boxes[..., 2:]
    a, b = (a - b / 2, a + b / 2) if center_point_box else (a, b)
    lows, highs = np.minimum(a, b), np.maximum(a, b)
    limits = [0 if x is None else _data(x).item() for x in (most, overlap)]
    found = []
    for item, kind in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[item, kind], kind="stable")
        order = order if least is None else order[scores[item, kind, order] > _data(least).item()]
        found += [(item, kind, i) for i in _survivors(lows[item], highs[item], order, *limits)]
    return np.array(found, INT64).reshape(-1, 3)


def _taps(start: Any, side: Any, counts: Any, bins: int, n: int) -> tuple[Any, Any]:
    """Find, along one axis, the two cells round each sample of each bin of each box.

    The cells and their weights are ``[2, boxes, bins, samples]``. Spare samples weigh nothing.
    """
    samples = np.arange(*bounded([counts.max(initial=1)]))
    counts = counts[:, None, None]
    parts = (np.arange(bins)[:, None] + (samples + 0.5) / np.maximum(counts, 1)) / bins
    place = start[:, None, None] + side[:, None, None] * parts.astype(side.dtype)
    is_inside = (place >= -1) & (place <= n) & (samples < counts)
    place = np.clip(place, 0, n - 1)
    below = np.floor(place)
    cells = np.clip(np.stack([below, below + 1]).astype(INT64), 0, n - 1)
    weights = np.where(is_inside, np.stack([1 - (place - below), place - below]), 0)
    return cells, weights


@in_numpy
def _roi_align(
    x: Any,
    boxes: Any,
    items: Any,
    *,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Any:
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = one_of("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    corners = boxes * spatial_scale - shift
    starts, sides = corners[:, :2], corners[:, 2:] - corners[:, :2]
    sides = sides if shift else np.maximum(sides, 1)
    bins = bounded((output_width, output_height))
    if sampling_ratio > 0:
        counts = np.full(sides.shape, sampling_ratio)
    else:
        counts = fixed(as_value(np.ceil(sides / np.array(bins, x.dtype)).astype(INT64)))
    bounded((len(boxes), x.shape[1], 4, *bins, *counts.max(0, initial=1).tolist()))
    (columns, across), (rows, down) = (
        _taps(starts[:, i], sides[:, i], counts[:, i], bins[i], x.shape[3 - i]) for i in (0, 1)
    )
    tall, wide = np.s_[..., None, None], np.s_[:, :, None, None]
    pixels = as_value(np.moveaxis(x, 1, -1))
    total: Any = 0
    for i, j in np.ndindex(2, 2):  # in the shape [boxes, bins, samples, bins, samples, channels]
        key = items.reshape(-1, 1, 1, 1, 1), rows[i][tall], columns[wide][j]
        weights = down[i][tall] * across[wide][j]
        total = total + np.sum(wrap(at(pixels, *key)) * weights[..., None], (2, 4))
    sizes = np.maximum(counts.prod(1), 1).astype(x.dtype)
    return np.moveaxis(total, -1, 1) / sizes[:, None, None, None]


DETECTION: dict[str, Translation] = {"NonMaxSuppression": _suppress, "RoiAlign": _roi_align}
