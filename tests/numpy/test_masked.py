"""Traced values follow numpy.ma. Each case is checked against NumPy itself, on plain numbers."""

import numpy as np
import pytest
from support.arrays import assert_close
from support.differences import check_compiled_and_forward

import owl
import owl.numpy as onp
from owl.numpy import ma

P = np.array([1.5, 0.5])
T = np.array([1.0, 2, 3, 4, 5.5, 7])
Y = np.ma.masked_invalid([2.0, np.nan, 7, 8, 3, 4.5])
GRID = np.ma.masked_values([[1.0, -999], [2, -999], [-999, -999], [4, -999]], -999)


def r(p):
    return Y - p[0] * T ** p[1]


def updated(p):
    x = r(p)
    x *= p[0]
    x[0] = np.ma.masked
    x[1] = p[1]
    x[3:] += np.ma.masked_less(T[3:], 5)
    return x


CASES = {
    "operators": lambda p: (p[0] / Y + Y * p[1] - T / r(p)) ** 2 - abs(-r(p)) % 3,
    "two masks": lambda p: np.ma.masked_greater(T, 6) / r(p),
    "division by zero": lambda p: r(p) / (T - 3) + Y / (p[0] * (T - 4)),
    "power": lambda p: r(p) ** 0.5 + Y ** p[1],
    "domains": lambda p: np.log(r(p)) + np.sqrt(r(p) - 0.51) + np.arcsin(r(p) / 4.5),
    "ufuncs": lambda p: np.hypot(Y, p[0]) * np.exp(r(p)) + np.maximum(p[1], r(p)),
    "numpy.ma's own": lambda p: np.ma.log(p[0] * T - 3.3) + np.ma.sqrt(r(p)) * np.ma.exp(r(p)),
    "comparisons": lambda p: (r(p) > 0) * T * p[0] + (3 * p[0] * T > Y).sum(),
    "reductions": lambda p: [getattr(r(p), x)() for x in "sum mean var std min max prod".split()],
    "numpy's reductions": lambda p: [np.sum(r(p)), np.std(r(p), ddof=1), np.nanmean(r(p))],
    "axes": lambda p: (GRID * p).mean(0) * (GRID**p).sum(axis=1, keepdims=True),
    "spread": lambda p: (GRID**p).std(axis=0) + (GRID * p).max(0),
    "accumulations": lambda p: r(p).cumsum() + np.cumprod(r(p)),
    "filled": lambda p: r(p).filled(p[0]) + np.ma.filled(r(p), 0),
    "compressed": lambda p: r(p).compressed() * r(p).count(),
    "indexing": lambda p: r(p)[::2] * r(p)[[1, 0, 3]] * r(p)[-1] + r(p)[~Y.mask].sum(),
    "shapes": lambda p: np.reshape(r(p), (2, 3)).T.ravel() + np.roll(r(p), 1),
    "diff": lambda p: np.diff(r(p)),
    "clip": lambda p: np.clip(r(p), 0, 3 * p[0]),
    "np.where": lambda p: np.where(Y.mask, p[0], r(p)),
    "updated": updated,
    "masked_invalid": lambda p: ma.masked_invalid(Y.data * p[0]).var(),
    "masked_where": lambda p: onp.ma.masked_where(p[0] * T > 8, r(p)),
    "masked_less": lambda p: ma.masked_less(r(p), 0) + ma.masked_outside(p[0] * T, 7, 1),
    "array": lambda p: ma.array([p[0], p[1], 2], mask=[0, 1, 0]) * ma.masked_array(p, [1, 0]).sum(),
    "where": lambda p: ma.where(r(p) > 0, r(p), np.ma.masked),
    "joined": lambda p: ma.concatenate([r(p), p]) * ma.stack([Y, r(p)]).mean(),
    "average": lambda p: ma.average(r(p), weights=T ** p[0]) + ma.median(r(p)),
    "converted": lambda p: np.asanyarray(r(p)).sum() + np.ma.mean(r(p)),
    "methods as functions": lambda p: np.ma.std(r(p), ddof=1) * np.ma.cumsum(r(p)),
    "picking": lambda p: np.ma.trace(GRID * p) * np.ma.compress(T > 1, r(p)),
    "dot": lambda p: ma.dot(GRID, p),
    "functions": lambda p: ma.maximum(ma.divide(p[0], T - 2), r(p)) + ma.power(T, p[1]),
}


def vector(result):
    """Flatten a result. A masked number becomes one that no case gives."""
    return onp.ravel(onp.array(np.ma.filled(result, -99.0) if hasattr(result, "mask") else result))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_it_follows_numpy(name):
    case = CASES[name]
    _, found = owl.grad(lambda p: (p.sum(), case(p)), has_aux=True)(P)
    assert type(found) is type(case(P))

    assert_close(vector(found), vector(case(P)))
    check_compiled_and_forward(lambda p: vector(case(p)), P)


def test_a_mask_that_depends_on_the_argument_is_batched_and_has_a_hessian():
    def f(p):
        return ma.log(Y - p[0] * T).sum()

    def slope(p, order):
        gaps = (Y - p[0] * T).filled(-1)
        return -np.sum((T / gaps)[gaps > 0] ** order)

    points = np.array([[0.1], [0.7], [2.1]])
    assert_close(owl.vmap(owl.grad(f))(points)[:, 0], [slope(p, 1) for p in points])
    assert_close(owl.hessian(f)(points[1]), [[slope(points[1], 2)]])


def test_results_pass_for_numpys_own():
    def f(p):
        assert isinstance(r(p), np.ma.MaskedArray)
        assert np.ma.isMaskedArray(r(p))
        assert list(np.ma.nonzero(r(p))[0]) == [0, 2, 3, 4, 5]
        assert r(p)[1] is (GRID * p)[:, 1].sum() is p[0] * np.ma.masked is np.ma.masked
        return p[0]

    owl.grad(f)(P)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda p: r(p).sort(), "masked array's sort"),
        (lambda p: np.concatenate([r(p), p]), "owl.numpy.ma.concatenate"),
        (lambda p: np.add.reduce(r(p)), "filled"),
        (lambda p: GRID @ p, "filled"),
        (r, "filled"),
    ],
)
def test_what_would_lose_the_mask_is_refused(use, message):
    with pytest.raises((TypeError, AttributeError), match=message):
        owl.jacobian(use)(P)


def test_the_drop_in_is_numpys_own_on_plain_data():
    assert isinstance(ma.masked_array(T, T > 2), ma.masked_array)
    assert ma.masked is np.ma.masked
    assert ma.add.reduce(Y) == Y.sum()


@pytest.mark.parametrize("name", ["alltrue", "sometrue"])
@pytest.mark.parametrize("module", [np.ma, ma])
def test_logical_reductions_give_truth_values(module, name):
    def f(p):
        return np.sum(p * np.ma.filled(getattr(module, name)(p * [[2.0, 0], [3, 4]]), False))

    assert_close(owl.value_and_grad(f)(P)[0], f(P))
    assert_close(owl.compile(f)(P), f(P))
