"""SciPy's root finders."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._handle.handle import hold, wrap
from owl._ir.vertex import Subgraph
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.values import COMPLEX128, Computed, Spec, Value, dtype_of, shape_of
from owl.algodiff._packing import Packing
from owl.algodiff._solvers.implicit import exact_root
from owl.scipy._operands import as_args
from owl.scipy._optimize.optimality import optimum
from owl.scipy._optimize.search import (
    COUNT,
    FLAG,
    Found,
    Function,
    Model,
    along,
    check_callback,
    covers_search,
    fields_of,
    first_of,
    scipys,
    searched,
    start_of,
    valued,
)

_COUNTS = {"converged": FLAG, "iterations": COUNT, "function_calls": COUNT}


def _model(caller: str, f: Function, args: Any, like: Value, has_slope: bool = False) -> Model:
    """Record a function. One that `has_slope` returns that too, and owl finds it for itself."""
    args = as_args(args)

    def results(x: Any) -> list[Any]:
        return [f(x, *args)[0] if has_slope else f(x, *args)]

    model = Model(caller, [f, args], results, like)
    if model.results[0].dtype.kind == "c" and dtype_of(like).kind != "c":
        return Model(caller, [f, args], results, layout.cast(like, COMPLEX128))
    return model


def _exact(model: Model, x: Value, starts: Sequence[Value], *, is_step: bool = False) -> Computed:
    """Find the root that SciPy's x stands for, with its derivative."""
    packing = Packing([model.like])

    def misfit(xs: list[Value]) -> list[Value]:
        (z,) = packing.unpacked(xs[-1])
        y = layout.cast(layout.ravel(model.result(xs[:-1], z)), model.like.dtype)
        return [packing.packed([ew.sub(y, layout.ravel(z)) if is_step else y])]

    if model.is_traced:
        residual = Subgraph.traced(misfit, [*model.constants, packing.vector])
        (x,) = packing.unpacked(exact_root(residual, model.constants, packing.packed([x]), starts))
    model.settle(x)
    return x


def _slopes(model: Model, options: dict[str, Any]) -> dict[str, Function]:
    """Give those derivatives of a function of separate numbers that the user has given."""

    def slope(f: Function, constants: list[Value], x: Value) -> Value:
        return along(partial(f, constants), x, layout.full(shape_of(x), 1, dtype_of(x)))

    first = partial(slope, model.result)
    exact: dict[str, Function] = {"fprime": first, "fprime2": partial(slope, first)}
    return {name: f for name, f in exact.items() if options.get(name)}


def _root_results(found: Found, root: Value, method: str) -> Any:
    report = found.original
    if report is None:  # whose `flag`, being text, can't be known
        report = scipys("RootResults")(0.0, 0, 0, 0, method)
        del report["flag"]
        report.update({name: wrap(found.numbers[name]) for name in _COUNTS})
    report.root = hold(valued(root, found.numbers["root"]))
    return report


def _bracketed(name: str, f: Function, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    is_full, ends = options.pop("full_output", False), [start_of(a), start_of(b)]
    model = _model(name, f, args, first_of(*ends))

    def run(constants: list[Any], a: Any, b: Any) -> Any:
        _, report = scipys(name)(model.plain(constants), a, b, full_output=True, **options)
        return fields_of(report, ["root", *_COUNTS])

    found = searched(run, model, ends, root=model.like, **_COUNTS)
    report = _root_results(found, _exact(model, found.numbers["root"], ends), name)
    return (report.root, report) if is_full else report.root


for _name in ("bisect", "brenth", "brentq", "ridder", "toms748"):
    covers_search(_name)(partial(_bracketed, _name))


@covers_search("root_scalar")
def _root_scalar(f: Function, args: Any = (), **options: Any) -> Any:
    points = {k: start_of(x) for k in ("bracket", "x0", "x1") if (x := options.get(k)) is not None}
    if options.get("fprime2") is True:
        options["fprime"] = True
    like = layout.cast(
        first_of(*points.values()), np.result_type(float, *map(dtype_of, points.values()))
    )
    model = _model("root_scalar", f, args, like, has_slope=options.get("fprime") is True)
    slopes = _slopes(model, options)

    def run(constants: list[Any], *plain: Any) -> Any:
        given: dict[str, Any] = (
            options | model.each_plain(constants, slopes) | dict(zip(points, plain, strict=True))
        )
        if "bracket" in points:  # SciPy 1.14 asks for its truth value
            given["bracket"] = list(given["bracket"])
        return fields_of(scipys("root_scalar")(model.plain(constants), **given), ["root", *_COUNTS])

    found = searched(run, model, [*points.values()], root=model.like, **_COUNTS)
    root = _exact(model, found.numbers["root"], [*points.values()])
    return _root_results(found, root, options.get("method", "root_scalar"))


@covers_search("newton")
def _newton(func: Function, x0: Any, args: Any = (), x1: Any = None, **options: Any) -> Any:
    starts = [start_of(x) for x in (x0, x1) if x is not None]
    model, is_full = _model("newton", func, args, starts[0]), options.get("full_output")
    slopes = _slopes(model, options)

    def run(constants: list[Any], x0: Any, x1: Any = None) -> Any:
        given = options | model.each_plain(constants, slopes)
        result = scipys("newton")(model.plain(constants), x0, x1=x1, **given)
        return result, [result[0] if is_full else result]

    found = searched(run, model, starts, root=model.like)
    result = found.in_tuple("newton", is_full, _exact(model, found.numbers["root"], starts))
    if is_full and hasattr(found.original, "_make"):  # for an array of guesses
        return found.original._make(result)
    if is_full:
        result[1].root = result[0]
    return result


@covers_search("fixed_point")
def _fixed_point(func: Function, x0: Any, args: Any = (), **options: Any) -> Any:
    model = _model("fixed_point", func, args, start := start_of(x0))

    def run(constants: list[Any], x0: Any) -> Any:
        return None, [scipys("fixed_point")(model.plain(constants), x0, **options)]

    (x,) = searched(run, model, [start], x=model.like).numbers.values()
    return hold(valued(_exact(model, x, [start], is_step=True), x))


@covers_search("fsolve")
def _fsolve(func: Function, x0: Any, args: Any = (), **options: Any) -> Any:
    model = _model("fsolve", func, args, start := layout.ravel(start_of(x0)))
    is_full = options.get("full_output")

    def run(constants: list[Any], x0: Any) -> Any:
        exact = {"fprime": model.plain(constants, model.matrix), "col_deriv": False}
        given = options | exact if options.get("fprime") else options
        result = scipys("fsolve")(model.plain(constants), x0, **given)
        return result, [result[0] if is_full else result]

    found = searched(run, model, [start], x=model.like)
    return found.in_tuple("fsolve", is_full, _exact(model, found.numbers["x"], [start]))


@covers_search("root")
def _root(fun: Function, x0: Any, args: Any = (), jac: Any = None, **options: Any) -> Any:
    check_callback(options)
    is_minpack = options.get("method", "hybr").lower() in ("hybr", "lm")
    start = layout.ravel(start_of(x0)) if is_minpack else start_of(x0)
    model = _model("root", fun, args, start, has_slope=bool(jac) and not callable(jac))
    values = Spec((model.results[0].size,), model.like.dtype)
    likes = {"x": model.like, "fun": values if is_minpack else model.like}
    likes |= {"success": FLAG, "status": COUNT, "nfev": COUNT}

    def run(constants: list[Any], x0: Any) -> Any:
        given = dict(options)
        if jac:
            given["jac"] = model.plain(constants, model.matrix)
            given["options"] = {
                k: x for k, x in (options.get("options") or {}).items() if k != "col_deriv"
            }
        return fields_of(scipys("root")(model.plain(constants), x0, **given), [*likes])

    found = searched(run, model, [start], **likes)
    if values.shape[0] > model.size:  # "lm" then finds the best fit

        def cost(constants: list[Value], x: Value) -> Value:
            return reductions.sum.over(ew.sqr(model.result(constants, x)))

        x = optimum(model, cost, found.numbers["x"], [start]).x
    else:
        x = _exact(model, found.numbers["x"], [start])
    return found.result(x, fun=model.result(model.constants, x))
