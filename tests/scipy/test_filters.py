"""SciPy's filters, resampling and transforms, where the tables' small cases don't reach."""

import itertools
import warnings

import numpy as np
import pytest
import scipy.fft
import scipy.ndimage
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal
from support.processes import run_python

import owl
from owl.scipy import fft, ndimage, signal

RANDOM = np.random.default_rng(17)
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant"]
IMAGE = RANDOM.normal(size=(6, 7))


def normal(*shape):
    return RANDOM.normal(size=shape)


def agrees(function, *args, **kwargs):
    """Compare with SciPy's function, with every array of floats traced."""
    places = [i for i, x in enumerate(args) if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]

    def traced(arrays):
        given = dict(enumerate(args)) | dict(zip(places, arrays, strict=True))
        return 0.0, function(*given.values(), **kwargs)

    actual = owl.grad(traced, has_aux=True)([args[i] for i in places])[1]
    expected = function.__wrapped__(*args, **kwargs)
    pairs = zip(actual, expected, strict=True) if type(expected) is tuple else [(actual, expected)]
    for ours, theirs in pairs:
        assert_allclose(ours, theirs, rtol=1e-11, atol=1e-11, strict=True)


def has_slope(f, point):
    point = np.array(point)
    expected = [(f(point + h) - f(point - h)) / 2e-6 for h in 1e-6 * np.eye(len(point))]
    assert_allclose(owl.grad(f)(point), expected, rtol=1e-6, atol=1e-7)


def test_the_drop_ins_load_when_they_are_named():
    script = """
        import sys, owl.scipy
        print("scipy.fft" in sys.modules, owl.scipy.fft.__name__)
    """
    assert run_python(script).stdout == "False owl.scipy.fft\n"
    assert signal.windows is scipy.signal.windows


@pytest.mark.parametrize("wrapper", [lambda f: f, owl.adapt])
@pytest.mark.parametrize(
    ("name", "f"),
    [
        ("signal.welch", lambda x: signal.welch(x, nperseg=4)),
        ("signal.lp2lp", lambda x: signal.lp2lp(x[:2], x)),
        ("ndimage.median_filter", lambda x: ndimage.median_filter(x, 3)),
    ],
)
def test_an_unlisted_function_is_refused_by_name(name, f, wrapper):
    with pytest.raises(TypeError, match=f"can't trace scipy.{name}"):
        owl.jacobian(wrapper(f))(np.arange(1.0, 9))


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_long_cosine_and_sine_transforms(name):
    norms = [{}, {"norm": "ortho"}, {"norm": "forward", "orthogonalize": True}]
    for kind, length, options in itertools.product([1, 2, 3, 4], [130, 131], norms):
        agrees(getattr(fft, name), normal(length, 2), kind, axis=0, **options)


def test_the_adjoint_of_an_orthogonal_transform_is_its_inverse():
    x, dy = normal(2, 20_001)
    for kind in (1, 2, 3, 4):
        adjoint = owl.grad(lambda x, kind=kind: fft.dct(x, kind, norm="ortho") @ dy)(x)
        assert_allclose(adjoint, scipy.fft.idct(dy, kind, norm="ortho"), atol=1e-12)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolution_in_any_rank_and_by_either_method(mode):
    shapes = [
        ((9,), (4,)),
        ((3000,), (1500,)),
        ((40, 41), (20, 23)),
        ((4, 3, 4, 3), (2, 2, 3, 2)),
        ((4, 3, 2, 3, 2), (2, 1, 1, 3, 1)),
    ]
    for large, small in shapes:
        for function in (signal.convolve, signal.correlate, signal.fftconvolve):
            agrees(function, normal(*large), normal(*small), mode)
            agrees(function, normal(*small) * (1 + 2j), normal(*large) + 1j, mode)
    agrees(signal.oaconvolve, normal(3, 1, 9), normal(3, 2, 4), mode, axes=-1)


@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
def test_boundaries_in_two_dimensions(boundary):
    functions, modes = [signal.convolve2d, signal.correlate2d], ["full", "same", "valid"]
    for function, mode, shape in itertools.product(functions, modes, [(2, 3), (8, 9)]):
        agrees(function, IMAGE + 1j, normal(*shape), mode, boundary, np.array(1.5))


def test_recursive_filters_along_an_axis_and_from_a_state():
    x, (b, a) = normal(2, 40, 3), scipy.signal.butter(3, 0.3)
    sos = scipy.signal.butter(5, 0.3, output="sos")
    agrees(signal.lfilter, b, 2 * a, x, 1, normal(1, 3, 3))
    agrees(signal.lfilter, b, [2.0], x, -2, normal(2, 3, 3))
    agrees(signal.lfilter, b[:2], a, x * (1 + 2j), 1, normal(2, 3, 3))
    agrees(signal.lfilter, b * 1j, a[:2], x[0, :, 0])
    agrees(signal.sosfilt, sos, x, 1, normal(3, 2, 2, 3))
    agrees(signal.sosfiltfilt, sos, x, 1)
    for padtype in ("odd", "even", "constant", None):
        agrees(signal.filtfilt, b, a, x, 1, padtype)


@pytest.mark.parametrize("delay", [1, 40])
def test_the_slope_of_an_echo(delay):
    """Its impulse response is a geometric series, whose sum is 1 / (1 - gain)."""
    impulse = np.arange(4000) == 0

    def total(gain):
        return signal.lfilter([1], [1, *[0] * (delay - 1), -gain], impulse).sum()

    assert_allclose(owl.grad(total)(0.5), 4)


def test_an_ordinary_filter_compiles_to_native_code():
    def loss(p):
        y = signal.lfilter([1, p[0]], [1, p[1]], IMAGE)
        return np.sum(ndimage.shift(y, p, order=1) ** 2)

    assert owl.compile(owl.grad(loss)).graph(np.array([0.3, 0.2])).plan().callbacks == ()


def test_smoothing_and_responses():
    x = normal(12, 3)
    for mode, length in itertools.product(["interp", "mirror", "constant"], [5, 6]):
        agrees(signal.savgol_filter, x, length, 3, 1, 0.5, 0, mode, 2.0)
    agrees(signal.detrend, x, 0, "linear", [1, 5])
    agrees(signal.hilbert, x, 15, 0)
    agrees(signal.freqz, x[:, 0], x[:3, 1], 4, fs=10, include_nyquist=True)
    agrees(signal.freqz, x[:, :, None], 1, 16, True)


@pytest.mark.parametrize("mode", MODES)
def test_linear_filters_at_the_edges(mode):
    edge = {"mode": mode, "cval": 1.5}
    for function in (ndimage.convolve, ndimage.correlate):
        agrees(function, IMAGE, normal(4, 3) + 1j, origin=(-1, 1), **edge)
        agrees(function, normal(4, 2, 5), normal(3, 2), origin=(0, 1), axes=(2, 0), **edge)
    agrees(ndimage.convolve1d, IMAGE, normal(16), 0, origin=2, **edge)
    agrees(ndimage.uniform_filter, IMAGE, (11, 4), origin=1, **edge)
    agrees(ndimage.gaussian_filter, IMAGE, np.array([0, 1.2]), (0, 3), **edge)
    agrees(ndimage.gaussian_laplace, IMAGE, np.array(0.8), axes=[1], truncate=2, **edge)
    agrees(ndimage.gaussian_gradient_magnitude, IMAGE, np.array(0.8), **edge)
    agrees(ndimage.sobel, IMAGE, 0, **edge)


@pytest.mark.parametrize("size", [3, 9])
def test_a_weight_of_zero_reads_nothing(size):
    image, weights = normal(12, 12), np.tri(size)
    image[5, 5] = np.nan
    actual = owl.compile(lambda x: ndimage.convolve(x, weights))(image)
    assert_allclose(actual, scipy.ndimage.convolve(image, weights))


def test_a_compiled_gaussian_follows_sigma():
    def blurred(image, sigma):
        return ndimage.gaussian_filter(image, sigma)

    compiled, image = owl.compile(blurred), normal(60)
    with warnings.catch_warnings(action="error"):
        for sigma in np.linspace(0, 7, 20):
            assert_allclose(compiled(image, sigma), blurred(image, sigma), atol=1e-14)
        image[30] = np.nan
        assert_allclose(compiled(image, sigma / 3), blurred(image, sigma / 3), atol=1e-14)
    has_slope(lambda p: np.sum(blurred(IMAGE, p) ** 3), [0.7, 1.3])
    with pytest.raises(TypeError, match="give radius"):
        owl.vmap(lambda sigma: blurred(IMAGE, sigma))(np.ones(2))


@pytest.mark.parametrize("mode", MODES)
def test_splines_inside_and_beyond_the_edges(mode):
    points = np.hstack([normal(2, 30) * 9, RANDOM.integers(-30, 30, (2, 60)) / 2])
    for order in range(6):
        agrees(ndimage.map_coordinates, IMAGE, points, None, order, mode, 1.5)
        agrees(ndimage.spline_filter1d, normal(140), order, mode=mode)
    agrees(ndimage.shift, IMAGE, np.array([1.5, -8.2]), mode=mode, prefilter=False)
    agrees(ndimage.zoom, IMAGE[:1], (2, 1.7), mode=mode, grid_mode=mode not in ("constant", "wrap"))


def test_affine_maps():
    agrees(ndimage.affine_transform, IMAGE, np.array([0.7, 1.2]), np.array(0.5), (4, 9))
    agrees(ndimage.affine_transform, IMAGE, np.array([[1, 0.2, 1], [0.1, 0.9, 0], [0, 0, 1]]))
    for angle in (90.0, -180.0, 217.0):
        agrees(ndimage.rotate, normal(4, 2, 5), np.array(angle), (-1, 0))

    def warped(p):
        return ndimage.affine_transform(IMAGE, [[p[0], 0.1], [0, 1]], [0, p[1]], mode="nearest")

    has_slope(lambda p: np.sum(warped(p) ** 3), [1.1, 0.3])
    has_slope(lambda p: np.sum(ndimage.rotate(IMAGE, p[0], mode="mirror") ** 3), [100.0])


def test_linear_interpolation_has_the_inner_slope_at_each_end():
    def total(points):
        return ndimage.map_coordinates([0.0, 1, 4], points, order=1).sum()

    assert_array_equal(owl.grad(total)(np.array([[0.0, 2]])), [[1, 3]])


@pytest.mark.parametrize("mode", MODES)
def test_wild_coordinates_harm_no_others(mode):
    def first(points):
        return ndimage.map_coordinates(IMAGE[0], points, mode=mode)[0]

    points = np.array([[2.0, np.nan, np.inf, -np.inf, 1e300, -1e-300]])
    with np.errstate(invalid="ignore"):
        assert_allclose(owl.value_and_grad(first)(points)[0], IMAGE[0, 2])


def test_images_of_bytes_round_and_wrap_as_scipy_does():
    image = RANDOM.integers(0, 256, (9, 9), np.uint8)

    def both(x):
        return ndimage.sobel(x), ndimage.zoom(x, 1.3)

    for ours, theirs in zip(owl.compile(both)(image), both(image), strict=True):
        assert_array_equal(ours, theirs, strict=True)


def test_output_may_be_a_traced_array_but_not_a_plain_one():
    def total(p, output):
        ndimage.laplace(IMAGE * p[0], output)
        return np.sum(output**2)

    has_slope(lambda p: total(p, owl.numpy.zeros(IMAGE.shape)), [1.5])
    with pytest.raises(TypeError, match="plain array"):
        owl.grad(total)(np.ones(1), np.zeros(IMAGE.shape))


@pytest.mark.parametrize(
    ("f", "error", "reason"),
    [
        (lambda x: signal.filtfilt(x, [1, 0.5], IMAGE, method="gust"), TypeError, "gust"),
        (lambda x: signal.filtfilt(x, [1, 0.5], IMAGE), ValueError, "padlen"),
        (lambda x: signal.lfilter([1], x - 1, IMAGE), ValueError, r"a\[0\]"),
        (lambda x: signal.lfilter_zi([1], x * [1, 0, -1]), np.linalg.LinAlgError, "pole"),
        (lambda x: signal.sosfilt(np.tile(2 * x, 2), IMAGE), ValueError, "ones"),
        (lambda x: signal.convolve(x[None], IMAGE[:, :2], "valid"), ValueError, "as large"),
        (lambda x: ndimage.convolve1d(IMAGE, x, origin=2), ValueError, "origin"),
        (lambda x: ndimage.shift(IMAGE, x), RuntimeError, "length"),
        (lambda x: ndimage.shift(x, 1, mode="edge"), RuntimeError, "mode"),
        (lambda x: ndimage.affine_transform(IMAGE, np.outer(x, x)), ValueError, "bottom row"),
    ],
)
def test_refusals(f, error, reason):
    with pytest.raises(error, match=reason):
        owl.vjp(f, np.ones(3))
