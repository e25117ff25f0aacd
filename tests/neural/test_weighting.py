"""Weights for samples, steps and classes, and what is masked or ignored."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from support.networks import fit, network, problem, weights

from owl import neural as N
from owl import optimise

X, Y = problem()
COUNTS = np.arange(23) % 4  # some of which are 0
WHOLE = {"optimiser": optimise.SGD(0.5), "batch_size": 99, "epochs": 2}


def linear(units=3):
    return N.Sequential([N.Flatten(), N.Dense(units)], (6, 2), seed=0, dtype=np.float64)


def surprise(logits, labels):
    return -np.take_along_axis(log_softmax(logits, -1), labels[..., None], -1)[..., 0]


def assert_same(history, expected):
    assert list(history) == list(expected)
    assert_allclose(list(history.values()), list(expected.values()))


@pytest.mark.parametrize(
    ("loss", "targets"),
    [
        ("cross_entropy", Y),
        ("binary_cross_entropy", np.eye(3)[Y]),
        ("squared_error", np.where(COUNTS[:, None], X[:, :3, 0], np.nan)),
        (lambda y, t: (y[:, 0] - t) ** 2, Y),
        (lambda y, t: np.mean(np.abs(y - t[:, None]), axis=0) + 1, Y),
    ],
)
def test_a_whole_weight_is_as_good_as_so_many_copies(loss, targets):
    net, other, copies = linear(), linear(), (X.repeat(COUNTS, 0), targets.repeat(COUNTS, 0))
    options = {"loss": loss, **WHOLE}
    history = fit(net, X, targets, sample_weight=COUNTS, validation=(X, targets, COUNTS), **options)
    assert_same(history, fit(other, *copies, validation=copies, **options))
    assert_allclose(weights(net), weights(other), atol=1e-14)
    found = net.evaluate(X, targets, loss=loss, sample_weight=7 * COUNTS[:, None], batch_size=3)
    assert_same(found, other.evaluate(*copies, loss=loss))


@pytest.mark.parametrize("streamed", [False, True])
def test_steps_on_uneven_batches_by_hand(streamed):
    y, w, parts = X[:, 0, 0], COUNTS / 2, [np.s_[i : i + 11] for i in (0, 11, 22)]
    b, seen, losses = 0, [], []
    for _ in range(2):
        total = 0
        for part in parts:
            seen += list(w[part][w[part] > 0])
            total += w[part] @ (b - y[part]) ** 2
            b -= 0.1 * 2 * w[part] @ (b - y[part]) / np.count_nonzero(w[part]) / np.mean(seen)
        losses.append(total / w.sum())
    net, x = N.Sequential([N.Dense(1, initialiser=0)], 1, dtype=np.float64), np.zeros((23, 1))
    data = [[(x[part], y[part], w[part]) for part in parts]] if streamed else [x, y]
    options = {"loss": "squared_error", "optimiser": optimise.SGD(0.1), "epochs": 2}
    options |= {} if streamed else {"sample_weight": w, "batch_size": 11, "shuffle": False}
    assert_allclose(net.fit(*data, **options)["loss"], losses)
    assert_allclose(net.parameters["0.bias"], b)


def test_only_ratios_matter_even_beyond_float32():
    options = {"optimiser": optimise.SGD(0.1), "epochs": 1}
    losses = [
        fit(network(dtype=np.float32), sample_weight=COUNTS * scale, **options)["loss"]
        for scale in (1, 1e-80, 1e80)
    ]
    assert_allclose(losses, losses[:1] * 3, rtol=1e-5)


def test_a_rare_class_keeps_its_weight_in_small_batches():
    net, y = N.Sequential([N.Dense(1, initialiser=0)], 1, seed=0), np.arange(100) < 2
    optimiser = optimise.SGD(optimise.LinearDecay(0.1, 500))
    options = {"loss": "binary_cross_entropy", "optimiser": optimiser, "epochs": 20}
    net.fit(np.zeros((100, 1)), y, class_weight={1: 49}, batch_size=4, **options)
    assert abs(net.parameters["0.bias"]) < 0.1  # a batch's own mean weight would give -2.5


@pytest.mark.parametrize(
    ("loss", "units", "targets", "table"),
    [
        ("cross_entropy", 3, Y, {0: 3, 2: 0.5}),
        ("cross_entropy", 3, Y, pd.Series({2: 0.5, 0: 3, 1: 1})),
        ("cross_entropy", 3, np.eye(3)[Y], [3, 1, 0.5]),
        (lambda y, t: N.cross_entropy(y, t), 3, Y, np.array([3, 1, 0.5])),
        ("binary_cross_entropy", 1, Y > 0, {False: 3}),
        ("hinge", 1, np.where(Y, 1, -1), {-1: 3}),
    ],
)
def test_class_weights_are_sample_weights_for_the_loss_alone(loss, units, targets, table):
    net, other = linear(units), linear(units)
    by_class = np.take([3, 1, 0.5 if units == 3 else 1], Y)
    options = {"loss": loss, "validation": 0.3, "epochs": 1, "batch_size": 8}
    history = fit(net, X, targets, class_weight=table, sample_weight=COUNTS, **options)
    expected = fit(other, X, targets, sample_weight=by_class * COUNTS, **options)
    assert_allclose(weights(net), weights(other))
    assert_allclose(history["validation_loss"], expected["validation_loss"])
    found = net.evaluate(X, targets, loss=loss, class_weight=table, metrics=["accuracy"])
    assert found["accuracy"] == net.evaluate(X, targets, loss=loss, metrics="accuracy")["accuracy"]


@pytest.mark.parametrize("how", ["weights", "mask", "ignore", "all"])
def test_only_the_steps_that_count_are_learnt_from_and_measured(rng, how):
    counts = np.arange(6) < rng.integers(7, size=(23, 1))
    counts[:4] = False  # a whole batch
    x, labels = X * counts[..., None], rng.integers(3, size=(23, 6))
    first = [N.Masking()] * (how in ("mask", "all"))
    net = N.Sequential([*first, N.Dense(3)], (None, 2), seed=0, dtype=np.float64)
    steps = N.Sequential([N.Dense(3)], 2, seed=0, dtype=np.float64)
    options = {"loss": "cross_entropy", "metrics": ["accuracy", "hinge"]}
    expected = fit(steps, x[counts], labels[counts], **options, **WHOLE | {"batch_size": 138})
    logits, right = steps.predict(x[counts]), labels[counts]
    if how in ("ignore", "all"):
        labels = np.where(counts, labels, -100)
        options["loss"] = functools.partial(N.cross_entropy, ignore=-100)
    options["sample_weight"] = counts if how in ("weights", "all") else None
    assert_same(fit(net, x, labels, **options, **WHOLE), expected)
    assert_allclose(weights(net), weights(steps))
    measures = [surprise(logits, right).mean(), np.mean(logits.argmax(1) == right)]
    found = net.evaluate(x, labels, batch_size=4, **options)
    assert_allclose(list(found.values()), [*measures, N.hinge(logits, right)])
    still = fit(net, x, labels, optimiser=optimise.SGD(0), shuffle=False, batch_size=4, **options)
    assert_allclose(still["loss"], measures[0])


def test_the_users_metric_sees_no_padding_and_the_labels_as_they_were_given():
    net, seen = N.Sequential([N.Masking()], (None, 2)), []
    batches = [([[[1, 2], [0, 0]]], [[1, 0]]), ([[[3, 4], [5, 6], [0, 0]]], [[-100, 0, 1]])]
    loss = functools.partial(N.cross_entropy, ignore=-100)
    net.evaluate(batches, loss=loss, metrics=[lambda *given: seen.extend(given) or 0])
    assert [array.tolist() for array in seen] == [[[1, 2], [3, 4], [5, 6]], [1, -100, 0]]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, Y), {"sample_weight": COUNTS + 1}, "its data"),
        ((X, Y), {"sample_weight": None}, "23 weighted samples"),
        ((X, Y), {"class_weight": {0: 3}}, "list of class weights"),
        ((X, Y), {"loss": functools.partial(N.cross_entropy, smoothing=0.1)}, "its loss"),
        (([(X, Y, COUNTS + 1)],), {"sample_weight": None}, "other batches"),
    ],
)
def test_the_weights_belong_to_a_checkpoint(tmp_path, data, options, message):
    first = {"sample_weight": COUNTS, "class_weight": {0: 2}, "checkpoint": tmp_path / "run"}
    if len(data) == 1:
        fit(linear(), [(X, Y, COUNTS)], epochs=1, **first | options)
    else:
        fit(linear(), epochs=1, batch_size=5, **first)
    with pytest.raises(ValueError, match=message):
        fit(linear(), *data, **first | options)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ((), {"sample_weight": -COUNTS}, ValueError, "holds -1"),
        ((), {"sample_weight": COUNTS * np.nan}, ValueError, "holds nan"),
        ((), {"sample_weight": COUNTS.astype(str)}, TypeError, "real numbers"),
        ((), {"sample_weight": COUNTS[1:]}, ValueError, "23 samples, but sample_weight"),
        ((), {"sample_weight": 2}, ValueError, "23 samples, but sample_weight"),
        ((), {"sample_weight": np.ones((23, 2))}, ValueError, "their first axes"),
        ((), {"sample_weight": np.ones((23, 3))}, ValueError, r"gives values of shape \(5,\)"),
        (([(X, Y)],), {"sample_weight": COUNTS}, TypeError, r"\(x, y, sample_weight\)"),
        ((), {"sample_weight": COUNTS, "loss": lambda y, t: y.max()}, ValueError, "no mean"),
        ((), {"class_weight": {3: 1}}, ValueError, "key 3"),
        ((), {"class_weight": "balanced"}, ValueError, "each of the 3 classes"),
        ((), {"class_weight": {0: -1}}, ValueError, "not negative"),
        ((X, X[:, :3, 0]), {"class_weight": {}, "loss": "squared_error"}, ValueError, "classes"),
    ],
)
def test_errors(data, options, error, message):
    with pytest.raises(error, match=message):
        fit(network(), *data, **options)


def test_a_mask_needs_a_loss_for_each_step():
    with pytest.raises(ValueError, match=r"not their mean.*EndMask"):
        N.Sequential([N.Masking()], (6, 2)).evaluate(X, X, loss=lambda y, t: np.mean(y - t))


@pytest.mark.parametrize("how", ["weights", "ignore"])
def test_a_batch_in_which_nothing_counts_changes_nothing(how, tmp_path):
    counts, options = np.arange(23) >= 10, {"shuffle": False, "epochs": 2}
    expected = network(dropout=0)
    history = fit(expected, X[counts], Y[counts], **options)
    labels = Y if how == "weights" else np.where(counts, Y, -1)
    options["loss"] = functools.partial(N.cross_entropy, ignore=-1)
    options["sample_weight"] = counts if how == "weights" else None
    options["checkpoint"] = tmp_path / "run"
    with pytest.raises(ZeroDivisionError):  # after the epoch's last batch has been saved
        fit(network(dropout=0), X, labels, callbacks=lambda *_: 1 / 0, **options)
    assert_same(fit(net := network(dropout=0), X, labels, **options), history)
    assert_allclose(weights(net), weights(expected))
