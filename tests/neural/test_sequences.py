"""Layers on sequences, against formulas in plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from support.networks import LABELS, TOKENS, built, sequence_layers

import owl
from owl import graph
from owl import maths as M
from owl import neural as N


def lstm(x, kernel, recurrent_kernel, bias):
    h = c = np.zeros((len(x), len(recurrent_kernel)))
    outputs = []
    for step in x.swapaxes(0, 1):
        i, f, g, o = np.split(step @ kernel + h @ recurrent_kernel + bias, 4, -1)
        c = special.expit(f) * c + special.expit(i) * np.tanh(g)
        outputs.append(h := special.expit(o) * np.tanh(c))
    return np.stack(outputs, 1)


def gru(x, kernel, recurrent_kernel, bias, recurrent_bias):
    h, outputs = np.zeros((len(x), len(recurrent_kernel))), []
    for step in x.swapaxes(0, 1):
        new, old = np.split(step @ kernel + bias, 3, -1), np.split(h @ recurrent_kernel, 3, -1)
        r, z = special.expit(new[0] + old[0]), special.expit(new[1] + old[1])
        outputs.append(h := (1 - z) * np.tanh(new[2] + r * (old[2] + recurrent_bias)) + z * h)
    return np.stack(outputs, 1)


def both_ways(x, *weights):
    backward = gru(x[:, ::-1], *weights[4:])[:, ::-1]
    return np.concatenate([gru(x, *weights[:4]), backward], -1)


def attention(x, *weights, causal=False):
    q, k, v = (np.split(x @ weights[i] + weights[i + 1], 2, -1) for i in (0, 2, 4))
    hidden = np.triu(np.full((x.shape[1],) * 2, -np.inf), 1) if causal else 0
    heads = [
        special.softmax(q[i] @ k[i].mT / np.sqrt(q[i].shape[-1]) + hidden, -1) @ v[i]
        for i in (0, 1)
    ]
    return np.concatenate(heads, -1) @ weights[6] + weights[7]


def group_norm(x, scale, bias):
    halves = [
        (h - h.mean((1, 2), keepdims=True)) / np.sqrt(h.var((1, 2), keepdims=True) + 1e-5)
        for h in np.split(x, 2, -1)
    ]
    return np.concatenate(halves, -1) * scale + bias


def causal_convolution(x, kernel, bias):
    earlier = np.pad(x, [(0, 0), (3, 0), (0, 0)])[:, :-3]
    return (earlier @ kernel[0] + x @ kernel[1] + bias)[:, ::2]


FORMULAS = [
    (N.LSTM(3), lambda *args: lstm(*args)[:, -1]),
    (N.LSTM(3, reverse=True), lambda x, *weights: lstm(x[:, ::-1], *weights)[:, -1]),
    (N.GRU(3, sequences=True, bidirectional=True), both_ways),
    (N.Attention(2), attention),
    (N.Attention(2, size=3, causal=True), lambda *args: attention(*args, causal=True)),
    (N.PositionEmbedding(), np.add),
    (N.PositionEmbedding(8), lambda x, table: x + table[:5]),
    (N.GroupNorm(2), group_norm),
    (N.RMSNorm(), lambda x, scale: x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-6) * scale),
    (N.GELU(exact=True), lambda x: x * special.ndtr(x)),
    (N.ReLU(0.5), lambda x: np.clip(x, 0, 0.5)),
    (N.Conv1d(3, 2, stride=2, dilation=3, padding="causal"), causal_convolution),
]


@pytest.mark.parametrize(("layer", "formula"), FORMULAS, ids=[repr(case[0]) for case in FORMULAS])
def test_formulas(layer, formula, rng, tmp_path):
    net, x = built([layer], (5, 4), rng)
    expected = formula(x, *net.parameters.values())
    net.save(tmp_path / "net")
    for actual in (net.apply(net.parameters, x), N.load(tmp_path / "net").predict(x)):
        assert_allclose(actual, expected, atol=1e-12, strict=True)
    owl.check_grads(net.apply, net.parameters, x, order=1)
    single = N.Sequential([layer], (5, 4))
    single.parameters = net.parameters
    assert_allclose(single.predict(x), expected.astype(np.float32), atol=1e-4, strict=True)


def test_recurrent_layers_start_well():
    weights = N.Sequential([N.LSTM(3)], (2, 2)).parameters
    recurrent = weights["0.recurrent_kernel"]
    assert_allclose(recurrent @ recurrent.T, np.eye(3), atol=1e-6)
    assert_array_equal(weights["0.bias"], [0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0])


def test_orthogonal_kernels_favour_no_sign(rng):
    kernels = np.array([N.orthogonal((2, 2, 3), rng).reshape(4, 3) for _ in range(200)])
    assert_allclose(kernels.mT @ kernels, np.broadcast_to(np.eye(3), (200, 3, 3)), atol=1e-14)
    assert abs(kernels.mean(0)).max() < 0.15


def test_group_norm_keeps_a_small_spread_round_a_large_mean(rng):
    x = (1e6 + rng.normal(size=(2, 50, 4))).astype(np.float32)
    actual = N.Sequential([N.GroupNorm(2)], (50, 4)).predict(x)
    assert_allclose(actual, group_norm(x.astype(float), 1, 0), atol=1e-4)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: N.LSTM(0), ValueError, "units is 0"),
        (lambda: N.GRU(2, sequences="yes"), TypeError, "True or False"),
        (lambda: N.GRU(2, reverse=True, bidirectional=True), ValueError, "not both"),
        (lambda: [N.Flatten(), N.LSTM(2)], ValueError, r"\[batch, steps, features\]"),
        (lambda: [N.GRU(2), N.GRU(2)], ValueError, "only with sequences=True"),
        (lambda: [N.GRU(2, state=True, sequences=True), N.LSTM(2)], ValueError, "output, cell"),
        (lambda: N.LSTM(2, return_sequences=True), TypeError, r"LSTM\(units, sequences=False"),
        (lambda: N.RMSNorm(4), TypeError, r"made as RMSNorm\(epsilon=1e-06\)"),
        (lambda: N.Attention(3), ValueError, "must divide the 4 features"),
        (lambda: N.Attention(2, size=0.5), TypeError, "size is 0.5"),
        (lambda: N.PositionEmbedding(4), ValueError, "5 steps, but the layer's length is 4"),
        (lambda: N.GroupNorm(3), ValueError, "must divide the 4 channels"),
        (lambda: N.RMSNorm(epsilon=0), ValueError, "epsilon is 0"),
        (lambda: N.GELU(exact="none"), TypeError, "True or False"),
        (lambda: N.ReLU(-1), ValueError, "limit is -1"),
        (lambda: N.Masking("0"), TypeError, "must be a number"),
        (lambda: N.Embedding(3, 2, padding=3), ValueError, "run from 0 to 2"),
        (lambda: N.Embedding(3, 2, padding=0), ValueError, r"must be \[batch, steps\]"),
        (lambda: N.TransposeConv1d(2, 2, padding="causal"), ValueError, "causal padding is for"),
        (lambda: M.conv2d(*[np.ones((2,) * 4)] * 2, padding="causal"), ValueError, "for signals"),
    ],
)
def test_bad_settings_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        N.Sequential([make()], (5, 4))


def test_a_training_step_is_a_graph_that_can_be_saved_and_never_calls_back(tmp_path):
    net = sequence_layers()

    def step(x, labels):
        def loss(parameters):
            logits = net.apply_training(parameters, x)[0]
            return N.cross_entropy(logits, labels, ignore=-100, smoothing=0.1)

        return owl.grad(loss)(net.parameters)["tokens.0.table"]

    owl.compile(step).graph(TOKENS, LABELS).save(tmp_path / "step")
    loaded = graph.load(tmp_path / "step")
    assert loaded.plan().callbacks == ()
    assert_allclose(loaded(TOKENS, LABELS)[0], step(TOKENS, LABELS), atol=1e-12)
    with pytest.raises(ValueError, match=r"the input 5\.0 is no token"):
        loaded(TOKENS + 1, LABELS)
    with pytest.raises(ValueError, match="the label -1 is out of range"):
        loaded(TOKENS, -LABELS)


def test_a_run_that_masks_nan_resumes_and_loads(tmp_path):
    x, path = np.array([[[1.0], [np.nan]]]), tmp_path / "run"
    for epochs in (1, 2):
        net = N.Sequential([N.Masking(np.nan), N.GRU(1)], (None, 1), seed=0)
        net.fit(x, [1], loss="squared_error", epochs=epochs, checkpoint=path)
    assert_allclose(N.load(path).predict(x), net.predict(x[:, :1]), rtol=1e-6)


@pytest.mark.parametrize(("kind", "state"), [(N.GRU, (3,)), (N.LSTM, ((3,), (3,)))])
def test_a_sequence_can_be_fed_in_pieces(kind, state, rng, tmp_path):
    first, x = built([N.Masking(), kind(3, sequences=True, state=True)], (5, 2), rng)
    x[0, 1], x[1, 2:] = 0, 0
    layers = [N.Parallel([N.Masking(), []]), kind(3, sequences=True)]
    rest = N.Sequential(layers, ((None, 2), state), dtype=float)
    rest.parameters = first.parameters
    N.Sequential([first], (None, 2), dtype=float).save(tmp_path / "first")
    early, carried = N.load(tmp_path / "first").predict(x[:, :2])
    assert_allclose(np.hstack([early, rest((x[:, 2:], carried))]), first(x)[0])


def test_each_direction_starts_from_its_half_of_a_state(rng):
    net = N.Sequential([N.GRU(2, bidirectional=True)], ((None, 1), (4,)), dtype=float)
    back = N.Sequential([N.GRU(2, reverse=True)], ((None, 1), (2,)), dtype=float)
    back.parameters = {name: net.parameters[f"{name}_reverse"] for name in back.parameters}
    x, state = rng.normal(size=(3, 5, 1)), rng.normal(size=(3, 4))
    assert_allclose(net((x, state))[:, 2:], back((x, state[:, 2:])))
