from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from owl._core.runtime.job import Job

class Compressed(Job):
    def __init__(
        self,
        entries: NDArray[Any],
        indices: NDArray[Any],
        indptr: NDArray[Any],
        by_row: NDArray[Any],
        by_column: NDArray[Any],
    ) -> None: ...

class Product(Compressed): ...
class TransposedProduct(Compressed): ...
class Sampled(Compressed): ...

class Resample(Job):
    def __init__(
        self, x: NDArray[Any], y: NDArray[Any], taps: Iterable[NDArray[Any]], transposed: bool
    ) -> None: ...
