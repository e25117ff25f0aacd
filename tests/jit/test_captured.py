"""A compiled function sees the present value of all that it reads, and stays compiled.

Warnings are errors here, so none of these may fall back to running uncompiled.
"""

import argparse
import collections
import dataclasses
import enum
import functools
import importlib
import logging
import math
import operator
import os
import sys
import threading
import tracemalloc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.sparse.linalg
import scipy.stats
from numpy.testing import assert_allclose

import owl

X = np.array([0.5, -1.0, 2.0])

SCRIPT = """
class Base:
    factor = 1.0
    def helper(self, x): return self.factor * x

class Model(Base):
    def __init__(self): self.k, self.w, self.history = 1.0, np.ones(3), []
    def __call__(self, x): return self.k * x * self.w
    def helper(self, x): return super().helper(x) + 1
    def __getitem__(self, i): return self.w[i]
    @property
    def double(self): return 2 * self.k
    @functools.cached_property
    def table(self): return np.arange(3.0) * self.k
    @staticmethod
    def static(x): return k * x
    @classmethod
    def of_class(cls, x): return cls.factor * x

class Slotted:
    __slots__ = ("k",)

class Dynamic:
    def __getattr__(self, name): return config[name]

@dataclasses.dataclass(frozen=True)
class Settings:
    k: float = 1.0
    w: object = None

class Operator:
    shape, dtype, k = (3, 3), np.dtype(float), 1.0
    def matvec(self, v): return self.k * v

class Planet(enum.Enum):
    EARTH = [1.0]

class Mode(enum.Enum):
    ON = 1
    def scale(self): return k

def closure():
    c = 1.0
    def change(new):
        nonlocal c
        c = new
    return lambda x: c * x, change

def decorated(f):
    @functools.wraps(f)
    def wrapper(*args): return f(*args)
    return wrapper

def helper(x, a=1.0, *, b=1.0): return a * b * k * x
@decorated
def wrapped(x): return k * x
@functools.cache
def singleton(): return Model()
@functools.lru_cache(2)
def options(name): return {"k": 1.0}
@functools.singledispatch
def generic(kind, x): return x
@generic.register(str)
def _(kind, x): return k * x

Pair = collections.namedtuple("Pair", "k w")
k, n, name, w, big = 1.0, 1, "sin", np.ones(3), np.ones((5000, 3))
model, slotted, dynamic, settings = Model(), Slotted(), Dynamic(), Settings(1.0, np.ones(3))
slotted.k, linear, model.options, alias = 1.0, Operator(), {"k": 1.0}, {"k": 1.0}
same, series = [alias], pd.Series({"a": 1.0})
config, nested, pair = {"k": 1.0}, [{"a": (1, [np.ones(3)])}], Pair(1.0, np.ones(3))
long_list, long_dict = [1.0] * 1000, dict.fromkeys(range(1000), 1.0)
members, queue = {1}, collections.deque([1.0])
ordered = collections.OrderedDict(a=1.0, b=2.0)
space, parsed = types.SimpleNamespace(k=1.0), argparse.Namespace(k=1.0)
module = sys.modules["a_users_module"]
closed, change = closure()
partial, reference = functools.partial(helper, a=w), weakref.ref(model)
scaled, dot = functools.partial(np.multiply, w), w.dot
boxes, words = np.array([model, None]), np.array(["a", "b"])
masked = np.ma.array([1.0, 2.0], mask=[False, False])
frame = pd.DataFrame({"t": [1.0, 2.0, 3.0]})
sparse = scipy.sparse.eye_array(3, format="csr")
spline = scipy.interpolate.CubicSpline([0, 1, 2], [0.0, 1, 4])
prior = scipy.stats.norm(0.0, 1.0)
variable = owl.graph.var("v", ()); variable.assign(1.0)
graph = owl.graph.Graph([], [variable * 2])
inner, vectorised = owl.compile(helper), np.vectorize(lambda t: k * t)
checkpointed = owl.checkpoint(lambda x: k * x)
op = owl.custom_op(lambda x: k * x, vjp=lambda dy, y, x: (k * dy,))
lock, log, getter = threading.Lock(), logging.getLogger("quiet"), operator.attrgetter("k")

def imports(x):
    from a_users_module import k
    return k * x
def locked(x):
    with lock:
        log.debug("tracing")
        assert x.shape == (3,)
        return k * x
"""

# What f computes, and statements that each change its result.
CASES = [
    ("k * x", "k = 2.0", "k = 3.0", "k = 4", "k = np.float32(5)", "k = np.arange(3.0)"),
    ("x / np.copysign(1, k)", "k = -0.0", "k = 0.0"),
    ("x**n", "n = 2", "n = 3", "n = True"),
    ("getattr(np, name)(x)", "name = 'cos'"),
    ("math.exp(k) * x", "k = 2.0", "k = 3.0"),
    ("x if k > 0 else -x", "k = -1.0", "k = 1.0", "k = -2.0"),
    ("w @ x + w.mean()", "w[:] = 100", "w[0] = 7", "w = np.arange(3.0)", "w = np.ones(3, int)"),
    ("w.sum() * x", "w.shape = 3, 1; w[0] = 2", "w = np.ones(9)[::2]", "w[1] = 5"),
    ("np.asarray(w, float) * x", "w[0] = 2", "w[0] = 3"),
    ("(big @ x).sum()", "big[17] = 5", "big = big + 1", "big = big[:4000]"),
    ("(big.T @ (big[:, 0] * x[0])).sum()", "big[17] = 5", "big[18] = 6"),
    ("big.mean(0) * x", "big[17] = 5", "big[18] = 6"),
    ("(np.asarray(big) @ x).sum()", "big[17] = 5", "big[18] = 6"),
    ("big[17, 0] * x", "big[17] = 5", "big[17] = 6"),
    (
        "model(x)",
        "model.k = 2.0",
        "model.w[0] = 5",
        "model = Model()",
        "Model.__call__ = Base.helper",
    ),
    ("model.helper(x)", "Base.factor = 2.0", "model.factor = 3.0", "del model.factor"),
    ("model.helper(x)", "model.helper = np.sin", "model.__dict__ = {}", "Model.factor = 9.0"),
    ("model.helper(x)", "model.__class__ = Base"),
    ("model.double * x", "model.k = 2.0"),
    ("model.table * x", "del model.table; model.k = 2.0", "model.table[1] = 9"),
    ("model[0] * x", "model.w[0] = 2"),
    ("model.static(x)", "k = 2.0"),
    ("Model.of_class(x)", "Base.factor = 2.0"),
    ("Model().helper(x)", "Base.factor = 2.0"),
    ("getattr(model, 'extra', 1.0) * x", "model.extra = 2.0", "del model.extra"),
    ("getattr(model, name[0].replace('s', 'k')) * x", "model.k = 2.0"),
    ("vars(model)['k'] * x", "model.k = 2.0"),
    ("getter(model) * x", "model.k = 2.0"),
    ("eval('k') * x", "k = 2.0"),
    ("slotted.k * x", "slotted.k = 2.0", "slotted.k = 3.0"),
    ("dynamic.k * x", "config['k'] = 2.0"),
    ("settings.k * settings.w * x", "settings = Settings(2.0, w)", "settings.w[0] = 4"),
    ("dataclasses.astuple(settings)[0] * x", "settings = Settings(2.0, w)"),
    ("Mode.ON.scale() * x", "k = 2.0"),
    ("Planet.EARTH.value[0] * x", "Planet.EARTH.value[0] = 2.0"),
    ("scipy.sparse.linalg.cg(linear, np.ones(3))[0] * x", "linear.k = 2.0"),
    ("float('{0.k}'.format(model)) * x", "model.k = 2.0"),
    ("{'1.0': 5, '2.0': 7}.get(f'{k}', 1) * x", "k = 2.0", "k = 3.0"),
    ("series['a'] * x", "series['a'] = 2.0"),
    ("np.random.RandomState(n).rand(3) * x", "n = 2"),
    ("config['k'] * config.get('j', 1.0) * x", "config['j'] = 2.0", "config['k'] = 3.0"),
    ("config['k'] * len(config) * x", "config['j'] = 2.0"),
    ("config.get('k' + 'j' * n, 1) * x", "config['kj'] = 2.0"),
    ("alias['k'] * len(same[0]) * x", "alias['j'] = 2.0"),
    ("model.options['k'] * len(getattr(model, 'options')) * x", "model.options['j'] = 2.0"),
    ("sum(config.values()) * x", "config['k'] = 2.0", "config['j'] = 1.0", "del config['k']"),
    ("nested[-1]['a'][1][0] * x", "nested[0]['a'][1][0][0] = 2", "nested.append({'a': [0, [7]]})"),
    ("pair.k * pair.w * x", "pair.w[0] = 2", "pair = Pair(2.0, w)", "pair = Pair(3.0, w)"),
    ("sum(long_list) * x", "long_list[500] = 2.0", "long_list.pop()"),
    ("long_dict[500] * x", "long_dict[500] = 2.0"),
    ("len(members) * x", "members.add(2)"),
    ("queue[0] * x", "queue.appendleft(2.0)"),
    ("[*ordered.values()][0] * x", "ordered.move_to_end('a')"),
    ("space.k * parsed.k * x", "space.k = 2.0", "parsed.k = 2.0"),
    ("module.k * x", "module.k = 2.0"),
    ("imports(x)", "module.k = 2.0"),
    ("closed(x)", "change(2.0)", "change(3.0)"),
    ("helper(x)", "k = 2.0", "helper.__defaults__ = (2.0,)", "helper.__kwdefaults__['b'] = 2.0"),
    (
        "helper(x)",
        "helper = np.sin",
        "helper = lambda x: x",
        "helper.__code__ = (lambda x: -x).__code__",
    ),
    ("abs(x)", "abs = np.sin"),
    ("wrapped(x) + generic('a', x)", "k = 2.0"),
    ("singleton()(x)", "singleton().k = 2.0", "singleton.cache_clear()"),
    ("options('a')['k'] * x", "options('a')['k'] = 2.0"),
    ("partial(x) + scaled(x)", "w[0] = 2", "w[0] = 3"),
    ("dot(w) * x", "w[0] = 2"),
    ("reference()(x)", "model.k = 2.0"),
    ("boxes[0](x)", "model.k = 2.0", "boxes[0] = np.sin"),
    ("(words == 'a').sum() * x", "words[1] = 'a'"),
    ("masked.sum() * x", "masked[0] = 5", "masked[1] = np.ma.masked"),
    ("frame['t'].to_numpy() * x", "frame.loc[0, 't'] = 5.0", "frame['t'] = 7.0"),
    ("frame.query('t > @k')['t'].sum() * x", "k = 2.5"),
    ("sparse @ x", "sparse.data[0] = 2", "sparse *= 2"),
    ("spline(0.5) * x", "spline.c[...] *= 2"),
    ("prior.pdf(0.5) * x", "prior = scipy.stats.norm(0.0, 2.0)"),
    ("variable.eval() * x", "variable.assign(2.0)"),
    ("graph()[0] * x", "variable.assign(2.0)"),
    ("inner(x) + inner(w)", "k = 2.0", "k = 3.0"),
    ("vectorised([1.0, 2, 3]) * x", "k = 2.0", "k = 3.0"),
    ("checkpointed(x)", "k = 2.0", "k = 3.0"),
    ("op(x) + op(1.0)", "k = 2.0", "k = 3.0"),
    ("locked(x)", "k = 2.0"),
    ("float(os.environ.get('OWL_TEST_K', 1)) * x", "os.environ['OWL_TEST_K'] = '2'"),
]


@pytest.fixture
def script(monkeypatch):
    """The globals of a user's script."""
    module = types.ModuleType("a_users_module")
    module.k = 1.0
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setenv("OWL_TEST_K", "1")
    modules = (argparse, collections, dataclasses, enum, functools, logging, math, operator, os)
    modules += (owl, scipy, sys, threading, types, weakref)
    space = {"np": np, "pd": pd, "__name__": __name__} | {x.__name__: x for x in modules}
    exec(SCRIPT, space)
    return space


@pytest.mark.parametrize("driver", [lambda f: f, owl.jacobian], ids=["value", "jacobian"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_every_change_is_seen(case, driver, script, traces):
    f = driver(body := eval(f"lambda x: {case[0]}", script))
    fast, plain = owl.compile(f), []
    for change in ["pass", *case[1:]]:
        exec(change, script)
        results = [fast(X), fast(X)]
        count = len(traces)
        results += [fast(X), fast(X)]
        assert len(traces) == count
        plain.append(body(X))
        assert_allclose(results, [f(X)] * 4, rtol=1e-6)
    assert len({str(value) for value in plain}) > 1


@pytest.mark.parametrize(
    ("body", "change"),
    [
        ("k * x", "k = k + 1"),
        ("w * x", "w += 1"),
        ("model(x)", "model.w = model.w + 1; model.k += 1"),
        ("pair.k * pair.w * x", "pair = Pair(pair.k + 1, pair.w + 1)"),
        ("scaled(x)", "w += 1"),
        ("big[index] @ x", "index = index + 1"),
    ],
)
def test_what_keeps_changing_becomes_an_input(body, change, script, traces):
    script["index"] = np.arange(4)
    script["big"] += np.arange(5000)[:, None]
    f = eval(f"lambda x: {body}", script)
    fast = owl.compile(f)
    for _ in range(50):
        assert_allclose(fast(X), f(X))
        exec(change, script)
    assert len(traces) == 2


def test_what_is_not_read_may_change(script, traces):
    fast = owl.compile(eval("lambda x: model(x)", script))
    for i in range(50):
        script["model"].history.append(i)
        script.update(x=i, k=i, w=iter([]))
        assert_allclose(fast(X), X)
    assert len(traces) == 1


def test_a_state_that_returns_is_not_traced_again(script, traces):
    fast = owl.compile(eval("lambda x: x**n", script))
    for n in [1, 2, 3] * 20:
        script["n"] = n
        assert_allclose(fast(X), X**n)
    assert len(traces) == 3


def test_an_int_that_never_repeats_is_reported_and_compiles_once_it_settles(script, traces):
    fast = owl.compile(eval("lambda x: x * n", script))
    with pytest.warns(owl.CompileWarning, match="`n`, which changes too often") as caught:
        for n in range(100):
            script["n"] = n
            assert_allclose(fast(X), X * n)
    count = len(traces)
    assert len(caught) == 1 and count < 20
    for _ in range(3):
        assert_allclose(fast(X), X * 99)
    assert len(traces) == count + 1


def test_objects_are_arguments_too(script, traces):
    fast = owl.compile(lambda settings, x: settings.k * settings.w * x)
    for i in range(50):
        assert_allclose(fast(script["Settings"](float(i), X + i), X), i * (X + i) * X)
    assert len(traces) == 2


def test_a_method_can_be_decorated():
    class Line:
        def __init__(self, slope):
            self.slope = slope

        @owl.compile
        def at(self, x):
            return self.slope * x

    first, second = Line(2.0), Line(3)
    assert [first.at(1.0), second.at(1.0), first.at(2.0)] == [2, 3, 4]
    first.slope = 5.0
    assert first.at(1.0) == 5


def test_the_methods_of_a_named_tuple_are_followed(script):
    exec("class Point(Pair):\n    def norm(self): return k * self.w", script)
    fast, point = owl.compile(lambda point: point.norm()), script["Point"](1.0, X)
    fast(point)
    script["k"] = 2.0
    assert_allclose(fast(point), 2 * X)


def test_equal_objects_are_not_mistaken_for_each_other(script):
    def with_op(model):
        op = owl.custom_op(lambda x: model.k * x)
        return lambda x: (op(x), model)

    first, second = script["Model"](), script["Model"]()
    fast = owl.compile(lambda f, x: f(x))
    fast(with_op(first), X)
    first.k = 9.0
    y, model = fast(with_op(second), X)
    assert model is second
    assert_allclose(y, X)


def test_a_large_array_is_not_copied():
    data = np.ones((100_000, 10))
    fast = owl.compile(owl.grad(lambda w: np.sum((data @ w) ** 2)))
    tracemalloc.start()
    fast(np.ones(10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 2
    data[:] = 2
    assert_allclose(fast(np.ones(10)), 8e6)


def test_tracing_leaves_every_place_as_it_was(script):
    f = eval("lambda x: model(x) + pair.w * k + (big @ x)[0] + scaled(x)", script)
    fast = owl.compile(f)
    fast(X)
    exec("k = 2.0; model.k = 2.0; pair.w[0] = 2; w[0] = 2", script)
    before = dict(script), dict(vars(script["model"])), script["scaled"].args
    fast(X)
    assert all(script[name] is x for name, x in before[0].items())
    assert all(vars(script["model"])[name] is x for name, x in before[1].items())
    assert script["scaled"].args is before[2]


def test_other_threads_never_meet_a_placeholder():
    data, seen, stop = np.ones((5000, 3)), set(), threading.Event()

    def f(x):
        for _ in range(500):
            x = x * 1.0
        return (data @ x).sum()

    def look():
        while not stop.wait(1e-4):
            seen.add(type(data))

    with ThreadPoolExecutor(1) as pool:
        looking = pool.submit(look)
        while not seen:
            stop.wait(1e-3)
        try:
            assert owl.compile(f)(X) == 7500
        finally:
            stop.set()
        looking.result()
    assert seen == {np.ndarray}


def test_a_graph_is_a_snapshot_of_the_present(script):
    fast = owl.compile(eval("lambda x: k * x", script))
    fast(X)
    script["k"] = 2.0
    graph = fast.graph(X)
    script["k"] = 3.0
    assert_allclose(graph(X)[0], 2 * X)


def test_an_installed_package_may_be_the_users_own(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "my_physics.py").write_text("G = 1.0\ndef force(x): return G * x\n")
    monkeypatch.syspath_prepend(folder)
    physics = importlib.import_module("my_physics")
    monkeypatch.setitem(sys.modules, "my_physics", physics)
    fast = owl.compile(lambda x: physics.force(x))
    for physics.G in (1.0, 2.0, 3.0):
        assert_allclose(fast(X), physics.G * X)


def test_a_plot_costs_nothing_unless_it_is_drawn():
    def f(x, plot):
        if plot:
            figure.gca().plot([0, 1])
        return 2 * x

    fast, figure = owl.compile(f), matplotlib.figure.Figure()
    assert_allclose(fast(X, False), 2 * X)
    with pytest.warns(owl.CompileWarning):
        fast(X, True), fast(X, True)
    assert len(figure.gca().lines) == 2


def test_a_long_chain_of_objects_needs_no_recursion():
    last = first = types.SimpleNamespace(k=1.0, rest=None)
    for _ in range(5000):
        first = types.SimpleNamespace(k=1.0, rest=first)

    def f(x):
        link = first
        while link.rest:
            link = link.rest
        return link.k * x

    fast = owl.compile(f)
    fast(X)
    last.k = 2.0
    assert_allclose(fast(X), 2 * X)


def test_what_the_function_does_not_read_may_change(traces):
    config = {"k": 2.0, "step": 0, "history": []}
    model = types.SimpleNamespace(activation="sin", options=config, history=[])

    def f(x):
        return config["k"] * getattr(np, model.activation)(x) * model.options.get("gain", 1)

    fast = owl.compile(f)
    for config["step"] in range(40):
        config["history"].append(fast(X))
        model.history.append(1)
    assert len(traces) == 1
    assert_allclose(config["history"][-1], f(X))
