"""The primitives on complex numbers, by real arithmetic, and the Fourier transform."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from owl._compiler.rewrites.complex_parts import FORMULAS, LINEAR, VIEWS, Parts
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.special import signbit
from owl._tracing.dispatch import Primitive
from owl._tracing.values import COMPLEX128, Computed, Settings, Value
from owl.backends._protocol import DType, Kernel
from owl.onnx._emit.layout import padded, take
from owl.onnx._emit.nodes import Operand, cast, op
from owl.onnx._emit.pairs import Complex, parts


def converted(x: Operand, dtype: DType) -> Operand:
    """Give a value a complex type."""
    if x.dtype == dtype:
        return x
    real, imag = parts([x]) if x.dtype.kind == "c" else (x, layout.zeros_like(x))
    return Complex(*(cast(part, np.finfo(dtype).dtype) for part in (real, imag)))


def computed(primitive: Primitive, operands: Sequence[Operand], settings: Settings) -> Any:
    """Apply a primitive that takes or gives complex numbers, or return NotImplemented."""
    name = primitive.name
    if name in _KERNELS:
        return _KERNELS[name](*operands, **settings)
    if name in _FORMULAS:
        pair = _FORMULAS[name](*parts(operands))
    elif name in LINEAR or name in VIEWS:
        columns = zip(*(parts([x]) * (1 + (x.dtype.kind != "c")) for x in operands), strict=True)
        pair = tuple(primitive(*column, **settings) for column in columns)  # type: ignore[assignment]
    else:
        return NotImplemented
    shape = primitive.infer(*operands, **settings).shape
    return Complex(*(layout.broadcast_to(part, shape) for part in pair))


def _log(a: Value, b: Value) -> Parts:
    return ew.log(ew.hypot(a, b)), ew.atan2(b, a)


def _log1p(a: Value, b: Value) -> Parts:
    far, angle = _log(ew.add(a, 1), b)
    near = ew.mul(ew.log1p(ew.add(ew.mul(a, ew.add(a, 2)), ew.sqr(b))), 0.5)
    return ew.where(ew.less(ew.hypot(a, b), 0.5), near, far), angle


def _expm1(a: Value, b: Value) -> Parts:
    versine = ew.mul(ew.sqr(ew.sin(ew.mul(b, 0.5))), 2)
    return ew.sub(ew.mul(ew.expm1(a), ew.cos(b)), versine), _FORMULAS["exp"](a, b)[1]


def _sqrt(a: Value, b: Value) -> Parts:
    large = ew.sqrt(ew.add(ew.mul(ew.hypot(a, b), 0.5), ew.mul(ew.abs(a), 0.5)))
    small = ew.mul(ew.ratio(b, large), 0.5)
    is_left = ew.less(a, 0)
    signed = ew.where(signbit(b), ew.neg(large), large)
    return ew.where(is_left, ew.abs(small), large), ew.where(is_left, signed, small)


def _tanh(a: Value, b: Value) -> Parts:
    """Use Kahan's form, which neither cancels nor overflows."""
    rise, slope = ew.tanh(a), ew.tan(b)
    size = ew.add(ew.sqr(ew.mul(rise, slope)), 1)
    real, imag = ew.mul(rise, ew.add(ew.sqr(slope), 1)), ew.mul(slope, ew.sech_squared(a))
    return ew.div(real, size), ew.div(imag, size)


def _turned(formula: Callable[..., Parts]) -> Callable[..., Parts]:
    """Make sinh of sin, or tan of tanh."""
    return lambda a, b: formula(b, a)[::-1]


def _pow(z: Operand, w: Operand) -> Value:
    if isinstance(w, np.ndarray) and not w.shape and w.item() in range(-100, 101):
        y, square = layout.full(z.shape, 1, z.dtype), z
        for bit in reversed(f"{int(abs(w.real)):b}"):
            y, square = ew.mul(y, square) if int(bit) else y, ew.sqr(square)
        return ew.div(1, y) if w.real < 0 else y
    at_zero = ew.where(ew.less(0, layout.real(w)), z, math.nan)
    y = ew.where(ew.equal(z, 0), at_zero, ew.exp(ew.mul(w, ew.log(z))))
    return ew.where(ew.equal(w, 0), 1, y)


def _equal(z: Operand, w: Operand) -> Value:
    return ew.logical_and(*map(ew.equal, parts([z]), parts([w])))


def _fft(z: Operand, *, axis: int, inverse: bool) -> Computed:
    """Transform in double precision, as ONNX Runtime's DFT loses digits in single."""
    wide = layout.move_axis(converted(z, COMPLEX128), axis, -1)
    size = z.shape[axis]
    y = _bluestein(wide, inverse) if size & (size - 1) else _dft(wide, inverse)
    return converted(layout.move_axis(y, -1, axis), z.dtype)


def _dft(z: Operand, inverse: bool) -> Operand:
    """Transform a last axis whose size is a power of two. Swapping the parts inverts that."""
    if z.shape[-1] == 1:
        return z
    order = slice(None, None, -1 if inverse else 1)
    shape = (math.prod(z.shape[:-1]), z.shape[-1], 1)
    columns = [layout.reshape(part, shape) for part in parts([z])[order]]
    y = op("DFT", layout.concatenate(columns, 2), axis=1)
    return Complex(*[layout.reshape(take(y, i, 2), z.shape) for i in range(2)][order])


def _bluestein(z: Operand, inverse: bool) -> Operand:
    """Transform by a convolution with a chirp, whose angles ONNX Runtime's own rounds too soon."""
    size, last = z.shape[-1], len(z.shape) - 1
    length, steps = 1 << (2 * size - 2).bit_length(), np.arange(size)
    chirp = np.exp((1j if inverse else -1j) * np.pi * (steps**2 % (2 * size) / size))
    kernel = np.zeros(length, complex)
    kernel[steps] = kernel[-steps] = chirp.conj() / length
    long = Complex(*(padded(x, {last: (0, length - size)}) for x in parts([ew.mul(z, chirp)])))
    y = _dft(ew.mul(_dft(long, False), np.fft.fft(kernel)), True)
    return ew.mul(layout.slice_along(y, last, slice(0, size, 1)), chirp)


_FORMULAS: dict[str, Callable[..., Parts]] = FORMULAS | {
    "cosh": lambda a, b: FORMULAS["cos"](ew.neg(b), a),
    "expm1": _expm1,
    "join_parts": lambda a, b: (a, b),
    "log": _log,
    "log1p": _log1p,
    "sinh": _turned(FORMULAS["sin"]),
    "sqrt": _sqrt,
    "tan": _turned(_tanh),
    "tanh": _tanh,
}
_KERNELS: dict[str, Kernel] = {
    "cast": lambda x, *, dtype: converted(x, dtype),
    "equal": _equal,
    "fft": _fft,
    "imag": lambda z: z.imag,
    "log10": lambda z: ew.mul(ew.log(z), 1 / math.log(10)),
    "log2": lambda z: ew.mul(ew.log(z), 1 / math.log(2)),
    "not_equal": lambda z, w: ew.logical_not(_equal(z, w)),
    "numpy_exp2": lambda z: ew.exp(ew.mul(z, math.log(2))),
    "pow": _pow,
    "real": lambda z: z.real,
}
