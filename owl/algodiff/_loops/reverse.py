"""A loop's reverse derivative: for each sweep, one that runs the other way.

A step of that differentiates the body afresh. So the first sweep need only keep the carries that
the slopes depend on, or what the slopes read of those, if that is no larger. It also keeps the
results of matrix products, unless they would take far more room than the rest.
"""

from collections import Counter
from collections.abc import Container, Hashable, Sequence
from itertools import compress
from typing import NamedTuple

from owl._ir.capturing import CapturingLevel
from owl._ir.loops import (
    Sweep,
    bytes_in,
    downstream,
    parted,
    reached,
    settings_of,
    sweeps_of,
    varying_operands,
)
from owl._ir.vertex import CONSTANT, Subgraph, Vertex, called_at
from owl._primitives import elementwise as ew
from owl._primitives import indexing, layout, printing
from owl._tracing.dispatch import RESULT
from owl._tracing.several import result
from owl._tracing.values import Computed, Settings, Value, innermost
from owl.algodiff._loops.building import Rows, Stage, Tree, looped, reshape_before_gather
from owl.algodiff._modes.tape import Tape

_LARGEST_SMALL = 64  # elements
_MOST_GROWTH = 4  # products may take so many times the room of the other rows
_FEWEST_TERMS = 24  # a shorter sum of products is quicker to compute again than to store and load


class _Residual(NamedTuple):
    """The key of a row that holds one of a body's vertices."""

    sweep: int
    vertex: int  # by id


class _Adjoint(NamedTuple):
    """The key of the share that one sweep has in the adjoint of a row."""

    row: int
    source: str


def keeping_residuals(varying: Sequence[int], count: int, settings: Settings) -> Settings:
    """Have a scan of `count` operands also stack what its reverse pass will read."""
    (sweep,) = sweeps_of(settings)
    ((marks, _),) = reached([i in varying for i in range(count)], settings, by_derivative=True)
    if not (residuals := _residuals(sweep, marks)):
        return settings
    body = sweep.body._replace(results=sweep.body.results + residuals)
    return settings | settings_of([sweep._replace(body=body)])


def _residuals(sweep: Sweep, marks: list[bool]) -> list[Vertex]:
    """Choose what to keep of each step, beside the rows that it writes anyway."""
    body = sweep.body
    varying = downstream(body, marks, by_derivative=True)
    carried = downstream(body, [i in sweep.carried for i in range(len(marks))], by_derivative=False)
    needed: set[Vertex] = set()
    for vertex in filter(varying.__contains__, body.body):
        reads = vertex.primitive.reads(varying_operands(vertex, varying))
        needed.update(x for i, x in enumerate(vertex.inputs) if vertex.is_call or i in reads)
        if RESULT in reads and not vertex.is_call:
            needed.add(vertex)

    needed -= (known := set(sweep.rows_written))
    read = [x for x in (*body.arguments, *body.body) if x in needed and x in carried]
    residuals = _sources(body, needed, known, carried, set())
    # What the slopes read saves computing it again, if it takes no more room.
    if all(map(_is_plain, read + residuals)) and bytes_in(read) <= bytes_in(residuals):
        return read
    if products := _costly(body):
        more = _sources(body, needed, known, carried, products)
        room = _MOST_GROWTH * bytes_in([*residuals, *sweep.rows_read, *known])
        if bytes_in(more) <= bytes_in(residuals) + room:
            return more
    return residuals


def _sources(
    body: Subgraph, needed: set[Vertex], known: set[Vertex], carried: set[Vertex], ends: set[Vertex]
) -> list[Vertex]:
    """List what to keep so that some vertices can be found again, going no further than `ends`."""
    needed, kept = set(needed), []
    for vertex in reversed((*body.arguments, *body.body)):
        if vertex not in needed:
            continue
        differs = vertex in carried or vertex.primitive is printing.print
        if differs and (vertex in ends or _is_worth_keeping(vertex, carried)):
            kept.append(vertex)
        else:
            needed.update(set(vertex.inputs) - known)
    return kept


def _costly(body: Subgraph) -> set[Vertex]:
    """Find the results of long sums of products, and the sums that only add to those."""
    uses = Counter(x for vertex in body.body for x in vertex.inputs)
    found: set[Vertex] = set()
    for vertex in body.body:
        name = vertex.primitive.name
        if name in ("matmul", "matvec", "conv"):
            # For matrices, this is the square of the number of terms in each sum.
            a, b = vertex.inputs
            if a.size * b.size >= _FEWEST_TERMS**2 * vertex.size > 0:
                found.add(vertex)
        elif name in ("add", "reshape") and any(
            x in found and uses[x] == 1 and x.size == vertex.size for x in vertex.inputs
        ):
            found.add(vertex)
    return found


def _is_plain(vertex: Vertex) -> bool:
    return not vertex.is_call and vertex.primitive not in (result, printing.print)


def _is_worth_keeping(vertex: Vertex, carried: set[Vertex]) -> bool:
    if not vertex.inputs or vertex.primitive is printing.print:
        return True
    if vertex.is_call or vertex.primitive is result:
        return False
    return any(
        x in carried and x.size > max(_LARGEST_SMALL, 4 * vertex.size) for x in vertex.inputs
    )


def adjoints(
    varying: Sequence[int],
    dys: dict[int, Value],
    ys: Sequence[Value],
    operands: Sequence[Value],
    settings: Settings,
) -> list[Value]:
    """Find the adjoints of some of a loop's operands, given those of some results."""
    settings = dict(settings)
    under_root = settings.pop("under_root", ())
    flags = [i in varying for i in range(len(operands))]
    marks = list(reached(flags, settings, by_derivative=True))
    sweeps, (constants, carries, stacks) = sweeps_of(settings), parted(operands, settings)
    places = parted(range(len(operands)), settings)
    residuals = [_residuals(sweep, own) for sweep, (own, _) in zip(sweeps, marks, strict=True)]
    forwards = list(map(_forward_stage, range(len(sweeps)), sweeps, residuals, carries))
    backwards = []
    for number in reversed(range(len(sweeps))):
        sweep, (arguments, _) = sweeps[number], marks[number]
        seeds = [dys.get(i - len(constants)) for i in places.carries[number]]
        pairs = zip(seeds, carries[number], strict=True)
        start = [*map(layout.zeros_like, constants)]
        start += [layout.zeros_like(x) if dy is None else dy for dy, x in pairs]
        carry = {i: x for i, x in enumerate(start) if arguments[i]}
        rooted = () if number else under_root
        backwards.append(
            _backward_stage(number, sweep, arguments, residuals[number], carry, rooted)
        )

    if "length" in settings:
        rows: Rows = dict(enumerate([*stacks, *ys[sweeps[0].carries :]]))
        if residuals[0]:
            rows |= looped(forwards, constants, dict(enumerate(stacks)), settings)[1]
        first = len(stacks) - sweeps[0].carries
        rows |= {_Adjoint(first + i, ""): dy for i, dy in dys.items() if i >= sweeps[0].carries}
        turned = settings | {"reverse": not settings["reverse"]}
        finals, written = looped(backwards, constants, rows, turned)
    else:
        finals, written = looped(forwards + backwards, constants, {}, settings)

    found = {places.stacks[key.row]: dx for key, dx in written.items() if type(key) is _Adjoint}
    for own, final in zip(places.carries, reversed(finals), strict=False):
        for i, dx in final.items():
            position = [*places.constants, *own][i]
            found[position] = ew.add(found[position], dx) if position in found else dx
    return [found[i] for i in varying]


def _forward_stage(number: int, sweep: Sweep, residuals: list[Vertex], first: list[Value]) -> Stage:
    body, count = sweep.body._replace(results=sweep.body.results + residuals), len(sweep.rows_read)
    keys: list[Hashable] = [*range(count, count + len(sweep.rows_written))]
    keys += [_Residual(number, id(x)) for x in residuals]

    def step(_: object, constants: list[Value], carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
        ys = body.run([*constants, *carry, *(rows[i] for i in range(count))])
        return ys[: sweep.carries], dict(zip(keys, ys[sweep.carries :], strict=True))

    return Stage(step, first)


def _backward_stage(
    number: int,
    sweep: Sweep,
    marks: list[bool],
    residuals: list[Vertex],
    first: dict[int, Value],
    under_root: Container[int],
) -> Stage:
    """Make the sweep that carries adjoints, by the positions of their constants and carries."""
    body, count = sweep.body, len(sweep.rows_read)
    varying = list(compress(range(len(marks)), marks))

    def step(level: CapturingLevel, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
        known = {y: rows[i] for i, y in enumerate(sweep.rows_written, count)}
        known |= {x: rows[_Residual(number, id(x))] for x in residuals}
        # The derivative reads no carry that wasn't kept, so a bare variable can stand for that.
        carried = [body.arguments[i] for i in sweep.carried]
        given = [*constants, *(known[x] if x in known else level.like(x) for x in carried)]
        given += map(rows.get, range(count))
        # A constant is a result too, so that each step adds to its adjoint in place.
        seeds = [(i - sweep.constants, dy) for i, dy in carry.items()]
        seeds += [
            (sweep.carries + key.row - count, dy)
            for key, dy in rows.items()
            if type(key) is _Adjoint and 0 <= key.row - count < len(sweep.rows_written)
        ]

        unshaped: dict[Vertex, Value] = {}  # what each reshape was given

        def call(vertex: Vertex, inputs: list[Value]) -> Computed:
            if vertex.primitive is CONSTANT:
                return vertex.value
            if vertex.primitive.name == "reshape" and vertex not in known:
                unshaped[vertex] = inputs[0]
            if found := reshape_before_gather(vertex, unshaped):
                y = indexing.pick(unshaped[found[0]], inputs[1], found[1])
            else:
                line = getattr(vertex, "line", None)
                y = called_at(vertex.primitive, inputs, vertex.settings, line)
            if vertex in known and getattr(new := innermost(y), "level", None) is level:
                level.substitute(new, known[vertex])
            return y

        def function(xs: list[Value]) -> tuple[list[Value], list[Value]]:
            chosen = dict(zip(varying, xs, strict=True))
            arguments = [chosen.get(i, x) for i, x in enumerate(given)]
            ys = body.translated(arguments, call) + arguments[: sweep.constants]
            return [ys[i] for i, _ in seeds], []

        tape = Tape(function, [given[i] for i in varying], within_rule=True)
        for position, (i, _) in enumerate(seeds):
            if i in under_root:
                tape.put_under_root(position)
        found = dict(zip(varying, tape.vjp([dy for _, dy in seeds]), strict=True))
        stop = sweep.carried.stop
        shares: Rows = {_Adjoint(i - stop, str(number)): dx for i, dx in found.items() if i >= stop}
        return {i: found[i] for i in carry}, shares

    return Stage(step, first)
