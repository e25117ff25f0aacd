from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

MISSING: object

def item_of(holder: Any, key: Any) -> Any: ...
def attribute_of(holder: Any, name: str) -> Any: ...
def have_same_bytes(a: NDArray[Any], b: NDArray[Any]) -> bool: ...

class Guard:
    def __init__(
        self,
        bindings: list[tuple[Any, Any, bool, Any]],
        contents: list[tuple[Any, int | tuple[Any, ...]]],
        arrays: list[tuple[NDArray[Any], NDArray[Any]]],
        probes: list[tuple[Callable[[], object], object]],
        inputs: list[tuple[Any, Any, bool, Any]],
    ) -> None: ...
    def read(self) -> tuple[Any, ...] | None: ...
