from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class SolveLower(Job):
    def __init__(self, a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> None: ...

class Cholesky(Job):
    def __init__(self, a: NDArray[Any], out: NDArray[Any]) -> None: ...
