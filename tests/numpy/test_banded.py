"""Band matrices, against the dense matrices that they stand for."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.linalg
from support.arrays import LAYOUTS, assert_close
from support.compiling import natively
from support.differences import check_batching, check_derivatives
from support.matrices import LAPACK_TYPES, every_way, normal

import owl
from owl._core.array.banded import SolveBand
from owl.scipy import linalg


def band_of(a, below, above, corner=np.nan):
    ab = np.full((below + above + 1, len(a)), corner, a.dtype)
    for i, j in np.ndindex(a.shape):
        if -above <= i - j <= below:
            ab[above + i - j, j] = a[i, j]
    return ab


def assert_solves(a, x, b):
    assert x.dtype == a.dtype
    assert abs(a @ x - b).max() <= 100 * np.finfo(a.dtype).eps * abs(a).max() * abs(x).max()


@pytest.mark.parametrize("dtype", LAPACK_TYPES)
@pytest.mark.parametrize("widths", [(0, 0), (1, 0), (0, 1), (1, 1), (2, 3), (17, 18)])
def test_a_solve_and_its_adjoint_swap_rows_and_never_read_the_corners(widths, dtype, rng):
    solve = partial(linalg.solve_banded, widths, check_finite=False)
    for shape in [(1,), (2,), (3, 2), (24,), (24, 3)]:
        a = np.triu(np.tril(normal(rng, (shape[0],) * 2, dtype), widths[1]), -widths[0])
        b, dx = normal(rng, (2, *shape), dtype)
        x, pullback = owl.vjp(solve, band_of(a, *widths), b)
        dab, db = map(np.conj, pullback(dx.conj()))
        assert_solves(a, x, b)
        assert_solves(a.T, db, dx)
        da = -db.reshape(len(a), -1) @ x.reshape(len(a), -1).T
        assert_close(dab, band_of(da, *widths, 0), 10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", LAPACK_TYPES)
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(("size", "width"), [(1, 0), (2, 3), (16, 1), (33, 2), (40, 17)])
def test_positive_definite_bands(size, width, lower, dtype, rng):
    a = np.triu(np.tril(normal(rng, (size, size), dtype), width), -width)
    a = a + a.conj().T + 20 * np.eye(size, dtype=dtype)
    ab, b = band_of(a, width * lower, width * (not lower), 7), normal(rng, size, dtype)

    def solutions(ab):
        root = linalg.cholesky_banded(ab, lower=lower)
        by_root = linalg.cho_solve_banded((root, lower), b)
        return root, by_root, linalg.solveh_banded(ab, b, lower=lower)

    (root, *xs), _ = owl.vjp(solutions, ab)
    assert_close(root, scipy.linalg.cholesky_banded(ab, lower=lower), 10 * np.finfo(dtype).eps)
    for x in xs:
        assert_solves(a, x, b)


@pytest.mark.parametrize("sides", [(5,), (5, 2), (2, 5, 1)])
@pytest.mark.parametrize("stack", [(), (2,)])
def test_stacks_and_batches(stack, sides, rng):
    ab, b = rng.uniform(size=(*stack, 3, 5)) + np.c_[[0, 3, 0]], rng.normal(size=sides)
    check_batching(partial(linalg.solve_banded, (1, 1)), ab, b)
    check_derivatives(partial(linalg.solve_banded, (1, 1)), ab, b)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout(layout, rng):
    ab, b = rng.normal(size=(4, 6)), rng.normal(size=(6, 2))
    x, _ = owl.vjp(partial(linalg.solve_banded, (2, 1)), layout(ab), layout(b))
    assert_close(x, scipy.linalg.solve_banded((2, 1), ab, b))


@pytest.mark.parametrize("shape", [(0,), (0, 2), (3, 0)])
@every_way
def test_an_empty_system(shape, way):
    def f(ab):
        return linalg.solve_banded((1, 1), ab + np.c_[[0, 3, 0]], np.ones(shape))

    assert way(f)(np.ones((3, shape[0]))).shape == shape


@every_way
@pytest.mark.parametrize("width", [1, 2, 17])
def test_refusals(width, way):
    ab, b = np.ones((2 * width + 1, 30)), np.ones(30)
    ab[:, 7] = 0
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        way(lambda ab: linalg.solve_banded((width, width), ab, b))(ab)
    for f in (linalg.cholesky_banded, lambda ab: linalg.solveh_banded(ab, b)):
        with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
            way(f)(-ab[: width + 1])
    with pytest.raises(ValueError, match="diagonals"):
        way(lambda ab: linalg.solve_banded((width, 0), ab, b))(ab)
    with pytest.raises(ValueError, match=r"30 rows|not compatible"):
        way(lambda ab: linalg.solve_banded((0, 0), ab, b[1:]))(b[None])


@pytest.mark.parametrize("offset", [-3, 2, 1e300, np.nan])
def test_damaged_factors_swap_nothing_out_of_bounds(offset):
    factors, out = np.zeros((1, 2, 5)), np.empty((1, 2, 2))
    factors[..., 2], factors[..., 4] = 1, offset
    SolveBand(factors, np.eye(2)[None], out, 1, False)()
    assert_close(out[0], np.eye(2))


@pytest.mark.parametrize("unit", [1, 1j])
def test_implicit_time_steps_need_no_python(unit):
    """A sine is an eigenvector of the second difference, so each step only divides it."""
    size, steps = 50, 40
    start = np.sin(np.pi * np.arange(1, size + 1) / (size + 1))
    eigenvalue = 2 - 2 * np.cos(np.pi / (size + 1))

    def final(rate):
        ab = np.c_[[0, 1, 0]] + unit * rate * np.c_[[-1, 2, -1]] * np.ones(size)
        step = lambda u, _: (linalg.solve_banded((1, 1), ab, u), None)  # noqa: E731
        return np.sum(owl.scan(step, start + 0 * unit, length=steps)[0]).real

    def exact(rate):
        return np.sum(start / (1 + unit * rate * eigenvalue) ** steps).real

    pairs = natively(owl.value_and_grad(final), 3.0)
    for (actual, _), expected in zip(pairs, owl.value_and_grad(exact)(3.0), strict=True):
        assert_close(actual, expected, 1e-11)


def test_memory_is_in_proportion_to_the_band():
    ab, b = np.ones((3, 20_000)) * np.c_[[1, 1, 9]], np.ones(20_000)
    gradient = owl.grad(lambda ab: np.sum(linalg.solveh_banded(ab, b)))
    tracemalloc.start()
    try:
        gradient(ab)
        assert tracemalloc.get_traced_memory()[1] < 40 * ab.nbytes
    finally:
        tracemalloc.stop()
