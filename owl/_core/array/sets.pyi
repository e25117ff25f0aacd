import numpy as np
from numpy.typing import NDArray

TOO_DENSE: str

class Sets:
    def atoms(self, count: int) -> int: ...
    def unions(
        self,
        table: NDArray[np.int32],
        starts: NDArray[np.int64],
        rows: NDArray[np.int64],
        recurring: int = ...,
    ) -> NDArray[np.int32]: ...
    def leaves(
        self, labels: NDArray[np.int32], floor: int
    ) -> tuple[NDArray[np.int32], NDArray[np.int32]]: ...
