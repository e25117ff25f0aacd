"""Turn the function that a user gives a solver into a subgraph, with what it captures.

The function is recorded if that can be done. If it needs the values of its arguments, or changes
what it captures, the subgraph calls it back.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np

from owl._handle.cell import read, root_of
from owl._ir.vertex import COMPILING, Subgraph, Vertex, next_serial
from owl._reach import Snapshot, Survey
from owl._reach.places import Place
from owl._reach.survey import is_alone
from owl._tracing.values import (
    FLOAT64,
    Spec,
    Tracer,
    Value,
    next_tag,
    strong_spec_of,
    untraced,
)
from owl._util.late import cover_scipy
from owl._util.surroundings import as_at_present
from owl.algodiff._calls.custom import example_of
from owl.algodiff._loops.building import strong
from owl.algodiff._rolling.replay import rolled
from owl.algodiff._solvers.callbacks import OnValues, called_back
from owl.algodiff._solvers.forks import Forked, ForkingLevel, Unrecordable
from owl.backends._native import native
from owl.backends._selection import dtype_in_force, using


class Closure(NamedTuple):
    """A subgraph that takes some `constants` and then a function's own arguments."""

    body: Subgraph
    constants: list[Value]
    is_opaque: bool = False  # whether it calls the function back
    effects: "_State | None" = None  # if the function changes anything that it captures

    def settle(self, last_call: Callable[[], object]) -> None:
        """Have what the function leaves in its variables be that of one call, at a solution."""
        if self.effects:
            last_call()
            self.effects.is_settled = True


def closure_of(
    caller: str, functions: Sequence[Any], f: OnValues, examples: Sequence[Value | Spec]
) -> Closure:
    """Describe f, which calls the user's `functions`, for arguments like the `examples`.

    List the user's extra arguments among the `functions`. f should give the user `shown` of each
    value, which is a plain array or number wherever no derivative is taken in it.
    """
    cover_scipy()  # a survey follows `owl.numpy` and `owl.scipy` only if they are loaded
    state = _State(functions)
    try:
        return _recorded(caller, state, f, examples)
    except (Exception, Unrecordable) as obstacle:
        if COMPILING.get():  # which then runs the whole function uncompiled
            reason = "it needs the values of its arguments, or changes what it captures"
            error = obstacle if isinstance(obstacle, Exception) else None
            raise error or TypeError(f"{caller} can't record its function, as {reason}") from None
    if _keeps_traced_values(functions, state, f, examples):
        state = _State(functions)
        with suppress(Exception, Unrecordable):  # it may only have had a cache to fill
            return _recorded(caller, state, f, examples)
    return _opaque(caller, state, f, examples)


class _Level(ForkingLevel):
    def is_fixed(self, value: Value) -> bool:
        # Indices say which unknowns each equation reads, and so whether a Jacobian is sparse.
        return super().is_fixed(value) or (type(value) is np.ndarray and value.dtype.kind in "biu")

    def lift(self, value: Value, dtype: Any) -> Vertex:
        # Eager calls that differ only in such numbers then share one program.
        if (
            type(value) is float
            and dtype is FLOAT64
            and (8 * value) % 1 > 0
            and not COMPILING.get()
        ):
            key = ("captured", value)
            if key not in self._numbers:
                self._numbers[key] = super().lift(FLOAT64.type(value), dtype)
            return self._numbers[key]
        return super().lift(value, dtype)


class _State:
    """All that some functions capture, as it is when a solver is called."""

    def __init__(self, functions: Sequence[Any]) -> None:
        self.survey = Survey(functions)
        self.before = Snapshot(self.survey) if is_alone(self.survey) else None
        self.cells = list(
            {id(x): x for x in (root_of(y.value) for y in self.survey.handles)}.values()
        )
        self.values: list[Value] = list(map(read, self.cells))
        self.has_written = self.is_settled = False

    def changed(self) -> list[Place]:
        return self.before.changed() if self.before else []

    @contextmanager
    def holding(self, values: Sequence[Value]) -> Iterator[None]:
        """Put other values in the handles for a while. Writes to them, as to buffers, are lost."""
        saved = [(cell._value, cell._version) for cell in self.cells]
        version = -next_tag() << 32  # which no view has seen
        for cell, value in zip(self.cells, values, strict=True):
            cell._value, cell._version = value, version
        try:
            yield
        finally:
            self.has_written |= any(cell._version != version for cell in self.cells)
            for cell, old in zip(self.cells, saved, strict=True):
                cell._value, cell._version = old


def _keeps_traced_values(
    functions: Sequence[Any], state: _State, f: OnValues, examples: Sequence[Value | Spec]
) -> bool:
    """Call f as SciPy first would, and let that stand if it stores traced values.

    Later calls see plain ones. A cache that they filled would hide its derivative from all readers.
    """
    if not state.before or not state.cells:
        return False
    with suppress(Exception, Unrecordable), state.holding(state.values):
        f(list(map(example_of, examples)))
    if state.changed():
        known = set(map(id, state.cells))
        if any(id(root_of(x.value)) not in known for x in Survey(functions).handles):
            return True
        state.before.undo()
    return False


def _recorded(caller: str, state: _State, f: OnValues, examples: Sequence[Value | Spec]) -> Closure:
    try:
        return _recorded_on(_Level(caller), state, f, examples, forks=False)
    except Forked:
        return _recorded_on(_Level(caller), state, f, examples, forks=True)


def _recorded_on(
    level: _Level, state: _State, f: OnValues, examples: Sequence[Value | Spec], *, forks: bool
) -> Closure:
    with level, using(native, dtype_in_force()):
        start, values = next_serial(), state.values
        arguments = [level.like(strong_spec_of(x)) for x in examples]
        if forks:  # so that all paths start from the same vertices
            values = [level.vertex_for(x) if isinstance(x, Tracer) else x for x in values]

        def run() -> list[Vertex]:
            try:
                with state.holding(values):
                    results = [level.vertex_for(strong(y)) for y in f(list(arguments))]
            finally:
                if (changed := state.changed()) and state.before:
                    state.before.undo()
            if changed:
                raise Unrecordable
            return results

        ys = level.explored(run) if forks else map(level.vertex_for, rolled(level, start, run()))
        (body,), constants = level.closed([(arguments, list(ys))])
    return Closure(body, constants, effects=state if state.has_written else None)


def _opaque(caller: str, state: _State, f: OnValues, examples: Sequence[Value | Spec]) -> Closure:
    count, own = len(state.cells), set[Place]()

    @as_at_present
    def call(xs: list[Value]) -> list[Value]:
        # Only the search's own calls leave a mark, or see one. A reverse pass also comes later,
        # when the user's variables may have moved on.
        is_extra = state.is_settled or any(isinstance(x, Tracer) for x in xs)
        is_hidden = (own and is_extra) or not own.issuperset(state.changed())
        before = state.before if is_hidden else None
        with before.restored() if before else nullcontext(), state.holding(xs[:count]):
            ys = f(xs[count:])
        if own and not is_hidden:
            own.update(state.changed())
        if any(isinstance(y, Tracer) and y.level.tag < tag for y in ys):
            raise TypeError(
                f"{caller}: its function uses a traced value that lies where owl can't find it, "
                "such as inside a library's object. Keep it in a variable, or pass it in args"
            )
        return ys

    tag = next_tag()
    with untraced():
        likes = call([example_of(x) for x in (*state.values, *examples)])
    own.update(state.changed())
    constants: list[Value] = [*map(strong, state.values)]
    given = [strong_spec_of(x) for x in (*constants, *examples)]
    body = Subgraph.traced(lambda xs: called_back(call, xs, likes), given)
    return Closure(body, constants, True, state if state.has_written or own else None)
