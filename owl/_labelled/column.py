"""The array in which pandas keeps a traced vector."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype, no_default, take

from owl._handle.cell import read
from owl._handle.deciding import answer
from owl._handle.handle import Traced, TracedArray, hold
from owl._handle.object_arrays import plain
from owl._handle.operands import as_value
from owl._handle.operators import BinaryOperators, UnaryOperators, applied_by_name, names_in
from owl._labelled import statistics
from owl._labelled.refusals import is_for_pandas, refusal
from owl._tracing.values import data_if_known, to_numpy
from owl.algodiff._modes.dual import Dual
from owl.numpy._covering import table
from owl.numpy._covering.table import converted, fresh, is_traced, operand

LABELLED = (pd.Series, pd.DataFrame)

# For `Series.values`, which is the column itself unless the Series is one of owl's.
_AS_AN_NDARRAY = "clip cumprod cumsum dot flatten max mean min prod reshape std sum var".split()


class TracedDtype(ExtensionDtype):
    """The dtype of a `Column`."""

    _metadata = ("element",)
    _is_numeric = True
    na_value = np.nan

    def __init__(self, element: Any) -> None:
        self.element = np.dtype(element)

    name = property(lambda self: f"traced[{self.element}]")
    type = property(lambda self: self.element.type)
    kind = property(lambda self: self.element.kind)
    itemsize = property(lambda self: self.element.itemsize)
    _is_boolean = property(lambda self: self.kind == "b")

    @classmethod
    def construct_array_type(cls) -> Any:
        return Column

    @classmethod
    def construct_from_string(cls, string: str) -> TracedDtype:
        raise TypeError(f"Cannot construct a 'TracedDtype' from '{string}'")

    def _get_common_dtype(self, dtypes: list[Any]) -> TracedDtype | None:
        if any(x.kind not in "biufc" for x in dtypes):
            return None
        return TracedDtype(np.result_type(*(x.type for x in dtypes)))


class Column(ExtensionArray):
    """A vector that may be traced. pandas calls the methods that begin with an underscore too."""

    __pandas_priority__ = ExtensionArray.__pandas_priority__ + 1  # before nullable arrays

    def __init__(self, vector: Any) -> None:
        self._vector = vector if isinstance(vector, Traced) else TracedArray(as_value(vector))

    @property
    def vector(self) -> Any:
        """The handle. A frame may outlive the derivative, and then keeps the numbers."""
        while isinstance(value := read(self._vector), Dual) and value.level.finished:
            self._vector = TracedArray(value.primal)
        return self._vector

    @property
    def dtype(self) -> TracedDtype:
        return TracedDtype(self._vector.dtype)

    @property
    def nbytes(self) -> int:
        return int(self._vector.nbytes)

    def __len__(self) -> int:
        return len(self._vector)

    def __reduce__(self) -> Any:
        return Column, (plain(self.vector, "pickling"),)

    def _owl_reads(self) -> list[tuple[Any, str]]:
        self._vector = self.vector
        return [(self, "_vector")]

    # Making columns, and moving their elements.

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> Column:
        if isinstance(scalars, list | tuple):
            scalars = [np.nan if x is None or x is pd.NA else x for x in scalars]
        vector = fresh(_bare(scalars))
        return cls(vector if dtype is None else converted(vector, dtype.element))

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[Column]) -> Column:
        return cls(np.concatenate([x.vector for x in to_concat]))

    def _cast_pointwise_result(self, values: Any) -> Any:
        items = list(values)
        if table.holds_handles(items) and not any(map(np.ndim, items)):
            return self._from_sequence(items)
        return pd.Series(items)._values

    def __getitem__(self, key: Any) -> Any:
        part = self.vector[_as_key(self, key)]
        return Column(part) if np.ndim(part) == 1 else part

    def __setitem__(self, key: Any, values: Any) -> None:
        values = _bare(values)
        if not np.can_cast(table.dtype(values), self.dtype.element, "same_kind"):
            raise TypeError(f"a column of {self.dtype} can't hold {table.dtype(values)}")
        self.vector[_as_key(self, key)] = values

    def __iter__(self) -> Iterator[Any]:
        yield from self.vector

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Column:
        positions = take(np.arange(len(self)), indices, allow_fill=allow_fill, fill_value=-1)
        is_new = positions < 0
        taken = self.vector[positions] if len(self) else np.zeros(len(positions))
        return Column(np.where(is_new, _bare(fill_value), taken) if is_new.any() else taken)

    def shift(self, periods: int = 1, fill_value: Any = None) -> Column:
        count = min(abs(periods), len(self))
        if not count:
            return self.copy()
        rest = self.vector[: len(self) - count] if periods > 0 else self.vector[count:]
        new = np.where(True, _bare(fill_value), np.zeros(count, self.dtype.element))
        return Column(np.concatenate([new, rest] if periods > 0 else [rest, new]))

    def copy(self) -> Column:
        return Column(fresh(self.vector))

    def _where(self, mask: Any, value: Any) -> Column:
        return Column(np.where(_bare(mask), self.vector, _bare(value)))

    # Missing values.

    def isna(self) -> Any:
        return np.array(answer(as_value(np.isnan(self.vector))))

    @property
    def _hasna(self) -> bool:
        data = data_if_known(read(self.vector))
        return data is None or bool(np.isnan(data).any())

    def fillna(self, value: Any, limit: int | None = None, copy: bool = True, **_: Any) -> Column:
        is_filled = np.isnan(self.vector)
        if limit is not None:
            is_filled = is_filled & (np.cumsum(is_filled) <= limit)
        result = self._where(~is_filled, value)
        if not copy:
            self._vector = result._vector
        return result

    def _pad_or_backfill(self, *, method: str, copy: bool = True, **limits: Any) -> Column:
        fill = pd.Series.ffill if method in ("ffill", "pad") else pd.Series.bfill
        result = self._at(fill(self._places(), **limits))
        if not copy:
            self._vector = result._vector
        return result

    def _places(self, skipna: bool = True) -> Any:
        """Number the elements that aren't missing, so that pandas can choose among them."""
        return pd.Series(np.where(skipna and self.isna(), np.nan, range(len(self))))

    def _at(self, places: Any) -> Column:
        return self.take(places.fillna(-1).to_numpy(int), allow_fill=True)

    # Computing.

    def _plain(self, method: str | None = None) -> Any:
        """Give the numbers for a method that can't be traced, if the derivative is over by now."""
        if is_traced(self.vector):
            raise refusal(method)
        return np.asarray(self)

    def _reduce(self, name: str, *, keepdims: bool = False, **options: Any) -> Any:
        if name in ("argmax", "argmin"):
            result = getattr(self, name)(**options)
        elif name in statistics.REDUCTIONS:
            result = statistics.reduced(name, self.vector, **options)
        else:
            result = getattr(pd.Series(self._plain(name)), name)(**options)
        return stored(np.reshape(result, 1)) if keepdims else result

    def _accumulate(self, name: str, *, skipna: bool = True, **_: Any) -> Any:
        return stored(statistics.accumulated(name, self.vector, skipna))

    def _groupby_op(self, *, how: str, ngroups: int, ids: Any, **options: Any) -> Any:
        if how not in ("first", "last", *statistics.REDUCTIONS, *statistics.ACCUMULATIONS):
            nullable = pd.array(self._plain(how))
            return numbers(nullable._groupby_op(how=how, ngroups=ngroups, ids=ids, **options))
        options = {key: options[key] for key in ("ddof", "min_count", "skipna") if key in options}
        if how in ("first", "last"):
            places = self._places(options.get("skipna", True))
            groups = places.groupby(pd.Categorical(ids, range(ngroups)), observed=False)
            return self._at(getattr(groups, how)(min_count=options["min_count"]))
        return stored(statistics.grouped(how, self.vector, ids, ngroups, **options))

    def _quantile(self, qs: Any, interpolation: Any) -> Column:
        return Column(np.nanquantile(self.vector, qs, method=interpolation))

    def _values_for_argsort(self) -> Any:
        return to_numpy(read(self.vector))

    def _values_for_factorize(self) -> Any:
        if self.dtype.kind in "fc" and is_traced(self.vector):
            raise refusal()
        return np.asarray(self).astype(float), np.nan

    def interpolate(self, **options: Any) -> Column:
        return Column(np.asarray(pd.Series(self._plain()).array.interpolate(**options)))

    def unique(self) -> Any:
        return pd.unique(self._values_for_factorize()[0]).astype(self.dtype.element)

    @classmethod
    def _from_factorized(cls, values: Any, original: Column) -> Column:
        return cls(values.astype(original.dtype.element))

    def round(self, decimals: int = 0, *_: Any) -> Column:
        return Column(np.round(self.vector, decimals))

    def map(self, mapper: Any, na_action: str | None = None) -> Any:
        if not callable(mapper):
            return pd.Series(self._plain("map with a table")).map(mapper, na_action)._values
        is_kept = self.isna() if na_action else np.zeros(len(self), bool)
        pairs = zip(self, is_kept, strict=True)
        return self._cast_pointwise_result(np.nan if kept else mapper(x) for x, kept in pairs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, LABELLED) for x in inputs):
            return NotImplemented
        return stored(getattr(ufunc, method)(*map(_bare, inputs), **options))

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return by_position(function, args, kwargs)

    # Converting.

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = pd.api.types.pandas_dtype(dtype)
        if dtype.kind in "biufc":
            result = fresh(converted(self.vector, dtype.type))
            return Column(result) if isinstance(dtype, TracedDtype) else stored(result)
        return super().astype(dtype, copy)

    def to_numpy(self, dtype: Any = None, copy: bool = False, na_value: Any = no_default) -> Any:
        vector = self.vector
        if na_value is not no_default:
            vector = statistics.filled(vector, _bare(na_value))
        if not is_traced(vector) or is_for_pandas("to_numpy"):
            return Column(vector).__array__(dtype)
        return fresh(converted(vector, dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        value = read(self.vector)
        if not is_traced(self.vector) or self.dtype.kind not in "fc":
            return np.array(answer(value), dtype)
        if np.dtype(dtype).kind != "O" and (
            dtype is not None or is_for_pandas("__array__", "to_numpy")
        ):
            raise refusal()
        elements = np.array(hold(as_value(statistics.filled(self.vector, 0))))
        elements[self.isna()] = np.nan  # which pandas recognises, as it does no traced NaN
        return elements

    def _formatter(self, boxed: bool = False) -> Callable[[Any], str]:
        return str


def _as_key(column: Column, key: Any) -> Any:
    if isinstance(key, tuple | Traced):
        return key
    return pd.api.indexers.check_array_indexer(column, key)


def _bare(x: Any) -> Any:
    """Make an operand of what pandas passes to a column."""
    return np.nan if x is None or x is pd.NA else operand(numbers(x))


def stored(x: Any) -> Any:
    """Prepare a result for pandas: a traced vector goes in a column, and a plain one as it is."""
    if type(x) is tuple:
        return tuple(map(stored, x))
    if not isinstance(x, Traced) or x.ndim != 1:
        return x
    return Column(x) if is_traced(x) else np.array(to_numpy(read(x)))


def _operator(name: str) -> Callable[..., Any]:
    is_logical = name.strip("_").removeprefix("r") in ("and", "or", "xor")

    def method(self: Column, *others: Any) -> Any:
        if any(isinstance(x, LABELLED) for x in others):
            return NotImplemented
        xs = [self.vector, *map(_bare, others)]
        if is_logical:  # masks that have been aligned may have gaps
            xs = [statistics.filled(x, 0) != 0 if table.dtype(x).kind == "f" else x for x in xs]
        return stored(applied_by_name(name, *xs))

    return method


for _name in (*names_in(UnaryOperators), *names_in(BinaryOperators)):
    setattr(Column, _name, _operator(_name))
for _name in _AS_AN_NDARRAY:
    setattr(Column, _name, property(operator.attrgetter(f"vector.{_name}")))


def numbers(x: Any) -> Any:
    """Take the numbers out of one of pandas' arrays, traced or not. NA becomes NaN."""
    if isinstance(x, pd.DataFrame):
        if all(isinstance(kind, np.dtype) and kind.kind in "biufc" for kind in x.dtypes):
            return np.asarray(x, np.result_type(*set(x.dtypes) or [float]))
        return np.stack([numbers(column) for _, column in x.items()], axis=1)
    if isinstance(x, pd.Series | pd.Index) and not isinstance(x.dtype, TracedDtype):
        x = x.infer_objects() if x.dtype == object else x
    elif isinstance(x, pd.Series | pd.Index):
        x = x.array
    elif not isinstance(x, ExtensionArray):
        return x
    if isinstance(x, Column):
        return x.vector if is_traced(x.vector) else np.asarray(x)
    if isinstance(x.dtype, ExtensionDtype) and x.dtype.kind in "biuf" and x.isna().any():
        return x.to_numpy(float, na_value=np.nan)
    array = np.asarray(x, getattr(x.dtype, "numpy_dtype", None))
    return operand(array) if table.holds_handles([array]) else array


def by_position(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a function with the numbers of pandas' objects in their place."""

    def stripped(x: Any) -> Any:
        return type(x)(map(stripped, x)) if type(x) in (list, tuple) else numbers(x)

    return function(*stripped(tuple(args)), **{key: stripped(x) for key, x in kwargs.items()})
