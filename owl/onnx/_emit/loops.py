"""owl's loops as ONNX's Scan, Loop and If, whose size doesn't depend on their length."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from owl._interchange.exporting import stepped, with_later_sweeps
from owl._ir.loops import Sweep, parted, sweeps_of
from owl._ir.vertex import CONSTANT
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._tracing.values import BOOL, INT64, Settings, Spec, dtype_of
from owl.backends._selection import backend_in_force
from owl.onnx._emit.nodes import Operand, Tensor, body_of, op, several
from owl.onnx._emit.pairs import Complex, joined, parts

# Maps a carry and some rows to the next carry, followed by the new rows.
Step: TypeAlias = Callable[[list[Operand], list[Operand]], list[Operand]]

_COUNTER, _FLAG = Spec((), INT64), Spec((), BOOL)


class _Stack(NamedTuple):
    """The rows of a while loop, in the order in which they were written."""

    rows: Operand
    is_backwards: bool


def scan(operands: Sequence[Operand], settings: Settings) -> list[Operand]:
    """Add a scan of at least one step."""
    (sweep,), (constants, (carry,), stacks) = sweeps_of(settings), parted(operands, settings)
    step, length, reverse = _step_of(sweep, constants), settings["length"], settings["reverse"]
    if stacks:
        return scanned(step, carry, stacks, reverse)
    ys = _looped(length, None, carry, lambda _, old: step(old, []))
    return ys[: len(carry)] + [layout.flip(y, [0] * reverse) for y in ys[len(carry) :]]


def while_loop(operands: Sequence[Operand], settings: Settings) -> list[Operand]:
    """Add a while loop, and a further Loop for each sweep of its derivatives."""
    sweeps, (constants, carries, _) = sweeps_of(settings), parted(operands, settings)
    first, flag = sweeps[0], carries[0][0]
    goes_on = first.body.results[0]
    if goes_on.primitive is CONSTANT and not goes_on.value:
        return _branch(sweeps, constants, carries)

    def counted(_: Tensor, old: list[Operand]) -> list[Operand]:
        ys = _step_of(first, constants)(old[:-1], [])
        rows = ys[first.carries :] if len(sweeps) > 1 else []
        return [*ys[: first.carries], ew.add(old[-1], 1), *rows]

    def swept(
        sweep: Sweep, carry: list[Operand], stacks: list[_Stack], backwards: bool
    ) -> tuple[list[Operand], list[_Stack]]:
        def step(i: Tensor, old: list[Operand]) -> list[Operand]:
            places = i, ew.sub(-1, i)
            rows = [row_of(x.rows, places[x.is_backwards != backwards]) for x in stacks]
            return _step_of(sweep, constants)(old, rows)

        ys = _looped(count, None, carry, step)
        return ys[: len(carry)], [_Stack(y, backwards) for y in ys[len(carry) :]]

    ys = _looped(None, flag, [*carries[0], np.zeros((), INT64)], counted)
    carries[0], (count, *written) = ys[: first.carries], ys[first.carries :]
    return with_later_sweeps(sweeps, carries, [_Stack(y, False) for y in written], swept)


def _branch(
    sweeps: list[Sweep], constants: list[Operand], carries: list[list[Operand]]
) -> list[Operand]:
    """Add a while loop of at most one step, as each branch of a `cond` is."""

    def once(sweep: Sweep, carry: list[Operand], rows: list[Operand], _: bool) -> Any:
        ys = _step_of(sweep, constants)(carry, rows)
        return ys[: len(carry)], ys[len(carry) :]

    def taken(_: list[Tensor]) -> list[Operand]:
        carry, rows = once(sweeps[0], carries[0], [], False)
        return parts(with_later_sweeps(sweeps, [carry, *carries[1:]], rows, once))

    flag, *_ = unchanged = [x for carry in carries for x in carry]
    if not isinstance(flag, Tensor):
        return joined(taken([]), unchanged) if flag else unchanged
    bodies = {"then_branch": taken, "else_branch": lambda _: parts(unchanged)}
    branches = {name: body_of(f, []) for name, f in bodies.items()}
    return joined(several("If", [flag], parts(unchanged), **branches), unchanged)


def _step_of(sweep: Sweep, constants: list[Operand]) -> Step:
    return lambda carry, rows: stepped(sweep, backend_in_force(), [*constants, *carry, *rows])


def row_of(x: Operand, position: Operand, axis: int = 0) -> Operand:
    """Index one axis by a number that is known only when the model runs."""
    axis %= len(x.shape)
    take = partial(op, "Gather", shape=layout.without(x.shape, axis), axis=axis)
    rows = [take(part, position) for part in parts([x])]
    return Complex(*rows) if x.dtype.kind == "c" else rows[0]


def scanned(
    step: Step, carry: list[Operand], stacks: list[Operand], reverse: bool = False
) -> list[Operand]:
    """Run a step on each row of some stacks. Give the last carry, and then stacks of new rows."""
    made: list[Operand] = []

    def body(arguments: list[Tensor]) -> list[Operand]:
        values = joined(arguments, carry + stacks)
        made.extend(_as_operands(step(values[: len(carry)], values[len(carry) :])))
        return parts(made)

    carried, read = parts(carry), parts(stacks)
    graph = body_of(body, carried + [Spec(x.shape[1:], x.dtype) for x in read])
    written = [Spec((read[0].shape[0], *y.shape), y.dtype) for y in graph.results[len(carried) :]]
    directions = {
        f"scan_{end}_directions": (1,) * len(xs)
        for end, xs in (("input", read), ("output", written))
        if reverse and xs
    }
    likes = carried + written
    ys = several("Scan", carried + read, likes, body=graph, num_scan_inputs=len(read), **directions)
    return joined(ys, made)


def _looped(
    count: Operand,
    flag: Operand,
    carry: list[Operand],
    step: Callable[[Tensor, list[Operand]], list[Operand]],
) -> list[Operand]:
    """Take a number of steps, or else go on while the first carry, which is the flag, is true."""
    made: list[Operand] = []

    def body(arguments: list[Tensor]) -> list[Operand]:
        i, goes_on, *old = arguments
        made.extend(_as_operands(step(i, joined(old, carry))))
        return [goes_on if flag is None else made[0], *parts(made)]

    carried = parts(carry)
    graph = body_of(body, [_COUNTER, _FLAG, *carried])
    length = count if type(count) is int else 1  # which nothing reads, if it is unknown
    written = [Spec((length, *y.shape), y.dtype) for y in graph.results[1 + len(carried) :]]
    return joined(several("Loop", [count, flag, *carried], carried + written, body=graph), made)


def repeated(count: Operand, step: Callable[..., list[Any]], carry: list[Any]) -> list[Operand]:
    """Apply ``step(i, *carry)`` for each i below a count."""
    if count == 0:
        return carry
    return _looped(count, None, _as_operands(carry), lambda i, old: step(i, *old))


def _as_operands(values: list[Any]) -> list[Operand]:
    return [backend_in_force().asarray(x, dtype_of(x)) for x in values]
