import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import fit, network, problem, weights

import owl
from owl import neural as N
from owl import optimise
from owl._compiler.recorder import Recorder


def line():
    return N.Sequential([N.Dense(1, initialiser=0)], 1, seed=0, dtype=np.float64)


def test_against_gradient_descent_by_hand(rng):
    x, y = rng.normal(size=(7, 1)), rng.normal(size=7)
    w, b, step, losses = 0, 0, 0, []
    for _ in range(2):
        errors = []
        for rows in (np.s_[:3], np.s_[3:6], np.s_[6:]):
            error, rate = w * x[rows, 0] + b - y[rows], 0.1 if step < 4 else 0.02
            w, b = w - rate * 2 * np.mean(error * x[rows, 0]), b - rate * 2 * error.mean()
            errors, step = [*errors, *error], step + 1
        losses.append([np.mean(np.square(errors)), np.mean(np.abs(errors))])
        losses[-1] += [np.mean((w * x[:5, 0] + b) ** 2), np.mean(np.abs(w * x[:5, 0] + b))]

    net = line()
    history = net.fit(
        x,
        y,
        loss="squared_error",
        optimiser=optimise.SGD(lambda step: 0.1 if step < 4 else 0.02),
        epochs=2,
        batch_size=3,
        shuffle=False,
        validation=(x[:5], np.zeros(5)),
        metrics=["absolute_error"],
    )
    assert_allclose(weights(net), [w, b])
    assert list(history)[1:] == ["absolute_error", "validation_loss", "validation_absolute_error"]
    assert_allclose(np.transpose(list(history.values())), losses)


def test_against_a_loop_of_the_pure_functions():
    (x, y), net, optimiser = problem(), network(dropout=0), optimise.Adam(0.05)
    parameters, state, moments = net.parameters, net.state, optimiser.init(net.parameters)

    def loss(parameters, rows):
        logits, new_state = net.apply_training(parameters, x[rows], state)
        return N.cross_entropy(logits, y[rows]), new_state

    for rows in np.split(np.arange(23), [10, 20]):
        gradients, state = owl.grad(loss, has_aux=True)(parameters, rows)
        parameters, moments = optimiser.update(parameters, gradients, moments)
    fit(net, optimiser=optimiser, epochs=1, batch_size=10, shuffle=False)
    for name, expected in (parameters | state).items():
        assert_allclose((net.parameters | net.state)[name], expected, atol=1e-11)


def test_the_seed_decides_everything():
    nets = [network(seed) for seed in (0, 0, 1)]
    nets[2].parameters = nets[0].parameters
    histories = list(map(fit, nets))
    assert histories[0] == histories[1] != histories[2]
    assert_array_equal(weights(nets[0]), weights(nets[1]))


def test_each_epoch_sees_each_sample_once_in_a_new_order_even_across_calls():
    seen, net = [], line()

    def spy(outputs, targets):
        seen.extend(targets)
        return 0

    for epochs in (2, 1):
        fit(net, np.ones((23, 1)), np.arange(23), loss=lambda y, t: y, metrics=[spy], epochs=epochs)
    orders = np.reshape(seen, (3, 23))
    assert_array_equal(np.sort(orders), [range(23)] * 3)
    assert len(set(map(tuple, orders))) == 3


def test_each_step_draws_anew_in_custom_layers_too():
    class Noisy(N.Layer):
        def forward(self, x, scope):
            count = scope.state("count", (), 0)
            scope.update("count", count + scope.batch_size)
            return owl.maths.uniform(x.shape, dtype=x.dtype) + 0 * scope.parameter("w", (), 0)

    nets = [N.Sequential([Noisy()], 1, seed=0) for _ in range(2)]
    a, b = (fit(net, [[0]] * 2, [0] * 2, loss="squared_error")["loss"] for net in nets)
    assert a == b
    assert len(set(a)) == 3
    assert nets[0].state["0.count"] == 6


@pytest.mark.parametrize("form", [list, lambda batches: lambda epoch: iter(batches)])
def test_batches_give_what_arrays_do(form):
    (x, y), first, second = problem(), network(), network()
    batches = [(x[i : i + 5], y[i : i + 5]) for i in range(0, 30, 5)]  # the last is empty
    expected = fit(first, shuffle=False, validation=(x, y))
    assert fit(second, form(batches), validation=form(batches)) == expected
    assert_array_equal(weights(first), weights(second))


def test_a_memory_map_is_not_loaded(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (10_000, 2000))
    net, labels = N.Sequential([N.Dense(2)], 2000, seed=0), np.arange(10_000) % 2
    tracemalloc.start()
    try:
        net.fit(x, labels, loss="cross_entropy", validation=0.25)
        net.predict(x)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("loss", "units", "targets"),
    [
        ("cross_entropy", 2, [0, 1]),
        (N.cross_entropy, 2, np.eye(2)),
        ("binary_cross_entropy", 1, [False, True]),
        ("hinge", 1, [-1, 1]),
        ("hinge", 2, [0, 1]),
    ],
)
def test_classifiers_learn_and_report_their_accuracy(loss, units, targets):
    net, x = N.Sequential([N.Embedding(2, 3), N.Dense(units)], (), seed=0), [0, 1]
    assert fit(net, x, targets, loss=loss, epochs=30)["accuracy"][-1] == 1
    assert net.evaluate([0, 0], targets, loss=loss)["accuracy"] == 0.5


def test_samples_keep_their_targets_across_the_stretches_that_are_read_at_once(monkeypatch):
    first, second = network(), network()
    expected = fit(first, validation=0.5, batch_size=2)
    monkeypatch.setattr("owl.neural._fit.batches._READ_AT_ONCE", 5)
    assert fit(second, validation=0.5, batch_size=2) == expected
    assert_array_equal(weights(first), weights(second))


def test_a_fraction_holds_out_the_end():
    (x, y), first, second = problem(20), network(), network()
    expected = fit(first, x[:15], y[:15], validation=(x[15:], y[15:]))
    assert fit(second, x, y, validation=0.25) == expected
    measures = second.evaluate(x[15:], y[15:], loss="cross_entropy", batch_size=2)
    assert measures["loss"] == pytest.approx(expected["validation_loss"][-1])
    assert measures["loss"] == pytest.approx(N.cross_entropy(second.predict(x[15:]), y[15:]))


def test_early_stopping_keeps_the_best_epoch():
    # The output goes 0.1, 0.2, ..., and so passes the validation target in the third epoch.
    net, options = line(), {"loss": "absolute_error", "optimiser": optimise.SGD(0.1)}
    history = net.fit([[0]], [9], validation=([[0]], [0.31]), patience=2, epochs=50, **options)
    assert history.epochs == 5
    assert_allclose(net.predict([[0]]), 0.3)


def test_callbacks_see_and_steer_the_run():
    def prune(net, history):
        net.parameters["5.bias"][:] = 100 * history.epochs
        return "not True"

    biases, net = [], network()
    watch = lambda net, _: biases.append(net.parameters["5.bias"][0])  # noqa: E731
    history = fit(net, epochs=9, callbacks=[watch, prune, lambda _, h: h.epochs == 3])
    assert history.epochs == 3
    assert_allclose(biases, [0, 100, 200], atol=1)


def test_an_interrupt_keeps_what_was_learnt():
    def batches():
        yield [[0]], [1]
        raise KeyboardInterrupt

    net = line()
    with pytest.raises(KeyboardInterrupt):
        net.fit(batches(), loss="absolute_error", optimiser=optimise.SGD(0.5))
    assert weights(net).tolist() == [0, 0.5]


def test_the_step_of_a_convolutional_network_never_calls_python(monkeypatch, rng):
    monkeypatch.setattr(Recorder, "call_back", None)
    layers = [N.Conv2d(2, 3), N.BatchNorm(), N.ReLU(), N.MaxPool2d(2), N.Flatten(), N.Dense(3)]
    net, optimiser = N.Sequential(layers, (4, 4, 1), seed=0), optimise.AdamW(clip_norm=1, l1=0.1)
    history = fit(net, rng.normal(size=(3, 4, 4, 1)), [0, 1, 2], optimiser=optimiser)
    assert history.epochs == 3


def test_the_bar_shows_only_on_a_terminal(capsys, monkeypatch):
    fit(network(), epochs=1)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)  # its thread would outlive the test
    history = fit(network(), epochs=1, validation=0.2)
    shown = capsys.readouterr().err
    assert "epoch 1/1: 100%" in shown
    assert f"validation_loss {history['validation_loss'][0]:.4g}" in shown
    monkeypatch.setitem(sys.modules, "tqdm", None)
    assert fit(network(), epochs=1).epochs == 1
    with pytest.raises(ImportError, match="pip install tqdm"):
        fit(network(), progress=True)


def test_the_plot():
    import matplotlib.pyplot as pyplot

    pyplot.switch_backend("agg")
    history = fit(network(), validation=0.2)
    figure = history.plot()
    drawn = [list(curve.get_ydata()) for panel in figure.axes for curve in panel.lines]
    pyplot.close(figure)
    names = ["loss", "validation_loss", "accuracy", "validation_accuracy"]
    assert drawn == [history[name] for name in names]


X, Y = problem()


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ((X[:, :5], Y), {}, ValueError, r"takes \(samples, 6, 2\)"),
        ((X, Y[1:]), {}, ValueError, "23 samples, but y has shape"),
        ((X, [*Y[1:], 3]), {}, ValueError, "label 3 is out of range"),
        ((X, Y.astype(str)), {}, TypeError, "np.unique"),
        ((X[:0], Y[:0]), {}, ValueError, "no samples"),
        ((X,), {}, TypeError, "targets y are missing"),
        ((np.ma.masked_less(X, 0), Y), {}, TypeError, "mask"),
        ((iter([(X, Y)]),), {}, TypeError, "only once"),
        (([],), {}, ValueError, "no batches"),
        (([X],), {}, TypeError, "must yield pairs"),
        (([(X, -Y)],), {}, ValueError, "out of range"),
        ((), {"validation": (X, Y + 1)}, ValueError, "label 3"),
        ((), {"validation": 1.0}, ValueError, "fraction"),
        ((), {"validation": X}, TypeError, r"validation=\(x, y\)"),
        ((), {"shuffle": "no"}, TypeError, "shuffle is 'no'"),
        ((), {"progress": "no"}, TypeError, "progress is 'no'"),
        ((), {"callbacks": None}, TypeError, "callback must be a function"),
        ((), {"loss": "mse"}, ValueError, "squared_error"),
        ((), {"loss": lambda y, t: None}, TypeError, "returned None"),
        ((), {"loss": lambda y, t: (np.sum(y), 1.0)}, TypeError, "not a tuple"),
        ((), {"metrics": {"validation_loss": "hinge"}}, ValueError, "doesn't start with"),
        ((X, np.ones((23, 3))), {"loss": np.add, "metrics": "accuracy"}, ValueError, "one class"),
        ((), {"metrics": ["f1"]}, ValueError, "metric is 'f1'"),
        ((), {"metrics": ["accuracy"] * 2}, ValueError, "two measures"),
        ((), {"optimiser": optimise.Adam}, TypeError, r"optimise.Adam\(\)"),
        ((), {"optimiser": optimise.SGD(lambda step: -1)}, ValueError, "schedule's rate"),
        ((), {"batch_size": 0}, ValueError, "batch_size is 0"),
        ((), {"epochs": 1.5}, TypeError, "epochs is 1.5"),
        ((), {"callbacks": [1]}, TypeError, "callback"),
        ((), {"checkpoint_every": 1}, ValueError, "needs a checkpoint"),
        ((), {"checkpoint": "no/such/folder"}, FileNotFoundError, "folder"),
        ((), {"comm": "world"}, TypeError, "MPI.COMM_WORLD"),
        ((X * np.nan, Y), {}, FloatingPointError, "NaN"),
    ],
)
def test_errors_come_before_any_change(data, options, error, message):
    net = network()
    with pytest.raises(error, match=message):
        fit(net, *data, **options)
    assert_array_equal(weights(net), weights(network()))


def test_only_logits_are_taken_for_logits():
    with pytest.raises(ValueError, match="an output for each class; for one"):
        fit(N.Sequential([N.Dense(1), N.Reshape(())], 1), [[0], [1]], [0, 1])
    with pytest.raises(ValueError, match=r"takes logits, but the network ends in Softmax\(\)"):
        fit(N.Sequential([N.Dense(2), [N.Softmax()]], 1), [[0]], [0])
    with pytest.raises(ValueError, match="takes logits, but the network ends in softmax"):
        fit(N.Sequential([N.Dense(2), owl.maths.softmax], 1), [[0]], [0])
