"""What a compiled graph computes without Python, and that it gives what NumPy and SciPy give."""

from functools import partial
from pathlib import Path

import mpmath
import numpy as np
import pytest
from scipy import special
from support.arrays import FLOATS, assert_close, assert_same
from support.compiling import natively

import owl
from owl import graph
from owl._core.array.fused import Chain
from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl.scipy.special import polygamma

# Of the calls in the saved files. Rare dtypes and large sizes may add others.
CALLING_BACK = """
    adjugate cast check continuous_riccati discrete_riccati expm lapack_eig lapack_eigh lapack_svd
    last_equal last_occurrence logm lstsq mend_convolve pinv polar polygamma_rise print riemann_zeta
    roots schur scipy_hyp1f1 scipy_lambertw scipy_polygamma scipy_spherical_in scipy_spherical_jn
    scipy_spherical_kn scipy_spherical_yn scipy_zeta sparse_solve sqrtm sylvester
    well_conditioned_inv
"""


def with_variables(node):
    """Make a graph of one node, whose operands can't be folded into it."""
    vertex = as_value(node)
    inputs = [
        graph.var(f"x{i}", x.shape, float if x.weak else x.dtype)
        for i, x in enumerate(vertex.inputs)
    ]
    y = vertex.primitive(*map(as_value, inputs), **vertex.settings)
    return graph.Graph(inputs, [hold(y)])


def test_only_these_primitives_call_back():
    files = Path(__file__).with_name("primitives").iterdir()
    nodes = [
        node for path in files for node in graph.load(path).outputs[::2] if node.op != "result"
    ]
    calling = {name for node in nodes for name in with_variables(node).plan().callbacks}
    assert sorted(calling) == CALLING_BACK.split()


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(), (3,), (50, 301)])
def test_special_functions(shape, dtype, rng):
    def f(x):
        return special.gammaln(x), special.airy(x)[2], special.beta(x.T, 2), np.cbrt(-x)

    for actual, expected in natively(f, np.asarray(rng.uniform(0.1, 9, shape), dtype)):
        assert_same(actual, expected)


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
def test_special_functions_join_chains(dtype, rng):
    def f(x):
        y = special.gammaln(x[::-1] * 2) + special.betainc(2, x[0] + 3, special.ndtr(x))
        return special.airy(np.cbrt(y))[1] - special.sici(y)[0], np.max(special.erfc(x), 1)

    x = rng.uniform(-2, 9, (400, 21)).astype(dtype)
    x[1, :7] = np.nan, np.inf, -np.inf, 0, -0.0, 1e30, 1e-40
    for actual, expected in natively(f, x):
        assert_same(actual, expected)
    assert owl.compile(f).graph(x).plan().peak_bytes < x.nbytes / 8


@pytest.mark.parametrize(
    ("function", "types", "slots"),
    [(np.cbrt, "ff", [0]), (np.cbrt, "dd", [1]), (np.fmod, "ddd", [0]), (np.matmul, "ddd", [0, 0])],
)
def test_a_chain_refuses_a_loop_that_does_not_suit(function, types, slots):
    call = ("call", 1, 1, (function, list(map(np.dtype, types)), 0, 30), *slots)
    with pytest.raises(ValueError, match=r"doesn't fit|no elementwise loop"):
        Chain(9, 4, (np.ones(9), np.ones(9)), [("fetch", 0, 0), call])


def test_scipy_is_not_blamed_for_the_rest_of_a_chain():
    fast, x = owl.compile(lambda x: special.erfcx(np.minimum(1 / x, 1))), np.zeros(40)
    with special.errstate(all="raise"):
        assert_same(fast(x), special.erfcx(x + 1))


def test_the_slope_of_gammaln():
    x = np.r_[np.linspace(-9.3, 40, 200), -3 + 1e-9, -1e-300, 1e-300, -1e7 - 0.5, 1e300]
    edges = np.array([0.0, -0.0, -2, np.inf, -np.inf, np.nan])
    with mpmath.workdps(40):
        expected = [float(mpmath.digamma(number)) for number in x]
    ((actual, _),) = natively(owl.grad(lambda x: special.gammaln(x).sum(), (0,)), x)
    # At a zero, terms of size 1 cancel, so the error there is absolute.
    np.testing.assert_allclose(actual, expected, rtol=2e-15, atol=2e-15)
    ((actual, expected),) = natively(lambda x: [polygamma(0, x)], edges)
    assert_same(actual, expected)


def test_counts_of_masks(rng):
    def f(x):
        return (x > 0).sum(), np.count_nonzero(x > 1, axis=0), np.sum(x < 0, 1)

    for actual, expected in natively(f, rng.normal(size=(300, 7))):
        assert_same(actual, expected)


def test_whole_orders_of_special_functions():
    def f(x, n):
        return special.jv(n, x), special.betainc(2, n, x)

    for actual, expected in natively(f, np.linspace(0, 1, 9), np.arange(1, 4)[:, None]):
        assert_same(actual, expected)


def test_scipy_can_still_raise():
    fast = owl.compile(special.gammaln)
    assert fast(np.zeros(3))[0] == np.inf
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        fast(np.zeros(3))
    assert fast(np.ones(3))[0] == 0


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_integers(dtype, rng):
    def f(i, j):
        return i // j, i % j, np.maximum(i, j) * -i, (i >> 1) & j, i < j, i * 0.5

    for actual, expected in natively(f, *rng.integers(-99, 99, (2, 400)).astype(dtype)):
        assert_same(actual, expected)


def test_masks_are_shifted_as_bytes():
    mask = np.array([True, False])
    assert_same(owl.compile(lambda a: a << a)(mask), mask << mask)


def test_a_negative_power_of_an_integer_is_refused():
    with pytest.raises(ValueError, match="negative"):
        owl.compile(np.power)(np.arange(3), np.arange(3) - 1)


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
def test_casts_to_integers(dtype):
    x = np.array([0, -0.9, 2.5, -7.9, 2.0**62, 2.0**63, -1e30, np.inf, np.nan] * 5, dtype)
    for actual, expected in natively(lambda x: (x.astype(int), (x > 0).astype(int)), x):
        assert_same(actual, expected)


def test_complex_functions(rng):
    z = rng.normal(size=(40, 2)).view(complex)
    for actual, expected in natively(lambda z: (np.log(z), np.sqrt(z), z**z.T, np.tanh(z)), z):
        assert_same(actual, expected)


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(1, 1, 2), (3, 17, 5), (40, 6, 64)])
def test_fourier_transforms(shape, dtype, rng):
    def f(x):
        z, fft = x + 1j * x[::-1], np.fft
        return fft.fftn(z), fft.ifft(z, axis=1), fft.rfft(x, axis=0), fft.irfft(z, 7), fft.hfft(z)

    for actual, expected in natively(f, rng.normal(size=shape).astype(dtype)):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, 10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_transforms_normalise_their_own_results(dtype, norm, rng):
    z = rng.normal(size=(70, 24)).view(complex).astype(dtype)
    for transform in (np.fft.fft, np.fft.ifft, np.fft.irfft):
        f = partial(transform, norm=norm)
        assert_close(owl.compile(f)(z), f(z), 4 * np.finfo(dtype).eps)
        assert owl.compile(f).graph(z).plan().peak_bytes == 0


@pytest.mark.usefixtures("eager_threads")
def test_transforms_are_the_same_on_any_threads(rng):
    x, fast, results = rng.normal(size=(3, 203, 300)), owl.compile(np.fft.rfft2), []
    for threads in (1, 2, 5):
        owl.set_num_threads(threads)
        results.append(fast(x))
        assert_same(results[-1], results[0])
    assert_close(results[0], np.fft.rfft2(x), 1e-15)


@pytest.mark.parametrize("dtype", [*FLOATS, np.int64])
def test_sequences(dtype, rng):
    def f(x):
        found = [np.argmax(x, 0), np.argmin(x, -1), np.cumprod(x, 1), np.prod(x, -1)]
        return *found, *(np.cumsum(x, axis) for axis in (None, 0, 1, 2))

    x = rng.integers(-3, 4, (5, 9, 7)).astype(dtype)
    if dtype is not np.int64:
        x[[2, 3, 4], 4, 3], x[0, 0, :2] = np.nan, -np.inf
    for actual, expected in natively(f, x):
        assert_same(actual, expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [0, 1, 2, 3, 8, 21])
def test_searching(size, dtype, rng):
    values = np.array([-np.inf, -1, 0, 0.5, 2, np.inf, np.nan], dtype)
    edges = np.sort(rng.choice(values, size))
    f = lambda edges, x: [np.searchsorted(edges, x, side) for side in ("left", "right")]  # noqa: E731
    for actual, expected in natively(f, edges, np.stack([values, values + 0.25])):
        assert_same(actual, expected)
    batch = np.stack([edges, edges + 0.25])
    found = owl.vmap(lambda edges: np.stack(f(edges, values)))(batch)
    assert_same(found, np.array([f(row, values) for row in batch]))


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("dtype", [*FLOATS, np.complex64, np.int64, np.uint8, bool])
@pytest.mark.parametrize("shape", [(1, 1), (2, 0), (3, 5), (7, 600)])
def test_sorting_orders_ties_as_numpy_does(shape, dtype, rng):
    def f(x):
        return np.argsort(x), np.argsort(x[::-1], 0), np.argsort(x[:, ::2], stable=True)

    x = rng.integers(0, 9, shape).astype(dtype)
    if x.dtype.kind in "fc":
        x[1:][x[1:] == 1], x[x == 2], x[x == 3] = np.nan, -np.inf, -0.0
    for actual, expected in natively(f, x):
        assert_same(actual, expected)
