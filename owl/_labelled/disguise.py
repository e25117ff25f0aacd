"""Pass a traced array off as a Series or a frame, where pandas would convert it to objects.

pandas has no protocol for a constructor's data or for the second factor of ``@``. But it treats
its own objects well there. If it should ever ask otherwise, it gets an object array, as NumPy does.
"""

from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from owl._handle.handle import Traced, TracedArray
from owl._labelled.column import Column, TracedDtype, stored
from owl._labelled.tables import TracedFrame, TracedSeries, labelled, product
from owl._tracing.advice import insisting
from owl.numpy._covering.table import fresh, is_traced

_SUBCLASSES = {pd.Series: TracedSeries, pd.DataFrame: TracedFrame}
_LOOKING_FOR_NAN = ("_isna_string_dtype", "WrappedCythonOp._call_cython_op")  # among objects

_HIDDEN_NAN = (
    "pandas keeps separate traced numbers as objects, and wouldn't skip the NaN among them. Give "
    "it one array, as in pd.Series(np.stack(numbers), labels)"
)
_NO_BLOCK = (
    "pandas can't keep a traced result in a frame's plain columns here. Use an operator that makes "
    "a new frame: df = df * x in place of df *= x or df.mul(x)"
)


class _Product:
    """Stands for the second factor of the ``np.dot`` that pandas is about to call."""

    def __init__(self, result: Any) -> None:
        self._result = result

    def __array_function__(self, *_: Any) -> Any:
        return self._result


def apparent_class(handle: Traced, asker: FrameType) -> Any:
    """Give the class that ``isinstance`` is to see in a frame of pandas, or None for its own."""
    function = asker.f_code.co_qualname if is_traced(handle) else ""
    if function == "maybe_coerce_values":  # which is about to make it a block of plain numbers
        raise insisting(TypeError(_NO_BLOCK))
    if function in _LOOKING_FOR_NAN and not handle.ndim and np.isnan(handle):
        raise insisting(TypeError(_HIDDEN_NAN))
    if function in ("DataFrame.dot", "DataFrame.__init__") and handle.ndim == 2:
        return pd.DataFrame
    return pd.Series if function in ("DataFrame.dot", "Series.dot") and handle.ndim else None


def attribute_for(array: TracedArray, name: str, asker: FrameType) -> Any:
    """Give a frame of pandas the attribute that it expects of a Series or a DataFrame, or None."""
    function = asker.f_code.co_qualname if is_traced(array) else ""
    if function == "extract_array" and array.ndim == 1:
        if name == "_typ":
            return "series"
        _promote_what_is_being_made(asker)
        return stored(fresh(array))
    if function == "DataFrame.__init__" and name == "_mgr":
        _promote_what_is_being_made(asker)
        return labelled(array, asker.f_locals["index"], asker.f_locals["columns"])._mgr
    if function in ("DataFrame.dot", "Series.dot"):
        return _as_a_factor(asker.f_locals["self"], array).get(name)
    return None


def _as_a_factor(table: Any, array: TracedArray) -> dict[str, Any]:
    def reindex(**_: Any) -> Any:
        result = product(table, array)
        result = result.array if isinstance(result, pd.Series) else result
        factor = _Product(result.vector if isinstance(result, Column) else result)
        return SimpleNamespace(values=factor, _values=factor)

    kind = TracedDtype(array.dtype)
    return {
        "columns": pd.RangeIndex(array.shape[-1]),
        "dtypes": kind if array.ndim == 1 else [kind],
        "index": table.axes[-1],
        "reindex": reindex,
    }


def _promote_what_is_being_made(frame: FrameType | None) -> None:
    """Make ``pd.Series(x)`` give the class that ``x * series`` does, and likewise for frames."""
    while frame is not None and frame.f_globals["__name__"].startswith("pandas."):
        if frame.f_code.co_qualname in ("Series.__init__", "DataFrame.__init__"):
            made = frame.f_locals["self"]
            object.__setattr__(made, "__class__", _SUBCLASSES.get(type(made), type(made)))
        frame = frame.f_back
