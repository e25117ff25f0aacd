from collections.abc import Callable, Sequence
from typing import Any

class Kernel:
    def __init__(
        self, arity: int, steps: list[tuple[str, Sequence[float]]], on_singular: Callable[[], None]
    ) -> None: ...
    def __call__(self, *operands: Any) -> Any: ...

def arities() -> dict[str, int]: ...
