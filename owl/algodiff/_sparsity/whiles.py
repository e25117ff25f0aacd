"""Labels through a while loop.

If constants alone decide its length, it is a scan. Or else it may take any number of steps. One of
those is then labelled on atoms that stand for its carries. That gives a graph of their elements,
and each ends up with the labels of all that it can reach.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from owl._core.array.sets import Sets
from owl._ir.loops import Sweep, parted, settings_of, sweeps_of
from owl._ir.vertex import Vertex
from owl._primitives import elementwise as ew
from owl._tracing.values import Settings, Spec, Value
from owl.algodiff._loops.building import Rows, Stage, Tree, looped
from owl.algodiff._sparsity.labels import (
    Labelled,
    Labels,
    by_targets,
    components,
    flat,
    labels_of,
    new_atoms,
    rows_of,
    unflat,
    without_zeros,
)
from owl.algodiff._sparsity.scans import KnownPart, scanned

if TYPE_CHECKING:
    from owl.algodiff._sparsity.patterns import PatternLevel


def repeated(level: "PatternLevel", operands: Sequence[Value], settings: Settings) -> list[Value]:
    """Label the results of a while loop."""

    def parts(labels: Labels, likes: list[Vertex]) -> list[Value]:
        pairs = zip(likes, unflat(labels, [x.shape for x in likes]), strict=True)
        return [Labelled(level, Spec(x.shape, x.dtype), own) for x, own in pairs]

    constants, carries, rows = parted(operands, settings)
    results: list[Value] = []
    length = _length(sweeps_of(settings)[0], [*constants, *carries[0]])
    for number, (sweep, carry) in enumerate(zip(sweeps_of(settings), carries, strict=True)):
        if length is not None:
            as_scan = settings_of([sweep]) | {"length": length, "reverse": bool(number % 2)}
            ys = scanned(level, [*constants, *carry, *rows], as_scan)
            results, rows = results + ys[: sweep.carries], rows + ys[sweep.carries :]
            continue
        likes, start = sweep.body.results[: sweep.carries], flat([*map(labels_of, carry)])
        first, atoms = level.sets.atoms(0), parts(new_atoms(level.sets, start.shape), likes)
        following = level.stepped(sweep.body, [*constants, *atoms, *rows])[: sweep.carries]
        last = parts(_closure(level.sets, first, start, flat([*map(labels_of, following)])), likes)
        results += last
        if sweep.rows_written:
            rows = rows + level.stepped(sweep.body, [*constants, *last, *rows])[sweep.carries :]
    return results


def _length(sweep: Sweep, operands: list[Value]) -> int | None:
    """Count the steps of a loop, if that takes no unknown value."""
    known = KnownPart(sweep, operands)
    if sweep.body.arguments[sweep.constants] not in known.carries:  # the flag
        return None

    def step(_: object, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
        *state, count = carry
        return [*known.sweep.body.run([*constants, *state])[: len(state)], ew.add(count, 1)], {}

    constants, (carry,), _ = parted(known.operands, settings_of([known.sweep]))
    try:
        (last,), _ = looped([Stage(step, [*carry, np.int64(0)])], constants, {}, {})
    except IndexError:  # perhaps in a branch that is never taken
        return None
    return int(last[-1])


def _closure(sets: Sets, first: int, start: Labels, following: Labels) -> Labels:
    """Unite a carry's labels over all steps, given the next ones in terms of atoms for the last."""
    size = len(start)
    starts, members = sets.leaves(following, first)
    readers = rows_of(starts)
    is_carried = members >= first
    read = members[is_carried] - first
    count, cycles = components(readers[is_carried], read, size, "strong")  # which end up alike
    members[is_carried], targets = cycles[read] + first, cycles[readers]
    is_outside = members != targets + first
    table, targets = flat([start, members[is_outside]]), np.append(cycles, targets[is_outside])
    united = by_targets(sets, table, targets, count, first)[cycles]
    return np.where(following, without_zeros(united), united)
