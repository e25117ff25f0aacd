import numpy as np
import pytest
from scipy import stats
from support.arrays import assert_same

import owl
from owl import maths as M

DRAWS = [
    lambda **seed: M.uniform(50, **seed),
    lambda **seed: M.gaussian(50, **seed),
    lambda **seed: M.bernoulli(50, **seed),
    lambda **seed: M.dropout(np.ones(50), **seed),
    lambda **seed: M.draw(np.arange(50.0), 50, **seed)[0],
]


@pytest.mark.parametrize("draw", DRAWS)
def test_seeds(draw, rng):
    assert_same(draw(seed=3), draw(seed=3))
    assert not np.array_equal(draw(seed=rng), draw(seed=rng))
    owl.seed(5)
    first, second = draw(), draw()
    assert not np.array_equal(first, second)
    owl.seed(5)
    assert_same(draw(), first)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distributions(dtype):
    uniform = M.uniform(20_000, -1, 3, seed=0, dtype=dtype)
    gaussian = M.gaussian(20_000, 2, 3, seed=0, dtype=dtype)
    coins = M.bernoulli(20_000, 0.2, seed=0, dtype=dtype)
    assert uniform.dtype == gaussian.dtype == coins.dtype == dtype
    assert stats.kstest(uniform, stats.uniform(-1, 4).cdf).pvalue > 0.001
    assert stats.kstest(gaussian, stats.norm(2, 3).cdf).pvalue > 0.001
    assert stats.binomtest(int(coins.sum()), 20_000, 0.2).pvalue > 0.001


def test_uniform_never_reaches_its_upper_bound():
    assert M.uniform(1000, 1e6, 1e6 + 1, seed=0, dtype=np.float32).max() < 1e6 + 1


def test_dropout():
    y = M.dropout(np.ones(20_000, np.float32), 0.75, seed=0)
    assert_same(np.unique(y), [0, 4], np.float32)
    assert y.mean() == pytest.approx(1, abs=0.05)
    assert_same(M.dropout([1, np.inf], 1), [0.0, 0])
    assert_same(M.dropout([1, 2], 0), [1.0, 2])


def test_draw_returns_its_indices():
    x = np.arange(12.0).reshape(3, 4)
    samples, indices = M.draw(x, 9, axis=1, seed=0)
    assert_same(samples, x[:, indices])


def test_derivatives_in_the_parameters():
    slopes = owl.diff(lambda sigma: M.gaussian(4, 1, sigma, seed=0))(2.0)
    assert_same(slopes, M.gaussian(4, seed=0))
