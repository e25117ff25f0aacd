"""Imported models as functions, and forms that the standard's cases lack, against ONNX Runtime."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.onnx_text import bytes_of, model_of
from support.processes import run_python

import owl

LAYER = """(float[n, 2] x) => (float[n, 2] y)
    <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, -1}, int64[2] shape = {-1, 2}>
    { z = Gemm(x, w, b)  y = Reshape(z, shape) }"""
X = np.array([[1, 0], [1, 1]], np.float32)


def imported(text, opset=20):
    return owl.onnx.import_graph(bytes_of(text, opset))


def test_inputs_go_by_position_or_by_name():
    run = imported("(float[n] a, int32[n] self) => (y) { b = Cast<to=1>(self)  y = Sub(a, b) }")
    for y in (run([3.0], [1]), run([3.0], self=[1]), run(self=[1], a=np.array([3.0]))):
        assert_array_equal(y[0], np.float32([2]), strict=True)
    for inputs, named in [([1], {}), ([1, 1, 1], {}), ([1, 1], {"a": 1}), ([1, 1], {"c": 1})]:
        with pytest.raises(TypeError, match=r"inputs are \['a', 'self'\]"):
            run(*inputs, **named)
    with pytest.raises(TypeError, match=r"pass a dict as run\(\*\*inputs\)"):
        run({"a": [1], "self": [1]})
    with pytest.raises(TypeError, match="'self' holds int32, but float64"):
        run([1.0], [1.5])
    for f in (run, owl.compile(run)):
        with pytest.raises(ValueError, match="beyond int32's range"):
            f(np.ones(1), np.array([2**40]))
    with pytest.raises(ValueError, match=r"'a' has shape \('n',\), not \(1, 1\)"):
        run([[1.0]], [1])


def test_outputs_share_no_memory():
    run = imported("(float[2] x) => (y, z) <float[1] w = {1}> { y = Identity(x) z = Identity(w) }")
    x = np.ones(2, np.float32)
    for y in run(x):
        y += 1
    assert [y.tolist() for y in run(x)] == [[1, 1], [1]]


def test_parameters_are_differentiable():
    run = imported(LAYER)
    assert list(run.parameters) == ["w", "b"]
    gradient = owl.grad(lambda p: run.apply(p, X)[0].sum())
    for f in (gradient, owl.compile(gradient)):
        assert_array_equal(f(run.parameters)["w"], [[2, 2], [1, 1]])
        assert_array_equal(f({"b": np.zeros(2)})["b"], [2, 2])
    with pytest.raises(ValueError, match="no parameter 'v'"):
        run.apply({"v": 1}, X)
    with pytest.raises(ValueError, match=r"'b' has shape \(2,\), not \(3,\)"):
        run.apply({"b": np.ones(3)}, X)


def test_compiled_weights_never_go_stale():
    run = imported(LAYER)
    fast = owl.compile(lambda x: run(x)[0][0])
    assert_array_equal(fast(X), [2, 1])
    with pytest.raises(ValueError, match="WRITEABLE"):
        run.parameters["b"].flags.writeable = True
    run.parameters["b"] = np.zeros(2, np.float32)
    assert_array_equal(fast(X), [1, 2])
    run.parameters["b"] += 5
    assert_array_equal(fast(X), [6, 7])
    run.parameters = imported(LAYER.replace("{1, -1}", "{0, 9}")).parameters
    assert_array_equal(fast(X), [1, 11])
    run.parameters = imported(LAYER).parameters
    assert_array_equal(fast(X), [2, 1])


def test_a_pickle_keeps_replaced_weights():
    run = imported(LAYER)
    run.parameters["b"] = np.zeros(2)
    assert_array_equal(pickle.loads(pickle.dumps(run))(X)[0], [[1, 2], [4, 6]])


def test_shape_arithmetic_leaves_nothing_in_a_graph():
    run = imported("""(float[a, b] x) => (y) <int64[1] two = {2}, int64[1] rest = {-1}> {
        s = Shape<end=1>(x)  n = Mul(s, two)  t = Concat<axis=0>(n, rest)  y = Reshape(x, t) }""")
    assert len(owl.compile(run).graph(X).nodes) == 2
    assert owl.vmap(run)(np.zeros((5, 3, 4), np.float32))[0].shape == (5, 6, 2)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_halves_are_widened_but_casts_round(half, rng):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(half))
    model = model_of(f"(float[n] x) => (y) {{ z = Cast<to={code}>(x)  y = Mul(z, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(0.5, half), "w"))
    run = owl.onnx.import_graph(model.SerializeToString())
    edges = [0, 1 + 2**-11, 1 + 3 * 2**-8, 65519, 65520, 2**-25, 1e-40, 3.4e38, -np.inf, np.nan]
    x = np.float32([*edges, *rng.normal(size=200) * 10 ** rng.uniform(-9, 6, 200)])
    with np.errstate(over="ignore"):
        expected = x.astype(half).astype(np.float32) / 2
    for f in (run, owl.compile(run)):
        assert_array_equal(f(x)[0], expected, strict=True)
    assert owl.grad(lambda x: run(x)[0][0])(np.array([0.1])) == 0.5


def test_draws_follow_the_seed():
    run = imported("(float[n] x) => (y) { y = RandomNormalLike<mean=3.0, scale=2.0>(x) }")
    fast, x = owl.compile(run), np.zeros(10_000, np.float32)
    owl.seed(0)
    (first,), (second,) = fast(x), fast(x)
    assert_allclose(
        [first.mean(), first.std(), np.corrcoef(first, second)[0, 1]], [3, 2, 0], 0, 0.1
    )
    owl.seed(0)
    assert_array_equal(run(x)[0], first)


def test_the_missing_extra_is_named():
    script = "import sys; sys.modules['onnx'] = None; import owl; owl.onnx.import_graph"
    assert "pip install 'owl-numerics[onnx]'" in run_python(script).stderr


def test_a_loop_needs_nothing_else_loaded():
    data = bytes_of("(float[1, 1, 1] x) => (y) { y = RNN<hidden_size=1>(x, x, x) }")
    script = f"import owl; print(owl.onnx.import_graph({data!r})([[[0]]])[0].item())"
    assert run_python(script).stdout == "0.0\n"


def recurrent(kind, gates, attributes, extras=""):
    inputs = f"float[4, 3, 2] x, float[2, {2 * gates}, 2] w, float[2, {2 * gates}, 2] r"
    inputs += f", float[2, {4 * gates}] b, float[2, 3, 2] h" + ", float[2, 6] p" * bool(extras)
    return f"""({inputs}) => (y, last) <int32[3] n = {{4, 1, 2}}> {{ y, last = {kind}
        <hidden_size=2, direction="bidirectional", {attributes}>(x, w, r, b, n, h {extras}) }}"""


def on_image(node, constants="float unused = {0}"):
    return f"(float[2, 4, 5, 7] x) => (y) <{constants}> {{ y = {node} }}"


# Each has its opset and its text, and is the same function of its inputs under vmap.
FORMS = {
    "old softmax": (11, on_image("Softmax<axis=2>(x)")),
    "old slice": (9, on_image("Slice<starts=[1, -3], ends=[9, -1], axes=[1, 3]>(x)")),
    "old pad": (7, on_image("Pad<pads=[0, 0, 1, -1, 0, 1, -2, 2], value=3.0>(x)")),
    "old clip": (7, on_image("Clip<max=0.5>(x)")),
    "old top k": (9, "(float[3, 5] x) => (y, i) { y, i = TopK<k=2>(x) }"),
    "old split": (11, "(float[3, 5] x) => (y, z) { y, z = Split<axis=1, split=[1, 4]>(x) }"),
    "old upsample": (7, on_image('Upsample<scales=[1.0, 1.0, 2.0, 1.5], mode="linear">(x)')),
    "old resize": (10, on_image("Resize(x, s)", "float[4] s = {1, 1, 0.6, 2.3}")),
    "doubling": (20, on_image('Resize<mode="cubic">(x, "", s)', "float[4] s = {1, 1, 2, 3}")),
    "slice from before the front": (
        13,
        on_image("Slice(x, a, b, c, c)", "int64[1] a={-99}, int64[1] b={-99}, int64[1] c={-1}"),
    ),
    "cropping reflection": (
        13,
        on_image('Pad<mode="reflect">(x, p)', "int64[8] p = {0, 0, 2, -1, 0, 0, -1, 3}"),
    ),
    "dilated pool": (20, on_image("MaxPool<kernel_shape=[2, 2], dilations=[2, 3]>(x)")),
    "overhanging pool": (
        20,
        on_image(
            "AveragePool<kernel_shape=[3, 3], strides=[3, 2], pads=[1, 0, 0, 1], ceil_mode=1,"
            "count_include_pad=1>(x)"
        ),
    ),
    "transposed groups": (
        20,
        """(float[2, 4, 3] x, float[4, 3, 2] w) => (y) { y = ConvTranspose
        <group=2, strides=[3], dilations=[2], pads=[1, 0], output_padding=[2]>(x, w) }""",
    ),
    "grid": (
        20,
        """(float[2, 3, 4, 5] x, float[2, 3, 3, 2] g) => (y, z) {
        y = GridSample<padding_mode="reflection">(x, g)  z = GridSample<mode="cubic">(x, g) }""",
    ),
    "scatters": (
        20,
        """(float[3] x, float[5] u) => (y, z) <int64[5] i = {0, -1, 0, 2, 0}> {
        y = ScatterElements<reduction="min">(x, i, u)
        z = ScatterElements<reduction="mul">(x, i, u) }""",
    ),
    "shared heads": (
        23,
        """(float[2, 4, 3, 8] q, float[2, 2, 5, 8] k, float[3, 5] m) => (y) {
        y = Attention<is_causal=1>(q, k, k, m) }""",
    ),
    "rnn": (
        20,
        recurrent("RNN", 1, 'activations=["LeakyRelu", "Elu"], activation_alpha=[0.3, 0.7]'),
    ),
    "gru": (20, recurrent("GRU", 3, "clip=0.8")),
    "gru that resets late": (20, recurrent("GRU", 3, "linear_before_reset=1")),
    "lstm": (20, recurrent("LSTM", 4, "input_forget=1", ", h, p")),
    "branches": (
        20,
        """(float[3] x) => (y) <float zero = {0}> { s = ReduceSum<keepdims=0>(x)
        c = Less(s, zero)  y = If<then_branch = a() => (float[3] u) { u = Mul(x, s) },
        else_branch = b() => (float[3] v) { v = Sin(x) }>(c) }""",
    ),
    "counted loop": (
        20,
        """(float[4, 3] x, float[3] h) => (y, all) <int64 n = {4}, bool go = {1}> {
        y, all = Loop<body = step(int64 i, bool c, float[3] a) => (bool d, float[3] b, float[3] e) {
            d = Identity(c)  row = Gather(x, i)  e = Mul(a, row)  b = Cos(e) }>(n, go, h) }""",
    ),
    "while loop": (
        20,
        """(float[3] x) => (y) <float most = {50}, bool go = {1}> { y = Loop<body =
        step(int64 i, bool c, float[3] a) => (bool d, float[3] b) { b = Add(a, x)
            s = ReduceL1<keepdims=0>(b)  d = Less(s, most) }>("", go, x) }""",
    ),
    "growing loop": (
        20,
        """(float[3] x) => (y) <int64 n = {3}, bool go = {1}> { y = Loop<body =
        step(int64 i, bool c, float[m] a) => (bool d, float[k] b) {
            d = Identity(c)  e = Sin(a)  b = Concat<axis=0>(x, e) }>(n, go, x) }""",
    ),
    "backward scan": (
        20,
        """(float[3] h, float[3, 4] x) => (y, all) { y, all = Scan<num_scan_inputs=1,
        scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
        body = step(float[3] a, float[3] r) => (float[3] b, float[3] e) {
            e = Mul(a, r)  b = Add(e, h) }>(h, x) }""",
    ),
    "functions": (
        20,
        """(float[3] x) => (y) { z = own.Twice<slope=0.3>(x)  y = own.Once<a=2.0>(z) }
        <domain: "own", opset_import: ["": 20, "own": 1]> Twice<slope>(x) => (y) {
            z = own.Once<a: float = @slope>(x)  y = own.Once<a: float = @slope>(z) }
        <domain: "own", opset_import: ["": 20]> Once<a>(x) => (y) {
            y = Elu<alpha: float = @a>(x) }""",
    ),
}


def elsewhere(model, inputs):
    for y in model.graph.output:
        y.ClearField("type")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {x.name: y for x, y in zip(model.graph.input, inputs, strict=True)})


@pytest.mark.parametrize("name", FORMS)
def test_forms_agree_with_onnx_runtime(name, rng):
    model = model_of(FORMS[name][1], FORMS[name][0])
    shapes = [[n.dim_value for n in x.type.tensor_type.shape.dim] for x in model.graph.input]
    batches = [rng.normal(size=(2, *shape)).astype(np.float32) for shape in shapes]
    run = owl.onnx.import_graph(model.SerializeToString())
    fast, batched = owl.compile(run), owl.vmap(run)(*batches)
    for i, inputs in enumerate(zip(*batches, strict=True)):
        expected = elsewhere(model, inputs)
        for outputs in (run(*inputs), fast(*inputs), [y[i] for y in batched]):
            for a, b in zip(outputs, expected, strict=True):
                assert_allclose(a, b, 1e-4, 1e-5, strict=True)

    for x in model.graph.input:
        x.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    wide = owl.onnx.import_graph(model.SerializeToString())
    directions = [x[1].astype(float) for x in batches]

    def along(t):
        return np.sum(
            np.sin(wide(*(x[0] + t * v for x, v in zip(batches, directions, strict=True)))[0])
        )

    assert_allclose(owl.grad(along)(0.0), (along(1e-6) - along(-1e-6)) / 2e-6, 1e-5, 1e-7)


def test_a_long_loop_is_one_vertex():
    text = FORMS["counted loop"][1].replace("[4, 3]", "[m, 3]").replace("{4}", "{5000}")
    graph = owl.compile(imported(text)).graph(np.ones((5000, 3), "f"), np.ones(3, "f"))
    assert len(graph.nodes) < 20


def test_branches_may_nest_deeply():
    nodes = "y0 = Neg(x)"
    for i in range(25):
        nodes = f"""y{i + 1} = If<then_branch = a() => (y{i}) {{ {nodes} }},
            else_branch = b() => (z{i}) {{ z{i} = Abs(x) }}>(c)"""
    fast = owl.compile(imported(f"(float x, bool c) => (y25) {{ {nodes} }}"))
    assert [fast(np.float32(2), np.array(c))[0] for c in (True, False)] == [-2, 2]


def test_an_affine_grid_for_a_batch_of_one():
    run = imported("(float[1, 2, 3] t) => (y) <int64[4] n = {1, 1, 1, 2}> { y = AffineGrid(t, n) }")
    assert run([[[2, 0, 1], [4, 1, 0]]])[0].tolist() == [[[[0, -2], [2, 2]]]]


def test_shapes_may_follow_the_data():
    run = imported("""(float x) => (y, all, places) <float most = {10}, bool go = {1}> {
        y, all = Loop<body = step(int64 i, bool c, float a) => (bool d, float b, float e) {
            b = Mul(a, x)  e = Identity(a)  d = Less(b, most) }>("", go, x)
        places = NonZero(all) }""")
    fast = owl.compile(run)
    for x, powers in [(2, [2, 4, 8]), (3, [3, 9]), (2.125, [2.125, 2.125**2, 2.125**3])]:
        for f in (run, fast):
            _, stacked, places = f(np.array(x, np.float32))
            assert (stacked.tolist(), places.size) == (powers, len(powers))
    assert owl.grad(lambda x: run(x)[1].sum())(2.0) == 1 + 4 + 12
    with pytest.raises(TypeError, match="depends on the inputs' values"):
        owl.vmap(run)(np.float32([2, 3]))
