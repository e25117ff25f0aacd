"""Vertices, the immutable values that a graph is made of, and lists of them in running order."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from owl._core.runtime.tracers import CALL, BaseVertex, broadcast_shape
from owl._core.runtime.tracers import ancestry as ancestry
from owl._core.runtime.tracers import next_serial as next_serial
from owl._primitives import care
from owl._primitives.elementwise import Elementwise
from owl._primitives.snapshots import snapshot
from owl._tracing.dispatch import Primitive
from owl._tracing.errors import EXPLAINABLE
from owl._tracing.several import MultiPrimitive, result
from owl._tracing.values import (
    NO_SETTINGS,
    PYTHON_NUMBERS,
    Computed,
    Level,
    Settings,
    Spec,
    Value,
    describe,
    dtype_of,
    innermost,
    shape_of,
    to_numpy,
)
from owl.backends._native import native
from owl.backends._native.warn import users_line
from owl.backends._protocol import DType, Shape
from owl.backends._selection import dtype_in_force, using


class GraphOnly(Primitive):
    """An operation that only graphs hold, and that no backend or transformation sees."""

    def __init__(self, name: str) -> None:
        self.name = name
        GRAPH_ONLY[name] = self


GRAPH_ONLY: dict[str, Primitive] = {}

# The vertices without inputs. `value` holds a constant, what was assigned to a variable, or the
# generator that a random key is drawn from.
CONSTANT = GraphOnly("constant")
VARIABLE = GraphOnly("variable")
KEY = GraphOnly("random_key")

# Whether `compile` is running a function, whose side effects then happen only this once.
COMPILING = ContextVar("owl_compiling", default=False)

_P = ParamSpec("_P")
_T = TypeVar("_T")

_MOVES = frozenset({"reshape", "slice", "transpose"})
_PLAIN_SETTINGS = (int, float, str, np.dtype, type(None))


class Vertex(BaseVertex):
    """The result of a primitive that has not run. Its inputs have lower serial numbers.

    One that `is_call` stands for a call with several results, and not for an array.
    """

    __slots__ = ("line",)

    level: GraphLevel
    inputs: tuple[Vertex, ...]
    line: Any  # the user's, which only a steep primitive under a derivative has

    @property
    def bodies(self) -> tuple[Subgraph, ...]:
        """The subgraphs that it holds: a checkpoint's one, or those of a loop."""
        return (
            (self.settings["body"],) if "body" in self.settings else self.settings.get("bodies", ())
        )

    def set_shape(self, shape: Shape) -> None:
        """Change the shape of a new copy."""
        self.shape, self.size = shape, math.prod(shape)

    def concrete(self) -> Value:
        raise TypeError(self.level.why_there_is_no_value(self))

    def decided(self) -> Value:
        return self.level.decided(self)

    def _owl_lazy_key(self, generator: object) -> Vertex:
        """Make a random key that is drawn when the graph runs."""
        return self.level.key(generator)


class GraphLevel(Level):
    """Turns each call into a vertex."""

    vertex: Callable[..., Vertex] = Vertex
    last_decision = 0  # the serial number at which Python last branched on a vertex
    last_guard: Vertex | None = None  # which checks that branch, and depends on all earlier guards
    derivatives_to_come = 0  # that will be taken of what it is recording now

    def why_there_is_no_value(self, vertex: Vertex) -> str:
        """Tell the user why Python can't branch on a vertex."""
        return "a graph node has no value yet; call its eval(), or choose with owl.maths.where"

    def decided(self, vertex: Vertex) -> Value:
        """Return the plain value of a vertex that Python is to branch on."""
        raise TypeError(self.why_there_is_no_value(vertex))

    def apply(
        self, primitive: Primitive, operands: tuple[Any, ...], settings: Settings
    ) -> Vertex | Any:
        vertex = None
        # The usual call has the dtype of its operands, and tracing it must be quick.
        if type(primitive) is Elementwise and len(operands) <= 2:
            a, b = operands[0], operands[-1]
            if type(a) is not type(b):
                if type(a) is float or type(a) is int:
                    operands = a, b = self.lift(a, b.dtype), b
                elif type(b) is float or type(b) is int:
                    operands = a, b = a, self.lift(b, a.dtype)
            if type(a) is type(b) and a.level is b.level and a.dtype.kind == "f":
                try:
                    shape, weak = broadcast_shape(operands), a.weak and b.weak
                    vertex = self.vertex(
                        self, primitive, operands, NO_SETTINGS, shape, a.dtype, weak
                    )
                except ValueError:
                    pass  # the long way explains it
        elif primitive.name in _MOVES and type(x := operands[0]) is Vertex and x.level is self:
            try:
                shape = primitive.infer(x, **settings).shape
                return self.vertex(self, primitive, operands, settings, shape, x.dtype)
            except EXPLAINABLE:
                pass  # the long way explains it
        if vertex is None:
            if primitive.is_shorthand:
                return primitive.decompose(*operands, **settings)
            vertex = self._checked(primitive, operands, settings)
        if primitive.is_steep and self.derivatives_to_come and not _divides_by_constant(vertex):
            vertex.line = users_line(2)
        return vertex

    def _checked(
        self, primitive: Primitive, operands: tuple[Any, ...], settings: Settings
    ) -> Vertex:
        spec = primitive.check(operands, settings)
        inputs = operands
        for x in operands:
            if type(x) is not Vertex or x.level is not self:
                inputs = tuple(map(self.lift, operands, primitive.operand_dtypes(operands)))
                break
        weak = not spec.shape and gives_weak(primitive, inputs, spec.dtype)
        vertex = self.vertex(self, primitive, inputs, settings, spec.shape, spec.dtype, weak)
        if primitive.can_fail:
            self.note_fallible(vertex)
        return vertex

    def apply_many(
        self, primitive: MultiPrimitive, operands: tuple[Value, ...], settings: Settings
    ) -> list[Any]:
        specs = primitive.specs(operands, settings)
        inputs = tuple(self.lift(x, dtype_of(x)) for x in operands)
        call = self.vertex(self, primitive, inputs, settings, CALL.shape, CALL.dtype)
        results = [
            self.vertex(self, result, (call,), {"position": i}, *describe(spec))
            for i, spec in enumerate(specs)
        ]
        for position in primitive.fallible(settings):
            self.note_fallible(results[position])
        return results

    def note_fallible(self, vertex: Vertex) -> None:
        """Learn of a vertex that may raise an error, and so matters even if nothing uses it."""

    def forget_fallible(self, vertex: Vertex) -> None:
        """Learn that a vertex is to raise its error only where it is used."""

    def fallible_since(self, serial: int) -> list[Vertex]:
        """List the vertices after some serial number that may raise an error."""
        return []

    def lift(self, value: Value, dtype: Any) -> Vertex:
        """Return the vertex for an operand."""
        return value if isinstance(value, Vertex) else self.constant(value, dtype)

    def constant(self, value: Value, dtype: DType) -> Vertex:
        """Freeze a plain value. A Python number stays one, and is computed in `dtype`."""
        weak = type(value) in PYTHON_NUMBERS
        vertex = self.vertex(self, CONSTANT, (), NO_SETTINGS, shape_of(value), dtype, weak)
        vertex.value = value if weak else snapshot(native.asarray(to_numpy(value), dtype))
        return vertex

    def copy(self, old: Vertex, inputs: Iterable[Vertex]) -> Vertex:
        """Make a vertex like another, on other inputs."""
        new = self.vertex(
            self, old.primitive, tuple(inputs), old.settings, old.shape, old.dtype, old.weak
        )
        new.value = old.value
        return new

    def variable(self, name: str, shape: Shape, dtype: DType, weak: bool = False) -> Vertex:
        """Make a vertex whose value comes from outside."""
        return self.vertex(self, VARIABLE, (), {"name": name}, shape, dtype, weak)

    def key(self, generator: object) -> Vertex:
        """Make a random key, to be drawn from a generator or, for None, from the default one."""
        vertex = self.vertex(self, KEY, (), NO_SETTINGS, (2,), np.dtype(np.int64))
        vertex.value = generator
        return vertex


def _divides_by_constant(vertex: Vertex) -> bool:
    return vertex.primitive.name == "div" and vertex.inputs[1].primitive is CONSTANT


def gives_weak(primitive: Primitive, operands: Sequence[Value], dtype: DType) -> bool:
    """Tell whether a call's result, which has no axes, stands for a Python number."""
    if primitive.name == "item":
        return True
    keeps_weakness = isinstance(primitive, Elementwise) or primitive.name == "stop_gradient"
    return (
        keeps_weakness
        and dtype.kind in "fc"
        and all(describe(x)[2] or i in primitive.passive for i, x in enumerate(operands))
    )


def collector_paused(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Pause Python's cycle collector in a function, as it would scan a growing graph many times."""

    @wraps(function)
    def paused(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return function(*args, **kwargs)
        finally:
            if was_enabled:
                gc.enable()

    return paused


class Subgraph(NamedTuple):
    """A graph as a function: its variables and keys, its other vertices in order, its results."""

    arguments: list[Vertex]
    body: list[Vertex]
    results: list[Vertex]

    @classmethod
    def of(cls, arguments: Sequence[Vertex], results: Sequence[Vertex]) -> Subgraph:
        """List what the results depend on. Further variables and keys follow `arguments`."""
        listed, body = dict.fromkeys(arguments), []
        for vertex in ancestry(results):
            if vertex.primitive is VARIABLE or vertex.primitive is KEY:
                listed[vertex] = None
            else:
                body.append(vertex)
        return cls(list(listed), body, list(results))

    @classmethod
    def traced(
        cls, f: Callable[[list[Value]], list[Value]], likes: Sequence[Value | Spec]
    ) -> Subgraph:
        """Record a function, which captures no tracers, on variables that are like some values."""
        level = GraphLevel()
        arguments = [level.variable(f"x{i}", *describe(x)) for i, x in enumerate(likes)]
        with using(native, dtype_in_force()):
            return cls.of(arguments, [level.lift(y, dtype_of(y)) for y in f(list(arguments))])

    def bodies(self) -> list[Subgraph]:
        """List the distinct subgraphs that this one's calls hold."""
        return list({id(body): body for x in self.body if x.is_call for body in x.bodies}.values())

    def names(self) -> set[str]:
        """Collect the names of the primitives in it, at any depth."""
        return {x.primitive.name for x in self.body}.union(*map(Subgraph.names, self.bodies()))

    def is_like(self, other: Subgraph) -> bool:
        """Tell whether two subgraphs make the same calls."""
        return len(self.body) == len(other.body) and self.outline() == other.outline()

    def outline(self) -> Hashable:
        """Return what subgraphs that make the same calls share."""
        numbers = {x: i for i, x in enumerate((*self.arguments, *self.body))}
        number = numbers.__getitem__
        calls = [
            (x.primitive, frozen(x.settings), *describe(x), _bits(x.value), *map(number, x.inputs))
            for x in numbers
        ]
        return tuple(calls), tuple(map(number, self.results))

    def run(self, values: Sequence[Value]) -> list[Value]:
        """Call the primitives on other values, so that any transformation can interpret them."""
        return self.through(called_at, values)

    def replay(self, values: Sequence[Value]) -> list[Value]:
        """Run it, and mend the derivatives in it if they meet 0 * inf."""
        has_derivatives = not care.PRODUCTS.isdisjoint(self.names())
        return care.replayed(lambda apply: self.through(apply, values), values, has_derivatives)

    def through(self, apply: Callable[..., Value], values: Sequence[Value]) -> list[Value]:
        """Give each call's primitive, operands, settings and line to a function, in order."""

        def call(vertex: Vertex, inputs: list[Value]) -> Computed:
            if vertex.primitive is CONSTANT:
                return vertex.value
            return apply(vertex.primitive, inputs, vertex.settings, getattr(vertex, "line", None))

        return self.translated(values, call)

    def moved_to(self, level: GraphLevel, arguments: Sequence[Vertex]) -> list[Vertex]:
        """Copy the body onto other arguments, and return the copies of the results."""
        return self.translated(arguments, level.copy)

    def translated(
        self, arguments: Sequence[Value], translation: Callable[[Vertex, list[Any]], Any]
    ) -> list[Any]:
        """Map each vertex, with what its inputs were mapped to, and return the results' images."""
        known = dict(zip(self.arguments, arguments, strict=True))
        last_users: dict[Vertex, Vertex | None] = {
            x: vertex for vertex in self.body for x in vertex.inputs
        }
        last_users.update(dict.fromkeys(self.results))
        for vertex in self.body:
            known[vertex] = translation(vertex, [known[x] for x in vertex.inputs])
            for x in vertex.inputs:
                if last_users[x] is vertex:
                    known.pop(x, None)
        return [known[y] for y in self.results]


def called_at(primitive: Primitive, operands: list[Value], settings: Settings, line: Any) -> Value:
    """Make a recorded call again. If its new vertex is to blame a line, let it be the first one."""
    y = primitive(*operands, **settings)
    if line and hasattr(vertex := innermost(y), "line"):
        vertex.line = line
    return y


def _bits(number: Any) -> Hashable:
    """Make what tells 1 from 1.0, and 0.0 from -0.0."""
    if not isinstance(number, np.ndarray):
        return repr(number)
    return number.tobytes() if any(number.strides) else number.flat[:1].tobytes()


def frozen(setting: Any) -> Hashable:
    """Return what equal settings share. The user's objects count as equal only to themselves."""
    kind = type(setting)
    if kind is int or setting is None:
        return cast(Hashable, setting)
    if kind is slice:
        return (slice, setting.start, setting.stop, setting.step)
    if kind is dict:
        return tuple(zip(setting, map(frozen, setting.values()), strict=True))
    if kind is Subgraph:
        return cast(Hashable, setting.outline())
    if isinstance(setting, tuple):
        return tuple([item if type(item) is int else frozen(item) for item in setting])
    if isinstance(setting, _PLAIN_SETTINGS):
        return repr(setting) if isinstance(setting, float) else setting
    return _Identity(setting)


class _Identity:
    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __hash__(self) -> int:
        return id(self._thing)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other._thing is self._thing
