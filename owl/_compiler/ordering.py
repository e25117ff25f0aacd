"""Order the work on large arrays so that it takes few passes over them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set

from owl._compiler.kernels import ALIASES, loop_for
from owl._ir.vertex import Vertex

REDUCTIONS = ("max", "min", "sum")


def in_few_passes(body: list[Vertex], large: Set[Vertex]) -> Iterator[Vertex]:
    """Reduce each large vertex as soon as it is made, and use the result as late as can be.

    The first lets the chain that makes it reduce it too. The second lets that chain wait for more
    work, as it has to run before its result is used.
    """
    reductions = defaultdict(list)
    for vertex in body:
        if vertex.primitive.name in REDUCTIONS:
            (x,) = vertex.inputs
            if x in large and x.inputs and loop_for(x):
                reductions[x].append(vertex)
    reduced: set[Vertex] = set()
    delayed: dict[Vertex, int] = {}  # with their positions

    def released(vertices: Iterable[Vertex]) -> list[Vertex]:
        due, found = list(vertices), {}
        for x in due:
            if x in delayed:
                found[x] = delayed.pop(x)
                due += x.inputs
        return sorted(found, key=found.__getitem__)

    for position, vertex in enumerate(body):
        if vertex in reduced:
            continue
        if any(x in delayed or x in reduced for x in vertex.inputs):
            is_small = vertex not in large and large.isdisjoint(vertex.inputs)
            if is_small and vertex.shape and (vertex.primitive.name in ALIASES or loop_for(vertex)):
                delayed[vertex] = position
                continue
            yield from released(vertex.inputs)
        yield vertex
        if vertex in reductions:
            reduced.update(reductions[vertex])
            yield from reductions[vertex]
    yield from released(delayed)


def unfused(body: list[Vertex], large: Set[Vertex]) -> set[Vertex]:
    """Find the large vertices that are read by something that can't be in their chain."""
    return {
        x
        for vertex in body
        for x in vertex.inputs
        if x in large and vertex.primitive.name not in REDUCTIONS
        if vertex.size != x.size or not loop_for(vertex)
    }
