"""Thin layers on a large batch run block by block. Eager code, which doesn't, is the reference."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

import owl

WIDTHS = 2, 32, 20, 32, 1


def network(weights, x):
    for kernel, bias in weights:
        x = np.tanh(x @ kernel + bias)
    return x[:, 0]


def residual(weights, x):
    slope = owl.grad(lambda x: network(weights, x).sum())
    bend = owl.grad(lambda x: slope(x)[:, 0].sum())
    return ((slope(x)[:, 1] + network(weights, x) * bend(x)[:, 0]) ** 2).mean()


def centred(weights, x):
    """What follows the mean needs every block of what comes before it."""
    y = network(weights, x)
    return (network(weights, x * (y - y.mean())[:, None])[::-1] * y).sum()


def weights_and_points(count):
    rng = np.random.default_rng(0)
    shapes = pairwise(WIDTHS)
    weights = [(rng.normal(size=shape) / 4, rng.normal(size=shape[1]) / 4) for shape in shapes]
    return weights, rng.normal(size=(count, 2))


@pytest.mark.parametrize("loss", [residual, centred])
@pytest.mark.parametrize("count", [800, 769, 1009])  # which leave no rows, one, and many over
def test_gradient(loss, count):
    arguments = [*weights_and_points(count)]
    f = owl.grad(lambda pair: loss(*pair))
    found, expected = (owl.flatten(g(arguments))[0] for g in (owl.compile(f), f))
    assert_allclose(found, expected, atol=1e-12 * np.abs(expected).max())


def test_a_repeated_pass_has_one_reverse_pass():
    def products(loss):
        graph = owl.compile(owl.grad(loss)).graph(*weights_and_points(50))
        return sum(x.primitive.name == "matmul" for x in graph._subgraph.body)

    def twice(weights, x):
        return network(weights, x).sum() * network(weights, x).max()

    assert products(twice) == products(lambda weights, x: network(weights, x).sum())
    weights, x = weights_and_points(50)
    f = owl.grad(twice)
    found, expected = (owl.flatten(g(weights, x))[0] for g in (owl.compile(f), f))
    assert_allclose(found, expected, atol=1e-12)
