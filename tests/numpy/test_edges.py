"""Singular matrices, repeated eigenvalues and far tails: right, or loudly not."""

import mpmath
import numpy as np
import pytest
import scipy
from scipy import special
from support.arrays import assert_close
from support.differences import check_derivatives

import owl


@pytest.mark.parametrize("size", [2, 3, 5])
def test_the_determinant_of_a_singular_matrix(size):
    diagonal = np.arange(size, dtype=float)
    expected = np.zeros((size, size))
    expected[0, 0] = diagonal[1:].prod()
    assert_close(owl.grad(np.linalg.det)(np.diag(diagonal)), expected)


def rotated(spectrum):
    q, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(len(spectrum),) * 2))
    return q * spectrum @ q.T


def test_repeated_eigenvalues_leave_their_sum_smooth():
    a = rotated([1.0, 2, 2, 3])
    assert_close(owl.grad(lambda a: np.sum(np.linalg.eigvalsh(a + a.T) ** 2))(a), 8 * a)
    assert_close(owl.grad(lambda a: np.sum(np.linalg.svdvals(a) ** 2))(a), 2 * a)


def test_repeated_eigenvalues_leave_the_other_vectors_smooth():
    a, v = rotated([1.0, 2, 2, 3]), np.random.default_rng(1).normal(size=(4, 4))

    def f(a):
        return np.sum(np.linalg.eigh(a).eigenvectors[:, 0] ** 4)

    gradient = owl.grad(f)(a)
    assert_close(np.sum(gradient * v), (f(a + 1e-6 * v) - f(a - 1e-6 * v)) / 2e-6, 1e-7)


def test_the_vectors_of_a_repeated_eigenvalue_have_no_derivative():
    gradient = owl.grad(lambda a: np.sum(np.linalg.eigh(a)[1][:, 1] ** 4))
    with pytest.warns(owl.SingularityWarning):
        assert not np.isfinite(gradient(rotated([1.0, 2, 2, 3]))).all()


@pytest.mark.parametrize(
    ("f", "exact", "x"),
    [
        (special.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), -1e4),
        (special.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), 7.0),
        (special.rgamma, mpmath.rgamma, -2.0),
        (special.j1, lambda x: mpmath.besselj(1, x), 0.0),
        (special.i0e, lambda x: mpmath.besseli(0, x) * mpmath.exp(-x), 900.0),
        (special.exprel, lambda x: mpmath.hyp1f1(1, 2, x), 0.0),
        (special.ellipk, mpmath.ellipk, 0.0),
        (np.sinc, mpmath.sincpi, 0.0),
        (np.sinc, mpmath.sincpi, 1e-7),
        (
            lambda x: np.logaddexp(x, 801),
            lambda x: mpmath.log(mpmath.exp(x) + mpmath.exp(801)),
            800.0,
        ),
    ],
)
def test_slopes_where_naive_formulas_fail(f, exact, x):
    with mpmath.workdps(60):
        first, second = (float(mpmath.diff(exact, x, order)) for order in (1, 2))
    assert owl.grad(f)(x) == pytest.approx(first, rel=1e-9, abs=1e-30)
    assert owl.diff(owl.grad(f))(x) == pytest.approx(second, rel=1e-6, abs=1e-30)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: 2.0**x,
        np.std,
        np.sinc,
        np.fft.rfft,
        lambda x: special.gammainc(np.float32([1, 2]), x),
    ],
)
def test_float32_stays_float32(f):
    x = np.array([0.5, 2.0], np.float32)
    assert owl.grad(lambda x: np.sum(abs(f(x))))(x).dtype == np.float32
    assert owl.jacobianv(lambda x: abs(f(x)))(x, x).dtype == np.float32


def written_in_fortran_order(x):
    made = owl.numpy.zeros((2, 3), order="F"), np.zeros_like(np.outer(x, x[:2]).T)
    for array in made:
        array.ravel("F")[:3] = x
        array.ravel()[5] = 7  # a copy
    return np.stack(made)


def filled_through_views(x):
    table = owl.numpy.zeros(1200).reshape(30, 40).T
    for i in range(1, 30):
        table[i, 29 - i] = table[i - 1, 30 - i] + x[i % 3]
    return table


def written_by_a_checkpoint(x):
    def step(u, out):
        out[:] = u**2
        u[0] = 5

    u, out = x * 1, np.zeros_like(x)
    owl.checkpoint(step)(u, out)
    return u * out


@pytest.mark.parametrize(
    "f",
    [
        written_in_fortran_order,
        filled_through_views,
        written_by_a_checkpoint,
        lambda x: owl.numpy.add.reduce([x, x], 0, None, None, True),
        lambda x: np.linspace(-x[2] - 0.5, x[0] + 0.3, 4, dtype=int) * x[0],
        lambda x: owl.numpy.vectorize(lambda v: v * 1.3, otypes=[int])(x) * x,
        lambda x: np.nanmax(np.stack([x, x * np.nan, x])[:, :2], 0),
        lambda x: (1j * owl.numpy.polynomial.polynomial.polyval(np.arange(3.0), x)).imag,
    ],
)
@pytest.mark.filterwarnings("ignore::owl.SingularityWarning")
def test_corners_mean_what_they_mean_in_numpy(f):
    x = np.array([1.0, 2, 3])
    assert_close(owl.vjp(f, x)[0], f(x.copy()))
    check_derivatives(f, x)


def test_kinks_follow_the_conventions():
    assert_close(owl.grad(np.nanmax)(np.ones(3)), np.full(3, 1 / 3))
    assert not owl.grad(np.linalg.norm)(np.zeros((2, 2)), "nuc").any()


def test_bytes_compare_with_any_int():
    labels = np.arange(3, dtype=np.uint8)
    assert owl.compile(lambda x: (x < 256) & (x != -1))(labels).all()


def test_an_object_array_can_be_aux():
    _, aux = owl.grad(lambda x: (x.sum(), np.array([x[1], x[0]])), has_aux=True)(np.arange(2.0))
    assert aux.tolist() == [1, 0]


def test_check_grads_sees_an_error_in_small_units():
    wrong = owl.custom_op(lambda x: 1e-19 * x**2, vjp=lambda dy, y, x: (3e-19 * dy * x,))
    with pytest.raises(AssertionError, match="finite differences"):
        owl.check_grads(wrong, 1.0)
    owl.check_grads(lambda x: np.sin(x) ** 2 + np.cos(x) ** 2, np.arange(1.0, 5))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: np.tri(2).view(np.matrix) * x, "np.matrix"),
        (lambda x: np.subtract.reduce(x, where=[True, False], initial=1), "argument 'where'"),
        (lambda x: np.linalg.det(np.array([[x[0], 0], [0, 1]])), "import owl.numpy"),
        (lambda x: special.expit(np.eye(2).dot(x)), "write X @ x"),
    ],
)
def test_what_cannot_be_right_is_refused(f, message):
    with pytest.raises((TypeError, ValueError), match=message):
        owl.grad(f)(np.ones(2))


def test_a_compiled_custom_op_must_keep_its_shape():
    large = owl.custom_op(lambda x: x[x > 0.6])
    with pytest.raises(ValueError, match="when traced"):
        owl.compile(lambda x: large(x).sum())(np.ones(2))


def traced_value(f, *args):
    """Compute f with every argument traced."""
    return owl.vjp(f, *args)[0]


@pytest.mark.parametrize(
    ("f", "axes"),
    [
        (special.boxcox, [[0, 0.5, np.inf], [-1.5, 0, 0.5, 2]]),
        (special.boxcox1p, [[-1, 0.5, np.inf], [-1.5, 0, 0.5, 2]]),
        (special.poch, [[-3, -2, -1.5, 0, 2], [-3, -1, -0.5, 0, 1, 2, 4]]),
        (special.voigt_profile, [[0, 1.5], [0, 0.7], [0, 0.4]]),
    ],
)
def test_special_functions_at_the_ends_of_their_domains(f, axes):
    grids = np.meshgrid(*(np.array(axis, float) for axis in axes))
    assert_close(traced_value(f, *grids), f(*grids))


def test_their_slopes_there():
    assert_close(owl.grad(special.boxcox, (0, 1))(0.0, 2.0), [0, 0.25])
    assert_close(owl.grad(special.boxcox)(0.0, 1.0), 1)
    assert_close(owl.grad(special.poch)(-3.0, 2.0), -5)  # of z * (z + 1)

    def profile(p):
        return special.voigt_profile(*p)

    sharp, nearly = np.array([1.5, 0, 0.4]), np.array([1.5, 1e-3, 0.4])
    assert_close(
        owl.hessian(profile)(sharp).diagonal(), owl.hessian(profile)(nearly).diagonal(), 1e-3
    )


def filled(key):
    def f(x):
        y = x * 1
        y[key(x)] = x[0, 0, 0] ** 2
        return y

    return f


@pytest.mark.parametrize(
    "f",
    [
        filled(lambda x: x > 0),
        filled(lambda x: x[:, 0, 0] > 0),
        filled(lambda x: (x[..., 0] > 0, 1)),
        filled(lambda x: (..., x[0, 0] > 0)),
        filled(lambda x: (1, None, x[0, :, 0] > 0, slice(None, None, -2))),
        filled(lambda x: x[0, 0, 0] > 0),
        lambda x: np.bincount((abs(x[0, 0]) * 2).astype(int), x[1, 1], minlength=9),
        lambda x: np.bincount(x[0, 0] > 0, minlength=2) * x[0, 0, 0],
        lambda x: round(x[0, 0, 0], 1) * x,
    ],
)
def test_idioms_whose_shapes_need_no_data(f):
    xs = np.random.default_rng(0).normal(size=(4, 2, 3, 4))
    for g in (f, owl.jacobian(f)):
        expected = [g(x) for x in xs]
        assert_close(owl.vmap(g)(xs), np.array(expected))
        assert_close(np.array(list(map(owl.compile(g), xs))), np.array(expected))


@pytest.mark.parametrize("transform", [owl.vmap, lambda f: owl.compile(owl.vmap(f))])
@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_outside_a_traced_bincount_raises(transform, index):
    with pytest.raises(IndexError):
        transform(lambda x: np.bincount(x, minlength=3))(np.array([[0, index]]))


@pytest.mark.parametrize("transform", [owl.jacobian, lambda f: owl.compile(f).graph])
@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: np.bincount([0, 1], x * 1j), "weights must be real"),
        (lambda x: np.bincount(np.argsort(x), x * 1j, minlength=2), "weights must be real"),
        (lambda x: np.bincount(np.argsort(x), x, minlength=-1), "can't be negative"),
        (lambda x: np.trim_zeros(np.outer(x, x)), "only on a vector"),
    ],
)
def test_what_cannot_be_binned_or_trimmed(transform, f, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        transform(f)(np.ones(2))


@pytest.mark.parametrize("x", [2.675, np.float64(2.675)])
def test_round_follows_the_kind_of_number(x):
    assert owl.vjp(lambda x: round(x, 2), x)[0] == round(x, 2)


def test_constant_zero_coefficients_are_dropped_without_one():
    assert_close(owl.jacobian(np.polymul)(np.ones(2), [0.0, 0, 3]), 3 * np.eye(2))


@pytest.mark.parametrize("transform", [lambda f: lambda x: traced_value(f, x), owl.compile])
def test_a_ufunc_makes_a_float64_of_a_python_float(transform):
    single = np.ones(2, np.float32)
    for f in [
        lambda x: np.exp(x) * single,
        lambda x: np.add(x, 1, where=True) * single,
        lambda x: (x + 1) * single,
        lambda x: np.multiply(x, single),
        lambda x: special.boxcox(single, x),
    ]:
        assert transform(f)(0.5).dtype == f(0.5).dtype


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x @ np.ones(2), r"^matmul: .* \(2, 3\), \(2,\)\]"),
        (lambda x: x[0] @ np.ones((2, 4)), r"^matmul: .* \(3,\), \(2, 4\)\]"),
        (lambda x: x[None] @ np.ones(2), r"^matmul: .* \(1, 2, 3\), \(2,\)\]"),
        (lambda x: x.__iadd__(np.ones(2)), r"^\+=: .* \(2, 3\), \(2,\)\]"),
        (lambda x: x.__imul__(np.ones((1, 2, 3))), r"^\*=: .* \(2, 3\), \(1, 2, 3\)\]"),
    ],
)
def test_an_operator_names_the_shapes_that_it_was_given(f, message):
    for transform in (owl.grad, lambda f: owl.compile(f).graph):
        with pytest.raises(ValueError, match=message):
            transform(f)(np.ones((2, 3)))


def test_an_imaginary_number_is_true():
    z = np.array([1j, 0, 2])
    np.testing.assert_array_equal(owl.compile(lambda z: z.astype(bool))(z), z.astype(bool))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: scipy.ndimage.gaussian_filter(x, 1).sum(),
        lambda x: scipy.signal.convolve2d(x[None], x[None]).sum(),
        lambda x: scipy.integrate.quad(lambda t: x[0] * t, 0, 1)[0],
    ],
)
def test_the_rest_of_scipy_fails_with_advice(f):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=r"owl\.custom_op"):
        owl.grad(f)(np.ones(2))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: owl.scipy.linalg.svd(a, False, False, True)[0],
        lambda a: owl.scipy.linalg.solve(a, a[0], False, False, False, True, "gen")[0],
        lambda a: owl.scipy.linalg.det(a, False, False),
        lambda a: np.unique(np.vstack([a, a]), False, False, False, 0).sum(),
    ],
)
def test_late_arguments_given_by_position(f):
    a = np.array([[1.0, 5.0], [2.0, 3.0]])
    assert_close(owl.value_and_grad(f)(a)[0], f(a.copy()))


@pytest.mark.parametrize(
    "f",
    [
        np.arcsin,
        np.arccos,
        np.arctan,
        np.arcsinh,
        np.arccosh,
        np.arctanh,
        np.sqrt,
        np.log,
        np.log1p,
    ],
)
@pytest.mark.parametrize("axis", [1 + 0j, 1j])
@pytest.mark.parametrize("side", [np.positive, np.conj, np.negative])
def test_a_slope_along_a_branch_cut_is_on_the_side_of_the_value(f, axis, side):
    def along(x):
        y = f(side(x * axis))
        return y.real + 2 * y.imag

    x = np.array([-3.0, -0.5, 0.4, 1.5])
    check_derivatives(along, x)
    assert_close(owl.compile(owl.jacobian(along))(x), owl.jacobian(along)(x))
