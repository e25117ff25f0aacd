from typing import Any

from numpy.typing import NDArray

def pool(
    fine: NDArray[Any],
    out: NDArray[Any],
    x: NDArray[Any] | None,
    size: tuple[int, ...],
    stride: tuple[int, ...],
    before: tuple[int, ...],
) -> None: ...
def spread(
    coarse: NDArray[Any],
    out: NDArray[Any],
    x: NDArray[Any] | None,
    size: tuple[int, ...],
    stride: tuple[int, ...],
    before: tuple[int, ...],
) -> None: ...
