"""``odeint``, as users call it."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._tracing.values import Value, shape_of
from owl.numpy._covering.table import Array, covers, require
from owl.scipy._ode.marching import Report
from owl.scipy._ode.posing import State, are_plain, left_to_scipy, posed, real, recorded
from owl.scipy._ode.problem import joined
from owl.scipy._ode.results import NO_MESSAGE, as_count, is_known, solved

_TOLERANCE = 1.49012e-8


@covers("odeint", within="scipy.integrate", calls_back=True)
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
    **hints: Any,
) -> Any:
    """The `hints`, such as ``Dfun`` and ``mxstep``, steer LSODA, and can't change the solution."""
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

    t = real(t)
    slope = recorded("odeint", [func, *args], slopes, t[0], state)
    options = {"rtol": rtol, "atol": atol, "tcrit": tcrit, "h0": h0, "hmax": hmax}
    if are_plain([*slope.constants, state.start, t, *options.values()]):
        options |= hints | {"full_output": full_output, "tfirst": tfirst}
        return left_to_scipy(odeint, func, y0, t, args, **options)

    sign = np.where(t[-1] < t[0], -1.0, 1.0)
    reason = "The values in t must be monotonically increasing or monotonically decreasing"
    t = require(t, ~(sign * np.diff(t) < 0), reason)
    critical = [] if tcrit is None else [np.where(sign * tcrit < sign * t[-1], tcrit, t[-1])]
    rtol, atol = (_TOLERANCE if x is None else x for x in (rtol, atol))
    steps = {"max_step": np.where(hmax == 0, np.inf, hmax), "first_step": abs(h0)}
    problem = posed(
        slope, state, t[0], joined([*critical, t[-1]]), "LSODA", rtol=rtol, atol=atol, **steps
    )
    y, reports = solved(problem, state, t)
    report, message = Report(*reports[1:-1].T), NO_MESSAGE
    if is_known(is_stuck := Report(*reports[-1]).is_stuck):
        message = "Repeated error test failures." if is_stuck else "Integration successful."
        if is_stuck:
            warnings.warn(f"{message} The rows that weren't reached are NaN", ODEintWarning, 2)
    if not full_output:
        return y
    counts = {"nst": report.steps, "nfe": report.evaluations, "nje": report.factorings}
    counts |= {"nqu": 5 + 0 * report.steps, "mused": 1 + report.is_implicit}
    times = {"hu": wrap(as_value(report.h)), "tcur": wrap(as_value(report.t))}
    return y, times | {name: as_count(x) for name, x in counts.items()} | {"message": message}
