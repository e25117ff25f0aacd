"""TensorFlow's own gradients: right, or refused."""

import numpy as np
import pytest
from scipy.special import softmax
from support.arrays import assert_close, assert_same
from support.tf_nodes import node, numbers, run

from owl import tensorflow as tf
from owl.tensorflow import Node, _gradients

IMAGE = numbers(1, 4, 4, 2)
SLIDING = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def test_two_orders_with_unknown_sizes(tf_graph):
    x, value = tf_graph.placeholder("x", [None], "f4"), numbers(3)
    (slope,) = tf.gradients([node("Sin", x)], [x])
    assert (slope.name, slope.op_name, slope.inputs, slope.is_real) == ("gradient",) * 2 + (
        [],
        True,
    )
    assert_close(run(slope, {x: value}), np.cos(value), 1e-6)
    assert_close(run(tf.gradients([slope], [x])[0], {x: value}), -np.sin(value), 1e-6)


def test_seeds_and_overlapping_lists(tf_graph):
    x = tf_graph.constant([1.0, 2.0])
    square = x * x
    seeds = [tf_graph.constant(seed, float) for seed in ([1, 0], [0, 1], [1, 1])]
    slopes = tf.gradients([square, square * x, x], [x, square, x], seeds=seeds)
    assert_same(tf.Session(tf_graph).run(slopes), [[3.0, 13], [1, 2], [3, 13]])


def test_the_same_y_twice(tf_graph):
    x = tf_graph.constant(3.0)
    assert run(tf.gradients([x * x, x * x], [x])[0]) == 12


def test_create_gradient_wraps_the_c_function(tf_graph):
    x, status, slope = tf_graph.constant(3.0), tf.capi.TF_NewStatus(), tf.capi.TF_Output()
    tf.capi.TF_AddGradients(tf_graph.address, (x * x).output, 1, x.output, 1, None, status, slope)
    tf.capi.TF_DeleteStatus(status)
    assert run(Node.create_gradient(tf_graph, slope, tf.Type.DOUBLE)) == 6


def cross_entropy(logits, labels):
    return node("SoftmaxCrossEntropyWithLogits", logits, labels)


def on_complex(op_name, *others):
    return lambda x: node("Real", node(op_name, x * 1j, *others, output_type="c8"))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (
            lambda x: node("Conv2D", x, numbers(2, 2, 2, 1), dilations=[1, 2, 2, 1], **SLIDING),
            "dil",
        ),
        (
            lambda x: node(
                "Conv2D",
                x,
                numbers(2, 2, 2, 1),
                strides=[1, 1, 1, 1],
                padding="EXPLICIT",
                explicit_paddings=[0, 0, 1, 1, 1, 1, 0, 0],
            ),
            "explicit_paddings",
        ),
        (lambda x: node("LRN", x, depth_radius=1), "depth_radius=1"),
        (lambda x: node("LogSoftmax", x), "only for a matrix"),
        (lambda x: node("Atan2", numbers(2, 4, 4, 2), x), "broadcasting"),
        (lambda x: node("PadV2", x, np.ones((4, 2), int), x[0, 0, 0, 0]), "constant_values"),
        (lambda x: node("FusedBatchNormV3", x, *[x[0, 0, 0]] * 4, is_training=False), "mean"),
        (lambda x: node("SoftmaxCrossEntropyWithLogits", x[0, 0], IMAGE[0, 0]), "sum to 1"),
        (lambda x: cross_entropy(IMAGE[0, 0], x[0, 0]).set_output_idx(1), "second output"),
        (lambda x: node("FusedBatchNormV3", x, *[numbers(2)] * 4).set_output_idx(1), "the first"),
        (lambda x: node("ScaleAndTranslate", x, (3, 3), x[0, 0, 0], (0.0, 0.0)), "scale"),
        (lambda x: node("ClipByValue", x, 1.0, 0.0), "in order"),
        (lambda x: node("DynamicStitch", [x.graph.constant([0], "i4")] * 2, [x, -x]), "distinct"),
        *[(on_complex(name), "complex") for name in ("Acos", "Atan", "Sign")],
        (on_complex("Prod", 0), "complex"),
        (on_complex("SquaredDifference", np.complex64(1)), "complex"),
    ],
)
def test_wrong_gradients_are_refused(tf_graph, f, message):
    x, weight = tf_graph.placeholder("x", IMAGE.shape, "f4"), tf_graph.constant(1, "f4")
    y = f(x)
    with pytest.raises(NotImplementedError, match=message):
        tf.gradients([y * weight], [x])
    if "sum" not in message:  # an operation that is not on the way does no harm
        assert tf.gradients([y * weight], [weight])[0].is_real


def test_fed_labels_are_checked_when_they_arrive(tf_graph):
    logits, labels = tf_graph.constant(numbers(2, 3)), tf_graph.placeholder("y", (None, 3), "f4")
    (slope,) = tf.gradients([node("SoftmaxCrossEntropyWithLogits", logits, labels)], [logits])
    one_hot = np.eye(2, 3, dtype="f4")
    assert_close(run(slope, {labels: one_hot}), softmax(numbers(2, 3), 1) - one_hot, 1e-6)
    with pytest.raises(tf.TensorFlowError, match="sum to 1"):
        run(slope, {labels: 2 * one_hot})


def test_labels_are_summed_after_broadcasting(tf_graph):
    logits = tf_graph.placeholder("x", (2, 3), "f4")
    (slope,) = tf.gradients([cross_entropy(logits, np.ones((2, 1)))], [logits])
    with pytest.raises(tf.TensorFlowError, match="sum to 1"):
        run(slope, {logits: numbers(2, 3)})


def test_conditions_that_hold_change_nothing(tf_graph):
    x, places = tf_graph.constant(numbers(2)), tf_graph.constant([1, 0], "i4")
    y = node("ClipByValue", node("DynamicStitch", [places], [x * 0.5]), 0.0, 2.0)
    assert_same(run(tf.gradients([y], [x])[0]), [0.5, 0.5], "f4")


def test_seeds_of_unknown_shape_are_checked_when_they_arrive(tf_graph):
    x, seed = (tf_graph.placeholder(name, None, "f4") for name in ("x", "seed"))
    (slope,) = tf.gradients([node("Neg", x)], [x], seeds=[seed])
    assert_same(run(slope, {x: [1, 2], seed: [3, 4]}), [-3, -4], "f4")
    for wrong in (1, [1], np.ones((2, 2), "f4")):
        with pytest.raises(tf.TensorFlowError, match="must have the shape"):
            run(slope, {x: [1, 2], seed: wrong})


@pytest.mark.parametrize("op_name", ["Floor", "StopGradient", "ZerosLike"])
def test_no_gradient_arrives(tf_graph, op_name):
    x = tf_graph.constant(numbers(2))
    with pytest.raises(ValueError, match="no gradient reaches 'constant'"):
        tf.gradients([node(op_name, x)], [x])


def test_sign_at_second_order(tf_graph):
    x = tf_graph.constant(numbers(2))
    (slope,) = tf.gradients([node("Sign", x)], [x])
    assert_same(run(slope), [0, 0], "f4")
    with pytest.raises(ValueError, match="no gradient reaches"):
        tf.gradients([slope], [x])


def reference_variable(graph, shape):
    return Node.create(graph, "v", "VariableV2", "f4", (), (), {"dtype": "f4", "shape": shape})


@pytest.mark.parametrize("op_name", ["Square", "Log1p", "Asin"])
def test_crashes_on_reference_variables_are_refused(tf_graph, op_name):
    x = reference_variable(tf_graph, [2])
    with pytest.raises(NotImplementedError, match="through Identity"):
        tf.gradients([node(op_name, x)], [x])
    assert tf.gradients([node(op_name, node("Identity", x))], [x])[0].shape == (2,)


@pytest.mark.parametrize("op_name", sorted(_gradients._SAFE_ON_REFERENCES))
def test_the_other_operations_on_reference_variables(tf_graph, op_name):
    value = numbers(2, 2, 2, 2) if op_name == "Conv2D" else numbers(2, 2)

    def slope(x):
        count = len(tf_graph._signature(op_name).inputs)
        by_axes = dict.fromkeys(["Max", "Mean", "Sum", "Transpose"], (x, (1, 0)))
        special = {"AddN": ([x, x],), "BiasAdd": (x, numbers(2)), "Reshape": (x, (4,))}
        inputs = (by_axes | special | {"GatherV2": (x, (1,), 0)}).get(op_name, [x] * count)
        return tf.gradients([node(op_name, *inputs, **SLIDING if value.ndim == 4 else {})], [x])[0]

    variable, session = reference_variable(tf_graph, value.shape), tf.Session(tf_graph)
    session.run([], targets=[node("Assign", variable, value)])
    assert_close(*session.run([slope(variable), slope(tf_graph.constant(value))]), 1e-6)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: tf.gradients([x], [x.graph.constant(1.0)]), ValueError, "don't depend on"),
        (lambda x: tf.gradients([node("Erfc", x)], [x]), tf.TensorFlowError, "No gradient.*Erfc"),
        (lambda x: tf.gradients([x > 0], [x]), TypeError, "type that has gradients"),
        (lambda x: tf.gradients([x], [tf.Graph().constant(1.0)]), ValueError, "another graph"),
        (lambda x: tf.gradients([x], [None]), TypeError, "NoneType"),
        (lambda x: tf.gradients([], [x]), TypeError, "at least one"),
        (lambda x: tf.gradients(x, x), TypeError, "list of nodes"),
        (lambda x: tf.gradients([x], [x], seeds=[]), ValueError, "0 seeds for 1"),
        (lambda x: tf.gradients([x], [x], seeds=[x[0]]), ValueError, "type and shape"),
    ],
)
def test_misuse(tf_graph, call, kind, message):
    with pytest.raises(kind, match=message):
        call(tf_graph.constant(numbers(2)))
