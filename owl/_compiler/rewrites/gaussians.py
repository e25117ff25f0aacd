"""Rewrites that spare the exact GELU its divisions. Rounding changes.

Both functions are so smooth that nothing can hang on a quotient being exact.
"""

from owl._compiler.rewrites.rewriter import Rule, number_in
from owl._ir.vertex import Vertex
from owl._primitives import elementwise as ew
from owl._tracing.values import Value

_SMALLEST = 1024  # elements


def _modest_divisor(x: Vertex) -> float:
    """Return the number by which a large array has been divided, or 0."""
    if x.primitive is not ew.div or x.size < _SMALLEST or x.inputs[0].shape != x.shape:
        return 0
    divisor = float(number_in(x.inputs[1]) or 0)
    return divisor if 2**-10 < abs(divisor) < 2**10 else 0


def _scale_erf(vertex: Vertex) -> Value | None:
    """Replace erf(x / c) by erf(x * (1 / c))."""
    (x,) = vertex.inputs
    divisor = _modest_divisor(x)
    return vertex.primitive(ew.mul(x.inputs[0], 1 / divisor)) if divisor else None


def _scale_gaussian(vertex: Vertex) -> Value | None:
    """Replace exp((x / c)**2 * -1), which is in erf's slope, by exp(x**2 * (-1 / c**2))."""
    (exponent,) = vertex.inputs
    if exponent.primitive is not ew.mul or exponent.inputs[0].primitive is not ew.sqr:
        return None
    square, rate = exponent.inputs
    (x,) = square.inputs
    if number_in(rate) != -1 or x.shape != vertex.shape or not (divisor := _modest_divisor(x)):
        return None
    return ew.exp(ew.mul(ew.sqr(x.inputs[0]), -1 / divisor**2))


RULES: dict[str, Rule] = {"exp": _scale_gaussian, "scipy_erf": _scale_erf}
