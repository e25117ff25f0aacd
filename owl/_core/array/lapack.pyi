from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class Solve(Job):
    def __init__(self, a: NDArray[Any], b: NDArray[Any] | None, out: NDArray[Any]) -> None: ...

class Determinant(Job):
    def __init__(self, a: NDArray[Any], out: NDArray[Any], measure: str) -> None: ...
