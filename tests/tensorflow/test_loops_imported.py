"""TensorFlow's loops and branches read by owl, both as functions and lowered."""

import pickle

import numpy as np
import pytest
from support.arrays import assert_close
from support.processes import output_of
from support.tf_nodes import node

import owl
from owl import maths as M
from owl import tensorflow as tf

SCRIPT = """
    import os, keras, numpy as np, tensorflow as tf
    from keras import layers as L
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def layers(*stack):
        model = keras.Sequential([keras.Input((4, 2)), *stack])
        return lambda x: model(x, training=False)

    def repeat(test, step, *first, **options):
        return tf.while_loop(test, step, first, **options)

    def with_states(x, lstm=L.LSTM(2, return_state=True)):
        return tf.stack(lstm(x, initial_state=[x[:, 0], x[:, 1]]))

    def until_large(x):
        return repeat(lambda y: tf.reduce_sum(y * y) < 900, lambda y: [1.5 * y + tf.sin(x)], x)[0]

    def recorded(x):
        def step(i, y, rows):
            return i + 1, y * x[0, i], rows.write(i, y + rows.read(0))
        rows = tf.TensorArray(x.dtype, 4, clear_after_read=False).write(0, x)
        test = lambda i, y, _: (i < 4) & (tf.reduce_max(abs(y)) < 50)
        return repeat(test, step, 1, x, rows)[2].stack()

    def nested(x):
        def step(y, row):
            return tf.cond(row[0, 0] > 0, lambda: until_large(row) / 30, lambda: y * row)
        return tf.scan(step, x, x[0], reverse=True)

    def cases(x):
        options = [lambda: x * x, lambda: tf.exp(x), lambda: -x]
        index = tf.argmax(x[0, :, 0], 0, "int32")
        return tf.stack([tf.switch_case(index - i, options) for i in range(4)])

    def growing(x):
        step = lambda i, y, rows: (i + 1, tf.concat([y, x[:i] ** 2], 0), rows.write(i, x[i]))
        rows, shapes = tf.TensorArray(x.dtype, 0, dynamic_size=True), [[], [None, 4, 2], None]
        test, shapes = lambda i, *_: i < tf.shape(x)[0], list(map(tf.TensorShape, shapes))
        _, y, rows = repeat(test, step, 0, x, rows, shape_invariants=tuple(shapes))
        return tf.concat([y, rows.stack()], 0)

    def by_shape(x):
        step = lambda i, y: (i + tf.shape(y)[0], tf.concat([y, tf.sin(y)], 0))
        shapes = (tf.TensorShape([]), tf.TensorShape([None, 4, 2]))
        _, y = repeat(lambda _, y: tf.shape(y)[0] < 5, step, 0, x, shape_invariants=shapes)
        return repeat(lambda i, _: i < 15, step, 0, y, shape_invariants=shapes)[1]

    def counted(x):
        step = lambda i, y, rows: (i + 1, y * x, rows.write(i // 2, y))
        i, _, rows = repeat(lambda i, *_: i < 3, step, 0, x, tf.TensorArray(x.dtype, 3))
        return rows.stack()[: i - 1]

    def twice(x):
        flag = x[0, 0, 0] > 0
        inner = lambda: tf.cond(x[0, 0, 1] > 0, lambda: x * x, lambda: tf.ones_like(x))
        y, scale = tf.cond(flag, lambda: (inner(), 2.0), lambda: (tf.exp(x), x[1, 1, 1]))
        return tf.cond(flag, lambda: y * tf.sqrt(x[0, 0, 0]), lambda: y * scale)

    def unread(x):
        guarded(x)
        return 8 * x

    def guarded(x):
        def step(i, y):
            tf.debugging.assert_less(tf.reduce_max(y), 100.0, "too large")
            return i + 1, 2 * y
        never = lambda: (tf.Assert(False, ["never"]), x)[1]
        return tf.cond(x[0, 0, 0] < -100, never, lambda: repeat(lambda i, _: i < 3, step, 0, x)[1])

    def unbounded(x):
        step = lambda y: [tf.concat([y, y], 0)]
        shapes = (tf.TensorShape([None, 4, 2]),)
        return repeat(lambda y: tf.reduce_sum(abs(y)) < 99, step, x, shape_invariants=shapes)[0]

    def uneven(x):
        return tf.cond(x[0, 0, 0] > 0, lambda: x, lambda: x[1:])

    def ragged(x):
        rows = tf.TensorArray(x.dtype, 2, infer_shape=False).write(0, x[0])
        return rows.write(1, tf.transpose(x[0])).read(1)

    def noisy(x):
        return tf.map_fn(lambda row: row + tf.random.uniform([]), x)

    os.chdir(os.environ["KERAS_HOME"])
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(3, 4, 2))
    x[:2, 2] = x[1, 3] = 0  # steps to be masked
    x = tf.constant(x, "float32")
    with_states(x)  # which makes its weights
    functions = {
        "lstm": layers(L.LSTM(3)),
        "stacked": layers(L.GRU(3, return_sequences=True), L.SimpleRNN(2, go_backwards=True)),
        "masked": layers(L.Masking(), L.Bidirectional(L.LSTM(2, return_sequences=True))),
        **{f.__name__: f for f in (with_states, until_large, recorded, nested, cases, growing)},
        **{f.__name__: f for f in (by_shape, counted, twice, guarded, unread)},
        **{f.__name__: f for f in (unbounded, uneven, ragged, noisy)},
    }
    for name, f in functions.items():
        spec = tf.TensorSpec([None, 4, 2], name="x")
        traced = tf.function(lambda x: f(x), autograph=False).get_concrete_function(spec)
        saved = {}
        for form, lowers in [("functional", False), ("lowered", True)]:
            frozen = traced
            if lowers or traced.variables:  # since freezing is slow
                frozen = convert_variables_to_constants_v2(traced, lower_control_flow=lowers)
            saved[form] = np.frombuffer(frozen.graph.as_graph_def().SerializeToString(), np.uint8)
        ys, slopes = [], []
        for point in [] if name in ("unbounded", "uneven", "ragged", "noisy") else [x, -x]:
            with tf.GradientTape() as tape:
                tape.watch(point)
                ys.append(f(point))
                loss = tf.reduce_sum(tf.sin(ys[-1]))
            slopes.append(tf.convert_to_tensor(tape.gradient(loss, point)))
        np.savez(name, x=x, ys=ys, slopes=slopes, **saved)
"""
LAYERS = ["lstm", "stacked", "masked", "with_states"]
LOOPS = ["until_large", "recorded", "growing", "by_shape", "counted"]
BRANCHES = ["nested", "cases", "twice", "guarded"]

in_both_forms = pytest.mark.parametrize("form", ["functional", "lowered"])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    output_of(SCRIPT, KERAS_BACKEND="tensorflow", KERAS_HOME=str(folder))
    return {path.stem: dict(np.load(path)) for path in folder.glob("*.npz")}


def imported(case, form, **options):
    return tf.import_graph(case[form].tobytes(), ["x"], ["Identity"], **options)


@in_both_forms
@pytest.mark.parametrize("name", LAYERS + LOOPS + BRANCHES)
def test_values_and_gradients(saved, name, form, tmp_path):
    case = saved[name]
    x, model = case["x"], imported(case, form)
    gradient = owl.grad(lambda x: M.sum(M.sin(model(x)[0])))
    for point, y, slope in zip([x, -x], case["ys"], case["slopes"], strict=True):
        assert_close(model(point)[0], y, 1e-5)
        assert_close(gradient(point), slope, 1e-4)
    assert_close(owl.compile(gradient)(x), case["slopes"][0], 1e-4)
    imported(case, form, shapes={"x": x.shape}).save(tmp_path / "model.owlgraph")
    assert_close(owl.graph.load(tmp_path / "model.owlgraph")(x)[0], case["ys"][0], 1e-5)


@in_both_forms
def test_a_recurrent_layer_is_one_scan_for_any_batch(saved, form):
    case = saved["masked"]
    x, y, model = case["x"], case["ys"][0], pickle.loads(pickle.dumps(imported(case, form)))
    assert_close(model(x[:2])[0], y[:2], 1e-5)
    assert [y.op for y in model.nodes].count("scan") == 2
    assert {"gather", "scatter", "while_loop"}.isdisjoint(model._subgraph.names())
    assert_close(owl.vmap(lambda x: model(x[None])[0][0])(x), y, 1e-5)


@in_both_forms
@pytest.mark.parametrize("name", ["guarded", "unread"])
def test_assertions_in_loops_and_branches(saved, name, form):
    model, x = imported(saved[name], form), np.ones((1, 4, 2), np.float32)
    assert_close(model(20 * x)[0], 160 * x)
    with pytest.raises(ValueError, match="too large"):
        model(30 * x)
    with pytest.raises(ValueError, match="never"):
        model(-200 * x)


@in_both_forms
@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("unbounded", ValueError, r"While 'while'.*one shape.*\(3, 4, 2\) and \(6, 4, 2\)"),
        ("uneven", ValueError, r"If 'cond'.*one shape.*\(3, 4, 2\) and \(2, 4, 2\)"),
        ("ragged", ValueError, r"TensorListSetItem.*one shape.*\(4, 2\) and \(2, 4\)"),
        ("noisy", NotImplementedError, "RandomUniform: 'map/while/"),
    ],
)
def test_what_cant_be_imported(saved, name, error, message, form):
    with pytest.raises(error, match=message):
        imported(saved[name], form, shapes={"x": (3, 4, 2)})


def test_switches_that_make_no_branch_are_refused(tf_graph):
    x = tf_graph.placeholder("x", (), np.float32)
    low, high = node("Switch", x, x > 0), node("Switch", x, x > 1).set_output_idx(1)
    y = node("Merge", [low, high])
    with pytest.raises(NotImplementedError, match=r"(?s)Merge: .*Switch: "):
        tf.import_graph(tf_graph.to_graph_def(), ["x"], [y.unique_name])
