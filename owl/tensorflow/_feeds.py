"""Which nodes may be fed: not those whose values the graph has already relied on."""

from collections.abc import Collection, Iterable

from owl.tensorflow import capi
from owl.tensorflow._calls import written_by
from owl.tensorflow._operations import (
    Operation,
    Output,
    RawGraph,
    checked_attributes,
    in_order,
    prerequisites,
)
from owl.tensorflow._types import Sizes
from owl.tensorflow._wire import NAME, NODE, Message, encoded


def require_unread(fed: Iterable[Output]) -> None:
    """Refuse to feed constants that Python has read."""
    if evaluated := [str(x) for x in fed if x.operation.was_evaluated]:
        raise ValueError(
            f"{evaluated} can't be fed, since their constant values have been used in Python, "
            "as an index or in a branch for example; use placeholders"
        )


def may_decide_shapes(output: Output) -> bool:
    """Tell whether shape inference may have read a value, as it does a Reshape's second input."""
    operation = output.operation
    if operation.op_name.startswith("Placeholder") or len(operation.type_codes) != 1:
        return False
    if operation.signature.is_stateful or output.is_reference:
        return False
    return output.type.dtype.kind in "iu" or output.shape() == ()  # Range takes any numbers


def require_same_shapes(fed: Collection[Output], last: Iterable[Operation]) -> None:
    """Refuse feeds from whose values the shapes on the way to some operations were inferred.

    TensorFlow doesn't record that, so it infers them again, with and without placeholders.
    """
    cut = {x.operation for x in fed}
    needed = in_order(last, lambda x: [] if x in cut else prerequisites(x))
    graph = next(iter(fed)).operation.graph
    graph_def = written_by(capi.TF_GraphToGraphDef, graph._pointer())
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
    fields, scratch = Message(graph_def).fields, RawGraph()
    nodes = {Message(node).text(NAME): node for node in fields[NODE]}
    for x in fed:
        given = {"dtype": x.type, "shape": x.shape()}
        attributes = checked_attributes(scratch._signature("Placeholder"), given)
        added = scratch._add(x.operation.name, "Placeholder", [], [], attributes)
        nodes[added.name] = written_by(capi.TF_OperationToNodeDef, added.address)
    fields[NODE] = list(nodes.values())
    return b"".join(encoded(key, item) for key, items in fields.items() for item in items)
