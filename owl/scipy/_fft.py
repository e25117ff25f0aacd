"""``scipy.fft``: NumPy's transforms with SciPy's arguments, and the cosine and sine transforms."""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import scipy.fft

from owl._primitives import sequences
from owl._primitives.reductions import normal_axis
from owl.numpy._covering.table import (
    Array,
    Axes,
    applied,
    by_parts,
    covers,
    dtype,
    fresh,
    inexact,
    is_complex,
)
from owl.numpy._functions.fft import power_of_length, with_length

_covers = partial(covers, within="scipy.fft", hints="overwrite_x workers")

_LARGEST_MATRIX = 128  # points, up to which a product with the transform's matrix is quicker
_OPPOSITE: dict[Any, Any] = {None: "forward", "backward": "forward", "forward": "backward"}


def _integers(x: Any, name: str) -> list[int]:
    try:
        return [operator.index(i) for i in (x if np.ndim(x) else [x])]
    except TypeError:
        raise ValueError(f"{name} must be an integer or a sequence of them") from None


def sizes_and_axes(x: Any, s: Any, axes: Axes) -> tuple[list[int], list[int]]:
    """Read the lengths and the axes of a transform, either of which may be None."""
    rank, s = np.ndim(x), s if s is None else _integers(s, "s")
    if axes is None:
        axes = range(rank) if s is None else range(-len(s), 0)
    axes = _integers(axes, "axes")
    if any(not -rank <= axis < rank for axis in axes):
        raise ValueError(f"axes exceeds dimensionality of input, which is {rank}")
    axes = [axis % rank for axis in axes]
    if len(set(axes)) < len(axes):
        raise ValueError("all axes must be unique")
    if s is not None and len(s) != len(axes):
        raise ValueError("s and axes must have the same length")
    pairs = zip(s or [-1] * len(axes), axes, strict=True)
    sizes = [x.shape[axis] if n == -1 else n for n, axis in pairs]
    if min(sizes, default=1) < 1:
        raise ValueError(f"invalid number of data points ({sizes}) specified")
    return sizes, axes


def _hfftn(x: Any, s: Any, axes: Axes, norm: Any) -> Any:
    return np.fft.irfftn(np.conj(x), s, axes, _OPPOSITE.get(norm, norm))


def _ihfftn(x: Any, s: Any, axes: Axes, norm: Any) -> Any:
    return np.conj(np.fft.rfftn(x, s, axes, _OPPOSITE.get(norm, norm)))


def _fourier(
    function: Any, x: Array, n: int | None = None, axis: int = -1, norm: Any = None
) -> Any:
    is_to_real = function in (np.fft.irfft, np.fft.hfft)  # of which SciPy gives at least one point
    return function(x, 1 if is_to_real and n == 0 else n, axis, norm)


def _fourier_n(function: Any, x: Array, s: Any = None, axes: Axes = None, norm: Any = None) -> Any:
    sizes, axes = sizes_and_axes(x, s, axes)
    if not axes:
        if function in (np.fft.fftn, np.fft.ifftn):
            return x
        raise ValueError("at least 1 axis must be transformed")
    if s is None and function in (np.fft.irfftn, _hfftn):
        sizes[-1] = max(2 * sizes[-1] - 2, 1)
    return function(x, sizes, axes, norm)


def _fourier_2(
    function: Any, x: Array, s: Any = None, axes: Axes = (-2, -1), norm: Any = None
) -> Any:
    return _fourier_n(function, x, s, axes, norm)


for _name in ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]:
    _several = {"hfft": _hfftn, "ihfft": _ihfftn}.get(_name) or getattr(np.fft, f"{_name}n")
    _covers(_name)(partial(_fourier, getattr(np.fft, _name)))
    _covers(f"{_name}2")(partial(_fourier_2, _several))
    _covers(f"{_name}n")(partial(_fourier_n, _several))


def _shift(function: Any, x: Array, axes: Axes = None) -> Any:
    return function(x, axes)


_covers("fftshift")(partial(_shift, np.fft.fftshift))
_covers("ifftshift")(partial(_shift, np.fft.ifftshift))


# The transforms below are unscaled, and work along the last axis of a real array.


def _turns(steps: Any, x: Any) -> Any:
    """Make the factors that turn a phase back by some quarter turns over the length of x."""
    angles = steps * (np.pi / 2 / x.shape[-1])
    return np.exp(-1j * angles).astype(np.result_type(dtype(x), np.complex64))


def _cosine_1(x: Any) -> Any:
    return np.fft.rfft(np.concatenate([x, x[..., -2:0:-1]], -1)).real


def _sine_1(x: Any) -> Any:
    zero = np.zeros((*x.shape[:-1], 1), dtype(x))
    return np.fft.rfft(np.concatenate([zero, -x, zero, x[..., ::-1]], -1)).imag[..., 1:-1]


def _cosine_2(x: Any) -> Any:
    """Transform the even samples, followed by the odd ones in reverse (Makhoul, 1980)."""
    n = x.shape[-1]
    folded = np.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], -1)
    half = np.fft.rfft(folded) * (2 * _turns(np.arange(n // 2 + 1), x))
    return np.concatenate([half.real, -half.imag[..., (n - 1) // 2 : 0 : -1]], -1)


def _cosine_3(x: Any) -> Any:
    """Undo the steps of `_cosine_2`."""
    *stack, n = x.shape
    zero = np.zeros((*stack, 1), dtype(x))
    mirrored = np.concatenate([zero, -x[..., : (n - 1) // 2 : -1]], -1)
    half = applied(sequences.join_parts, x[..., : n // 2 + 1], mirrored)
    folded = np.fft.irfft(half * _turns(-np.arange(n // 2 + 1), x), n, norm="forward")
    pairs = np.stack([folded[..., : (n + 1) // 2], folded[..., : n // 2 - 1 : -1]], -1)
    return np.reshape(pairs, (*stack, n + n % 2))[..., :n]


def _cosine_4(x: Any) -> Any:
    n = x.shape[-1]
    spectrum = np.fft.fft(x * _turns(np.arange(n), x), 2 * n)[..., :n]
    return (spectrum * (2 * _turns(np.arange(n) + 0.5, x))).real


_COSINES = {1: _cosine_1, 2: _cosine_2, 3: _cosine_3, 4: _cosine_4}


def _cosine(x: Any, kind: int, orthogonalize: bool) -> Any:
    if not orthogonalize or kind == 4:
        return _COSINES[kind](x)
    ends = np.ones(x.shape[-1], dtype(x))
    ends[[0, -1 if kind == 1 else 0]] = np.sqrt(2)
    y = _COSINES[kind](x if kind == 2 else x * ends)
    return y if kind == 3 else y / ends


def _sine(x: Any, kind: int, orthogonalize: bool) -> Any:
    if kind == 1:
        return _sine_1(x)
    signs = (1 - np.arange(x.shape[-1]) % 2 * 2).astype(dtype(x))
    if kind == 2:
        return _cosine(x * signs, kind, orthogonalize)[..., ::-1]
    return _cosine(x[..., ::-1], kind, orthogonalize) * signs


@lru_cache(32)
def _matrix(name: str, n: int, like: np.dtype[Any], *options: Any) -> Any:
    kind, norm, orthogonalize = options
    matrix = getattr(scipy.fft, name)(np.eye(n), kind, norm=norm, orthogonalize=orthogonalize)
    return matrix.astype(like)


def _trigonometric(
    name: str,
    x: Array,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Any = None,
    *,
    orthogonalize: bool | None = None,
) -> Any:
    if type not in _COSINES:
        raise ValueError(f"the type must be 1, 2, 3 or 4, not {type!r}")
    if is_complex(x):  # for which SciPy ignores `orthogonalize`
        return by_parts(lambda part: _trigonometric(name, part, type, n, axis, norm), x)
    x = np.moveaxis(inexact(x), normal_axis(axis, np.ndim(x)), -1)
    n = x.shape[-1] if n is None else operator.index(n)
    x = with_length(x, n, x.ndim - 1)
    if n <= _LARGEST_MATRIX:
        y = x @ _matrix(name, n, dtype(x), type, norm, orthogonalize)
        return fresh(np.moveaxis(y, -1, axis))
    is_inverse, is_cosine = name.startswith("i"), name.endswith("dct")
    power = power_of_length(is_inverse, norm)
    period = 2 * (n if type != 1 else n - 1 if is_cosine else n + 1)
    kind = 5 - type if is_inverse and type in (2, 3) else type
    transform: Callable[..., Any] = _cosine if is_cosine else _sine
    y = transform(x, kind, norm == "ortho" if orthogonalize is None else orthogonalize)
    return fresh(np.moveaxis(y * period**-power if power else y, -1, axis))


def _trigonometric_n(
    name: str,
    x: Array,
    type: int = 2,
    s: Any = None,
    axes: Axes = None,
    norm: Any = None,
    *,
    orthogonalize: bool | None = None,
) -> Any:
    for n, axis in zip(*sizes_and_axes(x, s, axes), strict=True):
        x = _trigonometric(name, x, type, n, axis, norm, orthogonalize=orthogonalize)
    return x


for _name in ["dct", "idct", "dst", "idst"]:
    _covers(_name)(partial(_trigonometric, _name))
    _covers(f"{_name}n")(partial(_trigonometric_n, _name))
