"""Models that Keras built and TensorFlow's Python API froze, in a process of their own."""

import numpy as np
import pytest
from support.arrays import assert_close
from support.processes import output_of

import owl
from owl import maths as M
from owl import tensorflow as tf

SCRIPT = """
    import os, keras, numpy as np, owl.tensorflow, tensorflow as tf
    from keras import layers as L
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def cnn(x):
        y = L.BatchNormalization()(L.Conv2D(4, 3, padding="same")(x))
        y = L.MaxPooling2D()(L.ReLU()(y))
        y = L.Concatenate()([L.Conv2D(3, 2, strides=2, activation="relu")(y), L.AvgPool2D(2)(y)])
        y = L.Concatenate()([L.Flatten()(y), L.GlobalAveragePooling2D()(y)])
        return L.Dense(5, activation="softmax")(L.Dropout(0.5)(y))

    def unusual(x):
        y = L.SeparableConv2D(4, 3, activation="swish")(L.ZeroPadding2D()(L.Rescaling(0.5)(x)))
        y = L.Conv2DTranspose(2, 3, strides=2, activation="elu")(L.Cropping2D(2)(y))
        y = L.Conv2D(3, 2, activation="gelu")(L.UpSampling2D()(L.ReLU(6.0)(y)))
        y = L.DepthwiseConv2D(2, strides=2, activation="hard_sigmoid")(y)
        y = L.MaxPooling1D()(L.Conv1D(4, 3, padding="causal")(L.Reshape((-1, 3))(y)))
        y = L.MultiHeadAttention(2, 2)(y, y)
        return L.GlobalMaxPooling1D()(L.PReLU()(y))

    def calls(x):
        y = L.Conv2D(4, 2, data_format="channels_first")(L.Conv2D(4, 3, groups=2)(x))
        y = L.Reshape((4, -1))(y)
        return L.MultiHeadAttention(1, 2)(y, y, use_causal_mask=True)

    def mlp(x):
        y = L.LayerNormalization()(L.Dense(8, activation="tanh")(x))
        y = L.Add()([y, L.LeakyReLU()(L.Dense(8)(y))])
        return L.Dense(2, activation="sigmoid")(y)

    os.chdir(os.environ["KERAS_HOME"])
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    for build, shape in [(cnn, (8, 8, 3)), (unusual, (6, 6, 3)), (calls, (5, 5, 4)), (mlp, (6,))]:
        inputs = keras.Input(shape)
        model = keras.Model(inputs, build(inputs))
        model.set_weights([rng.uniform(-0.6, 0.6, w.shape) + w for w in model.get_weights()])
        function = tf.function(lambda x: model(x, training=False), autograph=False)
        traced = function.get_concrete_function(tf.TensorSpec((None, *shape), name="x"))
        frozen = convert_variables_to_constants_v2(traced)
        x = tf.constant(rng.normal(size=(3, *shape)), tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model(x)
            loss = tf.reduce_sum(tf.sin(y))
        data = np.frombuffer(frozen.graph.as_graph_def().SerializeToString(), np.uint8)
        np.savez(build.__name__, data=data, x=x, y=y, slope=tape.gradient(loss, x))

    @tf.function(jit_compile=True, autograph=False)
    def inner(x):
        first, second = tf.unstack(x)
        return tf.math.top_k(x).indices, second - first

    outer = tf.function(lambda x: inner(-x), jit_compile=True, autograph=False)
    nested = tf.function(lambda x: outer(x), autograph=False)
    graph = nested.get_concrete_function(tf.TensorSpec([2], name="x")).graph
    open("nested.pb", "wb").write(graph.as_graph_def().SerializeToString())

    if os.fork() == 0:
        try:
            owl.tensorflow.Graph()
        except RuntimeError as error:
            print("spawn" in str(error), flush=True)
        os._exit(0)
    os.wait()

    exported = tf.compat.v1.GraphDef.FromString(open("exported.pb", "rb").read())
    call = lambda x: tf.import_graph_def(exported, {"x0": x}, ["output_0:0"])[0]
    print(tf.function(call, autograph=False)(tf.constant([3, 4], tf.float64)).numpy())
"""


def test_keras_models_and_an_export(tmp_path):
    gradient = owl.compile(owl.grad(M.l2norm)).graph(np.ones(2))
    (tmp_path / "exported.pb").write_bytes(tf.export_graph(gradient))
    printed = output_of(SCRIPT, KERAS_BACKEND="tensorflow", KERAS_HOME=str(tmp_path))
    assert printed.splitlines() == ["True", "[0.6 0.8]"]
    with pytest.raises(NotImplementedError, match=r"TopKV2: '\w+Call/\w+Call/TopKV2'$"):
        tf.import_graph((tmp_path / "nested.pb").read_bytes(), ["x"], ["Identity_1"])
    for name in ("cnn", "unusual", "calls", "mlp"):
        with np.load(tmp_path / f"{name}.npz") as saved:
            data, x, y, slope = (saved[key] for key in ("data", "x", "y", "slope"))
        graph = tf.Graph.from_graph_def(data.tobytes())
        (by_session,) = tf.Session(graph).run([graph.node("Identity")], {graph.node("x"): x})
        assert_close(by_session, y, 1e-5)
        model = tf.import_graph(data.tobytes(), ["x"], ["Identity"])
        assert_close(model(x)[0], y, 1e-5)
        assert_close(owl.grad(lambda x, model=model: M.sum(M.sin(model(x)[0])))(x), slope, 1e-4)


ASSERTING = """
    import os, tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def guarded(x):
        tf.debugging.assert_positive(x)
        return 2 * x

    def bare(x):
        tf.Assert(tf.reduce_all(x > 0), ["x must be positive"])
        return 2 * x

    def called(x):
        tf.function(guarded, autograph=False)(x)
        return 2 * x

    for f in (guarded, bare, called):
        traced = tf.function(f, autograph=False).get_concrete_function(tf.TensorSpec([2], name="x"))
        for way, form in enumerate([traced, convert_variables_to_constants_v2(traced)]):
            with open(os.path.join(os.environ["FOLDER"], f"{f.__name__}{way}"), "wb") as file:
                file.write(form.graph.as_graph_def().SerializeToString())
"""


def test_a_models_assertions_are_kept(tmp_path):
    output_of(ASSERTING, FOLDER=str(tmp_path))
    paths = list(tmp_path.iterdir())
    assert len(paths) == 6
    for path in paths:
        model = tf.import_graph(path.read_bytes(), ["x"], ["Identity"])
        assert_close(model(np.float32([1, 2]))[0], [2, 4])
        with pytest.raises(ValueError, match="the model's assertion"):
            model(np.float32([1, -2]))
