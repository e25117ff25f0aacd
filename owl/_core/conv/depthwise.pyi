from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

def convolve(
    x: NDArray[Any],
    kernel: NDArray[Any],
    out: NDArray[Any],
    stride: tuple[int, ...],
    dilation: tuple[int, ...],
    before: tuple[int, ...],
    bias: NDArray[Any] | None = None,
    relu: bool = False,
) -> Job: ...
def kernel_gradient(
    x: NDArray[Any],
    dy: NDArray[Any],
    out: NDArray[Any],
    stride: tuple[int, ...],
    dilation: tuple[int, ...],
    before: tuple[int, ...],
) -> Job: ...
