"""`owl.scipy.optimize`: SciPy's values, and derivatives against closed forms."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import owl
from owl.scipy import optimize

HOW = pytest.mark.parametrize("how", [lambda f: f, owl.compile], ids=["eager", "compiled"])
TIMES = np.linspace(0.5, 8, 12)
DATA = 2 * np.exp(-0.4 * TIMES) + 0.05 * np.cos(7 * TIMES)


def cubic(x, a):
    return x**3 - a


def cubic_slope(x, a):
    return 3 * x**2 + 0 * a


CUBE_ROOTS = {
    **{
        name: lambda sp, a, name=name: getattr(sp, name)(cubic, 0, a, args=(a,))
        for name in ("bisect", "brenth", "brentq", "ridder", "toms748")
    },
    "loose": lambda sp, a: sp.bisect(cubic, 0, 5, (a,), 1e-2),
    "report": lambda sp, a: sp.brentq(lambda x: x**3 - a, 0, 5, full_output=True)[1].root,
    "secant": lambda sp, a: sp.newton(cubic, 1, args=(a,)),
    "halley": lambda sp, a: sp.newton(cubic, a, cubic_slope, (a,), fprime2=lambda x, a: 6 * x),
    "arrays": lambda sp, a: sp.newton(cubic, np.ones((2, 10)), cubic_slope, (a,))[1, 3],
    "root_scalar": lambda sp, a: sp.root_scalar(cubic, a, bracket=[0, a]).root,
    "with slope": lambda sp, a: (
        sp.root_scalar(lambda x: (x**3 - a, 3 * x**2), x0=1, fprime=True).root
    ),
    "fixed_point": lambda sp, a: sp.fixed_point(lambda x: np.sqrt(a / x), 1.0),
    "fsolve": lambda sp, a: sp.fsolve(cubic, 1, a)[0],
    "fprime": lambda sp, a: sp.fsolve(cubic, [1, 2], a, lambda x, a: np.diag(3 * x**2))[1],
    "root": lambda sp, a: sp.root(lambda x: [x[0] * x[1] - a, x[1] - x[0] ** 2], [1, 1]).x[0],
    "broyden": lambda sp, a: sp.root(cubic, [[1.9, 2.1]], a, "broyden1").x[0, 1],
    "surplus": lambda sp, a: sp.root(lambda x: [x[0] ** 3 - a, 1.0], [1.0], method="lm").x[0],
    "brent": lambda sp, a: sp.minimize_scalar(lambda x: x**4 / 4 - a * x).x,
    "bounded": lambda sp, a: sp.minimize_scalar(lambda x: x**4 / 4 - a * x, bounds=(0, a)).x,
    **{
        method: lambda sp, a, method=method: sp.minimize(
            lambda x: x[0] ** 4 / 4 - a * x[0] + (x[1] - x[0]) ** 2, [1, 1], method=method
        ).x[1]
        for method in ("BFGS", "L-BFGS-B", "Nelder-Mead", "Powell", "SLSQP")
    },
    "trust-exact": lambda sp, a: sp.minimize(
        lambda x: (x[0] ** 4 / 4 - a * x[0], x**3 - a),
        1.0,
        method="trust-exact",
        jac=True,
        hess=lambda x: np.diag(3 * x**2),
    ).x[0],
    "golden": lambda sp, a: sp.golden(lambda x: x**4 / 4 - a * x, brack=(0, 1)),
    "fminbound": lambda sp, a: sp.fminbound(lambda x, a: x**4 / 4 - a * x, 0, a, (a,)),
    "fmin": lambda sp, a: sp.fmin(lambda x: x[0] ** 4 / 4 - a * x[0], 1.0, disp=False)[0],
    "leastsq": lambda sp, a: sp.leastsq(cubic, 1, a)[0][0],
    "least_squares": lambda sp, a: sp.least_squares(cubic, 1, args=(a,)).x[0],
    "curve_fit": lambda sp, a: sp.curve_fit(lambda t, x: x**3 * t, TIMES, a * TIMES)[0][0],
}


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_the_value_is_scipys_and_the_derivative_is_exact(name):
    def f(a):
        return CUBE_ROOTS[name](optimize, a)

    expected = [CUBE_ROOTS[name](scipy.optimize, 7.0), 7 ** (-2 / 3) / 3]
    assert f(7.0) == expected[0]
    for driver in (owl.value_and_diff(f), owl.compile(owl.value_and_grad(f))):
        value, slope = driver(7.0)
        assert_allclose(value, expected[0], rtol=1e-7)
        assert_allclose(slope, expected[1], rtol=1e-12)


@pytest.mark.parametrize("name", ["brentq", "root", "BFGS", "bounded", "least_squares"])
def test_second_derivatives_of_a_batch(name):
    a = np.array([2.0, 7.0])
    found = owl.vmap(owl.hessian(lambda a: CUBE_ROOTS[name](optimize, a)))(a)
    assert_allclose(found, -2 / 9 * a ** (-5 / 3), rtol=1e-10)


@HOW
@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "trust-constr", "Nelder-Mead"])
def test_a_bound_that_binds_moves_the_minimum(how, method):
    def best(p):
        def cost(x):
            return (x[0] - p[0]) ** 2 + (x[1] - 2 * x[0]) ** 2

        found = optimize.minimize(cost, [0.5, 0.5], method=method, bounds=[(0, p[1]), (None, 9)])
        return np.append(found.x, found.fun)

    slopes = how(owl.jacobian(best))
    assert_allclose(slopes(np.array([3.0, 1.0])), [[0, 1], [0, 2], [4, -4]], atol=1e-10)
    assert_allclose(slopes(np.array([0.97, 1.0])), [[1, 0], [2, 0], [0, 0]], atol=1e-10)
    assert_allclose(slopes(np.array([-1.0, 1.0])), [[0, 0], [0, 0], [-2, 0]], atol=1e-10)


@HOW
def test_a_scalar_minimum_at_its_bound(how):
    def least(b):
        return optimize.minimize_scalar(lambda x: -x, bounds=(0, b * b)).x

    assert_allclose(how(owl.grad(least))(3.0), 6)


@HOW
@pytest.mark.parametrize("form", ["dict", "nonlinear"])
def test_constraints_that_bind_are_held(how, form):
    def farthest(p):
        rules = [
            {"type": "ineq", "fun": lambda x, r: r**2 - x @ x, "args": (p[1],)},
            {"type": "ineq", "fun": lambda x: x + 9},
        ]
        if form == "nonlinear":
            rules = optimize.NonlinearConstraint(lambda x: x @ x, -np.inf, p[1] ** 2)
        return optimize.minimize(lambda x: -x[0] * p[0] - x[1], [0.1, 0.1], constraints=rules).x

    def exact(p):
        return np.stack([p[0], 1.0]) * p[1] / np.hypot(p[0], 1)

    p = np.array([0.75, 2.0])
    assert_allclose(how(owl.jacobian(farthest))(p), owl.jacobian(exact)(p), rtol=1e-10)


def test_traced_limits_in_scipys_own_classes():
    def nearest(a):
        rule = optimize.LinearConstraint(np.stack([0, 1, a[1]]), 1, np.inf)
        box = optimize.Bounds([a[0], -9, -9], 9)
        return optimize.minimize(lambda x: x @ x, [3.0, 3, 3], bounds=box, constraints=rule).x

    expected = [[1, 0], [0, -4 / 25], [0, -3 / 25]]
    assert_allclose(owl.jacobian(nearest)(np.array([1.0, 2.0])), expected, atol=1e-12)


def test_a_large_fit_gets_a_sparse_jacobian():
    def total(a):
        def residuals(x):
            return np.concatenate([x - a, np.diff(x)])

        return optimize.least_squares(
            residuals, np.ones(3000), owl.sparse_jacobian(residuals)
        ).x.sum()

    assert_allclose(owl.grad(total)(2.0), 3000)


def test_a_curve_fit_takes_columns_of_a_table():
    table = pd.DataFrame({"x": [1.0, 2, 3], "y": [2.0, 4.3, 5.8]})

    def fit(a):
        return optimize.curve_fit(lambda x, k: a * k * x, table.x, table.y)[0][0]

    assert_allclose(owl.grad(fit)(2.0), -0.5)


def test_limits_that_others_imply_do_no_harm():
    def corner(p):
        budget = {"type": "ineq", "fun": lambda x: p[1] - x.sum()}
        found = optimize.minimize(
            lambda x: x @ x - p[0] * x[0] - x[1],
            np.ones(3) / 3,
            bounds=[(0, 9)] * 3,
            constraints=[budget] * 2,
        )
        return np.append(found.x, found.fun)

    expected = [[0, 1], [0, 0], [0, 0], [-1, -3]]
    assert_allclose(owl.jacobian(corner)(np.array([5.0, 1.0])), expected, atol=1e-12)


@pytest.mark.parametrize("driver", [owl.grad, owl.diff])
def test_an_ill_conditioned_fit_keeps_its_digits(driver):
    def curvature(a):
        years, heights = TIMES + 2000, DATA + a * TIMES**2
        return optimize.curve_fit(lambda t, *c: np.polyval(c, t), years, heights, np.ones(3))[0][0]

    assert_allclose(driver(curvature)(0.5), 1, rtol=1e-6)


def test_so_does_its_covariance():
    def heights(a):
        return DATA + a * np.sin(TIMES)

    def variance(a):
        fit = optimize.curve_fit(lambda t, *c: np.polyval(c, t), TIMES + 3e3, heights(a), [1, 1, 1])
        return fit[1][0, 0]

    expected = differences(lambda a: np.polyfit(TIMES, heights(a), 2, cov=True)[1][0, 0], [0.5])
    assert_allclose(owl.grad(variance)(0.5), expected[0], rtol=1e-5)


@HOW
@pytest.mark.parametrize("bounds", [None, [(-9, 9)] * 2])
def test_the_least_cost_has_a_slope_where_the_minimum_is_not_unique(how, bounds):
    def least(a):
        return optimize.minimize(lambda x: (x.sum() - a) ** 2 + a * a, [0, 0], bounds=bounds).fun

    assert_allclose(how(owl.grad(least))(1.0), 2)


def test_the_least_cost_has_a_curvature():
    def free(a):
        return optimize.minimize_scalar(lambda x: x**4 / 4 - a * x).fun

    def held(a):
        rule = {"type": "eq", "fun": lambda x: x[0] + x[1] + x[2] - 3 * a}
        box = [(None, None), (None, None), (2 * a, None)]
        return optimize.minimize(lambda x: x @ x, np.ones(3), bounds=box, constraints=rule).fun

    assert_allclose(owl.hessian(free)(8.0), -1 / 12)
    assert_allclose(owl.hessian(held)(1.0), 9)


@pytest.mark.parametrize("driver", [owl.grad, owl.diff])
def test_a_model_is_left_at_its_minimum(driver):
    def fitted(a):
        model = {"weight": 0 * a}

        def cost(x):
            model["weight"] = x[0]
            return (model["weight"] - a) ** 2 + model["weight"] ** 2

        optimize.minimize(cost, [0.0])
        return model["weight"]

    assert_allclose(driver(fitted)(2.0), 0.5)


def test_a_search_inside_a_search():
    def best(a):
        def cost(x):
            return x * x + optimize.brentq(lambda y: 2 * y - x - a, -99, 99) ** 2

        return optimize.minimize_scalar(cost).x

    assert_allclose(owl.grad(best)(1.0), -0.2)


def test_large_residuals_dont_unsettle_a_parameter_of_zero():
    times = np.linspace(-2, 2, 20)
    swing = 1e6 * (times**2 - np.mean(times**2))

    def level(a):
        return optimize.least_squares(lambda p: p[0] + p[1] * times - swing - a, [1, 1]).x[0]

    assert_allclose(owl.grad(level)(1.0), 1)


def test_a_function_is_first_tried_where_scipy_tries_it():
    def f(a):
        def positive(x):
            assert x > 0
            return x

        root = optimize.brentq(lambda x: positive(x) - a, 1, 5)
        return root + optimize.minimize_scalar(lambda x: (positive(x) - a) ** 2, bounds=(0, 5)).x

    assert_allclose(owl.grad(f)(2.0), 2)


def test_a_compiled_function_sees_what_a_callback_has_collected():
    def steps(a):
        path = []
        optimize.minimize(lambda x: (x[0] - a) ** 2, [0.0], callback=path.append)
        return a * len(path)

    with pytest.warns(owl.CompileWarning):
        assert owl.compile(steps)(2.0) == steps(2.0) > 0


@HOW
def test_a_power_law_through_the_origin(how):
    def power(k):
        times = np.arange(5.0)
        return optimize.curve_fit(lambda t, a, k: a * t**k, times, 2 * times**k)[0][1]

    assert_allclose(how(owl.grad(power))(1.3), 1)


def test_a_linear_equality():
    def weights(risks):
        budget = optimize.LinearConstraint(np.ones(3), 1, 1)
        return optimize.minimize(lambda w: risks @ w**2, np.ones(3) / 3, constraints=budget).x

    risks = np.array([1.0, 2.0, 4.0])
    expected = owl.jacobian(lambda r: 1 / r / np.sum(1 / r))(risks)
    assert_allclose(owl.jacobian(weights)(risks), expected, rtol=1e-10)


def differences(f, x, step=1e-4):
    return np.stack([f(x + h) - f(x - h) for h in step * np.eye(len(x))], -1) / (2 * step)


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def decay_slopes(t, height, rate):
    return np.stack([np.exp(-rate * t), -height * t * np.exp(-rate * t)], 1)


TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "lm"},
        {"bounds": (0, [1.8, 9])},
        *({"loss": loss, "f_scale": 0.04} for loss in ("soft_l1", "huber", "cauchy", "arctan")),
    ],
    ids=str,
)
def test_a_fit_follows_its_data(options):
    def fitted(sp, data):
        found = sp.least_squares(
            lambda q: decay(TIMES, *q) - data,
            [1.75, 0.38],
            lambda q: decay_slopes(TIMES, *q),
            **options | TIGHT,
        )
        return np.concatenate([found.x, [found.cost], found.fun[:2]])

    expected = differences(lambda y: fitted(scipy.optimize, y), DATA)
    assert_allclose(owl.jacobian(lambda y: fitted(optimize, y))(DATA), expected, atol=1e-4)


@HOW
@pytest.mark.parametrize("kind", ["none", "deviations", "covariance"])
def test_a_curve_fit_and_its_covariance(how, kind):
    def fitted(sp, p):
        sigma = {
            "none": None,
            "deviations": 1 + p[2] * TIMES,
            "covariance": p[2] ** abs(TIMES - TIMES[:, None]),
        }[kind]
        best, covariance = sp.curve_fit(
            decay,
            TIMES + p[0],
            DATA ** p[1],
            [2, 0.4],
            sigma,
            kind == "deviations",
            jac=decay_slopes,
            **TIGHT,
        )
        return np.append(best, covariance)

    p = np.array([0.1, 1.1, 0.3])
    value, slopes = how(owl.value_and_jacobian(lambda p: fitted(optimize, p)))(p)
    assert_allclose(value, fitted(scipy.optimize, p), rtol=1e-6)
    assert_allclose(slopes, differences(lambda p: fitted(scipy.optimize, p), p), 1e-3, 1e-5)


def test_a_curve_fit_omits_nans_and_counts_parameters():
    def slope(y):
        return optimize.curve_fit(lambda t, a: a * t, [1, 2, 3], y, nan_policy="omit")[0][0]

    assert_allclose(owl.grad(slope)(np.array([1, np.nan, 3])), [0.1, 0, 0.3])


def test_results_are_scipys_own_objects():
    def f(a):
        found = optimize.minimize(lambda x: np.sum((x - a) ** 4 + x**2), np.zeros(2))
        x, _, flag, message = optimize.fsolve(cubic, 1, a, full_output=True)
        assert isinstance(found, scipy.optimize.OptimizeResult)
        assert (found.success, flag, message) == (True, 1, "The solution converged.")
        assert "successfully" in found.message
        return found.fun + x[0], found.hess_inv[0, 0]

    assert np.isfinite(owl.grad(lambda a: f(a)[0])(2.0))
    assert np.isnan(owl.grad(lambda a: f(a)[1])(2.0))


@HOW
def test_a_failure_is_reported_as_scipy_reports_it_and_has_no_derivative(how):
    def search(a):
        return optimize.root(lambda x: x * x + a, 1.0)

    def careful(a):
        found = search(a)
        return found.x[0] if found.success else 5 * a

    slope = how(owl.grad(careful))
    assert_allclose([slope(1.0), slope(-4.0)], [5, -0.25])
    with pytest.raises(RuntimeError, match="didn't converge"):
        how(owl.grad(lambda a: search(a).x[0]))(1.0)
    with pytest.raises(ValueError, match="different signs"):
        how(owl.grad(lambda a: optimize.brentq(lambda x: x * x + a, 0, 1)))(1.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: optimize.brentq(lambda x: np.tan(x - a), 2, 3),
        lambda a: optimize.brentq(lambda x: np.where(x > a, 1.0, -1.0) + x - 1, 0, 3),
        lambda a: optimize.minimize_scalar(lambda x: abs(x - a)).x,
        lambda a: optimize.minimize(lambda x: (x[0] - a) ** 4, 0.0).x[0],
        lambda a: optimize.minimize(
            lambda x: optimize.rosen(x - a), [-1, 3], options={"maxiter": 2}
        ).x[0],
        lambda a: optimize.least_squares(lambda q: q[0] * q[1] * TIMES - a * DATA, [1, 2]).x[0],
    ],
    ids=["pole", "jump", "kink", "flat", "stopped", "undetermined"],
)
def test_what_is_no_regular_solution_is_refused(f):
    with pytest.raises((RuntimeError, np.linalg.LinAlgError), match="no derivative"):
        owl.grad(f)(1.0)


@HOW
def test_a_search_on_constants_is_scipys(how):
    def f(a):
        return a * optimize.brentq(lambda x: math.exp(x) - 2, 0, 1)

    assert_allclose(how(owl.grad(f))(1.0), math.log(2))


def test_a_traced_guess_has_no_say():
    assert owl.grad(lambda a: optimize.newton(lambda x: math.exp(x) - 2, a))(1.0) == 0


@HOW
def test_a_discarded_branch_doesnt_spoil_a_minimum(how):
    def f(a):
        def cost(x):
            return np.sum((x - a) ** 2 + np.where(x > 0, np.sqrt(x), 0))

        return optimize.minimize(cost, [-1.0, -3.0]).x[0]

    assert_allclose(how(owl.grad(f))(-2.0), 1)
