"""Put the subgraphs that calls hold in the place of those calls."""

from collections.abc import Callable

from owl._ir.vertex import GraphLevel, Subgraph, Vertex
from owl._tracing.several import result


def inlined(subgraph: Subgraph, optimise: Callable[[Subgraph], Subgraph]) -> Subgraph:
    """Flatten a subgraph, having optimised it and each one inside it on its own.

    Optimised together, what a checkpoint recomputes would be merged with what it chose not to keep.
    """
    level = GraphLevel()
    flattened: dict[int, Subgraph] = {}  # by the id of the original, which a loop's calls share

    def translate(vertex: Vertex, inputs: list[Vertex]) -> Vertex | list[Vertex]:
        if (body := vertex.settings.get("body")) is not None:
            if id(body) not in flattened:
                flattened[id(body)] = flatten(body)
            return flattened[id(body)].moved_to(level, inputs)
        if vertex.primitive is result and isinstance(inputs[0], list):
            return inputs[0][vertex.settings["position"]]
        return level.copy(vertex, inputs)

    def flatten(outer: Subgraph) -> Subgraph:
        outer = optimise(outer)
        if not outer.bodies():
            return outer
        arguments = [level.copy(x, ()) for x in outer.arguments]
        return Subgraph.of(arguments, outer.translated(arguments, translate))

    return flatten(subgraph)
