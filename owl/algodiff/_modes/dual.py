"""What the two modes have in common."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeGuard

from owl._core.runtime.tracers import BaseDual
from owl._handle.cell import Cell, read
from owl._ir.vertex import COMPILING, Vertex
from owl._primitives.care import is_recorded
from owl._primitives.elementwise import varying
from owl._tracing.values import Computed, Level, Tracer, Value, concrete, decided, innermost

# What the engines transform: values to (outputs, extras). Extras are not differentiated.
FlatFunction: TypeAlias = Callable[[list[Value]], tuple[list[Value], list[Value]]]


class _SeesThroughHandles(type):
    """Users hold handles, so ``isinstance(x, DF)`` asks about the value inside."""

    def __instancecheck__(cls, instance: object) -> bool:
        if isinstance(instance, Cell):
            require_layers("isinstance", instance := read(instance))
        return super().__instancecheck__(instance)


class Dual(BaseDual, metaclass=_SeesThroughHandles):
    """A primal value, with something attached that leads to a derivative.

    `root` is the `Root` that made it, or None.
    """

    __slots__ = ()

    def innermost(self) -> Value:
        return innermost(self.primal)

    def concrete(self) -> Value:
        return concrete(self.primal)

    def decided(self) -> Value:
        return decided(self.primal)


def require_layers(caller: str, x: object) -> None:
    """Refuse to describe a value that `compile` records before it gets its derivatives."""
    if isinstance(x, Vertex) and x.level.derivatives_to_come and COMPILING.get():
        raise TypeError(f"{caller}: a graph can't tell which derivatives a value will carry")


def declared(x: Value) -> Value:
    """Tell a graph that a derivative is taken in x, if x is a graph's."""
    return varying(x) if is_recorded(x) else x


def primal_at(level: Level, value: Any) -> Computed:
    """Strip one level from a value, if it has that level."""
    return value.primal if belongs(value, level) else value


def belongs(value: object, level: Level) -> TypeGuard[Any]:
    """Tell whether a value is a tracer of this level, whose class the caller knows."""
    return isinstance(value, Tracer) and value.level is level
