"""Freezing, cutting and nesting networks, and loading some of their weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import fit, network, problem, weights

import owl
from owl import neural as N
from owl import optimise
from owl.neural._io import files

X, Y = problem()


def is_last(name):
    return name.startswith("5.")


def trained(seed=0):
    """A network whose statistics are far from those of any batch."""
    net = network(seed, dropout=0)
    net.state = {"1.mean": [0.5, -1, 2], "1.variance": [3, 0.2, 1]}
    return net


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


@pytest.mark.parametrize(
    "trainable", [is_last, lambda name: name not in ("0.kernel", "1.scale", "1.bias")]
)
def test_a_head_on_frozen_layers_learns_as_it_would_from_their_predictions(trainable):
    net, optimiser = trained(), optimise.AdamW(0.05, weight_decay=0.5, clip_norm=0.3)
    base, head = net[:-1], net[-1:]
    history = fit(net, optimiser=optimiser, trainable=trainable)
    expected = fit(head, base.predict(X), Y, optimiser=optimiser)
    assert_allclose(history["loss"], expected["loss"])
    assert_allclose(weights(net[-1:]), weights(head))
    assert_array_equal(weights(net[:-1]), weights(base))
    assert list(net.parameters) == list(network().parameters)


def test_gradients_pass_through_frozen_layers():
    net, before = trained(), trained()
    slope = owl.grad(lambda p: N.cross_entropy(before.apply(p, X), Y))(before.parameters)
    options = {"optimiser": optimise.SGD(1), "epochs": 1, "batch_size": 23}
    fit(net, trainable=lambda name: name in ("0.kernel", "1.bias"), **options)
    for name, old in before.parameters.items():
        assert_allclose(net.parameters[name], old - slope[name] * (name in ("0.kernel", "1.bias")))
    assert_array_equal(net.state["1.mean"], before.state["1.mean"])


def test_a_trainable_batch_norm_moves_and_a_frozen_block_still_drops_out():
    net = trained()
    fit(net, trainable=lambda name: name.startswith("1."))
    assert not np.allclose(net.state["1.mean"], trained().state["1.mean"])
    losses = fit(network(), trainable=is_last, optimiser=optimise.SGD(0))["loss"]
    assert np.ptp(losses) > 0.01


@pytest.mark.filterwarnings("ignore::owl.CompileWarning")  # about the spy
def test_frozen_layers_have_no_backward_pass_and_no_moments(path):
    backward = []
    spy = owl.custom_op(np.copy, vjp=lambda dy, *_: (backward.append(1) or dy,))
    net = N.Sequential([N.Flatten(), N.Dense(2), spy, N.Dense(3)], (6, 2))
    fit(net, epochs=1, trainable=lambda name: name.startswith("3."), checkpoint=path)
    assert not backward
    groups = files.read(path).groups
    moments = {name for kind in groups if kind.startswith("optimiser") for name in groups[kind]}
    assert moments == {"3.kernel", "3.bias"}
    fit(net, epochs=1)
    assert backward


def test_a_custom_layers_frozen_state_stays():
    class Count(N.Layer):
        def forward(self, x, scope):
            scope.update("count", scope.state("count", (), 0) + 1)
            return x

    net = N.Sequential([Count(), N.Flatten(), N.Dense(3)], (6, 2))
    fit(net, epochs=1, trainable=lambda name: name.startswith("2."))
    assert net.state["0.count"] == 0


def test_what_is_trainable_belongs_to_a_checkpoint(path):
    fit(trained(), epochs=1, trainable=is_last, checkpoint=path)
    for other in (None, lambda name: name == "5.bias"):
        with pytest.raises(ValueError, match="its set of trainable weights"):
            fit(trained(), trainable=other, checkpoint=path)
    resumed, unbroken = trained(), trained()
    assert fit(resumed, trainable=is_last, checkpoint=path) == fit(unbroken, trainable=is_last)
    assert_array_equal(weights(resumed), weights(unbroken))


def test_the_parts_of_a_network_compose_to_the_whole():
    base = trained()
    net = N.Sequential({"base": base, "bend": N.Tanh(), "last": N.Dense(2)}, dtype=float)
    assert net.input_shape == (6, 2)
    for cut in (1, -1, "bend", "last"):
        assert_allclose(net[cut:].predict(net[:cut].predict(X)), net.predict(X))
    assert_array_equal(net["base"].predict(X), base.predict(X))
    assert list(net[0].parameters) == list(base.parameters)
    assert list(net["last"].parameters) == ["last.kernel", "last.bias"]


def test_a_cut_or_a_nested_network_has_weights_of_its_own():
    base = trained()
    part, outer = base[:], N.Sequential([base], dtype=float)
    fit(part), fit(outer)
    part.parameters["0.kernel"][:] = outer.parameters["0.0.kernel"][:] = 0
    assert_array_equal(weights(base), weights(trained()))
    # The inner network is out of date by now.
    assert_array_equal(weights(N.Sequential([outer], dtype=float)), weights(outer))
    assert_array_equal(weights(outer[0]), weights(outer))


def test_a_loaded_network_gets_a_new_head_and_is_saved_again(path):
    trained().save(path)
    block = N.Residual(N.Sequential([N.Dense(18), N.BatchNorm()], 18, seed=1))
    net = N.Sequential({"base": N.load(path)[:-1], "block": block, "head": N.Dense(2)}, dtype=float)
    fit(net, X, Y % 2, trainable=lambda name: not name.startswith("base."))
    net.save(path)
    loaded = N.load(path)
    assert_array_equal(loaded.predict(X), net.predict(X))
    assert_array_equal(weights(loaded["base"]), weights(trained()[:-1]))
    assert loaded.summary() == net.summary()


def test_a_custom_layer_may_apply_a_network():
    class Doubled(N.Layer):
        inner = trained()

        def forward(self, x, scope):
            return 2 * scope.apply("inner", self.inner, x)

    net = N.Sequential([Doubled()], (6, 2), dtype=np.float64)
    assert_allclose(net.predict(X), 2 * trained().predict(X))
    assert "0.inner.0.kernel" in net.parameters


def test_the_users_code_in_a_nested_network_is_watched():
    factor = [1]
    net = N.Sequential([N.Sequential([lambda x: factor[0] * x], 1)])
    for factor[0] in (1, 2):
        assert net.predict([[3]]) == 3 * factor[0]


def test_a_network_can_be_called():
    net, v = trained(), np.ones_like(X)
    assert_allclose(owl.compile(net)(X), net.predict(X))
    slope = owl.grad(lambda x: net(x).sum())(X)
    expected = (net.predict(X + 1e-6 * v) - net.predict(X - 1e-6 * v)).sum() / 2e-6
    assert_allclose(slope.sum(), expected, rtol=1e-6)
    assert_allclose(owl.vmap(net)(X[:, None])[:, 0], net.predict(X))


def test_a_run_resumes_if_its_parts_were_drawn_anew_but_not_if_they_were_trained(path):
    def made(base):
        return N.Sequential([base[:-1], N.Dense(3)], dtype=float)

    expected = fit(made(network(seed=None)), checkpoint=path)
    assert fit(made(network(seed=None)), checkpoint=path) == expected
    fit(other := network(seed=None), epochs=1)
    with pytest.raises(ValueError, match="started from other weights"):
        fit(made(other), checkpoint=path)
    path.unlink()
    fit(made(other), checkpoint=path)
    with pytest.raises(ValueError, match="started from other weights"):
        fit(made(network(seed=None)), checkpoint=path)


def test_some_weights_are_loaded(path):
    trained(1).save(path)
    net = N.Sequential({"base": network()[:-1], "5": N.Dense(7)}, dtype=float)
    head = weights(net["5"])
    net.load_weights(path, only=lambda k: not is_last(k), rename=lambda k: k.removeprefix("base."))
    assert_array_equal(weights(net["base"]), weights(trained(1)[:-1]))
    assert_array_equal(weights(net["5"]), head)
    for options, message in [
        ({"only": is_last}, r"'5.kernel' has shape \(18, 3\), and not \(18, 7\); '5.bias'"),
        ({"only": lambda k: "0" in k}, r"'base.0.kernel' is missing \(it has '0.kernel'\)"),
        ({"rename": lambda k: k.removeprefix("base.")}, "out with only="),
    ]:
        with pytest.raises(ValueError, match=message):
            net.load_weights(path, **options)
        assert_array_equal(weights(net["5"]), head)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda net: fit(net, trainable="5."), TypeError, "function of a weight's name"),
        (lambda net: fit(net, trainable=lambda _: False), ValueError, "accepts none .*'5.bias'"),
        (lambda net: net[:"head"], KeyError, "no layer 'head'"),
        (lambda net: net[6], IndexError, "has 6 layers"),
        (lambda net: net[::2], ValueError, "step"),
        (lambda net: net[3:3], ValueError, "none of the layers"),
        (lambda net: net[1.5], TypeError, "position or its name"),
        (list, TypeError, "not iterable"),
        (lambda net: net.layers[:-1], AttributeError, r"net\[:-1\]"),
        (lambda net: setattr(net, "trainable", False), AttributeError, "pass fit a function"),
        (lambda net: N.Sequential([net], (6, 3), dtype=float), ValueError, "for other samples"),
        (lambda net: N.Sequential([net]), TypeError, "pass dtype=np.float64"),
        (lambda net: N.Sequential([N.Add([net, net])], (6, 2)), ValueError, r"Shared\(net\)"),
        (lambda net: N.Sequential([N.ReLU(), net]), ValueError, "input_shape is None"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(network())


def test_a_nested_network_never_joins_its_inputs_in_another_order():
    inner = N.Sequential([N.Concatenate(), N.Dense(1)], {"b": 2, "a": 2})
    with pytest.raises(ValueError, match="put the keys in the same order"):
        N.Sequential([N.Branches({"a": [], "b": N.Tanh()}), inner], 2)
    outer, x = N.Sequential([N.Branches({"b": N.Tanh(), "a": []}), inner], 2), X[:, 0]
    assert_allclose(outer(x), inner({"a": x, "b": np.tanh(x)}))
