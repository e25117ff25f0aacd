"""Compiled eigenvectors, singular vectors and QR factors, which are NumPy's to the last bit."""

import numpy as np
import pytest
from support.arrays import FLOATS, assert_close, assert_same
from support.compiling import natively

import owl

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def matrices(rng, shape, dtype):
    x = rng.normal(size=shape)
    return (x + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def thin_svd(a):
    return np.linalg.svd(a, full_matrices=False)


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (2, 9, 5, 5), (70, 70), (0, 3, 3), (2, 0, 0)])
def test_eigenvectors(shape, dtype, rng):
    def f(a):
        return *np.linalg.eigh(a), *np.linalg.eigh(a[..., ::-1], "U"), np.linalg.eigvalsh(a)

    for actual, expected in natively(f, matrices(rng, shape, dtype)):
        assert_same(actual, expected)


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (2, 9, 6, 3), (80, 70), (0, 3, 2), (2, 3, 0)])
def test_singular_vectors_and_qr(shape, dtype, rng):
    def f(a):
        wide, spaced = a.mT, a[..., ::-1, ::2]
        found = *thin_svd(a), *thin_svd(wide), *thin_svd(spaced), np.linalg.svdvals(wide)
        return *found, *np.linalg.qr(a), *np.linalg.qr(spaced)

    for actual, expected in natively(f, matrices(rng, shape, dtype)):
        assert_same(actual, expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_vectors_that_rounding_decides(dtype, rng):
    x = matrices(rng, (150, 20), dtype)
    for actual, expected in natively(lambda a: (*np.linalg.svd(a), *np.linalg.qr(a)), x @ x.T):
        assert_same(actual, expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_full_factors(dtype, rng):
    def f(a):
        return *np.linalg.svd(a), *np.linalg.svd(a.mT), *np.linalg.qr(a, "complete")

    for actual, expected in natively(f, matrices(rng, (3, 7, 4), dtype)):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, 20 * np.finfo(dtype).eps)


def test_full_complex_factors(rng):
    def f(a):
        return *np.linalg.svd(a), *np.linalg.svd(a.mT), *np.linalg.qr(a, "complete")

    a = matrices(rng, (3, 7, 4), complex)
    assert "complement" not in owl.compile(f).graph(a).plan().callbacks
    for actual, expected in zip(owl.compile(f)(a), f(a), strict=True):
        assert_close(actual, expected, 1e-14)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_infinity_spoils_only_its_own_svd(dtype, rng):
    a = matrices(rng, (3, 5, 4), dtype)
    a[1, 2, 3], a[2, 0, :2] = -np.inf, (np.inf, np.nan)
    for actual, expected in zip(owl.compile(thin_svd)(a), thin_svd(a[0]), strict=True):
        assert_same(actual[0], expected)
        assert np.isnan(actual[1:]).all()


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("f", "size"), [(np.linalg.eigh, 3), (np.linalg.svdvals, 3), (thin_svd, 3), (thin_svd, 70)]
)
def test_failure_to_converge(f, size, dtype, rng):
    a, fast = matrices(rng, (4, size, size), dtype), owl.compile(f)
    spoilt = a.copy()
    spoilt[3] = np.nan
    with pytest.raises(np.linalg.LinAlgError) as expected:
        f(spoilt)
    with pytest.raises(np.linalg.LinAlgError, match=str(expected.value)):
        fast(spoilt)
    assert_same(fast(a)[0], f(a)[0])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_qr_passes_on_what_is_not_finite(number, dtype, rng):
    a = matrices(rng, (2, 4, 3), dtype)
    a[1, 2, 1] = number
    for actual, expected in natively(np.linalg.qr, a):
        assert_same(actual, expected)


@pytest.mark.parametrize("f", [np.linalg.eigh, np.linalg.qr, thin_svd])
def test_gradients(f, rng):
    gradient = owl.grad(lambda a: sum(np.sum(np.sin(x)) for x in f(a)))
    a = rng.normal(size=(2, 6, 6))
    assert owl.compile(gradient).graph(a).plan().callbacks == ()
    assert_close(owl.compile(gradient)(a), gradient(a))
