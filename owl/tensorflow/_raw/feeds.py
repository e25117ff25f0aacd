"""Which nodes may be fed: not those whose values the graph has already relied on."""

from collections.abc import Collection, Iterable

from owl._interchange.walking import in_order
from owl.tensorflow import capi
from owl.tensorflow._raw.calls import written_by
from owl.tensorflow._raw.operations import (
    Operation,
    Output,
    RawGraph,
    checked_attributes,
)
from owl.tensorflow._raw.types import Sizes
from owl.tensorflow._raw.wire import INPUT, NODE, Message, encoded

_MEASURES = ("Rank", "Shape", "ShapeN", "Size")  # which need none of their inputs' elements


def require_unread(fed: Iterable[Output]) -> None:
    """Refuse to feed constants that Python has read."""
    if evaluated := [str(x) for x in fed if x.operation.was_evaluated]:
        raise ValueError(
            f"{evaluated} can't be fed, since their constant values have been used in Python, "
            "as an index or in a branch for example; use placeholders"
        )


def _waits_for_a_run(operation: Operation) -> bool:
    return operation.op_name.startswith("Placeholder") or operation.signature.is_stateful


def _may_decide_shapes(output: Output) -> bool:
    """Tell whether shape inference may have read a value, as it does a Reshape's second input."""
    if _waits_for_a_run(output.operation) or output.is_reference:
        return False
    if output.type.dtype.kind in "iu":  # of which it reads the elements that are known
        return True
    sources = in_order(
        [output.operation],
        lambda x: [] if x.op_name in _MEASURES else [source.operation for source in x.inputs],
    )
    return not any(map(_waits_for_a_run, sources))


def require_same_shapes(given: Collection[Output], last: Iterable[Operation]) -> None:
    """Refuse feeds from whose values the shapes on the way to some operations were inferred.

    TensorFlow doesn't record that, so it infers them again, with and without placeholders.
    """
    if not (fed := list(filter(_may_decide_shapes, given))):
        return
    needed = in_order(
        last, lambda x: [*(y.operation for y in x.inputs if y not in given), *x.control_inputs]
    )
    graph_def = written_by(capi.TF_GraphToGraphDef, fed[0].operation.graph._pointer())
    before, after = _shapes(graph_def, needed), _shapes(_with_placeholders(graph_def, fed), needed)
    for name, shape in before.items():
        if shape != after[name]:
            raise ValueError(
                f"{[str(x) for x in fed]} can't be fed, since the shape of {name!r} was inferred "
                "from their values; use placeholders"
            )


def _shapes(graph_def: bytes, operations: Iterable[Operation]) -> dict[str, Sizes]:
    copy = RawGraph()
    try:
        copy._import(graph_def)
        twins = filter(None, (copy._named(x.name) for x in operations))
        return {str(output): output.shape() for twin in twins for output in twin.outputs}
    finally:
        copy._owned = None


def _with_placeholders(graph_def: bytes, fed: Iterable[Output]) -> bytes:
    """Give the readers of each output a placeholder. Its operation may have other outputs."""
    graph, scratch, placeholders = Message(graph_def), RawGraph(), {}
    for x in fed:
        given = {"dtype": x.type, "shape": x.shape()}
        attributes = checked_attributes(scratch._signature("Placeholder"), given)
        name = x.operation.graph._unused("fed")
        added = scratch._add(name, "Placeholder", [], [], attributes)
        graph.fields[NODE].append(written_by(capi.TF_OperationToNodeDef, added.address))
        placeholders[str(x).encode()] = added.name.encode()
    nodes = graph.messages(NODE)
    for node in nodes:
        node.fields[INPUT] = [placeholders.get(source, source) for source in node.fields[INPUT]]
    graph.fields[NODE] = list(map(_serialised, nodes))
    return _serialised(graph)


def _serialised(message: Message) -> bytes:
    return b"".join(encoded(key, item) for key, items in message.fields.items() for item in items)
