from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class Lanes(Job):
    def __init__(
        self,
        length: int,
        lines: int,
        arrays: tuple[NDArray[Any], ...],
        code: list[list[tuple[str, int, list[tuple[int, ...]]]]],
        transfers: dict[str, list[tuple[int, int, int]]],
        carried: list[int],
        required: list[tuple[int, type[Exception], str]],
    ) -> None: ...
