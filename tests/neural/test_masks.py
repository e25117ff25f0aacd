"""A padded batch must give what each of its sequences gives alone."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import built

import owl
from owl import neural as N

# No padding, and then some at the end, at the start and in the middle. The last has nothing else.
MASK = np.array(
    [[int(c) for c in row] for row in "1111111 1111000 0011111 1011010 0000000".split()]
)
MASK = MASK.astype(bool)


class WithMask(N.Layer):
    """Show the mask, as a further feature."""

    def forward(self, x, scope):
        if scope.mask is None:
            return x
        flags = scope.mask.reshape(*x.shape[:2], *[1] * (x.ndim - 2))
        return np.concatenate([x, flags + 0 * x[..., :1]], -1)


class Excite(N.Layer):
    """Pool, and then go on with the input, all without a thought for masks."""

    def forward(self, x, scope):
        summary = np.tanh(scope.apply("pool", N.GlobalAvgPool(), x))
        gated = x * scope.apply("gate", N.Dense(x.shape[-1]), summary)[:, None]
        return scope.apply("memory", N.GRU(2, sequences=True, reverse=True), gated)


@dataclasses.dataclass(frozen=True)
class Across(N.Layer):
    """Attend to a shorter sequence, which has a mask of its own."""

    causal: bool

    def forward(self, x, scope):
        context = scope.apply("context", N.AvgPool1d(2), x)
        return x + scope.apply("attention", N.Attention(2, causal=self.causal), (x, context))


LAYERS = [
    N.LSTM(3, bidirectional=True),
    N.GRU(3, sequences=True, bidirectional=True),
    N.Attention(2),
    N.Attention(2, causal=True),
    Across(False),
    Across(True),
    N.PositionEmbedding(7),
    N.GroupNorm(2),
    N.GlobalAvgPool(),
    N.GlobalMaxPool(),
    N.Conv1d(2, 3),
    N.Conv1d(2, 4, stride=3),
    N.Conv1d(2, 2, stride=2, dilation=2, padding="causal"),
    N.Conv1d(2, 3, padding="valid"),
    N.Conv1d(2, 3, stride=2, padding=(1, 2)),
    N.TransposeConv1d(2, 3, stride=2, padding="valid"),
    N.TransposeConv1d(2, 3),
    N.MaxPool1d(3, 2, padding="same"),
    N.AvgPool1d(3, 1, padding=1),
    N.Upsample(2),
    N.Upsample(3, "linear"),
    [N.Reshape((-1, 2, 2)), N.Conv2d(2, (3, 2), stride=(2, 1)), N.MaxPool2d(2, padding="same")],
    N.Residual([N.Conv1d(4, 3, stride=2), np.sin], shortcut=N.Conv1d(4, 1, stride=2)),
    N.Concatenate([N.GlobalMaxPool(), N.LSTM(2)]),
    [N.Concatenate([N.EndMask(), N.Dropout()]), N.GlobalAvgPool()],
    Excite(),
]


@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_padding_changes_nothing(layer, rng):
    # The dense layer fills the padding with its bias.
    layers = {"fill": N.Dense(4), "layer": layer}
    net, _ = built({"mask": N.Masking(np.nan), **layers, "show": WithMask()}, (7, 4), rng)
    x = np.where(MASK[..., None], rng.normal(size=(5, 7, 4)), np.nan)
    y = net.predict(x)
    assert np.isfinite(y).all()
    for sequence, mask, actual in zip(x[:4], MASK, y, strict=False):
        alone = N.Sequential(layers, sequence[mask].shape, dtype=np.float64)
        (expected,) = alone.apply(net.parameters, sequence[mask][None])
        if expected.ndim > 1:
            actual = actual[actual.reshape(len(actual), -1)[:, -1] == 1][..., :-1]
        assert_allclose(actual, expected, atol=1e-11, strict=True)
    gradient = owl.grad(lambda p: np.sum(net.apply(p, x) ** 2))(net.parameters)
    assert all(np.isfinite(array).all() for array in gradient.values())


@pytest.mark.parametrize("padded", [0, 1])
def test_causal_attention_where_only_one_sequence_has_a_mask(padded, rng):
    branches = [N.Masking() if i == padded else [] for i in (0, 1)]
    layers = [N.Parallel(branches), N.Attention(2, causal=True), N.GlobalAvgPool()]
    net = N.Sequential(layers, ((None, 4), (None, 4)), dtype=np.float64)
    pair = list(rng.normal(size=(2, 1, 3, 4)))
    expected = net.predict(tuple(pair))
    pair[padded] = np.insert(pair[padded], [0, 2], 0, axis=1)
    assert_allclose(net.predict(tuple(pair)), expected)


def test_padding_changes_no_gradient(rng):
    layers = [N.Embedding(5, 4, padding=0), N.Conv1d(4, 3, stride=2), N.Attention(2), N.LSTM(2)]
    net, tokens = built(layers, (7,), rng)[0], rng.integers(1, 5, MASK.shape) * MASK

    def gradient(x):
        same = N.Sequential(layers, x.shape[1], dtype=np.float64)
        return owl.grad(lambda p: same.apply(p, x).sum())(net.parameters)

    singles = [gradient(row[row > 0][None]) for row in tokens[:4]]
    for name, actual in gradient(tokens).items():
        assert_allclose(actual, sum(single[name] for single in singles), atol=1e-11)


@pytest.mark.parametrize("mask", [MASK, np.arange(35).reshape(5, 7) == 9], ids=["many", "one"])
def test_batch_statistics_leave_padding_out(mask, rng):
    net, _ = built({"mask": N.Masking(), "norm": N.BatchNorm()}, (7, 4), rng)
    x = rng.normal(3, size=(5, 7, 4)) * mask[..., None]
    plain = N.Sequential({"norm": N.BatchNorm()}, 4, dtype=np.float64)
    y, state = net.apply_training(net.parameters, x)
    expected, expected_state = plain.apply_training(net.parameters, x[mask], net.state)
    assert_allclose(y[mask], expected)
    assert_allclose(list(state.values()), list(expected_state.values()))


@pytest.mark.parametrize("last", [N.Flatten(), [N.EndMask(), lambda x: x.reshape(-1, 2)]])
def test_a_mask_that_ends_leaves_zeros(last):
    net = N.Sequential([N.Masking(), lambda x: x + 1, last], (2, 1))
    assert_array_equal(net.predict([[[2], [0]]]), [[3, 0]])


class Halve(N.Layer):
    def forward(self, x, scope):
        scope.mask = scope.mask[:, ::2]
        return x[:, ::2]


def test_a_layer_can_map_the_mask():
    net = N.Sequential([N.Masking(), Halve(), N.GlobalAvgPool()], (5, 1))
    assert_array_equal(net.predict([[[1], [9], [3], [9], [0]]]), [[2]])


class Forgetful(N.Layer):
    def forward(self, x, scope):
        return (x * scope.mask[..., None])[:, ::2]


class Mixer(N.Layer):
    def forward(self, x, scope):
        return x + scope.parameter("mix", (x.shape[1],) * 2, 0) @ x


class Undecided(N.Layer):
    def forward(self, x, scope):
        return x + scope.apply("other", N.Masking(1), x)


class Wrong(N.Layer):
    def forward(self, x, scope):
        scope.mask = x[..., 0]
        return x


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: x.mean(1), "can't follow it"),
        (lambda x: x[:, 1:], "can't follow it"),
        (N.Reshape((4, 6)), "can't follow it"),
        (Forgetful(), "can't follow it"),
        (lambda x: x[:, ::-1], "mixes the padding"),
        (lambda x: np.cumsum(x, 1), "mixes the padding"),
        (Mixer(), "mixes the padding"),
        (Undecided(), "several masks"),
        (Wrong(), "array of bools"),
    ],
)
def test_a_mask_is_never_lost_or_misapplied_in_silence(layer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        N.Sequential([N.Masking(), layer], (6, 4))
