"""A compiled function that branches on traced values does what the plain one does.

Warnings are errors, so a test that expects none also shows that its function is compiled.
"""

import copy
import math
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import owl
import owl.numpy as onp
from owl import neural
from owl._jit.decisions import Decisions
from owl._jit.site import MOST_PATHS
from owl._primitives.random import default_generator
from owl.backends._selection import using

X = np.array([0.5, -1.0, 2.0])
SCALES = [5.0, 0.1, 7.0, 0.2, 0.3, 4.0, 6.0, 0.1]

either_way = pytest.mark.parametrize("frozen", [False, True])


def huber(x):
    size = np.linalg.norm(x)
    if size > 1:
        return size - 0.5
    return size**2 / 2


def assert_same_calls(f, calls, fast=None):
    fast = fast or owl.compile(f)
    for args in calls:
        args = args if type(args) is tuple else (args,)
        try:
            expected = f(*copy.deepcopy(args))
        except Exception as error:
            expected = error
        if isinstance(expected, Exception):
            with pytest.raises(type(expected)) as caught:
                fast(*args)
            assert str(caught.value) == str(expected) and caught.value.__context__ is None
        else:
            assert_allclose(fast(*args), expected, rtol=1e-12)
    return fast


def is_compiled(fast, *args):
    """Tell whether a call does without f."""
    f, fast._f = fast._f, None
    try:
        fast(*args)
    except TypeError:
        return False
    finally:
        fast._f = f
    return True


@either_way
@pytest.mark.parametrize(
    "driver",
    [
        lambda f: f,
        owl.grad,
        owl.hessian,
        lambda f: lambda x: owl.jacobianv(f)(x, X),
        lambda f: owl.grad(owl.checkpoint(f)),
    ],
)
def test_each_side_is_traced_once(driver, frozen, traces):
    f = driver(huber)
    fast = assert_same_calls(f, [k * X for k in SCALES * 10], owl.compile(f, frozen=frozen))
    assert len(traces) == 2
    assert is_compiled(fast, X) and is_compiled(fast, X / 9)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: max(a, b),
        lambda a, b: min(a, b, 1.0),
        lambda a, b: sorted([a, b, 0.3])[1],
        lambda a, b: a and b,
        lambda a, b: a or b,
        lambda a, b: a * (not b),
        lambda a, b: a if 0 < a < b else b,
        lambda a, b: b * (a in [0.0, 1.5]),
        lambda a, b: b * (1.5 in np.stack([a, b])),
        lambda a, b: sum(b * i for i in range(int(a))),
        lambda a, b: [b, 2 * b, 3 * b][math.floor(a)],
        lambda a, b: [b, 2 * b, 3 * b][math.ceil(a)],
        lambda a, b: [b, 2 * b, 3 * b][round(a)],
        lambda a, b: [a, b][np.argmax(np.stack([a, b]))],
        lambda a, b: [a, b][int(a > b)],
        lambda a, b: a if any(x > 1 for x in (a, b)) else b,
        lambda a, b: a if np.allclose(a, b) or np.isnan(b) else b,
    ],
)
@pytest.mark.parametrize("kind", [float, np.float64])
def test_all_of_pythons_ways_to_branch(f, kind):
    pairs = [(0, 1), (1.5, 0), (1.6, 2), (-0.5, -0.5), (-0.0, 1.5), (1.7, np.nan), (0.5, 0.2)]
    calls = [(kind(a), kind(b)) for a, b in pairs]
    fast = assert_same_calls(f, calls * 2)
    assert all(is_compiled(fast, *args) for args in calls)


def test_a_guard_holds_only_what_python_has_learnt(traces):
    assert_same_calls(lambda x: x * int(x) if x else x, np.linspace(2, 2.99, 30))
    assert len(traces) == 1


def test_a_table_with_a_traced_index_needs_no_guard(traces):
    table = np.arange(30.0)
    assert_same_calls(lambda i, x: table[i] if x > 0 else x, [(i, 1.0) for i in np.arange(30)])
    assert len(traces) == 1


def test_a_loop_computes_each_vertex_once(monkeypatch):
    def f(x):
        for _ in range(300):
            assert x > 0
            x = x * 1.001
        return x

    calls, called = [], Decisions._called
    monkeypatch.setattr(Decisions, "_called", lambda *args: calls.append(1) or called(*args))
    assert_same_calls(f, [1.0, 2.0])
    assert len(calls) <= 2 * 300


def halved(x):
    while x > 1:
        x = x / 2
    return x


@either_way
def test_a_few_paths_stay_compiled_in_any_order(frozen, traces):
    xs = 0.7 * 2.0 ** np.random.default_rng(0).integers(MOST_PATHS, size=500)
    fast = assert_same_calls(halved, xs, owl.compile(halved, frozen=frozen))
    assert len(traces) == MOST_PATHS and all(is_compiled(fast, x) for x in xs)


@either_way
def test_ever_new_paths_run_uncompiled(frozen, traces):
    line = r"test_branches.py, line \d+: while x > 1:.*owl.while_loop"
    with pytest.warns(owl.CompileWarning, match=line) as caught:
        assert_same_calls(halved, 0.7 * 2.0 ** np.arange(40), owl.compile(halved, frozen=frozen))
    assert len(caught) == 1 and caught[0].filename == __file__
    assert len(traces) == MOST_PATHS + 1


def test_a_side_that_cannot_be_traced_leaves_the_others_compiled():
    def f(x):
        if x > 2:
            return math.exp(x)
        return x if x > 0 else -x

    with pytest.warns(owl.CompileWarning, match="math.exp") as caught:
        fast = assert_same_calls(f, [1.0, 3.0, -1.0, 4.0, 5.0])
    assert len(caught) == 1 and is_compiled(fast, 1.0) and is_compiled(fast, -1.0)


def test_frozen_refuses_a_side_that_cannot_be_traced():
    fast = owl.compile(lambda x: math.exp(x) if x > 2 else x, frozen=True)
    for _ in range(4):
        assert fast(1.0) == 1
        with pytest.raises(TypeError, match="traced value"):
            fast(3.0)


def test_a_guard_that_rounding_decides_does_not_trace_for_ever(traces):
    xs = np.random.default_rng(0).normal(size=(300, 50))
    fast = owl.compile(lambda x, y: x[0] if np.sum(x**3) == y else x[0] + 0)
    for x in xs:
        assert fast(x, np.sum(x**3)) == x[0]
    assert len(traces) < 20


# Errors


@either_way
@pytest.mark.parametrize("xs", [[4.0, -1.0, 9.0, -2.0], [-1.0, 4.0, -2.0, 9.0]])
def test_a_side_that_raises(xs, frozen):
    def f(x):
        if x < 0:
            raise ValueError(f"{x} is negative, by {-x:.2f}")
        assert x < 8, "too large"
        return np.sqrt(x)

    fast = assert_same_calls(f, xs * 20, owl.compile(f, frozen=frozen))
    assert is_compiled(fast, 1.0)


def test_a_side_that_raises_is_seldom_traced_again(monkeypatch):
    def f(x):
        if x < 0 and x < -5:
            raise KeyError
        return x

    asked, answer = [], Decisions.answer
    monkeypatch.setattr(Decisions, "answer", lambda *args: asked.append(1) or answer(*args))
    fast = assert_same_calls(f, [1.0, *[-9.0] * 100])
    assert len(asked) < 20
    assert is_compiled(assert_same_calls(f, [-1.0] * 100, fast), -1.0)


@either_way
@pytest.mark.parametrize("size", [2, 40])
def test_the_untaken_side_raises_nothing(size, frozen):
    def f(a, i):
        if i >= len(a):
            return a[0]
        if abs(np.linalg.det(a)) < 1e-9:
            return a[i]
        np.linalg.cholesky(a)
        return np.linalg.solve(a, a[i] + 1)

    eye, i = np.eye(size), np.int64(1)
    calls = [(eye, i), (eye, 99 * i), (0 * eye, i), (-eye, 99 * i), (2 * eye, i)]
    fast = assert_same_calls(f, calls * 2, owl.compile(f, frozen=frozen))
    assert all(is_compiled(fast, *args) for args in calls)


def test_an_error_before_or_after_a_guard_is_fs():
    def f(x, i, j):
        x[i]
        return x[j] if x[0] > 0 else x[0]

    good, bad = np.int64(1), np.int64(7)
    calls = [(x, i, j) for x in (X, -X) for i in (good, bad) for j in (good, bad)]
    assert_same_calls(f, calls * 2)
    assert_same_calls(f, calls[::-1] * 2)


def test_an_error_that_f_handles():
    def f(a):
        try:
            return a[0] if np.linalg.inv(a)[0, 0] > 0 else -a[1]
        except np.linalg.LinAlgError:
            return a[0] + 9

    eye = np.eye(2)
    assert is_compiled(assert_same_calls(f, [eye, 0 * eye, -eye, 0 * eye]), -eye)


def test_the_untaken_side_runs_no_endless_loop():
    def f(x):
        return owl.while_loop(lambda y: y < 9, lambda y: y + x, 0.0) if x > 0 else x

    assert_same_calls(f, [1.0, 2.0, 0.0, -1.0, 3.0])


def test_only_the_taken_side_warns_of_a_singularity():
    def f(x):
        return np.cos(np.sqrt(x[0])) if x[1] > 0 else x[0] / x[1]

    fast = assert_same_calls(owl.grad(f), np.array([[1.0, 1], [0, -1], [1, 1], [0, -1]]))
    with pytest.warns(owl.SingularityWarning):
        assert np.isnan(fast(np.array([0.0, 1]))[0])
    assert_same_calls(owl.grad(f), np.array([[0.0, -1], [1, 1]] * 10), fast)


@pytest.mark.parametrize("xs", [[0.0, 1.0, 0.0, 0.01], [1.0, 0.01, 0.0, 0.0]])
def test_a_branch_on_a_derivative_that_needs_mending(xs):
    def f(x):
        slope = owl.grad(lambda x: np.where(x > 0, x * np.sqrt(x), 0.0))(x)
        return x + 1 if slope < 1 else x - 1

    assert_same_calls(f, xs * 2)


# Effects


@either_way
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_draws_are_fs_stream(make, frozen):
    def f(x, rng):
        x = x + rng.random()
        if x > 1:
            return x + rng.uniform(1, 2) + rng.random()
        if rng.random() < 0.2:
            raise ValueError
        return x if rng.random() < 0.5 else x + rng.uniform(3, 4)

    def run(f):
        rng, results = make(0), []
        for _ in range(60):
            try:
                results.append(f(0.4, rng))
            except ValueError:
                results.append(-1)
        return [*results, rng.random()]

    assert_allclose(run(owl.compile(f, frozen=frozen)), run(f))


def test_keys_and_captured_generators_are_fs_stream(traces):
    rng = np.random.default_rng()

    def f(x):
        if owl.maths.uniform(3).sum() + rng.normal() > 1.5:
            return x + owl.maths.uniform(3, seed=rng) + rng.normal(size=3)
        return x * owl.maths.uniform(3) if rng.random() < 0.5 else x

    def run(f):
        owl.seed(0)
        rng.bit_generator.state = np.random.default_rng(1).bit_generator.state
        return [*(f(X) for _ in range(40)), rng.random(3), default_generator().random(3)]

    assert_allclose(run(owl.compile(f)), run(f))
    assert len(traces) == 3


@either_way
def test_each_print_happens_once(frozen, capsys):
    show = owl.maths.print

    def f(x):
        y = show(x + 1)
        if show(2 * x) > 0:
            return y + show(3 * x)
        if x < -5:
            raise ValueError
        return y + show(4 * x)

    def run(f):
        for x in [1.0, -1.0, 2.0, -9.0, 3.0, -2.0, -3.0, 4.0]:
            try:
                f(np.float64(x))
            except ValueError:
                print("raised")
        return capsys.readouterr().out

    assert run(owl.compile(f, frozen=frozen)) == run(f)


@either_way
@pytest.mark.parametrize("wrap", [lambda f: f, owl.checkpoint])
def test_each_callback_runs_once(wrap, frozen, capsys):
    def noisy(x, name):
        if x != 0.5:  # the made-up number that shows the result's shape
            print(name, x)
        if x == 7:
            raise OSError("seven")
        return 2 * x

    op = wrap(owl.custom_op(noisy))

    def f(x):
        unused_on_one_side = op(x + 1e-12, "first")
        if op(x, "second") > 0:
            return op(x, "positive")
        if x < -5:
            raise ValueError
        return op(x, "negative") + unused_on_one_side

    def run(f):
        for x in [1.0, -1.0, 2.0, -9.0, 7.0, 3.0, -2.0, -3.0, 7.0, 4.0]:
            try:
                print(f(x))
            except (ValueError, OSError) as error:
                print(repr(error))
        return capsys.readouterr().out

    assert run(owl.compile(f, frozen=frozen)) == run(f)


def test_a_callback_whose_effect_is_undone_runs_again():
    seen = []
    op = owl.custom_op(lambda x: seen.append(x) or x)
    fast = owl.compile(lambda x: x if op(x) > 1 else -x)
    with pytest.warns(owl.CompileWarning, match="seen"):
        assert [fast(2.0), fast(1.0)] == [2, -1]
    assert seen == [2, 1]


def test_a_rule_that_branches_is_still_a_callback(traces):
    op = owl.custom_op(np.sin, vjp=lambda dy, y, x: (dy * halved(x),))
    assert_same_calls(owl.grad(op), 0.7 * 2.0 ** np.arange(20))
    assert len(traces) == 1


@either_way
def test_only_the_taken_side_writes(frozen):
    def f(u, v):
        u += 1
        if u[0] > 2:
            u -= 3
        elif u[0] > 1:
            v[1:] *= 2
        if v[2] > 20:
            v[2] = 1
            raise OverflowError

    def run(f):
        u, v, states = X.copy(), X.copy(), []
        for _ in range(30):
            try:
                f(u, v)
            except OverflowError:
                states.append(np.zeros(6))
            states.append(np.concatenate([u, v]))
        return states

    assert_array_equal(run(owl.compile(f, frozen=frozen)), run(f))


# What f captures, and where it runs


def test_a_branch_on_captured_values(traces):
    state = {"limit": 1.0, "weights": np.ones(3), "large": np.ones((3, 4000))}

    def f(x):
        if state["weights"] @ x > state["limit"]:
            return (x @ state["large"]).sum()
        return x.sum() if state["limit"] > 0 else 0.0

    fast, rng = owl.compile(f), np.random.default_rng(0)
    for _ in range(100):
        assert_same_calls(f, rng.normal(size=(2, 3)), fast)
        state["limit"] = float(rng.normal())
        state["weights"][:] = rng.normal(size=3)
        state["large"][0] += 1
    assert len(traces) <= 8


def test_captured_values_that_steer_but_seldom_change_stay_compiled():
    state = {"end": 0.0}

    def f(x):
        t = 0.0
        while t < state["end"]:
            x, t = np.sin(x), t + 1
        return x

    fast = owl.compile(f)
    for state["end"] in np.arange(14.0).tolist():
        assert_same_calls(f, [X] * 3, fast)
    assert is_compiled(fast, X)


def test_each_state_has_paths_of_its_own(traces):
    state = {"power": 0}

    def f(x):
        return halved(x) ** state["power"]

    fast = owl.compile(f)
    for state["power"] in [*range(5)] * 3:
        assert_same_calls(f, [0.5, 1.5, 3.0, 6.0, 12.0], fast)
    assert len(traces) == 25


def test_a_method_that_branches(traces):
    class Clip:
        limit = 1

        @owl.compile
        def apply(self, x):
            return min(x, self.limit)

    assert [Clip().apply(x) for x in SCALES] == [min(x, 1) for x in SCALES]
    assert len(traces) == 2 and not any(x.visits for x in traces)


@either_way
def test_another_backend_checks_guards(frozen, traces):
    fast = owl.compile(owl.grad(huber), frozen=frozen)
    with using(owl.backends.ArrayApi(np), np.dtype(float)):
        assert_same_calls(owl.grad(huber), [k * X for k in SCALES], fast)
    assert len(traces) == 2 and not any("program" in vars(x) for x in traces)


@either_way
@pytest.mark.parametrize("is_warm", [False, True])
def test_under_other_transformations(frozen, is_warm):
    def inner():
        fast = owl.compile(huber, frozen=frozen)
        return assert_same_calls(huber, [X] * is_warm, fast)

    xs = [k * X for k in SCALES]
    assert_same_calls(owl.grad(huber), xs, owl.grad(inner()))
    assert_same_calls(owl.grad(huber), xs, owl.compile(owl.grad(inner())))
    with pytest.raises(TypeError, match="under vmap"):
        owl.vmap(inner())(np.stack([X, X]))


def test_a_branch_for_each_item_or_step_is_an_error():
    with pytest.raises(TypeError, match="under vmap"):
        owl.compile(owl.vmap(halved))(X)
    with pytest.raises(TypeError, match=r"owl\.cond"):
        owl.compile(lambda xs: owl.scan(lambda c, x: (max(c, x), None), 0.0, xs))(X)


def test_a_branch_that_all_items_or_steps_share(traces):
    def f(k, xs):
        xs = owl.vmap(lambda x: x + 1 if k > 1 else -x)(xs)
        return owl.scan(lambda c, x: (c + x if k > 1 else c * x, None), 1.0, xs)[0]

    assert_same_calls(f, [(k, X) for k in SCALES])
    assert len(traces) == 2


def test_what_is_refused_without_compile_is_refused_with_it():
    def root(a):
        return scipy.optimize.newton(lambda x: x * x - a, a, lambda x: 2 * x)

    with pytest.raises(TypeError, match="iterates"):
        owl.compile(owl.grad(root))(2.0)


def test_an_object_array_does_not_overlook_a_nan():
    with warnings.catch_warnings(action="ignore", category=owl.CompileWarning):
        calls = [(1.0, 2.0), (2.0, 1.0), (np.nan, 1.0), (1.0, np.nan)]
        assert_same_calls(lambda a, b: np.array([a, b]).max(), calls)
        assert_same_calls(lambda a, b: np.array([a, b]).max(), calls[::-1])


def test_threads_take_their_own_paths(traces):
    fast = owl.compile(halved)
    xs = 0.7 * 2.0 ** np.random.default_rng(0).integers(5, size=2000)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fast, xs)), [halved(x) for x in xs])
    assert len(traces) == 5


def test_threads_never_share_a_draw():
    def f(x):
        return owl.maths.uniform(()) if x > 0 else owl.maths.uniform(2)[0] + owl.maths.uniform(())

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(owl.compile(f), [1.0, -1.0] * 200))) == 400


def test_a_layer_that_branches():
    def shrunk(x):
        return x / 2 if np.abs(x).max() > 1 else x

    def run(layer):
        net = neural.Sequential([neural.Dense(4), layer, neural.Dense(1)], 3, seed=0)
        x = np.random.default_rng(0).normal(size=(32, 3)) * np.geomspace(0.01, 3, 32)[:, None]
        net.fit(x, x[:, :1], loss="squared_error", epochs=3, batch_size=2)
        return net.predict(x[:2]), net.predict(x[-2:])

    expected = run(lambda x: onp.where(np.abs(x).max() > 1, x / 2, x))
    assert_allclose(run(shrunk), expected, rtol=1e-4, atol=1e-6)


def random_block(rng, depth):
    """Write some statements, of which branches nest as deep as `depth`."""
    lines = []
    for _ in range(rng.randint(1, 3)):
        i, j, c = rng.randrange(3), rng.randrange(3), round(rng.uniform(-1, 1), 2)
        test = rng.choice([f"x[{i}] > {c}", f"y < x[{j}]", f"rng.random() < {abs(c)}"])
        if depth and rng.random() < 0.6:
            for head in (f"if {test}:", "else:"):
                lines += [head, *(f"    {line}" for line in random_block(rng, depth - 1))]
        else:
            statements = [
                f"y = np.sin(y) + x[{i}] * {c}",
                f"x[{i}] = np.tanh(y - x[{j}])",
                "y = y + rng.normal()",
                f"y = max(y, x[{j}])",
                f"y = y + x[np.sum(x > {c})]",
                f"if {test} and y > 0: raise ValueError({c})",
                "while abs(y) > 1: y = y / 3",
            ]
            lines.append(rng.choice(statements))
    return lines


@pytest.mark.filterwarnings("ignore:.*paths:owl.CompileWarning")
@pytest.mark.parametrize("seed", range(30))
def test_random_programs(seed):
    lines = ["y = x[0] * x[1]", *random_block(random.Random(seed), 2), "return y + x.sum()"]
    names = {"np": np}
    exec("\n    ".join(["def f(x, rng):", *lines]), names)

    def run(f):
        rng, results = np.random.default_rng(seed), []
        for x in np.random.default_rng(seed).normal(size=(5, 3))[[0, 1, 2, 3, 4] * 5]:
            try:
                results += [*np.ravel(f(x, rng)), *x]
            except (ValueError, IndexError) as error:
                results += [len(type(error).__name__), *x]
        return [*results, rng.random()]

    for f in (names["f"], owl.grad(names["f"])):
        assert_allclose(run(owl.compile(f)), run(f), rtol=1e-10, atol=1e-12)
