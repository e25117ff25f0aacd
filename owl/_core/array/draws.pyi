from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class Draw(Job):
    def __init__(self, key: NDArray[Any], out: NDArray[Any], is_normal: bool) -> None: ...
