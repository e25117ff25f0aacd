"""Compare a function of a drop-in and of a vector with the same function of SciPy's module."""

import importlib
import re
import warnings

import numpy as np
from numpy.testing import assert_allclose

import owl


def cases(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


def written(case, members, shorthand, variables):
    """Make an expression a function of a module m, which has some members, and of an array p.

    Each shorthand may use those before it.
    """
    lines = [f"return {case}"]
    for name, text in reversed([*((x, f"m.{x}") for x in members), *shorthand.items()]):
        if re.search(rf"(?<![.'])\b{name}\b", " ".join(lines)):
            lines.insert(0, f"{name} = {text}")
    exec("def f(m, p): " + "; ".join(lines), variables, found := {})
    return found["f"]


def flat(y):
    y = np.ravel(y)
    return np.concatenate([y.real, y.imag]) if np.iscomplexobj(y) else y


def check(module, f, x, *, thorough=False, rtol=1e-10):
    """Check values against SciPy's, and derivatives against differences of those.

    A `thorough` check adds second derivatives, `vmap` and `compile`.
    """
    theirs, ours = (importlib.import_module(name) for name in (module, f"owl.{module}"))
    x, step = np.array(x, float), 1e-6
    u, expected = np.cos(1 + np.arange(x.size)).reshape(x.shape), f(theirs, x)
    found = owl.grad(lambda x: (x.sum(), f(ours, x)), has_aux=True)(x)[1]
    assert np.shape(found) == np.shape(expected)
    assert np.result_type(found) == np.result_type(expected)
    assert_allclose(found, expected, rtol=rtol, atol=rtol)

    kept = np.flatnonzero(np.isfinite(flat(expected)))
    weights = np.sin(1 + kept)

    def total(x, module=ours):
        return weights @ flat(f(module, x))[kept]

    def along_u(g):
        return (g(x + step * u) - g(x - step * u)) / (2 * step)

    slope, gradient = along_u(lambda x: total(x, theirs)), owl.grad(total)
    assert_allclose(np.vdot(gradient(x), u), slope, rtol=1e-6, atol=1e-7)
    assert_allclose(owl.jacobianv(total)(x, u), slope, rtol=1e-6, atol=1e-7)
    if thorough:
        assert_allclose(owl.jacobianv(gradient)(x, u), along_u(gradient), rtol=1e-5, atol=1e-6)
        both = np.stack([x, x + 0.01 * u])
        gradients = [gradient(x) for x in both]
        assert_allclose(owl.vmap(gradient)(both), gradients, rtol=1e-8, atol=1e-10)
        with warnings.catch_warnings(action="error"):
            compiled = owl.compile(gradient)
            assert_allclose([compiled(x) for x in both], gradients, rtol=1e-8, atol=1e-10)
