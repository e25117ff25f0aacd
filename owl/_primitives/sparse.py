"""Products and systems with a matrix in compressed sparse rows (CSR).

The second and third operands of each primitive are the pattern, SciPy's ``indices`` and
``indptr``, in which a row may be unsorted or repeat a column. Dense operands are vectors or
matrices.
"""

import math
from collections.abc import Collection, Container, Sequence
from copy import copy
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.indexing import check_index, gather, scatter_add
from owl._primitives.sequences import cumsum
from owl._tracing.dispatch import RESULT, Domain, Primitive
from owl._tracing.values import (
    INT64,
    Computed,
    Level,
    Outcome,
    Settings,
    Shaped,
    Spec,
    Tracer,
    Value,
    data_if_known,
    innermost,
    shape_of,
    to_numpy,
)
from owl.backends._native import native
from owl.backends._native.sparse import FactorCache, square_matrix
from owl.backends._protocol import Backend


def _rows_of(indices: Spec, indptr: Spec, *dense: Spec) -> int:
    """Check the operands' ranks, and count the matrix's rows."""
    if indices.dtype != indptr.dtype or indices.dtype not in (np.int32, np.int64):
        raise TypeError("indices and indptr must both be int32, or both be int64")
    if len(indices.shape) != 1 or len(indptr.shape) != 1 or not indptr.shape[0]:
        raise ValueError("indices and indptr must be vectors, and indptr can't be empty")
    if any(len(x.shape) not in (1, 2) for x in dense):
        raise ValueError("a sparse matrix goes with a vector or a matrix")
    return indptr.shape[0] - 1


def _check_entries(data: Spec, indices: Spec) -> None:
    if data.shape != indices.shape:
        raise ValueError("there must be an entry for each index")


def _row_of_each(indices: Shaped, indptr: Shaped) -> Value:
    (count,), rows = indices.shape, indptr.shape[0] - 1
    if (starts := data_if_known(indptr)) is not None:
        return np.repeat(np.arange(rows, dtype=INT64), np.diff(starts))
    ends = check_index(layout.slice_along(indptr, 0, slice(1, rows + 1, 1)), count + 1)
    steps = scatter_add(np.ones(rows, INT64), ends, size=count + 1)
    return layout.slice_along(cumsum(steps, axis=0), 0, slice(0, count, 1))


def _merged(x: Shaped) -> Computed:
    """Put the items of a batch under one another."""
    return layout.reshape(x, (math.prod(x.shape[:2]), *x.shape[2:]))


class _Compressed(Primitive):
    passive = (1, 2)
    flat_in: Container[int] = passive

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (1, 2, *(3 - position for position in varying))

    def partial_jvp(
        self, position: int, tangent: Value, y: Any, /, *operands: Any, **settings: Any
    ) -> Value:
        return self(*operands[:position], tangent, *operands[position + 1 :], **settings)

    def _on_blocks(
        self, count: int, batched: Sequence[bool], operands: Any, columns: int, settings: Settings
    ) -> Value:
        """Batch by one call, on a matrix that has the items along its diagonal."""
        first, indices, indptr, last = layout.all_batched(count, batched, operands)
        items, entries = np.arange(count, dtype=INT64)[:, None], indices.shape[1]
        starts = layout.slice_along(indptr, 1, slice(0, indptr.shape[1] - 1, 1))
        starts = _merged(ew.add(starts, items * entries))
        indptr = layout.concatenate([starts, np.array([count * entries], INT64)], 0)
        indices = _merged(ew.add(indices, items * columns))
        y = self(_merged(first), indices, indptr, _merged(last), **settings)
        return layout.reshape(y, (count, y.shape[0] // count, *y.shape[1:]))

    def _on_columns(self, operands: Any, settings: Settings) -> Value:
        """Batch the last operand alone, as further columns."""
        *matrix, x = operands
        count, rows, *width = x.shape
        wide = layout.reshape(layout.move_axis(x, 0, 1), (rows, count * math.prod(width)))
        y = self(*matrix, wide, **settings)
        return layout.move_axis(layout.reshape(y, (y.shape[0], count, *width)), 1, 0)


class _Matmul(_Compressed):
    """``A @ x``, or ``A.T @ x``. The result has `size` rows."""

    def infer(
        self, data: Spec, indices: Spec, indptr: Spec, x: Spec, *, size: int, transposed: bool
    ) -> Spec:
        rows = _rows_of(indices, indptr, x)
        _check_entries(data, indices)
        if size < 0 or rows != (x.shape[0] if transposed else size):
            raise ValueError(f"the sparse matrix has {rows} rows")
        return Spec((size, *x.shape[1:]), x.dtype)

    def decompose(
        self, data: Shaped, indices: Any, indptr: Any, x: Shaped, *, size: int, transposed: bool
    ) -> Value:
        rows = _row_of_each(indices, indptr)
        columns = check_index(indices, size if transposed else x.shape[0])
        sources, targets = (rows, columns) if transposed else (columns, rows)
        terms = ew.mul(layout.with_item_rank(data, len(x.shape) - 1), gather(x, sources))
        return scatter_add(terms, targets, size=size)

    def partial_vjp(
        self, position: int, dy: Value, y: Spec, /, *operands: Any, size: int, transposed: bool
    ) -> Value:
        data, *pattern, x = operands
        if position == 0:
            return csr_sampled(x, *pattern, dy) if transposed else csr_sampled(dy, *pattern, x)
        return self(data, *pattern, dy, size=x.shape[0], transposed=not transposed)

    def batch(
        self, count: int, batched: Sequence[bool], /, *operands: Any, **settings: Any
    ) -> Value:
        if not any(batched[:3]):
            return self._on_columns(operands, settings)
        size = settings["size"]
        columns = size if settings["transposed"] else shape_of(operands[3])[batched[3]]
        return self._on_blocks(count, batched, operands, columns, settings | {"size": count * size})


class _Sampled(_Compressed):
    """The entries that ``a @ b.T`` has in a pattern. Vectors count as columns."""

    def infer(self, a: Spec, indices: Spec, indptr: Spec, b: Spec) -> Spec:
        if a.shape != (_rows_of(indices, indptr, a, b), *b.shape[1:]):
            raise ValueError("a must have the pattern's rows, and the columns of b")
        return Spec(indices.shape, a.dtype)

    def decompose(self, a: Shaped, indices: Shaped, indptr: Shaped, b: Shaped) -> Value:
        rows, columns = _row_of_each(indices, indptr), check_index(indices, b.shape[0])
        terms = ew.mul(gather(a, rows), gather(b, columns))
        return reductions.sum.over(terms, 1) if len(a.shape) == 2 else terms

    def partial_vjp(self, position: int, dy: Value, y: Spec, /, *operands: Any) -> Value:
        size, other = operands[position].shape[0], operands[3 - position]
        return csr_matmul(dy, *operands[1:3], other, size=size, transposed=position == 3)

    def batch(self, count: int, batched: Sequence[bool], /, *operands: Any) -> Value:
        return self._on_blocks(count, batched, operands, shape_of(operands[3])[batched[3]], {})


class _System(_Compressed):
    """The solution of ``A @ y = b``, or of ``A.T @ y = b``. Subclasses say how it is found."""

    can_fail = True
    domain = Domain.COMPLEX

    def infer(self, data: Spec, indices: Spec, indptr: Spec, b: Spec, *_: Spec, **__: Any) -> Spec:
        rows = _rows_of(indices, indptr, b)
        _check_entries(data, indices)
        if b.shape[0] != rows:
            raise ValueError(f"the right-hand side must have {rows} rows")
        return Spec(b.shape, b.dtype)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0, 1, 2, RESULT) if 0 in varying else (0, 1, 2)

    def jvp(
        self, tangents: dict[int, Value], y: Shaped, operands: Sequence[Value], settings: Settings
    ) -> Value:
        change = tangents.get(3, 0)
        if 0 in tangents:
            how = {"size": y.shape[0], "transposed": settings["transposed"]}
            change = ew.sub(change, csr_matmul(tangents[0], *operands[1:3], y, **how))
        return self(*operands[:3], change, **settings)

    def vjp(
        self,
        varying: Sequence[int],
        dy: Value,
        y: Value,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        transposed = settings["transposed"]
        db = self(*operands[:3], dy, **settings | {"transposed": not transposed})
        if 0 not in varying:
            return [db]
        left, right = (y, ew.neg(db)) if transposed else (ew.neg(db), y)
        return [db if i else csr_sampled(left, *operands[1:3], right) for i in varying]


_latest: WeakKeyDictionary[Level, FactorCache] = WeakKeyDictionary()


class _Solve(_System):
    """By LU factors.

    An eager call goes to a twin that keeps them, so that they live as long as its step on a tape.
    Its level keeps the latest too, for further solves in forward mode.
    """

    _cache: FactorCache | None = None  # only a twin has one

    def keeping(self, cache: FactorCache) -> Primitive:
        """Make a twin, whose factors this cache keeps."""
        twin = copy(self)
        twin._cache, twin.is_shorthand = cache, True
        return twin

    def call(self, operands: Sequence[Value], settings: Settings) -> Computed:
        levels = [x.level for x in operands if isinstance(x, Tracer)]
        if self._cache or not levels or any(isinstance(innermost(x), Tracer) for x in operands):
            return super().call(operands, settings)
        cache = FactorCache()
        y = self.keeping(cache).call(operands, settings)
        _latest[levels[0]] = cache
        return y

    def batch(
        self, count: int, batched: Sequence[bool], /, *operands: Any, **settings: Any
    ) -> Value:
        if not any(batched[:3]):
            return self._on_columns(operands, settings)
        return self._on_blocks(count, batched, operands, shape_of(operands[2])[-1] - 1, settings)

    def decompose(self, *operands: Value, **settings: Any) -> Computed:
        return Primitive.call(lu_solve, operands, settings) if self._cache else NotImplemented

    def _evaluate_on(
        self, backend: Backend, operands: Sequence[Value], settings: Settings
    ) -> Outcome:
        if self._cache is None:
            return super()._evaluate_on(backend, operands, settings)
        if backend is not native:
            return lu_solve._evaluate_on(backend, operands, settings)
        self.check(operands, settings)
        arrays = map(native.asarray, operands, self.operand_dtypes(operands))
        return self._cache.solve(*arrays, **settings)


class _Iterate(_System):
    """By an iterative `method`, which starts from a fifth operand. The rules leave that out.

    The method is Python's code, which no file can hold. It takes SciPy's matrix, a vector, the
    start or None, and whether to transpose the matrix.
    """

    flat_in = (1, 2, 4)

    def batch(
        self, count: int, batched: Sequence[bool], /, *operands: Any, **settings: Any
    ) -> Value:
        def item(i: int) -> Value:
            pairs = zip(operands, batched, strict=True)
            return self(
                *(layout.slice_along(x, 0, i) if is_batched else x for x, is_batched in pairs),
                **settings,
            )

        return layout.stack(list(map(item, range(count))))

    def decompose(self, *operands: Value, method: Any, transposed: bool) -> Value:
        data, indices, indptr, b, *start = map(to_numpy, operands)
        y = method(square_matrix(data, indices, indptr), b, start[0] if start else None, transposed)
        return np.asarray(y, b.dtype)


csr_matmul = _Matmul("csr_matmul")
csr_sampled = _Sampled("csr_sampled")
lu_solve = _Solve("sparse_solve")
iterative_solve = _Iterate("sparse_iterate")


def sparse_solve(
    data: Value, indices: Value, indptr: Value, b: Value, transposed: bool = False
) -> Computed:
    """Solve ``A @ y = b``, or ``A.T @ y = b``, for a square A and a vector or a matrix b.

    Raises
    ------
    numpy.linalg.LinAlgError
        If A is singular to working precision.
    """
    return lu_solve(data, indices, indptr, b, transposed=transposed)
