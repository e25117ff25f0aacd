"""Dataclasses among the arguments and the results of a compiled function."""

import copy
import dataclasses
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from support.arrays import assert_close

import owl
from owl._jit import compiled, trace

X = np.array([1.0, 2.0])
GAIN = [1.0]


@dataclass
class State:
    x: np.ndarray
    v: np.ndarray
    dt: float = 0.5
    name: str = "state"
    shape: tuple[int, ...] = (2,)
    notes: list = field(default_factory=list)

    def stepped(self):
        return replace(self, x=self.x + self.dt * self.v) if self.dt > 0 else self

    @property
    def energy(self):
        return GAIN[0] * self.v @ self.v


def state(**changes):
    return replace(State(X.copy(), X.copy()), **changes)


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def counting(*args, **kwargs):
        calls.append(None)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, counting)
    return calls


def test_a_stream_of_states_is_traced_and_surveyed_once(monkeypatch):
    traces = counted(monkeypatch, trace.Trace, "__init__")
    surveys = counted(monkeypatch, compiled, "Survey")
    step, first = owl.compile(State.stepped), state()
    last = first
    for _ in range(40):
        last = step(last)
    assert_close(last.x, 21 * X)
    assert (len(traces), len(surveys)) == (1, 1)
    assert (last.dt, last.name, last.shape) == (0.5, "state", (2,))
    assert last.notes is first.notes
    assert len(step.graph(first).inputs) == 2


def test_floats_that_vary_become_inputs(monkeypatch):
    traces = counted(monkeypatch, trace.Trace, "__init__")
    step, s = owl.compile(lambda s: replace(s, dt=s.dt + 1, x=s.x * s.dt)), state(dt=1.0)
    for _ in range(6):
        s = step(s)
    assert_close(s.x, 720 * X)
    assert len(traces) == 2


def test_f_may_branch_on_a_float_and_select_by_a_mask():
    step = owl.compile(State.stepped)
    for dt in (0.5, -1.0, 2.0, 0.5):
        assert_close(step(state(dt=dt)).x, state(dt=dt).stepped().x)
        assert step(state(dt=dt)).dt == dt
    pick, s = owl.compile(lambda s: s.x[s.v]), state(v=X > 1)
    assert_close(pick(s), [2])
    s.v[0] = True
    assert_close(pick(s), X)


def test_every_change_between_calls_is_seen(monkeypatch):
    def f(s):
        return s.energy * s.dt + len(s.name) + len(s.notes) + getattr(s, "extra", 0)

    fast, s = owl.compile(f), state()
    for change in (
        lambda: None,
        lambda: s.v.fill(3),
        lambda: setattr(s, "dt", 2.0),
        lambda: setattr(s, "name", ""),
        lambda: s.notes.append(1),
        lambda: setattr(s, "extra", X),
        lambda: monkeypatch.setitem(globals(), "GAIN", [2.0]),
        lambda: monkeypatch.setattr(State, "energy", 7.0),
    ):
        change()
        assert_close(fast(s), f(s))


def test_a_write_to_an_array_reaches_the_caller():
    @owl.compile
    def push(s):
        s.x += s.v
        return s

    s = state()
    assert push(push(s)).x is s.x
    assert_close(s.x, 3 * X)


@pytest.mark.parametrize(
    "change",
    [
        lambda s: setattr(s, "x", s.x + 1),
        lambda s: setattr(s, "dt", s.dt + 1),
        lambda s: setattr(s, "extra", 1),
        lambda s: s.notes.append(1),
    ],
)
def test_f_may_change_it_but_then_runs_uncompiled(change):
    fast, s, expected = owl.compile(change), state(), state()
    with pytest.warns(owl.CompileWarning, match="changes"):
        fast(s)
    change(expected)
    assert repr(vars(s)) == repr(vars(expected))


@pytest.mark.parametrize("copied", [replace, lambda s: dataclasses.replace(s), copy.copy])
def test_a_copy_of_a_captured_one_has_its_present_fields(copied):
    s = state()
    fast = owl.compile(lambda x: (x, copied(s)))
    for number in (1.0, 2.0, 3.0):
        s.v, s.name = number * X, str(number)
        result = fast(X)[1]
        assert result is not s
        assert (result.v[0], result.name) == (number, str(number))


def test_a_captured_one_is_returned_itself():
    s = state()
    assert owl.compile(lambda x: (x, s))(X)[1] is s


def test_each_result_is_new():
    make = owl.compile(lambda x: State(x, x))
    make(X).notes.append(1)
    assert make(X).notes == []


@dataclass
class Filter:
    taps: np.ndarray

    def __call__(self, x):
        return x * (2 if self.taps[0] > 1 else 3)


@dataclass
class Solver:
    taps: np.ndarray

    @owl.compile
    def solve(self, x):
        return x * (2 if self.taps[0] > 1 else 3)


@dataclass(eq=False)
class Key:
    taps: np.ndarray


@dataclass
class Table:
    x: np.ndarray
    taps: np.ndarray = field(metadata={"static": True})


def test_what_is_more_than_data_stays_an_object():
    key = Key(X.copy())
    factors = {key: 2}
    for holder, f in [
        (Filter(X.copy()), owl.compile(lambda f, x: f(x))),
        (Solver(X.copy()), Solver.solve),
        (Table(X, X.copy()), owl.compile(Filter.__call__)),
        (key, owl.compile(lambda k, x: x * (factors.get(k, 0) if k.taps[0] > 1 else 3))),
    ]:
        assert_close(f(holder, X), 3 * X)
        holder.taps[0] = 5
        assert_close(f(holder, X), 2 * X)


def test_identity_and_cycles():
    default, looped = state(), state()
    looped.notes.append(looped)
    assert_close(owl.compile(lambda s: s.notes[0].x + s.v)(looped), 2 * X)
    fast = owl.compile(lambda s: s.x * (s is default))
    assert_close(fast(state()), 0 * X)
    with pytest.warns(owl.CompileWarning, match="uses `is`"):
        assert_close(fast(default), X)


def test_frozen():
    step = owl.compile(State.stepped, frozen=True)
    assert_close(step(step(state())).x, 2 * X)
