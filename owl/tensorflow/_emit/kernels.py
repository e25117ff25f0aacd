"""Owl's primitives as TensorFlow's operations, with NumPy's meaning where the two differ.

Operands are nodes with known shapes, so kernels may call other primitives on them.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from owl._interchange.compositions import (
    are_small,
    cells,
    flat,
    floored_quotient,
    positions,
    scattered,
)
from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout, reductions
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import FLOAT64, INT64, Computed, Shaped, Value, shape_of
from owl.backends._native import native
from owl.backends._protocol import DType, Index, Kernel, Shape
from owl.backends._selection import using
from owl.tensorflow._emit.building import after, cast, constant, op, output
from owl.tensorflow._node import Node
from owl.tensorflow._raw.running import peek

# The most axes that TensorFlow's kernels take.
_BROADCAST_AXES, _SLICED_AXES = 5, 8

# The primitives that mean the same as an operation, and that operation. `import_graph` reads
# this backwards.
SAME_MEANING = {
    name: name.title()
    for name in """abs acos acosh asin asinh atan atan2 atanh ceil conj cos cosh equal exp expm1
        floor less log maximum minimum mul neg pow relu sigmoid sign sin sinh sqrt sub tan
        tanh""".split()
} | {
    "add": "AddV2",
    "div": "RealDiv",
    "less_equal": "LessEqual",
    "log1p": "Log1p",
    "logical_and": "LogicalAnd",
    "logical_not": "LogicalNot",
    "logical_or": "LogicalOr",
    "not_equal": "NotEqual",
    "remainder": "FloorMod",
    "round": "Rint",
    "scipy_erf": "Erf",
    "scipy_erfc": "Erfc",
    "scipy_gammaln": "Lgamma",
    "sqr": "Square",
    "where": "SelectV2",
}


def _elementwise(op_name: str, *operands: Shaped, **attributes: Any) -> Computed:
    # Atan2's own gradient forgets to undo broadcasting.
    if op_name != "Atan2" and all(len(x.shape) <= _BROADCAST_AXES for x in operands):
        return op(op_name, *operands, **attributes)
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    vectors = (flat(layout.broadcast_to(x, shape)) for x in operands)
    return layout.reshape(op(op_name, *vectors, **attributes), shape)


def _logical(op_name: str, *operands: Node) -> Value:
    return _elementwise(op_name, *map(ew.as_mask, operands))


def _rounding(op_name: str, x: Node) -> Node:
    return op(op_name, x) if x.dtype.kind == "f" else x


def _chain(a: Node, b: Node) -> Value:
    """Mend only the NaNs. MulNoNan would be shorter, but would hide slopes from `gradients`."""
    product = _elementwise("Mul", a, b)
    for x in (a, b):
        if x.op_name == "Const" and np.all(np.isfinite(value := peek(x._output)) & (value != 0)):
            return product
    zero = constant(a.graph, np.zeros((), a.dtype))
    has_zero = _elementwise("LogicalOr", op("Equal", a, zero), op("Equal", b, zero))
    is_lost = op("LogicalAnd", has_zero, op("NotEqual", product, product))
    return _elementwise("SelectV2", is_lost, zero, product)


def _pow(a: Node, b: Node) -> Value:
    """Pow makes NaN of a complex zero to the power 0."""
    y = _elementwise("Pow", a, b)
    return ew.where(ew.equal(b, 0), 1, y) if a.dtype.kind == "c" else y


def _hypot(a: Node, b: Node) -> Value:
    wide = np.result_type(a.dtype, np.complex64)
    length = op("ComplexAbs", _elementwise("Complex", a, b, Tout=wide), Tout=a.dtype)
    is_infinite = ew.logical_or(ew.equal(ew.abs(a), math.inf), ew.equal(ew.abs(b), math.inf))
    return ew.where(is_infinite, math.inf, length)


def _floor_divide(a: Node, b: Node) -> Value:
    if a.dtype.kind != "f":
        return _elementwise("FloorDiv", a, b)
    return floored_quotient(a, b, _elementwise("Mod", a, b))


def _part(op_name: str, z: Node) -> Node:
    return op(op_name, z, Tout=z.dtype.type(0).real.dtype)


def _reduction(op_name: str, x: Node, *, axes: Shape, keepdims: bool) -> Node:
    return op(op_name, x, axes, keep_dims=keepdims)


def _first_extremum(reduction: Any, x: Node) -> Value:
    """TensorFlow's ArgMax passes over NaN, where NumPy's stops."""
    size = shape_of(x)[-1]
    is_best = ew.logical_or(ew.equal(x, reduction.over(x, -1, True)), ew.is_nan(x))
    return reductions.min.over(ew.where(is_best, np.arange(size, dtype=INT64), size), -1)


def _matmul(a: Shaped, b: Shaped) -> Node:
    if len(a.shape) == len(b.shape) == 2:
        return op("MatMul", a, b)
    return op("BatchMatMulV2", a, b)


def _solve(op_name: str, a: Shaped, b: Shaped, **attributes: Any) -> Node:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (layout.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return op(op_name, a, b, **attributes)


def _broadcast_to(x: Shaped, *, shape: Shape) -> Value:
    if len(shape) <= _BROADCAST_AXES:
        return op("BroadcastTo", x, shape)
    sizes = [1] * (len(shape) - len(x.shape)) + list(x.shape)
    for axis, size in enumerate(shape):
        if sizes[axis] != size:
            front, back = math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])
            x = layout.broadcast_to(layout.reshape(x, (front, 1, back)), (front, size, back))
            sizes[axis] = size
    return layout.reshape(x, shape)


def _flip(x: Shaped, *, axes: Shape) -> Value:
    if len(x.shape) <= _SLICED_AXES:
        return op("ReverseV2", x, axes)
    return _picked(x, np.flip(cells(x.shape), axes))


def _picked(x: Shaped, places: Any) -> Value:
    return indexing.gather(flat(x), places)


def _bounds(shape: Shape, index: Index) -> tuple[Shape, ...]:
    """Return the starts, ends and steps of an index, in which a position keeps its axis."""
    runs = positions(shape, index)
    return tuple(zip(*((r[0], r[-1] + 1, r.step if len(r) > 1 else 1) for r in runs), strict=True))


def _dropped(index: Index) -> dict[str, int]:
    mask = sum(1 << axis for axis, part in enumerate(index) if not isinstance(part, slice))
    return {"shrink_axis_mask": mask}


def _slice(x: Shaped, *, index: Index) -> Value:
    if (shape := indexing.sliced_shape(x.shape, index)) == x.shape:
        return x
    if len(x.shape) > _SLICED_AXES:
        return _picked(x, cells(x.shape)[index].reshape(shape))
    return op("StridedSlice", x, *_bounds(x.shape, index), **_dropped(index))


def _update_slice(x: Shaped, values: Shaped, *, index: Index) -> Value:
    if 0 in values.shape or values.shape == x.shape:
        return x if 0 in values.shape else values
    if len(x.shape) > _SLICED_AXES:
        return indexing.scatter(x, np.asarray(cells(x.shape)[index]), values)
    return op("TensorStridedSliceUpdate", x, *_bounds(x.shape, index), values, **_dropped(index))


def _assemble(*pieces: Shaped, indices: tuple[Index, ...], shape: Shape) -> Value:
    pairs = [(x, index) for x, index in zip(pieces, indices, strict=True) if 0 not in x.shape]
    if are_small(pieces, shape) or not pairs or len(shape) > _SLICED_AXES:
        return scattered(pieces, indices, shape)
    spread = [
        op("StridedSliceGrad", shape, *_bounds(shape, index), x, **_dropped(index))
        if x.shape != shape
        else x
        for x, index in pairs
    ]
    return op("AddN", spread) if len(spread) > 1 else spread[0]


def _concatenate(*xs: Node, axis: int) -> Node:
    return op("ConcatV2", list(xs), axis) if len(xs) > 1 else xs[0]


def _on_host(name: str, indices: Node, size: int) -> Node:
    """Work on constant indices at once, so that an error comes where the mistake was made."""
    with using(native, FLOAT64):
        return constant(indices.graph, np.asarray(PRIMITIVES[name](np.asarray(indices), size=size)))


def _check_index(indices: Node, *, size: int) -> Value:
    if indices._output.operation.is_constant:
        return _on_host("check_index", indices, size)
    is_inside: Any = ew.logical_and(ew.less_equal(-size, indices), ew.less(indices, size))
    checked = after(indices, is_inside, f"an index is out of range for an axis of size {size}")
    return ew.where(ew.less(checked, 0), ew.add(checked, size), checked)


def _last_occurrence(indices: Node, *, size: int) -> Value:
    if indices._output.operation.is_constant:
        return _on_host("last_occurrence", indices, size)
    numbers = constant(indices.graph, cells(shape_of(indices)))
    return ew.maximum(op("UnsortedSegmentMax", numbers, indices, size), -1)


def _draw(op_name: str, key: Node, *, shape: Shape, dtype: DType) -> Node:
    return op(op_name, shape, key, dtype=dtype)


KERNELS: dict[str, Kernel] = {
    **{name: partial(_elementwise, op_name) for name, op_name in SAME_MEANING.items()},
    **{name: partial(_rounding, SAME_MEANING[name]) for name in ("ceil", "floor", "round")},
    **{name: partial(_logical, SAME_MEANING[name]) for name in SAME_MEANING if "logical" in name},
    **{name: partial(_reduction, name.title()) for name in ("max", "min", "sum")},
    "argmax": partial(_first_extremum, reductions.max),
    "argmin": partial(_first_extremum, reductions.min),
    "assemble": _assemble,
    "broadcast_to": _broadcast_to,
    "cast": cast,
    "chain": _chain,
    "check": lambda holds, *, error, reason: after(holds, holds, reason),
    "check_index": _check_index,
    "concatenate": _concatenate,
    "copy": lambda x: x,
    "cumsum": lambda x, *, axis: op("Cumsum", x, axis),
    "det": partial(op, "MatrixDeterminant"),
    "det_sign": partial(op, "LogMatrixDeterminant"),
    "flip": _flip,
    "floor_divide": _floor_divide,
    "gather": lambda x, indices: op("GatherV2", x, indices, 0),
    "hypot": _hypot,
    "imag": partial(_part, "Imag"),
    "inv": partial(op, "MatrixInverse"),
    "last_occurrence": _last_occurrence,
    "log10": lambda x: ew.div(ew.log(x), math.log(10)),
    "log2": lambda x: ew.div(ew.log(x), math.log(2)),
    "log_det": lambda x: output(op("LogMatrixDeterminant", x), 1) if x.is_real else NotImplemented,
    "logical_xor": partial(_logical, "NotEqual"),
    "matmul": _matmul,
    "pow": _pow,
    "real": partial(_part, "Real"),
    "reshape": lambda x, *, shape: op("Reshape", x, shape),
    "scatter_add": lambda values, indices, *, size: op("UnsortedSegmentSum", values, indices, size),
    "slice": _slice,
    "solve": partial(_solve, "MatrixSolve"),
    "solve_lower": partial(_solve, "MatrixTriangularSolve", lower=True),
    "solve_upper": partial(_solve, "MatrixTriangularSolve", lower=False),
    "standard_normal": partial(_draw, "StatelessRandomNormal"),
    "transpose": lambda x, *, axes: op("Transpose", x, axes),
    "unit_uniform": partial(_draw, "StatelessRandomUniform"),
    "update_slice": _update_slice,
}
