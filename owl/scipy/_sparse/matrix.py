"""What user code holds in place of one of SciPy's sparse matrices, once an entry is traced.

It is no subclass of theirs, so that their operators leave it its turn, and their compiled code
never sees it. Yet ``isinstance`` and ``issparse`` take it for one.
"""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial, partialmethod, reduce
from typing import Any

import numpy as np
import scipy.sparse
from numpy.lib.array_utils import normalize_axis_tuple

from owl._handle import callers
from owl._handle.cell import read
from owl._handle.handle import UFUNCS, Traced, TracedArray, overwrite, wrap
from owl._handle.operands import NotNumericError, as_dtype, as_shape, as_value, is_sparse
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.linalg import matmul
from owl._tracing.values import Tracer, Value, dtype_of, shape_of, to_numpy
from owl.numpy._covering.table import stored
from owl.scipy._sparse import arithmetic
from owl.scipy._sparse import entries as e
from owl.scipy._sparse.dense import as_array, dense_result
from owl.scipy._sparse.entries import UNSTORED, Entries
from owl.scipy._sparse.holding import Changeable, fillable
from owl.scipy._sparse.pattern import class_of
from owl.scipy._sparse.storage import Storage, entries_of, storage_of, to_scipy

FORMATS = "bsr coo csc csr dia dok lil".split()
# They leave a zero as it is.
_UFUNCS = """arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh
    sqrt tan tanh trunc""".split()


def held(entries: Entries, handle: TracedArray | None = None) -> Any:
    """Give the user a matrix. It shares its entries with a `handle` that holds just those."""
    if type(entries.data) is np.ndarray:
        return fillable(to_scipy(entries))
    is_shared = handle is not None and read(handle) is entries.data
    return TracedMatrix(Storage(entries, handle if is_shared else None))


def _is_zero(x: Value) -> bool:
    return not shape_of(x) and not isinstance(x, Tracer) and x == 0


def operate(function: Callable[..., Value], other: Any, sparse: Any, sparse_first: bool) -> Any:
    """Apply an operator, by its primitive, to a sparse matrix of any kind and something else."""
    left = sparse if sparse_first or not is_sparse(other) else other
    if is_sparse(other):
        a, b = map(entries_of, (sparse, other) if sparse_first else (other, sparse))
        return _on_two(matmul if function is ew.mul and _is_matrix(left) else function, a, b)
    try:
        x = as_value(as_array(other))
    except NotNumericError:
        return NotImplemented
    is_matrix = _is_matrix(sparse)
    if shape_of(x) and (function is matmul or (function is ew.mul and is_matrix)):
        a = sparse if storage_of(sparse) is None else entries_of(sparse)
        y = arithmetic.dense_product(a, x, sparse_first=sparse_first)
        return dense_result(y, as_array(other) is not other)
    a = entries_of(sparse)
    if function is ew.mul or (function is ew.div and sparse_first):
        return held(arithmetic.scaled(function, a, x))
    if function in (ew.add, ew.sub) and shape_of(x):
        pair = e.to_dense(a), layout.broadcast_to(x, a.shape)
        return dense_result(function(*(pair if sparse_first else pair[::-1])), is_matrix)
    if function in (ew.add, ew.sub) and _is_zero(x):
        return held(a if sparse_first or function is ew.add else a._replace(data=ew.neg(a.data)))
    if function is matmul:
        raise ValueError("a scalar has no matrix product; multiply it with * instead")
    raise TypeError("this operator would fill a sparse matrix in; apply it to A.toarray()")


def _is_matrix(x: Any) -> bool:
    storage = storage_of(x)
    return isinstance(x, scipy.sparse.spmatrix) if storage is None else storage.is_matrix


def _on_two(function: Callable[..., Value], a: Entries, b: Entries) -> Any:
    if function is matmul:
        product = arithmetic.sparse_product(a, b)
        return held(product) if len(a.shape + b.shape) > 2 else wrap(e.to_dense(product))[0]
    if function is ew.div:
        return dense_result(ew.div(e.to_dense(a), e.to_dense(b)), a.is_matrix)
    return held(
        arithmetic.multiplied(a, b) if function is ew.mul else arithmetic.on_union(function, a, b)
    )


def _operators(function: Callable[..., Value]) -> tuple[Any, Any]:
    return (
        lambda self, other: operate(function, other, self, True),
        lambda self, other: operate(function, other, self, False),
    )


class TracedMatrix(Changeable):
    """A sparse array or matrix, of any format, with a plain pattern and traced entries."""

    __array_priority__ = 10.1  # SciPy's, so that an ndarray's operators leave it its turn
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def _owl_reads(self) -> list[tuple[Any, str]]:
        return [(self, "_storage")]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_name.startswith(("issp", "__instancecheck__")):
            frame = frame.f_back
        if callers.module_of(frame).startswith(("scipy.", "sklearn.")):
            return type(self)
        return class_of(self.format, self._storage.is_matrix)  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"a {self.format} matrix with traced entries has no {name!r}")
        raise AttributeError(
            f"owl can't trace a sparse matrix's {name!r}. Work on its .data, or on .toarray()"
        )

    def __repr__(self) -> str:
        kind = self.__class__.__name__
        return f"<traced {kind} of dtype '{self.dtype}' and shape {self.shape}>"

    def _entries(self) -> Entries:
        return self._storage.entries()

    def _with(self, function: Callable[[Value], Value], *, merges: bool = False) -> Any:
        """Apply a function to the entries. Unless it is linear, duplicates must be summed first."""
        a = self._entries()
        a = e.without_duplicates(a) if merges else a
        return held(a._replace(data=function(a.data)))

    def _become(self, entries: Entries) -> None:
        storage = self._storage
        self._storage = Storage(
            e.as_format(entries, storage.format)._replace(is_matrix=storage.is_matrix)
        )

    # What describes it

    shape = property(lambda self: self._storage.shape)
    ndim = property(lambda self: len(self.shape))
    format = property(lambda self: self._storage.format)
    dtype = property(lambda self: self._storage.handle.dtype)
    nnz = size = property(lambda self: self.getnnz())

    def getnnz(self, axis: int | None = None) -> Any:
        return self._entries().pattern.labelled(is_matrix=True).getnnz(axis)

    @property
    def data(self) -> Any:
        pattern, handle = self._arrays("data")
        return (
            handle if pattern.labels.data.ndim == 1 else handle.reshape(pattern.labels.data.shape)
        )

    @data.setter
    def data(self, data: Any) -> None:
        pattern, handle = self._arrays("data")
        if data is not handle:
            if shape_of(value := as_value(data)) != pattern.labels.data.shape:
                raise ValueError(f"data must keep its shape, {pattern.labels.data.shape}")
            shared = data if type(data) is TracedArray and data.ndim == 1 else None
            self._storage = Storage(self._entries()._replace(data=e.flat(value)), shared)

    def _arrays(self, name: str) -> Any:
        if self.format in UNSTORED:
            raise AttributeError(f"a traced {self.format} matrix has no {name!r}; use tocsr()")
        return self._storage.arrays()

    def _of_pattern(self, name: str) -> Any:
        found = getattr(self._arrays(name)[0].labels, name)
        return tuple(map(_read_only, found)) if type(found) is tuple else _read_only(found)

    def _present(self) -> Any:
        """Make SciPy's matrix of the present values, for a question that has no derivative."""
        return to_scipy((a := self._entries())._replace(data=to_numpy(a.data)))

    def __len__(self) -> int:
        raise TypeError("a sparse matrix's length is ambiguous; use nnz or shape[0]")

    def __bool__(self) -> bool:
        return bool(self._present())

    # Conversions

    def copy(self) -> Any:
        return held(self._entries())

    __copy__ = __pos__ = copy

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        if format in (None, self.format):
            return self.copy() if copy else self
        return held(e.as_format(self._entries(), format))

    def tobsr(self, blocksize: Any = None, copy: bool = False) -> Any:
        return held(e.as_format(self._entries(), "bsr", blocksize=blocksize))

    def toarray(self, order: Any = None, out: Any = None) -> Any:
        array = wrap(e.to_dense(self._entries()))
        return array if out is None else stored(out, array)

    def todense(self, order: Any = None, out: Any = None) -> Any:
        array = self.toarray(order, out)
        return dense_result(as_value(array), self._storage.is_matrix) if out is None else out

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"{self.dtype} can't be cast to {dtype} by the rule {casting!r}")
        if as_dtype(dtype) == self.dtype:
            return self.copy() if copy else self
        return self._with(partial(layout.cast, dtype=as_dtype(dtype)), merges=True)

    def asfptype(self) -> Any:
        return self.astype(np.promote_types(self.dtype, np.float32), copy=False)

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        if axes not in (None, (1, 0)):
            raise ValueError("a sparse matrix can only swap its two axes")
        entries = e.transposed(self._entries())
        is_shared = not copy and self.format not in UNSTORED
        return held(entries, self._storage.handle if is_shared else None)

    T = property(transpose)

    def getH(self) -> Any:
        return self.T.conj()

    def reshape(self, *shape: Any, order: str = "C", copy: bool = False) -> Any:
        sizes = as_shape(shape[0] if len(shape) == 1 else shape, size=math.prod(self.shape))
        return held(e.reshaped(self._entries(), sizes, order))

    def sum_duplicates(self) -> None:
        entries = self._entries()
        if (merged := e.without_duplicates(entries)).pattern is not entries.pattern:
            self._become(merged)

    sort_indices = sum_duplicates

    def sorted_indices(self) -> Any:
        return held(e.without_duplicates(self._entries()))

    def eliminate_zeros(self) -> None:
        """Leave a traced zero where it is, as its derivative need not be zero."""

    prune = eliminate_zeros

    # Indexing

    def __getitem__(self, key: Any) -> Any:
        part = self._storage.get(key)
        return held(part) if type(part) is Entries else part

    def __setitem__(self, key: Any, x: Any) -> None:
        self._storage.put(key, entries_of(x) if hasattr(type(x), "nnz") else x)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self.shape[0]))

    def getrow(self, i: int) -> Any:
        return self[[i], :]

    def getcol(self, j: int) -> Any:
        return self[:, [j]]

    def _diagonal_places(self, k: int) -> Any:
        steps = np.arange(max(0, min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0))))
        return steps + max(-k, 0), steps + max(k, 0)

    def diagonal(self, k: int = 0) -> Any:
        a = e.merged(self._entries())
        return wrap(e.picked(a.data, a.pattern.labels.diagonal(k)))

    def setdiag(self, values: Any, k: int = 0) -> None:
        if k and not -self.shape[0] < k < self.shape[1]:
            raise ValueError("k exceeds the matrix's dimensions")
        (rows, columns), values = self._diagonal_places(k), wrap(as_value(as_array(values)))
        if np.ndim(values):
            values = values[: len(rows)]
            rows, columns = rows[: len(values)], columns[: len(values)]
        self[rows, columns] = values

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    # Arithmetic

    __add__, __radd__ = _operators(ew.add)
    __sub__, __rsub__ = _operators(ew.sub)
    __mul__, __rmul__ = _operators(ew.mul)
    __truediv__, __rtruediv__ = _operators(ew.div)
    __matmul__, __rmatmul__ = _operators(matmul)

    def _in_place(self, function: Callable[..., Value], other: Any) -> Any:
        """Update the matrix where SciPy does, and otherwise leave it to the plain operator."""
        if function in (ew.mul, ew.div):
            if is_sparse(other) or shape_of(x := as_value(as_array(other))):
                return NotImplemented
            overwrite(self._storage.handle, function(read(self._storage.handle), x))
        elif self.format == "lil":
            self._become(entries_of(operate(function, other, self, True)))
        else:
            return NotImplemented
        return self

    def dot(self, other: Any) -> Any:
        return self * other if np.isscalar(other) else self @ other

    def multiply(self, other: Any) -> Any:
        if is_sparse(other):
            return held(arithmetic.multiplied(self._entries(), entries_of(other)))
        return held(arithmetic.scaled(ew.mul, self._entries(), as_value(as_array(other))))

    def _extreme(self, function: Callable[..., Value], other: Any) -> Any:
        if is_sparse(other):
            return held(arithmetic.on_union(function, self._entries(), entries_of(other)))
        x = as_value(as_array(other))
        if shape_of(x) or isinstance(x, Tracer) or function(x, 0) != 0:
            raise TypeError("this would fill a sparse matrix in; work on A.toarray()")
        return self._with(lambda data: function(data, x), merges=True)

    def power(self, n: Any, dtype: Any = None) -> Any:
        if shape_of(exponent := as_value(n)) or _is_zero(exponent):
            raise NotImplementedError("the power must be a number other than zero")
        base = self if dtype is None else self.astype(dtype)
        return base._with(lambda data: ew.power(data, exponent), merges=True)

    def __pow__(self, n: Any) -> Any:
        return matrix_power(self, n) if self._storage.is_matrix else self.power(n)

    def __neg__(self) -> Any:
        return self._with(ew.neg)

    def __abs__(self) -> Any:
        return self._with(ew.magnitude, merges=True)

    def conjugate(self, copy: bool = True) -> Any:
        return self._with(layout.conj)

    conj = conjugate
    real = property(lambda self: self._with(layout.real))
    imag = property(lambda self: self._with(layout.imag))

    def _axes(self, axis: Any) -> tuple[int, ...]:
        return normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)

    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        a, axes = (self if dtype is None else self.astype(dtype))._entries(), self._axes(axis)
        a = e.as_format(a, "coo") if a.pattern.format == "dia" else a
        if len(axes) == self.ndim:
            total = reductions.sum.over(a.data)
        else:
            kept = 1 - axes[0]
            total = e.added_at(a.data, a.pattern.coordinates[kept], a.shape[kept])
            total = layout.reshape(total, (a.shape[0], 1)) if a.is_matrix and axes[0] else total
        return dense_result(total, a.is_matrix) if out is None else stored(out, wrap(total))

    def mean(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return (self / math.prod(self.shape[i] for i in self._axes(axis))).sum(axis, dtype, out)

    def _bound(self, name: str, axis: Any = None) -> Any:
        if axis is not None:
            raise TypeError(f"owl can't trace a sparse matrix's {name} along an axis")
        data = e.merged(self._entries()).data
        zeros = np.zeros(int(len(wrap(data)) < math.prod(self.shape)), dtype_of(data))
        return getattr(np, name)(wrap(layout.concatenate([data, zeros], 0)))


def matrix_power(A: Any, power: int) -> Any:
    """Multiply a square matrix by itself."""
    a = entries_of(A)
    if len(a.shape) != 2 or a.shape[0] != a.shape[1]:
        raise TypeError("the sparse matrix is not square")
    if operator.index(power) < 0:
        raise ValueError("the exponent must not be negative")
    factors = [a] * power or [arithmetic.identity(a.shape[0], a)]
    return held(reduce(arithmetic.sparse_product, factors))


def _read_only(x: Any) -> Any:
    if type(x) is np.ndarray:
        x = x.view()
        x.flags.writeable = False
    return x


def _compared(self: TracedMatrix, name: str, other: Any) -> Any:
    other = other._present() if isinstance(other, TracedMatrix) else other
    return getattr(self._present(), name)(
        to_numpy(read(other))[()] if isinstance(other, Traced) else other
    )


def _add_members() -> None:
    def asked(self: TracedMatrix, name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._present(), name)(*args, **kwargs)

    def ufunc(self: TracedMatrix, name: str) -> Any:
        return self._with(UFUNCS[name], merges=True)

    kind, members = TracedMatrix, dict[str, Any]()
    for name in "blocksize col coords has_canonical_format has_sorted_indices indices indptr offsets row".split():
        members[name] = property(partial(kind._of_pattern, name=name))
    for function, names in [
        (asked, "argmax argmin count_nonzero nonzero".split()),
        (_compared, [f"__{name}__" for name in "eq ge gt le lt ne".split()]),
        (ufunc, _UFUNCS),
        (kind._bound, ["max", "min"]),
    ]:
        members |= {name: partialmethod(function, name) for name in names}
    members |= {f"to{name}": partialmethod(kind.asformat, name) for name in FORMATS[1:]}
    members |= {
        name: partialmethod(kind._extreme, getattr(ew, name)) for name in ("maximum", "minimum")
    }
    in_place = {"add": ew.add, "sub": ew.sub, "mul": ew.mul, "truediv": ew.div}
    members |= {f"__i{name}__": partialmethod(kind._in_place, f) for name, f in in_place.items()}
    for name, member in members.items():
        setattr(kind, name, member)


_add_members()
