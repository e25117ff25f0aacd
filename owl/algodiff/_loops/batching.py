"""A loop over a whole batch."""

from collections.abc import Sequence

import numpy as np

from owl._ir.loops import Sweep, parted, reached, sweeps_of
from owl._ir.vertex import Subgraph
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.indexing import gather
from owl._tracing.values import BOOL, INT64, Settings, Shaped, Value, dtype_of, shape_of
from owl.algodiff._loops.building import Rows, Stage, Tree, looped, restated
from owl.algodiff._modes.batching import Batched, BatchLevel


def batched_loop(
    size: int, batched: Sequence[bool], operands: Sequence[Value], settings: Settings
) -> list[Value]:
    """Run a loop on a batch. Only what differs from item to item gets a batch axis inside."""
    marks = list(reached(batched, settings, by_derivative=False))
    if "length" not in settings and marks[0][1][0]:
        return _while_any(size, batched, operands, settings)

    def run(number: int, sweep: Sweep, xs: list[Value]) -> list[Value]:
        return _mapped(sweep.body, size, xs, *marks[number])

    given, places = list(operands), parted(range(len(operands)), settings)
    carried = [
        flag for (_, own), n in zip(marks, settings["carries"], strict=True) for flag in own[:n]
    ]
    for i, flag in enumerate(carried, len(places.constants)):
        if flag and not batched[i]:
            given[i] = layout.broadcast_to(given[i], (size, *shape_of(given[i])))
    for i in places.stacks:
        given[i] = layout.move_axis(given[i], 0, 1) if batched[i] else given[i]
    results, flags = restated(run, given, settings), carried + marks[0][1][len(carried) :]
    flags = flags[: len(results)]
    for i in range(len(carried), len(results)):
        results[i] = layout.move_axis(results[i], 1, 0) if flags[i] else results[i]
    return layout.all_batched(size, flags, results)


def _mapped(
    body: Subgraph, size: int, xs: Sequence[Value], given: Sequence[bool], wanted: Sequence[bool]
) -> list[Value]:
    with BatchLevel(size) as level:
        ys = body.run([Batched(level, x) if flag else x for x, flag in zip(xs, given, strict=True)])
        return [level.items_of(y) if flag else y for y, flag in zip(ys, wanted, strict=True)]


def _while_any(
    size: int, batched: Sequence[bool], operands: Sequence[Value], settings: Settings
) -> list[Value]:
    """Go on while any item does. Those that have finished keep their carries.

    A carry of the first sweep that needs no batch, such as a count or the key of a draw, is the
    same for all items that are still going. The steps read one `shared` copy, which never stops.
    """
    marks = next(reached(batched, settings, by_derivative=False))[1]
    constants, (given, *_), _ = parted(operands, settings)
    first_rows = marks[len(given) :]

    def stage(number: int, sweep: Sweep, first: list[Value]) -> Stage:
        body, count = sweep.body, len(sweep.rows_read)
        wanted = [True] * len(body.results) if number else marks
        flags = [*batched[: sweep.constants], *wanted[: sweep.carries]]
        flags += (first_rows + [True] * count)[:count]

        def step(_: object, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
            _, shared, old = carry
            active = rows["active"] if number else old[0]
            xs = [*constants, *(shared.get(i, x) for i, x in enumerate(old))]
            xs += [rows[i] for i in range(count)]
            if _may_fail(body):  # so a finished item repeats the work of one that isn't
                donors = _donors(active)
                xs = [gather(x, donors) if flag else x for x, flag in zip(xs, flags, strict=True)]
            ys = _mapped(body, size, xs, flags, wanted)
            new = [_chosen(active, y, x) for y, x in zip(ys, old, strict=False)]
            written: Rows = dict(enumerate(ys[sweep.carries :], count))
            if number:
                return (None, {}, new), written
            shared = {i: ys[i] for i in shared}
            return (reductions.max.over(new[0]), shared, new), written | {"active": active}

        if number:
            return Stage(step, (None, {}, first))
        shared = {i: x for i, x in enumerate(given) if not marks[i]}
        return Stage(step, (reductions.max.over(first[0]), shared, first))

    carries = parted(layout.all_batched(size, batched, operands), settings).carries
    stages = list(map(stage, range(len(carries)), sweeps_of(settings), carries))
    return [x for *_, carry in looped(stages, constants, {}, settings)[0] for x in carry]


def _may_fail(body: Subgraph) -> bool:
    """Tell whether a body might raise an error, or never end, on values it was not meant for."""
    return any(x.primitive.can_fail or x.is_call for x in body.body)


def _donors(active: Value) -> Value:
    own = np.arange(shape_of(active)[0], dtype=float)
    last = reductions.max.over(ew.where(active, own, 0.0))
    return layout.cast(ew.where(active, own, last), INT64)


def _chosen(active: Shaped, new: Value, old: Value) -> Value:
    mask = layout.with_item_rank(active, len(shape_of(old)) - 1)
    if dtype_of(new) != BOOL:
        return ew.where(mask, new, old)
    return ew.logical_or(ew.logical_and(mask, new), ew.logical_and(ew.logical_not(mask), old))
