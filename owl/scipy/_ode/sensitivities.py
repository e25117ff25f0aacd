"""The problems whose solutions are derivatives, and the tolerances that those are held to.

The errors of a derivative are controlled as the solution's are. Its absolute tolerance is in
proportion to the tangent or the adjoint that it starts from, so the size of that doesn't matter.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.values import FLOAT64, Value, data_if_known, shape_of
from owl.scipy._ode.equations import Derivation, bases
from owl.scipy._ode.problem import Problem
from owl.scipy._ode.stepping import EPS

_TIGHT_RTOL = 1e-7  # from which the eighth order takes fewer evaluations than the fifth


def along(problem: Problem, tangents: dict[int, Value]) -> Problem:
    """Add the sensitivities along tangents of some blocks and constants, by their positions."""
    operands = problem.operands
    starts = [tangents.get(i, layout.zeros_like(operands[i])) for i in problem.block_positions]
    varying = [i for i, position in enumerate(problem.constant_positions) if position in tangents]
    changes = [tangents[problem.constant_positions[i]] for i in varying]
    shares = [_largest(ew.div(dx, _unit(operands[i]))) for i, dx in tangents.items()]
    scale = _positive(reduce(ew.maximum, shares), 1.0)
    return problem._replace(
        blocks=[*problem.blocks, *starts],
        atols=[*problem.atols, *(ew.mul(atol, scale) for atol in _atols(problem))],
        constants=[*problem.constants, *changes],
        method=_method(problem),
        derivations=(*problem.derivations, Derivation((*varying,))),
    )


def in_each(problem: Problem, positions: Sequence[int]) -> Problem:
    """Add the sensitivities to every element of some blocks and constants, along a first axis."""
    operands = problem.operands
    total = sum(math.prod(shape_of(operands[i])) for i in positions)
    basis = dict(zip(positions, bases([operands[i] for i in positions], total), strict=True))
    starts = [
        basis.get(i, np.zeros((total, *shape_of(operands[i])))) for i in problem.block_positions
    ]
    varying = [i for i, position in enumerate(problem.constant_positions) if position in basis]
    units = _flat([_unit(operands[i]) for i in positions])
    atols = [ew.div(x, layout.with_item_rank(units, len(shape_of(x)))) for x in _atols(problem)]
    return problem._replace(
        blocks=[*problem.blocks, *starts],
        atols=[*problem.atols, *atols],
        method=_method(problem),
        derivations=(*problem.derivations, Derivation((*varying,), total)),
    )


def adjoint_atol(
    problem: Problem, paths: Sequence[Value], weights: Sequence[Value], varying: Sequence[int]
) -> Value:
    """Give the tolerance of the blocks' adjoints, and then of the `varying` constants'.

    An error that large, times a change as large as its variable, moves the weighted sum as far as
    an error of atol in one output does.
    """
    rtol, errors, sizes = _rtol(problem), [], []
    for start, path, weight, atol in zip(
        problem.blocks, paths, weights, _atols(problem), strict=True
    ):
        peak = ew.maximum(ew.abs(start), reductions.max.over(ew.abs(path), 0))
        errors.append(_largest(ew.mul(weight, ew.add(atol, ew.mul(peak, 100 * EPS)))))
        sizes.append(ew.add(peak, ew.div(atol, rtol)))
    sizes += [_unit(problem.constants[i]) for i in varying]
    return layout.stop_gradient(ew.div(_positive(reduce(ew.maximum, errors), 1.0), _flat(sizes)))


def _method(problem: Problem) -> str:
    """Choose how to integrate sensitivities, which need only meet the tolerance."""
    limits = data_if_known(problem.limits)
    is_tight = limits is not None and limits[0] <= _TIGHT_RTOL
    return "DOP853" if is_tight and problem.method == "RK45" else problem.method


def _rtol(problem: Problem) -> Value:
    return layout.slice_along(problem.limits, 0, 0)


def _atols(problem: Problem) -> list[Value]:
    """A sensitivity starts at zero, where a relative tolerance alone can't be met."""
    return [_positive(atol, ew.sqr(_rtol(problem))) for atol in problem.atols]


def _unit(x: Value) -> Value:
    """Give the change in a variable whose effect must be right to within atol."""
    return ew.maximum(ew.abs(layout.stop_gradient(_firm(x))), 1.0)


def _firm(x: Any) -> Any:
    return layout.cast(x, getattr(x, "dtype", FLOAT64))


def _largest(x: Value) -> Value:
    return reductions.max.over(ew.abs(layout.stop_gradient(x)))


def _positive(x: Value, otherwise: Value) -> Value:
    return ew.where(ew.less(0, x), x, otherwise)


def _flat(xs: Sequence[Value]) -> Any:
    return layout.concatenate([layout.ravel(x) for x in xs], 0)
