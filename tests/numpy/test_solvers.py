"""The manual's example of SciPy's solvers."""

import runpy
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(Path(__file__).parents[2] / "docs/examples/scipy_solvers.py")


@pytest.mark.parametrize("name", ["by_gradient", "by_hessian", "by_products"])
def test_minimize(example, name):
    assert example[name].success
    np.testing.assert_allclose(example[name].x, 1, atol=1e-4)


def test_fits(example):
    np.testing.assert_allclose([example["fit"].x, example["curve"]], [[2.5, 1.3]] * 2)


def test_root(example):
    theta = 1.5171645990507543  # solves theta = sqrt(2) cosh(theta / 4)
    assert example["steady"].njev > 0
    assert example["steady"].x[15] == pytest.approx(2 * np.log(np.cosh(theta / 4)), rel=1e-3)


def test_solve_ivp(example):
    assert example["reaction"].njev > 0
    assert example["reaction"].y[0, -1] == pytest.approx(0.715827, rel=1e-4)
