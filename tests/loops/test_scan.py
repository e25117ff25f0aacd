"""`owl.scan` does what a Python loop does."""

import dataclasses
from typing import NamedTuple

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
    size_of,
)

import owl
import owl.numpy as onp
from owl import maths

P = np.array([0.7, -0.4, 0.9])
DATA = np.sin(np.arange(300.0))
WIDTHS = [1, 70]  # a step on the first is scalar code

runs = pytest.mark.parametrize("run", [lambda f: f, owl.compile], ids=["eager", "compiled"])


def filtered(loops, p, width=1, length=7, **options):
    """Depend on p through the carry, the rows and what the step captures."""

    def step(u, x):
        u = np.sin(p[0] * u + x) + 0.1 * np.roll(u, 1) ** 2
        return u, np.sum(u * x)

    u, ys = loops.scan(step, p[1] * DATA[1 : 1 + width], p[2] * DATA[:length], **options)
    return np.sum(u**2) + np.sum(np.cos(ys) * DATA[5 : 5 + length])


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("length", "checkpoint"), [(1, None), (2, 1), (6, 3), (7, 3), (7, 99)])
def test_values_and_slopes(width, reverse, length, checkpoint):
    options = {"reverse": reverse, "checkpoint": checkpoint}
    check_slopes(lambda loops, p: filtered(loops, p, width, length, **options), P)


@pytest.mark.parametrize("length", [31, 32, 33, 64, 65, 111, 112, 113, 225])
def test_either_side_of_a_block_of_lanes(length):
    check_slopes(lambda loops, p: filtered(loops, p, 2, length), P)


@pytest.mark.parametrize(("width", "checkpoint"), [(1, 2), (70, None)])
def test_to_third_order(width, checkpoint):
    check_orders(lambda loops, s: filtered(loops, P * s, width, 5, checkpoint=checkpoint), 0.8)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("options", [{}, {"reverse": True, "checkpoint": 3}])
def test_batches(width, options):
    check_batches(lambda loops, p: filtered(loops, p, width, **options), np.outer([1, 2, -1], P))


@runs
@pytest.mark.parametrize("axes", [(0, None, None), (None, 1, None), (None, None, 0), (0, 1, 0)])
def test_any_one_operand_may_be_batched(run, axes, rng):
    def f(loops, first, xs, k):
        return loops.scan(lambda c, x: ((c[1], c[0] * k + x), (c[0], 1.0)), (first, 2.0), xs)

    stacks = rng.normal(size=4), rng.normal(size=(5, 4)), rng.normal(size=4)
    args = [x[..., 0] if axis is None else x for x, axis in zip(stacks, axes, strict=True)]
    (a, b), (c, d) = run(owl.vmap(lambda *args: f(owl, *args), axes))(*args)
    for i in range(4):
        item = [x if axis is None else x[..., i] for x, axis in zip(args, axes, strict=True)]
        assert_alike(((a[i], b[i]), (c[i], d[i])), f(python, *item))


def test_transformations_inside_a_step():
    def f(loops, p):
        def step(u, _):
            force = owl.vmap(owl.grad(lambda v: np.cos(v * p[0]) + v * u[0] ** 2))(u)
            return u - 0.1 * force + 0.01 * owl.checkpoint(np.tanh)(u * p[1]), None

        return np.sum(loops.scan(step, p, length=4)[0] ** 2)

    check_slopes(f, P)


def test_a_compiled_function_as_the_step():
    step = owl.compile(lambda c, x: (np.sin(c * x), c))
    check_slopes(lambda loops, p: np.sum(loops.scan(step, p[0], p)[1]), P)


def test_nested_scans_capture_from_every_level():
    def f(loops, p):
        def outer(a, x):
            def middle(b, y):
                c, _ = loops.scan(lambda c, z: (np.sin(c * a + y * z + p[0]), None), b, p)
                return c * x, c

            b, cs = loops.scan(middle, a * p[1], DATA[:4], reverse=True, checkpoint=3)
            return b + 0.3, cs

        return np.sum(loops.scan(outer, p[2], p[::-1])[1] ** 2)

    check_slopes(f, P)
    check_batches(f, np.outer([1, 2], P))
    check_orders(lambda loops, s: f(loops, s * P), 0.8, highest=2)


def test_an_inner_step_with_many_numbers():
    def f(loops, x):
        def inner(c, _):
            for k in range(1, 30):
                c = np.sin(c + 1 / k)
            return c, None

        return loops.scan(lambda c, _: loops.scan(inner, c, length=2), x, length=2)

    check_values(f, 0.3)


@runs
@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"checkpoint": 2}])
def test_no_steps(run, options):
    def f(p):
        return owl.scan(lambda c, x: (c * x * p[0], (c, x > 0)), p, np.zeros((0, 3)), **options)

    assert_alike(run(f)(P), (P, (np.zeros((0, 3)), np.zeros((0, 3), bool))))

    def total(p):
        return np.sum(f(p)[0] ** 2) + f(p)[1][0].sum()

    assert_alike(run(owl.grad(total))(P), 2 * P)
    assert_alike(run(owl.hessian(total))(P), 2 * np.eye(3))


def test_no_steps_raise_no_error():
    def f(a):
        return owl.scan(lambda c, _: (c + np.linalg.inv(a), None), a, length=0)[0]

    assert not owl.compile(f)(np.zeros((2, 2))).any()


def test_arrays_of_no_elements():
    def f(loops, p):
        def step(c, x):
            return (c[0] + x, c[1] * p[0] + c[0].sum()), x

        (_, total), ys = loops.scan(step, (p[:0], p[1]), np.zeros((4, 0)))
        return total + ys.sum()

    check_slopes(f, P)


def test_no_carry_or_no_results():
    check_slopes(lambda loops, p: loops.scan(lambda _, x: (None, x * p), None, p)[1].prod(), P)
    check_values(lambda loops, p: loops.scan(lambda _, x: (None, None), None, p), P)
    check_values(lambda loops, p: loops.scan(lambda *_: ((), (p, 2)), (), length=2), P)


@pytest.mark.parametrize("width", WIDTHS)
def test_carries_that_trade_places_or_are_shared(width):
    def f(loops, p):
        def step(carry, x):
            a, b, c, d, e = carry
            return (b, a, (new := c * x + d), new, start), (a, e, x, new, new)

        start = p[0] * DATA[1 : 1 + width]
        last, ys = loops.scan(step, (start, start * p[1], start, start, -start), p)
        return sum(np.sum(np.sin(k * y)) for k, y in enumerate([*last, *ys], 1))

    check_slopes(f, P)


def test_views_of_a_carry_are_carried():
    def f(loops, p):
        def step(carry, x):
            a, b = carry
            return (b.T, a[::-1] * x), a[:, 0]

        (a, b), ys = loops.scan(step, (square := p[0] * DATA[:81].reshape(9, 9), square.T), p)
        return np.sum(a * np.sin(b)) + np.sum(ys**2)

    check_slopes(f, P)


@pytest.mark.parametrize("width", [2, 70])
@pytest.mark.parametrize("view", [lambda x: x[::-2], lambda x: x.T[:5], lambda x: x[[0] * 5]])
def test_rows_with_gaps(width, view, rng):
    xs = view(rng.normal(size=(width, width)))
    check_values(lambda loops, xs: loops.scan(lambda c, x: (c + x, c * x), xs[0], xs[:, ::-1]), xs)


@dataclasses.dataclass
class State:
    position: np.ndarray
    extras: dict


class Pair(NamedTuple):
    left: float
    right: None


def test_containers():
    def f(loops, p):
        def step(state, x):
            count, pair = state.extras["count"], state.extras["pair"]
            extras = {"pair": Pair(pair.left + x["a"], None), "count": count + 1}
            return State(state.position * x["b"][0], extras), {"z": [count, None], "a": state}

        first = State(p, {"count": np.int64(0), "pair": Pair(p[0], None)})
        last, ys = loops.scan(step, first, {"b": (p, None), "a": DATA[:3]})
        assert type(last) is type(ys["a"]) is State
        assert type(last.extras["pair"]) is Pair
        return last.position, last.extras["pair"], last.extras["count"], ys["z"], ys["a"].position

    for run in (lambda p: f(owl, p), owl.compile(lambda p: f(owl, p))):
        counts, positions = np.arange(3), np.outer([1, P[0], P[0] * P[1]], P)
        pair = Pair(P[0] + DATA[:3].sum(), None)
        assert_alike(run(P), (P * P.prod(), pair, np.int64(3), [counts, None], positions))


@pytest.mark.parametrize("width", [(), (3,), (70,)])
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "i8", "f4", "f8", "c8", "c16"])
def test_each_type_of_carry(dtype, width, rng):
    def step(carry, x):
        a, b = carry
        return (np.where(x == a, b, a + x), a * x), b

    xs = rng.integers(0, 3, (4, *width)).astype(dtype)
    xs = xs * (1 + 1j) if xs.dtype.kind == "c" else xs
    check_values(lambda loops, xs: loops.scan(step, (xs[0], xs[1]), xs, reverse=True), xs)


def test_slopes_through_complex_and_past_integer_carries():
    def f(loops, p):
        def step(carry, x):
            z, i, is_odd = carry
            z = z * np.exp(1j * x * p[i]) + np.where(is_odd, np.conj(z), p[0]) / 4
            return (z, (i + 1) % 3, ~is_odd), abs(z)

        (z, *_), sizes = loops.scan(step, (p[1] + 1j, 0, np.False_), DATA[:5])
        return z.imag + sizes.sum()

    check_slopes(f, P)


@runs
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "i4"])
@pytest.mark.parametrize("first", [0, False])
def test_a_python_number_takes_the_type_of_the_step(run, dtype, first):
    def f(xs):
        return owl.scan(lambda c, x: ((c[1], c[1] + x), None), (first, first), xs)[0]

    assert_alike(run(f)(np.arange(4).astype(dtype)), tuple(np.array([3, 6], dtype)))


@runs
def test_float32_stays_so_in_derivatives(run):
    def f(loops, p):
        return loops.scan(lambda c, x: (0.5 * np.sin(c) + x * p[0], None), 0.0, p)[0]

    p = P.astype("f4")
    for driver in (owl.value_and_grad, owl.hessian):
        assert_alike(run(driver(lambda p: f(owl, p)))(p), driver(lambda p: f(python, p))(p), 1e-5)


@runs
def test_each_step_and_item_draws_anew(run):
    def walk(x):
        def outer(c, _):
            _, inner = owl.scan(lambda c, _: (c, maths.uniform((2,))), c, length=5, checkpoint=2)
            return c, (inner, maths.uniform(()), owl.cond(c > 0, maths.uniform, np.zeros, ()))

        return np.concatenate([y.ravel() for y in owl.scan(outer, x, length=6)[1]])

    f = run(owl.vmap(walk))
    draws = np.concatenate([f(np.ones(3)), f(np.ones(3))], None)
    assert len(set(draws)) == len(draws) == 432
    assert abs(draws.mean() - 0.5) < 0.1
    owl.seed(1)
    first = f(np.ones(3))
    owl.seed(1)
    assert_array_equal(f(np.ones(3)), first)


@runs
@pytest.mark.parametrize("checkpoint", [None, 3])
def test_the_reverse_pass_sees_the_same_draws(run, checkpoint):
    def product(x):
        def step(c, _):
            return c * (1 + maths.uniform(())), None

        return owl.scan(step, x, length=8, checkpoint=checkpoint)[0]

    value, slope = run(owl.value_and_grad(product))(np.float64(2))
    assert_allclose(value, 2 * slope, rtol=1e-13)


@runs
def test_a_plain_generator_gives_its_own_stream(run):
    rng = np.random.default_rng(0)
    f = run(lambda x: owl.scan(lambda c, _: (c, c + rng.normal()), x, length=4)[1])
    assert_array_equal([f(0.0), f(0.0)], np.random.default_rng(0).normal(size=(2, 4)))


@pytest.mark.parametrize("size", [5, 200])
def test_a_step_may_write_to_its_carry(size):
    def f(loops, p):
        def step(u, i):
            before = u[i - 1]
            u[i] = np.sin(before * p[0]) + u[i]
            u[:2] *= p[1]
            return u, before + u[i - 1]

        first = p[2] * DATA[1 : 1 + size]
        u, ys = loops.scan(step, first.copy(), np.arange(1, 5))
        return np.sum(u * first) + np.sum(ys**2)

    check_slopes(f, P)
    check_batches(f, np.outer([1, 2], P))


@runs
def test_the_callers_arrays_are_not_written_to(run):
    def step(u, x):
        u[0] += 1
        x[0] = 5
        return u, x

    first, xs = np.zeros(100), np.zeros((3, 100))
    u, ys = run(lambda first, xs: owl.scan(step, first, xs))(first, xs)
    assert (u[0], ys[:, 0].tolist()) == (3, [5, 5, 5])
    assert not first.any()
    assert not xs.any()


@runs
def test_results_share_no_memory(run):
    first, xs = np.zeros(100), np.ones((3, 100))
    for length in (0, 3):
        f = run(lambda c, xs: owl.scan(lambda c, x: (c, (x, x)), (c, c), xs))
        (a, b), (c, d) = f(first, xs[:length])
        for k, array in enumerate([a, b, c, d], 2):
            array[...] = k
        assert (first[0], xs[0, 0], a[0], b[0]) == (0, 1, 2, 3)
        assert (c == 4).all()


def test_a_large_carry_is_updated_in_place():
    """To copy the carry in each step would move 8 terabytes."""
    size = 10**6

    def total(k):
        def step(u, i):
            u[i] = k * u[i - 1] + 1
            return u, None

        return owl.scan(step, onp.zeros(size), np.arange(1, size))[0][-1]

    assert_allclose(owl.compile(owl.value_and_grad(total))(0.5), [2, 4], rtol=1e-12)


def by_columns(u, i, k):
    u[:, i] = k * u[:, i - 1] + 1


def by_rows_and_elements(u, i, k):
    u[i] = k * u[i - 1]
    u[i, 0] += 1


@pytest.mark.parametrize("write", [by_columns, by_rows_and_elements])
def test_a_large_table_is_updated_in_place(write):
    """To copy the table, or its adjoint, in each step would move terabytes."""
    size = 300_000

    def total(k):
        first = onp.zeros((2, size) if write is by_columns else (size, 2))
        u, _ = owl.scan(lambda u, i: (u, write(u, i, k)), first, np.arange(1, size))
        return u[0, -1] if write is by_columns else u[-1, 0]

    assert_allclose(owl.compile(owl.value_and_grad(total))(0.5), [2, 4], rtol=1e-12)
    slopes = owl.compile(owl.vmap(owl.grad(total)))(np.array([0.5, 0.75]))
    assert_allclose(slopes, [4, 16], rtol=1e-12)


@pytest.mark.parametrize("size", [9, 2000])
@pytest.mark.parametrize("indices", [[1, 2, 1], [[1, 1, 2], [2, 4, 2], [0, 1, 2]]])
def test_writes_by_index_have_a_native_reverse_pass(size, indices):
    def f(loops, p):
        def step(u, i):
            u[i] = np.sin(u[i - 1] * p[: i.size].reshape(i.shape)) + p[1]
            return u, None

        u, _ = loops.scan(step, p[2] * np.cos(np.arange(size)), np.array(indices))
        return np.sum(u[:5] ** 2)

    check_slopes(f, P)
    assert owl.compile(owl.grad(lambda p: f(owl, p))).graph(P).plan().callbacks == ()


def test_checkpoints_bound_what_is_kept():
    def peak(checkpoint):
        def end(u):
            return owl.scan(lambda u, _: (np.sin(u), None), u, length=400, checkpoint=checkpoint)[0]

        f = owl.compile(owl.grad(lambda u: end(u).sum()))
        return f.graph(u := np.ones(1000)).plan().peak_bytes / u.nbytes

    assert 400 <= peak(None) < 410
    assert peak(20) < 50


def test_a_linear_step_keeps_nothing():
    def end(u):
        return owl.scan(lambda u, _: (u - 0.1 * np.roll(u, 1), None), u, length=1000)[0].sum()

    assert owl.compile(owl.grad(end)).graph(np.ones(1000)).plan().peak_bytes < 10 * 8000


def test_the_graph_does_not_grow_with_the_steps():
    def sizes(length):
        return size_of(owl.hessian(lambda p: filtered(owl, p, 1, length)), P)

    assert sizes(10) == sizes(290)


def test_the_step_is_traced_once():
    calls = []

    def step(c, x):
        calls.append(1)
        return np.sin(c * x), c

    owl.hessian(lambda x: owl.scan(step, x, DATA)[0])(np.float64(1))
    assert len(calls) == 1


@runs
def test_captured_values_are_read_at_each_call(run):
    weights, box = np.ones(70), {"k": 2.0}

    def f(x):
        return owl.scan(lambda c, i: (c + weights[i] * box["k"], None), x, np.arange(3))[0]

    f = run(f)
    assert f(0.0) == 6
    weights[1], box["k"] = 3, 3.0
    assert f(0.0) == 15


@runs
@pytest.mark.parametrize("width", WIDTHS)
def test_a_zero_beats_an_infinite_slope(run, width):
    def f(x):
        def step(c, k):
            return c + np.where(x * k > 0, np.sqrt(abs(x * k)), 0), np.sqrt(c * 0)

        return owl.scan(step, x, np.array([0.0, 4.0]))[0].sum()

    assert_alike(run(owl.grad(f))(np.ones(width)), np.full(width, 2.0))


@runs
@pytest.mark.parametrize("size", [3, 100])
def test_an_index_out_of_range(run, size):
    f = run(lambda x, order: owl.scan(lambda c, i: (c + x[i], None), 0.0, order)[0])
    x = np.arange(float(size))
    for bad in (size, -size - 1, 2**40):
        with pytest.raises(IndexError):
            f(x, np.array([0, bad, 1]))
    assert f(x, np.array([0, -1, 1])) == size


@runs
@pytest.mark.parametrize("size", [2, 12])
@pytest.mark.parametrize(
    "solver", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a[0])]
)
def test_a_singular_matrix(run, size, solver):
    def f(loops, ks):
        return loops.scan(lambda c, k: (c + solver(k * np.eye(size)).sum(), None), 0.0, ks)[0]

    rolled = run(lambda ks: f(owl, ks))
    with pytest.raises(np.linalg.LinAlgError):
        rolled(np.array([1.0, 0.0, 2.0]))
    assert_alike(rolled(np.array([1.0, 4.0, 2.0])), f(python, np.array([1.0, 4.0, 2.0])))


@runs
@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (lambda c: {"u": np.append(c["u"], 1)}, ValueError, r"carry\['u'\].*shape.*\(3,\) to \(4,"),
        (lambda c: {"u": c["u"].sum()}, ValueError, r"carry\['u'\].*shape.*\(3,\) to \(\)"),
        (lambda c: {"u": c["u"] * 1j}, TypeError, r"carry\['u'\].*type.*float64 to complex128"),
        (lambda c: {"u": c["u"] > 0}, TypeError, r"carry\['u'\].*type.*float64 to bool"),
        (lambda c: {"v": c["u"]}, TypeError, "carry must have one nesting"),
        (lambda c: None, TypeError, "carry must have one nesting"),
    ],
)
def test_a_carry_that_changes(run, step, error, message):
    with pytest.raises(error, match=message):
        run(lambda p: owl.scan(lambda c, _: (step(c), None), {"u": p}, length=2))(P)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, TypeError, "give xs"),
        ({"xs": 1.0}, ValueError, "first axis"),
        ({"xs": P, "length": 2}, ValueError, r"agree.*\[2, 3\]"),
        ({"xs": (P, DATA)}, ValueError, "agree"),
        ({"length": -1}, ValueError, "number of steps"),
        ({"length": 2, "checkpoint": 0}, ValueError, "at least 1"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        owl.scan(lambda c, _: (c, None), 0.0, **arguments)


def test_a_step_must_return_a_pair():
    with pytest.raises(TypeError, match="pair"):
        owl.scan(lambda c, x: c + x, 0.0, P)


@pytest.mark.parametrize("driver", [lambda f: f, owl.grad, owl.compile])
@pytest.mark.parametrize("way", ["element", "view", "list", "name"])
def test_a_write_to_what_is_captured(driver, way):
    def f(p):
        buffer, seen, count = p * 1, [], 0
        view = buffer[1:]

        def element(c, x):
            buffer[0] += 1
            return c + x, None

        def through_view(c, x):
            view[...] = 0
            return c + x, None

        def appending(c, x):
            seen.append(c)
            return c + x, None

        def counting(c, x):
            nonlocal count
            count += 1
            return c + x * count, None

        steps = {"element": element, "view": through_view, "list": appending, "name": counting}
        return owl.scan(steps[way], 0.0, p)[0]

    with pytest.raises(TypeError, match=r"test_scan.py, line \d+\) writes to `\w+.*captures"):
        driver(f)(P)


def test_a_traced_index_into_an_array_that_the_step_makes():
    def total(array):
        return owl.scan(lambda c, i: (c + array([1.0, 2.0])[i], None), 0.0, np.arange(2))[0]

    with pytest.raises(IndexError, match=r"owl\.numpy\.array"):
        total(np.array)
    assert total(onp.array) == 3


def test_a_python_branch_in_a_step_points_at_cond():
    with pytest.raises(TypeError, match=r"owl\.cond"):
        owl.scan(lambda c, x: (c if x > 0 else -c, None), 1.0, P)


@runs
def test_the_users_own_operator_runs_in_each_step(run):
    cube = owl.custom_op(lambda x: np.asarray(x) ** 3, vjp=lambda dy, y, x: 3 * x**2 * dy)
    f = run(owl.value_and_grad(lambda x: owl.scan(lambda c, _: (cube(c), None), x, length=2)[0]))
    assert_allclose(f(1.1), [1.1**9, 9 * 1.1**8])


@pytest.mark.parametrize("width", WIDTHS)
def test_a_saved_graph(width, tmp_path):
    f = owl.value_and_grad(lambda p: filtered(owl, p, width, checkpoint=3, reverse=True))
    check_saved(f, tmp_path / "graph", P)


@pytest.mark.parametrize("options", [{}, {"reverse": True, "checkpoint": 2}])
def test_another_backend(options):
    check_other_backends(lambda loops, p: filtered(loops, p, 2, 3, **options), P)


@pytest.mark.usefixtures("machine")
def test_steps_without_a_recurrence_on_each_machine():
    xs = np.linspace(0, 1, 5000)
    f = owl.value_and_grad(
        lambda k: owl.scan(lambda _, x: (None, np.exp(k * x)), None, xs)[1].sum()
    )
    assert_allclose(owl.compile(f)(0.5), [np.exp(xs / 2).sum(), xs @ np.exp(xs / 2)], rtol=1e-12)
