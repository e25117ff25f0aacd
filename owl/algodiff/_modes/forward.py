"""Forward mode: each value carries its tangent."""

from collections.abc import Sequence
from typing import Any

from owl._primitives import elementwise as ew
from owl._primitives.care import CarefulLevel, is_recorded
from owl._primitives.layout import zeros_like
from owl._primitives.variation import (
    DISCARDING,
    EXPONENTIALS,
    LIVE,
    STEADY,
    Variation,
    host_data,
    is_regular,
    settled,
)
from owl._tracing.dispatch import Primitive
from owl._tracing.several import MultiPrimitive
from owl._tracing.values import Level, Outcome, Settings, Value, describe, is_inexact
from owl.algodiff._modes.dual import Dual, FlatFunction, belongs, declared, primal_at
from owl.algodiff._modes.kinks import (
    is_root_of_even,
    line_of,
    may_be_singular,
    root_made_by,
    smooth_form,
)
from owl.backends._native import native
from owl.backends._native.elementwise import alarm
from owl.backends._native.warn import Line, users_line
from owl.backends._selection import backend_in_force

# Of live operands alone, only these can make anything but a live result.
_SETTLING = DISCARDING | EXPONENTIALS


class DF(Dual):
    """A value in forward mode: a primal and its tangent.

    `make_forward` makes one, and `primal` and `tangent` take it apart.
    """

    __slots__ = ("line", "tangent", "variation")
    __module__ = "owl.algodiff"

    level: "ForwardLevel"

    def __init__(
        self,
        level: "ForwardLevel",
        primal: Value,
        tangent: Value,
        variation: Variation = LIVE,
        line: Line | None = None,
    ) -> None:
        self.level, self.primal, self.tangent = level, primal, tangent
        self.variation, self.line, self.root = variation, line, None
        self.shape, self.dtype, self.weak = describe(primal)


class ForwardLevel(Level):
    """Computes each result's tangent along with it.

    It has no tape to go over again at a singular point, so it notes as it goes where each value
    varies along the tangent. It doesn't if that `is_deferred`, to a graph or to another sweep.
    """

    def __init__(self, tag: int | None = None, is_deferred: bool = False) -> None:
        super().__init__(tag)
        self._is_deferred, self.care = is_deferred, CarefulLevel()

    def input(self, x: Value, tangent: Value) -> DF:
        """Attach a tangent, whose zeros are known ones."""
        if self._is_deferred or is_regular(tangent):
            return DF(self, x, tangent)
        return DF(self, x, tangent, Variation(settled(ew.not_equal(tangent, 0))))

    def apply(self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings) -> Value:
        primals, tangents, line = list(operands), {}, None
        is_ordinary, has_root = primitive.name not in _SETTLING, False
        for position, x in enumerate(operands):
            if type(x) is DF and x.level is self:
                primals[position] = x.primal
                if position not in primitive.flat_in:
                    tangents[position] = x.tangent
                    if x.variation is not LIVE:
                        is_ordinary = False
                    has_root, line = has_root or x.root, line or x.line
            elif not (type(x) in (float, int) and x) and primitive.name not in ("add", "sub"):
                is_ordinary = False  # a constant may hold zeros
        y = primitive.call(primals, settings)
        if not tangents:
            return y
        if has_root and (smooth := smooth_form(self, primitive, operands)) is not None:
            return DF(self, y, smooth.tangent, smooth.variation, smooth.line)

        rules, is_steep = primitive, primitive.is_steep
        if is_steep and may_be_singular(primitive, tangents, operands, y, closely=True):
            line = line_of(y) or line
            rules = primitive.as_root if is_root_of_even(primitive, operands) else primitive
        before, tangent = alarm.latest, None
        if self._is_deferred or backend_in_force() is native:  # no other raises the alarm
            tangent = rules.jvp(tangents, y, primals, settings)
            if not self._is_deferred and (alarm.latest is not before or host_data(tangent) is None):
                tangent = None
        if tangent is not None and (self._is_deferred or is_ordinary or is_regular(tangent)):
            result = DF(self, y, tangent, LIVE, line)
        else:
            result = self._with_care(rules, operands, primals, settings, y, line, tangent)
        if is_steep or has_root:
            result.root = root_made_by(primitive, operands, settings)
        return result

    def apply_many(
        self, primitive: MultiPrimitive, operands: tuple[Any, ...], settings: Settings
    ) -> list[Value]:
        if primitive.inlined is not None:  # tangents keep nothing, so no call is worth its while
            return primitive.inlined(*operands, **settings)
        ours = {i: x for i, x in enumerate(operands) if belongs(x, self)}
        primals = [primal_at(self, x) for x in operands]
        before, line = alarm.latest, next((x.line for x in ours.values()), None)
        ys, found = primitive.value_and_jvp(
            {i: x.tangent for i, x in ours.items()}, primals, settings
        )
        tangents, variations = found, [LIVE] * len(ys)
        varied = [t for t in found if t is not None]
        if not self._is_deferred and (
            alarm.latest is not before or not all(map(is_regular, varied))
        ):
            given = [ours[i].variation if i in ours else STEADY for i in range(len(operands))]
            variations = self.care.variation_of(primitive, primals, given, ys, settings)
            if alarm.latest is not before or any(host_data(t) is None for t in varied):
                tangents = self._careful_jvp(primitive, operands, settings, ys, variations, line)
        return [
            DF(self, y, tangent, variation, line) if is_inexact(y) and first is not None else y
            for y, first, tangent, variation in zip(ys, found, tangents, variations, strict=True)
        ]

    def _with_care(
        self,
        primitive: Primitive,
        operands: Sequence[Any],
        primals: Sequence[Value],
        settings: Settings,
        y: Value,
        line: Line | None,
        tangent: Value | None,
    ) -> DF:
        """Find where a result varies and, unless that is given, its tangent."""
        variations = [x.variation if belongs(x, self) else STEADY for x in operands]
        variation = self.care.variation_of(primitive, primals, variations, y, settings)
        variation = LIVE if variation.live is True and variation.pole is False else variation
        if tangent is None:
            tangent = self._careful_jvp(primitive, operands, settings, y, variation, line)
        return DF(self, y, tangent, variation, line)

    def _careful_jvp(
        self,
        primitive: Primitive,
        operands: Sequence[Any],
        settings: Settings,
        y: Outcome,
        variation: Variation | list[Variation],
        line: Line | None,
    ) -> Outcome:
        level, tangents, marked = CarefulLevel(), {}, [primal_at(self, x) for x in operands]
        for i, x in enumerate(operands):
            if belongs(x, self) and i not in primitive.flat_in:
                marked[i] = level.marked(x.primal, x.variation, x.line)
                tangents[i] = level.marked(x.tangent, x.variation, x.line)
        tangent = primitive.jvp(tangents, level.marked(y, variation, line), marked, settings)
        for is_nan, suspect in level.suspects.items():
            self.care.suspects.setdefault(is_nan, suspect or line or users_line())
        return list(map(level.bare, tangent)) if type(tangent) is list else level.bare(tangent)


def forward_jvp(
    f: FlatFunction, xs: Sequence[Value], tangents: Sequence[Value], *, within_rule: bool = False
) -> tuple[list[Value], list[Value], list[Value]]:
    """Run f, and return its outputs, their tangents, and its extras.

    A run `within_rule` leaves singular points to whatever called the rule.
    """
    with ForwardLevel(is_deferred=within_rule or all(map(is_recorded, xs))) as level:
        xs = xs if within_rule else list(map(declared, xs))
        ys, extras = f([level.input(*pair) for pair in zip(xs, tangents, strict=True)])
    results = [y.tangent if belongs(y, level) else zeros_like(y) for y in ys]
    level.care.warn_about(results)
    return [primal_at(level, y) for y in ys], results, [primal_at(level, x) for x in extras]
