"""Arrange the scalar code of a loop's step for a `Lanes` job.

Only a recurrence must run one step at a time. What needs no carry can run before it, and what no
carry needs can run after it, on many steps at once. In a reverse pass that is nearly everything:
the slopes come before, and the sums for the parameters after.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from owl._compiler.scalars.instructions import Instruction
from owl._compiler.scalars.scalar_steps import ScalarStep

ONCE, BEFORE, RECURRENCE, AFTER = range(4)

_LARGEST_BUNDLE = 128
_FUSED = {
    ("add", "mul"): "multiply_add",
    ("add", "slope_product"): "slope_product_add",
    ("sub", "mul"): "multiply_sub",
}

Bundle = tuple[str, int, list[tuple[int, ...]]]


class Staged(NamedTuple):
    """What `Lanes` takes. The lines of `sums` are those of carries that only add terms up."""

    stages: list[list[Bundle]]
    addresses: dict[int, int]  # by register
    lines: int
    carried: list[int]
    sums: set[int]


def staged(
    step: ScalarStep, carries: dict[int, int], loads: Sequence[int], kept: set[int]
) -> Staged:
    """Arrange a step's code.

    `carries` maps each register that a step starts with to its next value. `loads` differ from
    step to step, and `kept` must last until the end of one.
    """
    code, new_register = list(step.code), itertools.count(-1, -1).__next__
    carries = {old: new for old, new in carries.items() if old != new}
    uses = Counter(itertools.chain.from_iterable([x[3:] for x in code]))
    uses.update([*kept, *carries.values()])
    # Each lane keeps a sum of its own. That changes the rounding, which a derivative may do.
    sums = _sums(code, carries, uses) if step.is_derivative else {}
    carries = {old: new for old, new in carries.items() if old not in sums}

    stage = dict.fromkeys(loads, BEFORE) | dict.fromkeys(carries, RECURRENCE)
    stage |= dict.fromkeys(sums, AFTER)
    for _, _, out, *operands in code:
        stage[out] = max([stage.get(x, ONCE) for x in operands])
    taken = set(carries)
    for old, new in carries.items():  # each needs a line of its own, which the recurrence fills
        if new in taken or stage.get(new) != RECURRENCE:
            carries[old] = new_register()
            code.append(("move", 8, carries[old], new))
            stage[carries[old]] = RECURRENCE
        taken.add(new)

    stages: list[list[Instruction]] = [[], [], [], []]
    feeding = set(carries.values())
    for instruction in reversed(code):
        out = instruction[2]
        if out in feeding:
            feeding.update(instruction[3:])
        is_late = stage[out] == RECURRENCE and out not in feeding
        stages[AFTER if is_late else stage[out]].append(instruction)
    stages = [
        _by_depth(_fused(code[::-1], uses))
        if i == RECURRENCE
        else _unfused(code[::-1], new_register)
        for i, code in enumerate(stages)
    ]

    lines = _Lines()
    for old, new in carries.items():
        lines.addresses[old] = lines.take(new) + 1
    for old, new in sums.items():
        lines.addresses[new] = lines.take(old)
    lines.assign(stages, loads, kept)
    return Staged(
        [lines.bundles(code, i == RECURRENCE) for i, code in enumerate(stages)],
        lines.addresses,
        max(lines.count, 1),
        [lines.addresses[new] for new in carries.values()],
        set(sums),
    )


def _sums(code: list[Instruction], carries: dict[int, int], uses: Counter[int]) -> dict[int, int]:
    """Find the carries that a step only adds to."""
    terms = {"add": slice(3, 5), "sub": slice(3, 4), "multiply_add": slice(5, 6)}
    totals = {
        x: each[2] for each in code if each[1] == 8 for x in each[terms.get(each[0], slice(0))]
    }
    found = {}
    for old, new in carries.items():
        register = old
        while register != new and uses[register] == 1 and register in totals:
            register = totals[register]
        if register == new and uses[new] == 1:
            found[old] = new
    return found


def _fused(code: list[Instruction], uses: Counter[int]) -> list[Instruction]:
    """Join each product with the sum that is its only use."""
    fused: dict[int, Instruction] = {}
    for instruction in code:
        name, itemsize, out, *operands = instruction
        if itemsize == 8 and name == "sqr":
            instruction = ("mul", 8, out, *operands * 2)
        elif itemsize == 8 and name in ("add", "sub"):
            for term, product in (operands, operands[::-1])[: 1 + (name == "add")]:
                both = uses[product] == 1 and _FUSED.get((name, fused.get(product, "?")[0]))
                if both:
                    instruction = (both, 8, out, *fused.pop(product)[3:], term)
                    break
        fused[out] = instruction
    return list(fused.values())


def _by_depth(code: list[Instruction]) -> list[Instruction]:
    """Order instructions so that like ones which don't wait for each other stand together."""
    depths: dict[int, int] = {}
    for _, _, out, *operands in code:
        depths[out] = 1 + max([depths.get(x, 0) for x in operands])
    return sorted(code, key=lambda x: (depths[x[2]], x[0], x[1]))


def _unfused(code: list[Instruction], new_register: Callable[[], int]) -> list[Instruction]:
    """Spell out what has no vector loop."""
    plain: list[Instruction] = []
    for instruction in code:
        if instruction[0] == "multiply_add":
            _, _, out, a, b, c = instruction
            plain += [("mul", 8, product := new_register(), a, b), ("add", 8, out, product, c)]
        else:
            plain.append(instruction)
    return plain


class _Lines:
    """Gives each register the address of a line, and reuses those that are no longer read."""

    def __init__(self) -> None:
        self.addresses: dict[int, int] = {}
        self.count = 0
        self._free: list[int] = []

    def take(self, register: int) -> int:
        if not self._free:
            self._free.append(2 * self.count)
            self.count += 1
        self.addresses[register] = address = self._free.pop()
        return address

    def assign(self, stages: list[list[Instruction]], loads: Iterable[int], kept: set[int]) -> None:
        code = [instruction for stage in stages[BEFORE:] for instruction in stage]
        last_reader = {x: instruction for instruction in code for x in instruction[3:]}
        passing = {*loads, *(instruction[2] for instruction in code)}
        # What is the same in all steps is written only once, so it keeps its line.
        steady = {x for instruction in stages[ONCE] for x in instruction[2:]}
        for register in sorted({*steady, *last_reader, *kept} - passing - self.addresses.keys()):
            self.take(register)
        passing -= kept | self.addresses.keys()
        for register in loads:
            if register in last_reader or register in kept:
                self.take(register)
        for instruction in code:
            out = instruction[2]
            if out not in self.addresses:
                self.take(out)
            for x in instruction[2:]:
                if x in passing and last_reader.get(x, instruction) is instruction:
                    passing.remove(x)
                    self._free.append(self.addresses[x])

    def bundles(self, code: list[Instruction], are_simultaneous: bool) -> list[Bundle]:
        """Group neighbours of one kind. Those that run simultaneously mustn't read one another."""
        bundles: list[Bundle] = []
        kind, written, address = None, set[int](), self.addresses.__getitem__
        for instruction in code:
            waits = are_simultaneous and not written.isdisjoint(instruction[3:])
            if waits or instruction[:2] != kind or len(written) == _LARGEST_BUNDLE:
                kind, written = instruction[:2], set()
                bundles.append((instruction[0], instruction[1], []))
            written.add(instruction[2])
            bundles[-1][2].append(tuple(map(address, instruction[2:])))
        return bundles
