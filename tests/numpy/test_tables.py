"""Each covered function of NumPy, against NumPy's value and finite differences."""

import numpy as np
import pytest
from scipy import special
from support.arrays import assert_close
from support.differences import check_derivatives

import owl
from owl.primitives.handle import FUNCTIONS, UFUNCS

A, B = np.array([[0.3, 0.8], [0.6, 0.15]]), np.array([[0.9, 0.45], [0.25, 0.7]])

CALLS = {
    "sum": lambda x: np.sum(x, 0, keepdims=True),
    "mean": lambda x: np.mean(x, axis=(1,), dtype=float),
    "reshape": lambda x: np.reshape(x, -1, order="F"),
    "concatenate": lambda x: np.concatenate([x, A], -1),
    "stack": lambda x: np.stack([x[0, 0], 2], -1),
    "where": lambda x: np.where(x > 0.5, x, 0),
    "clip": lambda x: np.clip(x, None, 0.5),
    "dot": lambda x: np.dot(np.stack([x, x]), np.stack([A, x, B])),
    "linalg.inv": np.linalg.inv,
    "empty_like": lambda x: np.zeros(np.empty_like(x).shape),
}


def check(f, *args):
    assert_close(owl.vjp(f, *args)[0], np.asarray(f(*args), float))
    check_derivatives(f, *args)


@pytest.mark.parametrize("name", UFUNCS)
def test_ufuncs(name):
    ufunc = getattr(np, name, None) or getattr(special, name)
    args = [A + (name == "arccosh"), B][: ufunc.nin]
    if name.startswith(("bitwise", "invert")):
        assert (
            owl.vmap(ufunc)(*(x > 0.5 for x in args)).tolist()
            == ufunc(*(x > 0.5 for x in args)).tolist()
        )
    else:
        check(lambda *xs: ufunc(*xs) * 1.0, *args)


@pytest.mark.parametrize("name", [name.removeprefix("numpy.") for name in FUNCTIONS])
def test_functions(name):
    f = CALLS.get(name) or getattr(np, name)
    check(lambda x: owl.maths.mul(f(x), 1), A)
