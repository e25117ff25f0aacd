"""`owl.root` and `owl.fixed_point`, against closed forms."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose

import owl

HOW = pytest.mark.parametrize("how", [lambda f: f, owl.compile], ids=["eager", "compiled"])


def square_root(a, guess=1.0):
    return owl.root(lambda z: z * z - a, guess)


@HOW
@pytest.mark.parametrize("a", [1.0, 4.0, 1e-30, 1e30])
def test_each_order_is_that_of_the_exact_root(how, a):
    orders = [square_root, owl.grad(square_root), owl.hessian(square_root)]
    orders += [owl.diff(owl.diff(owl.grad(square_root)))]
    expected = [a**0.5, a**-0.5 / 2, -(a**-1.5) / 4, 3 * a**-2.5 / 8]
    assert_allclose([how(f)(a) for f in orders], expected, rtol=1e-13)


def test_a_derivative_of_a_compiled_root_is_implicit_too():
    assert_allclose(owl.hessian(owl.compile(square_root))(1.0), -0.25)


@HOW
@pytest.mark.parametrize("size", [3, 40])
def test_each_item_of_a_batch_takes_its_own_steps(how, size):
    a = np.geomspace(1e-8, 1e9, size)
    assert_allclose(how(owl.vmap(owl.grad(square_root)))(a), 0.5 / np.sqrt(a))
    assert_allclose(how(owl.grad(lambda a: owl.vmap(square_root)(a).sum()))(a), 0.5 / np.sqrt(a))


@pytest.mark.parametrize(
    ("residual", "guess", "expected"),
    [
        (lambda z: z * z - 2, 0.0, 2**0.5),  # the Jacobian is singular at the guess
        (np.arctan, 50.0, 0),  # whole steps diverge
        (lambda z: np.log(z) + 20, 1.0, np.exp(-20)),  # they leave the domain
        (lambda z: 1 / (z - 1) - 2, 1 + 1e-12, 1.5),  # they are tiny beside a pole
        (lambda z: np.exp(z) - 2, 80.0, np.log(2)),
        (lambda z: z * z, 1.0, 0),
        (lambda z: [z[0] - 1e5, z[1] ** 2 - 1e-20], [1.0, 1.0], [1e5, 1e-10]),
        (lambda z: np.arctan(z * 1e19 - 3), 0.0, 3e-19),  # every step is tiny
        (lambda z: [z[0] + z[1] - 1e7, np.arctan(z[1] - 3)], [1e7, 0.0], [1e7 - 3, 3]),
        (lambda z: np.append(z[0] ** 2 - 4, np.diff(z)), np.zeros(200), 2),  # sparse and singular
        (lambda z: [z[0] ** 2 - 2e10, z[1] ** 2 - 1e-20], [1.0, 1.0], [2e10**0.5, 1e-10]),
        (lambda z: [10 * (z[1] - z[0] ** 2), 1 - z[0]], [-1.2, 1.0], [1, 1]),
        (lambda z: [z[0] * z[1] - 1, z[0] - z[1]], [0.0, 0.0], [1, 1]),
        (
            lambda z: [1e4 * z[0] * z[1] - 1, np.exp(-z[0]) + np.exp(-z[1]) - 1.0001],
            [0.0, 1.0],
            [1.09815932969981e-5, 9.1061467398667],  # Powell's badly scaled problem
        ),
    ],
)
def test_hard_searches(residual, guess, expected):
    assert_allclose(np.abs(owl.root(residual, guess)), expected, rtol=1e-11, atol=1e-30)


@HOW
@pytest.mark.parametrize(
    "residual",
    [
        lambda z, a: z * z + a,
        lambda z, a: np.exp(-z * z) * a,
        lambda z, a: np.sqrt(abs(z - 2)) + a,
        lambda z, a: np.sign(z - 0.3) * a,
        lambda z, a: np.sqrt(-a) + z,
    ],
    ids=["parabola", "tail", "cusp", "jump", "nan"],
)
def test_no_root_is_an_error(how, residual):
    with pytest.raises(RuntimeError, match="didn't converge"):
        how(owl.grad(lambda a: owl.root(lambda z: residual(z, a), 1.0)))(1.0)


def test_a_large_unknown_doesnt_hide_an_equation_that_fails():
    with pytest.raises(RuntimeError, match="didn't converge"):
        owl.root(lambda z: [z[0] - 1e7, z[1] ** 2 + 1], [1.0, 0.3])


@pytest.mark.parametrize("driver", [owl.grad, owl.diff, lambda f: owl.compile(owl.grad(f))])
@pytest.mark.parametrize(
    ("residual", "guess"),
    [
        (lambda z, a: z * z - a, 1.0),
        (lambda z, a: z * z - 2 * z + 1 - a, 3.0),
        (lambda z, a: np.cos(z) - 1 + a, 0.5),
        (lambda z, a: [0.1 * z[0] + 0.3 * z[1] - 1 - a, 0.3 * z[0] + 0.9 * z[1] - 3], [1.0, 3.0]),
        (lambda z, a: [z[0] - 1, z[1] ** 2 - a], [1.0, 1.0]),
    ],
    ids=["exact", "rounded", "flat", "dependent", "beside a regular one"],
)
def test_a_singular_root_has_no_derivative(driver, residual, guess):
    with pytest.raises(np.linalg.LinAlgError, match="singular at the solution"):
        driver(lambda a: np.sum(owl.root(lambda z: residual(z, a), guess)))(0.0)


@HOW
def test_many_separate_equations(how):
    mean = np.linspace(0, 2 * np.pi, 5000)

    def anomaly(e):
        return owl.root(lambda angle: angle - e * np.sin(angle) - mean, mean)

    angle, slope = how(owl.value_and_diff(anomaly))(0.99)
    assert_allclose(angle - 0.99 * np.sin(angle), mean, atol=1e-14)
    assert_allclose(slope, np.sin(angle) / (1 - 0.99 * np.cos(angle)), atol=1e-12)


@HOW
@pytest.mark.parametrize("size", [30, 20_000])
def test_bratus_problem(how, size):
    second = scipy.sparse.diags([1.0, -2, 1], [-1, 0, 1], (size - 1, size - 1), "csr") * size**2

    def middle(rate):
        return owl.root(lambda u: second @ u + rate * np.exp(u), np.zeros(size - 1))[size // 2 - 1]

    def exact(rate):
        theta = owl.fixed_point(lambda x: np.sqrt(2 * rate) * np.cosh(x / 4), 1.0)
        return 2 * np.log(np.cosh(theta / 4))

    for driver in (owl.grad, owl.hessian):
        assert_allclose(how(driver(middle))(1.0), driver(exact)(1.0), rtol=max(1e-6, 2 / size**2))


def test_a_large_dense_jacobian_is_never_formed():
    weights = np.linspace(0, 1, 50_000)

    def total(a):
        return np.mean(owl.root(lambda z: z + a * weights * np.mean(z) - 1, np.zeros(weights.size)))

    assert_allclose(owl.value_and_grad(total)(2.0), [1 / 2, -1 / 8])
    assert_allclose(owl.hessian(total)(2.0), 1 / 16)


@dataclass
class Point:
    x: float
    rest: dict


@HOW
def test_nested_and_complex_unknowns(how):
    def nested(a):
        guess = Point(1.0, {"y": np.ones(2)})
        z = owl.root(lambda z: (z.x**2 - a, z.rest["y"] * z.x - np.array([1, 2])), guess)
        return z.rest["y"][1]

    def rotated(a):
        return owl.root(lambda z: z * z - 1j * a, 1.0).imag

    assert_allclose(how(owl.grad(nested))(4.0), -1 / 8)
    assert_allclose(how(owl.grad(rotated))(2.0), 1 / 4)


def test_single_precision_stays_single():
    value, slope = owl.value_and_grad(lambda a: square_root(a, np.float32(1)))(np.float32(2))
    assert value.dtype == slope.dtype == np.float32
    assert_allclose([value, slope], [2**0.5, 8**-0.5], rtol=1e-6)


@HOW
def test_a_users_solver_sees_plain_arrays(how):
    def loosely(residual, guess):
        assert repr(guess) == "np.float64(1.0)"
        assert repr(residual(0)) == "np.float64(-3.0)"
        return scipy.optimize.bisect(residual, 0, 5, xtol=1e-3)

    def lambert(a, solver=loosely):
        return owl.root(lambda w: w * np.exp(w) - a, 1.0, solver=solver)

    w = scipy.special.lambertw(3.0).real
    assert_allclose(how(owl.value_and_grad(lambert))(3.0), [w, w / (3 + 3 * w)], rtol=1e-14)
    with pytest.raises(RuntimeError, match="didn't converge"):
        how(lambda a: lambert(a, lambda residual, guess: guess + 2))(3.0)


@HOW
def test_a_fixed_point_is_the_one_that_attracts(how):
    m = scipy.optimize.brentq(lambda m: np.tanh(2 * m) - m, 0.5, 1, xtol=1e-15)
    found = how(owl.value_and_grad(lambda b: owl.fixed_point(lambda m: np.tanh(b * m), 1e-6)))(2.0)
    assert_allclose(found, [m, m * (1 - m * m) / (2 * m * m - 1)])
    assert_allclose(how(owl.grad(lambda a: owl.fixed_point(lambda z: 3 * z - a, 0.0)))(1.0), 0.5)


def test_implicit_steps_in_a_scan_never_call_back():
    def decayed(rate):
        def step(y, _):
            return owl.root(lambda z: z + 0.1 * rate * np.maximum(z, 0) - y, y), None

        return owl.scan(step, np.array([1.0, 0.0]), length=20)[0][0]

    gradient = owl.compile(owl.grad(decayed))
    assert_allclose(gradient(2.0), -2 * 1.2**-21)
    assert gradient.graph(2.0).plan().callbacks == ()


@HOW
def test_both_sides_of_an_if_are_recorded(how):
    def solved(a):
        return owl.root(lambda z: (np.sqrt(z) if z > 0 else -np.log(1 - z)) - max(a, -3), 1.0)

    slope = how(owl.grad(solved))
    assert_allclose([slope(2.0), slope(-1.0), slope(-4.0)], [4, math.e, 0])


def test_a_function_that_cant_be_recorded_sees_its_variables_as_they_were():
    calls = []

    def total(a):
        roots = 0
        for power in (2, 3):

            def residual(z):
                calls.append(None)
                return z**power - a  # noqa: B023

            roots = roots + owl.root(residual, 1.0)
        return roots

    assert_allclose(owl.grad(total)(64.0), 1 / 16 + 1 / 48)
    assert_allclose(owl.hessian(total)(64.0), -1 / 2048 - 1 / 4608)
    assert len(calls) > 10
    with pytest.warns(owl.CompileWarning):
        assert_allclose(owl.compile(owl.grad(total))(64.0), 1 / 16 + 1 / 48)


def test_what_a_residual_leaves_behind_is_that_of_the_solution():
    def kept(a):
        state = {}

        def residual(z):
            state["double"] = 2 * z
            return z * z - a

        owl.root(residual, 1.0)
        return state["double"]

    assert_allclose(owl.value_and_grad(kept)(4.0), [4, 0.5])


class Spring:
    def __init__(self, width):
        self.width, self.calls = width, 0

    @functools.cached_property
    def stiffness(self):
        return self.width**2

    def force(self, z):
        return z - self.stiffness

    def counted_force(self, z):
        self.calls += 1
        return self.force(z)


@pytest.mark.parametrize("method", [Spring.force, Spring.counted_force])
def test_a_cache_that_a_residual_fills_keeps_its_derivative(method):
    def total(width):
        spring = Spring(width)
        return owl.root(lambda z: method(spring, z), 0.0) + spring.stiffness

    assert_allclose(owl.vmap(owl.grad(total))(np.array([2.0, 3.0])), [8, 12])
    assert_allclose(owl.diff(total)(2.0), 8)


def test_a_function_that_is_called_back_runs_once_for_a_jacobian():
    counter = (i for i in range(50))  # which runs out if each column takes a call

    def total(a):
        def residual(z):
            next(counter)
            return z + np.roll(z, 1) / 2 - a * int(z[0] < 9)

        return owl.root(residual, np.zeros(50)).sum()

    assert_allclose(owl.grad(total)(1.0), 50 / 1.5)


def test_a_root_inside_a_residual():
    assert_allclose(owl.grad(lambda a: owl.root(lambda z: square_root(z) - a, 1.0))(3.0), 6)


def test_mismatched_sizes_are_named():
    with pytest.raises(ValueError, match="as many equations as unknowns"):
        owl.root(lambda z: np.concatenate([z, z]), np.ones(2))
    with pytest.raises(ValueError, match="must keep its shapes"):
        owl.fixed_point(np.sum, np.ones(2))


def test_a_graph_with_a_solver_is_not_saved(tmp_path):
    with pytest.raises(TypeError, match="belongs to a solver"):
        owl.compile(square_root).graph(2.0).save(tmp_path / "root")
