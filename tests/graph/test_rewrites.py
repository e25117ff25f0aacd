import numpy as np
import pytest
from support.arrays import FLOATS, assert_same

import owl
from owl import graph
from owl import maths as M

EDGES = [0.0, -0.0, 1.5, -2.0, 1e-3, np.inf, -np.inf, np.nan]


def operations_of(f, *args):
    """Return what is left of f's graph, having checked that it gives f's results to the bit."""
    optimised = owl.compile(f).graph(*args).optimise()
    (actual,), expected = optimised(*args), f(*args)
    assert_same(actual, expected)
    assert_same(np.signbit(actual) | np.isnan(actual), np.signbit(expected) | np.isnan(expected))
    return [node.op for node in optimised.nodes if node.inputs]


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: M.sin(x) + M.sin(x), ["sin", "add"]),
        (lambda x: [M.exp(x), M.abs(x)][1], ["abs"]),
        (lambda x: M.neg(M.neg(1 * x / 1 - 0)) ** 1, []),
        (lambda x: x.reshape(2, 4).reshape(4, 2).T.T.reshape(8), []),
        (lambda x: M.mul(x, 0), ["mul"]),
        (lambda x: x + 0, ["add"]),
        (lambda x: x - -0.0, ["sub"]),
        (lambda x: M.sub(x, x), ["sub"]),
        (lambda x: M.div(x, x), ["div"]),
        (lambda x: (x + 1e16) - 1e16, ["add", "sub"]),
        (lambda x: M.sub(M.mul(x, 0.0), M.mul(x, -0.0)), ["mul", "mul", "sub"]),
        (owl.stop_gradient, ["stop_gradient"]),
    ],
)
@pytest.mark.parametrize("dtype", FLOATS)
def test_identities(f, expected, dtype):
    assert operations_of(f, np.array(EDGES, dtype)) == expected


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("a", [2, -4, 0.5, 3, -1, 0.1, 2.0**90, np.inf, np.nan])
@pytest.mark.parametrize("b", [100, -1, 0.25, -3.3, 2.0**90, 0, np.nan])
def test_merging_factors_changes_no_bit(a, b, dtype):
    def f(x):
        return M.mul(b, M.mul(x, a))

    limits = np.finfo(dtype)
    extremes = [limits.max, limits.max / 3, limits.tiny * 1.1, 3 * limits.smallest_subnormal]
    x = np.tile(np.array([*EDGES, *extremes], dtype), 3)
    actual, expected = owl.compile(f)(x), f(x)
    assert_same(actual, expected)
    assert_same(np.signbit(actual) | np.isnan(actual), np.signbit(expected) | np.isnan(expected))


def test_a_returned_product_of_the_chain_rule_is_checked_without_a_copy(rng):
    gradient = owl.compile(owl.grad(lambda w, x, dy: M.sum(M.dot(x, w) * dy)))
    w, x, dy = rng.normal(size=(200, 300)), rng.normal(size=(2, 200)), rng.normal(size=(2, 300))
    assert gradient.graph(w, x, dy).plan().peak_bytes < w.nbytes / 10
    np.testing.assert_allclose(gradient(w, x, dy), x.T @ dy, atol=1e-14)
    x[0, 0], dy[0] = np.inf, 0
    np.testing.assert_allclose(gradient(w, x, dy), np.outer(x[1], dy[1]), atol=1e-14)


def test_a_whole_norm_is_expanded_so_that_it_needs_no_callback():
    assert "norm" not in operations_of(M.l2norm, np.array([3.0, 4.0]))


def test_constants_are_folded():
    x = graph.var("x", 2)
    g = graph.Graph([x], [x * M.sum(M.sqrt(graph.const([4.0, 9.0])))])
    assert [node.op for node in g.optimise().nodes] == ["variable", "constant", "mul"]
    assert len(g.nodes) == 5
    assert_same(g([1, 2])[0], [5.0, 10])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("exponent", [-16, -3, -1.5, -1, -0.5, 0, 0.5, 2.5, 3, 12, 17, 0.3])
def test_powers_keep_their_special_values(exponent, dtype):
    x = np.array(EDGES, dtype)
    actual, expected = owl.compile(lambda x: x**exponent)(x), M.pow(x, exponent)
    np.testing.assert_allclose(actual, expected, 16 * np.finfo(dtype).eps, strict=True)
    assert_same(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
def test_layers_take_in_their_neighbours(dtype, rng):
    a, b, bias, image, kernel = (
        rng.normal(size=shape).astype(dtype)
        for shape in [(300, 9), (70, 300), (70,), (2, 5, 6, 80), (3, 3, 40, 70)]
    )
    a[0, 0] = image[0, 0, 0, 0] = np.nan
    dense = lambda a, b, bias: M.relu(bias + M.dot(a.T, b.T))  # noqa: E731
    assert operations_of(dense, a, b, bias) == ["product_layer"]
    layer = lambda x, k, bias: M.relu(M.conv2d(x, k, groups=2) + bias)  # noqa: E731
    assert operations_of(layer, image, kernel, bias) == ["conv_layer"]


@pytest.mark.parametrize(("window", "stride"), [(2, 2), (3, 1), (3, 2), (3, 3)])
def test_the_adjoint_of_a_pooled_relu_is_masked_and_summed_while_it_is_small(window, stride, rng):
    x, bias = rng.integers(-9, 3, (2, 7, 8, 3)).astype(float), np.array([0.0, -1, 1])
    dy = rng.integers(1, 7, M.max_pool2d(x, window, stride).shape).astype(float)
    x[0, 1, 1, 0] = np.nan
    f = owl.grad(lambda x, bias: M.sum(M.max_pool2d(M.relu(x + bias), window, stride) * dy), (0, 1))
    optimised = owl.compile(f).graph(x, bias).optimise()
    for actual, expected in zip(optimised(x, bias), f(x, bias), strict=True):
        assert_same(actual, expected)
    assert optimised.outputs[0].op == "max_pool_spread"
    assert all(node.inputs[0].op != "max_pool_spread" for node in optimised.nodes if node.inputs)
    if stride > 1:  # or the pooled arrays have the shape of x too
        readers = [n.op for n in optimised.nodes if any(a.shape == x.shape for a in n.inputs)]
        assert readers == ["varying", "add", "relu", "max_pool", "max_pool_spread"]


def test_a_sum_within_the_windows_waits_for_the_spreading(rng):
    x, dy = rng.normal(size=(2, 4, 4, 3)), rng.normal(size=(2, 2, 2, 3))
    rows = lambda x, dy: M.sum(M.max_pool2d_backward(x, 2, 2, dy), (0, 1))  # noqa: E731
    assert operations_of(rows, x, dy) == ["max_pool_spread", "sum"]


@pytest.mark.parametrize(("linear", "shape"), [(M.conv1d, (3, 4, 5)), (M.dot, (4, 5))])
def test_constant_scales_and_shifts_go_into_constant_weights(linear, shape, rng):
    x, kernel = rng.normal(size=(2, 6, 4)), rng.normal(size=shape)
    bias, scale, shift = rng.normal(size=(3, 5))
    f = lambda x: M.relu((linear(x, kernel) + bias) * scale + shift)  # noqa: E731
    optimised = owl.compile(f).graph(x).optimise()
    assert sum(bool(node.inputs) for node in optimised.nodes) == 1
    np.testing.assert_allclose(optimised(x)[0], f(x), atol=1e-13)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_a_scale_stays_apart_if_the_weights_would_leave_their_range(size):
    kernel, scale = np.full((2, 2), size), np.full(2, size)
    f = lambda x: M.mul(M.dot(x, kernel), scale)  # noqa: E731
    assert operations_of(f, np.eye(2) / size) == ["matmul", "mul"]


def test_a_layer_that_is_used_twice_stays_apart(rng):
    def f(a, bias):
        y = M.dot(a, a)
        return M.relu(y + bias) * y + M.relu(M.dot(a.T, a)) + bias[:, None]

    operations = operations_of(f, rng.normal(size=(5, 5)), rng.normal(size=5))
    assert operations[:3] == ["matmul", "add", "relu"]


def test_a_whole_constant_beyond_int64():
    gradient = owl.compile(owl.grad(lambda x: M.sum((x * 2**70 - 2**70) ** 2 / 2**140)))
    assert_same(gradient(np.array([2.0, 3.0])), [2.0, 4.0])
