"""Tiny arrays, which a compiled graph keeps in registers."""

import numpy as np
import pytest
from support.arrays import assert_close, assert_same

import owl


def updated(a, v):
    b = a * v
    b[1:, 0], b[0] = v[:2] ** 2, a[2]
    return b + a


FUNCTIONS = {
    "products": lambda a, v: a.T @ a @ v + v @ a + np.outer(v, v) @ a[0],
    "stacks": lambda a, v: (a[:2, None, :2] @ a[1:, 1:, None] * v[0]).ravel(),
    "reductions": lambda a, v: a.sum(0) * a.max(1) + np.min(a * v) + a.sum(1, keepdims=True),
    "views": lambda a, v: np.flip(a).T[::2] * np.broadcast_to(v, (2, 3)) + a.reshape(9)[3:6],
    "joins": lambda a, v: np.concatenate([a, np.stack([v, np.cross(v, a[0])])]) ** 2,
    "picks": lambda a, v: a[[2, 2, 0]] * v[[0, 0, 1]] + np.diag(np.diag(a)),
    "masks": lambda a, v: np.where((a > v) | (a.T < 0), np.sin(a), v) * (a > 0),
    "updates": updated,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_jacobians(name, rng):
    f, args = FUNCTIONS[name], (rng.normal(size=(3, 3)), rng.normal(size=3))
    assert_close(owl.compile(f)(*args), f(*args), 1e-15)
    gradient = owl.grad(lambda *args: np.sum(np.cos(f(*args))), (0, 1))
    for actual, expected in zip(owl.compile(gradient)(*args), gradient(*args), strict=True):
        assert_close(actual, expected, 1e-14)


def test_they_pass_to_and_from_large_arrays(rng):
    def f(x, v):
        centre = x.mean(0) * v
        rows = np.concatenate([x - centre, [centre**2], x[:2] @ np.outer(v, v)])
        return rows, centre, rows[-2:].T * 2

    args = rng.normal(size=(50, 3)), rng.normal(size=3)
    for actual, expected in zip(owl.compile(f)(*args), f(*args), strict=True):
        assert_close(actual, expected, 1e-15)


@np.errstate(invalid="ignore")
def test_a_constant_zero_still_meets_an_infinity():
    def f(v):
        return np.eye(2) @ v, np.max(v * np.array([0.0, 1.0]))

    for actual, expected in zip(owl.compile(f)(v := np.array([np.inf, 1])), f(v), strict=True):
        assert_same(actual, expected)


def test_a_transpose_is_factorised_as_it_was_before_a_write():
    def f(a, b, i):
        a = a * 2
        before = a.T.copy()
        a[i] = b
        return a, np.linalg.solve(before, b), np.linalg.det(before)

    args = np.array([[3.0, 1], [2, 4]]), np.array([1.0, 5]), np.array([1])
    for actual, expected in zip(owl.compile(f)(*args), f(*args), strict=True):
        assert_close(actual, expected)


def test_a_sum_of_negative_zeros_is_positive():
    assert not np.signbit(owl.compile(lambda x: (x.sum(), x @ np.ones(2)))(-np.zeros(2))).any()
