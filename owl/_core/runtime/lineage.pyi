from typing import Any

import numpy as np

_Integers = np.ndarray[Any, np.dtype[np.intp]]

def calls_behind(ends: list[Any], since: int) -> list[Any]: ...
def tabulated(
    calls: list[Any], without_settings: frozenset[Any]
) -> tuple[_Integers, _Integers, _Integers, _Integers, list[Any], list[Any]]: ...
