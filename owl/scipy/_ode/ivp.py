"""``solve_ivp``, as users call it."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._ir.vertex import Subgraph
from owl._primitives import layout
from owl._tracing.values import FLOAT64, Value
from owl.algodiff._solvers.closures import Closure
from owl.numpy._covering.table import Array, covers, fresh, operand, require
from owl.scipy._ode.marching import Report
from owl.scipy._ode.posing import State, are_plain, left_to_scipy, posed, real, recorded
from owl.scipy._ode.problem import joined
from owl.scipy._ode.results import (
    NO_MESSAGE,
    DenseOutput,
    Trajectory,
    Watch,
    as_count,
    is_known,
    solved,
)

_METHODS = {name: name for name in ("RK23", "RK45", "DOP853", "Radau", "LSODA")} | {"BDF": "Radau"}
_MESSAGES = {
    -1: "Required step size is less than spacing between numbers.",
    0: "The solver successfully reached the end of the integration interval.",
    1: "A termination event occurred.",
}
# The Jacobian and its pattern come from the function itself.
_HINTS = frozenset({"jac", "jac_sparsity", "lband", "uband", "min_step"})


@covers("solve_ivp", within="scipy.integrate", calls_back=True)
def _solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Array,
    method: Any = "RK45",
    t_eval: Array = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    from scipy.integrate import solve_ivp
    from scipy.integrate._ivp.ivp import OdeResult

    try:
        extra = () if args is None else (*args,)
    except TypeError:
        raise TypeError("`args` must be a tuple, such as `args=(a,)`") from None
    if np.ndim(y0) != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    start, end = (real(operand(t)).reshape(()) for t in t_span)
    state, watched = State(y0), [events] if callable(events) else list(events or ())

    def slopes(t: Any, y: Any) -> list[Value]:
        return [state.packed(as_value(fun(t, y[:, None] if vectorized else y, *extra)))]

    slope = recorded("solve_ivp", [fun, *extra], slopes, start, state)
    watch = _watch(watched, extra, start, state)
    given = [state.start, start, end, t_eval, *(options[x] for x in options.keys() - _HINTS)]
    if are_plain([*slope.constants, *watch.values.constants, *given]):
        rest = method, t_eval, dense_output, events, vectorized, args
        return left_to_scipy(solve_ivp, fun, (start, end), y0, *rest, **options)

    limits = _limits(abs(end - start), **options)
    problem = posed(slope, state, start, joined([end]), _method_named(method), **limits)
    path = Trajectory(problem, state, end, watch)
    t = None if t_eval is None else _checked_times(t_eval, start, end)
    if t is None or path.may_stop or not len(t):
        (t, y), report = path.steps() if t is None else path.outputs(t), path.report
    else:
        y, reports = solved(problem, state, t)
        report = Report(*reports[-1])
        has_failed = is_known(report.is_stuck) and report.is_stuck
        t, y = path.outputs(t) if has_failed else (wrap(as_value(fresh(t_eval))), y.T)

    status = np.where(report.is_stuck > 0, -1, np.where(path.may_stop and path.is_stopped, 1, 0))
    found = [path.occurrences(i) for i in range(len(watched))]
    return OdeResult(
        t=wrap(as_value(t)) if is_known(status) else t,
        y=y,
        sol=DenseOutput(path) if dense_output else None,
        t_events=None if events is None else [times for times, _ in found],
        y_events=None if events is None else [states for _, states in found],
        nfev=as_count(report.evaluations),
        njev=as_count(report.factorings),
        nlu=as_count(2 * report.factorings),
        status=as_count(status),
        message=_MESSAGES[int(status)] if is_known(status) else NO_MESSAGE,
        success=bool(status >= 0) if is_known(status) else status >= 0,
    )


def _watch(events: Sequence[Any], extra: Sequence[Any], start: Any, state: State) -> Watch:
    def values(t: Any, y: Any) -> list[Value]:
        found = (as_value(event(t, y, *extra)) for event in events)
        return [layout.reshape(layout.cast(x, FLOAT64), ()) for x in found]

    if not events:
        return Watch(
            Closure(Subgraph.traced(lambda _: [], [as_value(start), state.spec]), []), (), ()
        )
    directions = tuple(float(getattr(event, "direction", 0)) for event in events)
    closure = recorded("solve_ivp", [*events, *extra], values, start, state)
    return Watch(closure, directions, tuple(map(_limit_of, events)))


def _method_named(method: Any) -> str:
    is_scipys = getattr(method, "__module__", "").startswith("scipy.integrate")
    if (name := method.__name__ if is_scipys else method) not in _METHODS:
        raise ValueError(f"`method` must be one of {', '.join(_METHODS)}, for owl to trace it")
    return _METHODS[name]


def _limits(
    span: Any,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = np.inf,
    first_step: Any = None,
    **others: Any,
) -> dict[str, Any]:
    if unknown := ", ".join(f"`{name}`" for name in others if name not in _HINTS):
        warnings.warn(f"The following arguments have no effect: {unknown}.", stacklevel=2)
    if first_step is not None:
        first_step = require(real(first_step), first_step > 0, "`first_step` must be positive.")
        first_step = require(first_step, first_step <= span, "`first_step` exceeds bounds.")
    first_step = 0.0 if first_step is None else first_step
    return {"rtol": rtol, "atol": atol, "max_step": max_step, "first_step": first_step}


def _limit_of(event: Any) -> float:
    """Tell how many zeros of an event end the solution."""
    terminal = getattr(event, "terminal", None) or 0
    if terminal < 0 or terminal != int(terminal):
        raise ValueError(
            "The `terminal` attribute of each event must be a boolean or positive integer."
        )
    return float(terminal or np.inf)


def _checked_times(t_eval: Any, start: Any, end: Any) -> Any:
    if np.ndim(t_eval) != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    t = real(t_eval)
    is_outside = (t < np.minimum(start, end)) | (t > np.maximum(start, end))
    t = require(t, ~is_outside, "Values in `t_eval` are not within `t_span`.")
    is_sorted = (np.sign(end - start) * np.diff(t) > 0) | (start == end)
    return require(t, is_sorted, "Values in `t_eval` are not properly sorted.")
