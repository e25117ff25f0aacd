"""Each covered function, against the original's value and finite differences."""

import numpy as np
import pytest
from support import covered
from support.cases import CASES, flat
from support.covered import X

import owl
from owl._handle.handle import FUNCTIONS, UFUNCS
from owl._handle.operands import as_value
from owl._tracing.dispatch import PRIMITIVES, Primitive
from owl._tracing.values import describe
from owl.numpy._covering.table import CALLING_BACK

DIRECTION = np.random.default_rng(1).uniform(-1, 1, X.shape)
STEP = 2e-4


def every(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{case.entry}: {case.source}")


def differenced(f):
    """Differentiate along DIRECTION, to fourth order."""
    near, far = (f(X + k * STEP * DIRECTION) - f(X - k * STEP * DIRECTION) for k in (1, 2))
    return (8 * near - far) / (12 * STEP)


def assert_near(actual, expected, tolerance):
    scale = max(1, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def test_every_entry_has_a_case():
    hooks = {"scipy.sparse.operator"} | CALLING_BACK  # tests/solvers has the cases for those
    assert (FUNCTIONS.keys() | UFUNCS.keys()) - hooks - {case.entry for case in CASES} == set()


@every(CASES)
@pytest.mark.parametrize("modules", [covered.ORIGINALS, covered.DROP_INS], ids=["plain", "drop-in"])
def test_values_shapes_and_dtypes(case, modules):
    expected = case.run(X.copy(), covered.ORIGINALS)

    def check(x):
        results = case.run(x, covered.DROP_INS if case.needs_drop_ins else modules)
        kinds = [[describe(as_value(y))[:2] for y in ys] for ys in (results, expected)]
        assert kinds[0] == kinds[1]
        return flat(results)

    assert_near(owl.vjp(check, X)[0], flat(expected), 1e-13)


@every(CASES)
def test_derivatives(case):
    slopes = differenced(case.reference)
    weights = np.random.default_rng(2).uniform(0.5, 1.5, slopes.shape)
    assert_near(owl.jacobianv(case.traced)(X, DIRECTION), slopes, 1e-8)

    gradient = owl.grad(lambda x: np.sum(weights * np.sin(case.traced(x))))
    expected = np.sum(weights * np.cos(case.reference(X)) * slopes)
    assert_near(np.sum(gradient(X) * DIRECTION), expected, 1e-8)

    # The gradient is now known to be right, so its differences check the second derivatives.
    bend = differenced(gradient)
    assert_near(owl.jacobianv(gradient)(X, DIRECTION), bend, 1e-6)
    assert_near(owl.jacobian_tv(gradient)(X, DIRECTION), bend, 1e-6)


@every([case for case in CASES if case.is_static])
def test_batching(case):
    stack = np.stack([X, X + 1e-3 * DIRECTION])
    assert_near(owl.vmap(case.traced)(stack), [case.reference(x) for x in stack], 1e-13)
    gradient = owl.grad(lambda x: np.sum(np.sin(case.traced(x))))
    assert_near(owl.vmap(gradient)(stack), [gradient(x) for x in stack], 1e-11)


@every([case for case in CASES if case.is_static])
def test_compiled(case):
    def both(x):
        y, pullback = owl.vjp(case.traced, x)
        return y, pullback(np.cos(y))[0]

    compiled = owl.compile(both)
    for x in (X, X + 1e-3 * DIRECTION):
        for actual, expected in zip(compiled(x), both(x), strict=True):
            assert_near(actual, expected, 1e-11)


def test_the_cases_reach_every_primitive_that_serves_them(monkeypatch):
    """And each primitive's `infer` is true, as graphs rely on it."""
    evaluate, reached = Primitive._evaluate, set()

    def checking(self, operands, settings):
        result, spec = evaluate(self, operands, settings), self.check(operands, settings)
        assert (spec.shape, spec.dtype) == describe(result)[:2], self.name
        reached.add(self.name)
        return result

    monkeypatch.setattr(Primitive, "_evaluate", checking)
    for case in CASES:
        owl.jacobianv(case.traced)(X, DIRECTION)
        if case.is_static:  # where integers are traced too
            owl.vmap(case.traced)(X[None])
    wanted = {name for name, primitive in PRIMITIVES.items() if not covered.is_core(primitive)}
    wanted -= {"csr_sampled", "sparse_iterate", "sparse_solve"}  # which tests/sparsity reaches
    wanted -= {"to_index"}  # which tests/neural reaches
    assert wanted - reached - covered.solvers() == {
        "checkpoint",
        "custom",
        "result",
        "well_conditioned_inv",
    }
