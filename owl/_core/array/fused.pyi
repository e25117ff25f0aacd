from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class Chain(Job):
    def __init__(
        self, size: int, block: int, arrays: tuple[NDArray[Any], ...], steps: list[tuple[Any, ...]]
    ) -> None: ...
