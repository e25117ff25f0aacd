"""Sweeps over recorded steps: backwards for adjoints, and forwards for tangents."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from owl.algodiff._dual import FlatFunction, belongs, primal_at
from owl.algodiff._reverse import DR, ReverseLevel, Step
from owl.backends._protocol import Shape
from owl.primitives.elementwise import add
from owl.primitives.indexing import Piece, assemble
from owl.primitives.layout import zeros_like
from owl.primitives.values import NO_SETTINGS, Value, describe, shape_of

_SPARE_ELEMENTS = 1 << 16  # so that scalar code which reads a short vector stays scalar


class _Patchwork:
    """An adjoint that arrives in pieces. They are added in once they outweigh the whole."""

    def __init__(self, shape: Shape, whole: Value) -> None:
        self._shape, self._whole = shape, whole
        self._pieces: list[Piece] = []
        self._room = self._most = 2 * math.prod(shape) + _SPARE_ELEMENTS

    def include(self, adjoint: Value) -> None:
        if type(adjoint) is not Piece:
            self._whole = adjoint if self._whole is None else add(self._whole, adjoint)
            return
        self._pieces.append(adjoint)
        self._room -= math.prod(shape_of(adjoint.value))
        if self._room < 0:
            self.total()

    def total(self) -> Value:
        if self._pieces:
            values, places = zip(*self._pieces, strict=True)
            self._pieces, self._room = [], self._most
            self.include(assemble(*values, indices=places, shape=self._shape))
        return self._whole


def adjoints_from(seeds: Iterable[tuple[Step, Value]], *, keep_all: bool) -> dict[Step, Value]:
    """Find the adjoints of the inputs, or of every step, given those of some steps."""
    pending: dict[Step, Value] = {}
    newest_first: list[tuple[int, Step]] = []
    found: dict[Step, Value] = {}
    shares: Iterable[tuple[Step, Value]] = seeds
    while True:
        for step, share in shares:
            total = pending.get(step)
            if total is None:
                heapq.heappush(newest_first, (step.age, step))
            if type(total) is _Patchwork:
                total.include(share)
            elif type(share) is Piece:
                pending[step] = _Patchwork(shape_of(step.y), total)
                pending[step].include(share)
            else:
                pending[step] = share if total is None else add.call((total, share), NO_SETTINGS)
        if not newest_first:
            return found

        # Every use of a step is newer than the step, so its adjoint is now complete.
        _, step = heapq.heappop(newest_first)
        dy = pending.pop(step)
        if type(dy) is _Patchwork:
            dy = dy.total()
        if keep_all or step.primitive is None:
            found[step] = dy
        shares = ()
        if step.primitive is not None:
            adjoints = step.primitive.vjp(step.varying, dy, step.y, step.operands, step.settings)
            shares = zip(step.parents, adjoints)  # noqa: B905  (a keyword slows it)


class Tape:
    """One run of a function, whose derivative can then be applied any number of times."""

    def __init__(self, f: FlatFunction, xs: Sequence[Value]) -> None:
        with ReverseLevel() as level:
            inputs = [DR(level, x) for x in xs]
            outputs, extras = f(list(inputs))
        self.xs, self.ys = list(xs), [primal_at(level, y) for y in outputs]
        self.extras = [primal_at(level, extra) for extra in extras]
        self._inputs = [x.step for x in inputs]
        self._outputs = [y.step if belongs(y, level) else None for y in outputs]

    def pull(self, dys: Sequence[Value]) -> list[Value]:
        """Return the inputs' adjoints, given the outputs'."""
        seeds = [(step, dy) for step, dy in zip(self._outputs, dys, strict=True) if step]
        found = adjoints_from(seeds, keep_all=False)
        return [found[step] if step in found else zeros_like(step.y) for step in self._inputs]

    def push(self, tangents: Sequence[Value]) -> list[Value]:
        """Return the outputs' tangents, given the inputs'."""
        live = dict(zip(self._inputs, tangents, strict=True))
        for step, finished in self._schedule:
            if step.primitive is not None:
                known = dict(zip(step.varying, map(live.get, step.parents), strict=True))
                live[step] = step.primitive.jvp(known, step.y, step.operands, step.settings)
            for parent in finished:
                del live[parent]
        pairs = zip(self._outputs, self.ys, strict=True)
        return [zeros_like(y) if step is None else live[step] for step, y in pairs]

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
        unvisited = list(uses)
        while unvisited:
            for parent in unvisited.pop().parents:
                uses[parent] += 1
                if uses[parent] == 1:
                    unvisited.append(parent)
        schedule = []
        for step in sorted(uses, key=lambda step: -step.age):
            uses.subtract(step.parents)
            schedule.append((step, [parent for parent in set(step.parents) if not uses[parent]]))
        return schedule


def _bytes(step: Step) -> int:
    shape, dtype, _ = describe(step.y)
    return math.prod(shape) * dtype.itemsize
