import itertools
import json
import os
import pickle
import stat
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import windows
from support.arrays import assert_close, assert_same
from support.covered import solvers
from support.elementwise import ELEMENTWISE
from support.mutants import joined, split

from owl import graph
from owl import maths as M
from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._ir.vertex import GRAPH_ONLY
from owl._tracing.dispatch import PRIMITIVES

VERSION_1 = Path(__file__).with_name("version_1.owlgraph")
# These files never change. For a node y of a new primitive that has no row in ELEMENTWISE, add one:
# graph.Graph([], [y, graph.const(y.eval())]).save(path)
PRIMITIVE_FILES = sorted(Path(__file__).with_name("primitives").iterdir())
KERNEL, IMAGE = np.arange(8.0).reshape(2, 2, 2) - 3, np.arange(10.0).reshape(1, 5, 2) - 4


def example():
    """The graph in the version 1 file."""
    x, total = graph.var("x", (1, 5, 2)), graph.var("total", 2, np.float32)
    total.assign([1, 2])
    y = M.max_pool1d(M.relu(M.conv1d(x, KERNEL) + np.array([0.5, -1])), 2, 2)
    outputs = [M.dot(y[0].T, y[0, ::-1]) * 2, y[0, [2, 0], 1], total, M.dropout(x, 0)]
    return graph.Graph([x], outputs, {total: total + y.sum((0, 1))}).optimise()


def check_example(g):
    hidden = np.maximum(windows.conv(IMAGE, KERNEL, (1,), (1,), "same", 1) + np.array([0.5, -1]), 0)
    (y,) = windows.pool("max", hidden, (2,), (2,), "same")
    product, picked, total, same = g(IMAGE)
    assert_close(product, 2 * y.T @ y[::-1])
    assert_same(picked, y[[2, 0], 1])
    assert_same(same, IMAGE)
    assert_same(total, [1, 2], np.float32)
    assert_same(g(IMAGE)[2], y.sum(0) + np.array([1, 2]), np.float32)
    assert [node.name for node in (*g.inputs, *g.updates)] == ["x", "total"]


def test_a_version_1_file_opens():
    check_example(graph.load(VERSION_1))


@pytest.mark.parametrize("path", PRIMITIVE_FILES, ids=lambda path: path.stem)
def test_saved_primitives_keep_their_names_settings_and_meanings(path):
    g = graph.load(path)
    results = g()
    for node, actual, expected in zip(g.outputs[::2], results[::2], results[1::2], strict=True):
        np.testing.assert_allclose(actual, expected, 1e-11, 1e-14, err_msg=node.op, strict=True)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_a_file_that_names_an_elementwise_primitive_means_its_reference(name, tmp_path):
    """It has no settings, so its name is all that a file says of it."""
    row = ELEMENTWISE[name]
    inputs = [graph.var(f"x{i}", x.shape) for i, x in enumerate(row.operands)]
    graph.Graph(inputs, [wrap(PRIMITIVES[name](*map(as_value, inputs)))]).save(tmp_path / "g")
    last = split((tmp_path / "g").read_bytes())["nodes"][-1]
    assert (last["op"], last["settings"]) == (name, {})
    (actual,) = graph.load(tmp_path / "g")(*row.operands)
    np.testing.assert_allclose(actual, row.reference(*row.operands), 1e-11, 1e-14)


def test_every_other_primitive_is_in_a_saved_file():
    saved = {node.op for path in PRIMITIVE_FILES for node in graph.load(path).nodes}
    saved |= {node.op for node in graph.load(VERSION_1).nodes}
    held = {name for name, p in (PRIMITIVES | GRAPH_ONLY).items() if not p.is_shorthand}
    calling_back = {"custom", "sparse_iterate"}  # which hold Python's code
    assert held - saved - set(ELEMENTWISE) - solvers() == calling_back


def test_round_trips(tmp_path):
    example().save(tmp_path / "first")
    graph.load(str(tmp_path / "first")).save(tmp_path / "second")
    check_example(graph.load(tmp_path / "second"))
    check_example(pickle.loads(pickle.dumps(example())))


def test_a_broadcast_constant_is_stored_once(tmp_path):
    x = graph.var("x", ())
    graph.Graph([x], [M.sum(x * np.broadcast_to([1.0, 2.0], (10**6, 2)))]).save(tmp_path / "g")
    assert (tmp_path / "g").stat().st_size < 1000
    assert graph.load(tmp_path / "g")(2) == [6e6]


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "g").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        example().save(tmp_path / "g")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("g", b"old")]


def loaded(tmp_path, content):
    (tmp_path / "g").write_bytes(content)
    return graph.load(tmp_path / "g")


def with_header(change):
    """Change the header of the version 1 file, and mend the preamble to match."""
    header = split(VERSION_1.read_bytes())
    change(header)
    return joined(header)


def test_every_truncation_is_refused(tmp_path):
    content = VERSION_1.read_bytes()
    for size in range(1, len(content), 7):
        with pytest.raises(ValueError, match="truncated"):
            loaded(tmp_path, content[:size])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: b"", "not a graph"),
        (lambda c: pickle.dumps([1]), "not a graph"),
        (lambda c: c[:8] + b"\3" + c[9:], "version 3, which needs a newer owl"),
        (lambda c: c + b"\0", "bytes to spare"),
        (lambda c: c[:-1] + bytes([c[-1] ^ 1]), "checksum"),
        (lambda c: c[:24] + struct.pack("<Q", 2**60) + c[32:], "declares"),
    ],
)
def test_foreign_newer_and_damaged_files(tmp_path, change, message):
    with pytest.raises(ValueError, match=f"load: .*{message}"):
        loaded(tmp_path, change(VERSION_1.read_bytes()))


@pytest.mark.parametrize(
    ("op", "field", "value", "message"),
    [
        ("constant", "stored", [10**9], "more data than the file holds"),
        ("constant", "dtype", "object", "computes in"),
        ("conv_layer", "shape", [1, 5, 3], "declares a shape"),
        ("conv_layer", "op", "unheard_of", "unheard_of"),
        ("conv_layer", "inputs", [0, 0], "doesn't match the size"),
        ("slice", "settings", {"index": [4, {"slice": [0, 3, 1]}, {"slice": [0, 2, 1]}]}, "range"),
        ("max_pool", "inputs", [999], "damaged"),
        ("max_pool", "settings", {"window": 3}, "damaged"),
    ],
)
def test_headers_that_contradict_themselves(tmp_path, op, field, value, message):
    def change(header):
        next(node for node in header["nodes"] if node["op"] == op)[field] = value

    with pytest.raises(ValueError, match=message):
        loaded(tmp_path, with_header(change))


def numbers_in(tree):
    """Yield each container and key that holds an int."""
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(item, dict | list):
            yield from numbers_in(item)
        elif type(item) is int:
            yield tree, key


def test_no_changed_number_crashes_the_executor(tmp_path, rng):
    def change(header):
        places = list(numbers_in(header))
        for _ in range(rng.integers(1, 3)):
            container, key = places[rng.integers(len(places))]
            container[key] = int(rng.choice([-1, 0, 1, 2, 3, 7, 10**4, 2**62]))

    outcomes = set()
    for _ in range(600):
        try:
            loaded(tmp_path, with_header(change))(IMAGE)
            outcomes.add("ran")
        except (ValueError, TypeError, IndexError, MemoryError):
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


def test_a_pipe_is_written_to_and_read_from(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(example().save, pipe)
        check_example(graph.load(pipe))
        saving.result()
    assert stat.S_ISFIFO(pipe.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_save_is_never_easier_to_read_than_the_old_file(tmp_path, monkeypatch, mode):
    (path := tmp_path / "graph").touch()
    path.chmod(mode)
    modes = []
    monkeypatch.setattr(os, "fsync", lambda file: modes.append(stat.S_IMODE(os.stat(file).st_mode)))
    example().save(path)
    assert [*modes, stat.S_IMODE(path.stat().st_mode)] == [0o600, mode]


def test_padding_is_refused_unread(tmp_path):
    example().save(path := tmp_path / "graph")
    os.truncate(path, 1 << 30)
    tracemalloc.start()
    with pytest.raises(ValueError, match="bytes to spare"):
        graph.load(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20


def test_a_name_stays_text_in_a_picture():
    x = graph.var('a&lt;"b\\n\x01', 2)
    assert r'label="a&amp;lt;\"b\\n\\x01\nfloat64[2]"' in graph.Graph([x], [2 * x]).to_dot()


def nested_calls(levels, calls):
    """Make a file in which each subgraph calls the one before it."""
    number = {"shape": [], "dtype": "float64", "weak": False}
    variable = {"op": "variable", "inputs": [], "settings": {"name": "x"}, **number}
    graphs = [[variable, {"op": "sin", "inputs": [0], "settings": {}, **number}]]
    for level in range(levels):
        graphs.append(nodes := [variable])
        for _ in range(calls):
            call = {"op": "checkpoint", "settings": {"body": {"subgraph": level}}}
            nodes.append(call | {"inputs": [len(nodes) - 1]})
            result = {"op": "result", "settings": {"position": 0}, **number}
            nodes.append(result | {"inputs": [len(nodes) - 1]})
    *inner, outer = ({"nodes": x, "inputs": [0], "results": [len(x) - 1]} for x in graphs)
    return outer | {"updated": [], "subgraphs": inner}


def test_subgraphs_are_as_the_manual_says(tmp_path):
    (y,) = loaded(tmp_path, joined(nested_calls(2, 2)))(1.0)
    assert_close(y, np.sin(np.sin(np.sin(np.sin(1.0)))))


@pytest.mark.parametrize(("levels", "calls"), [(30, 2), (5000, 1)])
def test_a_file_that_would_expand_without_end_is_refused(tmp_path, levels, calls):
    with pytest.raises(ValueError, match="nested at most"):
        loaded(tmp_path, joined(nested_calls(levels, calls)))


def test_no_changed_number_in_subgraphs_crashes_the_executor(tmp_path):
    outcomes = set()
    for place, number in itertools.product(range(35), (-1, 0, 1, 2, 9)):
        header = json.loads(json.dumps(nested_calls(2, 2)))
        places = list(numbers_in(header))
        container, key = places[place % len(places)]
        container[key] = number
        try:
            loaded(tmp_path, joined(header))(1.0)
            outcomes.add("ran")
        except (ValueError, TypeError):
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}
