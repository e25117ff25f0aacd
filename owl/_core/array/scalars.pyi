from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class Scalars(Job):
    def __init__(
        self,
        arrays: tuple[NDArray[Any], ...],
        instructions: list[tuple[Any, ...]],
        units: tuple[int, ...],
    ) -> None: ...
