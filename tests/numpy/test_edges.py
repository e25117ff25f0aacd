"""Singular matrices, repeated eigenvalues and far tails: right, or loudly not."""

import mpmath
import numpy as np
import pytest
from scipy import special
from support.arrays import assert_close

import owl


@pytest.mark.parametrize("size", [2, 3, 5])
def test_the_determinant_of_a_singular_matrix(size):
    diagonal = np.arange(size, dtype=float)
    expected = np.zeros((size, size))
    expected[0, 0] = diagonal[1:].prod()
    assert_close(owl.grad(np.linalg.det)(np.diag(diagonal)), expected)


def rotated(spectrum):
    q, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(len(spectrum),) * 2))
    return q * spectrum @ q.T


def test_repeated_eigenvalues_leave_their_sum_smooth():
    a = rotated([1.0, 2, 2, 3])
    assert_close(owl.grad(lambda a: np.sum(np.linalg.eigvalsh(a + a.T) ** 2))(a), 8 * a)
    assert_close(owl.grad(lambda a: np.sum(np.linalg.svdvals(a) ** 2))(a), 2 * a)


def test_repeated_eigenvalues_leave_the_other_vectors_smooth():
    a, v = rotated([1.0, 2, 2, 3]), np.random.default_rng(1).normal(size=(4, 4))

    def f(a):
        return np.sum(np.linalg.eigh(a).eigenvectors[:, 0] ** 4)

    with pytest.warns(owl.SingularityWarning):
        gradient = owl.grad(f)(a)
    assert_close(np.sum(gradient * v), (f(a + 1e-6 * v) - f(a - 1e-6 * v)) / 2e-6, 1e-7)


def test_the_vectors_of_a_repeated_eigenvalue_have_no_derivative():
    gradient = owl.grad(lambda a: np.sum(np.linalg.eigh(a)[1][:, 1] ** 4))
    with pytest.warns(owl.SingularityWarning):
        assert not np.isfinite(gradient(rotated([1.0, 2, 2, 3]))).all()


@pytest.mark.parametrize(
    ("f", "exact", "x"),
    [
        (special.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), -1e4),
        (special.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), 7.0),
        (special.rgamma, mpmath.rgamma, -2.0),
        (special.j1, lambda x: mpmath.besselj(1, x), 0.0),
        (special.i0e, lambda x: mpmath.besseli(0, x) * mpmath.exp(-x), 900.0),
        (special.exprel, lambda x: mpmath.hyp1f1(1, 2, x), 0.0),
        (special.ellipk, mpmath.ellipk, 0.0),
        (np.sinc, mpmath.sincpi, 0.0),
        (np.sinc, mpmath.sincpi, 1e-7),
        (
            lambda x: np.logaddexp(x, 801),
            lambda x: mpmath.log(mpmath.exp(x) + mpmath.exp(801)),
            800.0,
        ),
    ],
)
def test_slopes_where_naive_formulas_fail(f, exact, x):
    with mpmath.workdps(60):
        first, second = (float(mpmath.diff(exact, x, order)) for order in (1, 2))
    assert owl.grad(f)(x) == pytest.approx(first, rel=1e-9, abs=1e-30)
    assert owl.diff(owl.grad(f))(x) == pytest.approx(second, rel=1e-6, abs=1e-30)


@pytest.mark.parametrize(
    "f", [lambda x: 2.0**x, np.std, np.sinc, np.fft.rfft, lambda x: special.gammainc([1, 2], x)]
)
def test_float32_stays_float32(f):
    x = np.array([0.5, 2.0], np.float32)
    assert owl.grad(lambda x: np.sum(abs(f(x))))(x).dtype == np.float32
    assert owl.jacobianv(lambda x: abs(f(x)))(x, x).dtype == np.float32
