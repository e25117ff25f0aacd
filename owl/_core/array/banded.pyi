from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class FactoriseBand(Job):
    def __init__(
        self, ab: NDArray[Any], factors: NDArray[Any], below: int, is_definite: bool
    ) -> None: ...

class SolveBand(Job):
    def __init__(
        self,
        factors: NDArray[Any],
        b: NDArray[Any],
        out: NDArray[Any],
        below: int,
        transposed: bool,
    ) -> None: ...
