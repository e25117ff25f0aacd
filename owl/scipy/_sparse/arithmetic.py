"""Sums and products of sparse matrices. SciPy finds each result's pattern, on matrices of ones."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any
from weakref import finalize

import numpy as np
import scipy.sparse

from owl._core.runtime.guard import have_same_bytes
from owl._handle.operands import as_value
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.indexing import gather, scatter_add
from owl._primitives.sparse import csr_matmul
from owl._tracing.values import INT64, Computed, Value, dtype_of, shape_of
from owl.backends._protocol import Shape
from owl.scipy._sparse.entries import (
    Entries,
    as_format,
    flat,
    merged,
    of_scipys,
    of_triplets,
    rearranged,
    reshaped,
)
from owl.scipy._sparse.pattern import COMPRESSED, Pattern, Sparse, as_two_axes, ranges

Binary = Callable[[Value, Value], Value]


def on_union(function: Binary, a: Entries, b: Entries) -> Entries:
    """Apply an elementwise function, such as a sum, wherever either matrix has an entry."""
    if a.shape != b.shape:
        raise ValueError(f"inconsistent shapes {a.shape} and {b.shape}")
    shape, a = a.shape, merged(a)
    b = merged(b, a.format)
    if a.pattern.is_like(b.pattern):
        return reshaped(a._replace(data=function(a.data, b.data)), shape)
    owners = a.pattern.holding(np.full(a.pattern.size, 1, np.int8))
    owners = owners + b.pattern.holding(np.full(b.pattern.size, 2, np.int8))
    data = [
        scatter_add(x.data, np.flatnonzero(owners.data & bit), size=owners.nnz)
        for x, bit in ((a, 1), (b, 2))
    ]
    return reshaped(a._replace(pattern=Pattern(owners), data=function(*data)), shape)


def _broadcast(a: Entries, shape: Shape) -> Entries:
    a, (rows, columns) = merged(a), as_two_axes(shape)
    if a.shape[0] != rows:
        a = merged(rearranged(lambda labels: labels[np.zeros(rows, int), :], a))
    if a.shape[1] != columns:
        a = merged(rearranged(lambda labels: labels[:, np.zeros(columns, int)], a))
    return a


def _common_shape(a: Shape, b: Shape) -> Shape:
    try:
        return np.broadcast_shapes(a, b)
    except ValueError:
        raise ValueError(f"inconsistent shapes {a} and {b}") from None


def multiplied(a: Entries, b: Entries) -> Entries:
    """Multiply two sparse matrices entry by entry."""
    shape = _common_shape(a.shape, b.shape)
    a = _broadcast(a, shape)
    b = merged(_broadcast(b, shape), a.format)
    sources = b.pattern.find(*a.pattern.coordinates)
    kept = a.pattern.labelled().copy()
    kept.data[sources < 0] = 0
    kept.eliminate_zeros()
    data = ew.mul(gather(a.data, kept.data - 1), gather(b.data, sources[sources >= 0]))
    return reshaped(a._replace(pattern=Pattern(kept), data=data), shape)


def scaled(function: Binary, a: Entries, x: Value) -> Entries:
    """Multiply or divide each entry by a number, or by what a dense array has in its place."""
    if not shape_of(x):
        return a._replace(data=function(a.data, x))
    shape = _common_shape(a.shape, shape_of(x))
    if len(shape) > 2:
        raise ValueError(f"a sparse matrix can't be multiplied by shape {shape_of(x)}")
    a, (height, width) = as_format(_broadcast(a, shape), "coo"), as_two_axes(shape_of(x))
    rows, columns = a.pattern.coordinates
    factors = gather(flat(x), rows % height * width + columns % width)
    return reshaped(a._replace(data=function(a.data, factors)), shape)


def _check_depths(a: Shape, b: Shape) -> None:
    if not 0 < len(a) <= 2 or not 0 < len(b) <= 2 or a[-1] != b[0]:
        raise ValueError(f"dimension mismatch: shape {a} can't multiply shape {b}")


def sparse_product(a: Entries, b: Entries) -> Entries:
    """Find ``a @ b``, as a sum with a term for each pair of entries that meet."""
    _check_depths(a.shape, b.shape)
    shape, format = a.shape[:-1] + b.shape[1:], "csc" if a.format == "csc" else "csr"
    a, b = merged(a, "csr"), merged(b if len(b.shape) == 2 else reshaped(b, (*b.shape, 1)), "csr")
    ones = a.pattern.ones() @ b.pattern.ones()
    ones.sort_indices()
    pattern, (rows, inner), right = Pattern(ones), a.pattern.coordinates, b.pattern.labels
    counts = np.diff(right.indptr)[inner]
    lefts, rights = np.repeat(np.arange(len(rows)), counts), ranges(right.indptr[inner], counts)
    terms = ew.mul(gather(a.data, lefts), gather(b.data, rights))
    data = scatter_add(terms, pattern.find(rows[lefts], right.indices[rights]), size=pattern.size)
    product = a._replace(pattern=pattern, data=data)
    return as_format(product, format) if len(shape) == 2 else reshaped(product, shape or (1,))


def matrix_power(a: Entries, power: int) -> Entries:
    """Multiply a square matrix by itself."""
    if len(a.shape) != 2 or a.shape[0] != a.shape[1]:
        raise TypeError("the sparse matrix is not square")
    if operator.index(power) < 0:
        raise ValueError("the exponent must not be negative")
    return reduce(sparse_product, [a] * power or [identity(a.shape[0], a)])


def summed(a: Entries, axes: Shape) -> Value:
    """Sum over some axes. The ``*_matrix`` classes keep a column as one."""
    a = as_format(a, "coo") if a.pattern.format == "dia" else a
    if len(axes) == len(a.shape):
        return reductions.sum.over(a.data)
    kept = 1 - axes[0]
    sums = scatter_add(a.data, a.pattern.coordinates[kept], size=a.shape[kept])
    return layout.reshape(sums, (a.shape[0], 1)) if a.is_matrix and kept == 0 else sums


def kronecker(a: Entries, b: Entries) -> Entries:
    """Find the Kronecker product."""
    a, b, is_matrix = merged(a), merged(b), a.is_matrix and b.is_matrix
    rows, columns = (
        (outer[:, None] * size + inner).ravel()
        for outer, inner, size in zip(
            a.pattern.coordinates, b.pattern.coordinates, b.shape, strict=True
        )
    )
    data = flat(ew.mul(layout.reshape(a.data, (a.pattern.size, 1)), b.data))
    shape = (a.shape[0] * b.shape[0], a.shape[1] * b.shape[1])
    return of_triplets(data, rows, columns, shape)._replace(is_matrix=is_matrix)


def identity(size: int, like: Entries) -> Entries:
    """Make an identity matrix of another's dtype and kind."""
    matrix = scipy.sparse.eye_array(size, dtype=dtype_of(like.data), format="csr")
    return of_scipys(matrix, is_own=True)._replace(is_matrix=like.is_matrix)


def compressed(a: Entries | Sparse) -> tuple[list[Value], bool]:
    """Give the CSR arrays of a matrix or else of its transpose, and tell which it is."""
    if isinstance(a, Entries):
        a = a if a.pattern.format in COMPRESSED and len(a.shape) == 2 else merged(a)
        return [
            a.data,
            a.pattern.labels.indices,
            a.pattern.labels.indptr,
        ], a.pattern.format == "csc"
    if a.format not in COMPRESSED:
        return compressed(_converted(a))
    data, *pattern = map(as_value, (a.data, a.indices, a.indptr))
    if dtype_of(pattern[0]) != dtype_of(pattern[1]):
        pattern = [layout.cast(x, INT64) for x in pattern]
    return [data, *pattern], a.format == "csc"


# By the id of a DIA or COO matrix: copies of its arrays, and its CSR form.
_conversions: dict[int, tuple[list[Any], Sparse]] = {}


def _converted(matrix: Sparse) -> Entries | Sparse:
    """Convert a plain matrix, but only once if a loop keeps using it."""
    if matrix.format not in ("coo", "dia"):
        return of_scipys(matrix) if matrix.format == "bsr" else matrix.tocsr()
    places = matrix.coords if matrix.format == "coo" else [matrix.offsets]
    arrays = [np.array(matrix.shape), matrix.data, *places]
    if any(type(x) is not np.ndarray or x.dtype == object for x in arrays):
        return of_scipys(matrix)
    if id(matrix) not in _conversions:
        finalize(matrix, _conversions.pop, id(matrix), None)
    elif all(map(have_same_bytes, (known := _conversions[id(matrix)])[0], arrays)):
        return known[1]
    result = matrix.tocsr(copy=True)
    _conversions[id(matrix)] = [x.copy() for x in arrays], result
    return result


def dense_product(a: Entries | Sparse, x: Value, *, sparse_first: bool = True) -> Computed:
    """Find ``a @ x``, or else ``x @ a``, for a dense vector or matrix x."""
    _check_depths(*((a.shape, shape_of(x)) if sparse_first else (shape_of(x), a.shape)))
    arrays, is_transposed = compressed(a)
    if not sparse_first:
        x = layout.transpose(x, range(len(shape_of(x)))[::-1])
    if len(a.shape) == 1:
        return layout.slice_along(csr_matmul(*arrays, x, size=1, transposed=False), 0, 0)
    size = a.shape[0 if sparse_first else 1]
    y = csr_matmul(*arrays, x, size=size, transposed=is_transposed == sparse_first)
    return y if sparse_first else layout.transpose(y, range(len(y.shape))[::-1])
