"""Adapting reaches the code that a function calls, however that has got its libraries."""

import cmath
import dataclasses
import functools
import math
import sys
import types
from math import exp

import numpy as np
import pytest
import scipy.stats
from adapt import far_away
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq

import owl

BASE = np.arange(3.0)
REAL = float
STATE = {"level": 0.0}
TABLE = {"first": [math.sin], "second": (math.cos,)}
SPLINE = CubicSpline(np.arange(5.0), np.arange(5.0) ** 3)
PRIOR = scipy.stats.norm(1.0, 2.0)
DENSITY = scipy.stats.gamma.pdf
squared = functools.partial(lambda power, x: power(x, 2), math.pow)


class Shape:
    link = math.tanh
    inverse = staticmethod(math.atanh)

    def __init__(self, size):
        self.size, self.root = size, math.sqrt

    @property
    def area(self):
        return math.log1p(self.size)

    def __abs__(self):
        return self.root(self.size)

    def __call__(self):
        return self.link(self.size) + self.inverse(float(self.size))

    def copy(self):
        return Shape(math.exp(self.size))


@dataclasses.dataclass(slots=True)
class Slotted:
    function: object


def closed_over():
    from math import erf

    return lambda x: erf(x)


@functools.cache
def cached():
    return lambda x: math.cosh(x)


def by_default(x, first=math.exp, *, second=math.log):
    return first(x) + second(x)


def importing(x):
    import math as local

    from adapt.far_away import helper
    from numpy import empty

    buffer = empty(1)
    buffer[0] = local.exp(x)
    return buffer[0] + helper(x)


def generating(x):
    yield from map(float, [x, x * x])


def writing_to_a_copy(x):
    values = BASE.copy()
    values[1] = x
    return BASE.dot(values) ** 2


def writing_to_a_result(x):
    kernel = np.exp(-(np.subtract.outer(BASE, BASE) ** 2)) / 2
    kernel[np.diag_indices(3)] += x
    return np.linalg.det(kernel)


def writing_elsewhere(x):
    mine, theirs, state = np.ones(2), far_away.new_buffer(2), far_away.Filter()
    theirs[0] = x
    state.covariance[0, 1] = x
    return far_away.fill(mine, x) * theirs.sum() * state.covariance.sum()


def writing_indirectly(x):
    held = {"rows": [np.zeros(2), np.linspace(0, 1, 2)]}
    for row in held["rows"]:
        row += x
    out, counts, raw = np.empty(3), np.zeros(2), np.ndarray(2)
    np.multiply(BASE, x, out=out)
    np.add.at(counts, [0, 0], x)
    raw.fill(x)
    return np.prod(held["rows"]) + out @ out + counts @ raw


class Lazy:
    buffer = None

    def store(self, value):
        if self.buffer is None:
            self.buffer = np.zeros(2)
        self.buffer[0] = value
        return self.buffer.sum()


def writing_later(x):
    lazy, state = Lazy(), types.SimpleNamespace(level=np.linspace(0, 1, 2))
    state.level[0] = x
    return lazy.store(1.0) + lazy.store(x) * state.level.sum()


def _store(x):
    STATE["level"] = x


def writing_by_a_global(x):
    values = np.zeros(2)
    _store(x)
    values[0] = STATE["level"]
    _store(0.0)
    return values @ values


def _scaled(factor):
    values = np.zeros(2)
    values[0] = factor
    return values


def converting_by_other_names(x, number=float):
    convert = np.float64
    kind = float
    assert isinstance(1.0, kind)
    return sum([convert(y) for y in (x, x * x)]) * number(x) * REAL(x)


def writing_to_a_conversion(x):
    counts, flat = np.arange(3).astype(float), BASE.flatten()
    counts[1] = flat[1] = x
    return counts @ flat


def calling_back(x):
    root = brentq(lambda y: math.exp(y) - 2 - x, 0, 5, xtol=1e-14)
    return root + quad(lambda t: math.sin(float(x) * t), 0, 1)[0]


closure, slotted = closed_over(), Slotted(math.expm1)
namespace = {}
exec(
    "import math, numpy\ndef f(x):\n a = numpy.ones(2)\n a[0] = math.exp(x)\n return a @ a",
    namespace,
)

PROGRAMS = {
    "module": lambda x: far_away.helper(x),
    "imported name": lambda x: exp(x),
    "itself": math.exp,
    "class": lambda x: Shape(x).area + abs(Shape(x)) + Shape(x)() + Shape(x).copy().size,
    "closure": closure,
    "slot": lambda x: slotted.function(x),
    "cache": lambda x: cached()(x),
    "defaults": by_default,
    "partial": squared,
    "table": lambda x: TABLE["first"][0](x) * TABLE["second"][0](x),
    "imports": importing,
    "generator": lambda x: math.fsum(generating(x)),
    "no source": namespace["f"],
    "copy": writing_to_a_copy,
    "conversion": writing_to_a_conversion,
    "other names": converting_by_other_names,
    "result": writing_to_a_result,
    "elsewhere": writing_elsewhere,
    "indirectly": writing_indirectly,
    "global": writing_by_a_global,
    "later": writing_later,
    "parameter": lambda x: _scaled(2.0) @ _scaled(x) * x,
    "solvers": calling_back,
    "complex": lambda x: abs(cmath.sqrt(complex(x, x * x)) + complex(x)),
    "scipy's objects": lambda x: SPLINE(x) + PRIOR.logpdf(x) + DENSITY(x, 2.0),
    "type": lambda x: x**3 if type(x) in (float, np.float64) else x,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_slopes_match_differences(name):
    f, x, step = PROGRAMS[name], 0.6, 1e-4
    below, at, above = f(x - step), f(x), f(x + step)
    adapted = owl.adapt(f)
    for driver in (owl.value_and_grad, owl.value_and_diff):
        assert_allclose(driver(adapted)(x), (at, (above - below) / (2 * step)), rtol=1e-6)
    assert_allclose(owl.diff(owl.grad(adapted))(x), (above - 2 * at + below) / step**2, rtol=1e-4)


@pytest.mark.parametrize("name", ["class", "defaults", "table", "copy", "no source", "complex"])
def test_it_compiles_and_batches(name):
    slope, xs = owl.grad(owl.adapt(PROGRAMS[name])), np.array([0.3, 0.6])
    expected, compiled = [slope(x) for x in xs], owl.compile(slope)
    assert_allclose([compiled(x) for x in xs], expected)
    assert_allclose(owl.vmap(slope)(xs), expected)


def test_functions_among_the_arguments():
    slope = owl.grad(owl.adapt(lambda x, options: options["f"](x)))
    for f in (math.sin, closure, far_away.helper):
        assert_allclose(slope(0.5, {"f": f}), (f(0.5 + 1e-6) - f(0.5 - 1e-6)) / 2e-6, rtol=1e-7)


def test_code_that_changes_between_calls():
    link = math.sin
    slope = owl.grad(owl.adapt(lambda x: link(x)))
    assert slope(0.0) == 1
    link = math.cos
    assert slope(0.0) == 0
    link = closure
    assert_allclose(slope(0.0), 2 / math.sqrt(math.pi))


def test_a_class_that_changes_between_calls(monkeypatch):
    def rounded(x):
        return REAL(x)

    first, second = (owl.value_and_grad(owl.adapt(f)) for f in (rounded, lambda x: rounded(x)))
    for f, kind in ((first, float), (second, np.float32), (first, float)):
        monkeypatch.setitem(globals(), "REAL", kind)
        assert float(f(0.1)[0]) == float(kind(0.1))


def test_rules_that_run_in_a_reverse_pass():
    sine = owl.custom_op(math.sin, vjp=lambda dy, y, x: (dy * math.cos(x),))
    assert_allclose(owl.grad(owl.grad(owl.adapt(sine)))(1.0), -math.sin(1.0))


def test_a_module_that_is_first_imported_inside(tmp_path, monkeypatch):
    (tmp_path / "newcomer.py").write_text("import math\ndef f(x):\n    return math.sinh(x)")
    monkeypatch.syspath_prepend(tmp_path)

    def f(x):
        import newcomer

        return newcomer.f(x)

    assert owl.grad(owl.adapt(f))(0.0) == 1
    assert sys.modules.pop("newcomer").math is math


def test_steps_checkpoints_and_callbacks_in_the_reverse_pass():
    calls = []

    def gap(y, a):
        calls.append(None)  # so that it is called back, and not recorded
        return math.exp(y) - float(a)

    def f(x):
        last, _ = owl.scan(lambda c, _: (math.sin(c), None), x, np.zeros(2))
        return brentq(gap, -5, 5, args=(owl.checkpoint(lambda y: exp(y) ** 2)(last),), xtol=1e-14)

    expected = 2 * math.cos(math.sin(0.5)) * math.cos(0.5)
    assert_allclose(owl.grad(owl.adapt(f))(0.5), expected)
    _, pull = owl.vjp(owl.adapt(f), 0.5)
    assert_allclose(pull(1.0), expected)


def test_scikit_learns_kernels():
    kernels = pytest.importorskip("sklearn.gaussian_process.kernels")
    kernel, points = 2.0 * kernels.RBF(1.5) + kernels.WhiteKernel(0.3), BASE[:, None]
    matrix = owl.adapt(lambda theta: kernel.clone_with_theta(theta)(points))
    assert_allclose(owl.jacobian(matrix)(kernel.theta), kernel(points, eval_gradient=True)[1])
