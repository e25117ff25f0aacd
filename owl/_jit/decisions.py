"""Let Python branch on a vertex, by computing it from the values of the call being traced."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from owl._ir.vertex import COMPILING, CONSTANT, Vertex, ancestry
from owl._primitives import elementwise as ew
from owl._primitives import printing, reductions
from owl._primitives.care import CarefulLevel
from owl._primitives.checks import guard
from owl._primitives.journal import journal_in_force
from owl._primitives.random import default_generator, draw_key
from owl._tracing.values import BOOL, PYTHON_NUMBERS, Value, concrete, to_numpy
from owl.backends._native import native
from owl.backends._native.elementwise import alarm
from owl.backends._selection import dtype_in_force, using


class Draw(NamedTuple):
    """One call of a generator's method, to be made before each run."""

    source: int  # among the trace's generators
    method: str | None = None  # None asks for a key for owl's own random functions
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}  # noqa: RUF012


class Path(NamedTuple):
    """The way that a trace took through f: what Python asked, where, and what it was told."""

    questions: list[Vertex]
    lines: list[tuple[str, int]]
    answers: list[bytes]


class Decisions:
    """Computes vertices, each at most once, and guards the answers that Python is given.

    Attributes
    ----------
    given : dict
        The values of the variables.
    pending : dict
        The vertices that f would have computed by now, to some effect, even if nothing uses them.
    """

    def __init__(self) -> None:
        self.given: dict[Vertex, Value] = {}
        self.pending: dict[Vertex, None] = {}
        self.path = Path([], [], [])
        self._known: dict[Vertex, Any] = {}
        self._answered: dict[Vertex, Value] = {}
        self._settled: list[Vertex] = []
        self._care: CarefulLevel | None = None
        self._copies: dict[int, Any] = {}  # of the generators, which must not move before the run
        self._drawn = 0

    def rehearse(self, draws: Sequence[tuple[Draw, Vertex | None]], generators: list[Any]) -> None:
        """Learn the values of the draws that have been recorded since the last time."""
        for (source, method, args, kwargs), vertex in draws[self._drawn :]:
            real = generators[source] or default_generator()
            if id(real) not in self._copies:
                self._copies[id(real)] = copy.deepcopy(real)
            twin = self._copies[id(real)]
            value = draw_key(twin) if method is None else getattr(twin, method)(*args, **kwargs)
            if vertex is not None:
                self.given[vertex] = value
        self._drawn = len(draws)

    def answer(self, vertex: Vertex, line: tuple[str, int]) -> Value:
        """Return a vertex's value, and record the guard that it has no other."""
        if vertex not in self._answered:
            value = self._answered[vertex] = self._value_of(vertex)
            data = to_numpy(value)
            if vertex.dtype == BOOL and not vertex.shape:
                holds = vertex if data else ew.logical_not(vertex)
            elif vertex.size:
                holds = reductions.min.over(ew.equal(vertex, data))
            else:
                return value
            if (level := vertex.level).last_guard is not None:
                holds = ew.logical_and(level.last_guard, holds)
            level.last_guard = cast(Vertex, guard(holds, len(self.path.answers)))
            self.path.questions.append(vertex)
            self.path.lines.append(line)
            self.path.answers.append((data + 0).tobytes())  # as -0.0 equals 0.0
        return self._answered[vertex]

    def _value_of(self, vertex: Vertex) -> Value:
        wanted, before = [*self.pending, vertex], alarm.latest
        self._settled += wanted
        self.pending.clear()
        token = COMPILING.set(False)  # these calls are real ones
        try:
            with using(native, dtype_in_force()):
                self._compute(wanted)
                if alarm.latest is not before and self._care is None:  # a derivative met 0 * inf
                    self._care, self._known = CarefulLevel(), {}
                    journal_in_force().rewind()
                    self._compute(self._settled)
        finally:
            COMPILING.reset(token)
        value: Value = concrete(self._known[vertex])
        return value

    def _compute(self, vertices: list[Vertex]) -> None:
        known = self._known
        for vertex in ancestry((x for x in vertices if x not in known), lambda x: x not in known):
            if vertex.inputs:
                known[vertex] = self._called(vertex, [known[x] for x in vertex.inputs])
            elif vertex.primitive is CONSTANT:
                known[vertex] = vertex.value
            elif vertex in self.given:
                value = concrete(self.given[vertex])
                known[vertex] = value if type(value) in PYTHON_NUMBERS else to_numpy(value)
            else:
                known[vertex] = self._called(vertex, [])

    def _called(self, vertex: Vertex, operands: list[Value]) -> Any:
        primitive, settings = vertex.primitive, vertex.settings
        if primitive is printing.print:  # the run prints, in f's order
            return operands[0]
        if self._care is None:
            return primitive.call(operands, settings)
        return self._care.replayed(primitive, operands, settings, None)
