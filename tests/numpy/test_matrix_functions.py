"""Functions of a matrix, where formulas through eigenvectors fail, and on the branch cut."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
from support.arrays import assert_close
from support.differences import check_batching, check_derivatives
from support.matrices import LAPACK_TYPES, batched, eagerly, every_way, normal

import owl
from owl.scipy import linalg

TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
HARD = {
    "identity": np.eye(3),
    "repeated": TURN @ np.diag([2.0, 2, 5]) @ TURN.T,
    "jordan": 2 * np.eye(3) + np.eye(3, k=1),
    "defective": TURN @ (2 * np.eye(3) + np.eye(3, k=1)) @ TURN.T,
    "spinning": TURN @ np.array([[-1.0, 2, 0], [-2, -1, 1], [0, 0, 3]]) @ TURN.T,
}
NEGATIVE = TURN @ np.array([[-2.0, 1, 1], [0, 1, 2], [0, -2, 1]]) @ TURN.T
FUNCTIONS = {
    "sqrtm": linalg.sqrtm,
    "logm": linalg.logm,
    "power": partial(linalg.fractional_matrix_power, t=-1.3),
    "polar": lambda a: np.stack(linalg.polar(a)),
}
every_function = pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)


def parts(z):
    return np.stack([z.real, z.imag])


@every_function
@pytest.mark.parametrize("a", HARD.values(), ids=HARD)
def test_hard_matrices(f, a):
    assert_close(eagerly(f)(a), f(a))
    check_derivatives(lambda a: f(a).real, a)  # SciPy's power may have a complex dtype


@every_function
def test_a_complex_direction_at_a_defective_matrix(f):
    check_derivatives(lambda x, y: parts(f(x + 1j * y)), HARD["defective"], np.zeros((3, 3)))


@every_function
def test_a_negative_eigenvalue_makes_the_result_complex(f):
    compiled = owl.compile(f)
    for a in (HARD["repeated"], NEGATIVE, HARD["jordan"]):
        for actual in (eagerly(f)(a), compiled(a)):
            assert np.iscomplexobj(actual) == (a is NEGATIVE and f is not FUNCTIONS["polar"])
            assert_close(actual, f(a))
    check_derivatives(lambda a: parts(f(a)), NEGATIVE)


@pytest.mark.parametrize("f", [linalg.sqrtm, linalg.logm])
def test_a_batch_or_a_loop_cant_turn_complex(f):
    def looped(a):
        return owl.scan(lambda _, x: (None, f(x)), None, a[None])[1][0]

    for way in (batched(f), looped):
        assert_close(way(HARD["spinning"]), f(HARD["spinning"]))
        with pytest.raises(ValueError, match=r"astype\(complex\)"):
            way(NEGATIVE)
        assert_close(way(NEGATIVE.astype(complex)), f(NEGATIVE))


@pytest.mark.parametrize("f", [linalg.sqrtm, linalg.logm])
@pytest.mark.parametrize("a", [HARD["defective"], HARD["repeated"]])
def test_the_inverse_function_undoes_three_derivatives(f, a, rng):
    direction, weights = rng.normal(size=(2, 3, 3))

    def round_trip(t):
        y = f(a + np.exp(t) * direction - direction)
        return np.sum(weights * (y @ y if f is linalg.sqrtm else linalg.expm(y)))

    third = owl.grad(owl.diff(owl.grad(round_trip)))(0.0)
    assert_close(third, np.sum(weights * direction), 1e-12)


@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
@pytest.mark.parametrize("diagonal", [(1e-9, 1e6), (1, 1 + 1e-9), (3, 3e-1)])
def test_a_triangles_logarithm_and_its_slope_in_closed_form(diagonal, scale):
    x, y = scale * np.array(diagonal)
    divided = np.log1p((y - x) / x) / (y - x)
    for above in (0, 1e5 * scale):
        value, slope = owl.value_and_jacobianv(linalg.logm)(
            np.array([[x, above], [0, y]]), np.eye(2, k=1)
        )
        np.testing.assert_allclose(value, [[np.log(x), above * divided], [0, np.log(y)]], 1e-13)
        np.testing.assert_allclose(slope, divided * np.eye(2, k=1), 1e-13)


@pytest.mark.parametrize("dtype", LAPACK_TYPES)
@pytest.mark.parametrize("size", [0, 1, 60])
def test_sizes_and_dtypes(size, dtype, rng):
    a = normal(rng, (size, size), dtype) / 30 + np.eye(size, dtype=dtype)
    direction, tolerance = normal(rng, a.shape, dtype), 300 * np.finfo(dtype).eps
    root, slope = owl.value_and_jacobianv(linalg.sqrtm)(a, direction)
    assert root.dtype == slope.dtype == dtype
    assert_close(root @ root, a, tolerance)
    assert_close(root @ slope + slope @ root, direction, tolerance)
    back = owl.value_and_jacobianv(lambda a: linalg.expm(linalg.logm(a)))(a, direction)
    assert_close(np.stack(back), np.stack([a, direction]), tolerance)


@every_function
def test_stacks_and_batches(f):
    stack = np.stack([HARD["repeated"], HARD["defective"]])
    check_batching(lambda a: f(a).real, stack)
    check_derivatives(lambda a: f(a).real, stack)
    by_columns = [owl.jacobianv(f)(stack[1], e) for e in np.eye(9).reshape(9, 3, 3)]
    jacobian = owl.jacobian(lambda x: f(x.reshape(3, 3)).ravel())(stack[1].ravel())
    assert_close(jacobian, np.reshape(by_columns, (9, -1)).T)


@every_way
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("shape", [(4, 2), (2, 4), (3, 1)])
def test_the_polar_factors_of_a_rectangle_with_equal_singular_values(shape, side, way):
    def f(a):
        return np.concatenate(linalg.polar(a, side), None)

    assert_close(way(f)(2 * np.eye(*shape)), f(2 * np.eye(*shape)))
    if way is eagerly:
        check_derivatives(f, 2 * np.eye(*shape))


def test_a_small_singular_value_doesnt_spoil_a_rotations_slope(rng):
    sizes, direction = np.array([1, 0.5, 1e-13]), rng.normal(size=(3, 3))
    slope = owl.jacobianv(lambda a: linalg.polar(a)[0])(TURN * sizes @ TURN.T, direction)
    turned = TURN.T @ direction @ TURN
    assert_close(slope, TURN @ ((turned - turned.T) / (sizes + sizes[:, None])) @ TURN.T)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["sqrtm", "logm", "polar"])
@pytest.mark.parametrize("above", [0, 1])
def test_a_singular_matrix_has_a_value_and_no_slope(name, above):
    f, a = FUNCTIONS[name], np.array([[4.0, above], [0, 0]])
    value, slope = owl.value_and_jacobianv(f)(a, np.ones((2, 2)))
    assert_close(value, f(a))
    assert np.isnan(slope).any()


def test_only_whole_powers_of_a_singular_matrix():
    a = np.diag([4.0, 0])
    assert_close(eagerly(lambda a: linalg.fractional_matrix_power(a, 2.0))(a), a @ a)
    with pytest.raises(np.linalg.LinAlgError, match="whole powers"):
        eagerly(lambda a: linalg.fractional_matrix_power(a, 0.1))(a)


@pytest.mark.parametrize("f", [linalg.sqrtm, linalg.logm])
@pytest.mark.filterwarnings("ignore:The `disp` argument")
def test_an_error_estimate(f):
    y, error = eagerly(lambda a: f(a, disp=False))(HARD["spinning"])
    assert_close(y, getattr(scipy.linalg, f.__name__)(HARD["spinning"]))
    assert 0 <= error < 1e-14
