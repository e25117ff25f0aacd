"""`owl.cond` runs one side, and the other leaves no trace."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.loops import (
    assert_alike,
    check_batches,
    check_orders,
    check_other_backends,
    check_saved,
    check_slopes,
    check_values,
)

import owl
from owl import maths

BATCH = np.array([[0.7, -0.4, 0.9], [-0.3, 1, 0.5], [0.5, 2, -0.2], [-0.9, -0.1, 0.4]])
DATA = np.sin(np.arange(1.0, 300))

runs = pytest.mark.parametrize("run", [lambda f: f, owl.compile], ids=["eager", "compiled"])
# A side gets x as an operand, or else captures it.
styles = pytest.mark.parametrize(
    "cond",
    [owl.cond, lambda flag, yes, no, x: owl.cond(flag, lambda: yes(x), lambda: no(x))],
    ids=["given", "captured"],
)


def forked(loops, p, width=2):
    def yes(u, k):
        return loops.cond(p[1] > 0, lambda: (np.sin(u * k), k), lambda: (u, p[2] ** 3))

    u, k = loops.cond(p[0] > 0, yes, lambda u, k: (u**3 * p[0], 2.0), p[2] * DATA[:width], p[1])
    return np.sum(np.cos(u * k))


@pytest.mark.parametrize("width", [2, 70])
@pytest.mark.parametrize("p", BATCH[:3])
def test_values_and_slopes(p, width):
    check_slopes(lambda loops, p: forked(loops, p, width), p)


def test_to_third_order():
    check_orders(lambda loops, s: forked(loops, s * BATCH[2]), 0.9)


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [0, 0], [1]])
def test_each_item_takes_its_own_side(rows):
    check_batches(forked, BATCH[rows])


@pytest.mark.parametrize("flag", [1.0, -1.0])
def test_items_that_share_their_side(flag):
    f = owl.compile(owl.vmap(lambda k, x: owl.cond(k > 0, np.sin, lambda x: k, x), (None, 0)))
    assert_alike(f(flag, DATA), np.sin(DATA) if flag > 0 else np.full_like(DATA, flag))


def test_in_and_round_loops():
    def f(loops, p):
        def step(u, x):
            def shrunk():
                return loops.while_loop(lambda u: u > 0.2, lambda u: u * p[0] ** 2, abs(u + x))

            return loops.cond(x * p[1] > 0, shrunk, lambda: np.cos(u * p[2])), u

        return loops.cond(p[2] > 0, lambda: loops.scan(step, p[0], DATA[:6])[1].sum(), p.prod)

    check_slopes(f, BATCH[0])
    check_batches(f, BATCH)
    check_orders(lambda loops, s: f(loops, s * BATCH[0]), 0.9, highest=2)


@dataclasses.dataclass
class Outcome:
    value: np.ndarray
    notes: dict


@pytest.mark.parametrize("flag", [np.True_, np.False_])
@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "f4", "c16"])
def test_containers_and_each_type(flag, dtype):
    def f(loops, flag, x):
        def yes(given, name):
            return Outcome(given.value[::-1], {name: x[0], "b": None, "c": x * x})

        def no(given, name):
            return Outcome(x + x, {"c": given.value, "b": None, name: x[1]})

        found = loops.cond(flag, yes, no, Outcome(x, {}), "a")
        return found.value, [found.notes[name] for name in "abc"]

    check_values(f, flag, np.arange(3).astype(dtype))


@runs
def test_a_python_number_takes_the_other_sides_type(run):
    f = run(owl.vmap(lambda x: owl.cond(x > 0, lambda: (x, 1, 2), lambda: (0, x, 0.5))))
    expected = np.float32([2, 0]), np.float32([1, -3]), np.array([2, 0.5])
    assert_alike(f(np.float32([2, -3])), expected)


@pytest.mark.parametrize("flag", [0.0, -2.0, np.nan, np.int64(0), np.int64(256), np.ones((1, 1))])
def test_any_number_is_a_flag(flag):
    check_values(lambda loops, flag: loops.cond(flag, lambda: 1.0, lambda: 2.0), flag)


def test_sides_that_give_nothing():
    assert owl.compile(lambda x: owl.cond(x > 0, lambda: None, lambda: None))(1.0) is None


@runs
@styles
@pytest.mark.parametrize(
    ("risky", "slope", "curvature"),
    [(np.sqrt, 1 / 4, -1 / 32), (np.log, 1 / 4, -1 / 16), (lambda x: 1 / x, -1 / 16, 1 / 32)],
)
def test_nan_and_inf_stay_on_the_side_not_taken(run, cond, risky, slope, curvature):
    def f(x):
        return cond(x > 0, risky, lambda x: x * x, x)

    def derivatives(x):
        return f(x), owl.grad(f)(x), owl.diff(f)(x), owl.grad(owl.grad(f))(x)

    xs = np.array([-3.0, 0, 4])
    expected = np.array([[9, 0, risky(4.0)], [-6, 0, slope], [-6, 0, slope], [2, 2, curvature]])
    assert_alike(np.array(run(owl.vmap(derivatives))(xs)), expected)
    assert_alike(np.transpose(list(map(run(derivatives), xs))), expected)
    assert_alike(run(owl.grad(lambda xs: owl.vmap(f)(xs).sum()))(xs), expected[1])


@runs
@styles
def test_a_shared_parameter_gets_no_nan_from_the_side_not_taken(run, cond):
    def f(k, xs):
        return owl.vmap(lambda x: cond(x > 0, lambda x: np.sqrt(k * x), lambda x: k, x))(xs).sum()

    assert_allclose(run(owl.grad(f))(1.0, np.array([-1.0, 0, 4])), 3)


@styles
@pytest.mark.parametrize("size", [2, 12])
@pytest.mark.parametrize("driver", [lambda f: f, owl.grad], ids=["value", "gradient"])
@runs
def test_only_the_side_taken_meets_a_singular_matrix(cond, size, driver, run):
    def f(k, limit):
        return cond(k > limit, lambda k: np.linalg.inv(k * np.eye(size))[0, 0], lambda k: -k, k)

    one, many = run(driver(f)), run(owl.vmap(driver(f), (0, None)))
    assert_allclose(many(np.array([0.0, 2.0]), 0.0), [one(0.0, 0.0), one(2.0, 0.0)])
    with pytest.raises(np.linalg.LinAlgError):
        one(0.0, -1.0)
    with pytest.raises(np.linalg.LinAlgError):
        many(np.array([0.0, 2.0]), -1.0)


@runs
@styles
@pytest.mark.parametrize("size", [3, 100])
def test_only_the_side_taken_meets_a_bad_index(run, cond, size):
    def f(x, i, limit):
        return cond(i < limit, lambda i: x[i] * 2, lambda i: -1.0, i)

    x, indices = np.arange(float(size)), np.array([1, size, 2])

    def scanned(x, indices, limit):
        return owl.scan(lambda _, i: (None, f(x, i, limit)), None, indices)[1]

    for g in map(run, (owl.vmap(f, (None, 0, None)), scanned)):
        assert_array_equal(g(x, indices, np.int64(size)), [2, -1, 4])
        with pytest.raises(IndexError):
            g(x, indices, np.int64(size + 1))


@runs
@styles
def test_the_side_not_taken_runs_no_endless_loop(run, cond):
    def f(x):
        return cond(x > 0, lambda x: owl.while_loop(lambda c: c < 9, lambda c: 2 * c, x), abs, x)

    assert_array_equal(run(owl.vmap(owl.grad(f)))(np.array([0.5, -1, 3])), [32, -1, 4])
    assert run(f)(-1.0) == 1


@runs
def test_each_item_draws_anew_and_the_reverse_pass_sees_the_same(run):
    def f(x):
        return owl.cond(x > 0, lambda: x * maths.uniform(()), lambda: x * maths.gaussian(()))

    xs = np.array([2.0, 2, -2, -2])
    values, slopes = run(owl.vmap(owl.value_and_grad(f)))(xs)
    assert_allclose(values, xs * slopes, rtol=1e-14)
    assert len(set(slopes)) == 4


@pytest.mark.parametrize(
    ("no", "error", "message"),
    [
        (lambda x: {"y": x[1:]}, ValueError, r"result\['y'\].*float64\[3\] and float64\[2\]"),
        (lambda x: {"y": x > 0}, TypeError, r"result\['y'\].*float64\[3\] and bool\[3\]"),
        (lambda x: x, TypeError, "nesting"),
    ],
)
def test_sides_that_disagree(no, error, message):
    with pytest.raises(error, match=message):
        owl.vmap(lambda x: owl.cond(x[0] > 0, lambda x: {"y": x}, no, x))(BATCH)


def test_a_flag_of_several_elements():
    with pytest.raises(ValueError, match=r"one bool.*np\.where"):
        owl.cond(BATCH > 0, list, list)


@styles
def test_a_side_that_writes(cond):
    def clear(x):
        x[0] = 0
        return x

    with pytest.raises(TypeError, match=r"cond: .* writes to"):
        owl.vmap(lambda x: cond(x[0] > 0, clear, abs, x * 1))(BATCH)


@pytest.mark.parametrize("p", BATCH[:3])
def test_a_saved_graph(p, tmp_path):
    check_saved(owl.value_and_grad(lambda p: forked(owl, p)), tmp_path / "graph", p)


@pytest.mark.parametrize("p", BATCH[:3])
def test_another_backend(p):
    check_other_backends(forked, p)


def test_an_unused_check_in_the_other_branch_raises_nothing():
    def f(x, i):
        return owl.cond(i < 3, lambda: (x[i], 1.0)[1], lambda: 2.0)

    assert owl.compile(f)(np.ones(3), np.int64(7)) == 2
