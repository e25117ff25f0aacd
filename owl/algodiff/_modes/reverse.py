"""Reverse mode: each value points at the step that made it.

Steps point only at earlier steps, so whatever the output doesn't depend on is freed at once.
"""

from typing import Any

import numpy as np

from owl._core.runtime.tracers import CALL, Taped
from owl._core.runtime.tracers import Step as Step
from owl._primitives.care import is_recorded
from owl._primitives.snapshots import snapshot
from owl._tracing import several
from owl._tracing.dispatch import RESULT, Primitive
from owl._tracing.several import MultiPrimitive
from owl._tracing.values import (
    Level,
    Settings,
    Value,
    is_inexact,
    spec_of,
)
from owl.algodiff._modes.dual import Dual, belongs
from owl.algodiff._modes.kinks import (
    is_root_of_even,
    let_squares_win,
    line_of,
    may_be_singular,
    root_made_by,
    smooth_form,
)

_NUMBERS = frozenset({float, int, np.float64, np.float32})


class DR(Dual, Taped):
    """A value in reverse mode: a primal and the record of how it was computed.

    `make_reverse` makes one, `reverse_prop` finds adjoints, and `adjval` reads them.
    """

    __slots__ = ()
    __module__ = "owl.algodiff"


def _tells_of_result(primitive: Primitive, x: Any, y: Value) -> bool:
    """Tell whether to keep a constant that no derivative reads.

    A careful sweep must know of a term that makes a sum infinite. A sparsity pattern gains by
    knowing of zeros, which cost nothing to keep if they are a fill or a graph has them too.
    """
    if not isinstance(x, np.ndarray | np.generic):
        return False
    is_free = not any(x.strides) or is_recorded(y)
    return is_free or (primitive.name in ("add", "sub") and bool(np.isinf(x).any()))


class ReverseLevel(Level):
    """Records each call. `adjoints` holds what the latest `reverse_prop` found."""

    def __init__(self, tag: int | None = None) -> None:
        super().__init__(tag)
        self.adjoints: dict[Step, Value] = {}

    def apply(self, primitive: Primitive, operands: tuple[Any, ...], settings: Settings) -> Value:
        if len(operands) == 1:  # most calls; the loops below would cost more than the kernel
            (x,) = operands
            y = primitive.call((x.primal,), settings)
            if 0 in primitive.flat_in:
                return y
            needed = primitive.reads((0,))
            kept = (x.primal if 0 in needed else x.step,)
            saved = y if RESULT in needed else None
            result = DR(self, y, primitive, kept, settings, (0,), (x.step,), saved)
            if primitive.is_steep or x.root:
                self._attend(result, primitive, operands, settings)
            return result

        primals: list[Any] = []
        varying: list[int] = []
        parents: list[Step] = []
        has_arrays, needs_attention = False, primitive.is_steep
        for x in operands:
            if type(x) is DR and x.level is self:
                if len(primals) not in primitive.flat_in:
                    varying.append(len(primals))
                    parents.append(x.step)
                if x.shape:
                    has_arrays = True
                if x.root:
                    needs_attention = True
                x = x.primal
            elif type(x) not in _NUMBERS:
                has_arrays = True
            primals.append(x)
        y = saved = primitive.call(primals, settings)
        if not parents:
            return y
        if has_arrays:  # numbers are quicker to keep than to ask about
            needed = primitive.reads(varying)
            for position, x in enumerate(operands):
                if x is not primals[position]:
                    if position not in needed:
                        primals[position] = x.step
                elif type(x) not in _NUMBERS:  # a constant, which the user may hold
                    is_kept = position in needed or _tells_of_result(primitive, x, y)
                    primals[position] = (snapshot if is_kept else spec_of)(x)
            saved = y if RESULT in needed else None
        result = DR(self, y, primitive, primals, settings, varying, parents, saved)
        if needs_attention:
            self._attend(result, primitive, operands, settings)
        return result

    def apply_many(
        self, primitive: MultiPrimitive, operands: tuple[Any, ...], settings: Settings
    ) -> list[Value]:
        """Record one step for the call, and a newer one for each of its results."""
        varying = [i for i, x in enumerate(operands) if belongs(x, self)]
        primals = [x.primal if belongs(x, self) else snapshot(x) for x in operands]
        given, settings = settings, primitive.for_reverse(varying, primals, settings)
        ys = primitive.call(primals, settings)
        saved = ys if RESULT in primitive.reads(varying) else None
        if settings is not given:
            ys = ys[: len(primitive.specs(primals, given))]
        parents = [operands[i].step for i in varying]
        call = (DR(self, CALL, primitive, primals, settings, varying, parents, saved).step,)
        return [
            DR(self, y, several.result, call, {"position": i}, (0,), call) if is_inexact(y) else y
            for i, y in enumerate(ys)
        ]

    def _attend(
        self, y: DR, primitive: Primitive, operands: tuple[Value, ...], settings: Settings
    ) -> None:
        """Prepare for the chance that a call is made at a singular point."""
        step = y.step
        if (smooth := smooth_form(self, primitive, operands)) is not None:
            y.step = smooth.step
            return
        y.root = root_made_by(primitive, operands, settings)
        if primitive.is_steep and may_be_singular(primitive, step.varying, operands, y.primal):
            step.line = line_of(y.primal)
            if is_root_of_even(primitive, operands):
                step.primitive = primitive.as_root
                let_squares_win(step.parents[0])
