"""What the user is given in place of a plain result, so that traced values can be stored in it."""

from typing import Any

import numpy as np

from owl._tracing.values import tracing
from owl.numpy._intercept import drop_in
from owl.scipy._sparse.dense import DenseMatrix

# The subclass of each of SciPy's classes that can take traced entries, once the drop-in has loaded.
FILLABLE: dict[type, Any] = {}


class Changeable:
    """A base that gives classes one layout, so that an object can change from one to another."""

    def _owl_catch_up(self) -> None:
        """Take up what has been written to entries that are shared."""


def fillable(result: Any, given: tuple[Any, ...] = ()) -> Any:
    """Let a new matrix or array of SciPy's take traced values, if a transformation is running."""
    if (level := tracing.get()) is None:
        return result
    if type(result) is np.matrix and result.dtype.char in "fdFD":
        return DenseMatrix(np.array(result))
    if (kind := FILLABLE.get(type(result))) is None:
        return drop_in.fillable(result, given)
    matrix = kind.__new__(kind)
    vars(matrix).update(vars(result), _made_under=level.tag)
    return matrix
