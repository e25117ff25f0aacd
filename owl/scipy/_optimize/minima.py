"""SciPy's minimisers."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.values import FLOAT64, Computed, Value, shape_of
from owl.scipy._operands import as_args
from owl.scipy._optimize.optimality import Limits, OfPoint, optimum
from owl.scipy._optimize.search import (
    COUNT,
    FLAG,
    NUMBER,
    Function,
    Model,
    along,
    check_callback,
    covers_search,
    fields_of,
    first_of,
    gradient,
    jacobian,
    scipys,
    searched,
    start_of,
)

_REPORT = {"fun": NUMBER, "success": FLAG, "status": COUNT, "nit": COUNT, "nfev": COUNT}
_GOLDEN = (5**0.5 - 1) / 2


def _cost_of(model: Model) -> OfPoint:
    if model.results[0].size != 1:
        raise ValueError("The user-provided objective function must return a scalar value.")
    return lambda constants, x: layout.cast(layout.reshape(model.result(constants, x), ()), FLOAT64)


def spread(limit: Any, size: int) -> Computed:
    """Read a limit that holds for each of so many things, or one for each."""
    return layout.broadcast_to(layout.ravel(start_of(limit)), (size,))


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


def _slopes(cost: OfPoint, options: dict[str, Any]) -> dict[str, Function]:
    """Give those derivatives of a cost that the user has given."""

    def slope(constants: list[Value], x: Value) -> Value:
        return gradient(partial(cost, constants), x)

    exact: dict[str, Function] = {
        "jac": slope,
        "hess": partial(_jacobian_of, slope),
        "hessp": lambda constants, x, v: along(partial(slope, constants), x, v),
    }
    return {k: f for k, f in exact.items() if callable(options.get(k)) or options.get(k) is True}


def _jacobian_of(f: OfPoint, constants: list[Value], x: Value) -> Value:
    return jacobian(partial(f, constants), x)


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
    check_callback(options)
    is_single = not isinstance(constraints, list | tuple) and constraints is not None
    given = [constraints] if is_single else list(constraints or ())
    rules = list(map(_Constraint.of, given))

    def results(x: Any) -> list[Any]:
        return [fun(x, *args)[0] if has_slope else fun(x, *args), *(rule.f(x) for rule in rules)]

    model = Model("minimize", [fun, args, given], results, start := layout.ravel(start))
    cost, sizes = _cost_of(model), [model.size, *(y.size for y in model.results[1:])]

    def constraint(number: int, constants: list[Value], x: Value) -> Value:
        return layout.cast(layout.ravel(model.result(constants, x, number)), FLOAT64)

    constraints = [partial(constraint, i + 1) for i in range(len(rules))]
    normals, slopes = [partial(_jacobian_of, f) for f in constraints], _slopes(cost, options)

    def joined(constants: list[Value], x: Value) -> Value:
        return layout.concatenate([f(constants, x) for f in constraints], 0)

    pairs = [_ends_of(bounds), *((rule.lower, rule.upper) for rule in rules)]
    ends = [layout.concatenate([*map(spread, side, sizes)], 0) for side in zip(*pairs, strict=True)]

    def run(constants: list[Any], x0: Any, *ends: Any) -> Any:
        plain = partial(model.plain, constants)
        box, *others = zip(*(np.split(end, np.cumsum(sizes)[:-1]) for end in ends), strict=True)
        named = options | model.each_plain(constants, slopes)
        if bounds is not None:
            named["bounds"] = scipys("Bounds")(*box, getattr(bounds, "keep_feasible", False))
        named["constraints"] = [
            scipys("NonlinearConstraint")(
                plain(f), *span, plain(normal), keep_feasible=rule.keep_feasible
            )
            for f, span, normal, rule in zip(constraints, others, normals, rules, strict=True)
        ]
        return fields_of(scipys("minimize")(plain(cost), x0, **named), ["x", *_REPORT])

    found = searched(run, model, [start, *ends], x=start, **_REPORT)
    limits = Limits(ends[0], ends[1], joined if rules else None)
    is_free = bounds is None and not rules
    x, least = optimum(model, cost, found.numbers["x"], [start], None if is_free else limits)
    return found.result(x, fun=least)


def _inside(bounds: Value) -> Computed:
    """Give the point at which a bounded search starts. It never tries the bounds themselves."""
    if shape_of(bounds) != (2,):
        raise ValueError("bounds must have two elements.")
    return reductions.sum.over(ew.mul(bounds, np.array([_GOLDEN, 1 - _GOLDEN])))


@covers_search("minimize_scalar")
def _minimize_scalar(fun: Function, args: Any = (), **options: Any) -> Any:
    args = as_args(args)
    points = {k: start_of(x) for k in ("bracket", "bounds") if (x := options.get(k)) is not None}
    like = _inside(points["bounds"]) if "bounds" in points else first_of(*points.values())
    model = Model("minimize_scalar", [fun, args], lambda x: [fun(x, *args)], like)
    cost = _cost_of(model)

    def run(constants: list[Any], *plain: Any) -> Any:
        named = options | {name: tuple(x) for name, x in zip(points, plain, strict=True)}
        result = scipys("minimize_scalar")(model.plain(constants, cost), **named)
        return fields_of(result, ["x", *_REPORT])

    found = searched(run, model, [*points.values()], x=NUMBER, **_REPORT)
    limits = None
    if "bounds" in points:
        lower, upper = (layout.ravel(layout.slice_along(points["bounds"], 0, i)) for i in (0, 1))
        limits = Limits(lower, upper)
    x, least = optimum(model, cost, found.numbers["x"], [*points.values()], limits)
    return found.result(x, fun=least)


def _bare_minimum(
    name: str,
    func: Function,
    like: Value,
    points: dict[str, Value],
    options: dict[str, Any],
    limits: Limits | None = None,
) -> Any:
    """Serve the older minimisers. They give x, or a tuple that starts with x and its cost."""
    args, is_full = as_args(options.pop("args", ())), options.get("full_output")
    check_callback(options)
    if options.get("retall"):
        raise TypeError("owl can't trace it with the argument 'retall'")
    model = Model(name, [func, args], lambda x: [func(x, *args)], like)
    cost = _cost_of(model)

    def run(constants: list[Any], *plain: Any) -> Any:
        named = options | dict(zip(points, plain, strict=True))
        result = scipys(name)(model.plain(constants, cost), **named)
        return result, result[:2] if is_full else [result, np.nan]

    found = searched(run, model, [*points.values()], x=like, fun=NUMBER)
    best = optimum(model, cost, found.numbers["x"], [*points.values()], limits)
    return found.in_tuple(name, is_full, *best)


@covers_search("fmin")
def _fmin(func: Function, x0: Any, **options: Any) -> Any:
    return _bare_minimum("fmin", func, start := layout.ravel(start_of(x0)), {"x0": start}, options)


@covers_search("fminbound")
def _fminbound(func: Function, x1: Any, x2: Any, **options: Any) -> Any:
    ends = {"x1": start_of(x1), "x2": start_of(x2)}
    limits = Limits(layout.ravel(ends["x1"]), layout.ravel(ends["x2"]))
    return _bare_minimum(
        "fminbound", func, _inside(layout.stack([*ends.values()])), ends, options, limits
    )


def _bracketed(name: str, func: Function, brack: Any = None, **options: Any) -> Any:
    points = {} if brack is None else {"brack": start_of(brack)}
    return _bare_minimum(name, func, first_of(*points.values()), points, options)


for _name in ("brent", "golden"):
    covers_search(_name)(partial(_bracketed, _name))
