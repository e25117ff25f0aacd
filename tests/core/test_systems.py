"""Cholesky's factor, triangular systems, and what compiled graphs find from LU factors."""

import numpy as np
import pytest
import scipy.linalg
from support.arrays import FLOATS, LAYOUTS, assert_close, assert_same

import owl
from owl._primitives import solvers
from owl.backends._native import systems

TOLERANCES = {np.float32: 2e-5, np.float64: 1e-13}
# Either side of a tile's rows, of each strip's width and of a panel's depth.
SIZES = [1, 2, 5, 6, 7, 16, 17, 33, 65, 256, 263]


def definite(rng, *shape, dtype=np.float64):
    root = rng.normal(size=(*shape, shape[-1]))
    return (root @ root.mT / shape[-1] + np.eye(shape[-1])).astype(dtype)


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
def test_cholesky_reads_the_lower_triangle(dtype, rng):
    for size in SIZES:
        a = definite(rng, 2, size, dtype=dtype)
        factors = solvers.cholesky(np.where(np.tri(size, dtype=bool), a, np.nan))
        assert factors.dtype == dtype
        assert_close(factors, np.linalg.cholesky(a.astype(float)), TOLERANCES[dtype])
        assert not np.triu(factors, 1).any()


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("lower", [True, False])
def test_a_triangular_system_reads_one_triangle(lower, dtype, rng):
    solve = solvers.solve_lower if lower else solvers.solve_upper
    for size, columns in zip(SIZES, [33, 1, 70, 2, 8, 64, 9, 31, 3, 1, 32], strict=True):
        a, b = definite(rng, size, dtype=dtype), rng.normal(size=(size, columns)).astype(dtype)
        is_read = np.tri(size, dtype=bool) if lower else np.tri(size, dtype=bool).T
        expected = scipy.linalg.solve_triangular(a.astype(float), b, lower=lower)
        assert_close(solve(np.where(is_read, a, np.nan), b), expected, TOLERANCES[dtype])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_stacks_of_any_layout_broadcast(layout, rng):
    a, b = definite(rng, 3, 1, 9), rng.normal(size=(2, 9, 4))
    laid_out = LAYOUTS[layout]
    assert_close(solvers.cholesky(laid_out(a)), np.linalg.cholesky(a))
    assert_close(solvers.solve_lower(laid_out(a), laid_out(b)), np.linalg.solve(np.tril(a), b))
    assert_close(solvers.solve_upper(laid_out(a), laid_out(b)), np.linalg.solve(np.triu(a), b))


def test_a_badly_conditioned_factor_has_a_small_residual():
    a = scipy.linalg.hilbert(11)
    factor = solvers.cholesky(a)
    assert_close(factor @ factor.T, a, 1e-15)


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("wrap", [lambda f: f, owl.compile])
@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (owl.numpy.linalg.cholesky, "not positive definite"),
        (lambda a: owl.scipy.linalg.solve_triangular(a, a), "singular"),
        (lambda a: owl.numpy.linalg.solve(a, a), "Singular"),
        (owl.numpy.linalg.inv, "Singular"),
    ],
)
def test_one_bad_matrix_fails_the_call_and_no_later_one(f, reason, wrap, rng):
    good = definite(rng, 40, 5)
    bad = good.copy()
    bad[33, 2] = bad[33, :, 2] = 0
    total = wrap(owl.grad(lambda a: f(a).sum()))
    expected = total(good)
    with pytest.raises(np.linalg.LinAlgError, match=reason):
        total(bad)
    assert_same(total(good), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [1, 4, 17, 130])
def test_what_follows_from_lu_factors(size, dtype, rng):
    def f(a, b):
        linalg = np.linalg
        return linalg.solve(a, b), linalg.solve(a[0], b), linalg.inv(a), *linalg.slogdet(a)

    a = (rng.normal(size=(3, size, size)) / size + rng.permutation(np.eye(size))).astype(dtype)
    b = rng.normal(size=(2, 1, size, 3)).astype(dtype)
    for actual, expected in zip(owl.compile(f)(a, b), f(a, b), strict=True):
        assert actual.dtype == dtype
        assert_close(actual, expected, TOLERANCES[dtype])
    assert_close(owl.compile(np.linalg.det)(a), np.linalg.det(a), TOLERANCES[dtype])


def test_the_determinant_of_a_singular_matrix():
    a = np.stack([np.ones((5, 5)), -np.eye(5)])
    sign, logarithm = owl.compile(np.linalg.slogdet)(a)
    assert_same([sign, logarithm], [[0, -1], [-np.inf, 0]])
    assert_same(owl.compile(np.linalg.det)(a), [0.0, -1.0])


def test_one_compiled_gradient_factorises_once(rng, monkeypatch):
    def cost(a, b):
        return b @ np.linalg.solve(a, b) + np.linalg.slogdet(a)[1] + np.linalg.inv(a.T)[0, 1]

    gradient, args = owl.grad(cost), (rng.normal(size=(70, 70)), rng.normal(size=70))
    expected, jobs, factorise = gradient(*args), [], systems.Factorise
    monkeypatch.setattr(systems, "Factorise", lambda *xs: jobs.append(xs) or factorise(*xs))
    assert_close(owl.compile(gradient)(*args), expected, 1e-10)
    assert len(jobs) == 1


def test_more_right_hand_sides_than_are_solved_at_once(rng):
    a, b = rng.normal(size=(3, 3)), rng.normal(size=(3, 2050))
    assert_close(owl.compile(np.linalg.solve)(a, b), np.linalg.solve(a, b))


def test_a_singular_matrix_is_refused_without_any_right_hand_side():
    with pytest.raises(np.linalg.LinAlgError):
        owl.compile(np.linalg.solve)(np.zeros((2, 2)), np.zeros((2, 0)))
