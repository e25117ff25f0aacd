"""Code that asks what a traced value is, or that owl can't see into, is right or refused."""

import functools
import importlib
import numbers
import random
from collections import abc

import numpy as np
import pytest
from numpy.random import shuffle as mix
from scipy import integrate, optimize
from scipy.sparse.linalg import aslinearoperator
from support.arrays import assert_close, assert_same
from support.differences import check_derivatives
from support.processes import run_python

import owl
import owl.numpy as onp

X = np.array([0.5, 1.5, 2.5])
KINDS = [
    np.ndarray, np.generic, np.floating, np.float32, np.float64, np.complexfloating, float, int,
    complex, list, numbers.Complex, numbers.Real, numbers.Integral, abc.Iterable,
    abc.Sized, abc.Sequence, abc.Container,
]  # fmt: skip


def by_compile(f, x):
    return owl.compile(f)(x)


def by_vmap(f, x):
    return owl.vmap(f)(np.stack([x, x]))[0]


def by_vjp(f, x):
    return owl.vjp(f, x)[0]


EVERY = [by_vjp, by_vmap, by_compile]


@functools.singledispatch
def dispatched(x):
    return 0


dispatched.register(np.ndarray, lambda x: 1)
dispatched.register(float, lambda x: 2)


def answers(x):
    has = [hasattr(x, name) for name in ("__iter__", "__len__", "dtype")]
    return np.array([*(isinstance(x, kind) for kind in KINDS), *has, dispatched(x)], float)


@pytest.mark.parametrize("run", EVERY)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "part",
    [lambda x: x, lambda x: x[0], np.sum, lambda x: x[0] * 1j, lambda x: x[0] > 0, np.argmax],
)
def test_questions_of_type_are_answered_as_for_the_plain_value(run, dtype, part):
    x = X.astype(dtype)
    assert_same(run(lambda x: answers(part(x)), x), answers(part(x)))


@pytest.mark.parametrize("run", [by_vjp, by_compile])
@pytest.mark.parametrize("part", [lambda x: x, lambda x: 2 * x, np.exp, lambda x: x > 0])
def test_a_python_float_stays_one(run, part):
    assert_same(run(lambda x: answers(part(x)), 0.5), answers(part(0.5)))


def test_a_view_without_axes_is_an_array():
    assert_same(by_vjp(lambda x: answers(x[..., 0]), X), answers(X[..., 0]))


def test_a_library_that_would_make_nan_of_a_traced_float_refuses_it():
    with pytest.raises(TypeError):
        owl.grad(pytest.importorskip("mpmath").mpf)(1.0)


def test_a_node_is_no_array():
    assert not isinstance(owl.graph.var("x", 2), np.ndarray)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: ((x > 0) + (x > 1)) * x,
        lambda x: ((x > 0) - (x < 0)) * x,
        lambda x: -(x > 0) * x + ~(x > 0) + abs(x < 3),
        lambda x: sum(x > edge for edge in (0, 1, 1.5, 3)) ** 2 / 4 * x,
        lambda x: (((x > 0) & (x < 3)) + (x == 2) + True) * x,
        lambda x: x * (x > 0) * np.ones(2, np.float32),
        lambda x: np.float32([1, 2]) * ((x > 0) + (x > 1)) + x,
        lambda x: (np.greater(x, 0) + np.greater(x, 1)) * x,
        lambda x: np.where(x > 0, x, 0) + (np.array([True, False]) + (x > 0)),
    ],
)
@pytest.mark.parametrize("x", [2.0, -1.0, np.float64(2)])
def test_comparisons_of_python_floats_count_as_pythons_do(f, x):
    try:
        expected = np.asarray(f(x))
    except TypeError:  # NumPy's booleans have no minus
        return
    for run in (by_vjp, by_compile, lambda f, x: by_compile(lambda x: by_vjp(f, x), x)):
        assert_same(np.asarray(run(f, x)), expected)


ROWS = np.arange(12.0).reshape(6, 2)


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize(
    "shuffle",
    [
        mix,
        lambda y: functools.partial(np.random.default_rng(0).shuffle)(y),
        lambda y: [*map(np.random.RandomState(0).shuffle, [y])],
        lambda y: np.random.default_rng(0).shuffle(y, axis=1),
        lambda y: np.random.default_rng(0).permuted(y, out=y),
    ],
)
def test_a_shuffle_that_would_duplicate_rows_is_refused(shuffle):
    np.random.seed(0)  # noqa: NPY002
    with pytest.raises((TypeError, NotImplementedError), match=r"permutation|ndarray|numpy array"):
        owl.grad(lambda x: shuffle(x) or x.sum())(ROWS)


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.random.default_rng(0).shuffle(y := x.flatten()) or y,
        lambda x: random.Random(0).shuffle(y := x * 1) or y,
        lambda x: np.random.default_rng(0).shuffle(rows := list(x)) or np.stack(rows),
        lambda x: np.random.default_rng(0).permutation(x),
        lambda x: np.random.default_rng(0).permutation(x[:, 0]),
        lambda x: np.random.default_rng(0).permuted(x, axis=0),
        lambda x: np.random.default_rng(0).choice(x, 3),
    ],
)
def test_other_shuffles_are_numpys(f):
    assert_same(by_vjp(f, ROWS), f(ROWS))


def bowl(t, k):
    return (t - k) ** 2 + t**4


def cubic(t, k):
    return t**3 + t - k


SEARCHES = [
    lambda k: optimize.golden(bowl, (k,)),
    lambda k: optimize.brent(bowl, (k,)),
    lambda k: optimize.fminbound(bowl, -3, 3, (k,)),
    lambda k: optimize.fminbound(np.cos, 0, k),
    lambda k: optimize.bracket(bowl, args=(k,))[0],
    lambda k: optimize.minimize_scalar(bowl, args=(k,)).x,
    lambda k: optimize.minimize_scalar(bowl, bounds=(-3, 3), args=(k,)).x,
    lambda k: optimize.brute(bowl, [(-3, 3)], (k,), finish=None),
    *(
        lambda k, solve=solve: solve(cubic, 0, 3, (k,))
        for solve in (optimize.bisect, optimize.brentq, optimize.ridder, optimize.toms748)
    ),
    lambda k: optimize.brentq(np.cos, 0, k),
    lambda k: optimize.newton(cubic, 1.0, args=(k,)),
    lambda k: optimize.newton(cubic, 1.0, lambda t, k: 3 * t**2 + 1, (k,)),
    lambda k: optimize.newton(cubic, np.ones(2), args=(k,))[0],
    lambda k: optimize.root_scalar(cubic, (k,), x0=0.5, x1=2).root,
    lambda k: optimize.fixed_point(lambda t: np.cos(t) / k, 1.0),
    lambda k: optimize.fixed_point(lambda t: np.cos(t) / k, 1.0, method="iteration"),
    lambda k: optimize.fsolve(cubic, 0.5, (k,))[0],
    lambda k: optimize.least_squares(cubic, 0.5, args=(k,)).x[0],
    lambda k: optimize.curve_fit(lambda t, a: a * t * k, X, X)[0][0],
    *(
        lambda k, method=method: optimize.minimize(bowl, 0.5, (k,), method).x[0]
        for method in ("BFGS", "Nelder-Mead", "Powell", "L-BFGS-B", "SLSQP", "COBYLA", "TNC")
    ),
    lambda k: integrate.quad(bowl, 0, 1, (k,))[0],
    lambda k: integrate.quad(np.cos, 0, k)[0],
    lambda k: integrate.quad_vec(bowl, 0, 1, args=(k,))[0],
    lambda k: integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0]).y[0, -1],
    lambda k: integrate.odeint(lambda y, t: -k * y, [1.0], [0, 1])[1, 0],
]


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("driver", [owl.grad, owl.diff])
def test_scipys_searches_are_refused_with_the_cure(search, driver):
    with pytest.raises(TypeError, match="implicit derivative"):
        driver(search)(2.0)


@pytest.mark.parametrize("search", SEARCHES[::4])
def test_they_are_refused_in_a_batch_too(search):
    with pytest.raises(TypeError, match="custom_op"):
        owl.vmap(search)(X + 2)


@pytest.mark.parametrize(
    "f",
    [
        optimize.rosen,
        lambda x: aslinearoperator(np.diag(X)) @ x,
        lambda x: integrate.trapezoid(x**2),
        lambda x: integrate.fixed_quad(lambda t: np.exp(x[0] * t), 0, 1)[0],
        lambda x: x * optimize.golden(bowl, (2.0,)),
        lambda x: x * optimize.brentq(owl.grad(lambda t: bowl(t, 2) * (t > -9)), 0, 3),
        lambda x: x * optimize.brentq(lambda t: cubic(t, 2) * (x[0] > 0), 0, 3),
    ],
)
def test_scipys_formulas_and_untraced_searches_are_unharmed(f):
    assert_close(by_vjp(f, X), f(X))
    check_derivatives(f, X)


P = np.polynomial


@pytest.mark.parametrize(
    "f",
    [
        lambda p: np.poly1d(p)(2.0),
        lambda p: np.poly1d([p[0], p[1], p[2]])(2.0),
        lambda p: (P.Polynomial(p[::-1]) * P.Polynomial([1, 1]))(2.0),
        lambda p: (P.Chebyshev(p[::-1]) + 1)(2.0),
        lambda p: P.polynomial.polymul(p[::-1], [1.0, 1]).sum(),
        lambda p: onp.polynomial.legendre.legadd(p[::-1], [1.0]).sum(),
    ],
)
def test_a_polynomial_keeps_the_slopes_of_its_zeros_or_is_refused(f):
    for kept in ([1.0, 0, 0], [1.0, 0, 2]):
        check_derivatives(f, np.array(kept))
    with pytest.raises(TypeError, match=r"np\.polyval"):
        owl.grad(f)(np.array([0.0, 1, 2]))


def test_a_constant_polynomial_takes_traced_points():
    line = np.poly1d([3, 2])
    assert_same(owl.grad(lambda x: np.sum(np.polyval(line, x) + line(x)))(X), [6.0, 6, 6])


def test_a_polynomial_of_zeros_can_be_evaluated():
    assert_same(owl.grad(lambda p: P.Polynomial(p)(2.0))(np.zeros(3)), [1.0, 2, 4])


CUBE = np.arange(12.0).reshape(2, 3, 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, xp: xp.c_[x[0] * CUBE, CUBE],
        lambda x, xp: xp.c_[x, 0:3, np.ones((3, 2))],
        lambda x, xp: xp.c_[x[0], 1, x[None]],
        lambda x, xp: xp.r_[x.astype(np.float32), 1.5, 2],
        lambda x, xp: xp.r_[x[0] : x[2] : 4j, 0],
        lambda x, xp: xp.r_["0,2", x, x * x],
        lambda x, xp: xp.r_["1,2,0", x, 0:3],
        lambda x, xp: xp.r_["-1", x[0] * CUBE, CUBE],
        lambda x, xp: xp.c_["0,3,1", x * 1j, x].imag,
    ],
)
@pytest.mark.parametrize("run", EVERY)
def test_r_and_c(f, run):
    assert_same(run(lambda x: f(x, onp), X), f(X, np))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.sum(0, None, None, True),
        lambda x: x.clip(1),
        lambda x: x.clip(max=2, min=1),
        lambda x: x.clip(1, 2, x * 0),
        lambda x: x.compress([True, False, True], 0, x[:2] * 0),
        lambda x: x.astype(np.float32, "C", "same_kind", True, False),
        lambda x: x.std(0, None, None, 1),
        lambda x: x.take([5], 0, None, "clip"),
        lambda x: x[None].dot(x, x[:1] * 0),
        lambda x: (y := x * 1).put([7], x[:1], "wrap") or y,
    ],
)
def test_methods_take_what_an_ndarrays_do(f):
    assert_close(by_vjp(f, X), f(X), 1e-6)


@pytest.mark.parametrize(
    "name",
    ["numpy.random", "numpy.lib.stride_tricks", "scipy.sparse.csgraph", "scipy.linalg.lapack"],
)
def test_other_submodules_are_the_originals(name):
    original = importlib.import_module(name)
    assert importlib.import_module(f"owl.{name}") is original
    assert original.__spec__.name == name


def test_imports_from_the_drop_ins():
    script = """
        import owl, pytest
        from owl.numpy import *
        from owl.numpy.linalg import *
        from owl.scipy.special import *
        from owl.numpy.polynomial.chebyshev import chebval
        from owl.scipy.optimize import brentq
        import owl.scipy.sparse.linalg, owl.numpy.polynomial.legendre as legendre
        assert owl.scipy.sparse.linalg.spsolve and owl.numpy.polynomial.legendre is legendre
        pytest.raises(ModuleNotFoundError, __import__, "owl.numpy.no_such_thing")
        print(owl.grad(lambda x: det(array([[x, 0], [0, chebval(2.0, [0, x])]])))(3.0).round(9))
    """
    done = run_python(script)
    assert done.stdout.strip() == "12.0", done.stderr


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("run", [lambda f: f, owl.compile])
def test_items_are_python_floats(run, dtype):
    def f(x):
        p, q = x.tolist()
        return p * ((2 * p > 0) + (q > 0) + (x[0].item() > 0)) * np.float32(1)

    value, slope = run(owl.value_and_grad(f))(np.ones(2, dtype))
    assert (value, value.dtype, slope.tolist()) == (3, np.float32, [3, 0])


@pytest.mark.parametrize("f", [lambda p: p.integ(), lambda p: p.deriv(0).integ(2)])
def test_the_polynomial_zero_takes_no_shortcut(f):
    with pytest.raises(TypeError, match="drop a leading coefficient"):
        owl.grad(lambda c: f(np.polynomial.Polynomial(c))(2.0))(np.zeros(1))
