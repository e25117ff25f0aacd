"""``solve_ivp`` and ``odeint``, as users call them."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._ir.vertex import Subgraph
from owl._primitives import layout
from owl._tracing.values import FLOAT64, Tracer, Value, shape_of, to_numpy, tracing
from owl.algodiff._solvers.closures import Closure
from owl.numpy._covering.table import (
    Array,
    constant,
    converted,
    covers,
    holds_handles,
    on_data,
    operand,
    require,
)
from owl.scipy._ode.flow import held
from owl.scipy._ode.marching import Report
from owl.scipy._ode.posing import NUMBER, State, posed, real, recorded
from owl.scipy._ode.primitives import solution
from owl.scipy._ode.problem import Problem, joined
from owl.scipy._ode.results import DenseOutput, Trajectory, is_known

_covers = partial(covers, within="scipy.integrate", calls_back=True)

_METHODS = {name: name for name in ("RK23", "RK45", "DOP853", "Radau", "LSODA")} | {"BDF": "Radau"}
_MESSAGES = {
    -1: "Required step size is less than spacing between numbers.",
    0: "The solver successfully reached the end of the integration interval.",
    1: "A termination event occurred.",
}
_NO_MESSAGE = "The outcome differs from run to run or from item to item, so see `status`."
# The Jacobian and its pattern come from the function itself.
_HINTS = frozenset({"jac", "jac_sparsity", "lband", "uband", "min_step"})


@_covers("solve_ivp")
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

    def levels(t: Any, y: Any) -> list[Value]:
        found = (as_value(event(t, y, *extra)) for event in watched)
        return [layout.reshape(layout.cast(x, FLOAT64), ()) for x in found]

    slope = recorded("solve_ivp", [fun, *extra], slopes, state)
    signs = Closure(Subgraph.traced(lambda _: [], [NUMBER, state.spec]), [])
    signs = recorded("solve_ivp", [*watched, *extra], levels, state) if watched else signs
    given = [*slope.constants, *signs.constants, state.start, start, end, t_eval]
    if not _has_tracers([*given, *(x for name, x in options.items() if name not in _HINTS)]):
        call = partial(solve_ivp, fun, method=method, dense_output=dense_output, events=events)
        return _untraced(
            call, (start, end), y0, t_eval=t_eval, vectorized=vectorized, args=args, **options
        )

    problem = posed(
        slope,
        state,
        start,
        joined([end]),
        _method_named(method),
        **_limits(abs(end - start), **options),
    )
    limits = list(map(_limit_of, watched))
    directions = [float(getattr(event, "direction", 0)) for event in watched]
    path = Trajectory(problem, state, end, signs, directions, limits)
    if t_eval is None:
        (t, y), report = path.steps(), path.report
    else:
        t = _checked_times(t_eval, start, end)
        if min(limits, default=np.inf) < np.inf or not len(t):
            report, count = (
                path.report,
                int(np.sum(path.direction * t <= path.direction * path.end)),
            )
            count = count if is_known(report.is_stuck) or not report.is_stuck else len(t)
            y = path.at(t[:count])
        else:
            y, reports = _solved(problem, state, t)
            report, count = Report(*reports[-1]), len(t)
            if is_known(report.is_stuck) and report.is_stuck:
                y = path.at(t[: (count := int(np.sum(reports[:-1, 0] == 0)))])
        t, y = wrap(as_value(t_eval[:count])), y.T

    status = np.where(report.is_stuck > 0, -1, np.where(path.is_stopped, 1, 0) if watched else 0)
    found = [path.occurrences(i) for i in range(len(watched))]
    return OdeResult(
        t=t,
        y=y,
        sol=DenseOutput(path) if dense_output else None,
        t_events=None if events is None else [times for times, _ in found],
        y_events=None if events is None else [states for _, states in found],
        nfev=_count(report.evaluations),
        njev=_count(report.factorings),
        nlu=_count(2 * report.factorings),
        status=_count(status),
        message=_MESSAGES[int(status)] if is_known(status) else _NO_MESSAGE,
        success=bool(status >= 0) if is_known(status) else status >= 0,
    )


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


def _solved(problem: Problem, state: State, times: Any) -> tuple[Any, Any]:
    """Give the states at some times as rows, and the reports from those and from the end."""
    operands = problem._replace(times=as_value(times)).operands
    path, reports = held(solution.call(operands, problem.settings | {"to_end": True}))
    return state.restored(path), constant(reports)


def _count(x: Any) -> Any:
    """Give Python's int, or NumPy's for several, unless the value is yet to be found."""
    x = converted(x, np.int64)
    return int(x) if is_known(x) and not np.ndim(x) else wrap(as_value(x))


def _has_tracers(items: Sequence[Any]) -> bool:
    values = (as_value(x) if holds_handles([x]) else x for x in items)
    return any(isinstance(x, Tracer) for x in values)


def _untraced(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call SciPy's own function, as nothing that it reads has a derivative."""
    token = tracing.set(None)
    try:
        return on_data(original, lambda x: to_numpy(as_value(x)), args, kwargs)
    finally:
        tracing.reset(token)


@_covers("odeint", hints="Dfun col_deriv ml mu hmin ixpr mxstep mxhnil mxordn mxords printmessg")
def _odeint(
    func: Callable[..., Any],
    y0: Array,
    t: Array,
    args: Any = (),
    full_output: bool = False,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Array = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    tfirst: bool = False,
) -> Any:
    from scipy.integrate import ODEintWarning, odeint

    if not isinstance(args, tuple):
        raise TypeError("Extra arguments must be in a tuple.")
    if np.ndim(y0) > 1 or np.ndim(t) != 1:
        raise ValueError("y0 and t must be one-dimensional.")
    if (state := State(y0)).is_complex:
        raise TypeError("y0 must be real; solve_ivp takes a complex one")

    def slopes(t: Any, y: Any) -> list[Value]:
        found = as_value(func(t, y, *args) if tfirst else func(y, t, *args))
        if (count := np.prod(shape_of(found), dtype=int)) != state.size:
            raise RuntimeError(
                f"The size of the array returned by func ({count}) does not match the size of y0 "
                f"({state.size})."
            )
        return [state.packed(found)]

    slope, given = recorded("odeint", [func, *args], slopes, state), [rtol, atol, tcrit, h0, hmax]
    if not _has_tracers([*slope.constants, state.start, t, *given]):
        options = dict(zip(("rtol", "atol", "tcrit", "h0", "hmax"), given, strict=True))
        options |= {"full_output": full_output, "tfirst": tfirst, "mxstep": 2**31 - 1}
        return _untraced(odeint, func, y0, t, args, **options)

    t = real(t)
    sign = np.where(t[-1] < t[0], -1.0, 1.0)
    reason = "The values in t must be monotonically increasing or monotonically decreasing"
    t = require(t, ~(sign * np.diff(t) < 0), reason)
    stops = joined(
        [t[-1]] if tcrit is None else [sign * np.minimum(sign * tcrit, sign * t[-1]), t[-1]]
    )
    rtol, atol = (1.49012e-8 if x is None else x for x in (rtol, atol))
    steps = {"max_step": np.where(hmax == 0, np.inf, hmax), "first_step": abs(h0)}
    problem = posed(slope, state, t[0], stops, "LSODA", rtol=rtol, atol=atol, **steps)
    y, reports = _solved(problem, state, t)
    report, message = Report(*reports[1:-1].T), _NO_MESSAGE
    if is_known(is_stuck := Report(*reports[-1]).is_stuck):
        message = "Repeated error test failures." if is_stuck else "Integration successful."
        if is_stuck:
            warnings.warn(f"{message} The rows that weren't reached are NaN", ODEintWarning, 2)
    if not full_output:
        return y
    counts = {"nst": report.steps, "nfe": report.evaluations, "nje": report.factorings}
    counts |= {"nqu": 5 + 0 * report.steps, "mused": 1 + report.is_implicit}
    times = {"hu": wrap(as_value(report.h)), "tcur": wrap(as_value(report.t))}
    return y, times | {name: _count(x) for name, x in counts.items()} | {"message": message}
