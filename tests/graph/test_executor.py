"""Fusion, the memory plan, and what a call does while it runs."""

import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import FLOATS, assert_same

import owl
from owl import maths as M
from owl._compiler.lowering import Lowering
from owl._compiler.rewrites.rules import optimised


def tasks_of(f, *args):
    subgraph = optimised(owl.compile(f).graph(*args)._subgraph)
    return [type(task.work).__name__ for task in Lowering(subgraph).recorder.tasks]


def test_a_chain_is_fused_with_its_slices_broadcasts_and_sum():
    def f(x, row):
        return np.sum(np.where(x[1:] > 0, np.exp(x[:-1] * row), 2.0).reshape(9, 2, 4), axis=-1)

    assert tasks_of(f, np.ones((10, 8)), np.ones(8)) == ["Chain"]


def test_scalar_code_runs_in_registers():
    def f(p):
        u = p[0]
        for _ in range(50):
            u = np.where(u > 0, np.sin(u) * p[1], u)
        return u

    assert tasks_of(f, np.ones(2)) == ["Scalars"]
    assert tasks_of(owl.grad(f), np.ones(2)) == ["Scalars"]


def test_a_model_of_tiny_arrays_is_one_job():
    def reach(angles):
        pose = np.eye(2)
        for c, s in zip(np.cos(angles), np.sin(angles), strict=True):
            pose = pose @ np.stack([np.stack([c, -s]), np.stack([s, c])])
        return np.sum((pose - 1) ** 2)

    assert tasks_of(owl.value_and_grad(reach), np.ones(4)) == ["Scalars"]


def test_a_training_step_never_calls_back():
    def loss(kernel, dense, x, labels):
        features = M.max_pool2d(M.relu(M.conv2d(x, kernel)), 2, 2)
        logits = M.log_softmax(M.dot(features.reshape(4, -1), dense))
        return -M.sum(logits * (labels[:, None] == np.arange(3))) + M.sum(dense[[0, 0, 1]])

    args = np.ones((3, 3, 1, 2)), np.ones((8, 3)), np.ones((4, 4, 4, 1)), np.arange(4)
    assert "Callback" not in tasks_of(owl.value_and_grad(loss, (0, 1)), *args)


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape", [(3, 5, 7), (1, 70_001, 1), (900, 3, 2), (2, 2049, 3), (5, 1, 300), (1, 400, 64)]
)
def test_fused_reductions(shape, dtype, rng):
    x = rng.integers(-3, 4, shape).astype(dtype)

    def f(x):
        y = x * x[:1, :1] + 1
        return [r(y, axis) for r in (np.sum, np.max) for axis in (None, 0, 1, 2, (0, 1), (0, 2))]

    for actual, expected in zip(owl.compile(f)(x), f(x), strict=True):
        assert_same(actual, expected)


def test_fused_float32_sums_stay_accurate():
    x = np.full((1_000_000, 2), 0.05, np.float32)
    columns, total = owl.compile(lambda x: (np.sum(x * 2, 0), np.sum(x * 2)))(x)
    np.testing.assert_allclose([*columns, total / 2], 100_000.0015, rtol=5e-6)


def test_a_chain_longer_than_the_slots(rng):
    def f(x):
        terms = [M.sin(x * k) for k in range(1, 400)]
        return sum(terms) + sum(term * term for term in reversed(terms))

    x = rng.normal(size=3000)
    assert_same(owl.compile(f)(x), f(x))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int16, np.int32, np.int64, np.complex128])
def test_other_types_are_nodes_too(dtype):
    def f(x):
        y = np.concatenate([x[::-1].T, np.where(x == x[0, 1], x * x, x + x).T])
        y[0] = y[2, 0]
        return y, y[[1, 0]], y.sum(0), y[1, 1] * 1.5

    x = np.array([[0, 1, 2], [3, 1, 0]]).astype(dtype)
    for actual, expected in zip(owl.compile(f)(x), f(x), strict=True):
        assert_same(actual, expected)


def test_indices_are_checked_as_the_graph_runs():
    pick = owl.compile(lambda x, i: x[i - 1])
    assert_same(pick(np.arange(3.0), np.array([0, 2])), [2.0, 1])
    with pytest.raises(IndexError, match="index 3 is out of range"):
        pick(np.arange(3.0), np.array([0, 4]))
    assert_same(pick(np.arange(3.0), np.array([1, 1])), [0.0, 0])


@pytest.mark.parametrize("x", [0.0, np.zeros(5000)])
def test_a_singularity_is_not_silent(x):
    with pytest.warns(owl.SingularityWarning):
        owl.compile(owl.grad(lambda x: np.sum(np.cos(np.sqrt(x)))))(x)


@pytest.mark.parametrize("activation", [M.relu, M.tanh])
def test_a_deep_chain_shares_its_buffers(activation):
    def deep(x, kernel):
        for _ in range(30):
            x = activation(M.conv2d(x, kernel))
        return x

    x = np.ones((1, 32, 32, 8), np.float32)
    plan = owl.compile(deep).graph(x, np.ones((3, 3, 8, 8), np.float32)).plan()
    assert plan.peak_bytes == 2 * x.nbytes
    assert plan.unshared_bytes >= 29 * x.nbytes


@pytest.mark.parametrize(
    "observe",
    [lambda u: M.sum(u[1:] ** 2), lambda u: u[0], lambda u: u[0] * 2],
)
def test_what_each_step_leaves_behind_keeps_no_large_buffer_alive(observe):
    def simulate(u):
        seen, total = [], 0
        for _ in range(100):
            u = M.dot(u, np.eye(50))
            seen.append(observe(u))
            total = total + u
        return np.stack(seen), total

    u = np.ones((400, 50))
    assert owl.compile(simulate).graph(u).plan().peak_bytes < 12 * u.nbytes


def recurrence(x):
    u = np.zeros_like(x)
    for i in range(1, len(x)):
        u[i] = np.sin(u[i - 1]) + x[i]
    return np.sum(u * u)


@pytest.mark.parametrize(("short", "long"), [(25, 50), (200, 800)], ids=["unrolled", "rolled"])
def test_filling_an_array_copies_it_no_more_often_as_it_grows(short, long):
    gradient = owl.grad(recurrence)
    assert len(tasks_of(gradient, np.ones(short))) == len(tasks_of(gradient, np.ones(long)))
    x = np.linspace(0, 1, long)
    np.testing.assert_allclose(owl.compile(gradient)(x), gradient(x), rtol=1e-13)


def test_a_warm_call_allocates_only_its_results():
    fast = owl.compile(owl.grad(lambda k, x: M.l2norm_sqr(M.dot(M.tanh(M.conv1d(x, k)), k[0]))))
    args = np.ones((3, 16, 16)), np.ones((4, 2000, 16))
    size = fast(*args).nbytes
    tracemalloc.start()
    fast(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size <= peak < size + 2000


def test_concurrent_calls_get_an_arena_each(rng):
    def f(x):
        return M.sum(M.tanh(M.dot(M.sin(x), x)), axis=0)

    fast, xs = owl.compile(f), rng.normal(size=(64, 120, 120))
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose(list(pool.map(fast, xs)), list(map(f, xs)), atol=1e-12)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_a_long_call_answers_a_signal(capsys):
    begun = []

    def f(x):
        x = owl.custom_op(lambda x: begun.append(True) or x)(x)
        for _ in range(300):
            x = M.dot(x, x)
        return M.print(x[0, 0])  # the end, which an interrupted call must not reach

    def interrupt(number, frame):
        """Wait until the executor itself is running, however slow the machine is to get there."""
        if begun and frame.f_code is type(g).__call__.__code__:
            begun.clear()
            raise KeyboardInterrupt

    x = np.eye(400)
    g = owl.compile(f).graph(x)
    g.plan()
    begun.clear()
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        with pytest.raises(KeyboardInterrupt) as caught:
            g(x)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert any(entry.name.endswith("Program.run") for entry in caught.traceback)
    assert capsys.readouterr().out == ""
    assert g(x) == [1]


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("dtype", FLOATS)
def test_jacobians_of_many_small_items(dtype, rng):
    def f(x):
        tiled = x[:3] * x[5:8] * x[3] + x[4] * np.where(x[5:8] > 0, x[:3], 1)
        return (tiled[::-1] * tiled[1:, None]).ravel()

    jacobians, x = owl.vmap(owl.jacobian(f)), rng.integers(-3, 4, (1001, 8)).astype(dtype)
    expected = [owl.jacobian(f)(row) for row in x[::50]]
    assert_same(owl.compile(jacobians)(x)[::50], expected)
    assert_same(owl.compile(jacobians)(x), jacobians(x))
