"""`owl.flatten`."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize
from support.arrays import assert_close

import owl


@dataclass(frozen=True)
class Decay:
    rate: float
    heights: np.ndarray
    name: str = "decay"
    terms: int = 2


def tree():
    return {
        "model": Decay(0.5, np.asfortranarray(np.arange(4, dtype=np.float32).reshape(2, 2))),
        "waves": (np.array([1 + 2j, 3 + 4j], np.complex64), 5j, None, []),
        "others": [np.float32(6), np.array(7.0), np.zeros((0, 3)), 8, np.array([9])],
    }


def loss(t):
    scaled = t["model"].rate * t["model"].heights
    z, w = t["waves"][:2]
    return np.sum(scaled**2) + np.sum(abs(z * w)) + t["others"][0] * t["others"][3]


def test_round_trip():
    vector, unflatten = owl.flatten(tree())
    assert vector.dtype == np.float64
    assert vector.tolist() == [0.5, 0, 1, 2, 3, 1, 3, 2, 4, 0, 5, 6, 7, 8, 9]
    expected = tree()
    expected["others"][3:] = 8.0, np.array([9.0])
    assert repr(unflatten(vector)) == repr(expected)
    assert repr(pickle.loads(pickle.dumps(unflatten))(vector.tolist())) == repr(expected)


def test_nothing_shares_memory():
    x = np.ones(3)
    vector, unflatten = owl.flatten(x)
    assert not np.shares_memory(vector, x)
    assert not np.shares_memory(vector, unflatten(vector))


@pytest.mark.parametrize("empty", [None, {}, [(), None]])
def test_an_empty_tree(empty):
    vector, unflatten = owl.flatten(empty)
    assert vector.shape == (0,)
    assert unflatten(vector) == empty


@pytest.mark.parametrize("wrap", [lambda f: f, owl.compile])
def test_the_two_gradients_line_up(wrap):
    vector, unflatten = owl.flatten(tree())
    expected = owl.flatten(owl.grad(loss)(tree()))[0]
    gradient = wrap(owl.grad(lambda v: loss(unflatten(v))))
    assert_close(gradient(vector), expected, 1e-6)  # some leaves have single precision
    assert_close(owl.vmap(gradient)(np.stack([vector] * 2))[1], expected, 1e-6)


def test_a_traced_python_float_widens_nothing():
    vector, unflatten = owl.flatten(tree())

    def scaled(v):
        model = unflatten(v)["model"]
        return model.rate * model.heights

    assert owl.compile(scaled)(vector).dtype == owl.vjp(scaled, vector)[0].dtype == np.float32


def test_traced_leaves():
    def f(t):
        vector, unflatten = owl.flatten(t)
        return np.sum(vector**2) + unflatten(2 * vector).rate

    for gradient in (owl.grad(f), owl.compile(owl.grad(f))):
        slope = gradient(Decay(0.5, np.ones(2)))
        assert slope.rate == 3
        assert_close(slope.heights, [2, 2])


def test_minimize():
    t = np.linspace(0, 2, 9)

    def error(p):
        return np.sum((p.heights[0] * np.exp(-p.rate * t) + p.heights[1] - 3 * np.exp(-t) - 1) ** 2)

    start, unflatten = owl.flatten(Decay(2, np.array([1, 0])))
    objective = owl.compile(owl.value_and_grad(lambda v: error(unflatten(v))))
    best = unflatten(optimize.minimize(objective, start, jac=True).x)
    np.testing.assert_allclose([best.rate, *best.heights], [1, 3, 1], atol=1e-4)


def test_errors():
    vector, unflatten = owl.flatten([1.0, np.ones(2)])
    for wrong in (vector[1:], np.ones(4), vector[None], 1.0):
        with pytest.raises(ValueError, match=r"unflatten: the vector must have shape \(3,\)"):
            unflatten(wrong)
    with pytest.raises(TypeError, match="must be real"):
        unflatten(vector * 1j)
    with pytest.raises(TypeError, match="flatten"):
        owl.flatten({"name": "text"})
