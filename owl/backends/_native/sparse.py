"""Kernels on a matrix in compressed sparse rows: its products, and its systems."""

import math
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from owl._core.array.csr import Product, Resample, Sampled, TransposedProduct
from owl._core.runtime.guard import have_same_bytes
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._native.sparse_factors import Solve, factorised
from owl.backends._protocol import Kernel, Shape


def _as_columns(x: Array) -> Array:
    return x.reshape(len(x), math.prod(x.shape[1:]))


def _matmul(emitter: Emitter, *operands: Array, size: int, transposed: bool) -> Any:
    if operands[0].dtype.kind != "f":
        return NotImplemented
    data, indices, indptr, x = map(emitter.contiguous, operands)
    out = emitter.empty((size, *x.shape[1:]), x.dtype)
    if transposed:
        emitter.run(TransposedProduct(data, indices, indptr, _as_columns(x), _as_columns(out)))
    else:
        emitter.run(Product(data, indices, indptr, _as_columns(out), _as_columns(x)))
    return out


def _sampled(emitter: Emitter, *operands: Array) -> Any:
    if operands[0].dtype.kind != "f":
        return NotImplemented
    a, indices, indptr, b = map(emitter.contiguous, operands)
    out = emitter.empty(indices.shape, a.dtype)
    emitter.run(Sampled(out, indices, indptr, _as_columns(a), _as_columns(b)))
    return out


def _resample(emitter: Emitter, *operands: Array, sizes: Shape, transposed: bool) -> Any:
    if operands[0].dtype.kind != "f":
        return NotImplemented
    x, *taps = map(emitter.contiguous, operands)
    out = emitter.empty((len(x), *sizes, x.shape[3]), x.dtype)
    emitter.run(Resample(x, out, taps, transposed))
    return out


def check_pattern(indices: Array, indptr: Array, columns: int) -> None:
    """Refuse indices that SciPy would trust. Its own check passes some that crash it."""
    if indptr[0] or indptr[-1] > len(indices) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("a sparse matrix's indptr must rise from 0 to its number of entries")
    if len(used := indices[: indptr[-1]]) and not 0 <= used.min() <= used.max() < columns:
        raise ValueError(f"a sparse matrix's indices must be from 0 to {columns - 1}")


def square_matrix(data: Array, indices: Array, indptr: Array) -> Any:
    """Make SciPy's matrix, in double precision."""
    from scipy.sparse import csr_array

    size, dtype = len(indptr) - 1, np.promote_types(data.dtype, float)
    check_pattern(indices, indptr, size)
    matrix = csr_array((data, indices, indptr), (size, size), dtype, copy=True)
    matrix.sum_duplicates()
    return matrix


class _Factors:
    """A copy of a matrix, and its factors, which are found on first use."""

    def __init__(self, arrays: tuple[Array, ...]) -> None:
        self._arrays = [x.copy() for x in arrays]

    def are_of(self, arrays: tuple[Array, ...]) -> bool:
        return all(map(have_same_bytes, self._arrays, arrays))

    @cached_property
    def solve(self) -> Solve:
        return factorised(square_matrix(*self._arrays))


# By a digest of the matrix, which only says whose bits are worth comparing.
_alive: WeakValueDictionary[tuple[int, int], _Factors] = WeakValueDictionary()


class FactorCache:
    """Keeps the factors of the latest matrix that it has solved with.

    Any cache finds those that another keeps, if its matrix has the same bits.
    """

    _factors: _Factors | None = None

    def solve(
        self, data: Array, indices: Array, indptr: Array, b: Array, *, transposed: bool
    ) -> Array:
        """Solve with a matrix, or with its transpose."""
        if not b.size:
            return b.copy()
        arrays = tuple(map(np.ascontiguousarray, (data, indices, indptr)))
        factors = self._factors
        if factors is None or not factors.are_of(arrays):
            digest = len(b), int(arrays[0].view(np.uint32).sum(dtype=np.uint32))
            factors = _alive.get(digest)
            if factors is None or not factors.are_of(arrays):
                factors = _alive[digest] = _Factors(arrays)
            self._factors = factors
        with np.errstate(all="ignore"):
            return factors.solve(b, transposed).astype(b.dtype, order="C", copy=False)


PRODUCTS: dict[str, Kernel] = {
    "csr_matmul": _matmul,
    "csr_sampled": _sampled,
    "resample": _resample,
}
KERNELS: dict[str, Kernel] = {
    "sparse_solve": lambda *arrays, **how: FactorCache().solve(*arrays, **how)
}
