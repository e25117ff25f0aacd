"""Translations of the Fourier transforms. A last axis holds the real and any imaginary part."""

from typing import Any

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._interchange import operations
from owl._interchange.operations import at
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.reductions import normal_axis
from owl._tracing.values import Value, shape_of
from owl.onnx._read.values import Translation, bounded, number, one_of


def _dft(
    x: Value, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int
) -> Value:
    *shape, parts = shape_of(x)
    axis = normal_axis(-2 if axis is None else number(axis), len(shape) + 1)
    z = at(x, ..., 0)
    if one_of("the size of the last axis", parts, {1: False, 2: True}):
        z = ew.add(z, ew.mul(at(x, ..., 1), 1j))
    n = None if length is None else number(length)
    bounded([*shape[:axis], n or 1, *shape[axis + 1 :]])
    if inverse and onesided:
        return at(as_value(np.fft.irfft(wrap(z), n, axis)), ..., None)
    transform: Any = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
    y = as_value(transform(wrap(z), n, axis))
    return layout.stack([layout.real(y), layout.imag(y)], len(shape))


def _stft(x: Value, step: Value, window: Any = None, length: Any = None, *, onesided: int) -> Value:
    total = shape_of(x)[1]
    size = (
        number(length) if length is not None else total if window is None else shape_of(window)[0]
    )
    starts = np.arange(0, total - bounded([size])[0] + 1, number(step))
    bounded([shape_of(x)[0], len(starts), size])
    frames = operations.take(x, np.add.outer(starts, np.arange(size)), 1)
    frames = frames if window is None else ew.mul(frames, at(window, ..., None))
    return _dft(frames, onesided=onesided)


SIGNALS: dict[str, Translation] = {"DFT": _dft, "STFT": _stft}
