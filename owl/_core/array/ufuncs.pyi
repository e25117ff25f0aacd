from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from owl._core.runtime.job import Job

def has_loop(function: object, dtypes: Sequence[np.dtype[Any]]) -> bool: ...

class Loop(Job):
    def __init__(
        self,
        function: np.ufunc,
        arrays: tuple[NDArray[Any], ...],
        item_nanoseconds: float,
        failure: str | None = None,
        has_threads: bool = False,
    ) -> None: ...
