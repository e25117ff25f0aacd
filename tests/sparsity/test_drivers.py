"""`sparse_jacobian` and `sparse_hessian` as users call them."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import owl
from owl.algodiff._sparsity import entries

X = np.linspace(0.5, 1.5, 6)


def products(x):
    return x[1:] * x[:-1]


def of_products(x):
    return np.eye(len(x) - 1, len(x)) * x[1:, None] + np.eye(len(x) - 1, len(x), 1) * x[:-1, None]


def test_the_forms_with_a_value_and_aux():
    def f(scale, x):
        return (scale * np.sum(products(x)), {"mean": x.mean()})

    y, matrix, aux = owl.value_and_sparse_hessian(f, 1, has_aux=True)(2.0, X)
    assert (y, aux["mean"]) == pytest.approx((2 * products(X).sum(), 1))
    assert_array_equal(matrix.toarray(), 2 * np.eye(6, k=1) + 2 * np.eye(6, k=-1))
    y, matrix = owl.value_and_sparse_jacobian(products)(X)
    assert_array_equal(y, products(X))
    assert_array_equal(matrix.toarray(), of_products(X))


def test_the_result_is_an_ordinary_matrix_of_its_own():
    jacobian = owl.sparse_jacobian(products)
    for _ in range(3):
        matrix, usual = jacobian(X), scipy.sparse.csr_array(of_products(X))
        assert type(matrix) is type(usual)
        matrix.check_format()
        for name in ("data", "indices", "indptr", "shape", "dtype", "has_canonical_format"):
            assert_array_equal(getattr(matrix, name), getattr(usual, name), strict=True)
        assert repr(pickle.loads(pickle.dumps(matrix))) == repr(usual)
        matrix.data[::2] = 0
        matrix.eliminate_zeros()
        matrix.resize((2, 2))


def test_compiling_it_again_changes_nothing():
    assert_array_equal(owl.compile(owl.sparse_jacobian(products))(X).toarray(), of_products(X))


def test_containers_count_as_one_vector():
    def f(p, q):
        return {"b": p["u"] * q, "a": [p["s"] ** 2, 1.0]}

    p = {"u": X[:2], "s": 3.0}
    matrix = owl.sparse_jacobian(f, (0, 1))(p, X[2:4])
    vector, unflatten = owl.flatten((p, X[2:4]))
    expected = owl.jacobian(lambda v: owl.flatten(f(*unflatten(v)))[0])(vector)
    assert_allclose(matrix.toarray(), expected)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (products, X.astype(np.float32)),
        (products, np.arange(6)),
        (lambda x: [x[0] * x[1], x[1]], [1.0, 2.0]),
        (lambda x: np.exp(1j * products(x)), X),
        (lambda z: np.abs(products(z)), X + 1j),
        (lambda x: x * np.float64(2), X.astype(np.float32)),
        (np.sin, 2.0),
        (np.sin, np.zeros((0, 3))),
        (lambda x: x[:0], X),
        (lambda x: np.ones(2), X),
        (lambda x: x > 1, X),
        (lambda x: np.asfortranarray(x) ** 2, np.asfortranarray(X.reshape(2, 3))),
    ],
)
def test_shapes_and_types_follow_the_dense_driver(f, x):
    matrix, dense = owl.sparse_jacobian(f)(x), np.asarray(owl.jacobian(f)(x))
    assert matrix.shape == (np.size(f(x)), np.size(x))
    assert_allclose(matrix.toarray(), dense.reshape(matrix.shape), rtol=1e-6, strict=True)


def test_mistakes_name_the_driver():
    with pytest.raises(ValueError, match="sparse_hessian: f must return a scalar"):
        owl.sparse_hessian(products)(X)
    with pytest.raises(TypeError, match="sparse_jacobian: expected a function"):
        owl.sparse_jacobian(X)
    with pytest.raises(TypeError, match="no single Jacobian"):
        owl.sparse_jacobian(products)(X + 1j)


def test_each_branch_has_its_own_pattern():
    jacobian = owl.sparse_jacobian(lambda x: x**2 if x[0] > 0 else products(x))
    for x in (X, -X, 2 * X, -2 * X):
        assert_array_equal(jacobian(x).toarray(), np.diag(2 * x) if x[0] > 0 else of_products(x))


def test_further_arguments_may_be_zero_at_first():
    hessian = owl.sparse_hessian(lambda x, v, at: v @ products(x) + x[at] ** 2)
    for v, at in [(np.zeros(5), 0), (X[1:], 0), (X[1:], np.int64(2)), (X[1:], np.int64(3))]:
        expected = np.diag(v, 1) + np.diag(v, -1) + 2 * np.diag(np.arange(6) == at)
        assert_array_equal(hessian(X, v, at).toarray(), expected)


@pytest.mark.parametrize("size", [5, 100])  # `compile` takes a large array by reference
@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csr_array])
def test_a_captured_matrix_gives_its_zeros_until_it_changes(size, kind):
    a, x = kind(np.eye(size)), np.ones(size)
    jacobian = owl.sparse_jacobian(lambda x: a @ x**2)
    assert jacobian(x).nnz == jacobian(x).nnz == size
    for k in (1, 2, 3):
        a = kind(np.eye(size, k=k) + np.eye(size))
        assert_array_equal(jacobian(x).toarray(), 2 * a @ np.eye(size))
        a *= 3
        assert_array_equal(jacobian(x).toarray(), 2 * a @ np.eye(size))


@pytest.mark.parametrize("is_argument", [True, False])
def test_a_large_mesh_that_changes_stays_sparse(is_argument, rng):
    def energy(x, given):
        first, second = edges if given is None else given
        return np.sum((x[first] - x[second]) ** 2) / 2

    hessian = owl.sparse_hessian(energy)
    meshes = [rng.integers(500, size=(2, 900)) for _ in range(3)]
    for edges in meshes + meshes:
        steps = np.eye(500)[edges[0]] - np.eye(500)[edges[1]]
        matrix = hessian(np.ones(500), edges if is_argument else None)
        assert_array_equal(matrix.toarray(), steps.T @ steps)
        assert matrix.nnz <= 500 + 2 * 900


def test_indices_that_come_from_x_are_not_taken_as_fixed(rng):
    jacobian = owl.sparse_jacobian(np.sort)
    for x in rng.random((10, 100)):
        assert_array_equal(jacobian(x).toarray(), np.eye(100)[np.argsort(x)])


def test_a_function_that_cannot_be_compiled():
    calls = []

    def f(x):
        calls.append(1)
        return np.sum(products(x[x > 0]) ** 2)

    hessian = owl.sparse_hessian(f)
    with pytest.warns(owl.CompileWarning, match="sparse_hessian"):
        hessian(X)
    assert len(calls) == 1
    for x in (X, X * [1, -1, 1, 1, -1, 1]):
        assert_allclose(hessian(x).toarray(), owl.hessian(f)(x))


@pytest.mark.filterwarnings("ignore::owl.SingularityWarning")
@pytest.mark.parametrize("bad", [0.0, np.nan, np.inf, -1.0])
@pytest.mark.parametrize("is_compiled", [True, False])
def test_a_bad_entry_spoils_no_other(bad, is_compiled):
    def f(x):
        return np.append(np.sqrt(x[1:]) + x[:-1] ** 2 + np.exp(x[0]), np.sum(np.sqrt(x) + x**3))

    x = np.where(np.arange(20) == 7, bad, 1.5)
    with np.errstate(all="ignore"):
        expected = np.eye(19, 20, 1) * 0
        expected[range(19), range(1, 20)] = 0.5 / np.sqrt(x[1:])
        expected[range(19), range(19)] = 2 * x[:-1]
        expected[:, 0] += np.exp(x[0])
        expected = np.vstack([expected, 0.5 / np.sqrt(x) + 3 * x**2])
    if is_compiled:
        assert_allclose(owl.sparse_jacobian(f)(x).toarray(), expected)
    else:
        calls = []
        with pytest.warns(owl.CompileWarning):
            matrix = owl.sparse_jacobian(lambda x: calls.append(1) or f(x))(x)
        assert_allclose(matrix.toarray(), expected)


@pytest.mark.filterwarnings("ignore::owl.SingularityWarning")
@pytest.mark.parametrize("bad", [0.0, np.nan, np.inf])
def test_nor_does_it_in_a_hessian(bad):
    x = np.where(np.arange(9) == 4, bad, 4.0)
    matrix = owl.sparse_hessian(lambda x: np.sum(x**1.5) + np.sum(products(x)))(x).toarray()
    with np.errstate(all="ignore"):
        assert_allclose(matrix, np.diag(0.75 / np.sqrt(x)) + np.eye(9, k=1) + np.eye(9, k=-1))


def test_nor_does_an_infinite_constant():
    a = np.where(np.arange(36).reshape(6, 6) == 8, np.inf, np.tri(6, k=1) - np.tri(6, k=-2))
    assert_array_equal(owl.sparse_jacobian(lambda x: a @ x)(X).toarray(), a)
    assert_array_equal(owl.sparse_jacobian(lambda x: (a * x).sum(1))(X).toarray(), a)


@pytest.mark.parametrize("rule", ["jvp", "vjp"])
def test_an_opaque_rule_is_called_once_for_each_colour(rule):
    calls = []

    def halved(change, y, x):
        product = np.frombuffer((change[0] if rule == "jvp" else change).tobytes()) / 2
        calls.append(1)
        return product if rule == "jvp" else (product,)

    half = owl.custom_op(lambda x: x / 2, **{rule: halved}, sparsity=np.eye(50))
    with warnings.catch_warnings(action="ignore", category=owl.CompileWarning):
        matrix = owl.sparse_jacobian(lambda x: np.diff(half(x)))(np.ones(50))
    assert_array_equal(matrix.toarray(), np.diff(np.eye(50), axis=0) / 2)
    assert len(calls) < 10


def test_many_colours_go_a_few_at_a_time(monkeypatch, rng):
    monkeypatch.setattr(entries, "CHUNK_BYTES", 40_000)
    a = scipy.sparse.random_array((90, 80), density=0.2, rng=rng).toarray()
    a[3] = a[:, 5] = 1
    x = rng.random(80)
    assert_allclose(owl.sparse_jacobian(lambda x: a @ x**2)(x).toarray(), 2 * a * x)
    assert_allclose(owl.sparse_hessian(lambda x: np.sum((a @ x) ** 2))(x).toarray(), 2 * a.T @ a)


@pytest.mark.parametrize(
    ("driver", "f"),
    [
        (owl.sparse_jacobian, lambda x: np.append(np.diff(x) * x[0], np.sum(x**2))),
        (owl.sparse_jacobian, lambda x: np.append(x, [np.var(x), np.cumsum(x**2)[-1]])),
        (owl.sparse_hessian, lambda x: np.sum(np.sin(x[2:] * x[0] + x[1]))),
    ],
)
def test_dense_rows_and_columns_take_little_memory(driver, f):
    x = np.linspace(1, 2, 30_000)
    tracemalloc.start()
    try:
        matrix, peak = driver(f)(x), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200 * matrix.nnz < 200 * 6 * len(x)
    times = owl.jacobianv if driver is owl.sparse_jacobian else owl.hessianv
    assert_allclose(matrix @ np.cos(x), times(f)(x, np.cos(x)), atol=1e-9)


def test_it_can_be_pickled_and_be_a_method():
    class Model:
        scale = 2.0
        jacobian = owl.sparse_jacobian(lambda self, x: self.scale * products(x), argnums=1)

    assert_array_equal(Model().jacobian(X).toarray(), 2 * of_products(X))
    twin = pickle.loads(pickle.dumps(owl.sparse_jacobian(np.sin)))
    assert repr(twin) == "sparse_jacobian(sin)"
    assert_allclose(twin(X).diagonal(), np.cos(X))


@pytest.mark.parametrize("method", ["BDF", "Radau"])
def test_as_the_jac_of_solve_ivp(method):
    def heat(t, u, rate):
        return rate * np.diff(np.pad(u, 1), 2)

    mode, rate = np.sin(np.arange(1, 200) * np.pi / 200), 1e3
    how = {"jac": owl.sparse_jacobian(heat, 1), "args": (rate,), "rtol": 1e-8, "atol": 1e-10}
    end = scipy.integrate.solve_ivp(heat, (0, 1), mode, method, **how).y[:, -1]
    assert_allclose(end, mode * np.exp(-4 * rate * np.sin(np.pi / 400) ** 2), rtol=1e-6)


def test_in_least_squares_with_a_loss_that_scales_it_in_place():
    def residual(x):
        return np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x])

    jacobian = owl.sparse_jacobian(residual)
    fit = scipy.optimize.least_squares(residual, np.full(50, 0.8), jacobian, loss="huber")
    assert_allclose(fit.x, 1, rtol=1e-4)


def test_in_trust_constr():
    cost, circles = lambda x: np.sum((x - 2) ** 2), lambda x: x[::2] ** 2 + x[1::2] ** 2
    curvature = owl.sparse_hessian(lambda x, v: v @ circles(x))
    on = scipy.optimize.NonlinearConstraint(circles, 1, 1, owl.sparse_jacobian(circles), curvature)
    how = {"jac": owl.grad(cost), "hess": owl.sparse_hessian(cost), "constraints": on}
    best = scipy.optimize.minimize(cost, np.linspace(0.5, 1, 40), method="trust-constr", **how)
    assert_allclose(best.x, 0.5**0.5, rtol=1e-6)


def chain(x, p):
    return np.sin(p[0] * products(x)) + p[1] * x[1:] ** 3


@pytest.mark.parametrize("outer", [lambda f: f, owl.compile], ids=["eager", "compiled"])
def test_under_other_transformations(outer):
    def loss(jacobian, hessian):
        def f(p):
            x = X + p[2]
            curved = hessian(lambda x: np.sum(chain(x, p) ** 2))(x)
            return np.sum((jacobian(chain)(x, p) @ X) ** 2) + X @ (curved @ np.cos(x))

        return f

    sparse, dense = loss(owl.sparse_jacobian, owl.sparse_hessian), loss(owl.jacobian, owl.hessian)
    p = np.array([0.7, 0.0, 0.1])  # a zero whose own derivative matters
    for driver in (lambda f: f, owl.grad, owl.hessian):
        assert_allclose(outer(driver(sparse))(p), driver(dense)(p))
    assert_allclose(outer(owl.jacobianv(sparse))(p, X[:3]), owl.grad(dense)(p) @ X[:3])
    assert_allclose(outer(owl.vmap(sparse))(np.stack([p, -p])), [dense(p), dense(-p)])


def test_newtons_steps_in_a_loop():
    order = np.random.default_rng(0).permutation(100)
    jacobian = owl.sparse_jacobian(lambda x: x[order] ** 2)

    def roots(a):
        def step(x, _):
            matrix = jacobian(x)
            assert matrix.nnz == 100
            return x - owl.scipy.sparse.linalg.spsolve(matrix, x[order] ** 2 - a[order]), None

        return owl.scan(step, np.ones(100), length=8)[0]

    a = np.linspace(1, 2, 100)
    assert_allclose(owl.grad(lambda a: roots(a).sum())(a), 0.5 / np.sqrt(a))


def test_a_piece_that_no_program_can_hold_runs_uncompiled():
    jacobian = owl.sparse_jacobian(lambda x: np.piecewise(x, [x > 0], [np.cumsum, np.negative]))
    with pytest.warns(owl.CompileWarning, match="mixes elements"):
        matrix = jacobian(np.array([1.0, -2, 3]))
    assert_array_equal(matrix.toarray(), [[1, 0, 0], [0, -1, 0], [1, 0, 1]])
