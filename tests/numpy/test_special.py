"""Special functions over their whole ranges: SciPy's values, and mpmath's derivatives."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from support import exact
from support.processes import run_python

import owl
from owl.scipy import special

CASES = exact.FUNCTIONS | exact.INTEGRALS | exact.INVERSES
POINTS_PER_TEST = 6  # mpmath is slow; raise this to try them all
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def differenced(f, point, skip):
    """Return f's value, gradient and Hessian, by differences with digits to spare."""
    steps = [min(abs(x) or 1, 1) * mp.mpf(10) ** -20 for x in point]

    @functools.cache
    def at(*moves):
        moved = list(point)
        for i, sign in moves:
            moved[i] += sign * steps[i]
        return mp.re(f(*moved))

    def bend(i, j):
        if i == j:
            return (at((i, 1)) - 2 * at() + at((i, -1))) / steps[i] ** 2
        corners = itertools.product((1, -1), repeat=2)
        return sum(a * b * at((i, a), (j, b)) for a, b in corners) / (4 * steps[i] * steps[j])

    varying = range(skip, len(point))
    slopes = [(at((i, 1)) - at((i, -1))) / (2 * steps[i]) for i in varying]
    return at(), slopes, [[bend(i, j) for j in varying] for i in varying]


def derivatives(name, point, spare_digits=0):
    decades = max(abs(np.log10(abs(float(x)))) if x else 0 for x in point)
    with mp.workdps(55 + 2 * int(decades) + spare_digits):
        point = [mp.mpf(x) for x in point]
        if name in exact.FUNCTIONS:
            _, first, second = differenced(CASES[name][0], point, CASES[name][1])
        elif name in exact.INTEGRALS:
            first, second, _ = differenced(CASES[name][0], point, len(point) - 1)
        else:
            first, second = CASES[name][0](*point)
        return np.array(first, float).ravel(), np.array(second, float).ravel()


def function(name, module, points):
    """Return a function of the arguments that have slopes, one to a row, and those rows."""
    stem, *output = name.split()
    columns = list(np.transpose(points))
    skip = CASES[name][1] if name in exact.FUNCTIONS else len(columns) - 1
    if stem.startswith(("spherical", "polygamma", "eval", "yn", "kn")):
        columns[0] = columns[0].astype(int)

    def f(rows):
        y = getattr(module, stem)(*columns[:skip], *rows)
        return y[int(output[0])] if output else y

    return f, np.array(columns[skip:])


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-9), (np.float32, 3e-6)])
@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name, dtype, rtol):
    limits = np.finfo(dtype)
    points = np.array(CASES[name][-1])
    points = points[np.all((points == 0) | (abs(np.log(abs(points))) < np.log(limits.max)), 1)]
    rounded = points.astype(dtype)
    points = rounded[np.all((rounded % 1 != 0) | (points % 1 == 0), 1)]  # none may land on a pole
    points = np.random.default_rng(limits.bits).permutation(points)[:POINTS_PER_TEST]
    f, rows = function(name, special, points)
    gradient = owl.grad(lambda rows: np.sum(np.real(f(rows))))
    directions = [np.broadcast_to(e[:, None], rows.shape) for e in np.eye(len(rows), dtype=dtype)]
    forward, reverse = (
        np.concatenate([mode(gradient)(rows, e) for e in directions])
        for mode in (owl.jacobianv, owl.jacobian_tv)
    )
    first, compiled = gradient(rows), owl.compile(gradient)(rows)
    assert first.dtype == forward.dtype == dtype

    for i, point in enumerate(points.tolist()):
        slopes, bends = derivatives(name, point)
        if not np.all(abs(np.append(slopes, bends)) < limits.max):
            continue
        found = [(first, 0, rtol), (compiled, 0, rtol), (forward, 1, 1e-7), (reverse, 1, 1e-7)]
        for actual, order, tolerance in found:
            tolerance = max(tolerance, rtol)
            if np.allclose(actual[:, i], (slopes, bends)[order], tolerance, limits.tiny):
                continue
            # Next to a zero or a pole, the last bit of an argument matters more than that.
            expected, allowed = derivatives(name, point, 90)[order], limits.tiny + 1e-39
            for k in range(len(point) - len(rows), len(point)):
                nudged = [x * (1 + 8 * float(limits.eps) * (j == k)) for j, x in enumerate(point)]
                allowed += abs(derivatives(name, nudged, 90)[order] - expected)
            allowed += tolerance * abs(expected) + 8 * limits.eps * abs(expected).max()
            assert np.all(abs(actual[:, i] - expected) <= allowed), (point, actual[:, i], expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", CASES)
def test_values_are_scipys(name, dtype):
    points = np.array(CASES[name][-1])
    if not name.startswith(("eval", "hyp")):
        ends = np.repeat(points[-1:], 5, 0)
        ends[:, -1] = [np.nan, np.inf, -np.inf, 0, -1.5]
        points = np.vstack([points, ends])
    f, rows = function(name, special, points.astype(dtype))
    expected = function(name, scipy.special, points.astype(dtype))[0](rows)
    limits = np.finfo(dtype)
    for actual in (owl.vjp(f, rows)[0], owl.compile(f)(rows)):
        assert actual.dtype == expected.dtype
        rtol = 4e-6 if limits.bits == 32 else 1e-11
        np.testing.assert_allclose(actual.astype(dtype), expected.astype(dtype), rtol, limits.tiny)


@pytest.mark.parametrize(
    ("f", "exactly"),
    [
        (special.wofz, exact.wofz),
        (special.erfcx, exact.erfcx),
        (special.dawsn, exact.FUNCTIONS["dawsn"][0]),
        (special.rgamma, mp.rgamma),
    ],
)
@pytest.mark.parametrize("z", [0.3 + 1j, -3 + 0j, 11 + 0j, 8 + 8j, -9 - 7j, 5 - 9j, 40 + 0.5j])
def test_complex_slopes(f, exactly, z):
    with mp.workdps(40):
        expected = complex(mp.diff(exactly, z))
    parts = owl.diff(lambda t: np.stack([np.real(f(z + t)), np.imag(f(z + t))]))(0.0)
    assert complex(*parts) == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (special.exprel, np.inf, np.inf),
        (special.exprel, -np.inf, 0),
        (special.erfcx, np.inf, 0),
        (special.dawsn, -np.inf, 0),
        (special.log_ndtr, np.inf, 0),
        (owl.grad(special.log_ndtr), -1e200, -1),
        (special.rgamma, np.inf, 0),
        (special.i0e, np.inf, 0),
        (special.expi, np.inf, np.inf),
        (lambda x: special.gammainc(2.5, x), np.inf, 0),
        (lambda x: special.stdtr(np.inf, x), 0.0, (2 * np.pi) ** -0.5),
        (lambda x: special.hyp1f1(0, 2, x), 1e4, 0),
        (special.logit, 2.0, np.nan),
        (lambda x: special.gammainc(2, x), -1.0, np.nan),
    ],
)
def test_slopes_at_the_ends(f, x, slope):
    np.testing.assert_allclose(owl.grad(f)(x), slope)


def test_nothing_hangs_far_out():
    script = """
        import numpy as np, owl
        from owl.scipy import special
        far = np.array([np.inf, -np.inf, np.nan, 1e300, -1e300, 1e14, -1e14 - 0.5])
        for f in [special.exprel, special.gammaln, lambda x: special.hyp1f1(1, 2, x)]:
            owl.hessian(lambda x: f(x).sum())(far)
    """
    assert run_python(script).returncode == 0


def test_riemanns_zeta_goes_on_below_one():
    s = np.array([0.5, -1, 3])
    np.testing.assert_array_equal(owl.compile(special.zeta)(s), scipy.special.zeta(s))


@pytest.mark.parametrize(
    "a", [[0.0, -40], [0.0, 0, -3], [-np.inf] * 2, [np.inf, 1], [np.nan, 1], 2.0]
)
@pytest.mark.parametrize(
    "f",
    [
        special.softmax,
        special.log_softmax,
        special.logsumexp,
        lambda a: special.logsumexp(a, b=np.ones(np.shape(a))),
        lambda a: np.stack(
            special.logsumexp(a, b=np.cos(np.arange(np.size(a)) * 3), return_sign=True)
        ),
    ],
)
def test_sums_of_exponentials(f, a):
    a = np.array(a)
    np.testing.assert_allclose(owl.vjp(f, a)[0], f(a), 1e-14)
