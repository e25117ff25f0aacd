"""Indexing and assignment against NumPy's, for keys of every kind."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from support.arrays import assert_same

import owl
from owl import maths as M


@st.composite
def mixed_keys(draw, shape):
    """Integers, slices, new axes, an ellipsis, arrays and masks together."""
    rng, key = np.random.default_rng(draw(st.integers(0, 999))), []
    for size in shape:
        options = [int(rng.integers(-size, size)), draw(st.slices(size)), slice(None)]
        options += [rng.integers(-size, size, form) for form in [(2,), (3, 1), ()]]
        options += [[0, size - 1], rng.permutation(size) < 2]
        key += [None] * draw(st.booleans()) + [draw(st.sampled_from(options))]
    gap = draw(st.integers(0, len(key)))
    return tuple(draw(st.sampled_from([key, [*key[:gap], ..., *key[gap + 1 :]], [*key, True]])))


def check_key(ad, shape, key):
    x = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
    expected = x[key]
    weights = np.arange(100.0, 100 + np.size(expected)).reshape(np.shape(expected))
    y, pullback = ad.vjp(lambda x: x[key], x)
    assert_same(y, expected)
    picked = np.arange(x.size).reshape(shape)[key]
    adjoint = np.bincount(np.ravel(picked), weights.ravel(), x.size).reshape(shape)
    assert_same(pullback(weights)[0], adjoint, float)

    changed = x.copy()
    changed[key] = weights
    y, pullback = ad.vjp(lambda x, v: M.set_slice(x, key, v), x, weights)
    assert_same(y, changed)
    to_x, to_values = pullback(np.ones(shape))
    assert_same(to_x, changed == x, float)
    assert_same(to_values, np.isin(weights, changed), float)


@given(st.data(), array_shapes(max_dims=3, min_side=0, max_side=4))
def test_basic_keys(ad, data, shape):
    check_key(ad, shape, data.draw(basic_indices(shape, allow_newaxis=True)))


@settings(max_examples=200)
@given(st.data(), array_shapes(max_dims=3, min_side=2, max_side=4))
def test_mixed_keys(ad, data, shape):
    check_key(ad, shape, data.draw(mixed_keys(shape)))


@pytest.mark.parametrize("key", [[], np.eye(2, 3, dtype=bool), False, np.array([1], np.uint8)])
def test_unusual_keys(ad, key):
    check_key(ad, (2, 3), key)


def test_batched_indices(ad):
    x, i = np.arange(12.0).reshape(3, 4), np.array([[0, 0], [3, -1], [2, 1]])
    rows = np.arange(3)[:, None]
    assert_same(ad.vmap(lambda x, i: x[i])(x, i), x[rows, i])
    assert_same(ad.vmap(lambda i: M.get_slice(x, (1, i - 1)))(i), x[1, i - 1])
    counts = ad.vmap(ad.grad(lambda x, i: M.sum(x[i])))(x, i)
    assert_same(counts, [[2, 0, 0, 0], [0, 0, 0, 2], [0, 1, 1, 0]], float)
    changed = x.copy()
    changed[rows, i] = [-1, -2]
    assert_same(ad.vmap(lambda x, i: M.set_slice(x, i, [-1, -2]))(x, i), changed)


@pytest.mark.parametrize(
    "key",
    [
        2,
        (0, -4),
        (0, 0, 0),
        [0, 2],
        ([0], [3]),
        ([0, 1], [0, 1, 2]),
        np.ones(3, bool),
        0.5,
        (..., ...),
        np.array([2**64 - 1], np.uint64),
        10**30,
    ],
    ids=repr,
)
def test_bad_keys_are_refused(ad, key):
    with pytest.raises(IndexError, match=r"get_slice: .*\(2, 3\)"):
        ad.maths.get_slice(np.ones((2, 3)), key)
    with pytest.raises(IndexError, match=r"indexing: .*\(2, 3\)"):
        ad.vjp(lambda x: x[key], np.ones((2, 3)))


def test_a_batched_index_cannot_reach_another_item():
    with pytest.raises(IndexError, match="index 2 is out of range"):
        owl.vmap(lambda x, i: x[i])(np.ones((2, 2)), np.array([2, 0]))
