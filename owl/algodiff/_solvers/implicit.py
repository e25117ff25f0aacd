"""Give a root the derivative that the implicit function theorem says it has.

If F(p, z) = 0, then dz = -(dF/dz)^-1 dF/dp dp. The rules state that in primitives, at the result,
which has the same derivative. So they can be differentiated again.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._ir.vertex import Subgraph
from owl._primitives import checks, layout, reductions
from owl._primitives import elementwise as ew
from owl._primitives.indexing import gather
from owl._tracing.values import (
    BOOL,
    INT64,
    Computed,
    Outcome,
    Settings,
    Spec,
    Value,
    dtype_of,
    shape_of,
    strong_spec_of,
)
from owl.algodiff._loops.building import repeated
from owl.algodiff._modes.forward import forward_jvp
from owl.algodiff._solvers.callbacks import in_terms_of
from owl.algodiff._solvers.jacobians import LARGEST_DENSE, Jacobian, jacobian_of, uneven
from owl.algodiff._solvers.newton import OnResidual, all_of, largest, refined
from owl.algodiff._solvers.primitive import mended
from owl.algodiff._solvers.probes import Probing, pulled_back

_NOT_FOUND = (
    "the solver didn't converge to a point where its equations hold, so its answer has no "
    "derivative. Try a better guess or tighter tolerances, and see that the function is smooth"
)
_SINGULAR = (
    "the Jacobian, or a minimum's Hessian, is singular at the solution, which therefore has no "
    "derivative. Look for a multiple root, a kink, or unknowns that the equations don't determine"
)

# Lengths of probes, as powers of the machine's epsilon times the root. The likeliest come first.
_PROBES = np.array([0.4, 0.2, 0.6, 0.07, 0.8, -0.2, -0.45, -0.7, -0.95])
_LARGEST_MISS = 0.01


def with_derivative(
    residual: Subgraph,
    constants: Sequence[Value],
    z: Value,
    is_found: Value = np.True_,
    *,
    is_checked: bool = True,
) -> Computed:
    """Return z, a root of a residual. Unless it `is_found`, its derivative raises an error."""
    operands = [*constants, layout.stop_gradient(z), is_found]
    return _implicit.call(operands, {"residual": residual, "is_checked": is_checked})[0]


def stationary_value(
    objective: Subgraph, residual: Subgraph, constants: Sequence[Value], z: Value, is_found: Value
) -> Computed:
    """Evaluate an objective where it is stationary in z, which is a root of a residual."""
    operands = [*constants, layout.stop_gradient(z), is_found]
    return _envelope.call(operands, {"objective": objective, "residual": residual})[0]


def exact_root(
    residual: Subgraph, constants: Sequence[Value], rough: Value, starts: Sequence[Value]
) -> Computed:
    """Refine another solver's answer, if that can be done, and give it its derivative."""
    z, is_found = refined(residual, constants, rough, starts)
    return with_derivative(residual, constants, ew.where(is_found, z, rough), is_found)


class _Implicit(Probing, OnResidual):
    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        return [Spec(shape_of(operands[-2]), dtype_of(operands[-2]))]

    def decompose(self, *operands: Any, **settings: Any) -> Outcome:
        return [operands[-2]]

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Outcome:
        return [operands[-2]]

    def jvp(
        self, tangents: dict[int, Value], y: Outcome, operands: Sequence[Value], settings: Settings
    ) -> Outcome:
        point, jacobian = _linearised(y[0], operands, settings)
        residual, dz = settings["residual"], None
        for _ in range(_solves(residual)):
            moves = tangents if dz is None else tangents | {len(point) - 1: dz}
            function, xs = in_terms_of(residual.run, point, [*moves]), [point[i] for i in moves]
            (change,) = forward_jvp(function, xs, [*moves.values()], within_rule=True)[1]
            dz = (
                ew.neg(jacobian.solve(change)) if dz is None else ew.sub(dz, jacobian.solve(change))
            )
        return [dz]

    def vjp(
        self,
        varying: Sequence[int],
        dy: dict[int, Value],
        y: Outcome,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        point, jacobian = _linearised(y[0], operands, settings)
        function = in_terms_of(settings["residual"].run, point, varying)
        xs, origins = [operands[i] for i in varying], [settings["origins"][i] for i in varying]
        adjoint = ew.neg(jacobian.solve(dy[0], transposed=True))
        for _ in range(_solves(settings["residual"]) - 1):
            miss = ew.add(jacobian.transposed_times(adjoint), dy[0])
            adjoint = ew.sub(adjoint, jacobian.solve(miss, transposed=True))
        return pulled_back(function, xs, origins, [adjoint], within_rule=True)


class _Envelope(Probing):
    """By the envelope theorem, only its higher derivatives need those of the root."""

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        return [strong_spec_of(y) for y in settings["objective"].results]

    def decompose(self, *operands: Any, **settings: Any) -> Outcome:
        return self._evaluate(operands, settings)

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Outcome:
        objective: Subgraph = settings["objective"]
        return objective.run(operands[:-1])

    def _partial(
        self, positions: Sequence[int], operands: Sequence[Value], settings: Settings
    ) -> tuple[Any, list[Value]]:
        """Give the objective as a function of some constants, and those."""
        *constants, z, is_found = operands
        z = checks.require(z, is_found, RuntimeError, _NOT_FOUND)
        point = [*constants, with_derivative(settings["residual"], constants, z)]
        function = in_terms_of(settings["objective"].run, point, positions)
        return function, [point[i] for i in positions]

    def jvp(
        self, tangents: dict[int, Value], y: Outcome, operands: Sequence[Value], settings: Settings
    ) -> Outcome:
        function, xs = self._partial([*tangents], operands, settings)
        return forward_jvp(function, xs, [*tangents.values()], within_rule=True)[1]

    def vjp(
        self,
        varying: Sequence[int],
        dy: dict[int, Value],
        y: Outcome,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        function, xs = self._partial(varying, operands, settings)
        origins = [settings["origins"][i] for i in varying]
        return pulled_back(function, xs, origins, [dy[0]], within_rule=True)


def _solves(residual: Subgraph) -> int:
    """Count the solves that a derivative takes, all but the first of which refine it.

    The Hessian of a fit has the square of the fit's condition number. A product with it, taken
    factor by factor through the residual, is far more accurate than a solve.
    """
    is_gradient = any(x.primitive is ew.varying for x in residual.body)
    return 3 if is_gradient and 1 < residual.arguments[-1].size <= LARGEST_DENSE else 1


def _linearised(
    z: Value, operands: Sequence[Value], settings: Settings
) -> tuple[list[Value], Jacobian]:
    """Give the residual's operands at a root, and its Jacobian, or refuse that root."""
    *constants, plain, is_found = operands
    residual = settings["residual"]
    if settings["is_checked"]:
        plain = checks.require(plain, is_found, RuntimeError, _NOT_FOUND)
        given = [layout.stop_gradient(x) for x in (*constants, plain)]
        (is_regular,) = _regularity.call(given, {"residual": residual})
        z = checks.require(z, is_regular, np.linalg.LinAlgError, _SINGULAR)
    return [*constants, z], jacobian_of(residual, [*constants, z])


class _Regularity(OnResidual):
    """Tells whether a root is regular, as far as floats can tell.

    It is if a Newton step leads back to it from some nearby point. That point must be far enough to
    outweigh rounding errors and near enough to hide curvature, and at a singular root none is both.
    """

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        return [Spec((), BOOL)]

    def decompose(self, *operands: Any, **settings: Any) -> Outcome:
        return mended(partial(self._probed, **settings), operands, settings["residual"])

    def _probed(self, operands: list[Any], residual: Subgraph) -> list[Value]:
        *constants, z = operands
        jacobian, dtype = jacobian_of(residual, operands), dtype_of(z)
        is_invertible = jacobian.make_regular()
        lengths, each = (np.finfo(dtype).eps ** _PROBES).astype(dtype), jacobian.is_diagonal
        direction = ew.mul(z, uneven(shape_of(z)[0], dtype))

        def leads_back(length: Value) -> Value:
            probe = ew.add(z, ew.mul(direction, length))
            (r,), away = residual.run([*constants, probe]), ew.sub(probe, z)
            miss = largest(ew.sub(jacobian.solve(r), away), each=each)
            return ew.less_equal(miss, ew.mul(largest(away, each=each), _LARGEST_MISS))

        def goes_on(state: list[Value]) -> Value:
            is_open = ew.logical_not(reductions.min.over(state[0]))
            return all_of(is_open, ew.less(state[1], len(lengths)))

        def step(state: list[Value]) -> list[Value]:
            length = gather(lengths, layout.cast(state[1], INT64))
            return [ew.logical_or(state[0], leads_back(length)), ew.add(state[1], 1)]

        passed, _ = repeated(goes_on, step, [leads_back(lengths[0]), 1.0])
        return [all_of(reductions.min.over(passed), is_invertible)]


_implicit, _regularity = _Implicit("implicit"), _Regularity("regularity")
_envelope = _Envelope("envelope")
