"""A checkpoint resumes its own experiment, and refuses any other."""

import argparse
import functools
import itertools
import os

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from support.networks import weights
from support.processes import run_python

import owl
from owl import neural as N
from owl import optimise

X = np.random.default_rng(0).normal(size=(12, 2))
Y = X @ [[1.0], [2.0]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


class CrashError(Exception):
    pass


def crash_after(epochs):
    def callback(net, history):
        if history.epochs == epochs:
            raise CrashError

    return callback


def line(*layers, seed=0, **options):
    return N.Sequential([N.Dense(1, **options), *layers], 2, seed=seed)


def train(path, net=None, data=(X, Y), **options):
    net = net or line()
    defaults = {"loss": "squared_error", "epochs": 2, "optimiser": optimise.Adam(0.1)}
    history = net.fit(*data, checkpoint=path, **defaults | options)
    return history, weights(net).tolist()


def weighted(weight):
    return lambda y, t: np.asarray(weight) * (y - t) ** 2


def power(y, t, p):
    return np.abs(y - t) ** p


class Scale(N.Layer):
    def __init__(self, factor):
        self.factor, self.unread = factor, os.urandom(4)

    def forward(self, x, scope):
        return x * self.factor


def layer_class(bend):
    class Bend(N.Layer):
        def forward(self, x, scope):
            return self.helper(x)

        def helper(self, x):
            return bend(x)

    return Bend


def with_global(k):
    return eval("lambda y, t: k * (y - t) ** 2", {"k": k})


def with_dict(settings):
    return lambda y, t: settings["weight"] * (y - t) ** 2


def with_namespace(arguments):
    return lambda y, t: arguments.weight * (y - t) ** 2


def with_frame(frame):
    return lambda y, t: frame.to_numpy().sum() * (y - t) ** 2


def with_teacher(bias):
    teacher = N.Sequential([N.Dense(1)], 1)
    teacher.parameters = {"0.kernel": [[1]], "0.bias": [bias]}
    return lambda y, t: (y - teacher.apply(teacher.parameters, t)) ** 2


def in_batches(size, x=X, y=Y):
    return [(x[i : i + size], y[i : i + size]) for i in range(0, len(x), size)]


def shuffled(y):
    def batches(epoch):
        order = np.random.default_rng().permutation(12)
        return in_batches(4, X[order], y[order])

    return batches


def noisy(sigma):
    return lambda epoch: in_batches(4, X + sigma * np.random.default_rng().normal(size=X.shape))


def started_at(bias, seed):
    net = line(seed=seed)
    net.parameters["0.bias"][:] = bias
    return net


def seeded_by_owl(n):
    owl.seed(n)
    net = line(seed=None)
    owl.seed(None)
    return net


# Each gives the arguments for the first experiment or for another, anew for each run.
EXPERIMENTS = {
    "code": lambda k: {"loss": [lambda y, t: (y - t) ** 2, lambda y, t: (y + t) ** 2][k]},
    "constant": lambda k: {"loss": [lambda y, t: (y - t) ** 2, lambda y, t: (y - t) ** 4][k]},
    "name": lambda k: {"loss": [lambda y, t: np.abs(y - t), lambda y, t: np.cosh(y - t)][k]},
    "closure": lambda k: {"loss": weighted(1.0 + k)},
    "array": lambda k: {"loss": weighted(np.array([1.0 + k]))},
    "frame": lambda k: {"loss": with_frame(pd.DataFrame([[1.0, k]]))},
    "global": lambda k: {"loss": with_global(1 + k)},
    "default": lambda k: {"loss": lambda y, t, k=k: (y - t + k) ** 2},
    "partial": lambda k: {"loss": functools.partial(power, p=2 + k)},
    "dict": lambda k: {"loss": with_dict({"weight": 1 + k, "unread": os.urandom(4)})},
    "namespace": lambda k: {
        "loss": with_namespace(argparse.Namespace(weight=1 + k, unread=os.urandom(4)))
    },
    "teacher": lambda k: {"loss": with_teacher(k)},
    "compiled": lambda k: {"loss": owl.compile(weighted(1.0 + k), frozen=True)},
    "metric": lambda k: {"metrics": {"gap": weighted(1.0 + k)}},
    "schedule": lambda k: {"optimiser": optimise.SGD(lambda step: 0.1 / (1 + k))},
    "rate": lambda k: {"optimiser": optimise.SGD(0.1 / (1 + k))},
    "attribute": lambda k: {"net": line(Scale(1.0 + k))},
    "method": lambda k: {"net": line(layer_class([np.tanh, np.sin][k])())},
    "function": lambda k: {"net": line(N.Residual([lambda x: x * (1 + k)]))},
    "list": lambda k: {"data": [in_batches(4, y=Y * (1 - 2 * k))]},
    "last batch": lambda k: {"data": [[*in_batches(4), (X, Y + k)]]},
    "further batch": lambda k: {"data": [in_batches(4) + [(X, Y)] * k]},
    "batch size": lambda k: {"data": [in_batches(4 + 2 * k)]},
    "order": lambda k: {"data": [in_batches(4)[:: 1 - 2 * k]]},
    "iterator": lambda k: {"data": [iter(in_batches(4, x=X + k))], "epochs": 1},
    "later epoch": lambda k: {"data": [lambda epoch: in_batches(4, y=Y + k * epoch)]},
    "shuffled": lambda k: {"data": [shuffled(Y + k)]},
    "augmented": lambda k: {"data": [noisy(0.1 + k)]},
    "validation": lambda k: {"validation": in_batches(4, y=Y + k)},
    "weights": lambda k: {"net": started_at(k, seed=0)},
    "unseeded weights": lambda k: {"net": started_at(1 + k, seed=None)},
    "initialiser": lambda k: {"net": line(seed=None, initialiser=[N.he_normal, N.he_uniform][k])},
    "generator": lambda k: {"net": line(seed=np.random.default_rng(k))},
    "owl.seed": lambda k: {"net": seeded_by_owl(k)},
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_only_the_same_experiment_is_resumed(name, path):
    expected, content = train(path, **EXPERIMENTS[name](0)), path.read_bytes()
    with pytest.raises(ValueError, match=r"fit: .*run: .*another run: .*remove the file"):
        train(path, **EXPERIMENTS[name](1))
    assert path.read_bytes() == content
    assert train(path, **EXPERIMENTS[name](0)) == expected
    if name != "iterator":
        assert train(path, **EXPERIMENTS[name](0), epochs=3)[0].epochs == 3
        assert train(path, **EXPERIMENTS[name](0), epochs=4)[0].epochs == 4


def test_the_refusal_names_the_difference(path):
    train(path, loss=weighted(1.0))
    with pytest.raises(ValueError, match=r"the loss > weight was 1\.0, and not 2\.0"):
        train(path, loss=weighted(2.0))


def test_a_pipe_is_no_checkpoint(path):
    os.mkfifo(path)
    with pytest.raises(ValueError, match="an ordinary file"):
        train(path)


def test_every_row_of_a_large_array_counts(path, monkeypatch):
    monkeypatch.setattr("owl.neural._fit.rows._SAMPLED", 5)
    train(path)
    x = X.copy()
    x[1, 0] += 1
    with pytest.raises(ValueError, match="all the data"):
        train(path, data=(x, Y))


def test_less_patience_is_another_experiment(path):
    options = {"optimiser": optimise.SGD(0), "epochs": 9, "shuffle": False}
    assert train(path, patience=3, **options)[0].epochs == 4
    with pytest.raises(ValueError, match="more patience"):
        train(path, patience=1, **options)
    assert train(path, patience=5, **options)[0].epochs == 6


def test_one_network_goes_on_after_an_interrupt(path):
    def batches(epoch):
        for number, batch in enumerate(in_batches(4)):
            if (epoch, number) == (1, 2) and next(visits) == 0:
                raise KeyboardInterrupt
            yield batch

    net, visits = line(), itertools.count()
    with pytest.raises(KeyboardInterrupt):
        train(path, net, [batches])
    assert train(path, net, [batches]) == train(None, data=[batches])
    net.parameters["0.bias"] += 1
    with pytest.raises(ValueError, match=r"other weights, such as '0\.kernel'.*load_weights"):
        train(path, net, [batches], epochs=3)
    net.load_weights(path)
    assert train(path, net, [batches], epochs=3) == train(None, data=[batches], epochs=3)


def test_batches_may_depend_on_the_network(path):
    def run(path, epochs):
        net = line()
        return train(path, net, [lambda epoch: [(X, Y - net.predict(X) / 2)]], epochs=epochs)

    run(path, 3)
    assert run(path, 5) == run(None, 5)


def test_an_iterator_resumes_halfway(path):
    def crashing():
        yield from in_batches(3)[:2]
        raise CrashError

    with pytest.raises(CrashError):
        train(path, data=[crashing()], epochs=1, checkpoint_every=1)
    expected = train(None, data=[in_batches(3)], epochs=1)
    for _ in range(2):
        assert train(path, data=[iter(in_batches(3))], epochs=1) == expected


def test_what_callbacks_have_set_is_set_again(path):
    def run(path, *callbacks, first=1.0):
        settings, layer, rate = {"weight": first}, Scale(np.ones(1)), [0.1]

        def anneal(net, history):
            settings["weight"] /= 2
            layer.factor *= 0.9
            rate[0] /= 2

        options = {"loss": with_dict(settings), "optimiser": optimise.SGD(lambda step: rate[0])}
        return train(path, line(layer), epochs=5, callbacks=[anneal, *callbacks], **options)

    for epochs in (2, 4):
        with pytest.raises(CrashError):
            run(path, crash_after(epochs))
    assert run(path) == run(None)
    with pytest.raises(ValueError, match=r"was 1\.0, and not 3\.0"):
        run(path, first=3.0)


def test_a_layers_generator_goes_on_where_it_was(path):
    def run(path, *callbacks):
        rng = np.random.default_rng(0)
        net = line(lambda x: x + rng.normal(size=x.shape))
        return train(path, net, epochs=4, callbacks=callbacks)

    for epochs in (2, 3):
        with pytest.raises(CrashError):
            run(path, crash_after(epochs))
    assert run(path) == run(None)


def test_a_script_resumes_in_a_new_process(path):
    script = f"""
        import logging, os, sys, time
        import numpy as np
        from owl import neural as N
        settings = {{"epochs": EPOCHS, "weight": 2.0, "started": time.time()}}
        log, rng, x = logging.getLogger("train"), np.random.default_rng(), np.eye(2)
        class Noisy(N.Layer):
            def __init__(self):
                self.kinds, self.process = {{"a", "b", "c", "d"}}, os.getpid()
            def forward(self, x, scope):
                log.debug("tracing")
                return x * len(self.kinds) + rng.normal() if "a" in {{"a", "e", "f"}} else x
        def loss(y, t):
            return settings["weight"] * (y - t) ** 2
        net = N.Sequential([N.Dense(2), Noisy(), lambda x: np.tanh(x)], 2)
        history = net.fit(x, x, loss=loss, epochs=settings["epochs"], checkpoint={str(path)!r})
        print(*history["loss"])
    """
    first, second = (run_python(script.replace("EPOCHS", epochs)) for epochs in "23")
    assert second.returncode == 0, second.stderr
    assert second.stdout.split()[:-1] == first.stdout.split()


@pytest.mark.parametrize(
    ("weight", "change"),
    [
        ("options.get('l2', 1)", "options['l2'] = 9.0"),
        ("getattr(space, 'l2', 1)", "space.l2 = 9.0"),
        ("getattr(space, 'p', 1)", "del space.p"),
        ("options['p'] * options[f'w{0}']", "options['w0'] = 5.0"),
        ("prior.std()", "prior = scipy.stats.norm(0, 5)"),
    ],
)
def test_a_setting_that_is_easy_to_miss_makes_another_experiment(path, weight, change):
    script = {"np": np, "scipy": scipy, "options": {"p": 1.0, "w0": 1.0}}
    script |= {"space": argparse.Namespace(p=2.0), "prior": scipy.stats.norm(0, 1)}
    loss = eval(f"lambda y, t: {weight} * np.mean((y - t) ** 2)", script)
    train(path, loss=loss)
    train(path, loss=loss, epochs=3)
    exec(change, script)
    with pytest.raises(ValueError, match="another run"):
        train(path, loss=loss, epochs=3)


def test_a_sweep_over_an_annealed_weight(path):
    def run(weight):
        def halve(net, history):
            nonlocal weight
            weight /= 2

        train(path, loss=lambda y, t: weight * np.mean((y - t) ** 2), callbacks=[halve])

    run(8.0)
    with pytest.raises(ValueError, match=r"weight was 8\.0, and not 2\.0"):
        run(2.0)
