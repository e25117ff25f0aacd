"""Sylvester's, Lyapunov's and Riccati's equations, against their residuals and closed forms."""

import numpy as np
import pytest
import scipy.linalg
from support.arrays import assert_close
from support.compiling import natively
from support.differences import check_batching, check_derivatives
from support.matrices import LAPACK_TYPES, every_way, normal

import owl
from owl.scipy import linalg

RICCATI = [linalg.solve_continuous_are, linalg.solve_discrete_are]


def stable(rng, size, dtype=float):
    """Make a matrix whose eigenvalues lie to the left of 0, and inside the unit circle."""
    return normal(rng, (size, size), dtype) / (8 * size**0.5) - np.eye(size, dtype=dtype) / 2


@pytest.mark.parametrize("dtype", LAPACK_TYPES)
@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (1, 40), (101, 53), (50, 120)])
def test_sylvesters_equation_and_its_adjoint(shape, dtype, rng):
    a, b = (stable(rng, size, dtype) for size in shape)
    q, dx = normal(rng, (2, *shape), dtype)
    x, pullback = owl.vjp(linalg.solve_sylvester, a, b, q)
    da, db, dq = map(np.conj, pullback(dx.conj()))
    assert x.dtype == dtype
    pairs = (a @ x + x @ b, q), (a.T @ dq + dq @ b.T, dx), (da, -dq @ x.T), (db, -x.T @ dq)
    for actual, expected in pairs:
        assert_close(actual, expected, 200 * np.finfo(dtype).eps)


@every_way
@pytest.mark.parametrize("size", [0, 1, 4, 12, 60])
def test_lyapunovs_equations_with_a_real_matrix_and_a_complex_source(size, way, rng):
    a, q = stable(rng, size), normal(rng, (size, size), complex)
    x = way(lambda a: linalg.solve_continuous_lyapunov(a, q))(a)
    assert_close(a @ x + x @ a.T, q)
    x = way(lambda a: linalg.solve_discrete_lyapunov(a, q))(a)
    assert_close(x - a @ x @ a.T, q)


@pytest.mark.parametrize("above", [0, 0.3], ids=["repeated", "defective"])
@pytest.mark.parametrize("f", [linalg.solve_continuous_lyapunov, linalg.solve_discrete_lyapunov])
def test_equal_eigenvalues(f, above, rng):
    a, q = above * np.eye(10, k=1) - np.eye(10) / 2, rng.normal(size=(10, 10))
    check_derivatives(lambda a, q: f(a / 4 - np.eye(10) / 2, q), a, q)


def test_stacks_and_batches(rng):
    a, b = np.stack([stable(rng, 7), stable(rng, 7)]), stable(rng, 6)
    check_batching(linalg.solve_sylvester, a, b, rng.normal(size=(7, 6)))
    check_derivatives(linalg.solve_sylvester, a - np.eye(7), b, rng.normal(size=(3, 1, 7, 6)))


@every_way
@pytest.mark.parametrize("size", [2, 8])
@pytest.mark.parametrize("above", [0, 1])
def test_a_singular_equation_is_refused(size, above, way):
    a = np.diag(np.linspace(-1, 1, size)) + above * np.eye(size, k=1)
    with pytest.raises(np.linalg.LinAlgError, match=r"Singular|no unique solution"):
        way(lambda a: linalg.solve_continuous_lyapunov(a, np.eye(size)))(a)


def test_a_small_equation_needs_no_python(rng):
    f = owl.value_and_grad(lambda a: np.sum(linalg.solve_continuous_lyapunov(a, np.eye(3))))
    for actual, expected in natively(f, stable(rng, 3)):
        assert_close(actual, expected)


def test_riccatis_equations_for_one_state():
    def continuous(a, b, q, r):
        return r * (a + np.sqrt(a * a + b * b * q / r)) / (b * b)

    def discrete(a, b, q, r):
        half = (r * (a * a - 1) / (b * b) + q) / 2
        return half + np.sqrt(half * half + q * r / (b * b))

    p = np.array([1.3, 0.7, 2.0, 0.4])
    for solve, exact in zip(RICCATI, (continuous, discrete), strict=True):
        actual = owl.value_and_gradhessian(lambda p, f=solve: f(*p)[0, 0])(p)
        expected = owl.value_and_gradhessian(lambda p, f=exact: f(*p))(p)
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("solve", RICCATI)
def test_a_large_regulator_with_every_operand(solve, rng):
    def f(a, b, q, r, e, s):
        return solve(
            a, b, np.eye(11) + q @ q.T / 99, np.eye(2) + r @ r.T, np.eye(11) + e / 9, s / 9
        )

    shapes = [(11, 2), (11, 11), (2, 2), (11, 11), (11, 2)]
    check_derivatives(f, stable(rng, 11), *(rng.uniform(-1, 1, shape) for shape in shapes))


@pytest.mark.parametrize("solve", RICCATI)
def test_a_gradient_doesnt_depend_on_the_states_units(solve, rng):
    a, b = stable(rng, 12), rng.normal(size=(12, 2))

    def cost(a, units):
        x = solve(a * units / units.T, b * units, np.eye(12) / units**2, np.eye(2))
        return np.sum(x * units * units.T)

    units = rng.permutation(np.logspace(-6, 6, 12))[:, None]
    assert_close(owl.grad(cost)(a, units), owl.grad(cost)(a, units**0), 1e-9)


@pytest.mark.parametrize("solve", RICCATI)
def test_the_costs_have_symmetric_gradients_and_must_be_symmetric(solve, rng):
    a, b = stable(rng, 3), rng.normal(size=(3, 2))
    gradient = owl.grad(lambda q, r: solve(a, b, q, r)[0, 1], (0, 1))
    for part in gradient(np.eye(3), np.eye(2)):
        assert_close(part, part.T)
    with pytest.raises(ValueError, match="symmetric"):
        gradient(np.tri(3), np.eye(2))
    check_batching(lambda a, b: solve(a, b, np.eye(3), np.eye(2)), a, b)


@pytest.mark.parametrize("solve", RICCATI)
def test_a_cost_may_be_symmetric_to_single_precision_only(solve):
    q = np.array([[2, 1], [1 + 2e-7, 2]], np.float32)

    def f(q):
        return solve(np.eye(2, k=1), np.c_[[0, 1]], q, 1)

    assert_close(owl.vjp(f, q)[0], f(q), 1e-6)


def test_a_control_that_costs_nothing(rng):
    b = rng.normal(size=(3, 1))
    check_derivatives(lambda a: linalg.solve_discrete_are(a, b, np.eye(3), 0), stable(rng, 3))


@every_way
def test_a_system_that_cant_be_stabilised_is_refused_as_scipy_does(way):
    operands = np.c_[[0.0, 1]], np.eye(2), 1
    with pytest.raises(np.linalg.LinAlgError, match="finite solution"):
        scipy.linalg.solve_continuous_are(np.eye(2), *operands)
    with pytest.raises(np.linalg.LinAlgError, match="finite solution"):
        way(lambda a: linalg.solve_continuous_are(a, *operands))(np.eye(2))
