"""The primitives on compressed sparse rows, against dense arithmetic."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse
from support.arrays import assert_close
from support.differences import check_batching, check_derivatives
from support.elementwise import spread

import owl
from owl._primitives.sparse import csr_matmul, csr_sampled, sparse_solve
from owl.backends._native import sparse as kernels
from owl.numpy._covering.table import applied

# An unsorted row, an empty one, a repeated column, and an empty row at the end.
OBLONG = np.array([2, 0, 1, 1, 2], np.int32), np.array([0, 2, 2, 5, 5], np.int32)
ROWS = np.array([0, 0, 2, 2, 2])
SQUARE = np.array([2, 0, 1, 1, 2, 0]), np.array([0, 2, 4, 6])
ENTRIES = np.array([0.0, 3, 1, 2, -2, 0.5])


def dense(data, pattern, columns=3):
    return scipy.sparse.csr_array((data, *pattern), (len(pattern[1]) - 1, columns)).toarray()


def product(transposed):
    size = 3 if transposed else 4
    return lambda d, x: applied(csr_matmul, d, *OBLONG, x, size=size, transposed=transposed)


def solver(transposed=False):
    return lambda d, b: applied(sparse_solve, d, *SQUARE, b, transposed=transposed)


PRODUCTS, SYSTEMS = {}, {}
for width in [(), (2,)]:
    PRODUCTS |= {
        f"product {width}": (
            product(False),
            lambda d, x: dense(d, OBLONG) @ x,
            [spread(5), spread(3, *width)],
        ),
        f"transposed product {width}": (
            product(True),
            lambda d, x: dense(d, OBLONG).T @ x,
            [spread(5), spread(4, *width)],
        ),
        f"sampled {width}": (
            lambda a, b: applied(csr_sampled, a, *OBLONG, b),
            lambda a, b: (a.reshape(4, -1) @ b.reshape(3, -1).T)[ROWS, OBLONG[0]],
            [spread(4, *width), spread(3, *width)],
        ),
    }
    SYSTEMS |= {
        f"solve {width}": (
            solver(),
            lambda d, b: np.linalg.solve(dense(d, SQUARE), b),
            [ENTRIES, spread(3, *width)],
        ),
        f"transposed solve {width}": (
            solver(True),
            lambda d, b: np.linalg.solve(dense(d, SQUARE).T, b),
            [ENTRIES, spread(3, *width)],
        ),
    }
CASES = PRODUCTS | SYSTEMS


@pytest.mark.parametrize("name", CASES)
def test_values_derivatives_and_batches(name):
    f, reference, args = CASES[name]
    for dtype, tolerance in [(np.float64, 1e-14), (np.float32, 1e-6), (np.complex128, 1e-14)]:
        typed = [(x * (1 + 2j if dtype is np.complex128 else 1)).astype(dtype) for x in args]
        for how in (f, owl.compile(f)):
            assert how(*typed).dtype == dtype
            assert_close(np.asarray(how(*typed)), reference(*typed), tolerance)
    check_derivatives(f, *args)
    check_batching(f, *args)
    jacobian = owl.jacobian(f, (0, 1))
    for a, b in zip(owl.compile(jacobian)(*args), jacobian(*args), strict=True):
        assert_close(a, b, 1e-14)


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_on_every_backend(ad, name):
    f, reference, args = PRODUCTS[name]
    assert_close(ad.vjp(f, *args)[0], reference(*args), 1e-14)


@pytest.mark.parametrize("shape", [(), (5,)])
def test_products_on_threads(eager_threads, rng, shape):
    owl.set_num_threads(3)
    a = scipy.sparse.random_array((101, 37), density=0.2, format="csr", random_state=rng)
    x, y, pattern = rng.random((37, *shape)), rng.random((101, *shape)), (a.indices, a.indptr)
    assert_close(csr_matmul(a.data, *pattern, x, size=101, transposed=False), a @ x)
    assert_close(csr_matmul(a.data, *pattern, y, size=37, transposed=True), a.T @ y)
    assert_close(
        csr_sampled(y, *pattern, x), (y.reshape(101, -1) @ x.reshape(37, -1).T)[a.nonzero()]
    )


@pytest.mark.parametrize(
    "pattern",
    [
        ([0, 2], [0, 1, 2]),
        ([0, -1], [0, 1, 2]),
        ([0, 1], [0, 3, 2]),
        ([0, 1], [0, -1, 2]),
        ([0, 1], [-1, 1, 2]),
        ([0, 1], [0, 1, 2**31 - 1]),
    ],
)
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_broken_pattern_is_refused(pattern, dtype):
    operands = np.ones(2), *(np.array(x, dtype) for x in pattern), np.ones(2)
    for transposed in (False, True):
        with pytest.raises(IndexError, match="out of range"):
            csr_matmul(*operands, size=2, transposed=transposed)
    with pytest.raises(IndexError, match="out of range"):
        csr_sampled(*operands)
    with pytest.raises(ValueError, match=r"ind(ex|ices|ptr)"):
        sparse_solve(*operands)


@pytest.fixture
def factorisations(monkeypatch):
    """Holds a weak reference to each set of factors that is found."""
    found, lu = [], kernels.factorised

    def noting(matrix):
        solve = lu(matrix)
        found.append(weakref.ref(solve))
        return solve

    monkeypatch.setattr(kernels, "factorised", noting)
    return found


def two_matrices(d):
    x, other = np.ones(3), d + 1
    for _ in range(40):
        x = np.sin(solver()(d, x) + solver(True)(other, x))
    return x.sum()


@pytest.mark.parametrize("driver", [owl.grad, owl.hessian, lambda f: owl.compile(owl.grad(f))])
def test_each_matrix_is_factorised_once(factorisations, driver):
    derivative = driver(two_matrices)
    for calls in (1, 2):
        derivative(ENTRIES * calls)
        assert len(factorisations) == 2 * calls
    del derivative
    gc.collect()
    assert not any(reference() for reference in factorisations)


def test_forward_mode_factorises_once(factorisations):
    owl.jacobianv(lambda d: solver()(d, solver()(d, np.ones(3))))(ENTRIES, ENTRIES)
    assert len(factorisations) == 1


def test_a_matrix_with_the_same_digest_has_its_own_factors():
    f = lambda d: solver()(d, np.ones(3)) @ solver()(d[::-1], np.ones(3))  # noqa: E731
    a, b = (np.linalg.solve(dense(d, SQUARE), np.ones(3)) for d in (ENTRIES + 1, ENTRIES[::-1] + 1))
    assert_close(owl.value_and_grad(f)(ENTRIES + 1)[0], a @ b)
