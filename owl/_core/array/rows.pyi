from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class ByIndex(Job):
    def __init__(self, table: NDArray[Any], indices: NDArray[Any], rows: NDArray[Any]) -> None: ...

class Gather(ByIndex): ...
class Scatter(ByIndex): ...

class ScatterAdd(ByIndex):
    def __init__(
        self, table: NDArray[Any], indices: NDArray[Any], rows: NDArray[Any], onto: bool = False
    ) -> None: ...
