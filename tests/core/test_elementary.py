"""The hand-vectorised functions: their accuracy, their special cases and their independence."""

import itertools

import numpy as np
import pytest
from support.arrays import FLOATS
from support.ulps import BINARY, FORMULAS, operands_for, worst_error

from owl._core.runtime import simd
from owl._tracing.dispatch import PRIMITIVES

pytestmark = pytest.mark.parametrize("dtype", FLOATS)
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, -1.0, -3.0, 1e-40, 1e30, 88.0, -95.0, 709.0, -720.0]


@pytest.fixture(autouse=True, params=simd.supported())
def instruction_set(request):
    previous = simd.selected()
    simd.select(request.param, even_for_brief_work=True)
    yield
    simd.select(previous)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


def floats_around(x, dtype):
    whole = np.dtype(f"i{np.dtype(dtype).itemsize}")
    steps = np.arange(-40, 41, dtype=whole)
    return (np.array(x, dtype).view(whole)[:, None] + steps).view(dtype).ravel()


@pytest.mark.parametrize("name", FORMULAS)
def test_errors_are_within_four_ulps(name, dtype, rng):
    operands = operands_for(name, dtype, 5000, rng)
    error, where = worst_error(name, operands, PRIMITIVES[name](*operands))
    assert error <= 4, where


@pytest.mark.parametrize("name", "exp expm1 sinh cosh sigmoid softplus sech_squared pow".split())
def test_the_edges_of_overflow_and_underflow(name, dtype):
    info = np.finfo(dtype)
    exponents = [info.maxexp + 1, info.maxexp, info.minexp, info.minexp - info.nmant - 1]
    edges = np.array(exponents) * np.log(2)
    x = floats_around([*edges, *(edges / 2), *np.trunc(edges), *np.trunc(edges * 1.002)], dtype)
    operands = (np.full_like(x, np.e), x) if name == "pow" else (x,)
    error, where = worst_error(name, operands, PRIMITIVES[name](*operands))
    assert error <= 4, where


@pytest.mark.parametrize("name", [name for name in FORMULAS if hasattr(np, name) and name != "pow"])
def test_special_inputs_and_the_edges_of_domains_follow_c99(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 2, 3]
    sizes += [2.0**60, 2.0**61, 2 * np.sqrt(info.max), info.max, np.inf, np.nan]
    values = np.outer(sizes, [1, -1]).astype(dtype).ravel()
    operands = [x.ravel() for x in np.meshgrid(*[values] * (2 if name in BINARY else 1))]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*(x.astype(np.longdouble) for x in operands)).astype(dtype)
    results, ordinary = PRIMITIVES[name](*operands), np.isfinite(expected) & (expected != 0)
    assert_identical(results[~ordinary], expected[~ordinary])
    np.testing.assert_array_max_ulp(results[ordinary], expected[ordinary], 3)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_result_depends_on_neither_position_nor_neighbours(name, dtype, rng):
    kernel, operands = PRIMITIVES[name], operands_for(name, dtype, 2000, rng)
    expected = kernel(*operands)
    for chosen in (rng.permutation(expected.size), np.argsort(operands[0])):
        assert_identical(kernel(*(x[chosen] for x in operands)), expected[chosen])

    spoilt = rng.random(expected.size) < 0.1
    results = kernel(
        *(np.where(spoilt, rng.choice(SPECIAL, x.size).astype(dtype), x) for x in operands)
    )
    assert_identical(results[~spoilt], expected[~spoilt])

    for length in range(1, 70):
        part = slice(length * 100, length * 101)
        assert_identical(kernel(*(x[part] for x in operands)), expected[part])


@pytest.mark.parametrize("name", FORMULAS)
def test_a_result_does_not_depend_on_the_size_of_its_array(name, dtype, rng):
    simd.select(simd.selected())  # so that brief work takes narrower vectors, as it does for users
    kernel, operands = PRIMITIVES[name], operands_for(name, dtype, 16_000, rng)
    assert_identical(kernel(*(x[::5] for x in operands)), kernel(*operands)[::5])


@pytest.mark.parametrize("name", FORMULAS)
def test_a_lone_special_input_is_noticed(name, dtype):
    kernel, others = PRIMITIVES[name], [dtype(3)] if name in BINARY else []
    for position, value in zip(itertools.count(0, 9), SPECIAL):
        x = np.full(128, 1.5 if name == "acosh" else 0.75, dtype)
        x[position] = value
        assert_identical(kernel(x, *others)[[position]], kernel(x[[position]], *others))


@pytest.mark.parametrize("name", FORMULAS)
def test_a_nan_with_any_payload_stays_nan(name, dtype, rng):
    nan = np.array(np.nan, dtype)
    whole = np.dtype(f"u{nan.itemsize}")
    x = (rng.integers(np.iinfo(whole).max, size=500, dtype=whole) | nan.view(whole)).view(dtype)
    for operands in [(x, 2.5), (2.5, x)] if name in BINARY else [(x,)]:
        assert np.isnan(PRIMITIVES[name](*operands)).all()


def test_familiar_values_are_exact(dtype):
    zero, one = np.zeros(100, dtype), np.ones(100, dtype)
    assert_identical(PRIMITIVES["exp"](zero), one)
    assert_identical(PRIMITIVES["log"](one), zero)
    assert_identical(PRIMITIVES["cos"](zero), one)
    assert_identical(PRIMITIVES["sin"](one * (np.pi / 2)), one)
    assert_identical(PRIMITIVES["sigmoid"](zero), one / 2)
    assert_identical(PRIMITIVES["tanh"](one * 50), one)
    assert_identical(PRIMITIVES["cosh"](zero), one)
    assert_identical(PRIMITIVES["hypot"](one * 3, one * 4), one * 5)
    assert_identical(PRIMITIVES["asin"](one) * 2, one * np.pi)
    assert_identical(PRIMITIVES["acos"](zero) * 2, one * np.pi)
    assert_identical(PRIMITIVES["acos"](-one), one * np.pi)
    assert_identical(PRIMITIVES["atan"](one) * 4, one * np.pi)
    assert_identical(PRIMITIVES["atan"](one * np.inf) * 2, one * np.pi)


def test_logarithms_of_powers_of_the_base_are_whole(dtype):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_identical(PRIMITIVES["log2"](np.ldexp(dtype(1), n)), n.astype(dtype))
    n = np.arange(int(np.log10(info.tiny)), int(np.log10(info.max)) + 1)
    powers = np.array([float(f"1e{k}") for k in n], dtype)
    assert_identical(PRIMITIVES["log10"](powers), n.astype(dtype))


def test_atan2_gives_axes_and_diagonals_exactly(dtype):
    values = np.array([0.0, -0.0, 3, -3, np.inf, -np.inf], dtype)
    y, x = np.meshgrid(values, values)
    eighths = np.round(np.atan2(y, x) / (np.pi / 4)).astype(float)
    assert_identical(PRIMITIVES["atan2"](y, x), (eighths * (np.pi / 4)).astype(dtype))


def test_hypot_ignores_order_and_a_zero(dtype, rng):
    hypot, (x, y) = PRIMITIVES["hypot"], operands_for("hypot", dtype, 2000, rng)
    assert_identical(hypot(x, y), hypot(y, x))
    assert_identical(hypot(x, 0.0), np.abs(x))


def test_square_roots_are_correctly_rounded(dtype, rng):
    (x,) = operands_for("sqrt", dtype, 5000, rng)
    for ordered in (x, np.sort(x)):
        assert_identical(PRIMITIVES["sqrt"](ordered), np.sqrt(ordered))
    # These roots lie very near halfway between floats. Each has its own call, since the first
    # that is in doubt sends all that follow to the divider.
    for value in floats_around([1, 4 * np.finfo(dtype).tiny, 2.0**-98, 2.0**126], dtype):
        x = np.full(64, value)
        assert_identical(PRIMITIVES["sqrt"](x), np.sqrt(x))


@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "sigmoid", "sech_squared"])
def test_bounded_functions_never_exceed_one(name, dtype, rng):
    peaks = rng.integers(-4, 5, 20_000) * np.pi / 2 + 10 ** rng.uniform(-10, -2, 20_000)
    x = np.append(peaks, rng.uniform(5, 50, 20_000)).astype(dtype)
    assert np.abs(PRIMITIVES[name](x)).max() <= 1


def test_special_powers_follow_c99(dtype):
    info = np.finfo(dtype)
    largest_odd = 2 / info.eps - 1
    bases = [0, 1, np.inf, np.nan]
    exponents = [*bases, 0.5, 2, 3, 2.5, largest_odd / 2, largest_odd, largest_odd + 1, info.max]
    exponents += [info.smallest_subnormal]
    pairs = [*itertools.product(bases, exponents)]
    pairs += itertools.product([0.25, 4], [y for y in exponents if y != largest_odd / 2])
    pairs += itertools.product([info.smallest_subnormal, 1 - info.epsneg, info.max], [0, np.inf])
    signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]], dtype)
    x, y = (np.array(pairs, dtype)[:, None] * signs).reshape(-1, 2).T
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.longdouble), y.astype(np.longdouble)).astype(dtype)
    assert_identical(PRIMITIVES["pow"](x, y), expected)


def test_powers_that_a_float_can_hold_are_exact(dtype, rng):
    power, info = PRIMITIVES["pow"], np.finfo(dtype)
    pairs = itertools.product(range(-300, 300), range(54))
    cases = [(x, y, x**y) for x, y in pairs if abs(x**y) <= 2 ** (info.nmant + 1)]
    x, y, expected = np.array(cases, dtype).T
    assert_identical(power(x, y), expected)
    assert_identical(power(x * x, 0.5), np.abs(x))

    n = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_identical(power(2.0, n.astype(dtype)), np.ldexp(dtype(1), n))
    (x,) = operands_for("exp", dtype, 2000, rng)
    assert_identical(power(x, 1.0), x)
