"""Random numbers from a key, against the generator that NumPy seeds with the same bits."""

import itertools

import numpy as np
import pytest
from scipy import stats
from support.arrays import FLOATS, assert_same

import owl
from owl import graph, maths
from owl._core.array.draws import Draw
from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl._primitives.random import standard_normal, unit_uniform

METHODS = {unit_uniform: "random", standard_normal: "standard_normal"}
WORDS = [0, 1, 2**32 - 1, 2**32, 0x0123456789ABCDEF, 2**63 - 1, -(2**63), -1]


def numpys(primitive, key, shape, dtype):
    return getattr(np.random.default_rng(key.view(np.uint64)), METHODS[primitive])(shape, dtype)


@pytest.mark.parametrize("primitive", METHODS)
@pytest.mark.parametrize("dtype", [*map(np.dtype, FLOATS)])
def test_every_kind_of_key(primitive, dtype):
    for key in map(np.array, itertools.product(WORDS, repeat=2)):
        assert_same(primitive(key, shape=(5,), dtype=dtype), numpys(primitive, key, 5, dtype))


@pytest.mark.parametrize("primitive", METHODS)
@pytest.mark.parametrize("dtype", [*map(np.dtype, FLOATS)])
@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (3, 5), (100_001,)])
def test_eager_and_compiled_draws(primitive, dtype, shape):
    keys, x = np.array([[-7, 0], [2**62, 0]]), graph.var("keys", (2, 2), np.int64)
    g = graph.Graph([x], [hold(primitive(as_value(x[::-1, 0]), shape=shape, dtype=dtype))])
    assert g.plan().callbacks == ()
    expected = numpys(primitive, keys[::-1, 0], shape, dtype)
    assert_same(primitive(keys[::-1, 0], shape=shape, dtype=dtype), expected)
    assert_same(g(keys)[0], expected)


@pytest.mark.parametrize("start", [(0, 0), (-500, 2**63 - 500)])
@pytest.mark.parametrize("step", [(1, 0), (0, 1), (1, 1)])
def test_neighbouring_keys_are_unrelated(start, step):
    keys = np.array(start) + np.arange(2000)[:, None] * step
    draws = np.array([unit_uniform(key, shape=(2,), dtype=np.dtype(float)) for key in keys])
    assert len(np.unique(draws)) == draws.size
    assert stats.kstest(draws[:, 0], "uniform").pvalue > 1e-3
    assert abs(np.corrcoef([*draws[1:].T, *draws[:-1].T]) - np.eye(4)).max() < 0.09  # four sigmas


def test_a_compiled_function_draws_without_python():
    def f(x):
        return x * maths.uniform(3) + maths.gaussian(3)

    fast, x = owl.compile(f), np.arange(3.0)
    assert fast.graph(x).plan().callbacks == ()
    owl.seed(1)
    expected = [f(x), f(x)]
    owl.seed(1)
    np.testing.assert_allclose([fast(x), fast(x)], expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("key", "out"),
    [
        (np.zeros(1, np.int64), np.empty(2)),
        (np.zeros(2, np.int32), np.empty(2)),
        (np.zeros(2, np.int64), np.empty(2, np.float16)),
        (np.zeros(2, np.int64), np.empty(4)[::-1]),
    ],
)
def test_arrays_that_do_not_suit(key, out):
    with pytest.raises(ValueError, match="random"):
        Draw(key, out, True)
