from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class Attend(Job):
    def __init__(
        self,
        q: NDArray[Any],
        k: NDArray[Any],
        v: NDArray[Any],
        y: NDArray[Any],
        norms: NDArray[Any],
        mask: NDArray[Any] | None,
        adjoints: tuple[NDArray[Any], ...],
        scale: float,
        causal: bool,
        literal: bool,
        flushes: bool = False,
    ) -> None: ...
