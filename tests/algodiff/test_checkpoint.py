import tracemalloc
from functools import reduce

import numpy as np
import pytest
from support.arrays import assert_close
from support.differences import check_batching, check_derivatives

import owl
from owl import maths as M

X = np.array([0.3, -1.2, 0.7])


def containers(x, wrap):
    @wrap
    def step(state, *, gain, label):
        u = state["u"].copy()
        u[0] = u[1] * gain
        return {"u": np.sin(u), "total": np.sum(u**2), "label": label, "top": np.argmax(u)}

    out = step({"u": x}, gain=x[2], label="one")
    assert out["label"] == "one"
    return out["u"] * out["total"] + out["top"]


def closures_that_change_later(x, wrap):
    u, weights = x, np.ones(3)
    for k in range(3):
        rate = x[k] ** 2
        u = wrap(lambda u: np.sin(u * weights) * np.exp(rate) + k)(u)  # noqa: B023
        weights *= 2
    return u


def nested(x, wrap):
    inner = wrap(lambda u: np.cos(u) * x)
    return wrap(lambda u: inner(inner(u)) + owl.grad(lambda v: np.sum(v**3 * x))(u))(x)


def passes_its_argument_on(x, wrap):
    a, b = wrap(lambda u: (u, np.where(u > 0, u, 0) * 1j))(x)
    return a * b.imag


def returns_views(x, wrap):
    def views(u):
        v = np.sin(u)
        return u, u[::-1][:2], v, v, v[1:]

    y = x * 1
    same, tail, a, b, c = wrap(views)(y)
    same[0], a[2] = 5, x[1]
    tail *= c
    return y * b * x


PROGRAMS = [containers, closures_that_change_later, nested, passes_its_argument_on, returns_views]


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_changes_no_result(program):
    def f(x):
        return program(x, owl.checkpoint)

    plain = owl.jacobian(lambda x: program(x, lambda g: g))
    assert_close(owl.vjp(f, X)[0], program(X, lambda g: g))
    check_derivatives(f, X)
    check_batching(f, X)
    for jacobian in (owl.jacobian(f), owl.compile(owl.jacobian(f)), owl.jacobian(owl.compile(f))):
        assert_close(jacobian(X), plain(X))
        assert_close(jacobian(2 * X), plain(2 * X))
    stack = np.stack([X, -X])
    assert_close(owl.grad(lambda s: owl.vmap(f)(s).sum())(stack), [plain(x).sum(0) for x in stack])


def test_branches_and_masks_see_the_value():
    @owl.checkpoint
    def f(x):
        weights = np.zeros(3)
        weights[x > 0] = 2
        return np.sum(x[x > 0] ** 2) + x @ weights if x[0] > 0 else 0.0

    assert_close(owl.grad(f)(X), [2.6, 0, 3.4])


def test_float32_stays_float32():
    f = owl.compile(owl.grad(lambda x, c: owl.checkpoint(lambda u: np.sum(u * c * u))(x)))
    assert f(X.astype(np.float32), 2.0).dtype == np.float32


@pytest.mark.parametrize("transform", [lambda f: f, owl.compile])
def test_one_derivative_sees_one_set_of_draws(transform):
    f = transform(owl.value_and_grad(owl.checkpoint(lambda x: np.sum(x * M.gaussian(3)))))
    (y, noise), (_, other) = f(X), f(X)
    assert_close(y, X @ noise)
    assert not np.array_equal(noise, other)


def test_it_saves_memory():
    def peak(wrap):
        @wrap
        def twenty_steps(u):
            for _ in range(20):
                u = u + 0.01 * np.sin(u) * u
            return u

        def f(u):
            for _ in range(20):
                u = twenty_steps(u)
            return u.sum()

        tracemalloc.start()
        owl.grad(f)(np.ones(2000))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(owl.checkpoint) < peak(lambda f: f) / 6


def simulation(wrap, steps=20):
    @wrap
    def several_steps(u, rate):
        for _ in range(steps):
            u = u + rate * np.sin(u) * np.roll(u, 1)
        return u, np.sum(u[:3] ** 2), np.argmax(u)

    def loss(u, rate):
        total = 0
        for _ in range(steps):
            u, cost, _ = several_steps(u, rate)
            total = total + cost
        return total

    return owl.value_and_grad(loss, (0, 1))


def test_a_compiled_gradient_is_native_and_still_saves_memory(monkeypatch):
    # Nested loops that are rolled recompute too, and so would hide the saving.
    monkeypatch.setattr("owl.algodiff._rolling.replay.FEWEST_TOKENS", 10**9)
    args = np.linspace(0, 1, 2000), 0.001
    lean, plain = (owl.compile(simulation(wrap)) for wrap in (owl.checkpoint, lambda f: f))
    assert_close(lean(*args)[1][0], plain(*args)[1][0])
    plan = lean.graph(*args).plan()
    assert plan.callbacks == ()
    assert plan.peak_bytes < plain.graph(*args).plan().peak_bytes / 5


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_graph_that_holds_it_is_saved_and_differentiated(program, tmp_path):
    owl.compile(lambda x: program(x, owl.checkpoint)).graph(X).save(tmp_path / "graph")
    g = owl.graph.load(tmp_path / "graph")
    assert "checkpoint" in [node.op for node in g.nodes]
    plain = owl.jacobian(lambda x: program(x, lambda f: f))
    for loaded in (g, g.optimise()):
        assert_close(loaded(X / 2)[0], program(X / 2, lambda f: f))
        assert_close(owl.jacobian(lambda x, g=loaded: g(x)[0])(X), plain(X))
    g.inputs[0].assign(X)
    assert_close(g.outputs[0].eval(), program(X, lambda f: f))


def test_the_calls_of_a_loop_are_saved_once(tmp_path):
    def size(calls):
        step = owl.checkpoint(lambda u: sum(np.sin(k * u) for k in range(100)))
        owl.compile(lambda u: reduce(lambda u, _: step(u), range(calls), u)).graph(X).save(path)
        return path.stat().st_size

    path = tmp_path / "graph"
    assert size(20) < 1.2 * size(1)


def test_calls_that_differ_only_in_a_number_stay_apart():
    step = owl.checkpoint(lambda u, k: u * np.copysign(2, k) + np.arctan2(k * u, -1))
    total = owl.compile(lambda u: step(u, 0.0) + 2 * step(u, -0.0) + step(u, np.float64(3)))
    assert_close(total(X), step(X, 0.0) + 2 * step(X, -0.0) + step(X, 3.0))
