"""Interpolants that are differentiable in their values, their knots and the query points.

The modules here import SciPy, so they load with the drop-in ``owl.scipy.interpolate``.
"""

from typing import Any

from owl.scipy._interpolate import collocation, cubics, fitpack, grids, lines, pieces, splines

VERSIONS: dict[str, Any] = {
    "Akima1DInterpolator": cubics.Akima1DInterpolator,
    "BSpline": splines.BSpline,
    "CubicHermiteSpline": cubics.CubicHermiteSpline,
    "CubicSpline": cubics.CubicSpline,
    "InterpolatedUnivariateSpline": fitpack.InterpolatedUnivariateSpline,
    "LSQBivariateSpline": fitpack.BivariateSpline,
    "LSQUnivariateSpline": fitpack.LSQUnivariateSpline,
    "PPoly": pieces.PPoly,
    "PchipInterpolator": cubics.PchipInterpolator,
    "RectBivariateSpline": fitpack.RectBivariateSpline,
    "RegularGridInterpolator": grids.RegularGridInterpolator,
    "SmoothBivariateSpline": fitpack.BivariateSpline,
    "UnivariateSpline": fitpack.UnivariateSpline,
    "interp1d": lines.Interp1d,
    "interpn": grids.interpn,
    "make_interp_spline": collocation.make_interp_spline,
    "make_lsq_spline": collocation.make_lsq_spline,
    "pchip_interpolate": cubics.pchip_interpolate,
    "splantider": fitpack.splantider,
    "splder": fitpack.splder,
    "splev": fitpack.splev,
    "splint": fitpack.splint,
    "splrep": fitpack.splrep,
    # These take only plain data, but their splines take traced points.
    **dict.fromkeys(["make_smoothing_spline", "make_splprep", "make_splrep"]),
}
