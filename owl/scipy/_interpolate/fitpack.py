"""FITPACK's interface to B-splines.

Any of its splines takes traced points. Only those that interpolate, or whose knots are given, take
traced data. The knots of a smoothing spline jump as the data change.
"""

from typing import Any

import numpy as np
from scipy import interpolate

from owl.numpy._covering.table import fresh, require
from owl.scipy._interpolate.collocation import clamped, make_lsq_spline, through
from owl.scipy._interpolate.grids import product_spline, weighted
from owl.scipy._interpolate.splines import Triple, basis, differentiated, integral, padded, values
from owl.scipy._stand_ins import STAND_INS, Version, adopted, doubles, refusal
from owl.scipy._tables import real, samples

_MODES = ["extrapolate", "zeros", "raise", "const"]  # for points outside the knots, by number


def _mode(ext: Any) -> int:
    if ext not in (*_MODES, *range(len(_MODES))):
        raise ValueError(f"Unknown extrapolation mode {ext}.")
    return _MODES.index(ext) if isinstance(ext, str) else int(ext)


def _require_fixed_knots(s: Any, degrees: list[int], **others: Any) -> None:
    if s is None or s != 0:
        raise refusal(
            "the data of a smoothing spline, whose knots jump", "pass s=0, or the knots t"
        )
    for name, value in others.items():
        if any(x is not None for x in value):
            raise refusal(f"a spline's data with the argument {name}", "use make_interp_spline")
    if not all(1 <= k <= 5 for k in degrees):
        raise ValueError("k should be 1 <= k <= 5")


def _clipped(t: Any, x: Any) -> Any:
    """Unlike ``np.clip``, leave a point at an end its whole slope."""
    return np.where(x < t[0], t[0], np.where(x > t[-1], t[-1], x))


def _triple(tck: Any) -> Triple:
    t, c, k = tck
    t, c = doubles(t), doubles(c)
    if np.ndim(t) != 1 or len(t) < 2 * k + 2 or len(c) < len(t) - k - 1:
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    return t, c, k


def splrep(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: bool = False,
    per: bool = False,
    quiet: int = 1,
) -> Triple:
    """Compute ``splrep``."""
    smoothing = 0 if t is not None or (s is None and w is None) else s
    flags = {"task": task == 1, "full_output": full_output, "per": per}
    _require_fixed_knots(
        smoothing, [k], xb=[xb], xe=[xe], **{name: [x or None] for name, x in flags.items()}
    )
    x, y = real(x), np.reshape(real(y, "y"), -1)
    if t is None:
        t, c = through(*samples(x, y, 0, check_finite=False)[:2], k)
    else:
        t, c, _ = make_lsq_spline(x, y, clamped(x, real(t, "t"), k), k, w, check_finite=False).tck
    return fresh(t), fresh(padded(t, c)), k


def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    """Compute ``splev``."""
    if isinstance(tck, interpolate.BSpline):
        if ext or tck.c.ndim > 1:
            raise ValueError("splev takes neither ext nor several columns with a BSpline.")
        return adopted(tck)(x, der, extrapolate=True)
    if np.ndim(doubles(tck[1])) > 1:  # a curve, with coefficients for each coordinate
        return [splev(x, (tck[0], c, tck[2]), der, ext) for c in tck[1]]
    (t, c, k), x, mode = _triple(tck), real(x), _MODES[_mode(ext)]
    if not 0 <= der <= k:
        raise ValueError(f"0<=der={der}<=k={k} must hold")
    if mode == "extrapolate" or (mode == "const" and der):
        return fresh(values(t, c, k, x, der))
    is_outside = (x < t[k]) | (x > t[-k - 1])
    if mode == "raise":
        x = require(x, ~is_outside, "Found x value not in the domain")
    y = values(t, c, k, _clipped(t[k : len(t) - k], x), der)
    return fresh(np.where(is_outside, 0, y) if mode == "zeros" else y)


def splder(tck: Any, n: int = 1) -> Any:
    """Compute ``splder``."""
    if isinstance(tck, interpolate.BSpline):
        return tck.derivative(n)
    t, c, k = differentiated(*_triple(tck), n)
    return fresh(t), fresh(c), k


def splantider(tck: Any, n: int = 1) -> Any:
    """Compute ``splantider``."""
    return tck.antiderivative(n) if isinstance(tck, interpolate.BSpline) else splder(tck, -n)


def splint(a: Any, b: Any, tck: Any, full_output: int = 0) -> Any:
    """Compute ``splint``."""
    if full_output:
        raise refusal("splint with the argument full_output", "leave it out")
    tck = tck.tck if isinstance(tck, interpolate.BSpline) else tck
    if np.ndim(doubles(tck[1])) > 1:
        return [splint(a, b, (tck[0], c, tck[2])) for c in tck[1]]
    return integral(*_triple(tck), a, b, False)


class UnivariateSpline(Version):
    """The methods of ``UnivariateSpline`` and its subclasses."""

    _state = ("_eval_args",)

    def __init__(
        self,
        x: Any,
        y: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        s: Any = None,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        _require_fixed_knots(s, [k], bbox=bbox)
        x, y, _ = samples(x, y, 0, check_finite=check_finite)
        self._eval_args, self.ext = splrep(x, y, k=k), _mode(ext)

    def __call__(self, x: Any, nu: int = 0, ext: Any = None) -> Any:
        return splev(x, self._eval_args, nu, self.ext if ext is None else ext)

    def _derived(self, n: int, ext: int) -> Any:
        spline = object.__new__(STAND_INS[interpolate.UnivariateSpline])
        spline._eval_args, spline.ext = splder(self._eval_args, n), ext
        return spline

    def derivative(self, n: int = 1) -> Any:
        return self._derived(n, _mode("zeros") if _MODES[self.ext] == "const" else self.ext)

    def antiderivative(self, n: int = 1) -> Any:
        return self._derived(-n, self.ext)

    def integral(self, a: Any, b: Any) -> Any:
        return splint(a, b, self._eval_args)

    def derivatives(self, x: Any) -> Any:
        return np.stack([self(x, nu, "raise") for nu in range(self._eval_args[2] + 1)], -1)

    def roots(self) -> Any:
        t, c, k = self._eval_args
        if k != 3:
            raise NotImplementedError("finding roots unsupported for non-cubic splines")
        kind = STAND_INS[interpolate.PPoly]
        pieces = kind.from_spline((t, c, k))
        return kind(pieces.c[:, k:-k], t[k:-k], extrapolate=False).roots()

    def get_knots(self) -> Any:
        t, _, k = self._eval_args
        return t[k : len(t) - k]

    def get_coeffs(self) -> Any:
        t, c, k = self._eval_args
        return c[: len(t) - k - 1]


class InterpolatedUnivariateSpline(UnivariateSpline):
    """It has no smoothing."""

    def __init__(
        self,
        x: Any,
        y: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        UnivariateSpline.__init__(self, x, y, w, bbox, k, 0, ext, check_finite)


class LSQUnivariateSpline(UnivariateSpline):
    """Its inner knots are given."""

    def __init__(
        self,
        x: Any,
        y: Any,
        t: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        _require_fixed_knots(0, [k], bbox=bbox)
        self._eval_args, self.ext = splrep(x, y, w, k=k, t=t), _mode(ext)


class BivariateSpline(Version):
    """The methods of ``BivariateSpline``, which is constant beyond its edges."""

    _state = ("tck",)

    def __call__(self, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
        (*knots, c), points = map(doubles, self.tck), [real(x), real(y, "y")]
        if grid:
            x, y = map(np.ravel, points)
            x, y = (require(u, u[1:] >= u[:-1], "a grid's points must increase") for u in (x, y))
            points = [x[:, None], y[None]]
        stencils, shape = [], []
        for t, k, u, nu in zip(knots, self.degrees, points, (dx, dy), strict=True):
            if not 0 <= nu < k:
                raise ValueError("the order of a derivative must be less than the degree")
            stencils.append(basis(t, k, _clipped(t, u), nu))
            shape.append(len(t) - k - 1)
        return fresh(weighted(np.reshape(c, shape), stencils))

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
        return self(xi, yi, dx, dy, grid=False)

    def get_knots(self) -> Any:
        return self.tck[:2]

    def get_coeffs(self) -> Any:
        return self.tck[2]


class RectBivariateSpline(BivariateSpline):
    """It is made from a table."""

    def __init__(
        self,
        x: Any,
        y: Any,
        z: Any,
        bbox: Any = (None,) * 4,
        kx: int = 3,
        ky: int = 3,
        s: Any = 0,
        maxit: int = 20,
    ) -> None:
        _require_fixed_knots(s, [kx, ky], bbox=bbox)
        x, z, _ = samples(np.ravel(doubles(x)), real(z, "z"), 0, check_finite=False)
        y, _, _ = samples(np.ravel(doubles(y)), z, 1, check_finite=False)
        knots, c = product_spline([x, y], z, [kx, ky])
        self.tck, self.degrees, self.fp = (*knots, np.ravel(c)), (kx, ky), 0.0
