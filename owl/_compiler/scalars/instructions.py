"""Straight-line code on registers, each of which holds one number."""

import itertools
from typing import Any

import numpy as np

from owl.backends._native.layout import Array

ZERO = 0  # the register whose bits are all zero

# A name, the size of its floats, the register of its result, and those of its operands.
Instruction = tuple[Any, ...]

_ONE = np.float64(1).tobytes()


class Instructions:
    """Collects in `code` the instructions whose results are wanted, and merges equal ones."""

    def __init__(self) -> None:
        self.code: list[Instruction] = []
        self.new_register = itertools.count(ZERO + 1).__next__
        self.numbers: dict[bytes, int] = {}
        self._promised: dict[int, Instruction] = {}  # by their results
        self._results: dict[tuple[Any, ...], int] = {}

    def number(self, value: Array) -> int:
        """Return a register that holds a constant, given as an array without axes."""
        key = value.tobytes()
        if key not in self.numbers:
            self.numbers[key] = self.new_register()
        return self.numbers[key]

    def compute(self, name: str, itemsize: int, *operands: int) -> int:
        """Name the register for an operation's result. It is only filled if `demand` asks."""
        one = self.numbers.get(_ONE)
        if itemsize == 8 and name in ("mul", "multiply_add") and one in operands[:2]:
            other = operands[1] if operands[0] == one else operands[0]
            return other if name == "mul" else self.compute("add", 8, other, operands[2])
        key = name, itemsize, operands
        if key not in self._results:
            out = self._results[key] = self.new_register()
            self._promised[out] = (name, itemsize, out, *operands)
        return self._results[key]

    def demand(self, registers: list[int]) -> list[int]:
        """Record the instructions that some results of `compute` still need, and return those."""
        needed, due = list(registers), {}
        for register in needed:
            if instruction := self._promised.pop(register, None):
                due[register] = instruction
                needed += instruction[3:]
        self.code += map(due.__getitem__, sorted(due))
        return registers
