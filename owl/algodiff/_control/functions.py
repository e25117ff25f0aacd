"""`scan`, `while_loop` and `cond`, as users call them."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._handle.cell import Cell, read
from owl._handle.handle import hold, wrap
from owl._ir.loops import settings_of
from owl._ir.vertex import Subgraph, next_serial
from owl._primitives import care, layout
from owl._primitives import elementwise as ew
from owl._primitives.indexing import joined
from owl._primitives.random import LoopNeeded, is_lazy, note_plain_draw
from owl._tracing.dispatch import Primitive
from owl._tracing.values import (
    Settings,
    Spec,
    Tracer,
    Value,
    dtype_of,
    shape_of,
    to_numpy,
    tracing,
)
from owl._util import records
from owl._util.containers import Structure, flatten, is_table
from owl.algodiff._boundary import backend_of, read_arguments, read_leaves
from owl.algodiff._control.recording import Recording, matched, read_like, recorded, sunk
from owl.algodiff._loops import primitives
from owl.algodiff._loops.building import Rows, Stage, Tree, looped, strong

Function = Callable[..., Any]


def scan(
    step: Function,
    carry: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    reverse: bool = False,
    checkpoint: int | None = None,
) -> tuple[Any, Any]:
    """Run a step many times, at native speed. It is traced only once.

    This does what the following does, for a `carry`, `xs` and `y` that are arrays, numbers, None,
    or nested containers of those::

        ys = []
        for x in xs:
            carry, y = step(carry, x)
            ys.append(y)
        return carry, np.stack(ys)

    Parameters
    ----------
    step : callable
        Maps ``(carry, x)`` to ``(carry, y)``. The carry must keep its nesting, shapes and types.
        The step may write to its carry, and may read what it captures, traced values included.
    carry : array or nested containers
        What the first step starts with.
    xs : array or nested containers, optional
        Each step gets one item along the first axis of each.
    length : int, optional
        The number of steps, if there are no `xs`.
    reverse : bool, optional
        Go from the last item to the first. Each y still has the position of its x.
    checkpoint : int, optional
        Keep only every so-manyth carry for the reverse pass, and compute the others again. The
        square root of the length takes the least memory.

    Returns
    -------
    carry
        What the last step gave.
    ys
        Each step's y, stacked along a new first axis.

    Examples
    --------
    >>> owl.scan(lambda total, x: (total + x, total * x), 1.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(7.0), array([ 1.,  4., 12.]))
    """
    leaves, nesting = flatten(carry)
    xs = np.asarray(xs) if is_table(xs) or type(xs) is range else xs
    items, x_nesting = flatten(xs, records.data)
    functions = [*nesting.objects().values(), *x_nesting.objects().values(), step]
    carries, stacks = read_arguments("scan", leaves), read_leaves("scan", items)
    length = _length_of(stacks, length)
    if checkpoint is not None and operator.index(checkpoint) < 1:
        raise ValueError(f"scan: checkpoint must be at least 1, not {checkpoint}")
    y_nestings: list[Structure] = []

    def flat_step(old: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        pair = step(nesting.fill(map(hold, old)), x_nesting.fill(map(hold, rows)))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError("scan: the step must return a pair (carry, y); y may be None")
        ys, y_nesting = flatten(pair[1], records.data)
        y_nestings.append(y_nesting)
        return read_like("scan", "the carry", nesting, old, pair[0]), read_leaves("scan", ys)

    settings = {"length": length, "reverse": bool(reverse)}
    with backend_of([*carries, *stacks]):
        try:
            since = next_serial()
            recording = recorded("scan", functions, flat_step, carries, stacks)
        except LoopNeeded:
            note_plain_draw()
            final, ys = _scanned_in_python(flat_step, carries, stacks, settings)
        else:
            recording = recording if length else sunk(recording, since)
            size = min(operator.index(checkpoint or length), length)
            results = _scanned(recording, stacks, settings, size)
            final, ys = results[: len(carries)], results[recording.sweep.carries :]
    return nesting.fill(map(_given, final)), y_nestings[-1].fill(map(_given, ys))


def _length_of(stacks: Sequence[Value], length: int | None) -> int:
    shapes = list(map(shape_of, stacks))
    if not all(shapes):
        raise ValueError("scan: each of xs needs a first axis to run along, which a number lacks")
    lengths = {shape[0] for shape in shapes} | (
        {operator.index(length)} if length is not None else set()
    )
    if not lengths:
        raise TypeError("scan: give xs, or else the number of steps as length=")
    if len(lengths) > 1 or min(lengths) < 0:
        raise ValueError(
            f"scan: xs and length must agree on a number of steps, not {sorted(lengths)}"
        )
    return lengths.pop()


def _scanned(
    recording: Recording, stacks: Sequence[Value], settings: Settings, size: int
) -> list[Value]:
    """Scan over blocks of some size, of which a reverse pass keeps only the first carries."""
    (sweep, constants, carries), length = recording, settings["length"]
    settings = settings | settings_of([sweep])
    if size == length:
        return _called(primitives.scan, [*constants, *carries, *stacks], settings)

    def block(_: object, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
        operands = [*constants, *carry, *rows.values()]
        ys = primitives.scan.call(operands, settings | {"length": size})
        return ys[: sweep.carries], dict(enumerate(ys[sweep.carries :]))

    def in_blocks(values: list[Value]) -> list[Value]:
        count, rest = divmod(length, size)
        given, first = values[: sweep.constants], values[sweep.constants : sweep.carried.stop]
        parts = [slice(0, length - rest, 1), slice(length - rest, length, 1)]
        parts = [slice(rest, length, 1), slice(0, rest, 1)] if settings["reverse"] else parts
        most, last = (
            [layout.slice_along(x, 0, i) for x in values[sweep.carried.stop :]] for i in parts
        )
        blocks = [layout.reshape(x, (count, size, *shape_of(x)[1:])) for x in most]
        (carry,), rows = looped(
            [Stage(block, first)], given, dict(enumerate(blocks)), settings | {"length": count}
        )
        ys = [layout.reshape(y, (count * size, *shape_of(y)[2:])) for y in rows.values()]
        if not rest:
            return [*carry, *ys]
        ends = primitives.scan.call([*given, *carry, *last], settings | {"length": rest})
        pairs = zip(ys, ends[sweep.carries :], strict=True)
        ys = [joined(pair[:: -1 if settings["reverse"] else 1]) for pair in pairs]
        return [*ends[: sweep.carries], *ys]

    values = [*constants, *carries, *stacks]
    return Subgraph.traced(in_blocks, values).replay(values)


def _scanned_in_python(
    step: Callable[..., tuple[list[Value], list[Value]]],
    carries: list[Value],
    stacks: Sequence[Value],
    settings: Settings,
) -> tuple[list[Value], list[Value]]:
    order, rows = -1 if settings["reverse"] else 1, []
    if not settings["length"]:
        raise ValueError("scan: a step that draws from a plain generator must run at least once")
    for i in range(settings["length"])[::order]:
        carries, ys = step(carries, [layout.slice_along(x, 0, i) for x in stacks])
        rows.append(ys)
    return carries, [layout.stack(column) for column in zip(*rows[::order], strict=True)]


def while_loop(test: Function, step: Function, carry: Any) -> Any:
    """Repeat a step for as long as a test holds, at native speed.

    This does what the following does. Derivatives are those of the steps that were taken, however
    many there are::

        while test(carry):
            carry = step(carry)
        return carry

    Parameters
    ----------
    test : callable
        Maps the carry to one bool. Join conditions with ``&`` and ``|``.
    step : callable
        Maps the carry to the next, which must have the same nesting, shapes and types.
    carry : array or nested containers
        What the loop starts with.

    Returns
    -------
    carry
        The first for which the test fails.

    Examples
    --------
    >>> owl.while_loop(lambda x: x < 100, lambda x: 3 * x, 1.0)
    np.float64(243.0)
    """
    leaves, nesting = flatten(carry)
    carries = read_arguments("while_loop", leaves)

    def flag(values: Sequence[Value]) -> Value:
        return _flag("while_loop", "the test's result", test(nesting.fill(map(hold, values))))

    def flat_step(old: list[Value], _: object) -> tuple[list[Value], list[Value]]:
        result = step(nesting.fill(map(hold, old[1:])))
        new = read_like("while_loop", "the carry", nesting, old[1:], result)
        return [flag(new), *new], []

    with backend_of(carries):
        try:
            since = next_serial()
            functions = [*nesting.objects().values(), test, step]
            recording = recorded("while_loop", functions, flat_step, [np.True_, *carries])
        except LoopNeeded:
            note_plain_draw()
            values = [flag(carries), *carries]
            while to_numpy(values[0]):
                values, _ = flat_step(values, None)
        else:
            recording, first = sunk(recording, since), recording.carries[1 : 1 + len(carries)]
            opening = recorded("while_loop", [test], lambda old, _: (old, [flag(old)]), first)
            goes_on = opening.sweep.body.run(opening.constants + opening.carries)[-1]
            values = _repeated(recording, [goes_on, *recording.carries[1:]])
    return nesting.fill(map(_given, values[1 : 1 + len(carries)]))


def cond(flag: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """Call one of two functions, by a flag that may be traced. The other one doesn't run.

    Parameters
    ----------
    flag : bool
        One number, which counts as true unless it is 0. Under `vmap` each item may have its own.
    if_true, if_false : callable
        Functions of the operands. Their results must have the same nesting, shapes and types.
    *operands
        What the chosen function is given. It may also capture what it needs.

    Returns
    -------
    The result of the chosen function.

    Examples
    --------
    >>> huber = lambda x: owl.cond(abs(x) > 1, lambda: abs(x) - 0.5, lambda: x**2 / 2)
    >>> owl.vmap(owl.grad(huber))(np.array([0.5, -3.0]))
    array([ 0.5, -1. ])
    """
    flag = _flag("cond", "the flag", flag)
    if not isinstance(flag, Tracer) and not is_lazy(flag):
        return (if_true if to_numpy(flag) else if_false)(*operands)
    try:
        yes, no = (_branch(f, operands, flag) for f in (if_true, if_false))
    except LoopNeeded:
        note_plain_draw()
        return (if_true if to_numpy(flag) else if_false)(*operands)

    likes = _common_specs(yes, no)
    values = list(map(layout.zeros_like, likes))
    for branch, is_taken in ((yes, flag), (no, ew.logical_not(flag))):
        values = _taken_if(is_taken, branch, yes.nesting, values)
    return yes.nesting.fill(map(_given, values))


class _Branch(NamedTuple):
    """One side of a `cond`. Its results are the rows that its sweep writes."""

    recording: Recording
    nesting: Structure

    @property
    def results(self) -> Any:
        return self.nesting.fill(self.recording.sweep.rows_written)


def _branch(f: Function, operands: tuple[Any, ...], flag: Value) -> _Branch:
    leaves, inputs = flatten(operands)
    traced = {i: read(x) for i, x in enumerate(leaves) if isinstance(x, Cell)}
    nestings = []

    def flat_step(old: list[Any], _: object) -> tuple[list[Value], list[Value]]:
        level = old[0].level  # so that all work on the operands happens inside the branch
        held = {i: hold(level.vertex_for(x)) for i, x in traced.items()}
        given = {i: read(x) for i, x in held.items()}
        ys, nesting = flatten(f(*inputs.fill(held.get(i, x) for i, x in enumerate(leaves))))
        if any(read(held[i]) is not x for i, x in given.items()):
            raise TypeError("cond: a branch writes to an operand. Return a changed copy instead")
        nestings.append(nesting)
        return old, read_leaves("cond", ys)

    since = next_serial()
    others = [x for i, x in enumerate(leaves) if i not in traced]
    others += inputs.objects().values()
    recording = recorded("cond", [*others, f], flat_step, [np.True_], operands=[flag])
    return _Branch(sunk(recording, since), nestings[-1])


def _common_specs(yes: _Branch, no: _Branch) -> list[Spec]:
    """Describe what both branches give. A Python number takes the type of the other's result."""
    first = yes.recording.sweep.rows_written
    second = matched("cond", "the two branches' results", yes.nesting, no.results)
    specs = []
    for path, a, b in zip(yes.nesting.paths(), first, second, strict=True):
        if a.shape != b.shape or not (a.weak or b.weak or a.dtype == b.dtype):
            raise (TypeError if a.shape == b.shape else ValueError)(
                f"cond: the branches must agree on the shape and type of their result{path}, but "
                f"give {a.dtype}{list(a.shape)} and {b.dtype}{list(b.shape)}"
            )
        specs.append(Spec(a.shape, layout.copy.operand_dtypes([a, b])[0]))
    return specs


def _taken_if(flag: Value, branch: _Branch, nesting: Structure, others: list[Value]) -> list[Value]:
    """Give a branch's results if a flag holds, and else some others: a loop of at most one step."""
    sweep, constants, carries = branch.recording

    def step(_: object, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
        ys = sweep.body.run([*constants, *carries])[sweep.carries :]
        pairs = zip(matched("cond", "", nesting, branch.nesting.fill(ys)), others, strict=True)
        return [np.False_, *(layout.cast(y, dtype_of(x)) for y, x in pairs)], {}

    (final,), _ = looped([Stage(step, [flag, *others])], constants, {}, {})
    return list(final[1:])


def _flag(caller: str, what: str, given: Any) -> Value:
    (value,) = read_leaves(caller, [given])
    if math.prod(shape_of(value)) != 1:
        raise ValueError(
            f"{caller}: {what} must be one bool, but has shape {shape_of(value)}. Use np.any or "
            "np.all, or np.where to choose element by element"
        )
    return strong(ew.as_mask(layout.reshape(value, ())))


def _repeated(recording: Recording, carries: list[Value]) -> list[Value]:
    operands = recording.constants + carries
    return _called(primitives.while_loop, operands, settings_of([recording.sweep]))


def _called(primitive: Primitive, operands: list[Value], settings: Settings) -> list[Value]:
    """Call a loop, and mend any derivatives that its step takes if they meet 0 * inf."""
    has_derivatives = not care.PRODUCTS.isdisjoint(settings["bodies"][0].names())
    return care.replayed(
        lambda call: call(primitive, operands, settings, None), operands, has_derivatives
    )


def _given(value: Value) -> Any:
    """Give a result to the user. Inside a transformation, traced values may be stored in it."""
    return hold(value) if tracing.get() else wrap(value)


scan.__module__ = while_loop.__module__ = cond.__module__ = "owl"
