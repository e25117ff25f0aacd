"""Reverse mode: each value points at the step that made it.

Steps point only at earlier steps, so whatever the output doesn't depend on is freed at once.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from owl.algodiff._dual import Dual
from owl.algodiff._snapshots import snapshot
from owl.primitives.dispatch import RESULT, Primitive
from owl.primitives.values import NO_SETTINGS, Level, Settings, Tracer, Value, describe, spec_of

_NUMBERS = frozenset({float, int, np.float64, np.float32})

_next_age = itertools.count(0, -1).__next__


def _is_small(value: Value) -> bool:
    """Tell whether a value is quicker to keep than to ask about."""
    if type(value) is np.ndarray:
        return value.size <= 32 and value.base is None
    return isinstance(value, Tracer) and not value.shape


class Step:
    """One call of a primitive, or with none an input, and what its derivatives need.

    `parents` made the operands at the positions `varying`. Later steps have a lower `age`.
    """

    __slots__ = ("age", "operands", "parents", "primitive", "settings", "varying", "y")

    def __init__(
        self,
        y: Value,
        primitive: Primitive | None = None,
        operands: Sequence[Value] = (),
        settings: Settings = NO_SETTINGS,
        varying: Sequence[int] = (),
        parents: Sequence["Step"] = (),
    ) -> None:
        self.y, self.primitive, self.operands = y, primitive, operands
        self.settings, self.varying, self.parents = settings, varying, parents
        self.age = _next_age()


class DR(Dual):
    """A value in reverse mode: a primal and the record of how it was computed.

    `make_reverse` makes one, `reverse_prop` finds adjoints, and `adjval` reads them.
    """

    __slots__ = ("step",)
    __module__ = "owl.algodiff"

    def __init__(self, level: Level, primal: Value, step: Step | None = None) -> None:
        self.level, self.primal, self.step = level, primal, step or Step(spec_of(primal))
        if type(primal) is np.float64 or type(primal) is np.ndarray:
            self.shape, self.dtype, self.weak = primal.shape, primal.dtype, False
        else:
            self.shape, self.dtype, self.weak = describe(primal)


class ReverseLevel(Level):
    """Records each call. `adjoints` holds what the latest `reverse_prop` found."""

    keeps_a_tape = True

    def __init__(self, tag: int | None = None) -> None:
        super().__init__(tag)
        self.adjoints: dict[Step, Value] = {}

    def apply(self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings) -> Value:
        primals: list[Value] = []
        varying: list[int] = []
        parents: list[Step] = []
        all_small = True
        for operand in operands:
            if type(operand) is DR and operand.level is self:
                if len(primals) not in primitive.flat_in:
                    varying.append(len(primals))
                    parents.append(operand.step)
                operand = operand.primal
                if type(operand) not in _NUMBERS and not _is_small(operand):
                    all_small = False
            elif type(operand) not in _NUMBERS:
                all_small = False
            primals.append(operand)
        y = primitive.call(primals, settings)
        if not parents:
            return y
        kept = y
        if not (all_small and (type(y) in _NUMBERS or _is_small(y))):
            needed = primitive.reads(varying)
            for position, operand in enumerate(operands):
                if operand is not primals[position]:
                    if position not in needed:
                        primals[position] = operand.step.y  # a spec, or data that is kept anyway
                elif type(operand) not in _NUMBERS:  # a constant, which the user may hold
                    primals[position] = (
                        snapshot(operand) if position in needed else spec_of(operand)
                    )
            if RESULT not in needed:
                kept = spec_of(y)
        return DR(self, y, Step(kept, primitive, primals, settings, varying, parents))
