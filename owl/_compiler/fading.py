"""Find the derivatives that may fade into subnormal numbers, on which some CPUs are very slow.

A recurrent network's adjoints shrink at every step, and in float32 they soon fall below 1e-38. So
the chain rule's products round such results to zero, in a backward sweep and after it. The values
that the user's function computes are never touched, nor is anything in float64.
"""

from owl._compiler.scalar_steps import suits_scalar_code
from owl._ir.loops import downstream, sweeps_of
from owl._ir.vertex import CONSTANT, Subgraph, Vertex
from owl._primitives import elementwise as ew
from owl._tracing.values import FLOAT32
from owl._util.settings import is_exact

_MATRIX_PRODUCTS = ("matmul", "product_layer", "panel_product")


def fading(subgraph: Subgraph, from_start: bool) -> set[Vertex]:
    """Collect the products that are to flush their results, and the loops that hold such."""
    if is_exact() or not (from_start or subgraph.bodies()):
        return set()
    after, found = set(subgraph.arguments if from_start else ()), set()
    for vertex in subgraph.body:
        if after.isdisjoint(vertex.inputs) and not _is_backward_sweep(vertex):
            continue
        after.add(vertex)
        if vertex.primitive.name == "scan":
            found.add(vertex)
        elif product := _chain_rule_product(vertex):
            found.add(product)
    return found


def _is_backward_sweep(vertex: Vertex) -> bool:
    """Tell whether a scan, or one inside it, multiplies its carries only by the chain rule.

    Tangents are carried beside their values, and may be subnormal just because those are.
    """
    if vertex.primitive.name != "scan":
        return False
    (sweep,) = sweeps_of(vertex.settings)
    body, marks = sweep.body, [i in sweep.carried for i in range(sweep.carried.stop)]
    carried = downstream(body, marks, by_derivative=False)
    products = {x for x in carried if x.primitive.name in _MATRIX_PRODUCTS}
    products = products or set(filter(_is_nonlinear, carried))
    if products and products.issubset(map(_chain_rule_product, body.body)):
        return not suits_scalar_code(body)
    return any(map(_is_backward_sweep, body.body))


def _is_nonlinear(vertex: Vertex) -> bool:
    is_scaling = vertex.primitive is ew.mul and any(x.primitive is CONSTANT for x in vertex.inputs)
    is_linear = is_scaling or vertex.primitive in (ew.add, ew.sub, ew.neg, ew.where)
    return isinstance(vertex.primitive, ew.Elementwise) and not is_linear


def _chain_rule_product(vertex: Vertex) -> Vertex | None:
    """Return the vertex itself if it applies a slope, or the product of matrices that it checks."""
    if vertex.dtype != FLOAT32:
        return None
    if vertex.primitive is ew.checked:
        (x,) = vertex.inputs
        while x.primitive.name in ("reshape", "transpose"):
            (x,) = x.inputs
        return x if x.primitive.name in _MATRIX_PRODUCTS else None
    return vertex if vertex.primitive is ew.slope_product else None
