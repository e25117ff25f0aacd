"""How kernels add operations: tersely, and each only once."""

import hashlib
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from owl._interchange.walking import flattened
from owl.backends._protocol import DType
from owl.tensorflow._node import Node, node_at
from owl.tensorflow._raw.operations import Output, checked_attributes
from owl.tensorflow._raw.tensors import Array
from owl.tensorflow._raw.types import Type

if TYPE_CHECKING:
    from owl.tensorflow._graph import Graph

SCOPE = "owl/"


def op(op_name: str, *inputs: Any, **attributes: Any) -> Node:
    """Apply an operation to nodes and lists of them. Ints and tuples become constant indices."""
    graph = next(x for x in flattened(inputs) if isinstance(x, Node)).graph
    sources: list[Output | list[Output]] = [
        [item._output for item in x] if isinstance(x, list) else _as_output(graph, x)
        for x in inputs
    ]
    key = (op_name, *flattened(sources), repr(attributes))
    return _once(graph, key, op_name, sources, attributes)


def constant(graph: "Graph", array: Array) -> Node:
    """Make a node for an array in this machine's byte order."""
    data = array.tobytes()
    key = (array.dtype, array.shape, hashlib.sha256(data).digest() if array.ndim else data)
    return _once(graph, key, "Const", [], {"dtype": array.dtype, "value": array})


def after(node: Node, condition: Node, message: str) -> Node:
    """Pass a node on, but fail the run with a message unless the condition holds everywhere."""
    graph = node.graph
    holds = op("All", op("Reshape", condition, (-1,)), 0)
    check = op("Assert", holds, [graph.constant(message, name=f"{SCOPE}message")])
    return Node.create(graph, f"{SCOPE}checked", "Identity", node.output_type, [node], [check])


def _as_output(graph: "Graph", x: Any) -> Output:
    if isinstance(x, Node):
        return x._output
    key = ("indices", x)
    if key not in graph._built:
        wide = np.array(x, np.int64)
        narrow = wide.astype(np.int32)  # which some operations insist on
        graph._built[key] = constant(graph, narrow if np.array_equal(narrow, wide) else wide)
    return graph._built[key]._output


def _once(
    graph: "Graph",
    key: Hashable,
    op_name: str,
    sources: list[Output | list[Output]],
    attributes: dict[str, Any],
) -> Node:
    graph._pointer()
    if key not in graph._built:
        name = f"{SCOPE}{op_name}_{len(graph._built)}"
        values = checked_attributes(graph._signature(op_name), attributes)
        graph._built[key] = node_at(Output(graph._add(name, op_name, sources, (), values), 0))
    return graph._built[key]


def output(node: Node, position: int) -> Node:
    """Return another output of a node's operation."""
    return node_at(Output(node._output.operation, position))


def cast(x: Node, dtype: DType) -> Node:
    """Convert a node's elements."""
    return x if dtype == x.dtype else op("Cast", x, DstT=Type(dtype))
