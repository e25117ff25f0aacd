from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class Multiply(Job):
    def pack_once(self, copies: dict[Any, Any]) -> None: ...

def matmul(
    a: NDArray[Any],
    b: NDArray[Any],
    out: NDArray[Any],
    bias: NDArray[Any] | None = None,
    relu: bool = False,
) -> Multiply: ...
def multiply_matrices(a: Any, b: Any) -> Any: ...
