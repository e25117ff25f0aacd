"""A loop or a branch that TensorFlow has lowered, as freezing a model does by default."""

from typing import NamedTuple

from owl._interchange.walking import in_order
from owl.tensorflow._raw.operations import Operation, Output


class Part(NamedTuple):
    """What was one function before it was lowered: a test, a body or a branch."""

    sources: list[Output]
    results: list[Output]
    targets: list[Operation]  # which must run too, for the sake of any assertions

    def operations(self) -> list[Operation]:
        """List all that it runs."""
        fed = {x.operation for x in self.sources}
        ends = [*(x.operation for x in self.results), *self.targets]
        return in_order(ends, lambda x: [] if x in fed else _predecessors(x))


class Region(NamedTuple):
    """Some operations, laid out like the one ``While``, ``If`` or ``Case`` that they stand for."""

    kind: str
    name: str
    entries: list[Operation]
    inputs: list[Output | list[Output]]
    parts: list[Part]
    outputs: list[Output | None]


def _predecessors(x: Operation) -> list[Operation]:
    return [*(y.operation for y in x.inputs), *x.control_inputs]


def passed_on(x: Output) -> Output:
    """See through any ``Identity``."""
    while x.operation.op_name == "Identity":
        x = x.operation.inputs[0]
    return x
