"""Derivatives checked against finite differences."""

import itertools

import numpy as np
from support.arrays import assert_close

import owl
from owl import maths as M
from owl._tracing.values import to_numpy
from owl.backends import native

STEP = 2e-3
# Central differences of sixth order, at -3 to 3 steps.
STENCILS = {
    1: np.array([-1 / 60, 3 / 20, -3 / 4, 0, 3 / 4, -3 / 20, 1 / 60]),
    2: np.array([1 / 90, -3 / 20, 3 / 2, -49 / 18, 3 / 2, -3 / 20, 1 / 90]),
}


def along_a_curve(f, args):
    """Make a scalar function of a scalar, whose derivatives involve every part of f's."""
    rng = np.random.default_rng(1)
    paths = [rng.uniform(-0.5, 0.5, (2, *np.shape(x))) for x in args]

    def curve(s):
        moved = [M.fma(s, M.fma(s, b, a), x) for x, (a, b) in zip(args, paths, strict=True)]
        y = f(*moved)
        weights = np.random.default_rng(2).uniform(0.5, 1.5, M.shape(y))
        return M.sum(M.mul(weights, M.hypot(M.add(y, 0.5), 1)))

    return curve


def check_derivatives(f, *args, ad=None):
    """Check f's first and second derivatives, in every order of the two modes."""
    ad = ad or owl.Algodiff(native)
    curve = along_a_curve(f, args)
    samples = np.array([curve(np.float64(i * STEP)) for i in range(-3, 4)])
    for order, stencil in STENCILS.items():
        expected = stencil @ samples / STEP**order
        noise = 1e-14 * np.abs(samples).max() / STEP**order
        for modes in itertools.product([ad.diff, ad.grad], repeat=order):
            derivative = curve
            for mode in modes:
                derivative = mode(derivative)
            np.testing.assert_allclose(float(derivative(0.0)), expected, rtol=1e-7, atol=noise)


def check_compiled_and_forward(f, x):
    """Check a vector function's compiled value and gradient, and its forward derivative."""
    slopes = np.stack([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))], axis=1)
    weights = np.cos(np.arange(len(slopes)))
    value, gradient = owl.compile(owl.value_and_grad(lambda x: weights @ f(x)))(x)
    assert_close(value, weights @ f(x))
    np.testing.assert_allclose(gradient, weights @ slopes, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(owl.jacobianv(f)(x, x), slopes @ x, rtol=1e-6, atol=1e-7)


def check_batching(f, *args, ad=None):
    """Check vmap against a loop, for each choice of batched arguments."""
    ad = ad or owl.Algodiff(native)
    rng = np.random.default_rng(3)
    stacks = [x + rng.uniform(-0.05, 0.05, (3, *np.shape(x))) for x in args]
    for axes in itertools.product([0, None], repeat=len(args)):
        if 0 in axes:
            mixed = [s if axis == 0 else x for x, s, axis in zip(args, stacks, axes, strict=True)]
            items = [
                f(*(x[i] if axis == 0 else x for x, axis in zip(mixed, axes, strict=True)))
                for i in range(3)
            ]
            actual = to_numpy(ad.vmap(f, axes)(*mixed))
            np.testing.assert_allclose(actual, np.array(items), 1e-12, 1e-13, strict=True)
