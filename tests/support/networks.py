"""A small training problem, for tests that run it in several processes."""

import numpy as np

from owl import neural, optimise


def problem(count=23):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(count, 6, 2))
    return x, (x[:, 0, 0] > 0) + (x[:, 1, 1] > 0).astype(int)


def network(seed=0, dropout=0.3, dtype=np.float64):
    layers = [neural.Conv1d(3, 3, bias=False), neural.BatchNorm(), neural.Tanh(), neural.Flatten()]
    layers += [neural.Dropout(dropout), neural.Dense(3)]
    return neural.Sequential(layers, (6, 2), seed=seed, dtype=dtype)


def fit(net, *data, **options):
    optimiser = optimise.Adam(optimise.CosineDecay(0.05, 40))
    defaults = {"loss": "cross_entropy", "optimiser": optimiser, "epochs": 3, "batch_size": 5}
    return net.fit(*(data or problem()), **defaults | options)


def weights(net):
    return np.concatenate([w.ravel() for w in (net.parameters | net.state).values()])
