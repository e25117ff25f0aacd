"""What user code holds in place of one of SciPy's sparse matrices, once an entry is traced.

It is no subclass of theirs, so that their operators leave it its turn, and their compiled code
never sees it. Yet ``isinstance`` and ``issparse`` take it for one. Its methods are SciPy's.
"""

import math
import sys
from collections.abc import Callable, Iterator
from functools import partial, partialmethod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from owl._handle import callers
from owl._handle.cell import read
from owl._handle.handle import UFUNCS, Traced, TracedArray, overwrite, wrap
from owl._handle.operands import as_dtype, as_shape, as_value, is_sparse
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.linalg import matmul
from owl._tracing.values import Value, shape_of, to_numpy
from owl.numpy._covering.table import stored
from owl.scipy._sparse import arithmetic
from owl.scipy._sparse import entries as e
from owl.scipy._sparse.dense import as_array, dense_result
from owl.scipy._sparse.entries import UNSTORED, Entries
from owl.scipy._sparse.holding import Changeable, fillable
from owl.scipy._sparse.operators import WOULD_FILL_IN, is_plain_zero, result_of
from owl.scipy._sparse.pattern import FORMATS, class_of
from owl.scipy._sparse.storage import Storage, entries_of, to_scipy

OPERATORS: dict[str, Callable[..., Value]] = {
    "add": ew.add,
    "sub": ew.sub,
    "mul": ew.mul,
    "truediv": ew.div,
    "matmul": matmul,
}
_KEEPING_ZEROS = """arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign
    sin sinh sqrt tan tanh trunc""".split()
_OF_THE_PATTERN = """blocksize col coords has_canonical_format has_sorted_indices indices indptr
    offsets row""".split()
_QUERIES = "argmax argmin count_nonzero nonzero __bool__ __eq__ __ge__ __gt__ __le__ __lt__ __ne__"


def held(result: Entries | Any, handle: TracedArray | None = None) -> Any:
    """Give the user a matrix for `Entries`, which it shares with a `handle` that holds them."""
    if type(result) is not Entries:
        return result
    if type(result.data) is np.ndarray:
        return fillable(to_scipy(result))
    is_shared = handle is not None and read(handle) is result.data
    return TracedMatrix(Storage(result, handle if is_shared else None))


def operate(sparse: Any, function: Callable[..., Value], sparse_first: bool, other: Any) -> Any:
    """Apply an operator to a sparse matrix of any kind."""
    return held(result_of(function, sparse, other, sparse_first))


class TracedMatrix(Changeable):
    """A sparse array or matrix, of any format, with a plain pattern and traced entries."""

    __array_priority__ = 10.1  # SciPy's, so that an ndarray's operators leave it its turn
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def _owl_reads(self) -> list[tuple[Any, str]]:
        return [(self, "_storage")]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_name.startswith(("issp", "__instancecheck__")):
            frame = frame.f_back
        if callers.module_of(frame).startswith(("scipy.", "sklearn.")):
            return type(self)
        return class_of(self.format, self._storage.is_matrix)

    def __getattr__(self, name: str) -> Any:
        # SciPy asks for one of these as it tries to make an operator or an array of a matrix.
        is_scipys = callers.module_of(sys._getframe(1)).startswith("scipy.")
        if name in ("matvec", "__array__") and is_scipys and not callers.sparse_operator():
            raise TypeError("SciPy's own functions can't take a sparse matrix with traced entries")
        if self.format == "lil" and name in ("rows", "data"):
            raise AttributeError(
                f"a traced lil matrix has no {name!r}; index it, as in K[i, :] = 0"
            )
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"a traced {self.format} matrix has no {name!r}")
        raise AttributeError(f"owl can't trace a sparse matrix's {name!r}; use tocsr().data")

    def __repr__(self) -> str:
        return f"<traced {self.__class__.__name__} of dtype '{self.dtype}' and shape {self.shape}>"

    def __len__(self) -> int:
        raise TypeError("a sparse matrix's length is ambiguous; use nnz or shape[0]")

    def _entries(self) -> Entries:
        return self._storage.entries()

    def _owl_map(self, function: Callable[[Value], Value], *, is_linear: bool = True) -> Any:
        """Apply a function to the entries. Unless it is linear, duplicates are summed first."""
        a = self._entries() if is_linear else e.without_duplicates(self._entries())
        return held(a._replace(data=function(a.data)))

    def _ask(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Put a question that has no derivative to SciPy, with the present values."""
        matrix, *others = map(_present, (self, *args))
        return getattr(matrix, name)(*others, **kwargs)

    shape = property(lambda self: self._storage.shape)
    ndim = property(lambda self: len(self.shape))
    format = property(lambda self: self._storage.format)
    dtype = property(lambda self: self._storage.handle.dtype)
    nnz = size = property(lambda self: self.getnnz())
    data = property(lambda self: self._storage.data(), lambda self, x: self._storage.set_data(x))

    def getnnz(self, axis: int | None = None) -> Any:
        return e.labels_of(self._entries()._replace(is_matrix=True)).getnnz(axis)

    def copy(self) -> Any:
        return held(self._entries())

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        if format in (None, self.format):
            return self.copy() if copy else self
        return held(e.as_format(self._entries(), format))

    def tobsr(self, blocksize: Any = None, copy: bool = False) -> Any:
        return held(e.as_format(self._entries(), "bsr", blocksize=blocksize))

    def toarray(self, order: Any = None, out: Any = None) -> Any:
        array = dense_result(e.to_dense(self._entries()), False)
        return array if out is None else stored(out, array)

    def todense(self, order: Any = None, out: Any = None) -> Any:
        array = self.toarray(order, out)
        return dense_result(as_value(array), self._storage.is_matrix) if out is None else out

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"{self.dtype} can't be cast to {dtype} by the rule {casting!r}")
        if as_dtype(dtype) == self.dtype:
            return self.copy() if copy else self
        return self._owl_map(partial(layout.cast, dtype=as_dtype(dtype)), is_linear=False)

    def asfptype(self) -> Any:
        return self.astype(np.promote_types(self.dtype, np.float32), copy=False)

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        if axes not in (None, (1, 0)):
            raise ValueError("a sparse matrix can only swap its two axes")
        is_shared = not copy and self.format not in UNSTORED
        return held(e.transposed(self._entries()), self._storage.handle if is_shared else None)

    T = property(transpose)

    def getH(self) -> Any:
        return self.T.conj()

    def reshape(self, *shape: Any, order: str = "C", copy: bool = False) -> Any:
        sizes = as_shape(shape[0] if len(shape) == 1 else shape, size=math.prod(self.shape))
        return held(e.reshaped(self._entries(), sizes, order))

    def sum_duplicates(self) -> None:
        if (merged := e.without_duplicates(entries := self._entries())) is not entries:
            self._storage.replace(merged)

    sort_indices = sum_duplicates

    def sorted_indices(self) -> Any:
        return held(e.without_duplicates(self._entries()))

    def eliminate_zeros(self) -> None:
        """Leave a zero where it is, as its derivative need not be zero."""

    prune = eliminate_zeros

    def __getitem__(self, key: Any) -> Any:
        return held(self._storage.get(key))

    def __setitem__(self, key: Any, x: Any) -> None:
        self._storage.put(key, entries_of(x) if hasattr(type(x), "nnz") else x)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self.shape[0]))

    def get(self, key: Any, default: Any = 0.0) -> Any:
        return (
            self[key]
            if is_plain_zero(as_value(default)) or self[[key[0]], [key[1]]].nnz
            else default
        )

    def items(self) -> Any:
        entries = self.tocoo()
        return list(
            zip(zip(*(x.tolist() for x in entries.coords), strict=True), entries.data, strict=True)
        )

    def getrow(self, i: int) -> Any:
        return self[[i], :].tocsr()

    def getcol(self, j: int) -> Any:
        return self[:, [j]]

    def diagonal(self, k: int = 0) -> Any:
        a = e.merged(self._entries())
        return dense_result(e.picked(a.data, a.pattern.labels.diagonal(k)), False)

    def setdiag(self, values: Any, k: int = 0) -> None:
        (rows, columns), values = self.shape, wrap(as_value(as_array(values)))
        if k and not -rows < k < columns:
            raise ValueError("k exceeds the matrix's dimensions")
        steps = np.arange(min(rows + min(k, 0), columns - max(k, 0), *np.shape(values)[:1]))
        values = values[: len(steps)] if np.ndim(values) else values
        self[steps + max(-k, 0), steps + max(k, 0)] = values

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def _in_place(self, function: Callable[..., Value], other: Any) -> Any:
        """Update the matrix where SciPy does, and otherwise leave it to the plain operator."""
        if function in (ew.add, ew.sub) and self.format == "lil":
            self._storage.replace(entries_of(operate(self, function, True, other)))
        elif function in (ew.mul, ew.div) and not (is_sparse(other) or np.ndim(other)):
            overwrite(self._storage.handle, function(read(self._storage.handle), as_value(other)))
        else:
            return NotImplemented
        return self

    def dot(self: Any, other: Any) -> Any:
        return self * other if np.isscalar(other) else self @ other

    def multiply(self, other: Any) -> Any:
        if is_sparse(other):
            return held(arithmetic.multiplied(self._entries(), entries_of(other)))
        return held(arithmetic.scaled(ew.mul, self._entries(), as_value(as_array(other))))

    def _choose(self, function: Callable[..., Value], other: Any) -> Any:
        if is_sparse(other):
            return held(arithmetic.on_union(function, self._entries(), entries_of(other)))
        if not is_plain_zero(function(x := as_value(as_array(other)), 0)):
            raise TypeError(WOULD_FILL_IN)
        return self._owl_map(lambda data: function(data, x), is_linear=False)

    maximum, minimum = partialmethod(_choose, ew.maximum), partialmethod(_choose, ew.minimum)

    def power(self, n: Any, dtype: Any = None) -> Any:
        if shape_of(exponent := as_value(n)) or is_plain_zero(exponent):
            raise NotImplementedError("the power must be a number other than zero")
        base = self if dtype is None else self.astype(dtype)
        return base._owl_map(lambda data: ew.power(data, exponent), is_linear=False)

    def __pow__(self, n: Any) -> Any:
        is_matrix = self._storage.is_matrix
        return held(arithmetic.matrix_power(self._entries(), n)) if is_matrix else self.power(n)

    __neg__ = partialmethod(_owl_map, ew.neg)
    __abs__ = partialmethod(_owl_map, ew.magnitude, is_linear=False)
    real = property(lambda self: self._owl_map(layout.real))
    imag = property(lambda self: self._owl_map(layout.imag))

    def conjugate(self, copy: bool = True) -> Any:
        return self._owl_map(layout.conj)

    conj = conjugate

    def _axes(self, axis: Any) -> tuple[int, ...]:
        return normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)

    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        a = (self if dtype is None else self.astype(dtype))._entries()
        total = arithmetic.summed(a, self._axes(axis))
        return dense_result(total, a.is_matrix) if out is None else stored(out, wrap(total))

    def mean(self: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return (self / math.prod(self.shape[i] for i in self._axes(axis))).sum(axis, dtype, out)

    def _bound(self, function: Callable[[Any], Any], axis: Any = None) -> Any:
        if axis is not None:
            raise TypeError("owl can't trace a sparse matrix's max or min along an axis")
        a = e.merged(self._entries())
        zeros = np.zeros(int(a.pattern.size < math.prod(self.shape)), self.dtype)
        return function(wrap(layout.concatenate([a.data, zeros], 0)))

    max, min = partialmethod(_bound, np.max), partialmethod(_bound, np.min)


def _present(x: Any) -> Any:
    if isinstance(x, TracedMatrix):
        return to_scipy((a := x._entries())._replace(data=to_numpy(a.data)))
    return to_numpy(read(x))[()] if isinstance(x, Traced) else x


def _families() -> Iterator[tuple[str, Any]]:
    for name, function in OPERATORS.items():
        yield f"__{name}__", partialmethod(operate, function, True)
        yield f"__r{name}__", partialmethod(operate, function, False)
        yield f"__i{name}__", partialmethod(TracedMatrix._in_place, function)
    for name in set(FORMATS) - {"bsr"}:
        yield f"to{name}", partialmethod(TracedMatrix.asformat, name)
    for name in _KEEPING_ZEROS:
        yield name, partialmethod(TracedMatrix._owl_map, UFUNCS[name], is_linear=False)
    for name in _OF_THE_PATTERN:
        yield name, property(lambda self, name=name: self._storage.of_pattern(name))  # type: ignore[misc]
    for name in _QUERIES.split():
        yield name, partialmethod(TracedMatrix._ask, name)


for _name, _member in _families():
    setattr(TracedMatrix, _name, _member)
