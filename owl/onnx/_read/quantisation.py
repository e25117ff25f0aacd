"""Translations of the operators on quantised tensors, whose integers stand for a grid of floats."""

import functools
import math
from typing import Any

import numpy as np

from owl._interchange import operations
from owl._primitives import elementwise as ew
from owl._primitives import layout, linalg
from owl._primitives.reductions import normal_axis
from owl._tracing.values import FLOAT32, FLOAT64, Value, dtype_of, shape_of
from owl.backends._protocol import DType
from owl.onnx._read.values import DTYPES, Translation
from owl.onnx._read.windows import Sizes, convolve

_INT32 = np.dtype(np.int32)


def _spread(w: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """Line a scale or a zero point up with x. There may be one, or one per index or block."""
    shape = shape_of(x)
    if math.prod(shape_of(w)) == 1:
        return layout.reshape(w, ())
    axis = normal_axis(axis, len(shape))
    if block_size:
        return operations.take(w, np.arange(shape[axis]) // block_size, axis)
    return layout.reshape(w, shape_of(w) + (1,) * (len(shape) - 1 - axis))


def _saturated(x: Value, zero: Value, dtype: DType) -> Value:
    y, limits = ew.add(ew.round(x), layout.cast(zero, dtype_of(x))), np.iinfo(dtype)
    return layout.cast(ew.minimum(ew.maximum(y, limits.min), limits.max), dtype)


def _quantise(
    x: Value,
    scale: Value,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Value:
    zero = DTYPES.get(output_dtype, np.dtype(np.uint8)).type(0) if zero is None else zero
    scale, zero = (_spread(w, x, axis, block_size) for w in (scale, zero))
    return _saturated(ew.div(x, scale), zero, dtype_of(zero))


def _dequantise(
    x: Value,
    scale: Value,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    y = _centred(x, zero if zero is None else _spread(zero, x, axis, block_size), FLOAT32)
    y = ew.mul(y, _spread(scale, x, axis, block_size))
    return layout.cast(y, DTYPES.get(output_dtype, dtype_of(scale)))


def _centred(x: Value, zero: Any, dtype: DType = FLOAT64) -> Value:
    """Sums of products of small integers are exact in float64, where the kernels are fast."""
    return ew.sub(layout.cast(x, dtype), 0 if zero is None else layout.cast(zero, dtype))


def _by_row(w: Any) -> Any:
    return layout.reshape(w, (*shape_of(w), 1)) if len(shape_of(w)) == 1 and w.shape[0] > 1 else w


def _integer_matmul(a: Value, b: Value, a_zero: Any = None, b_zero: Any = None) -> Value:
    return layout.cast(linalg.matmul(_centred(a, _by_row(a_zero)), _centred(b, b_zero)), _INT32)


def _quantised_matmul(*inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    y = layout.cast(_integer_matmul(a, b, a_zero, b_zero), FLOAT32)
    gain = ew.div(ew.mul(_by_row(a_scale), b_scale), scale)
    return _saturated(ew.mul(y, gain), zero, dtype_of(zero))


def _integer_conv(
    x: Value,
    w: Value,
    x_zero: Any = None,
    w_zero: Any = None,
    bias: Any = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
) -> Value:
    x, w = _centred(x, x_zero), _centred(w, w_zero if w_zero is None else _spread(w_zero, w, 0))
    y = convolve(
        x, w, bias, group=group, auto_pad=auto_pad, strides=strides, dilations=dilations, pads=pads
    )
    return layout.cast(y, _INT32)


@functools.wraps(_integer_conv)  # whose attributes it has
def _quantised_conv(*inputs: Any, **attributes: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    y = layout.cast(_integer_conv(x, w, x_zero, w_zero, *bias, **attributes), FLOAT32)
    gain = ew.div(ew.mul(x_scale, _spread(w_scale, y, 1)), scale)
    return _saturated(ew.mul(y, gain), zero, dtype_of(zero))


QUANTISATION: dict[str, Translation] = {
    "ConvInteger": _integer_conv,
    "DequantizeLinear": _dequantise,
    "MatMulInteger": _integer_matmul,
    "QLinearConv": _quantised_conv,
    "QLinearMatMul": _quantised_matmul,
    "QuantizeLinear": _quantise,
}
