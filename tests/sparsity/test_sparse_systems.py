"""Finite-element assembly and sparse solvers, against closed forms and dense arithmetic."""

import numpy as np
import pytest
import scipy.sparse.linalg
from numpy.testing import assert_allclose
from support.differences import check_batching, check_derivatives

import owl
from owl.backends._native.sparse_factors import factorised
from owl.scipy import sparse
from owl.scipy.sparse import linalg

SPRING = np.array([[1.0, -1], [-1, 1]])


def by_arrays(k):
    cells = np.arange(len(k))[:, None] + [0, 1]
    places = np.repeat(cells, 2, axis=1).ravel(), np.tile(cells, 2).ravel()
    return sparse.coo_matrix((np.outer(k, SPRING).ravel(), places)).tocsc()


def by_lists(k):
    rows, columns, entries = [], [], []
    for i, stiffness in enumerate(k):
        rows += [i, i, i + 1, i + 1]
        columns += [i, i + 1, i, i + 1]
        entries += [stiffness, -stiffness, -stiffness, stiffness]
    return sparse.csr_array((entries, (rows, columns)))


def by_entries(k):
    K = sparse.dok_matrix((len(k) + 1,) * 2)
    for cell, stiffness in enumerate(k):
        for i, j in np.ndindex(2, 2):
            K[cell + i, cell + j] += stiffness * SPRING[i, j]
    return K


def by_blocks(k):
    K = sparse.lil_matrix((len(k) + 1,) * 2)
    for cell, stiffness in enumerate(k):
        K[np.ix_([cell, cell + 1], [cell, cell + 1])] += stiffness * SPRING
    return K


def by_products(k):
    difference = sparse.diags([-1.0, 1], [0, 1], (len(k), len(k) + 1))
    return difference.T @ sparse.diags(k) @ difference


def eliminated(K, load):
    free = np.arange(1, len(load))
    return linalg.spsolve(K.tocsr()[free, :][:, free], load[free])


def with_a_row_replaced(K, load):
    K = K.tolil()
    K[0, :] = 0
    K[:, 0] = 0
    K[0, 0] = 1
    return linalg.splu(K.tocsc()).solve(load)


def with_a_penalty(K, load):
    K = K.tocsr()
    K.setdiag(K.diagonal() + 1e30 * (np.arange(len(load)) == 0))
    return linalg.factorized(K)(load)


@pytest.mark.parametrize(
    ("assemble", "solve", "size"),
    [
        (by_arrays, eliminated, 3000),
        (by_arrays, with_a_row_replaced, 3000),
        (by_products, with_a_penalty, 3000),
        (by_lists, eliminated, 100),
        (by_entries, with_a_penalty, 100),
        (by_blocks, with_a_row_replaced, 100),
    ],
)
def test_springs_in_series(assemble, solve, size):
    """A unit load stretches them by the sum of 1 / k."""

    def stretch(k):
        return solve(assemble(k), 1.0 * (np.arange(len(k) + 1) == len(k)))[-1]

    k = 2 + np.cos(np.arange(size))
    for driver in (owl.value_and_grad(stretch), owl.compile(owl.value_and_grad(stretch))):
        value, gradient = driver(k)
        assert_allclose(value, np.sum(1 / k), 1e-8)
        assert_allclose(gradient, -1 / k**2, 1e-8)
    assert_allclose(owl.hessian(stretch)(k[:4]), np.diag(2 / k[:4] ** 3), 1e-12, 1e-12)


def test_assembly_outgrows_its_first_room():
    k = np.linspace(1, 2, 1500)
    u = np.sin(np.arange(1501.0))
    assert_allclose(owl.grad(lambda k: u @ (by_blocks(k) @ u))(k), np.diff(u) ** 2, 1e-9, 1e-14)


def test_large_blocks_are_read_and_cleared():
    def f(k, convert):
        K = convert(by_arrays(k).tolil())
        K[40:, :45] = 0
        K[:40, :40] += K[20:60, 20:60]
        K[np.arange(61), np.arange(61)[::-1]] = k[0]
        return np.sum(np.sin(K[5:, :] @ np.arange(61.0)))

    k = np.linspace(1, 2, 60)
    expected = owl.grad(f)(k, lambda K: K.toarray())
    for convert in (sparse.lil_array, sparse.csc_array):
        assert_allclose(owl.grad(f)(k, convert), expected, 1e-10, 1e-12)


@pytest.mark.parametrize("solve", [linalg.spsolve, lambda a, b: linalg.splu(a).solve(b)])
@pytest.mark.parametrize("how", [lambda f: f, owl.compile])
def test_a_singular_matrix_is_an_error(solve, how):
    for k in (np.ones(4), np.sqrt(np.arange(2.0, 300))):  # exactly, and but for rounding
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            how(owl.grad(lambda k: solve(by_arrays(k), np.ones(len(k) + 1)).sum()))(k)


def plate(side):
    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, format="csr")


def shuffled(a):
    order = np.random.default_rng(0).permutation(a.shape[0])
    return a[order][:, order]


def shifted(a, by, k=0):
    return a + by * scipy.sparse.eye_array(a.shape[0], k=k)


def scaled(a, rows, columns):
    units = 10.0 ** (30 * (np.arange(a.shape[0]) % 7 == 0))
    return a.multiply(units[:, None] ** rows * units**columns)


@pytest.mark.parametrize(
    "a",
    [
        plate(20),
        shifted(plate(20), -1),
        shifted(plate(20), 3, 1),
        shifted(plate(20), 1j),
        shuffled(plate(20)),
        shuffled(shifted(plate(20), -3.9)),
        shuffled(shifted(plate(20), 1j, 1)),
        scaled(shuffled(plate(20)), 0, 1),
        shifted(-2 * scipy.sparse.eye_array(200, k=-1), 1),
        scipy.sparse.csr_array([[0.0, 1], [1, 0]]),
    ],
)
def test_each_way_to_factorise(a):
    a = a.tocsr()
    a.sum_duplicates()
    solve, b = factorised(a), np.cos(np.arange(2 * a.shape[0])).reshape(-1, 2)
    for matrix, transposed in [(a, False), (a.T, True)]:
        x = solve(b, transposed)
        assert np.all(abs(matrix @ x - b) <= 1e-11 * (abs(matrix) @ abs(x) + abs(b)))


@pytest.mark.parametrize("spoilt", [0, 1], ids=["matrix", "side"])
@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_what_is_not_finite_stays_in_its_own_item(spoilt, number):
    def f(p):
        return linalg.spsolve(shifted(by_arrays(p[0]), 1)[1:, 1:], p[1])

    batch = np.ones((3, 2, 4))
    batch[1, spoilt, 2] = number
    solutions = owl.vmap(f)(batch)
    assert np.isnan(solutions[1]).all()
    assert_allclose(solutions[::2], [f(batch[0])] * 2)


PLATE, LOAD = plate(6), np.cos(np.arange(36.0))


def system(p, skew):
    return p[0] * PLATE + sparse.diags(p[1] * LOAD**2) + sparse.eye(36, k=1) * (skew * p[2])


@pytest.mark.parametrize(
    "name", "cg minres bicg bicgstab cgs gcrotmk gmres lgmres qmr tfqmr".split()
)
def test_iterative_solvers_have_the_exact_solutions_derivative(name):
    skew = 0 if name in ("cg", "minres") else 0.5

    def by(solve):
        return lambda p: np.sum(np.sin(solve(system(p, skew), p[2] * LOAD)))

    def iteratively(a, b):
        x, info = getattr(linalg, name)(a, b, rtol=1e-11)
        assert info == 0
        return x

    f, exact = by(iteratively), by(lambda a, b: np.linalg.solve(a.toarray(), b))
    p = np.array([1.0, 0.0, 0.7])
    assert_allclose(owl.compile(owl.grad(f))(p), owl.grad(exact)(p), 1e-7)
    assert_allclose(owl.hessian(f)(p), owl.hessian(exact)(p), 1e-7)


@pytest.mark.parametrize(
    "preconditioner",
    [
        lambda a: None,
        lambda a: sparse.diags(1 / a.diagonal()),
        lambda a: sparse.eye(36) / 4,
        lambda a: linalg.LinearOperator(a.shape, linalg.spilu(a.tocsc()).solve),
        lambda a: linalg.LinearOperator(a.shape, linalg.splu(PLATE.tocsc()).solve),
        lambda a: linalg.LinearOperator(a.shape, lambda r: r / a.diagonal(), dtype=float),
    ],
)
def test_the_start_and_the_preconditioner_leave_the_derivative_alone(preconditioner):
    def f(p):
        a = system(p, 0.5).tocsc()
        start = linalg.spsolve(a, LOAD)  # so that no step is taken
        return linalg.gmres(a, LOAD, start, M=preconditioner(a))[0]

    p = np.array([1.0, 0.3, 0.7])
    expected = owl.jacobian(lambda p: np.linalg.solve(system(p, 0.5).toarray(), LOAD))(p)
    assert_allclose(owl.jacobian(f)(p), expected, 1e-7, 1e-9)
    assert_allclose(owl.grad(lambda p: f(p).sum())(p), expected.sum(0), 1e-7)


def test_an_iterative_solver_gives_scipys_value():
    value, _ = owl.vjp(lambda b: linalg.cg(PLATE, b, rtol=1e-2)[0], LOAD)
    assert_allclose(value, scipy.sparse.linalg.cg(PLATE, LOAD, rtol=1e-2)[0], 1e-12)
    check_batching(lambda p, b: linalg.cg(system(p, 0), b, rtol=1e-15)[0], np.ones(3), LOAD)


def test_an_operator_may_capture_traced_values():
    def f(p):
        a = linalg.LinearOperator((36, 36), lambda u: p[0] * (PLATE @ u) + p[1] * u, dtype=float)
        return linalg.cg(a, LOAD, rtol=1e-14)[0]

    check_derivatives(f, np.array([1.0, 0.5]))


@pytest.mark.parametrize("solve", [linalg.cg, linalg.gmres])
def test_a_laplacians_solution_stays_the_shortest(solve):
    k, change, currents = np.array([1.0, 2, 5]), np.array([1.0, -2, 3]), np.array([1.0, 0, -1, 0])
    slopes = owl.jacobianv(lambda k: solve(by_arrays(k), currents, rtol=1e-12)[0])(k, change)
    inverse = np.linalg.pinv(by_arrays(k).toarray(), 1e-10)
    assert_allclose(slopes, -inverse @ by_arrays(change) @ inverse @ currents, 1e-9, 1e-14)


def test_no_convergence_is_an_error():
    with pytest.raises(RuntimeError, match="cg didn't converge"):
        owl.compile(owl.grad(lambda p: linalg.cg(system(p, 0), LOAD, maxiter=2)[0].sum()))(
            np.ones(3)
        )
