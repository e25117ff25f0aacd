"""Adapting changes nothing that worked, leaves no trace, and says what it can't cure."""

import builtins
import functools
import math
import pickle
import runpy
import threading

import numpy as np
import pytest
import scipy.linalg
from adapt import far_away
from numpy import ndarray
from numpy.testing import assert_allclose

import owl

RATE = 2.0
SETTINGS = {"step": 0.5}


class Grid:
    def __init__(self, start):
        self.start = start

    def points(self):
        values = np.empty(3)
        for i in range(3):
            values[i] = self.start + i * SETTINGS["step"]
        return values


def _state():
    parts = [far_away.helper.__code__, builtins.__import__, np.zeros, math.exp, scipy.linalg.expm]
    return [*parts, *(x for name, x in vars(far_away).items() if name != "calls")]


def _is_same(state):
    return list(map(id, state)) == list(map(id, _state()))


def test_outside_a_transformation_it_is_the_function():
    assert owl.adapt(lambda: np)() is np
    assert owl.adapt(far_away.helper).__name__ == "helper"
    assert pickle.loads(pickle.dumps(owl.adapt(math.exp)))(0.0) == 1


def test_it_decorates_methods():
    class Model:
        @owl.adapt
        def energy(self, x):
            return math.sin(x)

    assert owl.grad(Model().energy)(0.0) == 1


def test_writes_to_globals_are_kept(monkeypatch):
    def f(x):
        y = far_away.helper(x)
        far_away.exp = math.expm1
        return y

    monkeypatch.setattr(far_away, "exp", math.exp)
    calls = far_away.calls
    owl.grad(owl.adapt(f))(1.0)
    assert (far_away.calls, far_away.exp) == (calls + 1, math.expm1)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_no_trace(error):
    def f(x):
        from adapt.far_away import helper

        helper(x)
        raise error

    before = _state()
    with pytest.raises(error):
        owl.grad(owl.adapt(f))(1.0)
    assert _is_same(before)


def test_it_nests():
    inner = owl.grad(owl.adapt(far_away.helper))
    before, expected = _state(), owl.diff(inner)(1.0) + inner(1.0)
    assert_allclose(owl.grad(owl.adapt(lambda x: inner(x) + far_away.helper(x)))(1.0), expected)
    assert _is_same(before)


def test_a_thread_that_ends_first_takes_nothing_from_another():
    has_begun, may_end, results = threading.Event(), threading.Event(), []

    def slow(x):
        has_begun.set()
        assert may_end.wait(20)
        return far_away.helper(x)

    before, plain = _state(), far_away.helper(1.0)
    thread = threading.Thread(target=lambda: results.append(owl.grad(owl.adapt(slow))(1.0)))
    thread.start()
    assert has_begun.wait(20)
    expected = owl.grad(owl.adapt(far_away.helper))(1.0)
    assert far_away.helper(1.0) == plain
    assert type(far_away.new_buffer(2)) is np.ndarray
    may_end.set()
    thread.join()
    assert results == [expected]
    assert _is_same(before)


def test_arrays_of_constants_stay_numpys():
    made = []

    def table(size, step):
        values = np.empty(size)
        for i in range(size):
            values[i] = math.sin(i * step)
        return values

    def f(x):
        noise, total = np.zeros(3), np.ones(3)
        np.random.default_rng(0).random(out=noise)
        total += np.linspace(0, 1, 3)
        made.extend([noise, total, table(3, 0.5), np.exp(noise), np.eye(3).copy()])
        return np.sum(x * noise)

    owl.grad(owl.adapt(f))(1.0)
    assert list(map(type, made)) == [np.ndarray] * 5


def test_a_buffer_is_plain_or_not_as_its_object_is():
    def f(x):
        fixed = Grid(1.0).points()
        assert fixed.base is None  # which only NumPy's arrays have
        return fixed @ Grid(x).points()

    assert owl.grad(owl.adapt(f))(1.0) == 4.5


def test_a_buffer_that_compiled_code_fills_is_numpys():
    scales = [lambda: 2.0]  # of which the source doesn't tell whether it is traced

    def f(x):
        noise = np.empty(3)
        np.random.default_rng(0).random(out=noise)
        noise *= next(iter(scales))()
        return x * noise.sum()

    assert owl.grad(owl.adapt(f))(1.0) == f(1.0)


def test_stand_ins_pass_for_their_originals():
    names = {np.exp: "exp", math.sin: "sin"}

    def f(x):
        assert [names[np.exp], names[math.sin]] == ["exp", "sin"]
        assert isinstance(np.exp, np.ufunc)
        assert "exponential" in np.exp.__doc__
        assert pickle.loads(pickle.dumps(np.exp)) == np.exp
        return x

    owl.grad(owl.adapt(f))(1.0)


class Row(ndarray):
    def __new__(cls, size):
        return ndarray.__new__(cls, (size,))


class Duck:
    def __array_ufunc__(self, ufunc, method, *inputs):
        return 2.0 if ufunc is np.add else 3.0

    def __array_function__(self, function, types, args, kwargs):
        return 5.0 if function is not np.sum else 7.0


def _drawing_without_source():
    text = """def f(x):
        rng, noise, rows = np.random.default_rng(0), np.empty(4), np.eye(4)
        rng.standard_normal(out=noise)
        rng.shuffle(rows)
        return x * (noise @ rows @ np.arange(4))"""
    exec(text, namespace := {"np": np})
    return namespace["f"]


CHAIN = functools.reduce(lambda rest, i: (i, rest), range(3000), ())
WORKING = {
    "subclass": lambda x: x * len(Row(2)),
    "protocols": lambda x: x * np.add(Duck(), 1) * np.exp(Duck()) * np.sum(Duck()),
    "linked list": lambda x, chain=CHAIN: x * chain[0],
    "draws": _drawing_without_source(),
}


@pytest.mark.parametrize("name", WORKING)
def test_what_works_without_it_gives_the_same(name):
    f = WORKING[name]
    assert owl.grad(owl.adapt(f))(1.0) == owl.grad(f)(1.0)


def test_a_conversion_that_is_out_of_reach_is_named():
    def f(x):
        (convert,) = [float]
        return convert(x)

    with pytest.raises(TypeError, match="Call float by that name"):
        owl.grad(owl.adapt(f))(1.0)


def test_a_cache_is_not_taken_for_compiled_code():
    cached = functools.cache(math.exp)
    with pytest.raises(TypeError, match="unhashable"):
        owl.grad(owl.adapt(lambda x: cached(x)))(1.0)


def test_compiling_traces_once_and_notices_changes(monkeypatch):
    f = owl.compile(owl.grad(owl.adapt(lambda x: math.exp(RATE * float(x)))))
    assert f(0.0) == 2
    with monkeypatch.context() as patch:
        patch.setattr("owl._jit.compiled.Survey", None)  # the guard alone must do
        assert_allclose(f(1.0), 2 * math.exp(2))
    monkeypatch.setitem(globals(), "RATE", 3.0)
    assert f(0.0) == 3


def test_compiling_reads_no_source_file_on_the_functions_behalf(tmp_path):
    text = "import numpy as np\ndef f(x):\n a = np.random.default_rng(0).random(2) * np.ones(2)\n"
    (tmp_path / "script.py").write_text(text + " a[0] = x\n return a[0] ** 2")
    f = runpy.run_path(tmp_path / "script.py")["f"]
    assert owl.compile(owl.grad(owl.adapt(f)))(3.0) == 6


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda x: scipy.linalg.lapack.dpotrf(np.diag(x))[0].sum(), "scipy.linalg.lapack.dpotrf"),
        (lambda x: scipy.linalg.blas.dnrm2(x), "scipy.linalg.blas.dnrm2"),
        (lambda x: np.random.default_rng(0).gamma(x[0]), "gamma"),
    ],
)
def test_compiled_code_is_named(f, name):
    with pytest.raises(TypeError, match=rf"{name} \(.*line.*owl\.custom_op"):
        owl.grad(owl.adapt(f))(np.ones(2))


def _storing(x):
    buffer = np.zeros(2)
    buffer[:] = x
    return buffer.sum()


def _adding(x):
    buffer = np.zeros(2)
    buffer += x
    return buffer.sum()


@pytest.mark.parametrize(
    "f",
    [
        _storing,
        _adding,
        lambda x: math.exp(x[0]),
        lambda x: np.asarray(x, dtype=float).sum(),
        lambda x: np.array([x[0] * 1j]).imag.sum(),
        lambda x: np.linalg.det(np.array([[x[0], 1], [1, x[1]]])),
        lambda x: scipy.linalg.expm(np.diag(x)).sum(),
    ],
)
def test_each_error_that_it_cures_names_it(f):
    with pytest.raises(Exception, match=r"owl\.adapt"):
        owl.grad(f)(np.ones(2))
    assert np.isfinite(owl.grad(owl.adapt(f))(np.ones(2))).all()
