"""A minimum is a root of the gradient, with the limits that bind held as equations.

Those are the conditions of Karush, Kuhn and Tucker. Their unknowns are x, and a multiplier for each
constraint. A *side* is -1 for a lower limit that binds, 1 for an upper one, and else 0.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from owl._ir.vertex import Subgraph
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.values import FLOAT64, Computed, Spec, Tracer, Value, shape_of, to_numpy
from owl.algodiff._solvers.implicit import stationary_value, with_derivative
from owl.algodiff._solvers.newton import refined
from owl.scipy._optimize.search import FLAG, Model, gradient, jacobian, scipys, searched

OfPoint = Callable[[list[Value], Value], Value]  # maps a model's constants and x

# How near a limit may leave SciPy's answer, and yet bind. Interior-point methods stay well inside.
_REACHES = (1e-8, 1e-5, 1e-3, 1e-1)
_MOST_CORRECTIONS = 8


class Limits(NamedTuple):
    """Bounds on the elements of x, and then on those of some `constraints`."""

    lower: Value
    upper: Value
    constraints: OfPoint | None = None


class Optimum(NamedTuple):
    """A minimum and its cost, with their derivatives."""

    x: Computed
    cost: Computed


def optimum(
    model: Model, cost: OfPoint, x: Value, starts: Sequence[Value], limits: Limits | None = None
) -> Optimum:
    """Find the minimum that SciPy's x stands for."""
    shape, constants, x = shape_of(x), model.constants, layout.ravel(x)
    if limits and (model.is_traced or any(isinstance(end, Tracer) for end in limits)):
        x, least = _Conditions(model, cost, limits, shape_of(x)[0]).solved(x, starts)
    elif model.is_traced:
        objective = Subgraph.traced(lambda xs: [cost(xs[:-1], xs[-1])], [*constants, x])
        residual = Subgraph.traced(
            lambda xs: [gradient(partial(cost, xs[:-1]), xs[-1])], [*constants, x]
        )
        z, is_found = refined(residual, constants, x, starts)
        x = with_derivative(residual, constants, ew.where(is_found, z, x), is_found)
        least = stationary_value(objective, residual, constants, x, is_found)
    else:
        least = cost(constants, x)
    model.settle(x)
    return Optimum(layout.reshape(x, shape), least)


class _Conditions:
    def __init__(self, model: Model, cost: OfPoint, limits: Limits, size: int) -> None:
        self._model, self._cost, self._limits, self._size = model, cost, limits, size
        self._vector = vector = Spec(shape_of(limits.lower), FLOAT64)
        self._residual = Subgraph.traced(self._misfit, [*model.constants, vector, vector, vector])

    def solved(self, x: Value, starts: Sequence[Value]) -> tuple[Value, Computed]:
        """Refine x, and give it and its cost their derivatives."""
        lower, upper, _ = self._limits
        likes = {"z": self._vector, "sides": self._vector, "is_found": FLAG}
        found = searched(self._settled, self._model, [x, lower, upper, *starts], **likes)
        z, sides, is_found = found.numbers.values()
        operands = [*self._model.constants, sides, _targets(sides, lower, upper)]
        objective = Subgraph.traced(self._lagrangian, [*operands, z])
        x, _ = self._parted(with_derivative(self._residual, operands, z, is_found))
        return x, stationary_value(objective, self._residual, operands, z, is_found)

    def _lagrangian(self, xs: list[Value]) -> list[Value]:
        """Give the cost, in a form that is stationary in z. Bounds that bind stand in for x."""
        *constants, sides, targets, z = xs
        held, aims = self._parted(targets)
        x, multipliers = self._parted(z)
        x = ew.where(ew.equal(self._parted(sides)[0], 0), x, held)
        return [self._penalised(constants, multipliers, aims, x)]

    def _penalised(
        self, constants: list[Value], multipliers: Value, aims: Value, x: Value
    ) -> Value:
        if not self._limits.constraints:
            return self._cost(constants, x)
        terms = ew.mul(multipliers, ew.sub(self._limits.constraints(constants, x), aims))
        return ew.add(self._cost(constants, x), reductions.sum.over(terms))

    def _parted(self, vector: Value) -> list[Value]:
        ends = slice(0, self._size, 1), slice(self._size, self._vector.shape[0], 1)
        return [layout.slice_along(vector, 0, part) for part in ends]

    def _limited(self, constants: list[Value], x: Value) -> Computed:
        """List all that has limits."""
        x, constraints = layout.ravel(x), self._limits.constraints
        return layout.concatenate([x, constraints(constants, x)], 0) if constraints else x

    def _forces(self, constants: list[Value], x: Value, multipliers: Value) -> Computed:
        """List what presses each thing against its upper limit. It is 0 for one that is free."""
        lagrangian = partial(self._penalised, constants, multipliers, 0.0)
        return layout.concatenate([ew.neg(gradient(lagrangian, layout.ravel(x))), multipliers], 0)

    def _misfit(self, xs: list[Value]) -> list[Value]:
        *constants, sides, targets, z = xs
        x, multipliers = self._parted(z)
        gaps = ew.sub(self._limited(constants, x), targets)
        return [ew.where(ew.equal(sides, 0), self._forces(constants, x, multipliers), gaps)]

    def _settled(self, constants: list[Any], x: Any, lower: Any, upper: Any, *starts: Any) -> Any:
        """Find which limits bind, by refining x under a guess at that and correcting the guess."""
        plain, size = partial(self._model.plain, constants), self._size
        limited, forces = plain(self._limited), plain(self._forces)
        values, is_fixed, tried = limited(x), lower == upper, set()
        for reach in _REACHES:
            room = reach * np.maximum(np.abs(values), 1)
            sides = np.where(upper - values < values - lower, 1.0, -1.0)
            sides *= (np.minimum(upper - values, values - lower) <= room) | is_fixed
            for _ in range(_MOST_CORRECTIONS):
                if sides.tobytes() in tried:
                    break
                tried.add(sides.tobytes())
                sides, multipliers = self._balanced(constants, x, sides, is_fixed)
                rough = np.concatenate([x, multipliers])
                operands = [*constants, sides, _targets(sides, lower, upper)]
                answer = refined(self._residual, operands, rough, starts, near=size)
                z, is_found = map(to_numpy, answer)
                if not np.isfinite(z).all():
                    break
                now = limited(z[:size])
                slack = 1e-10 * np.maximum(np.abs(now), 1)
                is_pulled = (sides * forces(z[:size], z[size:]) < 0) & ~is_fixed
                broken = np.where(
                    sides == 0, (now > upper + slack) * 1.0 - (now < lower - slack), 0
                )
                if is_found and not is_pulled.any() and not broken.any():
                    return None, [z, sides, True]
                sides = np.where(is_pulled, 0, sides) + broken
        return None, [np.concatenate([x, np.zeros(len(lower) - size)]), np.zeros(len(lower)), False]

    def _balanced(self, constants: list[Any], x: Any, sides: Any, is_fixed: Any) -> tuple[Any, Any]:
        """Free the limits that others imply, and estimate the multipliers of the rest."""
        size, forces = self._size, np.zeros(len(sides))
        if not sides[size:].any():
            return sides, forces[size:]
        normals = self._model.plain(constants, self._slopes)(x)
        pull = self._model.plain(constants, self._forces)(x, forces[size:])[:size]
        if np.linalg.matrix_rank(normals[sides != 0]) < np.count_nonzero(sides):
            # Non-negative least squares puts the load on independent limits.
            pushes = np.concatenate(
                [sides[:, None] * normals, -(sides[:, None] * normals)[is_fixed]]
            )
            loads = scipys("nnls")(pushes.T, pull)[0][: len(sides)]
            wanted = [*np.flatnonzero(is_fixed), *np.flatnonzero((loads > 0) & ~is_fixed)]
            sides = np.where(_independent(normals, wanted), sides, 0)
        forces[sides != 0] = np.linalg.lstsq(normals[sides != 0].T, pull)[0]
        return sides, forces[size:]

    def _slopes(self, constants: list[Value], x: Value) -> Computed:
        return jacobian(partial(self._limited, constants), layout.ravel(x))


def _independent(rows: Any, wanted: Sequence[Any]) -> Any:
    """Mark those of some rows that no earlier ones among them add up to."""
    basis, marks = rows[:0], np.zeros(len(rows), bool)
    for i in wanted:
        rest = rows[i] - basis @ rows[i] @ basis
        if (length := np.linalg.norm(rest)) > 1e-8 * np.linalg.norm(rows[i]):
            basis, marks[i] = np.vstack([basis, rest / length]), True
    return marks


def _targets(sides: Value, lower: Value, upper: Value) -> Computed:
    return ew.where(ew.less(sides, 0), lower, ew.where(ew.greater(sides, 0), upper, 0))
