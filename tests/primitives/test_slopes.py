"""A slope's one native pass gives what its rule and the chain rule's product give in turn."""

import warnings

import numpy as np
import pytest
from support.arrays import FLOATS, assert_close, assert_same

import owl
from owl._primitives import elementwise as ew
from owl._primitives.slopes import Slope
from owl._tracing.dispatch import PRIMITIVES
from owl.backends._native.elementwise import formula_kernel

SLOPES = {
    f"{name}-{position}": (primitive, slope)
    for name, primitive in PRIMITIVES.items()
    if type(primitive) is ew.Elementwise
    for position, slope in enumerate(primitive.slopes)
    if type(slope) is Slope and not primitive.passive and slope._kernel is not None
}


def test_the_everyday_slopes_have_a_kernel():
    assert {"sqr-0", "div-0", "div-1", "sin-0", "sigmoid-0"} <= set(SLOPES)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [(), (1,), (577,), (2, 9000)])
def test_one_pass_agrees_with_the_rule(dtype, size, rng, eager_threads):
    owl.set_num_threads(3)
    for primitive, slope in SLOPES.values():
        change, *values = rng.uniform(0.1, 0.9, (2 + len(primitive.slopes), *size)).astype(dtype)
        values[0] = values[0] + (primitive is ew.acosh)
        product = slope.times(change, values)
        assert product.dtype == dtype
        assert_close(product, ew.slope_product(change, slope.at(values)), 4 * np.finfo(dtype).eps)


def test_a_constant_base_of_zero_is_no_singularity():
    with warnings.catch_warnings(action="error"):
        assert_same(owl.grad(lambda b: np.sum(3 * np.zeros(2) ** b))(np.ones(2)), [0.0, 0.0])


@pytest.mark.parametrize("weight", [1.0, -2.5])
def test_a_repeated_adjoint(weight):
    x, c = np.arange(1.0, 7).reshape(2, 3), np.array([2.0, 3, 4])
    for f, slope in [(np.negative, -1), (np.log, 1 / x), (lambda x: c * x, c), (lambda x: x**0, 0)]:
        gradient = owl.grad(lambda x, f: weight * np.sum(f(x)))(x, f)
        assert_close(gradient, np.broadcast_to(weight * slope, x.shape))
        assert gradient.dtype == x.dtype


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [("neg", [i]) for i in range(9)],
        [("add", [1.0, 2.0])] * 4,
        [("neg", [1])],
        [("neg", [-1])],
        [("add", [0])],
        [("less", [0, 0]), ("neg", [1])],
        [("no_such_operation", [0])],
    ],
)
def test_a_malformed_formula_is_refused(steps):
    with pytest.raises(ValueError):
        formula_kernel(1, steps)
