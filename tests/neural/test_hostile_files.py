"""Files whose sizes and headers are made up, with valid checksums."""

import copy
import gzip
import random
import struct
import tracemalloc
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from support.networks import fit, network

from owl import neural as N
from owl.neural._io import files


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("size", "message"), [(2**30 + 1, "raise max_bytes"), (5, "to spare")])
def test_a_gzip_bomb_is_not_unpacked(path, size, message):
    header = gzip.compress(struct.pack(">HBBI", 0, 8, 1, size))
    path.write_bytes(header + gzip.compress(bytes(1 << 20)) * 64)
    with little_memory(), pytest.raises(ValueError, match=message):
        N.read_idx(path)


def test_the_limit_counts_bytes(path):
    path.write_bytes(struct.pack(">HBBI3f", 0, 13, 1, 3, 1, 2, 3))
    assert N.read_idx(path, max_bytes=12).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="takes 12 bytes"):
        N.read_idx(path, max_bytes=11)


def test_mutated_idx_files_give_an_array_or_a_value_error(path):
    chance, content = random.Random(0), struct.pack(">HBBII", 0, 11, 2, 2, 3) + bytes(12)
    for _ in range(500):
        mutant = bytearray(chance.choice([content, gzip.compress(content, mtime=0)]))
        start = chance.randrange(len(mutant))
        mutant[start : start + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
        path.write_bytes(mutant)
        with suppress(ValueError):
            assert N.read_idx(path).nbytes <= 16


def layer(kind, **settings):
    return {"layer": kind, "settings": settings}


def chain(*layers):
    return {"chain": [[str(i), item] for i, item in enumerate(layers)]}


@pytest.mark.parametrize(
    ("shape", "layers", "message"),
    [
        ([10**7], chain(layer("Embedding", tokens=2, size=2)), "missing"),
        ([10**400], chain(), r"2\*\*48 elements"),
        ([1] * 70, chain(), "32 axes"),
        ([2, 1], chain(*[layer("Upsample", factor=8)] * 99), r"2\*\*48 elements"),
        ([2], chain(*[layer("ReLU")] * 30_000), "longer than"),
        ([2], {"chain": [["long" * 999, chain(layer("ReLU"))]]}, "1000 characters"),
        ([2], layer("ReLU"), "damaged"),
        ([2], chain(layer("Sequential", layers=[], input_shape=2)), "damaged"),
        ([2], chain(*[layer("Branches", branches=[chain()] * 300)] * 9), "over 65536 arrays"),
        ([2], chain(layer("Branches", branches={"named": [[1, chain()]]})), "must be a string"),
        ([2], chain(layer("Select", key=[[0]])), "damaged"),
        ([None], chain(layer("Dense", units=1)), "gives as None"),
        ([None, 1], chain(*[layer("Upsample", factor=8)] * 20), r"2\*\*48 elements"),
        ({"a": {}}, chain(), "damaged"),
        ([[2], None], chain(), "damaged"),
    ],
)
def test_made_up_sizes_are_refused(path, shape, layers, message):
    described = {"input_shape": shape, "dtype": "float32", "layers": layers}
    files.write(path, files.Contents({"network": described, "seed": 0, "steps": 0}, {}))
    with pytest.raises(ValueError, match=message):
        N.load(path)


def test_a_large_input_is_not_made_in_order_to_load_a_network(path):
    N.Sequential([N.Embedding(2, 2)], 3).save(path)
    header, groups = files.read(path)
    header["network"]["input_shape"] = [10**7]
    files.write(path, files.Contents(header, groups))
    with little_memory():
        assert N.load(path).output_shape == (10**7, 2)


def test_made_up_sequences_take_no_memory(path):
    layers = [layer("Masking"), layer("Upsample", factor=9), layer("AvgPool1d", window=2)]
    layers += [layer("TransposeConv1d", filters=2, size=3, stride=2)]
    layers += [layer("LSTM", units=10**5, sequences=True), layer("Dense", units=2)]
    layers += [layer("Attention", heads=2)]
    described = {"input_shape": [10**7, 2], "dtype": "float32", "layers": chain(*layers)}
    files.write(path, files.Contents({"network": described, "seed": 0, "steps": 0}, {}))
    with little_memory(), pytest.raises(ValueError, match="missing"):
        N.load(path)


def test_tensors_must_be_floats(path):
    network().save(path)
    header, groups = files.read(path)
    groups["state"]["1.mean"] = np.ones(3, np.int64)
    files.write(path, files.Contents(header, groups))
    with pytest.raises(ValueError, match="holds int64"):
        N.load(path)


def test_a_checkpoint_that_contradicts_itself_is_refused(path):
    fit(network(), epochs=1, patience=2, checkpoint=path)
    header, groups = files.read(path)
    for name, value in [
        ("batches", -1),
        ("batches", 1),
        ("step", 0.5),
        ("step", 99),
        ("sums", [1]),
        ("counts", [1, 1]),
        ("seen", []),
        ("seen", [[-1, 1]]),
        ("seen", [[float("nan"), 1]]),
        ("seen", [["1", 1]]),
        ("drawn", 1),
        ("history", {"loss": [1, 2], "accuracy": [1]}),
        ("history", {"loss": ["1"], "accuracy": [1]}),
        ("stopped", "no"),
        ("best_steps", None),
    ]:
        mutant = copy.deepcopy(header)
        mutant["training"][name] = value
        files.write(path, files.Contents(mutant, groups))
        with pytest.raises(ValueError, match=r"fit: .*file: "):
            fit(network(), patience=2, checkpoint=path)
