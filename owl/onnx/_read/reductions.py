"""Translations of the operators that work along axes: reductions, running sums and softmax."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl import maths
from owl._handle.operands import as_value
from owl._interchange import operations
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions, sequences
from owl._primitives.reductions import normal_axis
from owl._tracing.values import Value, dtype_of, shape_of
from owl.onnx._read.layouts import axes_of, flatten
from owl.onnx._read.values import Translation, number, one_of

Reduce = Callable[[Value, Any, bool], Any]

_sum = reductions.sum.over


def _reduction(reduce: Reduce, if_empty: float | None = None) -> Translation:
    def translation(
        x: Value, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Any:
        shape = shape_of(x)
        chosen = sorted(axes_of(axes, len(shape)))
        chosen = chosen if chosen or noop_with_empty_axes else list(range(len(shape)))
        if if_empty is not None and any(shape[axis] == 0 for axis in chosen):
            like = _sum(x, chosen, bool(keepdims))
            return layout.full(shape_of(like), _nearest(if_empty, dtype_of(x)), dtype_of(x))
        return reduce(x, tuple(chosen), bool(keepdims))

    return translation


def _nearest(infinity: float, dtype: np.dtype[Any]) -> float:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if infinity > 0 else np.iinfo(dtype).min
    return infinity > 0 if dtype.kind == "b" else infinity


def _l1(x: Value, axes: Any, keepdims: bool) -> Value:
    return _sum(ew.abs(x), axes, keepdims)


def _arg_extremum(primitive: Callable[[Value], Value]) -> Translation:
    def translation(x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
        shape = shape_of(x)
        axis = normal_axis(axis, len(shape))
        x = layout.flip(x, [axis] * bool(select_last_index))
        y = primitive(layout.move_axis(x, axis, -1))
        y = ew.sub(shape[axis] - 1, y) if select_last_index else y
        return layout.reshape(y, (*shape[:axis], 1, *shape[axis + 1 :])) if keepdims else y

    return translation


def _running(running: Callable[..., Any], neutral: int) -> Translation:
    return lambda x, axis, *, exclusive, reverse: operations.accumulate(
        running, neutral, x, number(axis), bool(exclusive), bool(reverse)
    )


def _softmax(along: Callable[[Value, int], Any]) -> Translation:
    def translation(x: Value, *, axis: int, opset: int) -> Any:
        shape = shape_of(x)
        axis = normal_axis(axis, len(shape))
        if 0 in shape:
            return x
        if opset >= 13 or axis == len(shape) - 1:
            return along(x, axis)
        # It once worked on all the axes from that one on.
        return layout.reshape(as_value(along(flatten(x, axis=axis), 1)), shape)

    return translation


def _hardmax(x: Value, axis: int) -> Value:
    winners = sequences.argmax(layout.move_axis(x, axis, -1))
    return operations.one_hot(winners, shape_of(x)[axis], 1.0, 0.0, axis)


def _lp_normalisation(x: Value, *, axis: int, p: int) -> Value:
    norm = one_of("p", p, {1: _l1, 2: reductions.norm.over})(
        x, (normal_axis(axis, len(shape_of(x))),), True
    )
    return ew.div(x, ew.where(ew.equal(norm, 0), 1, norm))


REDUCTIONS: dict[str, Translation] = {
    "ArgMax": _arg_extremum(sequences.argmax),
    "ArgMin": _arg_extremum(sequences.argmin),
    "CumProd": _running(np.cumprod, 1),
    "CumSum": _running(np.cumsum, 0),
    "Hardmax": _softmax(_hardmax),
    "LogSoftmax": _softmax(maths.log_softmax),
    "LpNormalization": _lp_normalisation,
    "ReduceL1": _reduction(_l1),
    "ReduceL2": _reduction(reductions.norm.over),
    "ReduceLogSum": _reduction(lambda x, *how: ew.log(_sum(x, *how))),
    "ReduceLogSumExp": _reduction(
        lambda x, axes, keepdims: maths.logsumexp(x, axes, keepdims=keepdims), -math.inf
    ),
    "ReduceMax": _reduction(reductions.max.over, -math.inf),
    "ReduceMean": _reduction(reductions.mean),
    "ReduceMin": _reduction(reductions.min.over, math.inf),
    "ReduceProd": _reduction(operations.product),
    "ReduceSum": _reduction(_sum),
    "ReduceSumSquare": _reduction(lambda x, *how: _sum(ew.mul(x, x), *how)),
    "Softmax": _softmax(maths.softmax),
}
