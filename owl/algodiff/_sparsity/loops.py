"""Labels through loops.

A step is labelled on atoms that stand for its carries. That gives each next carry in terms of the
last ones: a recurrence, which the store of sets then solves without Python.
"""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from owl._ir.loops import Sweep, downstream, parted, reached, settings_of, sweeps_of
from owl._ir.vertex import Subgraph
from owl._primitives import layout
from owl._tracing.values import Settings, Spec, Value, describe, shape_of
from owl.algodiff._loops.primitives import scan
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._sparsity.labels import (
    Labelled,
    Labels,
    by_groups,
    by_targets,
    flat,
    labels_of,
    new_atoms,
    unflat,
    without_zeros,
)

if TYPE_CHECKING:
    from owl.algodiff._sparsity.patterns import PatternLevel

_MOST_ELEMENTS = 1 << 22  # of one value, in all the steps that are labelled at once
_LARGEST_SMALL_CARRY = 256
_FEWEST_STEPS = 4


def scanned(level: "PatternLevel", operands: Sequence[Value], settings: Settings) -> list[Value]:
    """Label the results of a scan."""
    (sweep,), (constants, (carry,), stacks) = sweeps_of(settings), parted(operands, settings)
    length, specs = settings["length"], scan.specs(operands, settings)
    if not length:
        return carry + [layout.zeros_like(y) for y in specs[sweep.carries :]]
    axes = [0] if settings["reverse"] else []
    stacks = [layout.flip(x, axes) for x in stacks]
    size = sum(x.size for x in sweep.body.results[: sweep.carries])
    is_small = size <= _LARGEST_SMALL_CARRY or size * length <= _MOST_ELEMENTS
    way = _in_blocks if is_small and length > _FEWEST_STEPS else _step_by_step
    carry, ys = way(level, sweep, [*constants, *carry, *stacks], length)
    return carry + [layout.flip(y, axes) for y in ys]


def _step_by_step(
    level: "PatternLevel", sweep: Sweep, operands: list[Value], length: int
) -> tuple[list[Value], list[Value]]:
    constants, (carry,), stacks = parted(operands, settings_of([sweep]))
    steps: list[list[Value]] = []
    for i in range(length):
        rows = [layout.slice_along(x, 0, i) for x in stacks]
        ys = _stepped(level, sweep, [*constants, *carry, *rows])
        steps.append(ys[sweep.carries :])
        if not stacks and all(map(_are_alike, carry, ys)):  # and so are all the other steps
            steps += steps[-1:] * (length - len(steps))
            break
        carry = ys[: sweep.carries]
    return carry, [layout.stack(column) for column in zip(*steps, strict=True)]


def _stepped(level: "PatternLevel", sweep: Sweep, arguments: list[Value]) -> list[Value]:
    pairs = zip(level.run(sweep.body, arguments), sweep.body.results, strict=True)
    return [layout.cast(y, like.dtype) for y, like in pairs]


def _are_alike(a: Value, b: Value) -> bool:
    if isinstance(a, Labelled) and isinstance(b, Labelled):
        return a.bounds is b.bounds and np.array_equal(a.labels, b.labels)
    return not isinstance(a, Labelled) and not isinstance(b, Labelled) and np.array_equal(a, b)


def _in_blocks(
    level: "PatternLevel", sweep: Sweep, operands: list[Value], length: int
) -> tuple[list[Value], list[Value]]:
    """Label many steps at once, as a batch."""
    settings = settings_of([sweep])
    constants, (carry,), stacks = parted(operands, settings)
    is_unknown = [isinstance(x, Labelled) for x in operands]
    ((is_unknown, _),) = reached(is_unknown, settings, by_derivative=False)
    is_known = [not mark for mark in is_unknown]
    finals, histories = _known_carries(sweep, operands, is_known, length)
    unknown = [i for i in range(sweep.carries) if i not in finals]
    likes = [sweep.body.results[i] for i in unknown]
    shapes, state = [x.shape for x in likes], flat([labels_of(carry[i]) for i in unknown])

    changes = [i >= sweep.constants for i in range(len(operands))]
    changing = downstream(sweep.body, changes, by_derivative=False)
    block = max(1, _MOST_ELEMENTS // max([1, *(x.size for x in changing)]))
    blocks = []
    for start in range(0, length, block):
        count, part = min(block, length - start), slice(start, start + block, 1)
        first, atoms = level.sets.atoms(0), new_atoms(level.sets, (count, len(state)))
        given = {i: layout.slice_along(x, 0, part) for i, x in histories.items()}
        for i, like, labels in zip(unknown, likes, unflat(atoms, shapes), strict=True):
            given[i] = Labelled(level, Spec(labels.shape, like.dtype), labels)
        rows = [*map(given.get, range(sweep.carries))]
        rows += [layout.slice_along(x, 0, part) for x in stacks]
        ys = map_batch(lambda rows: _stepped(level, sweep, [*constants, *rows]), count, rows)

        following = [labels_of(ys[i]).reshape(count, -1) for i in unknown]
        states = np.vstack([state, np.hstack([atoms[:, :0], *following])])
        written = [y for y in ys[sweep.carries :] if isinstance(y, Labelled)]
        states, *solved = _solved(level, first, [states, *map(labels_of, written)])
        for y, labels in zip(written, solved, strict=True):
            y.labels = labels
        state = states[-1]
        blocks.append(ys[sweep.carries :])

    for i, like, labels in zip(unknown, likes, unflat(state, shapes), strict=True):
        finals[i] = Labelled(level, Spec(like.shape, like.dtype), labels)
    stacked = [layout.concatenate(column, 0) for column in zip(*blocks, strict=True)]
    return [finals[i] for i in range(sweep.carries)], stacked


def _known_carries(
    sweep: Sweep, operands: list[Value], is_known: list[bool], length: int
) -> tuple[dict[int, Value], dict[int, Value]]:
    """Run what needs no unknown value, such as a counter. Give its last and its earlier values."""
    known = [i for i, position in enumerate(sweep.carried) if is_known[position]]
    if not known:
        return {}, {}
    results = [sweep.body.results[i] for i in known]
    results += [sweep.body.arguments[sweep.carried[i]] for i in known]
    body = Subgraph.of(list(compress(sweep.body.arguments, is_known)), results)
    settings = settings_of([Sweep(body, sum(is_known[: sweep.constants]), len(known))])
    given = list(compress(operands, is_known))
    ys = scan.call(given, settings | {"length": length, "reverse": False})
    return dict(zip(known, ys, strict=False)), dict(zip(known, ys[len(known) :], strict=True))


def _solved(level: "PatternLevel", first: int, parts: list[Labels]) -> list[Labels]:
    """Replace the atoms from `first` on by the elements of some arrays, each by an earlier one."""
    labels = flat(parts)
    starts, members = level.sets.leaves(labels, first)
    solved = by_groups(level.sets, members, starts, np.arange(len(members)), first)
    return unflat(np.where(labels, without_zeros(solved), labels), [x.shape for x in parts])


def repeated(level: "PatternLevel", operands: Sequence[Value], settings: Settings) -> list[Value]:
    """Label the results of a while loop, which may take any number of steps."""
    constants, carries, rows = parted(operands, settings)
    results: list[Value] = []
    for sweep, carry in zip(sweeps_of(settings), carries, strict=True):
        shapes, start = list(map(shape_of, carry)), flat([*map(labels_of, carry)])

        def step(state: Labels) -> tuple[list[Any], list[Value]]:
            pairs = zip(carry, unflat(state, shapes), strict=True)  # noqa: B023
            values = [Labelled(level, Spec(*describe(x)[:2]), labels) for x, labels in pairs]
            return values, _stepped(level, sweep, [*constants, *values, *rows])  # noqa: B023

        first = level.sets.atoms(0)
        following = step(new_atoms(level.sets, start.shape))[1][: sweep.carries]
        values, ys = step(_closure(level, first, start, flat([*map(labels_of, following)])))
        results += values
        rows = rows + ys[sweep.carries :]
    return results


def _closure(level: "PatternLevel", first: int, start: Labels, following: Labels) -> Labels:
    """Unite a carry's labels over all steps, given the next ones in terms of atoms for the last."""
    size = len(start)
    starts, members = level.sets.leaves(following, first)
    readers = np.repeat(np.arange(size), np.diff(starts))
    is_carried = members >= first
    edges = readers[is_carried], members[is_carried] - first
    graph = scipy.sparse.csr_array((np.ones(len(edges[0]), bool), edges), (size, size))
    # Elements that reach one another end up alike. SciPy numbers those that others reach first.
    count, components = connected_components(graph, connection="strong")
    members[is_carried] = components[edges[1]] + first
    targets = components[readers]
    is_outside = members != targets + first
    table, targets = flat([start, members[is_outside]]), np.append(components, targets[is_outside])
    united = by_targets(level.sets, table, np.arange(len(table)), targets, count, first)[components]
    return np.where(following, without_zeros(united), united)
