"""Find the B-spline that passes through some points."""

import operator
from typing import Any

import numpy as np
from scipy import interpolate

from owl.numpy._covering.table import require
from owl.scipy._interpolate.bands import band_of, solve_band, solve_ring
from owl.scipy._interpolate.cubics import ORDERS
from owl.scipy._interpolate.splines import basis
from owl.scipy._stand_ins import STAND_INS, doubles
from owl.scipy._tables import real, rows, samples

Conditions = list[tuple[int, Any]]  # at one end: the order of a derivative, and its value


def _clamped(x: Any, inner: Any, k: int) -> Any:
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
    band = band_of(entries, row, first + np.arange(k + 1)[:, None], k)
    return solve_band(band, np.concatenate([sides for _, _, sides in groups]))


def through(x: Any, y: Any, k: int) -> tuple[Any, Any]:
    """Find the knots and coefficients of the not-a-knot spline through some points."""
    if len(x) <= k:
        raise ValueError(f"a spline of degree {k} needs at least {k + 1} points")
    if k < 2:
        return np.concatenate([x[:k], x, x[-1:]]), y
    sites, dropped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    t = _clamped(x, sites[dropped:-dropped], k)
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
    if not np.iterable(bc_type) or len(bc_type) != 2:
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
        t = _clamped(x, x[1:-1], k) if t is None else real(t, "t")
        if np.ndim(t) != 1 or len(t) <= len(x) + k:
            raise ValueError(f"Expect t to be a vector of at least {len(x) + k + 1} knots.")
        t = require(t, t[1:] >= t[:-1], "Expect t to be a 1-D sorted array_like.")
        x = require(x, (x[0] >= t[k]) & (x[-1] <= t[-k]), "Out of bounds w/ x.")
        c = _collocated(x, y, t, k, left, right)
    extrapolate = "periodic" if is_periodic and k > 1 else True
    return STAND_INS[interpolate.BSpline].construct_fast(t, c, k, extrapolate, axis)
