"""The explicit Runge-Kutta pairs, with the coefficients that SciPy's classes hold."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from owl.scipy._ode.stepping import Method, Piece, Progress, Step, System, Trial, combined

_STIFF_STEP = 2.0  # times the largest eigenvalue. RK45 is stable up to 3.3
_MOST_STIFF_STEPS = 500  # across the span, that are cheaper than to start again implicitly


class _Tableau(NamedTuple):
    """Each stage has a time and weights. Those after the `last` serve only to interpolate."""

    times: list[float]
    weights: list[Any]
    last: int  # the stage at the new state
    errors: list[Any]
    powers: Any  # the weights for each coefficient of the interpolant, from the first
    order: int


@cache
def _tableau(name: str) -> _Tableau:
    import scipy.integrate

    pair = getattr(scipy.integrate, name)
    times, weights, last = [*pair.C, 1.0], [*pair.A, pair.B], pair.n_stages
    if name != "DOP853":
        return _Tableau(times, weights, last, [pair.E], pair.P.T, pair.error_estimator_order)
    # Its interpolant has the basis x, x(1 - x), x²(1 - x), x²(1 - x)², ...
    unit, rise = np.eye(pair.D.shape[1]), np.pad(pair.B, (0, pair.D.shape[1] - last))
    rows = [rise, unit[0] - rise, 2 * rise - unit[0] - unit[last], *pair.D]
    basis, term = np.zeros((len(rows), len(rows))), np.ones(1)
    for i in range(len(rows)):
        term = np.convolve(term, [1, -1] if i % 2 else [0, 1])
        basis[: i + 1, i] = term[1:]
    times, weights = [*times, *pair.C_EXTRA], [*weights, *pair.A_EXTRA]
    errors = [pair.E5, pair.E3]
    return _Tableau(times, weights, last, errors, basis @ rows, pair.error_estimator_order)


class _Memory(NamedTuple):
    stages: list[Any]
    stiffness: Any  # the share of recent steps whose size stability has limited


class Explicit(Method):
    """One of SciPy's pairs. One that `is_wary` gives up once the problem proves to be stiff."""

    def __init__(self, system: System, name: str, is_wary: bool = False) -> None:
        super().__init__(system)
        self._tableau, self._is_wary = _tableau(name), is_wary
        self.order = self._tableau.order

    def blank(self, y: Any) -> _Memory:
        return _Memory([np.zeros(y.shape)] * (self._tableau.last + 1), 0.0)

    def trial(self, old: Progress, h: Any, end: Any) -> Trial:
        system, tableau, stages, states = self.system, self._tableau, [old.f], []
        head = slice(system.rows * system.width)  # as no slope depends on an integral
        for i in range(1, tableau.last + 1):
            if i < tableau.last:
                heads = [k[head] for k in stages]
                states.append(combined(tableau.weights[i], heads, h, onto=old.y[head]))
            else:
                states.append(old.y + combined(tableau.weights[i], stages, h))
            t = end if tableau.times[i] == 1 else old.t + float(tableau.times[i]) * h
            stages.append(system.slope(t, states[-1]))
        scale = system.scale(old.y, states[-1])
        error, *rough = (system.norm(combined(row, stages) / scale) for row in tableau.errors)
        if rough:
            error = np.where(error == 0, 0.0, error * (error / np.hypot(error, 0.1 * rough[0])))
        stiffness = old.last.memory.stiffness
        if self._is_wary:  # the last two stages are at one time, so they show an eigenvalue
            changes = [(x[-1][head] - x[-2][head]) / scale[head] for x in (stages, states)]
            rise, run = map(system.norm, changes)
            stiffness = 0.95 * stiffness + np.where(abs(h) * rise > _STIFF_STEP * run, 0.05, 0.0)
        memory = _Memory(stages, stiffness)
        return Trial(states[-1], stages[-1], abs(h) * error, memory, float(tableau.last))

    def gives_up(self, memory: _Memory, size: Any) -> Any:
        if not self._is_wary:
            return np.False_
        return (memory.stiffness > 0.5) & (_MOST_STIFF_STEPS * size < self.system.span)

    def piece(self, step: Step) -> Piece:
        tableau, stages = self._tableau, list(step.memory.stages)
        for i in range(len(stages), len(tableau.times)):
            y = step.y + combined(tableau.weights[i], stages, step.h)
            stages.append(self.system.slope(step.t + float(tableau.times[i]) * step.h, y))
        return Piece(step.t, step.h, [step.y, *combined(tableau.powers, stages, step.h)])
