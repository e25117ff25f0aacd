"""Linear systems in the Jacobian of a residual, by the method that suits its size and pattern.

A *residual* is a subgraph that maps some constants and a real vector to a vector of that length.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from owl._ir.vertex import Subgraph
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions, solvers
from owl._primitives.linalg import swap
from owl._primitives.sparse import csr_matmul, sparse_solve
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import Computed, Value, dtype_of, shape_of
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._modes.dual import FlatFunction
from owl.algodiff._modes.forward import forward_jvp
from owl.algodiff._modes.tape import Tape
from owl.algodiff._solvers.callbacks import called_back, in_terms_of
from owl.algodiff._solvers.primitive import compiled
from owl.backends._native.sparse import FactorCache, square_matrix

_ALWAYS_DENSE, LARGEST_DENSE = 8, 2000  # unknowns
_WIDEST_SPARSE = 250  # entries in a typical row
_SMALLEST_SPARSE = 100  # below that, SuperLU's callback costs more than a dense factorisation
_SHIFT = 1e-3 * np.pi  # of a singular matrix's diagonal, as a share of its largest entry


class Jacobian:
    """The derivative of a residual in its vector, at one point. It can be differentiated too."""

    # Whether each equation has an unknown of its own, and so is a problem in itself.
    is_diagonal = False

    def __init__(self, residual: Subgraph, operands: Sequence[Value]) -> None:
        self._residual, self._operands = residual, operands
        self._function = in_terms_of(residual.run, operands, [len(operands) - 1])
        self._size, self._dtype = shape_of(operands[-1])[0], dtype_of(operands[-1])

    def solve(self, b: Value, *, transposed: bool = False) -> Computed:
        """Divide a vector by it."""
        raise NotImplementedError

    def make_regular(self) -> Value:
        """Become a matrix that gives a finite step. Tell whether this one was that already."""
        return np.True_

    def step(self, r: Value) -> Computed:
        """Divide a residual by it or, if it is singular, by a matrix that is near it."""
        self.make_regular()
        return self.solve(r)

    def reach(self, lengths: Value) -> Value:
        """Estimate how far each equation can change if the unknowns move by some lengths."""
        changes = (self.times(ew.mul(lengths, uneven(self._size, self._dtype, i))) for i in (2, 3))
        return ew.add(*map(ew.abs, changes))

    def transposed_times(self, v: Value) -> Value:
        """Multiply a vector by its transpose."""
        return Tape(self._function, self._operands[-1:], within_rule=True).vjp([v])[0]

    def times(self, v: Value) -> Value:
        """Multiply a vector by it."""
        return forward_jvp(self._function, self._operands[-1:], [v], within_rule=True)[1][0]


def uneven(size: int, dtype: Any, power: float = 2) -> np.ndarray[Any, Any]:
    """Give a direction that is unlikely to be special. Its elements are from 0.5 to 1 in size."""
    waves = np.cos(np.arange(1.0, 1 + size) ** power)
    return np.asarray((waves + np.sign(waves)) / 2, dtype)


def dense_columns(f: FlatFunction, x: Value, *, within_rule: bool = False) -> Value:
    """Differentiate a function of one vector in forward mode. Each row is a Jacobian's column."""
    (size,) = shape_of(x)

    def column(tangents: list[Value]) -> list[Value]:
        return forward_jvp(f, [x], tangents, within_rule=within_rule)[1]

    return map_batch(column, size, [np.eye(size, dtype=dtype_of(x))])[0]


def jacobian_of(residual: Subgraph, operands: Sequence[Value]) -> Jacobian:
    """Linearise a residual, given its constants and its vector."""
    return method_for(residual)(residual, operands)


def method_for(residual: Subgraph) -> type[Jacobian]:
    """Choose how a residual's Jacobian is to be held."""
    (size,) = residual.arguments[-1].shape
    if size <= _ALWAYS_DENSE:
        return _Diagonal if size <= 1 else _Dense
    from owl.algodiff._sparsity.patterns import pattern_of  # which loads scipy.sparse

    with suppress(MemoryError):
        most = min(size**2 // 8, _WIDEST_SPARSE * size)
        pattern = pattern_of(residual, len(residual.arguments) - 1, most=most)
        if pattern.nnz == np.count_nonzero(pattern.diagonal()):
            return _Diagonal
        if size >= _SMALLEST_SPARSE:
            return _Sparse
    return _Dense if size <= LARGEST_DENSE else _Iterative


class _Diagonal(Jacobian):
    is_diagonal = True

    def __init__(self, residual: Subgraph, operands: Sequence[Value]) -> None:
        super().__init__(residual, operands)
        self._entries = self.times(layout.full((self._size,), 1, self._dtype))

    def solve(self, b: Value, *, transposed: bool = False) -> Computed:
        return ew.div(b, self._entries)

    def make_regular(self) -> Value:
        is_regular = ew.logical_and(ew.is_finite(self._entries), ew.not_equal(self._entries, 0))
        self._entries = ew.where(is_regular, self._entries, 1)
        return reductions.min.over(is_regular)


class _Dense(Jacobian):
    def __init__(self, residual: Subgraph, operands: Sequence[Value]) -> None:
        super().__init__(residual, operands)
        self._columns = dense_columns(self._function, operands[-1], within_rule=True)

    def solve(self, b: Value, *, transposed: bool = False) -> Computed:
        matrix = self._columns if transposed else swap(self._columns)
        return layout.reshape(
            solvers.solve(matrix, layout.reshape(b, (self._size, 1))), shape_of(b)
        )

    def reach(self, lengths: Value) -> Value:
        changes = ew.mul(ew.abs(self._columns), layout.reshape(lengths, (self._size, 1)))
        return reductions.sum.over(changes, 0)

    def make_regular(self) -> Value:
        finite = ew.where(is_finite := ew.is_finite(self._columns), self._columns, 0)
        largest = reductions.max.over(ew.abs(finite))
        shift = ew.where(ew.equal(largest, 0), 1, ew.mul(largest, _SHIFT))
        is_regular = ew.is_finite(solvers.log_det(swap(finite)))
        identity = np.eye(self._size, dtype=self._dtype)
        self._columns = ew.add(finite, ew.mul(ew.where(is_regular, 0, shift), identity))
        return ew.logical_and(is_regular, reductions.min.over(is_finite))


class _Sparse(Jacobian):
    def __init__(self, residual: Subgraph, operands: Sequence[Value]) -> None:
        from owl.algodiff._sparsity.entries import jacobian_entries

        super().__init__(residual, operands)
        self._pattern, self._entries = jacobian_entries(residual, operands, len(operands) - 1)

    def solve(self, b: Value, *, transposed: bool = False) -> Computed:
        pattern = self._pattern
        return sparse_solve(
            self._entries, pattern.indices, pattern.indptr, b, transposed=transposed
        )

    def step(self, r: Value) -> Computed:
        operands = [self._entries, self._pattern.indices, self._pattern.indptr, r]
        step: Computed = called_back(partial(_sparse_step, FactorCache()), operands, [r])[0]
        return step

    def reach(self, lengths: Value) -> Value:
        matrix = ew.abs(self._entries), self._pattern.indices, self._pattern.indptr
        return csr_matmul(*matrix, lengths, size=self._size, transposed=False)


def _sparse_step(cache: FactorCache, operands: list[Any]) -> list[Value]:
    from scipy.sparse import eye_array

    entries, indices, indptr, r = operands
    entries = np.where(np.isfinite(entries), entries, 0)
    with suppress(np.linalg.LinAlgError):
        return [cache.solve(entries, indices, indptr, r, transposed=False)]
    shift = _SHIFT * abs(entries).max() or 1
    near = square_matrix(entries, indices, indptr) + shift * eye_array(len(r), format="csr")
    return [cache.solve(near.data, near.indices, near.indptr, r, transposed=False)]


class _Iterative(Jacobian):
    """Solves by GMRES, which needs only products. A solution is itself the root of a residual."""

    def solve(self, b: Value, *, transposed: bool = False) -> Computed:
        def misfit(xs: list[Value]) -> list[Value]:
            *operands, side, v = xs
            at = Jacobian(self._residual, operands)
            return [ew.sub(at.transposed_times(v) if transposed else at.times(v), side)]

        constants = [*self._operands, b]
        linear = Subgraph.traced(misfit, [*constants, b])
        plain = list(map(layout.stop_gradient, constants))
        (v,) = called_back(lambda xs: [_by_gmres(compiled(linear), xs)], plain, [b])
        implicit: Any = PRIMITIVES["implicit"]  # whose rules come back here
        return implicit(*constants, v, np.True_, residual=linear, is_checked=False)[0]


def _by_gmres(misfit: Any, constants: list[Any]) -> Any:
    from scipy.sparse.linalg import LinearOperator, gmres

    *operands, b = constants
    zeros, eps = np.zeros_like(b), np.finfo(b.dtype).eps
    if not np.isfinite(b).all():
        return np.full_like(b, np.nan)
    matrix = LinearOperator(
        (b.size, b.size), lambda v: misfit(*operands, zeros, v.astype(b.dtype))[0], dtype=b.dtype
    )
    v, _ = gmres(matrix, b, rtol=eps**0.8, restart=100, maxiter=20)
    if not np.linalg.norm(matrix @ v - b) <= eps**0.55 * np.linalg.norm(b):
        raise np.linalg.LinAlgError(
            f"GMRES didn't converge on a dense Jacobian of {b.size} unknowns, which is singular or "
            "ill-conditioned. Scale or precondition the equations, or make their Jacobian sparse"
        )
    return v
