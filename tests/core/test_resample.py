"""The resampling kernel, against products with dense matrices."""

import numpy as np
import pytest
from support.arrays import assert_close, assert_same

import owl
from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._primitives.resampling import Taps, linear_taps, resample, resampled


def dense(taps, size):
    matrix = np.zeros((taps.cells.shape[1], size))
    np.add.at(matrix, (np.arange(len(matrix)), taps.cells), taps.weights)
    return matrix


def random_taps(rng, old, new):
    """Some lie close together, some far apart, and some have no weight."""
    shape = rng.integers(1, 5), new
    cells = (rng.integers(old, size=new) + rng.integers(rng.choice([2, 4, 9]), size=shape)) % old
    return Taps(np.sort(cells, 0), rng.choice([0, 1, 0.5, -0.25], shape))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 8, 16, 37])
def test_both_directions(channels, dtype, rng, eager_threads):
    for _ in range(8):
        h, w, new_h, new_w = rng.integers(1, 14, 4).tolist()
        down, across = random_taps(rng, h, new_h), random_taps(rng, w, new_w)
        x = rng.normal(size=(3, h, w, channels)).astype(dtype)
        y, pullback = owl.vjp(
            lambda x, axes={1: down, 2: across}: wrap(resampled(as_value(x), axes)), x
        )
        a, b = dense(down, h), dense(across, w)
        assert y.dtype == dtype
        assert_close(y, np.einsum("ih,jw,nhwc->nijc", a, b, x, optimize=True), 1e-5)
        assert_close(pullback(y)[0], np.einsum("ih,jw,nijc->nhwc", a, b, y, optimize=True), 1e-5)


def test_three_axes_compiled(rng):
    x = rng.normal(size=(4, 5, 6, 2))
    axes = {axis: random_taps(rng, x.shape[axis], 7) for axis in range(3)}
    matrices = [dense(axes[axis], x.shape[axis]) for axis in axes]
    y = owl.compile(lambda x: wrap(resampled(as_value(x), axes)))(x)
    assert_close(y, np.einsum("id,jh,kw,dhwc->ijkc", *matrices, x, optimize=True))


def test_a_tap_without_weight_spreads_no_nan():
    x, taps = np.array([1, np.nan, np.inf, 2]), linear_taps(4, np.array([0, 0.5, 2, 3]))
    assert_same(resampled(x, {0: taps}), x)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("cell", [-1, 1])
def test_a_cell_out_of_range_is_refused(cell, transposed):
    taps = np.array([[0]]), np.ones((1, 1)), np.array([[cell]]), np.ones((1, 1))
    with pytest.raises(IndexError, match="out of range"):
        resample(np.ones((1, 1, 1, 1)), *taps, sizes=(1, 1), transposed=transposed)
