"""Find the B-spline that passes through some points, or nearest to them."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import interpolate

from owl._primitives.indexing import scatter_add
from owl.numpy._covering.table import applied, require
from owl.scipy._interpolate.bands import band_of, solve_band, solve_ring
from owl.scipy._interpolate.cubics import ORDERS
from owl.scipy._interpolate.splines import basis
from owl.scipy._stand_ins import STAND_INS, doubles
from owl.scipy._tables import finite, real, rows, samples, spread

Conditions = list[tuple[int, Any]]  # at one end: the order of a derivative, and its value


def clamped(x: Any, inner: Any, k: int) -> Any:
    """Surround some knots with k + 1 copies of each end of x."""
    return np.concatenate([*[x[:1]] * (k + 1), inner, *[x[-1:]] * (k + 1)])


def _conditions(end: Any, k: int, shape: tuple[int, ...]) -> Conditions:
    if isinstance(end, str):
        if end not in ORDERS:
            raise ValueError(f"Unknown boundary condition : {end}")
        end = [(ORDERS[end], np.zeros(shape))]
    try:
        pairs = [(order, value) for order, value in (() if end is None else end)]
    except TypeError:
        raise ValueError("`bc_type` should be a pair of lists of pairs (order, value).") from None
    if not all(0 <= order <= k for order, _ in pairs):
        raise ValueError(f"Bad boundary conditions: an order must be from 0 to {k}.")
    return [(int(order), np.reshape(doubles(value), (1, *shape))) for order, value in pairs]


def _collocated(x: Any, y: Any, t: Any, k: int, left: Conditions, right: Conditions) -> Any:
    """Solve for the coefficients that meet the data, and the conditions at both ends."""
    size = len(t) - k - 1
    if size != len(left) + len(x) + len(right):
        raise ValueError(
            "The number of derivatives at boundaries does not match: "
            f"expected {size - len(x)}, got {len(left)}+{len(right)}"
        )
    groups = [*((x[:1], *c) for c in left), (x, 0, y), *((x[-1:], *c) for c in right)]
    found = [basis(t, k, points, order) for points, order, _ in groups]
    first, row = np.concatenate([first for first, _ in found]), np.arange(size)
    is_regular = (first <= row) & (row <= first + k)  # as Schoenberg and Whitney showed
    first = require(first, is_regular, "Colocation matrix is singular.", np.linalg.LinAlgError)
    entries = np.concatenate([np.stack(weights) for _, weights in found], 1)
    band = band_of(entries, row, first + np.arange(k + 1)[:, None], k, size)
    return solve_band(band, np.concatenate([sides for _, _, sides in groups]))


def through(x: Any, y: Any, k: int) -> tuple[Any, Any]:
    """Find the knots and coefficients of the not-a-knot spline through some points."""
    if len(x) <= k:
        raise ValueError(f"a spline of degree {k} needs at least {k + 1} points")
    if k < 2:
        return np.concatenate([x[:k], x, x[-1:]]), y
    sites, dropped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    t = clamped(x, sites[dropped:-dropped], k)
    return t, _collocated(x, y, t, k, [], [])


def _periodic(x: Any, y: Any, k: int) -> tuple[Any, Any]:
    size = len(x) - 1
    sites = x[:-1] if k % 2 else np.concatenate([x[:1], (x[:-2] + x[1:-1]) / 2])
    turns, site = np.divmod(np.arange(-k, size + k + 1), size)
    t = rows(sites, site) + turns * (x[-1] - x[0])
    _, weights = basis(t, k, x[:-1], first=np.arange(size))
    count = k if k % 2 else k + 1  # the last B-spline is 0 at a knot
    ring = solve_ring(np.stack(weights[:count]), y[:-1])
    return t, rows(ring, (np.arange(size + k) - count // 2) % size)


def make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    """Compute ``make_interp_spline``."""
    (x, y, axis), k = samples(x, y, axis, check_finite=check_finite), operator.index(k)
    if k < 0:
        raise ValueError("Expect non-negative k.")
    is_periodic = isinstance(bc_type, str) and bc_type == "periodic"
    if bc_type is None or isinstance(bc_type, str):
        bc_type = [None if bc_type in ("not-a-knot", "periodic") else bc_type] * 2
    if not hasattr(bc_type, "__len__") or len(bc_type) != 2:
        raise ValueError(f"Unknown boundary condition: {bc_type}")
    left, right = (_conditions(end, k, y.shape[1:]) for end in bc_type)
    if is_periodic:
        if t is not None:
            raise NotImplementedError("A periodic spline chooses its own knots t.")
        is_closed = np.isclose(y[0], y[-1], atol=1e-15)
        y = require(y, is_closed, "The first and last `y` of a periodic spline must be equal.")
    if t is None and not left and not right:
        t, c = _periodic(x, y, k) if is_periodic and k > 1 else through(x, y, k)
    elif k == 0:
        raise ValueError("Too much info for k=0: t and bc_type can only be None.")
    else:
        t = clamped(x, x[1:-1], k) if t is None else real(t, "t")
        if np.ndim(t) != 1 or len(t) <= len(x) + k:
            raise ValueError(f"Expect t to be a vector of at least {len(x) + k + 1} knots.")
        t = require(t, t[1:] >= t[:-1], "Expect t to be a 1-D sorted array_like.")
        x = require(x, (x[0] >= t[k]) & (x[-1] <= t[-k]), "Out of bounds w/ x.")
        c = _collocated(x, y, t, k, left, right)
    extrapolate = "periodic" if is_periodic and k > 1 else True
    return STAND_INS[interpolate.BSpline].construct_fast(t, c, k, extrapolate, axis)


def make_lsq_spline(
    x: Any,
    y: Any,
    t: Any,
    k: int = 3,
    w: Any = None,
    axis: int = 0,
    check_finite: bool = True,
    *,
    method: str = "qr",
) -> Any:
    """Compute ``make_lsq_spline``, by the normal equations and a step of refinement."""
    x, y, t, w = real(x), doubles(y), real(t, "t"), real(1 if w is None else w, "w")
    blank = interpolate.BSpline(np.arange(len(t)), np.zeros(len(t)), k)  # checks their number
    k, size, axis = blank.k, len(t) - blank.k - 1, normalize_axis_index(axis, np.ndim(y))
    if np.shape(x) != (y.shape[axis],) or np.shape(w) not in ((), x.shape) or len(x) < size:
        raise ValueError(f"x, y and w must have one length, of at least {size} for these knots.")
    if method not in ("qr", "norm-eq"):
        raise ValueError(f"Unknown method {method!r}.")
    if check_finite:
        x, y, t, w = map(finite, (x, y, t, w), "xytw")
    t = require(t, t[1:] >= t[:-1], "Expect t to be a 1-D sorted array_like.")
    x = require(x, (x >= t[k]) & (x <= t[size]), "Out of bounds w/ x.")
    first, weights = basis(t, k, x)
    entries, columns = w * np.stack(weights), first + np.arange(k + 1)[:, None]
    band = band_of(entries[:, None] * entries, columns[:, None], columns, k, size)
    entries, y = spread(entries, y.ndim - 1), spread(w, y.ndim - 1) * np.moveaxis(y, axis, 0)

    def fitted(y: Any) -> Any:
        return solve_band(band, applied(scatter_add, entries * y, columns, size=size))

    c = fitted(y)
    c = c + fitted(y - np.sum(entries * rows(c, columns), 0))
    return STAND_INS[interpolate.BSpline].construct_fast(t, c, k, True, axis)
