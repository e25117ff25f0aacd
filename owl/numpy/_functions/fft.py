"""``numpy.fft``, from transforms along one axis."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._primitives import sequences
from owl._primitives.reductions import normal_axes, normal_axis
from owl.numpy._covering.table import (
    Array,
    Axes,
    applied,
    converted,
    covers,
    dtype,
    fresh,
    inexact,
    is_complex,
)
from owl.numpy._functions.shapes import along

_covers = partial(covers, within="numpy.fft")

# The power of n that the forward transform divides by. The inverse divides by the rest.
_SCALINGS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def with_length(a: Any, n: int, axis: int) -> Any:
    """Cut an array off along an axis, or append zeros."""
    if n < 1:
        raise ValueError(f"a transform needs at least one point, not {n}")
    if n <= a.shape[axis]:
        return a if n == a.shape[axis] else a[along(axis, slice(n))]
    return np.pad(a, [(0, n - size if i == axis else 0) for i, size in enumerate(a.shape)])


def power_of_length(inverse: bool, norm: Any) -> float:
    """Find the power of its length that a transform divides by."""
    if norm not in _SCALINGS:
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return 1 - _SCALINGS[norm] if inverse else _SCALINGS[norm]


def _scaled(x: Any, n: int, inverse: bool, norm: Any) -> Any:
    power = power_of_length(inverse, norm)
    return x * (1 / n**power) if power else x


def _as_complex(a: Any) -> Any:
    return converted(a, np.result_type(dtype(inexact(a)), np.complex64))


def _fft(inverse: bool, a: Array, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    axis = normal_axis(axis, np.ndim(a))
    n = a.shape[axis] if n is None else operator.index(n)
    a = _as_complex(with_length(a, n, axis))
    return _scaled(applied(sequences.fft, a, axis=axis, inverse=inverse), n, inverse, norm)


def _of_real(
    inverse: bool, a: Array, n: int | None = None, axis: int = -1, norm: Any = None
) -> Any:
    if is_complex(a):
        raise TypeError("the input must be real; use fft for complex numbers")
    axis = normal_axis(axis, np.ndim(a))
    n = a.shape[axis] if n is None else operator.index(n)
    half = applied(sequences.rfft, np.moveaxis(inexact(with_length(a, n, axis)), axis, -1))
    half = np.conj(half) if inverse else half
    return fresh(np.moveaxis(_scaled(half, n, inverse, norm), -1, axis))


def _to_real(
    inverse: bool, a: Array, n: int | None = None, axis: int = -1, norm: Any = None
) -> Any:
    axis = normal_axis(axis, np.ndim(a))
    n = 2 * (a.shape[axis] - 1) if n is None else operator.index(n)
    half = np.moveaxis(_as_complex(with_length(a, n and n // 2 + 1, axis)), axis, -1)
    y = applied(sequences.irfft, half if inverse else np.conj(half), n=n)
    return fresh(np.moveaxis(_scaled(y, n, inverse, norm), -1, axis))


def _over_axes(
    inverse: bool,
    last: Callable[..., Any],
    a: Array,
    s: Any = None,
    axes: Sequence[int] | None = None,
    norm: Any = None,
) -> Any:
    """Transform along several axes, the last of them by `last`."""
    axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    sizes = [
        a.shape[i] if n == -1 else n
        for i, n in zip(axes, [None] * len(axes) if s is None else s, strict=True)
    ]
    steps = list(zip([_fft] * (len(axes) - 1) + [last], sizes, axes, strict=True))
    if last is not _to_real:
        for transform, n, axis in reversed(steps):
            a = transform(inverse, a, n, axis, norm)
        return a
    count = 1
    for transform, n, axis in steps:  # scaled once it is real, since (inf + 0j) / n has a NaN
        a = transform(inverse, a, n, axis, "forward")
        count *= a.shape[axis]
    return _scaled(a, count, inverse, norm)


def _over_two(
    inverse: bool,
    last: Callable[..., Any],
    a: Array,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Any = None,
) -> Any:
    return _over_axes(inverse, last, a, s, axes, norm)


for _name, _inverse, _transform in [
    ("fft", False, _fft),
    ("ifft", True, _fft),
    ("rfft", False, _of_real),
    ("irfft", True, _to_real),
]:
    _covers(_name)(partial(_transform, _inverse))
    _covers(f"{_name}2")(partial(_over_two, _inverse, _transform))
    _covers(f"{_name}n")(partial(_over_axes, _inverse, _transform))
_covers("hfft")(partial(_to_real, False))
_covers("ihfft")(partial(_of_real, True))


def _shift(direction: int, x: Array, axes: Axes = None) -> Any:
    chosen = normal_axes(axes, np.ndim(x))
    return np.roll(x, [direction * (x.shape[i] // 2) for i in chosen], chosen)


_covers("fftshift")(partial(_shift, 1))
_covers("ifftshift")(partial(_shift, -1))
