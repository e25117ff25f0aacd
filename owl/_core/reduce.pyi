from typing import Any

from numpy.typing import NDArray

from owl._core.job import Job

def reduce_middle(
    x: NDArray[Any], out: NDArray[Any], name: str, weights: NDArray[Any] | None = None
) -> Job: ...
