"""The linear systems of an implicit step, whose matrices are ``shift * I - h * jacobian``."""

from typing import Any

import numpy as np

from owl._ir.vertex import Subgraph
from owl._primitives import solvers
from owl._primitives.sparse import sparse_solve
from owl._tracing.values import Value
from owl.algodiff._modes.tape import Tape
from owl.algodiff._solvers.callbacks import in_terms_of
from owl.algodiff._solvers.jacobians import dense_columns
from owl.numpy._covering.table import applied
from owl.scipy._ode.equations import steadied
from owl.scipy._ode.flow import bare, held
from owl.scipy._ode.problem import joined
from owl.scipy._ode.stepping import System

_LARGEST_CHEAP = 8  # unknowns, whose factors cost about one of Newton's iterations
_SMALLEST_SPARSE = 80  # unknowns. Below that, SuperLU's overhead outweighs dense inverses
_WIDEST = 1000  # entries in a row


class Matrices:
    """Solves with a real shift and a complex one. Every row of the state has the same Jacobian."""

    def __init__(self, system: System, real: float, pair: complex) -> None:
        self._system, self._real, self._pair = system, real, pair
        # How far the factors may be out. Newton's method then converges at about that rate.
        self.slack = 1e-3 if system.width <= _LARGEST_CHEAP else 0.15
        self._slope, self._is_transposed = system.problem.slope, system.origin is not None

    def blank(self) -> Any:
        """Give something like the factors."""
        raise NotImplementedError

    def factors(self, t: Any, y: Any, h: Any) -> Any:
        """Prepare to solve for a step of size h from a state."""
        system = self._system
        if system.origin:
            t, y = system.origin(t)
        constants = system.problem.constants[: len(self._slope.arguments) - 2]
        arguments = bare([*constants, t, y[: system.width]])
        (entries,) = held(steadied(self._jacobian, arguments).run(arguments))
        # The Jacobian need only be roughly right, so an infinite slope may count as none.
        return self._factors(h * np.where(abs(entries) < np.inf, entries, 0.0))

    def real(self, factors: Any, side: Any) -> Any:
        """Solve the real system."""
        rows, integrals = self._parted(side)
        return joined([self._real_rows(factors, rows), *(x / self._real for x in integrals)])

    def complex(self, factors: Any, real: Any, imag: Any) -> list[Any]:
        """Solve the complex system, by parts."""
        (real, first), (imag, second), inverse = *map(self._parted, (real, imag)), 1 / self._pair
        parts = [[x] for x in self._complex_rows(factors, real, imag)]
        for a, b in zip(first, second, strict=True):
            parts[0].append(inverse.real * a - inverse.imag * b)
            parts[1].append(inverse.real * b + inverse.imag * a)
        return list(map(joined, parts))

    def _parted(self, x: Any) -> tuple[Any, list[Any]]:
        end = self._system.rows * self._system.width
        return x[:end].reshape(self._system.rows, -1), [x[end:]] * (end < x.size)

    def _jacobian(self, arguments: list[Value]) -> list[Value]:
        raise NotImplementedError

    def _factors(self, scaled: Any) -> Any:
        raise NotImplementedError

    def _real_rows(self, factors: Any, rows: Any) -> Any:
        raise NotImplementedError

    def _complex_rows(self, factors: Any, real: Any, imag: Any) -> list[Any]:
        raise NotImplementedError


class _Dense(Matrices):
    """Keeps the transposed inverses, since a loop can carry those, and apply them quickly."""

    def blank(self) -> list[Any]:
        return [np.zeros((self._system.width,) * 2)] * 3

    def _jacobian(self, arguments: list[Value]) -> list[Value]:
        slope = in_terms_of(self._slope.run, arguments, [len(arguments) - 1])
        return [dense_columns(slope, arguments[-1], within_rule=True)]

    def _factors(self, scaled: Any) -> list[Any]:
        scaled, size = scaled.T if self._is_transposed else scaled, len(scaled)
        unit = np.eye(size)
        real, imag = self._pair.real * unit - scaled, self._pair.imag * unit
        both = _solved(np.block([[real, -imag], [imag, real]]), np.eye(2 * size, size))
        return [_solved(self._real * unit - scaled, unit), both[:size], both[size:]]

    def _real_rows(self, factors: Any, rows: Any) -> Any:
        return rows @ factors[0]

    def _complex_rows(self, factors: Any, real: Any, imag: Any) -> list[Any]:
        _, a, b = factors
        return [real @ a - imag @ b, real @ b + imag @ a]


def _solved(matrix: Any, sides: Any) -> Any:
    """Solve a system. A singular one gives NaN, so that the step is tried again, and no error."""
    is_singular = applied(solvers.det_sign, matrix) == 0
    regular = np.where(is_singular, np.eye(len(matrix)), matrix)
    return np.where(is_singular, np.nan, applied(solvers.solve, regular, sides))


class _Sparse(Matrices):
    """Keeps the entries. A sparse solve finds its factors again while those stay the same."""

    def __init__(self, system: System, real: float, pair: complex, pattern: Any) -> None:
        from scipy.sparse import eye_array

        super().__init__(system, real, pair)
        self._known, numbered = pattern, pattern.astype(np.int64)
        numbered.data[:] = 2 * np.arange(1, pattern.nnz + 1)
        self._pattern = (numbered + eye_array(system.width, dtype=np.int64)).tocsr()
        self._sources, self._diagonal = np.divmod(self._pattern.data, 2)

    def blank(self) -> Any:
        return np.zeros(self._pattern.nnz)

    def _jacobian(self, arguments: list[Value]) -> list[Value]:
        from owl.algodiff._sparsity.entries import entries_on  # which loads SciPy

        slope = in_terms_of(self._slope.run, arguments, [len(arguments) - 1])
        return [entries_on(Tape(slope, arguments[-1:], within_rule=True), self._known)]

    def _factors(self, scaled: Any) -> Any:
        return joined([np.zeros(1), scaled])[self._sources]

    def _real_rows(self, factors: Any, rows: Any) -> Any:
        return self._solved(self._real * self._diagonal - factors, rows)

    def _complex_rows(self, factors: Any, real: Any, imag: Any) -> list[Any]:
        found = self._solved(self._pair * self._diagonal - factors, real + 1j * imag)
        return [found.real, found.imag]

    def _solved(self, entries: Any, rows: Any) -> Any:
        pattern = self._pattern.indices, self._pattern.indptr
        return held(sparse_solve(bare(entries), *pattern, bare(rows.T), self._is_transposed)).T


def _sparse_pattern(slope: Subgraph) -> Any:
    from owl.algodiff._sparsity.patterns import pattern_of  # which loads SciPy

    if (size := slope.results[0].size) < _SMALLEST_SPARSE:
        return None
    try:
        return pattern_of(slope, len(slope.arguments) - 1, most=size * min(size // 4, _WIDEST))
    except MemoryError:
        return None


def are_affordable(slope: Subgraph) -> bool:
    """Tell whether a problem that may well not be stiff can spare the room for its matrices."""
    return slope.results[0].size <= _WIDEST or _sparse_pattern(slope) is not None


def matrices_for(system: System, real: float, pair: complex) -> Matrices:
    """Choose how to solve the systems with two shifts."""
    pattern = _sparse_pattern(system.problem.slope)
    return _Dense(system, real, pair) if pattern is None else _Sparse(system, real, pair, pattern)
