"""Kinks, singularities and the ends of the range. Any warning that is not expected fails."""

import mpmath
import numpy as np
import pytest
from support.arrays import assert_same

import owl
from owl import maths as M


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: M.sum(M.relu(x)), [0, 1], [0, 1]),
        (M.l1norm, [0, -1], [0, -1]),
        (M.l2norm, [0, 0], [0, 0]),
        (lambda x: M.hypot(x[0], x[1]), [0, 0], [0, 0]),
        (lambda x: M.sum(M.clip_by_l2norm(x, 1)), [0, 0], [1, 1]),
        (M.max, [3, 1, 3], [0.5, 0, 0.5]),
        (lambda x: M.min2(x[0], x[1]), [-np.inf, -np.inf], [0.5, 0.5]),
        (M.logsumexp, [1e300, 1e300, -np.inf], [0.5, 0.5, 0]),
        (lambda x: M.sum(x ** np.arange(3)), [0, 0, 0], [0, 1, 0]),
        (lambda p: M.sum(np.array([0.0, 1.0]) ** p), [2, 2], [0, 0]),
        (lambda x: M.sum(M.max_pool1d(x.reshape(1, 3, 1), 3, 3)), [1, 2, 2], [0, 1, 0]),
    ],
)
def test_kinks(ad, f, x, expected):
    x = np.array(x, float)
    assert_same(ad.grad(f)(x), expected, float)
    assert_same([float(ad.jacobianv(f)(x, v)) for v in np.eye(len(x))], expected, float)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    ("f", "exact", "x"),
    [
        (M.tanh, mpmath.tanh, 30.0),
        (M.tanh, mpmath.tanh, 1e-12),
        (M.sigmoid, lambda x: 1 / (1 + mpmath.exp(-x)), 60.0),
        (M.softplus, lambda x: mpmath.log1p(mpmath.exp(x)), -60.0),
        (M.softsign, lambda x: x / (1 + x), 1e12),
        (M.asinh, mpmath.asinh, -1e100),
        (M.asin, mpmath.asin, 1 - 1e-12),
        (M.acosh, mpmath.acosh, 1 + 1e-12),
        (np.expm1, mpmath.expm1, -50.0),
        (lambda x: M.atan2(x, 1e-140), lambda x: mpmath.atan2(x, 1e-140), 2e-140),
    ],
)
def test_slopes_keep_their_precision(f, exact, x, order):
    with mpmath.workdps(300):
        expected = float(mpmath.diff(exact, x, order, h=mpmath.mpf(abs(x)) * 1e-60))
    for mode in (owl.diff, owl.grad):
        derivative = mode(mode(f)) if order == 2 else mode(f)
        assert derivative(x) == pytest.approx(expected, rel=1e-13, abs=0)


def test_a_discarded_branch_poisons_nothing(ad):
    def f(x):
        return M.sum(M.where(x > 0.5, M.sqrt(x) * x, 1))

    x = np.array([-1.0, 0, 4])
    assert_same(ad.grad(f)(x), [0.0, 0, 3])
    assert_same(ad.hessian(f)(x), np.diag([0, 0, 0.375]))


@pytest.mark.parametrize(
    "call",
    [
        lambda: owl.grad(lambda x: M.cos(M.sqrt(x)))(0.0),
        lambda: owl.diff(lambda x: M.cos(M.sqrt(x)))(0.0),
        lambda: owl.diff(lambda x: np.cos(np.sqrt(x + 0j)).real)(0.0),
        lambda: owl.hessian(lambda x: M.cos(M.l2norm(x)))(np.zeros(2)),
    ],
)
def test_a_singularity_warns_at_the_users_line(call):
    with pytest.warns(owl.SingularityWarning) as caught:
        call()
    assert caught[0].filename == __file__


def test_float32_adjoints_of_many_terms_stay_accurate():
    weights, x = np.full(10**6, 0.1, np.float32), np.ones(1, np.float32)
    for f in (lambda x: M.sum(x * weights), lambda x: M.sum(x[np.zeros(10**6, int)] * weights)):
        np.testing.assert_allclose(owl.grad(f)(x), weights.sum(dtype=float), rtol=2e-6)
