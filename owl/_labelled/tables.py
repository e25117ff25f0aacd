"""The Series and frames that come of traced values.

pandas' own classes can hold a `Column` too. These subclasses add what pandas would do on plain
arrays: they give handles as ``values``, meet NumPy's functions, and choose without branching.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import no_default

from owl._handle.foreign import foreign
from owl._handle.foreign import refusal as foreign_refusal
from owl._handle.handle import FUNCTIONS, Traced
from owl._handle.operators import BinaryOperators, applied_by_name, names_in
from owl._labelled import statistics
from owl._labelled.column import (
    LABELLED,
    Column,
    TracedDtype,
    by_position,
    numbers,
    stored,
)
from owl._labelled.refusals import is_for_pandas, refusal
from owl.numpy._covering.table import converted, fresh, holds_handles, is_traced, operand

# NumPy leaves these to the methods of their first argument. Its other functions drop the labels.
_AS_METHODS = frozenset(
    """all amax amin any argmax argmin argsort around clip cumprod cumsum fix flip max mean min
    moveaxis ndim prod ptp repeat round shape size squeeze std sum take transpose var""".split()
)


class _Traced:
    """What the two classes share."""

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        if not holds_handles([*args, *kwargs.values()]):
            return function._implementation(*args, **kwargs)
        return apply_function(f"{function.__module__}.{function.__name__}", function, args, kwargs)

    @property
    def values(self: Any) -> Any:
        return numbers(self) if _is_traced_throughout(self) else super().values  # type: ignore[misc]

    def where(self: Any, cond: Any, other: Any = np.nan, **options: Any) -> Any:
        cond, other = (x(self) if callable(x) else x for x in (cond, other))
        if options or not holds_handles([cond]) or not _can_choose(self, cond, other):
            return super().where(cond, other, **options)  # type: ignore[misc]
        return _by_column(np.where, self, _aligned(cond, self, False), self, _aligned(other, self))

    def mask(self: Any, cond: Any, other: Any = np.nan, **options: Any) -> Any:
        cond = cond(self) if callable(cond) else cond
        if holds_handles([cond]):
            return self.where(~cond, other, **options)
        return super().mask(cond, other, **options)  # type: ignore[misc]

    def clip(self: Any, lower: Any = None, upper: Any = None, **options: Any) -> Any:
        is_usual = all(x is None for x in options.values()) and _can_choose(self, lower, upper)
        if not is_usual or not holds_handles([self, lower, upper]):
            return super().clip(lower, upper, **options)  # type: ignore[misc]
        low, high = (np.nan if x is None else _aligned(x, self) for x in (lower, upper))
        return _by_column(_clipped, self, self, low, high)

    def dot(self: Any, other: Any) -> Any:
        return product(self, other)

    def rolling(self: Any, *args: Any, **options: Any) -> Any:
        return _Windows(self, "rolling", args, options)

    def expanding(self: Any, *args: Any, **options: Any) -> Any:
        return _Windows(self, "expanding", args, options)


class TracedSeries(_Traced, pd.Series):
    """A Series that may hold traced values."""

    _constructor = property(lambda _: TracedSeries)
    _constructor_expanddim = property(lambda _: TracedFrame)

    def cov(self, other: Any, min_periods: int | None = None, ddof: int = 1) -> Any:
        x, y, count = _deviations(self, other)
        covariance = np.sum(x * y) / np.maximum(count - ddof, 1)
        return statistics.unless(count < max(min_periods or 1, ddof + 1), covariance)

    def corr(self, other: Any, method: Any = "pearson", min_periods: int | None = None) -> Any:
        if method != "pearson":
            return super().corr(other, method, min_periods)
        x, y, count = _deviations(self, other)
        correlation = np.sum(x * y) / (np.linalg.norm(x) * np.linalg.norm(y))
        return statistics.unless(count < (min_periods or 1), correlation)


class TracedFrame(_Traced, pd.DataFrame):
    """A DataFrame that may hold traced values."""

    _constructor = property(lambda _: TracedFrame)
    _constructor_sliced = TracedSeries

    def to_numpy(self, dtype: Any = None, copy: bool = False, na_value: Any = no_default) -> Any:
        if not _is_traced_throughout(self) or np.dtype(dtype).kind == "O":
            return super().to_numpy(dtype, copy, na_value)
        if is_for_pandas():
            raise refusal()
        array = numbers(self)
        return converted(
            array if na_value is no_default else statistics.filled(array, na_value), dtype
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and ufunc.nin == 2 and not options and holds_handles(inputs):
            frames = [x for x in inputs if isinstance(x, LABELLED)]
            if len(frames) == 1:
                return apply_ufunc(ufunc, method, inputs, options)
            if all(x.ndim == 2 for x in frames) and ufunc is not np.matmul:
                left, right = frames[0].align(frames[1])
                return _by_column(ufunc, left, left, right)
        return super().__array_ufunc__(ufunc, method, *inputs, **options)


def _reflected(name: str) -> Callable[..., Any]:
    """Override a reflected operator, so that Python prefers it, and the result is of this class."""

    def method(self: Any, other: Any) -> Any:
        if type(other) in LABELLED:
            return applied_by_name(name, self, _promoted(other))
        return getattr(super(_Traced, self), name)(other)

    return method


for _name in names_in(BinaryOperators):
    if _name.startswith("__r") and hasattr(pd.Series, _name):
        setattr(_Traced, _name, _reflected(_name))


class _Windows:
    """What ``rolling`` and ``expanding`` give. pandas finds the ends of each window."""

    def __init__(self, table: Any, kind: str, args: Any, options: dict[str, Any]) -> None:
        self._table, self._kind, self._args, self._options = table, kind, args, options
        self._original = self._over(table)

    def _over(self, table: Any) -> Any:
        return getattr(LABELLED[table.ndim - 1], self._kind)(table, *self._args, **self._options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __getitem__(self, key: Any) -> Any:
        return self._original[key]

    def __iter__(self) -> Any:
        return iter(self._original)

    def sum(self, **options: Any) -> Any:
        return self._reduced("sum", options)

    def mean(self, **options: Any) -> Any:
        return self._reduced("mean", options)

    def _reduced(self, name: str, options: dict[str, Any]) -> Any:
        table, original = self._table, self._original
        if not holds_tracers(table):
            return getattr(original, name)(**options)
        if options or original.win_type or original.on is not None:
            raise refusal(f"{self._kind} with win_type, on or numeric_only")
        windows = self._over(pd.Series(np.arange(len(table), dtype=float), table.index))
        least = windows.min_periods
        least = windows.window if least is None else least
        windows.min_periods = 0
        starts, lengths = (x.fillna(0).astype(int) for x in (windows.min(), windows.count()))
        columns = (
            statistics.windowed(name, x, starts.to_numpy(), lengths.to_numpy(), least)
            for x in _columns(table, table)
        )
        return _assembled(list(columns), table, starts.index)


def _clipped(x: Any, low: Any, high: Any) -> Any:
    low, high = statistics.filled(low, -np.inf), statistics.filled(high, np.inf)
    if not np.ndim(low) and not np.ndim(high):  # pandas puts two numbers in order
        is_ordered = low <= high
        if isinstance(is_ordered, Traced):
            low, high = np.minimum(low, high), np.maximum(low, high)
        elif not is_ordered:
            low, high = high, low
    return np.clip(x, low, high)


def _deviations(left: Any, right: Any) -> tuple[Any, Any, Any]:
    """Centre the pairs that have no NaN, put zeros for the others, and count the former."""
    x, y = map(numbers, left.align(right, join="inner"))
    is_missing = np.isnan(x) | np.isnan(y)
    x, y = (statistics.unless(is_missing, v) for v in (x, y))
    x, y = (np.where(is_missing, 0, v - statistics.reduced("mean", v)) for v in (x, y))
    return x, y, np.sum(~is_missing)


def holds_tracers(x: Any) -> bool:
    """Tell whether one of pandas' objects has a traced column."""
    if isinstance(x, pd.DataFrame):
        kinds = (i for i, kind in enumerate(x.dtypes) if isinstance(kind, TracedDtype))
        return any(holds_tracers(x.iloc[:, i]) for i in kinds)
    column = x.array if isinstance(x, pd.Series) else x
    return isinstance(column, Column) and is_traced(column.vector)


def _is_traced_throughout(table: Any) -> bool:
    kinds = table.dtypes if table.ndim > 1 else [table.dtype]
    return holds_tracers(table) and all(x.kind in "biufc" for x in kinds)


def _can_choose(table: Any, *others: Any) -> bool:
    """Tell whether some operands meet a table element by element, with no axis to be named."""
    return all(np.ndim(x) in (0, table.ndim) for x in others)


def _aligned(x: Any, table: Any, fill_value: Any = np.nan) -> Any:
    if not isinstance(x, LABELLED):
        return np.nan if x is None else operand(numbers(x))
    return table.align(x, join="left", fill_value=fill_value)[1]


def _promoted(table: Any) -> Any:
    return (TracedSeries if table.ndim == 1 else TracedFrame)(table, copy=False)


def _columns(x: Any, table: Any) -> list[Any]:
    """List the parts of an operand that meet each column of a table."""
    if isinstance(x, pd.DataFrame):
        return [operand(numbers(column)) for _, column in x.items()]
    x = operand(numbers(x))
    if np.broadcast_shapes(np.shape(x), table.shape) != table.shape:
        raise ValueError(f"shape {np.shape(x)} doesn't fit a table of shape {table.shape}")
    if table.ndim == 1 or not np.ndim(x):
        return [x] * (1 if table.ndim == 1 else table.shape[1])
    return [x[..., i % x.shape[-1]] for i in range(table.shape[1])]


def _by_column(function: Callable[..., Any], table: Any, *operands: Any) -> Any:
    """Apply an elementwise function by position, and give the result the labels of a table."""
    rows = zip(*(_columns(x, table) for x in operands), strict=True)
    results = [function(*row) for row in rows]
    if results and type(results[0]) is tuple:
        return tuple(_assembled(list(x), table, table.index) for x in zip(*results, strict=True))
    return _assembled(results, table, table.index)


def _assembled(columns: list[Any], table: Any, index: Any) -> Any:
    if table.ndim == 1:
        return TracedSeries(stored(columns[0]), index, name=table.name, copy=False)
    frame = TracedFrame(dict(enumerate(map(stored, columns))), index, copy=False)
    frame.columns = table.columns
    return frame


def labelled(array: Any, index: Any, columns: Any = None) -> Any:
    """Label a vector or a matrix, which may be traced."""
    if array.ndim == 1:
        return TracedSeries(stored(fresh(array)), index, copy=False)
    parts = {i: stored(fresh(array[:, i])) for i in range(array.shape[1])}
    frame = TracedFrame(parts, pd.RangeIndex(len(array)) if index is None else index, copy=False)
    return frame if columns is None else frame.set_axis(columns, axis=1)


def traced_part(table: Any) -> Any:
    """Give a table's traced columns, as the rows of a matrix."""
    columns = [x for _, x in table.items()] if table.ndim > 1 else [table]
    return np.stack([numbers(x) for x in columns if isinstance(x.dtype, TracedDtype)])


def with_traced_part(table: Any, rows: Any) -> Any:
    """Replace a table's traced columns. With plain numbers, it is of pandas' own class."""
    if not isinstance(table, LABELLED):
        return rows[0]
    frame = pd.DataFrame(table, copy=True)
    places = [(i, x) for i, x in enumerate(frame.dtypes) if isinstance(x, TracedDtype)]
    for (i, kind), row in zip(places, rows, strict=True):
        frame.isetitem(i, stored(converted(row, kind.element)))
    result = frame if table.ndim > 1 else frame.iloc[:, 0].rename(table.name)
    return _promoted(result) if holds_tracers(result) else result


def product(left: Any, right: Any) -> Any:
    """Multiply as ``@`` does, where either factor has labels."""
    if isinstance(left, LABELLED) and isinstance(right, LABELLED):
        inner = left.axes[-1]
        if len(inner.union(right.index)) > min(len(inner), len(right.index)):
            raise ValueError("matrices are not aligned")
        right = right.reindex(inner)
    result = operand(numbers(left)) @ operand(numbers(right))
    rows = left.index if isinstance(left, pd.DataFrame) else None
    columns = right.columns if isinstance(right, pd.DataFrame) else None
    if rows is None and columns is None:
        return result
    if result.ndim == 1:
        return labelled(result, columns if rows is None else rows)
    return labelled(result, rows, columns)


def apply_operator(name: str, handle: Traced, other: Any) -> Any:
    """Apply a handle's operator to one of pandas' objects."""
    if not isinstance(other, LABELLED):
        return applied_by_name(name, handle, numbers(other))
    if name.endswith("matmul__"):
        return product(handle, other) if name == "__matmul__" else product(other, handle)
    return _by_column(lambda x, y: applied_by_name(name, x, y), other, handle, other)


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    """Call a ufunc on handles and pandas' objects."""
    tables = [x for x in inputs if isinstance(x, LABELLED)]
    if not tables or method == "at":
        return by_position(getattr(ufunc, method), inputs, options)
    if method != "__call__" or options:
        raise foreign_refusal(foreign(tables[0]))  # type: ignore[arg-type]
    if ufunc is np.matmul:
        return product(*inputs)
    if len(tables) > 1:  # as in betainc(a, s, t)
        for table in tables[1:]:
            tables[0] = tables[0].align(table)[0]
        inputs = [_aligned(x, tables[0]) for x in inputs]
    return _by_column(ufunc, tables[0], *inputs)


def apply_function(name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call one of NumPy's or SciPy's functions on handles and pandas' objects."""
    if name.removeprefix("numpy.") in _AS_METHODS and args and isinstance(args[0], LABELLED):
        return function._implementation(_promoted(args[0]), *args[1:], **kwargs)
    result = by_position(FUNCTIONS.get(name, function), args, kwargs)
    tables = [x for x in (*args, *kwargs.values()) if isinstance(x, LABELLED)]
    return _by_column(fresh, tables[0], result) if name == "numpy.clip" and tables else result
