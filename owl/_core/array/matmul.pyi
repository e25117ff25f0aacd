from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

def matmul(
    a: NDArray[Any],
    b: NDArray[Any],
    out: NDArray[Any],
    bias: NDArray[Any] | None = None,
    relu: bool = False,
) -> Job: ...
def multiply_matrices(a: Any, b: Any) -> Any: ...
