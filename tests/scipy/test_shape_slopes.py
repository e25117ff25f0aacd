"""Slopes of special functions in a shape or an order, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sc
from numpy.testing import assert_allclose

import owl


def gammainc(a, x):
    """Leave out the 1 in the upper tail, where it would take the digits."""
    return mp.gammainc(a, 0, x, True) if x < a else -mp.gammainc(a, x, mp.inf, True)


def betainc(a, b, x):
    return mp.betainc(a, b, 0, x, True) if x < a / (a + b) else -mp.betainc(b, a, 0, 1 - x, True)


def stdtr(df, t):
    return -mp.sign(t) * mp.betainc(df / 2, 0.5, 0, df / (df + t * t), True) / 2


GAMMA = [(1e-4, 1e-20), (0.03, 1.02), (0.03, 1.04), (4, 2), (4, 300), (60, 7), (1500, 1501.5)]
BETA = [(1e-3, 0.4, 0.2), (0.4, 1e-3, 0.9), (3, 50, 1e-9), (50, 3, 0.9), (300, 200, 0.61)]
BESSEL = [(-7.3, 5), (-1, 0.7), (0.5, 1e-8), (2, 24), (11.5, 0.01), (40.2, 80)]
CASES = {
    "gammainc": (gammainc, GAMMA),
    "gammaincc": (lambda a, x: -gammainc(a, x), GAMMA[2:5]),
    "chdtr": (lambda df, x: gammainc(df / 2, x / 2), GAMMA[2:5]),
    "chdtrc": (lambda df, x: -gammainc(df / 2, x / 2), GAMMA[2:5]),
    "betainc": (betainc, BETA),
    "betaincc": (lambda a, b, x: -betainc(a, b, x), BETA[2:4]),
    "stdtr": (stdtr, [(0.05, -1e200), (1, -20), (5, 0.01), (80, 3), (3e6, -1.7)]),
    "jv": (mp.besselj, BESSEL),
    "yv": (mp.bessely, BESSEL),
    "iv": (mp.besseli, BESSEL),
    "kv": (mp.besselk, [*BESSEL, (1e-3, 1e-30)]),
    "ive": (lambda v, x: mp.besseli(v, x) * mp.exp(-x), [(2.5, 3), (3, 5e4)]),
    "kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), [(2.5, 3), (0.3, 1e8)]),
}


def exact(f, point, position):
    """Return the first two derivatives in one argument."""
    with mp.workdps(60):
        step, point = mp.mpf(10) ** -12, [mp.mpf(x) for x in point]
        left, centre, right = (
            f(*point[:position], point[position] + (k + step**2) * step, *point[position + 1 :])
            for k in (-1, 0, 1)
        )
        return float((right - left) / (2 * step)), float((right - 2 * centre + left) / step**2)


@pytest.mark.parametrize(
    ("name", "position"), [*((name, 0) for name in CASES), ("betainc", 1), ("betaincc", 1)]
)
def test_first_and_second_derivatives(name, position):
    reference, points = CASES[name]
    first, second = np.transpose([exact(reference, point, position) for point in points])
    columns, ones = list(np.array(points, float).T), np.ones(len(points))

    def f(x):
        return getattr(sc, name)(*columns[:position], x, *columns[position + 1 :])

    x, gradient = columns[position], owl.grad(lambda x: f(x).sum())
    for found in (gradient(x), owl.compile(gradient)(x), owl.jacobianv(f)(x, ones)):
        assert_allclose(found, first, 1e-10)
    for mode in (owl.jacobianv, owl.jacobian_tv):
        assert_allclose(mode(gradient)(x, ones), second, 1e-9)


@pytest.mark.parametrize(
    ("f", "inverse", "point"),
    [
        (sc.gammainc, sc.gammaincinv, [0.3, 1e-30]),
        (sc.gammaincc, sc.gammainccinv, [7.0, 40.0]),
        (sc.chdtrc, sc.chdtri, [3.0, 2.0]),
        (sc.betainc, sc.betaincinv, [2.0, 0.4, 0.9995]),
        (sc.betaincc, sc.betainccinv, [2.0, 30.0, 0.4]),
        (sc.fdtr, sc.fdtri, [3.0, 7.0, 2.5]),
        (sc.stdtr, sc.stdtrit, [4.0, -9.0]),
        (sc.log_ndtr, sc.ndtri_exp, [-50.0]),
    ],
)
def test_an_inverse_undoes_its_function(f, inverse, point):
    def round_trip(p):
        return inverse(*p[:-1], f(*p)) / point[-1]

    scales = np.array(point)
    assert_allclose(owl.grad(round_trip)(scales) * scales, np.eye(len(point))[-1], atol=1e-9)
    assert_allclose(owl.hessian(round_trip)(scales) * np.outer(scales, scales), 0, atol=1e-7)


def test_a_third_derivative_under_vmap():
    shapes = np.array([0.5, 3.0])
    third = owl.vmap(owl.diff(owl.diff(owl.grad(lambda a: sc.gammainc(a, 2.0)))))(shapes)
    expected = [mp.diff(lambda a: mp.gammainc(a, 0, 2, True), a, 3) for a in shapes]
    assert_allclose(third, np.array(expected, float), 1e-10)


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda a: sc.gammainc(a / 4, 0.0), 0),
        (lambda a: sc.gammainc(a, np.inf), 0),
        (lambda a: sc.gammainc(a, -1.0), np.nan),
        (lambda a: sc.gammainc(-a, 1.0), np.nan),
        (lambda a: sc.gammaincinv(a, np.array([0.0, 1.0])), 0),
        (lambda a: sc.betainc(a / 4, a, np.array([0.0, 1.0])), 0),
        (lambda a: sc.betaincinv(a / 4, a, np.array([0.0, 1.0])), 0),
        (lambda a: sc.stdtr(a, np.array([-np.inf, 0, np.inf])), 0),
        (lambda a: sc.jv(a, 0.0), 0),
        (lambda a: sc.iv(a, 0.0), 0),
        (lambda a: sc.kv(a - 2, 1.0), 0),
        (lambda a: sc.jv(a, -1.0), np.nan),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_ends(f, slope):
    assert_allclose(owl.diff(f)(2.0), slope, atol=0)


def test_large_arrays_take_the_nodes_in_blocks():
    x = np.linspace(0.1, 9, 9000)
    for f in (sc.gammainc, sc.kv):
        whole, part = (owl.diff(lambda a: f(a, y))(2.5) for y in (x, x[::1000]))  # noqa: B023
        assert_allclose(whole[::1000], part, 1e-13)


def test_the_order_of_a_complex_function_is_refused():
    with pytest.raises(TypeError, match="only for a real argument"):
        owl.grad(lambda v: np.real(sc.jv(v, 1 + 1j)))(1.5)
