"""Chains that reduce rows and columns, compute values again, and run on the accumulator."""

import numpy as np
import pytest
from scipy import special
from support.arrays import FLOATS, assert_same

import owl
from owl import maths as M
from owl._compiler import forms, lowering
from owl._compiler.chaining import chains
from owl._core.array.fused import Chain

SPECIAL = [0.0, -0.0, 1.0, 6.0, -2.5, 7.0, 1e-40, 3e38, np.inf, -np.inf, np.nan]


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the chains that are made, with every array of 16 kB taken to be large."""
    sizes = []
    for module in (forms, lowering):
        monkeypatch.setattr(module, "CACHED_BYTES", 16 << 10)
    monkeypatch.setattr(
        chains, "Chain", lambda size, *rest: sizes.append(size) or Chain(size, *rest)
    )
    return sizes


def standardised(x, axes):
    x = x - x.mean(axes, keepdims=True)
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5)


def with_adjoints(f):
    def both(dy, *xs):
        y, back = owl.vjp(f, *xs)
        return y, *back(dy)

    return both


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "axes", "count"),
    [
        ((7, 61, 24), (0, 1), 4),
        ((40, 1001), (0,), 4),
        ((37, 3, 50), (2,), 1),
        ((20, 9, 31), (1, 2), 1),
    ],
)
def test_normalisations_and_their_adjoints(shape, axes, count, dtype, passes, rng):
    x, dy = rng.normal(3, 2, (2, *shape)).astype(dtype)
    scale, bias = rng.normal(2, 1, (2, shape[-1])).astype(dtype)
    layer = with_adjoints(
        lambda x, scale, bias: np.clip(standardised(x, axes) * scale + bias, 0, 6)
    )
    actual = owl.compile(layer)(dy, x, scale, bias)
    assert passes.count(x.size) <= count

    unit, leading = standardised(x.astype(float), axes), tuple(range(x.ndim - 1))
    y = unit * scale + bias
    dy = dy * ((actual[0] > 0) & (actual[0] < 6)).astype(float)
    du = dy * scale
    dx = du - du.mean(axes, keepdims=True) - unit * (du * unit).mean(axes, keepdims=True)
    dx /= np.sqrt(x.var(axes, float, keepdims=True) + 1e-5)
    expected = y.clip(0, 6), dx, (dy * unit).sum(leading), dy.sum(leading)
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=16 * np.finfo(dtype).eps * np.abs(b).max())


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("shape", [(300, 10), (3, 17, 129), (17, 2048), (50, 50)])
def test_softmax_takes_one_pass(shape, passes, rng):
    x = rng.normal(0, 30, shape)
    x[1, ..., :3] = -np.inf
    np.testing.assert_allclose(owl.compile(M.softmax)(x), special.softmax(x, -1), rtol=1e-13)
    assert passes == [x.size]


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("shape", [(3, 4096, 64), (5, 49, 160), (3, 6000, 1), (2, 307, 24)])
def test_each_samples_sums_down_its_columns(shape, rng):
    def f(x):
        return (x * x).sum(1), (x + 1).min(1)

    x = rng.integers(-99, 99, shape).astype(float)
    assert_same(owl.compile(f)(x), f(x))


def test_a_rows_sum_may_be_broadcast_down_the_columns(rng):
    def f(x):
        return x - (2 * x).sum(1) + x.max(1)[:, None]

    x = rng.integers(-9, 9, (48, 48)).astype(float)
    assert_same(owl.compile(f)(x), f(x))


def test_what_is_computed_again_sees_no_later_write(passes, rng):
    def f(x):
        x = np.exp(x)
        y = 2 * x + 1
        x[0] = y.sum(0)
        return x * y

    x = rng.normal(size=(90, 64))
    np.testing.assert_allclose(owl.compile(f)(x), f(x), rtol=1e-13)


@pytest.mark.usefixtures("eager_threads")
def test_long_column_sums_are_accurate_with_any_number_of_threads(rng):
    x, results = rng.uniform(1, 2, (20_000, 300)).astype(np.float32), []
    for threads in (1, 3):
        owl.set_num_threads(threads)
        results.append(owl.compile(lambda x: [(x + 1).sum(0), (-x).max(0)])(x))
    assert_same(*results)
    np.testing.assert_allclose(results[0][0], (x + 1).sum(0, float), rtol=4e-7)
    assert_same(results[0][1], -x.min(0))


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_accumulator_gives_the_bits_of_the_loops(dtype, rng):
    def f(a, b, c):
        steps = [-a * b, c - abs(a), (a + c) / b, c / (a - b), M.relu(a * a - c)]
        limits = [np.maximum(-a, b), np.minimum(-a, c), np.clip(-a, b, c), np.clip(-a, 0, 6)]
        return steps + limits

    a, b = rng.choice(SPECIAL, (2, 61, 37)).astype(dtype)
    c = rng.choice(SPECIAL, 37).astype(dtype)
    with np.errstate(all="ignore"):
        for actual, expected in zip(owl.compile(f)(a, b, c), f(a, b, c), strict=True):
            assert_same(actual, expected, dtype)
    assert not np.signbit(owl.compile(lambda a: np.clip(-a, 0, 6))(np.zeros(2000, dtype))).any()


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("low", "high", "slopes"),
    [
        (0, 6, [0.5, 0.5, 1, 0.5, 0, 0, 1, 0, 0, 0, 1]),
        (1, 1, [0, 0, 0.25, 0, 0, 0, 0, 0, 0, 0, 1]),
        (6, 1, [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]),
    ],
)
def test_the_slope_of_clip_at_kinks_and_nan(low, high, slopes, dtype):
    x = np.tile(SPECIAL, 101).astype(dtype)
    expected = np.tile(slopes, 101) * 3

    def both(x, d):
        back = owl.vjp(lambda x: np.clip(x, low, high), x)[1]
        return *back(d), owl.algodiff.jacobianv(lambda x: np.clip(x, low, high))(x, d)

    for f in (both, owl.compile(both)):
        assert_same(f(x, np.full_like(x, 3)), [expected, expected], dtype)


def test_a_value_is_not_computed_again_from_an_overwritten_one(rng):
    """The chain counts as large by its float64 member, although `doubled` doesn't."""

    def f(x):
        doubled = x * 2
        later = doubled + 1
        doubled[0] = (later.astype(float).sum() * x[0]).astype(x.dtype)
        return later * doubled.max()

    x = rng.uniform(size=(300, 300)).astype(np.float32)
    np.testing.assert_allclose(owl.compile(f)(x), f(x), 1e-6)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("place", [0, -1])
def test_a_discarded_infinity_stays_out_of_a_factored_sum(axis, place, passes, rng):
    def loss(s, x):
        return np.sum(np.where(x < np.inf, np.sin(x / s * 2), 0))

    x = rng.normal(size=(71, 71))
    s, finite = np.expand_dims(rng.uniform(1, 2, 71), axis), x.copy()
    x[place, place], finite[place, place] = np.inf, 0
    expected = (np.cos(finite / s * 2) * -2 * finite / s**2).sum(axis, keepdims=True)
    np.testing.assert_allclose(owl.compile(owl.grad(loss))(s, x), expected, atol=1e-12)


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
def test_an_embeddings_gradient_is_added_where_its_rows_lie(dtype, passes, rng):
    table, tokens = rng.integers(-5, 5, (900, 40)).astype(dtype), rng.integers(-30, 60, (5, 9))
    dy = rng.integers(-5, 5, (5, 9, 40)).astype(dtype)
    gradient, expected = owl.grad(lambda w, i: np.sum(w[i] * dy)), np.zeros_like(table)
    np.add.at(expected, tokens, dy)
    assert_same(gradient(table, tokens), expected, dtype)
    stepped = owl.compile(lambda w, i: w - 0.5 * gradient(w, i))(table, tokens)
    assert_same(stepped, table - 0.5 * expected, dtype)
    assert table.size not in passes
    clipped = owl.compile(lambda w, i: np.clip(w - gradient(w, i), -3, 3))(table, tokens)
    assert_same(clipped, np.clip(table - expected, -3, 3), dtype)

    decayed = owl.grad(lambda w, i: np.sum(w[i] * dy) + np.sum(w**2))
    for f in (decayed, owl.compile(decayed)):
        assert_same(f(table, tokens), expected + 2 * table, dtype)


@pytest.mark.parametrize(
    "steps",
    [
        [("fold", 1, None, "sum", 3, 0)],
        [("fold", 1, None, "sum", 0, 0)],
        [("fold", 1, 1, "sum", 4, 0)],
        [("fold", 1, None, "sum", 4, 0), ("apply", 2, 1, "add", 8, 0, 1)],
        [("fold", 1, None, "sum", 4, 0), ("accumulate", 1, None, "load", 8)],
        [("repeat", 1, 1, 2)],
        [("accumulate", 0, None, "load", 4)],
        [("accumulate", 5, None, "load", 8)],
        [("accumulate", 0, None, "clip", 8)],
    ],
)
def test_steps_that_dont_fit_are_refused(steps):
    with pytest.raises(ValueError, match="chain"):
        Chain(16, 8, (np.zeros(16), np.zeros(16)), [("fetch", 0, 0), *steps])
