"""The drop-in for scipy.sparse: what is SciPy's own, what is refused, and what `compile` sees."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse.csgraph
import scipy.sparse.linalg
from numpy.testing import assert_allclose
from support.processes import run_python

import owl
from owl.scipy import sparse
from owl.scipy.sparse import linalg

C = np.array([[4.0, 1, 0], [1, 5, 2], [0, 2, 6]])
X = np.array([1.0, 2, 3])


def under_grad(f):
    return owl.grad(lambda x: (f(x), x.sum())[1])(X)


def test_every_way_to_import_it():
    script = """
        import sys, owl.scipy.sparse.linalg
        assert "scipy" not in sys.modules
        import owl.scipy.sparse as sp, owl.scipy.sparse.linalg as la, scipy.sparse.csgraph
        from owl.scipy.sparse import csgraph, csr_array, linalg
        from owl.scipy.sparse.linalg import *
        from owl.scipy.sparse import *
        from owl.scipy.sparse.csgraph import laplacian
        assert sp.linalg is la is linalg is owl.scipy.sparse.linalg
        assert csgraph is scipy.sparse.csgraph
        assert {"diags", "linalg"} <= set(dir(sp)) and eigsh is scipy.sparse.linalg.eigsh
        print(owl.grad(lambda c: spsolve(csr_array([[c]]), [1.0])[0])(2.0))
    """
    assert run_python(script).stdout == "-0.25\n"


def test_it_is_scipys_own_outside_a_transformation():
    assert type(sparse.csr_array(C)) is scipy.sparse.csr_array
    assert type(sparse.diags([1.0, 2]).tolil()) is scipy.sparse.lil_matrix
    assert isinstance(scipy.sparse.csc_matrix(C), sparse.csc_matrix)
    assert not isinstance(scipy.sparse.csc_matrix(C), sparse.csc_array)
    assert issubclass(scipy.sparse.coo_array, sparse.coo_array)
    factors = linalg.splu(sparse.csc_array(C))
    assert isinstance(factors, scipy.sparse.linalg.SuperLU)
    assert_allclose(abs(factors.U.diagonal().prod()), np.linalg.det(C))
    assert linalg.cg(C, X, maxiter=1)[1] == 1

    class Mine(sparse.csr_array):
        pass

    assert type(Mine(C)) is Mine
    assert not isinstance(sparse.csr_array(C), Mine)


def test_a_plain_matrix_made_under_a_transformation_serves_scipy():
    kept = []

    def f(x):
        a, b = sparse.lil_array(C).tocsr(), sparse.csr_array(C)
        assert scipy.sparse.csgraph.connected_components(a)[0] == 1
        assert_allclose(scipy.sparse.linalg.spsolve(a, X), np.linalg.solve(C, X))
        b.data *= 2
        kept.extend([a, b])

    under_grad(f)
    for matrix, scale in zip(kept, (1, 2), strict=True):
        for same in (matrix, pickle.loads(pickle.dumps(matrix)), copy.deepcopy(matrix)):
            assert_allclose(scipy.sparse.linalg.spsolve(same, X), np.linalg.solve(scale * C, X))


def test_a_traced_matrix_passes_for_scipys():
    def f(x):
        a = sparse.csr_matrix(sparse.diags(x))
        assert scipy.sparse.issparse(a)
        assert sparse.isspmatrix_csr(a)
        assert isinstance(a, scipy.sparse.csr_matrix)
        assert not isinstance(a, sparse.csc_matrix)
        assert (a.nnz, a.format, a.count_nonzero(), (a != a.T).nnz) == (3, "csr", 3, 0)
        assert repr(a) == "<traced csr_matrix of dtype 'float64' and shape (3, 3)>"
        assert np.isscalar(x[0])

    under_grad(f)


def test_an_empty_row_is_a_known_zero():
    a = scipy.sparse.csr_array(C * [[1], [0], [1]])
    slopes = owl.jacobianv(lambda x: np.cbrt(a @ x))(X, X)
    assert_allclose(slopes, np.cbrt(a @ X) / 3)
    assert_allclose(owl.grad(lambda x: np.sqrt(a @ x**2).sum())(0 * X), 0)


def test_stop_gradient_gives_scipys_matrix():
    f = lambda x: (x.sum(), owl.stop_gradient(sparse.diags(x, format="csc")))  # noqa: E731
    matrix = owl.grad(f, has_aux=True)(X)[1]
    assert_allclose(scipy.sparse.linalg.spsolve(matrix, X), 1)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: sparse.diags(x) + 1, TypeError, "toarray"),
        (lambda x: sparse.diags(x) + sparse.eye(4), ValueError, "inconsistent shapes"),
        (lambda x: sparse.diags(x) @ x[:2], ValueError, "dimension mismatch"),
        (lambda x: sparse.diags(x).tocsr()[3, 0], IndexError, "out of range"),
        (lambda x: sparse.diags(x).tolil().rows, AttributeError, "index it"),
        (lambda x: sparse.diags(x).tocsr().resize((2, 2)), AttributeError, "can't trace"),
        (lambda x: sparse.diags(x).tocsr().indices.fill(9), ValueError, "read-only"),
        (lambda x: sparse.csr_array((x, [0, 1, 7], [0, 3]), (1, 3)), ValueError, "ind"),
        (lambda x: sparse.csr_array((x, [0, 1, 2], [0, 10**7, 0]), (2, 3)), ValueError, "indptr"),
        (
            lambda x: x[0] * scipy.sparse.csc_array((X, [0, 1, 7], [0, 3]), (3, 1)),
            ValueError,
            "ind",
        ),
        (lambda x: sparse.coo_array((x, ([0, 1], [0, 1]))), ValueError, "same length"),
        (lambda x: scipy.sparse.csr_array(C).multiply(x[0]), (TypeError, ValueError), "owl.scipy"),
        (lambda x: scipy.sparse.lil_array(C).setdiag(x), (TypeError, ValueError), "owl.scipy"),
        (
            lambda x: scipy.sparse.linalg.spsolve(sparse.diags(x), X),
            (TypeError, ValueError),
            "owl.scipy",
        ),
        (lambda x: linalg.eigsh(sparse.diags(x), 1), TypeError, "can't take a sparse matrix"),
        (lambda x: (a := sparse.dok_array(C), a.setdiag(x), a.keys()), AttributeError, "trace"),
        (lambda x: linalg.splu(sparse.diags(x)).U, AttributeError, "can only solve"),
        (lambda x: linalg.spilu(sparse.diags(x)).solve(X), TypeError, "use splu"),
        (lambda x: linalg.spsolve(sparse.diags(x, shape=(3, 4)), X), ValueError, "square"),
    ],
)
def test_refusals(f, error, message):
    with pytest.raises(error, match=message):
        under_grad(f)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia"])
@pytest.mark.parametrize("size", [3, 5000])
def test_a_compiled_function_sees_a_captured_matrix_change(format, size):
    a = scipy.sparse.diags_array([1.0, 5, 2], offsets=[-1, 0, 1], shape=(size, size), format=format)
    x = np.cos(np.arange(size))

    def loss(x):
        return np.sum(np.sin(a @ x)) + linalg.spsolve(a * x[0] + a, x).sum()

    gradient = owl.compile(owl.value_and_grad(loss))
    for change in range(5):
        if change == 4:
            a = a.T.asformat(format)
        else:
            a.data[..., 1] += change
        expected = (
            np.sin(a @ x).sum() + scipy.sparse.linalg.spsolve(a.tocsc() * (x[0] + 1), x).sum()
        )
        value, slopes = gradient(x)
        assert_allclose(value, expected, 1e-10)
        assert_allclose(slopes, owl.grad(loss)(x), 1e-10, 1e-12)


@pytest.mark.parametrize("format", ["dok", "lil"])
def test_a_compiled_function_sees_a_captured_matrix_grow(format):
    a = scipy.sparse.csr_array((3, 3)).asformat(format)
    gradient = owl.compile(owl.grad(lambda x: (a @ x).sum()))
    for place, number in [((0, 0), 0), ((0, 2), 1), ((0, 2), 2), ((1, 1), 3)]:
        a[place] = number
        assert_allclose(gradient(X), a.toarray().sum(0))


def test_numpy_itself_answers_a_dense_matrix_with_a_matrix():
    def f(x):
        m = sparse.diags(x).todense()
        return (np.linalg.inv(m) * C)[0, 1] + (C / np.sum(m, axis=1))[1, 2]

    assert_allclose(owl.grad(f)(X), [-1, -0.5, 0])


@pytest.mark.parametrize("name", ["all", "any", "argmax", "argmin"])
def test_discrete_reductions_of_a_dense_matrix_keep_two_axes(name):
    def f(x):
        m = sparse.diags(x).todense()
        rows, columns = getattr(m, name)(1), getattr(np, name)(m, axis=0)
        assert (rows.shape, columns.shape) == ((3, 1), (1, 3))
        return x[m.argmax(1)].sum() + x[0] * rows[1, 0] + x[1] * getattr(m, name)()

    assert_allclose([owl.value_and_grad(f)(X)[0], owl.compile(f)(X)], f(X))


def test_factors_from_outside_take_a_traced_side():
    solve = None
    gradient = owl.compile(owl.grad(lambda x: solve(x).sum()))
    for scale in (1, 2):
        solve = linalg.factorized(sparse.csc_array(scale * np.triu(C)))
        assert_allclose(gradient(X), np.linalg.inv(scale * np.triu(C)).sum(0))


def test_a_compiled_function_takes_a_matrix_and_indices_as_arguments():
    def f(x, a, rows):
        return ((a + sparse.coo_array((x, (rows, [0, 1, 2])), (3, 3))) @ x).sum()

    compiled = owl.compile(owl.grad(f))
    for scale, rows in [(1, [0, 1, 2]), (2, [0, 1, 2]), (2, [2, 2, 0])]:
        actual = compiled(X, scipy.sparse.csr_array(scale * C), np.array(rows))
        assert_allclose(actual, scale * C.sum(0) + 2 * X)


def test_later_changes_to_a_plain_matrix_leave_the_derivative_alone():
    def f(x):
        a = scipy.sparse.csr_array(C)
        y, scaled, solve = a @ x, x[0] * a, linalg.factorized(a.tocsc())
        a.data[:], a.indices[:] = 0, 0
        return y.sum() + scaled[0, 1] + solve(x).sum()

    assert_allclose(owl.grad(f)(X), C.sum(0) + np.array([1, 0, 0]) + np.linalg.inv(C).sum(0))


def test_a_loop_or_a_root_may_capture_a_traced_matrix():
    def powers(x, make):
        a = make(C) * x[0]
        return owl.scan(lambda y, _: (np.sin(a @ y), None), x, np.zeros(5))[0].sum()

    def root(x, make):
        a = make(C) * x[0]
        return owl.root(lambda z: a @ z + z**3 - x, np.zeros(3)).sum()

    for f in (powers, root):
        for how in (lambda f: f, owl.compile):
            assert_allclose(
                how(owl.grad(f))(X, sparse.csr_array), owl.grad(f)(X, np.asarray), 1e-10
            )
