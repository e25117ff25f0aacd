"""What NumPy does to an object array without asking its items is right, or refused."""

import gc
from functools import partial

import numpy as np
import pytest
from numpy import nan_to_num as cleaned
from support.arrays import assert_close

import owl
import owl.numpy as onp

X = np.array([0.5, 1.5])
GAPPY = np.array([1.0, np.nan])


def hamiltonian(a):
    return np.array(
        [
            [a, 0],
            [2j, 1],
        ]
    )


def power(z):
    return z.real**2 + z.imag**2


def named_and_rebound(x):
    h = hamiltonian(x[0])
    h = h.T
    h = h.imag
    return h.sum() * x[0]


class Atom:
    def __init__(self, level):
        self.matrix = hamiltonian(level)

    def coupling(self):
        return self.matrix.imag.sum()


def in_a_method(x):
    atom = Atom(x[0])
    return atom.coupling() * x[0]


def in_a_loop(x):
    def part(z):
        return z.imag

    total = 0
    for constant in (1.0, 2j):
        total = total + part(np.array([x[0], constant])).sum() * x[0]
    return total


def assigned(x):
    pair = np.array([x[0], 0j])
    pair[1] = 1j * 2
    return np.imag(pair).sum() * x[0]


def assigned_later(x):
    pair = np.array([x[0], 0.0])
    pair[1] = np.nan
    return np.nan_to_num(pair).sum()


def from_a_named_list(x):
    items = [x[0], np.inf]
    return np.nan_to_num(
        np.array(items),
        posinf=1.0,
    ).sum()


def a_view_is_written_through(x):
    y = x * 1
    first = y[..., 0]
    pair = np.array([first, 1.0])
    first += 1
    return y * pair


def a_view_is_read_later(x):
    y = x * 1
    first = y[..., 0]
    pair = np.array([first, 1.0])
    y[0] = 7
    return first * y + pair


def batched(f):
    return lambda x: owl.vmap(f)(x[None])


OVERLOOKED = [
    lambda x: np.array([x[0], 2j]).imag.sum() * x[0],
    lambda x: abs(np.array([x[0], 2j]).real).sum(),
    lambda x: np.imag([x[0], np.exp(1j)]).sum() * x[0],
    lambda x: hamiltonian(x[0]).imag.sum() * x[0],
    lambda x: abs(power(hamiltonian(x[0]))).sum(),
    lambda x: np.iscomplexobj(np.array([x[0], 2j])) * x[0],
    lambda x: np.nan_to_num(np.array([x[0], np.nan])).sum(),
    lambda x: np.nan_to_num(np.array([x, GAPPY])).sum(),
    lambda x: abs(np.array([x[0], -4.0]) ** 0.5 * x).sum(),
    lambda x: cleaned(np.array([x[0], np.nan])).sum(),
    in_a_method,
    in_a_loop,
    named_and_rebound,
    assigned,
    assigned_later,
    from_a_named_list,
    a_view_is_written_through,
    a_view_is_read_later,
]


@pytest.mark.parametrize("f", OVERLOOKED)
@pytest.mark.parametrize("run", [owl.jacobian, partial(owl.compile, frozen=True), batched])
def test_what_numpy_would_overlook_is_refused(f, run):
    for _ in range(2):
        with pytest.raises(TypeError, match=r"owl\.numpy\.array"):
            run(f)(X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.nan_to_num(np.asarray(x * GAPPY)),
        lambda x: np.nan_to_num(np.log(np.array([x[0], -x[1]]))),
    ],
)
def test_a_traced_nan_is_not_overlooked(f):
    with np.errstate(invalid="ignore"), pytest.raises(TypeError, match="nan_to_num overlooks"):
        owl.jacobian(f)(X)


@np.errstate(invalid="ignore")
@pytest.mark.parametrize("extremum", [np.max, np.min, np.median, lambda a: np.maximum(a, 0)])
def test_an_extremum_does_not_drop_a_nan(extremum):
    with pytest.raises(TypeError, match="overlooks a NaN"):
        owl.jacobian(lambda x: extremum(np.array([x[0], x[1] * np.nan, 1.0])))(X)
    assert_close(owl.grad(lambda x: x @ (np.array([x[0], x[1] * np.nan]) >= 0))(X), [1.0, 0])


def test_the_list_is_found_whenever_the_collector_runs():
    def f(x):
        return np.array([[x[0], 0], [2j, 1]]).imag.sum() * x[0]

    before = gc.get_threshold()
    try:
        for period in range(1, 60, 3):
            gc.set_threshold(period, 2, 10**6)
            with pytest.raises(TypeError, match="overlooks"):
                owl.grad(f)(X)
    finally:
        gc.set_threshold(*before)


def evolved(x):
    wave = np.exp(1j * X).real
    state = hamiltonian(x[0]) @ x
    return state.real * wave + np.imag(state) + power(state)


def views_that_are_gone(x):
    def velocity(y):
        u, v = y[..., 0], y[..., 1]
        return np.array([v, -u])

    y = x * 1
    first = velocity(y)
    y += first
    return y + 2 * first


def a_buffer_is_copied(x):
    total = onp.asarray(x[0] * 1)
    pair = np.array([total, 1.0])
    total += x[1]
    return pair * x + total


@pytest.mark.parametrize(
    "f",
    [
        evolved,
        views_that_are_gone,
        a_buffer_is_copied,
        lambda x: (np.array([[x[0], 1j], [2, x[1]]]) @ x).imag,
        lambda x: abs(np.array([x[0], 2j])),
        lambda x: np.array([x[0], 2.0]).real * np.exp(1j * X).imag,
        lambda x: np.nan_to_num(np.array([x[0], 2.0])),
        lambda x: np.nan_to_num(np.array([x[0], np.nan]) + x),
        lambda x: np.array([x[0], 4.0]) ** 0.5,
        lambda x: (np.array([np.array([x[0]])[0] ** 0.5, 1j]) * x).imag,
    ],
)
def test_programs_that_are_right_are_unharmed(f):
    assert_close(owl.vjp(f, X)[0], f(X))
    assert_close(owl.compile(f)(X), f(X))
