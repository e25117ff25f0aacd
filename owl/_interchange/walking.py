"""Walks over the nodes of a graph in any format."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

Node = TypeVar("Node", bound=Hashable)


def flattened(inputs: Iterable[Any]) -> list[Any]:
    """Open the lists among some inputs."""
    return [item for x in inputs for item in (x if isinstance(x, list) else [x])]


def in_order(last: Iterable[Node], earlier: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """List nodes and all that lead to them, each after its sources unless they loop."""
    order, seen = [], set()
    stack = [(node, False) for node in last]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((source, False) for source in earlier(node))
    return order
