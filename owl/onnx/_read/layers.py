"""Translations of the matrix products and the normalisations."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from owl._interchange import operations
from owl._primitives import elementwise as ew
from owl._primitives import layout, linalg, reductions, solvers
from owl._primitives.reductions import normal_axis
from owl._tracing.values import FLOAT32, Value, shape_of
from owl.onnx._read.values import Translation, bounded


def _gemm(
    a: Value, b: Value, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Value:
    if len(shape_of(b)) != 2:
        raise ValueError("the second factor must be a matrix")
    a = linalg.swap(a) if transA and len(shape_of(a)) > 1 else a
    y = linalg.matmul(a, linalg.swap(b) if transB else b)
    y = y if alpha == 1 else ew.mul(y, alpha)
    return y if c is None or beta == 0 else ew.add(y, c if beta == 1 else ew.mul(c, beta))


def per_channel(w: Value, x: Value) -> Value:
    """Line a weight up with x's axes from the second on."""
    shape = shape_of(w)
    return layout.reshape(w, shape + (1,) * (len(shape_of(x)) - 1 - len(shape)))


def _standardised(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """Return x at mean 0 and variance 1, with its mean and the factor that it took."""
    mean = reductions.mean(x, axes, True)
    centred = ew.sub(x, mean)
    factor = ew.div(1, ew.sqrt(ew.add(reductions.mean(ew.sqr(centred), axes, True), epsilon)))
    return ew.mul(centred, factor), mean, factor


def _layer_norm(x: Value, scale: Value, bias: Any = None, *, axis: int, epsilon: float) -> Any:
    """The standard's definition takes the variance from raw moments, which cancel."""
    rank = len(shape_of(x))
    y, *statistics = _standardised(x, list(range(normal_axis(axis, rank), rank)), epsilon)
    y = ew.mul(y, scale)
    return [y if bias is None else ew.add(y, bias), *(layout.cast(s, FLOAT32) for s in statistics)]


def _group_norm(x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float) -> Value:
    batch, channels, *image = shape = shape_of(x)
    x = layout.reshape(x, (batch, num_groups, channels // num_groups, math.prod(image)))
    # Before opset 21 there was one weight for each group, and not for each channel.
    scale, bias = (
        layout.reshape(w, (num_groups, math.prod(shape_of(w)) // num_groups, 1))
        for w in (scale, bias)
    )
    return layout.reshape(ew.add(ew.mul(_standardised(x, [2, 3], epsilon)[0], scale), bias), shape)


def _instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    y = _standardised(x, list(range(2, len(shape_of(x)))), epsilon)[0]
    return ew.add(ew.mul(y, per_channel(scale, x)), per_channel(bias, x))


def _batch_norm(
    x: Value,
    *weights: Value,
    epsilon: float,
    momentum: float,
    outputs: int,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
) -> list[Value]:
    scale, bias, *running = weights
    statistics = running
    if training_mode or outputs > 1:
        axes = [0, *range(2, len(shape_of(x)))] if spatial else [0]
        mean = reductions.mean(x, axes)
        statistics = [mean, reductions.mean(ew.sqr(ew.sub(x, per_channel(mean, x))), axes)]
        pairs = zip(running, statistics, strict=True)
        running = [ew.add(ew.mul(old, momentum), ew.mul(new, 1 - momentum)) for old, new in pairs]
    scale, bias, mean, variance = (per_channel(w, x) for w in (scale, bias, *statistics))
    return [operations.batch_norm(x, scale, bias, mean, variance, epsilon), *running]


def _local_response(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    channels = shape_of(x)[1]
    before, after = (min(n, channels) for n in bounded([(size - 1) // 2, size // 2]))
    pads = [(before, after) if axis == 1 else (0, 0) for axis in range(len(shape_of(x)))]
    squares = operations.pad(ew.sqr(x), pads)
    starts = range(before + after + 1)
    total = functools.reduce(
        ew.add, (operations.take(squares, slice(i, i + channels), 1) for i in starts)
    )
    return ew.div(x, ew.power(ew.add(ew.mul(total, alpha / size), bias), beta))


LAYERS: dict[str, Translation] = {
    "BatchNormalization": _batch_norm,
    "Det": lambda x: solvers.det(x),
    "Einsum": lambda *xs, equation: operations.einsum(equation, xs),
    "Gemm": _gemm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LRN": _local_response,
    "LayerNormalization": _layer_norm,
    "MatMul": lambda a, b: linalg.matmul(a, b),
}
