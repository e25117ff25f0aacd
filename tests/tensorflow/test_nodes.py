"""Types, graphs and nodes."""

import copy
import pickle

import numpy as np
import pytest
from support.arrays import assert_close, assert_same
from support.tf_nodes import node, run

import owl
from owl import tensorflow as tf
from owl.tensorflow import Node, Shape, Type


@pytest.fixture
def x(tf_graph):
    return tf_graph.placeholder("x", (4, 3), np.float32)


def reloaded(y):
    return tf.Graph.from_graph_def(y.graph.to_graph_def()).node(y.unique_name)


def test_types():
    for dtype in map(np.dtype, "?bBhHiIqQefdFD"):
        assert Type(dtype).dtype == np.dtype(Type(dtype)) == dtype
    assert (Type(">f4"), Type(str), Type("S3"), Type(2)) == (
        Type.FLOAT,
        Type.STRING,
        Type.STRING,
        Type.DOUBLE,
    )
    for nothing in (99, None, "datetime64[s]"):
        with pytest.raises(ValueError, match="not a valid Type"):
            Type(nothing)


def test_members(tf_graph, x):
    axis, first = tf_graph.constant(1, Type.INT32), Node.create(tf_graph, "go", "NoOp", Type.UNIT)
    y = Node.create(tf_graph, "y", "ConcatV2", Type.FLOAT, [[x, x], axis], [first], {"N": 2})
    assert (y.name, y.op_name, y.output_type, y.shape) == ("y", "ConcatV2", Type.FLOAT, (4, 6))
    assert (y.inputs, y.flat_inputs, y.control_inputs) == ([[x, x], axis], [x, x, axis], [first])
    assert (dict(y.attributes), y.output_idx, y.is_real, axis.is_real) == (
        {"N": 2},
        None,
        True,
        False,
    )
    assert tf.capi.TF_OperationName(y.operation) == b"y"
    assert (y.output.oper, y.output.index) == (y.operation, 0)
    assert x.id < axis.id < y.id == tf_graph.node("y").id
    assert tf_graph.nodes == [x, axis, first, y]

    read = reloaded(y)
    assert read != y
    assert [[item.name for item in read.inputs[0]], read.inputs[1].name] == [["x", "x"], "constant"]
    assert [repr(item) for item in read.control_inputs] == ["Node(go: NoOp, UNIT)"]
    assert read.attributes == {"N": 2, "T": Type.FLOAT, "Tidx": Type.INT32}


def test_a_node_never_changes(tf_graph):
    value = np.arange(3.0)
    y = tf_graph.constant(value)
    value[0] = 7
    y.inputs.append(y)
    with pytest.raises(AttributeError):
        y.name = "other"
    with pytest.raises(TypeError):
        y.attributes["value"] = value
    with pytest.raises(ValueError, match="read-only"):
        y.attributes["value"][0] = 7
    assert y.inputs == []
    assert_same(run(copy.deepcopy(y)), np.arange(3.0))


def test_a_taken_name_gains_a_number(tf_graph, x):
    twin = tf_graph.placeholder("x", None, np.int32)
    assert (twin.name, twin.shape, tf_graph.node("x")) == ("x", None, x)
    assert tf_graph.node(twin.unique_name) == twin != x


def test_several_outputs(tf_graph):
    values = tf_graph.constant([3.0, 9, 5], np.float32)
    pieces = node("SplitV", values, (1, 2), 0, num_split=2)
    second = pieces.set_output_idx(1)
    assert (second.id, second.output_idx, second.shape, pieces.shape) == (pieces.id, 1, (2,), (1,))
    assert tf_graph.node("splitv:1") == second != pieces == second.set_output_idx(None)
    assert_same(run(second), [9, 5], np.float32)
    places = node("TopKV2", values, 2).set_output_idx_and_output_type(1, Type.INT32)
    direct = Node.create(tf_graph, "top", "TopKV2", np.int32, places.inputs, output_idx=1)
    assert run(places).tolist() == run(direct).tolist() == [1, 2]
    with pytest.raises(TypeError, match=r"is Type\.FLOAT, not Type\.INT32"):
        places.set_output_idx(0)


def test_extract(tf_graph, x):
    assert (x.extract(np.float32), x.extract(Type.DOUBLE), x.extract_exn(Type.FLOAT)) == (
        x,
        None,
        x,
    )
    with pytest.raises(TypeError, match=r"not Type\.DOUBLE"):
        x.extract_exn(Type.DOUBLE)
    variant = tf_graph.placeholder("variant", (), Type.VARIANT)
    assert variant.extract(Type.VARIANT) is variant


def test_get_attr(tf_graph):
    image = tf_graph.placeholder("image", (1, 4, 4, 1), np.float32)
    y = node(
        "Conv2D",
        image,
        np.ones((1, 1, 1, 1)),
        strides=[1, 2, 2, 1],
        padding="SAME",
        use_cudnn_on_gpu=False,
    )
    getters = y.get_attr_bool, y.get_attr_int, y.get_attr_int_list, y.get_attr_string
    for name, expected in [
        ("use_cudnn_on_gpu", [False, None, None, None]),
        ("strides", [None, None, [1, 2, 2, 1], None]),
        ("padding", [None, None, None, "SAME"]),
        ("dilations", [None] * 4),
    ]:
        assert [get(name) for get in getters] == expected
    assert node("Pack", [image], axis=-1).get_attr_int("axis") == -1
    assert reloaded(y).get_attr_int_list("dilations") == [1, 1, 1, 1]


def test_attributes_survive_a_graph_def(tf_graph, x):
    shapes = [Shape([2, None]), Shape([]), Shape(None)]
    queue = {"component_types": [Type.FLOAT, Type.STRING, Type.BOOL], "shapes": shapes}
    queue |= {"capacity": -1, "container": "été", "shared_name": b"\xff\0"}
    text = tf_graph.constant(["a"])
    for y in [
        Node.create(tf_graph, "queue", "PaddingFIFOQueueV2", Type.RESOURCE, attributes=queue),
        node("LeakyRelu", x, alpha=2),
        node("Bucketize", x, output_type=np.int32, boundaries=np.array([-0.5, 1])),
        node("Squeeze", x, squeeze_dims=[]),
        node("Cumsum", x, 0, exclusive=True),
        node("StringFormat", [text], output_type=str, template="<%s>", summarize=2**40),
        node("ParseSingleExample", tf_graph.constant(b""), [], output_type=np.int64, **PARSED),
    ]:
        assert {name: reloaded(y).attributes[name] for name in y.attributes} == y.attributes


PARSED = {
    "num_sparse": 2,
    "sparse_keys": ["a", ""],
    "dense_keys": [],
    "sparse_types": [Type.FLOAT, Type.INT64],
    "dense_shapes": [],
}


def test_operators_and_maths(tf_graph, x, rng):
    def f(x):
        y = np.ones(3, np.float32) / (1 + x[::-1] ** 2) - np.sin(-x) * abs(x) % 2
        y = np.concatenate([y, np.where(x > 0, np.sum(x), np.mean(x, axis=0))], 1)[:, 2:5]
        return owl.maths.where((x > 0) & ~(x >= 1), y, 0) @ x[0]

    value = rng.normal(size=(4, 3)).astype(np.float32)
    assert_close(run(f(x), {x: value}), f(value), 1e-6)
    assert float(tf_graph.constant(3.0) * 2) == 6
    with pytest.raises(TypeError, match="a Node can't be changed"):
        np.add(x, 1, out=x)


def test_equality_never_passes_for_a_mask(tf_graph, x):
    value = np.eye(4, 3, dtype=np.float32)
    for f in (lambda x: np.where(x == 0, 7, +x), lambda x: x * (x != [1, 0, 0])):
        assert_same(run(f(x), {x: value}), f(value))
    for use in (lambda mask: np.where(mask, x, 0), lambda mask: x * mask):
        for mask in (x == -x, x != -x):
            with pytest.raises(TypeError, match=r"np\.equal"):
                use(mask)
    assert x not in [None, "x", [], [x], -x]


def placeholder(graph, name="p", output_type=Type.FLOAT, **attributes):
    attributes = {"dtype": Type.FLOAT} | attributes
    return Node.create(graph, name, "Placeholder", output_type, attributes=attributes)


def foreign():
    return tf.Graph().placeholder("x", (4, 3), np.float32)


MISUSES = {
    "negative size": (lambda g, x: placeholder(g, shape=[-2]), ValueError, "negative size"),
    "overflow": (lambda g, x: placeholder(g, shape=[2**62, 4]), ValueError, "too large"),
    "rank 300": (lambda g, x: placeholder(g, shape=[1] * 300), ValueError, "too large"),
    "dtype 99": (lambda g, x: placeholder(g, dtype=99), TypeError, "expected the Type"),
    "unknown attribute": (lambda g, x: placeholder(g, shap=[1]), TypeError, "no attribute 'shap'"),
    "mistyped attribute": (lambda g, x: node("Pack", [x], axis=0.5), TypeError, "'axis' of Pack"),
    "huge attribute": (lambda g, x: node("Pack", [x], axis=2**64), ValueError, "64 bits"),
    "no type": (lambda g, x: Node.create(g, "p", "Placeholder", "f4"), TypeError, "'dtype'"),
    "missing attribute": (lambda g, x: node("MaxPool", x), tf.TensorFlowError, "missing attr"),
    "space": (lambda g, x: placeholder(g, "a b"), ValueError, "can't name a node"),
    "null character": (lambda g, x: g.node("x\0y"), ValueError, "null character"),
    "declared type": (lambda g, x: placeholder(g, "p", Type.INT32), TypeError, "not Type.INT32"),
    "declared unit": (lambda g, x: placeholder(g, "p", Type.UNIT), TypeError, "not Type.UNIT"),
    "unknown op": (lambda g, x: node("Frobnicate", x), tf.TensorFlowError, "not registered"),
    "too few inputs": (lambda g, x: node("Mul", x), TypeError, r"inputs \[x, y\]"),
    "single for a list": (lambda g, x: node("AddN", x), TypeError, r"\[\[inputs, \.\.\.\]\]"),
    "shapes": (lambda g, x: node("MatMul", x, x), tf.TensorFlowError, "Dimensions must be equal"),
    "null input": (lambda g, x: Node.create(g, "y", "Neg", "f4", [None]), TypeError, "NoneType"),
    "bare input": (lambda g, x: Node.create(g, "y", "Neg", "f4", x), TypeError, "list of nodes"),
    "foreign input": (lambda g, x: node("Mul", x, foreign()), ValueError, "another graph"),
    "foreign operand": (lambda g, x: x * foreign(), ValueError, "another graph"),
    "null control": (
        lambda g, x: Node.create(g, "y", "NoOp", Type.UNIT, (), [None]),
        TypeError,
        "NoneType",
    ),
    "foreign control": (
        lambda g, x: Node.create(g, "y", "NoOp", Type.UNIT, (), [foreign()]),
        ValueError,
        "another graph",
    ),
    "created index": (
        lambda g, x: Node.create(g, "y", "Neg", "f4", [x], output_idx=1),
        IndexError,
        "no output 1",
    ),
    "index": (lambda g, x: x.set_output_idx(1), IndexError, "no output 1"),
    "negative index": (lambda g, x: x.set_output_idx(-1), IndexError, "no output -1"),
    "named index": (lambda g, x: g.node("x:1"), KeyError, "1 outputs"),
    "missing name": (lambda g, x: g.node("y"), KeyError, "no node 'y'"),
    "null output": (
        lambda g, x: Node.create_gradient(g, tf.capi.TF_Output(), "f4"),
        ValueError,
        "null",
    ),
    "gradient's index": (
        lambda g, x: Node.create_gradient(g, tf.capi.TF_Output(x.operation, 5), "f4"),
        IndexError,
        "no output 5",
    ),
    "no graph": (lambda g, x: placeholder(None), TypeError, "expected an owl.tensorflow.Graph"),
    "no kernel": (
        lambda g, x: node("BitwiseAnd", x, x),
        NotImplementedError,
        "no CPU kernel for BitwiseAnd with T=Type.FLOAT",
    ),
    "constant's type": (
        lambda g, x: Node.create(
            g, "c", "Const", "i4", (), (), {"dtype": "i4", "value": np.ones(1)}
        ),
        TypeError,
        "expected int32, but got float64",
    ),
    "objects": (lambda g, x: g.constant([None]), TypeError, "str or bytes"),
    "junk": (lambda g, x: tf.Graph.from_graph_def(b"junk"), tf.TensorFlowError, "GraphDef"),
    "path": (lambda g, x: tf.Graph.from_graph_def("model.pb"), TypeError, "read_bytes"),
    "branch": (lambda g, x: bool(x), TypeError, "no value until a session"),
    "copy": (lambda g, x: copy.copy(g), TypeError, "to_graph_def"),
    "pickle": (lambda g, x: pickle.dumps(x), TypeError, "to_graph_def"),
}


@pytest.mark.parametrize("name", MISUSES)
def test_misuse_raises_and_leaves_the_graph_alone(tf_graph, x, name):
    call, kind, message = MISUSES[name]
    with pytest.raises(kind, match=message):
        call(tf_graph, x)
    assert tf_graph.nodes == [x]


def test_an_operation_without_outputs(tf_graph):
    nothing = Node.create(tf_graph, "nothing", "NoOp", Type.UNIT)
    for call in (lambda: nothing.shape, lambda: run(nothing), lambda: node("AddN", [nothing])):
        with pytest.raises(TypeError, match="has no value"):
            call()


def test_use_after_close(tf_graph, x):
    session, read = tf.Session(tf_graph), reloaded(x * x)
    for graph in (tf_graph, tf_graph, read.graph):
        graph.close()
    for call in [
        tf_graph.to_graph_def,
        lambda: tf_graph.node("x"),
        lambda: tf_graph.constant(1),
        lambda: tf.Session(tf_graph),
        lambda: session.run([x]),
        lambda: tf.gradients([x], [x]),
        lambda: x * x,
        lambda: x.output,
        lambda: read.shape,
        lambda: read.inputs,
        lambda: read.control_inputs,
        lambda: read.attributes,
    ]:
        with pytest.raises(ValueError, match="the graph is closed"):
            call()
    assert repr(x) == "Node(x: Placeholder, FLOAT)"
