from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class Callback(Job):
    def __init__(
        self,
        function: Callable[..., tuple[list[Any], bool]],
        operands: list[NDArray[Any]],
        outs: list[NDArray[Any]],
    ) -> None: ...
