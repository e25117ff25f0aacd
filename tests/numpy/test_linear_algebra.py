"""Linear algebra on hard inputs: the libraries' values, signs and refusals, and true slopes."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from support.arrays import assert_close
from support.differences import check_derivatives
from support.matrices import batched, eagerly, every_way, normal
from support.processes import run_python

import owl
from owl.scipy import integrate, linalg

YEARS = np.arange(2000.0, 2021)
HEIGHTS = np.sin((YEARS - 2000) / 5)
RANK_ONE = np.outer([1.1, 2.3, 3.7], [1.1, 2.3, 3.7])


def exact_fit(shift):
    """Evaluate at 2010 the quadratic that fits best when the years are unevenly shifted."""
    a = mp.matrix([[(t + shift * (1 + t % 3)) ** k for k in (2, 1, 0)] for t in map(mp.mpf, YEARS)])
    return mp.fdot(mp.lu_solve(a.T * a, a.T * mp.matrix(HEIGHTS)), [2010**2, 2010, 1])


@pytest.mark.parametrize("way", [lambda f: f, owl.compile])
@pytest.mark.parametrize(
    "fit",
    [
        lambda t: np.linalg.lstsq(np.vander(t, 3), HEIGHTS)[0],
        lambda t: linalg.lstsq(np.vander(t, 3, increasing=True), HEIGHTS)[0][::-1],
        lambda t: np.linalg.pinv(np.vander(t, 3)) @ HEIGHTS,
        lambda t: HEIGHTS @ np.linalg.pinv(np.vander(t, 3).T),
        lambda t: np.polyfit(t, HEIGHTS, 2),
    ],
)
def test_a_quadratic_in_calendar_years(fit, way):
    def f(shift):
        return np.polyval(fit(YEARS + shift * (1 + YEARS % 3)), 2010.0)

    with mp.workdps(60):
        _, slope, bend = map(float, mp.diffs(exact_fit, 0, 2))
    for mode in (owl.diff, owl.grad):
        assert way(mode(f))(0.0) == pytest.approx(slope, rel=1e-7)
        assert way(mode(owl.grad(f)))(0.0) == pytest.approx(bend, rel=1e-6)


@pytest.mark.parametrize("shape", [(5, 4), (4, 4), (3, 5)])
@pytest.mark.parametrize(
    ("spectrum", "rcond"),
    [([1.0, 1, 1], 0.1), ([2.0, 2, 0], 0.3), ([3.0, 2, 1], 0.5), ([3.0, 1e-7, 0], 0.2)],
    ids=["repeated", "deficient", "close", "far"],
)
def test_the_truncated_solution_has_true_derivatives(rng, shape, spectrum, rcond):
    u, v = (np.linalg.qr(rng.normal(size=(n, 3)))[0] for n in shape)
    a, b = u * spectrum @ v.T, rng.normal(size=(shape[0], 2))

    def f(a, b):
        return np.linalg.lstsq(a, b, rcond)[0] + np.linalg.pinv(a, rcond) @ b

    check_derivatives(f, a, b)
    assert_close(owl.compile(owl.jacobian(f))(a, b), owl.jacobian(f)(a, b), 1e-9)


@pytest.mark.filterwarnings("ignore::owl.SingularityWarning")
def test_collinear_columns_that_stay_so(rng):
    def f(p):
        columns = [np.exp(p[0] * t), 2 * np.exp(p[0] * t), np.cos(p[1] * t), 0 * t]
        return np.linalg.lstsq(np.stack(columns, 1), y)[0]

    t, y = rng.normal(size=(2, 8))
    check_derivatives(f, np.array([0.3, 1.2]))


def test_a_fourth_derivative_without_full_rank():
    def f(t):  # the pseudo-inverse of u u' is u u' / (u'u)**2
        u = np.stack([1 + t, t * t, 2 - t])
        return np.linalg.pinv(np.outer(u, u), 1e-9)[0, 2] - u[0] * u[2] / (u @ u) ** 2

    assert abs(owl.diff(owl.grad(owl.diff(owl.grad(f))))(0.4)) < 1e-12


def test_residuals_that_numpy_leaves_out_are_not_made_up():
    def residuals(a):
        return np.linalg.lstsq(a, np.arange(3.0))[1]

    a = np.ones((3, 2))
    assert eagerly(residuals)(a).shape == (0,)
    assert np.isnan(batched(residuals)(a))
    with pytest.raises(ValueError, match="residuals are empty"):
        owl.compile(residuals)(a)


@every_way
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.linalg.det(1e3 * RANK_ONE.astype(a.dtype) + a[:3, :3] / 100),
        lambda a: np.linalg.lstsq(np.vander(a[0] + 20, 4), a[1])[0],
        lambda a: np.linalg.cond(a * a[0] * 0 + 1, 1),
        lambda a: np.linalg.svd(a, hermitian=True)[2],
        lambda a: linalg.det(a),
        lambda a: linalg.eigh(a)[1],
        lambda a: linalg.eigh(a, lower=False, subset_by_index=(1, 3))[1],
        lambda a: linalg.eigh(a, driver="ev")[1],
        lambda a: linalg.eigh(a + 1j * a.T)[1],
        lambda a: linalg.eigh(a, np.eye(6, dtype=a.dtype) + a @ a.T / 9)[1],
        lambda a: linalg.eigh(a, np.eye(6, dtype=a.dtype) + a @ a.T / 9, lower=False, type=3)[1],
        lambda a: linalg.eigh_tridiagonal(a[0], a[1, 1:])[1],
        lambda a: linalg.eig(a)[1],
        lambda a: linalg.svd(a[:, :4])[0],
        lambda a: linalg.svd(a[:4], lapack_driver="gesvd")[2],
        lambda a: linalg.qr(a[:, :4])[0],
    ],
)
def test_values_and_signs(rng, f, dtype, way):
    traced = way(f)
    for a in rng.normal(size=(4, 6, 6)).astype(dtype):
        np.testing.assert_allclose(traced(a), f(a), *[3e3 * np.finfo(dtype).eps] * 2)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_small_determinant_is_smooth_where_it_is_zero(size):
    check_derivatives(np.linalg.det, RANK_ONE[:size, :size] - 1.21 * (size == 1))


def exact_derivative_of_det(a, directions):
    """A determinant is linear in each row, so replace rows by the directions' in every way."""
    total = 0
    with mp.workdps(80):
        for rows in itertools.permutations(range(len(a)), len(directions)):
            b = a.copy()
            for row, direction in zip(rows, directions, strict=True):
                b[row] = direction[row]
            total += mp.det(mp.matrix(b.tolist()))
    return complex(total)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "sizes",
    [(3, 2, 1, 1), (3, 2, 1, 0), (3, 2, 0, 0), (3, 0, 0, 0), (0, 0, 0, 0), (1, 1e-3, 1e-9, 1e-14)],
)
def test_a_determinant_has_every_derivative_at_any_rank(sizes, dtype, rng):
    u, _, vh = np.linalg.svd(normal(rng, (4, 4), dtype))
    a, directions = u * sizes @ vh, normal(rng, (5, 4, 4), dtype)

    def along(f, i, mode):
        return lambda t: mode(lambda s: f(t + s * np.eye(5)[i]))(0.0)

    expected = [exact_derivative_of_det(a, directions[: i + 1]).real for i in range(5)]
    for modes in ([owl.grad] * 3, [owl.grad, owl.diff, owl.diff, owl.grad, owl.diff]):

        def f(t):
            return linalg.det(a + np.tensordot(t, directions, 1)).real

        for i, mode in enumerate(modes):
            f = along(f, i, mode)
            assert f(np.zeros(5)) == pytest.approx(expected[i], rel=1e-13, abs=1e-13)


@pytest.mark.parametrize("rank", [3, 4, 5])
def test_the_hessian_of_a_determinant_doesnt_depend_on_units(rank, rng):
    a = rng.normal(size=(5, rank)) @ rng.normal(size=(rank, 5))
    units = np.outer(*(rng.permutation(np.logspace(-6, 6, 5)) for _ in range(2)))
    scaled = owl.hessian(lambda a: np.linalg.det(a * units))(a)
    assert_close(scaled, owl.hessian(np.linalg.det)(a), 1e-9)


@every_way
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_hessian_of_a_stack_of_determinants_of_mixed_ranks(way, dtype):
    diagonals = np.array([[1, 2, 3, 4], [0, 2, 3, 4], [0, 2, 0, 4], [0, 0, 0, 4]], dtype)
    f = owl.hessian(lambda d: np.sum(np.linalg.det(d[..., None] * np.eye(4, dtype=dtype))))
    expected = owl.hessian(lambda d: np.sum(d[:, 0] * d[:, 1] * d[:, 2] * d[:, 3]))(diagonals)
    assert_close(way(f)(diagonals), expected, 10 * np.finfo(dtype).eps)


def test_the_slope_of_a_determinant_that_is_out_of_range():
    for scale in (1e-80, 1e80):
        assert_close(owl.grad(np.linalg.det)(scale * np.eye(4)) / scale**3, np.eye(4))


@pytest.mark.parametrize("order", [2, 3, 40, -2])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_norm_stays_in_range(order, scale):
    x = np.array([3.0, -4, 5])
    value, slope = owl.value_and_grad(np.linalg.norm)(scale * x, order)
    assert_close(value / scale, np.linalg.norm(x, order))
    assert_close(slope, owl.grad(np.linalg.norm)(x, order))


def test_nothing_hangs_on_an_infinity():
    script = """
        import numpy as np, owl
        a = np.random.default_rng(0).normal(size=(4, 4))
        a[0, 0] = np.inf
        for f in [np.linalg.svdvals, np.linalg.pinv, lambda a: np.linalg.svd(a[:, :3])[0]]:
            assert np.isnan(owl.grad(lambda a: f(a).sum())(a)).any()
    """
    assert run_python(script).returncode == 0


@pytest.mark.parametrize("shape", [(2, 4), (3, 3), (4, 2)])
@pytest.mark.parametrize("mode", ["full", "economic"])
def test_lq(shape, mode, rng):
    a = normal(rng, shape, complex)
    lower, q = linalg.lq(a.tolist(), mode)
    assert q.shape == (shape[1] if mode == "full" else min(shape), shape[1])
    assert_close(lower @ q, a)
    assert_close(q @ q.conj().T, np.eye(len(q)))
    assert not np.triu(lower, 1).any()
    for actual, expected in zip(owl.compile(linalg.lq)(a, mode), (lower, q), strict=True):
        assert_close(actual, expected)
    check_derivatives(lambda a: linalg.lq(a, "l"), a.real)
    check_derivatives(lambda a: linalg.lq(a, "economic")[1], a.real)


def test_a_stack_of_graded_triangles(rng):
    a = np.tril(rng.normal(size=(2, 6, 6))) * 1e4 ** np.arange(6)[:, None]
    x = owl.vmap(lambda a: linalg.solve_triangular(a, np.eye(6), lower=True))(a)
    assert not np.triu(x, 1).any()


INDEFINITE, SINGULAR, WIDE = np.array([[1.0, 2], [2, 1]]), np.ones((2, 2)), np.ones((2, 3))
GAP, ONES = np.array([[2, np.nan], [0, 2]]), np.ones(2)


@every_way
@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: np.linalg.matrix_power(a, 2.0), INDEFINITE),
        (lambda a: np.linalg.matrix_power(a, -1), SINGULAR),
        (lambda a: np.linalg.eigh(a, "X")[0], INDEFINITE),
        (lambda a: np.linalg.lstsq(a, np.ones(3))[0], INDEFINITE),
        (lambda a: np.linalg.pinv(a, 0.1, rtol=0.1), INDEFINITE),
        (lambda a: np.linalg.matrix_rank(a, 0.1, rtol=0.1), INDEFINITE),
        (lambda a: np.linalg.tensorinv(a, 0), INDEFINITE),
        (lambda a: np.linalg.vector_norm(a, ord="fro"), INDEFINITE),
        (lambda a: np.linalg.qr(a)[0], ONES),
        (np.linalg.det, WIDE),
        (lambda a: linalg.solve(a, ONES, assume_a="pos"), INDEFINITE),
        (lambda a: linalg.solve(a, ONES, assume_a="sym"), SINGULAR),
        (lambda a: linalg.solve(a, ONES, assume_a="upper triangular"), np.eye(2, k=1)),
        (lambda a: linalg.solve(a, ONES, assume_a="nice"), INDEFINITE),
        (lambda a: linalg.solve(a, ONES), GAP),
        (lambda a: linalg.solve(np.eye(2), a), GAP),
        (lambda a: linalg.solve(a, ONES), WIDE),
        (lambda a: linalg.solve_triangular(a, ONES, lower=True), GAP),
        (lambda a: linalg.cho_solve((a, True), ONES), GAP),
        (lambda a: linalg.solve_banded((0, 1), a, ONES), GAP),
        (lambda a: linalg.lstsq(a, ONES)[0], GAP),
        (lambda a: linalg.pinv(a, rtol=-1), INDEFINITE),
        (lambda a: linalg.eigh(a, a)[0], INDEFINITE),
        (lambda a: linalg.eigh(a, subset_by_index=(0, 2))[0], INDEFINITE),
        (lambda a: linalg.eigh(a, driver="gvd")[0], INDEFINITE),
        (lambda a: linalg.solve_discrete_lyapunov(a, a, "best"), INDEFINITE),
        *((f, GAP) for f in (linalg.inv, linalg.det, linalg.norm, linalg.svdvals, linalg.pinv)),
        *((f, a) for f in (linalg.cholesky, linalg.eigvalsh, linalg.eigvals) for a in (GAP, WIDE)),
        (lambda a: integrate.simpson(a, x=[0.0, 1]), WIDE),
        (lambda a: integrate.cumulative_trapezoid(a, [0.0, 1]), WIDE),
        (lambda a: owl.scipy.special.multigammaln(a, 4), INDEFINITE),
    ],
)
def test_what_they_refuse_is_refused_alike(f, a, way):
    with pytest.raises((TypeError, ValueError)) as theirs:
        f(a)
    with pytest.raises(theirs.type) as ours:
        way(f)(a)
    assert ours.type is theirs.type


@every_way
def test_check_finite_can_be_waived(way):
    assert way(lambda a: linalg.cholesky(a, True, check_finite=False))(GAP)[1, 1] == np.sqrt(2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("count", [1, 2, 3, 6, 7])
@pytest.mark.parametrize("x", [None, [0.0, 1, 1, 2, 4, 4, 5], [9, 7, 4, 3, 1, 0, -2]])
@pytest.mark.parametrize("gap", [2.0, np.inf])
def test_simpson_at_ties_and_infinities(count, x, gap):
    def f(y):
        return integrate.simpson(y, x=x and x[:count])

    y = np.array([1.0, gap, -3, 0.5, 8, 1, 2])[:count]
    np.testing.assert_allclose(eagerly(f)(y), f(y), 1e-14)


@pytest.mark.parametrize(
    "f",
    [
        lambda z: np.linalg.eigh(z[:3, :3])[1],
        lambda z: np.linalg.eigh(z[:3, :3], "U")[1],
        lambda z: linalg.eigh(z[:3, :3], lower=False)[1],
        *(
            lambda z, m=m, n=n, k=k: np.linalg.svd(z[:m, :n], False)[k]
            for m, n in [(3, 3), (3, 2), (2, 3), (6, 2), (2, 6)]
            for k in (0, 2)
        ),
    ],
)
def test_complex_vectors_keep_lapacks_phases(rng, f):
    x, direction = rng.normal(size=(2, 2, 6, 6))

    def part(t):
        real, imag = x + t * direction
        return np.sum(np.sin(f(real + 1j * imag)).imag)

    owl.check_grads(part, 0.0)
