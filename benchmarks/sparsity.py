"""Sparse Jacobians and Hessians, whose patterns are known by the time that they are timed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from science import like_numpy
from workloads import Call, Case, Group

Function = Callable[[Any, Any], Any]  # of a namespace and a vector


def laplacian(xp: Any, u: Any) -> Any:
    """Five points, with zeros beyond the edges."""
    wide = xp.pad(u, 1)
    return wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * u


def bratu(side: int, xp: Any, x: Any) -> Any:
    u = xp.reshape(x, (side, side))
    return xp.ravel(laplacian(xp, u) * (side + 1) ** 2 + 6 * xp.exp(u))


def brusselator(side: int, xp: Any, x: Any) -> Any:
    u, v = (xp.reshape(part, (side, side)) for part in (x[: side**2], x[side**2 :]))
    turnover = (u * v - 3.4) * u
    rates = 1 - u + turnover + 10 * laplacian(xp, u), 10 * laplacian(xp, v) - turnover
    return xp.concatenate([xp.ravel(rate) for rate in rates])


def rosenbrock(xp: Any, x: Any) -> Any:
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def cart_pole(knots: int, xp: Any, x: Any) -> Any:
    """The Lagrangian of a swing-up by multiple shooting, with a Runge-Kutta step to each knot."""
    *states, force = (x[i * knots : (i + 1) * knots] for i in range(5))

    def rates(_: Any, angle: Any, speed: Any, spin: Any) -> list[Any]:
        sin, cos = xp.sin(angle), xp.cos(angle)
        push = (force[:-1] + 0.3 * sin * (0.5 * spin**2 + 9.81 * cos)) / (1 + 0.3 * sin**2)
        return [speed, spin, push, -2 * (push * cos + 9.81 * sin)]

    dt, starts = 0.02, [state[:-1] for state in states]
    stages = [rates(*starts)]
    for part in (0.5, 0.5, 1):
        stages.append(rates(*(y + part * dt * k for y, k in zip(starts, stages[-1], strict=True))))
    total, multipliers = xp.sum(x**2), np.random.default_rng(1).standard_normal((4, knots - 1))
    for state, weights, a, b, c, d in zip(states, multipliers, *stages, strict=True):
        total += xp.sum((state[1:] - state[:-1] - dt / 6 * (a + 2 * (b + c) + d)) * weights)
    return total


@dataclass
class Probed:
    """A matrix that the race compares by a product, which it doesn't time."""

    matrix: Any

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.matrix @ np.cos(np.arange(self.matrix.shape[1]))


def with_owl(of: str, f: Function, x: np.ndarray) -> Call:
    import owl

    derivative = getattr(owl, f"sparse_{of}")(partial(f, np))
    return lambda: Probed(derivative(x))


def with_casadi(of: str, f: Function, x: np.ndarray, kind: str) -> Call:
    """SX expands into scalars, and MX keeps whole matrices. Either may be the quicker."""
    import casadi

    xp = like_numpy(casadi)
    xp.concatenate, xp.ravel = casadi.vcat, lambda u: casadi.vec(u.T)
    xp.pad = lambda u, n: casadi.densify(casadi.diagcat(casadi.DM(n, n), u, casadi.DM(n, n)))
    symbol = getattr(casadi, kind).sym("x", x.size)
    y = f(xp, symbol)
    matrix = casadi.hessian(y, symbol)[0] if of == "hessian" else casadi.jacobian(y, symbol)
    function = casadi.Function("f", [symbol], [matrix], {"cse": kind == "MX"})
    buffer, run = function.buffer()
    starts, rows = (np.array(part, np.int32) for part in matrix.sparsity().get_ccs())

    def call() -> Probed:
        entries = np.empty(len(rows))
        buffer.set_arg(0, x.data)
        buffer.set_res(0, entries.data)
        run()
        return Probed(scipy.sparse.csc_array((entries, rows, starts), matrix.shape))

    return call


def sparse(of: str, f: Function, size: int) -> Case:
    """Make the case of a "jacobian" or a "hessian"."""

    def prepare(library: str) -> Call:
        x = np.random.default_rng(0).uniform(0.5, 1.5, size)
        if library == "owl":
            return with_owl(of, f, x)
        return with_casadi(of, f, x, library.removeprefix("casadi-").upper())

    return Case(prepare)


SPARSE = Group(
    ("casadi-sx", "casadi-mx"),
    {
        "Jacobian, Bratu 100x100": sparse("jacobian", partial(bratu, 100), 100**2),
        "Jacobian, Brusselator 2x71x71": sparse("jacobian", partial(brusselator, 71), 2 * 71**2),
        "Hessian, Rosenbrock 10000": sparse("hessian", rosenbrock, 10_000),
        "Hessian, cart-pole 5x2000": sparse("hessian", partial(cart_pole, 2000), 10_000),
    },
    sparse("hessian", rosenbrock, 3),
    mean=1.7,
    worst=1.0,
    tolerance=1e-10,
)
