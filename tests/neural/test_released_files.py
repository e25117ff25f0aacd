"""Files that a release wrote. They never change: a new layer, optimiser or schedule adds one."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.networks import (
    LABELS,
    ROUTED_LOSSES,
    TOKENS,
    every_layer,
    fit,
    network,
    problem,
    routed,
    routed_problem,
    sequence_layers,
    weights,
)

from owl import neural as N
from owl import optimise as O
from owl.neural._io import files

FOLDER = Path(__file__).with_name("version_1")

# Each of these checkpoints was written in the middle of the second epoch of `run`.
RUNS = {
    "sgd": O.SGD(O.StepDecay(0.1, 4, factor=0.5), clip_value=0.3),
    "sgd_momentum": O.SGD(O.ExponentialDecay(0.1, 20), momentum=0.5, nesterov=True),
    "adagrad": O.Adagrad(O.LinearDecay(0.1, 20, final=0.01), l1=0.01),
    "rmsprop": O.RMSprop(0.01, clip_norm=1.0),
    "rmsprop_momentum": O.RMSprop(O.Warmup(0.01, 9), momentum=0.5, l2=0.01),
    "adam": O.Adam(O.CosineDecay(0.05, 20)),
    "adamw": O.AdamW(O.Warmup(O.CosineDecay(0.05, 20), 3), weight_decay=0.1),
}


def run(net, optimiser, **options):
    x, y = problem()
    options |= {"validation": (x[:6], 2 - y[:6]), "metrics": ["accuracy", "hinge"], "patience": 5}
    return fit(net, optimiser=optimiser, **options)


@dataclasses.dataclass(frozen=True)
class Scale(N.Layer):
    first: float

    def forward(self, x, scope):
        return x * scope.parameter("factor", (), self.first)


def own_code():
    return N.Sequential([N.Dense(2), np.sin, Scale(1.5)], 4, dtype=np.float64)


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copy(FOLDER / f"{name}.safetensors", tmp_path)


def test_a_network_loads():
    logits = [[0.34577, -0.06999], [0.315814, -0.038032]]
    loaded, made = N.load(FOLDER / "every_layer.safetensors"), every_layer(1, np.float32)
    made.load_weights(FOLDER / "every_layer.safetensors")
    for net in (loaded, made):
        assert_allclose(net.predict(TOKENS), np.float32(logits), atol=1e-5, strict=True)


def test_a_network_on_sequences_loads():
    logits = [[0.155349958, 0.0241296], [0.069363161, 0.114661983]]
    loaded = N.load(FOLDER / "sequence_layers.safetensors")
    assert repr(loaded) == repr(sequence_layers())
    assert_allclose(loaded.predict(TOKENS), logits, atol=1e-8)


def test_a_checkpoint_loads_and_resumes(copy_of):
    path = copy_of("every_layer_run")
    logits = [[-0.170840536, 0.227133596], [-0.180409884, 0.228645108]]
    assert_allclose(N.load(path).predict(TOKENS), logits, atol=1e-8)
    history = fit(every_layer(seed=None), TOKENS, LABELS, patience=5, checkpoint=path)
    assert_allclose(history["loss"], [0.549248033, 6.645642035, 1.308181168], atol=1e-8)


def fine_tuned(net, **options):
    options |= {"sample_weight": np.arange(23) % 3, "class_weight": {"kind": {0: 2}}, "epochs": 2}
    options |= {"loss": ROUTED_LOSSES, "trainable": lambda name: "signal" not in name}
    return fit(net, *routed_problem(), batch_size=12, **options)


def test_a_checkpoint_of_several_outputs_and_weighted_samples_resumes(copy_of):
    history = fine_tuned(routed(seed=None), checkpoint=copy_of("routed_run"))
    assert_allclose(history["loss"], [3.752531554, 2.042006996], atol=1e-8)


def test_a_checkpoint_of_the_users_own_layers_resumes(copy_of):
    history = fit(own_code(), TOKENS, LABELS, checkpoint=copy_of("own_code_run"))
    assert_allclose(history["loss"], [0.456570948, 0.358159236, 0.284706044], atol=1e-8)


@pytest.mark.parametrize("name", RUNS)
def test_each_optimiser_resumes_to_the_end_of_an_unbroken_run(copy_of, name):
    resumed, unbroken = network(seed=None), network()
    history, expected = (
        run(resumed, RUNS[name], checkpoint=copy_of(name)),
        run(unbroken, RUNS[name]),
    )
    assert_allclose(list(history.values()), [expected[key] for key in history], rtol=1e-9)
    assert_allclose(weights(resumed), weights(unbroken), atol=1e-9)


def test_the_files_hold_every_layer_optimiser_and_schedule():
    headers = str([files.read(path).header for path in FOLDER.iterdir()])
    layers = [name for name in N.__all__ if N.Layer in getattr(getattr(N, name), "__mro__", ())[1:]]
    assert [name for name in layers if f"'layer': '{name}'" not in headers] == ["Sequential"]
    assert [name for name in O.__all__ if f"{name}(" not in headers] == ["Optimiser"]
