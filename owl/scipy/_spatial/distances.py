"""``scipy.spatial.distance``, and ``distance_matrix``."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import distance

from owl._handle.operands import as_value
from owl.algodiff._control.functions import cond, scan
from owl.numpy._covering.table import dtype, fresh, inexact, is_traced, require, stored
from owl.scipy._spatial import metrics
from owl.scipy._spatial.twins import are_twins
from owl.scipy._stand_ins import doubles, numbers, refusal
from owl.scipy._tables import real, rows

# More differences than this are taken a block of rows at a time, in a loop whose derivative finds
# them again. So memory is in proportion to the result, however many features there are.
_MOST_DIFFERENCES = 1 << 22
_BLOCK = 1 << 16  # differences, which then stay in the cache

_ALIASES = {
    "chebyshev": "chebychev cheby cheb ch",
    "cityblock": "cblock cb c",
    "correlation": "co",
    "cosine": "cos",
    "euclidean": "euclid eu e",
    "jensenshannon": "js",
    "mahalanobis": "mahal mah",
    "minkowski": "mi m pnorm",
    "seuclidean": "se s",
    "sqeuclidean": "sqe sqeuclid",
}
_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}


class _Metric(NamedTuple):
    """A distance, as some root of a function of two vectors."""

    power: Callable[[Any, Any], Any]
    root: Any = 1
    by_products: Callable[[Any, Any], tuple[Any, Any]] | None = None  # a quick way for many pairs

    def finished(self, power: Any) -> Any:
        if self.by_products and self.root == 2:  # owl knows the root of a sum of squares at 0
            return np.sqrt(power)
        if not is_traced(self.root) and self.root == 1:
            return power
        return np.where(power < 0, np.nan, abs(power) ** (1 / self.root))  # abs gives 0 a slope


def _squares(root: int, w: Any = None) -> _Metric:
    return _Metric(partial(metrics.sqeuclidean, w=w), root, partial(metrics.by_products, w=w))


def _weighted(power: Callable[..., Any], w: Any = None) -> _Metric:
    return _Metric(partial(power, w=w))


def _minkowski(p: Any = 2, w: Any = None) -> _Metric:
    p = real(p, "p")
    p = require(p, p > 0, "p must be greater than 0")
    simple = {1: "cityblock", 2: "euclidean", np.inf: "chebyshev"}
    if not is_traced(p) and p in simple:
        return _METRICS[simple[p]](w)
    return _Metric(partial(metrics.powers, p=p, w=w), p)


_METRICS: dict[str, Callable[..., _Metric]] = {
    "braycurtis": partial(_weighted, metrics.braycurtis),
    "canberra": partial(_weighted, metrics.canberra),
    "chebyshev": partial(_weighted, metrics.chebyshev),
    "cityblock": partial(_weighted, metrics.cityblock),
    "euclidean": partial(_squares, 2),
    "jensenshannon": lambda: _Metric(metrics.divergence, 2),
    "mahalanobis": lambda VI: _Metric(partial(metrics.quadratic, VI=np.atleast_2d(doubles(VI))), 2),
    "minkowski": _minkowski,
    "seuclidean": lambda V: _squares(2, 1 / doubles(V)),
    "sqeuclidean": partial(_squares, 1),
}


def _metric(name: str, features: int, options: dict[str, Any]) -> _Metric:
    if name not in _METRICS:
        distance.cdist(np.zeros((0, 1)), np.zeros((0, 1)), name)  # refuses an unknown name
        raise refusal(f"the metric {name!r}, which counts features", "use owl.stop_gradient")
    if "w" in options:
        options = options | {"w": metrics.weights(options["w"], features)}
    if "V" in options and np.shape(doubles(options["V"])) != (features,):
        raise ValueError(f"Variance vector V must have one value for each of {features} features.")
    return _METRICS[name](**options)


def _spread_of(name: str, points: list[Any], options: dict[str, Any]) -> dict[str, Any]:
    """Estimate the variances or the inverse covariance, if the metric needs and lacks them."""
    if name == "seuclidean" and options.get("V") is None:
        return options | {"V": np.var(np.concatenate(points), 0, ddof=1)}
    if name == "mahalanobis" and options.get("VI") is None:
        if len(every := np.concatenate(points)) <= every.shape[1]:
            raise ValueError("There are too few observations; the covariance matrix is singular.")
        return options | {"VI": np.linalg.inv(np.atleast_2d(np.cov(every.T)))}
    return options


def _by_differences(metric: _Metric, a: Any, b: Any) -> Any:
    """Compare each row of a with each of b."""
    (count, features), columns = a.shape, fresh(b.T)[:, None]
    if features <= metrics.FEW or count * b.size <= _MOST_DIFFERENCES:
        return metric.power(a.T[:, :, None], columns)
    steps = -(-count // max(_BLOCK // b.size, 1))
    height = -(-count // steps)
    blocks = np.reshape(rows(a, np.arange(steps * height) % count), (steps, height, features))
    _, found = scan(
        lambda _, block: (None, metric.power(block.T[:, :, None], columns)), None, blocks
    )
    return np.reshape(found, (steps * height, len(b)))[:count]


def _powers(metric: _Metric, a: Any, b: Any, *, skips_diagonal: bool) -> Any:
    """Like `_by_differences`, but use a matrix product if there is one that cancels little."""
    if not metric.by_products or a.shape[1] <= metrics.FEW or len(a) * b.size <= _BLOCK:
        return _by_differences(metric, a, b)
    quick, is_accurate = metric.by_products(a, b)
    if skips_diagonal:
        is_accurate = is_accurate | np.eye(len(a), dtype=bool)
    return cond(np.all(is_accurate), lambda: quick, lambda: _by_differences(metric, a, b))


def _points(x: Any, name: str) -> Any:
    if np.ndim(x := real(x, name)) != 2:
        raise ValueError(f"{name} must be a 2-dimensional array.")
    return x


def _between(points: list[Any], metric: Any, options: dict[str, Any]) -> Any:
    """Find the distances from the first set of points to the last, or all those within one set."""
    a, b = points[0], points[-1]
    pairs = np.triu_indices(len(a), 1) if len(points) == 1 else None
    if callable(metric):
        places = zip(*pairs, strict=True) if pairs else np.ndindex(len(a), len(b))
        found = doubles([metric(a[i], b[j], **options) for i, j in places])
        return found if pairs else np.reshape(found, (len(a), len(b)))
    if not isinstance(metric, str):
        raise TypeError("2nd argument metric must be a string identifier or a function.")

    def wanted(matrix: Any) -> Any:
        return rows(np.ravel(matrix), pairs[0] * len(a) + pairs[1]) if pairs else matrix

    name = _NAMES.get(metric.lower(), metric.lower())
    if name in ("cosine", "correlation"):
        return wanted(_angular(a.T, b.T, centered=name == "correlation", **options))
    chosen = _metric(name, a.shape[1], _spread_of(name, points, options))
    is_one_set = are_twins(as_value(a), as_value(b))
    powers = wanted(_powers(chosen, a, b, skips_diagonal=is_one_set))
    if pairs or not is_one_set:
        return chosen.finished(powers)
    is_diagonal = np.eye(len(a), dtype=bool)  # where the root has no slope, and needs none
    return np.where(is_diagonal, 0, chosen.finished(np.where(is_diagonal, 1, powers)))


def _angular(u: Any, v: Any, w: Any = None, *, centered: bool) -> Any:
    w = metrics.weights(w, len(u))
    (u, _), (_, v) = (metrics.directions(x, w, centred=centered) for x in (u, v))
    return metrics.from_cosine(u.T @ v)


def _delivered(result: Any, out: Any) -> Any:
    return fresh(result) if out is None else stored(out, result, "no")


def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    """Compute ``cdist``."""
    a, b = _points(XA, "XA"), _points(XB, "XB")
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns.")
    return _delivered(_between([a, b], metric, options), out)


def pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    """Compute ``pdist``."""
    return _delivered(_between([_points(X, "X")], metric, options), out)


def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    """Compute ``squareform``, by letting SciPy move the positions about."""
    x = np.atleast_1d(numbers(X))
    places = distance.squareform(np.arange(1, x.size + 1).reshape(x.shape), force, checks=False)
    if checks and x.ndim == 2:
        x = require(x, x == x.T, "Distance matrix 'X' must be symmetric.")
        x = require(x, np.diagonal(x) == 0, "Distance matrix 'X' diagonal must be zero.")
    return rows(np.concatenate([np.zeros(1, dtype(x)), np.ravel(x)]), places)


def distance_matrix(x: Any, y: Any, p: Any = 2.0, threshold: int = 1000000) -> Any:
    """Compute ``distance_matrix``."""
    return cdist(x, y, "minkowski", p=p)


def minkowski_distance_p(x: Any, y: Any, p: Any = 2.0) -> Any:
    """Compute ``minkowski_distance_p``."""
    return _minkowski(p).power(
        *(np.moveaxis(u, -1, 0) for u in np.broadcast_arrays(doubles(x), doubles(y)))
    )


def minkowski_distance(x: Any, y: Any, p: Any = 2.0) -> Any:
    """Compute ``minkowski_distance``."""
    return _minkowski(p).finished(minkowski_distance_p(x, y, p))


def _vectors(u: Any, v: Any) -> list[Any]:
    vectors = [inexact(numbers(x)) for x in (u, v)]
    if any(np.ndim(x) != 1 for x in vectors):
        raise ValueError("Input vector should be 1-D.")
    return list(np.broadcast_arrays(*vectors))


def _of_vectors(name: str, *args: Any, **kwargs: Any) -> Any:
    options = inspect.signature(getattr(distance, name)).bind(*args, **kwargs).arguments
    u, v = _vectors(options.pop("u"), options.pop("v"))
    if name in ("cosine", "correlation"):
        return _angular(u, v, **{"centered": name == "correlation", **options})
    metric = _metric(name, len(u), options)
    return metric.finished(metric.power(u, v))


def jensenshannon(
    p: Any, q: Any, base: Any = None, *, axis: int = 0, keepdims: bool = False
) -> Any:
    """Compute ``jensenshannon``."""
    both = np.broadcast_arrays(inexact(numbers(p)), inexact(numbers(q)))
    found = metrics.divergence(*(np.moveaxis(x, axis, 0) for x in both))
    found = np.sqrt(found if base is None else found / np.log(base))
    return np.expand_dims(found, axis) if keepdims else found


VERSIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_of_vectors, name) for name in (*_METRICS, "correlation", "cosine")},
    **{f.__name__: f for f in (cdist, jensenshannon, pdist, squareform)},
}
# These belong to ``scipy.spatial`` itself.
OF_ARRAYS = {f.__name__: f for f in (distance_matrix, minkowski_distance, minkowski_distance_p)}
