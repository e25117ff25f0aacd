"""Find the calls that a record makes twice, so that their derivative is taken only once.

A loss that holds a network and its slopes runs the same layers several times. The compiler would
merge those, but not their reverse passes, as each has its own adjoints.
"""

from collections.abc import Hashable, Sequence

from owl._ir.identity import call_identity, constant_identity
from owl._ir.vertex import CONSTANT, Vertex
from owl._primitives.elementwise import varying

_COSTLY = frozenset({"matmul", "matvec", "conv"})
_LARGEST_IGNORED = 64  # elements; scalar code is long, and gains little


def repeats(calls: Sequence[Vertex]) -> dict[Vertex, Vertex]:
    """Map each call that repeats an earlier one to that."""
    if sum(x.primitive.name in _COSTLY and x.size > _LARGEST_IGNORED for x in calls) < 2:
        return {}
    firsts: dict[Hashable, Vertex] = {}
    found: dict[Vertex, Vertex] = {}

    def first(x: Vertex) -> Vertex:
        if x.primitive is CONSTANT:
            return firsts.setdefault(constant_identity(x), x)
        return found.get(x, x)

    for vertex in calls:
        if vertex.primitive is varying is vertex.inputs[0].primitive:  # a second mark adds nothing
            found[vertex] = first(vertex.inputs[0])
        elif vertex.shape and not vertex.primitive.can_fail:
            key = call_identity(vertex.primitive, (*map(first, vertex.inputs),), vertex.settings)
            if key is not None and firsts.setdefault(key, vertex) is not vertex:
                found[vertex] = firsts[key]
    return found
