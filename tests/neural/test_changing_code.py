"""The user's layers and losses do what their code says, and stay compiled where they can."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.networks import fit, network, weights

import owl
from owl import neural as N
from owl import optimise
from owl._jit import trace

X = np.random.default_rng(0).normal(size=(8, 2))
Y = X @ [[1.0], [2.0]]


def line(*more):
    return N.Sequential([N.Dense(1), *more], 2, seed=0, dtype=np.float64)


class Scale(N.Layer):
    def __init__(self, factor):
        self.factor = factor

    def forward(self, x, scope):
        return self.factor * x


@pytest.fixture
def traces(monkeypatch):
    made, make = [], trace.Trace.__init__
    monkeypatch.setattr(trace.Trace, "__init__", lambda *args: (made.append(1), make(*args))[1])
    return made


def test_a_callback_anneals_a_loss_with_few_traces(traces):
    weight, net = {"value": 1.0}, line()
    history = net.fit(
        X,
        Y,
        loss=lambda y, t: weight["value"] * (y - t) ** 2,
        optimiser=optimise.SGD(0),
        epochs=30,
        validation=(X, Y),
        callbacks=[lambda net, history: weight.update(value=1 - history.epochs / 29)],
    )
    assert len(traces) <= 5
    expected = N.squared_error(net.predict(X), Y) * np.linspace(1, 0, 30)
    assert_allclose(list(history.values()), [expected] * 2, atol=1e-12)


def test_stock_layers_are_traced_once_for_each_shape(traces):
    fit(network(), epochs=4, validation=0.2, optimiser=optimise.SGD(lambda step: 1 / (9 + step)))
    assert len(traces) == 3  # a full batch, the last one and the validation


@pytest.mark.parametrize("factor", [2.0, 2, np.array([2.0])])
def test_an_attribute_is_read_on_each_call(factor):
    layer, plain = Scale(factor), line().predict(X)
    net = line(N.Residual([layer]))
    predictor = net.predictor()
    for value in (2, 5, 0):
        layer.factor *= 0
        layer.factor += value
        expected = (1 + value) * plain
        assert_allclose(
            [net.predict(X), predictor(X), net.apply(net.parameters, X)], [expected] * 3
        )
        assert_allclose(
            net.evaluate(X, Y, loss="absolute_error")["loss"], np.abs(expected - Y).mean()
        )


def by_hand(net, loss, steps):
    parameters, optimiser = net.parameters, optimise.SGD(0.1)
    moments = optimiser.init(parameters)
    for _ in range(steps):
        gradients = owl.grad(lambda p: loss(net.apply_training(p, X)[0], Y))(parameters)
        parameters, moments = optimiser.update(parameters, gradients, moments)
    return np.concatenate([w.ravel() for w in parameters.values()])


@pytest.mark.parametrize("legacy", [False, True])
def test_generators_give_the_stream_of_a_plain_loop(legacy):
    def experiment():
        rng = np.random.RandomState(0) if legacy else np.random.default_rng(0)
        net = line(lambda x: x + rng.normal(size=x.shape))
        return net, lambda y, t: rng.uniform() * np.mean((y - t) ** 2)

    net, loss = experiment()
    net.fit([(X, Y)], loss=loss, optimiser=optimise.SGD(0.1), epochs=4)
    assert_allclose(weights(net), by_hand(*experiment(), 4))
    assert np.all(net.predict(X) != net.predict(X))


def test_a_loss_may_use_the_network(tmp_path, traces):
    def total(net, parameters, y, t):
        slope = owl.grad(lambda x: np.sum(net.apply(parameters, x)))(X)
        return np.mean((y - t) ** 2) + np.sum(parameters["0.bias"] ** 2) + np.mean(slope**2)

    def run(net, epochs):
        return net.fit(
            [(X, Y)],
            loss=lambda y, t: total(net, net.parameters, y, t),
            metrics={"bias": lambda y, t: net.parameters["0.bias"]},
            optimiser=optimise.SGD(0.1),
            epochs=epochs,
            validation=(X, Y),
            checkpoint=tmp_path / "run",
        )

    twin, (net, resumed) = line(), (line(), N.Sequential([N.Dense(1)], 2, dtype=np.float64))
    run(net, 20)
    assert len(traces) <= 6
    history = run(resumed, 22)
    for _ in range(22):
        slopes = owl.grad(lambda p: total(twin, p, twin.apply(p, X), Y))(twin.parameters)
        twin.parameters = {name: twin.parameters[name] - 0.1 * slopes[name] for name in slopes}
    assert_allclose(weights(resumed), weights(twin))
    assert_allclose(history["bias"][-1], twin.parameters["0.bias"][0])
    assert_allclose(
        history["validation_loss"][-1], total(twin, twin.parameters, twin.predict(X), Y)
    )
    with pytest.raises(TypeError, match=r"call net\.apply"):
        net.fit(X, Y, loss=lambda y, t: np.mean(net.predict(X) * y))


def test_making_a_network_draws_nothing(rng):
    line(lambda x: x + rng.normal())
    assert rng.normal() == np.random.default_rng(0).normal()


def test_a_layer_that_logs_runs_uncompiled_and_trains_alike():
    class Log(N.Layer):
        def __init__(self):
            self.sizes = []

        def forward(self, x, scope):
            self.sizes.append(len(x))
            return x

    def with_last(layer):
        layers = [N.Dense(4), N.BatchNorm(), N.Dropout(), N.Dense(3), layer]
        return N.Sequential(layers, 2, seed=0, dtype=np.float64)

    logged, plain, labels = with_last(log := Log()), with_last([]), np.arange(8) % 3
    with pytest.warns(owl.CompileWarning, match="sizes") as caught:
        history = fit(logged, X, labels, validation=(X[:2], labels[:2]))
    assert {warning.filename for warning in caught} == {fit.__code__.co_filename}
    assert str(caught[0].message).startswith("the training step runs uncompiled")
    assert log.sizes == [5, 3, 2] * 3
    expected = fit(plain, X, labels, validation=(X[:2], labels[:2]))
    assert_allclose(list(history.values()), list(expected.values()))
    assert_allclose(logged.apply(logged.parameters, X), plain.predict(X), atol=1e-6)


def test_layers_and_losses_may_branch_on_values():
    def experiment():
        net = line(lambda x: x if x.mean() > 0 else -2 * x)
        return net, lambda y, t: gap**2 if (gap := np.abs(y - t).mean()) < 1 else gap

    net, loss = experiment()
    net.fit([(X, Y)], loss=loss, optimiser=optimise.SGD(0.1), epochs=9)
    assert_allclose(weights(net), by_hand(*experiment(), 9))


def test_a_loop_of_ones_own_stays_compiled_and_sees_the_layers(traces, rng):
    net = line(layer := Scale(1.0), lambda x: x + rng.normal())
    fast, twin = owl.compile(lambda p, x: net.apply(p, x)), np.random.default_rng(0)
    plain = line().apply(net.parameters, X)
    for layer.factor in map(float, range(30)):
        assert_allclose(fast(net.parameters, X), layer.factor * plain + twin.normal())
    assert len(traces) == 2


def test_a_compiled_function_sees_the_networks_state():
    net = N.Sequential([N.BatchNorm()], 2, dtype=np.float64)
    fast = owl.compile(lambda x: net.apply(net.parameters, x))
    for change in (
        lambda: None,
        lambda: net.state["0.mean"].fill(3),
        lambda: net.fit(X, X, loss="squared_error"),
    ):
        change()
        assert_allclose(fast(X), net.predict(X))
