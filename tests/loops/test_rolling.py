"""`owl.compile` rolls a plain loop into a scan, and changes nothing that the loop means."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.loops import assert_alike, check_saved, size_of, slopes_by_differences

import owl
import owl.numpy as onp
from owl import maths
from owl._jit.trace import Trace

P = np.array([0.7, -0.4, 0.9])
DATA = np.sin(np.arange(1.0, 2100))
TABLE = np.cos(np.arange(500.0 * 70)).reshape(500, 70)
ORDER = np.random.default_rng(0).integers(0, 3, 500)
STEPS = 200

ROLLED, OTHERS = [], []


def listed_in(functions):
    return lambda f: functions.append(f) or f


def each_of(functions):
    return pytest.mark.parametrize("f", functions, ids=lambda f: f.__name__)


def moved(u, p, x=0.3):
    return 0.9 * u + 0.1 * np.sin(u * p[0] + x) * p[1]


@listed_in(ROLLED)
def data_by_index(p, n):
    u, series = p[2], np.cos(p[0] * DATA[: n + 3])
    for t in range(n):
        u = moved(u, p, DATA[t] + series[n - t] + series[t : t + 3] @ p + p[ORDER[t]] * (t / n))
    return u


@listed_in(ROLLED)
def data_by_iteration(p, n):
    u = p[2] * TABLE[0]
    for row, x in zip(TABLE[:n] * p[0], DATA, strict=False):
        u = moved(u, p, row * x)
    return np.sum(u**2)


@listed_in(ROLLED)
def buffer_with_lags(p, n):
    x = onp.zeros(n)
    x[:3] = p
    for t in range(3, n):
        x[t] = p[0] * x[t - 1] + p[1] * np.sin(x[t - 3]) + DATA[t]
    return x @ DATA[:n]


@listed_in(ROLLED)
def large_buffer(p, n):
    x = onp.zeros((500, 5))
    for t in range(1, n):
        x[t] = moved(x[t - 1], p, TABLE[t, :5])
        x[t, 0] += p[2]
    return np.sum(x**2)


@listed_in(ROLLED)
def buffer_filled_backwards(p, n):
    x = onp.ones((2, n))
    for t in reversed(range(n - 1)):
        x[:, t] = moved(x[::-1, t + 1], p, DATA[t : t + 2])
    return np.sum(x**2)


@listed_in(ROLLED)
def tallies(p, n):
    bins, u = onp.zeros(3), p[2]
    for t in range(n):
        u = moved(u, p, bins[ORDER[t + 1]] / n)
        bins[ORDER[t]] += u
    return bins @ p


@listed_in(ROLLED)
def appended_lists(p, n):
    us, squares = [p, p * p], []
    for t in range(n):
        us.append(moved(us[-1], p, us[-2]) + DATA[t])
        squares.append(us[-1][0] ** 2)
    return np.sum(np.sin(np.stack(us))) + np.array(squares) @ DATA[:n] + sum(squares) + us[50][1]


@listed_in(ROLLED)
def a_few_large_snapshots(p, n):
    u, kept = p[2] * TABLE[0], []
    for t in range(n):
        u = moved(np.roll(u, 1), p)
        if t in (0, 40, 41, n - 2):
            kept.append(u)
    return np.sum(np.sin(np.concatenate(kept)))


@listed_in(ROLLED)
def nested(p, n):
    u = p[2]
    for t in range(n // 4):
        for k in range(5):
            u = moved(u, p, DATA[t + k])
        u = u * p[2]
    return u


@listed_in(ROLLED)
def one_after_another(p, n):
    us = [p[2]]
    for t in range(n):
        us.append(moved(us[-1], p, DATA[t]))
    v = 0.0
    for u in reversed(us):
        v = np.cos(v * p[0] + u)
    return v


@listed_in(ROLLED)
def irregular_steps(p, n):
    u = 0.0
    for t in range(n):
        u = moved(u, p, DATA[t]) if t else p[2]
        if t % 3 == 1:
            u = u * u
        if t == n - 1:
            u = np.exp(u)
    return u


@listed_in(ROLLED)
def stencil_in_place(p, n):
    u = p[2] * TABLE[1]
    inside = u[1:-1]
    for t in range(n):
        inside += 0.2 * p[0] * (u[2:] - 2 * inside + u[:-2])
        u[0] = p[1] * DATA[t]
    return np.sum(u**2)


@listed_in(ROLLED)
def buffers_that_trade_places(p, n):
    old, new = p[2] * TABLE[1, :9], onp.zeros(9)
    for _ in range(n):
        new[1:] = moved(old[:-1], p)
        np.multiply(new, 0.99, out=new)
        old, new = new, old
    return old @ new


@listed_in(ROLLED)
def small_systems(p, n):
    cov, total = np.eye(2) * p[2], 0.0
    for t in range(n):
        gain = np.linalg.solve(cov + np.eye(2), cov)
        cov = cov - gain.T @ cov + p[0] ** 2 * np.outer(TABLE[t, :2], TABLE[t, :2])
        total += np.linalg.slogdet(cov)[1]
    return total


@listed_in(ROLLED)
def other_types(p, n):
    z, count = p[0] + 1j, 0
    for t in range(n):
        z = z * np.exp(1j * p[1] * DATA[t]) + 0.01 * p[count % 3]
        count = count + (z.real > 0.123)
    return abs(z)


@listed_in(ROLLED)
def round_scan_cond_and_checkpoint(p, n):
    u, halved = p[2], owl.checkpoint(lambda u, k: np.sin(u * k) / 2)
    for x in DATA[:n]:
        u, _ = owl.scan(lambda c, k: (np.sin(c + k), None), u + x, p)
        u = owl.cond(u > 0.1, np.cos, np.sin, u) + halved(u, p[0])
    return u


@listed_in(ROLLED)
def round_a_gradient(p, n):
    u = p
    for _ in range(n):
        u = u - 0.01 * owl.grad(lambda v: np.sum(np.cos(v * p)) + v[0] * v[1])(u)
    return u @ u


@listed_in(ROLLED)
def inside_a_scan(p, n):
    def step(u, k):
        for t in range(n):
            u = moved(u, p, k * DATA[t])
        return u, None

    return owl.scan(step, p[2], p)[0]


@listed_in(ROLLED)
def branches_before_and_after(p, n):
    u = p[2] if p[0] > 0 else -p[2]
    for t in range(n):
        u = moved(u, p, DATA[t])
    return u * p[0] if u * p[1] > 0 else np.cos(u)


@listed_in(OTHERS)
def a_branch_in_each_step(p, n):
    u = p[2]
    for t in range(n):
        u = moved(u, p, DATA[t]) if u * p[0] > -0.05 else np.cos(u) * p[1]
    return u


@listed_in(OTHERS)
def a_plain_while(p, n):
    u, clock = p[2], 0.0
    while clock < n:
        u, clock = moved(u, p), clock + 0.6 + p[0] ** 2
    return u


@listed_in(OTHERS)
def steps_of_no_pattern(p, n):
    u = p[2]
    for k in ORDER[:n]:
        u = [np.sin, np.cos, np.tanh][k](moved(u, p))
    return u


@listed_in(OTHERS)
def growing_windows(p, n):
    x = onp.ones(n)
    for t in range(1, n):
        x[t] = moved(x[:t].mean(), p) + x[t // 2] * 0.1
    return x @ DATA[:n]


@listed_in(OTHERS)
def lags_that_vary(p, n):
    us = [p[0], p[1], p[2]]
    for t in range(n):
        us.append(moved(us[-1 - ORDER[t]], p, us[max(t - 70, 0)]))
    return us[-1] + us[-2]


@each_of(ROLLED + OTHERS)
def test_values_and_slopes(f):
    def g(p):
        return f(p, STEPS // 2)

    fast, both = owl.compile(g), owl.compile(owl.value_and_grad(g))
    for p in (P, P * [-1, -1, 0.5]):
        assert_alike(fast(p), g(p))
        assert_alike(both(p), (g(p), owl.grad(g)(p)), 1e-10)


@each_of([data_by_index, buffer_with_lags, appended_lists, stencil_in_place])
def test_higher_orders_and_batches(f):
    def g(p):
        return f(p, STEPS // 2)

    assert_alike(owl.compile(owl.grad(g))(P), slopes_by_differences(g, P), 1e-7)
    assert_alike(owl.compile(owl.hessian(g))(P), owl.hessian(g)(P), 1e-10)
    third = owl.grad(owl.diff(owl.grad(lambda s: g(s * P))))
    assert_alike(owl.compile(third)(0.9), third(0.9), 1e-9)
    batch = np.outer([1, 0.5], P)
    assert_alike(owl.compile(owl.vmap(owl.grad(g)))(batch), np.stack([*map(owl.grad(g), batch)]))


@each_of(ROLLED)
def test_the_graph_does_not_grow_with_the_steps(f):
    def size(n):
        g = owl.value_and_grad(lambda p: f(p, n))
        if f is not branches_before_and_after:
            return size_of(g, P)
        with traces_made() as made:
            owl.compile(g)(P)
        return len(made[-1].subgraph.body)

    assert size(STEPS + 60) <= size(STEPS)


def alignment_in_a_table(p, n):
    cost = onp.full((n + 1, n + 1), 10.0)
    for i in range(1, n + 1):
        for j in range(1, n + 1):
            best = np.minimum(cost[i - 1, j], cost[i, j - 1]) + 0.1 * cost[i - 1, j - 1]
            cost[i, j] = (p[0] * DATA[i] - DATA[j]) ** 2 + p[2] * best
    return cost[n, n]


def alignment_in_lists(p, n):
    above = [0.0] * (n + 1)
    for i in range(n):
        row = [0.0]
        for j in range(n):
            row.append(moved(0.5 * (above[j] + above[j + 1]), p, row[-1] + DATA[i] * DATA[j]))
        above = row
    return above[-1]


@each_of([alignment_in_a_table, alignment_in_lists])
def test_an_outer_loop_with_no_calls_of_its_own(f):
    g = owl.value_and_grad(lambda p: f(p, 40))
    assert_alike(owl.compile(g)(P), g(P), 1e-10)
    assert size_of(g, P) < 4 * 40**2  # unrolled, each cell takes about 30


@contextlib.contextmanager
def traces_made():
    """A function with guards has no one graph to ask for."""
    made, make = [], Trace.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trace, "__init__", lambda self, *args: made.append(self) or make(self, *args))
        yield made


@each_of([data_by_index, large_buffer, tallies, small_systems, stencil_in_place])
def test_a_saved_graph(f, tmp_path):
    check_saved(owl.value_and_grad(lambda p: f(p, STEPS // 2)), tmp_path / "graph", P)


@pytest.mark.parametrize("kind", [float, np.float32, np.float64])
def test_float32_beside_other_numbers(kind):
    def f(u, k):
        time, times = 0.0, []
        for t in range(STEPS):
            time = time + k / 100
            times.append(time)
            u = 0.9 * u + np.sin(u * time) * (t / STEPS)
        return u, u * time, u * times[77]

    u, k = P.astype("f4"), kind(0.25)
    assert_alike(owl.compile(f)(u, k), f(u, k), 1e-5)
    gradient = owl.grad(lambda u, k: sum(map(np.sum, f(u, k))), (0, 1))
    assert_alike(owl.compile(gradient)(u, k), gradient(u, k), 1e-4)


def test_one_value_as_two_arguments_and_captured():
    def f(p):
        def g(a, b):
            for _ in range(STEPS):
                a = moved(a, b, p[2])
            return a.sum()

        return owl.grad(g, (0, 1))(p, p)

    assert_alike(owl.compile(f)(P), f(P))


def test_aux_and_written_arguments():
    def f(p, out):
        def g(p):
            us = [p[2]]
            for _ in range(STEPS):
                us.append(moved(us[-1], p))
            return us[-1], us

        slope, us = owl.grad(g, has_aux=True)(p)
        for t in range(STEPS):
            out[t] = us[t] * 2 + out[t - 1]
        return slope, us[::50]

    outs = np.ones((2, STEPS))
    assert_alike(owl.compile(f)(P, outs[0]), f(P, outs[1]))
    assert_alike(*outs)


def test_numbers_that_differ_only_in_the_sign_of_zero():
    def f(x):
        return np.stack([1 / (np.cos(x) * (0.0 if k else -0.0)) for k in ORDER[:STEPS]])

    with np.errstate(divide="ignore"):
        assert_array_equal(owl.compile(f)(np.float64(1)), f(1.0))


@pytest.mark.parametrize(
    "x", [np.array([-2.0, 0, 3]), np.array([-2, 0, 3]), np.float32([-2, 0, 3])]
)
def test_numbers_that_an_operator_treats_specially(x):
    def f(x):
        numbers = [1.5] * 6 + [2.0, 0.5, 0.0, -0.0, 1.0, -1.0, np.inf, np.nan, 1e30]
        return [[x**k, k**x, x * k, x / k, k - x, x // k, x % k, x > k, x == k] for k in numbers]

    with np.errstate(all="ignore"):
        assert_alike(owl.compile(f)(x), f(x), 1e-6)


@pytest.mark.parametrize(
    "operation",
    [
        lambda a: a[1:],
        lambda a: a.T,
        lambda a: a[[0, 1]],
        lambda a: a[0, 1],
        lambda a: a[..., None],
        lambda a: +a,
        lambda a: a * 1,
        lambda a: a.real,
        lambda a: a.conj(),
        lambda a: a.astype(float, copy=False),
        lambda a: a.T.reshape(-1),
        lambda a: a[:, ::2].ravel(),
        lambda a: (a.T * 2).ravel("K"),
        lambda a: np.flip(a),
        lambda a: np.squeeze(a),
        lambda a: np.split(a, 2)[1],
        lambda a: np.einsum("ij->ji", a),
        lambda a: np.add(a, 1, out=a),
        lambda a: np.clip(a, -9, 9, out=a),
        lambda a: np.nan_to_num(a, copy=False),
        lambda a: np.diff(a, 0),
        lambda a: onp.ascontiguousarray(a),
        lambda a: onp.sum(a, ()),
    ],
)
def test_a_repeated_operation_keeps_numpys_aliasing(operation):
    def f(x):
        arrays, results = [], []
        for t in range(18):
            a = x * (t + 1)
            a = [a, a, a[::-1], a.T.copy().T, np.tile(a, 2)[:, :4]][max(t - 8, 0) % 5]
            b = operation(a)
            b += 1
            a[1, 1] = -t
            arrays.append(a)
            results.append(b)
        return arrays, results

    x = DATA[:8].reshape(2, 4)
    assert_alike(owl.compile(f)(x), f(x))


@pytest.mark.parametrize("driver", [lambda f: f, owl.grad], ids=["value", "gradient"])
@pytest.mark.parametrize("is_used", [False, True])
def test_errors_in_a_rolled_step(driver, is_used):
    def f(ks, order):
        u = ks[0]
        for t in range(STEPS):
            risky = ks[order[t]] + np.linalg.inv(ks[t] * np.eye(2))[0, 0]
            u = np.sin(u + risky) / 2 if is_used else np.sin(u) / 2
        return u

    fast, ks, order = owl.compile(driver(f)), np.ones(STEPS), np.arange(STEPS)
    assert_alike(fast(ks, order), driver(f)(ks, order))
    for t in (0, 77, STEPS - 1):
        with pytest.raises(IndexError):
            fast(ks, np.where(order == t, STEPS, order))
        with pytest.raises(np.linalg.LinAlgError):
            fast(np.where(order == t, 0, ks), order)


def test_nan_in_steps_that_are_masked():
    data = np.where(ORDER[:STEPS], DATA[:STEPS], np.nan)

    def f(p, data):
        u = p[2]
        for x in data:
            u = np.where(np.isnan(x), u, moved(u, p, x)) + np.linalg.norm(p - P) ** 2
        return u

    expected = slopes_by_differences(lambda p: f(p, data), P)
    assert_alike(owl.compile(owl.grad(f))(P, data), expected, 1e-7)


def test_draws_are_those_of_the_plain_loop():
    def f(p, rng):
        u = p[2]
        for _ in range(STEPS):
            u = moved(u, p, rng.normal() + maths.gaussian(()))
        return u

    def twice(g):
        owl.seed(0)
        rng = np.random.default_rng(0)
        return [g(P, rng), g(P, rng)]

    assert_alike(twice(owl.compile(owl.value_and_grad(f))), twice(owl.value_and_grad(f)))


def test_the_users_own_operator_in_a_step():
    doubled = owl.custom_op(lambda x: 2 * np.asarray(x), vjp=lambda dy, y, x: 2 * dy)

    def f(u):
        for _ in range(STEPS):
            u = doubled(np.sin(u)) / 2
        return u

    assert_allclose(owl.compile(owl.value_and_grad(f))(0.5), owl.value_and_grad(f)(0.5))


def test_a_branch_on_an_element_that_python_ints_have_chosen():
    def f(p):
        return p[0] if p[np.where(p[0] > 0, 1, 2)] > 0 else p[1]

    fast = owl.compile(f)
    assert [fast(P), fast(-P), fast(abs(P))] == [P[1], -P[1], P[0]]
