from typing import Any

import numpy as np
from numpy.typing import NDArray

from owl._core.runtime.executor import Program

class Sampler:
    def __init__(
        self, program: Program, arguments: list[Any], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None: ...
    def __call__(self, t: float) -> Any: ...
    def rows(self, ts: NDArray[np.float64]) -> NDArray[np.float64]: ...

def moments(
    segments: list[Any], spans: NDArray[np.float64], rule: NDArray[np.float64], count: int
) -> NDArray[np.float64]: ...
