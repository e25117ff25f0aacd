"""The level that records a function for `compile`."""

import enum
import sys
from collections.abc import Collection, Iterable
from types import FrameType
from typing import Any

from owl._compiler.kernels import ALIASES, VIEWS
from owl._ir.vertex import COMPILING, GraphLevel, Vertex, next_serial
from owl._jit.decisions import Decisions, Draw
from owl._primitives.checks import MAY_GUARD
from owl._reach.libraries import is_installed, is_library
from owl._reach.places import Place
from owl._tracing.dispatch import Primitive
from owl._tracing.several import MultiPrimitive
from owl._tracing.values import Settings, Tracer, Value, describe
from owl.algodiff._rolling.templates import book_for

_FOR_THE_EYE = frozenset({"print", "pprint", "debug", "info", "warn", "warning", "write"})


class Interruption(BaseException):
    """Ends a trace. It is no Exception, so that f's own handlers let it pass."""


class Unrepeatable(Interruption):
    """f does what a graph can't. The message follows f's name."""


class IntegerNeeded(Unrepeatable):
    """f has asked for the value of an integer, and has been refused."""


class Undecided(Unrepeatable):
    """f branches on a value that can't be computed for this call."""


class ValuesNeeded(Interruption):
    """f computes with some captured arrays alone, so they had better be constants."""

    def __init__(self, places: Collection[Place]) -> None:
        self.places = places


class UnreadCode(Interruption):
    """f has entered an installed package, or a ``.method``, that the survey left out."""

    def __init__(self, package: str) -> None:
        self.package = package


class Guards(enum.Enum):
    """The values that Python may branch on."""

    NONE = enum.auto()
    ALL_BUT_INTEGERS = enum.auto()  # as those may index an array that could be made an input
    ALL = enum.auto()


class TraceLevel(GraphLevel):
    """Records a function. Draws, and traced values that it captures, become hidden arguments."""

    def __init__(self, guards: Guards) -> None:
        super().__init__()
        self.guards, self.decisions, self.wants_integer = guards, Decisions(), False
        self.captured: dict[Tracer, Vertex] = {}
        self.generators: list[Any] = []
        # Unused ones too, so that later numbers are the uncompiled function's.
        self.draws: list[tuple[Draw, Vertex | None]] = []
        self.interruption: Interruption | None = None  # kept, as a bare `except` swallows it
        self.fallible: dict[Vertex, None] = {}
        self._numbers: dict[tuple[Any, ...], Vertex] = {}

    def __enter__(self) -> None:
        super().__enter__()
        self._token, self.book = COMPILING.set(True), book_for(self)

    def __exit__(self, *exception: object) -> None:
        COMPILING.reset(self._token)
        self.book = None
        super().__exit__(*exception)

    def interrupted(self, interruption: Interruption) -> Interruption:
        """Note an interruption, and return it to be raised."""
        self.interruption = self.interruption or interruption
        return interruption

    def position_of(self, generator: object) -> int:
        """Number a generator."""
        if not any(known is generator for known in self.generators):
            self.generators.append(generator)
        return next(i for i, known in enumerate(self.generators) if known is generator)

    def key(self, generator: object) -> Vertex:
        vertex = super().key(generator)
        self.draws.append((Draw(self.position_of(generator)), vertex))
        return vertex

    def forget(self) -> None:
        """Let go of the vertices, which point back here, so that they are freed by count."""
        for book in (self.captured, self.draws, self.fallible, self._numbers):
            book.clear()
        self.decisions, self.last_guard = Decisions(), None

    def note_fallible(self, vertex: Vertex) -> None:
        self.fallible[vertex] = self.decisions.pending[vertex] = None

    def forget_fallible(self, vertex: Vertex) -> None:
        self.fallible.pop(vertex, None)
        self.decisions.pending.pop(vertex, None)

    def apply_many(
        self, primitive: MultiPrimitive, operands: tuple[Value, ...], settings: Settings
    ) -> list[Any]:
        results = super().apply_many(primitive, operands, settings)
        if results and _calls_back(results[0].inputs[0]):
            self.decisions.pending.update(dict.fromkeys(results))
        return results

    def decided(self, vertex: Vertex) -> Value:
        if self.guards is Guards.NONE or not MAY_GUARD.get():
            return super().decided(vertex)
        if self.guards is Guards.ALL_BUT_INTEGERS and vertex.dtype.kind in "iu":
            self.wants_integer = True
            return super().decided(vertex)
        # Every path must make the same callbacks before a fork, even those that it doesn't use.
        self.fallible |= self.decisions.pending
        self.last_decision = next_serial()
        try:
            self.decisions.rehearse(self.draws, self.generators)
            return self.decisions.answer(vertex, _line_in_hand())
        except Exception as error:
            reason = f"meets an error on its way to a branch ({users_line(_callers())}): {error}"
            raise self.interrupted(Undecided(reason)) from None

    def fallible_since(self, serial: int) -> list[Vertex]:
        return [x for x in self.fallible if x.serial > serial]

    def note_shown(self, tracer: Tracer) -> None:
        if tracer.weak and not self.finished:  # a Python float's text often serves as a key
            frames = (x for x, _ in _callers() if not is_library(x.f_globals.get("__name__")))
            if (frame := next(frames, None)) and _FOR_THE_EYE.isdisjoint(frame.f_code.co_names):
                line = users_line(_callers())
                raise self.interrupted(Unrepeatable(f"makes text of a traced number ({line})"))

    def why_there_is_no_value(self, vertex: Vertex) -> str:
        start = "inside owl.compile a value is not known until the graph runs, so"
        if self.guards is Guards.NONE:
            return (
                f"{start} one graph can't serve Python that branches on it, converts it or selects "
                f"by it ({users_line(_callers())}). Use owl.cond, owl.while_loop or np.where, or "
                "make it an int, bool or str argument"
            )
        return (
            f"{start} Python can't convert it or select by it ({users_line(_callers())}). Use "
            "owl.maths.where or np.where, or make it an int, bool or str argument"
        )

    def lift(self, value: Value, dtype: Any) -> Vertex:
        if type(value) is int or (type(value) is float and value):  # not 0.0, which equals -0.0
            key = (value, dtype)
            if key not in self._numbers:
                self._numbers[key] = self.constant(value, dtype)
            return self._numbers[key]
        if not isinstance(value, Tracer):
            return self.constant(value, dtype)
        if isinstance(value, Vertex) and value.level is self:
            return value
        value.level.require_running()
        if value not in self.captured:
            self.captured[value] = self.variable("captured", *describe(value))
            self.decisions.given[self.captured[value]] = value
        return self.captured[value]


class FrugalLevel(TraceLevel):
    """Also takes captured arrays by reference, as long as no work would be repeated for that."""

    def __init__(self, guards: Guards) -> None:
        super().__init__(guards)
        self.by_reference: dict[Vertex, Collection[Place]] = {}  # with their views

    def apply(
        self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings
    ) -> Vertex | Any:
        places: list[Place] = []
        for x in operands:
            if isinstance(x, Tracer):
                if x not in self.by_reference:
                    return super().apply(primitive, operands, settings)
                places += self.by_reference[x]
        result = super().apply(primitive, operands, settings)
        if not result.shape or (primitive.name not in VIEWS and primitive.name not in ALIASES):
            raise self.interrupted(ValuesNeeded(places))
        self.by_reference[result] = places
        return result

    def apply_many(
        self, primitive: MultiPrimitive, operands: tuple[Value, ...], settings: Settings
    ) -> list[Any]:
        traced: list[Any] = [x for x in operands if isinstance(x, Tracer)]
        if all(x in self.by_reference for x in traced):
            places = [place for x in traced for place in self.by_reference[x]]
            raise self.interrupted(ValuesNeeded(places))
        return super().apply_many(primitive, operands, settings)

    def decided(self, vertex: Vertex) -> Value:
        if vertex in self.by_reference:
            raise self.interrupted(ValuesNeeded(self.by_reference[vertex]))
        return super().decided(vertex)

    def why_there_is_no_value(self, vertex: Vertex) -> str:
        if vertex in self.by_reference:
            raise self.interrupted(ValuesNeeded(self.by_reference[vertex]))
        return super().why_there_is_no_value(vertex)

    def forget(self) -> None:
        super().forget()
        self.by_reference.clear()


def _calls_back(call: Vertex) -> bool:
    return call.primitive.name == "custom" or any("custom" in x.names() for x in call.bodies)


def _line_in_hand() -> tuple[str, int]:
    """Find the nearest line outside the libraries. That is quicker than to choose and quote one."""
    frame = sys._getframe(1)
    while frame.f_back and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Quote the first line of the user's own, among some frames and their line numbers."""
    lines = [
        (frame.f_code.co_filename, number)
        for frame, number in frames
        if not is_library(frame.f_globals.get("__name__"))
    ]
    if not lines:
        return "in a library"
    return quoted(*min(lines, key=lambda line: is_installed(line[0])))


def quoted(file: str, number: int) -> str:
    """Name a line, and give its text."""
    import linecache

    text = linecache.getline(file, number).strip()
    return f"{file}, line {number}" + (text and f": {text}")


def _callers() -> Iterable[tuple[FrameType, int]]:
    import traceback  # slow to import, and seldom needed

    return traceback.walk_stack(sys._getframe())
