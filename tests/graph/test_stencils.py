"""Shifted reads of an array among zeros, which chains make without storing the padded array."""

import numpy as np
import pytest

import owl
import owl.numpy as onp
from owl._core.array.fused import Chain

SHAPES = [(700,), (9, 40), (40, 33), (130, 3), (5, 7, 36), (6, 20, 4), (300, 300)]


def random_stencil(rng, shape):
    """A weighted sum of windows of a padded array, with some that are cropped or strided."""
    widths = rng.integers(0, 3, (len(shape), 2))
    sizes = np.array(shape) - rng.integers(0, 2, len(shape))
    room = np.array(shape) + widths.sum(1) - sizes
    corners = rng.integers(0, room + 1, (rng.integers(1, 8), len(shape)))
    weights = rng.choice([1.0, 1.0, -2.0, 0.5], len(corners)).tolist()
    step = int(rng.choice([1, 1, 1, -1]))

    def stencil(u):
        wide = onp.pad(u[..., ::step], widths)
        windows = (wide[*map(slice, corner, corner + sizes)] for corner in corners)
        return sum(weight * window for weight, window in zip(weights, windows, strict=True))

    return stencil


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_random_stencils_and_their_adjoints(rng, shape, dtype):
    for _ in range(6):
        stencil, u = random_stencil(rng, shape), rng.integers(-8, 9, shape).astype(dtype)
        expected = stencil(u)  # in small whole numbers and halves, so all is exact
        np.testing.assert_array_equal(owl.compile(stencil)(u), expected, strict=True)

        gradient = owl.grad(lambda u, stencil=stencil: np.sum(stencil(2 * u) ** 2))
        np.testing.assert_array_equal(owl.compile(gradient)(u), gradient(u), strict=True)


def test_a_padded_read_sees_the_array_as_it_was_before_a_write(rng):
    def f(u):
        u = u * 2
        shifted = onp.pad(u, 1)[:-2, 2:]
        u[3] = 7
        return shifted + u, onp.pad(u, 1)[2:, :-2] * u

    u = rng.normal(size=(50, 64))
    np.testing.assert_array_equal(owl.compile(f)(u), f(u))


@pytest.mark.parametrize("border", [0.0, -0.0, np.nan, 1.0])
def test_borders_and_special_values_keep_their_bits(border):
    def f(u):
        return onp.pad(u, 2, constant_values=border)[1:, :-1]

    u = np.resize([-0.0, np.inf, 0.0, -1.0], (40, 41))
    assert owl.compile(f)(u).tobytes() == f(u).tobytes()


def test_a_laplacian_stores_nothing_but_its_result():
    def laplacian(u):
        wide = onp.pad(u, 1)
        return wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2] - 4 * u

    assert owl.compile(laplacian).graph(np.ones((64, 64))).plan().peak_bytes == 0


@pytest.mark.parametrize(
    "layout", [([0, 2], 0, 4, 4), ([0, 1], 1, 4, 4), ([0], 0, 4, 4), ([0, 1], -1, 4, 4)]
)
def test_a_chain_refuses_padding_that_reaches_outside(layout):
    with pytest.raises(ValueError, match="doesn't fit"):
        Chain(8, 8, (np.zeros(8), np.zeros(8)), [("pad", 0, 0, 1, *layout)])
