"""The drop-in modules, and the calls that NumPy doesn't pass on."""

import copy
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
from support.arrays import assert_close, assert_same
from support.differences import check_batching, check_derivatives
from support.processes import run_python

import owl
import owl.numpy as onp
import owl.scipy.linalg
from owl.numpy.linalg import solve
from owl.scipy import special

X = np.array([0.3, -1.2, 0.7])
DATA = np.array([[0.5, 1.0, -2.0], [1.5, 0.25, 1.0]])


def test_outside_a_derivative_they_are_the_originals():
    assert type(onp.zeros(2)) is type(onp.exp(X)) is type(onp.r_[X, 1]) is np.ndarray
    assert onp.asarray(X) is X
    assert (onp.pi, onp.float32, onp.random) == (np.pi, np.float32, np.random)
    assert onp.linalg.LinAlgError is np.linalg.LinAlgError
    assert onp.add.reduce([1, 2]) == 3
    assert special.logsumexp(X) == scipy.special.logsumexp(X)
    assert owl.scipy.linalg.schur is scipy.linalg.schur
    assert owl.scipy.sparse.csgraph is scipy.sparse.csgraph
    assert "einsum" in dir(onp)
    assert pickle.loads(pickle.dumps(onp.sin))(1.0) == np.sin(1.0)
    with pytest.raises(AttributeError, match="no_such_thing"):
        _ = onp.no_such_thing


def test_scipy_loads_on_first_use():
    script = "import sys, owl.scipy.special, owl.scipy.linalg; print('scipy' in sys.modules)"
    assert run_python(script).stdout.strip() == "False"


def buffers(x, xp):
    total = 0
    made = [xp.zeros(3), xp.ones(3), xp.eye(3)[1], xp.linspace(0, 1, 3) ** 2, xp.exp(DATA[0]),
            xp.array([1.0, 2, 3]), xp.copy(DATA[1]), xp.r_[1.0, 2, 3], xp.full(3, 2.0),
            xp.meshgrid(DATA[0], [1.0])[0][0], xp.zeros_like(DATA[0])]  # fmt: skip
    for buffer in made:
        buffer[1:] += x[:2] ** 2
        xp.add.at(buffer, [0, 0], x[1:])
        total = total + buffer * x
    return total


def plain_data_goes_anywhere(x, xp):
    grid, plain = xp.linspace(0.1, 1, 3), np.ones(3)
    plain += grid
    plain[:2] = xp.sort_complex(grid).real[:2] * float(grid[0])
    return x * plain * scipy.special.kolmogorov(grid) * scipy.linalg.norm(grid)


@pytest.mark.parametrize(
    "f",
    [
        buffers,
        plain_data_goes_anywhere,
        lambda x, xp: xp.exp([x[0], 1.0]) + xp.logaddexp(0, DATA.dot(x)),
        lambda x, xp: xp.linalg.inv([[x[0], 1], [2, x[1]]]),
        lambda x, xp: xp.r_[0, x, x[0], 1:3] + xp.c_[x, [1, 2, 3]].sum(),
        lambda x, xp: xp.vectorize(lambda a, b: a * a + b)(x, DATA),
        lambda x, xp: xp.apply_along_axis(lambda row: row * x, 1, DATA),
        lambda x, xp: xp.piecewise(DATA, [DATA > 0.7], [lambda t: t * x[0], 2]),
        lambda x, xp: (xp.array([[x[0], 1j * x[1]], [0, 1]]) @ xp.asarray(x[1:], complex)).imag,
        lambda x, xp: xp.maximum.reduce([x, DATA[0]], 0) + xp.multiply(x, 2, xp.zeros(3)),
    ],
)
def test_what_needs_the_drop_in(f):
    assert_close(owl.vjp(lambda x: f(x, onp), X)[0], f(X, np))
    check_derivatives(lambda x: f(x, onp), X)
    check_batching(lambda x: f(x, onp), X)


def test_an_alias_of_a_plain_array_stays_one():
    def f(x):
        plain = np.ones(3)
        onp.reshape(onp.asarray(plain), (3, 1))[0] = 5
        return solve(np.eye(3), x) @ plain

    assert_same(owl.grad(f)(X), [5.0, 1, 1])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.array([[x[0], 0], [x[1], x[2]]]) @ x[:2],
        lambda x: np.log1p(np.exp(DATA.dot(x))),
        lambda x: np.asarray(x).reshape(3, 1) * DATA[0],
        lambda x: np.mean(np.array([x, x**2]), 0) + np.std([x[0], x[1]]),
        lambda x: np.linalg.norm([x[0], 1, x[1]]) * np.cross(np.array([x[0], 1, 0]), x),
        lambda x: np.polynomial.chebyshev.chebval(DATA, x),
    ],
)
def test_object_arrays_carry_derivatives(f):
    assert_close(owl.vjp(f, X)[0], f(X))
    check_derivatives(f, X)
    check_batching(f, X)


def test_a_large_object_array_warns():
    with pytest.warns(owl.ObjectArrayWarning, match="X @ x") as caught:
        gradient = owl.grad(lambda x: np.ones((2, 2000)).dot(x).sum())(np.ones(2000))
    assert caught[0].filename == __file__
    assert_same(gradient, np.full(2000, 2.0))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.array([x[0] * 1j]).imag,
        lambda x: np.asarray(x * 1j).imag,
        lambda x: (np.array([x[0], x[1]]) * 1j).imag,
        lambda x: np.linalg.norm(1j + np.exp(np.asarray(x) + 1)),
        lambda x: (np.array([[x[0], 1]]) @ np.array([1j, 2])).imag,
    ],
)
def test_an_object_array_cannot_turn_complex(f):
    with pytest.raises(TypeError, match=r"owl\.numpy\.array"):
        owl.jacobian(f)(X)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: np.asarray(x, dtype=float), "import owl.numpy as np"),
        (lambda x: np.add.at(np.zeros(3), [0], x[0]), "import owl.numpy as np"),
        (lambda x: np.fill_diagonal(np.eye(2), x[0]), "can't carry|can't hold"),
        (lambda x: np.where(x > 0, x, scipy.sparse.eye(3)), r"A\.toarray\(\)"),
        (lambda x: scipy.special.hyp1f1(x, 2.0, 1.0), "only in its last argument"),
        (lambda x: np.linalg.norm(x, "fro"), r"numpy\.linalg\.norm: there is no norm"),
        (lambda x: np.einsum("ij", x), "doesn't suit an operand of shape"),
    ],
)
def test_errors_name_the_fix(f, message):
    with pytest.raises((TypeError, ValueError), match=message):
        owl.jacobian(f)(X)


@pytest.mark.parametrize("f", [np.positive, copy.deepcopy, lambda a: 5 % a, lambda a: a // 1])
def test_no_operator_lets_an_object_array_turn_complex(f):
    with pytest.raises(TypeError, match="imaginary part"):
        owl.compile(lambda x: (f(np.array([x[0], x[1]])) * 1j).imag, frozen=True)(np.ones(2))
