"""A network keeps its dtype, and its accuracy far from zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import owl
from owl import neural as N
from owl import optimise


class Attend(N.Layer):
    def forward(self, x, scope):
        return scope.apply("mix", N.Dense(2), x / np.sqrt(8)) + np.arange(2)


@pytest.mark.parametrize(
    "layer", [lambda x: x / np.sqrt(8), Attend(), lambda x: np.argsort(x), lambda x: x @ np.eye(2)]
)
def test_a_network_keeps_its_dtype(layer):
    seen = set()
    net = N.Sequential([layer, N.Dense(2), lambda x: (seen.add(x.dtype), x)[1]], 2, seed=0)
    x = np.float32([[1, 2], [4, 3]])
    assert net.apply_training(net.parameters, x)[0].dtype == np.float32
    assert seen == {np.dtype(np.float32)}
    net = N.Sequential([N.Dense(2), layer, N.Dense(2)], 2, seed=0)
    assert net.predict(x).dtype == net.predictor()(x).dtype == np.float32
    assert net.apply(net.parameters, x.astype(float)).dtype == np.float64
    wide = {name: array.astype(float) for name, array in net.parameters.items()}
    assert net.apply(wide, x).dtype == np.float64


def standardised(x, axis):
    x = x.astype(float)
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


@pytest.fixture
def far(rng):
    return (1e6 + 0.3 * rng.normal(size=(500, 20))).astype(np.float32)


@pytest.mark.parametrize(("layer", "axis"), [(N.BatchNorm(), 0), (N.LayerNorm(), 1)])
def test_normalisation_far_from_zero(layer, axis, far, rng):
    net, weights = N.Sequential([layer], 20), rng.normal(size=far.shape).astype(np.float32)

    def outputs(x):
        return net.apply_training(net.parameters, x)[0]

    for f in (outputs, owl.compile(outputs)):
        assert_allclose(f(far), standardised(far, axis), atol=1e-5)
    slope = owl.grad(lambda x: np.sum(weights * outputs(x)))
    assert_allclose(slope(far), slope(far.astype(float) - 1e6), atol=1e-4)
    for constant in (0, 0.1, 1e9 + 64, 3e17):
        assert_allclose(outputs(np.full((7, 20), constant, np.float32)), 0, atol=1e-2)


@pytest.mark.parametrize(
    "first", [[], [N.Dense(1, initialiser=1)], [N.Conv1d(1, 1, initialiser=1)]]
)
def test_predictions_of_batch_norm_far_from_zero(first, far):
    net, x = N.Sequential({"first": first, "norm": N.BatchNorm()}, (20, 1)), far[..., None]
    net.state = {"norm.mean": [1e6], "norm.variance": [0.09]}
    expected = (x.astype(float) - 1e6) / np.sqrt(0.09001)
    for predict in (net.predict, net.predictor(), lambda x: net.apply(net.parameters, x)):
        assert_allclose(predict(x), expected, atol=1e-5)


def test_the_moving_mean_arrives(far):
    net = N.Sequential([N.BatchNorm()], 20)
    net.fit(
        far, 0 * far, loss="squared_error", optimiser=optimise.SGD(0), epochs=50, batch_size=100
    )
    assert_allclose(net.state["0.mean"], far.mean(0, float), rtol=0, atol=0.1)


def test_losses_far_from_zero():
    scores = np.float32([[1e8, 1e8, 0]])
    assert N.hinge(scores, [0]) == 1
    assert_allclose(N.cross_entropy(scores, [0]), np.log(2), rtol=1e-6)


def test_batch_norm_counts_the_rows_that_a_layer_has_folded(rng):
    class EachStep(N.Layer):
        def forward(self, x, scope):
            return scope.apply("norm", N.BatchNorm(momentum=1), x.reshape(-1, 2)).reshape(x.shape)

    net, x = N.Sequential([EachStep()], (5, 2)), rng.normal(size=(1, 5, 2))
    y, state = net.apply_training(net.parameters, x)
    assert_allclose(y, standardised(x, 1), atol=1e-6)
    assert_allclose(state["0.norm.variance"], x[0].var(0, ddof=1), rtol=1e-6)
