"""The state of a sparse matrix that user code holds, and how it is indexed and written to."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from owl._handle.cell import Cell, read
from owl._handle.handle import TracedArray, TracedScalar, wrap
from owl._handle.operands import as_value
from owl._handle.subscript import assignable
from owl._primitives import layout
from owl._tracing.values import Tracer, Value, shape_of
from owl.backends._protocol import Shape
from owl.scipy._sparse import entries as e
from owl.scipy._sparse.dense import DenseMatrix, as_array, dense_result
from owl.scipy._sparse.entries import UNSTORED, Entries
from owl.scipy._sparse.holding import Changeable
from owl.scipy._sparse.pattern import COMPRESSED, positions
from owl.scipy._sparse.table import Region, Table, region_of, single_place

_FEW = 64  # places, which are quicker to look up than to have SciPy slice for


class Storage:
    """A pattern and a handle of its entries. Once it is written to, a `Table` takes their place."""

    _table: Table | None

    def __init__(self, entries: Entries, handle: TracedArray | None = None) -> None:
        self.format, self.is_matrix, self.shape = entries.format, entries.is_matrix, entries.shape
        self.replace(entries, handle)

    def _owl_reads(self) -> list[tuple[Any, str]]:
        return [(self, "_pattern"), (self, "_handle"), (self, "_table")]

    def replace(self, entries: Entries, handle: TracedArray | None = None) -> None:
        """Take other entries of the same shape, and perhaps the handle that holds them."""
        self._pattern, data, *_ = e.as_format(entries, self.format)
        self._handle = TracedArray(layout.detached(data)) if handle is None else handle
        self._table = None

    @property
    def handle(self) -> TracedArray:
        """A handle that has all the entries, in some order, and perhaps more."""
        return self._handle if self._table is None else self._table.handle

    def entries(self) -> Entries:
        """Give the matrix as it is now."""
        if self._table is None or self._table.is_as_given:
            return Entries(self._pattern, read(self._handle), self.format, self.is_matrix)
        return e.as_format(Entries(*self._table.entries(), "csr", self.is_matrix), self.format)

    def of_pattern(self, name: str) -> Any:
        """Give an attribute of SciPy's matrix of labels, after bringing the pattern up to date."""
        if self.format in UNSTORED:
            raise AttributeError(name)
        if self._table is not None and not self._table.is_as_given:
            self.replace(self.entries())
        return _read_only(getattr(self._pattern.labels, name))

    def data(self) -> Any:
        """Give the handle that ``.data`` is."""
        shape = self.of_pattern("data").shape
        return self._handle if len(shape) == 1 else self._handle.reshape(shape)

    def set_data(self, data: Any) -> None:
        """Assign to ``.data``."""
        shape, value = self.of_pattern("data").shape, as_value(data)
        if shape_of(value) != shape:
            raise ValueError(f"a sparse matrix's data must keep its shape, {shape}")
        is_shared = type(data) is TracedArray and len(shape) == 1
        self.replace(self.entries()._replace(data=e.flat(value)), data if is_shared else None)

    def get(self, key: Any) -> Any:
        """Index the matrix. The result is a handle, a plain number or `Entries`."""
        if len(self.shape) == 1:
            return (
                wrap(e.to_dense(self.entries()))[key] if np.isscalar(key) else self._of_vector(key)
            )
        if (place := single_place(key, self.shape)) is not None and self._table is not None:
            return self._table.get_one(place)
        region = region_of(key, self.shape)
        if self._table is not None and (self._table.is_small(region) or not region.is_product):
            present, data = self._table.get(self._table.keys_of(region))
            part = e.of_places(data, present, region.block)
        else:
            part = self._by_labels(region)
        if not region.shape or (region.is_pointwise and self.format in COMPRESSED):
            return dense_result(layout.reshape(e.to_dense(part), region.shape), self.is_matrix)
        part = part._replace(is_matrix=self.is_matrix)
        if len(region.shape) == 1 and not self.is_matrix:
            return e.as_format(e.reshaped(part, region.shape), "coo")
        return e.as_format(part, self.format)

    def _of_vector(self, key: Any) -> Entries:
        return e.as_format(e.rearranged(lambda x: x.tocsr()[positions(key)], self.entries()), "coo")

    def _by_labels(self, region: Region) -> Entries:
        whole = e.merged(self.entries())
        if not region.is_product or math.prod(region.block) <= _FEW:
            rows, columns = (x.ravel() for x in np.broadcast_arrays(region.rows, region.columns))
            sources = whole.pattern.find(rows, columns)
            (present,) = np.nonzero(sources >= 0)
            return e.of_places(e.picked(whole.data, sources[present] + 1), present, region.block)
        labels = whole.pattern.labels
        for axis in (0, 1) if whole.format == "csr" else (1, 0):  # the quick axis first
            indices = (region.columns if axis else region.rows).ravel()
            if not np.array_equal(indices, np.arange(self.shape[axis])):
                labels = labels[:, indices] if axis else labels[indices, :]
        return e.from_labels(labels, whole.data)

    def put(self, key: Any, x: Entries | Any) -> None:
        """Assign a number, an array or a sparse matrix. Plain zeros take no new places."""
        if len(self.shape) == 1:
            raise TypeError("a sparse vector with traced entries can't be written to; use toarray")
        table = self._table = self._table or Table(self.entries(), self._handle)
        place = single_place(key, self.shape)
        if place is not None and isinstance(x, TracedScalar):
            table.put_one(place, x)
            return
        region, keeps_places = region_of(key, self.shape), self.format not in UNSTORED
        if isinstance(x, Entries) and x.shape == region.block:
            if not (
                x.pattern.format == "coo"
                and e.is_sorted(x)
                and x.pattern.size == math.prod(x.shape)
            ):
                x = e.merged(x)
                table.clear(table.keys_within(region), keeps_places=keeps_places)
            rows, columns = (y[x.pattern.coordinates] for y in np.broadcast_arrays(*region[:2]))
            table.put(rows * self.shape[1] + columns, x.data)
            return
        values: Any = e.to_dense(x) if isinstance(x, Entries) else as_value(as_array(x))
        if not isinstance(values, Tracer) and np.size(values) == 1 and not np.any(values):
            table.clear(table.keys_within(region), keeps_places=keeps_places)
            return
        keys = table.keys_of(region)
        values = e.flat(_fitted(values, region.block, table.handle))
        if type(values) is np.ndarray and not values.all():
            is_kept = np.isin(keys, keys[values != 0])
            table.clear(keys[~is_kept], keeps_places=keeps_places)
            keys, values = keys[is_kept], values[is_kept]
        table.put(keys, values)


def _fitted(values: Value, block: Shape, target: TracedArray) -> Value:
    """Broadcast as SciPy does, for which a vector fills a column too."""
    if [n for n in shape_of(values) if n != 1] == [n for n in block if n != 1]:
        values = layout.reshape(e.flat(values), block)
    return assignable(values, block, target._value)


def _read_only(x: Any) -> Any:
    if type(x) is np.ndarray:
        x = x.view()
        x.flags.writeable = False
    return tuple(map(_read_only, x)) if type(x) is tuple else x


def storage_of(x: Any) -> Storage | None:
    """Find the storage of a matrix that has one."""
    if not issubclass(type(x), Changeable):
        return None
    x._owl_catch_up()
    storage: Storage | None = vars(x).get("_storage")
    return storage


def entries_of(x: Any) -> Entries:
    """Read a sparse matrix of any kind, or give a dense one a pattern."""
    if (storage := storage_of(x)) is not None:
        return storage.entries()
    return e.of_scipys(x) if scipy.sparse.issparse(x) else e.of_dense(as_value(as_array(x)))


def holds_tracers(x: Any) -> bool:
    """Look for a traced value in a handle, a sparse matrix, or lists and object arrays of them."""
    if isinstance(x, Cell):
        return isinstance(read(x), Tracer)
    if isinstance(x, list | tuple):
        return not set(map(type, x)) <= {float, int} and any(map(holds_tracers, x))
    if type(x) is np.ndarray:
        return x.dtype == object and any(map(holds_tracers, x.flat))
    if (storage := storage_of(x)) is not None:
        return holds_tracers(storage.handle)
    has_array = hasattr(type(x), "nnz") and getattr(x, "format", None) not in UNSTORED
    return has_array and holds_tracers(getattr(x, "__dict__", {}).get("data"))


def unwrapped(x: Any) -> Any:
    """Give SciPy what holds no tracers, with copies in place of any handles."""
    if isinstance(x, Cell):
        data = np.array(read(x))
        return data.view(np.matrix) if type(x) is DenseMatrix else data[()]
    if type(x) in (list, tuple) and not set(map(type, x)) <= {float, int}:
        return type(x)(map(unwrapped, x))
    return x if (storage := storage_of(x)) is None else to_scipy(storage.entries())


def to_scipy(entries: Entries) -> Any:
    """Make a new matrix of SciPy's, from entries that are plain."""
    matrix = entries.pattern.holding(np.asarray(entries.data), entries.is_matrix)
    return matrix.copy().asformat(entries.format)
