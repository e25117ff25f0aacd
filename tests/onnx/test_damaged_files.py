"""External weights, and the files that must be refused."""

import gzip
import os
import shutil
from contextlib import suppress

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support.onnx_text import bytes_of, model_of

import owl

SUM = "(float[3] x) => (y) <float[3] w = {1, 2, 3}> { y = Add(x, w) }"
HEAD = '<domain: "own", opset_import: ["": 20, "own": 1]>'


def saved(folder, **entries):
    """Save a model whose weight is external."""
    model = model_of(SUM)
    (weight,) = model.graph.initializer
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.fixture
def folder(tmp_path):
    """A folder with weights inside it, and beside it."""
    (tmp_path / "model" / "data").mkdir(parents=True)
    for name in ("outside", "model/data/inside"):
        np.arange(5, dtype="<f4").tofile(tmp_path / name)
    return tmp_path / "model"


def test_external_weights(folder):
    path = saved(folder, location="data/inside", offset=4, length=12)
    assert_array_equal(owl.onnx.import_graph(str(path))(np.zeros(3))[0], [1, 2, 3])
    with pytest.raises(ValueError, match="give the model's path"):
        owl.onnx.import_graph(path.read_bytes())


def test_external_weights_stay_in_the_folder(folder):
    (folder / "link").symlink_to(folder.parent / "outside")
    (folder / "up").symlink_to(folder.parent)
    for location in ("../outside", folder.parent / "outside", "link", "up/outside"):
        with pytest.raises(ValueError, match="leads out of the model's folder"):
            owl.onnx.import_graph(saved(folder, location=location))


def test_a_cache_may_link_the_model_and_its_weights_to_one_folder(folder):
    (folder / "weights").symlink_to("../outside")
    path = saved(folder, location="weights")
    path.symlink_to(path.rename(folder.parent / "blob"))
    assert_array_equal(owl.onnx.import_graph(path)(np.zeros(3))[0], [0, 1, 2])
    (folder / "weights").unlink()
    (folder / "weights").symlink_to(
        shutil.copytree(folder / "data", folder.parent / "a") / "inside"
    )
    with pytest.raises(ValueError, match="leads out of the model's folder"):
        owl.onnx.import_graph(path)


@pytest.mark.parametrize(
    "entries",
    [{"location": x} for x in ("absent", "data", "pipe", "")]
    + [{"offset": x} for x in (-4, 12, 2**70, "one")]
    + [{"length": 2**40}],
    ids=str,
)
def test_external_weights_must_be_there(folder, entries):
    os.mkfifo(folder / "pipe")
    with pytest.raises(ValueError, match="the tensor 'w' can't be read"):
        owl.onnx.import_graph(saved(folder, **{"location": "data/inside"} | entries))


FOREIGN = {
    "no version": b"",
    "no graph": b"\x08\x07",
    "cut short": bytes_of(SUM)[:40],
    "torch.onnx.export": b"PK\x03\x04 a zip",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n",
    "gzip": gzip.compress(bytes_of(SUM)),
    "as text": str(model_of(SUM)).encode(),
    "GraphDef": b"\n\x10\n\x01x\x12\x0bPlaceholder",
}


@pytest.mark.parametrize("hint", FOREIGN)
def test_foreign_files(hint):
    with pytest.raises(ValueError, match=f"not an ONNX model: .*{hint}"):
        owl.onnx.import_graph(FOREIGN[hint])


def test_all_that_is_unknown_is_listed():
    text = """(string[1] s, float[1] x) => (y, t, u) {
        z = own.Fancy(x)  v = Unheard(z)  y = Cast<to=17>(v)  t = Identity(s)  u = Unheard(x) }"""
    with pytest.raises(NotImplementedError) as caught:
        owl.onnx.import_graph(bytes_of(text))
    kinds = [line.split(":")[0].strip() for line in str(caught.value).splitlines()[1:]]
    assert kinds == ["Cast with float8e4m3fn", "Identity with string", "Unheard", "own.Fancy"]


def test_unknown_meanings_are_refused():
    with pytest.raises(NotImplementedError, match=r"Add with the attribute broadcast"):
        owl.onnx.import_graph(bytes_of(SUM.replace("Add", "Add<broadcast=1>"), 6))
    with pytest.raises(NotImplementedError, match="Add of opset 999"):
        owl.onnx.import_graph(bytes_of(SUM, 999))


DOUBLING = "".join(
    f"{HEAD} F{i}(x) => (y) {{ z = own.F{i + 1}(x)  y = own.F{i + 1}(z) }}" for i in range(30)
)
MALFORMED = {
    "has a cycle": "{ y = Add(x, z)  z = Neg(y) }",
    "nothing defines 'z'": "{ y = Neg(z) }",
    "'y' is defined twice": "{ y = Neg(x)  y = Abs(x) }",
    "can't have 1 inputs": "{ y = Add(x) }",
    "lacks its input B": '{ y = Add(x, "") }',
    "lacks the attributes": "{ y = Cast(x) }",
    "of a wrong type": "{ y = Softmax<axis=1.5>(x) }",
    "calls itself": f"{{ y = own.F(x) }} {HEAD} F(x) => (y) {{ y = own.F(x) }}",
    "limit of 1,000,000 nodes": f"{{ y = own.F0(x) }} {DOUBLING}",
    "'w' can't be read": "<float[4] w = {1}> { y = Neg(w) }",
    "limit of 2..31": "<float[100000, 100000] w = {1}> { y = Neg(w) }",
}


@pytest.mark.parametrize("reason", MALFORMED)
def test_malformed_graphs(reason):
    with pytest.raises(ValueError, match=reason):
        owl.onnx.import_graph(bytes_of(f"(float[3] x) => (y) {MALFORMED[reason]}"))


@pytest.mark.parametrize(
    "node",
    ["ConstantOfShape(n)", "Expand(x, n)", "Tile(x, n)", "Pad(x, p)", 'Resize(x, "", "", n)'],
)
def test_a_few_bytes_cant_ask_for_all_memory(node):
    numbers = f"int64[1] n = {{{2**40}}}, int64[2] p = {{0, {2**40}}}"
    with pytest.raises(ValueError, match="beyond the limit"):
        owl.onnx.import_graph(bytes_of(f"(float[1] x) => (y) <{numbers}> {{ y = {node} }}"))([1])


def test_nodes_may_be_many_and_in_any_order():
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in reversed(range(2001)))
    assert owl.onnx.import_graph(bytes_of(f"(float v0) => (v2001) {{ {chain} }}"))(2) == [-2]


def test_damage_gives_only_ordinary_errors(rng):
    whole = bytes_of(
        """(float[1, 1, 4] x) => (y) <float[2, 1, 2] w = {1, 2, 3, 4}> {
        c = Conv<strides=[2], pads=[1, 1]>(x, w)  p = MaxPool<kernel_shape=[2]>(c)
        y = RMSNormalization(p, p) }""",
        23,
    )
    for _ in range(500):
        data = bytearray(whole)
        data[rng.integers(len(data))] = rng.integers(256)
        with suppress(IndexError, NotImplementedError, TypeError, ValueError):
            owl.onnx.import_graph(data)(np.ones((1, 1, 4)))
