"""SciPy's least squares."""

import inspect
from functools import partial
from typing import Any

import numpy as np

from owl._handle.handle import hold
from owl._primitives import elementwise as ew
from owl._primitives import layout, solvers
from owl._primitives.linalg import inv, matmul, swap
from owl._tracing.values import FLOAT64, Computed, Spec, Value, shape_of
from owl.numpy._covering.table import operand
from owl.scipy._operands import finite
from owl.scipy._optimize.minima import spread
from owl.scipy._optimize.optimality import Limits, OfPoint, optimum
from owl.scipy._optimize.roots import matrix_of
from owl.scipy._optimize.search import (
    COUNT,
    FLAG,
    NUMBER,
    Function,
    Model,
    covers_search,
    fields_of,
    flat,
    scipys,
    searched,
    start_of,
    undifferentiable,
)

_LARGEST_DENSE = 1 << 22  # elements of a Jacobian

# Functions of the squared residual.
_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _residuals_and_cost(residuals: Any, options: dict[str, Any]) -> list[Any]:
    loss, scale = options.get("loss", "linear"), options.get("f_scale", 1.0)
    if not callable(loss) and loss not in _LOSSES:
        raise ValueError(f"`loss` must be one of {[*_LOSSES]} or a callable.")
    residuals = np.atleast_1d(operand(residuals))
    squares = np.square(residuals / scale)
    losses = loss(squares)[0] if callable(loss) else _LOSSES[loss](squares)
    return [residuals, 0.5 * scale**2 * np.sum(losses)]


def _cost_of(model: Model) -> OfPoint:
    return lambda constants, x: layout.cast(model.result(constants, x, 1), FLOAT64)


def _limits_of(bounds: Any, size: int) -> Limits | None:
    if bounds is None:
        return None
    lower, upper = (bounds.lb, bounds.ub) if isinstance(bounds, scipys("Bounds")) else bounds
    return Limits(spread(lower, size), spread(upper, size))


def _settings(model: Model, constants: list[Any], options: Any, scale: Any, ends: Any) -> Any:
    """Make the keywords for SciPy. It gets owl's Jacobian in the place of the user's."""
    named = options | ({"bounds": tuple(ends)} if ends else {})
    if "f_scale" in options:
        named["f_scale"] = float(scale)
    if callable(options.get("jac")):
        named["jac"] = model.plain(constants, partial(matrix_of, model))
        if model.results[0].size * model.like.shape[0] > _LARGEST_DENSE:
            named["jac"] = _sparse_matrix_of(model, constants, options.get("method") == "lm")
    return named


def _sparse_matrix_of(model: Model, constants: list[Any], as_dense: bool) -> Function:
    from owl._ir.vertex import Subgraph
    from owl.algodiff._sparsity.entries import jacobian_entries

    patterns = []

    def entries(constants: list[Value], x: Value) -> Value:
        body = Subgraph.traced(lambda xs: [model.result(xs[:-1], xs[-1])], [*constants, x])
        pattern, values = jacobian_entries(body, [*constants, x], len(constants))
        patterns.append(pattern)
        return values

    program = model.plain(constants, entries)

    def matrix(x: Any) -> Any:
        values, (pattern,) = program(x), patterns
        found = type(pattern)((values, pattern.indices, pattern.indptr), pattern.shape, copy=True)
        return found.toarray() if as_dense or 4 * found.nnz > np.prod(found.shape) else found

    return matrix


@covers_search("least_squares")
def _least_squares(
    fun: Function, x0: Any, bounds: Any = None, args: Any = (), kwargs: Any = None, **options: Any
) -> Any:
    if len(shape_of(start := start_of(x0))) > 1:
        raise ValueError("`x0` must have at most 1 dimension.")

    def results(x: Any) -> list[Any]:
        return _residuals_and_cost(fun(x, *args, **(kwargs or {})), options)

    reached = [fun, args, kwargs, options.get("loss"), options.get("f_scale")]
    model = Model("least_squares", reached, results, start := flat(start))
    limits, values = _limits_of(bounds, start.size), Spec(model.results[0].shape, FLOAT64)
    likes = {"x": start, "fun": values, "cost": NUMBER}
    likes |= {"success": FLAG, "status": COUNT, "nfev": COUNT}

    def run(constants: list[Any], x0: Any, scale: Any, *ends: Any) -> Any:
        named = _settings(model, constants, options, scale, ends)
        return fields_of(scipys("least_squares")(model.plain(constants), x0, **named), [*likes])

    given = [start, start_of(options.get("f_scale", 1.0)), *(limits or ())[:2]]
    found = searched(run, model, given, **likes)
    x = optimum(model, _cost_of(model), found.numbers["x"], [start], limits)
    traced = {"fun": model.result(model.constants, x), "cost": model.result(model.constants, x, 1)}
    is_plain_dense = "loss" not in options or options["loss"] == "linear"
    is_plain_dense &= values.shape[0] * start.size <= _LARGEST_DENSE
    if is_plain_dense and options.get("jac_sparsity") is None:
        traced["jac"] = matrix_of(model, model.constants, x)
    return found.result(x, **traced)


@covers_search("curve_fit")
def _curve_fit(
    f: Function,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = None,
    nan_policy: str | None = None,
    **options: Any,
) -> Any:
    is_array = isinstance(xdata, list | tuple | np.ndarray) or hasattr(xdata, "_value")
    xdata, ydata = hold(start_of(xdata)) if is_array else xdata, hold(start_of(ydata))
    if nan_policy == "omit":
        kept = ~(np.isnan(ydata) | np.isnan(xdata).reshape(-1, len(ydata)).any(0))
        xdata, ydata = xdata[..., kept], ydata[kept]
        if np.ndim(sigma):
            sigma = operand(sigma)[np.ix_(*[kept] * np.ndim(sigma))]
    elif nan_policy not in (None, "raise"):
        raise ValueError("nan_policy must be None, 'raise' or 'omit'")
    elif check_finite is not False:
        xdata, ydata = finite(xdata) if is_array else xdata, finite(ydata)
    whiten = _whitening(sigma, ydata.size)
    size = _count_of_parameters(f) if p0 is None else np.size(operand(p0))
    limits = _limits_of(bounds, size)
    starts = [] if p0 is None else [flat(start_of(p0))]

    def results(p: Any) -> list[Any]:
        return _residuals_and_cost(whiten(operand(f(xdata, *p)) - ydata), options)

    reached = [f, xdata, ydata, whiten.args, options.get("loss"), options.get("f_scale")]
    model, is_full = (
        Model("curve_fit", reached, results, np.zeros(size)),
        options.get("full_output"),
    )
    count = model.results[0].size

    def run(constants: list[Any], scale: Any, *given: Any) -> Any:
        named = _settings(model, constants, options, scale, given[len(starts) :])
        residuals, slopes = model.plain(constants), named.get("jac")
        if callable(slopes):
            named |= {"jac": lambda _, *p: slopes(p)} | dict.fromkeys(
                named.keys() & {"col_deriv"}, 0
            )

        def curve(_: object, *p: Any) -> Any:
            return residuals(p)

        curve.__signature__ = inspect.signature(f) if p0 is None else None  # type: ignore[attr-defined]
        named |= {"p0": given[0] if starts else None, "absolute_sigma": absolute_sigma}
        result = scipys("curve_fit")(curve, None, np.zeros(count), check_finite=False, **named)
        return result, result[:2]

    given = [start_of(options.get("f_scale", 1.0)), *starts, *(limits or ())[:2]]
    found = searched(run, model, given, x=model.like, covariance=Spec((size, size), FLOAT64))
    x = optimum(model, _cost_of(model), found.numbers["x"], starts, limits)
    covariance = _covariance(model, x, options, absolute_sigma)
    if is_full:
        return found.in_tuple("curve_fit", True, x, covariance)
    return found._replace(original=()).in_tuple("curve_fit", True, x, covariance)


def _count_of_parameters(f: Function) -> int:
    parameters = inspect.signature(f).parameters.values()
    count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters) - 1
    if count < 1:
        raise ValueError("Unable to determine number of fit parameters.")
    return count


def _whitening(sigma: Any, count: int) -> partial[Any]:
    """Make the function that scales residuals, given their deviations or their covariance."""
    sigma = 1.0 if sigma is None else operand(sigma)
    if np.size(sigma) == 1 or np.shape(sigma) == (count,):
        return partial(np.multiply, 1.0 / sigma)
    if np.shape(sigma) != (count, count):
        raise ValueError("`sigma` has incorrect shape.")
    return partial(np.matmul, np.linalg.inv(np.linalg.cholesky(sigma)))


def _covariance(model: Model, x: Value, options: dict[str, Any], is_absolute: bool) -> Computed:
    """Invert the Gauss-Newton matrix, and scale that by the variance of the residuals."""
    if options.get("loss", "linear") != "linear":  # SciPy's then has weights of its own making
        return undifferentiable(np.zeros(shape_of(x) * 2), x)
    slopes = matrix_of(model, model.constants, x)
    (count, size), normal = slopes.shape, matmul(swap(slopes), slopes)
    is_regular = ew.is_finite(solvers.log_det(layout.stop_gradient(normal)))
    inverse = ew.where(is_regular, inv(ew.where(is_regular, normal, np.eye(size))), np.nan)
    if is_absolute:
        return inverse
    return ew.mul(
        inverse, ew.div(model.result(model.constants, x, 1), (count - size) / 2 or np.nan)
    )
