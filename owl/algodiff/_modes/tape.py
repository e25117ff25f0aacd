"""Sweeps over recorded steps: backwards for adjoints, and forwards for tangents."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from heapq import heappop, heappush
from typing import Any

from owl._primitives.care import CarefulLevel, is_recorded, with_care
from owl._primitives.elementwise import add
from owl._primitives.indexing import Piece, with_pieces
from owl._primitives.layout import zeros_like
from owl._primitives.variation import LIVE, STEADY, Variation
from owl._tracing.values import NO_SETTINGS, Computed, Outcome, Value, shape_of
from owl.algodiff._modes.dual import FlatFunction, declared, primal_at
from owl.algodiff._modes.kinks import let_squares_win
from owl.algodiff._modes.reverse import DR, ReverseLevel, Step
from owl.backends._native.warn import Line

_SPARE_ELEMENTS = 1 << 16  # so that scalar code which reads a short vector stays scalar


class _SparseAdjoint:
    """An adjoint that arrives in pieces. They are added in once they outweigh the whole."""

    def __init__(self, step: Step, whole: Outcome, piece: Piece) -> None:
        self._shape, self._whole, self._pieces = step.shape, whole, [piece]
        self._room = self._most = 2 * math.prod(step.shape) + _SPARE_ELEMENTS

    def include(self, adjoint: Outcome) -> None:
        if type(adjoint) is not Piece:
            self._whole = adjoint if self._whole is None else add(self._whole, adjoint)
            return
        self._pieces.append(adjoint)
        self._room -= math.prod(shape_of(adjoint.value))
        if self._room < 0:
            self.total()

    def total(self) -> Computed:
        if self._pieces:
            self._whole = with_pieces(self._whole, self._pieces, self._shape)
            self._pieces, self._room = [], self._most
        return self._whole


# Gives a step's result and operands, as its rules are to see them.
Reader = Callable[[Step], tuple[Value, Sequence[Value]]]


def behind(outputs: Iterable[Step]) -> list[Step]:
    """List some steps and all that they depend on, oldest first."""
    seen = set(outputs)
    steps = list(seen)
    for step in steps:
        for parent in step.parents:
            if parent not in seen:
                seen.add(parent)
                steps.append(parent)
    return sorted(steps, key=lambda step: -step.age)


def marking(level: CarefulLevel, outputs: Iterable[Step]) -> Reader:
    """Find where the value of each step behind some outputs varies, and mark it when it is read."""
    marks: dict[Step, tuple[Variation, Line | None]] = {}
    for step in behind(outputs):
        if step.primitive is None:
            marks[step] = LIVE, None
            continue
        variations, line = [STEADY] * len(step.operands), step.line
        for position, parent in zip(step.varying, step.parents, strict=True):
            variations[position], inherited = marks[parent]
            line = line or inherited
        y = step if step.y is None else step.y
        found = level.variation_of(step.primitive, step.operands, variations, y, step.settings)
        marks[step] = found, line

    def read(step: Step) -> tuple[Value, Sequence[Value]]:
        operands, own_line = list(step.operands), step.line
        for position, parent in zip(step.varying, step.parents, strict=True):
            variation, line = marks[parent]
            operands[position] = level.marked(operands[position], variation, own_line or line)
        return step if step.y is None else level.marked(step.y, *marks[step]), operands

    return read


def adjoints_from(
    seeds: Iterable[tuple[Step, Outcome]], *, keep_all: bool, read: Reader | None = None
) -> dict[Step, Outcome]:
    """Find the adjoints of the inputs, or of every step, given those of some steps."""
    pending: dict[Step, Outcome] = {}
    newest_first: list[tuple[int, Step]] = []
    found: dict[Step, Outcome] = {}
    shares: Iterable[tuple[Step, Outcome]] = seeds
    while True:
        for step, share in shares:
            if step not in pending:
                heappush(newest_first, (step.age, step))
                pending[step] = _SparseAdjoint(step, None, share) if type(share) is Piece else share
            elif type(total := pending[step]) is _SparseAdjoint:
                total.include(share)
            elif type(share) is Piece:
                pending[step] = _SparseAdjoint(step, total, share)
            elif type(share) is dict:  # of a call with several results, by position
                total |= share
            else:
                pending[step] = add.call((total, share), NO_SETTINGS)
        if not newest_first:
            return found

        # Every use of a step is newer than the step, so its adjoint is now complete.
        _, step = heappop(newest_first)
        dy, primitive, y = pending.pop(step), step.primitive, step.y
        if type(dy) is _SparseAdjoint:
            dy = dy.total()
        if keep_all or primitive is None:
            found[step] = dy
        if primitive is None:
            shares = ()
        else:
            y, operands = read(step) if read else (step if y is None else y, step.operands)
            adjoints = primitive.vjp(step.varying, dy, y, operands, step.settings)
            shares = zip(step.parents, adjoints)  # noqa: B905  (a keyword slows it)


class Tape:
    """One run of a function, whose derivative can then be applied any number of times.

    One that is made `within_rule` leaves singular points to the sweep that called the rule.
    """

    def __init__(self, f: FlatFunction, xs: Sequence[Value], *, within_rule: bool = False) -> None:
        self._is_deferred = within_rule or all(map(is_recorded, xs))
        with ReverseLevel() as level:
            inputs: list[Any] = [DR(level, x) for x in (xs if within_rule else map(declared, xs))]
            self._inputs = [x.step for x in inputs]
            outputs, extras = f(inputs)
        self.xs = xs
        self.ys: list[Value] = []
        self._outputs: list[Step | None] = []
        y: Any
        for y in outputs:
            is_ours = type(y) is DR and y.level is level
            self.ys.append(y.primal if is_ours else y)
            self._outputs.append(y.step if is_ours else None)
        self.extras = extras and [primal_at(level, extra) for extra in extras]

    def put_under_root(self, position: int) -> None:
        """Learn that an output goes on to be added up under a square root."""
        if step := self._outputs[position]:
            let_squares_win(step)

    def vjp(self, dys: Sequence[Value]) -> list[Value]:
        """Return the inputs' adjoints, given the outputs'."""
        return self._swept(self._vjp, dys)

    def jvp(self, tangents: Sequence[Value]) -> list[Value]:
        """Return the outputs' tangents, given the inputs'."""
        return self._swept(self._jvp, tangents)

    def _swept(self, sweep: Callable[..., list[Value]], seeds: Sequence[Value]) -> list[Value]:
        def carefully(level: CarefulLevel) -> list[Value]:
            read = marking(level, filter(None, self._outputs))
            return sweep(list(map(level.marked, seeds)), read)

        return with_care(partial(sweep, seeds), carefully, self._is_deferred)

    def _vjp(self, dys: Sequence[Value], read: Reader | None = None) -> list[Value]:
        seeds = [(step, dy) for step, dy in zip(self._outputs, dys, strict=True) if step]
        found = adjoints_from(seeds, keep_all=False, read=read)
        return [found[step] if step in found else zeros_like(step) for step in self._inputs]

    def _jvp(self, tangents: Sequence[Value], read: Reader | None = None) -> list[Value]:
        def tangent(step: Any, known: dict[int, Outcome]) -> Outcome:
            y, operands = (
                read(step) if read else (step if step.y is None else step.y, step.operands)
            )
            return step.primitive.jvp(known, y, operands, step.settings)

        return self.through(tangent, tangents)

    def through(
        self, image: Callable[[Any, dict[int, Outcome]], Outcome], xs: Sequence[Value]
    ) -> list[Value]:
        """Map each step, with the images of its varying operands. A constant output maps to 0."""
        live = dict(zip(self._inputs, xs, strict=True))
        for step, finished in self._schedule:
            if step.primitive is not None:
                known = dict(zip(step.varying, map(live.get, step.parents), strict=True))
                live[step] = image(step, known)
            for parent in finished:
                del live[parent]
        pairs = zip(self._outputs, self.ys, strict=True)
        return [zeros_like(y) if step is None else live[step] for step, y in pairs]

    @property
    def steps(self) -> list[Step]:
        """Those behind the outputs, oldest first."""
        return [step for step, _ in self._schedule]

    def sweep_bytes(self) -> int:
        """Estimate the most memory that one sweep, either way, holds at a time."""
        live = peak = sum(map(_bytes, self._inputs))
        for step, finished in self._schedule:
            live += _bytes(step) if step.primitive else 0
            peak = max(peak, live + 2 * _bytes(step))  # a rule has temporaries
            live -= sum(map(_bytes, finished))
        return peak

    @cached_property
    def _schedule(self) -> list[tuple[Step, list[Step]]]:
        """The steps behind the outputs, oldest first, each with those that it is last to use."""
        uses = Counter(step for step in self._outputs if step)
        steps, schedule = behind(uses), []
        uses.update(parent for step in steps for parent in step.parents)
        for step in steps:
            uses.subtract(step.parents)
            schedule.append((step, [parent for parent in set(step.parents) if not uses[parent]]))
        return schedule


def _bytes(step: Step) -> int:
    return math.prod(step.shape) * step.dtype.itemsize
