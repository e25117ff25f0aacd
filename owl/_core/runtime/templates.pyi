from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

def repeatable(function: _F, tracing: ContextVar[Any], takes_any_number: bool = False) -> _F: ...

class Template:
    def __init__(
        self,
        dtype: Any,
        constants: list[Any],
        calls: list[tuple[Any, list[int]]],
        handles: list[tuple[type, int, Any]],
        pack: Callable[[list[Any]], Any] | None,
    ) -> None: ...

class Book:
    def __init__(
        self,
        level: Any,
        classes: tuple[type, type],
        vertex_class: type,
        next_serial: Callable[[], int],
        users_line: Callable[[], Any],
        learn: Callable[[Any, list[Any], list[Any] | None, int], Template | None],
    ) -> None: ...
