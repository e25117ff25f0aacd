from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from owl._core.runtime.job import Job

def owner_of(view: NDArray[Any]) -> NDArray[Any]: ...
def offset_in(view: NDArray[Any], owner: NDArray[Any]) -> int: ...

class Program:
    def __init__(
        self,
        jobs: list[Job],
        places: dict[int, tuple[int, int]],
        arena_bytes: int,
        registers: NDArray[Any],
        inputs: list[tuple[tuple[int, ...], np.dtype[Any]]],
        outputs: list[tuple[tuple[int, ...], np.dtype[Any]]],
        constants: list[NDArray[Any]],
        on_singular: Callable[..., list[Any]] | None,
        alarm: Callable[[], None] | None = None,
    ) -> None: ...
    def __call__(self, *arguments: Any) -> list[Any]: ...
