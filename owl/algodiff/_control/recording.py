"""From the user's step to a body: nested carries, Python's numbers and random draws."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from owl._ir.loops import Sweep
from owl._ir.vertex import CONSTANT, GraphLevel, Subgraph, Vertex, ancestry
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.random import key_source_in_force, keys_from
from owl._reach import Survey
from owl._tracing.values import INT64, Computed, Spec, Value, describe, dtype_of, shape_of, tracing
from owl._util.containers import Structure, flatten
from owl._util.late import cover_scipy
from owl.algodiff._boundary import read_leaves
from owl.algodiff._control.watching import StepLevel, arrays_held, batches_inside, unchanged
from owl.algodiff._draws import generators_in, own_draws
from owl.algodiff._loops.building import strong
from owl.algodiff._rolling.replay import rolled
from owl.backends._native import native
from owl.backends._selection import dtype_in_force, using

# Each step adds a stride to the keys of its random draws. Loops at other depths add other ones.
_depth = ContextVar("owl_loop_depth", default=0)


class Recording(NamedTuple):
    """A sweep, with the values of its constants and its first carries."""

    sweep: Sweep
    constants: list[Value]
    carries: list[Value]  # with one more at the end if the step draws


# Maps values for the carries and the rows to the next carries and the new rows.
FlatStep = Callable[[list[Value], list[Value]], tuple[list[Value], list[Value]]]


def recorded(
    caller: str,
    functions: Sequence[Callable[..., Any]],
    step: FlatStep,
    carries: list[Value],
    stacks: Sequence[Value] = (),
    operands: Sequence[Value] = (),
) -> Recording:
    """Trace a step, which calls the user's `functions` and may use some other `operands`.

    Raises
    ------
    LoopNeeded
        If they draw from a plain generator, which only a Python loop can do at each step.
    """
    cover_scipy()  # a survey follows `owl.numpy` and `owl.scipy` only if they are loaded
    survey, holds_arrays = Survey(functions), False
    while True:
        level = StepLevel(caller)
        held = arrays_held(survey, level, functions[-1]) if holds_arrays else nullcontext()
        inside = nullcontext() if caller == "scan" else batches_inside(survey, level)
        try:
            with unchanged(survey, level, functions[-1]), held, inside:
                recording = _attempt(level, survey, step, carries, stacks, operands)
        except (TypeError, IndexError) as error:  # a traced int can't index NumPy's own arrays
            if holds_arrays and level.wants_index and isinstance(error, IndexError):
                error.add_note(
                    f"Inside {caller} an index may be traced, which a plain array that the "
                    "function makes can't take. Make it outside, or with owl.numpy.array"
                )
            if holds_arrays or not level.wants_index:
                raise
            holds_arrays = True
            continue
        body = recording.sweep.body
        settled = list(map(_settled, carries, body.results))
        has_singles = any(x.dtype.char in "fF" for x in (*body.arguments, *body.body))
        if not any(
            dtype_of(new) != dtype_of(old) or (has_singles and describe(new) != describe(old))
            for new, old in zip(settled, carries, strict=True)
        ):
            return recording
        carries = settled


def _attempt(
    level: StepLevel,
    survey: Survey,
    step: FlatStep,
    carries: list[Value],
    stacks: Sequence[Value],
    operands: Sequence[Value],
) -> Recording:
    with level, using(native, dtype_in_force()):
        variables, offset = list(map(level.like, carries)), level.like(Spec((2,), INT64))
        rows = [level.like(Spec(shape_of(x)[1:], dtype_of(x))) for x in stacks]
        outer, keys = key_source_in_force(), []

        def key(generator: Any, _: object) -> Value:
            keys.append(outer(generator, [*carries, *stacks, *operands, *level.captured.values()]))
            return keys[-1]

        token = _depth.set(_depth.get() + 1)
        try:
            with keys_from(key), own_draws(generators_in(survey), lambda x: ew.add(x, offset)):
                following, written = step(list(variables), list(rows))
            if keys:
                stride = np.random.SeedSequence(_depth.get()).generate_state(2, np.uint64) | 1
                variables.append(offset)
                following.append(ew.add(offset, stride.astype(INT64)))
        finally:
            _depth.reset(token)
        results = list(map(level.vertex_for, rolled(level, offset.serial, following + written)))
        (body,), constants = level.closed([(variables + rows, results)])
    first = [*map(strong, carries), *[np.zeros(2, INT64)] * bool(keys)]
    return Recording(Sweep(body, len(constants), len(variables)), constants, first)


def _settled(x: Any, following: Vertex) -> Computed:
    """Give a Python number the type that a step turns it into."""
    _, dtype, weak = describe(x)
    if not weak or (following.weak and following.dtype == dtype):
        return x
    if "biufc".index(following.dtype.kind) < "biufc".index(dtype.kind):
        return strong(x)
    if dtype.kind in "bi" and following.dtype.kind in "fc":
        return float(x)  # which float32 may narrow in its turn
    return layout.cast(x, following.dtype)


def matched(caller: str, what: str, structure: Structure, tree: Any) -> list[Any]:
    """List the leaves of a tree that must have some structure, in the order of that."""
    leaves, found = flatten(tree)
    if not found.is_like(structure):
        raise TypeError(f"{caller}: {what} must have one nesting, but {structure} became {found}")
    by_path = dict(zip(found.paths(), leaves, strict=True))
    return [by_path[path] for path in structure.paths()]


def read_like(
    caller: str, what: str, structure: Structure, likes: Sequence[Value], tree: Any
) -> list[Value]:
    """Read a step's result that must be like some values. A Python number takes their type."""
    given, values = read_leaves(caller, matched(caller, what, structure, tree)), []
    for path, like, value in zip(structure.paths(), likes, given, strict=True):
        shape, dtype, weak = describe(like)
        if shape_of(value) != shape:
            raise ValueError(
                f"{caller}: {what}{path} must keep its shape, but goes from {shape} to "
                f"{shape_of(value)}. Start with an array of the final shape, and write into it"
            )
        if not weak and dtype_of(value) != dtype:
            is_narrower = "biufc".index(dtype_of(value).kind) <= "biufc".index(dtype.kind)
            if not describe(value)[2] or not is_narrower:
                raise TypeError(
                    f"{caller}: {what}{path} must keep its type, but goes from {dtype} to "
                    f"{dtype_of(value)}. Convert one of them with astype"
                )
            value = layout.cast(value, dtype)
        values.append(value)
    return values


def sunk(recording: Recording, since: int) -> Recording:
    """Move into a body the vertices that were made outside it only because it captures them.

    A branch that isn't taken must neither cost time nor raise an error.
    """
    if isinstance(around := tracing.get(), GraphLevel):
        for unused in around.fallible_since(since):
            around.forget_fallible(unused)
    sweep, constants = recording.sweep, recording.constants
    young = [x for x in constants if isinstance(x, Vertex) and x.serial > since and x.inputs]
    if not young:
        return recording
    moved = ancestry(young, lambda x: x.serial > since and bool(x.inputs))
    level = GraphLevel()
    outer: dict[int, tuple[Value, Vertex]] = {}
    inner: dict[int, Vertex] = {}

    def image(x: Value) -> Vertex:
        if id(x) in inner:
            return inner[id(x)]
        if isinstance(x, Vertex) and x.primitive is CONSTANT and x.weak:  # an operand can't be
            return level.copy(x, ())
        return outer.setdefault(id(x), (x, level.variable("x", *describe(x))))[1]

    for vertex in moved:
        inner[id(vertex)] = level.copy(vertex, list(map(image, vertex.inputs)))
        vertex.level.forget_fallible(vertex)
    own = [level.copy(x, ()) for x in sweep.body.arguments[sweep.constants :]]
    results = sweep.body.moved_to(level, [*map(image, constants), *own])
    body = Subgraph.of([*(x for _, x in outer.values()), *own], results)
    values = [x for x, _ in outer.values()]
    return Recording(Sweep(body, len(values), sweep.carries), values, recording.carries)
