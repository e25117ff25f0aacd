"""``ArrayApi`` on PyTorch's CPU tensors, which must stay tensors as they would on a GPU."""

import runpy
from pathlib import Path

import array_api_compat.torch
import numpy as np
import pytest
import torch
from support.arrays import assert_close

import owl
from owl import maths as M

CASES = runpy.run_path(Path(__file__).parent.parent / "primitives/test_rules.py")["CASES"]
del CASES["print"]  # which shows a value by bringing it to the host
ad = owl.Algodiff(owl.backends.ArrayApi(array_api_compat.torch))


@pytest.fixture(autouse=True)
def no_way_to_numpy(monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("a tensor was converted to NumPy")

    for name in ("__array__", "__dlpack__", "numpy", "tolist"):
        monkeypatch.setattr(torch.Tensor, name, refuse)


def on_the_host(tensor):
    assert type(tensor) is torch.Tensor
    return torch._C.TensorBase.numpy(tensor.resolve_neg())


def test_a_conversion_would_be_noticed():
    with pytest.raises(pytest.fail.Exception, match="converted"):
        np.sin(torch.ones(2))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-5)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives_match_the_native_backend(name, dtype, tolerance):
    f, _, args = CASES[name]
    args = [x.astype(dtype) for x in args]

    def results(ad, first, *others):
        def loss(*xs):
            return M.sum(M.hypot(M.add(f(*xs), 0.5), 1))

        gradients = ad.grad(loss, range(len(args)))(first, *others)
        curvature = ad.hessianv(lambda x: loss(x, *others))(first, first)
        batched = ad.vmap(lambda x: f(x, *others))(first[None])
        return ad.vjp(f, first, *others)[0], *gradients, curvature, batched

    expected = results(owl, *args)
    for actual, wanted in zip(results(ad, *map(torch.from_numpy, args)), expected, strict=True):
        assert on_the_host(actual).dtype == wanted.dtype
        assert_close(on_the_host(actual), wanted, tolerance)


def test_numpy_code_with_writes_matches_pytorchs_own_gradient(rng):
    def f(x, xp):
        y = x * 2
        y[1:, 0] = xp.tanh(x[:-1, 1]) * x[0, 0]
        return xp.sum(xp.where(y > 0, y @ x, xp.exp(y)) ** 2)

    x = torch.from_numpy(rng.normal(size=(4, 4)))
    gradient = ad.grad(lambda x: f(x, np))(x)
    assert_close(on_the_host(gradient), on_the_host(torch.func.grad(f)(x, torch)))
