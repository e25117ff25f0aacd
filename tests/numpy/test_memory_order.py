"""Reshaping gives a view just where NumPy's does, wherever the array came from."""

import numpy as np
import pytest
from support.arrays import assert_same
from support.differences import check_derivatives

import owl
from owl.scipy import linalg, special

LAYOUTS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[::2],
    lambda a: a[:, ::2],
    lambda a: a[..., ::2],
    lambda a: a[..., :2],
    lambda a: a[::-1],
    lambda a: a[::-1, ::-1, ::-1],
    lambda a: a.swapaxes(0, 1)[1:],
    lambda a: a[0, :, ::3],
    lambda a: a[:, 0, 0],
    lambda a: np.rec.fromarrays([a, a.astype(np.int8)])["f0"],
]
FLATTENINGS = [np.ravel, lambda y: y.reshape(-1), lambda y: y.T.ravel(), lambda y: (y * 1).ravel()]


def cube():
    return np.arange(64.0).reshape(4, 4, 4)


def written_through(flatten):
    def f(x):
        flatten(x)[0] = 100
        return x

    return f


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("flatten", FLATTENINGS)
def test_an_argument_lies_in_memory_as_it_did(layout, flatten):
    f = written_through(flatten)
    expected = f(layout(cube()))
    assert_same(owl.vjp(f, layout(cube()))[0], expected)
    compiled = owl.compile(f)
    compiled(np.ascontiguousarray(layout(cube())))
    assert_same(compiled(layout(cube())), expected)
    if "rec" not in layout.__code__.co_names:
        assert_same(owl.vjp(lambda x: owl.vjp(f, layout(x))[0], cube())[0], expected)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("layout", LAYOUTS[:8])
def test_an_item_of_a_batch_lies_in_memory_as_it_did(layout, axis):
    for f in map(written_through, FLATTENINGS):
        expected = [f(item) for item in np.moveaxis(layout(cube()), axis, 0)]
        assert_same(owl.vmap(f, axis)(layout(cube())), expected)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: np.einsum("ij,jk->ki", x, x),
        lambda x: np.einsum("ij,kj", x.T, x.T),
        lambda x: np.einsum("ij->ji", x),
        lambda x: np.cross(x[:3], x[3:6], axis=0),
        lambda x: np.delete(x, [0, 2], 1),
        lambda x: np.block([[x.T, x.T]]),
        lambda x: np.nanquantile(x, [0.3, 1], 1),
        lambda x: (x * 1j).imag,
        lambda x: x.reshape(3, 4, 12).T[np.array([2, 0, 1])],
        lambda x: (x.reshape(3, 4, 12).T * 2)[:, [2, 0]],
        lambda x: x.reshape(3, 4, 12).swapaxes(1, 2)[x[0, :3] > 0],
        lambda x: linalg.cholesky(x @ x.T),
        lambda x: linalg.cho_solve(linalg.cho_factor(x @ x.T), x[:, :5]),
        lambda x: linalg.qr(x[:, :10], mode="economic")[0],
        lambda x: special.polygamma(1, x.T),
    ],
)
@pytest.mark.parametrize("flatten", FLATTENINGS)
def test_a_result_lies_in_memory_as_the_originals_does(compute, flatten, rng):
    def f(x):
        return written_through(flatten)(compute(x)) == 100

    x = rng.uniform(1, 2, (12, 12))
    assert_same(owl.vjp(lambda x: f(x) * 1.0, x)[0], f(x.copy()) * 1.0)


def test_a_write_to_one_part_of_a_complex_array_leaves_the_other():
    def f(x):
        z = x * (1 + 1j)
        z.imag[0] = np.inf
        return z.real

    assert_same(owl.vjp(f, np.ones(2))[0], [1.0, 1])


@pytest.mark.parametrize(
    "number", [np.squeeze, lambda y: y.reshape(()), lambda y: np.reshape(y.T, ())[...].T]
)
def test_a_reshape_to_no_axes_is_a_view(number):
    def f(x):
        y = x * 2
        view = number(y[1:])
        view += x[0] ** 2
        y *= 3
        return y * view

    x = np.array([0.5, 1.5])
    assert_same(owl.vjp(f, x)[0], f(x))
    assert_same(owl.compile(f)(x), f(x))
    check_derivatives(f, x)
