"""Find the loops that TensorFlow has lowered. Each variable runs round a cycle of its own.

::

    Enter -> Merge -> Switch -> Exit
               ^         | :1
               NextIteration <- the body
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from owl.tensorflow._raw.operations import Operation, Output
from owl.tensorflow._read.regions import Part, Region


def is_of_loop(x: Operation) -> bool:
    """Tell a loop's ``Merge`` or ``Switch`` from a branch's."""
    return any(y.operation.op_name in ("NextIteration", "LoopCond") for y in x.inputs)


def frames_among(operations: Sequence[Operation]) -> Iterator[Region]:
    """Find the loops. What one only reads counts as a variable too, as in a ``While``."""
    merges, constants = defaultdict(list), defaultdict(list)
    after: dict[Operation, Operation] = {}  # a Merge's Switch, and a Switch's Exit
    for x in operations:
        if x.op_name == "Enter" and x.attribute("is_constant"):
            constants[x.attribute("frame_name")].append(x)
        elif x.op_name == "Merge" and _feeders(x).keys() == {"Enter", "NextIteration"}:
            merges[_feeders(x)["Enter"].attribute("frame_name")].append(x)
        elif x.op_name == "Exit" or (x.op_name == "Switch" and is_of_loop(x)):
            after[x.inputs[0].operation] = x

    for name, own in merges.items():
        conditions = {after[x].inputs[1].operation for x in own if x in after}
        if len(conditions) == 1:
            yield _frame(name, conditions.pop(), own, constants[name], after)


def _feeders(merge: Operation) -> dict[str, Operation]:
    return {x.operation.op_name: x.operation for x in merge.inputs}


def _frame(
    name: str,
    condition: Operation,
    merges: list[Operation],
    constants: list[Operation],
    after: dict[Operation, Operation],
) -> Region:
    entries = [*(_feeders(x)["Enter"] for x in merges), *constants]
    ends = [_feeders(x)["NextIteration"] for x in merges]
    fixed = [Output(x, 0) for x in constants]
    # A variable that only the test reads may have no Switch. An output that is unread stands in.
    old = [
        Output(after[x], 1) if x in after else Output(end, 0)
        for x, end in zip(merges, ends, strict=True)
    ]
    test = Part([Output(x, 0) for x in merges] + fixed, condition.inputs, condition.control_inputs)
    targets = [y for x in ends for y in x.control_inputs]
    body = Part(old + fixed, [x.inputs[0] for x in ends] + fixed, targets)
    exits = [Output(after[x], 0) if x in after else None for x, _ in old]
    return Region("While", name, entries, [[x.inputs[0] for x in entries]], [test, body], exits)
