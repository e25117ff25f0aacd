"""Scans of matrix products, which the compiler rearranges. The reference is a plain loop's tape."""

import platform
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import owl
from owl import maths

STEPS, FEATURES = 12, 5


def lstm(w, state, x):
    h, c = state
    i, f, g, o = np.split(x @ w["in"] + h @ w["wide"] + w["bias"], 4, axis=-1)
    c = maths.sigmoid(f) * c + maths.sigmoid(i) * np.tanh(g)
    return maths.sigmoid(o) * np.tanh(c), c


def gru(w, state, x):
    h, n = state[0], len(w["square"])
    drive = x @ w["in"] + w["bias"]
    gates = maths.sigmoid(drive[..., : 2 * n] + h @ w["wide"][:, : 2 * n])
    new = np.tanh(drive[..., 3 * n :] + (gates[..., :n] * h) @ w["square"])
    return gates[..., n:] * h + (1 - gates[..., n:]) * new, h


def tied(w, state, x):
    """One weight has three uses, one of them transposed, and each row has its own context."""
    h, c = state
    y = np.maximum(np.concatenate([h, x], -1)[..., FEATURES:] @ w["square"], 0) @ w["square"].T
    return np.where(x[..., :1] > -1, np.tanh(y + c @ w["square"] + w["context"]), h), h


def from_the_left(w, state, x):
    n = len(w["square"])
    return np.tanh(w["square"] @ state[0].T + w["in"][:, :n].T @ x.T).T, state[1]


def mixing_rows(w, state, x):
    z = state[0] @ w["square"] + x.sum()
    return np.tanh(z - z.mean(0)), state[1] + z[::-1]


def normalised(w, state, x):
    z = state[0] @ w["square"] + np.linspace(0, 1, state[0].size).reshape(state[0].shape)
    return maths.softmax(z * x[..., :1], -1), state[1] + z / np.sqrt((z * z).sum(-1, keepdims=True))


def problem(batch, n, dtype=np.float64):
    rng = np.random.default_rng(0)
    shapes = {"in": (FEATURES, 4 * n), "wide": (n, 4 * n), "square": (n, n), "bias": (4 * n,)}
    shapes |= {"context": (*batch, n), "start": (*batch, n), "xs": (STEPS, *batch, FEATURES)}
    return {name: (rng.normal(size=x) / n**0.5).astype(dtype) for name, x in shapes.items()}


def scanned(cell, reverse=False, checkpoint=None):
    def loss(w):
        def step(state, x):
            state = cell(w, state, x)
            return state, state[0]

        start = w["start"], w["context"]
        (_, c), hs = owl.scan(step, start, w["xs"], reverse=reverse, checkpoint=checkpoint)
        return (hs**2).sum() + c.sum()

    return loss


def looped(cell, reverse=False):
    def loss(w):
        state, total = (w["start"], w["context"]), 0
        for x in w["xs"][:: -1 if reverse else 1]:
            state = cell(w, state, x)
            total = total + (state[0] ** 2).sum()
        return total + state[1].sum()

    return loss


def assert_agree(found, expected, tolerance=1e-11):
    for name, x in expected.items():
        assert_allclose(found[name], x, atol=tolerance * np.abs(x).max(), err_msg=name)


@pytest.mark.parametrize("cell", [lstm, gru, tied, from_the_left, mixing_rows, normalised])
@pytest.mark.parametrize(("batch", "n"), [((), 70), ((3,), 40), ((48,), 37)])
def test_gradient(cell, batch, n):
    w = problem(batch, n)
    assert_agree(owl.compile(owl.grad(scanned(cell)))(w), owl.grad(looped(cell))(w))


@pytest.mark.parametrize("options", [{"reverse": True}, {"checkpoint": 6}])
def test_options(options):
    w = problem((32,), 40, np.float32)
    expected = owl.grad(looped(lstm, "reverse" in options))(w)
    assert_agree(owl.compile(owl.grad(scanned(lstm, **options)))(w), expected, 2e-5)


def test_second_order():
    def penalty(loss):
        return lambda w: (owl.grad(loss)(w)["xs"] ** 2).sum()

    w = problem((16,), 32)
    found = owl.compile(owl.grad(penalty(scanned(gru))))(w)
    assert_agree(found, owl.grad(penalty(looped(gru)))(w))


def test_threads_change_no_bit(machine):
    w = problem((48,), 37, np.float32)
    found = owl.compile(owl.grad(scanned(lstm)))(w)
    owl.set_num_threads(1)
    for name, x in owl.compile(owl.grad(scanned(lstm)))(w).items():
        assert_array_equal(found[name], x)


def test_an_idle_infinity_in_one_thread_is_mended():
    def loss(w, xs):
        last, _ = owl.scan(lambda h, x: (np.sqrt(x * (h @ w)), None), np.ones_like(xs[0]), xs)
        return last.sum()

    w, xs = np.full((64, 64), 1 / 64), np.ones((40, 64, 64))
    expected = owl.grad(loss)(w, xs[:, :-1])
    xs[-1, -1] = 0
    assert_allclose(owl.compile(owl.grad(loss))(w, xs), expected)


def test_wide_products_are_not_kept():
    def loss(w):
        def step(h, _):
            return np.tanh(h @ w) @ w.T, None

        return owl.scan(step, np.ones((32, 32)), length=1000)[0].sum()

    carries = 1000 * 32 * 32 * 8
    assert owl.compile(owl.grad(loss)).graph(np.ones((32, 512))).plan().peak_bytes < 1.2 * carries


def test_rows_replace_those_that_were_read_first():
    def last(step, xs):
        return owl.scan(step, xs[0], np.sin(xs))[1][-1]

    def early(h, x):
        return (np.tanh(x + h @ w),) * 2

    def late(h, x):
        return (y := h @ w) + x[::-1], y

    xs, w = np.random.default_rng(0).normal(size=(100, 32, 32)), np.eye(32) / 2
    for step in early, late:
        h = xs[0]
        for x in np.sin(xs):
            h, y = step(h, x)
        assert_allclose(owl.compile(partial(last, step))(xs), y)
    assert owl.compile(partial(last, early)).graph(xs).plan().peak_bytes < 1.1 * xs.nbytes


def halving(xs, w):
    """The gradient in the row that lies k steps from the end is 2**-k."""
    times = np.matmul if w.ndim == 2 else np.multiply
    return owl.scan(lambda h, x: (times(h, w) + x, None), np.zeros_like(xs[0]), xs)[0].sum()


def halves(steps, dtype, make=np.eye):
    w = make(64, dtype=dtype) / 2
    slopes = owl.compile(owl.grad(halving))(np.zeros((steps, 16, 64), dtype), w)
    assert np.ptp(slopes, axis=(1, 2)).max() == 0
    return slopes[::-1, 0, 0]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only there are they slow")
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("make", [np.eye, np.ones])
def test_float32_adjoints_skip_the_subnormal_numbers(eager_threads, threads, make):
    owl.set_num_threads(threads)
    exact = 0.5 ** np.arange(150)
    assert_array_equal(halves(150, np.float32, make), np.where(exact < 2.0**-126, 0, exact))
    small = np.full(100_000, 1e-20, np.float32)
    assert np.all(small * small > 0)
    assert np.all(maths.mul(small, small) > 0)  # in every thread


def test_other_subnormal_numbers_stay():
    assert halves(1075, np.float64)[-1] == 2.0**-1074
    with owl.precision("exact"):
        assert halves(150, np.float32)[-1] == 2.0**-149

    def tiny(xs, w):
        """Both sweeps compute a subnormal product, whose logarithm has a large slope."""

        def step(h, x):
            return h @ w * 1e-4 * np.log((x * 1e-20) @ (w * 1e-20)), None

        return owl.scan(step, np.ones_like(xs[0]), xs)[0].sum()

    xs, w = np.ones((4, 16, 64), np.float32), np.ones((64, 64), np.float32)
    value, slopes = owl.compile(owl.value_and_grad(tiny))(xs, w)
    factor = 64e-4 * np.log(64e-40)
    assert_allclose(value, 16 * 64 * factor**4, rtol=1e-4)
    assert_allclose(slopes, 64e-4 * factor**3, rtol=1e-3)


@pytest.mark.parametrize("run", [lambda f: f, owl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("checkpoint", [None, 8])
@pytest.mark.parametrize("of_every_step", [False, True])
def test_adjoints_that_start_faint_are_not_flushed(rng, run, checkpoint, of_every_step):
    """One sample's sum reaches 1e37, so its logarithm's slope is tiny, but the gradient isn't."""

    def log_partition(w, h):
        last, hs = owl.scan(lambda h, _: (h @ w,) * 2, h, length=40, checkpoint=checkpoint)
        return np.log((hs if of_every_step else last).sum(-1)).mean()

    w, h = rng.random((64, 64)) / 32, np.ones((16, 64))
    h[3] = 1e35
    found = run(owl.grad(log_partition))(w.astype(np.float32), h.astype(np.float32))
    assert_allclose(found, owl.grad(log_partition)(w, h), rtol=1e-4)


def test_the_tangent_of_a_subnormal_value_stays():
    def likelihood(rate):
        w = np.eye(64, dtype=np.float32) * rate
        return owl.scan(lambda h, _: (h @ w, None), np.ones((2, 64), np.float32), length=140)[0]

    tangent = owl.compile(owl.diff(likelihood))(np.float32(0.5))
    assert_array_equal(tangent, 140 * 2.0**-139)
