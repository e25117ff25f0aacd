"""Each primitive, exported and run by ONNX Runtime, has NumPy's meaning or is refused by name."""

from functools import partial

import numpy as np
import pytest
from primitives.test_rules import CASES
from scipy import special
from support import windows
from support.arrays import FLOATS, assert_close, assert_same
from support.elementwise import ELEMENTWISE, spread
from support.exports import exported, run_elsewhere, session

import owl
import owl.scipy
from owl import maths as M
from owl._handle.operands import as_value
from owl._tracing.dispatch import PRIMITIVES
from owl.maths._boundary import operation

REFUSED = {f"complex {name}": name for name in "acos acosh asin asinh atan atanh".split()}


def with_adjoints(f):
    """Make a function that gives f's result, and then the gradients of a weighted sum of it."""

    def both(*xs):
        y, pull_back = owl.vjp(f, *xs)
        return y, pull_back(np.cos(np.arange(y.size, dtype=y.dtype)).reshape(y.shape))

    return both


def check(f, reference, args, tolerance):
    graph = owl.compile(with_adjoints(f)).graph(*args)
    y, *adjoints = session(owl.onnx.export_graph(graph))(*args)
    assert_close(y, reference(*args), tolerance)
    for actual, expected in zip([y, *adjoints], graph(*args), strict=True):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, tolerance)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    f, reference, args = CASES[name]
    if name in REFUSED:
        with pytest.raises(NotImplementedError, match=f"'{REFUSED[name]}' on complex128"):
            exported(f, *args)
    else:
        check(f, reference, args, 1e-13)


def hard_numbers(dtype):
    limits = np.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 2, 3, 7.5, 89, 710, 1 + limits.eps, limits.max, np.inf, np.nan]
    sizes += [*np.geomspace(limits.tiny, limits.max / 2, 21), *np.geomspace(1e-9, 30, 30)]
    return np.concatenate([sizes, np.negative(sizes)]).astype(dtype)


FUNCTIONS = {
    # Near their zeros, ONNX Runtime's sine and cosine are accurate only beside 1. And
    # a slope's product is mended where it is NaN.
    name: row.reference
    for name, row in ELEMENTWISE.items()
    if name not in ("tan", "sin", "cos", "slope_product")
} | {
    "numpy_cbrt": np.cbrt,
    "numpy_exp2": np.exp2,
    "numpy_fmod": np.fmod,
    "scipy_entr": special.entr,
    "scipy_logit": special.logit,
}


@pytest.mark.parametrize("dtype", FLOATS)
@np.errstate(all="ignore")
def test_elementwise_functions_over_the_whole_range(dtype):
    x = hard_numbers(dtype)
    grids = [grid.ravel() for grid in np.meshgrid(x, x)]
    arities = {name: len(row.operands) for name, row in ELEMENTWISE.items()} | {"numpy_fmod": 2}

    @operation
    def applied(*operands, name):
        return PRIMITIVES[name](*map(as_value, operands))

    def every(x, *pair):
        return [applied(*(pair if arities.get(k) == 2 else [x]), name=k) for k in FUNCTIONS]

    for (name, f), actual in zip(FUNCTIONS.items(), run_elsewhere(every, x, *grids), strict=True):
        expected = f(*grids) if arities.get(name) == 2 else f(x.astype(float))
        limits = np.finfo(dtype)
        rtol, atol = 8 * limits.eps, 16 * limits.tiny
        np.testing.assert_allclose(actual, expected.astype(actual.dtype), rtol, atol, err_msg=name)


@pytest.mark.parametrize("name", ["erfc", "erfcx", "ndtr", "log_ndtr"])
def test_the_tails_of_the_normal_law(name):
    f, x = getattr(special, name), np.r_[np.linspace(-26, 26, 201), -np.inf, np.inf, np.nan, 1e300]
    np.testing.assert_allclose(run_elsewhere(f, x)[0], f(x), 3e-13)  # SciPy rounds x**2


def test_the_logarithm_of_gamma_and_its_derivatives():
    def f(x):
        return (
            special.gammaln(x),
            special.psi(x),
            *(owl.scipy.special.polygamma(n, x) for n in (1, 4)),
        )

    x = np.r_[
        np.arange(-8.3, 14, 0.25), 1e-30, 1 + 1e-9, 2 - 1e-9, 1e9, 1e300, -2, 0, 1, np.inf, np.nan
    ]
    for actual, expected in zip(run_elsewhere(f, x), f(x), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-13, 1e-15)


def test_logarithms_of_powers_are_whole():
    exponents = np.arange(-20.0, 22)
    logarithms = run_elsewhere(lambda a, b: (np.log2(a), np.log10(b)), 2**exponents, 10**exponents)
    assert_same(logarithms, [exponents] * 2)


ON_INTEGERS = """a + b; a * b; np.maximum(a, b); a < b; a == b; a & b; ~a; np.where(a > b, a, b);
    a @ b; a.sum(0); a.cumsum(1); a.prod(1); a.min(1); a.argmax(1); np.sort(a); a.any(0);
    np.pad(a, 1); np.searchsorted(np.sort(a[0]), b); a[:0].sum(0); a[:, :0] @ b[:0]; a / 3"""
ON_SIGNED = "a // b; a % b; np.fmod(a, b); a << b; a >> b; a**3; a ** (b % 5); abs(a); a - b"


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.int64, np.uint64])
@np.errstate(all="ignore")
def test_integers_are_exact(dtype):
    numbers = [0, 1]
    if dtype is not bool:
        limits = np.iinfo(dtype)
        numbers += [3, 7, 63, limits.max, limits.max - 2, limits.min, *[-1, -7] * (limits.min < 0)]
    a, b = np.meshgrid(*[np.array(numbers, dtype)] * 2)
    sources = ON_INTEGERS.split(";") + ON_SIGNED.split(";") * (dtype not in (bool, np.uint64))
    f = eval(f"lambda a, b: [{','.join(sources)}]")
    for source, actual, expected in zip(sources, run_elsewhere(f, a, b), f(a, b), strict=True):
        np.testing.assert_array_equal(actual, expected, source, strict=True)


def test_nan_in_extrema_and_in_order():
    def f(x):
        ends = x.max(1), x.min(1), x.argmax(1), x.argmin(1)
        return *ends, np.argsort(x, kind="stable"), np.searchsorted(np.sort(x[0]), x)

    x = np.array([[1, np.nan, np.inf, np.nan, 1], [2, 5, 5, -np.inf, 2], [-np.inf] * 5])
    for actual, expected in zip(run_elsewhere(f, x), f(x), strict=True):
        assert_same(actual, expected)


def test_a_long_sum_keeps_its_digits():
    assert_close(run_elsewhere(np.sum, np.full(10**6, 0.1, np.float32))[0], 1e5, 1e-6)


GEOMETRIES = [  # of size, stride, dilation and padding
    ((3,), (2,), (1,), "same"),
    ((2, 3), (3, 1), (1, 2), [(0, 3), (2, 1)]),
    ((2, 1, 2), (1, 2, 2), (1, 1, 1), "valid"),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-5)])
@pytest.mark.parametrize(("size", "stride", "rate", "padding"), GEOMETRIES)
def test_windows(size, stride, rate, padding, dtype, tolerance):
    rank = len(size)
    x, kernel = spread(2, *(6, 5, 3)[:rank], 4).astype(dtype), spread(*size, 2, 6).astype(dtype)
    conv = getattr(M, f"dilated_conv{rank}d")
    check(
        partial(conv, stride=stride, rate=rate, padding=padding, groups=2),
        lambda x, kernel: windows.conv(x, kernel, stride, rate, padding, 2),
        [x, kernel],
        tolerance,
    )
    x = np.where(x < 1, -np.inf, x.round())
    x.flat[[1, 30]] = np.nan
    for kind in ("max", "avg"):
        pool = partial(getattr(M, f"{kind}_pool{rank}d"), padding="same")
        reference = partial(windows.pool, kind, size=size, stride=stride, padding="same")
        check(lambda x, pool=pool: pool(x, size, stride), reference, [x], tolerance)


MATRICES = np.random.default_rng(0).normal(size=(2, 5, 5)) * (1 - np.eye(5))  # which need pivots
OF_MATRICES = {
    "solve": lambda x: np.linalg.solve(x, x[0, :, :2] ** 2),
    "complex inv": lambda x: abs(np.linalg.inv(x + 1j * x.mT**2)),
    "det": np.linalg.det,
    "slogdet": lambda x: np.multiply(*np.linalg.slogdet(x)),
    "cholesky": lambda x: np.linalg.cholesky(x @ x.mT + np.eye(5)),
    "expm": lambda x: owl.scipy.linalg.expm(5 * x[0]),
    "fft": lambda x: abs(np.fft.fft(x.ravel(), 1000)),
    "real ffts": lambda x: np.fft.irfftn(np.fft.rfftn(x) ** 2),
    "many slices": lambda x: sum(x[0, i, j] ** i for i in range(4) for j in range(4)),
    "strided writes": lambda x: M.set_slice(x, np.s_[1, ::2, 1::3], x[0, 2:, :2] ** 2),
}


@pytest.mark.parametrize("name", OF_MATRICES)
def test_functions_of_matrices(name):
    check(OF_MATRICES[name], OF_MATRICES[name], [MATRICES], 1e-12)


def test_an_exponential_that_decays():
    (y,) = run_elsewhere(owl.scipy.linalg.expm, MATRICES[0] - 60 * np.eye(5))
    assert_close(y, np.exp(-60) * owl.scipy.linalg.expm(MATRICES[0]), 1e-13)


@pytest.mark.parametrize(
    ("f", "good", "bad", "message"),
    [
        (np.linalg.inv, np.eye(4), np.ones((4, 4)), "singular"),
        (np.linalg.cholesky, np.eye(2), -np.eye(2), "positive definite"),
        (lambda i: M.get_slice(np.eye(3), (i, i)), np.array(-3), np.array(3), "out of data bounds"),
        (lambda n: 2**n, np.array(1), np.array(-1), "negative integer powers"),
    ],
)
def test_bad_data_stops_a_run(f, good, bad, message):
    run = session(exported(f, good))
    assert_close(run(good)[0], f(good))
    with pytest.raises(Exception, match=message):
        run(bad)
