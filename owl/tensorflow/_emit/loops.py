"""owl's loops as TensorFlow's functional ``While``, whose size doesn't depend on their length."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from owl._interchange.exporting import stepped, with_later_sweeps
from owl._ir.loops import Sweep, parted, sweeps_of
from owl._tracing.values import Settings, Shaped
from owl.tensorflow._emit.building import SCOPE, constant, op
from owl.tensorflow._node import Node, node_at
from owl.tensorflow._raw.functions import add_function
from owl.tensorflow._raw.types import Shape

if TYPE_CHECKING:
    from owl.tensorflow._graph import Graph

NodeFunction = Callable[[list[Node]], list[Node]]

_INDEX = np.dtype(np.int32)  # which the operations on lists insist on


def scan(graph: "Graph", operands: Sequence[Node], settings: Settings) -> list[Node]:
    """Add a scan of at least one step."""
    (sweep,), (constants, (carry,), stacks) = sweeps_of(settings), parted(operands, settings)
    length, reverse = settings["length"], settings["reverse"]
    if length > np.iinfo(_INDEX).max:
        raise NotImplementedError(f"TensorFlow can't count the {length} steps of a scan; nest two")
    count = constant(graph, np.array(length, _INDEX))
    lists = [op("TensorListFromTensor", x, x.shape[1:]) for x in stacks]  # type: ignore[index]
    carry, written = _swept(constants, count, sweep, carry, lists, reverse)
    return carry + [
        op("TensorListStack", xs, y.shape, element_dtype=y.dtype, num_elements=length)
        for xs, y in zip(written, sweep.rows_written, strict=True)
    ]


def while_loop(operands: Sequence[Node], settings: Settings) -> list[Node]:
    """Add a while loop, and a further ``While`` for each sweep of its derivatives."""
    (first, *others), (constants, carries, _) = sweeps_of(settings), parted(operands, settings)
    kept = first.rows_written if others else []

    def step(values: list[Node]) -> list[Node]:
        carry, (count,), given, lists = _split(values, first.carries, 1, len(constants))
        ys = stepped(first, count.graph._backend, [*given, *carry])
        pairs = zip(lists, ys[first.carries :], strict=False)
        lists = [op("TensorListPushBack", xs, y) for xs, y in pairs]
        return [*ys[: first.carries], op("AddV2", count, 1), *given, *lists]

    zero, unbounded = _index(operands[0], 0), _index(operands[0], -1)
    empty = [op("EmptyTensorList", y.shape, unbounded, element_dtype=y.dtype) for y in kept]
    results = _while(lambda values: values[:1], step, [*carries[0], zero, *constants, *empty])
    carries[0], (count,), _, lists = _split(results, first.carries, 1, len(constants))
    return with_later_sweeps([first, *others], carries, lists, partial(_swept, constants, count))


def _swept(
    constants: list[Node],
    count: Node,
    sweep: Sweep,
    carry: list[Node],
    lists: list[Node],
    reverse: bool,
) -> tuple[list[Node], list[Node]]:
    """Run a sweep over the rows in some lists. Return its last carry, and lists of its new rows."""
    sizes = 2, len(constants), len(lists), len(carry)

    def step(values: list[Node]) -> list[Node]:
        (taken, total), given, read, old, written = _split(values, *sizes)
        following = op("AddV2", taken, 1)
        at = op("Sub", total, following) if reverse else taken
        rows = [
            _shaped(op("TensorListGetItem", xs, at, x.shape, element_dtype=x.dtype), x)
            for xs, x in zip(read, sweep.rows_read, strict=True)
        ]
        ys = stepped(sweep, taken.graph._backend, [*given, *old, *rows])
        pairs = zip(written, ys[sweep.carries :], strict=True)
        written = [op("TensorListSetItem", xs, at, y) for xs, y in pairs]
        return [following, total, *given, *read, *ys[: sweep.carries], *written]

    blank = [
        op("TensorListReserve", y.shape, count, element_dtype=y.dtype) for y in sweep.rows_written
    ]
    first = [_index(count, 0), count, *constants, *lists, *carry, *blank]
    *_, carry, written = _split(_while(lambda xs: [op("Less", *xs[:2])], step, first), *sizes)
    return carry, written


def _while(test: NodeFunction, step: NodeFunction, first: list[Node]) -> list[Node]:
    """Add a ``While``, and return its results."""
    graph = first[0].graph
    (cond, _), (body, is_stateful) = (_function(f, first) for f in (test, step))
    shapes = tuple(Shape(x.shape) for x in first)
    attributes = {"cond": cond, "body": body, "output_shapes": shapes}
    op_name = "While" if is_stateful else "StatelessWhile"
    loop = graph._add(f"{SCOPE}While", op_name, [[x._output for x in first]], (), attributes)
    return list(map(node_at, loop.outputs))


def _function(f: NodeFunction, likes: list[Node]) -> tuple[str, bool]:
    """Add a function to the library of some nodes' graph. Give its name, and if it has state."""
    graph = likes[0].graph
    with type(graph)() as inner:
        arguments = [
            inner.placeholder(f"x{i}", x.shape, x.output_type) for i, x in enumerate(likes)
        ]
        results = [
            Node.create(inner, f"y{i}", "Identity", y.output_type, [y])
            for i, y in enumerate(f(arguments))
        ]
        outputs = ([x._output for x in nodes] for nodes in (arguments, results))
        name = add_function(graph, inner, *outputs)
        return name, any(x.signature.is_stateful for x in inner._all())


def _index(neighbour: Node, number: int) -> Node:
    return constant(neighbour.graph, np.array(number, _INDEX))


def _shaped(x: Node, like: Shaped) -> Node:
    return x if x.shape == like.shape else op("Reshape", x, like.shape)


def _split(values: list[Node], *sizes: int) -> list[list[Node]]:
    """Cut off runs of some lengths. The rest is the last."""
    ends = np.cumsum([0, *sizes]).tolist()
    return [values[start:end] for start, end in zip(ends, [*ends[1:], None], strict=True)]
