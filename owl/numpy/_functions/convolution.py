"""``np.convolve`` and ``np.correlate``, by the kernels of `owl.maths.conv1d`."""

from functools import partial
from typing import Any

import numpy as np

from owl import maths
from owl._primitives import sequences
from owl.numpy._covering.table import (
    Array,
    applied,
    bilinear,
    converted,
    covers,
    fresh,
    is_complex,
    is_known_finite,
)

_MODES = {0: "valid", 1: "same", 2: "full"}


def _sliding_products(padding: tuple[int, int], a: Any, v: Any) -> Any:
    return fresh(maths.conv1d(a[None, :, None], v[:, None, None], padding=[padding])[0, :, 0])


@covers("convolve")
def _convolve(a: Array, v: Array, mode: Any = "full") -> Any:
    long, short = sorted((np.atleast_1d(a), np.atleast_1d(v)), key=len, reverse=True)
    if long.ndim != 1 or short.ndim != 1 or not len(short):
        raise ValueError("both operands must be vectors, and not empty")
    overhang, mode = len(short) - 1, _MODES.get(mode, mode)
    paddings = {
        "full": (overhang, overhang),
        "same": (overhang - overhang // 2, overhang // 2),
        "valid": (0, 0),
    }
    if mode not in paddings:
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    to = np.result_type(long, short)
    if to.kind not in "fc":  # floats would round them, so they are left to NumPy
        y = np.zeros(len(long) - overhang + sum(paddings[mode]), to)
    else:
        real = np.finfo(to).dtype
        signal, taps = (converted(x, None if is_complex(x) else real) for x in (long, short[::-1]))
        y = bilinear(partial(_sliding_products, paddings[mode]), signal, taps)
        # An infinite tap, or a NaN, must not meet the padding's zeros.
        if to.kind == "f" and (mode == "valid" or is_known_finite(short)):
            return y
    return applied(sequences.mend_convolve, y, long, short, mode=mode)


@covers("correlate")
def _correlate(a: Array, v: Array, mode: Any = "valid") -> Any:
    if np.ndim(a) != 1 or np.ndim(v) != 1:
        raise ValueError("both operands must be vectors")
    if len(a) < len(v):  # NumPy swaps them, which matters to how "same" is centred
        return fresh(_conjugate(_correlate(v, a, mode))[::-1])
    return _convolve(a, _conjugate(v)[::-1], mode)


def _conjugate(x: Any) -> Any:
    return np.conj(x) if is_complex(x) else x
