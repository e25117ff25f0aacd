"""custom_op, and check_grads, which finds its mistakes."""

import numpy as np
import pytest
from scipy import optimize
from support.arrays import assert_close
from support.differences import check_batching, check_derivatives

import owl
import owl.numpy as onp

X = np.array([0.3, 1.2, 0.7])


def kepler(mean, eccentricity, tolerance=1e-15):
    """Solve E - e sin E = M."""
    assert type(mean) is np.ndarray
    roots = onp.zeros(len(mean))
    assert type(roots) is np.ndarray
    for i, m in enumerate(mean):
        roots[i] = optimize.brentq(
            lambda x, m=m: x - eccentricity * np.sin(x) - m, -9, 9, xtol=tolerance
        )
    mean[:] = np.nan  # it has its own copy
    return roots


def jvp(tangents, y, mean, e):
    return (tangents[0] + tangents[1] * np.sin(y)) / (1 - e * np.cos(y))


def vjp(dy, y, mean, e):
    scaled = dy / (1 - e * np.cos(y))
    return scaled, np.sum(scaled * np.sin(y))


def opaque(rule):
    return lambda *args: rule(
        *(tuple(map(np.float64, a)) if type(a) is tuple else np.float64(a) for a in args)
    )


def of_one_argument(**rules):
    solve = owl.custom_op(kepler, **rules)
    return lambda x: solve(x * 1, x[0] / 2)


def exact_jacobian(x):
    y = kepler(x.copy(), x[0] / 2)
    return (np.eye(3) + np.outer(np.sin(y), [0.5, 0, 0])) / (1 - x[0] / 2 * np.cos(y))[:, None]


@pytest.mark.parametrize("rules", [{"jvp": jvp}, {"vjp": vjp}, {"jvp": jvp, "vjp": vjp}], ids=list)
def test_either_rule_serves_every_order_and_mode(rules):
    f = of_one_argument(**rules)
    check_derivatives(f, X)
    check_batching(f, X)
    owl.check_grads(f, X)
    for jacobian in (owl.compile(owl.jacobian(f)), owl.jacobian(owl.compile(f))):
        assert_close(jacobian(X), exact_jacobian(X))
        assert_close(jacobian(X / 2), exact_jacobian(X / 2))


@pytest.mark.parametrize("rules", [{"jvp": opaque(jvp)}, {"vjp": opaque(vjp)}], ids=list)
def test_rules_that_cannot_be_traced_give_first_derivatives(rules):
    f = of_one_argument(**rules)
    gradient = owl.grad(lambda x: f(x).sum())
    assert_close(owl.jacobian(f)(X), exact_jacobian(X))
    assert_close(gradient(X), exact_jacobian(X).sum(0))
    assert_close(owl.compile(gradient)(X), exact_jacobian(X).sum(0))
    with pytest.raises(TypeError, match="higher derivatives"):
        owl.jacobian(gradient)(X)


def test_other_arguments_are_passed_on():
    power = owl.custom_op(
        lambda n, x, *, scale: scale * x**n,
        vjp=lambda dy, y, n, x, *, scale: (None, dy * n * y / x),
    )
    assert owl.grad(lambda x: power(3, x, scale=2))(2.0) == 24


def test_the_rule_is_used_even_outside_compile():
    straight_through = owl.custom_op(np.round, jvp=lambda tangents, y, x: tangents[0])
    assert_close(owl.grad(owl.compile(lambda x: straight_through(x).sum()))(X), np.ones(3))


def test_adjoints_of_complex_numbers_follow_the_gradients_convention():
    square = owl.custom_op(np.square, vjp=lambda dy, y, z: (dy * np.conj(2 * z),))
    owl.check_grads(square, X + 0.5j)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (owl.custom_op(np.sum), "no derivative of sum"),
        (owl.custom_op(np.sum, vjp=lambda dy, y, x: (dy,)), r"gave shape \(\) for"),
        (owl.custom_op(np.sum, vjp=lambda dy, y, x: (x, x)), "one adjoint"),
        (lambda x: owl.custom_op(lambda u: np.sum(u * x), vjp=vjp)(x), "positional argument"),
    ],
)
def test_mistakes_are_named(f, message):
    with pytest.raises((TypeError, ValueError), match=message):
        owl.grad(f)(X)


def test_check_grads_passes_right_derivatives():
    owl.check_grads(
        lambda p, n: {"y": np.log(p["a"]) ** n * p["b"]}, {"a": 1e-6 * X, "b": 2.0}, 2, order=3
    )
    owl.check_grads(np.tanh, X.astype(np.float32))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"jvp": lambda t, y, x: t[0] * y * 1.0001}, "forward mode of f"),
        ({"jvp": lambda t, y, x: t[0] * y, "vjp": lambda dy, y, x: (dy,)}, "reverse mode of f"),
        ({"jvp": lambda t, y, x: t[0] * owl.stop_gradient(y)}, "mode of forward mode of f"),
    ],
)
def test_check_grads_finds_wrong_ones(rules, message):
    with pytest.raises(AssertionError, match=message):
        owl.check_grads(owl.custom_op(np.exp, **rules), X)
