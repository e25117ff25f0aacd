"""TensorFlow's operations as owl's primitives.

A translation takes the inputs and then every attribute by keyword, and gives a value, or a list of
them for several outputs. An input that decides a shape must be plain: a constant, or computed from
constants and shapes.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl import maths
from owl.primitives import elementwise as ew
from owl.primitives import indexing, layout, linalg, reductions, sequences, solvers
from owl.primitives.dispatch import PRIMITIVES
from owl.primitives.handle import wrap
from owl.primitives.operands import as_dtype, as_shape, as_value
from owl.primitives.reductions import normal_axes, normal_axis
from owl.primitives.solvers import hermitian
from owl.primitives.special import NUMPY
from owl.primitives.subscript import Subscript
from owl.primitives.values import INT64, Value, dtype_of, shape_of
from owl.tensorflow._kernels import SAME_MEANING
from owl.tensorflow._layers import LAYERS, plain
from owl.tensorflow._operations import Operation
from owl.tensorflow._types import Type

Translation = Callable[..., Any]

# Attributes of which only one value is translated.
_REQUIRED = {"is_training": False, "batch_dims": 0, "incompatible_shape_error": True}
_ELEMENTS = {Type(np.dtype(code)) for code in "?bBhHiIqQfdFD"}

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def unsupported_form(operation: Operation) -> str | None:
    """Name what keeps an operation of a known kind from being translated."""
    for output in operation.outputs:
        if output.type not in _ELEMENTS:
            return str(output.type)
    for name, required in _REQUIRED.items():
        if name in operation.signature.kinds and operation.attribute(name) != required:
            return f"{name}={operation.attribute(name)}"
    return None


def _of_inputs(function: Callable[..., Value]) -> Translation:
    """Translate an operation whose attributes are only types."""
    return lambda *inputs, **_: as_value(function(*inputs))


def _elu(x: Value, alpha: float = 1) -> Value:
    is_negative = ew.less(x, 0)
    return ew.where(is_negative, ew.mul(ew.expm1(ew.where(is_negative, x, 0)), alpha), x)


def _divide(a: Value, b: Value) -> Value:
    if dtype_of(a).kind in "fc":
        return ew.div(a, b)
    return ew.floor_divide(ew.sub(a, NUMPY["fmod"](a, b)), b)


def _select(mask: Value, a: Value, b: Value) -> Value:
    """A vector of conditions chooses along the first axis."""
    extra = len(shape_of(a)) - len(shape_of(mask))
    return ew.where(layout.reshape(mask, shape_of(mask) + (1,) * extra), a, b)


def _reduction(reduce: Callable[[Value, Any, bool], Value]) -> Translation:
    def translation(x: Value, axes: Value, *, keep_dims: bool, **_: Any) -> Value:
        chosen = sorted({normal_axis(axis, len(shape_of(x))) for axis in np.ravel(plain(axes))})
        return layout.cast(reduce(x, chosen, keep_dims), dtype_of(x))

    return translation


def _product(x: Value, axes: list[int], keepdims: bool) -> Value:
    return as_value(np.prod(wrap(x), axis=tuple(axes), keepdims=keepdims))


def _arg_extremum(primitive: Callable[[Value], Value]) -> Translation:
    return lambda x, axis, *, output_type, **_: layout.cast(
        primitive(layout.move_axis(x, plain(axis), -1)), output_type.dtype
    )


def _cumsum(x: Value, axis: Value, *, exclusive: bool, reverse: bool, **_: Any) -> Value:
    along = normal_axis(plain(axis), len(shape_of(x)))
    x = layout.flip(x, [along] * reverse)
    if exclusive and shape_of(x)[along]:
        first, most = (
            layout.slice_along(x, along, slice(0, n, 1)) for n in (1, x.shape[along] - 1)
        )
        x = layout.concatenate([layout.zeros_like(first), most], along)
    return layout.flip(sequences.cumsum(x, axis=along), [along] * reverse)


def _matmul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool, **_: Any) -> Value:
    return linalg.matmul(linalg.swap(a) if transpose_a else a, linalg.swap(b) if transpose_b else b)


def _batch_matmul(a: Value, b: Value, *, adj_x: bool, adj_y: bool, **_: Any) -> Value:
    return linalg.matmul(hermitian(a) if adj_x else a, hermitian(b) if adj_y else b)


def _solve(a: Value, b: Value, *, adjoint: bool, lower: bool | None = None, **_: Any) -> Value:
    triangular = solvers.solve_lower if lower != adjoint else solvers.solve_upper
    return (solvers.solve if lower is None else triangular)(hermitian(a) if adjoint else a, b)


def _einsum(xs: list[Value], *, equation: str, **_: Any) -> Value:
    return as_value(np.einsum(equation, *map(wrap, xs)))


def _reshape(x: Value, shape: Value, **_: Any) -> Value:
    return layout.reshape(x, as_shape(plain(shape), size=math.prod(shape_of(x))))


def _expand_dims(x: Value, axis: Value, **_: Any) -> Value:
    shape = shape_of(x)
    at = normal_axis(np.ravel(plain(axis))[0], len(shape) + 1)
    return layout.reshape(x, (*shape[:at], 1, *shape[at:]))


def _squeeze(x: Value, *, squeeze_dims: tuple[int, ...], **_: Any) -> Value:
    shape = shape_of(x)
    axes = [normal_axis(axis, len(shape)) for axis in squeeze_dims]
    return layout.reshape(x, layout.without(shape, *axes) if axes else [n for n in shape if n != 1])


def _key(
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    **_: Any,
) -> tuple[Any, ...]:
    """Recover what stood between the square brackets of a strided slice."""
    key: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(*map(plain, (begin, end, strides)), strict=True)):
        if (ellipsis_mask | new_axis_mask) >> i & 1:
            key.append(... if ellipsis_mask >> i & 1 else None)
        elif shrink_axis_mask >> i & 1:
            key.append(start)
        else:
            start, stop = (
                None if begin_mask >> i & 1 else start,
                None if end_mask >> i & 1 else stop,
            )
            key.append(slice(start, stop, step))
    return tuple(key)


def _strided_slice(x: Value, *bounds: Value, **masks: Any) -> Value:
    return Subscript(_key(*bounds, **masks), shape_of(x)).get(x)


def _strided_update(x: Value, *inputs: Value, **masks: Any) -> Value:
    return Subscript(_key(*inputs[:-1], **masks), shape_of(x)).put(x, inputs[-1])


def _strided_slice_grad(shape: Value, *inputs: Value, **masks: Any) -> Value:
    zeros = layout.full(as_shape(plain(shape)), 0, dtype_of(inputs[-1]))
    return _strided_update(zeros, *inputs, **masks)


def _slice(x: Value, begin: Value, size: Value, **_: Any) -> Value:
    triples = list(zip(plain(begin), plain(size), shape_of(x), strict=True))
    if not all(0 <= start <= start + max(length, 0) <= n for start, length, n in triples):
        raise ValueError("the slice doesn't lie inside the tensor")
    index = tuple(slice(i, n if length < 0 else i + length, 1) for i, length, n in triples)
    return indexing.take_slice(x, index=index)


def _split(x: Value, sizes: list[int], axis: int) -> list[Value]:
    rest = shape_of(x)[axis] - sum(sizes) - 1
    return [as_value(y) for y in maths.split(x, [rest if n < 0 else n for n in sizes], axis)]


def _split_evenly(axis: Value, x: Value, *, num_split: int, **_: Any) -> list[Value]:
    return _split(x, [shape_of(x)[plain(axis)] // num_split] * num_split, plain(axis))


def _unpack(x: Value, *, num: int, axis: int, **_: Any) -> list[Value]:
    axis = normal_axis(axis, len(shape_of(x)))
    if shape_of(x)[axis] != num:
        raise ValueError(f"axis {axis} must have size {num}")
    return [layout.slice_along(x, axis, i) for i in range(num)]


def _gather(x: Value, indices: Value, axis: Value = 0, **_: Any) -> Value:
    leading = normal_axis(plain(axis), len(shape_of(x)))
    # TensorFlow refuses a negative index, which owl would count from the end.
    indices = ew.where(ew.less(indices, 0), shape_of(x)[leading], layout.cast(indices, INT64))
    return Subscript((*[layout.WHOLE] * leading, indices), shape_of(x)).get(x)


def _one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int, **_: Any) -> Value:
    is_hot = ew.equal(_expand_dims(indices, -1), np.arange(plain(depth)))
    return layout.move_axis(ew.where(is_hot, on, off), -1, axis)


def _band(x: Value, lower: Value, upper: Value, **_: Any) -> Value:
    below, above = (math.inf if n < 0 else n for n in map(plain, (lower, upper)))
    depth = np.subtract.outer(*map(np.arange, shape_of(x)[-2:]))
    return ew.where((depth <= below) & (-depth <= above), x, dtype_of(x).type(0))


def _segment_sum(values: Value, indices: Value, count: Value, **_: Any) -> Value:
    size = plain(count)  # rows with a negative index go to one more segment, which is dropped
    inside = ew.where(ew.less(indices, 0), size, indexing.check_index(ew.maximum(indices, 0), size))
    return layout.slice_along(
        indexing.scatter_add(values, inside, size=size + 1), 0, slice(0, size, 1)
    )


def _pad(x: Value, paddings: Value, fill: Value = 0, **_: Any) -> Value:
    pairs = list(zip(shape_of(x), plain(paddings), strict=True))
    shape = tuple(n + sum(pads) for n, pads in pairs)
    inside = tuple(slice(before, before + n, 1) for n, (before, _) in pairs)
    border = layout.broadcast_to(layout.cast(fill, dtype_of(x)), shape)
    return indexing.update_slice(border, x, index=inside)


def _mirror_pad(x: Value, paddings: Value, *, mode: str, **_: Any) -> Value:
    style: Any = mode.lower()
    for axis, pads in enumerate(plain(paddings)):
        x = _gather(x, np.pad(np.arange(shape_of(x)[axis]), pads, style), axis) if any(pads) else x
    return x


def _space_to_batch(x: Value, block_shape: Value, paddings: Value, **_: Any) -> Value:
    blocks = plain(block_shape)
    rank, rest = len(blocks), shape_of(x)[len(blocks) + 1 :]
    x = _pad(x, np.array([(0, 0), *plain(paddings), *[(0, 0)] * len(rest)]))
    coarse = [n // block for n, block in zip(x.shape[1:], blocks, strict=False)]
    x = layout.reshape(x, (x.shape[0], *itertools.chain(*zip(coarse, blocks, strict=True)), *rest))
    x = layout.transpose(x, _blocks_first(rank, len(x.shape)))
    return layout.reshape(x, (math.prod(x.shape[: rank + 1]), *coarse, *rest))


def _batch_to_space(x: Value, block_shape: Value, crops: Value, **_: Any) -> Value:
    blocks = plain(block_shape)
    rank, batch = len(blocks), shape_of(x)[0] // math.prod(blocks)
    fine, rest = np.multiply(x.shape[1 : rank + 1], blocks).tolist(), x.shape[rank + 1 :]
    x = layout.reshape(x, (*blocks, batch, *x.shape[1:]))
    x = layout.transpose(x, layout.inverse_permutation(_blocks_first(rank, len(x.shape))))
    kept = (slice(before, n - after) for n, (before, after) in zip(fine, plain(crops), strict=True))
    shape = (batch, *fine, *rest)
    return Subscript((layout.WHOLE, *kept), shape).get(layout.reshape(x, shape))


def _blocks_first(rank: int, total: int) -> list[int]:
    """Order the axes [batch, coarse, block, ..., rest] as [blocks, batch, coarse ones, rest]."""
    end = 2 * rank + 1
    return [*range(2, end, 2), 0, *range(1, end, 2), *range(end, total)]


def _measure(size: Callable[[Any], Any]) -> Translation:
    return lambda x, *, out_type=Type.INT32, **_: np.array(size(shape_of(x)), out_type.dtype)


def _filled(number: int) -> Translation:
    return lambda x, **_: layout.full(shape_of(x), number, dtype_of(x))


_OF_INPUTS: dict[str, Callable[..., Value]] = {
    **{op_name: PRIMITIVES[name] for name, op_name in SAME_MEANING.items()},
    **dict.fromkeys(("Identity", "PlaceholderWithDefault", "Snapshot"), lambda x: x),
    "Add": ew.add,
    "AddN": lambda xs: functools.reduce(ew.add, xs),
    "BroadcastTo": lambda x, shape: layout.broadcast_to(x, as_shape(plain(shape))),
    "ClipByValue": lambda x, low, high: ew.maximum(ew.minimum(x, high), low),
    "Complex": lambda a, b: ew.add(a, ew.mul(b, 1j)),
    "ComplexAbs": ew.magnitude,
    "ConcatV2": lambda xs, axis: layout.concatenate(
        xs, normal_axis(plain(axis), len(shape_of(xs[0])))
    ),
    "Div": _divide,
    "DivNoNan": lambda a, b: ew.where(ew.equal(b, 0), 0, ew.div(a, ew.where(ew.equal(b, 0), 1, b))),
    "Elu": _elu,
    "Fill": lambda shape, value: layout.broadcast_to(value, as_shape(plain(shape))),
    "FloorDiv": lambda a, b: (
        ew.floor(ew.div(a, b)) if dtype_of(a).kind == "f" else ew.floor_divide(a, b)
    ),
    "Greater": ew.greater,
    "GreaterEqual": ew.greater_equal,
    "Imag": layout.imag,
    "IsFinite": ew.is_finite,
    "IsNan": ew.is_nan,
    "L2Loss": lambda x: ew.mul(reductions.sum.over(ew.sqr(x)), 0.5),
    "LogSoftmax": maths.log_softmax,
    "MatrixDeterminant": solvers.det,
    "Mod": NUMPY["fmod"],
    "Range": lambda *bounds: np.arange(*map(plain, bounds), dtype=dtype_of(bounds[0])),
    "Real": layout.real,
    "Reciprocal": lambda x: ew.div(1, x),
    "Relu6": lambda x: ew.where(ew.less_equal(6, x), 6, ew.relu(x)),
    "ReverseV2": lambda x, axes: layout.flip(x, normal_axes(plain(axes), len(shape_of(x)))),
    "Round": ew.round,
    "Rsqrt": lambda x: ew.div(1, ew.sqrt(x)),
    "Select": _select,
    "Selu": lambda x: ew.mul(_elu(x, _SELU_ALPHA), _SELU_SCALE),
    "Softmax": maths.softmax,
    "Softplus": ew.softplus,
    "Softsign": ew.softsign,
    "SquaredDifference": lambda a, b: ew.mul(layout.conj(ew.sub(a, b)), ew.sub(a, b)),
    "StopGradient": layout.stop_gradient,
    "Tile": lambda x, multiples: maths.tile(x, plain(multiples)),
    "Transpose": lambda x, axes: layout.transpose(x, normal_axes(plain(axes), len(shape_of(x)))),
}

TRANSLATIONS: dict[str, Translation] = {
    **{op_name: _of_inputs(function) for op_name, function in _OF_INPUTS.items()},
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2"), _batch_matmul),
    **LAYERS,
    "All": _reduction(lambda x, *how: ew.equal(reductions.sum.over(ew.logical_not(x), *how), 0)),
    "Any": _reduction(lambda x, *how: ew.as_mask(reductions.sum.over(x, *how))),
    "ArgMax": _arg_extremum(sequences.argmax),
    "ArgMin": _arg_extremum(sequences.argmin),
    "BatchToSpaceND": _batch_to_space,
    "Cast": lambda x, *, DstT, **_: layout.cast(x, as_dtype(DstT.dtype)),
    "Const": lambda *, value, **_: value,
    "Cumsum": _cumsum,
    "Einsum": _einsum,
    "ExpandDims": _expand_dims,
    "GatherV2": _gather,
    "IdentityN": lambda xs, **_: xs,
    "LeakyRelu": lambda x, *, alpha, **_: ew.where(ew.less(0, x), x, ew.mul(x, alpha)),
    "LogMatrixDeterminant": lambda x, **_: [solvers.det_sign(x), layout.real(solvers.log_det(x))],
    "MatMul": _matmul,
    "MatrixBandPart": _band,
    "MatrixInverse": lambda x, *, adjoint, **_: linalg.inv(hermitian(x) if adjoint else x),
    "MatrixSolve": _solve,
    "MatrixTriangularSolve": _solve,
    "Max": _reduction(reductions.max.over),
    "Mean": _reduction(reductions.mean),
    "Min": _reduction(reductions.min.over),
    "MirrorPad": _mirror_pad,
    "OneHot": _one_hot,
    "OnesLike": _filled(1),
    "Pack": lambda xs, *, axis, **_: layout.stack(xs, normal_axis(axis, len(shape_of(xs[0])) + 1)),
    "Pad": _pad,
    "PadV2": _pad,
    "Prod": _reduction(_product),
    "Rank": _measure(len),
    "Reshape": _reshape,
    "Shape": _measure(tuple),
    "Size": _measure(math.prod),
    "Slice": _slice,
    "SpaceToBatchND": _space_to_batch,
    "Split": _split_evenly,
    "SplitV": lambda x, sizes, axis, **_: _split(x, plain(sizes), plain(axis)),
    "Squeeze": _squeeze,
    "StridedSlice": _strided_slice,
    "StridedSliceGrad": _strided_slice_grad,
    "Sum": _reduction(reductions.sum.over),
    "TensorStridedSliceUpdate": _strided_update,
    "Unpack": _unpack,
    "UnsortedSegmentSum": _segment_sum,
    "ZerosLike": _filled(0),
}
