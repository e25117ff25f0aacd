"""The linear systems of an implicit step, whose matrices are ``shift * I - h * jacobian``."""

from typing import Any

import numpy as np

from owl._primitives import solvers
from owl._tracing.values import Value
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._modes.forward import forward_jvp
from owl.numpy._covering.table import applied
from owl.scipy._ode.flow import bare, held
from owl.scipy._ode.problem import joined, parts_of, steadied
from owl.scipy._ode.stepping import System


class Matrices:
    """Solves with a real shift and a complex one. Every row of the state has the same Jacobian."""

    def __init__(self, system: System, real: float, pair: complex) -> None:
        self._system, self._real, self._pair = system, real, pair

    def blank(self) -> Any:
        """Give something like the factors."""
        raise NotImplementedError

    def factors(self, t: Any, y: Any, h: Any) -> Any:
        """Prepare to solve for a step of size h from a state."""
        raise NotImplementedError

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

    def _real_rows(self, factors: Any, rows: Any) -> Any:
        raise NotImplementedError

    def _complex_rows(self, factors: Any, real: Any, imag: Any) -> list[Any]:
        raise NotImplementedError

    def _parted(self, x: Any) -> tuple[Any, list[Any]]:
        end = self._system.rows * self._system.width
        return x[:end].reshape(self._system.rows, -1), [x[end:]] * (end < x.size)

    def _products(self, t: Any, y: Any, directions: Any) -> Any:
        """Multiply each row of a plain matrix by the Jacobian of the user's own equations."""
        problem = self._system.problem
        t, y = self._system.origin(t) if self._system.origin else (t, y)
        count = len(problem.constants) + 1

        def derivative(xs: list[Value]) -> list[Value]:
            def slope(ys: list[Value]) -> tuple[list[Value], list[Value]]:
                return problem.slope.run([*xs[:count], *ys, *xs[count + 1 :]])[:1], []

            def product(tangents: list[Value]) -> list[Value]:
                return forward_jvp(slope, [xs[count]], tangents, within_rule=True)[1]

            return map_batch(product, len(directions), [directions])

        arguments = bare([*problem.constants, t, *parts_of(y, problem.blocks)])
        (products,) = held(steadied(derivative, arguments).run(arguments))
        return np.where(abs(products) < np.inf, products, 0.0)  # it need only be roughly right


class _Dense(Matrices):
    """Keeps the transposed inverses, since a loop can carry those, and apply them quickly."""

    def blank(self) -> list[Any]:
        return [np.zeros((self._system.width,) * 2)] * 3

    def factors(self, t: Any, y: Any, h: Any) -> list[Any]:
        size = self._system.width
        unit = np.eye(size)
        scaled = h * self._products(t, y, unit)
        scaled = scaled.T if self._system.origin else scaled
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


def matrices_for(system: System, real: float, pair: complex) -> Matrices:
    """Choose how to solve the systems with two shifts."""
    return _Dense(system, real, pair)
