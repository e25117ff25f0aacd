"""`quad` and its relatives: SciPy's values, and derivatives against closed forms."""

import math

import mpmath as mp
import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from numpy.testing import assert_allclose, assert_equal
from scipy.integrate import IntegrationWarning

import owl
from owl.scipy import integrate, optimize

INF = np.inf
HOW = pytest.mark.parametrize("how", [lambda f: f, owl.compile], ids=["eager", "compiled"])


def quad(*args, **kwargs):
    return integrate.quad(*args, **kwargs)[0]


def pendulum(a, b):
    return quad(lambda t: 1 / np.sqrt(2 * b * (np.cos(t) - np.cos(a))), 0, a)


def to_turning_point(a, b):
    end = optimize.brentq(lambda x: b * x**2 - a, 0, 5)
    return quad(lambda x: 1 / np.sqrt(a - b * x * x), 0, end)


def in_three_parts(a, b):
    def f(t):
        if t < a:
            return b * t
        return np.sqrt(t) if t < 1.5 * a else np.exp(-t)

    return quad(f, 0, 2)


def octant(a, b):
    def height(y, x):
        return b * np.sqrt(a**2 - x * x - y * y)

    return integrate.dblquad(height, 0, a, 0, lambda x: np.sqrt(a**2 - x * x))[0]


# Each is an integral, its closed form, and a point.
CASES = {
    "to infinity": (
        lambda a, b: quad(lambda t: np.exp(-a * t * t), b, INF),
        lambda a, b: mp.sqrt(mp.pi / a) / 2 * mp.erfc(b * mp.sqrt(a)),
        (0.7, 0.4),
    ),
    "reversed": (
        lambda a, b: quad(lambda t, k: np.sin(k * t), b, -1, args=a),
        lambda a, b: (mp.cos(a * b) - mp.cos(a)) / a,
        (3.0, 0.4),
    ),
    "whole line": (
        lambda a, b: quad(lambda t: 1 / (a + (t - b) ** 2), -INF, INF),
        lambda a, b: mp.pi / mp.sqrt(a),
        (0.7, 0.4),
    ),
    "empty": (
        lambda a, b: quad(lambda t: np.exp(a * t), a, b),
        lambda a, b: (mp.exp(a * b) - mp.exp(a * a)) / a,
        (0.7, 0.7),
    ),
    "flat, with a peaked derivative": (
        lambda a, b: quad(lambda t: 1 + a * (t + np.exp(-(((t - b) / 0.003) ** 2))), 0, 1),
        lambda a, b: 1 + a * (0.5 + 0.003 * mp.sqrt(mp.pi)),
        (0.0, 0.38),
    ),
    "overflowing": (
        lambda a, b: quad(lambda t: b * t**3 / (np.exp(t / a) - 1), 0, INF),
        lambda a, b: b * (mp.pi * a) ** 4 / 15,
        (0.3, 2.0),
    ),
    "singular at both ends": (
        lambda a, b: quad(lambda t: t**a * (1 - t) ** b, 0, 1),
        lambda a, b: mp.beta(a + 1, b + 1),
        (-0.7, -0.4),
    ),
    "singular at a moving limit": (
        lambda a, b: quad(lambda t: (a - t) ** -b, 0, a),
        lambda a, b: a ** (1 - b) / (1 - b),
        (1.3, 0.7),
    ),
    "pendulum": (pendulum, lambda a, b: mp.ellipk(mp.sin(a / 2) ** 2) / mp.sqrt(b), (1.2, 9.8)),
    "turning point": (to_turning_point, lambda a, b: mp.pi / 2 / mp.sqrt(b), (1.3, 2.0)),
    "singular within": (
        lambda a, b: quad(lambda t: b * np.log(abs(t - a)), 0, 1, points=[a]),
        lambda a, b: b * (a * mp.log(a) + (1 - a) * mp.log(1 - a) - 1),
        (0.7, 0.4),
    ),
    "where": (
        lambda a, b: quad(lambda t: np.where(t * t < a, b * t, 1.0), 0, 2),
        lambda a, b: a * b / 2 + 2 - mp.sqrt(a),
        (0.7, 0.4),
    ),
    "if": (
        in_three_parts,
        lambda a, b: b * a * a / 2 + (1.5**1.5 - 1) * a**1.5 / 1.5 + mp.exp(-1.5 * a) - mp.exp(-2),
        (0.7, 0.4),
    ),
    "heaviside": (
        lambda a, b: quad(lambda t: np.heaviside(t - a, 0.5) * np.exp(-b * t), 0, INF),
        lambda a, b: mp.exp(-a * b) / b,
        (0.7, 0.4),
    ),
    "jumps that coincide": (
        lambda a, b: quad(lambda t: 1.0 * (t < a) + 3 * t * (t < b), 0, 1),
        lambda a, b: a + 1.5 * b * b,
        (0.4, 0.4),
    ),
    "narrow window": (
        lambda a, b: quad(lambda t: 1.0 * ((t - b) ** 2 < a), 0, 1, points=[0.39, 0.4002, 0.41]),
        lambda a, b: 2 * mp.sqrt(a),
        (1e-6, 0.4),
    ),
    "sawtooth": (
        lambda a, b: quad(lambda t: b * (t % a) + np.floor(t / a), 0, 1, points=[0.3, 0.6, 0.9]),
        lambda a, b: b * (1.5 * a * a + (1 - 3 * a) ** 2 / 2) + 3 - 6 * a,
        (0.3, 0.4),
    ),
    "kink": (
        lambda a, b: quad(lambda t: np.maximum(b * t - a, 0) + abs(t - a), 0, 3),
        lambda a, b: (3 * b - a) ** 2 / 2 / b + (a * a + (3 - a) ** 2) / 2,
        (0.7, 0.4),
    ),
    "endless kinks": (
        lambda a, b: quad(lambda t: abs(np.sin(a * t)) * np.exp(-b * t), 0, INF, limit=500),
        lambda a, b: a / (a * a + b * b) * mp.coth(mp.pi * b / 2 / a),
        (1.3, 1.4),
    ),
    "knots": (
        lambda a, b: quad(lambda t: np.interp(t, [0, a, 1], [0, b, 1]) ** 2, 0, 1),
        lambda a, b: (a * b * b + (1 - a) * (1 + b + b * b)) / 3,
        (0.3, 0.4),
    ),
    "semicircle": (
        lambda a, b: quad(lambda t: b * np.sqrt(np.maximum(a**2 - t * t, 0)), -2, 2),
        lambda a, b: mp.pi * a * a * b / 2,
        (0.7, 0.4),
    ),
    "cosine weight": (
        lambda a, b: quad(lambda t: np.exp(-a * t), 0, INF, weight="cos", wvar=b),
        lambda a, b: a / (a * a + b * b),
        (0.7, 4.0),
    ),
    "sine weight": (
        lambda a, b: quad(lambda t: t, 0, a, weight="sin", wvar=b),
        lambda a, b: mp.sin(a * b) / b**2 - a * mp.cos(a * b) / b,
        (0.7, 400.0),
    ),
    "principal value": (
        lambda a, b: quad(lambda t: t * t, -1, a, weight="cauchy", wvar=b),
        lambda a, b: (a * a - 1) / 2 + b * (a + 1) + b * b * mp.log((a - b) / (1 + b)),
        (2.0, 0.4),
    ),
    "algebraic weight": (
        lambda a, b: quad(lambda t: t, a, 0, weight="alg", wvar=(b, 0.5)),
        lambda a, b: -(a ** (b + 2.5)) * mp.beta(b + 2, 1.5),
        (2.5, -0.4),
    ),
    "logarithmic weight": (
        lambda a, b: quad(lambda t: a, 0, 1, weight="alg-loga", wvar=(b, 0)),
        lambda a, b: -a / (b + 1) ** 2,
        (2.5, -0.4),
    ),
    "complex": (
        lambda a, b: abs(quad(lambda t: np.exp(1j * a * t), 0, b, complex_func=True)) ** 2,
        lambda a, b: (2 - 2 * mp.cos(a * b)) / a**2,
        (2.5, 0.4),
    ),
    "quad_vec": (
        lambda a, b: integrate.quad_vec(lambda t: t ** np.arange(2) * (t < b), 0, a)[0] @ [a, 2],
        lambda a, b: a * b + b * b,
        (2.5, 0.4),
    ),
    "dblquad": (
        lambda a, b: integrate.dblquad(lambda y, x, k: k * x * y, 0, a, 0, lambda x: b * x, [a])[0],
        lambda a, b: a**5 * b * b / 8,
        (2.5, 0.4),
    ),
    "octant": (octant, lambda a, b: mp.pi * a**3 * b / 6, (0.3, 2.0)),
    "fixed_quad": (
        lambda a, b: integrate.fixed_quad(lambda t: b * t**3, 0, a)[0],
        lambda a, b: b * a**4 / 4,
        (0.7, 0.4),
    ),
    "in a root finder": (
        lambda a, b: owl.root(lambda z: quad(lambda t: np.exp(a * t), 0, z) - b, 1.0),
        lambda a, b: mp.log(1 + a * b) / a,
        (0.7, 0.4),
    ),
}


def exact(form, point, *orders):
    with mp.workdps(30):
        return np.array([float(mp.diff(form, point, order)) for order in orders])


def assert_near(found, expected, tolerance=1e-7):
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("name", CASES)
def test_derivatives_are_those_of_the_closed_form(name):
    integral, form, point = CASES[name]
    f, x, direction = lambda x: integral(x[0], x[1]), np.array(point), np.array([0.6, -0.3])
    gradient = exact(form, point, (1, 0), (0, 1))
    for driver in (owl.value_and_grad(f), owl.compile(owl.value_and_grad(f))):
        value, found = driver(x)
        assert_allclose(value, float(form(*point)), rtol=1e-6)
        assert_near(found, gradient)
    assert_near(owl.jacobianv(f)(x, direction), gradient @ direction)
    hessian = exact(form, point, (2, 0), (1, 1), (1, 1), (0, 2)).reshape(2, 2)
    assert_allclose(owl.hessian(f)(x), hessian, rtol=1e-7, atol=1e-7 * np.abs(hessian).max() + 1e-8)


@HOW
def test_singularities_that_cancel_between_captured_values(how):
    # The derivatives in exp(c) and in c diverge, and only their sum is finite.
    def f(c):
        return quad(lambda t: (np.exp(t) - np.exp(c)) / (t - c), 0, 1)

    def form(c):
        return mp.exp(c) * (mp.ei(1 - c) - mp.ei(-c) - mp.log((1 - c) / c))

    assert_allclose(how(owl.grad(f))(0.3), exact(form, 0.3, 1)[0], rtol=1e-8)


@HOW
def test_a_singular_limit_is_followed_inside_a_root_finder(how):
    def energy(x):
        def half_period(e):
            return quad(lambda t: 1 / np.sqrt(e - x[0] * t**4), 0, (e / x[0]) ** 0.25)

        return optimize.brentq(lambda e: half_period(e) - x[1], 0.1, 9)

    def form(a, b):
        return (mp.beta(0.25, 0.5) / 4 / b) ** 4 / a

    assert_near(how(owl.grad(energy))(np.ones(2)), exact(form, (1, 1), (1, 0), (0, 1)))


def test_higher_orders_follow_a_jump_and_a_limit():
    def f(a):
        return quad(lambda t: np.exp(a * t) * (t * t < a), -a, 2)

    def form(a):
        return (mp.exp(a**1.5) - mp.exp(-a * a)) / a

    assert_allclose(owl.grad(owl.diff(owl.grad(f)))(0.49), exact(form, 0.49, 3), rtol=1e-10)


def test_three_dimensions():
    def volume(a):
        def top(x, y):
            return x + 2 * y

        return integrate.tplquad(lambda z, y, x, k: k * z, 0, a, 0, lambda x: x, 0, top, (a,))[0]

    assert_allclose(owl.value_and_grad(volume)(1.0), [13 / 24, 65 / 24], rtol=1e-12)


def test_an_inner_kink_reaches_the_outer_integral():
    def f(a):
        return integrate.dblquad(lambda y, x: abs(x + y - a), 0, 1, 0, 1, epsabs=1e-4)[0]

    assert_allclose([owl.grad(f)(0.3), owl.hessian(f)(0.3)], [0.3**2 - 1, 0.6], rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-250, 1e250])
def test_the_scale_of_a_tangent_or_an_adjoint_changes_nothing(scale):
    def f(a):
        return quad(lambda t: a / (1e-6 + (t - 0.3) ** 2), 0, 1)

    expected = 1e3 * (math.atan(700) + math.atan(300)) * scale
    assert_allclose(owl.jacobianv(f)(0.0, scale), expected, rtol=1e-10)
    assert_allclose(owl.grad(lambda a: scale * f(a))(0.0), expected, rtol=1e-10)


def test_a_small_component_meets_the_tolerance_too():
    def f(x):
        return quad(lambda t: x[0] + 1e-30 * x[1] * np.exp(-1e5 * (t - 0.3) ** 2), 0, 1)

    assert_allclose(owl.grad(f)(np.ones(2)), [1, 1e-30 * math.sqrt(math.pi / 1e5)], rtol=1e-9)


def test_many_parameters_cost_one_pass():
    k, calls = np.arange(1, 501) / 500, []

    def f(t, x):
        calls.append(float(t))
        return x @ np.cos(k * t)

    assert_allclose(owl.grad(lambda x: quad(f, 0, 3, (x,)))(k), np.sin(3 * k) / k, rtol=1e-12)
    assert len(calls) < 200


def test_each_knot_of_a_table_gets_its_share():
    x = np.sort(np.random.default_rng(0).random(300)) ** 3

    def area(y):
        return quad(lambda t: np.interp(t, x, y), x[0], x[-1])

    assert_allclose(owl.grad(area)(np.ones(300)), np.convolve(np.diff(x), [0.5, 0.5]), rtol=1e-8)


@HOW
def test_a_singular_limit_is_followed_under_vmap_and_in_a_long_loop(how):
    x = np.linspace(0.3, 2, 40)

    def f(a):
        return quad(lambda t: 1 / np.sqrt(x[0] * a - t), 0, x[0] * a)

    expected = np.sqrt(x[0] / x)
    assert_allclose(how(owl.vmap(owl.grad(f)))(x), expected, rtol=1e-9)
    assert_allclose(how(owl.grad(lambda x: owl.vmap(f)(x).sum()))(x), expected, rtol=1e-9)
    assert_allclose(how(owl.grad(lambda x: sum(map(f, x))))(x), expected, rtol=1e-9)


@HOW
def test_a_limit_at_a_fixed_singularity(how):
    f, x = lambda x: quad(lambda t: x[0] / np.sqrt(t), x[1], 1), np.array([1.0, 0])
    assert_allclose(how(owl.grad(f))(x), [2, -INF])
    assert_allclose(how(owl.jacobianv(f))(x, np.array([1.0, 0])), 2)


DIVERGENT = {
    "singularity leaves the limit": lambda x: quad(lambda t: 1 / np.sqrt(x[0] - t), 0, x[1]),
    "beside a large finite part": lambda x: quad(lambda t: x[0] + 1e-6 / np.sqrt(x[0] - t), 0, 1),
    "where the integrand is zero": lambda x: quad(lambda t: (x[0] - 1) / t**2, 0, 1),
    "at infinity": lambda x: quad(lambda t: np.exp((1 - x[0]) * t) / (1 + t * t), 0, INF),
    "moving pole": lambda x: integrate.quad(lambda t: 1 / (t - x[0]), 0, 3, full_output=1)[0],
}


@pytest.mark.parametrize("name", DIVERGENT)
def test_a_divergent_derivative_is_nan_with_a_warning(name):
    f, x = DIVERGENT[name], np.ones(2)
    for slope in (lambda: owl.grad(f)(x)[0], lambda: owl.jacobianv(f)(x, np.array([1.0, 0]))):
        with pytest.warns(IntegrationWarning, match="derivative"):
            assert np.isnan(slope())


@HOW
def test_scipys_warning_about_the_value_comes_through(how):
    with pytest.warns(IntegrationWarning, match="subdivisions"):
        how(owl.value_and_grad(lambda a: quad(lambda t: a + 1 / t, 0, 1)))(1.0)


def test_an_integrand_that_needs_plain_numbers():
    def f(x):
        return quad(lambda t: np.exp(-x[0] * t) / math.sqrt(t), 0, x[1])

    def form(a, b):
        return mp.sqrt(mp.pi / a) * mp.erf(mp.sqrt(a * b))

    assert_near(owl.grad(f)(np.array([0.7, 2])), exact(form, (0.7, 2), (1, 0), (0, 1)), 1e-10)
    density = scipy.stats.norm.pdf
    assert_allclose(owl.grad(lambda b: quad(density, 0, b))(0.3), density(0.3), rtol=1e-14)


def test_a_jump_that_only_python_sees_is_refused_if_it_moves():
    def fixed(a):
        return quad(lambda t: a * math.exp(t) if t < 0.3 else a * a, 0, 1)

    assert_allclose(owl.grad(fixed)(2.0), math.expm1(0.3) + 2.8, rtol=1e-9)
    with pytest.raises(ValueError, match=r"jumps near 0\.7.*Split the integral"):
        owl.grad(lambda a: quad(lambda t: math.exp(t) if t < a else 0.0, 0, 1))(0.7)


@pytest.mark.parametrize(
    "f",
    [
        lambda t, a: np.exp(t) * (t < a),
        lambda t, a: math.exp(t) if t < a else 0.0,
        lambda t, a: np.where(t == a, 0, np.exp(t)),
    ],
)
def test_a_limit_takes_the_value_from_inside(f):
    assert_allclose(owl.grad(lambda a: quad(f, 0, a, (a,)))(0.7), math.exp(0.7), rtol=1e-12)


def test_too_many_jumps_are_refused():
    with pytest.raises(ValueError, match="jumps at more than"):
        owl.grad(lambda a: quad(lambda t: np.floor(a * t), 0, 1, epsrel=1))(1e7)


def outcome(f):
    """Return what f gives for a traced 2, and for a plain one."""
    return owl.grad(lambda a: (a, f(integrate, a)), has_aux=True)(2.0)[1], f(scipy.integrate, 2.0)


def test_full_output_is_scipys():
    ours, theirs = outcome(lambda sp, a: sp.quad(lambda t: a / t, 0, 1, full_output=1, limit=2))
    assert_equal(ours, theirs)
    ranges = [lambda y: (0, y), (0, 1)]
    ours, theirs = outcome(lambda sp, a: sp.nquad(lambda x, y: a * x, ranges, full_output=True))
    assert_equal(ours, theirs)
    ours, theirs = outcome(lambda sp, a: sp.quad_vec(np.sqrt, 0, a, full_output=True)[2].intervals)
    assert_equal(ours, theirs)


def test_a_complex_integral_with_reversed_limits_has_the_slope_of_scipys_value():
    def f(a):
        return quad(lambda t: 1j * a * t, 1, 0, complex_func=True).imag

    assert_allclose(owl.value_and_grad(f)(1.0), f(1.0))


def test_single_precision():
    def f(x):
        return quad(lambda t: np.exp(-x[0] * t), 0, x[1]) * x[0]

    gradient = owl.grad(f)(np.ones(2, np.float32))
    assert gradient.dtype == np.float32
    assert_allclose(gradient, math.exp(-1), rtol=1e-6)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda a: quad(lambda t: 1j * a, 0, 1), TypeError, "complex_func=True"),
        (lambda a: quad(lambda t: a * np.ones(2), 0, 1), TypeError, "one number"),
        (lambda a: quad(np.exp, -INF, a, points=[0]), ValueError, "break points"),
        (lambda a: quad(np.exp, 0, a, weight="tan", wvar=1), ValueError, "weighting function"),
        (lambda a: quad(np.exp, 0, a, epsabs=0, epsrel=0), ValueError, "epsabs"),
        (lambda a: integrate.fixed_quad(np.exp, -INF, a)[0], ValueError, "finite limits"),
    ],
)
def test_bad_arguments(f, error, message):
    with pytest.raises(error, match=message):
        owl.grad(f)(1.0)


@pytest.mark.parametrize(("place", "end"), [(1e-9, 1), (1 - 1e-9, 1), (1e-7, np.inf)])
def test_a_hidden_jump_beside_a_limit_is_noticed(place, end):
    with pytest.raises(ValueError, match="can't follow"):
        owl.grad(lambda a: quad(lambda t: math.exp(-t) * (t > a), 0, end))(place)
