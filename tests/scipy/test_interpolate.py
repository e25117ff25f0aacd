"""Interpolants, in their knots, their values and the query points."""

import copy
import pickle

import numpy as np
import pytest
import scipy.interpolate
from numpy.testing import assert_allclose, assert_array_equal
from support.curves import cases, check, written

import owl
from owl.scipy import integrate, interpolate

X = np.array([0.0, 0.7, 1.9, 2.4, 3.6, 4.1, 5.3])
Y = np.array([0.3, 1.1, 1.4, -0.5, -0.9, -2.6, 0.8])
Q = np.array([0.2, 4.9, 2.1, 3.3, -0.6, 6.1, 1.2])
SHORTHAND = {
    "x": "p[0]",
    "y": "p[1]",
    "q": "p[2]",
    "inside": "q[:4]",
    "table": "np.stack([y, y**2, np.cos(y), -y, 2 * y, x]).reshape(3, 2, 7).mT",
    "closed": "np.append(y[:-1], y[0])",
    "t": "np.concatenate([x[:1]] * 3 + [x[:5]] + [x[4:5]] * 3)",
    "z": "np.outer(y, y[:6] + 2) + np.sin(np.add.outer(x, y[:6]))",
    "grid": "(x, x[:6] ** 2)",
    "points": "np.stack([q, 2 * q + 1], -1)",
    "c": "np.stack([y[:-1], q[1:], y[1:]])",
}

THOROUGH = """
    interp1d(x[::-1], y, bounds_error=False, fill_value=(y[0], 2))(q)
    interp1d(x, table, 'quadratic', axis=1)(inside)
    interp1d(x, y, 'nearest')(inside)
    CubicSpline(x, y)(q)
    CubicSpline(x, closed, bc_type='periodic').integrate(q[4], 3 * q[5])
    PchipInterpolator(x, y).antiderivative()(q[0])
    Akima1DInterpolator(x, y)(q)
    PPoly(c, -x)(-q)
    make_interp_spline(x, y, bc_type='natural')(q, 1)
    RegularGridInterpolator(grid, z, bounds_error=False)(points)
"""
OTHERS = """
    interp1d(x, y)(q[0])
    interp1d(x, y + 1j * x, fill_value='extrapolate')(q)
    interp1d(x, table, axis=1, bounds_error=False, fill_value=y[:2])(q[1:].reshape(2, 3))
    interp1d(x.astype('f'), y.astype('f'))(inside.astype('f')).dtype.itemsize * y
    interp1d(x[[0, 1, 1, 2, 2]], y[:5])(x[:3])
    interp1d(x, np.where(X == 1.9, np.nan, y))(inside)
    np.isnan(interp1d(x, np.where(X == 1.9, np.nan, y), 'cubic')(q[0])) * y
    interp1d(X, Y, 'cubic')(inside)
    interp1d(X, Y, bounds_error=False, fill_value=y[0])(Q)
    interp1d(x, y, 'nearest-up', fill_value='extrapolate')(q)
    interp1d(x, y, 'previous', fill_value='extrapolate')(q)
    interp1d(x, y, 'next', fill_value='extrapolate')(q)
    np.stack([interp1d(X, y, kind)(X) for kind in ['previous', 'next', 'zero', 'slinear']])
    np.stack([interp1d([0, 1], y[:2], kind)(0.5) for kind in ['nearest', 'nearest-up']])
    interp1d(x, y, 5, fill_value='extrapolate')(q)
    CubicSpline(x, table, axis=1, bc_type='natural')(q[1:].reshape(3, 2), 2)
    CubicSpline(x, y + 1j * q, bc_type=('clamped', (2, y[0])))(q)
    CubicSpline(x, y, bc_type=((1, q[0]), 'not-a-knot'), extrapolate=False)(q, 3)
    CubicSpline(x, np.outer(closed, y[:2]), bc_type='periodic')(3 * q)
    np.stack([CubicSpline(x[:n], y[:n], bc_type=b)(q) for n in (2, 3) for b in ENDS])
    np.stack([CubicSpline(x[:n], closed[[*range(n - 1), 0]], 0, 'periodic')(q) for n in (2, 3, 4)])
    CubicSpline(list(x), list(y)).derivative(2)([q[0], 1])
    CubicSpline(x, table, 1).antiderivative(2)(q)
    CubicSpline(x, table, 1).integrate(q[1], q[4])
    CubicSpline(x, y).derivative(4)(q) + CubicSpline(x, y)(q, 4)
    CubicSpline(x, y).roots()
    CubicSpline(X, Y).solve(y[0] + 0.1, extrapolate=False)
    CubicHermiteSpline(x, table, table[::-1], 1)(q)
    PchipInterpolator(x, table, 1)(q)
    np.stack([PchipInterpolator(x[:n], y[:n])(q[0]) for n in (2, 3)])
    np.stack([Akima1DInterpolator(x[:n], y[:n])(q[0]) for n in (2, 3)])
    np.stack(pchip_interpolate(x, y, q, [0, 1]))
    Akima1DInterpolator(x, table, 1, method='makima', extrapolate=True)(q)
    PPoly(c, -x).integrate(-q[0], -q[1])
    PPoly(c, -x).antiderivative()(-q)
    PPoly(np.stack([c, 2 * c]), x, 'periodic', 1)(q)
    PPoly.from_spline((t, y, 3))(inside[::2])
    BSpline(t, y, 3)(q)
    BSpline(t, table, 3, False, 1)(q, 2)
    BSpline(t, y, 3, 'periodic').derivative()(q)
    BSpline(t, y, 3).antiderivative(2)(q)
    np.stack([BSpline(t, y, 3, e).integrate(q[5], q[4]) for e in (True, False, 'periodic')])
    BSpline.basis_element(x[:5], False)(q)
    np.stack([make_interp_spline(x, y, k)(q) for k in range(7)])
    np.stack([make_interp_spline(x, closed, k, bc_type='periodic')(q) for k in range(1, 7)])
    make_interp_spline(x, table, axis=1, bc_type=('clamped', [(2, table[:, 0])]))(q)
    make_interp_spline(x, y, 2, bc_type=([(1, q[0])], None))(q)
    make_interp_spline(x, y, 2, t=np.concatenate([x[[0, 0, 0]], x[1:5] + 0.4, x[[6, 6, 6]]]))(q)
    make_lsq_spline(x, table, np.concatenate([x[[0, 0, 0, 3]], x[[6, 6, 6]]]), 2, q**2, 1)(q)
    LSQUnivariateSpline(x, y, [q[2]], q**2)(q)
    make_smoothing_spline(X, Y, lam=0.1)(q)
    np.stack([splev(q, splrep(x, y, k=k), 1) for k in range(1, 6)])
    np.stack([splev(q, splrep(x, y), der, ext) for der in (0, 1) for ext in (0, 1, 3)])
    np.concatenate(splantider(splder(splrep(x, y), 2))[:2])
    splint(q[4], q[1], splrep(x, y)) * y
    np.stack(splev(q, splprep([X, Y], s=0)[0]))
    UnivariateSpline(X, Y, s=0.5, ext='const').derivative()(q)
    UnivariateSpline(x, y, s=0).derivatives(q[0])
    InterpolatedUnivariateSpline(x, y, k=2).antiderivative()(q)
    InterpolatedUnivariateSpline(x, y).roots()
    RectBivariateSpline(*grid, z, ky=2)(np.sort(q), inside[::2], 1)
    RectBivariateSpline(X, X, np.outer(Y, Q), s=20).ev(q, y)
    RegularGridInterpolator((-x, x[:6]), z, bounds_error=False, fill_value=None)((-q[:, None], q))
    RegularGridInterpolator((x,), table[0], 'nearest', False, y[0])(q)
    RegularGridInterpolator(grid, z, 'pchip')(points[:4])
    RegularGridInterpolator(grid, z, 'quintic_legacy')(points[0])
    RegularGridInterpolator((X, X), np.outer(Y, Q), 'cubic')(points[::2][:2], nu=(1, 0))
    interpn((x[:3], x, x[:2]), table, (q[0], q[1], q[0]))
    interpn(grid, z, points, 'splinef2d', False)
"""
ENDS = ["not-a-knot", "natural", ("not-a-knot", "clamped")]


def function_of(case):
    """Make a function of a module, and of the rows x, y and q."""
    return written(case, scipy.interpolate.__all__, SHORTHAND, globals())


@pytest.mark.parametrize("case", cases(THOROUGH + OTHERS))
def test_against_scipy(case):
    check("scipy.interpolate", function_of(case), [X, Y, Q], thorough=case in cases(THOROUGH))


@pytest.mark.parametrize(
    "case",
    [
        "interp1d(x, y)(q)",
        "interp1d(x, y[1:])",
        "interp1d(x, y, bounds_error=True, fill_value='extrapolate')",
        "CubicSpline(x[::-1], y)",
        "CubicSpline(x, y * np.inf)",
        "CubicSpline(x[:1], y[:1])",
        "CubicSpline(x, y, bc_type='periodic')",
        "CubicSpline(x, y, bc_type=('periodic', 'natural'))",
        "CubicSpline(x, y, bc_type=((3, 0), (1, 0)))",
        "PchipInterpolator(x, 1j * y)",
        "PPoly(c, q)",
        "BSpline(t, y[1:], 3)",
        "BSpline(t[::-1], y, 3)",
        "make_interp_spline(x, y, bc_type=('natural', None))",
        "splev(q, splrep(x, y), ext=2)",
        "RegularGridInterpolator(grid, z)(points)",
        "RegularGridInterpolator(grid, z.T)",
        "RegularGridInterpolator((q,), y)",
    ],
)
def test_errors_are_scipys(case):
    p = np.stack([X, Y, Q])
    with pytest.raises(ValueError):
        function_of(case)(scipy.interpolate, p)
    with pytest.raises(ValueError):
        owl.grad(lambda p: function_of(case)(interpolate, p))(p)


def test_a_compiled_function_checks_each_call():
    curve = interpolate.interp1d(X, Y)
    slope = owl.compile(owl.grad(curve))
    assert_allclose(slope(0.1), 0.8 / 0.7)
    with pytest.raises(ValueError, match="above"):
        slope(9.0)


def test_what_is_not_covered_is_refused_by_name():
    with pytest.raises(TypeError, match="smoothing"):
        owl.grad(lambda y: interpolate.UnivariateSpline(X, y)(1.0))(Y)
    with pytest.raises(TypeError, match="SmoothBivariateSpline"):
        owl.grad(lambda y: interpolate.SmoothBivariateSpline(X, Q, y))(Y)
    with pytest.raises(TypeError, match=r"BSpline\.insert_knot"):
        owl.grad(lambda y: interpolate.make_interp_spline(X, y).insert_knot(1.0))(Y)


def test_adapt_reaches_a_bound_method():
    area = scipy.interpolate.CubicSpline(X, Y).integrate
    assert_allclose(owl.grad(owl.adapt(lambda end: area(X[0], end)))(X[2]), Y[2])


def test_on_plain_data_it_is_scipys():
    ours, theirs = interpolate.CubicSpline(X, Y), scipy.interpolate.CubicSpline(X, Y)
    assert isinstance(ours, scipy.interpolate.CubicSpline) and isinstance(theirs, interpolate.PPoly)
    assert not isinstance(ours, interpolate.PchipInterpolator)
    assert pickle.loads(pickle.dumps(interpolate.griddata))(X, Y, X[1]) == pytest.approx(Y[1])
    for twin in (ours, pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)):
        assert_array_equal(twin(Q), theirs(Q), strict=True)
        assert_allclose(owl.grad(twin.derivative())(1.0), theirs(1.0, 2))


def test_a_subclass_takes_traced_data():
    class Natural(interpolate.CubicSpline):
        def __init__(self, y):
            super().__init__(X, y, bc_type="natural")

    assert not isinstance(interpolate.CubicSpline(X, Y), Natural)
    assert_allclose(owl.grad(lambda y: Natural(y)(1.0))(Y), Natural(np.eye(7))(1.0))


def test_coefficients_can_be_assigned():
    def f(c):
        spline = interpolate.make_interp_spline(X, Y)
        spline.c = c
        return spline(Q)

    basis = scipy.interpolate.BSpline(interpolate.make_interp_spline(X, Y).t, np.eye(7), 3)
    assert_allclose(owl.jacobian(f)(Y), basis(Q), atol=1e-14)


def test_an_integral_over_a_tail_does_not_cancel():
    x = np.linspace(0, 60, 200)
    curve = interpolate.PchipInterpolator(x, np.exp(-x))
    area, slope = owl.value_and_grad(curve.integrate)(50.0, 60.0)
    assert_allclose([area, slope], [curve.integrate(50, 60), -curve(50)], rtol=1e-12)


@pytest.mark.parametrize("kind", ["cubic", "previous"])
def test_a_plain_table_forces_a_compiled_ode(kind):
    """The delay moves the steps of "previous", which no slope shows."""
    forcing = interpolate.interp1d(X, Y, kind)

    def gain(delay):
        rate = lambda t, y: [forcing(t - delay)]  # noqa: E731
        return integrate.solve_ivp(rate, (1, 5), [0.0], rtol=1e-9, atol=1e-11).y[0, -1]

    assert_allclose(owl.compile(owl.grad(gain))(0.45), forcing(0.55) - forcing(4.55), rtol=1e-6)


def test_many_knots_need_no_matrix():
    """With 100,000 knots, a dense system would take 80 GB."""
    x = np.linspace(0, 2 * np.pi, 100_000)

    def f(a):
        y = a * np.append(np.sin(x[:-1]), 0)
        ring = interpolate.CubicSpline(x, y, bc_type="periodic")
        return ring(1.0) + interpolate.make_interp_spline(a * x, y)(1.0)

    assert_allclose(owl.grad(f)(1.0), 2 * np.sin(1) - np.cos(1))
