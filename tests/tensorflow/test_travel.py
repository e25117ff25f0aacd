"""Export and import, checked against TensorFlow's runs of the same graphs."""

import pickle

import numpy as np
import pytest
from support.arrays import assert_close, assert_same
from support.differences import check_derivatives
from support.networks import LABELS, TOKENS, sequence_layers
from support.tf_nodes import node, numbers, run

import owl
from owl import maths as M
from owl import tensorflow as tf
from owl.tensorflow._read.translations import TRANSLATIONS

X = 8 * (numbers(2, 4, 6, 4) - 0.75)
KERNEL, ROW = numbers(3, 2, 4, 6), numbers(4)
POOL = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
POOL_3D = {"ksize": [1, 2, 2, 3, 1], "strides": [1, 1, 2, 2, 1], "padding": "SAME"}
CONV = {"strides": [1, 2, 1, 1], "padding": "SAME"}
CONV_3D = {"strides": [1, 1, 2, 1, 1], "padding": "VALID"}
PADS = np.array([(0, 0), (1, 2), (2, 0), (0, 1)])
MASKS = {"begin_mask": 1, "ellipsis_mask": 2, "new_axis_mask": 4, "shrink_axis_mask": 8}
BOUNDS = (0, 0, 0, -1), (0, 0, 0, 0), (-1, 1, 1, 1)


def applied(op_name, *others, **attributes):
    return lambda x: node(op_name, x, *others, **attributes)


def shape_of(x):
    return node("Shape", x, output_type="i4")


def square(x):
    return x[0, 0, :4] + 20 * np.eye(4, dtype="f4")


def integers(x):
    return node("Cast", x * 3, output_type="i4", DstT="i4")


def complex_(x):
    return node("Complex", x, ROW, output_type="c8")


def batch_norm(op_name):
    return applied(op_name, ROW, ROW + 1, ROW - 1, ROW * 2, is_training=False, epsilon=0.1)


def on_list(name, *inputs, **attributes):
    return node(f"TensorList{name}", *inputs, output_type=tf.Type.VARIANT, **attributes)


def of_list(name, *inputs, **options):
    return node(f"TensorList{name}", *inputs, -1, element_dtype="f4", **options)


def listed(x):
    return on_list("FromTensor", x, X.shape[1:])


def reserved(x):
    return on_list("Reserve", shape_of(x[0]), 3, element_dtype="f4")


def empty(x):
    return node("EmptyTensorList", shape_of(x), -1, output_type=tf.Type.VARIANT, element_dtype="f4")


def stacked(xs):
    return of_list("Stack", xs)


CASES = {
    **{
        name: applied(name)
        for name in """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1
            Floor Identity L2Loss LeakyRelu Lgamma Log Log1p LogSoftmax Neg OnesLike Reciprocal Relu
            Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Snapshot Softmax Softplus Softsign
            Sqrt Square StopGradient Tan Tanh ZerosLike""".split()
    },
    **{
        name: applied(name, ROW)
        for name in """Add AddV2 Atan2 BiasAdd Div FloorDiv FloorMod Maximum Minimum Mod Mul Pow
            RealDiv SquaredDifference Sub""".split()
    },
    **{
        name: applied(name, X[0], output_type=bool)
        for name in "Equal Greater GreaterEqual Less LessEqual NotEqual".split()
    },
    **{name: applied(name, (-1, 1), keep_dims=True) for name in "Max Mean Min Prod Sum".split()},
    **{name: applied(name, output_type="i4") for name in ("Rank", "Shape", "Size")},
    **{name: applied(name, 1, output_type="i8") for name in ("ArgMax", "ArgMin")},
    **{name: batch_norm(name) for name in TRANSLATIONS if name.startswith("FusedBatchNorm")},
    **{
        f"{name} {option}": applied(name, (7, 4), **dict.fromkeys(option, True))
        for name in ("ResizeBilinear", "ResizeNearestNeighbor")
        for option in ([], ["align_corners"], ["half_pixel_centers"])
    },
    **{
        name: lambda x, name=name: node(name, node("Log", x), output_type=bool)
        for name in ("IsFinite", "IsNan")
    },
    **{
        name: lambda x, name=name: node(name, x > 0, 3, output_type=bool) for name in ("All", "Any")
    },
    **{name: applied(name, X, adj_y=True) for name in ("BatchMatMul", "BatchMatMulV2")},
    "logic": lambda x: ~((x > 0) & (x < 3) | (x < -1)),
    "complex": lambda x: abs(node("Conj", complex_(x), output_type="c8") ** 2),
    "parts": lambda x: node("Real", complex_(x)) * node("Imag", complex_(x)),
    "integer Div": lambda x: node("Div", integers(x), -4, output_type="i4"),
    "integer Mean": lambda x: node("Mean", integers(x), 1, output_type="i4"),
    "DivNoNan": lambda x: node("DivNoNan", x, node("Relu", x)),
    "AddN": lambda x: node("AddN", [x, x * x, x]),
    "IdentityN": lambda x: node("IdentityN", [x, -x]).set_output_idx(1),
    "default": applied("PlaceholderWithDefault", shape=None),
    "ClipByValue": applied("ClipByValue", -1.0, 2.0),
    "Select": lambda x: node("Select", np.array([True, False]), x, -x),
    "SelectV2": lambda x: node("SelectV2", x > 0, x, ROW),
    "Cumsum": applied("Cumsum", -2, exclusive=True, reverse=True),
    "MatMul": lambda x: node("MatMul", x[0, 0], x[1, 1], transpose_a=True),
    "Einsum": lambda x: node("Einsum", [x, x[0]], equation="abcd,bce->aed"),
    "inverse": lambda x: node("MatrixInverse", square(x), adjoint=True),
    "solve": lambda x: node("MatrixSolve", square(x), x[1, 0, :4], adjoint=True),
    "triangle": lambda x: node("MatrixTriangularSolve", square(x), x[1, 0, :4], adjoint=True),
    "logarithm": lambda x: node("LogMatrixDeterminant", square(x)).set_output_idx(1),
    "determinant": lambda x: node("MatrixDeterminant", x[0, 0, :4]),
    "flatten": lambda x: node(
        "Reshape", x, node("Pack", [shape_of(x)[0], -shape_of(x)[0] // 2], output_type="i4")
    ),
    "Fill": lambda x: node("Fill", shape_of(x), x[0, 0, 0, 0]),
    "Range": lambda x: node("Range", 9, shape_of(x)[0], -2, output_type="i4"),
    "Squeeze": lambda x: node("Squeeze", node("ExpandDims", x[:1], -1), squeeze_dims=[-1]),
    "BroadcastTo": applied("BroadcastTo", (3, *X.shape)),
    "Transpose": applied("Transpose", (2, 0, 3, 1)),
    "ReverseV2": applied("ReverseV2", (-1, 1)),
    "Tile": applied("Tile", (1, 2, 1, 3)),
    "ConcatV2": lambda x: node("ConcatV2", [x, -x], -2),
    "Pack": lambda x: node("Pack", [x, -x], axis=-2),
    "Unpack": lambda x: node("Unpack", x, num=6, axis=-2).set_output_idx(4),
    "Split": lambda x: node("Split", -2, x, num_split=3).set_output_idx(1),
    "SplitV": lambda x: node("SplitV", x, (1, -1, 2), 2, num_split=3).set_output_idx(1),
    "Slice": applied("Slice", (0, 1, 2, 0), (1, -1, 3, 4)),
    "StridedSlice": applied("StridedSlice", *BOUNDS, **MASKS),
    "update": lambda x: M.set_slice(x, np.s_[1, ::2], x[0, :2]),
    "list": lambda x: stacked(on_list("SetItem", listed(x), 0, -x[1])),
    "blank list": lambda x: stacked(on_list("SetItem", reserved(x), 1, x[0])),
    "scattered": lambda x: stacked(on_list("ScatterIntoExistingList", reserved(x), x, (3, 0))),
    "pushed": lambda x: stacked(on_list("PushBack", empty(x), x)),
    "popped": lambda x: of_list(
        "PopBack", listed(x), output_type=tf.Type.VARIANT
    ).set_output_idx_and_output_type(1, "f4"),
    "item": lambda x: of_list("GetItem", listed(x), 1),
    "items": lambda x: of_list("Gather", listed(x), (1, 1, 0)),
    "list's length": lambda x: node("TensorListLength", listed(x), output_type="i4"),
    "items' shape": lambda x: node(
        "TensorListElementShape", listed(x), output_type="i4", shape_type="i4"
    ),
    "spread": lambda x: owl.grad(lambda x: M.sum(x[1, ::2] ** 2))(x),
    "GatherV2": applied("GatherV2", ((0, 3), (3, 1)), -2),
    "OneHot": lambda x: node("OneHot", integers(x), 5, x[0, 0, 0, 0], -1.0, axis=1),
    "band": applied("MatrixBandPart", 2, 1),
    "triangle of a matrix": applied("MatrixBandPart", -1, 0),
    "DepthToSpace": lambda x: node("DepthToSpace", np.tile(x, 3) * numbers(12), block_size=2),
    "SpaceToDepth": applied("SpaceToDepth", block_size=2),
    "segments": applied("UnsortedSegmentSum", ((0, 2, -1, 0), (2, 2, 0, 0)), 3),
    "Pad": applied("Pad", PADS),
    "PadV2": applied("PadV2", PADS, 7.0),
    "MirrorPad": applied("MirrorPad", PADS, mode="REFLECT"),
    "SpaceToBatchND": applied("SpaceToBatchND", (2, 3), ((1, 1), (0, 3))),
    "BatchToSpaceND": applied("BatchToSpaceND", (1, 2), ((1, 0), (2, 1))),
    "channels first": applied("BiasAdd", ROW, data_format="NCHW"),
    "MaxPool": applied("MaxPool", **POOL),
    "AvgPool": applied("AvgPool", **POOL),
    "MaxPool3D": lambda x: node("MaxPool3D", x[..., None], **POOL_3D),
    "AvgPool3D": lambda x: node("AvgPool3D", x[..., None], **POOL_3D),
    "MaxPoolGrad": lambda x: node("MaxPoolGrad", x, *[node("MaxPool", x, **POOL)] * 2, **POOL),
    "AvgPoolGrad": lambda x: node("AvgPoolGrad", (2, 7, 11, 4), x, **POOL),
    "AvgPool3DGrad": lambda x: node("AvgPool3DGrad", (2, 4, 11, 8, 1), x[..., None], **POOL_3D),
    "Conv2D": applied("Conv2D", KERNEL, **CONV),
    "groups": applied("Conv2D", KERNEL[:, :, :2], **CONV),
    "dilated": applied("Conv2D", KERNEL, dilations=[1, 1, 3, 1], **CONV),
    "explicit": applied(
        "Conv2D",
        KERNEL,
        **CONV | {"padding": "EXPLICIT"},
        explicit_paddings=[0, 0, 1, 2, 0, 1, 0, 0],
    ),
    "depthwise": applied("DepthwiseConv2dNative", KERNEL, strides=[1, 2, 2, 1], padding="SAME"),
    "Conv3D": lambda x: node("Conv3D", x[None], KERNEL[None], **CONV_3D),
    "transposed": lambda x: node("Conv2DBackpropInput", (2, 7, 6, 4), KERNEL[..., :4], x, **CONV),
    "filter": lambda x: node("Conv2DBackpropFilter", x, (3, 2, 4, 4), x[:, :2], **CONV),
    "3-D adjoints": lambda x: owl.grad(lambda x: M.sum(M.conv3d(x[None], x[..., None]) ** 2))(x),
}


@pytest.mark.parametrize("name", CASES)
def test_translations(tf_graph, name):
    x = tf_graph.placeholder("x", X.shape, "f4")
    y = CASES[name](x)
    (actual,) = tf.import_graph(tf_graph.to_graph_def(), ["x"], [y.unique_name])(X)
    np.testing.assert_allclose(actual, run(y, {x: X}), 2e-5, 2e-5, strict=True)


def test_the_cases_reach_every_translation(tf_graph):
    x = tf_graph.placeholder("x", X.shape, "f4")
    for case in CASES.values():
        case(x)
    assert set(TRANSLATIONS) - {y.op_name for y in tf_graph.nodes} == set()


def test_channels_first(tf_graph):
    x, first = tf_graph.placeholder("x", (2, 4, 4, 6), "f4"), {"data_format": "NCHW"}
    y = node("Conv2D", x, KERNEL, strides=[1, 1, 2, 1], padding="SAME", **first)
    node("MaxPool", y, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 3], padding="VALID", **first)
    (actual,) = tf.import_graph(tf_graph.to_graph_def(), ["x"], ["maxpool"])(
        X.transpose(0, 3, 1, 2)
    )
    expected = M.max_pool2d(M.conv2d(X, KERNEL, (2, 1)), (1, 2), (1, 3), padding="valid")
    assert_close(actual, expected.transpose(0, 3, 1, 2), 1e-6)


def test_a_negative_index_is_refused_as_tensorflow_refuses_it(tf_graph):
    node("GatherV2", ROW, tf_graph.placeholder("i", [1], "i4"), 0)
    model = tf.import_graph(tf_graph.to_graph_def(), ["i"], ["gatherv2"])
    assert_same(model([3])[0], ROW[3:])
    with pytest.raises(IndexError, match="out of range"):
        model([-1])


@pytest.mark.parametrize("batch", [1, None])
def test_a_model_keeps_the_precision_of_its_import(tf_graph, rng, batch):
    x, kernel = (rng.integers(-9, 9, s).astype("f4") for s in [(1, 32, 32, 64), (3, 3, 64, 64)])
    x = x if batch else np.concatenate([x, x])
    image = tf_graph.placeholder("x", (batch, *x.shape[1:]), "f4")
    node("Conv2D", image, kernel, strides=[1] * 4, padding="SAME")
    with owl.precision("exact"):
        model = tf.import_graph(tf_graph.to_graph_def(), ["x"], ["conv2d"])
        expected = M.conv2d(x, kernel)
    assert_same(model(x)[0], expected)


def test_export_of_a_network(rng):
    nn, x = owl.neural, rng.normal(size=(2, 5, 6, 2)).astype("f4")
    layers = [nn.Conv2d(3, 3), nn.BatchNorm(), nn.GELU(), nn.MaxPool2d(2), nn.TransposeConv2d(2, 2)]
    layers += [nn.Upsample(2), nn.Upsample((3, 2), "linear")]
    layers += [nn.LayerNorm(), nn.Dropout(0.3), nn.Flatten(), nn.Dense(3)]
    net = nn.Sequential(layers, input_shape=x.shape[1:], seed=0)
    with owl.precision("exact"):
        g = owl.compile(lambda x: net.apply(net.parameters, x)).graph(x)
    graph = tf.Graph.from_graph_def(tf.export_graph(g.optimise()))
    assert_close(run(graph.node("output_0"), {graph.node("x0"): x}), net.predict(x), 1e-4)


def test_export_of_a_network_on_tokens_with_its_loss():
    net = sequence_layers()

    def loss(tokens, labels):
        return owl.neural.cross_entropy(net.apply(net.parameters, tokens), labels, ignore=-100)

    graph = tf.Graph.from_graph_def(tf.export_graph(owl.compile(loss).graph(TOKENS, LABELS)))

    def exported(tokens, labels):
        return run(graph.node("output_0"), {graph.node("x0"): tokens, graph.node("x1"): labels})

    assert_close(exported(TOKENS, LABELS), loss(TOKENS, LABELS), 1e-12)
    with pytest.raises(tf.TensorFlowError, match="is no token; they run from 0 to 4"):
        exported(TOKENS - 1, LABELS)
    with pytest.raises(tf.TensorFlowError, match="the label given is out of range"):
        exported(TOKENS, LABELS + 1)


def test_a_round_trip_keeps_values_and_derivatives(rng):
    kernel, x = rng.normal(size=(2, 2, 2, 3)), rng.normal(size=(1, 4, 4, 2))

    def loss(x, scale):
        y = owl.checkpoint(lambda x: M.max_pool2d(M.conv2d(x * scale, kernel), 2, 2))(x)
        return M.l2norm(M.tanh(y)[0, [1, 1, 0]])

    f = owl.value_and_grad(loss)
    model = tf.import_graph(
        tf.export_graph(owl.compile(f).graph(x, 0.5)), ["x0", "x1"], ["output_0", "output_1"]
    )
    for actual, expected in zip(model(x, 0.3), f(x, 0.3), strict=True):
        assert_close(actual, expected)
    check_derivatives(lambda x: model(x, 0.3)[1], x)


def test_export_freezes_other_variables_and_keeps_types():
    x, w = owl.graph.var("x", 4, np.float32), owl.graph.var("w", 4, np.float32)
    w.assign(ROW)
    g = owl.graph.Graph(
        [x], [M.relu(M.dot(M.tile(x, (2, 1)), KERNEL[0, 0]) + 1) * w[0], x, 2.5, x > 1]
    )
    for version in (g, g.optimise()):
        graph = tf.Graph.from_graph_def(tf.export_graph(version))
        outputs = [graph.node(f"output_{i}") for i in range(4)]
        results = tf.Session(graph).run(outputs, {graph.node("x"): ROW})
        for actual, expected in zip(results, g(ROW), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-6, strict=True)


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda x: ([x], [M.dropout(x)]), NotImplementedError, "random draws"),
        (lambda x: ([], [x], {x: x + 1}), NotImplementedError, "updates"),
        (lambda x: ([x], [owl.custom_op(np.sort)(x)]), NotImplementedError, "custom_op"),
        (lambda x: ([x], [np.cbrt(x)]), NotImplementedError, "'numpy_cbrt'"),
        (lambda x: ([], [x]), ValueError, "has no value"),
        (lambda x: ([x, owl.graph.var("x", 1)], [x]), ValueError, "distinct names"),
        (lambda x: ([owl.graph.var("a b", 1)], []), ValueError, "can't name a node"),
    ],
)
def test_what_export_refuses(make, kind, message):
    g = owl.graph.Graph(*make(owl.graph.var("x", 3)))
    with pytest.raises(kind, match=message):
        tf.export_graph(g)


def test_unknown_sizes(tf_graph):
    x = tf_graph.placeholder("x", (None, 2), "f4")
    node("Sum", node("Square", x), 0)
    node("Neg", tf_graph.placeholder("any", None, "f4"))
    data = tf_graph.to_graph_def()
    model, loose = tf.import_graph(data, ["x"], ["sum"]), tf.import_graph(data, ["any"], ["neg"])
    for value in (numbers(3, 2), numbers(5, 2)):
        assert_close(model(value)[0], np.sum(value**2, 0), 1e-6)
        assert_same(owl.compile(owl.grad(lambda x: M.sum(model(x)[0])))(value), 2 * value)
        assert_same(loose(value)[0], -value)
        for original in (model, loose):
            assert_same(pickle.loads(pickle.dumps(original))(value)[0], original(value)[0])
    assert model.inputs[0].shape == (1, 2)
    assert tf.import_graph(data, ["x"], ["sum"], shapes={"x": (7, 2)}).inputs[0].shape == (7, 2)
    with pytest.raises(ValueError, match=r"has shape \(None, 2\), not \(3,\)"):
        model(numbers(3))
    with pytest.raises(AttributeError, match="shapes="):
        loose.optimise()


def test_all_unsupported_operations_are_listed_and_can_be_left_out(tf_graph):
    x = tf_graph.placeholder("x", X.shape, "f4")
    y = node("LRN", node("LRN", x * tf.Variable(tf_graph, "v", ROW).value))
    y = node("FusedBatchNormV3", y, *[ROW] * 4)
    node("Neg", y)
    with pytest.raises(NotImplementedError) as caught:
        tf.import_graph(tf_graph.to_graph_def(), ["x"], ["neg"])
    assert str(caught.value).splitlines()[1:] == [
        "  FusedBatchNormV3 with is_training=True: 'fusedbatchnormv3'",
        "  LRN: 'lrn' and 1 more",
        "  ReadVariableOp: 'v/read'",
        "  VarHandleOp: 'v'",
    ]
    assert_same(tf.import_graph(tf_graph.to_graph_def(), ["fusedbatchnormv3:0"], ["neg"])(X)[0], -X)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((["x"], ["nothing"]), KeyError, "no node 'nothing'"),
        ((["x"], ["reshape"]), ValueError, r"need \['sizes'\]"),
        ((["x", "sizes"], ["reshape"]), TypeError, "Reshape 'reshape': a shape or an axis depends"),
        ((["x", "x:0"], ["x"]), ValueError, "repeated"),
        (("x", "x"), TypeError, "lists of names"),
    ],
)
def test_what_import_refuses(tf_graph, arguments, kind, message):
    node("Reshape", tf_graph.placeholder("x", [4], "f4"), tf_graph.placeholder("sizes", [2], "i4"))
    with pytest.raises(kind, match=message):
        tf.import_graph(tf_graph.to_graph_def(), *arguments)
