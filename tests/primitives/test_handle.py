"""A traced value behaves as the NumPy array that it stands for, or raises."""

import copy
import math
import pickle

import numpy as np
import pytest
from scipy import special
from support.arrays import assert_close, assert_same
from support.differences import check_batching, check_derivatives

import owl

X = np.array([[0.3, -1.2, 0.7], [1.9, 0.4, -0.6]])


def write_through_a_view(x):
    y = x * 1
    corner = y[:, 1:].T[0]
    corner *= corner
    return y


def view_sees_a_later_write(x):
    y = x.copy()
    column = y[:, 0]
    y[1] = y[0] * y[1]
    return column


def reshape_is_a_view_only_where_numpy_says(x):
    y = x.copy()
    y.reshape(-1)[0] = y[1, 1] ** 2
    y.T.reshape(-1)[1] = 7.0
    y[:, ::2].ravel()[1] = 8.0
    y.flatten()[2] = 9.0
    y[0, ::2].reshape(2, 1)[1] *= 3
    return y


def overlapping_copy(x):
    y = x.ravel() * 2
    y[1:] += y[:-1] ** 2
    return y


def a_constant_becomes_traced_under_its_view(x):
    buffer = np.zeros_like(x)
    row = buffer[0]
    buffer[0, 1] = x[1, 2] ** 2
    return row


def masked_and_repeated_writes(x):
    y = x.copy()
    y[np.array([[True, False, True], [False] * 3])] = x[1, :2]
    y[[1, 1], [0, 0]] += x[0, 1:]
    return y


def scalars_and_copies_are_no_views(x):
    y = x.copy()
    element, picked, other = y[0, 0], y[[0]], copy.deepcopy(y)
    element += 1
    picked *= 2
    other[:] = 0
    return y * element + picked


def an_indexed_scalar_is_copied(x):
    total = x.sum()
    row = total[None]
    row *= x[0, 0]
    return row + total


def an_indexed_element_is_a_view(x):
    y = x.copy()
    y[0][..., 1][None][0] *= x[1, 1]
    return y


def an_ellipsis_keeps_an_element_a_view(x):
    y = x.copy()
    element = y[0][..., 1][...]
    element *= x[1, 1]
    return y


def an_ellipsis_makes_a_buffer_of_a_scalar(x):
    total = x.sum()
    buffer = total[...]
    buffer[...] = buffer * x[0, 0]
    return buffer + total


def a_boxed_scalar_can_be_indexed(x):
    a = x[0, 0] ** 2
    return np.array([a, 1]) * a[None]


def out_argument(x):
    y = np.ones_like(x)
    np.multiply(x, x, out=y)
    return y


PROGRAMS = [
    write_through_a_view,
    view_sees_a_later_write,
    reshape_is_a_view_only_where_numpy_says,
    overlapping_copy,
    a_constant_becomes_traced_under_its_view,
    masked_and_repeated_writes,
    scalars_and_copies_are_no_views,
    an_indexed_scalar_is_copied,
    an_indexed_element_is_a_view,
    an_ellipsis_keeps_an_element_a_view,
    an_ellipsis_makes_a_buffer_of_a_scalar,
    a_boxed_scalar_can_be_indexed,
    out_argument,
    lambda x: x[0] / np.linalg.norm(x[0], axis=-1)[..., None] + x.max()[()] * x.min()[...],
    lambda x: np.concatenate([x[0], (x[1, 1] * 1j)[None].imag, x[1, 2][True]]),
    lambda x: (2 - x) / (x * x + 1) - -x + abs(+x) ** 1.5 + 2**x + 1 / (x + 5),
    lambda x: x % 0.25 + x // 0.25,
    lambda x: X.T @ x @ x.T + [1, 2],
    lambda x: np.where((x > 0) & ~(x >= 1) | (x < -1), x, np.float64(2) * x),
    lambda x: sum(a * b for a, b in zip(*x, strict=True)) / len(x),
    lambda x: x.sum(0) * x.mean() + x.max(axis=1, keepdims=True) - x.min(),
    lambda x: x.reshape(3, 2, order="F").transpose(1, 0).dot(x[0]),
    lambda x: np.array([[x[0, 0], 1], [x[1, 1] ** 2, 0]]) @ x,
    lambda x: np.mean(np.exp(np.array([x[0, 0], x[1, 1]]))),
    lambda x: ((x + 2j) ** 2 * (x - 1j).conj()).imag + abs(x + 1j).real,
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_programs_mean_what_they_mean_in_numpy(f):
    assert_close(owl.vjp(f, X)[0], f(X.copy()))
    check_derivatives(f, X)
    check_batching(f, X + 0.02)


def test_a_scalar_is_indexed_under_every_transformation():
    def f(t):
        return np.sum(np.sin(t[..., None] * np.arange(3)))

    times = np.array([0.1, 0.2])
    assert_close(owl.vmap(f)(times), [f(t) for t in times])
    assert_close(owl.compile(owl.grad(f))(0.1), np.cos(0.1) + 2 * np.cos(0.2))


def test_a_scalar_is_no_sequence():
    def f(x):
        assert not np.iterable(x)
        with pytest.raises(IndexError, match="the array has 0"):
            x[0]
        with pytest.raises(AttributeError, match="result_type"):
            _ = x.dtype
        return x

    owl.grad(f)(1.0)


@pytest.mark.parametrize("dtype", [float, np.float32, complex, int, bool])
@pytest.mark.parametrize(
    "number", [lambda x: x[0], lambda x: x[..., 0], lambda x: np.array([x[0]])[0]]
)
def test_numpy_does_not_hide_why_a_scalar_cannot_be_stored(number, dtype):
    with pytest.raises(TypeError, match=r"traced value|vmap"):
        owl.vmap(lambda x: np.zeros(2, dtype).__setitem__(0, number(x)))(X)


def test_python_control_flow_sees_the_value():
    def f(x):
        while x < 10:
            x = x * x
        return max(x, 0.0) if x else int(x)

    assert owl.grad(f)(2.0) == owl.diff(f)(2.0) == 32


def test_a_long_chain_of_views():
    def f(x):
        view = x
        for _ in range(3000):
            view = view[::-1]
        view[0] = 0
        return np.sum(view + x)

    assert_same(owl.grad(f)(np.ones(2)), [0.0, 2.0])


def test_attributes():
    def f(x):
        assert (x.shape, x.ndim, x.size, x.dtype, x[0, 0].shape) == ((2, 3), 2, 6, np.float32, ())
        assert f"{x[0, 0]:.1f} {x[0, 0] * 0}" == "0.3 Traced(0.0)"
        assert x != None  # noqa: E711
        return x.astype(np.float64).sum()

    assert owl.grad(f)(X.astype(np.float32)).dtype == np.float32


def store_in_plain(x):
    np.zeros(2)[0] = x[0]


def add_to_plain(x):
    total = np.zeros(2)
    total += x


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: float(x[0]), "can't carry a traced value"),
        (lambda x: math.exp(x[0]), "can't carry a traced value"),
        (lambda x: np.asarray(x, float), "can't carry a traced value"),
        (lambda x: np.array([x[0]], float), "can't carry a traced value"),
        (pickle.dumps, "can't carry a traced value"),
        (store_in_plain, "can't carry a traced value"),
        (add_to_plain, "write `a = a \\+ x`"),
        (lambda x: np.array([x[0] * 1j]), "imaginary part"),
        (np.sort_complex, "can't trace numpy.sort_complex"),
        (special.kolmogorov, "can't trace kolmogorov"),
        (lambda x: x.__setitem__(0, 1j), "without loss"),
    ],
)
def test_nothing_strips_a_derivative_silently(f, message):
    with pytest.raises(TypeError, match=message):
        owl.grad(f)(np.ones(2))


@pytest.mark.parametrize("transform", [owl.grad, owl.jacobian, owl.vmap])
def test_a_value_that_outlives_its_call_raises(transform):
    kept = []
    transform(lambda x: kept.append(x) or np.sum(x))(np.ones(2))
    for use in (lambda x: x + 1, bool, owl.grad(np.sum), owl.stop_gradient):
        with pytest.raises(RuntimeError, match="after the owl call"):
            use(kept[0])


def test_a_handle_of_plain_data_converts_freely():
    kept = []
    owl.grad(lambda x: kept.append(np.floor(x)) or x.sum())(np.array([1.5, 2.5]))
    assert_same(np.asarray(kept[0] + 1), [2.0, 3.0])
