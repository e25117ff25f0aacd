from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class Accumulate(Job):
    def __init__(self, x: NDArray[Any], out: NDArray[Any], multiplies: bool) -> None: ...

class ArgExtremum(Job):
    def __init__(self, x: NDArray[Any], out: NDArray[Any], is_max: bool) -> None: ...

class Search(Job):
    def __init__(
        self, edges: NDArray[Any], x: NDArray[Any], out: NDArray[Any], from_right: bool
    ) -> None: ...
