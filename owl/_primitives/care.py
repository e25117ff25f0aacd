"""The careful way to find a derivative, for when the quick way has met 0 * inf.

Rules multiply by `slope_product`, which is a plain product that raises an alarm if it isn't
finite. The work is then done again on `Marked` values, which know where they vary, so that a
known zero can win. A NaN that is left is a true one, and gets a warning.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import reductions
from owl._primitives.random import is_lazy
from owl._primitives.variation import (
    LIVE,
    STEADY,
    Variation,
    both,
    either,
    has_data,
    host_data,
    infinite,
    known_zeros,
    meeting,
    settled,
    unless,
    variation_of,
    winning_zeros,
)
from owl._tracing.dispatch import PRIMITIVES, Primitive
from owl._tracing.several import MultiPrimitive, result
from owl._tracing.values import (
    Level,
    Outcome,
    Settings,
    Tracer,
    Value,
    concrete,
    decided,
    describe,
    innermost,
    is_inexact,
    to_numpy,
)
from owl.backends._native import native
from owl.backends._native.elementwise import alarm, warn_of_singularity
from owl.backends._native.warn import Line
from owl.backends._selection import backend_in_force

# A record without these has no derivative that could be mended.
PRODUCTS = frozenset({"slope_product", "checked", "attention_adjoints"})
_INTERPRETED = frozenset(
    """
    varying slope_product matmul product_layer checkpoint scan while_loop
    attention_adjoints
    """.split()
)


class Marked(Tracer):
    """A value, where it varies, and the user's line that may have made it singular."""

    __slots__ = ("line", "mend", "primal", "variation")

    def __init__(
        self, level: Level, primal: Value, variation: Variation, line: Line | None = None
    ) -> None:
        self.level, self.primal, self.variation, self.line = level, primal, variation, line
        self.shape, self.dtype, self.weak = describe(primal)
        # For a product of matrices: computes it again, as part of the chain rule.
        self.mend: Callable[[], Value] | None = None

    def innermost(self) -> Value:
        return innermost(self.primal)

    def concrete(self) -> Value:
        return concrete(self.primal)

    def decided(self) -> Value:
        return decided(self.primal)


class CarefulLevel(Level):
    """Lets known zeros win. Whatever isn't marked is a constant."""

    def __init__(self) -> None:
        super().__init__()
        # The first line to have given a NaN, under True, and an infinity, which may give one later.
        self.suspects: dict[bool, Line | None] = {}

    def marked(self, x: Outcome, variation: Any = STEADY, line: Line | None = None) -> Outcome:
        """Mark a value, or a list of them. A spec that a tape keeps for one stays as it is."""
        if type(x) is list:
            pairs = zip(x, variation, strict=True)
            return [self.marked(y, each, line) if is_inexact(y) else y for y, each in pairs]
        return Marked(self, x, variation, line) if has_data(x) else x

    def bare(self, x: Value) -> Value:
        """Take the mark off a value, if it has one."""
        return x.primal if type(x) is Marked and x.level is self else x

    def variation_of(
        self,
        primitive: Primitive,
        operands: Sequence[Value],
        variations: Sequence[Variation],
        y: Outcome,
        settings: Settings,
    ) -> Any:
        """Find the variation of a result that is computed already, or list those of several."""
        if primitive is result:
            return result.call(variations, settings)
        if not isinstance(primitive, MultiPrimitive):
            return variation_of(primitive, operands, variations, y, settings)
        if primitive.inlined is primitive.carefully is None:
            return [variation_of(primitive, operands, variations, x, settings) for x in y]
        inner = CarefulLevel()
        ys = inner.apply_many(primitive, (*map(inner.marked, operands, variations),), settings)
        return [inner.own(x).variation for x in ys]

    def apply_many(
        self, primitive: MultiPrimitive, operands: tuple[Value, ...], settings: Settings
    ) -> list[Value]:
        if primitive.inlined is not None:
            return primitive.inlined(*operands, **settings)
        marks = list(map(self.own, operands))
        if primitive.carefully is not None:
            return primitive.carefully(self, marks, settings)
        values, line = [x.primal for x in marks], next((x.line for x in marks if x.line), None)
        ys = primitive.call(values, settings)
        variations = self.variation_of(
            primitive, values, [x.variation for x in marks], ys, settings
        )
        return list(self.marked(ys, variations, line))

    def apply(self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings) -> Value:
        if primitive.is_shorthand:
            return primitive.decompose(*operands, **settings)
        marks = list(map(self.own, operands))
        first, values = marks[0], [x.primal for x in marks]
        line = next((x.line for x in marks if x.line), None)
        if primitive is ew.varying:
            return Marked(self, first.primal, LIVE, line)
        if primitive is ew.checked:
            return Marked(self, first.mend() if first.mend else first.primal, first.variation, line)
        if primitive is ew.slope_product:
            y, line = self._product(*marks)
        else:
            y = primitive(*values, **settings)
        if all(i in primitive.flat_in for i in range(len(operands))):
            return y
        if not is_inexact(y):
            return y
        variation = variation_of(primitive, values, [x.variation for x in marks], y, settings)
        marked = Marked(self, y, variation, line)
        if primitive.name == "matmul":
            marked.mend = partial(self._matrix_product, first, marks[1], y)
        elif primitive.name == "reshape" and (mend := first.mend):
            marked.mend = lambda: primitive(mend(), **settings)
        return marked

    def replayed(
        self, primitive: Primitive, operands: Sequence[Any], settings: Settings, line: Line | None
    ) -> Value:
        """Make a call that was recorded, and perhaps written at some line."""
        if primitive.name in _INTERPRETED or line:
            operands = [*map(self.own, operands)]
        y = primitive(*operands, **settings)
        if line and type(y) is Marked:
            y.line = line
            for x in operands:  # the slope may be computed from them
                x.line = line if x.line is None or not is_finite(y) else x.line
        return y

    def warn_about(self, results: Iterable[Value]) -> None:
        """Issue the warning, if 0 * inf may have left a NaN in the results."""
        if self.suspects and has_nan(results):
            warn_of_singularity(self.suspects[max(self.suspects)])

    def own(self, x: Value) -> Marked:
        """Mark a value as a constant, unless it has a mark."""
        return x if type(x) is Marked and x.level is self else Marked(self, x, STEADY)

    def _product(self, a: Marked, b: Marked) -> tuple[Value, Line | None]:
        known = either(
            *(winning_zeros(x.primal, x.variation, y.variation) for x, y in [(a, b), (b, a)])
        )
        if known is True:
            y = ew.chain(a.primal, b.primal)
        else:
            y = ew.mul(a.primal, b.primal)
            if known is not False:
                y = ew.where(known, ew.chain(a.primal, b.primal), y)
        line = (b.line or a.line) if is_finite(a) else (a.line or b.line)
        if not is_finite(y):
            has_infinity = either(infinite(a.primal), infinite(b.primal))
            if both(has_infinity, settled(ew.is_nan(y))) is not False:
                self.suspects.setdefault(True, line)
            elif infinite(y) is not False:
                self.suspects.setdefault(False, line)
        return y, line

    def _matrix_product(self, a: Marked, b: Marked, plain: Value) -> Value:
        """Multiply matrices, leaving out the terms that have a known zero."""
        zeros = [known_zeros(x.primal, x.variation) for x in (a, b)]
        factors, matmul = (a.primal, b.primal), PRIMITIVES["matmul"]
        if host_data(plain) is not None and not has_nan([plain]):
            return plain
        if not any(map(is_recorded, factors)) and host_data(plain) is None:
            return plain  # another backend can't tell when to spare itself four more products
        finite = [settled(ew.is_finite(x)) for x in factors]
        spoilt = either(
            meeting(matmul, factors, unless(finite[0]), unless(zeros[1]), {}),
            meeting(matmul, factors, unless(zeros[0]), unless(finite[1]), {}),
        )
        if spoilt is not False and has_nan([plain]) and not has_nan(factors):
            self.suspects.setdefault(False, a.line if is_finite(b) else b.line)
        if spoilt is True:
            return plain
        tamed = matmul(*(ew.where(mask, x, 0) for mask, x in zip(finite, factors, strict=True)))
        return tamed if spoilt is False else ew.where(spoilt, plain, tamed)


def is_recorded(x: Value) -> bool:
    """Tell whether a value is a graph's, which is mended when it runs."""
    return isinstance(x, Tracer) and isinstance(x.innermost(), Tracer)


def is_finite(x: Value) -> bool:
    """Tell whether a value is finite, as far as can be seen."""
    return (data := host_data(x)) is None or bool(np.isfinite(data).all())


def has_nan(values: Iterable[Value]) -> bool:
    """Tell whether a NaN can be seen in any of the values."""
    return any(data is not None and np.isnan(data).any() for data in map(host_data, values))


def _may_be_nan(y: Value, is_quiet: bool) -> bool:
    if type(y) is np.ndarray or host_data(y) is not None:
        return not is_quiet and has_nan([y])
    if is_lazy(y):
        return True
    count = reductions.sum.over(ew.is_nan(innermost(y)))
    return bool(to_numpy(count))  # so that only one number leaves a device


def with_care(
    quickly: Callable[[], list[Value]],
    carefully: Callable[[CarefulLevel], list[Value]],
    is_deferred: bool,
) -> list[Value]:
    """Find derivatives the quick way, and the careful way unless that is seen to be needless.

    They are deferred if a graph knows all that they are taken in, and so can mend them itself.
    """
    if is_deferred:
        return quickly()
    if not is_lazy(backend := backend_in_force()):  # or else it only builds a graph
        before = alarm.latest
        results = quickly()
        is_quiet = backend is native and alarm.latest is before  # no other raises the alarm
        if not any(_may_be_nan(y, is_quiet) for y in results):
            return results
    level = CarefulLevel()
    results = list(map(level.bare, carefully(level)))
    level.warn_about(results)
    return results


def replayed(
    run: Callable[[Callable[..., Any]], list[Value]], values: Sequence[Value], has_derivatives: bool
) -> list[Value]:
    """Run a record on some values. It makes each call through the function that it is given."""
    return with_care(
        lambda: run(lambda primitive, operands, settings, _: primitive(*operands, **settings)),
        lambda level: run(level.replayed),
        not has_derivatives or any(map(is_recorded, values)),
    )
