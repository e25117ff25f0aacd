import numpy as np
import pytest
from support.arrays import assert_close, assert_same

import owl
from owl import maths as M

A = np.arange(6.0).reshape(2, 3)


def test_axes(ad):
    assert_same(ad.vmap(M.dot, (1, None))(A, A[:, 0]), A.T @ A[:, 0])
    assert_same(ad.vmap(M.neg, -1, -1)(A), -A)
    assert_same(ad.vmap(ad.vmap(M.mul, (None, 0)), (0, None))(A[0], A[1]), np.outer(*A))


def test_containers_and_shared_results():
    def f(p, *, scale):
        return {"sum": p["x"] + p["bias"][0] * scale, "same": p["bias"][0], "one": 1.0}

    batched = owl.vmap(f, ({"x": 0, "bias": None},), {"sum": 1, "same": None, "one": 0})
    result = batched({"x": A, "bias": [A[0]]}, scale=2)
    assert_same(result["sum"], (A + 2 * A[0]).T)
    assert_same(result["same"], A[0])
    assert_same(result["one"], [1.0, 1])


def test_integers_stay_integers():
    assert_same(owl.vmap(lambda i: (i + 1) % 3 * 2)(np.arange(3)), [2, 4, 0])
    assert_same(owl.vmap(lambda i: i / 2)(np.arange(2)), [0, 0.5])
    assert_same(owl.vmap(lambda i: M.one_hot(i, 2))(np.arange(2)), np.eye(2))


def test_per_example_gradients_and_the_gradient_of_a_batch(ad, rng):
    images, kernel = rng.normal(size=(3, 1, 6, 2)), rng.normal(size=(3, 2, 2))

    def loss(kernel, x):
        return M.l2norm_sqr(M.max_pool1d(M.conv1d(x, kernel), 2, 2))

    expected = np.array([owl.grad(loss)(kernel, x) for x in images])
    assert_close(ad.vmap(ad.grad(loss), (None, 0))(kernel, images), expected)
    total = ad.grad(lambda kernel: M.sum(ad.vmap(loss, (None, 0))(kernel, images)))(kernel)
    assert_close(total, expected.sum(0))


def test_a_list_of_numbers_is_an_array():
    assert_same(owl.vmap(M.sum)([[1, 2], [3, 4]]), [3.0, 7])


def test_float32_is_kept_when_clipping_each_item():
    assert owl.vmap(lambda g: M.clip_by_l2norm(g, 1))(A.astype(np.float32)).dtype == np.float32


def test_an_empty_batch():
    assert_same(owl.vmap(owl.grad(M.l2norm))(np.ones((0, 3))), np.ones((0, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: owl.vmap(M.add)(A, A.T), r"one size, but have \[2, 3\]"),
        (lambda: owl.vmap(M.neg, None)(A), "at least one"),
        (lambda: owl.vmap(M.neg, 2)(A), "out of range"),
        (lambda: owl.vmap(M.add, (0,))(A, A), "in_axes"),
        (lambda: owl.vmap(M.neg, 0, None)(A), "differs from item to item"),
        (lambda: owl.vmap(lambda x: x if x > 0 else -x)(A[0]), "use np.where"),
        (lambda: owl.vmap(lambda x: x[x > 0])(A), "use np.where"),
    ],
)
def test_misuse(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("size", [0, 3])
def test_an_item_as_a_python_float_widens_nothing(size):
    def f(row):
        total = row.sum().item()
        return row * (2 * total + 1), row + np.sin(total), total

    rows = np.arange(2 * size, dtype=np.float32).reshape(size, 2)
    for batched in (owl.vmap(f), owl.compile(owl.vmap(f))):
        results = batched(rows)
        assert [y.dtype for y in results] == [np.float32, np.float64, np.float64]
        assert np.array_equal(results[0], rows * (2 * rows.sum(1, keepdims=True) + 1))


def test_a_compile_warning_names_the_batched_function():
    fast = owl.compile(owl.vmap(owl.grad(_scaled), in_axes=(0, None)))
    with pytest.warns(owl.CompileWarning, match=r"^vmap\(grad\(_scaled\)\) runs uncompiled"):
        fast(np.ones(3), np.array([1.0, -1.0]))


def _scaled(x, weights):
    return x * np.sum(weights[weights > 0])
