"""The assertions that TensorFlow would check on its way to some outputs."""

from collections.abc import Iterable, Iterator

from owl._interchange.steps import Assertion
from owl.tensorflow._raw.operations import Operation, Output
from owl.tensorflow._read.functions import Library
from owl.tensorflow._read.regions import passed_on

GUARD = "AssertGuard"  # in the name of the branch that ``tf.debugging`` puts an assertion in


def is_assertion(x: Operation) -> bool:
    """Tell an assertion, or its guard: a branch that runs only if it fails."""
    is_guard = x.op_name == "If" and GUARD in x.attribute("else_branch")
    return is_guard or x.op_name == "Assert"


def assertions_among(operations: Iterable[Operation], library: Library) -> Iterator[Assertion]:
    """Find the assertions."""
    for x in filter(is_assertion, operations):
        if x.op_name == "Assert":
            holds, texts = _unbranched(x.inputs[0]), _texts(x)
        else:
            holds, texts = x.inputs[0], _texts(x) or _guarded_texts(x, library)
        yield Assertion(holds, ": ".join([f"the model's assertion {x.name!r} failed", *texts[:1]]))


def _guarded_texts(guard: Operation, library: Library) -> list[str]:
    graph, _, _ = library.body(guard.attribute("else_branch"), [x.type for x in guard.inputs[1:]])
    with graph:
        return [text for x in graph._all() if x.op_name == "Assert" for text in _texts(x)]


def _texts(operation: Operation) -> list[str]:
    sources = (passed_on(x).operation for x in operation.inputs[1:])
    values = (x.attribute("value") for x in sources if x.op_name == "Const")
    texts = [x.item().decode(errors="replace") for x in values if x.dtype == object and x.size == 1]
    return list(filter(None, texts))


def _unbranched(flag: Output) -> Output:
    """See through a branch that is taken when this very flag is false."""
    source = passed_on(flag)
    if source.operation.op_name != "Switch" or source.position != 0:
        return flag
    value, predicate = map(passed_on, source.operation.inputs)
    return value if value == predicate else flag
