from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import windows as reference
from support.arrays import LAYOUTS, assert_close, assert_same

import owl
from owl import graph
from owl import maths as M


def passes(x, kernel, dy, stride=1, rate=1, **options):
    name = f"dilated_conv{x.ndim - 2}d"
    return [
        getattr(M, name)(x, kernel, stride, rate, **options),
        getattr(M, f"{name}_backward_input")(x, kernel, stride, rate, dy, **options),
        getattr(M, f"{name}_backward_kernel")(x, kernel, stride, rate, dy, **options),
    ]


def exact_passes(*arguments, **options):
    with owl.precision("exact"):
        return passes(*arguments, **options)


def normal(rng, *shapes):
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@pytest.fixture
def layer(rng):
    return normal(rng, (2, 31, 29, 48), (3, 3, 48, 64), (2, 31, 29, 64))


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize(
    ("image", "kernel", "options"),
    [
        pytest.param((3, 30, 31, 40), (3, 3, 40, 45), {}, id="partial squares and vectors"),
        pytest.param((90, 8, 8, 32), (3, 3, 32, 32), {}, id="boxes of images"),
        pytest.param((1, 4, 999, 32), (3, 3, 32, 48), {}, id="boxes within a row"),
        pytest.param((2, 20, 20, 270), (3, 3, 270, 140), {}, id="deep and wide"),
        pytest.param((3, 26, 26, 96), (3, 3, 48, 140), {"groups": 2}, id="groups"),
        pytest.param((2, 34, 33, 48), (3, 3, 48, 48), {"padding": "valid"}, id="valid"),
        pytest.param((2, 24, 24, 48), (3, 3, 48, 48), {"padding": ((7, 1), (0, 4))}, id="padded"),
        pytest.param((2, 24, 25, 48), (5, 5, 48, 64), {}, id="5 by 5"),
        pytest.param((1, 9, 20, 20, 24), (3, 3, 3, 24, 32), {}, id="volume"),
        pytest.param((2, 9, 16, 16, 48), (2, 3, 3, 48, 48), {"stride": (2, 1, 1)}, id="strided"),
        pytest.param((1, 9, 16, 16, 32), (3, 3, 3, 32, 32), {"rate": (5, 1, 1)}, id="dilated"),
    ],
)
def test_all_three_passes(image, kernel, options, rng):
    ones = (1,) * (len(image) - 2)
    options = {"stride": ones, "rate": ones, "padding": "same", "groups": 1} | options
    x, kernel = normal(rng, image, kernel)
    y = reference.conv(x, kernel, **options)
    (dy,) = normal(rng, y.shape)
    expected = y, *reference.conv_adjoints(x, kernel, dy=dy, **options)
    fast, exact = passes(x, kernel, dy, **options), exact_passes(x, kernel, dy, **options)
    for actual, direct, wanted in zip(fast, exact, expected, strict=True):
        assert_close(actual, wanted, 5e-6)
        assert np.mean(actual != direct) > 0.5, "Winograd's algorithm was not used"


def check_sparse_and_hot(image, kernel, stride, rng):
    x, kernel = normal(rng, image, kernel)
    (dy,) = normal(rng, M.conv2d(x, kernel, stride).shape)
    for array in (x[..., :20], dy[..., :20]):
        array *= rng.choice([0, 1, 1e5], array.shape, p=[0.99, 0.0099, 0.0001])
    wide = [operand.astype(float) for operand in (x, kernel, dy)]
    fast = passes(x, kernel, dy, stride)
    for actual, exact, terms in zip(
        fast, passes(*wide, stride), passes(*map(np.abs, wide), stride), strict=True
    ):
        assert (np.abs(actual - exact) <= 1e-3 * terms).all()
    with owl.precision("exact"):
        assert np.mean(fast[0] != M.conv2d(x, kernel, stride)) > 0.5, "the algorithm was not used"


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize(
    ("image", "window", "stride"),
    [((3, 29, 31), (5, 6), (2, 2)), ((2, 22, 43), (3, 8), (1, 3)), ((2, 17, 20), (4, 4), (1, 1))],
)
def test_kernels_whose_phases_differ(image, window, stride, rng):
    check_sparse_and_hot((*image, 40), (*window, 40, 48), stride, rng)


@pytest.mark.parametrize("size", [3, 4])
def test_phases_of_side_2(size, rng):
    check_sparse_and_hot((5, 59, 57, 64), (size, size, 64, 128), 2, rng)


def test_a_strided_layer_keeps_what_is_not_finite_in_its_place(rng):
    x, kernel, dy = normal(rng, (4, 59, 57, 64), (3, 3, 64, 128), (4, 30, 29, 128))
    x[1, 20, 11, 3], dy[2, 29, 28, 5] = np.inf, np.nan
    for actual, exact in zip(passes(x, kernel, dy, 2), exact_passes(x, kernel, dy, 2), strict=True):
        finite = np.isfinite(exact)
        assert_same(actual[~finite], exact[~finite])
        assert_close(actual[finite], exact[finite], 1e-5)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_same_bits(layer, layout):
    for actual, expected in zip(passes(*map(layout, layer)), passes(*layer), strict=True):
        assert_same(actual, expected)


@pytest.mark.usefixtures("eager_threads")
def test_any_thread_count_gives_the_same_bits(layer):
    layer[0][1, 9, 9, 0] = 1e9
    owl.set_num_threads(1)
    expected = passes(*layer)
    for threads in (2, 7, 40):
        owl.set_num_threads(threads)
        for actual, wanted in zip(passes(*layer), expected, strict=True):
            assert_same(actual, wanted)


@pytest.mark.parametrize(
    ("image", "kernel", "dtype"),
    [
        ((2, 32, 32, 48), (3, 3, 48, 64), np.float64),
        ((2, 32, 32, 7), (3, 3, 7, 64), np.float32),
        ((1, 16, 16, 48), (3, 6, 48, 64), np.float32),
        ((1, 3, 3, 64), (3, 3, 64, 64), np.float32),
    ],
)
def test_other_layers_stay_exact(image, kernel, dtype, rng):
    operands = [x.astype(dtype) for x in normal(rng, image, kernel, (*image[:-1], kernel[-1]))]
    for actual, expected in zip(passes(*operands), exact_passes(*operands), strict=True):
        assert_same(actual, expected)


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e4, -1e36])
@pytest.mark.parametrize("operand", range(3), ids=["x", "kernel", "dy"])
@pytest.mark.parametrize("size", [3, 5])
def test_a_wild_element_spoils_only_what_it_is_part_of(size, operand, value, rng):
    operands = normal(rng, (1, 32, 33, 48), (size, size, 48, 64), (1, 32, 33, 64))
    if operand == 1:
        operands[1][0, 0, 5] = value
    else:  # a corner and, five apart, every place within a square
        operands[operand][0, 0, 0, 3] = operands[operand][0, 5:25:5, 5:25:5, 7] = value
    scales = exact_passes(*map(np.abs, operands))
    for actual, exact, scale in zip(
        passes(*operands), exact_passes(*operands), scales, strict=True
    ):
        finite = np.isfinite(exact)
        assert_same(actual[~finite], exact[~finite])
        if actual.shape == operands[1].shape:
            scale = scale.max((2, 3), keepdims=True)
        else:
            scale = scale.max(-1, keepdims=True)
        with np.errstate(invalid="ignore"):  # 5e-6 of the terms of a pixel 32 times larger
            assert not (np.abs(actual - exact) > 32 * 5e-6 * scale)[finite].any()
        assert np.isfinite(actual[finite]).all()


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize(
    "hot",
    [[(5, 5)], [(32, 27)], [(4, 5), (6, 5), (4, 7), (5, 8)]],
    ids=["inside", "in a partial square", "leaving one clean pixel"],
)
def test_large_filters_hide_no_hot_pixel_from_small_ones(hot, rng):
    x, kernel = normal(rng, (1, 33, 33, 48), (3, 3, 48, 64))
    kernel[:, :, 0, ::2] = 0
    kernel[..., 1::2] *= 1e-6
    expected = M.conv2d(x, kernel)
    x[0, *zip(*hot, strict=True), 0] = 1e7
    actual = M.conv2d(x, kernel)
    for i, j in hot:
        actual[0, i - 1 : i + 2, j - 1 : j + 2] = expected[0, i - 1 : i + 2, j - 1 : j + 2]
    assert_close(actual[..., 1::2], expected[..., 1::2], 1e-5)


def faint_channel(x, kernel, dy, hot):
    x[..., 0] *= 1e-12
    x[0, 0, 0, 0] = x[0, 13, 18, 0] = 1e-12 * hot


def faint_filter(x, kernel, dy, hot):
    dy[..., -1] *= 1e-12
    dy[0, -1, -1, -1] = 1e-12 * hot


def one_faint_path(x, kernel, dy, hot):
    """Channel 0 feeds only filter 0, and the other way round."""
    kernel[:, :, 0, 1:] = kernel[:, :, 1:, 0] = 0
    for image in (x, dy):
        image[..., 0] *= 1e-9
        image[0, 5::9, 5::9, 0] = 1e-9 * hot


def hot_channels_that_cancel(x, kernel, dy, hot):
    kernel[:, :, 1] = -kernel[:, :, 0]
    x[0, 6, 6, :2] = hot
    dy[0, 0, 0] = -dy[0, 0, 4]
    x[0, 0, 0, 3] = x[0, 0, 4, 3] = hot


def hot_tap_over_nothing(x, kernel, dy, hot):
    kernel[0, 0, 2, 3] *= hot
    x[:, ::2, :, 2] = dy[:, ::2, :, 3] = 0


def sparse(x, kernel, dy, hot):
    for array in (x, kernel, dy):
        array[array < 2] = 0


def rare_channels(x, kernel, dy, hot):
    for array in (x[..., :5], dy[..., :5]):
        array[array < 2.3] = 0


def tiny_and_huge(x, kernel, dy, hot):
    x *= 1e-25
    dy *= 1e20
    x[0, 0, 0, 0] *= hot
    dy[0, 0, 0, 0] *= hot


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize(
    "spoil",
    [
        faint_channel,
        faint_filter,
        one_faint_path,
        hot_channels_that_cancel,
        hot_tap_over_nothing,
        sparse,
        rare_channels,
        tiny_and_huge,
    ],
)
@pytest.mark.parametrize(
    ("image", "window", "hot"),
    [((2, 26, 27), (3, 3), 1e12), ((1, 24, 25), (5, 5), 1e6), ((1, 4, 20, 20), (2, 3, 3), 1e4)],
)
def test_each_error_is_small_beside_its_own_terms(image, window, hot, spoil, rng):
    """So a result whose terms are all zero is exactly zero."""
    x, kernel, dy = map(np.abs, normal(rng, (*image, 40), (*window, 40, 45), (*image, 45)))
    spoil(*((x, kernel, dy) if len(window) == 2 else (x[:, 1], kernel[0], dy[:, 1])), hot)
    wide = [operand.astype(float) for operand in (x, kernel, dy)]
    for actual, exact, terms in zip(
        passes(x, kernel, dy), passes(*wide), passes(*map(np.abs, wide)), strict=True
    ):
        assert (np.abs(actual - exact) <= 1e-3 * terms).all()


@pytest.mark.parametrize("hot", [1e2, 1e3, 1e4, 1e5])
def test_a_warm_pixel_leaves_the_cells_beyond_its_windows_accurate(hot, layer):
    x, kernel, _ = map(np.abs, layer)
    x[:, ::7, ::7, 0] = hot
    exact = M.conv2d(x.astype(float), kernel.astype(float))
    beyond = M.max_pool2d(x[..., :1], 3, 1)[..., 0] < hot
    assert beyond.mean() > 0.7
    np.testing.assert_allclose(M.conv2d(x, kernel)[beyond], exact[beyond], 1e-4)


def test_a_strided_input_gradient_is_accurate_and_can_be_exact(rng):
    """Its phases have a stride of 1, and a 6 by 6 kernel gives each of them 3 by 3 taps."""
    shapes = (2, 64, 64, 48), (6, 6, 48, 64), (2, 32, 32, 64)
    x, kernel, dy = (rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes)
    expected = M.conv2d_backward_input(x.astype(float), kernel.astype(float), 2, dy.astype(float))
    assert_close(M.conv2d_backward_input(x, kernel, 2, dy), expected, 5e-6)
    with owl.precision("exact"):
        assert_same(M.conv2d_backward_input(x, kernel, 2, dy), expected, np.float32)


@pytest.mark.usefixtures("machine")
def test_a_masked_hot_pixel_stays_out_of_the_kernel_gradient(layer):
    x, kernel, dy = layer
    dy[0, 8:11, 8:11] = 0
    expected = M.conv2d_backward_kernel(x, kernel, 1, dy)
    x[0, 9, 9, 4] = 1e12
    assert_close(M.conv2d_backward_kernel(x, kernel, 1, dy), expected, 1e-5)


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("image", "window"), [((3, 26, 27), (3, 3)), ((2, 24, 25), (5, 5)), ((1, 4, 20, 20), (2, 3, 3))]
)
def test_rare_terms_among_hot_pixels_reach_the_kernel_gradient(image, window, order, rng):
    """So thousands of taps are in doubt at once, and many have terms in only one tile."""
    x, kernel, dy = map(np.abs, normal(rng, (*image, 40), (*window, 40, 45), (*image, 45)))
    for array in (x, dy):
        array *= rng.choice([0, 1, 1e4], array.shape, p=[0.97, 0.029, 0.001])
    actual = passes(x, kernel, np.asarray(dy, order=order))[2]
    exact = passes(*(operand.astype(float) for operand in (x, kernel, dy)))[2]
    np.testing.assert_allclose(actual, exact, 1e-3)


@pytest.mark.usefixtures("machine")
def test_an_empty_background_stays_zero(layer):
    x, kernel, _ = layer
    x[:, 10:] = 0
    assert not M.conv2d(x, kernel)[:, 11:].any()


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("mode", ["fast", "exact"])
def test_compiled_layers_match_eager_ones(layer, mode, is_constant, rng):
    x, kernel, _ = layer
    x[0, 7, 7, 7], (bias,) = np.inf, normal(rng, 64)

    def f(x, given):
        weights = kernel if is_constant else given
        y = M.relu(M.conv2d(x, weights) + bias)
        return y, M.conv2d(x[:, :3, :3], weights), M.conv2d_backward_input(x, weights, 1, y)

    with owl.precision(mode):
        for actual, expected in zip(owl.compile(f)(x, kernel), f(x, kernel), strict=True):
            assert_same(actual, expected)


class TestPrecision:
    @pytest.fixture
    def whole(self, layer):
        """Operands whose exact results are whole numbers."""
        return [np.round(x) for x in layer]

    @staticmethod
    def is_whole(*arrays):
        return all((x == np.round(x)).all() for x in arrays)

    def test_blocks_nest_and_end(self, whole):
        x, kernel, _ = whole
        with pytest.raises(KeyError), owl.precision("exact"):
            with owl.precision("fast"):
                assert not self.is_whole(M.conv2d(x, kernel))
            assert self.is_whole(M.conv2d(x, kernel))
            with ThreadPoolExecutor() as pool:
                assert not self.is_whole(pool.submit(M.conv2d, x, kernel).result())
            raise KeyError
        assert not self.is_whole(M.conv2d(x, kernel))

    @pytest.mark.parametrize("prepare", [lambda f: f, owl.compile], ids=["eager", "compiled"])
    def test_derivatives_of_an_exact_call_are_exact(self, whole, prepare):
        def f(x, kernel):
            with owl.precision("exact"):
                return M.sum(M.conv2d(x, kernel) * whole[2])

        assert self.is_whole(*prepare(owl.grad(f, argnums=(0, 1)))(*whole[:2]))

    def test_what_was_made_outside_a_block_is_exact_inside(self, whole):
        x, kernel, dy = whole
        variable = graph.var("x", x.shape, x.dtype)
        g = graph.Graph([variable], [M.conv2d(variable, kernel)])
        compiled, (_, pull) = owl.compile(M.conv2d), owl.vjp(M.conv2d, x, kernel)
        for _ in range(2):
            for run in (lambda: g(x), lambda: [compiled(x, kernel)], lambda: pull(dy)):
                assert not self.is_whole(*run())
                with owl.precision("exact"):
                    assert self.is_whole(*run())

    def test_a_saved_graph_stays_exact(self, whole, tmp_path):
        x, kernel, _ = whole
        with owl.precision("exact"):
            owl.compile(M.conv2d).graph(x, kernel).save(tmp_path / "exact")
        assert self.is_whole(*graph.load(tmp_path / "exact")(x, kernel))

    def test_other_modes_are_refused(self):
        with pytest.raises(ValueError, match="'exact' or 'fast'"):
            owl.precision("highest")
