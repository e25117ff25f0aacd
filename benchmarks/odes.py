"""The gradient of a misfit through an adaptive ODE solver, for diffrax and CasADi's CVODES too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from workloads import Call, Case, Group, import_jax

RTOL, ATOL = 1e-8, 1e-10
MOST_FORWARD = 20  # parameters, beyond which a peer's forward mode is left out

Gradient = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Problem:
    slope: Callable[[Any, Any, Any], Any]  # of a function that joins vectors, y and the parameters
    start: np.ndarray
    parameters: np.ndarray
    times: np.ndarray
    is_stiff: bool = False


def predators(join: Any, y: Any, p: Any) -> Any:
    return join([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])])


def robertson(join: Any, y: Any, p: Any) -> Any:
    spent, made = 0.04 * p[0] * y[0] - 1e4 * p[2] * y[1] * y[2], 3e7 * p[1] * y[1] ** 2
    return join([-spent, spent - made, made])


def spreading(join: Any, y: Any, p: Any) -> Any:
    """Fisher's equation on a ring, with a growth rate at each point."""
    return 5 * (join([y[1:], y[:1]]) + join([y[-1:], y[:-1]]) - 2 * y) + p * y * (1 - y)


def with_owl(problem: Problem) -> Gradient:
    import owl
    from owl.scipy.integrate import solve_ivp

    def misfit(p: Any) -> Any:
        method, span = "Radau" if problem.is_stiff else "RK45", (0, problem.times[-1])

        def slope(_: Any, y: Any) -> Any:
            return problem.slope(np.hstack, y, p)

        path = solve_ivp(slope, span, problem.start, method, problem.times, rtol=RTOL, atol=ATOL)
        return np.sum((path.y - 0.5) ** 2)

    return owl.compile(owl.grad(misfit))


def with_diffrax(problem: Problem, is_forward: bool) -> Gradient:
    jax = import_jax()
    import diffrax

    term = diffrax.ODETerm(lambda _, y, p: problem.slope(jax.numpy.hstack, y, p))
    method = diffrax.Kvaerno5() if problem.is_stiff else diffrax.Tsit5()
    options = {
        "saveat": diffrax.SaveAt(ts=problem.times),
        "stepsize_controller": diffrax.PIDController(RTOL, ATOL),
        "adjoint": diffrax.ForwardMode() if is_forward else diffrax.RecursiveCheckpointAdjoint(),
    }

    def misfit(p: Any) -> Any:
        end = problem.times[-1]
        path = diffrax.diffeqsolve(term, method, 0, end, None, problem.start, p, **options)
        return ((path.ys - 0.5) ** 2).sum()

    return jax.jit((jax.jacfwd if is_forward else jax.grad)(misfit))


def with_casadi(problem: Problem, is_forward: bool) -> Gradient:
    """CVODES needs a tenth of the others' tolerances to be as accurate."""
    import casadi

    y, p = casadi.SX.sym("y", problem.start.size), casadi.SX.sym("p", problem.parameters.size)
    system = {"x": y, "p": p, "ode": problem.slope(casadi.vcat, y, p)}
    options: dict[str, Any] = {"reltol": RTOL / 10, "abstol": ATOL / 10, "max_num_steps": 10**5}
    if not problem.is_stiff:
        options |= {"linear_multistep_method": "adams", "nonlinear_solver_iteration": "functional"}
    solve = casadi.integrator("solve", "cvodes", system, 0, problem.times, options)
    q = casadi.MX.sym("q", p.shape)
    misfit = casadi.sumsqr(solve(x0=problem.start, p=q)["xf"] - 0.5)
    if is_forward:
        return casadi.Function("slopes", [q], [casadi.jtimes(misfit, q, casadi.DM.eye(q.numel()))])
    return casadi.Function("slopes", [q], [casadi.gradient(misfit, q)])


def fitted(problem: Problem) -> Case:
    """Make a problem's case. Results are compared as float32, as no solver is exact."""

    def prepare(library: str) -> Call:
        name, _, mode = library.partition("-")
        if mode == "forward" and problem.parameters.size > MOST_FORWARD:
            raise NotImplementedError("left out: many parameters")
        peer = {"diffrax": with_diffrax, "casadi": with_casadi}.get(name)
        gradient = peer(problem, mode == "forward") if peer else with_owl(problem)
        return lambda: np.asarray(gradient(problem.parameters), np.float32).ravel()

    return Case(prepare)


RING = np.linspace(0, 2 * np.pi, 200, endpoint=False)
ODES = Group(
    ("diffrax-reverse", "diffrax-forward", "casadi-forward", "casadi-reverse"),
    {
        "predators, 4 parameters": fitted(
            Problem(predators, np.ones(2), np.array([1.5, 1, 3, 1]), np.arange(1.0, 21))
        ),
        "Robertson, stiff": fitted(
            Problem(robertson, np.eye(3)[0], np.ones(3), np.logspace(-1, 4, 6), is_stiff=True)
        ),
        "spreading, 200 parameters": fitted(
            Problem(
                spreading, 0.1 + 0.09 * np.sin(3 * RING), 1 + np.cos(RING) / 2, np.arange(1.0, 6)
            )
        ),
    },
    fitted(Problem(predators, np.ones(2), np.ones(4), np.ones(1))),
    mean=1.5,
    worst=0.7,
    tolerance=1e-4,
)
