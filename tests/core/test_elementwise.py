import itertools
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support.arrays import FLOATS, LAYOUTS, assert_same, whole_numbers
from support.elementwise import ELEMENTWISE

from owl import maths as M
from owl._core.array import elementwise
from owl._tracing.dispatch import PRIMITIVES
from owl.backends._native.elementwise import alarm

pytestmark = pytest.mark.usefixtures("machine")

KERNELS = {name: row for name, row in ELEMENTWISE.items() if row.has_kernel}
UNARY = {name: row.reference for name, row in KERNELS.items() if len(row.operands) == 1}
BINARY = {name: row.reference for name, row in KERNELS.items() if len(row.operands) == 2}


def edge_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-20, 0.3, 0.5, 1, 1.5, 2.5, 19, 88.5, 100]
    sizes += [709.5, 740, 1e10, info.max, np.inf]
    return np.array([np.nan, *sizes, *(-size for size in sizes), -0.0], dtype)


def assert_within_ulps(actual, expected, dtype, ulps):
    with np.errstate(all="ignore"):
        expected = np.asarray(expected).astype(actual.dtype)
    assert actual.dtype in (dtype, bool)
    info = np.finfo(dtype)
    np.testing.assert_allclose(actual, expected, ulps * info.eps, ulps * info.smallest_subnormal)


def test_every_kernel_has_a_reference():
    of_rewrites = {"clip", "clip_share", "maximum_share"}  # see graph/test_rows.py
    assert set(elementwise.arities()) == {*UNARY, *BINARY, "where", *of_rewrites}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_unary_kernels_match_numpy(name, dtype, rng):
    x = np.concatenate([edge_values(dtype), rng.normal(0, 3, 101).astype(dtype)])
    with np.errstate(all="ignore"):
        expected = UNARY[name](x.astype(np.float64))
    assert_within_ulps(PRIMITIVES[name](x), expected, dtype, 4)
    assert_same([PRIMITIVES[name](value) for value in x], PRIMITIVES[name](x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY)
def test_binary_kernels_match_numpy(name, dtype):
    a, b = np.array(list(itertools.product(edge_values(dtype), repeat=2))).T
    with np.errstate(all="ignore"):
        expected = BINARY[name](a.astype(np.float64), b.astype(np.float64))
    assert_within_ulps(PRIMITIVES[name](a, b), expected, dtype, 2)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["neg", "tanh", "sin", "sqrt", "round", "expm1", "log1p"])
def test_signed_zeros(name, dtype):
    x = np.array([0.0, -0.0] * 40, dtype)
    assert_same(np.signbit(PRIMITIVES[name](x)), np.signbit(UNARY[name](x)))


@given(st.data(), st.sampled_from(FLOATS))
def test_broadcasting_with_any_strides(data, dtype):
    shapes = data.draw(
        mutually_broadcastable_shapes(num_shapes=3, max_dims=5, min_side=0, max_side=7)
    )
    mask, a, b = (data.draw(whole_numbers(shape, dtype)) for shape in shapes.input_shapes)
    assert_same(M.sub(a, b), a - b, dtype)
    assert_same(M.elt_less(a, b), a < b, dtype)
    assert_same(M.where(mask > 0, a, b), np.where(mask > 0, a, b), dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", [1, 3, 1023, 1024, 1025, 16385])
def test_blocks_and_tasks_join_up(layout, width, rng):
    x = LAYOUTS[layout](rng.normal(size=(50_000 // width, width)))
    for other in (x[0], x[:, :1], x[::-1], 2.0):
        assert_same(M.sub(x, other), x - other, float)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["add", "sub", "mul"])
def test_arithmetic_on_arrays_that_are_prefetched(name, dtype, rng):
    a, b = rng.normal(size=(2, 301, 499)).astype(dtype)
    for other in (b, b[0], 2.0):
        assert_same(getattr(M, name)(a, other), getattr(operator, name)(a, other))


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("position", [0, 17, 40_002])
@pytest.mark.parametrize(("name", "arity"), [("checked", 1), ("slope_product", 2)])
def test_one_singular_element_raises_the_alarm(name, arity, position):
    operands, before = np.ones((arity, 40_003)), alarm.latest
    PRIMITIVES[name](*operands)
    assert alarm.latest is before
    operands[0, position] = np.inf
    PRIMITIVES[name](*operands)
    assert alarm.latest is not before


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("position", [0, 37, 200, 299])
def test_a_zero_wins_in_a_chain_wherever_it_lies(position, dtype, rng):
    a, b = rng.normal(size=(2, 300)).astype(dtype)
    expected = a * b
    a[position], b[position], expected[position] = 0, np.inf, 0
    np.testing.assert_array_equal(PRIMITIVES["chain"](a, b), expected)
