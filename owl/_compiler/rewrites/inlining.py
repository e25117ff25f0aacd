"""Optimise a subgraph with those inside it, and inline its checkpoints and solvers."""

from functools import partial
from typing import Any, cast

from owl._compiler.rewrites.pruning import pruned
from owl._compiler.rewrites.rules import optimised
from owl._ir.loops import is_loop
from owl._ir.vertex import GraphLevel, Subgraph, Vertex
from owl._tracing.several import MultiPrimitive, result
from owl._tracing.values import Spec


def inlined(subgraph: Subgraph) -> Subgraph:
    """Flatten a subgraph but for its loops, having optimised each part on its own.

    Optimised together, what a checkpoint recomputes would be merged with what it chose not to keep.
    """
    level = GraphLevel()
    flattened: dict[int, Subgraph] = {}  # by the id of the original, which many calls may share

    def translate(vertex: Vertex, inputs: list[Any]) -> Any:
        if (body := vertex.settings.get("body")) is not None:
            if id(body) not in flattened:
                flattened[id(body)] = flatten(body)
                originals.append(body)
            return flattened[id(body)].moved_to(level, inputs)
        if vertex.primitive is result and isinstance(inputs[0], list):
            return inputs[0][vertex.settings["position"]]
        new = level.copy(vertex, inputs)
        if is_loop(vertex):
            new.settings = vertex.settings | {"bodies": (*map(flatten, vertex.settings["bodies"]),)}
        return new

    def flatten(outer: Subgraph) -> Subgraph:
        outer = optimised(_expanded(outer), to_run=True)
        if not outer.bodies():
            return outer
        outer = pruned(outer)
        arguments = [level.copy(x, ()) for x in outer.arguments]
        return Subgraph.of(arguments, outer.translated(arguments, translate))

    originals: list[Subgraph] = []  # so that their ids stay theirs
    return flatten(subgraph)


def _is_solver(vertex: Vertex) -> bool:
    return vertex.is_call and getattr(vertex.primitive, "is_expanded", False)


def _expanded(subgraph: Subgraph) -> Subgraph:
    """Put its algorithm in the place of each solver, now that no derivative is left to take."""
    if not any(map(_is_solver, subgraph.body)):
        return subgraph
    level = GraphLevel()

    def translate(vertex: Vertex, inputs: list[Any]) -> Any:
        if _is_solver(vertex):
            solver = cast(MultiPrimitive, vertex.primitive)
            likes = [Spec(x.shape, x.dtype) for x in inputs]
            algorithm = Subgraph.traced(partial(solver.expanded, settings=vertex.settings), likes)
            return _expanded(algorithm).moved_to(level, inputs)
        if vertex.primitive is result and isinstance(inputs[0], list):
            return inputs[0][vertex.settings["position"]]
        return level.copy(vertex, inputs)

    arguments = [level.copy(x, ()) for x in subgraph.arguments]
    return Subgraph.of(arguments, subgraph.translated(arguments, translate))
