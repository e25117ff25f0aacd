"""TensorFlow's operations as owl's primitives.

A translation takes the inputs and then every attribute by keyword, and gives a value, or a list of
them for several outputs. An input that decides a shape must be plain: a constant, or computed from
constants and shapes. The arithmetic is here, and other modules hold layers, layouts and lists.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from owl import maths
from owl._handle.operands import as_dtype, as_value
from owl._interchange import operations
from owl._interchange.operations import elu, plain
from owl._primitives import elementwise as ew
from owl._primitives import layout, linalg, reductions, sequences, solvers
from owl._primitives.reductions import normal_axis
from owl._primitives.solvers import hermitian
from owl._primitives.special import NUMPY
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import Computed, Value, dtype_of, shape_of
from owl.tensorflow._emit.kernels import SAME_MEANING
from owl.tensorflow._raw.operations import Operation
from owl.tensorflow._raw.types import Type
from owl.tensorflow._read.layers import LAYERS
from owl.tensorflow._read.layouts import LAYOUTS
from owl.tensorflow._read.lists import LISTS

Translation = Callable[..., Any]

# Attributes of which only one value is translated.
_REQUIRED = {"is_training": False, "batch_dims": 0, "incompatible_shape_error": True}
_ELEMENTS = {Type(np.dtype(code)) for code in "?bBhHiIqQfdFD"}

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def unsupported_form(operation: Operation) -> str | None:
    """Name what keeps an operation of a known kind from being translated."""
    types = [output.type for output in operation.outputs]
    if operation.op_name in LISTS or operation.op_name in ("Identity", "IdentityN"):
        types = [element for element in types if element is not Type.VARIANT]
    if "element_dtype" in operation.signature.kinds:
        types.append(operation.attribute("element_dtype"))
    for element in types:
        if element not in _ELEMENTS:
            return str(element)
    for name, required in _REQUIRED.items():
        if name in operation.signature.kinds and operation.attribute(name) != required:
            return f"{name}={operation.attribute(name)}"
    return None


def _of_inputs(function: Callable[..., Value]) -> Translation:
    """Translate an operation whose attributes are only types."""
    return lambda *inputs, **_: as_value(function(*inputs))


def _select(mask: Value, a: Value, b: Value) -> Value:
    """A vector of conditions chooses along the first axis."""
    extra = len(shape_of(a)) - len(shape_of(mask))
    return ew.where(layout.reshape(mask, shape_of(mask) + (1,) * extra), a, b)


def _reduction(reduce: Callable[[Value, Any, bool], Value]) -> Translation:
    def translation(x: Value, axes: Value, *, keep_dims: bool, **_: Any) -> Value:
        chosen = sorted({normal_axis(axis, len(shape_of(x))) for axis in np.ravel(plain(axes))})
        return layout.cast(reduce(x, chosen, keep_dims), dtype_of(x))

    return translation


def _arg_extremum(primitive: Callable[[Value], Value]) -> Translation:
    return lambda x, axis, *, output_type, **_: layout.cast(
        primitive(layout.move_axis(x, plain(axis), -1)), output_type.dtype
    )


def _cumsum(x: Value, axis: Value, *, exclusive: bool, reverse: bool, **_: Any) -> Value:
    return operations.accumulate(np.cumsum, 0, x, plain(axis), exclusive, reverse)


def _matmul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool, **_: Any) -> Value:
    return linalg.matmul(linalg.swap(a) if transpose_a else a, linalg.swap(b) if transpose_b else b)


def _batch_matmul(a: Value, b: Value, *, adj_x: bool, adj_y: bool, **_: Any) -> Value:
    return linalg.matmul(hermitian(a) if adj_x else a, hermitian(b) if adj_y else b)


def _solve(a: Value, b: Value, *, adjoint: bool, lower: bool | None = None, **_: Any) -> Value:
    triangular = solvers.solve_lower if lower != adjoint else solvers.solve_upper
    return (solvers.solve if lower is None else triangular)(hermitian(a) if adjoint else a, b)


def _range(*bounds: Value) -> Computed:
    """Count in the bounds' own precision, where NumPy would count in double."""
    start, limit, delta = (dtype_of(bounds[0]).type(plain(x)) for x in bounds)
    if delta == 0 or (limit < start if delta > 0 else limit > start):
        raise ValueError(f"steps of {delta} don't lead from {start} to {limit}")
    if start.dtype.kind != "f":
        return np.arange(start, limit, delta, dtype=start.dtype)
    return start + np.arange(np.ceil((limit - start) / delta), dtype=start.dtype) * delta


_OF_INPUTS: dict[str, Callable[..., Value]] = {
    **{op_name: PRIMITIVES[name] for name, op_name in SAME_MEANING.items()},
    "Add": ew.add,
    "AddN": lambda xs: functools.reduce(ew.add, xs),
    "ClipByValue": lambda x, low, high: ew.maximum(ew.minimum(x, high), low),
    "Complex": lambda a, b: ew.add(a, ew.mul(b, 1j)),
    "ComplexAbs": ew.magnitude,
    "Div": operations.divide,
    "DivNoNan": lambda a, b: ew.where(ew.equal(b, 0), 0, ew.div(a, ew.where(ew.equal(b, 0), 1, b))),
    "Elu": elu,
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
    "Range": _range,
    "Real": layout.real,
    "Reciprocal": lambda x: ew.div(1, x),
    "Relu6": lambda x: ew.where(ew.less_equal(6, x), 6, ew.relu(x)),
    "Round": ew.round,
    "Rsqrt": lambda x: ew.div(1, ew.sqrt(x)),
    "Select": _select,
    "Selu": lambda x: ew.mul(elu(x, _SELU_ALPHA), _SELU_SCALE),
    "Softmax": maths.softmax,
    "Softplus": ew.softplus,
    "Softsign": ew.softsign,
    "SquaredDifference": lambda a, b: ew.mul(layout.conj(ew.sub(a, b)), ew.sub(a, b)),
    "StopGradient": layout.stop_gradient,
}

TRANSLATIONS: dict[str, Translation] = {
    **{op_name: _of_inputs(function) for op_name, function in _OF_INPUTS.items()},
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2"), _batch_matmul),
    **dict.fromkeys(("Identity", "PlaceholderWithDefault", "Snapshot"), lambda x, **_: x),
    **LAYERS,
    **LAYOUTS,
    **LISTS,
    "All": _reduction(lambda x, *how: ew.equal(reductions.sum.over(ew.logical_not(x), *how), 0)),
    "Any": _reduction(lambda x, *how: ew.as_mask(reductions.sum.over(x, *how))),
    "ArgMax": _arg_extremum(sequences.argmax),
    "ArgMin": _arg_extremum(sequences.argmin),
    "Cast": lambda x, *, DstT, **_: layout.cast(x, as_dtype(DstT.dtype)),
    "Const": lambda *, value, **_: value,
    "Cumsum": _cumsum,
    "Einsum": lambda xs, *, equation, **_: operations.einsum(equation, xs),
    "IdentityN": lambda xs, **_: xs,
    "LeakyRelu": lambda x, *, alpha, **_: operations.leaky_relu(x, alpha),
    "LogMatrixDeterminant": lambda x, **_: [solvers.det_sign(x), layout.real(solvers.log_det(x))],
    "MatMul": _matmul,
    "MatrixInverse": lambda x, *, adjoint, **_: linalg.inv(hermitian(x) if adjoint else x),
    "MatrixSolve": _solve,
    "MatrixTriangularSolve": _solve,
    "Max": _reduction(reductions.max.over),
    "Mean": _reduction(reductions.mean),
    "Min": _reduction(reductions.min.over),
    "Prod": _reduction(operations.product),
    "Sum": _reduction(reductions.sum.over),
}
