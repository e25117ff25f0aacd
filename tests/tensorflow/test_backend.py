"""Where TensorFlow's operations differ from owl's primitives. The `ad` fixture covers the rest."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, special
from support import windows
from support.arrays import assert_close, assert_same
from support.tf_nodes import node, numbers, run

import owl
from owl import maths as M
from owl import tensorflow as tf
from owl._tracing.dispatch import PRIMITIVES

SPECIAL = np.array([0.0, 0.1, -0.1, 1, -1, 2.5, -3.5, 1e30, -1e-30, np.inf, -np.inf, np.nan])
UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor log log10 log1p log2
    logical_not neg relu round sigmoid sign sin sinh softplus softsign sqr sqrt tan tanh""".split()
BINARY = """add atan2 chain div equal floor_divide hypot less less_equal logical_and logical_or
    logical_xor maximum minimum mul not_equal pow ratio remainder sub xlogy""".split()


def through_tensorflow(f, *values):
    """Run f on placeholders, so that nothing is folded or evaluated on the way."""
    with tf.Graph() as graph:
        xs = [graph.placeholder("x", value.shape, value.dtype) for value in values]
        y = f(*xs)
        result = run(y, dict(zip(xs, values, strict=True)))
        assert (y.shape, y.dtype) == (result.shape, result.dtype)
        return result


@pytest.mark.filterwarnings("ignore::owl.SingularityWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", UNARY + BINARY)
def test_special_values(name, dtype):
    values = SPECIAL.astype(dtype)
    operands = [values] if name in UNARY else [values[:, None], values]
    actual, expected = through_tensorflow(PRIMITIVES[name], *operands), PRIMITIVES[name](*operands)
    limits = np.finfo(dtype)  # TensorFlow flushes subnormal numbers to zero
    np.testing.assert_allclose(actual, expected, 8 * limits.eps, limits.tiny, strict=True)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.int64])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * x + x,
        lambda x: np.maximum(x, x[::-1]) < x[1],
        lambda x: abs(np.floor(x)),
        lambda x: x[[2, 0]] // 2 % 3,
        lambda x: PRIMITIVES["max"].over(x),
    ],
)
def test_integers_and_booleans(f, dtype):
    x = np.array([3, 0, -100, 7]).astype(dtype)
    assert_same(through_tensorflow(f, x), f(x))


def test_complex_zeros_to_the_power_zero():
    z = np.array([1j, 0, 2])
    assert_same(through_tensorflow(np.power, z, np.zeros(3)), np.ones(3, complex))


def test_many_axes(rng):
    a, b = rng.normal(size=(2, 1) * 5), rng.normal(size=(1, 2) * 5)

    def f(a, b):
        y = M.reverse(M.mul(a, b))
        return M.sum(M.sin(M.set_slice(y, 0, M.get_slice(y, np.s_[:, 1]))) ** 2)

    assert_close(through_tensorflow(owl.grad(f), a, b), owl.grad(f)(a, b))


def test_stacks_of_matrices_with_many_axes(rng):
    a, b = rng.normal(size=(2, 1) * 3 + (2, 3)), rng.normal(size=(1, 2) * 3 + (3, 2))
    assert_close(through_tensorflow(M.dot, a, b), a @ b)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.linalg.solve(a, a.T[:, :2]),
        lambda a: owl.scipy.linalg.solve_triangular(a, a, lower=True),
        lambda a: owl.scipy.linalg.solve_banded((1, 1), a, a),
        lambda a: owl.scipy.linalg.solve_continuous_lyapunov(np.kron(a, a), np.eye(9)),
        lambda a: np.linalg.slogdet(a)[1] * np.linalg.slogdet(-a)[0],
        lambda a: np.cumsum(a, 1) * np.argmax(a, 0) * np.argmin(a),
        lambda a: special.erf(a) + special.erfc(a / 2),
        lambda a: sum(a[i, j] ** (i + j) for i in range(3) for j in range(3)),
    ],
)
def test_numpy_code(f):
    a, gradient = linalg.toeplitz([3.0, 1, 0.5], [3, -1, 2]), owl.grad(lambda a: np.sum(f(a)))
    assert_close(through_tensorflow(gradient, a), gradient(a))


@st.composite
def geometries(draw):
    rank = draw(st.integers(1, 3))
    size, stride, more = (draw(st.tuples(*[st.integers(1, 3)] * rank)) for _ in range(3))
    pairs = st.tuples(*[st.tuples(st.integers(0, 2), st.integers(0, 2))] * rank)
    padding = draw(st.sampled_from(["same", "valid"]) | pairs)
    extent = more if padding == "same" and draw(st.booleans()) else np.add(size, more) - 1
    return (2, *map(int, extent), 2), size, stride, padding


def value_and_adjoints(f):
    def joined(*xs):
        y, pullback = owl.vjp(f, *xs)
        dy = np.arange(np.prod(y.shape)).reshape(y.shape) % 5
        return M.concatenate([M.flatten(part) for part in (y, *pullback(dy))])

    return joined


@given(geometries(), st.sampled_from(["f4", "f8"]), st.sampled_from(["conv", "transpose_conv"]))
def test_convolutions(geometry, dtype, kind):
    shape, size, stride, padding = geometry
    if kind != "conv" and not isinstance(padding, str):
        padding = [(min(before, k - 1), 0) for (before, _), k in zip(padding, size, strict=True)]
    convolve = getattr(M, f"{kind}{len(size)}d")
    f = value_and_adjoints(lambda x, kernel: convolve(x, kernel, stride, padding=padding))
    x, kernel = (np.round(9 * numbers(*s)).astype(dtype) for s in (shape, (*size, 2, 3)))
    assert_same(through_tensorflow(f, x, kernel), f(x, kernel))


@given(geometries(), st.sampled_from(["f4", "f8"]), st.sampled_from(["max", "avg"]))
def test_pooling_with_ties_and_special_values(geometry, dtype, kind):
    shape, size, stride, padding = geometry
    padding = padding if isinstance(padding, str) else [(k // 2, k - 1) for k in size]
    pool = getattr(M, f"{kind}_pool{len(size)}d")
    choices = [1, 2, 2, *[-np.inf, -np.inf, np.inf, np.nan] * (kind == "max")]
    x = np.random.default_rng(shape).choice(choices, shape).astype(dtype)
    f = value_and_adjoints(lambda x: pool(x, size, stride, padding=padding))
    np.testing.assert_allclose(through_tensorflow(f, x), f(x), 1e-6)


def test_second_order_through_convolution(tf_graph, rng):
    image, kernel, v = (rng.normal(size=s) for s in [(1, 5, 5, 2), (3, 3, 2, 2), (3, 3, 2, 2)])
    k = tf_graph.placeholder("kernel", kernel.shape, float)
    ad = owl.Algodiff(tf.Backend(tf_graph))
    product = ad.hessianv(lambda k: M.sum(M.conv2d(image, k) ** 3))(k, v)
    geometry = (1, 1), (1, 1), "same", 1
    dy = 6 * windows.conv(image, kernel, *geometry) * windows.conv(image, v, *geometry)
    assert_close(run(product, {k: kernel}), windows.conv_adjoints(image, kernel, *geometry, dy)[1])
    assert {"Conv2D", "Conv2DBackpropFilter"} <= {x.op_name for x in tf_graph.nodes}


def test_tensorflow_can_differentiate_owls_derivative_at_a_zero(tf_graph):
    x = tf_graph.placeholder("x", (), float)
    (curvature,) = tf.gradients([owl.grad(lambda x: M.cos(M.sin(x)))(x)], [x])
    assert run(curvature, {x: 0}) == -1


def test_fed_indices_are_checked_when_they_arrive():
    x = np.arange(3.0)
    assert_same(through_tensorflow(M.get_slice, x, np.array([-1, 0])), [2.0, 0])
    assert_same(
        through_tensorflow(lambda i: M.set_slice(x, i, [7, 8]), np.array([1, 1])), [0.0, 8, 2]
    )
    with pytest.raises(tf.TensorFlowError, match="out of range for an axis of size 3"):
        through_tensorflow(M.get_slice, x, np.array([-4, 0]))


def test_masks_are_compared_by_their_elements_under_a_derivative():
    gradient = owl.grad(lambda x: M.where(np.sign(x[0]) == np.sign(x[1]), x[0], x[1]))
    assert_same(through_tensorflow(gradient, np.array([1.0, 2.0])), [1.0, 0])


def test_masks_have_the_methods_of_arrays():
    gradient = owl.grad(lambda x: (x * (x > 1).astype(float).T).sum() / (x > 1).sum())
    x = np.array([[0.0, 2], [0, 3]])
    assert_same(through_tensorflow(gradient, x), gradient(x))


def test_a_constant_that_python_has_read_cannot_be_fed(tf_graph):
    x, i = tf_graph.constant([5.0, 6.0]), tf_graph.constant([0])
    slope = owl.grad(lambda x: M.sum(x[i + 0] ** 2))(x)
    assert_same(run(slope, {x: [1, 2]}), [2.0, 0])
    with pytest.raises(ValueError, match="can't be fed"):
        run(slope, {i: [1]})


def test_refusals_leave_the_graph_usable(tf_graph):
    x, cube = tf_graph.placeholder("x", (2, 2), float), tf_graph.constant(np.ones((1,) * 5))
    with pytest.raises(NotImplementedError, match="primitive 'scipy_dawsn' on float64"):
        owl.grad(lambda x: np.sum(special.dawsn(x)))(x)
    with pytest.raises(NotImplementedError, match="no CPU kernel for AvgPool3D"):
        node("AvgPool3D", cube, output_type=float, ksize=[1] * 5, strides=[1] * 5, padding="SAME")
    with pytest.raises(TypeError, match="no value until a session runs it"):
        owl.grad(lambda x: x[0, 0] if x[0, 0] > 0 else x[1, 1])(x)
    with pytest.raises(TypeError, match="no value until a session runs it"):
        float(tf.Variable(tf_graph, "v", 1.0).value + 1)
    assert_same(run(x + 1, {x: np.eye(2)}), np.eye(2) + 1)


@pytest.mark.parametrize("shape", [(None, 2), None])
@pytest.mark.parametrize("f", [M.sin, M.sum, M.flatten, M.softmax, owl.grad(M.sum), lambda x: x[0]])
def test_sizes_must_be_known(tf_graph, f, shape):
    with pytest.raises(ValueError, match="owl needs every size, but 'x'"):
        f(tf_graph.placeholder("x", shape, float))
