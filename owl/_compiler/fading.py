"""Find the derivatives that may fade into subnormal numbers, on which some CPUs are very slow.

A recurrent network's adjoints shrink at every step, and in float32 they soon fall below 1e-38. So
the chain rule's products round such results to zero, in a backward sweep and after it. The values
that the user's function computes are never touched, nor is anything in float64.

That loses nothing beside adjoints of ordinary size. But a sweep's *seeds*, the adjoints that enter
it, may be faint already, as under the logarithm of a huge sum. A guard then raises the alarm, and
a program that doesn't flush takes over.
"""

from collections.abc import Collection
from typing import Any

from owl._compiler.scalars.scalar_steps import suits_scalar_code
from owl._ir.loops import Sweep, downstream, parted, sweeps_of
from owl._ir.vertex import CONSTANT, Subgraph, Vertex, ancestry
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.values import FLOAT32, Value, shape_of

_MATRIX_PRODUCTS = ("matmul", "product_layer", "panel_product")
_FAINT = 2.0**-96  # beside a larger seed, what is flushed is less than a rounding error


def guarded(subgraph: Subgraph) -> tuple[Subgraph, list[Vertex]]:
    """List the backward sweeps that follow no other, and put a guard before each."""
    if not subgraph.bodies() or "print" in subgraph.names():  # a second run would print again
        return subgraph, []
    body, sweeps, after = list[Vertex](), list[Vertex](), set[Vertex]()

    def appended(vertex: Vertex, inputs: list[Any]) -> Vertex:
        body.append(sweeps[-1].level.copy(vertex, inputs))
        return body[-1]

    for vertex in subgraph.body:
        if not after.isdisjoint(vertex.inputs):
            after.add(vertex)
        elif _is_backward_sweep(vertex):
            after.add(vertex)
            sweeps.append(vertex)
            seeds = [x for x in _seeds(vertex) if x.dtype == FLOAT32 and x.size]
            Subgraph.traced(_guards, seeds).translated(seeds, appended)
        body.append(vertex)
    return subgraph._replace(body=body), sweeps


def fading(subgraph: Subgraph, starts: Collection[Vertex]) -> set[Vertex]:
    """Collect the products that flush and the loops that hold such, from some vertices on."""
    after, found = set(starts), set()
    for vertex in subgraph.body if starts else ():
        if vertex not in after and after.isdisjoint(vertex.inputs):
            continue
        after.add(vertex)
        if vertex.primitive.name == "scan":
            found.add(vertex)
        elif product := _chain_rule_product(vertex):
            found.add(product)
    return found


def _guards(seeds: list[Value]) -> list[Value]:
    """Raise the alarm if some row of a seed is faint but not zero."""
    guards = []
    for x in seeds:
        sizes = reductions.sum.over(ew.abs(layout.reshape(x, shape_of(x) or (1,))), -1)
        faintest = reductions.max.over(ew.where(ew.less(sizes, _FAINT), sizes, 0))
        guards.append(ew.checked(ew.where(ew.less(0, faintest), float("inf"), faintest)))
    return guards


def _seeds(call: Vertex) -> list[Vertex]:
    """List a sweep's first carries, and the stacks behind what it adds to them or hands on."""
    (sweep,), operands = sweeps_of(call.settings), parted(call.inputs, call.settings)
    carried = _carried(sweep)
    joints = (y for y in carried if y.is_call or y.primitive in (ew.add, ew.sub))
    behind = set(ancestry([x for y in joints for x in y.inputs if x not in carried]))
    rows = zip(sweep.rows_read, operands.stacks, strict=True)
    return [*dict.fromkeys([*operands.carries[0], *(x for row, x in rows if row in behind)])]


def _carried(sweep: Sweep) -> set[Vertex]:
    marks = [i in sweep.carried for i in range(sweep.carried.stop)]
    return downstream(sweep.body, marks, by_derivative=False)


def _is_backward_sweep(vertex: Vertex) -> bool:
    """Tell whether a scan multiplies its carries only by the chain rule, or hands them to such.

    Tangents are carried beside their values, and may be subnormal just because those are.
    """
    if vertex.primitive.name != "scan":
        return False
    (sweep,) = sweeps_of(vertex.settings)
    body, carried = sweep.body, _carried(sweep)
    products = {x for x in carried if x.primitive.name in _MATRIX_PRODUCTS}
    products = products or set(filter(_is_nonlinear, carried))
    if products and products.issubset(map(_chain_rule_product, body.body)):
        return not suits_scalar_code(body)
    carries = {body.arguments[i] for i in sweep.carried}
    return any(
        _is_backward_sweep(x) and not carries.isdisjoint(parted(x.inputs, x.settings).carries[0])
        for x in body.body
    )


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
