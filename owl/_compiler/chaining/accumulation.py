"""Runs of cheap operations in a chain, each of which becomes one loop on the accumulator.

The accumulator holds the latest result in registers. So a value that only the next operation reads
is never stored. ``_core/vector/instructions.h`` lists the instructions.
"""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import Any

from owl._compiler.chaining.fusion import Member

# By operation: its instruction, if the accumulator holds its first operand or its second.
INSTRUCTIONS: dict[str, tuple[str, ...]] = {
    **{x: (x,) for x in "abs checked clip clip_share maximum maximum_share minimum".split()},
    **{x: (x,) for x in ("neg", "relu", "sqr")},
    **{x: (x, x) for x in ("add", "chain", "mul")},
    "div": ("div", "div_into"),
    "slope_product": ("mul", "mul"),
    "sub": ("sub", "sub_from"),
}
_CHECKING = ("checked", "slope_product")
# If an operand of these isn't finite, nor is the result. So one check after them serves for all.
_SPOILT = frozenset({"abs", "add", "mul", "neg", "sqr", "sub", *_CHECKING})
_LOOP_COST = 2.1  # in instructions, of which a store counts as two

# A name, and the member that it reads or stores.
Instruction = tuple[str, Member | None]


def _name(member: Member) -> str:
    operation: Any = member.operation  # the other kinds are named tuples
    return str(operation[0]) if type(operation) is tuple else ""


def in_runs(members: Sequence[Member]) -> Iterator[list[Member]]:
    """Put the members in runs, or alone. Reads go before the run that they would interrupt."""
    run: list[Member] = []
    for member in members:
        if member.array is not None:
            yield [member]
            continue
        is_cheap = member.span == 1 and _name(member) in INSTRUCTIONS
        if run and not (is_cheap and member.dtype == run[0].dtype):
            yield run
            run = []
        if is_cheap:
            run.append(member)
        else:
            yield [member]
    if run:
        yield run


def instructions(
    run: list[Member], reads: Counter[Member], kept: Container[Member]
) -> list[Instruction]:
    """Write the code for a run, given how often each member is read, and which the chain gives."""
    covered: set[Member] = set()  # by a later check
    for member in reversed(run):
        if _name(member) in _CHECKING or (member in covered and _name(member) in _SPOILT):
            covered.update(member.sources)

    code: list[Instruction] = []
    held: Member | None = None
    for member in run:
        name, operands = _name(member), list(member.sources)
        forms = INSTRUCTIONS[name]
        if forms[0] == "mul" and operands[0] is operands[1]:
            forms, operands = ("sqr",), operands[:1]
        position = operands.index(held) if held and held in operands[: len(forms)] else 0
        first = operands.pop(position)
        served = member.sources.count(first) if first is held and held not in operands else 0
        if held and (held in kept or reads[held] > served):
            code.append(("store", held))
        if first is not held:
            code.append(("load", first))
        if name != "checked":
            others: Sequence[Member | None] = operands or (None,)
            code += zip((forms[position], "with"), others, strict=False)
        if name in _CHECKING and member not in covered:
            code.append(("checked", None))
        held = member
    if held and (held in kept or reads[held]):
        code.append(("store", held))
    return code


def is_worthwhile(code: list[Instruction], run: list[Member]) -> bool:
    """Tell whether code beats a loop for each member. It does if few results pass through L1."""
    stores = sum(name == "store" for name, _ in code)
    return len(code) + stores <= _LOOP_COST * len(run)
