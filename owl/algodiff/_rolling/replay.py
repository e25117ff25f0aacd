"""Make a record's calls again, with a scan for each of its runs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._core.runtime.lineage import calls_behind
from owl._ir.capturing import CapturingLevel
from owl._ir.vertex import GraphLevel, Vertex, ancestry, called_at, next_serial
from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout
from owl._tracing.values import INT64, Computed, Value, describe, innermost, tracing
from owl.algodiff._loops import primitives  # noqa: F401  (which declares `scan`)
from owl.algodiff._loops.building import Rows, Stage, Tree, looped, reshape_before_gather
from owl.algodiff._modes.dual import FlatFunction
from owl.algodiff._rolling.columns import Images, Row
from owl.algodiff._rolling.numbering import Numbering
from owl.algodiff._rolling.periods import FEWEST_STEPS, FEWEST_TOKENS
from owl.algodiff._rolling.repeats import repeats
from owl.algodiff._rolling.runs import LARGEST_SMALL, VIEWS, Run, runs_in


def rolled_call(
    f: FlatFunction, xs: list[Value], level: GraphLevel
) -> tuple[list[Value], list[Value]]:
    """Call a function on tracers of a level's vertices, with its loops rolled.

    It first runs on the bare vertices. So the tracers' levels see one step of a loop, not each.
    """
    given: dict[Any, Value] = {innermost(x): x for x in xs}
    since, token = next_serial(), tracing.set(level)
    level.derivatives_to_come += 1
    try:
        outputs, extras = f(list(given))
    finally:
        level.derivatives_to_come -= 1
        tracing.reset(token)
    ys = rolled(level, since, outputs + extras, given)
    return ys[: len(outputs)], ys[len(outputs) :]


def rolled(
    level: GraphLevel, since: int, results: Sequence[Any], given: dict[Vertex, Value] | None = None
) -> list[Value]:
    """Compute some results again, perhaps with other values `given` for vertices behind them.

    The record is what a level has made since a serial number. Its checks are kept too.
    """

    def is_recorded(x: Vertex) -> bool:
        return x.serial > since and bool(x.inputs)

    if not given and next_serial() - since < FEWEST_TOKENS:
        return list(results)
    guard = level.last_guard
    own = (y for y in (*results, guard) if isinstance(y, Vertex) and y.level is level)
    ends = list(filter(is_recorded, own))
    calls, fallible = calls_behind(ends, since), level.fallible_since(since)
    if unused := fallible and set(fallible).difference(calls):
        ends += unused
        calls = calls_behind(ends, since)
    images = _replayed(calls, ends, given or {}, level)
    if guard is not None and images.has_runs:  # or else it would keep the unrolled loop
        level.last_guard = level.lift(innermost(images.of(guard)), guard.dtype)
    for vertex in fallible:
        if images.has_runs or vertex in images.values:
            level.forget_fallible(vertex)
    ys = [images.of(y) if isinstance(y, Vertex) and y.level is level else y for y in results]
    pairs = zip(results, ys, strict=True)
    return [ew.item(y) if describe(old)[2] and not describe(y)[2] else y for old, y in pairs]


def _replayed(
    calls: list[Vertex], ends: list[Vertex], given: dict[Vertex, Value], level: GraphLevel
) -> Images:
    runs = runs_in(record := Numbering(calls)) if len(calls) >= FEWEST_TOKENS else []
    images, done = Images(given, has_runs=bool(runs)), 0
    for run in runs:
        _call_again(calls[done : run.start], images, level)
        read = np.append(record.sources[record.firsts[run.stop] :], record.numbers_of(ends))
        _scan(run, calls, np.unique(read[(run.start <= read) & (read < run.stop)]).tolist(), images)
        done = run.stop
    _call_again(calls[done:], images, level)
    return images


def _call_again(calls: list[Vertex], images: Images, level: GraphLevel) -> None:
    values, firsts = images.values, repeats(calls)
    for vertex in calls:
        name, inputs = vertex.primitive.name, vertex.inputs
        if vertex in firsts and firsts[vertex] in values:
            values[vertex] = values[firsts[vertex]]
        elif not images.has_runs:
            if vertex.level is not level or not values.keys().isdisjoint(inputs):
                values[vertex] = _called(vertex, images)
        elif name in VIEWS:
            images.deferred.add(vertex)
        elif name == "concatenate" and len(inputs) >= FEWEST_STEPS:
            values[vertex] = images.joined(inputs, vertex.settings["axis"])
        else:
            values[vertex] = _called(vertex, images)


def _called(vertex: Vertex, images: Images) -> Computed:
    operands = list(map(images.of, vertex.inputs))
    if found := reshape_before_gather(vertex, images.values):
        return indexing.pick(images.of(found[0].inputs[0]), operands[1], found[1])
    return called_at(vertex.primitive, operands, vertex.settings, getattr(vertex, "line", None))


def _scan(run: Run, calls: list[Vertex], read: list[int], images: Images) -> None:
    """Run a scan, and note the images of the calls in it that are `read` later, by number."""
    steps_read: dict[int, list[int]] = defaultdict(list)  # by the position in a step
    for number in read:
        step_number, position = divmod(number - run.start, run.period)
        steps_read[position].append(step_number)

    def is_carried_out(position: int) -> bool:
        return steps_read[position] == [run.length - 1] and run.calls[position] in run.step.results

    stacks: Rows = dict(enumerate(map(images.of_column, run.columns)))
    # What is large and seldom read goes to a buffer, whose last row takes the unwanted steps.
    buffers, written = {}, []
    for position, steps in steps_read.items():
        call = run.calls[position]
        if is_carried_out(position):
            continue
        if call.size <= LARGEST_SMALL or 2 * len(steps) > run.length or call.primitive.can_fail:
            written.append(position)
        else:
            buffers[position] = layout.full((len(steps) + 1, *call.shape), 0, call.dtype)
            stacks["slot", position] = slots = np.full(run.length, len(steps), INT64)
            slots[steps] = range(len(steps))

    def step(level: CapturingLevel, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
        values = [*constants, *carry[0], *(rows[i] for i in range(len(run.columns)))]
        ends = [*run.step.results, *(run.calls[i] for i in (*buffers, *written))]
        body = [x for x in ancestry(ends) if x.inputs]
        inner = _replayed(body, ends, dict(zip(run.step.arguments, values, strict=True)), level)
        filled = {
            i: indexing.scatter(buffer, rows["slot", i], inner.of(run.calls[i]), 1)
            for i, buffer in carry[1].items()
        }
        following = [layout.cast(inner.of(x), x.dtype) for x in run.step.results]
        return (following, filled), {i: inner.of(run.calls[i]) for i in written}

    first = [layout.cast(images.of(x), x.dtype) for x in run.carries], buffers
    constants = list(map(images.of, run.constants))
    settings = {"length": run.length, "reverse": False}
    ((last, filled),), ys = looped([Stage(step, first)], constants, stacks, settings)

    for position, steps in steps_read.items():
        vertices = [calls[run.start + i * run.period + position] for i in steps]
        if is_carried_out(position):
            images.values[vertices[0]] = last[run.step.results.index(run.calls[position])]
        elif position in filled:
            images.rows |= {x: Row(filled[position], i) for i, x in enumerate(vertices)}
        else:
            images.rows |= {x: Row(ys[position], i) for i, x in zip(steps, vertices, strict=True)}
