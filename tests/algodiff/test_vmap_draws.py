"""Under vmap each item has its own random draws, as in a loop."""

# ruff: noqa: NPY002
import functools
import random

import numpy as np
import pytest
import scipy.stats
from numpy.random import normal
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import owl
from owl import maths as M
from owl import neural as N

ONES = np.ones((3, 60))
DRAWS = {
    "uniform": lambda x, **seed: x * M.uniform(60, **seed),
    "gaussian": lambda x, **seed: M.gaussian(60, 0, x, **seed),
    "bernoulli": lambda x, **seed: x * M.bernoulli(60, **seed),
    "dropout": M.dropout,
    "draw": lambda x, **seed: x * M.draw(np.arange(60.0), 60, **seed)[0],
}


def summed(f):
    return lambda x: np.sum(f(x))


WAYS = {
    "plain": owl.vmap,
    "grad inside": lambda f: owl.vmap(owl.grad(summed(f))),
    "grad outside": lambda f: owl.grad(summed(owl.vmap(f))),
    "compile inside": lambda f: owl.vmap(owl.compile(f)),
    "compile outside": lambda f: owl.compile(owl.vmap(f)),
    "checkpoint inside": lambda f: owl.grad(summed(owl.vmap(owl.checkpoint(f)))),
    "checkpoint outside": lambda f: owl.grad(summed(owl.checkpoint(owl.vmap(f)))),
    "nested": lambda f: lambda x: owl.vmap(owl.vmap(f))(np.stack([x, x])).reshape(6, 60),
}


def distinct(rows):
    return len(np.unique(rows, axis=0))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("is_given", [False, True])
def test_each_item_and_each_call_draws_anew(name, way, is_given, rng):
    batched = WAYS[way](functools.partial(DRAWS[name], seed=rng if is_given else None))
    rows = np.concatenate([batched(ONES), batched(ONES)])
    assert distinct(rows) == len(rows)


@pytest.mark.parametrize("way", WAYS)
def test_an_int_seed_gives_each_item_what_a_loop_would(way):
    rows = WAYS[way](lambda x: M.dropout(x, seed=3))(ONES)
    assert_array_equal(rows, [M.dropout(ONES[0], seed=3)] * len(rows))


def test_the_draws_are_made_at_once_and_are_independent(rng):
    calls = []

    def f(x):
        calls.append(x)
        return M.gaussian((), seed=rng), M.gaussian((), seed=rng)

    a, b = owl.vmap(f)(np.zeros(5000))
    assert len(calls) == 1
    assert stats.kstest((a + b) / np.sqrt(2), stats.norm.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    "batched",
    [owl.vmap(owl.checkpoint(M.dropout)), owl.checkpoint(owl.vmap(M.dropout))],
    ids=["inside", "outside"],
)
def test_a_checkpoint_recomputes_with_the_same_draws(batched):
    def f(x):
        return np.sum(y := batched(x)), y

    assert_array_equal(*owl.grad(f, has_aux=True)(ONES))


def test_the_columns_of_a_jacobian_share_their_draws():
    jacobians = owl.vmap(owl.jacobian(lambda x: M.gaussian(()) * x))(ONES)
    assert_allclose(jacobians, jacobians[:, :1, :1] * np.eye(60))
    assert distinct(jacobians) == 3


def test_a_network_drops_other_units_for_each_item(rng):
    net = N.Sequential([N.Dropout()], 60)
    for seed, count in [(None, 3), (rng, 3), (0, 1)]:
        rows = owl.vmap(lambda x: net.apply_training({}, x[None], seed=seed)[0][0])(ONES)  # noqa: B023
        assert distinct(rows) == count


def test_a_custom_op_draws_plain_numbers():
    assert distinct(owl.vmap(owl.custom_op(M.dropout))(ONES)) == 3


class Noise:
    def __init__(self):
        self.source = np.random.default_rng(1)

    def __call__(self, x):
        return x * self.source.normal()


def seeded_inside(x):
    owl.seed(4)
    return x * M.gaussian(())


def plain_draws():
    np.random.seed(0)
    random.seed(0)
    rng, legacy = np.random.default_rng(0), np.random.RandomState(0)
    frozen = stats.norm()
    frozen.random_state = np.random.default_rng(2)
    return [
        lambda x: x * rng.normal(size=60),
        lambda x: rng.uniform() * M.dropout(x, seed=rng),
        lambda x: x * legacy.randn(),
        lambda x: x * np.random.randn(),
        lambda x: x * normal(),
        lambda x: x * random.gauss(0, 1),
        lambda x: x * stats.norm.rvs(),
        lambda x: x * frozen.rvs(),
        lambda x, draw=rng.normal: x * draw(),
        lambda x: M.dropout(x, seed=np.random.default_rng(5)),
        lambda x: x * rng.spawn(1)[0].normal(),
        Noise(),
        seeded_inside,
    ]


@pytest.mark.parametrize("way", [way for way in WAYS if "checkpoint" not in way])
@pytest.mark.filterwarnings("ignore::owl.CompileWarning")
@pytest.mark.parametrize("case", range(len(plain_draws())))
def test_a_plain_generator_gives_the_stream_of_a_loop(case, way):
    batched = WAYS[way](plain_draws()[case])
    rows, f = np.concatenate([batched(ONES) for _ in range(3)]), plain_draws()[case]
    assert_allclose(rows, [f(ONES[0]) for _ in rows])


def test_a_plain_draw_is_noticed_after_one_of_owls(rng):
    def f(x, rng):
        return M.dropout(x, seed=rng) * rng.uniform()

    twin = np.random.default_rng(0)
    assert_array_equal(owl.vmap(f, (0, None))(ONES, rng), [f(x, twin) for x in ONES])
    assert distinct(owl.compile(owl.vmap(f, (0, None)))(ONES, rng).max(1)) == 3


def test_an_unseeded_generator_that_f_makes_is_not_shared():
    assert distinct(owl.vmap(lambda x: x * np.random.default_rng().normal())(ONES)) == 3


def test_a_generator_that_comes_later_is_found(rng):
    source = None
    batched = owl.vmap(lambda x: x if source is None else x * source.normal())
    assert [distinct(batched(ONES)) for _ in range(3)] == [1, 1, 1]
    source = rng
    assert distinct(batched(ONES)) == 3


def test_axes_and_shared_arguments_in_the_loop(rng):
    def f(x, rng):
        return {"noisy": x + rng.normal(), "same": 2.0}

    result = owl.vmap(f, (1, None), {"noisy": 1, "same": None})(ONES.T, rng)
    assert_allclose(result["noisy"], ONES.T + np.random.default_rng(0).normal(size=3))
    assert result["same"] == 2
    with pytest.raises(ValueError, match="differs from item to item"):
        owl.vmap(lambda x: rng.normal(), out_axes=None)(ONES)


@pytest.mark.parametrize(
    "sampler",
    [
        lambda s=scipy.stats.qmc.Halton(1): s.random(1)[0, 0],
        lambda bits=np.random.PCG64(0): np.random.Generator(bits).random(),
        lambda s=random.SystemRandom(): s.random(),
    ],
)
def test_other_samplers_are_called_for_each_item(sampler):
    assert len(set(owl.vmap(lambda x: x + sampler())(np.zeros(4)))) == 4
