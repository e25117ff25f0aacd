"""Rewrites that take complex arithmetic apart into real arithmetic, which can be fused.

Each gives ``join_parts(real, imag)``, and taking a part of that cancels it. So numbers are
interleaved only where something needs them whole, as a Fourier transform does. The formulas are
NumPy's, but the last bits may differ, and so may a zero's sign where C99 leaves that open.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from owl._compiler.rewrites.rewriter import Rule
from owl._ir.vertex import CONSTANT, Vertex
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.linalg import matmul
from owl._primitives.sequences import join_parts
from owl._tracing.values import Value, dtype_of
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
    size = ew.add(large, ew.mul(small, ratio))
    u, v = ew.where(is_flat, 1, ratio), ew.where(is_flat, ratio, 1)
    real, imag = _product(a, b, u, ew.neg(v))
    is_zero = ew.equal(size, 0)  # then NumPy divides each part by +0
    scale = ew.div(1, ew.add(size, 0))
    return ew.mul(ew.where(is_zero, a, real), scale), ew.mul(ew.where(is_zero, b, imag), scale)


def _is_infinite(x: Value) -> Value:
    return ew.equal(ew.abs(x), math.inf)


def _has_no_phase(growth: Value, angle: Value) -> Value:
    """Tell where the size is 0 or infinite, which one part then is, whatever the angle."""
    return ew.logical_and(_is_infinite(growth), ew.not_equal(ew.mul(angle, 0), 0))


def _exp(a: Value, b: Value) -> Parts:
    root = ew.exp(ew.mul(a, 0.5))  # as exp(a) can overflow where neither part does
    angle = ew.where(_has_no_phase(a, b), 0, b)
    real, imag = (ew.mul(ew.mul(root, wave(angle)), root) for wave in (ew.cos, ew.sin))
    return real, ew.where(ew.equal(b, 0), b, imag)


def _hyperbolic_products(u: Value, v: Value, b: Value) -> Parts:
    """Find ``u * cosh(b)`` and ``v * sinh(b)``, overflowing only where those products do.

    In the second, a zero wins over a NaN.
    """
    limit = math.floor(math.log(np.finfo(dtype_of(b)).max))
    modest = ew.maximum(ew.minimum(b, limit), -limit)
    excess = ew.where(ew.less(limit, ew.abs(b)), ew.sub(ew.abs(b), limit), 0)
    root = ew.exp(ew.minimum(ew.mul(excess, 0.5), limit))
    even, odd = ew.mul(u, ew.cosh(modest)), ew.chain(v, ew.sinh(modest))
    return ew.mul(ew.mul(even, root), root), ew.mul(ew.mul(odd, root), root)


def _sin(a: Value, b: Value) -> Parts:
    real, imag = _hyperbolic_products(ew.sin(a), ew.cos(a), b)
    return ew.where(ew.equal(a, 0), a, real), ew.where(_has_no_phase(b, a), math.inf, imag)


def _cos(a: Value, b: Value) -> Parts:
    real, imag = _hyperbolic_products(ew.cos(a), ew.sin(a), b)
    return ew.where(_has_no_phase(b, a), math.inf, real), ew.neg(imag)


FORMULAS: dict[str, Callable[..., Parts]] = {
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
LINEAR = """
    add assemble checked concatenate cumsum gather neg scatter scatter_add sub sum update_slice
    where
""".split()
VIEWS = "broadcast_to copy flip reshape slice stop_gradient transpose".split()

RULES: dict[str, Rule] = {
    **{name: _by_formula(formula) for name, formula in FORMULAS.items()},
    **dict.fromkeys(LINEAR, _part_by_part),
    **dict.fromkeys(VIEWS, _view_of_parts),
    **dict.fromkeys(("real", "imag"), _part_of_joined),
    **dict.fromkeys(("equal", "not_equal"), _comparison),
    "cast": _cast,
    "join_parts": _whole_again,
    "pow": _square,
}
