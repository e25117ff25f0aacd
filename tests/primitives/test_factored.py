"""Eager derivatives that share one LU factorisation, against those that factorise every time."""

import gc

import numpy as np
import pytest
from support.arrays import FLOATS, LAYOUTS, assert_close

import owl
from owl._primitives import factored
from owl.backends._native import native, systems

N = factored._SMALLEST


@pytest.fixture
def system(rng):
    return rng.normal(size=(N, N)) + N**0.5 * np.eye(N)[::-1] * 2, rng.normal(size=N)


@pytest.fixture
def factorisations(monkeypatch):
    """List a name for each call of a kernel that factorises."""
    calls = []

    def counted(name, kernel):
        return lambda *args: calls.append(name) or kernel(*args)

    monkeypatch.setattr(systems, "factorised", counted("shared", systems.factorised))
    for name in systems.BY_FACTORS:
        monkeypatch.setitem(native._kernels, name, counted(name, native.kernel(name)))
    return calls


@pytest.fixture
def unshared(monkeypatch):
    def call(f, *args):
        with monkeypatch.context() as patch:
            patch.setattr(factored, "_SMALLEST", np.inf)
            return f(*args)

    return call


def likelihood(a, b):
    sign, logarithm = np.linalg.slogdet(a)
    return np.sum(np.sin(np.linalg.solve(a, b))) + np.sum(sign * logarithm)


@pytest.mark.parametrize("argument", [0, 1, (0, 1)])
def test_one_factorisation_that_does_not_last(argument, system, factorisations):
    gc.disable()
    try:
        owl.grad(likelihood, argument)(*system)
        assert not factored._alive
    finally:
        gc.enable()
    assert factorisations == ["shared"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_and_gradients(layout, dtype, system, unshared):
    a, b = (LAYOUTS[layout](x.astype(dtype)) for x in system)
    value, gradients = owl.value_and_grad(likelihood, (0, 1))(a, b)
    expected = likelihood(a, b), *unshared(owl.grad(likelihood, (0, 1)), a, b)
    for actual, wanted in zip((value, *gradients), expected, strict=True):
        assert (type(actual), actual.dtype) == (type(wanted), wanted.dtype)
        assert_close(actual, wanted, 20 * np.finfo(dtype).eps)


TRANSFORMED = {
    "stacks": lambda a, b: owl.grad(likelihood)(np.stack([a, -a.T]), np.ones((3, 1, N, 2))),
    "no sides": lambda a, b: owl.grad(likelihood)(a, np.ones((N, 0))),
    "mixed": lambda a, b: owl.grad(likelihood, 1)(a.astype(np.float32), b),
    "complex": lambda a, b: owl.grad(lambda a: abs(likelihood(a, 1j * b)))(a),
    "inverse": lambda a, b: owl.grad(lambda a: likelihood(a, np.linalg.inv(a)))(a),
    "forward": lambda a, b: owl.jacobianv(lambda a: likelihood(a, b))(a, a.T),
    "second": lambda a, b: owl.grad(lambda a: np.sum(owl.grad(likelihood)(a, b) ** 2))(a),
    "hessian": lambda a, b: owl.hessian(lambda t: likelihood(a + t[0] * a.T, t[1] * b))(b[:2]),
    "many matrices": lambda a, b: owl.vmap(lambda a: owl.grad(likelihood)(a, b))(
        np.stack([a, a.T])
    ),
    "many sides": lambda a, b: owl.vmap(lambda b: owl.grad(likelihood)(a, b))(np.stack([b, -b])),
    "checkpoint": lambda a, b: owl.grad(owl.checkpoint(likelihood))(a, b),
    "compiled": lambda a, b: owl.compile(lambda b: owl.grad(likelihood)(a, b))(b),
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_under_transformations(name, system, unshared):
    assert_close(TRANSFORMED[name](*system), unshared(TRANSFORMED[name], *system))


def test_a_matrix_that_is_overwritten(system):
    a, b = system
    first = a.copy()

    def f(b):
        x = np.linalg.solve(a, b)
        a[3, 5] += 10
        x = np.linalg.solve(a, x)
        a[5, 3] += 10
        return np.sum(x)

    gradient = owl.grad(f)(b)
    a[5, 3] -= 10
    assert_close(gradient, np.linalg.solve(first.T, np.linalg.solve(a.T, np.ones(N))))


def test_a_singular_matrix(system):
    a, b = system
    a[:, 2] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"solve.*Singular matrix"):
        owl.grad(likelihood)(a, b)
    pair, _ = owl.vjp(lambda a: tuple(np.linalg.slogdet(a)), a)
    assert pair == (0, -np.inf)


@pytest.mark.parametrize("number", [np.nan, np.inf])
@np.errstate(all="ignore")
def test_a_matrix_that_is_not_finite(number, system):
    a, b = system
    a[1, 2] = number
    for f in (lambda a: np.linalg.solve(a, b), lambda a: np.linalg.slogdet(a)[1]):
        np.testing.assert_allclose(owl.vjp(f, a)[0], f(a), rtol=1e-12)
