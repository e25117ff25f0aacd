from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class Factorise(Job):
    def __init__(self, a: NDArray[Any], factors: NDArray[Any]) -> None: ...

class Solve(Job):
    def __init__(
        self, factors: NDArray[Any], b: NDArray[Any] | None, out: NDArray[Any], transposed: bool
    ) -> None: ...

class Determinant(Job):
    def __init__(self, factors: NDArray[Any], out: NDArray[Any], measure: str) -> None: ...
