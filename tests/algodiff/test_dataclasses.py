"""Dataclasses as containers, in the drivers, the loops and the optimisers."""

import copy
import enum
import functools
import itertools
from collections.abc import Callable
from dataclasses import InitVar, dataclass, field, replace

import numpy as np
import pytest
from support.arrays import assert_close

import owl
from owl import optimise

W = np.array([1.0, 2.0])


@dataclass
class Line:
    w: np.ndarray
    b: float = 0.5

    def at(self, x):
        return np.sum(self.w**2 * x) + self.b**2


@dataclass(frozen=True, slots=True)
class Slotted:
    w: np.ndarray
    b: float = 0.5
    at = Line.at


@dataclass(kw_only=True)
class Keywords:
    w: np.ndarray
    b: float = 0.5
    at = Line.at


@dataclass(frozen=True)
class Checked:
    w: np.ndarray
    scale: InitVar[float] = 1.0
    b: float = field(init=False)
    at = Line.at

    def __post_init__(self, scale):
        if np.shape(self.w) != (2,) or np.any(self.w < 0):
            raise ValueError("two positive weights")
        object.__setattr__(self, "b", 0.5 * scale)


class Mode(enum.IntEnum):
    FAST = 1


@dataclass
class Configured(Line):
    name: str = "line"
    depth: "int | None" = 2
    sizes: tuple[int, ...] = (1, 2)
    squash: Callable = np.tanh
    mode: Mode = Mode.FAST
    absent: np.ndarray | None = None
    is_on: bool = True
    labels: list = field(default_factory=lambda: ["a", "b"])
    tolerance: float = field(default=1e-3, metadata={"static": True})


class Extended(Line):
    def __init__(self, w):
        self.w, self.b, self.size = w, 0.5, len(w)

    @functools.cached_property
    def squares(self):
        return self.w**2

    def at(self, x):
        return np.sum(self.squares * x) + self.b**2


@dataclass(eq=False)
class Keyed(Line):
    __hash__ = object.__hash__


@pytest.fixture(params=[Line, Slotted, Keywords, Checked, Configured, Extended, Keyed])
def line(request):
    made = request.param(w=W.copy())
    made.at(1.0)  # which fills any cache
    return made


def loss(p):
    return -p.at(3.0)


@pytest.mark.parametrize("wrap", [lambda f: f, owl.compile])
@pytest.mark.parametrize("f", [loss, owl.checkpoint(loss)])
def test_gradient(line, f, wrap):
    gradient = wrap(owl.grad(f))
    for _ in range(2):
        slope = gradient(line)
        assert type(slope) is type(line)
        assert_close(slope.w, -6 * W)
        assert slope.b == -1


def test_the_other_drivers(line):
    hessian = owl.hessian(loss)(line)
    assert_close(hessian.w.w, -6 * np.eye(2))
    assert (hessian.b.b, hessian.w.b.shape) == (-2, (2,))
    assert_close(owl.jacobian(lambda p: p.w * p.b)(line).b, W)
    assert owl.jacobianv(loss)(line, line) == owl.jacobianv(loss)(line, {"w": W, "b": 0.5}) == -30.5
    assert_close(owl.hessianv(loss)(line, line).w, -6 * W)
    assert owl.laplacian(loss)(line) == -14
    y, pullback = owl.vjp(lambda p: p, line)
    assert_close(pullback(y)[0].w, W)
    assert not owl.grad(lambda p: loss(owl.stop_gradient(p)))(line).w.any()
    owl.check_grads(loss, line)


def test_vmap(line):
    slopes = owl.vmap(owl.grad(lambda p, x: p.at(x)), in_axes=(None, 0))(line, W)
    assert_close(slopes.w, 2 * np.outer(W, W))
    assert_close(owl.vmap(lambda p: p.w * p.b)(slopes), slopes.w)
    assert_close(owl.vmap(lambda p: p.w * p.b, in_axes=({"w": 0, "b": None},))(line), W / 2)
    back = owl.vmap(lambda p: p, in_axes=({"w": 0, "b": None},), out_axes={"w": 0, "b": None})(line)
    assert back.b == 0.5


def test_axes_may_be_a_dataclass():
    assert_close(owl.vmap(lambda p: p.w * p.b, in_axes=(Line(0, None),))(Line(W)), W / 2)
    for axes in ({"w": 0}, {"w": 0, "b": None, "c": 0}, (0, None), Slotted(0, None)):
        with pytest.raises(ValueError, match=r"a Line, or a dict with the keys \['w', 'b'\]"):
            owl.vmap(loss, in_axes=(axes,))(Line(W))


def test_optimiser(line):
    optimiser = optimise.Adam(0.1)
    step = owl.compile(lambda p, state: optimiser.update(p, owl.grad(loss)(p), state))
    plain = {"w": W, "b": 0.5}
    state, plain_state = optimiser.init(line), optimiser.init(plain)
    for _ in range(3):
        line, state = step(line, state)
        slope = owl.grad(lambda p: loss(Line(**p)))(plain)
        plain, plain_state = optimiser.update(plain, slope, plain_state)
    assert_close(line.w, plain["w"])
    assert_close(line.b, plain["b"])


def test_loops(line):
    def doubled(p):
        p = copy.copy(p)
        object.__setattr__(p, "w", 2 * p.w)
        return p

    def f(p):
        p, trail = owl.scan(lambda p, _: (doubled(p), p), p, length=2)
        p = owl.while_loop(lambda p: p.w[0] < 10, doubled, p)
        return np.sum(owl.cond(p.b > 0, doubled, lambda p: p, p).w) + np.sum(trail.w)

    assert f(line) == 35 * 3
    for gradient in (owl.grad(f), owl.compile(owl.grad(f))):
        assert_close(gradient(line).w, [35, 35])


def test_settings_are_passed_on():
    def f(p):
        assert (p.name, p.mode, p.is_on, p.labels) == ("line", Mode.FAST, True, ["a", "b"])
        assert p.tolerance == 1e-3
        return sum(p.squash(p.w).reshape(p.sizes).sum() for _ in range(p.depth))

    expected = replace(Configured(W), w=None, b=0)
    for gradient in (owl.grad(f), owl.compile(owl.grad(f))):
        slope = gradient(Configured(W))
        assert replace(slope, w=None) == expected
        assert (type(slope.depth), type(slope.tolerance)) == (int, float)
    assert owl.vmap(f)(Configured(np.ones((3, 2)), np.ones(3))).shape == (3,)


def test_an_int_is_differentiated_unless_it_is_declared_one():
    assert owl.grad(loss)(Line(np.array([1, 2]), 3)).b == -6
    assert_close(owl.grad(loss)(Line(np.array([1, 2]), 3)).w, -6 * W)


@dataclass
class State:
    line: Line
    count: int = 0
    name: str = "state"


def test_a_loop_carries_a_counter_past_a_gradient():
    def step(state, x):
        slope = owl.grad(lambda s: s.line.at(x))(state)
        state.line.w -= 0.1 * slope.line.w
        state.count += 1
        return state, None

    first = State(Line(W.copy()))
    last, _ = owl.scan(step, first, W)
    assert (last.count, last.name, first.count) == (2, "state", 0)
    assert_close(last.line.w, 0.8 * 0.6 * W)
    assert_close(first.line.w, W)


def test_a_scan_runs_along_the_arrays_of_a_dataclass():
    xs = State(Line(np.eye(2), W), count=3)
    total, _ = owl.scan(lambda total, x: (total + x.line.b * len(range(x.count)), None), 0.0, xs)
    assert total == 9


def test_a_setting_cant_change_in_a_loop():
    state = State(Line(W))
    with pytest.raises(TypeError, match=r"name='state'.* became .*name='other'"):
        owl.scan(lambda s, _: (replace(s, name="other"), None), state, length=2)
    with pytest.raises(TypeError, match="one nesting"):
        owl.vmap(lambda x: owl.cond(x > 1, lambda: Line(x), lambda: Slotted(x)))(W)


@dataclass
class Noisy:
    x: np.ndarray
    rng: np.random.Generator

    def moved(self):
        return replace(self, x=self.x + self.rng.normal())


def test_a_generator_in_a_field_draws_anew():
    draws = np.random.default_rng(0).normal(size=2)
    fresh = lambda x: Noisy(x, np.random.default_rng(0))  # noqa: E731
    assert_close(owl.scan(lambda s, _: (s.moved(), None), fresh(0.0), length=2)[0].x, draws.sum())
    assert_close(owl.vmap(Noisy.moved)(fresh(np.zeros(2))).x, draws)
    step = owl.compile(Noisy.moved)
    assert_close(step(step(fresh(np.zeros(1)))).x, [draws.sum()])


@dataclass
class Model:
    w: np.ndarray
    calls: int = 0
    log: list = field(default_factory=list)
    owner: object = None


def test_what_is_not_differentiated_stays_the_same_object():
    model, seen = Model(W), []
    model.owner = model

    def f(x, m):
        seen.append(m)
        return np.sum(x * m.w)

    owl.grad(f)(W, model)
    owl.vmap(f, in_axes=(0, None))(W, model)
    owl.vmap(lambda x, ms: f(x, ms[0]), in_axes=(0, None))(W, [model])
    owl.grad(owl.checkpoint(f))(W, model)
    owl.grad(owl.custom_op(f, vjp=lambda dy, y, x, m: (dy * m.w, None)))(W, model)
    seen.append(owl.grad(lambda x: (x, model), has_aux=True)(1.0)[1])
    assert [x is model for x in seen] == [True] * 6


def test_a_linked_structure_is_an_object():
    nodes = [Model(W) for _ in range(2000)]
    for node, following in itertools.pairwise(nodes):
        node.owner, node.log = following, nodes[:3]

    def f(x, m):
        return np.sum(x * m.owner.w)

    for g in (owl.checkpoint(f), owl.custom_op(f, jvp=lambda dx, y, x, m: dx[0] @ m.w)):
        assert_close(owl.grad(g)(W, nodes[0]), W)
    assert owl.compile(f)(W, nodes[0]) == 5
    assert_close(owl.vmap(f, in_axes=(0, None))(W, nodes[0]), 3 * W)


def test_aux():
    _, aux = owl.grad(lambda x: (x, State(Line(x * W))), has_aux=True)(2.0)
    assert type(aux.line.w) is np.ndarray
    assert (aux.count, aux.line.b) == (0, 0.5)


def test_a_checkpoint_may_change_its_dataclass():
    def advance(m):
        m.calls += 1
        m.log.append(np.sum(m.w))
        m.w = np.sin(m.w)

    def f(w, advance):
        model = Model(w)
        advance(model)
        advance(model)
        assert model.calls == 2
        return np.sum(model.w) + sum(model.log)

    assert_close(owl.grad(f)(W, owl.checkpoint(advance)), owl.grad(f)(W, advance))


@pytest.mark.parametrize("rule", ["jvp", "vjp"])
def test_custom_op(rule):
    def f(s, x):
        assert type(s.line.w) is np.ndarray
        return State(Line(s.line.w * x, s.line.b), name=s.name)

    def jvp(tangents, y, s, x):
        ds, dx = tangents
        return State(Line(ds.line.w * x + s.line.w * dx, ds.line.b))

    def vjp(dy, y, s, x):
        return {"line": Line(dy.line.w * x, dy.line.b)}, dy.line.w @ s.line.w

    scaled = owl.custom_op(f, **{rule: {"jvp": jvp, "vjp": vjp}[rule]})
    owl.check_grads(lambda p, x: loss(scaled(State(p), x).line), Line(W), 3.0)
    owl.check_grads(lambda x: loss(scaled(State(Line(W)), x).line), 3.0)
    assert owl.compile(scaled)(State(Line(W), name="x"), 2.0).name == "x"


def test_owls_own_dataclasses_and_arrays_are_not_opened():
    @dataclass
    class Wrapped:
        numbers: list

        def __array__(self, dtype=None, copy=None):
            return np.array(self.numbers, dtype)

    assert_close(owl.grad(lambda x: x @ x)(Wrapped([1.0, 2.0])), 2 * W)

    @dataclass
    class Trainer:
        w: np.ndarray
        optimiser: optimise.SGD
        slope: Callable

    trainer = Trainer(W, optimise.SGD(0.1), owl.grad(np.sin))
    result = owl.grad(lambda t: np.sum(t.w))(trainer)
    assert result.optimiser is trainer.optimiser
    assert result.slope is trainer.slope
