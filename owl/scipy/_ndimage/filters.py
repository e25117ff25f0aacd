"""Linear filters. Each pass along an axis is rounded to the result's dtype, as SciPy's is."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._handle.operands import as_value
from owl._primitives.reductions import normal_axis
from owl._tracing.values import data_if_known
from owl.numpy._covering.table import (
    Array,
    Axes,
    converted,
    is_complex,
    is_known_finite,
    is_traced,
)
from owl.numpy._functions.shapes import along
from owl.scipy._ndimage.arguments import (
    chosen_axes,
    delivered,
    narrowed,
    output_dtype,
    padding_of,
    per_axis,
)
from owl.scipy._ndimage.arguments import covers_ndimage as _covers
from owl.scipy._operands import in_doubles
from owl.scipy._sliding import (
    Widths,
    by_taps,
    correlated,
    extended,
    on_axis,
    widths_on,
)

_MOST_SLICES = 32  # of a stencil that is summed tap by tap


def _reach(size: int, origin: int) -> tuple[int, int]:
    """Count the cells that a window reads before and after its own."""
    before = size // 2 + operator.index(origin)
    if not 0 <= before < size:
        raise ValueError(f"invalid origin {origin} for a window of {size}")
    return before, size - 1 - before


def _padded(x: Any, widths: Widths, mode: str, cval: Any) -> Any:
    if is_complex(cval) and not is_complex(x):
        raise ValueError("Cannot provide a complex-valued cval when the input is real.")
    return extended(in_doubles(x), widths, padding_of(mode), cval)


def _filtered(x: Any, weights: Any, widths: Widths, mode: str, cval: Any) -> Any:
    if padding_of(mode) == "constant" and type(cval) in (int, float) and cval == 0:
        return correlated(in_doubles(x), weights, widths)
    return correlated(_padded(x, widths, mode, cval), weights)


def along_axis(x: Any, weights: Any, axis: int, mode: str, cval: Any, reach: Any = None) -> Any:
    """Correlate with a vector of weights, which is centred unless its reach is given."""
    widths = widths_on(axis, x.ndim, *(reach or _reach(len(weights), 0)))
    if not x.size:
        return x
    return _filtered(x, on_axis(in_doubles(weights), axis, x.ndim), widths, mode, cval)


def _within_footprint(x: Any, weights: Any, widths: Widths, mode: str, cval: Any) -> Any:
    """Filter so that a weight of 0 reads nothing, not even a NaN."""
    known = None if is_traced(weights) else data_if_known(as_value(weights))
    if known is not None:
        could_matter = not known.all() and not (is_known_finite(x) and is_known_finite(cval))
    else:  # not worth three passes on the mere chance
        could_matter = data_if_known(as_value(x)) is not None and not is_known_finite(x)
    if not could_matter:
        return _filtered(x, weights, widths, mode, cval)
    x = _padded(x, widths, mode, cval)
    if known is not None and 0 < np.count_nonzero(known) <= _MOST_SLICES:
        return by_taps(x, known, list(map(tuple, np.argwhere(known))))
    is_finite = np.isfinite(x)
    is_reached = correlated(converted(~is_finite, float), converted(weights != 0, float)) > 0
    return np.where(
        is_reached, correlated(x, weights), correlated(np.where(is_finite, x, 0), weights)
    )


def _as_correlation(flips: bool, weights: Any, origins: Sequence[int]) -> tuple[Any, Widths]:
    """Find the weights that meet the cells in order, and how far they reach along each axis."""
    widths = list(map(_reach, weights.shape, origins))
    if flips:
        return np.flip(weights), [(after, before) for before, after in widths]
    return np.conj(weights) if is_complex(weights) else weights, widths


def _in_one_dimension(
    flips: bool,
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: int = 0,
) -> Any:
    if np.ndim(weights) != 1 or not len(weights):
        raise RuntimeError("no filter weights given")
    to, axis = output_dtype(output, input, weights), normal_axis(axis, np.ndim(input))
    weights, (reach,) = _as_correlation(flips, weights, [origin])
    return delivered(along_axis(input, weights, axis, mode, cval, reach), output, to)


correlate1d = _covers("correlate1d")(partial(_in_one_dimension, False))
convolve1d = _covers("convolve1d")(partial(_in_one_dimension, True))


def _in_any_rank(
    flips: bool,
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Any:
    to, rank = output_dtype(output, input, weights), np.ndim(input)
    axes = chosen_axes(axes, rank)
    if np.ndim(weights) != len(axes) or not np.size(weights):
        raise RuntimeError(f"the weights must have {len(axes)} axes, and not be empty")
    # SciPy matches the weights' axes to the sorted axes, and the origins too if none is left out.
    origins = dict(
        zip(axes if len(axes) < rank else range(rank), per_axis(origin, len(axes)), strict=True)
    )
    weights = np.expand_dims(in_doubles(weights), tuple(set(range(rank)) - set(axes)))
    weights, widths = _as_correlation(flips, weights, [origins.get(i, 0) for i in range(rank)])
    y = _within_footprint(input, weights, widths, mode, cval) if np.size(input) else input
    return delivered(y, output, to)


_covers("correlate")(partial(_in_any_rank, False))
_covers("convolve")(partial(_in_any_rank, True))


def _window_sums(x: Any, size: int, axis: int) -> Any:
    """Add windows whose sizes are powers of 2. A running sum would keep every rounding error."""
    count, start, parts = x.shape[axis] - size + 1, 0, []
    for width in (1 << bit for bit in range(size.bit_length())):
        if width > 1:
            x = x[along(axis, slice(-width // 2))] + x[along(axis, slice(width // 2, None))]
        if size & width:
            parts.append(x[along(axis, slice(start, start + count))])
            start += width
    return sum(parts[1:], parts[0])


@_covers("uniform_filter1d")
def _uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: int = 0,
) -> Any:
    axis, size = normal_axis(axis, np.ndim(input)), operator.index(size)
    if size < 1:
        raise RuntimeError("incorrect filter size")
    to, widths = output_dtype(output, input), widths_on(axis, input.ndim, *_reach(size, origin))
    if input.size:
        input = _window_sums(_padded(input, widths, mode, cval), size, axis) / size
    return delivered(input, output, to)


@_covers("uniform_filter")
def _uniform_filter(
    input: Array,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Any:
    to, axes = output_dtype(output, input), chosen_axes(axes, np.ndim(input))
    settings = (per_axis(x, len(axes)) for x in (size, mode, origin))
    for axis, width, boundary, shift in zip(axes, *settings, strict=True):
        if width > 1:
            input = _uniform_filter1d(input, int(width), axis, to, boundary, cval, shift)
    return delivered(input, output, to)


def _edges(
    smoothing: list[float],
    input: Array,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Array = 0.0,
) -> Any:
    to, axis = output_dtype(output, input), normal_axis(axis, np.ndim(input))
    modes = per_axis(mode, input.ndim)
    for i in sorted(range(input.ndim), key=axis.__ne__):
        weights = np.array([-1.0, 0.0, 1.0] if i == axis else smoothing)
        input = narrowed(along_axis(input, weights, i, modes[i], cval), to)
    return delivered(input, output, to)


_covers("prewitt")(partial(_edges, [1.0, 1.0, 1.0]))
_covers("sobel")(partial(_edges, [1.0, 2.0, 1.0]))


def summed(term: Callable[[int, str], Any], input: Any, mode: Any, axes: list[int]) -> Any:
    """Add a term for each axis and its mode. Without axes, SciPy gives the input."""
    terms = list(map(term, axes, per_axis(mode, len(axes))))
    return sum(terms[1:], terms[0]) if terms else input


@_covers("laplace")
def _laplace(
    input: Array, output: Any = None, mode: Any = "reflect", cval: Array = 0.0, *, axes: Axes = None
) -> Any:
    to = output_dtype(output, input)

    def term(axis: int, mode: str) -> Any:
        return narrowed(along_axis(input, np.array([1.0, -2.0, 1.0]), axis, mode, cval), to)

    return delivered(summed(term, input, mode, chosen_axes(axes, np.ndim(input))), output, to)
