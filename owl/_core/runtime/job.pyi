from typing import Any

from numpy.typing import NDArray

class Job:
    arrays: tuple[NDArray[Any], ...]
    def __call__(self) -> bool: ...
