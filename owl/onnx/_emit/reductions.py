"""The primitives that work along an axis: reductions, running totals and order."""

import math
from functools import partial

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.sequences import searchsorted
from owl._tracing.values import FLOAT32, FLOAT64, INT64, Computed, Spec, Value
from owl.backends._protocol import Kernel, Shape
from owl.onnx._emit.layout import resized, take
from owl.onnx._emit.loops import scanned
from owl.onnx._emit.nodes import Operand, Tensor, cast, current_scope, made_by, op, several

# ONNX Runtime adds terms one after another, where NumPy adds them in pairs.
_MOST_TERMS_IN_FLOAT32 = 4096


def _reduced(op_type: str, x: Operand, axes: Shape, keepdims: bool) -> Tensor:
    shape = reductions.sum.infer(x, axes=axes, keepdims=keepdims).shape
    return op(op_type, x, axes, shape=shape, keepdims=int(keepdims))


def _sum(x: Tensor, *, axes: Shape, keepdims: bool) -> Computed:
    is_long = math.prod(x.shape[axis] for axis in axes) > _MOST_TERMS_IN_FLOAT32
    if x.dtype == FLOAT32 and current_scope().has_free_sizes:
        for axis in reversed(axes):  # which keeps each sum short, whatever the image's size
            x = _reduced("ReduceSum", x, (axis,), keepdims)
        return x
    if x.dtype == FLOAT32 and is_long:
        return cast(_reduced("ReduceSum", cast(x, FLOAT64), axes, keepdims), FLOAT32)
    are_small = (node := made_by(x, "Cast")) and node.inputs[0].dtype.itemsize <= 2
    if x.dtype.kind == "f" or (are_small and x.dtype == INT64):
        return _reduced("ReduceSum", x, axes, keepdims)
    shape = reductions.sum.infer(Spec(x.shape, x.dtype), axes=axes, keepdims=keepdims).shape
    for axis in reversed(axes):  # ONNX Runtime's ReduceSum rounds integers to floats
        x = take(op("CumSum", x, axis), -1, axis)
    return layout.reshape(x, shape)


def _extremum(op_type: str, x: Tensor, *, axes: Shape, keepdims: bool) -> Computed:
    """ONNX's extrema pass over NaN, so the NaNs are added in."""
    y = _reduced(op_type, x, axes, keepdims)
    if x.dtype.kind != "f":
        return y
    return ew.add(y, _reduced("ReduceSum", ew.where(ew.is_nan(x), x, 0), axes, keepdims))


def _first_extremum(op_type: str, x: Tensor) -> Computed:
    place = partial(op, shape=x.shape[:-1], dtype=INT64, axis=len(x.shape) - 1, keepdims=0)
    if x.dtype.kind != "f":
        return place(op_type, x)
    nans = cast(ew.is_nan(x), x.dtype)
    return ew.where(
        _reduced("ReduceMax", nans, (len(x.shape) - 1,), False),
        place("ArgMax", nans),
        place(op_type, x),
    )


def _ascending(keys: Operand) -> Tensor:
    likes = keys, Spec(keys.shape, INT64)
    return several("TopK", [keys, keys.shape[-1:]], likes, largest=0)[1]  # which is stable


def _argsort(x: Tensor) -> Tensor:
    """Sort twice, as ONNX gives NaN no place in the order."""
    if x.dtype.kind != "f":
        return _ascending(x)
    order = _ascending(ew.where(ew.is_nan(x), math.inf, x))
    nans = op("GatherElements", cast(ew.is_nan(x), x.dtype), order, axis=-1)
    return op("GatherElements", order, _ascending(nans), axis=-1)


def _searchsorted(edges: Operand, x: Operand, *, side: str) -> Value:
    """Bisect, as the rule for a batch of edges does."""
    batch = (layout.reshape(y, (1, *y.shape)) for y in (edges, x))
    return layout.reshape(searchsorted.batch(1, (True, True), *batch, side=side), x.shape)


def _cumprod(x: Tensor) -> Value:
    def step(carry: list[Operand], rows: list[Operand]) -> list[Operand]:
        return [ew.mul(*carry, *rows)] * 2

    ones = layout.full(x.shape[:-1], 1, x.dtype)
    _, products = scanned(step, [ones], [layout.move_axis(x, -1, 0)])
    return layout.move_axis(products, 0, -1)


def _matmul(a: Operand, b: Operand) -> Tensor:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return op("MatMul", a, b, shape=resized(stack + a.shape[-2:], len(stack) + 1, b.shape[-1]))


KERNELS: dict[str, Kernel] = {
    "argmax": partial(_first_extremum, "ArgMax"),
    "argmin": partial(_first_extremum, "ArgMin"),
    "argsort": _argsort,
    "cumprod": _cumprod,
    "cumsum": lambda x, *, axis: op("CumSum", x, axis),
    "matmul": _matmul,
    "max": partial(_extremum, "ReduceMax"),
    "min": partial(_extremum, "ReduceMin"),
    "searchsorted": _searchsorted,
    "sum": _sum,
}
