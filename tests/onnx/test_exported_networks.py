"""Networks in ONNX Runtime, at sizes that the export never tried."""

import numpy as np
import onnx
import pytest
from support.arrays import assert_close
from support.exports import operators, session

import owl
from owl import neural as nn


class Prefixed(nn.Layer):
    """Adds positions, and puts a learnt step in front."""

    def forward(self, x, scope):
        batch, steps, features = x.shape
        table = scope.parameter("table", (100, features), nn.he_normal)
        start = scope.parameter("start", (1, 1, features), nn.he_normal)
        return np.concatenate([np.broadcast_to(start, (batch, 1, features)), x + table[:steps]], 1)


NETWORKS = {
    "dense": ([nn.Dense(8), nn.GELU(), nn.Dropout(), nn.LayerNorm(), nn.Softmax()], 4),
    "squeezed": ([nn.Dense(1), np.squeeze], 3),
    "images": (
        [
            *(nn.Conv2d(4, 3, stride=2), nn.BatchNorm(), nn.ReLU()),
            *(nn.MaxPool2d(2, padding="same"), nn.AvgPool2d(3, stride=2, padding="same")),
            *(nn.GroupNorm(2), nn.GlobalAvgPool()),
        ],
        (None, None, 2),
    ),
    "fixed padding": (
        [nn.Conv1d(4, 3, stride=2, padding=[(1, 1)]), nn.Conv1d(4, 3, padding="causal")],
        (None, 2),
    ),
    "long strides": ([nn.Conv1d(2, 9, stride=8) for _ in range(3)], (None, 2)),
    "smooth upsampling": ([nn.Upsample(3, mode="linear")], (None, None, 2)),
    "even sizes": (
        [nn.Residual([nn.Conv1d(2, 3, stride=2), nn.TransposeConv1d(2, 3, stride=2)])],
        (None, 2),
    ),
    "recurrent": (
        [nn.Embedding(9, 4, padding=0), nn.GRU(3, sequences=True, bidirectional=True), nn.LSTM(2)],
        (None,),
    ),
    "masked windows": ([nn.Masking(0), nn.Conv1d(3, 3, stride=2), nn.GlobalMaxPool()], (None, 2)),
    "transformer": (
        [nn.Embedding(9, 4), nn.PositionEmbedding(40), nn.Attention(2, causal=True)],
        (None,),
    ),
    "two lengths": ([nn.Attention(2, causal=True)], ((None, 4), (None, 4))),
    "one length": (
        [lambda x: {"product": x["a"] * x["b"], "mean": x["a"].mean(1)}],
        {"a": (None, 2), "b": (None, 2)},
    ),
    "sizes as numbers": (
        [
            Prefixed(),
            lambda x: x / np.sqrt(x.shape[1]) + np.arange(x.shape[1])[:, None],
            lambda x: np.repeat(x, 2, 1)[:, 1:, [2, 0]],
            lambda x: x[:, : x.shape[1] // 3 + 1] - x[:, -1:],
        ],
        (None, 3),
    ),
}
CASES = [(name, np.float32) for name in NETWORKS]
CASES += [("images", np.float64), ("even sizes", np.float64)]


def made_up(model, batch, size):
    """Make inputs of the types that a model declares. A second free size differs from the first."""
    sizes, rng = {"batch": batch, "size_0": size, "size_1": size + 3}, np.random.default_rng(size)
    for declared in (x.type.tensor_type for x in onnx.load_from_string(model).graph.input):
        shape = [axis.dim_value or sizes[axis.dim_param] for axis in declared.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        x = rng.integers(4, size=shape) if dtype.kind == "i" else rng.normal(size=shape)
        x[-1, size // 2 + 1 :] = 0  # which is padding
        yield x.astype(dtype)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_any_sizes(name, dtype):
    net = nn.Sequential(*NETWORKS[name], seed=0, dtype=dtype)
    for array in net.state.values():
        array += 0.3
    model = owl.onnx.export_network(net)
    run = session(model)
    for batch, size in [(1, 1), (2, 2), (1, 7), (3, 12), (5, 33)]:
        xs = list(made_up(model, batch, size * (1 + (name == "even sizes"))))
        expected = net._model.outputs.flat(net.predict(net._model.inputs.nested(xs)), "y")
        for actual, y in zip(run(*xs), expected, strict=True):
            assert actual.dtype == dtype
            assert_close(actual, y, 200 * np.finfo(dtype).eps)


def test_names_types_and_shapes():
    def declared(*args):
        graph = onnx.load_from_string(owl.onnx.export_network(nn.Sequential(*args))).graph
        return [onnx.helper.printable_value_info(x) for x in (*graph.input, *graph.output)]

    assert declared([nn.Embedding(5, 2)], (None,)) == [
        "%input[INT64, batchxsize_0]",
        "%output[FLOAT, batchxsize_0x2]",
    ]
    assert declared([lambda x: (x["a"], x["b"])], {"a": (1,), "b": (2,)})[1:3] == [
        "%b[FLOAT, batchx2]",
        "%output_0[FLOAT, batchx1]",
    ]
    assert declared([lambda x: x], {"a": (1,)}) == [
        "%input_a[FLOAT, batchx1]",
        "%output_a[FLOAT, batchx1]",
    ]


@pytest.mark.parametrize("token", [-1, 5])
def test_a_stray_token_stops_a_run(token):
    run = session(owl.onnx.export_network(nn.Sequential([nn.Embedding(5, 2)], 1)))
    with pytest.raises(Exception, match="out of data bounds"):
        run(np.array([[token]]))


def test_convolutions_stay_channels_first_and_come_back():
    block = [nn.Conv2d(3, 3), nn.BatchNorm(), nn.ReLU()]
    net = nn.Sequential([block, nn.Residual(block), nn.MaxPool2d(2), block], (4, 4, 2), seed=0)
    model, x = owl.onnx.export_network(net), np.sin(np.arange(64, dtype="f")).reshape(2, 4, 4, 2)
    assert operators(model).count("Transpose") == 2
    back = owl.onnx.import_graph(model)
    expected = owl.grad(lambda x: net.apply(net.parameters, x).sum())(x)
    assert_close(owl.grad(lambda x: back(x)[0].sum())(x), expected, 1e-5)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: -x if len(x) == 1 else x, r"other steps for inputs of shapes \[\(1, "),
        (lambda x: -x if len(x) == 32 else x, r"other steps for inputs of shapes \[\(32, "),
        (lambda x: -x if len(x) > 5000 else x, "other steps"),
        (lambda x: x * (2 if len(x) % 2 else 3), "a constant that depends on a size"),
        (lambda x: x[:, :10].mean(1), "other steps"),
        (lambda x: x[:, :1000].mean(1), "other steps"),
        (lambda x: x + np.sin(np.arange(x.shape[1])), "a constant that depends on a size"),
        (lambda x: np.array(x).astype(float), "going through an object array"),
        (lambda x: x if x.sum() > 0 else -x, "needs its input's values"),
    ],
)
def test_what_no_one_model_does_is_refused(layer, message):
    with pytest.raises(NotImplementedError, match=f"export_network: .*{message}"):
        owl.onnx.export_network(nn.Sequential([layer], (None,)))


class Limits:
    """Numbers that can't be seen in a layer's own code."""

    few, many = 100, 30000


@pytest.mark.parametrize(
    ("layer", "stopped"),
    [
        (lambda x: -x if x.shape[1] > Limits.many else x, (1, 30001)),
        (lambda x: x if len(x) % (Limits.few - 3) else -x, (194, 1)),
        (lambda x: x / min(np.shape(x)[1] / 2, Limits.many), (1, 60002)),
        (lambda x: -x if 3 * x.size == Limits.many else x, (100, 100)),
        (lambda x: x[..., : Limits.many].mean(1), (1, 30001)),
    ],
)
def test_a_branch_that_no_trial_took_stops_a_run(layer, stopped):
    run = session(owl.onnx.export_network(nn.Sequential([layer], (None,))))
    for shape in (1, 1), (3, 29999):
        x = np.random.default_rng(0).random(shape, np.float32)
        assert_close(run(x)[0], layer(x), 1e-4)
    with pytest.raises(Exception, match="takes other steps for these sizes"):
        run(np.ones(stopped, np.float32))


def test_a_slice_stops_a_run_only_where_it_might_be_wrong():
    run = session(owl.onnx.export_network(nn.Sequential([lambda x: x[:, -Limits.few :]], (None,))))
    with pytest.raises(Exception, match="takes other steps for these sizes"):
        run(np.ones((1, 70), np.float32))
    run = session(owl.onnx.export_network(nn.Sequential([lambda x: x[:, :4].sum(1)], (None,))))
    assert run(np.ones((1, 2), np.float32))[0] == 2


def test_only_a_network_will_do():
    with pytest.raises(TypeError, match=r"expected an owl\.neural\.Sequential"):
        owl.onnx.export_network(np.sin)
