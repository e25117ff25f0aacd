"""Take out of each loop what nothing needs, and move the constants that it is given inside."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any, NamedTuple

from owl._ir.loops import Sweep, is_loop, parted, settings_of, sweeps_of
from owl._ir.vertex import CONSTANT, GraphLevel, Subgraph, Vertex, ancestry
from owl._tracing.several import result
from owl._tracing.values import Settings


class _Call(NamedTuple):
    """A loop's new settings, and which of its operands and results remain."""

    settings: Settings
    operands: list[bool]
    results: list[int]


def pruned(subgraph: Subgraph) -> Subgraph:
    """Prune the loops of a subgraph, and the loops inside those."""
    if not any(map(is_loop, subgraph.body)):
        return subgraph
    live, calls = set(subgraph.results), {}
    used: dict[Vertex, set[int]] = defaultdict(set)
    for vertex in reversed(subgraph.body):
        if vertex not in live:
            continue
        if is_loop(vertex):
            calls[vertex] = _pruned_call(vertex, used[vertex])
            live.update(compress(vertex.inputs, calls[vertex].operands))
            continue
        if vertex.primitive is result:
            used[vertex.inputs[0]].add(vertex.settings["position"])
        live.update(vertex.inputs)

    level = GraphLevel()

    def translate(vertex: Vertex, inputs: list[Vertex]) -> Any:
        if vertex not in live:
            return None
        new = level.copy(vertex, inputs)
        if call := calls.get(vertex):
            new.inputs, new.settings = tuple(compress(inputs, call.operands)), call.settings
        elif vertex.primitive is result and (call := calls.get(vertex.inputs[0])):
            new.settings = {"position": call.results.index(vertex.settings["position"])}
        return new

    arguments = [level.copy(x, ()) for x in subgraph.arguments]
    return Subgraph.of(arguments, subgraph.translated(arguments, translate))


def _pruned_call(call: Vertex, used: Collection[int]) -> _Call:
    sweeps, (constants, _, stacks) = sweeps_of(call.settings), parted(call.inputs, call.settings)
    carry_count, is_while = sum(call.settings["carries"]), "length" not in call.settings
    used = {*used, 0} if is_while else used
    written = [y for sweep in sweeps for y in sweep.rows_written]
    rows = [False] * len(stacks) + [carry_count + i in used for i in range(len(written))]

    bodies: list[Subgraph] = []
    carries: list[list[bool]] = []
    end = carry_count
    for sweep in reversed(sweeps):
        end -= sweep.carries
        own = rows[len(sweep.rows_read) :][: len(sweep.rows_written)]
        body, carried = _needed(sweep, [end + i in used for i in range(sweep.carries)], own)
        body = pruned(_with_constants(body, constants))
        read = _arguments_read(body)
        rows[: len(sweep.rows_read)] = map(max, rows, read[sweep.carried.stop :])
        bodies.insert(0, body)
        carries.insert(0, carried)

    kept = list(map(any, zip(*(_arguments_read(x)[: len(constants)] for x in bodies), strict=True)))
    new = [
        Sweep(
            body._replace(arguments=[*compress(body.arguments, kept + carried + rows)]),
            sum(kept),
            sum(carried),
        )
        for body, carried in zip(bodies, carries, strict=True)
    ]
    while len(new) > 1 and not new[-1].body.results:
        new.pop()
    carried = [flag for flags in carries for flag in flags]
    results = carried + ([] if is_while else rows[len(stacks) :])
    return _Call(
        call.settings | settings_of(new),
        kept + carried + rows[: len(stacks)],
        [i for i, is_kept in enumerate(results) if is_kept],
    )


def _needed(sweep: Sweep, carries: list[bool], rows: list[bool]) -> tuple[Subgraph, list[bool]]:
    """Keep some results of a body, and the carries that they come to depend on."""
    while True:
        results = [*compress(sweep.body.results, carries + rows)]
        behind = set(ancestry(results))
        read = [sweep.body.arguments[i] in behind for i in sweep.carried]
        if (grown := list(map(max, carries, read))) == carries:
            body = [x for x in sweep.body.body if x in behind]
            return Subgraph(sweep.body.arguments, body, results), carries
        carries = grown


def _with_constants(body: Subgraph, operands: Sequence[Vertex]) -> Subgraph:
    """Have a body read constants, and the first of equal operands, in place of some arguments."""
    if len(set(operands)) == len(operands) and all(x.primitive is not CONSTANT for x in operands):
        return body
    level = GraphLevel()
    arguments = [level.copy(x, ()) for x in body.arguments]
    given = [
        level.copy(x, ()) if x.primitive is CONSTANT else arguments[operands.index(x)]
        for x in operands
    ]
    return Subgraph.of(arguments, body.moved_to(level, given + arguments[len(given) :]))


def _arguments_read(body: Subgraph) -> list[bool]:
    read = {*body.results, *(x for vertex in body.body for x in vertex.inputs)}
    return [x in read for x in body.arguments]
