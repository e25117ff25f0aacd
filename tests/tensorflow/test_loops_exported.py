"""owl's loops and branches, run by TensorFlow."""

import numpy as np
import pytest
from support.arrays import assert_close
from support.travellers import LOOPS, X

import owl
from owl import tensorflow as tf


def assert_same_runs(f, x, nodes):
    with tf.Session(x.graph) as session:
        for point in (X, -3 * X):
            for actual, expected in zip(session.run(nodes, {x: point}), f(point), strict=True):
                assert_close(actual, expected, 1e-10)


@pytest.mark.parametrize("name", LOOPS)
def test_the_backend(name, tf_graph):
    f, x = owl.value_and_grad(LOOPS[name]), tf_graph.placeholder("x", X.shape, np.float64)
    assert_same_runs(f, x, list(f(x)))


@pytest.mark.parametrize("name", ["scan", "while"])
def test_an_exported_second_derivative(name):
    def f(x):
        return [owl.hessianv(LOOPS[name])(x, np.ones(X.shape))]

    graph = tf.Graph.from_graph_def(tf.export_graph(owl.compile(f).graph(X)))
    assert_same_runs(f, graph.node("x0"), [graph.node("output_0")])


@pytest.mark.parametrize("name", LOOPS)
def test_there_and_back(name):
    f = LOOPS[name]
    data = tf.export_graph(owl.compile(f).graph(X))
    graph = tf.Graph.from_graph_def(data)
    assert_same_runs(lambda x: [f(x)], graph.node("x0"), [graph.node("output_0")])
    model = tf.import_graph(data, ["x0"], ["output_0"])
    assert_close(owl.grad(lambda x: model(x)[0])(-X), owl.grad(f)(-X))


def test_a_long_scan_is_not_unrolled(tf_graph):
    def f(x, length=5000):
        return owl.scan(lambda y, _: (y + x * y, None), x, length=length)[0]

    short, long = (
        tf.export_graph(owl.compile(owl.grad(g)).graph(1e-4)) for g in (lambda x: f(x, 50), f)
    )
    assert len(long) < 1.05 * len(short)
    model = tf.import_graph(long, ["x0"], ["output_0"])
    assert_close(model(1e-4)[0], owl.grad(f)(1e-4))
    assert_close(np.asarray(f(tf_graph.constant(1e-4))), f(1e-4))


def test_a_loop_added_after_a_run_and_a_check_inside_it(tf_graph):
    at = tf_graph.placeholder("at", (2,), np.int64)
    with tf.Session(tf_graph) as session:
        session.run([at + 1], {at: np.array([0, 1])})
        table = tf_graph.constant(X[:, 0])
        total = owl.scan(lambda total, i: (total + table[i], None), 0.0, at)[0]
        assert session.run([total], {at: np.array([0, 2])}) == [2]
        with pytest.raises(tf.TensorFlowError, match="out of range"):
            session.run([total], {at: np.array([0, 5])})
