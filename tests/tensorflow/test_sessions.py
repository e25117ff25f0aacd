"""Tensors, runs and variables."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import LAYOUTS, assert_close, assert_same
from support.processes import HUNG_AFTER, output_of
from support.tf_nodes import node, run

from owl import tensorflow as tf
from owl.tensorflow import Node, Type


def echo(x, value):
    return run(node("Identity", x, output_type=x.output_type), {x: value})


@pytest.mark.parametrize("dtype", "?bBhHiIqQefdFD")
def test_numbers_travel_both_ways(tf_graph, dtype):
    x = tf_graph.placeholder("x", None, dtype)
    for shape in [(), (0, 3), (2, 3), (1,) * 40]:
        value = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)
        assert_same(echo(x, value), value)
        assert_same(run(tf_graph.constant(value)), value)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_can_be_fed(tf_graph, layout):
    x, value = tf_graph.placeholder("x", (2, None), float), np.arange(6.0).reshape(2, 3)
    assert_same(echo(x, LAYOUTS[layout](value)), value)


def test_strings(tf_graph):
    x = tf_graph.placeholder("x", None, Type.STRING)
    joined = node("StringJoin", [x, tf_graph.constant("é")], output_type=str)
    texts = [[b"", b"zero\0"], [b"\xff" * 1000, b"a"]]
    assert echo(x, texts).tolist() == texts
    assert run(joined, {x: np.array(["a", "bc"])}).tolist() == ["aé".encode(), "bcé".encode()]
    assert echo(x, "one").item() == b"one"
    assert echo(x, []).shape == (0,)


@pytest.mark.parametrize("value", [np.arange(64.0), np.array([b"long text" * 9] * 2, object)])
def test_a_variable_keeps_what_it_was_fed(tf_graph, value):
    variable, fed = tf.Variable(tf_graph, "v", value[::-1]), value.copy()
    x, session = tf_graph.placeholder("x", value.shape, value.dtype), tf.Session(tf_graph)
    session.run([], {x: fed}, [variable.assign(x)])
    fed[:] = 0
    session.run([variable.value])[0][:] = 0
    assert_same(session.run([variable.value])[0], value)


def test_a_fetched_reference_is_a_copy(tf_graph):
    variable = Node.create(tf_graph, "v", "VariableV2", "f4", (), (), {"dtype": "f4", "shape": [2]})
    session = tf.Session(tf_graph)
    with pytest.raises(tf.TensorFlowError, match="uninitialized") as caught:
        session.run([variable])
    assert caught.value.code == "FAILED_PRECONDITION"
    session.run([], targets=[node("Assign", variable, (1.0, 2.0))])
    (before,) = session.run([variable])
    assert session.run([node("AssignAdd", variable, (1.0, 1.0))])[0].tolist() == [2, 3]
    assert before.tolist() == [1, 2]


def test_variables_are_distinct_and_each_session_has_its_own(tf_graph):
    a, first = tf.Variable(tf_graph, "v", 1.0), tf.Session(tf_graph)
    first.run([], targets=[a.assign(5)])
    b = tf.Variable(tf_graph, "v", 2.0)
    assert first.run([a.value, b.value], targets=[a.assign(b.value), b.assign(a.value)]) == [5, 2]
    assert first.run([a.value, b.value]) == [2, 5]
    assert tf.Session(tf_graph).run([a.value, b.value]) == [1, 2]
    for wrong in (tf_graph.constant(1), tf_graph.constant([1.0]), [1.0]):
        with pytest.raises((TypeError, ValueError), match=r"differs|has shape"):
            a.assign(wrong)


def test_a_linear_model_trains(tf_graph, rng):
    data, truth = rng.normal(size=(50, 3)).astype("f4"), np.array([[1], [-2], [0.5]], "f4")
    x, y = (tf_graph.placeholder(name, (None, n), "f4") for name, n in [("x", 3), ("y", 1)])
    w, b = (tf.Variable(tf_graph, "p", np.zeros(shape, "f4")) for shape in [(3, 1), ()])
    error = node("Sub", node("AddV2", node("MatMul", x, w.value), b.value), y)
    loss = node("Mean", node("Square", error), (0, 1))
    steps = [
        node("ResourceApplyGradientDescent", p.handle, 0.2, slope, output_type=Type.UNIT)
        for p, slope in zip((w, b), tf.gradients([loss], [w.value, b.handle]), strict=True)
    ]
    with tf.Session(tf_graph) as session:
        for _ in range(100):
            session.run([], {x: data, y: data @ truth + 3}, steps)
        weights, bias = session.run([w.value, b.value])
    assert_close(weights, truth, 1e-5)
    assert_close(bias, 3.0, 1e-5)


def test_control_inputs_run_first(tf_graph):
    count = tf.Variable(tf_graph, "count", 0)
    step, attributes = count.assign(count.value + 1), {"dtype": Type.INT64}
    later = Node.create(tf_graph, "y", "ReadVariableOp", int, [count.handle], [step], attributes)
    assert run(later) == 1


def test_config_and_target(tf_graph):
    one_thread = b"\x10\x01\x28\x01"
    assert tf.Session(tf_graph, config=one_thread, target="").run([tf_graph.constant(1)]) == [1]
    with pytest.raises(tf.TensorFlowError, match="ConfigProto"):
        tf.Session(tf_graph, config=b"junk")
    with pytest.raises(tf.TensorFlowError, match="No session factory"):
        tf.Session(tf_graph, target="no target at all")


def foreign():
    return tf.Graph().placeholder("x", [2], np.int32)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (
            lambda s, x: s.run([x], {x: [1, 2, 3]}),
            ValueError,
            r"\(2,\), but its value has .*\(3,\)",
        ),
        (lambda s, x: s.run([x], {x: np.ones(2)}), TypeError, "'x': expected int32, but got float"),
        (lambda s, x: s.run([x], {x: [0.5, 1]}), TypeError, "expected int32"),
        (lambda s, x: s.run([x], {x: [2**40, 1]}), ValueError, "out of bounds"),
        (lambda s, x: s.run([x], {x: None}), TypeError, "NoneType"),
        (lambda s, x: s.run([x], {"x": [1, 2]}), TypeError, "expected a Node"),
        (lambda s, x: s.run([x], {foreign(): [1, 2]}), ValueError, "another graph"),
        (lambda s, x: s.run([-x]), tf.TensorFlowError, "must feed a value"),
        (lambda s, x: s.run([1 // x], {x: [1, 0]}), tf.TensorFlowError, "division by zero"),
        (lambda s, x: s.run([None]), TypeError, "NoneType"),
        (lambda s, x: s.run(x), TypeError, "list of nodes"),
        (lambda s, x: s.run([foreign()]), ValueError, "another graph"),
        (lambda s, x: s.run([], targets=[None]), TypeError, "NoneType"),
        (lambda s, x: s.run([], targets=[foreign()]), ValueError, "another graph"),
        (lambda s, x: s.run([tf.Variable(x.graph, "v", 0).handle]), TypeError, "can't be fetched"),
        (lambda s, x: copy.deepcopy(s), TypeError, "can't be copied"),
    ],
)
def test_misuse_leaves_the_session_usable(tf_graph, call, kind, message):
    x, session = tf_graph.placeholder("x", [2], np.int32), tf.Session(tf_graph)
    with pytest.raises(kind, match=message):
        call(session, x)
    assert session.run([x], {x: [1, 2]})[0].tolist() == [1, 2]


def test_a_session_outlives_the_names_for_its_graph_but_not_close():
    y = tf.Graph().constant(2.0)
    session = tf.Session(y.graph)
    gc.collect()
    assert (session.run([y]), session.run([])) == ([2], [])
    session.close()
    session.close()
    with pytest.raises(ValueError, match="the session is closed"):
        session.run([y])


def test_a_finaliser_in_a_garbage_cycle_may_close_a_session():
    closed = []

    class Holder:
        def __del__(self):
            closed.append(self.session.close())

    session = tf.Session(tf.Graph())
    holder = Holder()
    holder.session, holder.itself = session, holder
    del session, holder
    gc.collect()
    assert closed == [None]


def test_threads_build_run_and_close_at_once(tf_graph):
    x, session = tf_graph.placeholder("x", (), float), tf.Session(tf_graph)

    def work(i):
        if i == 40:
            session.close()
        try:
            return session.run([x + i], {x: 1})[0] == i + 1
        except (ValueError, tf.TensorFlowError) as error:
            return "closed" in str(error) or error.code == "CANCELLED"

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(60)))


def test_forked_children():
    script = f"""
        import os, signal, warnings
        from owl import tensorflow as tf
        warnings.simplefilter("ignore", DeprecationWarning)

        def in_a_child(*calls):
            if os.fork() == 0:
                signal.alarm({HUNG_AFTER})
                for call in calls:
                    try:
                        print(call(), flush=True)
                    except RuntimeError as error:
                        print("spawn" in str(error), flush=True)
                os._exit(0)
            assert os.wait()[1] == 0

        graph = tf.Graph()
        y = graph.constant(7)
        in_a_child(lambda: tf.Session(graph).run([y])[0])
        session = tf.Session(graph)
        session.run([y])
        in_a_child(lambda: session.run([y]), lambda: tf.Session(graph), tf.Graph, session.close)
        print(session.run([y])[0])
    """
    assert output_of(script).split() == ["7", "True", "True", "True", "None", "7"]


def test_a_constant_that_decided_a_shape_cannot_be_fed(tf_graph):
    x, shape = tf_graph.constant(np.arange(6.0)), tf_graph.constant([2, 3])
    same = node("Identity", shape, output_type=shape.output_type)
    mean = node("Reshape", x, same, output_type=x.output_type).mean(0)
    for fed in (shape, same):
        with pytest.raises(ValueError, match="the shape of 'reshape' was inferred"):
            run(mean, {fed: [3, 2]})
    assert_same(run(shape * 2, {shape: [3, 2]}), [6, 4])
    assert_same(run(mean, {x: np.ones(6)}), np.ones(3))


@pytest.mark.parametrize(
    ("source", "as_shape", "value"),
    [
        (lambda g: g.constant([2.0, 3]), lambda x: x.astype(np.int64), [3.0, 2]),
        (lambda g: g.constant([True, False]), lambda x: np.where(x, 2, 3), [False, True]),
        (
            lambda g: node("Shape", g.placeholder("p", [2, 3], float), output_type=np.int32) * 1.0,
            lambda x: x.astype(np.int64),
            [3.0, 2],
        ),
        (
            lambda g: Node.create(
                g, "rows", "Unpack", np.int64, [g.constant([[1, 6], [2, 3]])], (), {"num": 2}, 1
            ),
            lambda x: x,
            [3, 2],
        ),
    ],
)
def test_whatever_decided_a_shape_cannot_be_fed(tf_graph, source, as_shape, value):
    x, fed = tf_graph.constant(np.arange(6.0)), source(tf_graph)
    matrix = node("Reshape", x, as_shape(fed), output_type=x.output_type)
    with pytest.raises(ValueError, match="the shape of 'reshape' was inferred"):
        run(matrix.mean(0), {fed: value})
    assert_same(run(matrix.mean(0), {fed: value, matrix: np.ones((2, 3))}), np.ones(3))
