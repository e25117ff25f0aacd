"""Polynomials whose coefficients are 0, and roots that are large or repeated."""

import numpy as np
import pytest
from support.arrays import assert_close
from support.differences import check_derivatives

import owl


@pytest.mark.parametrize("p", [[0.0, 0, 1, -3], [0.0, 2, 0, 0], [0.0, 0, 0, 0]])
@pytest.mark.parametrize(
    "f",
    [
        lambda p: np.polymul(p, [0, 1.0, 2]),
        lambda p: np.polymul(p, p),
        lambda p: np.polyadd(p, [1.0, 2]),
        lambda p: np.polysub([1.0, 2], p),
        lambda p: np.polydiv(p, [1.0, 0, 2])[0],
        lambda p: np.polydiv(p, [1.0, 0, 2])[1],
        np.polyder,
        np.polyint,
    ],
)
def test_zero_coefficients_keep_their_slopes(f, p):
    def at_two(p):
        return np.polyval(f(p), 2.0)

    p = np.array(p)
    assert_close(owl.value_and_grad(at_two)(p)[0], at_two(p))
    check_derivatives(at_two, p)


@pytest.mark.parametrize("p", [[0, 0, 1, -3, 2], [0, 1, -3, 2, 0], [2, 0, 5, 0], [0, 2, 0]])
def test_roots_move_with_every_coefficient(p):
    p = np.array(p, float)
    roots = np.roots(p)
    np.testing.assert_array_equal(owl.vjp(lambda p: np.roots(p).real, p)[0], roots.real)
    slopes = -np.vander(roots, len(p)) / np.polyval(np.polyder(p), roots)[:, None]
    for part in (np.real, np.imag):
        assert_close(owl.jacobian(lambda p, part: part(np.roots(p)))(p, part), part(slopes))


def test_a_root_at_zero_has_second_derivatives():
    check_derivatives(lambda p: np.sort(np.roots(p).real), np.array([1.0, -3, 2, 0]))


def test_a_root_whose_powers_overflow():
    p = np.array([1e-100, -1, 1, 2, 3, 4])
    assert owl.grad(lambda p: np.roots(p).real.max())(p)[1] == pytest.approx(-1e100)


@pytest.mark.filterwarnings("ignore::owl.SingularityWarning")
def test_a_repeated_root_has_no_slope():
    p = np.poly([0.7, 0.7, 0.7, 3])
    slopes = owl.jacobianv(lambda p: np.sort(np.roots(p).real))(p, np.ones(5))
    assert np.isnan(slopes[:3]).all()
    assert slopes[3] == pytest.approx(-np.polyval(np.ones(5), 3) / 2.3**3)


def test_a_graph_cannot_lose_a_root():
    roots = owl.compile(np.roots)
    assert_close(roots(np.array([1.0, -1, 0])), [1, 0])
    with pytest.raises(ValueError, match="changes the number of roots"):
        roots(np.array([0.0, 1, 2]))


def test_polyfit_warns_as_numpy_does():
    with pytest.warns(np.exceptions.RankWarning):
        owl.jacobian(lambda y: np.polyfit([1.0, 1, 2], y, 2))(np.ones(3))
