"""Find the branches that TensorFlow has lowered. Each operand has a Switch, each result a Merge.

::

    Switch -:0-> one branch -> Merge
       '----:1-> the other ------^
"""

import posixpath
from collections.abc import Iterator, Sequence

from owl.tensorflow._raw.operations import Operation, Output
from owl.tensorflow._read.frames import is_of_loop
from owl.tensorflow._read.regions import Part, Region, passed_on

SWITCHES = {"Switch": "If", "_SwitchN": "Case"}

# For each output of the switches, in order: what a Merge reads from that side, and waits for there.
_Sides = list[tuple[Output, list[Operation]]]


def forks_among(operations: Sequence[Operation]) -> Iterator[Region]:
    """Find the branches. Merges belong together if they share a switch."""
    search = _Search()
    groups: list[tuple[set[Operation], dict[Operation, _Sides]]] = []
    for x in operations:
        if x.op_name == "Merge" and not is_of_loop(x) and (found := search.behind(x)):
            switches, merges = found[0], {x: found[1]}
            for group in [group for group in groups if not switches.isdisjoint(group[0])]:
                groups.remove(group)
                switches, merges = group[0] | switches, group[1] | merges
            groups.append((switches, merges))
    return (_fork(sorted(switches, key=lambda x: x.id), merges) for switches, merges in groups)


def _fork(switches: list[Operation], merges: dict[Operation, _Sides]) -> Region:
    parts = [
        Part(
            [Output(x, position) for x in switches],
            [result for result, _ in side],
            [x for _, targets in side for x in targets],
        )
        for position, side in enumerate(zip(*merges.values(), strict=True))
    ]
    kind = SWITCHES[switches[0].op_name]
    return Region(
        kind,
        posixpath.commonpath([x.name for x in (*switches, *merges)]) or switches[0].name,
        switches,
        [switches[0].inputs[1], [x.inputs[0] for x in switches]],
        parts[::-1] if kind == "If" else parts,  # a Switch's first output is for false
        [Output(x, 0) for x in merges],
    )


class _Search:
    """Walks back from merges to their switches."""

    def __init__(self) -> None:
        self._found: dict[Operation, tuple[set[Operation], _Sides] | None] = {}

    def behind(self, merge: Operation) -> tuple[set[Operation], _Sides] | None:
        """Give a Merge's switches and sides, or None unless it joins the sides of one choice."""
        if merge not in self._found:
            self._found[merge] = None  # in case the walk comes round to it again
            self._found[merge] = self._sorted_out(merge)
        return self._found[merge]

    def _sorted_out(self, merge: Operation) -> tuple[set[Operation], _Sides] | None:
        ends = [*merge.inputs, *map(_awaited, merge.control_inputs)]
        starts = [self._starts(x) for x in ends]
        switches = {x.operation for own in starts for x in own}
        positions = [{x.position for x in own} for own in starts]
        choices = {(passed_on(x.inputs[1]), len(x.outputs)) for x in switches}
        if len(choices) != 1 or any(len(own) != 1 or min(own) < 0 for own in positions):
            return None
        sides, count = [min(own) for own in positions], len(merge.inputs)
        if sorted(sides[:count]) != list(range(choices.pop()[1])):
            return None
        targets = list(zip(sides[count:], merge.control_inputs, strict=True))
        return switches, [
            (merge.inputs[sides.index(i)], [x for side, x in targets if side == i])
            for i in range(count)
        ]

    def _starts(self, end: Output) -> set[Output]:
        """Find the outputs of switches that lead to a value, stepping over inner branches."""
        starts, seen, stack = set(), set(), [end]
        while stack:
            x = (output := stack.pop()).operation
            if x.op_name in SWITCHES and not is_of_loop(x):
                starts.add(output)
            elif x not in seen:
                seen.add(x)
                firsts = {x}
                if x.op_name == "Merge" and not is_of_loop(x):
                    if not (inner := self.behind(x)):
                        return set()
                    firsts = inner[0]
                for y in firsts:
                    stack += [*y.inputs, *map(_awaited, y.control_inputs)]
        return starts


def _awaited(x: Operation) -> Output:
    """Stand for a control input, which is on neither side of a switch."""
    return Output(x, -1)
