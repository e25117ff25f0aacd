"""Small networks and their data, for tests that share them with other processes or files."""

import numpy as np

from owl import neural as N
from owl import optimise


def problem(count=23):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(count, 6, 2))
    return x, (x[:, 0, 0] > 0) + (x[:, 1, 1] > 0).astype(int)


def network(seed=0, dropout=0.3, dtype=np.float64):
    layers = [N.Conv1d(3, 3, bias=False), N.BatchNorm(), N.Tanh(), N.Flatten()]
    layers += [N.Dropout(dropout), N.Dense(3)]
    return N.Sequential(layers, (6, 2), seed=seed, dtype=dtype)


def built(layers, shape, rng):
    """Make a network whose weights all matter, and a batch for it."""
    net = N.Sequential(layers, shape, seed=0, dtype=np.float64)
    net.parameters = {name: rng.normal(size=w.shape) for name, w in net.parameters.items()}
    net.state = {name: rng.uniform(0.5, 2, w.shape) for name, w in net.state.items()}
    return net, rng.normal(size=(3, *shape))


def every_layer(seed=0, dtype=np.float64):
    """The network of a saved file. It never changes, so a new layer needs another."""
    activations = [N.ReLU(), N.LeakyReLU(0.2), N.ELU(2), N.GELU(), N.SiLU(), N.Sigmoid(), N.Tanh()]
    layers = {
        "tokens": [N.Embedding(5, 2), N.LayerNorm(epsilon=0.1), N.Dropout(0.1)],
        "signal": [N.Conv1d(2, 2, dilation=2), N.TransposeConv1d(2, 2, stride=2, groups=2)],
        "pooled": [N.MaxPool1d(2, 1, padding="same"), N.AvgPool1d(2), N.Reshape((2, -1, 2))],
        "image": [
            N.Conv2d(2, (1, 2), padding=[(0, 0), (1, 0)]),
            N.TransposeConv2d(2, 2, stride=2),
        ],
        "block": N.Residual([N.MaxPool2d(2), N.BatchNorm(momentum=0.5)], shortcut=N.AvgPool2d(2)),
        "volume": [N.Reshape((2, 2, 1, 2)), N.Upsample((1, 1, 2)), N.Conv3d(2, 1, bias=False)],
        "larger": [N.TransposeConv3d(2, 2, stride=2), N.MaxPool3d(2, 1), N.AvgPool3d(2, padding=1)],
        "summary": N.Concatenate([N.GlobalAvgPool(), N.GlobalMaxPool(), N.Flatten()]),
        "head": [N.Concatenate([*activations, N.Softplus(), N.Softmax()]), N.Dense(2)],
    }
    return N.Sequential(layers, 4, seed=seed, dtype=dtype)


def sequence_layers(seed=0, dtype=np.float64):
    """The network of another saved file."""
    layers = {
        "tokens": [N.Embedding(5, 4, padding=0), N.PositionEmbedding(9), N.RMSNorm(epsilon=0.1)],
        "block": N.Residual([N.Attention(2, size=3, causal=True), N.GELU(exact=True)]),
        "signal": [N.Conv1d(4, 2, padding="causal"), N.GroupNorm(2), N.ReLU(0.5)],
        "memory": [N.GRU(2, sequences=True, bidirectional=True), N.EndMask(), N.Masking(0.0)],
        "head": N.LSTM(2, reverse=True),
    }
    return N.Sequential(layers, 4, seed=seed, dtype=dtype)


TOKENS, LABELS = np.array([[0, 1, 2, 3], [4, 4, 0, 1]]), np.array([0, 1])


def fit(net, *data, **options):
    optimiser = optimise.Adam(optimise.CosineDecay(0.05, 40))
    defaults = {"loss": "cross_entropy", "optimiser": optimiser, "epochs": 3, "batch_size": 5}
    return net.fit(*(data or problem()), **defaults | options)


def weights(net):
    return np.concatenate([w.ravel() for w in (net.parameters | net.state).values()])


def routed(seed=0):
    """Another network of a saved file, with several inputs and outputs, and a size that varies."""
    twins = [N.Shared(N.Dense(3)), N.Branches([N.Add(), N.Multiply()]), N.Concatenate()]
    layers = [
        N.Parallel({"signal": [N.Conv1d(2, 2), N.BatchNorm(), N.GlobalAvgPool()], "pair": twins}),
        N.Branches({"kind": [N.Concatenate(), N.Dense(3)], "size": [N.Select("pair"), N.Dense(1)]}),
    ]
    shapes = {"signal": (None, 2), "pair": ((2,), (2,))}
    return N.Sequential(layers, shapes, seed=seed, dtype=np.float64)


def routed_problem():
    x, y = problem()
    return {"signal": x, "pair": (x[:, 0], x[:, 1])}, {"kind": y, "size": x[:, 0, 0] * x[:, 1, 1]}


ROUTED_LOSSES = {"kind": "cross_entropy", "size": "squared_error"}
