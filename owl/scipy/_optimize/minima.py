"""SciPy's minimisers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from owl._primitives import layout
from owl._tracing.values import FLOAT64, Computed, Value, shape_of
from owl.algodiff._modes.forward import forward_jvp
from owl.scipy._optimize.optimality import Limits, OfPoint, optimum
from owl.scipy._optimize.search import (
    COUNT,
    FLAG,
    NUMBER,
    Function,
    Model,
    as_args,
    covers_search,
    fields_of,
    flat,
    gradient,
    jacobian,
    scipys,
    searched,
    start_of,
)

_REPORT = {"fun": NUMBER, "success": FLAG, "status": COUNT, "nit": COUNT, "nfev": COUNT}


def _cost_of(model: Model) -> OfPoint:
    if model.results[0].size != 1:
        raise ValueError("The user-provided objective function must return a scalar value.")
    return lambda constants, x: layout.cast(layout.reshape(model.result(constants, x), ()), FLOAT64)


def spread(limit: Any, size: int) -> Computed:
    """Read a limit that holds for each of so many things, or one for each."""
    return layout.broadcast_to(flat(start_of(limit)), (size,))


def _ends_of(bounds: Any) -> tuple[Any, Any]:
    """Read a ``Bounds``, or a pair of limits for each unknown, in which None means no limit."""
    if bounds is None:
        return -np.inf, np.inf
    if isinstance(bounds, scipys("Bounds")):
        return bounds.lb, bounds.ub
    pairs = [(-np.inf if a is None else a, np.inf if b is None else b) for a, b in bounds]
    return [a for a, _ in pairs], [b for _, b in pairs]


class _Constraint(NamedTuple):
    """Any of SciPy's three forms: ``lower <= f(x) <= upper``."""

    f: Function
    lower: Any
    upper: Any
    keep_feasible: Any = False

    @classmethod
    def of(cls, given: Any) -> "_Constraint":
        if isinstance(given, dict):
            f, args, kind = given["fun"], given.get("args", ()), given["type"].lower()
            if kind not in ("eq", "ineq"):
                raise ValueError(f"Unknown constraint type '{kind}'.")
            return cls(lambda x: f(x, *args), 0.0, 0.0 if kind == "eq" else np.inf)
        is_linear = isinstance(given, scipys("LinearConstraint"))
        f = (lambda x: given.A @ x) if is_linear else given.fun
        return cls(f, given.lb, given.ub, given.keep_feasible)


def _exact_slopes(
    plain: Callable[[Function], Function], cost: OfPoint, asked: Any
) -> dict[str, Any]:
    """Give SciPy owl's derivatives in the place of the user's, which may capture traced values."""

    def slope(constants: list[Value], x: Value) -> Value:
        return gradient(partial(cost, constants), x)

    def curvature(constants: list[Value], x: Value, v: Value) -> Value:
        return forward_jvp(lambda xs: ([slope(constants, xs[0])], []), [x], [v])[1][0]

    exact: dict[str, Function] = {"jac": slope, "hessp": curvature}
    exact["hess"] = lambda constants, x: jacobian(partial(slope, constants), x)
    return {k: plain(f) for k, f in exact.items() if callable(asked.get(k)) or asked.get(k) is True}


@covers_search("minimize")
def _minimize(
    fun: Function,
    x0: Any,
    args: Any = (),
    bounds: Any = None,
    constraints: Any = (),
    **options: Any,
) -> Any:
    start, args, has_slope = start_of(x0), as_args(args), options.get("jac") is True
    if len(shape_of(start)) > 1:
        raise ValueError("'x0' must only have one dimension.")
    is_single = not isinstance(constraints, list | tuple) and constraints is not None
    given = [constraints] if is_single else list(constraints or ())
    rules = list(map(_Constraint.of, given))

    def results(x: Any) -> list[Any]:
        return [fun(x, *args)[0] if has_slope else fun(x, *args), *(rule.f(x) for rule in rules)]

    model = Model("minimize", [fun, args, given], results, start := flat(start))
    cost, sizes = _cost_of(model), [start.size, *(y.size for y in model.results[1:])]

    def constraint(number: int, constants: list[Value], x: Value) -> Value:
        return layout.cast(flat(model.result(constants, x, number)), FLOAT64)

    def joined(constants: list[Value], x: Value) -> Value:
        return layout.concatenate([constraint(i + 1, constants, x) for i in range(len(rules))], 0)

    pairs = [_ends_of(bounds), *((rule.lower, rule.upper) for rule in rules)]
    ends = [layout.concatenate([*map(spread, side, sizes)], 0) for side in zip(*pairs, strict=True)]

    def run(constants: list[Any], x0: Any, *ends: Any) -> Any:
        plain = partial(model.plain, constants)
        box, *others = zip(*(np.split(end, np.cumsum(sizes)[:-1]) for end in ends), strict=True)
        named = options | _exact_slopes(plain, cost, options)
        if bounds is not None:
            named["bounds"] = scipys("Bounds")(*box, getattr(bounds, "keep_feasible", False))
        named["constraints"] = [
            _for_scipy(plain, partial(constraint, i + 1), *others[i], rule.keep_feasible)
            for i, rule in enumerate(rules)
        ]
        return fields_of(scipys("minimize")(plain(cost), x0, **named), ["x", *_REPORT])

    found = searched(run, model, [start, *ends], x=start, **_REPORT)
    limits = Limits(ends[0], ends[1], joined if rules else None)
    is_free = bounds is None and not rules
    x = optimum(model, cost, found.numbers["x"], [start], None if is_free else limits)
    return found.result(x, fun=cost(model.constants, x))


def _for_scipy(plain: Function, f: OfPoint, lower: Any, upper: Any, keep_feasible: Any) -> Any:
    def slopes(constants: list[Value], x: Value) -> Value:
        return jacobian(partial(f, constants), x)

    kind = scipys("NonlinearConstraint")
    return kind(plain(f), lower, upper, plain(slopes), keep_feasible=keep_feasible)


@covers_search("minimize_scalar")
def _minimize_scalar(fun: Function, args: Any = (), **options: Any) -> Any:
    args = as_args(args)
    points = {k: start_of(x) for k in ("bracket", "bounds") if (x := options.get(k)) is not None}
    model = Model("minimize_scalar", [fun, args], lambda x: [fun(x, *args)], np.float64(0))
    cost = _cost_of(model)

    def run(constants: list[Any], *plain: Any) -> Any:
        named = options | {name: tuple(x) for name, x in zip(points, plain, strict=True)}
        result = scipys("minimize_scalar")(model.plain(constants, cost), **named)
        return fields_of(result, ["x", *_REPORT])

    found = searched(run, model, [*points.values()], x=NUMBER, **_REPORT)
    limits = None
    if "bounds" in points:
        limits = Limits(
            *(layout.slice_along(points["bounds"], 0, slice(i, i + 1, 1)) for i in (0, 1))
        )
    x = optimum(model, cost, found.numbers["x"], [*points.values()], limits)
    return found.result(x, fun=cost(model.constants, x))
