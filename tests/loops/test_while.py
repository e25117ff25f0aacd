"""`owl.while_loop` does what a Python loop does."""

import dataclasses
import signal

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
    python,
)

import owl
from owl import maths

P = np.array([0.7, -0.4, 0.9])
BATCH = np.array([P, [0.3, 1, 0.5], [0.5, 2, 0.01], [0.9, 0.1, 0.4]])  # the third takes no step
DATA = np.sin(np.arange(1.0, 300))
WIDTHS = [1, 70]

runs = pytest.mark.parametrize("run", [lambda f: f, owl.compile], ids=["eager", "compiled"])


def settled(loops, p, width=1):
    def step(carry):
        size, u = carry
        return p[0] * size, np.sin(u + p[1] * size) + 0.1 * np.roll(u, 1) ** 2

    size, u = loops.while_loop(lambda c: c[0] > 0.11, step, (p[2], p[1] * DATA[:width]))
    return size + np.sum(u**2)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("first", [0.1, 0.12, 0.9], ids=["none", "one", "several"])
def test_values_and_slopes(width, first):
    check_slopes(lambda loops, p: settled(loops, p, width), np.array([0.7, -0.4, first]))


@pytest.mark.parametrize("width", WIDTHS)
def test_to_third_order(width):
    check_orders(lambda loops, s: settled(loops, s * P, width), 0.9)


@pytest.mark.parametrize("width", WIDTHS)
def test_each_item_takes_its_own_number_of_steps(width):
    check_batches(lambda loops, p: settled(loops, p, width), BATCH)


def test_items_that_share_their_number_of_steps():
    check_batches(lambda loops, k: settled(loops, (0.7, k, 0.9), 2), P)


@runs
def test_batches_of_hessians_and_of_batches(run):
    expected = np.stack([owl.hessian(lambda p: settled(python, p))(p) for p in BATCH])
    f = owl.vmap(owl.vmap(owl.hessian(lambda p: settled(owl, p))))
    assert_alike(run(f)(BATCH.reshape(2, 2, 3)), expected.reshape(2, 2, 3, 3))


@runs
def test_a_batch_of_no_items(run):
    f = owl.vmap(owl.grad(lambda p: settled(owl, p)))
    assert run(f)(np.zeros((0, 3))).shape == (0, 3)


def test_one_program_serves_any_number_of_steps():
    def power(k, count):
        return owl.while_loop(lambda c: c[0] < count, lambda c: (c[0] + 1, c[1] * k), (0, 1.0))[1]

    f = owl.compile(owl.value_and_grad(power))
    for count in (3, 0, 200_000, 1, 513):
        expected = [1.00001**count, count * 1.00001 ** (count - 1)]
        assert_allclose(f(1.00001, np.int64(count)), expected, rtol=1e-9)


def test_loops_in_the_step_and_in_the_test():
    def f(loops, p):
        def halvings(x):
            return loops.while_loop(lambda c: c[0] > 1, lambda c: (c[0] / 2, c[1] + 1), (x, 0))

        def step(x):
            y, _ = loops.scan(lambda c, k: (c + halvings(x * k * k)[0], None), x, p)
            return y

        def outer(total, first):
            return total + loops.while_loop(lambda x: halvings(x)[1] < 3, step, first), None

        return loops.scan(outer, 0.0, 1 + p)[0]

    check_slopes(f, P)
    check_batches(f, BATCH)
    check_orders(lambda loops, s: f(loops, s * P), 0.9, highest=2)


@dataclasses.dataclass(frozen=True)
class Search:
    number: int
    peak: np.ndarray
    is_odd: bool
    nothing: None = None


def test_containers_and_each_type():
    def f(loops, number):
        def step(carry):
            s, z, single = carry["search"], *carry["others"]
            following = np.where(s.number % 2, 3 * s.number + 1, s.number // 2)[()]
            search = Search(following, np.maximum(s.peak, following), ~s.is_odd)
            return {"search": search, "others": [z * 1j, single + 1]}

        first = {"search": Search(number, number, np.False_), "others": [1 + 0j, np.float32(0)]}
        return loops.while_loop(lambda c: c["search"].number != 1, step, first)

    check_values(f, np.int64(27))
    found = owl.vmap(lambda n: f(owl, n))(np.array([27, 1, 6]))
    assert_array_equal(found["search"].peak, [9232, 1, 16])
    assert_array_equal(found["search"].is_odd, [True, False, False])
    assert_alike(found["others"], [np.array([-1j, 1, 1]), np.float32([111, 0, 8])])


@runs
def test_a_python_number_takes_the_type_of_the_step(run):
    f = run(lambda k: owl.while_loop(lambda x: x < 2, lambda x: x + k, 0))
    assert_alike(f(np.float32(0.75)), np.float32(2.25))


@runs
def test_a_test_that_is_plain_or_not_a_bool(run):
    assert run(lambda x: owl.while_loop(lambda _: False, lambda x: x + 1, x))(1.0) == 1
    assert run(lambda x: owl.while_loop(lambda x: x, lambda x: x - 1, x))(np.full(1, 3.0)) == 0


@pytest.mark.parametrize("size", [6, 200])
def test_a_step_may_write_to_its_carry(size):
    def f(loops, p):
        def step(carry):
            i, u = carry
            u[i] = np.sin(u[i - 1] * p[0]) + u[i] ** 2
            return i + 1, u

        _, u = loops.while_loop(lambda c: c[0] < 6.5 * p[2] - 0.2, step, (1, p[1] * DATA[:size]))
        return np.sum(u**2)

    check_slopes(f, P)
    check_batches(f, BATCH)


@runs
def test_each_step_draws_anew_and_the_reverse_pass_sees_the_same(run):
    def grown(x):
        def step(carry):
            return carry[0] * (1 + (draw := maths.uniform(()))), carry[1] + (draw == carry[2]), draw

        y, repeats, _ = owl.while_loop(lambda c: c[0] < 100, step, (x, 0, 0.0))
        return y, repeats

    values, slopes, repeats = run(owl.vmap(owl.value_and_grad(grown, has_aux=True)))(
        np.full(9, 2.0)
    )
    assert_allclose(values, 2 * slopes, rtol=1e-13)
    assert len(set(values)) == 9
    assert not repeats.any()


@runs
def test_a_test_that_draws(run):
    def count(x):
        return owl.while_loop(lambda _: maths.uniform(()) < 0.75, lambda n: n + 1, x)

    owl.seed(0)
    assert abs(run(owl.vmap(count))(np.zeros(4000)).mean() - 3) < 0.3


def test_a_plain_generator_gives_its_own_stream():
    def f(loops, rng, x):
        return loops.while_loop(lambda x: x < 3, lambda x: x + rng.uniform(), x)

    rng = np.random.default_rng(0)
    assert f(owl, rng, 0.0) == f(python, np.random.default_rng(0), 0.0)


@runs
@pytest.mark.parametrize("size", [3, 100])
def test_an_index_out_of_range_is_an_error_only_in_a_step_that_is_taken(run, size):
    def f(x, start, stop):
        def step(carry):
            return carry[0] + 1, carry[1] + x[carry[0]]

        return owl.while_loop(lambda c: c[0] < stop, step, (start, 0.0))[1]

    x, batched = np.ones(size), run(owl.vmap(owl.value_and_grad(f), (None, 0, 0)))
    values, slopes = batched(x, np.array([0, size - 1, 999]), np.array([size, size, 0]))
    assert_array_equal([values, slopes.sum(1)], [[size, 1, 0]] * 2)
    with pytest.raises(IndexError):
        batched(x, np.array([0, size - 1, 999]), np.array([size, size + 1, 0]))
    with pytest.raises(IndexError):
        run(f)(x, np.int64(0), np.int64(size + 1))


@pytest.mark.parametrize("size", [2, 12])
def test_a_captured_matrix_is_solved_only_if_a_step_is_taken(size):
    def f(a, x):
        return owl.while_loop(lambda x: x < 1, lambda x: x + np.linalg.inv(a)[0, 0], x)

    for driver in (owl.compile, lambda f: owl.compile(owl.grad(f, 1))):
        assert driver(f)(np.zeros((size, size)), 1.0) == 1
        with pytest.raises(np.linalg.LinAlgError):
            driver(f)(np.zeros((size, size)), 0.0)


@runs
def test_a_finished_item_adds_no_nan(run):
    def f(x):
        return owl.while_loop(lambda x: x > 0, lambda x: np.sqrt(x) - 2, x)

    assert_alike(
        run(owl.vmap(owl.grad(f)))(np.array([-1.0, 0, 1, 9])), np.array([1, 1, 0.5, 1 / 12])
    )


@runs
@pytest.mark.parametrize(
    ("test", "step", "error", "message"),
    [
        (lambda c: c[0] < 1, lambda c: c[1:], ValueError, r"carry must keep its shape"),
        (lambda c: c[0] < 1, lambda c: c.astype("f4"), TypeError, "float64 to float32"),
        (lambda c: c[0] < 1, lambda c: (c, c), TypeError, "nesting"),
        (lambda c: c < 1, lambda c: c + 1, ValueError, r"one bool.*\(3,\).*np\.any"),
    ],
)
def test_mistakes(run, test, step, error, message):
    with pytest.raises(error, match=f"while_loop.*{message}"):
        run(lambda p: owl.while_loop(test, step, p))(P)


def test_a_write_to_what_is_captured():
    tally = np.zeros(2)

    def step(x):
        tally[0] += 1
        return x + 1

    with pytest.raises(TypeError, match=r"while_loop.*writes to `tally`"):
        owl.while_loop(lambda x: x < 3, step, 0.0)
    assert not tally.any()


@runs
@pytest.mark.parametrize("loop", ["while", "nested", "scan"])
def test_ctrl_c_stops_an_endless_loop(run, loop):
    def endless(x):
        return owl.while_loop(lambda x: x > 0, lambda x: x * 1.0, x)

    functions = {
        "while": endless,
        "nested": lambda x: owl.scan(lambda c, _: (endless(c), None), x, length=2)[0],
        "scan": lambda x: owl.scan(lambda c, _: (np.sin(c), None), x, length=2**60)[0],
    }
    places = []

    def interrupt(_, frame):
        """Python is stuck in one call only once the loop runs, however slow it is to get there."""
        places.append((frame, frame.f_lasti))
        if places[-20:] == places[-1:] * 20:
            places.clear()
            raise KeyboardInterrupt

    f, previous = run(functions[loop]), signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
        with pytest.raises(KeyboardInterrupt):
            f(1.0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    if loop != "scan":
        assert f(-1.0) == -1


@pytest.mark.parametrize("driver", [owl.grad, owl.hessian])
def test_a_saved_graph(driver, tmp_path):
    check_saved(driver(lambda p: settled(owl, p, 2)), tmp_path / "graph", P)


def test_a_saved_graph_of_a_batch(tmp_path):
    check_saved(owl.vmap(owl.grad(lambda p: settled(owl, p))), tmp_path / "graph", BATCH)


@pytest.mark.parametrize("p", BATCH[1:3])
def test_another_backend(p):
    check_other_backends(lambda loops, p: settled(loops, p, 2), p)
