"""Arithmetic, comparison and logic, with NumPy's meaning where ONNX's differs."""

import math
from functools import partial
from typing import Any

import numpy as np

from owl._interchange.compositions import floored_quotient, is_short
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.checks import require
from owl._tracing.values import BOOL, Computed, Value
from owl._util.broadcasts import distinct
from owl.backends._protocol import DType, Kernel
from owl.onnx._emit.loops import repeated
from owl.onnx._emit.nodes import Operand, Tensor, cast, made_by, op


def mapped(op_type: str, *operands: Operand, dtype: DType | None = None, **attributes: Any) -> Any:
    """Apply an elementwise operator.

    Any broadcast or transpose moves after it. That saves work, and lets the transposes round one
    convolution cancel those round the next.
    """
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    operands = tuple(map(_unexpanded, operands))
    if perm := _shared_permutation(operands, len(shape)):
        back = layout.inverse_permutation(perm)
        sources = (_transposed(x, back) for x in operands)
        y = layout.transpose(mapped(op_type, *sources, dtype=dtype, **attributes), perm)
    else:
        least = np.broadcast_shapes(*(x.shape for x in operands))
        dtype = operands[-1].dtype if dtype is None else dtype
        y = op(op_type, *operands, shape=least, dtype=dtype, **attributes)
    return layout.broadcast_to(y, shape)


def _unexpanded(x: Operand) -> Operand:
    if not isinstance(x, Tensor):
        return distinct(x)
    return node.inputs[0] if (node := made_by(x, "Expand")) else x


def _shared_permutation(operands: tuple[Operand, ...], rank: int) -> tuple[int, ...]:
    nodes = [made_by(x, "Transpose") for x in operands if isinstance(x, Tensor) and x.shape]
    perms = {node.attributes["perm"] if node else () for node in nodes}
    return perm if len(perms) == 1 and len(perm := perms.pop()) == rank else ()


def _transposed(x: Operand, axes: list[int]) -> Operand:
    if not x.shape:
        return x
    return layout.transpose(layout.reshape(x, (1,) * (len(axes) - len(x.shape)) + x.shape), axes)


def _test(op_type: str, *operands: Operand) -> Computed:
    return mapped(op_type, *operands, dtype=BOOL)


def _equal(a: Operand, b: Operand) -> Computed:
    if a is b and a.dtype.kind == "f":
        return ew.logical_not(ew.is_nan(a))
    if a.dtype.kind in "iu" and a.dtype != np.int32:  # older runtimes have no other kernels
        a, b = (cast(x, np.dtype(np.int64)) for x in (a, b))
    return _test("Equal", a, b)


def _not_equal(a: Operand, b: Operand) -> Computed:
    return _test("IsNaN", a) if a is b and a.dtype.kind == "f" else ew.logical_not(_equal(a, b))


def _logical(op_type: str, *operands: Operand) -> Computed:
    return _test(op_type, *map(ew.as_mask, operands))


def _logical_not(x: Operand) -> Computed:
    return node.inputs[0] if (node := made_by(x, "Not")) else _logical("Not", x)


def _where(mask: Operand, a: Operand, b: Operand) -> Computed:
    mask = ew.as_mask(mask)
    if not isinstance(mask, Tensor) and distinct(mask).all() == distinct(mask).any():
        shape = np.broadcast_shapes(mask.shape, a.shape, b.shape)
        return layout.broadcast_to(a if mask.flat[0] else b, shape)
    if a.dtype == BOOL:
        return ew.logical_or(ew.logical_and(mask, a), ew.logical_and(ew.logical_not(mask), b))
    if node := made_by(mask, "Not"):
        mask, a, b = node.inputs[0], b, a
    return mapped("Where", mask, a, b)


def _sub(a: Operand, b: Operand) -> Computed:
    """Add a constant's negative, as runtimes fold only that into a convolution's bias."""
    if isinstance(b, Tensor):
        return mapped("Sub", a, b)
    return mapped("Add", a, np.broadcast_to(np.negative(distinct(b)), b.shape))


def _mul(a: Operand, b: Operand) -> Computed:
    for x, factor in ((a, b), (b, a)):
        if not isinstance(factor, Tensor) and (distinct(factor) == 1).all():
            return layout.broadcast_to(x, np.broadcast_shapes(a.shape, b.shape))
    return mapped("Mul", a, b)


def _chain(a: Operand, b: Operand) -> Value:
    """Mend only the NaNs, so that the product keeps its slopes when it is imported again."""
    product = ew.mul(a, b)
    constants = [distinct(x) for x in (a, b) if not isinstance(x, Tensor)]
    if any(np.isfinite(x).all() and x.all() for x in constants):
        return product
    has_zero = ew.logical_or(ew.equal(a, 0), ew.equal(b, 0))
    return ew.where(ew.logical_and(has_zero, ew.is_nan(product)), 0, product)


def _rounding(op_type: str, x: Tensor) -> Computed:
    return mapped(op_type, x) if x.dtype.kind == "f" else x


def _whole_division(a: Operand, b: Operand) -> tuple[Value, Value]:
    """Divide integers. A divisor of 0 would stop the run, and so would -1 on overflow."""
    is_zero, is_negation = ew.equal(b, 0), ew.equal(b, -1)
    divisor = ew.where(ew.logical_or(is_zero, is_negation), 1, b)
    rest = mapped("Mod", a, divisor)  # which has the divisor's sign, as NumPy's does
    truncated = mapped("Div", a, divisor)
    quotient = ew.sub(truncated, ew.not_equal(ew.sub(a, ew.mul(truncated, divisor)), rest))
    return ew.where(is_zero, 0, ew.where(is_negation, ew.neg(a), quotient)), rest


def _fmod(a: Operand, b: Operand) -> Computed:
    if a.dtype.kind == "f":
        return mapped("Mod", a, b, fmod=1)
    rest = ew.remainder(a, b)
    return ew.where(is_short(rest, a), ew.sub(rest, b), rest)


def _floor_divide(a: Operand, b: Operand) -> Value:
    return floored_quotient(a, b, _fmod(a, b)) if a.dtype.kind == "f" else _whole_division(a, b)[0]


def _remainder(a: Operand, b: Operand) -> Value:
    if a.dtype.kind != "f":
        return _whole_division(a, b)[1]
    rest = _fmod(a, b)
    return ew.where(is_short(rest, b), ew.add(rest, b), rest)


def _pow(a: Operand, b: Operand) -> Computed:
    """Raise integers to a power by squaring, as ONNX Runtime would round them to floats."""
    if a.dtype.kind == "f":
        return mapped("Pow", a, b)

    def step(_: Tensor, y: Value, square: Value, bits: Value) -> list[Value]:
        y = ew.where(ew.remainder(bits, 2), ew.mul(y, square), y)
        return [y, ew.sqr(square), ew.floor_divide(bits, 2)]

    reason = "integers to negative integer powers are not allowed"
    b = require(b, ew.less_equal(0, b), ValueError, reason)
    count = 8 * b.dtype.itemsize - 1 if isinstance(b, Tensor) else int(b.max()).bit_length()
    ones = layout.full(np.broadcast_shapes(a.shape, b.shape), 1, a.dtype)
    return repeated(count, step, [ones, a, b])[0]


def _signbit(x: Tensor) -> Value:
    return ew.less(ew.add(x, ew.div(1, x)), 0)


def _shift(is_left: bool, a: Operand, b: Operand) -> Value:
    """Multiply or divide by a power of two, as ONNX shifts only unsigned integers."""
    top = 8 * a.dtype.itemsize - 1
    powers = np.left_shift(a.dtype.type(1), np.arange(top + 1, dtype=a.dtype))
    is_inside = ew.logical_and(ew.less_equal(0, b), ew.less(b, top + is_left))
    places = cast(ew.where(is_inside, b, 0), np.dtype(np.int64))
    factor = op("Gather", powers, places, shape=places.shape)
    if is_left:
        return ew.where(is_inside, ew.mul(a, factor), 0)
    return ew.where(is_inside, ew.floor_divide(a, factor), ew.minimum(ew.sign(a), 0))


def _hypot(a: Operand, b: Operand) -> Value:
    """Scale by an exact power of two where a square could leave the range."""
    size, limits = ew.add(ew.abs(a), ew.abs(b)), np.finfo(a.dtype)
    limit, factor = (a.dtype.type(2.0 ** (limits.maxexp * n // 16)) for n in (6, 11))
    scale = ew.where(
        ew.less(limit, size), 1 / factor, ew.where(ew.less(size, 1 / limit), factor, 1)
    )
    length = ew.div(ew.sqrt(ew.add(*(ew.sqr(ew.mul(x, scale)) for x in (a, b)))), scale)
    is_infinite = ew.logical_or(*(ew.equal(ew.abs(x), math.inf) for x in (a, b)))
    return ew.where(is_infinite, math.inf, length)


_SAME = {name: name.title() for name in "abs add div neg relu sign sqrt".split()} | {
    "maximum": "Max",
    "minimum": "Min",
    "numpy_bitwise_and": "BitwiseAnd",
    "numpy_bitwise_or": "BitwiseOr",
    "numpy_bitwise_xor": "BitwiseXor",
    "numpy_invert": "BitwiseNot",
}

KERNELS: dict[str, Kernel] = {
    **{name: partial(mapped, op_type) for name, op_type in _SAME.items()},
    **{name: partial(_rounding, name.title()) for name in ("ceil", "floor", "round")},
    **{f"logical_{name}": partial(_logical, name.title()) for name in ("and", "or", "xor")},
    "chain": _chain,
    "equal": _equal,
    "floor_divide": _floor_divide,
    "hypot": _hypot,
    "less": partial(_test, "Less"),
    "less_equal": partial(_test, "LessOrEqual"),
    "logical_not": _logical_not,
    "mul": _mul,
    "not_equal": _not_equal,
    "numpy_fmod": _fmod,
    "numpy_left_shift": partial(_shift, True),
    "numpy_right_shift": partial(_shift, False),
    "numpy_signbit": _signbit,
    "pow": _pow,
    "remainder": _remainder,
    "sub": _sub,
    "where": _where,
}
