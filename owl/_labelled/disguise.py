"""Pass a traced array off as a Series or a frame, where pandas would convert it to objects.

pandas has no protocol for a constructor's data or for the second factor of ``@``. But it treats
its own objects well there. If it should ever ask otherwise, it gets an object array, as NumPy does.
"""

from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from owl._handle.handle import Traced, TracedScalar
from owl._handle.object_arrays import is_object_array
from owl._handle.operands import as_value
from owl._labelled.column import Column, TracedDtype, stored
from owl._labelled.tables import TracedFrame, TracedSeries, labelled, product
from owl._tracing.advice import insisting
from owl.numpy._covering.table import fresh, is_traced
from owl.numpy._intercept.conversion import refuse_hidden_nan

_SUBCLASSES = {pd.Series: TracedSeries, pd.DataFrame: TracedFrame}
# These look at the first of some separate numbers, and then keep them all as objects.
_INFERRING = (
    "BaseGrouper.agg_series",
    "cast_pointwise_result",
    "convert_object_array.<locals>.convert",
    "maybe_convert_platform",
    "maybe_infer_to_datetimelike",
    "sanitize_array",
)
_NO_BLOCK = (
    "pandas can't keep a traced result in plain columns here. Use an operator or one of NumPy's "
    "functions: df = df * x for df *= x or df.mul(x), and np.clip(df, x, y) for df.clip(x, y)"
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
    if function.endswith(_INFERRING) and not handle.ndim:
        _box_numbers_in(asker)
    if function in ("DataFrame.dot", "DataFrame.__init__") and handle.ndim == 2:
        return pd.DataFrame
    return pd.Series if function in ("DataFrame.dot", "Series.dot") and handle.ndim else None


def _box_numbers_in(frame: FrameType) -> None:
    """Treat the traced numbers in a frame's lists as those of any object array."""
    lists = (x for x in frame.f_locals.values() if type(x) is list or is_object_array(x))
    numbers = [x for items in lists for x in items if isinstance(x, TracedScalar)]
    refuse_hidden_nan(as_value(numbers))
    np.array(numbers)


def attribute_for(array: Traced, name: str, asker: FrameType) -> Any:
    """Give a frame of pandas the attribute that it expects of a Series or a DataFrame, or None."""
    function = asker.f_code.co_qualname if is_traced(array) else ""
    if function == "extract_array" and (length := _length_as_a_column(array, asker)) is not None:
        if name == "_typ":
            return "series"
        _promote_what_is_being_made(asker)
        return stored(fresh(np.broadcast_to(array, length)))
    if function == "DataFrame.__init__" and name == "_mgr":
        _promote_what_is_being_made(asker)
        return labelled(array, asker.f_locals["index"], asker.f_locals["columns"])._mgr
    if function in ("DataFrame.dot", "Series.dot") and array.ndim:
        return _as_a_factor(asker.f_locals["self"], array).get(name)
    return None


def _length_as_a_column(array: Traced, asker: FrameType) -> int | None:
    """Give a vector's length, or that of the column which a number is to fill."""
    if array.ndim:
        return array.size if array.ndim == 1 else None
    outer = asker.f_back
    index = outer.f_locals["index"] if outer and outer.f_code.co_name == "sanitize_array" else None
    return None if index is None else len(index)


def _as_a_factor(table: Any, array: Traced) -> dict[str, Any]:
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
