"""Gathering and scattering along an inner axis, which then stays where it is in memory."""

import numpy as np
import pytest
from support.arrays import FLOATS, assert_same

import owl


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((7, 200, 3), 1), ((2, 5, 11, 40), 2), ((3, 9, 20, 8), 1), ((50, 90, 1), 1)]
)
@pytest.mark.parametrize("count", [0, 1, 301])
def test_against_numpy(shape, axis, count, dtype, rng):
    owl.set_num_threads(3)
    x = rng.integers(-9, 9, shape).astype(dtype)
    key = (*[slice(None)] * axis, indices := rng.integers(-shape[axis], shape[axis], count))
    expected = np.zeros_like(x)
    np.add.at(expected, key, 2 * x[key])

    def loss(x, indices):
        y = np.take(x, indices, axis)
        return np.sum(y * y), y

    for f in (owl.grad(loss, has_aux=True), owl.compile(owl.grad(loss, has_aux=True))):
        dx, y = f(x, indices)
        assert_same(y, x[key], dtype)
        assert_same(dx, expected, dtype)
