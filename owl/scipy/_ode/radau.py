"""The implicit method: Radau IIA of order 5.

See Hairer and Wanner, *Solving Ordinary Differential Equations II*, section IV.8. The unknowns are
the *rises* of the state to three times in the step, through which a cubic then passes. In a basis
of eigenvectors, Newton's system for them falls apart into a real one and a complex one.
"""

from typing import Any, NamedTuple

import numpy as np

from owl.scipy._ode.flow import repeat, when
from owl.scipy._ode.matrices import matrices_for
from owl.scipy._ode.stepping import EPS, Method, Piece, Progress, Step, System, Trial, combined

_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_POWERS = np.arange(1, 4)
_CUBIC = np.linalg.inv(_NODES[:, None] ** _POWERS)  # maps the rises to its coefficients
_SLOPES = _POWERS * _NODES[:, None] ** (_POWERS - 1) @ _CUBIC  # and to its slopes at the nodes
_MIDWAY = 0.4  # near where it strays furthest from the solution

_MOST_ITERATIONS = 10
_NEWTON_TOLERANCE = 0.01  # as a share of the step's
_FURTHEST = 20.0  # of its own lengths that a cubic is followed for a first guess
_DIVERGED = 10.0  # the error that halves a step


def _eigenbasis() -> tuple[float, complex, Any]:
    values, vectors = np.linalg.eig(_SLOPES)
    real, pair = np.argmin(abs(values.imag)), np.argmax(values.imag)
    basis = np.stack([vectors[:, real].real, vectors[:, pair].real, -vectors[:, pair].imag], 1)
    return float(values[real].real), complex(values[pair]), basis


_REAL, _COMPLEX, _BASIS = _eigenbasis()
_TO_BASIS = np.linalg.inv(_BASIS)


class _Memory(NamedTuple):
    rises: list[Any]
    factors: Any
    factored_size: Any  # the step that the factors are for, or NaN if they are stale
    iterations: Any


class _Iterate(NamedTuple):
    rises: list[Any]
    change: Any  # the norm of the latest
    rate: Any
    count: Any
    has_converged: Any


class Radau(Method):
    """Newton's matrix leaves out how one block depends on another, which costs an iteration."""

    order = 3
    is_implicit = True

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self._matrices = matrices_for(system, _REAL, _COMPLEX)

    def blank(self, y: Any) -> _Memory:
        return _Memory([np.zeros(y.shape)] * 3, self._matrices.blank(), np.nan, 0.0)

    def piece(self, step: Step) -> Piece:
        return Piece(step.t, step.h, [step.y, *combined(_CUBIC, step.memory.rises)])

    def trial(self, old: Progress, h: Any, end: Any) -> Trial:
        system, memory = self.system, old.last.memory
        is_stale = ~(abs(h - memory.factored_size) <= self._matrices.slack * abs(h))
        factors = when(is_stale, self._matrices.factors, [old.t, old.y, h], memory.factors)
        found = self._solved(old, h, end, factors)
        y = old.y + found.rises[-1]
        error = self._error(old, h, found.rises, factors, system.scale(old.y, y))
        is_slow = ~found.has_converged | (
            (found.count > 2) & (found.rate > 1.5 * self._matrices.slack)
        )
        memory = _Memory(
            [np.where(found.has_converged, rise, 0.0) for rise in found.rises],
            factors,
            np.where(is_slow, np.nan, np.where(is_stale, h, memory.factored_size)),
            found.count,
        )
        error = np.where(found.has_converged, error, _DIVERGED)
        factorings = np.where(is_stale, 1.0, 0.0)
        return Trial(y, system.slope(end, y), error, memory, 3 * found.count + 2, factorings)

    def adjusted(self, factor: Any, memory: _Memory) -> Any:
        caution = (2 * _MOST_ITERATIONS + 1) / (2 * _MOST_ITERATIONS + memory.iterations)
        has_factors = memory.factored_size == memory.factored_size
        return np.where(has_factors & (factor > 0.95) & (factor < 1.25), 1.0, factor * caution)

    def _solved(self, old: Progress, h: Any, end: Any, factors: Any) -> _Iterate:
        """Find the rises by Newton's method, from where the last cubic leads."""
        system, last = self.system, self.piece(old.last)
        times = [*(old.t + float(node) * h for node in _NODES[:2]), end]
        is_near = (h != 0) & (abs(h) <= _FURTHEST * abs(last.h))
        guess = [np.where(is_near, last.at(t) - last.at(old.t), 0.0) for t in times]
        noise = 10 * EPS / system.rtol
        tolerance = np.maximum(noise, _NEWTON_TOLERANCE)

        def iterated(now: _Iterate) -> _Iterate:
            defects = [
                combined(-row, now.rises) + h * system.slope(t, old.y + rise)
                for t, rise, row in zip(times, now.rises, _SLOPES, strict=True)
            ]
            first, *pair = combined(_TO_BASIS, defects)
            solved = [self._matrices.real(factors, first), *self._matrices.complex(factors, *pair)]
            changes = combined(_BASIS, solved)
            rises = [rise + change for rise, change in zip(now.rises, changes, strict=True)]
            largest = np.maximum(np.maximum(abs(changes[0]), abs(changes[1])), abs(changes[2]))
            change = system.norm(largest / system.scale(old.y, old.y + rises[-1]))
            rate = change / now.change
            is_close = (now.count > 0) & (rate * change < (1 - rate) * tolerance)
            return _Iterate(rises, change, rate, now.count + 1, is_close | (change <= noise))

        def goes_on(now: _Iterate) -> Any:
            is_hopeful = (now.count < 3) | ((now.rate < 1) & (now.count < _MOST_ITERATIONS))
            return is_hopeful & ~now.has_converged

        return repeat(goes_on, iterated, _Iterate(guess, np.inf, 0.0, 0.0, np.False_))

    def _error(self, old: Progress, h: Any, rises: list[Any], factors: Any, scale: Any) -> Any:
        """Estimate the error from how far the cubic is from meeting the equations.

        The usual estimate looks at the start alone. A stiff solution passes that with steps so long
        that only their ends are right, so this looks midway too.
        """
        midway = combined(_MIDWAY**_POWERS @ _CUBIC, rises, onto=old.y)
        errors = []
        for share, f in (0.0, old.f), (_MIDWAY, self.system.slope(old.t + _MIDWAY * h, midway)):
            defect = combined(-_POWERS * share ** (_POWERS - 1) @ _CUBIC, rises) + h * f
            errors.append(abs(self._matrices.real(factors, defect)))
        return self.system.norm(np.maximum(*errors) / scale)
