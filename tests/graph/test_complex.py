"""Compiled complex arithmetic, which is taken apart into real arithmetic."""

import itertools

import numpy as np
import pytest
from support.arrays import assert_close

import owl

FUNCTIONS = {
    "arithmetic": lambda z, w: (z + w) * (z - 2j) / w - z**2 + np.conj(-w),
    "waves": lambda z, w: np.exp(z) * np.sin(w) + np.cos(z * w.real),
    "parts": lambda z, w: np.abs(z) * np.angle(w) + (z * w).real * z.imag,
    "choices": lambda z, w: np.where((z == w) | (z.real > 0), z, 1j) * (z != w[0]),
    "products": lambda z, w: z.T @ w + (z.real.T @ w).sum(0),
    "layout": lambda z, w: np.concatenate([z * w, w])[::-1, [1, 0, 1]].reshape(-1).cumsum(),
}


def numbers(rng, shape, dtype):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", [(2, 2), (70, 9)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.complex64, 2e-6), (np.complex128, 1e-14)])
def test_values_and_gradients(name, shape, dtype, tolerance, rng):
    f, (z, w) = FUNCTIONS[name], numbers(rng, (2, *shape), dtype)
    w[0, 0] = z[0, 0]
    actual, expected = owl.compile(f)(z, w), f(z, w)
    assert actual.dtype == expected.dtype
    assert_close(actual, expected, tolerance)

    gradient = owl.grad(lambda z, w: np.sum(np.abs(f(z, w) + 3) ** 2), (0, 1))
    for actual, expected in zip(owl.compile(gradient)(z, w), gradient(z, w), strict=True):
        assert_close(actual, expected, 10 * tolerance)


def test_it_never_calls_back(rng):
    def f(x):
        return np.sum(np.abs(np.exp(1j * x) * x / (x + 2j) + 1) ** 2)

    assert owl.compile(owl.value_and_grad(f)).graph(rng.normal(size=64)).plan().callbacks == ()


@pytest.mark.parametrize(
    "f", [np.multiply, np.divide, lambda z, w: np.exp(z), lambda z, w: np.abs(z)]
)
@np.errstate(all="ignore")
def test_the_ends_of_the_range(f):
    parts = [0.0, 1e-300, -1e-160, 0.7, -3.0, 709.9, -800.0, 1e160, -1e300]
    grid = np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)])
    z, w = np.meshgrid(grid, grid)
    actual, expected = owl.compile(f)(z, w), f(z, w)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(actual), is_finite)
    np.testing.assert_allclose(actual[is_finite], expected[is_finite], rtol=1e-14, atol=1e-310)


@np.errstate(all="ignore")
def test_the_exponential_of_infinities():
    z = np.array([complex(-np.inf, 2), complex(-np.inf, np.inf), np.inf, complex(np.nan, 0)])
    actual, expected = owl.compile(np.exp)(z), np.exp(z)
    np.testing.assert_array_equal(actual.view(float), expected.view(float))


def special_values(dtype):
    info = np.finfo(dtype)
    edge = np.log(info.max)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.7,
        2,
        edge + 0.5,
        1.9 * edge,
        info.max,
        np.inf,
    ]
    parts = np.array([*sizes, *np.negative(sizes), np.nan], info.dtype)
    return np.array(list(itertools.product(parts, repeat=2))).view(dtype).ravel()


def assert_parts_agree(actual, expected, has_signs):
    """Compare each part on its own, and where a mask holds, the signs of zeros too."""
    info = np.finfo(expected.dtype)
    for ours, theirs in ((actual.real, expected.real), (actual.imag, expected.imag)):
        np.testing.assert_allclose(ours, theirs, 8 * info.eps, info.tiny, strict=True)
        has_sign = has_signs & ~np.isnan(theirs)
        np.testing.assert_array_equal(np.signbit(ours[has_sign]), np.signbit(theirs[has_sign]))


@pytest.mark.parametrize("f", [np.exp, np.sin, np.cos])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@np.errstate(all="ignore")
def test_functions_at_special_values(f, dtype):
    z, fast = special_values(dtype), owl.compile(f)
    # C99 leaves the sign of a zero open where an angle isn't finite, and beside a NaN.
    has_signs = np.isfinite(z.imag if f is np.exp else z.real) & ~np.isnan(z)
    assert_parts_agree(fast(z), f(z), has_signs)
    assert_parts_agree(np.array([fast(number) for number in z]), f(z), has_signs)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@np.errstate(all="ignore")
def test_division_at_special_values(dtype):
    z, w = np.meshgrid(special_values(dtype), special_values(dtype))
    assert_parts_agree(owl.compile(np.divide)(z, w), z / w, True)
    for f in (lambda z: z / 0, lambda z: z / z.imag[::-1], lambda z: 1 / z):
        assert_parts_agree(owl.compile(f)(z[0]), f(z[0]), True)
