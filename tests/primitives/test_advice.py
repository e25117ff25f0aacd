"""An error that NumPy or SciPy raises over a traced value names the fix."""

import numpy as np
import pytest
from scipy import linalg, stats
from support.arrays import assert_same

import owl

TABLE = np.arange(4.0)
X = np.array([[1.0, 2], [4, 3]])

STATIC = [lambda f: owl.vmap(f)(X), lambda f: owl.compile(f).graph(X[0])]
EVERY = [*STATIC, lambda f: owl.compile(f, frozen=True)(X[0]), lambda f: owl.jacobian(f)(X[0])]


def notes_of(run, f):
    with pytest.raises(Exception) as caught:
        run(f)
    return " ".join(getattr(caught.value, "__notes__", ()))


@pytest.mark.parametrize("run", EVERY)
@pytest.mark.parametrize(
    ("f", "fix"),
    [
        (lambda x: np.linalg.inv(np.array([[x[0], 0], [0, x[1]]])), "owl.numpy"),
        (lambda x: np.angle(np.array([x[0], x[1]])), "owl.numpy"),
        (lambda x: linalg.expm(np.diag(x)), "owl.scipy.linalg"),
        (stats.norm.pdf, "custom_op"),
    ],
)
def test_conversions(run, f, fix):
    assert fix in notes_of(run, f)


@pytest.mark.parametrize("run", STATIC)
@pytest.mark.parametrize(
    ("f", "fix"),
    [
        (lambda x: np.maximum(np.array([x[0], x[1]]), 0), "import owl.numpy"),
        (lambda x: TABLE[np.argmax(x)], "owl.numpy.take"),
        (lambda x: TABLE[np.argsort(x)], "owl.numpy.take"),
    ],
)
def test_what_needs_the_data(run, f, fix):
    assert fix in notes_of(run, f)


def test_the_fix_for_a_table_works():
    assert_same(owl.vmap(lambda x: owl.numpy.take(TABLE, np.argmax(x)))(X), [1.0, 0])


@pytest.mark.parametrize("run", EVERY)
def test_other_errors_are_left_alone(run):
    assert not notes_of(run, lambda x: np.zeros(2).reshape(3))


def test_an_argument_that_is_not_covered_is_named():
    with pytest.raises(TypeError, match="qr: owl can't trace it with the argument 'pivoting'"):
        owl.jacobian(lambda a: owl.scipy.linalg.qr(a, pivoting=True)[1])(X)
