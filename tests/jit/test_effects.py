"""A compiled function draws, writes and fails as the plain one does, or runs uncompiled."""

import collections
import cProfile
import ctypes
import dataclasses
import datetime
import itertools
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from support.processes import run_python

import owl

X = np.array([0.5, -1.0, 2.0])

SCRIPT = """
import owl.numpy as onp
from numpy.random import normal, seed
from random import gauss

rng, legacy, python = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
np.random.seed(0); random.seed(0); owl.seed(0)
uniform, data, labels = rng.uniform, np.arange(30.0).reshape(10, 3), np.arange(10)

class Thing:
    calls, table, last, ready = 0, None, None, False
    def __init__(self): self.rng, self.w = np.random.default_rng(1), np.ones(3)

thing, history, cache, total, calls = Thing(), [], {}, np.zeros(3), 0
recent, seen, raw, counter = collections.deque(maxlen=2), set(), bytearray(1), itertools.count()
big = np.ones((5000, 3))
"""


def script_with(body):
    modules = (collections, ctypes, datetime, itertools, owl, random, scipy, time)
    space = {"np": np} | {module.__name__: module for module in modules}
    exec(SCRIPT + "def f(x):\n    global calls, total, rng\n    " + body, space)
    return space


def state_of(space):
    names = "history cache total calls recent seen raw big".split()
    thing = {name: x for name, x in vars(space["thing"]).items() if name != "rng"}
    draws = [space[name].random() for name in ("rng", "legacy", "python", "random")]
    return repr([[space[name] for name in names], thing, draws, space["np"].random.rand()])


def assert_same_run(body, wrap=lambda f: f):
    outcomes = []
    for speed_up in (lambda f: f, owl.compile):
        space = script_with(body)
        f = speed_up(wrap(space["f"]))
        outcomes.append(([f(X * i) for i in range(1, 5)], state_of(space)))
    assert_allclose(outcomes[1][0], outcomes[0][0])
    assert outcomes[1][1] == outcomes[0][1]


DRAWS = [
    "return x + rng.normal(size=3) * rng.random()",
    "rng.random(5); return x * uniform(1, 2, 3)",
    "return x + legacy.randn(3) + python.gauss(0, 1) + python.randint(1, 9)",
    "return x + np.random.normal(size=3) + np.random.rand() + onp.random.rand()",
    "return x + normal() + gauss(0, 1) + random.random()",
    "return x + thing.rng.choice([1.0, 2.0, 3.0], 3, p=[0.2, 0.3, 0.5])",
    "return x + np.random.default_rng(rng).normal()",
    "return x + uniform() + owl.maths.gaussian(3, seed=rng) + owl.maths.uniform(3) + uniform()",
    "i = rng.integers(10, size=4); return data[i] @ x * labels[i]",
    "return x[rng.permutation(3)] * data.mean()",
    "np.random.seed(0); return x + np.random.normal()",
    "seed(0); return x + normal()",
    "return x + np.random.default_rng(5).normal()",
    "return x + owl.maths.uniform(3, seed=np.random.default_rng(5))",
    "return owl.vmap(lambda t: t + rng.normal())(x)",
]


@pytest.mark.parametrize("wrap", [lambda f: f, owl.jacobian], ids=["value", "jacobian"])
@pytest.mark.parametrize("body", DRAWS)
def test_draws_are_the_plain_functions(body, wrap, traces):
    if wrap is owl.jacobian:
        body = body.replace("x + ", "x * ").replace("t + ", "t * ")
    assert_same_run(body, wrap)
    assert len(traces) == 1


def test_each_generator_argument_is_drawn_from(traces):
    for frozen in (False, True):
        fast = owl.compile(lambda x, rng: x + rng.normal(), frozen=frozen)
        for seed in range(3):
            rng = np.random.default_rng(seed)
            expected = np.random.default_rng(seed).normal(size=2)
            assert_allclose([fast(0.0, rng), fast(0.0, rng)], expected)
    assert len(traces) == 1 + 3


@pytest.mark.parametrize(
    "body",
    [
        "if thing.table is None: thing.table = np.arange(3.0)\n    return thing.table * x",
        "return cache.setdefault(len(x), np.arange(3.0)) * x",
        "thing.ready = True; return x",
        "thing.table = [1.0, 2.0]; return x * sum(thing.table)",
        "return cache.setdefault('mean', big.mean(0)) * x",
        "return (cache.setdefault('view', big.T).T @ x)[:3]",
        "\n    ".join(["try: len(x[0])", "except TypeError: return x"]),
    ],
)
def test_filling_a_cache_is_no_side_effect(body, traces):
    assert_same_run(body)
    assert len(traces) <= 3


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("history.append(x.sum()); return x", r"`history\[0\]`"),
        ("history.append(1); return x", "`history`"),
        ("calls += 1; return x * calls", "`calls`"),
        ("thing.calls += 1; return x", "thing"),
        ("Thing.calls += 1; return x * Thing.calls", "`Thing.calls`"),
        ("thing.last = x; return x", "`thing.last`"),
        ("thing.w = thing.w - x; return thing.w", "`thing.w`"),
        ("cache[len(cache)] = x; return x", r"`cache\[0\]`"),
        ("total += 1; return x * total", "`total`"),
        ("total += x; return total * 1", "`total`"),
        ("big[0] += 1; return (big @ x)[:3]", "`big`"),
        ("big[0] = x; return (big @ x)[:3]", "in a plain array"),
        ("recent.append(x[0]); return x", "recent"),
        ("seen.add(len(seen)); return x", "`seen`"),
        ("raw[0] += 1; return x * raw[0]", "`raw`"),
        ("return x * next(counter)", "`counter`, a file or an iterator"),
        ("rng = np.random.default_rng(0); return x + rng.normal()", "`rng`"),
        ("order = np.arange(3); rng.shuffle(order); return x[order]", "shuffle"),
        ("return rng.normal(x)", "traced value"),
        ("return x * python.choice([1, 2.5])", "choice"),
        ("return x + scipy.stats.norm.rvs()", "draws from `np.random`"),
        ("owl.seed(1); return x + owl.maths.uniform(3)", "owl.seed"),
        ("calls += 1; rng.random(); return x[x > 0].sum()", "select"),
        ("return x if type(x) is np.ndarray else -x", "use isinstance"),
        ("return x * 10 ** -python.randint(1, 4)", "of a traced int"),
        ("with np.errstate(all='raise'): return x / 1", "has NumPy raise"),
        ("return x * (np.datetime64('now') > np.datetime64('2000'))", "reads the time"),
        ("import os; return x * int(os.getenv('NO_SUCH_VARIABLE', 1))", "getenv"),
        ("import contextlib\n    with contextlib.suppress(TypeError): return float(x[0])", "float"),
        ("return x * float(x[0])", r"float\(x\)"),
        ("\n    ".join(["try: return x * float(x[0])", "except Exception: return x"]), "float"),
        ("\n    ".join(["try: return x[x > 1].sum()", "except: return 0 * x"]), "select"),
        ("\n    ".join(["try: return x / 1", "except ZeroDivisionError: return x"]), "ZeroDiv"),
    ],
)
def test_what_a_graph_cannot_repeat_runs_uncompiled(body, cause):
    with pytest.warns(owl.CompileWarning, match=cause) as caught:
        assert_same_run(body)
    assert len(caught) == 1 and caught[0].filename == __file__


@pytest.mark.parametrize(
    "source",
    [
        "time.perf_counter_ns()",
        "datetime.datetime.now().timestamp() * 1e6 % 1e9",
        "np.random.default_rng().random()",
        "random.Random().random()",
        "random.SystemRandom().random()",
    ],
)
def test_clocks_and_entropy_are_read_on_each_call(source):
    fast = owl.compile(script_with(f"return x * ({source})")["f"])
    with pytest.warns(owl.CompileWarning, match="line"):
        assert len({fast(1.0) for _ in range(3)}) == 3


@pytest.mark.parametrize("reader", [np.loadtxt, lambda path: float(path.read_text())])
def test_a_file_is_read_on_each_call(reader, tmp_path):
    path = tmp_path / "k"
    fast = owl.compile(lambda x: x * reader(path))
    with pytest.warns(owl.CompileWarning, match="line"):
        for k in (1, 2, 3):
            path.write_text(str(k))
            assert fast(1.0) == k


def test_a_file_is_written_once_in_each_call(tmp_path):
    def f(x):
        with open(tmp_path / "log", "a") as file:
            file.write("call\n")
        return x

    fast = owl.compile(f)
    with pytest.warns(owl.CompileWarning, match="open"):
        fast(X), fast(X)
    assert (tmp_path / "log").read_text() == "call\n" * 2


def test_compiled_code_is_trusted_only_inside_a_custom_op():
    rand = ctypes.CDLL(None).rand
    fast = owl.compile(lambda x: x * rand())
    with pytest.warns(owl.CompileWarning, match="`rand`"):
        assert fast(1.0) != fast(1.0)
    op = owl.custom_op(lambda x: x * rand())
    fast = owl.compile(lambda x: op(x))
    assert fast(1.0) != fast(1.0)
    fast = owl.compile(lambda x: x * op(1.0))
    with pytest.warns(owl.CompileWarning, match="custom_op"):
        assert fast(1.0) != fast(1.0)


def test_an_error_that_the_function_handles_is_handled(traces):
    def f(a):
        try:
            return np.linalg.cholesky(a)[0, 0]
        except np.linalg.LinAlgError:
            return np.inf

    fast = owl.compile(f)
    assert [fast(k * np.eye(2)) for k in (4, 9, -1, 4)] == [2, 3, np.inf, 2]
    assert len(traces) == 1


def test_the_functions_own_error_is_raised_once_and_spoils_nothing(traces):
    history, size = [], [2]

    def f(x):
        if size[0] == 2:
            history.append("failed")
        return x + np.ones(size[0])

    fast = owl.compile(f)
    with pytest.raises(ValueError, match="broadcast"):
        fast(X)
    assert history == ["failed"]
    size[0] = 3
    assert_allclose(fast(X), X + 1)
    assert len(traces) == 1


def test_an_interrupted_trace_leaves_no_placeholder():
    big, history = np.ones((5000, 3)), []

    def f(x):
        history.append(big @ x)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        owl.compile(f)(X)
    assert type(big) is np.ndarray and not history


def test_threads_lose_no_side_effect():
    history = []

    def f(x):
        history.append(x + 0.0)
        for _ in range(500):
            x = x * 1.0
        return x

    fast = owl.compile(f)
    with pytest.warns(owl.CompileWarning), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fast, map(float, range(20)))) == list(range(20))
    assert sorted(history) == list(range(20))


@pytest.mark.parametrize("f", [lambda x: f"{x}", lambda x: {x.sum() > 0}, lambda x: lambda: x])
def test_other_results_come_from_the_plain_function(f):
    with pytest.warns(owl.CompileWarning):
        result = owl.compile(f)(X)
    assert result() is X if callable(result) else result == f(X)


def test_a_profiler_goes_on_afterwards():
    def marker():
        return sys.getprofile()

    with cProfile.Profile() as profile:
        owl.compile(lambda x: x * scipy.stats.norm.pdf(0))(X)
        marker()
    assert marker.__code__ in [entry.code for entry in profile.getstats()]


def test_a_graph_leaves_the_state_alone():
    space = script_with("history.append(x); calls += 1; return x + rng.normal()")
    owl.compile(space["f"]).graph(X)
    assert state_of(space) == state_of(script_with("pass"))


WRITES = {
    "slices": "a[1:] -= b[:-1]",
    "both": "a += 1; b *= a",
    "out": "np.sin(b, out=a)",
    "view": "row = a.T[0]; row *= 2",
    "ravel": "a.ravel()[0] = 100",
    "nothing": "a = a + 1",
}
ARRAYS = {
    "plain": lambda: np.arange(6.0).reshape(2, 3),
    "fortran": lambda: np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    "strided": lambda: np.arange(12.0).reshape(2, 6)[:, :3],
    "float32": lambda: np.arange(6, dtype=np.float32).reshape(2, 3),
    "swapped": lambda: np.arange(6, dtype=">f8").reshape(2, 3),
}


@pytest.mark.parametrize("statement", WRITES.values(), ids=WRITES)
def test_writes_reach_the_callers_arrays(statement):
    space = {"np": np}
    exec(f"def f(a, rest):\n    b = rest['b']\n    {statement}\n    return a.sum()", space)
    fast = owl.compile(space["f"])
    for make in ARRAYS.values():
        outcomes = []
        for f in (space["f"], fast):
            a, b = make(), make() + 1
            outcomes.append([f(a, {"b": b}), f(a, {"b": b}), *a.flat, *b.flat])
        assert_allclose(outcomes[1], outcomes[0], rtol=1e-6)


def test_an_array_without_axes_is_written_to_and_a_number_is_not():
    def step(t):
        t += 1
        return t

    fast, clock, number = owl.compile(step), np.array(0.0), np.float64(0)
    assert fast(clock) is clock and fast(clock) == clock == 2
    assert fast(number) == 1 and number == 0


def test_overlapping_arguments_see_each_others_writes():
    captured = np.ones(3)

    def f(a, b):
        a += 1
        return a + b + captured

    fast = owl.compile(f)
    both = np.zeros(6)
    assert_allclose(fast(both[::2], both[1::2]), 2)
    a = np.zeros(3)
    with pytest.warns(owl.CompileWarning, match="overlaps"):
        assert_allclose(fast(a, a), 3)
    assert_allclose(fast(captured, np.zeros(3)), 4)
    a.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fast(a, np.zeros(3))


def test_a_changed_container_reaches_the_caller():
    def step(state):
        state["x"] = state["x"] + 1

    state, fast = {"x": np.zeros(2)}, owl.compile(step)
    with pytest.warns(owl.CompileWarning, match="changes a list or a dict"):
        fast(state), fast(state)
    assert_array_equal(state["x"], [2, 2])


def test_a_derivative_still_works_on_a_copy():
    def f(x):
        x *= 2
        return x.sum()

    x = np.ones(2)
    assert_array_equal(owl.compile(owl.grad(f))(x), [2, 2])
    assert_array_equal(owl.grad(owl.compile(f))(x), [2, 2])
    assert_array_equal(x, [1, 1])


@pytest.mark.parametrize("sizes", ["range(960, 1000)", "range(999, 959, -1)"])
def test_traces_share_one_arena_which_goes_with_them(sizes):
    script = f"""
        import gc, tracemalloc, numpy as np, owl
        tracemalloc.start()
        f = owl.compile(owl.grad(lambda x: np.tanh(np.tanh(x @ x.T) @ x).sum()))
        one = f.graph(np.ones((1000, 9))).plan().peak_bytes
        for n in {sizes}:
            f(np.ones((n, 9)))
        held = tracemalloc.get_traced_memory()[0]
        del f
        gc.collect()
        print(held / one, (held - tracemalloc.get_traced_memory()[0]) / one)
    """
    held, freed = map(float, run_python(script).stdout.split())
    assert held < 3 and freed > 0.9


def test_a_call_that_is_made_only_for_its_error_is_kept():
    def is_positive(a):
        try:
            np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return False
        return True

    def validated(a, i):
        np.linalg.inv(a), a[i]
        return {"sum": a.sum(), "name": "total"}

    fast = owl.compile(lambda a: a.sum() if is_positive(a) else -np.inf)
    assert [fast(np.eye(2)), fast(-np.eye(2)), fast(np.eye(2))] == [2, -np.inf, 2]
    fast = owl.compile(validated)
    for _ in range(3):
        assert fast(np.eye(2), np.array([1])) == {"sum": 2, "name": "total"}
    assert len(fast.graph(np.eye(2), np.array([1])).outputs) == 1
    with pytest.raises(np.linalg.LinAlgError):
        fast(np.zeros((2, 2)), np.array([1]))
    with pytest.raises(IndexError):
        fast(np.eye(2), np.array([2]))


def test_a_broad_handler_sees_a_division_by_zero():
    def ratio(a, b):
        try:
            return a / b
        except Exception:
            return 0.0

    fast = owl.compile(ratio)
    assert [fast(1.0, 2.0), fast(1.0, 0.0)] == [0.5, 0]


def test_a_write_that_comes_before_an_error_is_made():
    def f(u):
        u += 1
        return np.linalg.inv(u)

    u = np.zeros((2, 2))
    with pytest.raises(np.linalg.LinAlgError):
        owl.compile(f)(u)
    assert_array_equal(u, 1)


def test_one_array_under_two_names():
    fast = owl.compile(lambda a, b: a + (a is b) + 2 * (b is X))
    first, second = X + 1, X + 2
    for _ in range(2):
        assert_array_equal(fast(first, second), first)
    with pytest.warns(owl.CompileWarning, match="two names"):
        assert_array_equal([fast(first, first), fast(first, X)], [first + 1, first + 2])


def test_a_number_that_is_formatted_is_itself():
    with pytest.warns(owl.CompileWarning, match="makes text"):
        assert owl.compile(lambda q: {f"q{q}": 2 * q})(0.5) == {"q0.5": 1}


def test_an_argument_may_be_captured_too():
    data = dataclasses.make_dataclass("Data", ["x"], frozen=True)(X)
    assert_array_equal(owl.compile(lambda x: x + data.x * (data == data))(X), 2 * X)
