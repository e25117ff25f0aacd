import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import windows as reference
from support.arrays import FLOATS, assert_close, assert_same, whole_numbers
from support.windows import geometries

import owl
from owl import maths as M

pytestmark = pytest.mark.usefixtures("machine")

CHANNELS = st.sampled_from([1, 2, 3, 8, 17])
FILTERS = st.sampled_from([1, 3, 16, 20, 40, 70])


@owl.precision("exact")
def check_convolution(x, kernel, stride, rate, padding, groups, make_dy):
    name, dtype = f"dilated_conv{x.ndim - 2}d", x.dtype.type
    options = {"padding": padding, "groups": groups}
    expected = reference.conv(x, kernel, stride, rate, padding, groups)
    assert_same(getattr(M, name)(x, kernel, stride, rate, **options), expected, dtype)
    dy = make_dy(expected.shape)
    adjoints = reference.conv_adjoints(x, kernel, stride, rate, padding, groups, dy)
    for part, adjoint in zip(("input", "kernel"), adjoints, strict=True):
        backward = getattr(M, f"{name}_backward_{part}")
        assert_same(backward(x, kernel, stride, rate, dy, **options), adjoint, dtype)


@given(st.data(), geometries(), CHANNELS, FILTERS, st.integers(1, 3), st.sampled_from(FLOATS))
def test_convolution(data, geometry, channels, filters, groups, dtype):
    extent, size, stride, rate, padding = geometry
    x = data.draw(whole_numbers((data.draw(st.integers(1, 3)), *extent, channels * groups), dtype))
    kernel = data.draw(whole_numbers((*size, channels, filters * groups), dtype))
    check_convolution(
        x, kernel, stride, rate, padding, groups, lambda s: data.draw(whole_numbers(s, dtype))
    )


@given(st.data(), geometries(), st.sampled_from([4, 19, 83]), st.sampled_from(FLOATS))
def test_depthwise_convolution(data, geometry, channels, dtype):
    extent, size, stride, rate, padding = geometry
    x = data.draw(whole_numbers((2, *extent, channels), dtype))
    kernel = data.draw(whole_numbers((*size, 1, channels), dtype))
    check_convolution(
        x, kernel, stride, rate, padding, channels, lambda s: data.draw(whole_numbers(s, dtype))
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("image", "kernel", "stride", "rate"),
    [
        pytest.param((3, 45, 47, 5), (3, 3, 5, 7), (1, 1), (1, 1), id="boxes of rows"),
        pytest.param((50, 9, 9, 2), (3, 3, 2, 3), (1, 1), (1, 1), id="boxes of images"),
        pytest.param((1, 5000, 2), (5, 2, 3), (2,), (1,), id="boxes within a row"),
        pytest.param((2, 9, 9, 128), (3, 3, 128, 130), (1, 1), (1, 1), id="deep and wide"),
        pytest.param((1, 9, 20, 21, 16), (3, 3, 3, 16, 4), (1, 2, 1), (2, 1, 1), id="volume"),
        pytest.param((1, 40, 150, 66), (5, 5, 66, 2), (1, 1), (1, 1), id="strips of deep rows"),
        pytest.param((2, 5, 300, 2), (2, 3, 2, 1), (1, 2), (1, 9), id="strips with a stride"),
        pytest.param((1, 3000, 1), (700, 1, 1), (1,), (1,), id="long kernel"),
        pytest.param((1, 2, 40_000), (2, 40_000, 2), (1,), (1,), id="window over a patch"),
        pytest.param((2, 4000, 3), (3, 3, 2), (1,), (1500,), id="unfolded by rate"),
        pytest.param((2, 90, 90, 3), (2, 2, 3, 2), (40, 7), (1, 1), id="unfolded by stride"),
        pytest.param((2, 9, 9, 600), (3, 3, 600, 4), (2, 1), (1, 1), id="strips of channels"),
        pytest.param((2, 20, 21, 149), (3, 3, 1, 149), (1, 2), (1, 1), id="depthwise"),
        pytest.param((1, 900, 700), (4, 1, 700), (1,), (2,), id="depthwise and wide"),
        pytest.param((1, 400, 5), (300, 1, 5), (1,), (1,), id="depthwise and long"),
        pytest.param((2, 30, 30, 3), (5, 5, 1, 3), (1, 1), (1, 1), id="depthwise by strips"),
        pytest.param((2, 12, 12, 96), (3, 3, 4, 96), (1, 1), (1, 1), id="groups share a patch"),
        pytest.param((2, 6, 6, 600), (1, 3, 200, 210), (1, 1), (1, 1), id="a patch for each group"),
    ],
)
def test_convolution_across_blocks(image, kernel, stride, rate, dtype, rng):
    def make(shape):
        return rng.integers(-3, 4, shape).astype(dtype)

    groups = image[-1] // kernel[-2]
    check_convolution(make(image), make(kernel), stride, rate, "same", groups, make)


@pytest.mark.parametrize("kernel", [(3, 3, 1, 40), (3, 3, 40, 2), (3, 3, 2, 20), (2, 2, 40, 70)])
def test_lanes_keep_non_finite_elements_apart(kernel, rng):
    x, kernel = rng.integers(1, 4, (1, 9, 21, 40)).astype(np.float32), np.ones(kernel, np.float32)
    x[0, 4, 0, 0], x[0, 2, 20, 39] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        groups, ones = 40 // kernel.shape[2], lambda shape: np.ones(shape, np.float32)
        check_convolution(x, kernel, (1, 1), (1, 1), "valid", groups, ones)


@given(st.data(), geometries(False, 4), CHANNELS, CHANNELS, st.integers(1, 2))
def test_transposed_convolution(data, geometry, channels, filters, groups):
    extent, size, stride, _, padding = geometry
    x = data.draw(whole_numbers((2, *extent, channels * groups), float))
    kernel = data.draw(whole_numbers((*size, channels, filters * groups), float))
    name, options = f"transpose_conv{len(size)}d", {"padding": padding, "groups": groups}
    y = getattr(M, name)(x, kernel, stride, **options)
    assert_same(y, reference.transposed_conv(x, kernel, stride, padding, groups))

    # An adjoint's product with any probe is dy's product with the probe's image.
    dy, dx, dk = (data.draw(whole_numbers(like.shape, float)) for like in (y, x, kernel))
    for part, probe, pair in (("input", dx, (dx, kernel)), ("kernel", dk, (x, dk))):
        adjoint = getattr(M, f"{name}_backward_{part}")(x, kernel, stride, dy, **options)
        image = reference.transposed_conv(*pair, stride, padding, groups)
        assert np.sum(adjoint * probe) == np.sum(dy * image)


def test_a_hot_pixel_reaches_only_its_windows():
    x, kernel = np.ones((1, 12, 12, 20), np.float32), np.ones((3, 3, 20, 20), np.float32)
    x[0, 5, 5, 3] = np.inf
    touched = np.zeros((12, 12), bool)
    touched[4:7, 4:7] = True
    assert_same(~np.isfinite(M.conv2d(x, kernel)).all((0, 3)), touched)
    assert_same(~np.isfinite(M.conv2d_backward_input(x, kernel, 1, x)).all((0, 3)), touched)


def test_float32_kernel_gradients_stay_accurate():
    x, kernel = np.full((4, 500, 500, 1), 0.1, np.float32), np.ones((1, 1, 1, 1), np.float32)
    gradient = M.conv2d_backward_kernel(x, kernel, 1, np.ones_like(x))
    np.testing.assert_allclose(gradient, x.sum(dtype=np.float64), rtol=5e-6)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1, ::-1, ::-1],
        lambda x: x[:, ::2, 1:],
        lambda x: x.transpose(0, 2, 1, 3),
        lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
    ],
    ids=["flipped", "cropped", "transposed", "repeated"],
)
def test_an_unpadded_image_is_read_in_place_at_any_strides(view, size, rng):
    def make(shape):
        return rng.integers(-3, 4, shape).astype(np.float32)

    x, kernel = view(make((2, 12, 13, 20))), make((size, size, 20, 24))
    check_convolution(x, kernel, (1, 2), (1, 1), "valid", 1, make)


@given(st.data(), geometries(False), FILTERS, st.sampled_from(FLOATS), st.booleans())
def test_pooling(data, geometry, channels, dtype, non_finite):
    extent, size, stride, _, padding = geometry
    x = data.draw(whole_numbers((data.draw(st.integers(1, 3)), *extent, channels), dtype))
    for kind in ("avg", "max"):
        if non_finite and kind == "max":
            x = np.select([x == 4, x < 0], [np.nan, -np.inf], x).astype(dtype)
        name = f"{kind}_pool{len(size)}d"
        y = getattr(M, name)(x, size, stride, padding=padding)
        dy = data.draw(whole_numbers(y.shape, dtype))
        dx = getattr(M, f"{name}_backward")(x, size, stride, dy, padding=padding)
        assert y.dtype == dx.dtype == dtype
        rounding = 0 if kind == "max" else 64 * np.finfo(dtype).eps
        np.testing.assert_allclose(y, reference.pool(kind, x, size, stride, padding), 0, rounding)
        expected = reference.pool(kind, x, size, stride, padding, dy)
        np.testing.assert_allclose(dx, expected, 0, rounding)


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("image", "size", "stride"),
    [
        ((50, 7, 7, 9), (3, 3), (2, 2)),
        ((2, 100, 40, 18), (2, 2), (2, 2)),
        ((1, 101, 41, 18), (2, 2), (2, 2)),
        ((1, 101, 60, 18), (3, 3), (2, 2)),
        ((1, 103, 60, 18), (3, 3), (5, 4)),
        ((1, 20, 500, 18), (6, 1), (1, 2)),
        ((1, 30_001, 3), (4,), (3,)),
        ((1, 90_001, 1), (2,), (2,)),
        ((1, 90_001, 1), (2,), (3,)),
        ((1, 301, 203, 1), (3, 3), (2, 1)),
        ((1, 300, 201, 2), (3, 3), (3, 3)),
        ((1, 11, 30, 30, 9), (3, 2, 2), (2, 2, 2)),
    ],
)
def test_pooling_across_stretches(kind, image, size, stride, padding, rng):
    x, name = rng.normal(size=image), f"{kind}_pool{len(size)}d"
    y = getattr(M, name)(x, size, stride, padding=padding)
    assert_close(y, reference.pool(kind, x, size, stride, padding))
    M.create(image, np.nan)  # the next array is likely to get this memory
    dx = getattr(M, f"{name}_backward")(x, size, stride, y, padding=padding)
    assert_close(dx, reference.pool(kind, x, size, stride, padding, y))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("stride", [1, 2, 3, 4, 7, 8, 15, 16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 8, 9])
def test_windows_that_share_a_vector_stay_apart(channels, stride, kind, dtype, rng):
    x = rng.integers(-3, 4, (1, 3, 70, channels)).astype(dtype)
    x[0, 1, 17, 0], x[0, 0, 49, -1] = np.nan, np.inf
    for size in ((2, 2), (1, stride)):
        settings = size, (1, stride)
        y = getattr(M, f"{kind}_pool2d")(x, *settings, padding="valid")
        dx = getattr(M, f"{kind}_pool2d_backward")(x, *settings, y, padding="valid")
        np.testing.assert_allclose(y, reference.pool(kind, x, *settings, "valid"), 0, 1e-6)
        with np.errstate(invalid="ignore"):
            expected = reference.pool(kind, x, *settings, "valid", y)
        np.testing.assert_allclose(dx, expected, 0, 1e-6)


def test_float32_averages_of_large_windows_stay_accurate():
    x = np.full((1, 512, 512, 1), 0.1, np.float32)
    np.testing.assert_allclose(M.avg_pool2d(x, 512, 512), 0.1, rtol=2e-5)
