import numpy as np
from numpy.typing import NDArray

class Lines:
    def __init__(
        self,
        wanted: NDArray[np.uint8],
        indices: NDArray[np.int32],
        starts: NDArray[np.int32],
        length: int,
    ) -> None: ...

def in_order(columns: Lines) -> NDArray[np.int32]: ...
def by_saturation(columns: Lines, rows: Lines, most: int) -> NDArray[np.int32] | None: ...
