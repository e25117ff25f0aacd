from typing import Any

import numpy as np
from numpy.typing import NDArray

from owl._core.runtime.job import Job

def can_sort(dtype: np.dtype[Any], stable: bool) -> bool: ...

class ArgSort(Job):
    def __init__(self, x: NDArray[Any], out: NDArray[Any], stable: bool) -> None: ...
