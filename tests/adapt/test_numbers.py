"""``math``, ``cmath``, ``float`` and ``complex`` on traced numbers."""

import cmath
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import owl

UNARY = """acos asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs gamma
lgamma log log10 log1p log2 radians sin sinh sqrt tan tanh""".split()
COMPLEX = "acos acosh asin asinh atan atanh cos cosh exp log log10 sin sinh sqrt tan tanh".split()
CASES = {
    **{name: getattr(math, name) for name in UNARY},
    **{
        f"cmath.{name}": lambda x, f=getattr(cmath, name): abs(f(complex(x, 2 * x)) + 1j)
        for name in COMPLEX
    },
    "acosh": lambda x: math.acosh(1 + x),
    "atan2": lambda x: math.atan2(x, -1) + math.atan2(2, x),
    "base": lambda x: math.log(x, 3) + math.log(3, x),
    "copysign": lambda x: math.copysign(x, -1),
    "dist": lambda x: math.dist((x, 1, 2), [0, x * x, 5]),
    "exponents": lambda x: math.ldexp(x, 3) + math.frexp(20 * x)[0],
    "hypot": lambda x: math.hypot(x, 2, x * x) + math.hypot(-x),
    "parts": lambda x: math.modf(7 * x)[0] + math.floor(7 * x) + math.ceil(x),
    "polar": lambda x: cmath.phase(cmath.rect(2, x)) + sum(cmath.polar(x + 1j)),
    "pow": lambda x: math.pow(x, x) + math.prod([x, x, 3]),
    "questions": lambda x: (
        x * (math.isfinite(x) + math.isclose(x, 0.6, abs_tol=0.1))
        + (math.isnan(x) or math.isinf(x) or cmath.isnan(x))
    ),
    "remainders": lambda x: math.fmod(-7 * x, 2) + math.remainder(9 * x, 2),
    "scalars": lambda x: np.float64(x) * np.complex128(x).real + np.float64([x, x]).sum(),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes(name):
    f = CASES[name]
    value, slope = owl.value_and_grad(owl.adapt(f))(0.6)
    assert_allclose(value, f(0.6), rtol=1e-14)
    assert_allclose(slope, (f(0.6 + 1e-6) - f(0.6 - 1e-6)) / 2e-6, rtol=1e-7)


def test_fsum_survives_cancellation():
    f = owl.adapt(lambda x: math.fsum([1e16, x, -1e16, x]))
    assert owl.value_and_grad(f)(0.25) == (0.5, 2)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: math.log(-x), ValueError),
        (lambda x: math.sqrt(-x), ValueError),
        (lambda x: math.exp(1000 * x), OverflowError),
        (lambda x: math.sin(x * 1j), TypeError),
        (lambda x: float(x * np.ones(2)), TypeError),
    ],
)
def test_errors_are_pythons(f, error):
    with pytest.raises(error):
        owl.grad(owl.adapt(f))(1.0)


@pytest.mark.parametrize(
    ("f", "outside"),
    [
        (math.log, 0.0),
        (math.sqrt, -1.0),
        (math.asin, 1.5),
        (math.gamma, -2.0),
        (lambda x: math.pow(x, 1.5), -1.0),
        (lambda x: math.fmod(2, x), 0.0),
    ],
)
def test_batches_and_graphs_keep_to_the_domain(f, outside):
    slope = owl.grad(owl.adapt(f))
    compiled = owl.compile(slope)
    assert_allclose(compiled(0.6), slope(0.6))
    with pytest.raises(ValueError, match="domain"):
        compiled(outside)
    with pytest.raises(ValueError, match="domain"):
        owl.vmap(slope)(np.array([0.6, outside]))


def test_a_branch_that_is_not_taken_may_be_outside_the_domain():
    f = owl.adapt(lambda x: owl.cond(x > 0, lambda y: math.log(y), lambda y: 2 * y, x))
    assert_allclose(owl.vmap(owl.grad(f))(np.array([2.0, -1.0])), [0.5, 2])


def test_results_are_python_numbers():
    def f(x):
        y = math.exp(x[0])
        is_float = type(y) is float
        assert is_float
        assert (y * x).dtype == (float(x[1]) * x).dtype == np.float32
        return y

    assert owl.value_and_grad(owl.adapt(f))(np.ones(2, np.float32))[0] == math.e


def test_float_is_still_the_class():
    def f(x):
        class Length(float):
            pass

        assert isinstance(float(x), float | int)
        assert type(Length(2).real) is float is type(float("1.5"))
        assert np.zeros(2, dtype=float).dtype == np.arange(2).astype(float).dtype == float
        return float.fromhex("0x2") * float(x)

    assert owl.grad(owl.adapt(f))(1.0) == 2
