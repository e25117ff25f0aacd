"""The assertions that TensorFlow would check on its way to some outputs."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from owl.tensorflow._raw.operations import Operation, Output, in_order
from owl.tensorflow._read.functions import CALLS


class Assertion(NamedTuple):
    """A flag that must be true, and what to say if it isn't."""

    holds: Output
    reason: str


def prerequisites_between(sources: Collection[Output], ends: Iterable[Output]) -> list[Operation]:
    """List what must run to give some outputs from others, control inputs included."""

    def makers(needed: Iterable[Output]) -> list[Operation]:
        return [x.operation for x in needed if x not in sources]

    fed = {x.operation for x in sources}
    return in_order(
        makers(ends), lambda x: makers(x.inputs) + [y for y in x.control_inputs if y not in fed]
    )


def calls_among(operations: Iterable[Operation]) -> list[Operation]:
    """Pick the calls, which may have assertions of their own."""
    return [x for x in operations if x.op_name in CALLS]


def assertions_among(operations: Iterable[Operation]) -> Iterator[Assertion]:
    """Find the assertions. ``tf.debugging`` puts each in a branch that runs only if it fails."""
    for x in operations:
        if x.op_name == "Assert":
            yield _assertion(x, _unbranched(x.inputs[0]))
        elif x.op_name == "If" and "AssertGuard" in x.attribute("else_branch"):
            yield _assertion(x, x.inputs[0])


def _assertion(operation: Operation, holds: Output) -> Assertion:
    sources = (_passed_on(x).operation for x in operation.inputs[1:])
    values = (x.attribute("value") for x in sources if x.op_name == "Const")
    texts = [x.item().decode(errors="replace") for x in values if x.dtype == object and x.size == 1]
    reason = f"the model's assertion {operation.name!r} failed"
    return Assertion(holds, ": ".join([reason, *filter(None, texts[:1])]))


def _passed_on(x: Output) -> Output:
    while x.operation.op_name == "Identity":
        x = x.operation.inputs[0]
    return x


def _unbranched(flag: Output) -> Output:
    """See through a branch that is taken when this very flag is false."""
    source = _passed_on(flag)
    if source.operation.op_name != "Switch" or source.position != 0:
        return flag
    value, predicate = map(_passed_on, source.operation.inputs)
    return value if value == predicate else flag
