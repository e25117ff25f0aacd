from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

class Gate:
    __wrapped__: Any
    def __init__(
        self,
        original: Any,
        version: Callable[..., Any],
        handle_class: type,
        tracing: ContextVar[Any],
        judge: Callable[[], tuple[Callable[..., Any] | None, object]] | None = None,
        sites: dict[int, Any] | None = None,
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def as_builtin(self) -> Callable[..., Any]: ...

class Swap:
    place: Any
    original: Any
    stand_in: Any
    def __init__(self, place: Any, stand_in: Any, is_in_dict: bool) -> None: ...
    def retire(self) -> None: ...
    def is_current(self) -> bool: ...

def engage(swaps: list[Swap], engaged: list[Swap]) -> bool: ...
def release(engaged: list[Swap]) -> None: ...
