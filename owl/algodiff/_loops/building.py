"""Make a loop's call out of Python functions. Every rule for loops states its result so."""

from collections.abc import Callable, Container, Hashable, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

from owl._ir.capturing import CapturingLevel
from owl._ir.loops import Sweep, parted, settings_of, sweeps_of
from owl._ir.vertex import Subgraph, Vertex
from owl._primitives import layout
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import Outcome, Settings, Spec, Value, dtype_of, shape_of
from owl._util.containers import flatten, map_leaves
from owl.backends._native import native
from owl.backends._selection import dtype_in_force, using

# Values in nested containers, with None for what is absent.
Tree: TypeAlias = Any
Rows: TypeAlias = dict[Hashable, Tree]


class Stage(NamedTuple):
    """One sweep. Its step maps a level, the constants, the carry and the rows to the last two."""

    step: Callable[[CapturingLevel, list[Tree], Tree, Rows], tuple[Tree, Rows]]
    carry: Tree


def strong(x: Value) -> Value:
    """Give a Python number the type that it is computed in."""
    return layout.cast(x, dtype_of(x))


def looped(
    stages: Sequence[Stage], constants: list[Tree], stacks: Rows, settings: Settings
) -> tuple[list[Tree], Rows]:
    """Trace some stages, and run them as the kind of loop that `settings` are for.

    Return each one's last carry and, for a scan, the stacks of the new rows.
    """
    is_scan = "length" in settings
    initial = [map_leaves(strong, stage.carry) for stage in stages]
    bodies = []
    written: Rows = {}
    with CapturingLevel() as level, using(native, dtype_in_force()):
        # What depends on constants alone is computed outside, unless the loop may take no step.
        if not is_scan:
            constants = map_leaves(level.vertex_for, constants)
        rows = map_leaves(lambda x: level.like(Spec(shape_of(x)[1:], dtype_of(x))), stacks)
        for stage, first in zip(stages, initial, strict=True):
            carry = map_leaves(level.like, first)
            arguments = flatten((carry, rows))[0]
            carry, written = stage.step(level, constants, carry, rows)
            bodies.append((arguments, [*map(level.vertex_for, flatten((carry, written))[0])]))
            rows = rows | map_leaves(lambda y: level.like(Spec(shape_of(y), dtype_of(y))), written)
        subgraphs, captured = level.closed(bodies)

    counts, columns = [len(flatten(carry)[0]) for carry in initial], flatten(stacks)[0]
    if is_scan:
        subgraphs[0], columns = _without_unread(subgraphs[0], columns)
    sweeps = [Sweep(body, len(captured), n) for body, n in zip(subgraphs, counts, strict=True)]
    operands = [*captured, *flatten(initial)[0], *columns]
    primitive = PRIMITIVES["scan" if is_scan else "while_loop"]
    results: Outcome = primitive.call(operands, settings | settings_of(sweeps))
    finals, new_stacks = flatten((initial, written if is_scan else {}))[1].fill(results)
    return finals, new_stacks


def repeated(test: Callable[[Tree], Value], step: Callable[[Tree], Tree], carry: Tree) -> Tree:
    """Repeat a step on a tree of values for as long as a test holds. Both may capture values."""

    def tested(_: object, constants: Tree, old: Tree, rows: Rows) -> tuple[Tree, Rows]:
        new = step(old[1])
        return [test(new), new], {}

    ((_, last),), _ = looped([Stage(tested, [test(carry), carry])], [], {}, {})
    return last


def _without_unread(body: Subgraph, stacks: list[Value]) -> tuple[Subgraph, list[Value]]:
    """Drop the stacks that no step reads, or a check that made one would pass for being in use."""
    used = {*body.results, *(x for vertex in body.body for x in vertex.inputs)}
    first = len(body.arguments) - len(stacks)
    are_read = [x in used for x in body.arguments[first:]]
    arguments = [*body.arguments[:first], *compress(body.arguments[first:], are_read)]
    return body._replace(arguments=arguments), list(compress(stacks, are_read))


def restated(
    run: Callable[[int, Sweep, list[Tree]], list[Tree]],
    operands: Sequence[Tree],
    settings: Settings,
) -> list[Tree]:
    """Run a loop on trees in place of values.

    `run` stands for each body: it maps a sweep's number, the sweep and arguments to results.
    """

    def stage(number: int, sweep: Sweep, first: list[Tree]) -> Stage:
        def step(_: object, constants: list[Tree], carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
            ys = run(number, sweep, [*constants, *carry, *rows.values()])
            return ys[: sweep.carries], dict(enumerate(ys[sweep.carries :], len(rows)))

        return Stage(step, first)

    constants, carries, stacks = parted(operands, settings)
    stages = list(map(stage, range(len(carries)), sweeps_of(settings), carries))
    finals, written = looped(stages, constants, dict(enumerate(stacks)), settings)
    return [*(x for carry in finals for x in carry), *written.values()]


def reshape_before_gather(vertex: Vertex, among: Container[Vertex]) -> tuple[Vertex, int] | None:
    """Find the first of the reshapes that merge a gather's rows, and how many axes they merge.

    A `pick` from that one's operand has a small adjoint, which the reshapes would make whole.
    """
    if vertex.primitive.name != "gather":
        return None
    found, rows = None, vertex.inputs[0]
    row = rows.shape[1:]
    while rows.primitive.name == "reshape" and rows in among:
        (array,) = rows.inputs
        merged = len(array.shape) - len(row)
        if merged > 0 and array.shape[merged:] == row:
            found = rows, merged
        rows = array
    return found
