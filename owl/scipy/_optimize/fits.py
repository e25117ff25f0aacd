"""SciPy's least squares."""

import inspect
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._handle.foreign import numbers_of
from owl._handle.handle import Traced, hold, wrap
from owl._ir.vertex import Subgraph
from owl._primitives import elementwise as ew
from owl._primitives import layout, solvers
from owl._primitives.linalg import inv, matmul, swap
from owl._tracing.values import FLOAT64, Computed, Spec, Value, shape_of
from owl.algodiff._solvers.callbacks import called_back
from owl.numpy._covering.table import operand
from owl.scipy._operands import as_args, finite
from owl.scipy._optimize.minima import spread
from owl.scipy._optimize.optimality import Limits, OfPoint, optimum
from owl.scipy._optimize.search import (
    COUNT,
    FLAG,
    NUMBER,
    Function,
    Model,
    check_callback,
    covers_search,
    fields_of,
    scipys,
    searched,
    start_of,
    undifferentiable,
    valued,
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
    residuals = np.atleast_1d(operand(numbers_of(residuals)))
    squares = np.square(residuals / scale)
    losses = loss(squares)[0] if callable(loss) else _LOSSES[loss](squares)
    return [residuals, 0.5 * scale**2 * np.sum(losses)]


def _is_linear(options: dict[str, Any]) -> bool:
    return bool(options.get("loss", "linear") == "linear")


def _cost_of(model: Model) -> OfPoint:
    return lambda constants, x: layout.cast(model.result(constants, x, 1), FLOAT64)


def _limits_of(bounds: Any, size: int) -> Limits | None:
    if bounds is None:
        return None
    lower, upper = (bounds.lb, bounds.ub) if isinstance(bounds, scipys("Bounds")) else bounds
    return Limits(spread(lower, size), spread(upper, size))


class _Keywords:
    """Makes those of SciPy's search. It gets owl's Jacobian in the place of the user's."""

    def __init__(self, model: Model, options: dict[str, Any]) -> None:
        self._model, self._options = model, options
        self._pattern: Any = None
        self.scale = start_of(options.get("f_scale", 1.0))
        self.is_small = model.results[0].size * model.size <= _LARGEST_DENSE

    def given(self, constants: list[Any], scale: Any, ends: Sequence[Any]) -> dict[str, Any]:
        named = self._options | ({"bounds": tuple(ends)} if ends else {})
        if "f_scale" in named:
            named["f_scale"] = float(scale)
        if callable(named.get("jac")):
            named.pop("col_deriv", None)
            is_dense = self.is_small or named.get("method") == "lm"
            dense = self._model.plain(constants, self._model.matrix)
            named["jac"] = dense if is_dense else partial(self._sparse, constants)
        return named

    def _sparse(self, constants: list[Any], x: Any) -> Any:
        entries, pattern = self._model.plain(constants, self._entries)(x), self._pattern
        matrix = type(pattern)((entries, pattern.indices, pattern.indptr), pattern.shape, copy=True)
        return matrix.toarray() if 4 * matrix.nnz > math.prod(matrix.shape) else matrix

    def _entries(self, constants: list[Value], x: Value) -> Value:
        from owl.algodiff._sparsity.entries import jacobian_entries  # which loads scipy.sparse

        operands = [*constants, x]
        body = Subgraph.traced(lambda xs: [self._model.result(xs[:-1], xs[-1])], operands)
        self._pattern, entries = jacobian_entries(body, operands, len(constants))
        return entries


@covers_search("least_squares")
def _least_squares(
    fun: Function, x0: Any, bounds: Any = None, args: Any = (), kwargs: Any = None, **options: Any
) -> Any:
    if len(shape_of(start := start_of(x0))) > 1:
        raise ValueError("`x0` must have at most 1 dimension.")
    check_callback(options)

    def results(x: Any) -> list[Any]:
        return _residuals_and_cost(fun(x, *args, **(kwargs or {})), options)

    reached = [fun, args, kwargs, options.get("loss"), options.get("f_scale")]
    model = Model("least_squares", reached, results, start := layout.ravel(start))
    limits, values = _limits_of(bounds, model.size), Spec(model.results[0].shape, FLOAT64)
    likes = {"x": start, "fun": values, "cost": NUMBER}
    likes |= {"success": FLAG, "status": COUNT, "nfev": COUNT}
    keywords = _Keywords(model, options)

    def run(constants: list[Any], x0: Any, scale: Any, *ends: Any) -> Any:
        named = keywords.given(constants, scale, ends)
        return fields_of(scipys("least_squares")(model.plain(constants), x0, **named), [*likes])

    found = searched(run, model, [start, keywords.scale, *(limits or ())[:2]], **likes)
    x, cost = optimum(model, _cost_of(model), found.numbers["x"], [start], limits)
    traced = {"fun": model.result(model.constants, x), "cost": cost}
    if keywords.is_small and _is_linear(options) and options.get("jac_sparsity") is None:
        traced["jac"] = model.matrix(model.constants, x)
    return found.result(x, **traced)


@covers_search("leastsq")
def _leastsq(func: Function, x0: Any, args: Any = (), **options: Any) -> Any:
    args, start = as_args(args), layout.ravel(start_of(x0))
    model = Model("leastsq", [func, args], lambda x: _residuals_and_cost(func(x, *args), {}), start)

    def run(constants: list[Any], x0: Any) -> Any:
        exact = {"Dfun": model.plain(constants, model.matrix), "col_deriv": False}
        named = options | exact if options.get("Dfun") else options
        result = scipys("leastsq")(model.plain(constants), x0, **named)
        return result, [result[0], result[-1]]

    found = searched(run, model, [start], x=start, status=COUNT)
    x = optimum(model, _cost_of(model), found.numbers["x"], [start]).x
    if not options.get("full_output"):
        return found.in_tuple("leastsq", False, x), wrap(found.numbers["status"])
    best, covariance, *rest = found.in_tuple("leastsq", True, x)
    if covariance is not None:
        covariance = hold(valued(_covariance(model, x, {}, is_absolute=True), covariance))
    return best, covariance, *rest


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
    xdata, ydata, sigma = _data(xdata, ydata, sigma, check_finite is not False, nan_policy)
    whiten = _whitening(sigma, ydata.size)
    size = _count_of_parameters(f) if p0 is None else np.size(operand(p0))
    limits = _limits_of(bounds, size)
    starts = [] if p0 is None else [layout.ravel(start_of(p0))]

    def results(p: Any) -> list[Any]:
        return _residuals_and_cost(whiten(operand(numbers_of(f(xdata, *p))) - ydata), options)

    reached = [f, xdata, ydata, whiten.args, options.get("loss"), options.get("f_scale")]
    model = Model("curve_fit", reached, results, starts[0] if starts else np.ones(size))
    count, keywords = model.results[0].size, _Keywords(model, options)

    def run(constants: list[Any], scale: Any, *given: Any) -> Any:
        named = keywords.given(constants, scale, given[len(starts) :])
        residuals = model.plain(constants)
        if callable(named.get("jac")):
            named["jac"] = lambda _, *p: model.plain(constants, model.matrix)(p)

        def curve(_: object, *p: Any) -> Any:
            return residuals(p)

        curve.__signature__ = inspect.signature(f) if p0 is None else None  # type: ignore[attr-defined]
        named |= {"p0": given[0] if starts else None, "absolute_sigma": absolute_sigma}
        result = scipys("curve_fit")(curve, None, np.zeros(count), check_finite=False, **named)
        return result, result[:2]

    given = [keywords.scale, *starts, *(limits or ())[:2]]
    found = searched(run, model, given, x=model.like, covariance=Spec((size, size), FLOAT64))
    x = optimum(model, _cost_of(model), found.numbers["x"], starts, limits).x
    covariance = _covariance(model, x, options, absolute_sigma)
    if options.get("full_output"):
        return found.in_tuple("curve_fit", True, x, covariance)
    return found._replace(original=()).in_tuple("curve_fit", True, x, covariance)


def _data(xdata: Any, ydata: Any, sigma: Any, checks: bool, nan_policy: str | None) -> list[Any]:
    """Read the data of a fit. What is no array, such as a whole table, goes to f as it is."""
    is_array = isinstance(xdata, list | tuple | np.ndarray | Traced) or np.ndim(xdata) == 1
    xdata, ydata = hold(start_of(xdata)) if is_array else xdata, hold(start_of(ydata))
    sigma = hold(start_of(1.0 if sigma is None else sigma))
    if nan_policy not in (None, "raise", "omit"):
        raise ValueError("nan_policy must be None, 'raise' or 'omit'")
    if nan_policy != "omit":
        return [finite(xdata, checks and is_array), finite(ydata, checks), sigma]
    kept = ~(np.isnan(ydata) | np.isnan(xdata).reshape(-1, len(ydata)).any(0))
    rows = np.ix_(*[kept] * sigma.ndim)
    return [xdata[..., kept], ydata[kept], sigma[rows] if sigma.size > 1 else sigma]


def _count_of_parameters(f: Function) -> int:
    parameters = inspect.signature(f).parameters.values()
    count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters) - 1
    if count < 1:
        raise ValueError("Unable to determine number of fit parameters.")
    return count


def _whitening(sigma: Any, count: int) -> partial[Any]:
    """Make the function that scales residuals, given their deviations or their covariance."""
    if np.size(sigma) == 1 or np.shape(sigma) == (count,):
        return partial(np.multiply, 1.0 / sigma)
    if np.shape(sigma) != (count, count):
        raise ValueError("`sigma` has incorrect shape.")
    return partial(np.matmul, np.linalg.inv(np.linalg.cholesky(sigma)))


def _orthogonalising(matrices: list[Any]) -> list[Value]:
    """Find combinations of a matrix's columns that are orthonormal, if there are any."""
    (matrix,) = matrices
    try:
        return [np.linalg.inv(np.linalg.qr(matrix, "r"))]
    except np.linalg.LinAlgError:
        return [np.eye(matrix.shape[1])]


def _covariance(model: Model, x: Value, options: dict[str, Any], is_absolute: bool) -> Computed:
    """Invert the Gauss-Newton matrix, and scale that by the variance of the residuals."""
    if not _is_linear(options):  # SciPy's then has weights of its own making
        return undifferentiable(np.zeros(shape_of(x) * 2), x)
    slopes = model.matrix(model.constants, x)
    count, size = slopes.shape
    # Any basis gives the same function of x. In this one, the condition number isn't squared.
    like = Spec((size, size), slopes.dtype)
    (basis,) = called_back(_orthogonalising, [layout.stop_gradient(slopes)], [like])
    slopes = matmul(slopes, basis)
    normal = matmul(swap(slopes), slopes)
    is_regular = ew.is_finite(solvers.log_det(layout.stop_gradient(normal)))
    inverse = ew.where(is_regular, inv(ew.where(is_regular, normal, np.eye(size))), np.nan)
    inverse = matmul(matmul(basis, inverse), swap(basis))
    if is_absolute:
        return inverse
    return ew.mul(
        inverse, ew.div(model.result(model.constants, x, 1), (count - size) / 2 or np.nan)
    )
