from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

def pool(
    fine: NDArray[Any],
    out: NDArray[Any],
    x: NDArray[Any] | None,
    size: tuple[int, ...],
    stride: tuple[int, ...],
    before: tuple[int, ...],
) -> Job: ...
def spread(
    coarse: NDArray[Any],
    out: NDArray[Any],
    x: NDArray[Any] | None,
    size: tuple[int, ...],
    stride: tuple[int, ...],
    before: tuple[int, ...],
) -> Job: ...
