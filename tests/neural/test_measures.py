"""Metrics, and losses that are no means, are measured on all the samples."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from owl import neural as N
from owl import optimise
from owl.neural._io import files

X = np.linspace(-2, 2, 200)[:, None]  # in order, so that each batch has a narrow range
STILL = optimise.SGD(0)


def line():
    return N.Sequential([N.Dense(1, initialiser=1)], 1, seed=0, dtype=np.float64)


Y = X + X * np.random.default_rng(0).normal(size=X.shape)


def r2(y, t):
    return 1 - np.sum((y - t) ** 2) / np.sum((t - t.mean()) ** 2)


def worst(y, t):
    return np.abs(y - t).max()


@pytest.mark.parametrize("streamed", [False, True])
def test_metrics_see_all_the_samples(streamed):
    def batches(epoch):
        x, y = np.empty((50, 1)), np.empty((50, 1))  # used again for each batch
        for start in range(0, 200, 50):
            x[:], y[:] = X[start : start + 50], Y[start : start + 50]
            yield x, y

    data = (batches,) if streamed else (X, Y)
    options = {"loss": "squared_error", "metrics": [r2, "absolute_error", worst]}
    expected = [N.squared_error(X, Y), r2(X, Y), N.absolute_error(X, Y), worst(X, Y)]
    assert_allclose(list(line().evaluate(*data, **options).values()), expected)
    validation = batches if streamed else data
    history = line().fit(*data, optimiser=STILL, epochs=2, validation=validation, **options)
    assert_allclose(list(history.values()), np.transpose([2 * expected] * 2))


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, t: np.sqrt(np.mean((y - t) ** 2)),
        lambda y, t: np.sum((y - t) ** 2),
        lambda y, t: np.sum((t > 0) * (y - t) ** 2) / (1 + np.sum(t > 0)),
        lambda y, t: np.mean((y - t) ** 2) + np.mean(y - t) ** 2,
        lambda y, t: (y - t) ** 2 / np.var(t),
        lambda y, t: np.mean((np.sort(y, axis=0) - np.sort(t, axis=0)) ** 2),
        lambda y, t: np.mean(np.cumsum(y - t, axis=0) ** 2),
        lambda y, t: np.mean(np.diff(y - t, axis=0) ** 2),
        lambda y, t: np.mean(y - t) * np.mean(t),
        worst,
    ],
)
def test_a_loss_that_is_no_mean_is_evaluated_on_all_the_samples(loss):
    expected = np.mean(loss(X, Y))
    assert_allclose(line().evaluate(X, Y, loss=loss)["loss"], expected)
    history = line().fit(X, Y, loss=loss, optimiser=STILL, validation=(X, Y))
    assert_allclose(history["validation_loss"], expected)


def test_a_loss_on_all_pairs_belongs_to_the_batch():
    def ranking(y, t):
        return np.maximum(y - y.T, 0) * (t < t.T)

    expected = np.mean([ranking(X[rows], Y[rows]) for rows in np.split(np.arange(200), 4)])
    assert_allclose(line().evaluate(X, Y, loss=ranking, batch_size=50)["loss"], expected)


@pytest.mark.parametrize(
    "loss",
    [
        "squared_error",
        lambda y, t: np.abs(y - t[:, None]),
        lambda y, t: N.cross_entropy(y, t) + 0.1 * np.mean(y**2) + 1,
        lambda y, t: np.sum(np.linalg.norm(y, axis=1) * t) / len(t),
    ],
)
def test_a_mean_keeps_no_outputs(loss):
    net, x = N.Sequential([N.Dense(1000)], 1, seed=0), np.ones((4000, 1))
    y = np.broadcast_to(0.0, (4000, 1000)) if isinstance(loss, str) else np.zeros(4000, int)
    tracemalloc.start()
    try:
        net.evaluate(x, y, loss=loss)
        assert tracemalloc.get_traced_memory()[1] < 4000 * 1000 * 4 / 2
    finally:
        tracemalloc.stop()


def test_an_epoch_that_is_resumed_halfway_has_the_same_metrics(tmp_path, monkeypatch):
    path, saved, write = tmp_path / "run", [], files.write
    options = {"loss": lambda y, t: (y - t) ** 2, "metrics": [r2], "epochs": 2, "batch_size": 50}
    options |= {"checkpoint": path, "checkpoint_every": 1}
    labels = np.round(Y).astype(np.int8)
    with monkeypatch.context() as patch:
        patch.setattr(files, "write", lambda *a: (write(*a), saved.append(path.read_bytes())))
        expected = line().fit(X, labels, **options)
    for content in saved:
        path.write_bytes(content)
        assert line().fit(X, labels, **options) == expected


def test_accuracy_leaves_out_masked_samples():
    net = N.Sequential([lambda x: x], 2)
    logits, targets = [[0, 1], [0, 1], [1, 0], [0, 1]], [[0, 1], [0, 0], [0, 0], [1, 0]]
    for size in (1, 3):
        measures = net.evaluate(logits, targets, loss="cross_entropy", batch_size=size)
        assert measures["accuracy"] == pytest.approx(0.5)


def test_a_metric_for_logits_refuses_probabilities():
    net = N.Sequential([N.Dense(2), N.Softmax()], 1)
    with pytest.raises(ValueError, match="takes logits"):
        net.evaluate([[0]], [[0, 1]], loss="squared_error", metrics=["cross_entropy"])


@pytest.mark.parametrize("name", ["cost ($) per $_", r"$\nope$", "_hidden", "a\nb\0c", "<&>"])
def test_any_name_is_plotted_as_it_is(name, tmp_path):
    from xml.etree import ElementTree

    import matplotlib.pyplot as pyplot

    pyplot.switch_backend("agg")
    figure = N.History({name: [1, 2], "validation_alone": [3]}).plot()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(tmp_path / "plot.svg")
    pyplot.close(figure)
    texts = list(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert name.split("\n")[0] in texts
    assert "validation_alone" in texts


@pytest.mark.filterwarnings("ignore::owl.CompileWarning")
@pytest.mark.parametrize(
    "loss",
    [
        lambda y, t: len(y) * np.mean((y - t) ** 2),
        lambda y, t: np.mean(((y - t) ** 2)[t > 0]),
        lambda y, t: np.mean(np.linspace(0, 1, len(y))[:, None] * (y - t) ** 2),
    ],
)
@pytest.mark.parametrize(("count", "batch_size"), [(100, 16), (100_000, 20_000)])
def test_a_loss_that_only_looks_like_a_mean(loss, rng, count, batch_size):
    x, t = rng.normal(size=(2, count, 1))
    net = N.Sequential([N.Dense(1)], 1, seed=0, dtype=np.float64)
    found = net.evaluate(x, t, loss=loss, batch_size=batch_size)["loss"]
    assert found == pytest.approx(loss(net.predict(x), t))
