"""Rewrites that take complex arithmetic apart into real arithmetic, which can be fused.

Each gives ``join_parts(real, imag)``, and taking a part of that cancels it. So numbers are
interleaved only where something needs them whole, as a Fourier transform does. The formulas are
NumPy's, but the last bits may differ, and so may the NaN part of a complex infinity.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from owl._compiler.rewriter import Rule
from owl._ir.vertex import CONSTANT, Vertex
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.linalg import matmul
from owl._primitives.sequences import join_parts
from owl._tracing.values import Value
from owl.backends._native import native

Parts: TypeAlias = tuple[Value, Value]


def _parts(z: Any) -> Parts:
    if z.primitive is CONSTANT and z.weak:  # a Python number, which is to have z's precision
        z = native.asarray(z.value, z.dtype)
    return layout.real(z), layout.imag(z)


def _joined(like: Vertex, parts: Parts) -> Value:
    return join_parts(*(layout.broadcast_to(part, like.shape) for part in parts))


def _by_formula(formula: Callable[..., Parts]) -> Rule:
    """Make the rule of a formula in the parts of each operand."""

    def rule(vertex: Vertex) -> Value | None:
        if vertex.dtype.kind != "c":
            return None
        return _joined(vertex, formula(*(part for z in vertex.inputs for part in _parts(z))))

    return rule


def _part_by_part(vertex: Vertex) -> Value | None:
    """Apply a real linear function to each part."""
    if vertex.dtype.kind != "c":
        return None
    columns = zip(
        *(_parts(x) if x.dtype.kind == "c" else (x, x) for x in vertex.inputs), strict=True
    )
    real, imag = (vertex.primitive(*operands, **vertex.settings) for operands in columns)
    return _joined(vertex, (real, imag))


def _view_of_parts(vertex: Vertex) -> Value | None:
    """Keep parts apart through a view. A view of whole numbers costs nothing as it is."""
    return _part_by_part(vertex) if vertex.inputs[0].primitive is join_parts else None


def _part_of_joined(vertex: Vertex) -> Value | None:
    (z,) = vertex.inputs
    if z.primitive is not join_parts:
        return None
    real, imag = z.inputs
    return real if vertex.primitive.name == "real" else imag


def _whole_again(vertex: Vertex) -> Value | None:
    real, imag = vertex.inputs
    are_parts = (real.primitive.name, imag.primitive.name) == ("real", "imag")
    return real.inputs[0] if are_parts and real.inputs == imag.inputs else None


def _cast(vertex: Vertex) -> Value | None:
    if vertex.dtype.kind != "c":
        return None
    (x,), dtype = vertex.inputs, vertex.dtype.type(0).real.dtype
    imag = layout.imag(x) if x.dtype.kind == "c" else dtype.type(0)
    return _joined(vertex, (layout.cast(layout.real(x), dtype), layout.cast(imag, dtype)))


def _comparison(vertex: Vertex) -> Value | None:
    if vertex.inputs[0].dtype.kind != "c":
        return None
    real, imag = map(vertex.primitive, *map(_parts, vertex.inputs))
    return (ew.logical_and if vertex.primitive is ew.equal else ew.logical_or)(real, imag)


def _square(vertex: Vertex) -> Value | None:
    z, power = vertex.inputs
    is_square = power.primitive is CONSTANT and not power.shape and power.value == 2
    return ew.mul(z, z) if vertex.dtype.kind == "c" and is_square else None


def _product(a: Value, b: Value, c: Value, d: Value, times: Callable[..., Value] = ew.mul) -> Parts:
    return ew.sub(times(a, c), times(b, d)), ew.add(times(a, d), times(b, c))


def _slope_product(*parts: Any) -> Parts:
    real, imag = _product(*parts)
    return ew.checked(real), ew.checked(imag)


def _quotient(a: Value, b: Value, c: Value, d: Value) -> Parts:
    """Divide by the divisor's larger part first, so that no square overflows (Smith, 1962)."""
    is_flat = ew.less_equal(ew.abs(d), ew.abs(c))
    large, small = ew.where(is_flat, c, d), ew.where(is_flat, d, c)
    ratio = ew.ratio(small, large)
    scale = ew.div(1, ew.add(large, ew.mul(small, ratio)))
    u, v = ew.where(is_flat, 1, ratio), ew.where(is_flat, ratio, 1)
    real, imag = _product(a, b, u, ew.neg(v))
    return ew.mul(real, scale), ew.mul(imag, scale)


def _exp(a: Value, b: Value) -> Parts:
    root = ew.exp(ew.mul(a, 0.5))  # as exp(a) can overflow where neither part does
    angle = ew.where(ew.equal(a, -math.inf), 0, b)
    real, imag = (ew.mul(ew.mul(root, wave(angle)), root) for wave in (ew.cos, ew.sin))
    return real, ew.where(ew.equal(b, 0), b, imag)


def _sin(a: Value, b: Value) -> Parts:
    return ew.mul(ew.sin(a), ew.cosh(b)), ew.mul(ew.cos(a), ew.sinh(b))


def _cos(a: Value, b: Value) -> Parts:
    return ew.mul(ew.cos(a), ew.cosh(b)), ew.neg(ew.mul(ew.sin(a), ew.sinh(b)))


_FORMULAS: dict[str, Callable[..., Parts]] = {
    "conj": lambda a, b: (a, ew.neg(b)),
    "cos": _cos,
    "div": _quotient,
    "exp": _exp,
    "matmul": partial(_product, times=matmul),
    "mul": _product,
    "sin": _sin,
    "slope_product": _slope_product,
    "sqr": lambda a, b: _product(a, b, a, b),
}
_LINEAR = """
    add assemble checked concatenate cumsum gather neg scatter scatter_add sub sum update_slice
    where
"""
_VIEWS = "broadcast_to copy flip reshape slice stop_gradient transpose"

RULES: dict[str, Rule] = {
    **{name: _by_formula(formula) for name, formula in _FORMULAS.items()},
    **dict.fromkeys(_LINEAR.split(), _part_by_part),
    **dict.fromkeys(_VIEWS.split(), _view_of_parts),
    **dict.fromkeys(("real", "imag"), _part_of_joined),
    **dict.fromkeys(("equal", "not_equal"), _comparison),
    "cast": _cast,
    "join_parts": _whole_again,
    "pow": _square,
}
