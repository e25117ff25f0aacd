from typing import Any

from numpy.typing import NDArray

def convolve(
    x: NDArray[Any],
    kernel: NDArray[Any],
    out: NDArray[Any],
    stride: tuple[int, ...],
    dilation: tuple[int, ...],
    before: tuple[int, ...],
) -> None: ...
def kernel_gradient(
    x: NDArray[Any],
    dy: NDArray[Any],
    out: NDArray[Any],
    stride: tuple[int, ...],
    dilation: tuple[int, ...],
    before: tuple[int, ...],
) -> None: ...
