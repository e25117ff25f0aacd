import dataclasses
import gzip
import json
import os
import signal
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal
from support.networks import LABELS, TOKENS, every_layer, fit, network, problem, weights
from support.processes import run_python

from owl import neural as N
from owl import optimise
from owl.neural._io import files

HERE = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


def test_every_layer_comes_back(path):
    net = every_layer()
    net.parameters["head.1.kernel"] = np.asfortranarray(net.parameters["head.1.kernel"])
    net.save(path)
    loaded = N.load(path)
    assert_array_equal(loaded.predict(TOKENS), net.predict(TOKENS))
    assert fit(loaded, TOKENS, LABELS) == fit(net, TOKENS, LABELS)
    assert "parameters/head.1.bias" in safetensors.numpy.load_file(path)
    assert os.listdir(path.parent) == [path.name]


def test_custom_layers_load_into_a_network_made_in_code(path):
    class Dense(N.Dense):
        def forward(self, x, scope):
            return super().forward(x, scope) * scope.parameter("factor", (), 2)

    for layers, name in [([Dense(2)], "Dense"), ([N.Dense(2), np.sin], "sin")]:
        net, other = (N.Sequential(layers, 3, seed=seed) for seed in (0, 1))
        net.save(path)
        with pytest.raises(ValueError, match=f"layer {name} is your own code.*load_weights"):
            N.load(path)
        other.load_weights(path)
        assert_array_equal(weights(other), weights(net))
        other.parameters["0.bias"] += 1  # they are ordinary arrays, and not views of the file
    with pytest.raises(ValueError, match=r"'0.kernel' has shape \(3, 2\)"):
        N.Sequential(layers, 4).load_weights(path)


def test_any_damage_is_noticed(path):
    N.Sequential([N.Dense(1)], 2, seed=0).save(path)
    content = path.read_bytes()
    flips = [content[:i] + bytes([c ^ 1]) + content[i + 1 :] for i, c in enumerate(content)]
    for damaged in [*flips, *(content[:i] for i in range(0, len(content), 7)), content + b"0"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"load: .*net\.safetensors: "):
            N.load(path)


def test_other_files_are_named_for_what_they_are(path):
    with pytest.raises(FileNotFoundError):
        N.load(path)
    for metadata, message in [
        (None, "not a network that owl saved"),
        ({"format": "owl.neural", "version": "2"}, "version 2, which needs a newer owl"),
    ]:
        safetensors.numpy.save_file({"w": np.ones(1)}, path, metadata)
        with pytest.raises(ValueError, match=message):
            N.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"Dense"', '"Lambda"', "newer owl"), ('"units": 1', '"units": 1000000000000', "has shape")],
)
def test_a_header_that_lies_is_refused(path, old, new, message):
    N.Sequential([N.Dense(1)], 2).save(path)
    header, groups = files.read(path)
    files.write(path, files.Contents(json.loads(json.dumps(header).replace(old, new)), groups))
    with pytest.raises(ValueError, match=message):
        N.load(path)


def test_a_missing_extra_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors.numpy", None)
    with pytest.raises(ImportError, match="pip install safetensors"):
        network().save(path)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_run_resumes_from_every_checkpoint_to_the_same_end(path, monkeypatch, streamed):
    x, y = problem(12)
    data = [[(x[:5], y[:5]), (x[5:], y[5:])]] if streamed else [x, y]
    options = {"epochs": 9, "validation": (x, 2 - y), "patience": 2, "checkpoint_every": 2}
    options |= {"checkpoint": path, "callbacks": [lambda net, history: history.epochs == 4]}
    saved, write = [], files.write
    with monkeypatch.context() as patch:
        patch.setattr(files, "write", lambda *args: (write(*args), saved.append(path.read_bytes())))
        expected = fit(unbroken := network(), *data, **options)
    assert len(saved) > 2 * expected.epochs >= 6
    for content in saved:
        path.write_bytes(content)
        net = network(seed=None)
        assert fit(net, *data, **options) == expected
        assert_array_equal(weights(net), weights(unbroken))


def test_a_process_that_is_killed_while_it_writes_resumes(path):
    script = f"""
        import itertools, os, signal, sys
        sys.path.insert(0, {str(HERE.parent)!r})
        from support.networks import LABELS, TOKENS, every_layer, fit, network
        writes = itertools.count(1)
        os.fsync = lambda file: next(writes) < 9 or os.kill(os.getpid(), signal.SIGKILL)
        fit(network(), checkpoint={str(path)!r}, checkpoint_every=1)
    """
    assert run_python(script).returncode == -signal.SIGKILL
    resumed, unbroken = N.load(path), network()
    assert fit(resumed, checkpoint=path) == fit(unbroken)
    assert_array_equal(weights(resumed), weights(unbroken))


def test_a_finished_run_can_go_on_but_not_back(path):
    fit(network(), epochs=2, checkpoint=path)
    assert fit(network(), epochs=3, checkpoint=path) == fit(network(), epochs=3)
    with pytest.raises(ValueError, match="already past epoch 2"):
        fit(network(), epochs=2, checkpoint=path)
    with pytest.warns(UserWarning, match="made with Adam"):
        fit(network(), epochs=4, checkpoint=path, optimiser=optimise.Adam(1e-5))


@pytest.mark.parametrize("changed", [0, 1])
def test_a_single_corrected_sample_makes_another_data_set(path, changed):
    data = problem(200)
    fit(network(), *data, epochs=1, batch_size=200, checkpoint=path)
    data[changed][77] = data[changed][77] == 0
    with pytest.raises(ValueError, match="its data"):
        fit(network(), *data, epochs=1, batch_size=200, checkpoint=path)


def test_the_settings_of_a_custom_layer_make_another_network(path):
    @dataclasses.dataclass(frozen=True)
    class Scale(N.Layer):
        factor: float

        def forward(self, x, scope):
            return x * self.factor

    def run(factor):
        return fit(N.Sequential([N.Dense(2), Scale(factor)], 4), TOKENS, LABELS, checkpoint=path)

    assert run(1.5) == run(1.5)
    with pytest.raises(ValueError, match="another network"):
        run(2.5)


def test_a_callback_may_add_figures_to_the_history(path):
    def note(net, history):
        history.setdefault("bias", []).append(net.parameters["5.bias"][0])

    options = {"checkpoint": path, "callbacks": [note]}
    first = fit(network(dtype=np.float32), epochs=1, **options)
    assert fit(network(dtype=np.float32), epochs=2, **options)["bias"][:-1] == first["bias"]


def test_nan_from_a_callback_never_reaches_the_checkpoint(path):
    with pytest.raises(FloatingPointError, match="a callback"):
        fit(network(), checkpoint=path, callbacks=[lambda net, _: net.state["1.mean"].fill(np.nan)])
    assert np.isfinite(weights(N.load(path))).all()


def test_a_folder_that_cannot_be_written_to_is_refused_at_once(path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    with pytest.raises(PermissionError, match="can't be written"):
        fit(network(), checkpoint=path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: fit(network(seed=1), checkpoint=path), "its seed is 0, and not 1"),
        (lambda path: fit(network(dropout=0.1), checkpoint=path), "another network"),
        (lambda path: fit(network(), checkpoint=path, batch_size=4), "batches of 5"),
        (lambda path: fit(network(), -problem()[0], problem()[1], checkpoint=path), "its data"),
        (lambda path: fit(network(), checkpoint=path, optimiser=optimise.SGD()), "its optimiser"),
    ],
)
def test_the_checkpoint_of_another_run_is_left_alone(path, change, message):
    fit(network(), epochs=1, checkpoint=path)
    content = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        change(path)
    assert path.read_bytes() == content


def test_a_saved_network_is_not_overwritten_by_a_checkpoint(path):
    network().save(path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        fit(network(), checkpoint=path)


@pytest.mark.parametrize(
    ("poison", "message"),
    [((1, np.nan), "the loss is NaN after 1 steps"), ((1e38, 0), "weights .* not finite")],
)
def test_divergence_leaves_the_checkpoint_and_the_network_sound(path, poison, message):
    net = N.Sequential([N.Dense(1, initialiser=0)], 1)
    batches = [([[0]], [9]), ([[poison[0]]], [poison[1]])]
    options = {"optimiser": optimise.SGD(4), "checkpoint": path, "checkpoint_every": 1}
    with pytest.raises(FloatingPointError, match=message):
        net.fit(batches, loss="absolute_error", **options)
    assert weights(net).tolist() == weights(N.load(path)).tolist() == [0, 4]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("code", "dtype"), [(8, "u1"), (9, "i1"), (11, "i2"), (14, "f8")])
def test_idx(path, pack, code, dtype):
    array = np.arange(6, dtype=dtype).reshape(2, 3)
    content = struct.pack(">HBBII", 0, code, 2, 2, 3) + array.astype(f">{dtype}").tobytes()
    path.write_bytes(pack(content))
    assert_array_equal(N.read_idx(path), array, strict=True)
    assert N.read_idx(path).flags.writeable
    huge = content[:4] + b"\xff" * 8
    for damaged in [b"", b"<html>", content[:6], content[:-1], content + b"0", huge]:
        path.write_bytes(pack(damaged))
        with pytest.raises(ValueError, match="read_idx: "):
            N.read_idx(path)
    path.write_bytes(pack(content)[:-3])
    with pytest.raises(ValueError, match="read_idx: "):
        N.read_idx(path)
