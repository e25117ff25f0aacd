"""Operations whose details are easy to lose: ranges, assertions, random draws and ties."""

import numpy as np
import pytest
from support.arrays import assert_close, assert_same

import owl
from owl import maths as M
from owl import tensorflow as tf

X = np.array([1.0, 2.0])


def run(graph, node, feeds=None):
    with tf.Session(graph) as session:
        return session.run([node], feeds=feeds or {})[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "bounds",
    [(0, 0.3, 0.1), (0.1, 1, 0.1), (1, -0.2, -0.3), (0, 1.2, 0.4), (0, 70, 0.7), (2, 2, 1)],
)
def test_a_range_counts_as_tensorflow_does(tf_graph, dtype, bounds):
    inputs = [tf_graph.constant(dtype(x)) for x in bounds]
    expected = run(tf_graph, tf.Node.create(tf_graph, "y", "Range", dtype, inputs))
    (actual,) = tf.import_graph(tf_graph.to_graph_def(), [], ["y"])()
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


def test_a_check_survives_export_and_import():
    f = owl.compile(lambda x: owl.numpy.asarray_chkfinite(x) * 2)
    data = tf.export_graph(f.graph(X))
    with tf.Graph.from_graph_def(data) as graph, pytest.raises(tf.TensorFlowError, match="NaN"):
        run(graph, graph.node("output_0"), {graph.node("x0"): X * np.nan})
    model = tf.import_graph(data, ["x0"], ["output_0"])
    assert_same(model(X)[0], 2 * X)
    for f in (model, owl.value_and_grad(lambda x: model(x)[0].sum())):
        with pytest.raises(ValueError, match=r"assertion .* failed: .*infinities or NaN"):
            f(X * np.nan)


def test_each_run_draws_anew(tf_graph):
    x = tf_graph.placeholder("x", [4000], np.float32)
    ad = owl.Algodiff(tf.Backend(tf_graph))
    kept, slope = ad.vjp(lambda x: M.dropout(x, 0.25), x)
    nodes = [kept, slope(np.ones(4000))[0], ad.maths.gaussian(4000, 2, 3), M.dropout(x, seed=1)]
    with tf.Session(tf_graph) as session:
        first, second = (session.run(nodes, feeds={x: np.ones(4000, np.float32)}) for _ in range(2))
    assert [np.array_equal(a, b) for a, b in zip(first, second, strict=True)] == [0, 0, 0, 1]
    assert_same(first[0], first[1])
    moments = [np.mean(first[0] == 0), first[2].mean() / 8, first[2].std() / 12]
    np.testing.assert_allclose(moments, 0.25, atol=0.04)


@pytest.mark.parametrize("relu", [False, True])
def test_tied_maxima_are_never_counted_twice(tf_graph, rng, relu):
    x = tf_graph.placeholder("x", (1, 4, 2, 2, 1), np.float32)
    window = {"ksize": (1, 2, 2, 2, 1), "strides": (1, 2, 2, 2, 1), "padding": "VALID"}
    source = M.relu(x) if relu else x
    y = tf.Node.create(tf_graph, "y", "MaxPool3D", np.float32, [source], attributes=window)
    (slope,) = tf.gradients([y], [x])
    data = rng.normal(size=x.shape).astype(np.float32)
    data[:, :2] = -abs(data[:, :2])
    expected = owl.grad(lambda x: M.max_pool3d(M.relu(x) if relu else x, 2, 2).sum())(data)
    assert_close(run(tf_graph, slope, {x: data}), expected)
    with pytest.raises(tf.TensorFlowError, match="two maxima"):
        run(tf_graph, slope, {x: np.ones_like(data)})
