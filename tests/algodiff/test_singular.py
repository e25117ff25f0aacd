"""Derivatives at singular points, however they are taken. A warning that is not expected fails."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import owl
from owl import graph
from owl import maths as M
from owl.scipy import special

A = np.array([[1.0, 2], [3, 4], [5, 7]])
SELECT = np.array([[0.0, 1], [0, 2]])
GAPS = np.array([[1.0, 2], [np.nan, 1], [3, np.inf]])
POINTS = np.array([[0.0, 0], [3, 4]])
BOUNDS = np.array([np.inf, 1])
norm = np.linalg.norm


def forward(f):
    return lambda x: np.stack([owl.jacobianv(f)(x, v) for v in np.eye(len(x))], -1)


def reverse(f):
    def rows(x):
        y, pullback = owl.vjp(f, x)
        basis = np.eye(np.size(y)).reshape(-1, *np.shape(y))
        return np.stack([pullback(v)[0] for v in basis]).reshape(*np.shape(y), -1)

    return rows


def from_tape(f):
    """As a Jacobian is tall, it is found by sweeping a tape forwards."""
    return lambda x: owl.jacobian(lambda x: np.stack([f(x)] * len(x)))(x)[0]


def mapped(g):
    return lambda x: owl.vmap(g)(np.stack([x, x]))[1]


def through_graph(g, change=lambda built: built):
    return lambda x: change(owl.compile(g).graph(x))(x)[0]


def lazily(g):
    def evaluated(x):
        variable = graph.var("x", x.shape)
        variable.assign(x)
        return g(variable).eval()

    return evaluated


def reloaded(built):
    return pickle.loads(pickle.dumps(built.optimise()))


FIRST = {
    "reverse": owl.grad,
    "forward": forward,
    "tape": from_tape,
    "compiled": lambda f: owl.compile(owl.grad(f)),
    "compiled-forward": lambda f: owl.compile(forward(f)),
    "compiled-tape": lambda f: owl.compile(from_tape(f)),
    "of-compiled": lambda f: owl.grad(owl.compile(f)),
    "vmap": lambda f: mapped(owl.grad(f)),
    "vmap-forward": lambda f: mapped(forward(f)),
    "compiled-vmap": lambda f: owl.compile(mapped(owl.grad(f))),
    "checkpoint": lambda f: owl.grad(owl.checkpoint(f)),
    "checkpoint-forward": lambda f: forward(owl.checkpoint(f)),
    "saved": lambda f: through_graph(owl.grad(f), reloaded),
    "replayed": lambda f: (
        lambda x: mapped(lambda z, g=owl.compile(owl.grad(f)).graph(x): g(z)[0])(x)
    ),
    "lazy": lambda f: lazily(owl.grad(f)),
}
SECOND = {
    "hessian": owl.hessian,
    "forward-reverse": lambda f: forward(owl.grad(f)),
    "reverse-reverse": lambda f: reverse(owl.grad(f)),
    "forward-forward": lambda f: forward(forward(f)),
    "reverse-forward": lambda f: reverse(forward(f)),
    "compiled": lambda f: owl.compile(owl.hessian(f)),
    "compiled-reverse": lambda f: owl.compile(reverse(owl.grad(f))),
    "vmap": lambda f: mapped(owl.hessian(f)),
    "checkpoint": lambda f: owl.hessian(owl.checkpoint(f)),
}


def each(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=table)


def distances(x):
    return x[:, None] - x


def rotated(spectrum):
    q, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(len(spectrum),) * 2))
    return q * spectrum @ q.T


def symmetric(x):
    return np.stack([x[0] * np.array([1.0, 0]) + x[1] * np.array([0, 1.0]), x[1:]])


def matrix_log(x):
    w, v = np.linalg.eigh(symmetric(x))
    return ((v * np.log(w)) @ v.T)[0, 1]


def polar_factor(x):
    u, _, vh = np.linalg.svd(x.reshape(2, 2))
    return (u @ vh)[0, 1]


def matrix_square(x):
    w, v = np.linalg.eig(x.reshape(2, 2))
    return ((v * w**2) @ np.linalg.inv(v))[0, 1].real


def product_of_eigenvalues(x):
    return np.linalg.eigvals(x.reshape(2, 2)).prod().real


HARMLESS = {
    "badly-scaled": (
        lambda x: product_of_eigenvalues(x * [1, 1e9, 1e-9, 1]),
        [1, 2, 3, 4],
        [4, -3, -2, 1],
    ),
    "where": (lambda x: np.where(x > 0.5, np.sqrt(x), 1).sum(), [-1, 0, 4], [0, 0, 0.25]),
    "where-inside": (lambda x: np.cos(np.sqrt(np.where(x > 1, x, 0))).sum(), [0, 1], [0, 0]),
    "entropy": (lambda x: np.where(x > 0, x * np.log(x), 0).sum(), [0, 1], [0, 1]),
    "slice": (lambda x: np.log(x)[1:].sum(), [0, 2], [0, 0.5]),
    "gather": (lambda x: np.sin(1 / x)[[1, 1]].sum(), [0, 1], [0, -2 * np.cos(1)]),
    "cumsum": (lambda x: np.cumsum(np.sqrt(x))[0], [4, 0], [0.25, 0]),
    "weight": (lambda x: np.sum(np.sqrt(x) * [0, 1]), [0, 4], [0, 0.25]),
    "number": (lambda x: 0 * np.sqrt(x[0]) + x[1], [0, 4], [0, 1]),
    "mask": (lambda x: np.sum((x > 1) * np.sqrt(x)), [0, 4], [0, 0.25]),
    "dot": (lambda x: np.sqrt(x) @ SELECT[0], [0, 4], [0, 0.25]),
    "matvec": (lambda x: np.sum((SELECT @ np.sqrt(x)) ** 2), [0, 4], [0, 5]),
    "matmul": (lambda x: np.sum(np.sqrt(np.stack([x, x])) @ SELECT.T), [0, 4], [0, 1.5]),
    "zero-row": (lambda x: np.sum((SELECT.T @ x) ** 0.25), [1, 0], [0.25, 0.5]),
    "zero-data": (lambda p: np.sum((np.arange(2) / p[0]) ** p[1]), [1, 0.5], [-0.5, 0]),
    "missing-data": (lambda x: ((GAPS @ x) ** 2)[0], [1, 1], [6, 12]),
    "solve": (lambda x: np.linalg.solve(A[:2], np.sqrt(x) * np.eye(2))[0, 1], [0, 4], [0, 0.25]),
    "maximum": (lambda x: np.maximum(np.log(x), -1).sum(), [0, 2], [0, 0.5]),
    "maximum-inside": (lambda x: np.sum(np.maximum(x, 0) ** 0.25), [-1, 1], [0, 0.25]),
    "clip": (lambda x: np.arccos(np.clip(x, -1, 1)).sum(), [2, 0], [0, -1]),
    "relu": (lambda x: np.sum(M.relu(x) ** 0.25), [-1, 1], [0, 0.25]),
    "relu-factor": (lambda x: np.sum(M.relu(x - 1) * np.sqrt(x)), [0, 4], [0, 2.75]),
    "max": (lambda x: np.log(x).max(), [0, 2], [0, 0.5]),
    "logistic": (lambda x: np.sum(1 / (1 + np.exp(-x))), [-800, 0], [0, 0.25]),
    "logistic-scaled": (lambda x: x[1] / (x[1] + np.exp(-x[0] / x[1])), [-800, 1], [0, 0]),
    "sech": (lambda x: np.sum(1 / np.cosh(x) ** 2), [800, 400], [0, 0]),
    "gompertz": (lambda x: np.sum(np.exp(-np.exp(x)) + np.tanh(2**x)), [2000], [0]),
    "partition": (lambda x: 1 / np.exp(x).sum(), [800, 1], [0, 0]),
    "over-zero": (lambda x: np.sum(np.exp(-x[0] / np.arange(2))), [1], [-np.exp(-1)]),
    "hill": (lambda p: np.sum(1 / (1 + (p[0] / np.arange(2)) ** p[1])), [1, 0.5], [-0.125, 0]),
    "open-bound": (lambda x: np.sum(np.exp(-((BOUNDS - x[0]) ** 2))), [0], [2 * np.exp(-1)]),
    "impossible-state": (
        lambda x: special.logsumexp(special.logsumexp(x[:, None] + np.array([0, -np.inf]), 0)),
        [1, 1],
        [0.5, 0.5],
    ),
    "weighted-length": (lambda x: np.sqrt((x - POINTS) ** 2 @ [1, 1]).sum(), [0, 0], [-0.6, -0.8]),
    "length-scale": (
        lambda x: np.sqrt(distances(x[:2]) ** 2 / x[2] ** 2).sum(),
        [0, 1, 2],
        [-1, 1, -0.5],
    ),
    "bessel": (lambda x: np.sum(1 / np.i0(x)), [800], [0]),
    "p-norm": (lambda x: norm(x, 3), [0, 0], [0, 0]),
    "distances": (lambda x: np.sqrt(distances(x) ** 2).sum(), [0, 1, 3], [-4, 0, 4]),
    "half-power": (lambda x: np.sum(np.sum((x - POINTS) ** 2, 1) ** 0.5), [0, 0], [-0.6, -0.8]),
    "products": (lambda x: np.sqrt(x[0] * x[0] + 2 * x[1] * x[1]), [0, 0], [0, 0]),
    "inner": (lambda x: np.sqrt(x @ x) + np.sqrt(np.einsum("i,i", x, x)), [0, 0], [0, 0]),
    "rows": (lambda x: np.sqrt(np.einsum("ij,ij->i", *[x - POINTS] * 2)).sum(), [3, 4], [0.6, 0.8]),
    "mean-square": (lambda x: np.sqrt(np.mean(x**2)) + x.std(), [0, 0], [0, 0]),
    "cos-of-length": (lambda x: np.cos(np.sqrt(np.sum(x**2))), [0, 0], [0, 0]),
    "root-of-abs": (lambda x: np.sum(np.sqrt(abs(x)) + abs(x) ** 0.25), [0, 1], [0, 0.75]),
    "root-squared": (lambda x: np.sum(np.sqrt(x) ** 2 + x * np.square(x**0.5)), [0, 1], [1, 3]),
    "complex": (lambda x: np.sqrt(x + 0j)[1:].real.sum(), [0, 4], [0, 0.25]),
}

# Smooth, and with these gradients, which the chain rule can't find.
SINGULAR = {
    "cos-sqrt": (lambda x: np.cos(np.sqrt(x)).sum(), [0, 0], [-0.5, -0.5]),
    "cancelled": (lambda x: np.sum(np.exp(np.sqrt(x)) + np.exp(-np.sqrt(x))), [0], [1]),
    "cancelled-once": (lambda x: np.sum(np.exp(s := np.sqrt(x)) - s), [0], [0.5]),
    "complex": (lambda x: np.cos(np.sqrt(x + 0j)).real.sum(), [0], [-0.5]),
    "cos-abs-sqrt": (lambda x: np.cos(abs(np.sqrt(x))).sum(), [0], [-0.5]),
    "cube-root": (lambda x: np.sum((x**3) ** (1 / 3)), [0], [1]),
    "cbrt": (lambda x: np.sum(np.cbrt(x) ** 3), [0], [1]),
    "softplus": (lambda x: np.log1p(np.exp(x)).sum(), [800], [1]),
    "logsumexp": (lambda x: np.log(np.exp(x).sum()), [800], [1]),
    "pole": (lambda x: np.sum(1 / (1 + 1 / x)), [0], [1]),
    "exp-log": (lambda x: np.exp(np.log(x)).sum(), [0], [1]),
    "pole-through-exp": (lambda x: np.sum(1 / np.exp(-np.log(x))), [0], [1]),
    "logsumexp-of-logs": (lambda x: special.logsumexp(np.log(x)), [0, 1], [1, 1]),
    "log-loss": (lambda x: -np.log(1 / (1 + np.exp(-x))).sum(), [-800], [-1]),
    "log-sech": (lambda x: np.log(1 / np.cosh(x)).sum(), [800], [-1]),
    "poisson": (lambda x: np.exp(special.xlogy(1, x) - x).sum(), [0], [1]),
    "critical-damping": (product_of_eigenvalues, [0, 1, -1, -2], [-2, 1, -1, 0]),
    "jordan": (product_of_eigenvalues, [1, 1, 0, 1], [1, 0, -1, 1]),
    "nearly-repeated": (matrix_log, [2, 0, 2 + 1e-14], [0, 0.5, 0]),
    "arccos": (lambda x: np.sum(np.arccos(x) ** 2), [1], [-2]),
    "matmul": (lambda x: np.cos(SELECT @ np.sqrt(x)).sum(), [1, 0], [0, -2.5]),
    "inner": (lambda x: np.sqrt(x) @ np.sqrt(x), [0, 1], [1, 1]),
    "eigh": (matrix_log, [1, 0, 1], [0, 1, 0]),
    "eigh-scaled": (matrix_log, [2, 0, 2], [0, 0.5, 0]),
    "svd": (polar_factor, [1, 0, 0, 1], [0, 0.5, -0.5, 0]),
    "eig": (matrix_square, [1, 0, 0, 1], [0, 2, 0, 0]),
}

EXACT_HESSIANS = {
    "abs": (lambda x: np.sum(abs(x) ** 2), [0, 1], 2 * np.eye(2)),
    "square": (lambda x: np.sum(np.square(abs(x)) + M.sqr(abs(x))), [0, 1], 4 * np.eye(2)),
    "power": (lambda x: np.power(abs(x), 2.0).sum(), [0, 1], 2 * np.eye(2)),
    "product": (lambda x: np.sum(abs(x) * abs(x)), [0, 1], 2 * np.eye(2)),
    "element": (lambda x: abs(x)[0] ** 2, [0, 0], np.diag([2, 0])),
    "complex": (lambda x: abs(x[0] + 2j * x[1]) ** 2, [0, 0], np.diag([2, 8])),
    "hypot": (
        lambda x: np.hypot(x[0], x[1]) ** 2 + np.hypot(x[0], 0) ** 2,
        [0, 0],
        np.diag([4, 2]),
    ),
    "norm": (lambda x: norm(A @ x - A.sum(1)) ** 2, [1, 1], 2 * A.T @ A),
    "norms": (
        lambda x: np.sum(norm(x - POINTS, axis=1, keepdims=True) ** 2),
        [0, 0],
        4 * np.eye(2),
    ),
    "4-norm": (lambda x: norm(x, 4), [0, 1], np.zeros((2, 2))),
    "complex-norm": (lambda x: norm(1j * x) ** 2, [0, 0], 2 * np.eye(2)),
    "fourth-power": (lambda x: norm(x) ** 4 + np.sum(np.sqrt(x) ** 4), [0, 0], 2 * np.eye(2)),
    "root-of-sum": (lambda x: np.sqrt(np.sum(x**2)) ** 2, [0, 0], 2 * np.eye(2)),
    "std": (lambda x: x.std() ** 2, [1, 1], [[0.5, -0.5], [-0.5, 0.5]]),
    "where": (
        lambda x: np.where(x > 0.5, np.sqrt(x) * x, 1).sum(),
        [-1, 0, 4],
        np.diag([0, 0, 0.375]),
    ),
    "where-later": (lambda x: np.sum(np.where(x > 0.5, x**1.5, 1) ** 2), [0, 1], np.diag([0, 6])),
    "huber": (lambda x: np.where(abs(x) < 1, x**2, 2 * abs(x) - 1).sum(), [0, 2], np.diag([2, 0])),
    "logistic": (lambda x: np.sum(1 / (1 + np.exp(-x))), [-800, 0], np.zeros((2, 2))),
    "polynomial": (lambda x: np.sum(x ** np.arange(4)), [0] * 4, np.diag([0, 0, 2, 0])),
    "prod": (np.prod, [0, 0, 3], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
    "sinc": (lambda x: np.sinc(x).sum(), [0], [[-(np.pi**2) / 3]]),
    "logaddexp": (lambda x: np.logaddexp(x[0], x[1]), [1, 1], [[0.25, -0.25], [-0.25, 0.25]]),
    "logsumexp": (special.logsumexp, [1, 1], [[0.25, -0.25], [-0.25, 0.25]]),
}

SINGULAR_HESSIANS = {
    "cos-abs": (lambda x: np.cos(abs(x)).sum(), [0], [[-1]]),
    "cos-norm": (lambda x: np.cos(norm(x)), [0, 0], -np.eye(2)),
    "cos-hypot": (lambda x: np.cos(np.hypot(x[0], x[1])), [0, 0], -np.eye(2)),
    "cos-length": (lambda x: np.cos(np.sqrt(x @ x)), [0, 0], -np.eye(2)),
    "sinc-norm": (lambda x: np.sinc(norm(x) / np.pi), [0, 0], -np.eye(2) / 3),
    "cubed-norm": (lambda x: norm(x) ** 3, [0, 0], np.zeros((2, 2))),
    "scaled": (lambda x: np.sum((abs(x) / 2) ** 2), [0], [[0.5]]),
    "abs-of-square": (lambda x: abs(x**2).sum(), [0], [[2]]),
    "root-of-fourth": (lambda x: np.sqrt(x**4).sum(), [0], [[2]]),
    "norm-of-squares": (lambda x: norm(x**2), [0], [[2]]),
    "softplus": (lambda x: np.sum(np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))), [0], [[0.25]]),
    "matern": (lambda x: np.sum((1 + abs(x)) * np.exp(-abs(x))), [0], [[-1]]),
    "eigvalsh": (
        lambda x: np.sum(np.linalg.eigvalsh(symmetric(x)) ** 2),
        [1, 0, 1],
        np.diag([2, 4, 2]),
    ),
    "svdvals": (
        lambda x: np.sum(np.linalg.svdvals(x.reshape(2, 2)) ** 2),
        [1, 0, 0, 1],
        2 * np.eye(4),
    ),
}


def assert_true_or_nan(derivative, x, true):
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = derivative(np.array(x, float))
    assert_allclose(np.where(np.isnan(found), true, found), true, atol=1e-12)
    warned = [w for w in caught if w.category is owl.SingularityWarning]
    assert bool(warned) == np.isnan(found).any()
    assert all(w.filename == __file__ for w in warned)


@each("driver", FIRST)
@each("f, x, true", HARMLESS)
def test_a_known_zero_wins_quietly(driver, f, x, true):
    assert_allclose(driver(f)(np.array(x, float)), true, atol=1e-12)


@each("driver", FIRST)
@each("f, x, true", SINGULAR)
def test_a_computed_zero_does_not(driver, f, x, true):
    assert_true_or_nan(driver(f), x, true)


@each("driver", SECOND)
@each("f, x, true", EXACT_HESSIANS)
def test_exact_second_derivatives(driver, f, x, true):
    assert_allclose(driver(f)(np.array(x, float)), true, atol=1e-12)


@each("driver", SECOND)
@each("f, x, true", SINGULAR_HESSIANS)
def test_second_derivatives_through_a_kink(driver, f, x, true):
    assert_true_or_nan(driver(f), x, true)


@pytest.mark.parametrize("wrap", [lambda f: f, owl.compile])
@pytest.mark.parametrize("mode", [owl.diff, owl.grad])
@pytest.mark.parametrize("f", [lambda x: x * np.sqrt(x), lambda x: x**0.5 * x])
def test_a_number_times_its_root(f, mode, wrap):
    assert [wrap(mode(f))(x) for x in np.array([0.0, 4.0])] == [0, 3]
    assert [wrap(mode(mode(f)))(x) for x in np.array([0.0, 4.0])] == [np.inf, 0.375]
