"""Labels through a scan.

Many steps are labelled at once, as a batch, on atoms that stand for their carries. That gives each
carry in terms of the one before: a recurrence, which the store of sets solves without Python.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from owl._core.array.sets import Sets
from owl._ir.loops import Sweep, downstream, parted, reached, settings_of, sweeps_of
from owl._ir.vertex import Subgraph, Vertex
from owl._primitives import layout
from owl._tracing.values import Settings, Spec, Value
from owl.algodiff._loops.primitives import scan
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._sparsity.buffers import buffer_at
from owl.algodiff._sparsity.labels import (
    Labelled,
    Labels,
    by_groups,
    flat,
    labels_of,
    new_atoms,
    unflat,
    without_zeros,
)

if TYPE_CHECKING:
    from owl.algodiff._sparsity.patterns import PatternLevel

_MOST_ELEMENTS = 1 << 20  # of one value, in all the steps that are labelled at once
_LARGEST_SMALL_CARRY = 256
_MOST_SINGLE_STEPS = 4


def scanned(level: "PatternLevel", operands: Sequence[Value], settings: Settings) -> list[Value]:
    """Label the results of a scan."""
    (sweep,), (constants, (carry,), stacks) = sweeps_of(settings), parted(operands, settings)
    if not (length := settings["length"]):
        return carry + list(map(layout.zeros_like, scan.specs(operands, settings)[len(carry) :]))
    axes = [0] if settings["reverse"] else []
    operands, found = [*constants, *carry, *(layout.flip(x, axes) for x in stacks)], None
    if length > _MOST_SINGLE_STEPS and (batch := _Batch(level, sweep, operands)).suits(length):
        # An index may be bad, in a branch that is never taken. One without bounds may seem to reach
        # into later steps.
        with suppress(IndexError, TypeError, ValueError):
            found = batch.labelled(length)
    carry, ys = found or _step_by_step(level, sweep, operands, length)
    return carry + [layout.flip(y, axes) for y in ys]


def _step_by_step(
    level: "PatternLevel", sweep: Sweep, operands: list[Value], length: int
) -> tuple[list[Value], list[Value]]:
    constants, (carry,), stacks = parted(operands, settings_of([sweep]))
    steps: list[list[Value]] = []
    for i in range(length):
        rows = [layout.slice_along(x, 0, i) for x in stacks]
        ys = level.stepped(sweep.body, [*constants, *carry, *rows])
        steps.append(ys[sweep.carries :])
        if not stacks and all(map(_are_alike, carry, ys)):  # and so are all the other steps
            steps += steps[-1:] * (length - len(steps))
            break
        carry = ys[: sweep.carries]
    return carry, [layout.stack(column) for column in zip(*steps, strict=True)]


def _are_alike(a: Any, b: Any) -> bool:
    if isinstance(a, Labelled) and isinstance(b, Labelled):
        return a.bounds is b.bounds and np.array_equal(a.labels, b.labels)
    return not isinstance(a, Labelled) and not isinstance(b, Labelled) and np.array_equal(a, b)


class KnownPart:
    """What a sweep can compute from constants alone, such as a counter.

    Its own `sweep` has just those `carries`, and writes their values before each step as rows.
    """

    def __init__(self, whole: Sweep, operands: Sequence[Value]) -> None:
        body, marks = whole.body, [isinstance(x, Labelled) for x in operands]
        ((marks, _),) = reached(marks, settings_of([whole]), by_derivative=False)
        self.unknown = downstream(body, marks, by_derivative=False)
        is_known = [not mark for mark in marks]
        positions = [i for i in whole.carried if is_known[i]]
        self.carries = [body.arguments[i] for i in positions]
        following = [body.results[i - whole.constants] for i in positions]
        own = Subgraph.of(list(compress(body.arguments, is_known)), following + self.carries)
        self.sweep = Sweep(own, sum(is_known[: whole.constants]), len(positions))
        self.operands = list(compress(operands, is_known))

    def run(self, length: int) -> tuple[dict[Vertex, Value], dict[Vertex, Value]]:
        """Give the carries' values after some steps, and the stacks of their earlier ones."""
        settings = settings_of([self.sweep]) | {"length": length, "reverse": False}
        ys = iter(scan.call(self.operands, settings) if self.carries else ())
        return {x: next(ys) for x in self.carries}, {x: next(ys) for x in self.carries}


class _Batch:
    """A scan's step, for many at once. Its carries are known, are buffers, or are given atoms."""

    def __init__(self, level: "PatternLevel", sweep: Sweep, operands: Sequence[Value]) -> None:
        self._level, self._sweep, self._operands = level, sweep, operands
        body, self._known = sweep.body, KnownPart(sweep, operands)
        self._carries, unknown = [body.arguments[i] for i in sweep.carried], self._known.unknown
        self._buffers = {
            x: buffer
            for i, x in enumerate(self._carries)
            if x in unknown and x.size > _LARGEST_SMALL_CARRY
            if (buffer := buffer_at(sweep, i, unknown))
        }
        self._small = [x for x in self._carries if x in unknown and x not in self._buffers]
        self._following = dict(zip(self._carries, body.results, strict=False))

        # The buffers leave the step. What it reads from them becomes further arguments.
        buffers = self._buffers.values()
        self._reads = sorted((x for y in buffers for x in y.reads), key=attrgetter("serial"))
        gone = {*self._reads, *(x for buffer in buffers for x in buffer.versions)}
        results = [*map(self._following.__getitem__, self._small), *sweep.rows_written]
        self._body = Subgraph(
            [x for x in body.arguments if x not in gone] + self._reads,
            [x for x in body.body if x not in gone],
            results + [x for buffer in buffers for x in buffer.needs],
        )

    def suits(self, length: int) -> bool:
        """Tell whether there is room for the carries of all the steps."""
        size = sum(x.size for x in self._carries if x not in self._buffers)
        return size <= _LARGEST_SMALL_CARRY or size * length <= 4 * _MOST_ELEMENTS

    def labelled(self, length: int) -> tuple[list[Value], list[Value]]:
        """Return the last carries and the stacks of new rows."""
        sweep, body = self._sweep, self._body
        given = dict(zip(sweep.body.arguments, self._operands, strict=True))
        finals, stacks = self._known.run(length)
        stacks |= {x: given[x] for x in sweep.rows_read}
        state = {x: labels_of(given[x]).flatten() for x in (*self._small, *self._buffers)}
        changes = [i >= sweep.constants for i in range(len(body.arguments))]
        sizes = [x.size for x in downstream(body, changes, by_derivative=False)]
        block, blocks = max(1, _MOST_ELEMENTS // max([1, *sizes])), []
        for start in range(0, length, block):
            part = slice(start, min(start + block, length), 1)
            rows = {x: layout.slice_along(stack, 0, part) for x, stack in stacks.items()}
            blocks.append(self._advance(state, rows, part.stop - start))
        for x, labels in state.items():
            finals[x] = Labelled(self._level, Spec(x.shape, x.dtype), labels.reshape(x.shape))
        ys = [layout.concatenate(column, 0) for column in zip(*blocks, strict=True)]
        return [finals[x] for x in self._carries], ys

    def _advance(
        self, state: dict[Vertex, Labels], rows: dict[Vertex, Value], count: int
    ) -> list[Value]:
        """Take some steps. Update the labels of the carries, and return the new rows."""
        level, body, constants = self._level, self._body, self._operands[: self._sweep.constants]
        open_ = self._small + self._reads  # in the order in which a step comes to need them
        first, atoms = (
            level.sets.atoms(0),
            new_atoms(level.sets, (count, sum(x.size for x in open_))),
        )
        for x, labels in zip(open_, unflat(atoms, [x.shape for x in open_]), strict=True):
            rows[x] = Labelled(level, Spec(labels.shape, x.dtype), labels)
        stacks = [rows[x] for x in body.arguments[len(constants) :]]
        ys = map_batch(lambda items: level.stepped(body, [*constants, *items]), count, stacks)
        images = dict(zip(body.results, ys, strict=True))

        # Say what each atom stands for, and list the other labels that are in terms of atoms.
        meanings: dict[Vertex, Labels] = {}
        places, ends = {}, {}
        for x in self._small:
            following = labels_of(images[self._following[x]]).reshape(count, x.size)
            meanings[x], ends[x] = np.vstack([state[x], following[:-1]]), following[-1]
        for x, buffer in self._buffers.items():
            reads, places[x], ends[x] = buffer.followed(state[x], images)
            meanings |= reads
        written = [images[y] for y in self._sweep.rows_written]
        unknown = [y for y in written if isinstance(y, Labelled)]
        table = np.hstack([atoms[:, :0], *(meanings[x] for x in open_)])
        _, *solved = _solved(level.sets, first, [table, *ends.values(), *map(labels_of, unknown)])

        for x, labels in zip(ends, solved, strict=False):
            state[x][places.get(x, slice(None))] = labels
        remaining = iter(solved[len(ends) :])
        return [
            Labelled(level, y, next(remaining)) if isinstance(y, Labelled) else y for y in written
        ]


def _solved(sets: Sets, first: int, parts: list[Labels]) -> list[Labels]:
    """Replace the atoms from `first` on by the elements of some arrays, each by an earlier one."""
    labels = flat(parts)
    starts, members = sets.leaves(labels, first)
    solved = by_groups(sets, members, starts, np.arange(len(members)), first)
    return unflat(np.where(labels, without_zeros(solved), labels), [x.shape for x in parts])
