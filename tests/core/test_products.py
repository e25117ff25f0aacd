import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes, valid_tuple_axes
from support.arrays import FLOATS, assert_same, whole_numbers

import owl
from owl import graph
from owl import maths as M

pytestmark = pytest.mark.usefixtures("machine")

AROUND_BLOCKS = [0, 1, 2, 5, 6, 7, 8, 9, 15, 16, 17, 31, 33, 48, 49, 63, 64, 65, 256, 257, 265, 530]


@given(st.data(), st.sampled_from(FLOATS), st.booleans())
def test_reductions_over_any_axes(data, dtype, keepdims):
    shape = data.draw(array_shapes(min_dims=0, max_dims=5, max_side=9))
    x, axes = data.draw(whole_numbers(shape, dtype, 50)), data.draw(valid_tuple_axes(len(shape)))
    for name in ("sum", "max", "min"):
        expected = getattr(np, name)(x, axes, keepdims=keepdims)
        assert_same(getattr(M, name)(x, axes, keepdims), expected, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape",
    [(3, 2048, 1), (20, 2049, 1), (1, 4_200_000, 1), (2, 33, 1025), (3, 1025, 17), (9000, 5, 2)],
)
def test_reduction_trees(shape, dtype, rng):
    x = rng.integers(-3, 4, shape).astype(dtype)
    assert_same(M.sum(x, 1), x.sum(1))
    x[0, -1, 0], x[-1, shape[1] // 2, -1] = 9, np.nan
    assert_same(M.max(x, 1), x.max(1))
    assert_same(M.min(x, 1), x.min(1))


@pytest.mark.parametrize("shape", [(3_000_000,), (1_000_000, 3)])
def test_float32_sums_stay_accurate(shape):
    x = np.full(shape, 0.1, np.float32)
    exact = x.sum(0, np.float64)
    np.testing.assert_allclose(M.sum(x, 0), exact, rtol=2e-6)
    np.testing.assert_allclose(M.dot(np.ones(len(x), np.float32), x), exact, rtol=2e-6)


def test_empty_reductions():
    assert_same(M.sum(np.ones((0, 3)), 0), np.zeros(3))
    assert_same(M.max(np.ones((0, 3)), 1), np.zeros(0))


@given(st.data(), st.sampled_from(FLOATS))
def test_matrix_products(data, dtype):
    rows, depth, columns = (data.draw(st.sampled_from(AROUND_BLOCKS)) for _ in range(3))
    a = data.draw(whole_numbers((rows, depth), dtype))
    b = data.draw(whole_numbers((depth, columns), dtype))
    assert_same(M.dot(a, b), a @ b, dtype)


@given(st.data(), st.sampled_from(FLOATS))
def test_stacks_and_vectors(data, dtype):
    signature = np.matmul.signature
    shapes = data.draw(mutually_broadcastable_shapes(signature=signature, min_side=0, max_side=9))
    a, b = (data.draw(whole_numbers(shape, dtype)) for shape in shapes.input_shapes)
    assert_same(M.dot(a, b), a @ b, dtype)


@pytest.mark.parametrize("depth", [1, 32, 33])
def test_shallow_products_with_large_results(depth, rng):
    a, b = (rng.integers(-4, 5, (n, depth)).astype(np.float32) for n in (501, 320))
    assert_same(M.dot(a, b.T), a @ b.T)
    assert_same(M.dot(np.asfortranarray(a), b.T.copy()), a @ b.T)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rows", [32, 33, 34, 38, 41])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_wide_dense_layer(rows, order, dtype, rng):
    shapes = (rows, 300), (300, 1100), (1100,)
    x, w, bias = (rng.integers(-4, 5, shape).astype(dtype, order=order) for shape in shapes)
    layer = owl.compile(lambda x, bias: M.relu(M.dot(x, w) + bias))
    assert_same(layer(x, bias), np.maximum(x @ w + bias, 0), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("rows", "columns"), [(2, 2), (21, 24), (37, 70)])
def test_a_deep_product_has_the_same_bits_however_it_is_shared_out(rows, columns, dtype, rng):
    shapes = (1301, rows), (1301, columns), (columns,)
    a, b, bias = (rng.standard_normal(shape, dtype) for shape in shapes)
    actual = owl.compile(lambda a, b, bias: M.relu(M.dot(a.T, b) + bias))(a, b, bias)
    owl.set_num_threads(1)
    assert_same(actual, np.maximum(M.dot(a.T, b) + bias, 0))
    np.testing.assert_allclose(actual, np.maximum(a.T @ b + bias, 0), atol=1e-3)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(5, 131), (1030, 150), (257, 600)])
def test_constant_weights_are_packed_once(shape, dtype, rng):
    w = rng.integers(-4, 5, shape).astype(dtype)
    x, variable = w[:, :7].T.copy(), graph.var("x", (7, len(w)), dtype)
    y = M.dot(variable, w)
    products = graph.Graph([variable], [y, M.dot(variable[:2], w), M.dot(y, w.T)])
    for actual, expected in zip(products(x), [x @ w, x[:2] @ w, x @ w @ w.T], strict=True):
        assert_same(actual, expected, dtype)


@pytest.mark.parametrize("padding", ["same", ((1, 0), (0, 0)), ((0, 0), (0, 2))])
def test_a_pointwise_layer(padding, rng):
    shapes = (2, 5, 7, 19), (1, 1, 19, 24), (24,)
    x, kernel, bias = (rng.integers(-4, 5, shape).astype(np.float32) for shape in shapes)
    padded = x if padding == "same" else np.pad(x, ((0, 0), *padding, (0, 0)))
    y, pull = owl.vjp(lambda x: M.conv2d(x, kernel, padding=padding), x)
    layer = owl.compile(lambda x: M.relu(M.conv2d(x, kernel, padding=padding) + bias))
    assert_same(layer(x), np.maximum(padded @ kernel[0, 0] + bias, 0))
    assert_same(pull(y)[0], x @ kernel[0, 0] @ kernel[0, 0].T)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(16, 15), (19, 37), (300, 256), (17, 257), (2, 2049)])
def test_stacks_of_matrices_and_vectors(shape, dtype, rng):
    a, b = (rng.integers(-4, 5, (3, n, shape[1])).astype(dtype) for n in (shape[0], 1))
    for matrices in (a, a.mT.copy().mT, a[:, ::-1]):
        assert_same(M.dot(matrices, b.mT), matrices @ b.mT, dtype)
        assert_same(M.dot(b, matrices.mT), b @ matrices.mT, dtype)


def test_many_small_matrices(rng):
    a, b = rng.integers(-4, 5, (2, 5000, 3, 3)).astype(float)
    assert_same(M.dot(a, b), a @ b)


def test_an_infinity_stays_in_its_row():
    a = np.ones((9, 5))
    a[7, 2] = np.inf
    expected = np.full((9, 3), 5.0)
    expected[7] = np.inf
    assert_same(M.dot(a, np.ones((5, 3))), expected)
