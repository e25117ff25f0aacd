from collections.abc import Callable, Iterable
from typing import Any

from owl._core.runtime.guard import Guard

class Pattern:
    def __init__(self, example: object) -> None: ...

class Shortcut:
    trace: Any
    guard: Guard
    def __init__(
        self, trace: Any, pattern: Pattern, guard: Guard, settings: Iterable[Callable[[], object]]
    ) -> None: ...

class Entrance:
    _latest: Shortcut | None
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
