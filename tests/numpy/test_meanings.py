"""What the differential test can't see: last digits, long arrays, and slopes at hard places."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import owl

RANDOM = np.random.default_rng(4)
METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen
    weibull linear median_unbiased normal_unbiased lower higher midpoint nearest""".split()


def eagerly(f):
    return lambda x: owl.grad(lambda x: (x.sum().real, f(x)), has_aux=True)(x)[1]


def batched(f):
    return lambda x: owl.vmap(f)(np.stack([x, x]))[1]


every_way = pytest.mark.parametrize("way", [eagerly, owl.compile, batched])


def assert_as_numpy(way, f, x, rtol=0):
    with np.errstate(all="ignore"):
        assert_allclose(way(f)(x), f(x.copy()), rtol=rtol, strict=True)


@every_way
@pytest.mark.parametrize("method", METHODS)
def test_quantiles_have_numpys_very_bits(way, method):
    shares = np.arange(101)
    for size in (1, 4, 5):
        x = RANDOM.choice([0.1, 0.3, 9.0], (size, 2))
        assert_as_numpy(way, lambda x: np.percentile(x, shares, 0, method=method), x)
        x[-1, 0] = x[-1, 0] if size == 1 else np.nan
        assert_as_numpy(way, lambda x: np.nanpercentile(x, shares, 0, method=method), x)


@every_way
@pytest.mark.parametrize("quantile", [np.quantile, np.nanquantile])
def test_weighted_quantiles(way, quantile):
    x, weights = np.array([[3, 1, 4, 1.5, 9], [2, np.nan, 5, 3, 5]]), [[1, 0, 2, 0.5, 3]] * 2
    shares = np.linspace(0, 1, 14)
    assert_as_numpy(way, lambda x: quantile(x, shares, 1, method=METHODS[0], weights=weights), x)


@every_way
def test_correlations_stay_within_one(way):
    x = RANDOM.normal(size=(20, 30))
    assert abs(way(lambda x: np.corrcoef(x, 3 * x))(x)).max() == 1


def test_a_correlation_that_was_rounded_beyond_one_keeps_its_curvature():
    for x in RANDOM.normal(size=(8, 5)):
        hessian = owl.hessian(lambda y, x=x: np.corrcoef(x, y)[0, 1])(x)
        assert_allclose(np.trace(hessian), -3 / np.sum((x - x.mean()) ** 2))


@every_way
@pytest.mark.parametrize("f", [np.prod, np.cumprod])
@pytest.mark.parametrize("factors", [[2, 0.5] * 128, [1e-30, 1, 1e30, 1e30], [3] * 99 + [0.3] * 99])
def test_products_are_taken_in_order(way, f, factors):
    assert_as_numpy(way, f, np.float32(factors))


@pytest.mark.parametrize("f", [np.prod, lambda x: np.cumprod(x)[-1]])
@pytest.mark.parametrize("ends", [(1e-15, 1e22), (1e15, 1e-22), (2, 3)])
def test_slopes_of_long_products_whose_runs_leave_the_range(f, ends):
    x = np.float32([ends[0]] * 2 + [1.5, 1 / 1.5] * 20 + [ends[1]] * 2)
    expected = np.prod(x, dtype=float) / x.astype(float)
    for slopes in (owl.grad(f), owl.compile(owl.grad(f))):
        assert_allclose(slopes(x), expected, rtol=1e-5)
    assert_allclose(owl.jacobianv(f)(x, np.eye(len(x), dtype=x.dtype)[1]), expected[1], rtol=1e-5)


@pytest.mark.parametrize("zeros", [[], [3], [3, 11], [0, 3, 11]])
def test_derivatives_of_long_products_with_zeros(zeros):
    def one_by_one(x):
        products = [x[0]]
        for factor in x[1:]:
            products.append(products[-1] * factor)
        return np.sum(np.cos(np.arange(len(x))) * np.stack(products)) + products[-1]

    def whole(x):
        return np.sum(np.cos(np.arange(len(x))) * np.cumprod(x)) + np.prod(x)

    x = RANDOM.uniform(0.5, 1.5, 20)
    x[zeros] = 0
    for driver in (owl.grad, owl.hessian):
        assert_allclose(driver(whole)(x), driver(one_by_one)(x), rtol=1e-11, atol=1e-13)


@every_way
@pytest.mark.parametrize("gap", [np.nan, np.inf])
@pytest.mark.parametrize(
    "f",
    [
        np.gradient,
        lambda y: np.gradient(y, np.arange(7), edge_order=2),
        lambda y: np.gradient(y, np.uint16([90, 70, 60, 30, 20, 10, 0])),
        lambda y: np.interp(np.arange(-1, 8, 0.5), np.arange(7), y),
        lambda y: np.convolve(np.arange(1.0, 10), y),
        lambda y: np.correlate(y, np.arange(1.0, 10), "same"),
        lambda y: np.fft.irfft(y).clip(-99, 99),
    ],
)
def test_a_gap_spreads_no_further_than_in_numpy(way, f, gap):
    assert_as_numpy(way, f, np.array([1, 2, 5, gap, 4, 8, 7]), 1e-13)


def test_slopes_beside_a_gap():
    y = np.array([1, 2, np.nan, 4])
    slopes = owl.grad(lambda y: np.nansum(np.interp([0.25, 1, 1.5, 3], np.arange(4), y)))(y)
    assert_array_equal(slopes, [0.75, 1.25, 0, 1])


def test_integers_are_convolved_exactly():
    assert_as_numpy(owl.compile, lambda x: np.convolve(x, x), np.array([2**30 + 1, 3, 2**31 - 1]))


@every_way
def test_geometric_sequences_keep_their_ends(way):
    for ends in RANDOM.uniform(0.01, 90, (5, 2)):
        assert_as_numpy(way, lambda x: np.geomspace(x[0], x[1], 7)[::6], ends)
    assert_as_numpy(way, lambda x: np.geomspace(x[0], x[1], 3), np.array([1e-200, 1e200]), 1e-12)
    assert_as_numpy(way, lambda x: np.geomspace(x[0], x[1], 4, dtype=int), np.array([1.0, 1000]))


@pytest.mark.parametrize("way", [owl.compile, batched])
@pytest.mark.parametrize("piece", [lambda t: t - t.mean(), np.cumsum, lambda t: t / len(t)])
def test_a_piece_that_mixes_elements_is_right_or_refused(way, piece):
    def f(x):
        return np.piecewise(x, [x > 0], [piece, -1])

    x = np.array([1.0, -2, 4, 6])
    assert_as_numpy(eagerly, f, x, 1e-15)
    with pytest.raises(TypeError, match="mixes elements"):
        way(f)(x)


@every_way
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.copysign(1, x),
        lambda x: np.searchsorted(x, 0.1, "right"),
        lambda x: np.dot(x, 0.1),
        lambda x: np.greater(x, 0.5, dtype=bool),
        lambda x: np.ldexp(x * [0, 1, 1], [999, -140, 3]).astype(np.float32),
        lambda x: np.piecewise(x, [[0, 2, 0]], [np.negative, 5]),
        lambda x: np.clip(x, 0.4, 0.5, x.copy()),
        lambda x: np.sum(x, 0, None, None, True),
        lambda x: np.sum(x, keepdims=np._NoValue),
    ],
)
def test_float32_beside_pythons_numbers(way, f):
    assert_as_numpy(way, f, np.float32([0.1, 0.3, 0.8]), 1e-6)


@every_way
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.astype(int, casting="safe"),
        lambda x: np.nanargmin(x * np.nan),
        lambda x: np.average(x, weights=x - x[::-1]),
        lambda x: np.putmask(x.astype(np.float32), x > 0, x),
        lambda x: np.dot(x, x, np.zeros_like(x)),
        lambda x: np.sum(x, out=np.zeros_like(x)),
        lambda x: np.digitize(x, np.append(x, 0)),
        lambda x: np.add(x, 1, x * 1, where=x),
        lambda x: x.sum(dims=0),
    ],
)
def test_what_numpy_refuses(way, f):
    x = np.array([0.25, 0.5])
    with pytest.raises((TypeError, ValueError, ZeroDivisionError)) as refusal:
        f(x.copy())
    with pytest.raises(refusal.type):
        way(f)(x)


def test_a_signature_that_cant_be_read_falls_back_on_owls(monkeypatch):
    """As for the C functions of NumPy before 2.4."""
    monkeypatch.setattr("owl.numpy._covering.binding._declared", lambda path: None)
    monkeypatch.setattr("owl.numpy._covering.table.FUNCTIONS", entries := {})
    owl.numpy._covering.table.covers("concatenate")(owl.numpy._functions.shapes._concatenate)
    out = np.zeros(3)
    assert entries["numpy.concatenate"]([[1.0], [2.0, 3.0]], 0, out, casting="no") is out
    assert_array_equal(out, [1, 2, 3])
