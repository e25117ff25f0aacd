"""The user's layers, losses and metrics, and the slips that are easy to make in them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from owl import neural as N

X, Y = np.random.default_rng(0).normal(size=(9, 3)), np.arange(9.0) % 2


def regressor(*last):
    return N.Sequential([N.Dense(1), *last], 3, seed=0, dtype=np.float64)


@pytest.mark.parametrize("role", ["loss", "metric"])
@pytest.mark.parametrize(
    "measure",
    [
        lambda y, t: np.mean((y - t) ** 2),
        lambda y, t: np.log(1 + np.exp(-(2 * t - 1) * y)),
        lambda y, t: np.mean((y > 0) == t),
    ],
)
def test_pairing_every_output_with_every_target_is_refused(measure, role):
    options = {"loss": measure} if role == "loss" else {"loss": lambda y, t: y, "metrics": measure}
    for call in (regressor().fit, regressor().evaluate):
        with pytest.raises(ValueError, match="pairs every output with every target"):
            call(X, Y, **options)


def test_so_is_a_vector_of_outputs_against_a_column_of_targets():
    def gap(y, t):
        return y[:, 0] - t

    with pytest.raises(ValueError, match="the loss gap broadcasts"):
        regressor().fit([(X, Y[:, None])], loss=gap)
    with pytest.raises(ValueError, match="a metric broadcasts"):
        regressor().fit(X, Y, loss="squared_error", metrics=[gap])  # that loss makes Y a column


@pytest.mark.parametrize(
    "measure",
    [
        lambda y, t: (y[:, 0] - t) ** 2,
        lambda y, t: np.abs(y - t[:, None]) / np.std(t),
        lambda y, t: np.abs(y - t[None]),
        lambda y, t: np.maximum(y - y[:, 0], 0) * (t[:, None] < t),
        lambda y, t: t @ y,
        lambda y, t: np.arange(9) * y[:, 0] * t,
    ],
)
def test_deliberate_shapes_are_accepted(measure):
    net = regressor()
    measures = net.evaluate(X, Y, loss=measure, metrics={"again": measure})
    assert_allclose([measures["loss"], measures["again"]], np.mean(measure(net.predict(X), Y)))


def test_a_metric_may_use_any_of_numpy():
    def odd(y, t):
        y, t = y.ravel(), t.ravel()
        np.add(y, t, out=y, where=t > 0)
        return np.corrcoef(y, t)[0, 1] + np.median(y) + np.linalg.norm(y) + np.divmod(y, 2)[1].var()

    net = regressor()
    measures = net.evaluate(X, Y, loss="squared_error", metrics=odd)
    assert_allclose(measures["odd"], odd(net.predict(X), Y))


def test_a_dict_names_the_metrics():
    metrics = {"accuracy": lambda y, t: 7, "gap": "absolute_error"}
    history = regressor().fit(X, Y, loss="binary_cross_entropy", metrics=metrics)
    assert list(history) == ["loss", "accuracy", "gap"]
    assert history["accuracy"] == [7]


def test_what_a_measure_writes_reaches_no_other():
    def scribble(outputs, targets):
        outputs *= 2
        targets -= 1
        return outputs[:, 0] - targets

    net, targets = regressor(), Y.copy()
    expected = N.absolute_error(net.predict(X), Y)
    for call in (net.evaluate, net.fit):
        measures = call(
            [(X, targets)], loss=scribble, metrics={"a": scribble, "b": "absolute_error"}
        )
        assert_allclose(measures["b"], expected)
    assert_array_equal(targets, Y)


def test_what_a_layer_writes_never_reaches_the_weights():
    class Scribble(N.Layer):
        def forward(self, x, scope):
            factor, offset = scope.parameter("factor", 1, 1), scope.state("offset", 1, 0)
            factor *= 2
            offset += 1
            return x * factor + offset

    net, expected = regressor(Scribble()), 2 * regressor().predict(X) + 1
    for _ in range(2):
        assert_allclose(net.apply(net.parameters, X), expected)


def test_squeeze_may_meet_a_batch_of_one():
    options = {"loss": "binary_cross_entropy", "batch_size": 4}
    assert regressor(np.squeeze).fit(X, Y, **options) == regressor().fit(X, Y, **options)


def test_outputs_of_another_shape_are_refused():
    class Fickle(N.Layer):
        def forward(self, x, scope):
            return x[:1] if scope.training else x

    with pytest.raises(ValueError, match=r"shape \(1, 1\) for 9 samples"):
        regressor(Fickle()).fit(X, Y, loss="squared_error")


def test_a_callback_steers_a_layer_through_its_state():
    class Offset(N.Layer):
        def forward(self, x, scope):
            return 0 * x + scope.state("offset", (), 0)

    def anneal(net, history):
        net.state["1.offset"] = history.epochs

    history = regressor(Offset()).fit(X, 0 * Y, loss="absolute_error", epochs=3, callbacks=[anneal])
    assert history["loss"] == [0, 1, 2]


def test_apply_takes_parameters_as_lists():
    net = regressor()
    lists = {name: array.tolist() for name, array in net.parameters.items()}
    assert_allclose(net.apply(lists, X), net.predict(X))
