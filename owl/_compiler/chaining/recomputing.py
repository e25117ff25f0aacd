"""Choose the large values that later chains compute again, so that this one needn't store them.

A store and a later read of an array that misses the caches take as long as a dozen cheap
operations. A value that has just one large source is read no faster than that source.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from owl._compiler.chaining.accumulation import INSTRUCTIONS
from owl._compiler.chaining.fusion import Group
from owl._ir.vertex import Vertex
from owl.backends._native.layout import Array

_MOST_OPERATIONS = 6


class Recipe(NamedTuple):
    """The vertices to compute again, and those that they read, of which some are `large`."""

    steps: frozenset[Vertex]
    reads: frozenset[Vertex]
    large: frozenset[Vertex]


def recipes(
    group: Group,
    arrays: Mapping[Vertex, Array],
    is_needed: Callable[[Vertex], bool],
    needs_array: Callable[[Vertex], bool],
) -> dict[Vertex, Recipe]:
    """Find the recipes of those of a group's needed vertices that are better not stored."""
    inside = {x: member for member in group.members for x in member.vertices}
    if all(map(needs_array, filter(is_needed, inside))):
        return {}
    unstored: dict[Vertex, Recipe | None] = {}
    nothing: frozenset[Vertex] = frozenset()

    def part(x: Vertex) -> Recipe | None:
        if x in unstored:
            return unstored[x]
        if x in inside:
            is_large = inside[x].span == 1
        else:
            is_large = x in arrays and x.size == group.size and all(arrays[x].strides)
            if is_large and not arrays[x].flags.c_contiguous:
                return None
        return Recipe(nothing, frozenset([x]), frozenset([x]) if is_large else nothing)

    def recipe(vertex: Vertex) -> Recipe | None:
        if vertex.primitive.name not in INSTRUCTIONS or vertex.dtype.kind != "f":
            return None
        parts = [found for x in vertex.inputs if (found := part(x))]
        if len(parts) < len(vertex.inputs):
            return None
        steps, reads, large = (nothing.union(*field) for field in zip(*parts, strict=True))
        is_cheap = len(steps) < _MOST_OPERATIONS and len(large) <= 1
        return Recipe(steps | {vertex}, reads, large) if is_cheap else None

    for member in group.members:
        if member.span == 1:
            found = {x: recipe(x) for x in member.vertices}
            if all(found[x] and not needs_array(x) for x in filter(is_needed, found)):
                unstored |= found
    return {x: found for x, found in unstored.items() if found and is_needed(x)}
