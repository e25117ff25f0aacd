"""Reverse mode: each value points at the step that made it.

Steps point only at earlier steps, so whatever the output doesn't depend on is freed at once.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from owl.algodiff._dual import Dual
from owl.algodiff._snapshots import snapshot
from owl.primitives.dispatch import RESULT, Primitive
from owl.primitives.values import Level, Settings, Value, describe, spec_of

_NUMBERS = frozenset({float, int, np.float64, np.float32})

_next_age = itertools.count(0, -1).__next__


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
        settings: Settings | None = None,
        varying: Sequence[int] = (),
        parents: Sequence["Step"] = (),
    ) -> None:
        self.y, self.primitive, self.operands = y, primitive, operands
        self.settings, self.varying, self.parents = settings or {}, varying, parents
        self.age = _next_age()


class DR(Dual):
    """A value in reverse mode: a primal and the record of how it was computed.

    `make_reverse` makes one, `reverse_prop` finds adjoints, and `adjval` reads them.
    """

    __slots__ = ("step",)
    __module__ = "owl.algodiff"

    def __init__(self, level: Level, primal: Value, step: Step | None = None) -> None:
        self.level, self.primal, self.step = level, primal, step or Step(spec_of(primal))
        self.shape, self.dtype, self.weak = describe(primal)


class ReverseLevel(Level):
    """Records each call. `adjoints` holds what the latest `reverse_prop` found."""

    def __init__(self, tag: int | None = None) -> None:
        super().__init__(tag)
        self.adjoints: dict[Step, Value] = {}

    def apply(self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings) -> Value:
        primals, varying, parents = list(operands), [], []
        for position, operand in enumerate(operands):
            if type(operand) is DR and operand.level is self:
                primals[position] = operand.primal
                if position not in primitive.flat_in:
                    varying.append(position)
                    parents.append(operand.step)
        y = primitive(*primals, **settings)
        if not parents:
            return y
        kept = y
        if not (type(y) in _NUMBERS and _NUMBERS.issuperset(map(type, primals))):
            needed = primitive.reads(varying)
            for position, primal in enumerate(primals):
                if position not in needed:
                    primals[position] = spec_of(primal)
                elif primal is operands[position]:  # a constant, which the user may hold
                    primals[position] = snapshot(primal)
            if RESULT not in needed:
                kept = spec_of(y)
        return DR(self, y, Step(kept, primitive, primals, settings, varying, parents))
