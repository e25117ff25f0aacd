"""Layers, against formulas in plain NumPy and against finite differences."""

import itertools
import math
import pickle

import numpy as np
import pytest
import scipy.ndimage
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import built

import owl
from owl import neural as N


def windows(x, size, stride, dilation=1):
    """Return [batch, *outputs, channels, *taps]."""
    rank = x.ndim - 2
    span = ((size - 1) * dilation + 1,) * rank
    view = np.lib.stride_tricks.sliding_window_view(x, span, range(1, rank + 1))
    return view[:, *[np.s_[::stride]] * rank, :, *[np.s_[::dilation]] * rank]


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def zoomed(x, *factors):
    return scipy.ndimage.zoom(x, (1, *factors, 1), order=1, mode="nearest", grid_mode=True)


FORMULAS = [
    (N.Dense(5), lambda x, kernel, bias: x @ kernel + bias),
    (N.Dense(5, bias=False), lambda x, kernel: x @ kernel),
    (N.ReLU(), lambda x: np.maximum(x, 0)),
    (N.LeakyReLU(0.2), lambda x: np.maximum(x, 0.2 * x)),
    (N.ELU(2), lambda x: np.where(x > 0, x, 2 * (np.exp(x) - 1))),
    (N.GELU(), gelu),
    (N.SiLU(), lambda x: x / (1 + np.exp(-x))),
    (N.Sigmoid(), scipy.special.expit),
    (N.Tanh(), np.tanh),
    (N.Softplus(), lambda x: np.logaddexp(x, 0)),
    (N.Softmax(), lambda x: scipy.special.softmax(x, -1)),
    (N.Dropout(), lambda x: x),
    (N.Flatten(), lambda x: x.reshape(3, -1)),
    (N.Reshape((-1, 2)), lambda x: x.reshape(3, 12, 2)),
    (N.GlobalAvgPool(), lambda x: x.mean((1, 2))),
    (N.GlobalMaxPool(), lambda x: x.max((1, 2))),
    (N.Upsample((2, 3)), lambda x: x.repeat(2, 1).repeat(3, 2)),
    (N.Upsample((2, 3), "bilinear"), lambda x: zoomed(x, 2, 3)),
    (N.Upsample((1, 4), "linear"), lambda x: zoomed(x, 1, 4)),
    (N.Upsample(5, "linear"), lambda x: zoomed(x, 5, 5)),
    (N.LayerNorm(), lambda x, scale, bias: standardised(x, -1) * scale + bias),
    (N.BatchNorm(), lambda x, scale, bias, m, v: (x - m) / np.sqrt(v + 1e-5) * scale + bias),
    (N.Residual([N.Dense(4), np.sin]), lambda x, kernel, bias: x + np.sin(x @ kernel + bias)),
    (N.Residual(np.sin, shortcut=np.cos), lambda x: np.sin(x) + np.cos(x)),
    (N.Concatenate([[], N.Dense(1, bias=False)]), lambda x, k: np.concatenate([x, x @ k], -1)),
]


@pytest.mark.parametrize(("layer", "formula"), FORMULAS, ids=[repr(case[0]) for case in FORMULAS])
def test_formulas(layer, formula, rng):
    net, x = built([layer], (2, 3, 4), rng)
    expected = formula(x, *net.parameters.values(), *net.state.values())
    assert net.output_shape == expected.shape[1:]
    for actual in (net.apply(net.parameters, x), net.predict(x, batch_size=2), net.predictor()(x)):
        assert_allclose(actual, expected, atol=1e-13)
    owl.check_grads(lambda p, x: net.apply_training(p, x, seed=0)[0], net.parameters, x, order=1)
    single = N.Sequential([layer], (2, 3, 4))
    assert single.predict(x).dtype == np.float32


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolution(rank, rng):
    layer = getattr(N, f"Conv{rank}d")(6, 2, stride=2, dilation=3, padding=1, groups=2)
    net, x = built([layer], (5,) * rank + (4,), rng)
    kernel, bias = net.parameters.values()
    cells = windows(np.pad(x, [(0, 0), *[(1, 1)] * rank, (0, 0)]), 2, 2, dilation=3)
    halves = zip(np.split(cells, 2, rank + 1), np.split(kernel, 2, -1), strict=True)
    groups = [np.tensordot(c, np.moveaxis(k, -2, 0), rank + 1) for c, k in halves]
    assert_allclose(net.predict(x), np.concatenate(groups, -1) + bias, atol=1e-13)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_convolution(rank, rng):
    layer = getattr(N, f"TransposeConv{rank}d")(2, 3, stride=2, padding="valid")
    net, x = built([layer], (3,) * rank + (4,), rng)
    kernel, bias = net.parameters.values()
    expected = np.zeros((3, *(7,) * rank, 2)) + bias
    for tap in itertools.product(range(3), repeat=rank):
        expected[:, *(np.s_[i : i + 5 : 2] for i in tap)] += x @ kernel[tap]
    assert_allclose(net.predict(x), expected, atol=1e-13)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("kind", "reduction"), [("Max", np.max), ("Avg", np.mean)])
@pytest.mark.parametrize("stride", [None, 1])
def test_pooling(kind, reduction, rank, stride, rng):
    net, x = built([getattr(N, f"{kind}Pool{rank}d")(2, stride)], (5,) * rank + (2,), rng)
    expected = reduction(windows(x, 2, stride or 2), tuple(range(-rank, 0)))
    assert_allclose(net.predict(x), expected, atol=1e-14)


def test_batch_normalisation_in_training(rng):
    net, x = built([N.BatchNorm(momentum=0.25)], (5, 2), rng)
    (scale, bias), (mean, variance) = net.parameters.values(), net.state.values()
    y, state = net.apply_training(net.parameters, x)
    assert_allclose(y, standardised(x, (0, 1)) * scale + bias)
    assert_allclose(state["0.mean"], 0.75 * mean + 0.25 * x.mean((0, 1)))
    assert_allclose(state["0.variance"], 0.75 * variance + 0.25 * x.var((0, 1), ddof=1))
    assert net.state["0.mean"] is mean


def test_batch_normalisation_of_one_number_uses_the_averages(rng):
    net, x = built([N.BatchNorm()], (2,), rng)
    y, state = net.apply_training(net.parameters, x[:1])
    assert_allclose(y, net.predict(x[:1]))
    assert_array_equal(state["0.variance"], net.state["0.variance"])


def test_dropouts_are_independent_and_follow_the_seed():
    net, x = N.Sequential([N.Dropout(0.5), N.Dropout(0.5)], 4000), np.ones((1, 4000))
    y, again, other = (net.apply_training({}, x, seed=seed)[0] for seed in (1, 1, 2))
    assert set(y.flat) == {0, 4}
    assert np.mean(y > 0) == pytest.approx(0.25, abs=0.03)
    assert_array_equal(y, again)
    assert not np.array_equal(y, other)
    compiled = owl.compile(lambda x: net.apply_training({}, x)[0])
    assert not np.array_equal(compiled(x), compiled(x))


def test_embedding(rng):
    net, tokens = built([N.Embedding(5, 2)], (3,), rng)[0], np.array([[4, 0, 4]])
    assert_array_equal(net.predict(tokens), net.parameters["0.table"][tokens])
    gradient = owl.grad(lambda p: net.apply(p, tokens).sum())(net.parameters)
    assert_array_equal(gradient["0.table"][:, 0], [1, 0, 0, 0, 2])
    for bad, run in itertools.product([5, -1, 0.5, np.nan], [net.predict, net.predictor()]):
        with pytest.raises(ValueError, match=rf"{bad}(\.0)? is no token; they run from 0 to 4"):
            run([[0, bad, 1]])


def test_a_network_has_second_derivatives(rng):
    layers = [N.Conv1d(2, 2), N.BatchNorm(), N.Tanh(), N.AvgPool1d(2), N.Flatten(), N.Dense(3)]
    net, x = built(layers, (4, 1), rng)
    v = {name: rng.normal(size=w.shape) for name, w in net.parameters.items()}

    def loss(parameters):
        return N.cross_entropy(net.apply_training(parameters, x)[0], [0, 2, 1])

    ahead, behind = (
        owl.grad(loss)({name: w + h * v[name] for name, w in net.parameters.items()})
        for h in (1e-6, -1e-6)
    )
    for name, product in owl.compile(owl.hessianv(loss))(net.parameters, v).items():
        assert_allclose(product, (ahead[name] - behind[name]) / 2e-6, atol=1e-7)


def test_predict_sees_changed_weights_and_a_predictor_does_not(rng):
    net, x = built([N.Conv1d(2, 3), N.BatchNorm(), N.ReLU()], (4, 2), rng)
    before, frozen = net.predict(x), net.predictor()
    net.parameters["1.bias"][:] = -1e9
    assert_array_equal(net.predict(x), 0)
    assert_allclose(frozen(x), before, atol=1e-13)
    assert_array_equal(pickle.loads(pickle.dumps(net)).predict(x), 0)
    assert net.predict(x[:0]).shape == (0, 4, 2)


def test_a_layer_that_writes_to_its_input_harms_nobody():
    def zero_first(x):
        x[:, 0] = 0
        return x

    net, x = N.Sequential([N.Residual(zero_first)], 2), np.ones((1, 2))
    assert net.predict(x).tolist() == net.apply({}, x).tolist() == [[1, 2]]
    assert x.tolist() == [[1, 1]]


@pytest.mark.parametrize("name", ["glorot_normal", "glorot_uniform", "he_normal", "he_uniform"])
def test_initialisers(name):
    net = N.Sequential([N.Conv2d(90, 3, initialiser=getattr(N, name))], (4, 4, 30), seed=0)
    kernel, variance = net.parameters["0.kernel"], 2 / (9 * (30 if "he" in name else 120))
    assert kernel.var() == pytest.approx(variance, rel=0.03)
    assert (np.abs(kernel).max() <= math.sqrt(3 * variance)) == ("uniform" in name)


def test_the_summary():
    net = N.Sequential({"a": N.Dense(400), "b": N.Residual([np.tanh, N.BatchNorm()])}, 2)
    assert [line.split() for line in net.summary().splitlines()[2:]] == [
        ["a", "Dense(400)", "(400,)", "1,200"],
        ["b", "Residual", "(400,)"],
        ["b.body.0", "tanh", "(400,)"],
        ["b.body.1", "BatchNorm()", "(400,)", "800"],
        ["total", "2,000"],
    ]


class Fickle(N.Layer):
    def forward(self, x, scope):
        return x * scope.parameter("w", 2, 1) if scope.training else x


def dense():
    return N.Sequential([N.Dense(1)], (2, 1))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: N.Dense(0), ValueError, "Dense: units is 0"),
        (lambda: N.Dense(1, bias=0.1), TypeError, "True or False"),
        (lambda: N.Conv2d(3, 32, 5), TypeError, "positional"),
        (lambda: N.Conv1d(1, 1, bias="no"), TypeError, "True or False"),
        (
            lambda: setattr(dense(), "parameters", {"0.kernel": [[1j]], "0.bias": [1]}),
            TypeError,
            "real numbers",
        ),
        (lambda: N.Dropout(1), ValueError, "less than 1"),
        (lambda: N.Sequential([N.ReLU], 2), TypeError, r"write ReLU\(\.\.\.\)"),
        (lambda: N.Sequential([3], 2), TypeError, "expected a layer"),
        (lambda: N.Sequential([], (-1, 2)), ValueError, "sizes of one sample"),
        (lambda: N.Sequential([], 2, dtype=int), TypeError, "float32 or float64"),
        (lambda: N.Sequential([], 2, dtype=None), TypeError, "float64, not None"),
        (lambda: N.Sequential([N.Dense(1, initialiser=np.zeros)], 2), TypeError, "shape, rng"),
        (lambda: N.Sequential([N.Dense(1, initialiser=lambda *_: [[1j]])], 1), TypeError, "real"),
        (lambda: dense().apply(np.ones((5, 2, 1)), {}), TypeError, "parameters must be a dict"),
        (lambda: N.Sequential({"a.b": N.ReLU()}, 2), ValueError, "without dots"),
        (lambda: N.Sequential([N.Dense(1, initialiser="he")], 2), TypeError, "he_normal"),
        (lambda: N.Sequential([[N.Conv2d(1, 3)]], (8, 8)), ValueError, "In layer 0.0, Conv2d"),
        (lambda: N.Sequential([N.Conv1d(2, 3, groups=2)], (8, 3)), ValueError, "the 3 channels"),
        (lambda: N.Sequential([N.Residual(N.Dense(1))], 2), ValueError, "pass a shortcut="),
        (lambda: N.Sequential([np.sum], 2), ValueError, "keep the first axis"),
        (lambda: N.Sequential([lambda x: None], 2), TypeError, "must return an array"),
        (lambda: N.Sequential([Fickle()], 2).apply_training({}, [[1, 2]]), ValueError, "same w"),
        (lambda: dense().predict(np.ones((2, 1))), ValueError, r"pass x\[None\]"),
        (lambda: dense().predict(np.ones((5, 2))), ValueError, r"x\[\.\.\., None\]"),
        (lambda: dense().predict(np.ones((5, 2, 1), complex)), TypeError, "real numbers"),
        (lambda: dense().apply({}, np.ones((5, 2, 1))), ValueError, "'0.bias'] are missing"),
        (lambda: owl.grad(dense().predict)(np.ones((1, 2, 1))), TypeError, "use apply"),
        (
            lambda: setattr(dense(), "parameters", {"0.kernel": 1, "0.bias": 1}),
            ValueError,
            r"'0.kernel' has shape \(\), but its layer needs \(1, 1\)",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
