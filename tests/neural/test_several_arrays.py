"""Inputs and outputs that are tuples or dicts, and sizes that vary."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import ROUTED_LOSSES, fit, routed, routed_problem, weights

import owl
from owl import neural as N
from owl import optimise
from owl._util.containers import map_leaves
from owl.neural._io import files

X, Y = routed_problem()
ONE_STEP = {"optimiser": optimise.SGD(1), "epochs": 1, "batch_size": 23}


def rows(data, part):
    return map_leaves(lambda array: array[part], data)


def after_a_step(net, loss):
    slopes = owl.grad(lambda p: loss(net.apply_training(p, X)[0]))(net.parameters)
    return {name: net.parameters[name] - slope for name, slope in slopes.items()}


def assert_same(some, others):
    assert list(some) == list(others)
    for name in some:
        assert_allclose(some[name], others[name], atol=1e-12)


def test_the_blocks_against_numpy():
    net = routed()
    w = net.parameters
    a, b = (x @ w["0.pair.0.body.kernel"] for x in X["pair"])
    pair, signal = np.hstack([a + b, a * b]), np.pad(X["signal"], [(0, 0), (0, 1), (0, 0)])
    kernel = w["0.signal.0.kernel"]
    signal = (signal[:, :-1] @ kernel[0] + signal[:, 1:] @ kernel[1]).mean(1) / np.sqrt(1 + 1e-5)
    expected = {
        "kind": np.hstack([signal, pair]) @ w["1.kind.1.kernel"],
        "size": pair @ w["1.size.1.kernel"],
    }
    shuffled = {"pair": list(X["pair"]), "unused": 0, "signal": X["signal"]}
    for found in (net.predict(shuffled, batch_size=5), net.predictor()(X), owl.compile(net)(X)):
        assert_same(found, expected)
    assert net.output_shape == {"kind": (3,), "size": (1,)}
    assert net.summary().count("Dense(3)") == 2


def test_a_step_descends_the_weighted_sum_of_the_losses():
    def loss(y):
        return N.cross_entropy(y["kind"], Y["kind"]) + 0.3 * N.squared_error(y["size"], Y["size"])

    expected = after_a_step(net := routed(), loss)
    options = {"loss": ROUTED_LOSSES, "loss_weights": {"size": 0.3}}
    options["metrics"] = {"size": ["absolute_error", lambda y, t: np.max(y - t)]}
    history = fit(net, X, Y, validation=(X, Y), **options, **ONE_STEP)
    assert_same(net.parameters, expected)
    y = net.predict(X)
    measures = {
        "loss": loss(y),
        "kind_loss": N.cross_entropy(y["kind"], Y["kind"]),
        "kind_accuracy": np.mean(y["kind"].argmax(1) == Y["kind"]),
        "size_loss": N.squared_error(y["size"], Y["size"]),
        "size_absolute_error": N.absolute_error(y["size"], Y["size"]),
        "size_<lambda>": np.max(y["size"][:, 0] - Y["size"]),
    }
    assert_same(net.evaluate(X, Y, batch_size=4, **options), measures)
    assert_same({name: history[f"validation_{name}"][0] for name in measures}, measures)


def test_an_output_may_have_no_loss():
    expected = after_a_step(net := routed(), lambda y: N.squared_error(y["size"], Y["size"]))
    history = fit(net, X, {"size": Y["size"]}, loss={"size": "squared_error"}, **ONE_STEP)
    assert_same(net.parameters, expected)
    assert list(history) == ["loss", "size_loss"]


@pytest.mark.parametrize("is_shared", [False, True])
def test_one_function_is_given_all_the_outputs(is_shared):
    def loss(y, t):
        return np.sqrt(
            np.mean((y["kind"] * y["size"]).sum(1) * (t if is_shared else t["size"])) ** 2
        )

    targets = Y["size"] if is_shared else Y
    expected = after_a_step(net := routed(), lambda y: loss(y, targets))
    fit(net, X, targets, loss=loss, **ONE_STEP)
    assert_same(net.parameters, expected)
    metrics = {"size": "absolute_error"}
    found, y = net.evaluate(X, targets, loss=loss, metrics=metrics, batch_size=5), net.predict(X)
    error = N.absolute_error(y["size"], Y["size"])
    assert_same(found, {"loss": loss(y, targets), "size_absolute_error": error})


def test_tuples_as_arrays_and_as_batches(rng):
    def made():
        layers = [N.Concatenate(), N.Branches([N.Dense(1), N.Dense(2)])]
        return N.Sequential(layers, ((2,), (3,)), seed=0)

    x, y = (rng.normal(size=(8, 2)), rng.normal(size=(8, 3))), (np.ones(8), np.arange(8) % 2)
    options = {"loss": ["squared_error", "hinge"], "metrics": (["absolute_error"], None)}
    options |= {"batch_size": 4, "shuffle": False}
    expected = fit(made(), x, y, validation=(x, y), **options)
    assert list(expected)[1:5] == [
        *("output_0_loss", "output_0_absolute_error", "output_1_loss", "output_1_accuracy")
    ]
    batches = rows((x, y), np.s_[:4]), rows((x, y), np.s_[4:])
    for form in (batches, [[list(part) for part in batch] for batch in batches]):
        assert fit(made(), form, validation=form, **options) == expected
    assert fit(made(), list(x), list(y), validation=[list(x), list(y)], **options) == expected


def test_frames_are_matched_by_name_in_each_input(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 5]})
    net = N.Sequential([N.Concatenate(), N.Dense(1)], ((1,), (2,)), seed=0)
    net.fit((frame[["a"]], frame), [0, 1], loss="squared_error")
    net.save(tmp_path / "net")
    for other in (net, N.load(tmp_path / "net"), N.Sequential([net[:]])):
        found = other.predict((frame[["a"]], frame[["b", "a"]]))
        assert_array_equal(found, net.predict((frame[["a"]], frame)))
    by_key = N.Sequential([N.Add()], {"a": (), "b": ()})
    assert by_key.predict(frame).tolist() == [4, 7]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_run_resumes_from_its_checkpoints(tmp_path, monkeypatch, streamed):
    path, saved, write = tmp_path / "run", [], files.write
    by_sample = np.linspace(0, 2, 23)
    options = {"loss": ROUTED_LOSSES, "epochs": 2, "checkpoint": path, "checkpoint_every": 3}
    options["metrics"] = {"size": {"worst": lambda y, t: np.max(y - t)}}
    data = [[rows((X, Y, by_sample), np.s_[i : i + 5]) for i in (0, 5)]] if streamed else [X, Y]
    options |= {} if streamed else {"sample_weight": {"size": by_sample}, "batch_size": 12}
    with monkeypatch.context() as patch:
        patch.setattr(files, "write", lambda *a: (write(*a), saved.append(path.read_bytes())))
        expected = fit(unbroken := routed(), *data, **options)
    for content in saved[:2]:
        path.write_bytes(content)
        net = N.load(path)
        assert fit(net, *data, **options) == expected
        assert_array_equal(weights(net), weights(unbroken))


def test_masks_follow_their_own_branches(rng):
    encoder = [N.Masking(), N.Dense(2)]
    layers = [N.Shared(encoder), N.Select([1, 0]), N.Parallel([N.GlobalAvgPool()] * 2), N.Add()]
    net = N.Sequential(layers, ((None, 1), (None, 1)), seed=0, dtype=np.float64)
    a, b = rng.normal(size=(1, 2, 1)), rng.normal(size=(1, 3, 1))
    padded = [np.pad(x, [(0, 0), (0, 5 - x.shape[1]), (0, 0)]) for x in (a, b)]
    assert_allclose(net.predict(padded), net.predict((a, b)))


@pytest.mark.parametrize("order", [1, -1])
def test_an_input_without_a_mask_takes_none_from_its_neighbour(order):
    pooled = N.Shared(N.GlobalAvgPool())
    net = N.Sequential([N.Parallel([N.Masking(), N.ReLU()][::order]), pooled], ((2, 1), (2, 1)))
    x = np.array([[[4.0], [0.0]]])
    for run in (net, net.predict):
        assert np.ravel(run((x, x)))[::order].tolist() == [4, 2]


def test_any_size_gives_what_a_network_of_that_size_does(rng, tmp_path):
    layers = [N.Residual([N.MaxPool2d(4), N.Conv2d(1, 3), N.Upsample(4)]), N.Conv2d(2, 2, stride=2)]
    net = N.Sequential(layers, (None, None, 1), seed=0)
    assert net.output_shape == (None, None, 2)
    net.save(tmp_path / "net")
    for shape in [(4, 8, 1), (12, 4, 1)]:
        x = rng.normal(size=(3, *shape))
        expected = N.Sequential(layers, shape, seed=0).predict(x)
        for other in (net, N.load(tmp_path / "net"), N.Sequential([net], shape)):
            assert_array_equal(other.predict(x), expected)
    assert net[1:].input_shape == (None, None, 1)
    with pytest.raises(ValueError, match="In layer 0, Residual"):
        net.predict(np.ones((1, 5, 4, 1)))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (N.PositionEmbedding(5), (None, 2)),
        (N.Reshape((-1, 14)), (None, 14)),
        (N.Conv1d(1, 2000, padding="valid"), (None, 1)),
        (N.MaxPool1d(100, padding="same"), (None, 2)),
        (lambda x: x if x.sum() > 0 else -x, (None, 2)),
    ],
)
def test_layers_that_take_only_some_sizes(layer, shape):
    assert N.Sequential([layer], (None, 2)).output_shape == shape


@pytest.mark.parametrize("loss", ["squared_error", lambda y, t: (y[..., 0] - t) ** 2])
def test_batches_of_different_lengths_count_by_their_steps(rng, loss):
    net = N.Sequential([N.Dense(1, bias=False, initialiser=1)], (None, 1), dtype=np.float64)
    batches = [(rng.normal(size=(*s, 1)), rng.normal(size=s)) for s in [(2, 3), (1, 9), (3, 1)]]
    errors = np.concatenate([(x[..., 0] - y).ravel() for x, y in batches])
    assert net.evaluate(batches, loss=loss)["loss"] == pytest.approx(np.mean(errors**2))
    w = 1
    for x, y in batches:
        w -= 0.1 * 2 * np.mean((w * x[..., 0] - y) * x[..., 0])
    net.fit(batches, loss=loss, optimiser=optimise.SGD(0.1))
    assert_allclose(weights(net), w)


def test_a_loss_that_is_no_mean_is_averaged_over_batches_of_different_sizes():
    net, batches = N.Sequential([], (None,)), [([[1, 2]], [[0, 0]]), ([[4]], [[0]])]
    assert net.evaluate(batches, loss=lambda y, t: np.max(y - t))["loss"] == 3


def on(shapes, *layers):
    return lambda: N.Sequential(layers, shapes)


def fitting(x=X, y=Y, **options):
    return lambda: fit(routed(), x, y, **{"loss": ROUTED_LOSSES} | options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (on((None, 2), N.Flatten(), N.Dense(1)), ValueError, r"'1.kernel', of Dense\(1\), would"),
        (on((None,), N.LayerNorm()), ValueError, "gives as None"),
        (on((None, 2), N.Conv2d(1, 1)), ValueError, "for each None"),
        (on(((2,), (2,)), N.Dense(1)), AttributeError, "Route them with Select"),
        (on(2, N.Add()), TypeError, "is one array"),
        (on(((2,), ()), N.Add()), ValueError, "equally many axes"),
        (on(((2,), (2,)), N.Parallel([[]])), ValueError, "each input needs one"),
        (on({"a": 2}, N.Select("b")), ValueError, "lack 'b'"),
        (on(2, lambda x: (x, None)), TypeError, "must return an array"),
        (on({1: 2}), ValueError, "or a dict of such shapes"),
        (lambda: N.Branches(N.ReLU()), TypeError, "a list or a dict"),
        (lambda: N.Select(0.5), TypeError, "a position or a string"),
        (fitting(X["signal"]), TypeError, r"x must be a dict with the keys \['signal', 'pair'\]"),
        (fitting({"signal": X["signal"]}), ValueError, r"x\['pair'\]\[0\] is missing"),
        (fitting(X | {"pair": X["pair"][:1]}), TypeError, "a tuple of 2, not a tuple of 1"),
        (fitting(X | {"signal": X["signal"][1:]}), ValueError, r"23 samples, but x\['signal'\]"),
        (fitting(X | {"signal": X["signal"][..., :1]}), ValueError, r"\(samples, None, 2\)"),
        (fitting(y={"kind": Y["kind"]}), ValueError, r"y\['size'\] is missing"),
        (fitting(y=Y | {"kind": Y["kind"] + 1}), ValueError, r"For the output \['kind'\]"),
        (fitting(y=None), TypeError, "targets y are missing"),
        (fitting(loss={"kinds": "hinge"}), ValueError, r"loss has the keys \['kinds'\]"),
        (fitting(loss={"kind": None}), ValueError, "None for every output"),
        (fitting(loss_weights={"kind": -1}), ValueError, "loss_weights"),
        (fitting(loss=lambda y, t: y["size"] - t["size"]), ValueError, "pairs every output"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_each_output_must_be_logits():
    net = N.Sequential([N.Branches([N.Dense(2), [N.Dense(2), N.Softmax()]])], 1)
    with pytest.raises(ValueError, match="takes logits"):
        net.fit([[0]], [0], loss="cross_entropy")
    assert net.fit([[0]], [0], loss=("cross_entropy", None)).epochs == 1


def test_one_size_may_have_to_be_small_and_another_large():
    both = N.Parallel([N.PositionEmbedding(10), N.Conv1d(2, 400, stride=160, padding="valid")])
    net = N.Sequential([both, N.Attention(1)], ((None, 2), (None, 1)))
    assert net.output_shape == (None, 2)
    assert net.predict((np.ones((1, 3, 2)), np.ones((1, 600, 1)))).shape == (1, 3, 2)


def test_an_output_may_vary_only_beyond_the_trial_sizes():
    net, x = N.Sequential([lambda x: x[:, -7:]], (None,)), np.arange(6.0).reshape(2, 3)
    assert_array_equal(net.predict(x, batch_size=1), x)
    assert net.evaluate(x, x + 2, loss="squared_error") == {"loss": 4}
