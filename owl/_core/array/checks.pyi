from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class CheckIndex(Job):
    def __init__(self, indices: NDArray[Any], out: NDArray[Any], size: int) -> None: ...

class ToIndex(Job):
    def __init__(
        self, numbers: NDArray[Any], out: NDArray[Any], size: int, complaint: str
    ) -> None: ...

class Check(Job):
    def __init__(
        self, holds: NDArray[Any], out: NDArray[Any], kind: type[Exception], reason: str
    ) -> None: ...
