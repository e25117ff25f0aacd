"""Files with valid checksums whose graphs owl would never have built."""

import random

import numpy as np
import pytest
from support.arrays import assert_same
from support.mutants import joined, mutant, split

import owl
from owl import graph
from owl import maths as M


@pytest.fixture
def reload(tmp_path):
    def load(content):
        (tmp_path / "changed").write_bytes(content)
        return graph.load(tmp_path / "changed")

    return load


@pytest.fixture
def saved(tmp_path):
    def save(f, *args):
        owl.compile(f).graph(*args).optimise().save(tmp_path / "original")
        return (tmp_path / "original").read_bytes()

    return save


@pytest.mark.parametrize(
    ("axes", "shape"),
    [([-1], [2, 3]), ([1, 1], [2]), ([1, 2], [2]), ([1, 0], []), ([], [2, 3])],
)
def test_a_reduction_over_impossible_axes(saved, reload, axes, shape):
    header = split(saved(lambda x: M.sum(x, 1), np.ones((2, 3))))
    header["nodes"][-1] |= {"shape": shape, "settings": {"axes": axes, "keepdims": False}}
    with pytest.raises(ValueError, match="distinct axes"):
        reload(joined(header))


def test_a_flag_for_an_index(saved, reload):
    header = split(saved(lambda x: x[1], np.ones(3)))
    next(n for n in header["nodes"] if n["op"] == "slice")["settings"]["index"] = [True]
    with pytest.raises(ValueError, match="flag for an index"):
        reload(joined(header))


@pytest.mark.parametrize("inputs", [[0], [0, 1, 1]])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_wrong_number_of_operands(saved, reload, shape, inputs):
    x = np.ones(shape)
    header = split(saved(M.atan2, x, x))
    header["nodes"][-1]["inputs"] = inputs
    with pytest.raises(ValueError, match=r"can't take|doesn't fit"):
        reload(joined(header))(x, x)


@pytest.mark.parametrize("shape", [[2**40 + 1], [2**21, 2**21], [0, 2**62], [1] * 65])
def test_sizes_past_the_limit_are_not_loaded(saved, reload, shape):
    header = split(saved(M.sin, np.ones(3)))
    for node in header["nodes"]:
        node["shape"] = shape
    with pytest.raises(ValueError, match="at most 64 axes and 2"):
        reload(joined(header))


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    largest, larger = graph.var("x", 2**40), graph.var("x", 2**40 + 1)
    graph.Graph([largest], [largest[0]]).save(tmp_path / "g")
    with pytest.raises(ValueError, match="at most 64 axes and 2"):
        graph.Graph([larger], [larger[0]]).save(tmp_path / "g")
    assert_same(graph.load(tmp_path / "g").inputs[0].shape, [2**40])


def network(x, kernel, bias, weights):
    y = M.max_pool2d(M.relu(M.conv2d(x, kernel) + bias), 2, 2).reshape(2, -1)
    y[0, 1:3] = y[1, [5, 0]]
    return M.sum(M.softmax(M.dot(y, weights)) * np.concatenate([bias[:1], bias[::-4]]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("f", [network, owl.grad(network, range(4))], ids=["value", "gradient"])
def test_mutants_are_refused_or_give_what_they_declare(saved, reload, f):
    """`make sanitize` also sees that each stays inside its buffers."""
    shapes = (2, 4, 4, 3), (3, 3, 3, 8), 8, (32, 3)
    content, chance = saved(f, *(np.ones(shape, np.float32) for shape in shapes)), random.Random(0)
    ran = 0
    for _ in range(200):
        try:
            g = reload(mutant(content, chance))
        except ValueError:
            continue
        if max(node.size for node in g.nodes) > 10**6:
            continue
        try:
            results = g(*(np.ones(x.shape, x.dtype) for x in g.inputs))
        except (ValueError, TypeError, IndexError, OverflowError, MemoryError):
            continue
        assert [np.shape(y) for y in results] == [y.shape for y in g.outputs]
        ran += 1
    assert 20 < ran < 180
