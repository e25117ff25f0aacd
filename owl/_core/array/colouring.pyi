import numpy as np
from numpy.typing import NDArray

def colour_columns(
    starts: NDArray[np.int32], rows: NDArray[np.int32], wanted: NDArray[np.uint8], height: int
) -> NDArray[np.int32]: ...
